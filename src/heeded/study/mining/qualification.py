"""Check that a candidate's tests fail before its change and pass after it, using the same verifier as trials."""

import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from threading import Event

from msgspec import Struct
from msgspec.structs import replace

from heeded.probe.capture import format_output_tail
from heeded.study.checks.answer_keys import check_answer_keys
from heeded.study.checks.task_validation import check_tampering_fails
from heeded.study.mining.commits import (
    SUBMODULE_MODE,
    find_git_folder,
    find_repository_root,
    get_repository_name,
    is_partial_clone,
    iter_tree,
)
from heeded.study.mining.mounts import MountedFileIndex, find_copy_with_change, index_mounted_files, validate_mount
from heeded.study.mining.records import CandidateCommit, CommitOutcome, CommitRejection, MiningRecipe, RejectionReason
from heeded.study.mining.task_writer import (
    SOLUTION_PATCH,
    build_task_name,
    build_test_command,
    validate_test_command,
    write_task,
)
from heeded.study.spec.loading import load_task
from heeded.study.spec.records import VerificationResult
from heeded.study.spec.schema import COMMAND_AGENT, AgentSpec, Study, StudySpec
from heeded.study.trial.verification.control_runs import SubmittedWork
from heeded.study.trial.verification.verifier import verify_patch, verify_work
from heeded.study.workspace.changes import find_changes
from heeded.study.workspace.preparation import prepare_workspace
from heeded.study.workspace.records import PreparedWorkspace
from heeded.study.workspace.runtime import StudyRuntime, open_runtime
from heeded.study.workspace.trees import open_scratch_folder
from heeded.util.errors import HeededError
from heeded.util.git import run_git
from heeded.util.text import abbreviate_list

_STOPPED_MESSAGE = "Mining was stopped. Run the same command to resume."
_MIN_RUNS, _MAX_RUNS = 3, 10
_MAX_LISTED = 5
_SPARE_SECONDS = 10
"""Quick tests are repeated beyond the minimum number of runs until this much time has passed."""


class QualificationContext(Struct, frozen=True, kw_only=True):
    """Everything needed to qualify the candidates of one repository. Safe to share between threads."""

    repository: Path
    recipe: MiningRecipe
    study: Study
    runtime: StudyRuntime
    stratum: str | None
    mounted: MountedFileIndex = {}
    skips_flagged: bool = False


class _CandidateRejectedError(Exception):
    def __init__(self, reason: RejectionReason, detail: str = "") -> None:
        self.rejection = CommitRejection(reason, detail.strip())


def build_qualification_context(
    repository: Path, recipe: MiningRecipe, variables: Mapping[str, str]
) -> QualificationContext:
    """Validate the repository and the recipe, and set up the runtime in which the tests run."""
    top = find_repository_root(repository)
    if is_partial_clone(top):
        raise HeededError(f"{top} is a partial clone, and heeded fetches nothing into it. Clone it without --filter.")
    validate_test_command(recipe.test_command)
    for mount in recipe.mounts:
        validate_mount(top, Path(mount))
    agent = AgentSpec(
        name=COMMAND_AGENT,
        command=("true",),
        mounts=recipe.mounts,
        programs=recipe.programs,
        variables=recipe.variables,
    )
    study = Study(root=top, spec=StudySpec(backend=recipe.backend, agent=agent), tasks=())
    runtime = replace(open_runtime(study, variables), hidden=(top, find_git_folder(top)))
    mounted = index_mounted_files(recipe.mounts, runtime.hidden)
    return QualificationContext(
        repository=top, recipe=recipe, study=study, runtime=runtime, stratum=get_repository_name(top), mounted=mounted
    )


def qualify_candidate(
    qualifier: QualificationContext, candidate: CandidateCommit, folder: Path, stop: Event | None = None
) -> CommitOutcome:
    """Write a candidate's task into `folder` and check that it qualifies.

    `folder` is a draft that the caller keeps or deletes. Setting `stop` makes this raise an error.
    """
    outcome = CommitOutcome(commit=candidate.commit, subject=candidate.subject, rejection=candidate.rejection)
    if candidate.rejection:
        return outcome
    try:
        if build_test_command(candidate, qualifier.recipe.test_command) is None:
            raise _CandidateRejectedError("nothing_to_run", "It changes only the tests' data or helpers.")
        flags = write_task(qualifier.repository, candidate, qualifier.recipe, folder, qualifier.stratum)
        outcome = replace(outcome, flags=flags)
        if flags and qualifier.skips_flagged:
            raise _CandidateRejectedError("flagged", flags[0].detail)
        copy = find_copy_with_change(qualifier.repository, candidate, qualifier.mounted)
        if copy:
            raise _CandidateRejectedError(
                "answer_in_reach", f"The mounted file {copy} has the change. Remove that copy."
            )
        with open_scratch_folder() as scratch:
            runs = _verify_candidate(qualifier, candidate, folder, scratch, stop or Event())
    except _CandidateRejectedError as rejected:
        return replace(outcome, rejection=rejected.rejection)
    return replace(outcome, task=build_task_name(candidate), runs=runs)


