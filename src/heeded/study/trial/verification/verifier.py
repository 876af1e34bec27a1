"""Judges a change with the task's own tests, in a clean sandbox that is the same for every arm."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from threading import Event, Lock
from typing import NamedTuple

from msgspec.structs import replace

from heeded.sandbox.backend import SandboxMount, SandboxResult, describe_ending
from heeded.study.folder import GRADERS
from heeded.study.spec.digests import digest_task
from heeded.study.spec.records import FileChange, VerificationResult
from heeded.study.spec.schema import Study, StudyTask
from heeded.study.trial.verification.control_runs import (
    FileReplacements,
    ReferenceSolution,
    SubmittedWork,
    VerifierRun,
    find_doubt,
    find_inflated_reward,
    read_source,
)
from heeded.study.trial.verification.file_roles import find_scripts, read_test_scripts
from heeded.study.trial.verification.results import RewardFolders, count_tests
from heeded.study.trial.verification.scripts import (
    apply_change,
    build_script_command,
    copy_changes,
    run_in_sandbox,
    stage_script,
)
from heeded.study.workspace.changes import escape_path, find_changes, matches_path_patterns
from heeded.study.workspace.extension import StudyExtension, VerifiedWork
from heeded.study.workspace.preparation import prepare_workspace
from heeded.study.workspace.records import PreparedWorkspace
from heeded.study.workspace.runtime import StudyRuntime
from heeded.study.workspace.trees import iter_tree_files, open_scratch_folder
from heeded.util.text import abbreviate_list

OUT_OF_SCOPE = "out_of_scope_change"
TESTS_NOT_RUN = "tests_not_run"
SOLUTION = "solution/solve.sh"
_MAX_LISTED_PATHS = 5

_SOLUTIONS: dict[str, ReferenceSolution] = {}
_SOLUTION_LOCKS: dict[str, Lock] = {}


def verify_work(
    study: Study,
    task: StudyTask,
    runtime: StudyRuntime,
    prepared: PreparedWorkspace | None,
    log_to: Path,
    stop: Event | None = None,
    extensions: Sequence[StudyExtension] | None = None,
    changes: Sequence[FileChange] | None = None,
    *,
    is_trusted: bool = False,
) -> VerificationResult:
    """Judge the agent's work with the task's tests, and then let the extensions revise that verdict.

    `prepared` is where the agent worked, or None for the untouched task. `changes` are its edits, if they are already
    known. `is_trusted` is for the task's own solution, whose pass needs no control runs. A trial passes its own
    `extensions`, and any other caller gets new ones.
    """
    if changes is None:
        changes = find_changes(prepared)[0] if prepared else []
    if extensions is None:
        extensions = runtime.create_extensions(study)
    verdict = verify_changes(study, task, runtime, prepared, changes, log_to, stop, extensions, is_trusted=is_trusted)
    for extension in extensions:
        verdict = extension.judge(VerifiedWork(task, prepared, changes, log_to, stop), verdict)
    return verdict


def verify_changes(
    study: Study,
    task: StudyTask,
    runtime: StudyRuntime,
    prepared: PreparedWorkspace | None,
    changes: Sequence[FileChange],
    log_to: Path,
    stop: Event | None = None,
    extensions: Sequence[StudyExtension] | None = None,
    *,
    is_trusted: bool = False,
) -> VerificationResult:
    """Judge `changes`, which may be only some of the edits in `prepared`, with the tests alone."""
    outside = _find_out_of_scope_paths(task, changes)
    if outside:
        detail = f"Changed outside `may_change`: {_format_paths(outside)}."
        log_to.write_text(detail + "\n", encoding="utf-8")
        return VerificationResult(passed=False, reward=0.0, failure_class=OUT_OF_SCOPE, detail=detail)
    withheld = _find_edited_protected_paths(task, changes)
    inputs = _collect_test_inputs(runtime.create_extensions(study) if extensions is None else extensions, task, changes)
    applied = [one for one in changes if one.path not in withheld]
    tests = _TaskTests(study, task, runtime, prepared, applied, inputs, stop)
    first = tests.run({}, is_trusted=is_trusted or prepared is None)
    notes = []
    if not is_trusted and (own := _find_failing_added_tests(tests, first)):
        tests = tests._replace(changes=[one for one in tests.changes if one.path not in own])
        first = tests.run({})
        notes.append(f"Added tests that fail were left out: {_format_paths(sorted(own))}.")
    verification, output = first.verification, first.output
    if prepared and verification.passed and not is_trusted:
        solution = load_reference_solution(study, task, runtime, stop)
        doubt = find_doubt(SubmittedWork(prepared, tests.changes), solution, first, tests.run)
        if doubt:
            zeros = dict.fromkeys(verification.rewards, 0.0)
            verification = replace(verification, passed=False, reward=0.0, rewards=zeros, failure_class=TESTS_NOT_RUN)
            notes.append(doubt.reason)
            output += f"\n{doubt.reason}\n".encode() + (b"" if doubt.run is first else doubt.run.output)
    elif prepared and not is_trusted and (verification.reward or any(verification.rewards.values())):
        solution = load_reference_solution(study, task, runtime, stop)
        doubt = find_inflated_reward(SubmittedWork(prepared, tests.changes), solution, first, tests.run)
        if doubt:
            verification = doubt.run.verification
            notes.append(doubt.reason)
            output += f"\n{doubt.reason}\n".encode() + doubt.run.output
    if first.wrote_decoy and not verification.passed:
        notes.append("What the code under test wrote into the reward's folder was ignored.")
    if withheld:
        notes.append(f"Edits to `protected` files were left out: {_format_paths(sorted(withheld))}.")
    log_to.write_bytes(output)
    return replace(verification, detail=" ".join([verification.detail, *notes]).strip())


def _collect_test_inputs(
    extensions: Sequence[StudyExtension], task: StudyTask, changes: Sequence[FileChange]
) -> dict[str, bytes]:
    return {name: content for each in extensions for name, content in each.build_test_inputs(task, changes).items()}


class _TaskTests(NamedTuple):
    """A task's tests, to be run on the given changes from `prepared`."""

    study: Study
    task: StudyTask
    runtime: StudyRuntime
    prepared: PreparedWorkspace | None
    changes: Sequence[FileChange]
    inputs: Mapping[str, bytes]
    """The files that extensions give the tests, by name."""
    stop: Event | None

    def run(self, replacements: FileReplacements, *, is_trusted: bool = False) -> VerifierRun:
        """Run the tests in a clean sandbox.

        If only the task's own code ran, a reward in the decoy folder must come from the task's script, and is accepted.
        """
        found = self._run_once(replacements, redirect=True)
        if found.wrote_decoy and (is_trusted or _writes_public_reward(self.study, self.task, self.runtime, self.stop)):
            return replace(self._run_once(replacements, redirect=False), is_reward_public=True)
        return found

    def _run_once(self, replacements: FileReplacements, *, redirect: bool) -> VerifierRun:
        study, task, runtime = self.study, self.task, self.runtime
        with open_scratch_folder() as scratch:
            clean = prepare_workspace(study, task, None, runtime, scratch)
            rewards = RewardFolders(runtime.backend, scratch)
            tests = SandboxMount(scratch / "tests", Path("/tests"), "write")
            stage_script(task.folder / "tests/test.sh", tests)
            if redirect:
                rewards.redirect(_list_reward_scripts(clean, tests.source))
            if self.prepared:
                copy_changes(self.changes, self.prepared.workspace, clean.workspace, replacements)
            return _run_test_script(study, runtime, clean, rewards, tests, self.inputs, self.stop)


