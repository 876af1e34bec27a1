"""What the runner asks of a kind of study. The kinds themselves are in `study/kinds/`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Generic, TypeVar

from heeded.study.ledger.lifecycle import RunningStudy
from heeded.study.runner.records import RunOutcome, RunStop, TrialFunction
from heeded.study.spec.records import StudyCheck, TrialRecord
from heeded.study.spec.schema import Study, StudyBudget
from heeded.study.trial.execution import run_trial
from heeded.study.trial.recording import TrialPolicy
from heeded.study.workspace.runtime import StudyExtensions

Summary = TypeVar("Summary")


class StudyKind(ABC, Generic[Summary]):
    """The parts of a study that depend on the question it asks. An instance serves one study for one command.

    A kind must check and summarize. By default, its trials are whole tasks that a verifier scores, and its schedule
    runs in one stage under the registered budget.
    """

    max_fruitless_stops: int | None = None
    """If set, a spent quota or repeated errors do not end the run at once, because a single prompt can cause them.

    The slots that failed are skipped, until this has happened so many times with no trial counting in between.
    """

    @abstractmethod
    def check(self, study: Study, variables: Mapping[str, str], extensions: StudyExtensions) -> StudyCheck:
        """Run the free checks that must pass before the study is registered."""

    def get_trial_function(self) -> TrialFunction:
        """Return the function that runs and scores one attempt. A cluster's workers import it by its name."""
        return run_trial

    def build_policy(self, *, is_pilot: bool) -> TrialPolicy:
        """Decide when a trial may end early, and what voids it."""
        return TrialPolicy()

    def iter_stages(self, run: RunningStudy) -> Iterator[int]:
        """Yield the last block of each stage of the schedule. The generator resumes once that stage has finished."""
        yield run.registration.schedule[-1].block

    def get_budget(self, run: RunningStudy) -> StudyBudget:
        """Return the budget that applies now. It is asked for before each trial starts."""
        return run.budget

    def find_stop(self, trial: TrialRecord) -> RunStop | None:
        """Return why the run must stop after this attempt, if the kind knows a reason that the runner does not."""
        return None

    @abstractmethod
    def summarize(self, study: Study, variables: Mapping[str, str], outcome: RunOutcome) -> Summary:
        """Turn the recorded trials into the study's result, after the run has finished or stopped."""
