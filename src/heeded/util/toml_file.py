"""Parsing a hand-written TOML file into a struct. Errors give the line and suggest the closest valid key or value."""

import re
import tomllib
import unicodedata
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import Struct

from heeded.util.bounded_reads import check_toml_key_depth
from heeded.util.errors import HeededError
from heeded.util.text import find_closest_word, format_spelling_hint

TomlKey = tuple[str | int, ...]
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
    """A parsed TOML document that can report an error with its line. `origin` names the file in messages."""

    def __init__(self, text: str, origin: object) -> None:
        self._text, self._origin = text, origin
        self._lines: dict[TomlKey, int] = {}
        try:
            self.values = tomllib.loads(check_toml_key_depth(text))
        except (ValueError, RecursionError) as error:
            raise HeededError(f"{origin} is not valid TOML: {error}. {_format_syntax_hint(text, str(error))}") from None
        key = _find_huge_number(self.values)
        if key:
            raise self.build_error(key, "this number has over 300 digits. Give a smaller one.")

    def convert(self, kind: type[_T], at: TomlKey = ()) -> _T:
        """Convert the value at the key `at` to `kind`, or raise a `HeededError` for the innermost mistake."""
        value: Any = self.values
        for part in at:
            value = value[part]
        try:
            return msgspec.convert(value, kind)
        except msgspec.ValidationError:
            raise self.build_error(*next(_iter_validation_errors(value, kind, at, kind))) from None

    def build_error(self, key: TomlKey, message: str, shown: TomlKey | None = None) -> HeededError:
        """Build an error that gives the line of `key`, or of the closest enclosing table that is in the file."""
        line = self.find_line(key)
        name = "".join(
            f" {part + 1}, " if isinstance(part, int) else f"{part}." for part in (key if shown is None else shown)
        )
        places = [str(self._origin), line and f"line {line}", name.replace(". ", " ").rstrip("., ")]
        return HeededError(f"{', '.join(place for place in places if place)}: {message}")

    def find_line(self, key: TomlKey) -> int | None:
        lines = self._lines = self._lines or _KeyLineIndex(self._text).lines
        return next((lines[key[:end]] for end in range(len(key), 0, -1) if key[:end] in lines), None)


def _find_huge_number(values: dict[str, Any]) -> TomlKey | None:
    """Return the key of an integer with over 300 digits, if there is one.

    Python parses hexadecimal integers of any length, but can neither print nor divide the longest.
    """
    waiting: list[tuple[TomlKey, Any]] = [((), values)]
    while waiting:
        key, value = waiting.pop()
        if isinstance(value, dict | list):
            inner = value.items() if isinstance(value, dict) else enumerate(value)
            waiting += [((*key, name), each) for name, each in inner if isinstance(each, dict | list | int)]
        elif abs(value) >= _HUGE:
            return key
    return None


def _format_syntax_hint(text: str, error: str) -> str:
    """Return the next step for a syntax error.

    It names a non-ASCII character there, since a pasted quote or space looks like the plain one.
    """
    at = re.search(r"at line (\d+), column (\d+)", error)
    if at:
        sign = text.split("\n")[int(at[1]) - 1][int(at[2]) - 1 :][:1]
        if not sign.isascii():
            return f"That is a {unicodedata.name(sign, 'special character').lower()}. Type the plain one instead."
    return "Correct it, then try again."


def _iter_validation_errors(
    value: Any, kind: Any, at: TomlKey, root: Any
) -> Iterator[tuple[TomlKey, str, TomlKey | None]]:
    """Yield the key, message and displayed key of each mistake, innermost first. msgspec's own message does not say
    which entry of a table is wrong.
    """
    try:
        msgspec.convert(value, kind)
        return
    except msgspec.ValidationError as error:
        problem = str(error).partition(" - at `")[0]
    kind = _unwrap_type(kind)
    if _is_struct(kind) and isinstance(value, dict):
        fields = _get_field_types(kind)
        for key, inner in value.items():
            if key in fields:
                yield from _iter_validation_errors(inner, fields[key], (*at, key), root)
            elif kind.__struct_config__.forbid_unknown_fields:
                yield (*at, key), f"there is no key {key!r}. {_format_unknown_key_hint(key, fields, root)}", at
    elif get_origin(kind) is dict and isinstance(value, dict):
        for key, inner in value.items():
            yield from _iter_validation_errors(inner, get_args(kind)[1], (*at, key), root)
    elif get_origin(kind) is tuple and isinstance(value, list):
        for index, inner in enumerate(value):
            yield from _iter_validation_errors(inner, get_args(kind)[0], (*at, index), root)
    elif get_origin(kind) is Literal:
        yield at, f"{value!r} is not allowed. {format_spelling_hint(str(value), get_args(kind))}", None
    types = re.fullmatch(r"Expected `(\w+)(?: \| null)?`, got `(\w+)`", problem)
    if types:
        wanted, found = (_TYPE_WORDS.get(name, f"a {name}") for name in types.groups())
        problem = f"this takes {wanted}, not {found}"
    yield at, f"{problem.replace('Object missing required field', 'it lacks')}. Correct it, then try again.", None


