"""Convert an eval case from skill-creator or a Claude Code plugin into a task, and say what remains of its graders in
Harbor.

Each grader becomes a rule for the tests, or a criterion for a model. JavaScript regular expressions and globs are
translated into Python regular expressions.
"""

import math
import posixpath
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from heeded.graders.inputs import GraderCriterion, GraderRule, TaskGraders, ToolMatch, load_graders
from heeded.ingest.exchange.eval_cases import EvalCase, EvalGrader, EvalSet, choose_workspace_name, resolve_case_input
from heeded.study.folder import GRADERS
from heeded.study.spec.loading import INSTRUCTION, MAX_SPEC_BYTES
from heeded.study.spec.schema import StudyTask
from heeded.study.tasks.harbor_export import ExportedGraders
from heeded.study.tasks.transfer import (
    NotConvertibleError,
    TransferredTask,
    UnsupportedFeature,
    copy_input,
    write_task_file,
    write_task_settings,
)
from heeded.util.bounded_reads import read_text
from heeded.util.errors import HeededError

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


_TEST_SCRIPT = """\
#!/bin/sh
# This is no number, so there is no verdict unless the rules give one.
echo none > "$HEEDED_REWARD_DIR/reward.txt"
exec python3 -I "$(dirname "$0")/grade.py"
"""
_METADATA_KEYS = ("schema_version", "version", "description", "tags")
_STATEMENT_KEYS = {"id", "name", "text", "description"}
_TRIGGER_HINT = "A task does not score loading. `heeded triggers` does."
_UNSUPPORTED_REASONS = {
    "model": "A study sets the model, under [model] or in an arm.",
    "runs": "A study sets `repeats`.",
    "plugins": "A study's arms add the add-ons.",
    "max_turns": "Turns are not limited. `trial_calls` under [budget] limits a trial's calls.",
    "allowed_tools": "The agent has every tool, inside the sandbox.",
    "append_system_prompt": "It is not sent. Put it in an instruction file under `common`.",
    "env": "A task has no variables. Give them as `variables` under [agent].",
    "timeout_seconds": "It is not a number of seconds above 0.",
}


def write_case(
    eval_set: EvalSet, case: EvalCase, root: Path, folder: Path, *, scaffolds: bool = False
) -> TransferredTask:
    """Write an eval case as a task in `folder`.

    `root` is the skill's or plugin's folder; a case cannot use files outside it.
    """
    if case.expect and not (case.expectations or case.expected_output or case.graders):
        raise NotConvertibleError(f"It is a trigger case. {_TRIGGER_HINT}")
    if len(case.prompt.encode()) >= MAX_SPEC_BYTES:
        raise NotConvertibleError("Its prompt is over 1 MiB, which is the limit.")
    found, seconds = list(_translate_checks(case)), _parse_timeout(case)
    rules = tuple(each for each in found if isinstance(each, GraderRule))
    criteria = tuple(each for each in found if isinstance(each, GraderCriterion))
    losses = [each for each in found if isinstance(each, UnsupportedFeature)]
    losses += [
        *_copy_inputs(case, root, folder),
        *_find_unsupported_features(eval_set, case, root, is_timed=bool(seconds)),
    ]
    setup = None
    script = case.context.scaffold_script
    if script:
        path = _resolve_input(case, script, root)
        if isinstance(path, UnsupportedFeature) or not scaffolds:
            why = (
                path.why
                if isinstance(path, UnsupportedFeature)
                else "It is not run. Read it, then import with --scaffold."
            )
            losses.append(UnsupportedFeature("scaffold_script", why))
        else:
            setup = read_text(path, MAX_SPEC_BYTES).replace("\r\n", "\n")
    write_task_file(folder / INSTRUCTION, case.prompt + "\n")
    labels = {key: str(case.extra[key]) for key in ("description", "tags") if key in case.extra}
    write_task_settings(folder, {"setup": setup, "agent_timeout": seconds, "protected": [], "metadata": labels})
    write_task_file(folder / "tests/test.sh", _TEST_SCRIPT)
    write_task_file(folder / "tests/grade.py", files("heeded.graders").joinpath("grade.py").read_text("utf-8"))
    graders = msgspec.json.format(msgspec.json.encode(TaskGraders(rules=rules, criteria=criteria)))
    write_task_file(folder / GRADERS, graders.decode() + "\n")
    counts = {"checks": len(rules), "model_checks": len(criteria)}
    return TransferredTask(name=folder.name, source=case.place, written=True, not_honoured=tuple(losses), **counts)


