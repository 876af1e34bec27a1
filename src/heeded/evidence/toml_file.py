"""A TOML file that people write, read into a struct. A mistake is told with its line and the nearest valid word."""

import re
import tomllib
import unicodedata
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import Struct

from heeded.evidence.bounded import shallow_toml
from heeded.evidence.errors import HeededError
from heeded.evidence.spelling import advice, nearest

Key = tuple[str | int, ...]
_T = TypeVar("_T")

_TOKEN = re.compile(
    r'''#.*|"""(?:\\[\s\S]|[^\\])*?"{3,5}|'{3}[\s\S]*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'|[\w+:-]+|\S|\n''',
)
_TYPE_WORDS = {
    "str": "text in quotes",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list in [brackets]",
    "object": "a table",
}
_HUGE = 10**300


class TomlFile:
    def __init__(self, text: str, origin: object) -> None:
        self._text, self._origin = text, origin
        self._lines: dict[Key, int] = {}
        try:
            self.values = tomllib.loads(shallow_toml(text))
        except (ValueError, RecursionError) as error:
            raise HeededError(f"{origin} is not valid TOML: {error}. {_syntax_advice(text, str(error))}") from None
        if key := _huge_number_in(self.values):
            raise self.fault(key, "this number has over 300 digits. Give a smaller one.")

    def convert(self, kind: type[_T], at: Key = ()) -> _T:
        value: Any = self.values
        for part in at:
            value = value[part]
        try:
            return msgspec.convert(value, kind)
        except msgspec.ValidationError:
            raise self.fault(*next(_mistakes(value, kind, at, kind))) from None

    def fault(self, key: Key, message: str, shown: Key | None = None) -> HeededError:
        """The line is that of `key`, or of the closest table around it that the file has."""
        line = self.line_of(key)
        name = "".join(
            f" {part + 1}, " if isinstance(part, int) else f"{part}." for part in (key if shown is None else shown)
        )
        places = [str(self._origin), line and f"line {line}", name.replace(". ", " ").rstrip("., ")]
        return HeededError(f"{', '.join(place for place in places if place)}: {message}")

    def line_of(self, key: Key) -> int | None:
        lines = self._lines = self._lines or _Lines(self._text).of
        return next((lines[key[:end]] for end in range(len(key), 0, -1) if key[:end] in lines), None)


def _huge_number_in(values: dict[str, Any]) -> Key | None:
    """Python can neither print the longest whole numbers nor divide them, and in hexadecimal it reads them all."""
    waiting: list[tuple[Key, Any]] = [((), values)]
    while waiting:
        key, value = waiting.pop()
        if isinstance(value, dict | list):
            inner = value.items() if isinstance(value, dict) else enumerate(value)
            waiting += [((*key, name), each) for name, each in inner if isinstance(each, dict | list | int)]
        elif abs(value) >= _HUGE:
            return key
    return None


def _syntax_advice(text: str, error: str) -> str:
    """A pasted quote or space looks like the plain one."""
    if at := re.search(r"at line (\d+), column (\d+)", error):
        sign = text.split("\n")[int(at[1]) - 1][int(at[2]) - 1 :][:1]
        if not sign.isascii():
            return f"There stands a {unicodedata.name(sign, 'special character').lower()}. Type the plain one instead."
    return "Correct it, then try again."


def _mistakes(value: Any, kind: Any, at: Key, root: Any) -> Iterator[tuple[Key, str, Key | None]]:
    """The innermost first. msgspec's own message leaves out which entry of a table is at fault."""
    try:
        msgspec.convert(value, kind)
        return
    except msgspec.ValidationError as error:
        problem = str(error).partition(" - at `")[0]
    kind = _bare(kind)
    if _is_struct(kind) and isinstance(value, dict):
        fields = _fields(kind)
        for key, inner in value.items():
            if key in fields:
                yield from _mistakes(inner, fields[key], (*at, key), root)
            elif kind.__struct_config__.forbid_unknown_fields:
                yield (*at, key), f"there is no key {key!r}. {_where(key, fields, root)}", at
    elif get_origin(kind) is dict and isinstance(value, dict):
        for key, inner in value.items():
            yield from _mistakes(inner, get_args(kind)[1], (*at, key), root)
    elif get_origin(kind) is tuple and isinstance(value, list):
        for index, inner in enumerate(value):
            yield from _mistakes(inner, get_args(kind)[0], (*at, index), root)
    elif get_origin(kind) is Literal:
        yield at, f"{value!r} is not allowed. {advice(str(value), get_args(kind))}", None
    if types := re.fullmatch(r"Expected `(\w+)(?: \| null)?`, got `(\w+)`", problem):
        wanted, found = (_TYPE_WORDS.get(name, f"a {name}") for name in types.groups())
        problem = f"this takes {wanted}, not {found}"
    yield at, f"{problem.replace('Object missing required field', 'it lacks')}. Correct it, then try again.", None


