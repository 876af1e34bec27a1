"""Takes a study of any kind from its check to its seal: registration, pilots and the registered schedule."""

import math
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent import futures
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Generic, NamedTuple

import msgspec
from msgspec.structs import replace

from heeded.study.ledger import lifecycle
from heeded.study.ledger.entries import StudyLedger
from heeded.study.ledger.trial_folders import (
    accept_pilot_trial,
    accept_unregistered_trial,
    finish_storing_trials,
    read_pilot_trials,
)
from heeded.study.runner.kind import StudyKind, Summary
from heeded.study.runner.records import LocalTrialFunction, RunOptions, RunOutcome, TrialExecutor
from heeded.study.runner.scheduler import TrialBatch, TrialScheduler, locate_in_progress, recover_attempts
from heeded.study.runner.spending import StudyMeter
from heeded.study.spec.budget import SharedMeter, calls_real_model
from heeded.study.spec.digests import digest_plan
from heeded.study.spec.records import StudyCheck, StudyRegistration, TrialRecord
from heeded.study.spec.schema import ScheduleSlot, Study, StudyBudget, StudyTask
from heeded.study.trial.access import require_keys
from heeded.study.trial.recording import TrialJob
from heeded.study.workspace.runtime import NO_EXTENSIONS, StudyExtensions, StudyRuntime, open_runtime, select_extensions
from heeded.util.atomic_writes import SHARED_MODE, replace_atomically
from heeded.util.prerequisites import require_extra


class RegistrationOutcome(NamedTuple):
    registration: StudyRegistration | None
    """None if the check failed."""
    check: StudyCheck | None
    """None if the plan was registered already, so that no check was run."""


class PilotPlan(NamedTuple):
    """Trials that are recorded beside a study, and never count towards its result."""

    check: StudyCheck
    budget: StudyBudget
    build_slots: Callable[[Sequence[TrialRecord]], Sequence[ScheduleSlot]]
    """Given the earlier pilots' trials, returns the slots to run. The runner renumbers them to follow those trials."""
    tasks: tuple[StudyTask, ...] | None = None
    """The tasks that the slots name, if they are not the study's own."""


