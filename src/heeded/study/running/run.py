"""Playing a schedule: what starts when, what is played again, and when to wait or stop."""

import heapq
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from msgspec import Struct
from msgspec.structs import replace

from heeded.evidence.errors import Refusal
from heeded.evidence.prerequisites import require_extra
from heeded.study import folder
from heeded.study.ledger import lifecycle
from heeded.study.ledger.dataset import uses_replacement
from heeded.study.ledger.known_folders import remember
from heeded.study.ledger.trial_folders import pilot_trials, trial_folder
from heeded.study.plan.spec import Budget
from heeded.study.plan.study import Slot, Study
from heeded.study.records import VOIDING, Check, Trial, trial_id
from heeded.study.report import publishing
from heeded.study.report.limits import is_scripted
from heeded.study.running.study_meter import Spend, StudyPurse
from heeded.study.running.usage_windows import Usage, Wait, quota_wait
from heeded.study.trial.launching import require_keys
from heeded.study.trial.playing import Job, play, unfinished
from heeded.study.trigger_runs import refuse_trigger_run
from heeded.study.workspace.runtime import Rig, open_rig

OnQuota = Literal["stop", "wait"]
StopCode = Literal["interrupted", "budget", "budget_unknown", "quota", "window", "trouble", "void"]

_TICK_SECONDS = 0.1
_MOST_TROUBLES = 4
_LONGEST_BLIND_WAIT = 1800


class Stop(Struct, frozen=True):
    code: StopCode
    reason: str
    until: datetime | None = None
    trial: str | None = None
    budget_key: str | None = None


class Progress(Struct, frozen=True, kw_only=True):
    """Holds no result, so that watching a run cannot sway the choice to go on."""

    total: int
    filled: int
    running: int
    uncounted: dict[str, int]
    """Attempts that the environment spoiled, by cause."""
    exhausted: int
    spend: Spend
    scripted: bool
    """Then the spend's dollars are only what a real model would have cost."""
    seconds_left: float | None
    waiting: str | None = None
    until: datetime | None = None


class Outcome(Progress, frozen=True, kw_only=True):
    stop: Stop | None
    """None if no slot is left to play."""


class Options(NamedTuple):
    jobs: int | None = None
    """By default one, or each thread of the cluster."""
    cluster: str | None = None
    on_quota: OnQuota = "stop"
    progress: Callable[[Progress], object] | None = None
    stop: threading.Event | None = None
    forget_usage: bool = False


class Book(NamedTuple):
    """What a study and its pilot do differently."""

    is_pilot: bool
    check: Check
    total: int
    slots: Sequence[Slot]
    """Those that are open."""
    attempts: Sequence[Trial]
    exhausted: int
    accept: Callable[[Path], Trial]
    budget: Callable[[], Budget]


class Player(Protocol):
    def room(self) -> int:
        """How many trials can be under way at once."""

    def start(self, job: Job, out: Path) -> futures.Future[Trial]: ...


def run_study(
    study: Study,
    variables: Mapping[str, str],
    *,
    jobs: int | None = None,
    cluster: str | None = None,
    on_quota: OnQuota = "stop",
    progress: Callable[[Progress], object] | None = None,
    stop: threading.Event | None = None,
    forget_usage: bool = False,
) -> Outcome:
    refuse_trigger_run(study.root, study.spec)
    options = Options(jobs, cluster, on_quota, progress, stop, forget_usage)
    rig = open_rig(study, variables) if cluster is None else None
    with _published(study.root, variables), lifecycle.open_run(study, rig.pin if rig else None) as run:
        plan, data = run.registration, run.dataset
        attempts = [*data.attempts, *recover(study, data.open_slots, run.accept, is_pilot=False)]
        book = Book(
            is_pilot=False,
            check=plan.check,
            total=len(plan.schedule),
            slots=data.open_slots,
            attempts=attempts,
            exhausted=len(data.exhausted),
            accept=run.accept,
            budget=lambda: run.budget,
        )
        outcome = play_book(study, rig, book, options)
        if outcome.stop is None or outcome.filled + outcome.exhausted == outcome.total:
            run.seal()
    return outcome


@contextmanager
def _published(root: Path, variables: Mapping[str, str]) -> Iterator[None]:
    remember(root, variables)
    try:
        yield
    except Refusal:
        publishing.publish(root, variables)  # A changed plan has just invalidated it, which withdraws its verdict.
        raise
    publishing.publish(root, variables)


def under_way(root: Path, is_pilot: bool, id: str = "") -> Path:
    return root / folder.UNDER_WAY / f"{'pilot-' * is_pilot}{id}"


