"""Edit the text of a TOML file. Bytes outside an edit stay, and no comment is lost.

TOML has several ways to write one table: under a heading, with dotted keys, or inline. Where a new value can go depends
on which was used, so `add` takes the first spelling that parses to the right values.
"""

import json
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, time
from typing import Any, NamedTuple

from heeded.model.edits import KeyPath
from heeded.util.bounded_reads import check_toml_key_depth
from heeded.util.text import detect_newline

_STRING = r'''"""(?:\\.|[^\\])*?"{3,5}|'{3}.*?'{3,5}|"(?:\\.|[^"\\])*+"|'[^']*+\''''
_GAP = re.compile(r"(?:[\s\ufeff]++|#[^\r\n]*+)*+")
_KEY_PART = re.compile(rf"[ \t]*+({_STRING}|[\w-]++)(?P<dot>[ \t]*+\.)?", re.S)
_SCALAR = re.compile(rf"{_STRING}|[^\s,\]}}#]++(?: \d\d:[^\s,\]}}#]++)?", re.S)
_COMMENTS = re.compile(rf"{_STRING}|(#[^\r\n]*+)", re.S)
_REST_OF_LINE = re.compile(r"[^\r\n]*+")


class _Entry(NamedTuple):
    """A heading, a pair, or an item of a list, with its positions in the text."""

    keys: KeyPath
    base: KeyPath
    """The keys of the table or list in which it is written."""
    start: int
    key_end: int
    value_start: int | None
    """None for a heading."""
    end: int
    is_inline: bool = False


class _Scanner:
    """Lists the entries of a valid document, in the order in which they start."""

    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0
        self._last_index: dict[KeyPath, int] = {}
        self.entries: list[_Entry] = []
        table: KeyPath = ()
        while sign := self._skip_gap():
            if sign == "[":
                table = self._read_heading()
            else:
                self._read_entry(table, None, is_inline=False)
        self.entries.sort(key=lambda entry: entry.start)

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str]:
        found = pattern.match(self._text, self._at)
        if found is None:
            raise ValueError("it has TOML that heeded cannot edit")
        self._at = found.end()
        return found

    def _skip_gap(self) -> str:
        """Skip white space and comments, and return the next character."""
        self._take(_GAP)
        return self._text[self._at : self._at + 1]

    def _read_key(self, keys: KeyPath) -> KeyPath:
        while True:
            part = self._take(_KEY_PART)
            keys += (tomllib.loads(f"key = {part[1]}")["key"] if part[1][0] in "\"'" else part[1],)
            if not part["dot"]:
                return keys
            keys += (self._last_index[keys],) if keys in self._last_index else ()

    def _read_heading(self) -> KeyPath:
        start, brackets = self._at, 2 if self._text.startswith("[[", self._at) else 1
        self._at += brackets
        keys, key_end = self._read_key(()), self._at
        if brackets == 2:
            self._last_index[keys] = self._last_index.get(keys, -1) + 1
            keys += (self._last_index[keys],)
        self._at = self._text.index("]", self._at) + brackets
        self.entries.append(_Entry(keys, (), start, key_end, None, self._at))
        return keys

    def _read_entry(self, base: KeyPath, index: int | None, *, is_inline: bool) -> None:
        start = self._at
        keys, key_end = self._read_key(base) if index is None else (*base, index), self._at
        if index is None:
            self._at = self._text.index("=", self._at) + 1
        opener, value_start, count = self._skip_gap(), self._at, 0
        if opener in "[{":
            self._at += 1
            while (sign := self._skip_gap()) not in "]}":
                if sign == ",":
                    self._at += 1
                else:
                    self._read_entry(keys, count if opener == "[" else None, is_inline=True)
                    count += 1
            self._at += 1
        else:
            self._take(_SCALAR)
        self.entries.append(_Entry(keys, base, start, key_end, value_start, self._at, is_inline))


def load(text: str) -> Any:
    return tomllib.loads(check_toml_key_depth(text.removeprefix("\ufeff")))


def add(text: str, keys: KeyPath, value: Any) -> str:
    """Add a value at the end of the table or list at `keys[:-1]`."""
    for spelling in _iter_additions(text, keys, value):
        with suppress(ValueError, LookupError, TypeError):
            found = load(spelling)
            for key in keys:
                found = found[key]
            if found == value:
                return spelling
    raise ValueError(f"{_format_key(keys)} cannot be added to it")