def _where(key: str, fields: Collection[str], root: Any) -> str:
    """A key below the wrong heading is as common as a misspelt one."""
    homes = [] if get_close_matches(key.lower(), fields, 1, 0.8) else list(_homes(key, root, ""))
    if not homes:
        return advice(key, fields)
    match = nearest(key, fields)
    home = f"under {' or '.join(f'[{home}]' for home in homes)}" if all(homes) else "above the first [table]"
    return f"Move it {home}" + (f", or use `{match}`." if match else ".")


def _homes(key: str, kind: Any, table: str) -> Iterator[str]:
    kind = _bare(kind)
    if get_origin(kind) is dict:
        yield from _homes(key, get_args(kind)[1], f"{table}.NAME")
    elif get_origin(kind) is tuple:
        yield from (f"[{home}]" for home in _homes(key, get_args(kind)[0], table) if home == table)
    elif _is_struct(kind):
        for name, inner in _fields(kind).items():
            yield from [table] if name == key else _homes(key, inner, f"{table}.{name}".lstrip("."))


def _bare(kind: Any) -> Any:
    options = [option for option in get_args(kind) if option is not NoneType]
    is_optional = get_origin(kind) in (Union, UnionType) and len(options) == 1
    return _bare(options[0]) if is_optional or get_origin(kind) is Annotated else kind


def _is_struct(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Struct)


def _fields(kind: type[Struct]) -> dict[str, Any]:
    return {field.encode_name: field.type for field in msgspec.structs.fields(kind)}


class _Lines:
    """Where each key and list item of a valid document first appears, which no TOML parser here reports."""

    def __init__(self, text: str) -> None:
        self.of: dict[Key, int] = {}
        self._line, self._token = 1, ""
        self._tokens = (token[0] for token in _TOKEN.finditer(text) if token[0][0] != "#")
        self._last_index: dict[Key, int] = {}
        table: Key = ()
        self._advance()
        while self._token:
            if self._token == "[":
                table = self._heading()
            elif self._token == "\n":
                self._advance()
            else:
                self._pair(table)

    def _advance(self) -> str:
        passed, self._token = self._token, next(self._tokens, "")
        self._line += passed.count("\n")
        return passed

    def _key(self, key: Key) -> Key:
        while True:
            key += (self._last_index[key],) if key in self._last_index else ()
            word = self._advance()
            key += (tomllib.loads(f"key = {word}")["key"] if word[0] in "\"'" else word,)
            self.of.setdefault(key, self._line)
            if self._advance() != ".":
                return key

    def _heading(self) -> Key:
        self._advance()
        is_list = self._token == "[" and self._advance()
        table = self._key(())
        if is_list:
            self._advance()
            self._last_index[table] = self._last_index.get(table, -1) + 1
            table += (self._last_index[table],)
            self.of[table] = self._line
        return table

    def _pair(self, table: Key) -> None:
        self._value(self._key(table))

    def _value(self, key: Key) -> None:
        self.of.setdefault(key, self._line)
        opening, index = self._advance(), 0
        while opening in ("[", "{") and self._token not in ("]", "}"):
            if self._token in (",", "\n"):
                self._advance()
            elif opening == "{":
                self._pair(key)
            else:
                self._value((*key, index))
                index += 1
        if opening in ("[", "{"):
            self._advance()
        while self._token not in (",", "]", "}", "\n", ""):
            self._advance()
