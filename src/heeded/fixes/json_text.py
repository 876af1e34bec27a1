"""Edit the text of a JSON file, which may have comments. Bytes outside an edit stay, and no comment is lost."""

import json
import re
from typing import Any

from heeded.agents.settings_files import (
    JSON_STRING,
    JSONC_COMMENT,
    JSONC_TRAILING_COMMA,
    JsoncMember,
    JsoncNode,
    append_member,
    is_blank_jsonc,
    is_empty_container,
    parse_jsonc,
    remove_member,
)
from heeded.model.edits import KeyPath
from heeded.util.text import detect_newline

_COMMENTS = re.compile(rf"{JSON_STRING}|({JSONC_COMMENT})", re.S)
_TRAILING_COMMAS = re.compile(rf"({JSON_STRING}|{JSONC_COMMENT})|{JSONC_TRAILING_COMMA}", re.S)


def load(text: str) -> Any:
    try:
        return json.loads(text)  # Much faster, and some of these files hold megabytes.
    except ValueError:
        return {} if is_blank_jsonc(text) else parse_jsonc(text).value


def make_strict(text: str) -> str:
    """Remove the byte order mark and the trailing commas."""
    return _TRAILING_COMMAS.sub(r"\1", text.removeprefix("\ufeff"))


def add(text: str, keys: KeyPath, value: Any) -> str:
    """Add a value at the end of the table or list at `keys[:-1]`."""
    if is_blank_jsonc(text):
        newline = detect_newline(text)
        text += newline * (bool(text.strip("\ufeff")) and not text.endswith("\n")) + "{}" + newline
    key = keys[-1] if isinstance(keys[-1], str) else None
    return append_member(text, _find_node(text, keys[:-1]), key, value)


def replace(text: str, keys: KeyPath, value: Any) -> str:
    node = _find_node(text, keys)
    if value == [node.value]:
        return f"{text[: node.start]}[{text[node.start : node.end]}]{text[node.end :]}"
    written = _copy_comments(text, node.start, node.end) + json.dumps(value, ensure_ascii=False)
    return text[: node.start] + written + text[node.end :]


def remove(text: str, keys: KeyPath) -> str:
    member = _find_member(_find_node(text, keys[:-1]), keys[-1])
    text = text[: member.start] + _copy_comments(text, member.start, member.node.end) + text[member.start :]
    parent = _find_node(text, keys[:-1])
    member = _find_member(parent, keys[-1])
    shorter, inside = remove_member(text, parent, member), parent.start + 1
    # The space that stood between the first two members of one line goes too.
    return shorter[:inside] + shorter[inside:].lstrip(" ") if member.start == inside else shorter


def rename(text: str, keys: KeyPath, target: KeyPath) -> str | None:
    """Give a value new keys where it stands, or return None if that cannot be done."""
    if keys[:-1] != target[:-1] or isinstance(keys[-1], int):
        return None
    start = _find_member(_find_node(text, keys[:-1]), keys[-1]).start
    end = json.JSONDecoder().raw_decode(text, start)[1]
    return text[:start] + json.dumps(target[-1], ensure_ascii=False) + text[end:]


def is_bare(text: str, keys: KeyPath) -> bool:
    """Return whether the empty table or list at `keys` has no comment either."""
    return is_empty_container(text, _find_node(text, keys))


def _find_node(text: str, keys: KeyPath) -> JsoncNode:
    node = parse_jsonc(text)
    for key in keys:
        node = _find_member(node, key).node
    return node


def _find_member(parent: JsoncNode, key: str | int) -> JsoncMember:
    member = parent.members[key] if isinstance(key, int) else parent.find_member(key)
    if member is None:
        raise KeyError(key)
    return member


def _copy_comments(text: str, start: int, end: int) -> str:
    """Return the comments in a part of the text, each followed by a line end and that part's indent."""
    line = text[text.rfind("\n", 0, start) + 1 : start]
    gap = detect_newline(text) + line[: len(line) - len(line.lstrip(" \t"))]
    return "".join(comment + gap for comment in _COMMENTS.findall(text, start, end) if comment)
