"""Expands words as a shell would, as far as that is possible without running anything, and holds the shell state that
expansion reads.
"""

from __future__ import annotations

import itertools
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from heeded.shell import MAX_BRACE_WORDS, MAX_FOLDER_CHARS, MAX_PATH_CHARS
from heeded.shell.paths import resolve_path
from heeded.shell.syntax import UNKNOWN_TEXT, ShellDialect, ShellScript

VariableValue = str | list[str]
VariableLookup = Callable[[str], VariableValue | None]

_PLAIN = re.compile(r"[^\\'\"$%{~]+")
_VARIABLE = r"(?P<variable>\$(?:(?i:env:)\w+|[A-Za-z_]\w*|[0-9@*?]|\{(?:[^{}]|\{[^{}]*\})*+\})|%[A-Za-z_]\w+%)"
_UNQUOTED = re.compile(
    rf"""\$?'(?P<single>[^']*)'?|\$?"(?P<double>(?:[^"\\]|\\.)*+)"?|{_VARIABLE}|\\(?P<escaped>.)|[^\\'"$%]+|.""",
    re.DOTALL,
)
_QUOTED = re.compile(rf"""{_VARIABLE}|\\(?P<escaped>[$`"\\\n])""")
_BRACED = re.compile(
    r"(?P<name>\w++|[@*?])(?:\[(?P<index>[@*]|\d{1,6})\])?(?P<operator>:?[-=?+]|%%?|##?|)(?P<operand>.*)"
)
_BRACE_TOKEN = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*+"|\\.|\$\{[^}]*\}|[{},]""")
_RANGE = re.compile(r"(\d{1,9})\.\.(\d{1,9})")
_WINDOWS_PATH = re.compile(r"\A\\\\\w|[\w:.~%}]\\+[\w.*]")


def expand_word(text: str, lookup: VariableLookup) -> list[str]:
    """Return the arguments that one word becomes. Globs and unknown variables stay as they were typed."""
    if _PLAIN.fullmatch(text):
        return [text]
    return [field for variant in _expand_braces(text) for field in _expand_to_fields(variant, lookup, split=True)]


def expand_value(text: str, lookup: VariableLookup) -> str:
    """Expand the right side of an assignment, which is never split."""
    return " ".join(_expand_to_fields(text, lookup, split=False))


def _expand_to_fields(text: str, lookup: VariableLookup, *, split: bool) -> list[str]:
    fields: list[list[str]] = [[]]
    for pieces in _iter_word_pieces(text, lookup, split=split):
        fields[-1].extend(pieces[:1])
        fields.extend([piece] for piece in pieces[1:])
    return ["".join(pieces) for pieces in fields if pieces]


def _iter_word_pieces(text: str, lookup: VariableLookup, *, split: bool) -> Iterator[list[str]]:
    """Yield the word part by part. A part with several entries ends one argument and starts the next."""
    if len(text) > MAX_PATH_CHARS:  # No path is this long, but a nested script can be: only unquote it.
        lookup = _look_up_nothing
    if text[:2] in ("~", "~/", "~\\") and isinstance(home := lookup("HOME"), str):
        yield [home]
        text = text[1:]
    keeps_backslashes = "\\" in text and _WINDOWS_PATH.search(text) is not None
    for token in _UNQUOTED.finditer(text):
        match token.lastgroup:
            case "single" if token[0].startswith("$"):
                yield [token["single"].replace("\\n", "\n").replace("\\t", "\t")]
            case "single":
                yield [token["single"]]
            case "double":
                yield from _iter_quoted_pieces(token["double"], lookup)
            case "variable":
                value = _expand_variable(token[0], lookup)
                if value is None:
                    yield [_format_unknown_variable(token[0])]
                elif isinstance(value, str):
                    # A home with a blank in it is usual on Windows, whose shells do not split.
                    yield value.split() if split and value[1:2] != ":" else [value]
                else:
                    yield value
            case "escaped" if not keeps_backslashes or token["escaped"] in " \n'\"()":
                yield [token["escaped"].replace("\n", "")]
            case _:
                yield [token[0]]


def _iter_quoted_pieces(text: str, lookup: VariableLookup) -> Iterator[list[str]]:
    position = 0
    for token in _QUOTED.finditer(text):
        yield [text[position : token.start()]]
        position = token.end()
        if token["escaped"]:
            opens_network_path = token.start() == 0 and token["escaped"] == "\\" and text[2:3].isalnum()
            yield [token[0] if opens_network_path else token["escaped"].replace("\n", "")]
        elif (value := _expand_variable(token[0], lookup)) is None:
            yield [_format_unknown_variable(token[0])]
        else:
            yield [value] if isinstance(value, str) else value
    yield [text[position:]]


def _look_up_nothing(name: str) -> None:
    return None


def _format_unknown_variable(reference: str) -> str:
    """Keep the name of an unknown variable, but not the text of an operation on it."""
    if not reference.startswith("${") or reference[2:-1].isidentifier():
        return reference
    return UNKNOWN_TEXT


