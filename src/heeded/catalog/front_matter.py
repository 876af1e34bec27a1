"""The fields at the top of a SKILL.md, recovered where strict YAML refuses them."""

import re
from typing import Any, NamedTuple

from heeded.evidence.versions import FRONT_MATTER

MAX_CHARS = 64_000
MAX_NESTING = 50
MAX_VALUES = 100_000
"""With each alias counted as all that it stands for."""

_PAST_LIMIT = f"it is past the limit of {MAX_CHARS:,} characters or {MAX_NESTING} levels"
_FIELD = re.compile(r"^([A-Za-z][\w-]*):[ \t]*(.*(?:\n(?:[ \t\xa0].*)?$)*)", re.MULTILINE)
_BLOCK_MARK = re.compile(r"\A[|>][+-]?\s")


class FrontMatter(NamedTuple):
    fields: dict[str, Any]
    body: str
    present: bool
    fault: str | None = None
    fault_line: int = 1

    def text(self, key: str) -> str:
        value = self.fields.get(key)
        return value.strip() if isinstance(value, str) else ""

    def is_true(self, key: str) -> bool:
        return self.text(key).lower() in ("true", "yes", "on")


def parse_front_matter(text: str) -> FrontMatter:
    """Every scalar is read as text, so `name: 404` is a name and `description: no` a description."""
    import yaml

    match = FRONT_MATTER.match(text)
    if match is None:
        return FrontMatter({}, text, False)
    header, body = match[1].replace("\r\n", "\n"), text[match.end() :]
    first_line = text.count("\n", 0, match.start(1)) + 1
    if len(header) > MAX_CHARS or _nesting(header) > MAX_NESTING:
        return FrontMatter(_line_by_line(header[:MAX_CHARS]), body, True, _PAST_LIMIT, first_line)
    try:
        fields = yaml.load(header, getattr(yaml, "CBaseLoader", yaml.BaseLoader)) or {}
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        fault = getattr(error, "problem", None) or (
            _PAST_LIMIT if isinstance(error, RecursionError) else "it is not YAML"
        )
        return FrontMatter(_line_by_line(header), body, True, fault, first_line + (mark.line if mark else 0))
    if not isinstance(fields, dict):
        return FrontMatter({}, body, True, "it is not a list of key: value lines", first_line)
    if "*" in header and _repeats_too_much(fields):
        fault = f"its aliases expand past the limit of {MAX_VALUES:,} values"
        return FrontMatter(_line_by_line(header), body, True, fault, first_line)
    return FrontMatter(fields, body, True)


def _repeats_too_much(fields: dict[str, Any]) -> bool:
    """Aliases share one value, which costs nothing until it is printed or converted. Long text counts for more."""
    waiting: list[Any] = [fields]
    room = MAX_VALUES
    while waiting and room >= 0:
        if isinstance(value := waiting.pop(), str):
            room -= len(value) // 100
        else:
            room -= len(value)
            waiting += [*value, *value.values()] if isinstance(value, dict) else value
    return room < 0


def _nesting(header: str) -> int:
    depth = deepest = 0
    for bracket in re.findall(r"[\[\]{}]", header):
        depth = depth + 1 if bracket in "[{" else max(0, depth - 1)
        deepest = max(deepest, depth)
    return max(deepest, *(len(run) // 2 for run in re.findall(r"(?:[-?] )+", header + "- ")))


def _line_by_line(header: str) -> dict[str, Any]:
    fields = {}
    for key, value in _FIELD.findall(header):
        words = " ".join(_BLOCK_MARK.sub("", value).split())
        fields[key] = words[1:-1] if len(words) > 1 and words[0] == words[-1] and words[0] in "\"'" else words
    return fields
