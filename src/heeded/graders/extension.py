"""The graders' part in a study: it gives a task's tests the trial's account, and has a model grade its criteria."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from heeded.graders.inputs import ACCOUNT_FIELDS_BY_AGENT, AccountRecorder, TrialAccount, load_graders
from heeded.graders.model_grader import add_created_files, grade_with_model
from heeded.sandbox.gateway import CapturedRequest
from heeded.study.checks.items import build_failed_item, build_ok_item, build_warning_item
from heeded.study.folder import GRADERS
from heeded.study.spec.records import CheckItem, FileChange, TrialRecord, VerificationResult
from heeded.study.spec.schema import Study, StudyTask
from heeded.study.workspace.extension import FinishedLaunch, StudyExtension, TrialFolders, VerifiedWork
from heeded.study.workspace.runtime import StudyRuntime
from heeded.util.text import abbreviate_list, pluralize

_CODE = "graders"


class GraderExtension(StudyExtension):
    """Grades the tasks that have a `tests/graders.json`. A model is asked only about a trial, never in the check."""

    def __init__(self, study: Study, runtime: StudyRuntime) -> None:
        self._study, self._runtime = study, runtime
        self._recorder: AccountRecorder | None = None
        self._launch: FinishedLaunch | None = None
        self._account = TrialAccount()

    def prepare(self, task: StudyTask, arm: str, folders: TrialFolders) -> Sequence[Path]:
        if (task.folder / GRADERS).is_file():
            self._recorder = AccountRecorder(self._study.spec.agent.name)
        return ()

    def on_request(self, captured: CapturedRequest) -> None:
        if self._recorder:
            self._recorder.record_request(captured)

    def measure(self, launch: FinishedLaunch, record: TrialRecord) -> TrialRecord:
        if self._recorder:
            self._launch, self._account = launch, self._recorder.build_account(launch.stdout)
        return record

    def build_test_inputs(self, task: StudyTask, changes: Sequence[FileChange]) -> Mapping[str, bytes]:
        if not (task.folder / GRADERS).is_file():
            return {}
        return {"account.json": msgspec.json.encode(add_created_files(self._account, changes))}

    def judge(self, work: VerifiedWork, tested: VerificationResult) -> VerificationResult:
        if self._launch is None:
            return tested
        return grade_with_model(self._study, self._runtime, self._launch, work, self._account, tested)

    def check_prerequisites(self, task: StudyTask) -> Iterator[CheckItem]:
        return check_graders(self._study, task)

    def check_untouched(self, task: StudyTask) -> CheckItem | None:
        graders = load_graders(task.folder)
        if self._study.spec.grader and graders and graders.criteria:
            return build_ok_item("untouched", task.name, "With no work to show the grader, it fails.")
        return None


def check_graders(study: Study, task: StudyTask) -> Iterator[CheckItem]:
    """Check that a task's graders can work in this study."""
    graders = load_graders(task.folder)
    if graders is None:
        return
    criteria = graders.criteria if study.spec.grader else ()
    read: set[str] = {rule.reads for rule in graders.rules}
    read |= {"last_message" if each.reads == "work" else each.reads for each in criteria}
    agent, add = study.spec.agent.name, "Add [grader] to study.toml"
    unknown = sorted(read - {"file", "created", *ACCOUNT_FIELDS_BY_AGENT.get(agent, ())})
    if unknown:
        message = f"Its graders read {abbreviate_list(unknown)}, which heeded cannot give them for {agent}."
        yield build_failed_item(_CODE, task.name, message, "Use claude-code, or take them out of tests/graders.json.")
    if not read:
        step = f"{add}, or write" if graders.criteria else "Write"
        message = "It has no check that this study can apply."
        yield build_failed_item(_CODE, task.name, message, f"{step} tests/test.sh and delete tests/graders.json.")
    elif criteria:
        calls = f"up to {3 * len(criteria)} calls a trial, within the budget"
        message = f"A model judges {pluralize(len(criteria), 'check')} of it, with {calls}. The outcome is inferred."
        yield build_warning_item(_CODE, task.name, message, "Read the grader's reasons in a pilot.")
    elif graders.criteria:
        message = f"Without a model grader, it leaves out {pluralize(len(graders.criteria), 'check')}."
        yield build_warning_item(_CODE, task.name, message, f"{add}, if they should count.")