def _translate_checks(case: EvalCase) -> Iterator[GraderRule | GraderCriterion | UnsupportedFeature]:
    for grader in case.graders:
        try:
            yield translate_grader(grader)
        except NotConvertibleError as error:
            yield UnsupportedFeature(f"grader {grader.name}", str(error))
    reference = _replace_unencodable(case.expected_output or "")
    for number, statement in enumerate(case.expectations, 1):
        text = _extract_statement(statement)
        if text:
            yield GraderCriterion(name=f"expectation {number}", text=text, reads="work", reference=reference)
        else:
            yield UnsupportedFeature(f"expectation {number}", f"It is not a plain statement: {str(statement)[:120]}")
    # A plugin eval's expected outcome is for people only.
    if reference and not case.expectations and not _is_plugin_case(case):
        yield GraderCriterion(name="expected output", text=reference, reads="work")


def _extract_statement(statement: str | dict[str, Any]) -> str | None:
    if isinstance(statement, str):
        return statement
    text = statement.get("text") or statement.get("description")
    return _replace_unencodable(text) if isinstance(text, str) and statement.keys() <= _STATEMENT_KEYS else None


def _replace_unencodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _is_plugin_case(case: EvalCase) -> bool:
    return case.place.rpartition(", line ")[0].endswith(("prompt.md", "case.yaml"))


def _parse_timeout(case: EvalCase) -> float | None:
    with suppress(TypeError, ValueError):
        if _is_plugin_case(case) and 0 < (seconds := float(case.execution.get("timeout_seconds", 300))) < math.inf:
            return seconds
    return None


def _resolve_input(case: EvalCase, name: str, root: Path) -> Path | UnsupportedFeature:
    try:
        return resolve_case_input(case, name, root) or UnsupportedFeature(f"file {name}", "It does not exist.")
    except HeededError:
        return UnsupportedFeature(f"file {name}", f"It is not a path inside {root.name}.")


def _copy_inputs(case: EvalCase, root: Path, folder: Path) -> Iterator[UnsupportedFeature]:
    for name in filter(None, (case.workspace, *case.files, *case.context.add_dirs)):
        source = _resolve_input(case, name, root)
        if isinstance(source, UnsupportedFeature):
            yield source
        elif source.is_dir() and case.folder.resolve().is_relative_to(source):
            yield UnsupportedFeature(f"file {name}", "It holds the case itself, and would show the agent its graders.")
        else:
            inside = "" if name == case.workspace and source.is_dir() else choose_workspace_name(name, source)
            yield from copy_input(source, folder / "workspace" / inside, folder)
            if name in case.context.add_dirs:
                yield UnsupportedFeature(
                    f"add_dirs {name}", f"It is not read-only: the workspace has a copy, as {inside}."
                )


def _find_unsupported_features(
    eval_set: EvalSet, case: EvalCase, root: Path, *, is_timed: bool
) -> Iterator[UnsupportedFeature]:
    for key in (*case.execution, *case.extra, *eval_set.extra):
        if key not in _METADATA_KEYS and not (key == "timeout_seconds" and is_timed):
            yield UnsupportedFeature(str(key), _UNSUPPORTED_REASONS.get(key, "heeded gives this key no meaning."))
    if _is_plugin_case(case) and (defaults := [k for k in ("max_turns", "allowed_tools") if k not in case.execution]):
        yield from (UnsupportedFeature(f"{key} (its default)", _UNSUPPORTED_REASONS[key]) for key in defaults)
    if case.expect or case.expected_skill is not msgspec.UNSET:
        yield UnsupportedFeature("should_trigger" if case.expect else "expected_skill", _TRIGGER_HINT)
    if case.split:
        yield UnsupportedFeature("split", "A study uses every task in its folder.")
    if case.verifier:
        yield UnsupportedFeature("verifier", "It is not copied. Make it tests/test.sh, and delete tests/graders.json.")
    if case.context.history_file:
        yield UnsupportedFeature("history_file", "A trial starts a new session.")
    above = (at for at in (case.folder.resolve(), *case.folder.resolve().parents) if root in at.parents)
    if _is_plugin_case(case) and any((at / "mocks").is_dir() for at in above):
        yield UnsupportedFeature("mocks", "No server is mocked. The agent gets those that its arm adds.")
