"""Parse JSON with comments, and edit it in place so that every byte outside the edit is preserved."""

import json
import re
from typing import Any, NamedTuple

_SPACE_AND_COMMENTS = re.compile(r"(?:[ \t\r\n\ufeff]+|//[^\r\n]*|/\*.*?\*/)*+", re.S)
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


def is_blank(text: str) -> bool:
    """Return whether the text has only white space and comments."""
    return _skip_space_and_comments(text, 0) == len(text)


def parse(text: str) -> JsoncNode:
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
        newline = "\r\n" if "\r\n" in text else "\n"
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


def is_empty(text: str, node: JsoncNode) -> bool:
    """Return whether an object or array has no member and no comment."""
    return not text[node.start + 1 : node.end - 1].strip(_SPACE)
