"""Read from the source which findings it can give, and with which arguments."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator

_FAILED_STATUSES = ("failed", "denied")


def find_emitted_codes(sources: Iterable[str]) -> dict[str, set[str]]:
    """Return each code that the sources give, with the names of all the arguments that come with it.

    A code is the first argument of `Finding`, or of a function whose first parameter is `code`. It also gets the
    arguments that such a function adds.
    """
    functions = [node for source in sources for node in ast.walk(ast.parse(source)) if type(node) is ast.FunctionDef]
    added = {each.name: list_keywords(each) for each in functions if _list_parameters(each)[:1] == ["code"]}
    codes = defaultdict(set)
    for function in functions:
        for call in _iter_calls(function):
            name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
            if name == "Finding" or name in added:
                # With `**arguments`, any keyword of the surrounding function may arrive.
                keywords = list_keywords(call if all(each.arg for each in call.keywords) else function)
                for code in _resolve_codes(call.args[0], function):
                    codes[code] |= keywords | added.get(name, set())
    return codes


def list_keywords(node: ast.AST) -> set[str]:
    """List the names of the keyword arguments in all calls below a node."""
    return {keyword.arg for call in _iter_calls(node) for keyword in call.keywords if keyword.arg}


def _iter_calls(node: ast.AST) -> Iterator[ast.Call]:
    return (each for each in ast.walk(node) if isinstance(each, ast.Call))


def _list_parameters(function: ast.FunctionDef) -> list[str]:
    return [each.arg for each in function.args.args if each.arg != "self"]


def _resolve_codes(node: ast.expr, function: ast.FunctionDef) -> list[str]:
    """List the codes that an expression can be. One that is only passed on gives none, and an unreadable one fails."""
    match node:
        case ast.Constant(str() as code):
            return [code]
        case ast.IfExp(_, one, other):
            return _resolve_codes(one, function) + _resolve_codes(other, function)
        case ast.JoinedStr([ast.Constant(start), ast.FormattedValue(ast.Attribute(_, "status"))]):
            return [start + status for status in _FAILED_STATUSES]
        case ast.Attribute(_, "code"):
            return []
        case ast.Name(name):
            bound = list(_iter_bindings(name, function))
            nested = (each for each in ast.walk(function) if isinstance(each, ast.FunctionDef))
            if bound or any(_list_parameters(each)[:1] == [name] == ["code"] for each in nested):
                return [code for each in bound for code in _resolve_codes(each, function)]
    raise AssertionError(f"Cannot tell which code {ast.unparse(node)} is, in {function.name}. Write it out.")


def _iter_bindings(name: str, function: ast.FunctionDef) -> Iterator[ast.expr]:
    for node in ast.walk(function):
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
            yield node.value
        elif isinstance(node, ast.For):
            names = [ast.unparse(each) for each in getattr(node.target, "elts", ())]
            if name in names and isinstance(node.iter, ast.Tuple):
                yield from (row.elts[names.index(name)] for row in node.iter.elts)
