"""Translate a plugin eval's grader into a rule for the tests, or into a criterion for a model.

This includes translating JavaScript regular expressions and globs into Python regular expressions.
"""

import math
import posixpath
import re
import warnings
from typing import Any

from heeded.graders.inputs import GraderCriterion, GraderRule, ToolMatch, load_graders
from heeded.ingest.exchange.eval_cases import EvalGrader
from heeded.study.spec.schema import StudyTask
from heeded.study.tasks.harbor_export import ExportedGraders
from heeded.study.tasks.transfer import NotConvertibleError, UnsupportedFeature

_TOKEN = re.compile(r"\[\^?(?:\\.|[^\]\\])*\]|\\k<\w+>|\\.|\(\?<\w+>|\(\?<?.|[*+?}]\+|\{,|.", re.DOTALL)
_LINE_BREAKS = r"\n\r\u2028\u2029"
_CHARACTER_SETS = {
    "d": "0-9",
    "w": "0-9A-Za-z_",
    "s": r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff",
}
_WORD = f"[{_CHARACTER_SETS['w']}]"
_WORD_BOUNDARY = rf"(?:(?<={_WORD})(?!{_WORD})|(?<!{_WORD})(?={_WORD}))"
_SHARED_ESCAPES = "fnrtvxu"
_GLOB_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": r"[^/\n]*", "?": r"[^/\n]"}


def translate_javascript_regex(pattern: str, flags: str = "") -> str:
    """Translate a JavaScript regular expression into Python's syntax.

    Syntax with no equivalent is rejected, because Python would silently give some of it another meaning.
    """
    unknown = set(flags) - set("dgimsu")
    if unknown:
        raise NotConvertibleError(f"The flag {min(unknown)!r} is not supported.")
    fixed = {
        ".": r"[\s\S]" if "s" in flags else f"[^{_LINE_BREAKS}]",
        "^": f"(?<![^{_LINE_BREAKS}])" if "m" in flags else r"\A",
        "$": f"(?![^{_LINE_BREAKS}])" if "m" in flags else r"\Z",
        r"\b": _WORD_BOUNDARY,
        r"\B": f"(?!{_WORD_BOUNDARY})",
        "{,": r"\{,",
    }
    body = "".join(fixed.get(token) or _translate_token(token) for token in _TOKEN.findall(pattern))
    try:
        with warnings.catch_warnings(action="ignore"):
            return re.compile("(?i)" * ("i" in flags) + body).pattern
    except (re.error, RecursionError, OverflowError) as error:
        raise NotConvertibleError(
            f"Its pattern has no equivalent in Python ({getattr(error, 'msg', 'too large')})."
        ) from None


def _translate_token(token: str) -> str:
    if token.startswith("[") and len(token) > 1:
        return _translate_character_class(token[1:-1])
    if token.startswith(r"\k<"):
        return f"(?P={token[3:-1]})"
    if token.startswith("\\") and len(token) > 1:
        known = _CHARACTER_SETS.get(token[1].lower())
        return f"[{'^' * token[1].isupper()}{known}]" if known else _validate_escape(token)
    if token.startswith("(?<") and token.endswith(">"):
        return f"(?P{token[2:]}"
    if token.startswith("(?") and token[2:] not in (":", "=", "!", "<=", "<!"):
        raise NotConvertibleError(f"Its pattern has {token}, which is not supported.")
    if token in ("*+", "++", "?+"):
        raise NotConvertibleError(f"Its pattern has {token}, which JavaScript refuses.")
    return token


def _translate_character_class(inside: str) -> str:
    parts = re.findall(r"\\.|.", inside.removeprefix("^"), re.DOTALL)
    others = [f"[^{_CHARACTER_SETS[part[1].lower()]}]" for part in parts if part in (r"\D", r"\W", r"\S")]
    is_set = [False, *(len(part) == 2 and part[1].lower() in _CHARACTER_SETS for part in parts), False]
    members = "".join(
        r"\-" if part == "-" and (is_set[at] or is_set[at + 2]) else _translate_class_member(part)
        for at, part in enumerate(parts)
    )
    either = "|".join([f"[{members}]"] * bool(members) + others) or "(?!)"
    return rf"(?:(?!{either})[\s\S])" if inside.startswith("^") else f"(?:{either})"


def _translate_class_member(part: str) -> str:
    if len(part) == 1:
        return f"\\{part}" if part in "[^&|~" else part
    if part[1].lower() in _CHARACTER_SETS:
        return _CHARACTER_SETS.get(part[1], "")
    return part if part == r"\b" else _validate_escape(part)


def _validate_escape(token: str) -> str:
    if token[1].isascii() and token[1].isalpha() and token[1] not in _SHARED_ESCAPES:
        raise NotConvertibleError(f"Its pattern has {token}, which is not supported.")
    return token


def translate_glob(glob: str) -> str:
    """Translate a glob into a regular expression that matches one line in a list of paths."""
    if re.search(r"[\[\]{}]", glob):
        raise NotConvertibleError("Its path has brackets or braces. Only *, ? and ** are supported.")
    parts = re.split(r"(\*\*/|\*\*|\*|\?)", glob.removeprefix("./"))
    return "(?m)^(?=.)" + "".join(_GLOB_WILDCARDS.get(part) or re.escape(part) for part in parts) + "$"


