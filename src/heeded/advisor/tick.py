"""Run one unattended round: judge each observer and consult each surface. It reads no history and starts no process."""

import os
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
from heeded.advisor.log import record_feedback, record_match
from heeded.advisor.observers import SECONDS_PER_DAY, ObserverJudgement, ObserverReport
from heeded.advisor.ranking import AddonAdvisor
from heeded.agents.environment import UserEnvironment
from heeded.document import Document, TextStyle
from heeded.store.data_folder import is_busy
from heeded.store.database import HistoryStore, open_store
from heeded.store.policy import load_policy
from heeded.store.settings import HeededSettings, get_settings_path, read_settings
from heeded.util.errors import HeededError
from heeded.util.text import pluralize, to_storable_text

T = TypeVar("T")
ObserverTickState = Literal["useful", "not_useful", "baseline", "held", "waiting", "not_judged"]

BUDGET_SECONDS = 10.0
OFF_VARIABLE = "HEEDED_TICK_OFF"
OFF_FILE = "tick.off"
JUDGE = "heeded tick"

_OUT_OF_TIME = "The time budget ran out. Run the tick again, or raise --budget."
_LOCKED = "The store is locked by another heeded. The next tick tries again."
_OBSERVER_STYLES: dict[str, TextStyle] = {"useful": "good", "not_judged": "warning"}


class ObserverTickResult(Struct, frozen=True):
    addon: str
    state: ObserverTickState
    """`held` means that a judgement is pending for the next UTC day, and `waiting` that there is no new report."""
    detail: str
    findings: int | None = None


class SurfaceTickResult(Struct, frozen=True):
    surface: str
    detail: str
    candidates: tuple[str, ...] | None = None
    """None where the consultation failed."""
    warnings: tuple[str, ...] = ()


class TickResult(Struct, frozen=True):
    summary: str
    off: bool = False
    most_feedback_a_day: float | None = None
    observers: tuple[ObserverTickResult, ...] = ()
    surfaces: tuple[SurfaceTickResult, ...] = ()
    problem: str | None = None
    """The error that stopped the whole round."""


def run_tick(data: Path, environment: UserEnvironment, now: datetime, budget: float = BUDGET_SECONDS) -> TickResult:
    """Run one round. This never raises, and returns within `budget` seconds."""
    deadline = time.monotonic() + budget
    switch = _check_kill_switch(data, environment)
    if switch:
        return TickResult(f"The tick is off, and wrote nothing. To turn it on, {switch}.", off=True)
    try:
        settings = _run_with_timeout(budget, lambda: read_settings(data))
    except Exception as error:
        return TickResult("Nothing was judged or consulted.", problem=_describe_error(error))
    if not settings.observers and not settings.surfaces:
        return TickResult(
            f"Nothing to do. Declare [observers] or [surfaces] in {to_storable_text(get_settings_path(data))}", False, 0
        )
    work, problem = _TickRound(settings, environment, now, deadline, budget), None
    try:
        _run_with_timeout(deadline - time.monotonic(), lambda: work.run(data))
    except Exception as error:
        problem = _describe_error(error)
    unreached = "The tick did not reach it."
    seen = tuple(
        work.observed.get(name) or ObserverTickResult(name, "not_judged", unreached) for name in settings.observers
    )
    asked = tuple(work.consulted.get(name) or SurfaceTickResult(name, unreached) for name in settings.surfaces)
    most = round(sum(min(1, SECONDS_PER_DAY / each.parse_cadence()) for each in settings.observers.values()), 4)
    return TickResult(_summarise_tick(seen, most), False, most, seen, asked, problem)


def _check_kill_switch(data: Path, environment: UserEnvironment) -> str | None:
    """Return how to turn the tick on again if it is switched off, or else None."""
    if environment.variables.get(OFF_VARIABLE, "") not in ("", "0"):
        return f"unset {OFF_VARIABLE}"
    return f"remove {to_storable_text(data / OFF_FILE)}" if os.path.lexists(data / OFF_FILE) else None


def _summarise_tick(seen: tuple[ObserverTickResult, ...], most: float) -> str:
    def count(*states: ObserverTickState) -> int:
        return sum(each.state in states for each in seen)

    return (
        f"Feedback recorded: {count('useful', 'not_useful')}. The declared cadences allow at most {most:.3g} a day. "
        f"Of {pluralize(len(seen), 'observer')}, {count('useful', 'not_useful', 'held')} can be judged, "
        f"{count('baseline', 'waiting')} waiting for a new report, {count('not_judged')} cannot be judged."
    )


def _run_with_timeout(seconds: float, work: Callable[[], T]) -> T:
    """Run `work` in a daemon thread and abandon it on timeout, since SQLite's waits and a stalled disk cannot be
    interrupted.
    """
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return result.result(seconds)