def recover(study: Study, slots: Sequence[Slot], accept: Callable[[Path], Trial], *, is_pilot: bool) -> list[Trial]:
    """After `kill -9`, an attempt with its record is accepted as it is, and any other as interrupted."""
    by_number, found = {slot.number: slot for slot in slots}, []
    for out in sorted((study.root / folder.UNDER_WAY).glob("*/")):
        named = re.fullmatch(rf"{'pilot-' * is_pilot}(\d+)-(\d+)", out.name)
        if named and (slot := by_number.get(int(named[1]))):
            if not (out / folder.TRIAL).exists():
                unfinished(Job(study, slot, int(named[2])), out, "interrupted")
            found.append(accept(out))
    return found


def play_book(study: Study, rig: Rig | None, book: Book, options: Options) -> Outcome:
    """Without a rig, on the cluster that the options name."""
    loop = _Loop(study, book, options)
    if loop.has_work():
        with _player(study, rig, options, loop) as player:
            try:
                loop.play(player)
            finally:
                loop.halt.set()
    return loop.outcome()


def _player(study: Study, rig: Rig | None, options: Options, loop: "_Loop") -> AbstractContextManager[Player]:
    if rig:
        require_keys(study, rig.variables)
        return _here(rig, loop.purse, loop.halt, options.jobs or 1)
    require_extra("cluster", "--cluster")
    from heeded.study.cluster.client import open_cluster

    return open_cluster(options.cluster or "", study, loop.purse, loop.halt, options.jobs)


@contextmanager
def _here(rig: Rig, purse: StudyPurse, halt: threading.Event, jobs: int) -> Iterator[Player]:
    class Threads:
        def room(self) -> int:
            return jobs

        def start(self, job: Job, out: Path) -> futures.Future[Trial]:
            return pool.submit(play, job, rig, out, purse, halt)

    with futures.ThreadPoolExecutor(jobs) as pool:
        yield Threads()


class _Started(NamedTuple):
    out: Path
    troubles: int