def _iter_additions(text: str, keys: KeyPath, value: Any) -> Iterator[str]:
    entries = _Scanner(text).entries
    above = [entry for entry in entries if _starts_with(keys, entry.keys)]
    nearest = max(above, key=lambda entry: len(entry.keys), default=None)
    if nearest and nearest.value_start is not None:
        yield _add_inline(text, entries, nearest, keys, value)
        return
    table = nearest.keys if nearest else ()
    is_dotted = any(entry.base == table != keys[:-1] == entry.keys[:-1] and entry.value_start for entry in entries)
    if isinstance(keys[-1], int) or _has_headings(value) or (table != keys[:-1] and not is_dotted):
        # A heading names no position in a list, so it must stand within the item that it belongs to.
        item = next((keys[:depth] for depth in range(len(keys) - 1, 0, -1) if isinstance(keys[depth - 1], int)), ())
        within = [entry.end for entry in entries if _starts_with(entry.keys, item)]
        at = _find_next_line(text, max(within)) if item else len(text)
        block = _format_tables(keys, value) if _has_headings(value) else _format_tables(keys[:-1], {keys[-1]: value})
        block = block if text.strip("\ufeff") else block.removeprefix("\n")
        yield text[:at] + block.replace("\n", detect_newline(text)) + text[at:]
    pairs = [entry for entry in entries if entry.base == table and entry.value_start and not entry.is_inline]
    line, last = f"{_format_key(keys[len(table) :])} = {_format_value(value)}", pairs[-1] if pairs else nearest
    if last:
        at = _find_line_end(text, last.end)
        yield text[:at] + detect_newline(text) + _get_indent(text, last.start) + line + text[at:]
    else:
        at = len(text) if not entries and text.endswith("\n") else int(text.startswith("\ufeff"))
        yield text[:at] + line + detect_newline(text) + text[at:]


def _add_inline(text: str, entries: list[_Entry], holder: _Entry, keys: KeyPath, value: Any) -> str:
    name = "" if isinstance(keys[-1], int) else f"{_format_key(keys[len(holder.keys) :])} = "
    item = name + _format_value(value)
    last = next((entry for entry in reversed(entries) if entry.is_inline and entry.base == holder.keys), None)
    if last is None:
        return text[: holder.end - 1] + item + text[holder.end - 1 :]
    if name or "\n" not in text[last.end : holder.end]:
        return f"{text[: last.end]}, {item}{text[last.end :]}"
    comma = _find_comma(text, last.end)
    at = _find_line_end(text, last.end if comma is None else comma)
    if at >= holder.end:
        return f"{text[: last.end]}, {item}{text[last.end :]}"
    line = detect_newline(text) + _get_indent(text, last.start) + item
    if comma is None:
        return f"{text[: last.end]},{text[last.end : at]}{line}{text[at:]}"
    return f"{text[:at]}{line},{text[at:]}"


def replace(text: str, keys: KeyPath, value: Any) -> str:
    entries = _Scanner(text).entries
    entry = next((entry for entry in entries if entry.keys == keys), None)
    if entry is None or entry.value_start is None:
        return add(remove(text, keys), keys, value)
    edited = text[: entry.value_start] + _format_value(value) + text[entry.end :]
    return _keep_comments(edited, entries, entry, text[entry.value_start : entry.end])


def remove(text: str, keys: KeyPath) -> str:
    entries = _Scanner(text).entries
    own = [entry for entry in entries if _starts_with(entry.keys, keys)]
    outer = [entry for entry in own if not (entry.is_inline and _starts_with(entry.base, keys))]
    if outer and outer[-1].is_inline:
        # The positions of its neighbours' commas change, so the text is scanned again.
        text = _keep_comments(_cut_inline(text, entries, outer[-1]), entries, outer[-1], _get_source(text, outer[-1]))
        return remove(text, keys) if len(outer) > 1 else text
    for entry in reversed(outer):
        text = _cut_line(text, entry)
    return text


def _cut_inline(text: str, entries: list[_Entry], entry: _Entry) -> str:
    comma = _find_comma(text, entry.end)
    before, after = text[: entry.start], text[entry.end :]
    earlier = [each.end for each in entries if each.is_inline and each.base == entry.base and each.end <= entry.start]
    if comma is not None:
        after = text[entry.end : comma] + text[comma + 1 :].lstrip(" ")
    elif earlier and (comma := _find_comma(text, earlier[-1])) is not None:
        before = (text[:comma] + text[comma + 1 : entry.start]).rstrip(" ")
    if after.startswith(("\r", "\n")) and before.rstrip(" \t").endswith("\n"):
        return before.rstrip(" \t") + after.partition("\n")[2]
    return before + after