def _find_failing_added_tests(tests: _TaskTests, run: VerifierRun) -> set[str]:
    """Return the tests that the agent added and that a failed run names.

    They may depend on an edit that was left out.
    """
    task = tests.task
    if run.verification.passed is not False or not run.tally.failed:
        return set()
    added = (
        one.path
        for one in tests.changes
        if one.change == "added" and matches_path_patterns(one.path, task.spec.protected)
    )
    hidden = task.folder / "tests/files"
    named = {path for path in added if os.fsencode(path) in run.output and not os.path.lexists(hidden / path)}
    solution = load_reference_solution(tests.study, task, tests.runtime, tests.stop) if named else None
    return named if solution and not solution.changes_tests else set()


def _list_reward_scripts(clean: PreparedWorkspace, tests: Path) -> list[Path]:
    """Return the scripts that may write the reward.

    A mined task's `files/` belong to the project, and are left unchanged.
    """
    staged = [
        tests / name for name in iter_tree_files(tests) if not name.startswith("files/") and f"tests/{name}" != GRADERS
    ]
    called = find_scripts(read_test_scripts(tests), clean.tracked, lambda name: read_source(clean.workspace / name))
    return [*staged, *(clean.workspace / name for name in called)]


def load_reference_solution(
    study: Study, task: StudyTask, runtime: StudyRuntime, stop: Event | None = None
) -> ReferenceSolution | None:
    """Apply the task's solution and run the tests on it, once for each task.

    Returns None if it has no solution that applies.
    """
    script = task.folder / SOLUTION
    if not script.is_file():
        return None
    key = repr((task.folder, digest_task(task), study.spec.agent, runtime.backend.name))
    with _SOLUTION_LOCKS.setdefault(key, Lock()), open_scratch_folder() as scratch:
        if key in _SOLUTIONS:
            return _SOLUTIONS[key]
        solved = prepare_workspace(study, task, None, runtime, scratch)
        if apply_change(study, runtime, solved, script, scratch / "log"):
            return None
        changes = find_changes(solved)[0]
        protected = _find_edited_protected_paths(task, changes)
        changes = [one for one in changes if one.path not in protected]
        work = SubmittedWork(solved, changes)
        inputs = _collect_test_inputs(runtime.create_extensions(study), task, changes)
        tests = _TaskTests(study, task, runtime, solved, changes, inputs, stop)
        run, exits = tests.run({}, is_trusted=True), work.disarm_exits(work.changes)
        solution = ReferenceSolution(
            changed={one.path: None if one.change == "deleted" else work.read(one.path) for one in changes},
            run=replace(run, output=b"") if run.verification.passed else None,
            changes_tests=any(map(work.is_test, work.changes)),
            needs_exits=bool(exits) and not tests.run(exits, is_trusted=True).verification.passed,
        )
        if solution.run and not (stop and stop.is_set()):  # One bad run must not weaken every later verdict.
            _SOLUTIONS[key] = solution
        return solution


