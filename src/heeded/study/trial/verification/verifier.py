"""Judges a change with the task's own tests, in a clean sandbox that is the same for every arm."""

import math
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from threading import Event, Lock
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from heeded.decisions.tasks.files import CHECK, CLEAR, REVIVED
from heeded.graders.inputs import GRADERS, TrialAccount
from heeded.graders.model_grader import add_created_files
from heeded.sandbox.backend import HOME, WORKSPACE, LaunchLimits, LaunchSpec, SandboxMount, SandboxResult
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
from heeded.study.trial.verification.drivers import find_scripts, read_test_scripts
from heeded.study.trial.verification.results import RewardFolders, count_tests
from heeded.study.workspace.changes import escape_path, find_changes, matches_path_patterns
from heeded.study.workspace.preparation import PreparedWorkspace, prepare_workspace
from heeded.study.workspace.runtime import StudyRuntime
from heeded.study.workspace.trees import (
    copy_folder,
    delete_path,
    iter_tree_files,
    open_scratch_folder,
    read_unix_script,
)
from heeded.util.errors import HeededError
from heeded.util.git import run_git
from heeded.util.text import abbreviate_list

OUT_OF_SCOPE = "out_of_scope_change"
REVIVED_DECISION = "revived_decision"
TESTS_NOT_RUN = "tests_not_run"
SOLUTION = "solution/solve.sh"
_ACCOUNT = "account.json"
_LOG_BYTES = 2**20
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
    account: TrialAccount | None = None,
    changes: Sequence[FileChange] | None = None,
    *,
    is_trusted: bool = False,
) -> VerificationResult:
    """Judge the agent's work with the task's tests, and with its revival check if it has a decision record.

    `prepared` is where the agent worked, or None for the untouched task. `changes` are its edits, if they are already
    known. `is_trusted` is for the task's own solution, whose pass needs no control runs.
    """
    if changes is None:
        changes = find_changes(prepared)[0] if prepared else []
    tested = verify_changes(study, task, runtime, prepared, changes, log_to, stop, account, is_trusted=is_trusted)
    if task.spec.record is None:
        return tested
    revived, trouble = _run_revival_check(study, task, runtime, prepared, changes, log_to, stop)
    both = replace(tested, solved=tested.passed, revived=revived)
    if not tested.passed:
        return both
    if revived is None:
        return replace(both, passed=None, reward=None, detail=trouble)
    if revived:
        detail = f"The tests pass, and the change revives what record {task.spec.record} ruled out."
        return replace(both, passed=False, reward=0.0, failure_class=REVIVED_DECISION, detail=detail)
    return both


def verify_changes(
    study: Study,
    task: StudyTask,
    runtime: StudyRuntime,
    prepared: PreparedWorkspace | None,
    changes: Sequence[FileChange],
    log_to: Path,
    stop: Event | None = None,
    account: TrialAccount | None = None,
    *,
    is_trusted: bool = False,
) -> VerificationResult:
    """Judge `changes`, which may be only some of the edits in `prepared`, with the tests alone and no revival check."""
    outside = _find_out_of_scope_paths(task, changes)
    if outside:
        detail = f"Changed outside `may_change`: {_format_paths(outside)}."
        log_to.write_text(detail + "\n", encoding="utf-8")
        return VerificationResult(passed=False, reward=0.0, failure_class=OUT_OF_SCOPE, detail=detail)
    withheld = _find_edited_protected_paths(task, changes)
    full_account = add_created_files(account or TrialAccount(), changes)
    tests = _TaskTests(
        study, task, runtime, prepared, [one for one in changes if one.path not in withheld], full_account, stop
    )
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


class _TaskTests(NamedTuple):
    """A task's tests, to be run on the given changes from `prepared`."""

    study: Study
    task: StudyTask
    runtime: StudyRuntime
    prepared: PreparedWorkspace | None
    changes: Sequence[FileChange]
    account: TrialAccount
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
            clean, rewards = (
                prepare_workspace(study, task, None, runtime, scratch),
                RewardFolders(runtime.backend, scratch),
            )
            tests = SandboxMount(scratch / "tests", Path("/tests"), "write")
            _stage_script(task.folder / "tests/test.sh", tests)
            if redirect:
                rewards.redirect(_list_reward_scripts(clean, tests.source))
            if self.prepared:
                _copy_changes(self.changes, self.prepared.workspace, clean.workspace, replacements)
            if (task.folder / GRADERS).is_file():
                (rewards.public.source / _ACCOUNT).write_bytes(msgspec.json.encode(self.account))
            return _run_test_script(study, runtime, clean, rewards, tests, self.stop)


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
        tests = _TaskTests(study, task, runtime, solved, changes, add_created_files(TrialAccount(), changes), stop)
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
    return _TaskTests(study, task, runtime, None, [], TrialAccount(), stop).run({}, is_trusted=True).is_reward_public