def _cut_line(text: str, entry: _Entry) -> str:
    indent, end = _get_indent(text, entry.start), _find_next_line(text, entry.end)
    before, after = text[: entry.start - len(indent)], text[end:]
    kept = _format_comments(text[entry.start : end], indent, detect_newline(text))
    if entry.value_start is None and not kept:  # The line end that set the table apart goes with it.
        if not before.strip("\ufeff"):
            after = re.sub(r"\A\r?\n", "", after)
        elif after[:1] in "\r\n" or before.endswith(("\n\n", "\n\r\n")):
            before = before.removesuffix("\n").removesuffix("\r")
    return before + kept + after


def _keep_comments(text: str, entries: list[_Entry], entry: _Entry, lost: str) -> str:
    """Put the comments of text that was cut out of an entry above the line on which its pair starts."""
    start = max(each.start for each in entries if not each.is_inline and each.start <= entry.start)
    indent = _get_indent(text, start)
    return (
        text[: start - len(indent)] + _format_comments(lost, indent, detect_newline(text)) + text[start - len(indent) :]
    )


def rename(text: str, keys: KeyPath, target: KeyPath) -> str | None:
    """Give a value new keys where it stands, or return None if that cannot be done."""
    for entry in reversed(_Scanner(text).entries):
        if _starts_with(entry.keys, keys) and len(entry.base) < len(keys):
            if entry.start == entry.key_end or not _starts_with(target[:-1], entry.base):
                return None
            brackets = 0 if entry.value_start else 1 + isinstance(entry.keys[-1], int)
            name = _format_key((*target, *entry.keys[len(keys) :])[len(entry.base) :])
            text = text[: entry.start + brackets] + name + text[entry.key_end :]
    return text


def is_bare(text: str, keys: KeyPath) -> bool:
    """Return whether the empty table or list at `keys` has no comment either."""
    own = (entry for entry in _Scanner(text).entries if entry.keys == keys)
    return not any(any(_COMMENTS.findall(text, entry.start, _find_line_end(text, entry.end))) for entry in own)


def _starts_with(keys: KeyPath, start: KeyPath) -> bool:
    return keys[: len(start)] == start


def _get_source(text: str, entry: _Entry) -> str:
    return text[entry.start : entry.end]


def _find_comma(text: str, at: int) -> int | None:
    gap = _GAP.match(text, at)
    return gap.end() if gap and text.startswith(",", gap.end()) else None


def _find_line_end(text: str, at: int) -> int:
    rest = _REST_OF_LINE.match(text, at)
    return rest.end() if rest else at


def _find_next_line(text: str, at: int) -> int:
    return text.find("\n", at) + 1 or len(text)


def _get_indent(text: str, at: int) -> str:
    line = text[text.rfind("\n", 0, at) + 1 : at].removeprefix("\ufeff")
    return line[: len(line) - len(line.lstrip(" \t"))]


def _format_comments(source: str, indent: str, newline: str) -> str:
    return "".join(indent + comment + newline for comment in _COMMENTS.findall(source) if comment)


def _has_headings(value: Any) -> bool:
    """Return whether a value is written under headings: a table, or a list of tables."""
    return isinstance(value, dict) or (isinstance(value, list) and {*map(type, value)} == {dict})


def _format_tables(keys: KeyPath, value: Any) -> str:
    if isinstance(value, list):
        return "".join(_format_tables((*keys, index), item) for index, item in enumerate(value))
    inner = {key: item for key, item in value.items() if _has_headings(item)}
    pairs = [f"{_format_key((key,))} = {_format_value(item)}\n" for key, item in value.items() if key not in inner]
    is_item = isinstance(keys[-1], int)
    heading = f"\n[[{_format_key(keys)}]]\n" if is_item else f"\n[{_format_key(keys)}]\n" * bool(pairs or not inner)
    return "".join((heading, *pairs, *(_format_tables((*keys, key), item) for key, item in inner.items())))


def _format_key(keys: KeyPath) -> str:
    names = (key for key in keys if isinstance(key, str))
    return ".".join(name if re.fullmatch(r"[\w-]+", name, re.ASCII) else _format_value(name) for name in names)


def _format_value(value: Any) -> str:
    if value is None:
        raise ValueError("TOML cannot hold null")
    if isinstance(value, dict):
        pairs = ", ".join(f"{_format_key((key,))} = {_format_value(item)}" for key, item in value.items())
        return f"{{ {pairs} }}" if pairs else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(_format_value, value))}]"
    if isinstance(value, date | time):
        return value.isoformat()
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
