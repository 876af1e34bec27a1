"""Convert an eval case from skill-creator or a Claude Code plugin into a task."""

import math
from collections.abc import Iterator
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from heeded.graders.inputs import GraderCriterion, GraderRule, TaskGraders
from heeded.graders.translation import translate_grader
from heeded.ingest.exchange.eval_cases import EvalCase, EvalSet, choose_workspace_name, resolve_case_input
from heeded.study.folder import GRADERS
from heeded.study.spec.loading import INSTRUCTION, MAX_SPEC_BYTES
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