def verify_patch(
    study: Study, task: StudyTask, runtime: StudyRuntime, change: Path, log_to: Path, stop: Event | None = None
) -> VerificationResult:
    """Apply a script or a patch to the untouched task and judge the result.

    If it cannot be applied, `passed` is None.
    """
    with open_scratch_folder() as scratch:
        prepared = prepare_workspace(study, task, None, runtime, scratch)
        trouble = apply_change(study, runtime, prepared, change, log_to)
        if trouble:
            return VerificationResult(passed=None, detail=trouble)
        return verify_work(study, task, runtime, prepared, log_to, stop, is_trusted=change == task.folder / SOLUTION)


def apply_change(
    study: Study, runtime: StudyRuntime, prepared: PreparedWorkspace, change: Path, log_to: Path
) -> str | None:
    """Apply a script or a patch to the workspace. Returns why it could not be applied, or None on success."""
    if change.suffix in (".patch", ".diff"):
        try:
            run_git(prepared.workspace, "apply", "--whitespace=nowarn", "--ignore-whitespace", change.absolute())
        except HeededError as error:
            log_to.write_text(f"{error}\n", encoding="utf-8")
            return f"{change.name} does not apply to the task's files."
        return None
    folder = SandboxMount(prepared.workspace.with_name("files"), Path("/solution"), "write")
    seconds = prepared.task.spec.agent_timeout or study.spec.agent.timeout
    _stage_script(change, folder)
    result = _run_in_sandbox(
        study, runtime, prepared, _build_script_command(runtime, folder, change.name), [folder], {}, seconds, log_to
    )
    return (
        f"{change.name} {_describe_script_exit(result)}. {_get_last_error_line(result)}".strip()
        if result.status != 0
        else None
    )


def _run_revival_check(
    study: Study,
    task: StudyTask,
    runtime: StudyRuntime,
    prepared: PreparedWorkspace | None,
    changes: Sequence[FileChange],
    log_to: Path,
    stop: Event | None,
) -> tuple[bool | None, str]:
    """Run the revival check on a copy of the final tree that no test has touched.

    Returns whether the decision was revived, or None and the reason why the check gave no answer.
    """
    with open_scratch_folder() as scratch:
        clean, log = prepare_workspace(study, task, None, runtime, scratch), scratch / "log"
        if prepared:
            _copy_changes(changes, prepared.workspace, clean.workspace, {})
        folder = SandboxMount(scratch / "revival", Path("/revival"), "write")
        _stage_script(task.folder / CHECK, folder)
        argv = _build_script_command(runtime, folder, Path(CHECK).name)
        result = _run_in_sandbox(study, runtime, clean, argv, [folder], {}, task.spec.verifier_timeout, log, stop)
        with log_to.open("ab") as stream:
            stream.write(f"\n{CHECK}:\n".encode() + log.read_bytes())
    answer = result.stdout.decode(errors="replace").strip().rpartition("\n")[2].strip().lower()
    if result.ending == "exited" and answer in (REVIVED, CLEAR):
        return answer == REVIVED, ""
    problem = f"{CHECK} {_describe_script_exit(result)}, and its last line is not {REVIVED} or {CLEAR}."
    return None, f"{problem} {_get_last_error_line(result)}".strip()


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


def _copy_changes(changes: Sequence[FileChange], source: Path, target: Path, replacements: FileReplacements) -> None:
    """Copy the changes from `source` to `target`. Nothing is written or deleted through a link.

    The copies are newer than any build output of the set-up step.
    """
    for one in sorted(changes, key=lambda one: one.change != "deleted"):
        if one.path in replacements and replacements[one.path] is None:
            continue
        for parent in reversed(Path(one.path).parents[:-1]):
            if (target / parent).is_symlink() or not (target / parent).is_dir():
                delete_path(target / parent)
                (target / parent).mkdir()
        delete_path(target / one.path)
        text = replacements.get(one.path)
        if text is not None:
            (target / one.path).write_bytes(text.encode(errors="surrogateescape"))
            (target / one.path).chmod(0o755)
            continue
        if one.change != "deleted":
            shutil.copy(source / one.path, target / one.path, follow_symlinks=False)
            continue
        for parent in Path(one.path).parents[:-1]:
            if not os.path.lexists(source / parent) and not any((target / parent).iterdir()):
                (target / parent).rmdir()


