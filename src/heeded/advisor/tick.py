"""The unattended round: judge each observer, and consult each surface. It reads no history and starts nothing."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from heeded.advisor import observers
from heeded.advisor.asking import Advisor
from heeded.advisor.log_writing import record_match, record_outcome
from heeded.advisor.observers import DAY, Judgement, Report
from heeded.agents.environment import Environment
from heeded.evidence.counting import counted
from heeded.evidence.errors import HeededError
from heeded.evidence.text import storable
from heeded.store.database import Store, open_store
from heeded.store.policy import policy_of
from heeded.store.settings import Settings, read_settings, settings_path

T = TypeVar("T")
State = Literal["useful", "not_useful", "baseline", "held", "waiting", "not_judged"]

BUDGET_SECONDS = 10.0
OFF_VARIABLE = "HEEDED_TICK_OFF"
OFF_FILE = "tick.off"
JUDGE = "heeded tick"

_OUT_OF_TIME = "The time budget ran out. Run the tick again, or raise --budget."
_LOCKED = "The store is locked by another heeded. The next tick tries again."


class Observed(Struct, frozen=True):
    addon: str
    state: State
    """`held` has a judgement for the next UTC day, and `waiting` has no new report."""
    detail: str
    findings: int | None = None


class Consulted(Struct, frozen=True):
    surface: str
    detail: str
    candidates: tuple[str, ...] | None = None
    """None where the consultation failed."""
    warnings: tuple[str, ...] = ()


class Tick(Struct, frozen=True):
    summary: str
    off: bool = False
    most_feedback_a_day: float | None = None
    observers: tuple[Observed, ...] = ()
    surfaces: tuple[Consulted, ...] = ()
    problem: str | None = None
    """What stopped the whole round."""


def tick(data: Path, environment: Environment, now: datetime, budget: float = BUDGET_SECONDS) -> Tick:
    """Never raises, and returns within the budget."""
    deadline = time.monotonic() + budget
    if switch := _kill_switch(data, environment):
        return Tick(f"The tick is off, and wrote nothing. To turn it on, {switch}.", off=True)
    try:
        settings = _within(budget, lambda: read_settings(data))
    except Exception as error:
        return Tick("Nothing was judged or consulted.", problem=_cause(error))
    if not settings.observers and not settings.surfaces:
        return Tick(f"Nothing to do. Declare [observers] or [surfaces] in {storable(settings_path(data))}", False, 0)
    work, problem = _Round(settings, environment, now, deadline, budget), None
    try:
        _within(deadline - time.monotonic(), lambda: work.run(data))
    except Exception as error:
        problem = _cause(error)
    unreached = "The tick did not reach it."
    seen = tuple(work.observed.get(name) or Observed(name, "not_judged", unreached) for name in settings.observers)
    asked = tuple(work.consulted.get(name) or Consulted(name, unreached) for name in settings.surfaces)
    most = round(sum(min(1, DAY / each.period_seconds()) for each in settings.observers.values()), 4)
    return Tick(_summary(seen, most), False, most, seen, asked, problem)


def _kill_switch(data: Path, environment: Environment) -> str | None:
    if environment.variables.get(OFF_VARIABLE, "") not in ("", "0"):
        return f"unset {OFF_VARIABLE}"
    return f"remove {storable(data / OFF_FILE)}" if os.path.lexists(data / OFF_FILE) else None


def _summary(seen: tuple[Observed, ...], most: float) -> str:
    def count(*states: State) -> int:
        return sum(each.state in states for each in seen)

    return (
        f"Feedback recorded: {count('useful', 'not_useful')}. The declared cadences allow at most {most:.3g} a day. "
        f"Of {counted(len(seen), 'observer')}, {count('useful', 'not_useful', 'held')} can be judged, "
        f"{count('baseline', 'waiting')} waiting for a new report, {count('not_judged')} cannot be judged."
    )


def _within(seconds: float, work: Callable[[], T]) -> T:
    """Neither SQLite's waits nor a stalled disk can be interrupted, so late work is left to a daemon thread."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return result.result(seconds)


