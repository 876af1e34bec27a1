"""The study that asks whether an add-on helps: whole tasks in each arm, scored by a verifier. Its verdict is computed
in `study/report/`.

Its pilot informs the estimates of power, cost and usage windows, and never counts towards the verdict.
"""

import random
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from heeded.document import Document
from heeded.reports.wording import format_usd
from heeded.study.checks.full_check import CheckProgressCallback, add_forecast, check_study
from heeded.study.ledger.dataset import compute_amended_budget, read_registration
from heeded.study.ledger.entries import read_ledger
from heeded.study.report.publishing import publish_study, remember_study_folder
from heeded.study.runner.kind import StudyKind
from heeded.study.runner.records import RunOptions, RunOutcome, build_outcome_document
from heeded.study.runner.spending import UsageWindowTracker
from heeded.study.runner.trial_runner import PilotPlan, TrialRunner
from heeded.study.spec.budget import compute_planned_budget
from heeded.study.spec.records import StudyCheck, StudyForecast, TrialRecord
from heeded.study.spec.schema import ScheduleSlot, Study, StudyBudget, build_schedule, require_effect_study
from heeded.study.workspace.runtime import NO_EXTENSIONS, StudyExtensions
from heeded.util.errors import RefusalError
from heeded.util.text import abbreviate_list, pluralize


class EffectKind(StudyKind[RunOutcome]):
    """Runs the full check, and publishes the verdict. The run's own summary shows no result."""

    def __init__(self, check_progress: CheckProgressCallback | None = None) -> None:
        self._check_progress = check_progress

    def check(self, study: Study, variables: Mapping[str, str], extensions: StudyExtensions) -> StudyCheck:
        return check_study(study, variables, self._check_progress, extensions=extensions)

    def summarize(self, study: Study, variables: Mapping[str, str], outcome: RunOutcome) -> RunOutcome:
        publish_study(study.root, variables)
        return outcome


def run_study(
    study: Study,
    variables: Mapping[str, str],
    options: RunOptions | None = None,
    extensions: StudyExtensions = NO_EXTENSIONS,
) -> RunOutcome:
    """Run the open slots of a registered study, seal it if none is left, and publish its verdict."""
    require_effect_study(study.root, study.spec)
    remember_study_folder(study.root, variables)
    try:
        return TrialRunner(study, EffectKind(), variables, extensions).run(options or RunOptions())
    except RefusalError:
        publish_study(study.root, variables)  # A changed plan has just invalidated it, which withdraws its verdict.
        raise


class PilotSummary(Struct, frozen=True, kw_only=True):
    """A summary of one pilot's trials. Nothing in it compares the arms."""

    outcome: RunOutcome
    tasks: int
    endings: dict[str, int]
    always_passed: tuple[str, ...]
    always_failed: tuple[str, ...]
    """Tasks that ended the same way in every trial of every arm, and so cannot show a difference in success."""
    median_seconds: float | None
    mean_usd: float | None
    windows: dict[str, float]
    """The share of each usage window that a trial takes, at the 90th percentile."""


def run_pilot(
    study: Study,
    variables: Mapping[str, str],
    check: StudyCheck,
    *,
    repeats: int,
    tasks: int | None,
    options: RunOptions,
    extensions: StudyExtensions = NO_EXTENSIONS,
) -> PilotSummary:
    """Run a pilot of `repeats` repeats on a random sample of `tasks` tasks, or on all of them if that is None."""
    if not check.passed:
        raise RefusalError(
            f"The check failed, so nothing was spent. Fix what it reports, then: heeded study pilot {study.root}"
        )
    pilot = PilotPlan(check, _compute_budget(study, check), partial(_build_pilot_schedule, study, repeats, tasks))
    outcome, trials = TrialRunner(study, EffectKind(), variables, extensions).run_pilot(pilot, options)
    return _summarize_pilot(study, outcome, trials)