def _verify_candidate(
    qualifier: QualificationContext, candidate: CandidateCommit, folder: Path, scratch: Path, stop: Event
) -> int:
    """Run the tests repeatedly without and with the change, and return the number of rounds.

    Raises if the candidate is rejected.
    """
    study, runtime, log = qualifier.study, qualifier.runtime, scratch / "log"
    try:
        task = replace(load_task(folder), name=build_task_name(candidate))
        solved = prepare_workspace(study, task, None, runtime, scratch)
        leaks = [item.message for item in check_answer_keys(task, solved.workspace, ()) if item.status == "failed"]
        leaks += _find_installed_answers(qualifier, candidate, solved)
        run_git(solved.workspace, "apply", "--whitespace=nowarn", (folder / SOLUTION_PATCH).absolute())
    except HeededError as error:
        raise _CandidateRejectedError(
            "not_prepared", str(error).replace("`setup` in its task.toml", "--setup")
        ) from None
    if leaks:
        raise _CandidateRejectedError("answer_in_reach", leaks[0])

    def read_result(found: VerificationResult) -> tuple[bool, str]:
        if stop.is_set():
            raise HeededError(_STOPPED_MESSAGE)
        output = found.detail.replace("test.sh", "The command") + format_output_tail(log.read_bytes())
        if found.failure_class == "limit":
            raise _CandidateRejectedError("over_limit", output)
        return bool(found.passed), output

    def before() -> tuple[bool, str]:
        return read_result(verify_work(study, task, runtime, None, log, stop))

    def after() -> tuple[bool, str]:
        return read_result(verify_work(study, task, runtime, solved, log, stop, is_trusted=True))

    def by_script() -> tuple[bool, str]:
        return read_result(verify_patch(study, task, runtime, folder / "solution/solve.sh", log, stop))

    until, runs = time.monotonic() + _SPARE_SECONDS, 0
    fewest, most = qualifier.recipe.runs or _MIN_RUNS, qualifier.recipe.runs or _MAX_RUNS
    try:
        while runs < fewest or (runs < most and time.monotonic() < until):
            _expect_result(False, before, runs)
            _expect_result(True, after if runs else by_script, runs)
            runs += 1
    except _CandidateRejectedError as rejected:
        if rejected.rejection.reason != "fails_after":
            raise
        causes = _explain_missing_files(qualifier, candidate, solved)
        raise _CandidateRejectedError("fails_after", " ".join([rejected.rejection.detail, *causes])) from None
    # Elsewhere the verifier uses the task's own runner, so only a commit that changes the runner can be fooled.
    if SubmittedWork(solved, []).scripts.intersection(candidate.code):
        idle = check_tampering_fails(study, task, runtime, stop)
        if stop.is_set():
            raise HeededError(_STOPPED_MESSAGE)
        if idle.status == "failed":
            raise _CandidateRejectedError("blind", idle.message)
    return runs


def _find_installed_answers(
    qualifier: QualificationContext, candidate: CandidateCommit, bare: PreparedWorkspace
) -> list[str]:
    """Report a later release of the project that the set-up step installed, for example as a dependency of the test
    runner.
    """
    if not qualifier.recipe.setup:
        return []
    own = {bare.workspace / path for _, _, path in iter_tree(qualifier.repository, f"{candidate.commit}^")}
    present = index_mounted_files([str(bare.workspace), str(bare.home)], [bare.workspace / ".git"])
    installed = {name: [at for at in folders if Path(at, name) not in own] for name, folders in present.items()}
    copy = find_copy_with_change(qualifier.repository, candidate, installed)
    if copy is None:
        return []
    return [f"--setup installs {copy.relative_to(bare.home.parent)}, which has the change. Have it remove that copy."]


def _explain_missing_files(
    qualifier: QualificationContext, candidate: CandidateCommit, solved: PreparedWorkspace
) -> Iterator[str]:
    """Describe the parts of the commit that never reach the verifier. The tests' own output rarely reveals this."""
    carried = {change.path for change in find_changes(solved)[0]}
    lost = [path for path in candidate.code if path not in carried]
    if lost:
        listed = abbreviate_list(lost, _MAX_LISTED)
        yield f"Ignored files and agents' own folders do not count as an agent's work, so this omits {listed}."
    empty = [path for mode, _, path in iter_tree(qualifier.repository, candidate.commit) if mode == SUBMODULE_MODE]
    if empty:
        yield f"Submodules are empty in a workspace: {abbreviate_list(empty, _MAX_LISTED)}."


def _expect_result(wanted: bool, run: Callable[[], tuple[bool, str]], good_runs: int) -> None:
    """Run the tests once, and reject the candidate unless the result is `wanted`.

    If the very first run has the wrong result, it is repeated to distinguish a flaky test from a consistent one.
    """
    passed, detail = run()
    if passed == wanted:
        return
    if not good_runs and run()[0] != wanted:
        raise _CandidateRejectedError("fails_after", detail) if wanted else _CandidateRejectedError("passes_before")
    runs = max(good_runs, 1) + 1
    if wanted:
        raise _CandidateRejectedError("flaky", f"With the change they failed 1 of {runs} runs. {detail}")
    raise _CandidateRejectedError("flaky", f"Without the change they passed 1 of {runs} runs.")