def _run_test_script(
    study: Study,
    runtime: StudyRuntime,
    clean: PreparedWorkspace,
    rewards: RewardFolders,
    tests: SandboxMount,
    stop: Event | None,
) -> VerifierRun:
    argv = _build_script_command(runtime, tests, "test.sh")
    variables = {**rewards.variables, "HEEDED_TESTS": str(runtime.backend.locate_mount(tests))}
    account = rewards.public.source / _ACCOUNT
    if account.is_file():
        variables["HEEDED_ACCOUNT"] = str(runtime.backend.locate_mount(rewards.public) / account.name)
    files = [tests.source / name for name in iter_tree_files(tests.source)]
    before, seconds = list(map(_read_modification_time, files)), clean.task.spec.verifier_timeout
    result = _run_in_sandbox(study, runtime, clean, argv, [tests, *rewards.mounts], variables, seconds, None, stop)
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
            passed=False, reward=0.0, failure_class="limit", detail=f"test.sh {_describe_script_exit(result)}."
        ), False
    try:
        rewards = folders.read_rewards()
    except ValueError as error:
        return VerificationResult(passed=None, detail=f"The reward file cannot be read: {error}."), True
    if rewards is None:
        reward, detail = float(result.status == 0), f"test.sh {_describe_script_exit(result)}."
    else:
        reward = rewards.pop("reward") if "reward" in rewards else math.fsum(rewards.values()) / len(rewards)
        detail = f"The reward is {reward:g}."
    found = VerificationResult(passed=reward >= 1, reward=reward, rewards=rewards or {})
    found = found if found.passed else replace(found, failure_class=folders.read_failure_class(), detail=detail)
    return found, rewards is not None


def _stage_script(script: Path, folder: SandboxMount) -> None:
    """Copy the script's folder to where the sandbox will show it."""
    if not script.is_file():
        raise HeededError(f"{script} does not exist. Write it, then try again.")
    copy_folder(script.parent, folder.source, follow_links=True)
    (folder.source / script.name).write_bytes(read_unix_script(script))


def _build_script_command(runtime: StudyRuntime, folder: SandboxMount, name: str) -> list[str]:
    first = (folder.source / name).read_bytes().partition(b"\n")[0]
    interpreter = os.fsdecode(first[2:]).strip().split(maxsplit=1) if first.startswith(b"#!") else []
    return [*(interpreter or ["bash"]), str(runtime.backend.locate_mount(folder) / name)]


def _run_in_sandbox(
    study: Study,
    runtime: StudyRuntime,
    place: PreparedWorkspace,
    argv: Sequence[str],
    mounts: Sequence[SandboxMount],
    variables: Mapping[str, str],
    seconds: float,
    log_to: Path | None,
    stop: Event | None = None,
) -> SandboxResult:
    spec = LaunchSpec(
        argv=argv,
        home=SandboxMount(place.home, HOME, "write"),
        workspace=SandboxMount(place.workspace, WORKSPACE, "write"),
        variables={**study.spec.agent.variables, **variables},
        programs=runtime.programs,
        mounts=[*runtime.mounts, *mounts],
        hidden=runtime.hidden,
        limits=LaunchLimits(seconds=seconds, output_bytes=_LOG_BYTES),
    )
    result = runtime.backend.run(spec, stop)
    if log_to:
        log_to.write_bytes(result.stdout + result.stderr)
    return result


def _describe_script_exit(result: SandboxResult) -> str:
    if result.ending == "exited":
        return f"exited with status {result.status}"
    return "ran out of time" if result.timed_out else f"passed the limit on {result.ending}"


def _get_last_error_line(result: SandboxResult) -> str:
    return result.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200]


def _format_paths(names: Sequence[str]) -> str:
    return abbreviate_list([escape_path(name) for name in names], _MAX_LISTED_PATHS)