def _compute_budget(study: Study, check: StudyCheck) -> StudyBudget:
    """Return the study's budget, which its pilots share."""
    ledger = read_ledger(study.root)
    registration, _ = read_registration(ledger)
    if registration:
        return compute_amended_budget(registration, ledger)
    asked = (probe.model for probe in check.arms.values())
    return compute_planned_budget(study.spec, len(build_schedule(study)), asked)


def _build_pilot_schedule(
    study: Study, repeats: int, tasks: int | None, earlier: Sequence[TrialRecord]
) -> list[ScheduleSlot]:
    """Build a pilot's schedule. Each pilot draws another sample of the tasks."""
    before = max((trial.slot.number for trial in earlier), default=0)
    rng = random.Random(f"pilot-{study.spec.seed}-{before}")
    chosen = tuple(sorted(study.tasks, key=lambda _: rng.random())[:tasks])
    return build_schedule(replace(study, tasks=chosen, spec=replace(study.spec, repeats=repeats)))


def _summarize_pilot(study: Study, outcome: RunOutcome, trials: Sequence[TrialRecord]) -> PilotSummary:
    counted = [trial for trial in trials if trial.counts]
    by_task: defaultdict[str, list[TrialRecord]] = defaultdict(list)
    for trial in counted:
        by_task[trial.slot.task].append(trial)
    results = {
        task: {trial.ending == "passed" for trial in own}
        for task, own in sorted(by_task.items())
        if {trial.slot.arm for trial in own} == study.spec.arms.keys()
    }
    seconds = [trial.seconds for trial in counted if trial.seconds is not None]
    costs = [trial.cost_usd for trial in counted if trial.cost_usd is not None]
    return PilotSummary(
        outcome=outcome,
        tasks=len(results),
        endings=dict(Counter[str](trial.ending for trial in trials).most_common()),
        always_passed=tuple(task for task, seen in results.items() if seen == {True}),
        always_failed=tuple(task for task, seen in results.items() if seen == {False}),
        median_seconds=statistics.median(seconds) if seconds else None,
        mean_usd=statistics.fmean(costs) if costs and len(costs) == len(counted) else None,
        windows=UsageWindowTracker(trials).estimate_trial_shares(),
    )


_MAX_NAMED = 5


def build_pilot_document(study: Study, pilot: PilotSummary, expected: StudyForecast, step: str) -> Document:
    from heeded.study.checks.forecast import check_forecast  # It loads numpy.

    document = build_outcome_document(pilot.outcome)
    _add_pilot(document, pilot, by_success=study.spec.decision.metric == "success")
    if not pilot.outcome.stop:
        add_forecast(document, expected, " in the study itself")
        for caution in check_forecast(study, expected):
            document.add_line((caution.message, "warning"), f" {caution.next}", indent=2)
        document.add_gap()
    document.add_step(step)
    return document


def _add_pilot(document: Document, pilot: PilotSummary, *, by_success: bool) -> None:
    if pilot.median_seconds is None:
        return
    endings = ", ".join(f"{count:,} {ending}" for ending, count in pilot.endings.items())
    document.add_line(f"All arms together: {endings}. No pilot trial counts toward a verdict.", indent=2)
    cost = None if pilot.outcome.scripted else pilot.mean_usd
    takes = [f"{pilot.median_seconds:,.1f} s", *([] if cost is None else [format_usd(cost)])]
    takes += [f"up to {share:.1%} of the {name} window" for name, share in pilot.windows.items()]
    document.add_line(f"A trial takes {', '.join(takes)}.", indent=2)
    flagged = (("failed", pilot.always_failed, "easier"), ("passed", pilot.always_passed * by_success, "harder"))
    for ending, names, remedy in flagged:
        if names:
            listed = abbreviate_list(names, _MAX_NAMED)
            message = f"Every arm always {ending} {len(names):,} of {pluralize(pilot.tasks, 'task')}: {listed}."
            advice = f" Few trials can agree by chance. If more --repeats do too, make them {remedy} or replace them."
            document.add_line((message, "warning"), advice, indent=2)
