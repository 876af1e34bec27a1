"""Read agents' settings files, in JSON, JSON with comments or TOML.

JSON with comments can also be edited in place, so that every byte outside the edit is preserved.
"""

import json
import os
import re
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from heeded.util.bounded_reads import check_toml_key_depth, decode_text, read_bytes
from heeded.util.errors import HeededError
from heeded.util.text import detect_newline

JSON_STRING = r'"(?:[^"\\]|\\.)*+"'
JSONC_COMMENT = r"//[^\r\n]*+|/\*.*?\*/"
JSONC_TRAILING_COMMA = rf",(?=(?:\s|{JSONC_COMMENT})*+[}}\]])"
"""Parts of patterns. Use `re.S`, and match strings first, since one may hold what looks like a comment."""

_SPACE_AND_COMMENTS = re.compile(r"(?:[ \t\r\n\ufeff]+|//[^\r\n]*|/\*.*?\*/)*+", re.S)
_ESCAPE = re.compile(r"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(?P<half>\\ud[89a-f]\w\w)", re.IGNORECASE)
_SPACE = " \t\r\n"
_CLOSERS = {"{": "}", "[": "]"}
_decode_scalar = json.JSONDecoder().raw_decode


class JsoncNode(NamedTuple):
    """A parsed value and its position in the text."""

    start: int
    end: int
    value: Any
    members: list["JsoncMember"]

    def find_member(self, key: str) -> "JsoncMember | None":
        """Return the member with this key. If the key is repeated, the last one wins."""
        return next((member for member in reversed(self.members) if member.key == key), None)


class JsoncMember(NamedTuple):
    """An object's key-value pair or an array's item. `comma` is the position of the comma that follows it."""

    start: int
    key: str | None
    node: JsoncNode
    comma: int | None


def is_blank_jsonc(text: str) -> bool:
    """Return whether the text has only white space and comments."""
    return _skip_space_and_comments(text, 0) == len(text)


def parse_jsonc(text: str) -> JsoncNode:
    node = _parse_node(text, _skip_space_and_comments(text, 0))
    end = _skip_space_and_comments(text, node.end)
    if end != len(text):
        raise json.JSONDecodeError("Extra data", text, end)
    return node


def _skip_space_and_comments(text: str, at: int) -> int:
    gap = _SPACE_AND_COMMENTS.match(text, at)
    return gap.end() if gap else at


def _parse_node(text: str, start: int) -> JsoncNode:
    closer = _CLOSERS.get(text[start : start + 1])
    if closer is None:
        value, end = _decode_scalar(text, start)
        return JsoncNode(start, end, value, [])
    members: list[JsoncMember] = []
    at = _skip_space_and_comments(text, start + 1)
    while not text.startswith(closer, at):
        if members and members[-1].comma is None:
            raise json.JSONDecodeError(f"Expecting ',' or '{closer}'", text, at)
        first, key = at, None
        if closer == "}":
            key, at = _decode_scalar(text, at)
            if not isinstance(key, str) or not text.startswith(":", at := _skip_space_and_comments(text, at)):
                raise json.JSONDecodeError("Expecting a quoted name and ':'", text, first)
            at = _skip_space_and_comments(text, at + 1)
        node = _parse_node(text, at)
        at = _skip_space_and_comments(text, node.end)
        comma = at if text.startswith(",", at) else None
        members.append(JsoncMember(first, key, node, comma))
        at = at if comma is None else _skip_space_and_comments(text, at + 1)
    values = [member.node.value for member in members]
    whole = values if closer == "]" else dict(zip((member.key for member in members), values, strict=True))
    return JsoncNode(start, at + 1, whole, members)


def append_member(text: str, parent: JsoncNode, key: str | None, value: object) -> str:
    """Return the text with a member added at the end of `parent`, formatted like its neighbours."""
    last = parent.members[-1] if parent.members else None
    at = len(text[: parent.end - 1].rstrip(_SPACE))
    name = "" if key is None else f"{json.dumps(key)}: "
    tail = "," if last and last.comma is not None else ""
    if last and "\n" not in text[parent.start : parent.end]:
        addition = f" {name}{json.dumps(value, ensure_ascii=False)}"
    else:
        newline = detect_newline(text)
        step = found[1] if (found := re.search(r'^([ \t]+)"', text, re.M)) else "  "
        outer = _get_indent(text, parent.start)
        indent = _get_indent(text, last.start) if last else outer + step
        addition = f"\n{name}{json.dumps(value, ensure_ascii=False, indent=step)}".replace("\n", newline + indent)
        if not last and "\n" not in text[at : parent.end]:
            tail = newline + outer
    text = text[:at] + addition + tail + text[at:]
    return f"{text[: last.node.end]},{text[last.node.end :]}" if last and last.comma is None else text


