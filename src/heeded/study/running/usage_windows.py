"""A subscription's usage windows, and whether one more trial fits in each."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from heeded.sandbox.gateway.calls import Window
from heeded.study.records import Trial

_SAME_PERIOD = timedelta(minutes=2)  # A reset that is reported as a countdown moves a little with each answer.
_BACK_TO_BACK = timedelta(seconds=30)
_MOST_SAMPLES = 1000
_ROUNDING = 1e-9


class Wait(NamedTuple):
    reason: str
    until: datetime | None
    """None if the provider did not say."""


class Usage:
    """The latest reading of each window, and how much of it each trial took."""

    def __init__(self, trials: Iterable[Trial] = ()) -> None:
        self._latest: dict[str, Window] = {}
        self._taken: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_MOST_SAMPLES))
        self._last_end: datetime | None = None
        for trial in sorted(trials, key=_end):
            self.note(trial)

    def note(self, trial: Trial) -> None:
        before = {window.name: window for window in trial.windows_first}
        # A trial's first reading already holds its first call. The trial just before it has the true start.
        if self._last_end and timedelta(seconds=-1) <= trial.began - self._last_end <= _BACK_TO_BACK:
            before |= {w.name: self._latest[w.name] for w in trial.windows_last if _alike(self._latest.get(w.name), w)}
        for window in trial.windows_last:
            first, latest = before.get(window.name), self._latest.get(window.name)
            if trial.counts and first and _alike(first, window) and first.used is not None and window.used is not None:
                self._taken[window.name].append(max(0, window.used - first.used))
            self._latest[window.name] = latest if latest and _is_ahead(latest, window) else window
        self._last_end = _end(trial)

    def expected(self) -> dict[str, float]:
        """The 90th percentile of one trial's share, by nearest rank."""
        return {name: sorted(taken)[math.ceil(0.9 * len(taken)) - 1] for name, taken in self._taken.items()}

    def forget_readings(self) -> None:
        self._latest.clear()

    def shortage(self, piloted: dict[str, float], running: int, now: datetime) -> Wait | None:
        """Trials under way keep their share reserved. Without a pilot's figure, the trials so far give one."""
        expected = self.expected() | piloted
        short = [
            Wait(_why(window, expected.get(window.name, 0)), window.resets)
            for window in self._latest.values()
            if not (window.resets and window.resets <= now)
            and not _fits(window, expected.get(window.name, 0) * (running + 1))
        ]
        return max(short, key=lambda wait: wait.until or now, default=None)


def quota_wait(trial: Trial) -> Wait:
    resets = [window.resets for window in trial.windows_last if window.spent and window.resets]
    if trial.retry_after is not None:
        resets.append(_end(trial) + timedelta(seconds=min(trial.retry_after, timedelta(days=366).total_seconds())))
    return Wait(trial.detail, max(resets, default=None))


def _fits(window: Window, needed: float) -> bool:
    return not window.spent and (window.used or 0) + needed <= 1 + _ROUNDING


def _why(window: Window, expected: float) -> str:
    if window.spent or window.used is None:
        return f"The {window.name} usage window is spent."
    return f"The {window.name} usage window is {window.used:.0%} used, and a trial may take {expected:.1%} of it."


def _alike(one: Window | None, other: Window) -> bool:
    if one is None:
        return False
    if one.resets and other.resets:
        return abs(one.resets - other.resets) <= _SAME_PERIOD
    return one.resets == other.resets


def _is_ahead(latest: Window, window: Window) -> bool:
    """A trial with a slow verifier ends with a reading that others have overtaken."""
    if not (latest.resets and window.resets):
        return False
    return (latest.used or 0) > (window.used or 0) if _alike(latest, window) else latest.resets > window.resets


def _end(trial: Trial) -> datetime:
    return trial.began + timedelta(seconds=trial.seconds or 0)
