"""Reads which case names take: "camelCase for variables and functions", "Classes: PascalCase"."""

import re
from collections.abc import Iterator

from heeded.rules.definitions import RuleDefinition
from heeded.rules.derivation.content.catalogue import CatalogueEntry
from heeded.rules.derivation.content.clauses import Phrase, Statement, is_softened, list_words, remove_reason
from heeded.rules.derivation.content.code_style import CODE_WORDS, is_stated_as_rule, narrow_by
from heeded.rules.derivation.content.scopes import infer_scope
from heeded.util.text import split_names

_CASE = Phrase(
    r"`?\b(?:(?P<upper>(?:upper|screaming|all|constant)[_ -]?(?:snake[_ -]?case|snake|case|caps))"
    r"|(?P<pascal>pascal ?case|upper ?camel ?case|capwords|(?-i:CamelCase))"
    r"|(?P<camel>(?:lower ?)?camel ?case|mixedcaps)|(?P<snake>(?:lower_)?snake[_ -]case))\b`?"
)
_KINDS = {
    **dict.fromkeys(("function", "functions", "method", "methods", "funcs"), "functions"),
    **dict.fromkeys(("variable", "variables", "vars", "locals"), "variables"),
    **dict.fromkeys(split_names("class classes type types struct structs interface interfaces enums traits"), "types"),
    **dict.fromkeys(("component", "components"), "components"),
    **dict.fromkeys(("constant", "constants", "consts"), "constants"),
}
_ALLOWED = (
    CODE_WORDS | split_names("prefer named local global level top true utility helper aliases enum case") | set(_KINDS)
)
_PART = Phrase(r"[,;/&|]| and | or ")
_ASIDE = Phrase(r"\((?![a-z ,/&]+\))[^()]*\)|`[^`]*`|\b(?:e\.g|like|such as|with|not|never|instead)\b.*")
_CAMEL, _SNAKE = r"[a-z][a-z\d]*[A-Z]\w*", r"[a-z][a-z\d]*_[a-z]\w*"
_LITERAL = r"""(?:-?\d[\d_.]*|'[^'\n]*'|"[^"\n]*");?$"""
_BREAKS = {
    ("snake", "functions"): {
        "py rb": rf"^[ \t]*(?:async )?def _?{_CAMEL}",
        "rs": rf"\bfn {_CAMEL}",
        "sh bash": rf"^(?:function )?{_CAMEL}\(\) ?\{{",
    },
    ("snake", "variables"): {"py rb": rf"^[ \t]*{_CAMEL} = ", "rs": rf"\blet (?:mut )?{_CAMEL}"},
    ("camel", "functions"): {
        "script php": rf"\bfunction {_SNAKE}|\bconst {_SNAKE} = (?:async )?\(",
        "go kt swift": rf"\bfunc? (?:\([^()]*\) )?{_SNAKE}",
        "java": rf"^\s*(?:public|private|protected) [\w<>\[\] ]+ {_SNAKE}\(",
    },
    ("camel", "variables"): {
        "script dart kt swift": rf"^\s*(?:export )?(?:const|let|va[lr]|final) {_SNAKE}(?:: [^=\n]+)? =",
        "go": rf"\b{_SNAKE} :=",
        "cs java": rf"^\s*(?:var|int|long|bool|boolean|[Ss]tring) {_SNAKE} =",
    },
    ("pascal", "types"): {
        "script cs dart java kt php py rs swift": r"^\s*(?:export |pub |public )?(?:class|interface|struct|enum|trait) "
        r"(?:[a-z]\w*|[A-Z][a-z]+_\w+)\s*(?:[{(:<]|extends)|^(?:export )?type [a-z]\w* ="
    },
    ("pascal", "functions"): {
        "cs": r"^\s*(?:public|private|protected|internal) [\w<>\[\]? ]+ [a-z]\w*\(",
        "cc cpp": rf"^(?:static )?(?:void|int|bool|auto|double) {_SNAKE}\(.*\{{",
    },
    ("pascal", "components"): {
        "jsx tsx": r"^export (?:default )?(?:function (?:[a-fh-qstv-z]|r[^e]|re[^n]|user)\w*\([^()]*\) \{\s*return"
        r"|const (?:[a-fh-qstv-z]|r[^e]|re[^n]|user)\w* = \([^()]*\) =>)[\s(]*<"
    },
    ("upper", "constants"): {
        "script": rf"^(?:export )?const {_CAMEL} = {_LITERAL}",
        "py": rf"^[a-z]+(?:_[a-z]|[A-Z])\w*(?:: \S+)? = {_LITERAL}",
        "rs": r"^(?:pub )?const [a-z]\w*:",
        "java kt": r"\b(?:static final (?:int|long|String)|const val) [a-rt-z]\w* = ",
    },
}
_CASE_NAMES = {"snake": "snake_case", "camel": "camelCase", "pascal": "PascalCase", "upper": "upper case"}
_GIVEN_NAMES = r"def (?:setUp|tearDown|asyncSetUp|asyncTearDown|\w+Event\b)|maxDiff|@[Oo]verride|function test_"
"""Frameworks choose these names."""


