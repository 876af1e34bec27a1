"""Decides which trial starts when, which is run again, and when to wait or stop.

Also recovers the attempts of a killed run.
"""

import heapq
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent import futures
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from heeded.study import folder
from heeded.study.ledger.dataset import uses_replacement
from heeded.study.ledger.trial_folders import read_pilot_trials
from heeded.study.runner.kind import StudyKind
from heeded.study.runner.records import LocalTrialFunction, RunOptions, RunOutcome, RunProgress, RunStop, TrialExecutor
from heeded.study.runner.spending import (
    RunWait,
    StudyMeter,
    UsageWindowTracker,
    compute_quota_wait,
    iter_recorded_calls,
)
from heeded.study.spec.budget import calls_real_model, count_exempt_calls
from heeded.study.spec.records import VOIDING_FLAGS, StudyCheck, TrialRecord, format_trial_id
from heeded.study.spec.schema import ScheduleSlot, Study, StudyBudget, is_scripted
from heeded.study.trial.recording import TrialJob, record_unfinished_trial


def locate_in_progress(root: Path, is_pilot: bool, id: str = "") -> Path:
    """Return the path in which an attempt's folder is filled while it runs."""
    return root / folder.IN_PROGRESS / f"{'pilot-' * is_pilot}{id}"


def recover_attempts(
    study: Study, slots: Sequence[ScheduleSlot], accept: Callable[[Path], TrialRecord], *, is_pilot: bool
) -> list[TrialRecord]:
    """Accept the attempts that a killed run left behind.

    One with a record is accepted as it is, and any other as interrupted.
    """
    by_number, found = {slot.number: slot for slot in slots}, []
    for out in sorted((study.root / folder.IN_PROGRESS).glob("*/")):
        named = re.fullmatch(rf"{'pilot-' * is_pilot}(\d+)-(\d+)", out.name)
        if named and (slot := by_number.get(int(named[1]))):
            if not (out / folder.TRIAL).exists():
                record_unfinished_trial(TrialJob(study, slot, int(named[2])), out, "interrupted")
            found.append(accept(out))
    return found


_TICK_SECONDS = 0.1
_MAX_CONSECUTIVE_SPOILED = 4
_MAX_UNINFORMED_WAIT_SECONDS = 1800


class TrialBatch(NamedTuple):
    """The slots to run, with everything in which a study and its pilot differ."""

    is_pilot: bool
    check: StudyCheck
    total: int
    slots: Sequence[ScheduleSlot]
    """The slots that are still open."""
    attempts: Sequence[TrialRecord]
    exhausted: int
    accept: Callable[[Path], TrialRecord]
    budget: Callable[[], StudyBudget]
    meter: StudyMeter | None = None
    """By default, a new one that is charged for the calls on record."""
    run_trial: LocalTrialFunction | None = None
    """By default, the kind's trial function with the study's runtime."""


class _StartedTrial(NamedTuple):
    out: Path
    spoiled_before: int
    """How many attempts in a row had not counted when it started."""