_OPTIONS_BY_TYPE = {
    "regex": ("pattern", "flags", "match", "target"),
    "tool_used": ("tool", "input_match", "min", "max"),
    "tool_order": ("before", "after"),
    "file_exists": ("path", "exists"),
    "llm": ("criteria", "focus"),
}
_TARGETS = {"last_message": "last_message", "trace": "trace", "files": "created"}
_ONE_SIDED_MESSAGE = "Only an arm with the add-on could pass it, so it is not scored. A report shows what was loaded."


def translate_grader(grader: EvalGrader) -> GraderRule | GraderCriterion:
    """Translate a grader into a rule or a criterion. Raises `NotConvertibleError` if that is not possible."""
    options = grader.options
    if grader.type == "baseline":
        raise NotConvertibleError("It compares transcripts, which would show a model the arm.")
    if grader.arm not in (None, "both", "with-only"):
        raise NotConvertibleError(f"Its arm {grader.arm!r} is neither with-only nor both.")
    if grader.arm == "with-only" or (grader.type == "tool_used" and grader.tool == "Skill" and not grader.arm):
        raise NotConvertibleError(_ONE_SIDED_MESSAGE)
    unknown = sorted(options.keys() - {"name", "type", "weight", "arm", "description", *_OPTIONS_BY_TYPE[grader.type]})
    if unknown:
        raise NotConvertibleError(f"Its key {unknown[0]!r} is unknown, and may change what it means.")
    if not 0 < grader.weight < math.inf:
        raise NotConvertibleError(f"Its weight is {grader.weight:g}, so it does not count.")
    common: dict[str, Any] = {"name": grader.name, "weight": grader.weight}
    if grader.type == "llm":
        target = _translate_target(options.get("focus"))
        if target["reads"] == "trace":
            raise NotConvertibleError("It reads the trace, which would show a model the arm.")
        return GraderCriterion(**common, **target, text=_require_text(options, "criteria", grader.body))
    if grader.type == "regex":
        pattern = translate_javascript_regex(
            _require_text(options, "pattern", grader.body), str(options.get("flags") or "")
        )
        return GraderRule(
            **common,
            **_translate_target(options.get("target")),
            **_translate_match(options.get("match")),
            pattern=pattern,
        )
    if grader.type == "file_exists":
        bounds = _translate_match(None if _parse_exists_option(options.get("exists", True)) else "not_contains")
        return GraderRule(**common, **bounds, reads="created", pattern=translate_glob(_require_text(options, "path")))
    if grader.type == "tool_order":
        return GraderRule(
            **common,
            reads="calls",
            tools=(_translate_tool(options.get("before")), _translate_tool(options.get("after"))),
        )
    least = 0 if grader.max == 0 and "min" not in options else grader.min
    if least <= 0 and grader.max is None:
        raise NotConvertibleError("With a min of 0 and no max, it checks nothing.")
    return GraderRule(**common, reads="calls", tools=(_translate_tool(options),), least=least, most=grader.max)


def _require_text(options: dict[str, Any], key: str, fallback: str = "") -> str:
    value = options.get(key) or fallback
    if not isinstance(value, str) or not value.strip():
        raise NotConvertibleError(f"It has no text as `{key}`.")
    return value


def _parse_exists_option(value: Any) -> bool:
    word = str(value).lower()
    if word not in ("true", "false"):
        raise NotConvertibleError("Its `exists` is neither true nor false.")
    return word == "true"


def _translate_target(value: Any) -> dict[str, Any]:
    if isinstance(value, dict) and value.get("source") == "file":
        path = posixpath.normpath(_require_text(value, "path"))
        if path.split("/")[0] in ("", "..") or "\0" in path:
            raise NotConvertibleError(f"It reads {path}, which is outside the workspace.")
        return {"reads": "file", "path": path}
    name = str(value or "last_message")
    if name not in _TARGETS:
        raise NotConvertibleError(f"It reads {name[:60]}, which a trial does not have.")
    return {"reads": _TARGETS[name]}


def _translate_match(match: Any) -> dict[str, Any]:
    if match in (None, "", "contains"):
        return {}
    found = re.fullmatch(r"not_contains|count: *([0-9]{1,9})", str(match))
    if not found:
        raise NotConvertibleError("Its `match` is none of contains, not_contains and count:N.")
    return dict.fromkeys(("least", "most"), int(found[1] or 0))


def _translate_tool(value: Any) -> ToolMatch:
    given = value if isinstance(value, dict) else {"tool": value}
    return ToolMatch(
        tool=_require_text(given, "tool"), pattern=translate_javascript_regex(str(given.get("input_match") or ""))
    )


def export_graders(task: StudyTask) -> ExportedGraders | None:
    """Return what remains of a task's graders in Harbor, which runs rules on files and has no model grader."""
    graders = load_graders(task.folder)
    if graders is None:
        return None
    unusable = [rule.name for rule in graders.rules if rule.reads not in ("file", "created")]
    if unusable:
        raise NotConvertibleError(
            f"Harbor's tests see neither messages nor tool calls. Take out of its graders: {', '.join(unusable)}."
        )
    if not graders.rules:
        raise NotConvertibleError("It has no check that runs without a model.")
    losses = [UnsupportedFeature(f"grader {each.name}", "It needs a model.") for each in graders.criteria]
    return ExportedGraders(len(graders.rules), losses)
