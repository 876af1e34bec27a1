"""Reads a SKILL.md and parses its front matter, recovering the fields when strict YAML rejects them."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from heeded.util.bounded_reads import read_text_prefix
from heeded.util.digests import FRONT_MATTER

MAX_FRONT_MATTER_CHARS = 64_000
MAX_NESTING = 50
MAX_VALUES = 100_000
"""The limit on values, with each YAML alias counted as everything that it stands for."""

_PAST_LIMIT = f"it is past the limit of {MAX_FRONT_MATTER_CHARS:,} characters or {MAX_NESTING} levels"
_FIELD = re.compile(r"^([A-Za-z][\w-]*):[ \t]*(.*(?:\n(?:[ \t\xa0].*)?$)*)", re.MULTILINE)
_BLOCK_MARK = re.compile(r"\A[|>][+-]?\s")


class FrontMatter(NamedTuple):
    """The parsed front matter of a file, and the body below it. `fault` says why strict YAML rejected it."""

    fields: dict[str, Any]
    body: str
    present: bool
    fault: str | None = None
    fault_line: int = 1

    def get_text(self, key: str) -> str:
        value = self.fields.get(key)
        return value.strip() if isinstance(value, str) else ""

    def is_true(self, key: str) -> bool:
        return self.get_text(key).lower() in ("true", "yes", "on")


def parse_front_matter(text: str) -> FrontMatter:
    """Split a text into front matter and body.

    Every scalar is read as text, so `name: 404` and `description: no` are strings.
    """
    import yaml

    match = FRONT_MATTER.match(text)
    if match is None:
        return FrontMatter({}, text, False)
    header, body = match[1].replace("\r\n", "\n"), text[match.end() :]
    first_line = text.count("\n", 0, match.start(1)) + 1
    if len(header) > MAX_FRONT_MATTER_CHARS or _measure_nesting(header) > MAX_NESTING:
        return FrontMatter(
            _parse_fields_leniently(header[:MAX_FRONT_MATTER_CHARS]), body, True, _PAST_LIMIT, first_line
        )
    try:
        fields = yaml.load(header, getattr(yaml, "CBaseLoader", yaml.BaseLoader)) or {}
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        fault = getattr(error, "problem", None) or (
            _PAST_LIMIT if isinstance(error, RecursionError) else "it is not YAML"
        )
        return FrontMatter(_parse_fields_leniently(header), body, True, fault, first_line + (mark.line if mark else 0))
    if not isinstance(fields, dict):
        return FrontMatter({}, body, True, "it is not a list of key: value lines", first_line)
    if "*" in header and _exceeds_value_limit(fields):
        fault = f"its aliases expand past the limit of {MAX_VALUES:,} values"
        return FrontMatter(_parse_fields_leniently(header), body, True, fault, first_line)
    return FrontMatter(fields, body, True)


def _exceeds_value_limit(fields: dict[str, Any]) -> bool:
    """Return whether YAML aliases expand past `MAX_VALUES`, with long text counting as several values.

    Aliases share one value, which costs nothing until it is printed or converted.
    """
    waiting: list[Any] = [fields]
    room = MAX_VALUES
    while waiting and room >= 0:
        value = waiting.pop()
        if isinstance(value, str):
            room -= len(value) // 100
        else:
            room -= len(value)
            waiting += [*value, *value.values()] if isinstance(value, dict) else value
    return room < 0


def _measure_nesting(header: str) -> int:
    depth = deepest = 0
    for bracket in re.findall(r"[\[\]{}]", header):
        depth = depth + 1 if bracket in "[{" else max(0, depth - 1)
        deepest = max(deepest, depth)
    return max(deepest, *(len(run) // 2 for run in re.findall(r"(?:[-?] )+", header + "- ")))


def _parse_fields_leniently(header: str) -> dict[str, Any]:
    fields = {}
    for key, value in _FIELD.findall(header):
        words = " ".join(_BLOCK_MARK.sub("", value).split())
        fields[key] = words[1:-1] if len(words) > 1 and words[0] == words[-1] and words[0] in "\"'" else words
    return fields


MAX_CHARS = 2**22
PARTIAL_READ_NOTE = f"Only its first {MAX_CHARS:,} characters were read, which is the limit."

_BAD_BYTE = "[\udc80-\udcff]"


class SkillFile(NamedTuple):
    """One SKILL.md, read once and shared by every check."""

    path: Path
    text: str
    """With LF line ends, and any byte order mark kept."""
    header: FrontMatter
    bad_byte_line: int | None

    @property
    def head(self) -> str:
        """The text above the body."""
        return self.text[: len(self.text) - len(self.header.body)]

    def find_key_line(self, key: str) -> int:
        found = re.search(rf"^{re.escape(key)}[ \t]*:", self.head, re.MULTILINE | re.IGNORECASE)
        return self.text.count("\n", 0, found.start()) + 1 if found else 1


def read_addon_text(file: Path) -> str:
    """Read an add-on's text, truncated at `MAX_CHARS`."""
    return read_text_prefix(file, MAX_CHARS)


def is_truncated(text: str) -> bool:
    """Return whether reading an add-on's text stopped at the limit."""
    return len(text) >= MAX_CHARS


def read_skill(path: Path) -> SkillFile:
    text = read_text_prefix(path, MAX_CHARS, "utf-8", "surrogateescape")
    bad = None if text.isascii() else re.search(_BAD_BYTE, text)
    if bad:
        text = re.sub(_BAD_BYTE, "\ufffd", text)
    return SkillFile(path, text, parse_front_matter(text), text.count("\n", 0, bad.start()) + 1 if bad else None)