class TrialScheduler:
    """Starts the trials of a batch, and replaces the attempts that do not count.

    It keeps counts and no trial records, so its memory does not grow with the trials' evidence.
    """

    def __init__(
        self, study: Study, kind: StudyKind[Any], batch: TrialBatch, options: RunOptions, since: datetime | None
    ) -> None:
        """`since` is when the command ran its first batch, if this is a later one."""
        self._study, self._batch, self._options = study, batch, options
        self._policy, self._max_fruitless_stops = kind.build_policy(is_pilot=batch.is_pilot), kind.max_fruitless_stops
        self._find_stop, pilot = kind.find_stop, read_pilot_trials(study.root)
        trials = len(study.tasks) * study.spec.repeats * len(study.spec.arms)
        asked = (probe.model for probe in batch.check.arms.values())
        self.study_meter = batch.meter or StudyMeter(
            batch.budget(),
            study.spec.prices,
            iter_recorded_calls(study, of_pilots=batch.is_pilot),
            others=iter_recorded_calls(study, of_pilots=not batch.is_pilot),
            allow_extra_usage=options.allow_extra_usage,
            since=since,
            exempt_calls=count_exempt_calls(batch.budget(), study.spec, trials, asked),
        )
        self.halt = threading.Event()
        self._piloted = UsageWindowTracker(pilot).estimate_trial_shares()
        self._usage = UsageWindowTracker([*pilot, *batch.attempts])
        if options.forget_usage or any(trial.cause == "quota" for trial in [*pilot, *batch.attempts][-1:]):
            self._usage.forget_readings()  # A refused call is free, and the user may have bought more.
        self._tries, self._spoiled = Counter[int](), Counter[int]()
        self._uncounted = Counter[str]()
        self._stop: RunStop | None = None
        self._pause: RunWait | None = None
        self._running: dict[futures.Future[TrialRecord], _StartedTrial] = {}
        self._consecutive_spoiled = self._quotas = self._fruitless_stops = 0
        self._queue: list[tuple[bool, int, ScheduleSlot]] = []
        self._filled, self._exhausted = 0, batch.exhausted
        for trial in batch.attempts:
            self._count_attempt(trial)
        filled = {trial.slot.number for trial in batch.attempts if trial.counts}
        self._later = [slot for slot in batch.slots if slot.number not in filled]
        self._failing: set[int] = set()
        self._filled = self._filled_before = len(filled)
        self._began = time.monotonic()

    def begin_stage(self, last_block: float) -> None:
        """Queue the open slots up to and including a block."""
        for slot in self._later:
            if slot.block <= last_block:
                self._enqueue(slot)
        self._later = [slot for slot in self._later if slot.block > last_block]

    def has_work(self) -> bool:
        return bool(self._running or (self._queue and not self._stop))

    def run(self, executor: TrialExecutor) -> None:
        """Run trials until the stage has none left or the run has to stop."""
        while self.has_work() or self._skip_failing_slots():
            if self._options.stop and self._options.stop.is_set():
                self._request_stop(RunStop("interrupted", "Interrupted."), at_once=True)
            room, wait = executor.get_capacity(), None
            while self._queue and len(self._running) < max(room, 1) and not self._stop:
                wait = self._find_reason_to_wait() if room else RunWait("The cluster has no worker.", None)
                if wait:
                    break
                if not self._stop:
                    self._start(executor, heapq.heappop(self._queue)[2])
            if self._options.progress:
                self._options.progress(
                    RunProgress(
                        **self._collect_progress_fields(), **_collect_wait_fields(None if self._running else wait)
                    )
                )
            if not self._running and not self._stop:
                time.sleep(_TICK_SECONDS)
            for future in futures.wait(self._running, _TICK_SECONDS, futures.FIRST_COMPLETED).done:
                self._finish(future)

    def build_outcome(self) -> RunOutcome:
        stop = self._stop if self._queue or self._later or (self._stop and self._stop.code == "void") else None
        if stop and stop.code == "budget" and (short := self.study_meter.find_shortfall()) and short.code == "budget":
            stop = RunStop(short.code, short.reason, budget_key=short.key)  # Calls under way have ended since.
        return RunOutcome(**self._collect_progress_fields(), stop=stop)

    def _skip_failing_slots(self) -> bool:
        """Withdraw a stop that single prompts may have caused, if the kind allows it. Returns whether work is left.

        The slots that failed stay open for the next run.
        """
        if self._batch.is_pilot or self._max_fruitless_stops is None:
            return False
        if self._stop is None or self._stop.code not in ("quota", "trouble"):
            return False
        untried = [entry for entry in self._queue if entry[1] not in self._failing]
        self._fruitless_stops += bool(self._queue)
        if self._fruitless_stops >= self._max_fruitless_stops and self._queue and (untried or self._later):
            return False
        self._queue, self._stop, self._consecutive_spoiled = sorted(untried), None, 0
        self._usage.forget_readings()
        return bool(self._queue)

    def _find_reason_to_wait(self) -> RunWait | None:
        """Return why the next trial cannot start yet. If waiting cannot help or is not wanted, stop the run."""
        self.study_meter.amend(self._batch.budget())
        now, probe = datetime.now(UTC), self._batch.check.arms.get(self._queue[0][2].arm)
        model = probe.model if probe else None
        short = self.study_meter.find_shortfall()
        if short:
            self._request_stop(RunStop(short.code, short.reason, budget_key=short.key))
        elif self._running and not self.study_meter.has_room_for(len(self._running) + 1, model):
            return RunWait("The budget has no room for another trial at once.", None)
        elif self._pause and self._pause.until and now < self._pause.until:
            return self._pause
        elif self._options.allow_extra_usage:
            return None  # A full window then stops nothing.
        elif wait := self._usage.find_shortage(self._piloted, len(self._running), now):
            if not self._running and self._options.on_quota == "stop":
                self._request_stop(RunStop("window", wait.reason, wait.until))
            elif not self._running and wait.until is None:
                self._pause = wait._replace(until=now + timedelta(seconds=_MAX_UNINFORMED_WAIT_SECONDS))
                self._usage.forget_readings()
            return wait
        return None

    def _start(self, executor: TrialExecutor, slot: ScheduleSlot) -> None:
        attempt, check = self._tries[slot.number] + 1, self._batch.check
        out = locate_in_progress(self._study.root, self._batch.is_pilot, format_trial_id(slot.number, attempt))
        out.mkdir(parents=True)
        seed = f"pilot-{self._study.spec.seed}" if self._batch.is_pilot else self._study.spec.seed
        amended = replace(self._study, spec=replace(self._study.spec, budget=self.study_meter.budget))
        job = TrialJob(
            amended, slot, attempt, check.arms.get(slot.arm), check.agent, seed, check.conditions, self._policy
        )
        self._running[executor.start(job, out)] = _StartedTrial(out, self._consecutive_spoiled)

    def _finish(self, future: futures.Future[TrialRecord]) -> None:
        started = self._running.pop(future)
        future.result()
        trial = self._batch.accept(started.out)
        self._count_attempt(trial)
        self._usage.record_trial(trial)
        stop = self._find_stop(trial)
        if stop:
            self._request_stop(stop, at_once=stop.code == "void")
        if trial.counts:
            self._consecutive_spoiled = self._quotas = self._fruitless_stops = 0
            return
        self._enqueue(trial.slot)
        if trial.cause not in ("interrupted", "study_budget"):
            self._failing.add(trial.slot.number)
        if trial.cause == "quota":
            self._handle_spent_quota(trial)
        elif uses_replacement(trial) and trial.cause != "worker_lost":
            self._consecutive_spoiled = max(
                self._consecutive_spoiled, started.spoiled_before + 1
            )  # Concurrent failures count once.
            if self._consecutive_spoiled >= _MAX_CONSECUTIVE_SPOILED:
                reason = f"{self._consecutive_spoiled} attempts in a row did not count. The last: {trial.detail}"
                self._request_stop(RunStop("trouble", reason, trial=trial.id))

    def _count_attempt(self, trial: TrialRecord) -> None:
        number = trial.slot.number
        self._tries[number] = max(self._tries[number], trial.attempt)
        if not trial.counts:
            self._spoiled[number] += uses_replacement(trial)
            self._uncounted[trial.cause or trial.ending] += 1
            return
        self._filled += 1
        flag = next((flag for flag in trial.marks if flag.code in VOIDING_FLAGS), None)
        if flag:
            reason = f"Trial {trial.id} is marked {flag.code}, which voids a verdict. {flag.detail}"
            self._request_stop(RunStop("void", reason, trial=trial.id), at_once=True)

    def _enqueue(self, slot: ScheduleSlot) -> None:
        """Queue a slot. Its first replacement stays with its block, and later ones go last, so that an outage does not
        exhaust a slot.
        """
        spoiled = self._spoiled[slot.number]
        if spoiled > self._study.spec.decision.replacements:
            self._exhausted += 1
        else:
            heapq.heappush(self._queue, (spoiled > 1, slot.number, slot))

    def _handle_spent_quota(self, trial: TrialRecord) -> None:
        wait = compute_quota_wait(trial)
        if self._options.on_quota == "stop":
            self._request_stop(RunStop("quota", wait.reason, wait.until, trial.id))
            return
        least = min((1 if wait.until else 60) * 2 ** min(self._quotas, 12), _MAX_UNINFORMED_WAIT_SECONDS)
        times = (wait.until, self._pause and self._pause.until, datetime.now(UTC) + timedelta(seconds=least))
        self._pause, self._quotas = wait._replace(until=max(filter(None, times))), self._quotas + 1
        self._usage.forget_readings()

    def _request_stop(self, stop: RunStop, *, at_once: bool = False) -> None:
        self._stop = stop if stop.code == "void" else self._stop or stop
        if at_once:
            self.halt.set()

    def _collect_progress_fields(self) -> dict[str, Any]:
        done, left = self._filled - self._filled_before, len(self._later) + len(self._queue) + len(self._running)
        return {
            "total": self._batch.total,
            "filled": self._filled,
            "running": len(self._running),
            "uncounted": dict(self._uncounted),
            "exhausted": self._exhausted,
            "spend": self.study_meter.spend,
            "scripted": is_scripted(self._study.spec) and not calls_real_model(self._study.spec),
            "seconds_left": left * (time.monotonic() - self._began) / done if done else None,
        }


def _collect_wait_fields(wait: RunWait | None) -> dict[str, Any]:
    return {"waiting": wait.reason, "until": wait.until} if wait else {}