def read_code_names(statement: Statement) -> Iterator[RuleDefinition]:
    passage = statement.passage
    if not _CASE.search(passage.text) or not statement.demands or passage.kind == "heading":
        return
    clause = statement.demands[-1]
    if is_softened(re.sub(r"(?i)\bprefer\b", "", passage.text), clause) or not is_stated_as_rule(statement, clause):
        return
    if re.search(r"(?i)\bfile|director|folder", " ".join(passage.context[:1])):
        return
    text = " ".join(cell.text for cell in passage.cells[:2]) or remove_reason(passage.text)
    inherited = infer_scope(statement, clause, _ALLOWED)
    scopes = (
        (case, kind, narrow_by(inherited, re.sub(r"(?i)components?", "", limit), _ALLOWED))
        for case, kind, limit in _pair(text)
    )
    for case, kind, scope in dict.fromkeys(scopes):
        if scope and (case, kind) in _BREAKS:
            name = f"{_CASE_NAMES[case]} for {kind}"
            entry = CatalogueEntry(keywords="", breaks=_BREAKS[case, kind], excused=_GIVEN_NAMES)
            if rule := entry.build_rule(
                scope.without_tests() if case == "upper" else scope, f"Use {name} in {{files}}"
            ):
                yield rule


def _pair(text: str) -> Iterator[tuple[str, str, str]]:
    """Yield each case with a kind of name that it is for, and the words around that kind."""
    cases = list(_CASE.regex.finditer(text))
    if not cases:
        return
    edges = [0, *(edge for each in cases for edge in each.span()), len(text)]
    between = [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    opening = re.split(r"[:;,(]", between[0])[-1]
    kinds_lead = not _KINDS.keys().isdisjoint(list_words(between[0])) or bool(opening.strip() and between[1][:1] == ",")
    for index, case in enumerate(cases):
        before, after = between[index], between[index + 1]
        if re.search(r"(?i)\b(?:not?|never|avoid|don't|instead of|over)\b[^,;]*$", before) or after.startswith("."):
            continue
        # What follows "Components: PascalCase" may still say that it is about their files.
        tail = _PART.split(_ASIDE.remove(after))[0] if kinds_lead else f"{between[0].rpartition(':')[0]} {opening}"
        if re.search(r"(?i)file|\w\.[a-z]{2,3}\b(?<!e\.g)", _PART.split(after)[0]) and kinds_lead:
            continue
        for part in _PART.split(_ASIDE.remove(before if kinds_lead else after)):
            kinds = [_KINDS[each] for each in list_words(part) if each in _KINDS]
            if kinds and not re.search(r"(?i)\b(?:files?|members|values|parameters)\b", f"{part} {tail}"):
                yield case.lastgroup or "", kinds[-1], f"{part} {tail}"