def _get_indent(text: str, at: int) -> str:
    line = text[text.rfind("\n", 0, at) + 1 : at]
    return line[: len(line) - len(line.lstrip(" \t"))]


def remove_member(text: str, parent: JsoncNode, member: JsoncMember) -> str:
    """Return the text without `member`, which may be at any position. This is the inverse of `append_member`."""
    index = parent.members.index(member)
    if member.comma is not None:
        text = text[: member.comma] + text[member.comma + 1 :]
    before, after = text[: member.start], text[member.node.end :]
    # What follows on the same line must not end up in a comment on the line above.
    is_below_comment = "//" in before.rstrip(_SPACE)[parent.members[index - 1].node.end if index else parent.start :]
    if after.startswith(("\r", "\n")) or not is_below_comment:
        before = before.rstrip(_SPACE)
    if member.comma is None and index and (comma := parent.members[index - 1].comma) is not None:
        before = before[:comma] + before[comma + 1 :]
    return before + after


def is_empty_container(text: str, node: JsoncNode) -> bool:
    """Return whether an object or array has no member and no comment."""
    return not text[node.start + 1 : node.end - 1].strip(_SPACE)


MAX_BYTES = 64 * 2**20
_MAX_SLOW_TOML_CHARS = 2**18


def load_settings(path: Path) -> dict[str, Any]:
    """Read a settings file. A missing file is empty; one that cannot be used raises a `ValueError` that says why."""
    if not os.path.isfile(path):
        return {}
    try:
        text = decode_text(read_bytes(path, MAX_BYTES))
        values = parse_toml(text) if path.suffix == ".toml" else _parse_json(text)
    except OSError as error:
        raise ValueError(error.strerror or "it cannot be read") from error
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
    if not isinstance(values, dict):
        raise ValueError("it does not hold an object")
    return values


def load_required_settings(path: Path) -> dict[str, Any]:
    """Read a settings file, and stop the command with an error if it cannot be used. A missing file is empty."""
    try:
        return load_settings(path)
    except ValueError as error:
        raise HeededError(f"Cannot read {path}: {error}. Correct it, then try again.") from None


def parse_toml(text: str) -> dict[str, Any]:
    """Parse TOML 1.1, which Codex reads. The standard library is far quicker, but knows only 1.0 before Python 3.15."""
    text = check_toml_key_depth(text.removeprefix("\ufeff"))
    try:
        return tomllib.loads(text)
    except ValueError as error:
        import tomlkit

        with suppress(ValueError, tomlkit.exceptions.TOMLKitError):
            if len(text) <= _MAX_SLOW_TOML_CHARS:
                return tomlkit.parse(text).unwrap()
        raise error from None


def replace_lone_surrogates(text: str) -> str:
    """Replace each JSON escape of half a character, which no path or output can hold."""
    return (
        _ESCAPE.sub(lambda found: r"\ufffd" if found["half"] else found[0], text)
        if "\\ud" in text or "\\uD" in text
        else text
    )


def _parse_json(text: str) -> Any:
    text = replace_lone_surrogates(text)
    try:
        return json.loads(text)  # Some thirty times faster, and some of these files hold megabytes.
    except ValueError:
        return {} if is_blank_jsonc(text) else parse_jsonc(text).value


def get_nested(value: Any, *keys: str) -> Any:
    """Follow `keys` through nested dictionaries. Return None if any step is missing."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_strings(value: Any) -> list[str]:
    """Return the non-empty strings of a setting that may be one string or a list of them."""
    listed = value if isinstance(value, list) else [value]
    return [item for item in listed if isinstance(item, str) and item and "\0" not in item]


class LayeredSettings:
    """Several settings files, highest priority first. A file that cannot be used counts as empty."""

    def __init__(self, *paths: Path) -> None:
        self._documents: list[tuple[dict[str, Any], Path]] = []
        for path in paths:
            with suppress(ValueError):
                self._documents.append((load_settings(path), path))

    @classmethod
    def from_values(cls, documents: Iterable[tuple[dict[str, Any], Path]]) -> "LayeredSettings":
        settings = cls()
        settings._documents += documents
        return settings

    def find(self, *keys: str) -> tuple[Any, Path | None]:
        """Return the value with the highest priority, and the file that it came from."""
        found = ((get_nested(values, *keys), path) for values, path in self._documents)
        return next(((value, path) for value, path in found if value is not None), (None, None))

    def get(self, *keys: str) -> Any:
        return self.find(*keys)[0]

    def get_all(self, *keys: str) -> list[Any]:
        """Return the value from every file that sets it."""
        return [value for values, _ in self._documents if (value := get_nested(values, *keys)) is not None]

    def collect_strings(self, *keys: str) -> list[str]:
        """Return the strings of this setting from all files together."""
        return [text for value in self.get_all(*keys) for text in as_strings(value)]