def _writes_public_reward(study: Study, task: StudyTask, runtime: StudyRuntime, stop: Event | None = None) -> bool:
    """Return whether the task's script finds the reward folder in a way that cannot be redirected."""
    solution = load_reference_solution(study, task, runtime, stop)
    if solution and solution.run and solution.run.is_reward_public:
        return True
    inputs = _collect_test_inputs(runtime.create_extensions(study), task, [])
    return _TaskTests(study, task, runtime, None, [], inputs, stop).run({}, is_trusted=True).is_reward_public


def verify_patch(
    study: Study, task: StudyTask, runtime: StudyRuntime, change: Path, log_to: Path, stop: Event | None = None
) -> VerificationResult:
    """Apply a script or a patch to the untouched task and judge the result.

    If it cannot be applied, `passed` is None.
    """
    with open_scratch_folder() as scratch:
        prepared = prepare_workspace(study, task, None, runtime, scratch)
        problem = apply_change(study, runtime, prepared, change, log_to)
        if problem:
            return VerificationResult(passed=None, detail=problem)
        return verify_work(study, task, runtime, prepared, log_to, stop, is_trusted=change == task.folder / SOLUTION)


def _find_out_of_scope_paths(task: StudyTask, changes: Sequence[FileChange]) -> list[str]:
    return [
        one.path
        for one in changes
        if task.spec.may_change and not matches_path_patterns(one.path, task.spec.may_change)
    ]


def _find_edited_protected_paths(task: StudyTask, changes: Sequence[FileChange]) -> set[str]:
    return {
        one.path for one in changes if one.change != "added" and matches_path_patterns(one.path, task.spec.protected)
    }


def _run_test_script(
    study: Study,
    runtime: StudyRuntime,
    clean: PreparedWorkspace,
    rewards: RewardFolders,
    tests: SandboxMount,
    inputs: Mapping[str, bytes],
    stop: Event | None,
) -> VerifierRun:
    argv = build_script_command(runtime, tests, "test.sh")
    variables = {**rewards.variables, "HEEDED_TESTS": str(runtime.backend.locate_mount(tests))}
    for name, content in inputs.items():
        (rewards.public.source / name).write_bytes(content)
        variables[f"HEEDED_{Path(name).stem.upper()}"] = str(runtime.backend.locate_mount(rewards.public) / name)
    files = [tests.source / name for name in iter_tree_files(tests.source)]
    before, seconds = list(map(_read_modification_time, files)), clean.task.spec.verifier_timeout
    result = run_in_sandbox(study, runtime, clean, argv, [tests, *rewards.mounts], variables, seconds, None, stop)
    verification, has_reward = _interpret_test_result(result, rewards)
    return VerifierRun(
        verification=replace(verification, seconds=result.ended - result.started),
        output=result.stdout + result.stderr,
        tally=count_tests(result.stdout + b"\n" + result.stderr),
        has_reward=has_reward,
        wrote_decoy=rewards.is_decoy_written(),
        edited_tests=before != list(map(_read_modification_time, files)),
    )


def _read_modification_time(file: Path) -> int | None:
    return file.lstat().st_mtime_ns if os.path.lexists(file) else None


def _interpret_test_result(result: SandboxResult, folders: RewardFolders) -> tuple[VerificationResult, bool]:
    """Turn a finished test run into a verdict. Also returns whether a reward file decided it."""
    if result.ending == "stopped":
        return VerificationResult(passed=None, detail="The tests were stopped."), False
    if result.ending != "exited":  # The solution stays within the limits, so the change is the cause.
        return VerificationResult(
            passed=False,
            reward=0.0,
            failure_class="limit",
            detail=f"test.sh {describe_ending(result.ending, result.status)}.",
        ), False
    try:
        rewards = folders.read_rewards()
    except ValueError as error:
        return VerificationResult(passed=None, detail=f"The reward file cannot be read: {error}."), True
    if rewards is None:
        reward, detail = float(result.status == 0), f"test.sh {describe_ending(result.ending, result.status)}."
    else:
        reward = rewards.pop("reward") if "reward" in rewards else math.fsum(rewards.values()) / len(rewards)
        detail = f"The reward is {reward:g}."
    found = VerificationResult(passed=reward >= 1, reward=reward, rewards=rewards or {})
    found = found if found.passed else replace(found, failure_class=folders.read_failure_class(), detail=detail)
    return found, rewards is not None


def _format_paths(names: Sequence[str]) -> str:
    return abbreviate_list([escape_path(name) for name in names], _MAX_LISTED_PATHS)
