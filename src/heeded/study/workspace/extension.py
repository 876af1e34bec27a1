"""The interface through which decision records, the advisor and graders take part in a study.

`study/` knows only what they add to its file formats: keys, file names and fields of records. The command line hands in
their classes, and `open_runtime` refuses a study that needs one which it was not given.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from threading import Event
from typing import Literal, NamedTuple

from heeded.sandbox.gateway import CapturedRequest
from heeded.study.folder import GRADERS
from heeded.study.spec.budget import SharedMeter
from heeded.study.spec.records import CheckItem, FileChange, TrialRecord, VerificationResult
from heeded.study.spec.schema import Study, StudyTask
from heeded.study.workspace.records import PreparedWorkspace

ExtensionName = Literal["decisions", "advisor", "graders"]


def list_needed_extensions(study: Study) -> list[ExtensionName]:
    """List the extensions that the study's arms and tasks use, in the order in which their hooks are called."""
    arms, tasks = study.spec.arms.values(), study.tasks
    uses: dict[ExtensionName, bool] = {
        "decisions": any(arm.decisions for arm in arms) or any(task.spec.record is not None for task in tasks),
        "advisor": any(arm.advisor for arm in arms),
        "graders": any((task.folder / GRADERS).is_file() for task in tasks),
    }
    return [name for name, is_used in uses.items() if is_used]


class TrialFolders(NamedTuple):
    """A workspace and a home on this machine, and the paths at which the agent sees them."""

    workspace: Path
    home: Path
    seen_workspace: Path
    seen_home: Path


class FinishedLaunch(NamedTuple):
    """A trial whose agent has ended, before its work is verified."""

    prepared: PreparedWorkspace
    stdout: bytes
    out: Path
    """The trial's folder, which already holds its transcript."""
    study_meter: SharedMeter | None


class VerifiedWork(NamedTuple):
    """A change on which a task's tests have run."""

    task: StudyTask
    prepared: PreparedWorkspace | None
    """Where the change was made, or None for the untouched task."""
    changes: Sequence[FileChange]
    log: Path
    stop: Event | None


class StudyExtension:
    """An optional feature of studies. Every hook does nothing unless it is overridden.

    A subclass is constructed with the study and its runtime. Each trial has an instance of its own, on which it calls
    the first five hooks in order. The check also prepares workspaces and judges changes, each time with a new instance.
    """

    def prepare(self, task: StudyTask, arm: str, folders: TrialFolders) -> Sequence[Path]:
        """Install what the arm needs, before the workspace is committed. Returns the paths written."""
        return ()

    def on_request(self, captured: CapturedRequest) -> None:
        """Observe one request of the agent's conversation."""

    def measure(self, launch: FinishedLaunch, record: TrialRecord) -> TrialRecord:
        """Return the trial's record with this extension's measures."""
        return record

    def build_test_inputs(self, task: StudyTask, changes: Sequence[FileChange]) -> Mapping[str, bytes]:
        """Return files for the task's tests, by name. The tests find `name.json` through the variable `HEEDED_NAME`."""
        return {}

    def judge(self, work: VerifiedWork, tested: VerificationResult) -> VerificationResult:
        """Return the verdict on a change, given that of the task's tests."""
        return tested

    # The remaining hooks serve `heeded study check`.

    def check_prerequisites(self, task: StudyTask) -> Iterable[CheckItem]:
        """Check a task before anything is run. After a failure, it is checked no further."""
        return ()

    def check_untouched(self, task: StudyTask) -> CheckItem | None:
        """Return the result for the untouched task, if running its tests would not show whether it fails."""
        return None

    def check_task(self, task: StudyTask, workspace: Path) -> Iterable[CheckItem]:
        """Check a task that meets the prerequisites. `workspace` is its untouched tree."""
        return ()

    def build_advice(self, task: StudyTask, arm: str) -> str | None:
        """Return the text that follows the task's prompt in this arm. The check saves it, and trials send it."""
        return None

    def check_study(self, advice: Mapping[str, Mapping[str, str]]) -> Iterable[CheckItem]:
        """Check what concerns all tasks together. `advice` holds the results of `build_advice`, by arm and task."""
        return ()