def _expand_variable(reference: str, lookup: VariableLookup) -> VariableValue | None:
    if reference.startswith("%"):
        return lookup(reference[1:-1].upper())
    if reference[:5].lower() == "$env:":
        return lookup(reference[5:].upper())
    if not reference.startswith("${"):
        return lookup(reference[1:])
    braced = _BRACED.fullmatch(reference[2:-1])
    if braced is None:
        return None
    value, index, operator, operand = lookup(braced["name"]), braced["index"], braced["operator"], braced["operand"]
    if isinstance(value, list) and index and index.isdigit():
        value = "".join(value[int(index) : int(index) + 1])
    if operator.endswith(("-", "=")):
        is_unset = value is None or (not value and operator.startswith(":"))
        return expand_value(operand, lookup) if is_unset else value
    if operator.endswith("?") or not (operator or operand):
        return value
    if isinstance(value, str) and operator.startswith(("%", "#")):
        return _trim_pattern(value, operator, operand)
    return None


def _trim_pattern(value: str, operator: str, pattern: str) -> str | None:
    if (operator, pattern) == ("%", "/*"):
        return value.rsplit("/", 1)[0]
    if (operator, pattern) == ("##", "*/"):
        return value.rsplit("/", 1)[-1]
    if any(special in pattern for special in "*?[$'\"\\"):
        return None
    return value.removesuffix(pattern) if operator.startswith("%") else value.removeprefix(pattern)


def _expand_braces(text: str) -> list[str]:
    if "{" not in text or len(text) > MAX_PATH_CHARS:
        return [text]
    finished: list[str] = []
    pending = [text]
    for _ in range(2 * MAX_BRACE_WORDS):
        if not pending or len(finished) == MAX_BRACE_WORDS:
            break
        word = pending.pop()
        variants = _expand_first_brace(word)
        if variants:
            pending.extend(reversed(variants))
        else:
            finished.append(word)
    return finished


def _expand_first_brace(text: str) -> list[str]:
    first: list[int] = []
    opened: list[list[int]] = []
    for token in _BRACE_TOKEN.finditer(text):
        if token[0] == "{":
            opened.append([token.start()])
        elif token[0] == "," and opened:
            opened[-1].append(token.start())
        elif token[0] == "}" and opened:
            marks = [*opened.pop(), token.start()]
            if len(marks) > 2 or _RANGE.fullmatch(text, marks[0] + 1, marks[1]):
                first = marks
            if first and not opened:
                break
    if not first:
        return []
    choices = [text[start + 1 : end] for start, end in itertools.pairwise(first)]
    if len(choices) == 1:
        choices = _expand_number_range(*choices[0].split(".."))
    return [text[: first[0]] + choice + text[first[-1] + 1 :] for choice in choices[:MAX_BRACE_WORDS]]


def _expand_number_range(first: str, last: str) -> list[str]:
    step = 1 if int(first) <= int(last) else -1
    width = len(first) if first.startswith("0") else 0
    return [str(number).zfill(width) for number in range(int(first), int(last) + step, step)[:MAX_BRACE_WORDS]]


class ShellScope(Struct):
    """The state that a shell carries from one command to the next."""

    cwd: str | None
    variables: ChainMap[str, VariableValue]
    dialect: ShellDialect = "posix"
    functions: ChainMap[str, ShellScript] = field(default_factory=ChainMap)
    arguments: Sequence[str] | None = None
    previous_cwd: str | None = UNKNOWN_TEXT
    pushed: tuple[str | None, ...] = ()
    stops_on_error: bool = False
    is_tested: bool = False
    """The current command's status is being tested, which suspends `set -e`."""
    pipefail: bool = False

    def fork(self) -> ShellScope:
        return replace(self, variables=self.variables.new_child(), functions=self.functions.new_child())

    def lookup(self, name: str) -> VariableValue | None:
        if name == "PWD":
            is_rooted = self.cwd and resolve_path(self.cwd, "/", None) == resolve_path(self.cwd, None, None)
            return self.cwd if is_rooted else "."
        if name == "OLDPWD":
            return self.previous_cwd
        if name in ("HOME", "USERPROFILE"):
            return self.variables.get(name) or self.variables.get("HOME") or self.variables.get("USERPROFILE")
        if self.arguments is not None and name in ("@", "*"):
            return list(self.arguments)
        if self.arguments is not None and len(name) == 1 and name in "123456789":
            return "".join(self.arguments[int(name) - 1 : int(name)])
        return self.variables.get(name)

    def assign(self, name: str, value: VariableValue) -> None:
        size = len(value) if isinstance(value, str) else sum(len(item) + 1 for item in value)
        self.variables[name] = value if size <= MAX_PATH_CHARS else UNKNOWN_TEXT

    def resolve(self, path: str) -> str:
        home = self.lookup("HOME")
        return resolve_path(path, self.cwd, home if isinstance(home, str) else None)

    def move(self, folder: str | None) -> None:
        self.previous_cwd = self.cwd
        self.cwd = folder if len(folder or "") <= MAX_FOLDER_CHARS else UNKNOWN_TEXT