def _format_unknown_key_hint(key: str, fields: Collection[str], root: Any) -> str:
    """Suggest a table or a spelling for an unknown key.

    A key under the wrong heading is as common as a misspelt one.
    """
    homes = [] if get_close_matches(key.lower(), fields, 1, 0.8) else list(_iter_tables_with_key(key, root, ""))
    if not homes:
        return format_spelling_hint(key, fields)
    match = find_closest_word(key, fields)
    home = f"under {' or '.join(f'[{home}]' for home in homes)}" if all(homes) else "above the first [table]"
    return f"Move it {home}" + (f", or use `{match}`." if match else ".")


def _iter_tables_with_key(key: str, kind: Any, table: str) -> Iterator[str]:
    kind = _unwrap_type(kind)
    if get_origin(kind) is dict:
        yield from _iter_tables_with_key(key, get_args(kind)[1], f"{table}.NAME")
    elif get_origin(kind) is tuple:
        yield from (f"[{home}]" for home in _iter_tables_with_key(key, get_args(kind)[0], table) if home == table)
    elif _is_struct(kind):
        for name, inner in _get_field_types(kind).items():
            yield from [table] if name == key else _iter_tables_with_key(key, inner, f"{table}.{name}".lstrip("."))


def _unwrap_type(kind: Any) -> Any:
    options = [option for option in get_args(kind) if option is not NoneType]
    is_optional = get_origin(kind) in (Union, UnionType) and len(options) == 1
    return _unwrap_type(options[0]) if is_optional or get_origin(kind) is Annotated else kind


def _is_struct(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Struct)


def _get_field_types(kind: type[Struct]) -> dict[str, Any]:
    return {field.encode_name: field.type for field in msgspec.structs.fields(kind)}


class _KeyLineIndex:
    """The line on which each key and list item of a valid document first appears.

    None of the TOML parsers in use reports this.
    """

    def __init__(self, text: str) -> None:
        self.lines: dict[TomlKey, int] = {}
        self._line, self._token = 1, ""
        self._tokens = (token[0] for token in _TOKEN.finditer(text) if token[0][0] != "#")
        self._last_index: dict[TomlKey, int] = {}
        table: TomlKey = ()
        self._advance()
        while self._token:
            if self._token == "[":
                table = self._parse_heading()
            elif self._token == "\n":
                self._advance()
            else:
                self._parse_pair(table)

    def _advance(self) -> str:
        passed, self._token = self._token, next(self._tokens, "")
        self._line += passed.count("\n")
        return passed

    def _parse_key(self, key: TomlKey) -> TomlKey:
        while True:
            key += (self._last_index[key],) if key in self._last_index else ()
            word = self._advance()
            key += (tomllib.loads(f"key = {word}")["key"] if word[0] in "\"'" else word,)
            self.lines.setdefault(key, self._line)
            if self._advance() != ".":
                return key

    def _parse_heading(self) -> TomlKey:
        self._advance()
        is_list = self._token == "[" and self._advance()
        table = self._parse_key(())
        if is_list:
            self._advance()
            self._last_index[table] = self._last_index.get(table, -1) + 1
            table += (self._last_index[table],)
            self.lines[table] = self._line
        return table

    def _parse_pair(self, table: TomlKey) -> None:
        self._parse_value(self._parse_key(table))

    def _parse_value(self, key: TomlKey) -> None:
        self.lines.setdefault(key, self._line)
        opening, index = self._advance(), 0
        while opening in ("[", "{") and self._token not in ("]", "}"):
            if self._token in (",", "\n"):
                self._advance()
            elif opening == "{":
                self._parse_pair(key)
            else:
                self._parse_value((*key, index))
                index += 1
        if opening in ("[", "{"):
            self._advance()
        while self._token not in (",", "]", "}", "\n", ""):
            self._advance()
