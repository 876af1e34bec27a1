"""Whether a text names an add-on, and whether a call reads what a prompt names."""

import re
from collections.abc import Iterable
from typing import Literal

Naming = Literal["marked", "bare"]
"""A name is `bare` where it could as well be an everyday word."""

_KINDS = r"(?:skill|mcp|server|tool|cli|command|plugin)s?"
_QUOTES = "[\"'*`\u201c\u201d]*"
_MARK_BEFORE = re.compile(
    rf"(?:(?<![\w/.~<)}}\]*])[/$@]|\b(?:{_KINDS}(?:\(| named| called)?:? ?{_QUOTES})"
    rf"|\b(?:use|using|run|call|invoke|load|activate|prefer) {_QUOTES})\Z"
)
_MARK_AFTER = re.compile(rf"{_QUOTES} {_KINDS}\b")
_ITS_FILE = re.compile(r"[/\\](?:skill\.md|scripts[/\\])")
_GOES_ON = re.compile(r"[\w/\\]|[.-]\w")
_INSIDE = re.compile(r"(?:\w|[\w.][./\\-]|\.)\Z")
_COINED = re.compile(r"[\d_:.-]")
_LOOK_BEHIND = 24
_MOST_SIGHTINGS = 200

_DATA = re.compile(r"[a-z]{2,12}://[^\s\"'<>]+|\b[a-z]{2,10}-\d+\b|(?<=#)\d+\b|(?<![\w./~-])[\w./~-]+\.[a-z]\w{0,7}\b")
_READS = re.compile(r"(?<![a-z])(?:read|get|fetch|show|view|open|cat|download|lookup)(?![a-z])")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_LONGEST_PROMPT = 20_000


def naming(text: str, names: Iterable[str]) -> Naming | None:
    """Both are in lower case."""
    found: Naming | None = None
    for name in names:
        start = -1
        for _ in range(_MOST_SIGHTINGS):
            if (start := text.find(name, start + 1)) < 0:
                break
            how = _sighting(text, name, start)
            if how == "marked":
                return how
            found = found or how
    return found


def _sighting(text: str, name: str, start: int) -> Naming | None:
    before, end = text[max(0, start - _LOOK_BEHIND) : start], start + len(name)
    if before.endswith("mcp__") and text.startswith("__", end):
        return "marked"
    if before.endswith(("/", "\\")) and _ITS_FILE.match(text, end):
        return "marked"
    if _GOES_ON.match(text, end) or _INSIDE.search(before):
        return None
    is_code = before.endswith("`") and text[end : end + 1] in ("`", " ")
    marked = is_code or _COINED.search(name) or _MARK_BEFORE.search(before) or _MARK_AFTER.match(text, end)
    return "marked" if marked else "bare"


def data_named(prompt: str) -> set[str]:
    """The addresses, ticket numbers and files in a prompt, which is in lower case."""
    return {found.rstrip(".,;:)") for found in _DATA.findall(prompt, 0, _LONGEST_PROMPT)}


def is_reading(verb: str) -> bool:
    """Whether a tool's name, or a program's subcommand, says that it fetches something."""
    return bool(_READS.search(_HUMP.sub("_", verb).lower()))


def holds(arguments: str, data: Iterable[str]) -> bool:
    return any(re.search(rf"(?<![\w-]){re.escape(each)}(?![\w-])", arguments) for each in data if each in arguments)