def _is_locked(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return _OUT_OF_TIME
    if _is_locked(error):
        return _LOCKED
    return storable(str(error) if isinstance(error, HeededError) else f"{type(error).__name__}: {error}")


class _Round:
    """Results are kept as they come, so that those before the deadline are not lost with the rest."""

    def __init__(
        self, settings: Settings, environment: Environment, now: datetime, deadline: float, budget: float
    ) -> None:
        self.observed: dict[str, Observed] = {}
        self.consulted: dict[str, Consulted] = {}
        self._settings, self._environment, self._now = settings, environment, now
        self._deadline, self._longest_wait = deadline, budget / 3
        self._today, self._project = int(now.timestamp() // DAY), storable(environment.project)

    def run(self, data: Path) -> None:
        with open_store(data) as store:
            if policy_of(store).rule_for(self._project):
                raise HeededError("This project is excluded, so nothing was recorded. See: heeded privacy")
            store.db.execute(f"PRAGMA busy_timeout = {int(self._longest_wait * 1000)}")
            for name in self._settings.observers:
                self._check_time()
                try:
                    self.observed[name] = self._observe(store, name)
                except Exception as error:
                    self.observed[name] = Observed(name, "not_judged", _failed(store, error))
            if self._settings.surfaces:
                self._consult_all(store)

    def _check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise TimeoutError

    def _observe(self, store: Store, name: str) -> Observed:
        observer, now = self._settings.observers[name], self._now.timestamp()
        path = observers.report_path(observer, self._environment)
        if policy_of(store).rule_for(storable(path)):
            raise HeededError("Its report is in an excluded project. See: heeded privacy")
        report = _within(self._longest_wait, partial(observers.read_report, observer, path, now))
        # One transaction, so that ticks that overlap or are killed neither repeat a judgement nor lose one.
        with store.writing():
            self._check_time()
            state, detail = self._judge(store, name, report)
        late = observers.lateness(observer, report, now)
        return Observed(name, state, f"{detail} {late}" if late else detail, report.count)

    def _judge(self, store: Store, name: str, report: Report) -> tuple[State, str]:
        earlier = observers.state_of(store, name)
        kept = observers.after_report(earlier, report, self._now.timestamp())
        result: tuple[State, str]
        if (owed := kept.owed) and kept.entry_day != self._today:
            self._enter(store, name, owed)
            kept = replace(kept, owed=None, entry_day=self._today)
            result = "useful" if owed.useful else "not_useful", owed.evidence
        elif observers.is_baseline(earlier, report):
            result = "baseline", f"Its first report has {counted(report.count, 'finding')}. The next can be judged."
        elif owed:
            result = "held", f"{owed.evidence} It has today's entry, so this is for the next UTC day."
        else:
            result = "waiting", "No new report."
        if kept != earlier:
            observers.save_state(store, name, kept)
        return result

    def _enter(self, store: Store, name: str, judgement: Judgement) -> None:
        """Each entry has a match of its own, since the same feedback on one match is entered once."""
        surfaces = self._settings.surfaces
        surface = next((each for each in surfaces if name in surfaces[each].addons), None)
        text = f"{name} {self._today}"
        match = record_match(store, text, self._project, surface, {name: "observer"}, "tick", self._now)
        record_outcome(store, match, name, judgement.useful, judgement.evidence, JUDGE, None, self._now, machine=True)

    def _consult_all(self, store: Store) -> None:
        advisor = Advisor(store, self._environment)
        for name, surface in self._settings.surfaces.items():
            self._check_time()
            try:
                # Only the first tick of a day is recorded, or an hourly tick would fill the log.
                record = store.meta(f"consulted:{name}") != self._today
                advice = advisor.ask(surface.text, surface=name, record=record, now=self._now, origin="tick")
                if record:
                    store.set_meta(f"consulted:{name}", self._today)
            except Exception as error:
                self.consulted[name] = Consulted(name, _failed(store, error))
            else:
                names = tuple(each.addon for each in advice.candidates)
                self.consulted[name] = Consulted(name, advice.summary, names, advice.warnings)


def _failed(store: Store, error: Exception) -> str:
    if _is_locked(error):
        store.db.execute("PRAGMA busy_timeout = 0")  # One wait for the lock is enough.
    return _cause(error)