class _Loop:
    """Keeps numbers and no trial, so its memory does not grow with the study."""

    def __init__(self, study: Study, book: Book, options: Options) -> None:
        self._study, self._book, self._options = study, book, options
        pilot = pilot_trials(study.root)
        paid = pilot if book.is_pilot else book.attempts
        logs = (trial_folder(study.root, trial.id, book.is_pilot) / folder.GATEWAY_LOG for trial in paid)
        self.purse, self.halt = StudyPurse(book.budget(), study.spec.prices, logs), threading.Event()
        self._piloted, self._usage = Usage(pilot).expected(), Usage([*pilot, *book.attempts])
        if options.forget_usage or any(trial.cause == "quota" for trial in [*pilot, *book.attempts][-1:]):
            self._usage.forget_readings()  # A refused call is free, and the user may have bought more.
        self._tries, self._spoiled = Counter[int](), Counter[int]()
        self._uncounted = Counter[str]()
        self._stop: Stop | None = None
        self._pause: Wait | None = None
        self._running: dict[futures.Future[Trial], _Started] = {}
        self._troubles = self._quotas = 0
        self._queue: list[tuple[bool, int, Slot]] = []
        self._filled, self._exhausted = 0, book.exhausted
        for trial in book.attempts:
            self._count(trial)
        filled = {trial.slot.number for trial in book.attempts if trial.counts}
        for slot in book.slots:
            if slot.number not in filled:
                self._enqueue(slot)
        self._filled = self._filled_before = len(filled)
        self._began = time.monotonic()

    def has_work(self) -> bool:
        return bool(self._running or (self._queue and not self._stop))

    def play(self, player: Player) -> None:
        while self.has_work():
            if self._options.stop and self._options.stop.is_set():
                self._end(Stop("interrupted", "Interrupted."), at_once=True)
            room, wait = player.room(), None
            while self._queue and len(self._running) < max(room, 1) and not self._stop:
                if wait := self._obstacle() if room else Wait("The cluster has no worker.", None):
                    break
                if not self._stop:
                    self._start(player, heapq.heappop(self._queue)[2])
            if self._options.progress:
                self._options.progress(Progress(**self._figures(), **_waiting(None if self._running else wait)))
            if not self._running and not self._stop:
                time.sleep(_TICK_SECONDS)
            for future in futures.wait(self._running, _TICK_SECONDS, futures.FIRST_COMPLETED).done:
                self._finish(future)

    def outcome(self) -> Outcome:
        stop = self._stop if self._queue or (self._stop and self._stop.code == "void") else None
        return Outcome(**self._figures(), stop=stop)

    def _obstacle(self) -> Wait | None:
        """What keeps the next trial from starting. If waiting cannot help, or is not wanted, the run ends."""
        self.purse.budget, now = self._book.budget(), datetime.now(UTC)
        if short := self.purse.shortfall():
            self._end(Stop("budget_unknown" if short.is_unknown else "budget", short.reason, budget_key=short.key))
        elif self._pause and self._pause.until and now < self._pause.until:
            return self._pause
        elif wait := self._usage.shortage(self._piloted, len(self._running), now):
            if not self._running and self._options.on_quota == "stop":
                self._end(Stop("window", wait.reason, wait.until))
            elif not self._running and wait.until is None:
                self._pause = wait._replace(until=now + timedelta(seconds=_LONGEST_BLIND_WAIT))
                self._usage.forget_readings()
            return wait
        return None

    def _start(self, player: Player, slot: Slot) -> None:
        attempt, check = self._tries[slot.number] + 1, self._book.check
        out = under_way(self._study.root, self._book.is_pilot, trial_id(slot.number, attempt))
        out.mkdir(parents=True)
        seed = f"pilot-{self._study.spec.seed}" if self._book.is_pilot else self._study.spec.seed
        amended = replace(self._study, spec=replace(self._study.spec, budget=self.purse.budget))
        job = Job(amended, slot, attempt, check.arms.get(slot.arm), check.agent, seed)
        self._running[player.start(job, out)] = _Started(out, self._troubles)

    def _finish(self, future: futures.Future[Trial]) -> None:
        started = self._running.pop(future)
        future.result()
        trial = self._book.accept(started.out)
        self._count(trial)
        self._usage.note(trial)
        if trial.counts:
            self._troubles = self._quotas = 0
            return
        self._enqueue(trial.slot)
        if trial.cause == "quota":
            self._meet_quota(trial)
        elif uses_replacement(trial) and trial.cause != "worker_lost":
            self._troubles = max(self._troubles, started.troubles + 1)  # Trials that failed side by side are one.
            if self._troubles >= _MOST_TROUBLES:
                reason = f"{self._troubles} attempts in a row did not count. The last: {trial.detail}"
                self._end(Stop("trouble", reason, trial=trial.id))

    def _count(self, trial: Trial) -> None:
        number = trial.slot.number
        self._tries[number] = max(self._tries[number], trial.attempt)
        if not trial.counts:
            self._spoiled[number] += uses_replacement(trial)
            self._uncounted[trial.cause or trial.ending] += 1
            return
        self._filled += 1
        if mark := next((mark for mark in trial.marks if mark.code in VOIDING), None):
            reason = f"Trial {trial.id} is marked {mark.code}, which voids a verdict. {mark.detail}"
            self._end(Stop("void", reason, trial=trial.id), at_once=True)

    def _enqueue(self, slot: Slot) -> None:
        """A replacement stays with its block. One that fails too goes last, so that an outage uses up no slot."""
        spoiled = self._spoiled[slot.number]
        if spoiled > self._study.spec.decision.replacements:
            self._exhausted += 1
        else:
            heapq.heappush(self._queue, (spoiled > 1, slot.number, slot))

    def _meet_quota(self, trial: Trial) -> None:
        wait = quota_wait(trial)
        if self._options.on_quota == "stop":
            self._end(Stop("quota", wait.reason, wait.until, trial.id))
            return
        least = min((1 if wait.until else 60) * 2 ** min(self._quotas, 12), _LONGEST_BLIND_WAIT)
        times = (wait.until, self._pause and self._pause.until, datetime.now(UTC) + timedelta(seconds=least))
        self._pause, self._quotas = wait._replace(until=max(filter(None, times))), self._quotas + 1
        self._usage.forget_readings()

    def _end(self, stop: Stop, *, at_once: bool = False) -> None:
        self._stop = stop if stop.code == "void" else self._stop or stop
        if at_once:
            self.halt.set()

    def _figures(self) -> dict[str, Any]:
        done, left = self._filled - self._filled_before, len(self._queue) + len(self._running)
        return {
            "total": self._book.total,
            "filled": self._filled,
            "running": len(self._running),
            "uncounted": dict(self._uncounted),
            "exhausted": self._exhausted,
            "spend": self.purse.spend,
            "scripted": is_scripted(self._study.spec),
            "seconds_left": left * (time.monotonic() - self._began) / done if done else None,
        }


def _waiting(wait: Wait | None) -> dict[str, Any]:
    return {"waiting": wait.reason, "until": wait.until} if wait else {}