def _describe_error(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return _OUT_OF_TIME
    if is_busy(error):
        return _LOCKED
    return to_storable_text(str(error) if isinstance(error, HeededError) else f"{type(error).__name__}: {error}")


class _TickRound:
    """The work of one tick. Results are collected as they come, so those before the deadline survive a timeout."""

    def __init__(
        self, settings: HeededSettings, environment: UserEnvironment, now: datetime, deadline: float, budget: float
    ) -> None:
        self.observed: dict[str, ObserverTickResult] = {}
        self.consulted: dict[str, SurfaceTickResult] = {}
        self._settings, self._environment, self._now = settings, environment, now
        self._deadline, self._longest_wait = deadline, budget / 3
        self._today, self._project = int(now.timestamp() // SECONDS_PER_DAY), to_storable_text(environment.project)

    def run(self, data: Path) -> None:
        with open_store(data) as store:
            if load_policy(store).find_exclusion(self._project):
                raise HeededError("This project is excluded, so nothing was recorded. See: heeded privacy")
            store.set_busy_timeout(self._longest_wait)
            for name in self._settings.observers:
                self._check_time()
                try:
                    self.observed[name] = self._observe(store, name)
                except Exception as error:
                    self.observed[name] = ObserverTickResult(name, "not_judged", _handle_error(store, error))
            if self._settings.surfaces:
                self._consult_all(store)

    def _check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise TimeoutError

    def _observe(self, store: HistoryStore, name: str) -> ObserverTickResult:
        observer, now = self._settings.observers[name], self._now.timestamp()
        path = observers.resolve_report_path(observer, self._environment)
        if load_policy(store).find_exclusion(to_storable_text(path)):
            raise HeededError("Its report is in an excluded project. See: heeded privacy")
        report = _run_with_timeout(self._longest_wait, partial(observers.read_report, observer, path, now))
        # One transaction, so that ticks that overlap or are killed neither repeat a judgement nor lose one.
        with store.write_transaction():
            self._check_time()
            state, detail = self._judge(store, name, report)
        late = observers.describe_lateness(observer, report, now)
        return ObserverTickResult(name, state, f"{detail} {late}" if late else detail, report.count)

    def _judge(self, store: HistoryStore, name: str, report: ObserverReport) -> tuple[ObserverTickState, str]:
        earlier = observers.load_state(store, name)
        state = observers.advance_state(earlier, report, self._now.timestamp())
        result: tuple[ObserverTickState, str]
        owed = state.owed
        if owed and state.entry_day != self._today:
            self._log_judgement(store, name, owed)
            state = replace(state, owed=None, entry_day=self._today)
            result = "useful" if owed.useful else "not_useful", owed.evidence
        elif observers.is_baseline(earlier, report):
            result = "baseline", f"Its first report has {pluralize(report.count, 'finding')}. The next can be judged."
        elif owed:
            result = "held", f"{owed.evidence} It has today's entry, so this is for the next UTC day."
        else:
            result = "waiting", "No new report."
        if state != earlier:
            observers.save_state(store, name, state)
        return result

    def _log_judgement(self, store: HistoryStore, name: str, judgement: ObserverJudgement) -> None:
        """Log a judgement under a match of its own, since identical feedback on one match is recorded only once."""
        surfaces = self._settings.surfaces
        surface = next((each for each in surfaces if name in surfaces[each].addons), None)
        text = f"{name} {self._today}"
        match = record_match(store, text, self._project, surface, {name: "observer"}, "tick", self._now)
        record_feedback(store, match, name, judgement.useful, judgement.evidence, JUDGE, None, self._now, machine=True)

    def _consult_all(self, store: HistoryStore) -> None:
        advisor = AddonAdvisor(store, self._environment)
        for name, surface in self._settings.surfaces.items():
            self._check_time()
            try:
                # Only the first tick of a day is recorded, or an hourly tick would fill the log.
                record = store.get_meta(f"consulted:{name}") != self._today
                advice = advisor.ask(surface.text, surface=name, record=record, now=self._now, origin="tick")
                if record:
                    store.set_meta(f"consulted:{name}", self._today)
            except Exception as error:
                self.consulted[name] = SurfaceTickResult(name, _handle_error(store, error))
            else:
                names = tuple(each.addon for each in advice.candidates)
                self.consulted[name] = SurfaceTickResult(name, advice.summary, names, advice.warnings)


def _handle_error(store: HistoryStore, error: Exception) -> str:
    if is_busy(error):
        store.set_busy_timeout(0)  # One wait for the lock is enough.
    return _describe_error(error)


def build_tick_document(answer: TickResult) -> Document:
    document = Document()
    document.add_line((answer.summary, "strong"))
    if answer.problem:
        document.add_line((answer.problem, "warning"))
    if answer.observers:
        document.add_heading("Observers")
    width = max((len(each.addon) for each in answer.observers), default=0) + 2
    for each in answer.observers:
        state = each.state.replace("_", " ").ljust(12), _OBSERVER_STYLES.get(each.state, "")
        document.add_item(each.addon.ljust(width), state, each.detail)
    if answer.surfaces:
        document.add_heading("Surfaces")
    width = max((len(each.surface) for each in answer.surfaces), default=0) + 2
    for asked in answer.surfaces:
        document.add_item(asked.surface.ljust(width), ", ".join(asked.candidates or [asked.detail]))
        for warning in asked.warnings:
            document.add_line((warning, "warning"), indent=4)
    return document