class TrialRunner(Generic[Summary]):
    """Registers a study, and schedules, retries, meters and records its trials. `kind` supplies all that varies."""

    def __init__(
        self,
        study: Study,
        kind: StudyKind[Summary],
        variables: Mapping[str, str],
        extensions: StudyExtensions = NO_EXTENSIONS,
        runtime: StudyRuntime | None = None,
    ) -> None:
        """`runtime` is the study's runtime, if the caller has opened it already."""
        self._study, self._kind, self._variables, self._extensions = study, kind, variables, extensions
        self._runtime = runtime
        self._began: datetime | None = None

    def register(self) -> RegistrationOutcome:
        """Check the plan, and freeze it if the check passes. A plan that is registered already is left as it is."""
        study = self._study
        registration = lifecycle.find_existing_registration(study)
        if registration:
            return RegistrationOutcome(registration, None)
        lifecycle.resolve_predecessor(study, digest_plan(study))  # A barred task is refused before the slow check.
        check = self._kind.check(study, self._variables, self._extensions)
        lifecycle.record_check(study, check)
        return RegistrationOutcome(lifecycle.register_study(study, check) if check.passed else None, check)

    def run(self, options: RunOptions) -> Summary:
        """Run the open slots of the registered study, seal it if none is left, and return the kind's summary."""
        study, kind, runtime = self._study, self._kind, self._open_runtime(options)
        with lifecycle.open_run(study, runtime.pin if runtime else None) as run:
            plan, data = run.registration, run.dataset
            batch = TrialBatch(
                is_pilot=False,
                check=plan.check,
                total=len(plan.schedule),
                slots=data.open_slots,
                attempts=[*data.attempts, *recover_attempts(study, data.open_slots, run.accept, is_pilot=False)],
                exhausted=len(data.exhausted),
                accept=run.accept,
                budget=partial(kind.get_budget, run),
            )
            outcome = self._run_batch(study, runtime, batch, kind.iter_stages(run), options)
            if outcome.filled + outcome.exhausted == outcome.total:
                run.seal()
        return kind.summarize(study, self._variables, outcome)

    def run_pilot(self, pilot: PilotPlan, options: RunOptions) -> tuple[RunOutcome, list[TrialRecord]]:
        """Run a pilot, and return its outcome and its attempts. The study need not be registered."""
        study, root = replace(self._study, tasks=pilot.tasks or self._study.tasks), self._study.root
        accept, schedule_file = partial(accept_pilot_trial, root), locate_in_progress(root, True, "schedule.json")
        with lifecycle.lock_study_folder(root):
            with StudyLedger(root).lock_for_writing() as ledger:
                finish_storing_trials(ledger)
            if schedule_file.exists():
                killed = msgspec.json.decode(schedule_file.read_bytes(), type=list[ScheduleSlot])
                recover_attempts(study, killed, accept, is_pilot=True)
            earlier = read_pilot_trials(root)
            before = max((trial.slot.number for trial in earlier), default=0)
            slots = [replace(slot, number=before + slot.number) for slot in pilot.build_slots(earlier)]
            schedule_file.parent.mkdir(exist_ok=True)
            replace_atomically(schedule_file, msgspec.json.encode(slots), SHARED_MODE, durable=True)
            batch = TrialBatch(
                is_pilot=True,
                check=pilot.check,
                total=len(slots),
                slots=slots,
                # Release 0.1 wrote no schedule file for the controls of a trigger measurement.
                attempts=recover_attempts(study, slots, accept, is_pilot=True),
                exhausted=0,
                accept=accept,
                budget=lambda: pilot.budget,
            )
            outcome = self._run_batch(study, self._open_runtime(options), batch, [math.inf], options)
            schedule_file.unlink()
        return outcome, [trial for trial in read_pilot_trials(root) if trial.slot.number > before]

    def run_unregistered(
        self, slots: Sequence[ScheduleSlot], run_trial: LocalTrialFunction, meter: StudyMeter, options: RunOptions
    ) -> Summary:
        """Run slots that the kind chose itself, on this machine, and return the kind's summary.

        There is no ledger and no runtime, so nothing can be resumed. Several batches can share one `meter`.
        """
        study, kind = self._study, self._kind
        batch = TrialBatch(
            is_pilot=False,
            check=kind.check(study, self._variables, self._extensions),
            total=len(slots),
            slots=slots,
            attempts=(),
            exhausted=0,
            accept=partial(accept_unregistered_trial, study.root),
            budget=lambda: meter.budget,
            meter=meter,
            run_trial=run_trial,
        )
        return kind.summarize(study, self._variables, self._run_batch(study, None, batch, [math.inf], options))

    def _open_runtime(self, options: RunOptions) -> StudyRuntime | None:
        """Return this machine's runtime, or None if the trials run on a cluster, where each worker opens its own."""
        if options.cluster is not None:
            select_extensions(self._study, self._extensions)  # A missing one is reported before any worker is asked.
            return None
        self._runtime = self._runtime or open_runtime(self._study, self._variables, self._extensions)
        return self._runtime

    def _run_batch(
        self,
        study: Study,
        runtime: StudyRuntime | None,
        batch: TrialBatch,
        stages: Iterable[float],
        options: RunOptions,
    ) -> RunOutcome:
        scheduler = TrialScheduler(study, self._kind, batch, options, since=self._began)
        self._began = self._began or datetime.now(UTC)
        with ExitStack() as stack:
            executor = None
            for last_block in stages:
                scheduler.begin_stage(last_block)
                if scheduler.has_work():
                    executor = executor or self._open_executor(stack, study, runtime, batch, scheduler, options)
                    scheduler.run(executor)
                if scheduler.build_outcome().stop:
                    break
        return scheduler.build_outcome()

    def _open_executor(
        self,
        stack: ExitStack,
        study: Study,
        runtime: StudyRuntime | None,
        batch: TrialBatch,
        scheduler: TrialScheduler,
        options: RunOptions,
    ) -> TrialExecutor:
        """Open the place where trials run, until `stack` closes, and announce the budget."""
        meter, halt, run_trial = scheduler.study_meter, scheduler.halt, self._kind.get_trial_function()
        executor: TrialExecutor
        run_here = batch.run_trial
        if runtime:
            require_keys(study, runtime.variables)
            run_here = lambda job, *rest: run_trial(job, runtime, *rest)  # noqa: E731
        if run_here:
            executor = stack.enter_context(_LocalExecutor(run_here, meter, halt, options.jobs or 1))
        else:
            require_extra("cluster", "--cluster")
            from heeded.study.runner.cluster.client import open_cluster
            from heeded.study.runner.cluster.transport import StudyPackage

            package = StudyPackage(study, run_trial, self._extensions)
            executor = stack.enter_context(open_cluster(options.cluster or "", package, meter, halt, options.jobs))
        stack.callback(halt.set)  # After an error, this ends the running trials that the executor would wait for.
        if options.announce and calls_real_model(study.spec):
            options.announce(meter.budget, meter.spend)
        return executor


class _LocalExecutor(futures.ThreadPoolExecutor):
    """Runs each trial in a thread of this process."""

    def __init__(self, run_trial: LocalTrialFunction, meter: SharedMeter, halt: threading.Event, jobs: int) -> None:
        super().__init__(jobs)
        self._run_trial, self._meter, self._halt, self._jobs = run_trial, meter, halt, jobs

    def get_capacity(self) -> int:
        return self._jobs

    def start(self, job: TrialJob, out: Path) -> futures.Future[TrialRecord]:
        return self.submit(self._run_trial, job, out, self._meter, self._halt)
