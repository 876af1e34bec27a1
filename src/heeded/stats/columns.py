"""A table of trials, checked and turned into arrays."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from heeded.evidence.counting import some
from heeded.evidence.errors import HeededError
from heeded.stats.cells import Floats, Indices
from heeded.stats.records import UNCOUNTED_ENDINGS, Arm, MetricType, Plan, Trials

_LARGEST = 1e100


class Metric(NamedTuple):
    name: str
    type: MetricType
    measured: Floats
    compared: Floats
    """The same, without an amount's trials that did not pass."""


class Columns:
    """Tasks, arms and strata are numbered in the order of their names."""

    def __init__(self, table: Trials, plan: Plan) -> None:
        self._table = table
        given = [table.arm, table.stratum, table.passed, table.ending, *table.metrics.values()]
        if any(column is not None and len(column) != len(table.task) for column in given):
            raise HeededError("The columns differ in length. Give every trial an entry in each.")
        if not len(table.task):
            raise HeededError("There are no trials. Give one row for each trial, with its task and arm.")
        self.tasks, self.task = _numbered(table.task)
        self.arms, self.arm = _numbered(table.arm, (plan.control, *plan.treatments) if plan.treatments else ())
        self.strata, self.stratum_of_task = self._strata(plan)
        self._counted = np.ones(len(self.task), bool)
        if table.ending is not None:
            self._counted = np.array([ending not in UNCOUNTED_ENDINGS for ending in table.ending])
        self.passed = None if table.passed is None else self._measured(table.passed)
        if self.passed is not None and not _binary(self.passed):
            raise HeededError("The column of passes holds more than 0 and 1. Name one that says pass or fail.")

    def metric(self, name: str, declared: MetricType | None) -> Metric:
        if name not in self._table.metrics:
            raise HeededError(f"There is no metric {name!r}. Choose one of: {listed(self._table.metrics)}.")
        values = self._measured(self._table.metrics[name])
        if (np.abs(values) > _LARGEST).any():
            raise HeededError(f"{name!r} holds an infinite or absurdly large value. Empty that cell or correct it.")
        metric_type: MetricType = declared or ("rate" if _binary(values) else "amount")
        if metric_type == "rate" and (outside := values[(values < 0) | (values > 1)]).size:
            raise HeededError(
                f"{name!r} holds {outside.max():g}, but a rate lies from 0 to 1. Rescale it, or treat it as an amount."
            )
        if metric_type == "amount" and self.passed is not None:
            return Metric(name, metric_type, values, np.where(self.passed == 1, values, np.nan))
        return Metric(name, metric_type, values, values)

    def summary(self, arm: int, metric: Metric, *, void: bool) -> Arm:
        rows = np.flatnonzero(self.arm == arm)
        measured, compared = (np.sort(v[~np.isnan(v)]) for v in (metric.measured[rows], metric.compared[rows]))
        endings = Counter(() if self._table.ending is None else (self._table.ending[row] for row in rows.tolist()))
        shown = len(compared) > 0 and not void
        return Arm(
            trials=len(rows),
            measured=len(measured),
            unmeasured=len(rows) - len(measured),
            failed_left_out=len(measured) - len(compared),
            passed=None if void else self.passes(arm),
            total=float(compared.sum()) if shown else None,
            mean=float(compared.mean()) if shown else None,
            endings=dict(sorted((ending, count) for ending, count in endings.items() if ending)),
        )

    def passes(self, arm: int) -> int | None:
        return None if self.passed is None else int((self.passed[self.arm == arm] == 1).sum())

    def per_success(self, arm: int, metric: Metric) -> float | None:
        if self.passed is None:
            return None
        rows = (self.arm == arm) & ~np.isnan(metric.measured) & ~np.isnan(self.passed)
        passes = self.passed[rows].sum()
        return float(np.sort(metric.measured[rows]).sum() / passes) if passes else None

    def names(self, tasks: Indices) -> tuple[str, ...]:
        return tuple(self.tasks[task] for task in tasks.tolist())

    def _measured(self, values: Sequence[float]) -> Floats:
        return np.where(self._counted, np.asarray(values, float), np.nan)

    def _strata(self, plan: Plan) -> tuple[list[str], Indices]:
        of_task = np.zeros(len(self.tasks), np.intp)
        if self._table.stratum is None:
            if plan.strata:
                raise HeededError(f"The plan has the strata {listed(plan.strata)}. Give each trial its stratum.")
            return [], of_task
        names, of_row = _numbered(self._table.stratum, plan.strata)
        of_task[self.task] = of_row
        if (split := self.task[of_task[self.task] != of_row]).size:
            raise HeededError(
                f"Task {self.tasks[split.min()]!r} is in more than one stratum. "
                "Put it in one, or give each stratum's task a name of its own."
            )
        return names, of_task


def listed(names: Iterable[str], most: int = 8) -> str:
    return some([repr(name) for name in names], most)


def _numbered(column: Sequence[str], expected: Iterable[str] = ()) -> tuple[list[str], Indices]:
    names = sorted({*column, *expected})
    number = {name: index for index, name in enumerate(names)}
    return names, np.fromiter(map(number.__getitem__, column), np.intp, len(column))


def _binary(values: Floats) -> bool:
    return bool(((values == 0) | (values == 1) | np.isnan(values)).all())
