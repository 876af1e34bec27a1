"""A plugin eval's grader as a rule for the tests, or as a criterion for a model."""

import math
import posixpath
import re
from typing import Any

from heeded.exchange.eval_cases import Grader
from heeded.study.grading.records import Criterion, Rule, ToolMatch
from heeded.study.task_exchange.patterns import from_glob, from_javascript
from heeded.study.task_exchange.records import Unfit

_OPTIONS = {
    "regex": ("pattern", "flags", "match", "target"),
    "tool_used": ("tool", "input_match", "min", "max"),
    "tool_order": ("before", "after"),
    "file_exists": ("path", "exists"),
    "llm": ("criteria", "focus"),
}
_TARGETS = {"last_message": "last_message", "trace": "trace", "files": "created"}
_ONE_SIDED = "Only an arm with the add-on could pass it, so it is not scored. A report shows what was loaded."


def translated(grader: Grader) -> Rule | Criterion:
    options = grader.options
    if grader.type == "baseline":
        raise Unfit("It compares transcripts, which would show a model the arm.")
    if grader.arm not in (None, "both", "with-only"):
        raise Unfit(f"Its arm {grader.arm!r} is neither with-only nor both.")
    if grader.arm == "with-only" or (grader.type == "tool_used" and grader.tool == "Skill" and not grader.arm):
        raise Unfit(_ONE_SIDED)
    if unknown := sorted(options.keys() - {"name", "type", "weight", "arm", "description", *_OPTIONS[grader.type]}):
        raise Unfit(f"Its key {unknown[0]!r} is unknown, and may change what it means.")
    if not 0 < grader.weight < math.inf:
        raise Unfit(f"Its weight is {grader.weight:g}, so it does not count.")
    own: dict[str, Any] = {"name": grader.name, "weight": grader.weight}
    if grader.type == "llm":
        if (target := _target(options.get("focus")))["reads"] == "trace":
            raise Unfit("It reads the trace, which would show a model the arm.")
        return Criterion(**own, **target, text=_needed(options, "criteria", grader.body))
    if grader.type == "regex":
        pattern = from_javascript(_needed(options, "pattern", grader.body), str(options.get("flags") or ""))
        return Rule(**own, **_target(options.get("target")), **_bounds(options.get("match")), pattern=pattern)
    if grader.type == "file_exists":
        bounds = _bounds(None if _is_true(options.get("exists", True)) else "not_contains")
        return Rule(**own, **bounds, reads="created", pattern=from_glob(_needed(options, "path")))
    if grader.type == "tool_order":
        return Rule(**own, reads="calls", tools=(_tool(options.get("before")), _tool(options.get("after"))))
    least = 0 if grader.max == 0 and "min" not in options else grader.min
    if least <= 0 and grader.max is None:
        raise Unfit("With a min of 0 and no max, it checks nothing.")
    return Rule(**own, reads="calls", tools=(_tool(options),), least=least, most=grader.max)


def _needed(options: dict[str, Any], key: str, fallback: str = "") -> str:
    if not isinstance(value := options.get(key) or fallback, str) or not value.strip():
        raise Unfit(f"It has no text as `{key}`.")
    return value


def _is_true(value: Any) -> bool:
    if (word := str(value).lower()) not in ("true", "false"):
        raise Unfit("Its `exists` is neither true nor false.")
    return word == "true"


def _target(value: Any) -> dict[str, Any]:
    if isinstance(value, dict) and value.get("source") == "file":
        path = posixpath.normpath(_needed(value, "path"))
        if path.split("/")[0] in ("", "..") or "\0" in path:
            raise Unfit(f"It reads {path}, which is outside the workspace.")
        return {"reads": "file", "path": path}
    if (name := str(value or "last_message")) not in _TARGETS:
        raise Unfit(f"It reads {name[:60]}, which a trial does not have.")
    return {"reads": _TARGETS[name]}


def _bounds(match: Any) -> dict[str, Any]:
    if match in (None, "", "contains"):
        return {}
    if not (found := re.fullmatch(r"not_contains|count: *([0-9]{1,9})", str(match))):
        raise Unfit("Its `match` is none of contains, not_contains and count:N.")
    return dict.fromkeys(("least", "most"), int(found[1] or 0))


def _tool(value: Any) -> ToolMatch:
    given = value if isinstance(value, dict) else {"tool": value}
    return ToolMatch(tool=_needed(given, "tool"), pattern=from_javascript(str(given.get("input_match") or "")))
