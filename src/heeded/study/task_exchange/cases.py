"""An eval case of skill-creator, or of a Claude Code plugin, as a task."""

import math
from collections.abc import Iterator
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from heeded.evidence.bounded import read_text
from heeded.evidence.errors import HeededError
from heeded.exchange.eval_cases import EvalCase, EvalSet
from heeded.exchange.eval_cases.inputs import input_of, name_in_workspace
from heeded.study.grading.records import GRADERS, Criterion, Graders, Rule
from heeded.study.plan.tasks import INSTRUCTION, MOST_BYTES
from heeded.study.task_exchange.graders import translated
from heeded.study.task_exchange.records import Loss, Moved, Unfit
from heeded.study.task_exchange.writing import copy_input, write_settings, write_text

_TEST = """\
#!/bin/sh
# This is no number, so there is no verdict unless the rules give one.
echo none > "$HEEDED_REWARD_DIR/reward.txt"
exec python3 -I "$(dirname "$0")/grade.py"
"""
_LABELS = ("schema_version", "version", "description", "tags")
_STATEMENT_LABELS = {"id", "name", "text", "description"}
_TRIGGERS = "A task does not score loading. `heeded triggers` does."
_REASONS = {
    "model": "A study sets the model, under [model] or in an arm.",
    "runs": "A study sets `repeats`.",
    "plugins": "A study's arms add the add-ons.",
    "max_turns": "Turns are not limited. `trial_calls` under [budget] limits a trial's calls.",
    "allowed_tools": "The agent has every tool, inside the sandbox.",
    "append_system_prompt": "It is not sent. Put it in an instruction file under `common`.",
    "env": "A task has no variables. Give them as `variables` under [agent].",
    "timeout_seconds": "It is no number of seconds above 0.",
}


def write_case(given: EvalSet, case: EvalCase, root: Path, scaffolds: bool, folder: Path) -> Moved:
    """`root` is the skill's or the plugin's folder, outside which a case can name no file."""
    if case.expect and not (case.expectations or case.expected_output or case.graders):
        raise Unfit(f"It is a trigger case. {_TRIGGERS}")
    if len(case.prompt.encode()) >= MOST_BYTES:
        raise Unfit("Its prompt is over 1 MiB, which is the limit.")
    found, seconds = list(_checks(case)), _seconds(case)
    rules = tuple(each for each in found if isinstance(each, Rule))
    criteria = tuple(each for each in found if isinstance(each, Criterion))
    losses = [each for each in found if isinstance(each, Loss)]
    losses += [*_inputs(case, root, folder), *_unapplied(given, case, root, is_timed=bool(seconds))]
    setup = None
    if script := case.context.scaffold_script:
        path = _input(case, script, root)
        if isinstance(path, Loss) or not scaffolds:
            why = path.why if isinstance(path, Loss) else "It is not run. Read it, then import with --scaffold."
            losses.append(Loss("scaffold_script", why))
        else:
            setup = read_text(path, MOST_BYTES).replace("\r\n", "\n")
    write_text(folder / INSTRUCTION, case.prompt + "\n")
    labels = {key: str(case.extra[key]) for key in ("description", "tags") if key in case.extra}
    write_settings(folder, {"setup": setup, "agent_timeout": seconds, "protected": [], "metadata": labels})
    write_text(folder / "tests/test.sh", _TEST)
    write_text(folder / "tests/grade.py", files("heeded.study.grading").joinpath("grade.py").read_text("utf-8"))
    graders = msgspec.json.format(msgspec.json.encode(Graders(rules=rules, criteria=criteria)))
    write_text(folder / GRADERS, graders.decode() + "\n")
    counts = {"checks": len(rules), "model_checks": len(criteria)}
    return Moved(name=folder.name, source=case.place, written=True, not_honoured=tuple(losses), **counts)


def _checks(case: EvalCase) -> Iterator[Rule | Criterion | Loss]:
    for grader in case.graders:
        try:
            yield translated(grader)
        except Unfit as unfit:
            yield Loss(f"grader {grader.name}", str(unfit))
    reference = _encodable(case.expected_output or "")
    for number, statement in enumerate(case.expectations, 1):
        if text := _statement(statement):
            yield Criterion(name=f"expectation {number}", text=text, reads="work", reference=reference)
        else:
            yield Loss(f"expectation {number}", f"It is no plain statement: {str(statement)[:120]}")
    # A plugin eval's expected outcome is for people only.
    if reference and not case.expectations and not _is_of_a_plugin(case):
        yield Criterion(name="expected output", text=reference, reads="work")


def _statement(statement: str | dict[str, Any]) -> str | None:
    if isinstance(statement, str):
        return statement
    text = statement.get("text") or statement.get("description")
    return _encodable(text) if isinstance(text, str) and statement.keys() <= _STATEMENT_LABELS else None


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _is_of_a_plugin(case: EvalCase) -> bool:
    return case.place.rpartition(", line ")[0].endswith(("prompt.md", "case.yaml"))


def _seconds(case: EvalCase) -> float | None:
    with suppress(TypeError, ValueError):
        if _is_of_a_plugin(case) and 0 < (seconds := float(case.execution.get("timeout_seconds", 300))) < math.inf:
            return seconds
    return None


def _input(case: EvalCase, name: str, root: Path) -> Path | Loss:
    try:
        return input_of(case, name, root) or Loss(f"file {name}", "It does not exist.")
    except HeededError:
        return Loss(f"file {name}", f"It is no path inside {root.name}.")


def _inputs(case: EvalCase, root: Path, folder: Path) -> Iterator[Loss]:
    for name in filter(None, (case.workspace, *case.files, *case.context.add_dirs)):
        if isinstance(source := _input(case, name, root), Loss):
            yield source
        elif source.is_dir() and case.folder.resolve().is_relative_to(source):
            yield Loss(f"file {name}", "It holds the case itself, and would show the agent its graders.")
        else:
            inside = "" if name == case.workspace and source.is_dir() else name_in_workspace(name, source)
            yield from copy_input(source, folder / "workspace" / inside, folder)
            if name in case.context.add_dirs:
                yield Loss(f"add_dirs {name}", f"It is not read-only: the workspace has a copy, as {inside}.")


def _unapplied(given: EvalSet, case: EvalCase, root: Path, *, is_timed: bool) -> Iterator[Loss]:
    for key in (*case.execution, *case.extra, *given.extra):
        if key not in _LABELS and not (key == "timeout_seconds" and is_timed):
            yield Loss(str(key), _REASONS.get(key, "heeded gives this key no meaning."))
    if _is_of_a_plugin(case) and (defaults := [k for k in ("max_turns", "allowed_tools") if k not in case.execution]):
        yield from (Loss(f"{key} (its default)", _REASONS[key]) for key in defaults)
    if case.expect or case.expected_skill is not msgspec.UNSET:
        yield Loss("should_trigger" if case.expect else "expected_skill", _TRIGGERS)
    if case.split:
        yield Loss("split", "A study uses every task in its folder.")
    if case.verifier:
        yield Loss("verifier", "It is not copied. Make it tests/test.sh, and delete tests/graders.json.")
    if case.context.history_file:
        yield Loss("history_file", "A trial starts a new session.")
    above = (at for at in (case.folder.resolve(), *case.folder.resolve().parents) if root in at.parents)
    if _is_of_a_plugin(case) and any((at / "mocks").is_dir() for at in above):
        yield Loss("mocks", "No server is mocked. The agent gets those that its arm adds.")
