"""The part of decision records in a study: it delivers a task's records, and fails a change that revives one."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from heeded.decisions.tasks.checks import check_decision_prerequisites, check_decision_task, check_strata
from heeded.decisions.tasks.files import CHECK, CLEAR, REVIVED, install_decision_hook, load_target_record
from heeded.decisions.tasks.measures import DecisionListener, measure_process
from heeded.sandbox.backend import SandboxMount, describe_ending
from heeded.sandbox.gateway import CapturedRequest
from heeded.study.folder import TRANSCRIPT
from heeded.study.spec.records import CheckItem, TrialRecord, VerificationResult
from heeded.study.spec.schema import Study, StudyTask
from heeded.study.trial.verification.scripts import (
    build_script_command,
    copy_changes,
    get_last_error_line,
    run_in_sandbox,
    stage_script,
)
from heeded.study.workspace.arms import get_study_agent
from heeded.study.workspace.extension import FinishedLaunch, StudyExtension, TrialFolders, VerifiedWork
from heeded.study.workspace.preparation import prepare_workspace
from heeded.study.workspace.runtime import StudyRuntime
from heeded.study.workspace.trees import open_scratch_folder

REVIVED_DECISION = "revived_decision"


class DecisionExtension(StudyExtension):
    """Serves the tasks that name a `record`, and the arms with `decisions`."""

    def __init__(self, study: Study, runtime: StudyRuntime) -> None:
        self._study, self._runtime = study, runtime
        self._listener: DecisionListener | None = None

    def prepare(self, task: StudyTask, arm: str, folders: TrialFolders) -> Sequence[Path]:
        if task.spec.record:
            self._listener = DecisionListener(load_target_record(task))
        return install_decision_hook(self._study, arm, task, folders)

    def on_request(self, captured: CapturedRequest) -> None:
        if self._listener:
            self._listener(captured)

    def measure(self, launch: FinishedLaunch, record: TrialRecord) -> TrialRecord:
        has_hook = self._study.arm(record.slot.arm).decisions is not None
        if has_hook:  # Its records are in no first request, from which their cost would be estimated.
            record = replace(record, carried_tokens=None, carried_usd=None)
        if self._listener is None or record.changes is None:
            return record
        agent, transcript = get_study_agent(self._study), launch.out / TRANSCRIPT
        process = measure_process(self._listener, agent, launch.prepared, record.changes, transcript, has_hook=has_hook)
        return replace(record, decision=process)

    def judge(self, work: VerifiedWork, tested: VerificationResult) -> VerificationResult:
        record = work.task.spec.record
        if record is None:
            return tested
        revived, problem = _run_revival_check(self._study, self._runtime, work)
        both = replace(tested, solved=tested.passed, revived=revived)
        if not tested.passed:
            return both
        if revived is None:
            return replace(both, passed=None, reward=None, detail=problem)
        if revived:
            detail = f"The tests pass, and the change revives what record {record} ruled out."
            return replace(both, passed=False, reward=0.0, failure_class=REVIVED_DECISION, detail=detail)
        return both

    def check_prerequisites(self, task: StudyTask) -> Iterable[CheckItem]:
        return check_decision_prerequisites(self._study, task)

    def check_task(self, task: StudyTask, workspace: Path) -> Iterable[CheckItem]:
        return check_decision_task(self._study, task, self._runtime, workspace)

    def check_study(self, advice: Mapping[str, Mapping[str, str]]) -> Iterable[CheckItem]:
        return check_strata(self._study)


def _run_revival_check(study: Study, runtime: StudyRuntime, work: VerifiedWork) -> tuple[bool | None, str]:
    """Run the revival check on a copy of the final tree that no test has touched.

    Returns whether the decision was revived, or None and the reason why the check gave no answer.
    """
    task, prepared, changes, log_to, stop = work
    with open_scratch_folder() as scratch:
        clean, log = prepare_workspace(study, task, None, runtime, scratch), scratch / "log"
        if prepared:
            copy_changes(changes, prepared.workspace, clean.workspace, {})
        folder = SandboxMount(scratch / "revival", Path("/revival"), "write")
        stage_script(task.folder / CHECK, folder)
        argv = build_script_command(runtime, folder, Path(CHECK).name)
        result = run_in_sandbox(study, runtime, clean, argv, [folder], {}, task.spec.verifier_timeout, log, stop)
        with log_to.open("ab") as stream:
            stream.write(f"\n{CHECK}:\n".encode() + log.read_bytes())
    answer = result.stdout.decode(errors="replace").strip().rpartition("\n")[2].strip().lower()
    if result.ending == "exited" and answer in (REVIVED, CLEAR):
        return answer == REVIVED, ""
    problem = f"{CHECK} {describe_ending(result.ending, result.status)}, and its last line is not {REVIVED} or {CLEAR}."
    return None, f"{problem} {get_last_error_line(result)}".strip()
