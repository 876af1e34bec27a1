"""Runs a registered study until it is sealed, a pilot, or any other batch of trials.

A pilot's trials inform the estimates of power, cost and usage windows, and never count towards the verdict.
"""

import random
import statistics
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from heeded.study.ledger import lifecycle
from heeded.study.ledger.dataset import read_records
from heeded.study.ledger.known_folders import remember_study_folder
from heeded.study.ledger.trial_folders import accept_pilot_trial, finish_storing_trials, read_pilot_trials
from heeded.study.report import publishing
from heeded.study.runner.records import QuotaPolicy, RunOptions, RunOutcome, RunProgress, TrialBatch, TrialExecutor
from heeded.study.runner.scheduler import TrialScheduler, locate_in_progress, recover_attempts
from heeded.study.runner.spending import RunSpending, StudyMeter, UsageWindowTracker
from heeded.study.spec.budget import calls_real_model, compute_planned_budget
from heeded.study.spec.records import StudyCheck, TrialRecord
from heeded.study.spec.schema import ScheduleSlot, Study, StudyBudget, build_schedule, require_effect_study
from heeded.study.trial.execution import run_trial
from heeded.study.trial.launch import require_keys
from heeded.study.trial.recording import TrialJob
from heeded.study.workspace.runtime import StudyRuntime, open_runtime
from heeded.util.atomic_writes import SHARED_MODE, replace_durably
from heeded.util.errors import RefusalError
from heeded.util.prerequisites import require_extra


def run_study(
    study: Study,
    variables: Mapping[str, str],
    *,
    jobs: int | None = None,
    cluster: str | None = None,
    on_quota: QuotaPolicy = "stop",
    progress: Callable[[RunProgress], object] | None = None,
    stop: threading.Event | None = None,
    forget_usage: bool = False,
    allow_extra_usage: bool = False,
    announce: Callable[[StudyBudget, RunSpending], object] | None = None,
) -> RunOutcome:
    """Run the open slots of a registered study, seal it if none is left, and publish its verdict."""
    require_effect_study(study.root, study.spec)
    options = RunOptions(jobs, cluster, on_quota, progress, stop, forget_usage, allow_extra_usage, announce)
    runtime = open_runtime(study, variables) if cluster is None else None
    with _publish_afterwards(study.root, variables), lifecycle.open_run(study, runtime.pin if runtime else None) as run:
        plan, data = run.registration, run.dataset
        attempts = [*data.attempts, *recover_attempts(study, data.open_slots, run.accept, is_pilot=False)]
        batch = TrialBatch(
            is_pilot=False,
            check=plan.check,
            total=len(plan.schedule),
            slots=data.open_slots,
            attempts=attempts,
            exhausted=len(data.exhausted),
            accept=run.accept,
            budget=lambda: run.budget,
        )
        outcome = run_batch(study, runtime, batch, options)
        if outcome.stop is None or outcome.filled + outcome.exhausted == outcome.total:
            run.seal()
    return outcome


@contextmanager
def _publish_afterwards(root: Path, variables: Mapping[str, str]) -> Iterator[None]:
    remember_study_folder(root, variables)
    try:
        yield
    except RefusalError:
        publishing.publish_study(
            root, variables
        )  # A changed plan has just invalidated it, which withdraws its verdict.
        raise
    publishing.publish_study(root, variables)


def run_batch(study: Study, runtime: StudyRuntime | None, batch: TrialBatch, options: RunOptions) -> RunOutcome:
    """Run a batch of trials. Without a `runtime`, they run on the cluster that `options` names."""
    scheduler = TrialScheduler(study, batch, options)
    if scheduler.has_work():
        with _open_executor(study, runtime, options, scheduler) as executor:
            if options.announce and calls_real_model(study.spec):
                options.announce(scheduler.study_meter.budget, scheduler.study_meter.spend)
            try:
                scheduler.run(executor)
            finally:
                scheduler.halt.set()
    return scheduler.build_outcome()


def _open_executor(
    study: Study, runtime: StudyRuntime | None, options: RunOptions, scheduler: TrialScheduler
) -> AbstractContextManager[TrialExecutor]:
    if runtime:
        require_keys(study, runtime.variables)
        return _open_local_executor(runtime, scheduler.study_meter, scheduler.halt, options.jobs or 1)
    require_extra("cluster", "--cluster")
    from heeded.study.runner.cluster.client import open_cluster

    return open_cluster(options.cluster or "", study, scheduler.study_meter, scheduler.halt, options.jobs)


@contextmanager
def _open_local_executor(
    runtime: StudyRuntime, study_meter: StudyMeter, halt: threading.Event, jobs: int
) -> Iterator[TrialExecutor]:
    class LocalExecutor:
        def get_capacity(self) -> int:
            return jobs

        def start(self, job: TrialJob, out: Path) -> futures.Future[TrialRecord]:
            return pool.submit(run_trial, job, runtime, out, study_meter, halt)

    with futures.ThreadPoolExecutor(jobs) as pool:
        yield LocalExecutor()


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
) -> PilotSummary:
    """Run a pilot of `repeats` repeats on a random sample of `tasks` tasks, or on all of them if that is None."""
    root, accept = study.root, partial(accept_pilot_trial, study.root)
    if not check.passed:
        raise RefusalError(
            f"The check failed, so nothing was spent. Fix what it reports, then: heeded study pilot {root}"
        )
    with lifecycle.lock_study_folder(root):
        dataset, ledger = read_records(root, with_plan=False)
        with ledger.lock_for_writing():
            finish_storing_trials(ledger)
        noted = locate_in_progress(root, True, "schedule.json")
        if noted.exists():
            recover_attempts(
                study, msgspec.json.decode(noted.read_bytes(), type=list[ScheduleSlot]), accept, is_pilot=True
            )
        before = max((trial.slot.number for trial in read_pilot_trials(root)), default=0)
        slots = _build_pilot_schedule(study, repeats, tasks, before)
        noted.parent.mkdir(exist_ok=True)
        replace_durably(noted, msgspec.json.encode(slots), SHARED_MODE)
        asked = (probe.model for probe in check.arms.values())
        budget = (
            dataset.budget
            if dataset.registration
            else compute_planned_budget(study.spec, len(build_schedule(study)), asked)
        )
        batch = TrialBatch(True, check, len(slots), slots, (), 0, accept, lambda: budget)
        outcome = run_batch(study, open_runtime(study, variables) if options.cluster is None else None, batch, options)
        noted.unlink()
    return _summarize_pilot(study, outcome, [trial for trial in read_pilot_trials(root) if trial.slot.number > before])


def _build_pilot_schedule(study: Study, repeats: int, tasks: int | None, before: int) -> list[ScheduleSlot]:
    """Build a pilot's schedule.

    Its slot numbers continue from the previous pilot, whose plan may have been different.
    """
    rng = random.Random(f"pilot-{study.spec.seed}-{before}")
    chosen = tuple(sorted(study.tasks, key=lambda _: rng.random())[:tasks])
    small = replace(study, tasks=chosen, spec=replace(study.spec, repeats=repeats))
    return [replace(slot, number=before + slot.number) for slot in build_schedule(small)]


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
