"""Validates a table of trials, turns it into arrays, and summarises the trials of each task in an arm."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from heeded.stats.records import UNCOUNTED_ENDINGS, AnalysisPlan, ArmStatistics, MetricType, TrialData
from heeded.util.errors import HeededError
from heeded.util.text import abbreviate_list

FloatArray = NDArray[np.float64]
IndexArray = NDArray[np.intp]


class TaskSummaries(NamedTuple):
    """A summary of each task's trials in one arm, as arrays of one shape.

    The last axis is the task, and any earlier axes index datasets.
    """

    trials: FloatArray
    mean: FloatArray
    variance: FloatArray
    """The variance between repeats, or 0 for a single trial."""
    log_variance: FloatArray
    """The variance of the logarithms. Only amounts use it, and it is 0 if a trial has no logarithm."""

    @classmethod
    def from_passes(cls, passes: ArrayLike, trials: ArrayLike) -> Self:
        hits, count = np.asarray(passes, float), np.asarray(trials, float)
        mean = hits / count
        variance = hits * (1 - mean) / np.maximum(count - 1, 1)
        # Broadcast last, so that a simulation with one count does not fill arrays with it.
        return cls(np.broadcast_to(count, mean.shape), mean, variance, np.broadcast_to(0.0, mean.shape))

    @classmethod
    def from_scores(cls, values: FloatArray) -> Self:
        """Summarise values from 0 to 1 whose last axis is the repeat."""
        mean, ddof = values.mean(-1), int(values.shape[-1] > 1)
        return cls(np.full_like(mean, values.shape[-1]), mean, values.var(-1, ddof=ddof), np.zeros_like(mean))

    @classmethod
    def from_amounts(cls, values: FloatArray) -> Self:
        """Summarise positive values whose last axis is the repeat."""
        mean, ddof = values.mean(-1), int(values.shape[-1] > 1)
        count = np.full_like(mean, values.shape[-1])
        return cls(count, mean, values.var(-1, ddof=ddof), np.log(values).var(-1, ddof=ddof))

    @classmethod
    def from_rows(cls, task: IndexArray, values: FloatArray, tasks: int) -> Self:
        order = np.argsort(values)  # Sums in a fixed order, so that row order cannot move the last digit.
        task, values = task[order], values[order]
        count = np.bincount(task, minlength=tasks).astype(float)

        def moments(numbers: FloatArray) -> tuple[FloatArray, FloatArray]:
            mean = np.bincount(task, numbers, tasks) / np.maximum(count, 1)
            variance = np.bincount(task, (numbers - mean[task]) ** 2, tasks) / np.maximum(count - 1, 1)
            return mean, np.where(variance > (1e-12 * mean) ** 2, variance, 0.0)

        _, log_variance = moments(np.log(np.where(values > 0, values, np.nan)))
        return cls(count, *moments(values), log_variance)

    def take(self, tasks: IndexArray | NDArray[np.bool_]) -> "TaskSummaries":
        return TaskSummaries(*(column[..., tasks] for column in self))


def sum_by_stratum(values: FloatArray, strata: IndexArray) -> FloatArray:
    sizes = np.bincount(strata)
    if len(sizes) == 1:
        total: FloatArray = values.sum(-1, keepdims=True)
        return total
    return np.add.reduceat(values[..., np.argsort(strata, kind="stable")], np.cumsum(sizes) - sizes, -1)


def subtract_stratum_means(values: FloatArray, strata: IndexArray) -> FloatArray:
    residuals: FloatArray = values - (sum_by_stratum(values, strata) / np.bincount(strata))[..., strata]
    return residuals


_LARGEST = 1e100


class MetricColumn(NamedTuple):
    name: str
    type: MetricType
    measured: FloatArray
    compared: FloatArray
    """Like `measured`, but for an amount it leaves out the trials that did not pass."""


class TrialArrays:
    """A validated table of trials, as arrays. Tasks, arms and strata are numbered in the order of their names."""

    def __init__(self, table: TrialData, plan: AnalysisPlan) -> None:
        self._table = table
        given = [table.arm, table.stratum, table.passed, table.ending, *table.metrics.values()]
        if any(column is not None and len(column) != len(table.task) for column in given):
            raise HeededError("The columns differ in length. Give every trial an entry in each.")
        if not len(table.task):
            raise HeededError("There are no trials. Give one row for each trial, with its task and arm.")
        self.tasks, self.task = _number_names(table.task)
        self.arms, self.arm = _number_names(table.arm, (plan.control, *plan.treatments) if plan.treatments else ())
        self.strata, self.stratum_of_task = self._number_strata(plan)
        self._counted = np.ones(len(self.task), bool)
        if table.ending is not None:
            self._counted = np.array([ending not in UNCOUNTED_ENDINGS for ending in table.ending])
        self.passed = None if table.passed is None else self._mask_uncounted(table.passed)
        if self.passed is not None and not _is_binary(self.passed):
            raise HeededError("The column of passes holds more than 0 and 1. Name one that says pass or fail.")

    def read_metric(self, name: str, declared: MetricType | None) -> MetricColumn:
        if name not in self._table.metrics:
            raise HeededError(f"There is no metric {name!r}. Choose one of: {quote_names(self._table.metrics)}.")
        values = self._mask_uncounted(self._table.metrics[name])
        if (np.abs(values) > _LARGEST).any():
            raise HeededError(f"{name!r} holds an infinite or absurdly large value. Empty that cell or correct it.")
        metric_type: MetricType = declared or ("rate" if _is_binary(values) else "amount")
        if metric_type == "rate" and (outside := values[(values < 0) | (values > 1)]).size:
            raise HeededError(
                f"{name!r} holds {outside.max():g}, but a rate lies from 0 to 1. Rescale it, or treat it as an amount."
            )
        if metric_type == "amount" and self.passed is not None:
            return MetricColumn(name, metric_type, values, np.where(self.passed == 1, values, np.nan))
        return MetricColumn(name, metric_type, values, values)

    def summarize_arm(self, arm: int, metric: MetricColumn, *, void: bool) -> ArmStatistics:
        rows = np.flatnonzero(self.arm == arm)
        measured, compared = (np.sort(v[~np.isnan(v)]) for v in (metric.measured[rows], metric.compared[rows]))
        endings = Counter(() if self._table.ending is None else (self._table.ending[row] for row in rows.tolist()))
        shown = len(compared) > 0 and not void
        return ArmStatistics(
            trials=len(rows),
            measured=len(measured),
            unmeasured=len(rows) - len(measured),
            failed_left_out=len(measured) - len(compared),
            passed=None if void else self.count_passes(arm),
            total=float(compared.sum()) if shown else None,
            mean=float(compared.mean()) if shown else None,
            endings=dict(sorted((ending, count) for ending, count in endings.items() if ending)),
        )

    def count_passes(self, arm: int) -> int | None:
        return None if self.passed is None else int((self.passed[self.arm == arm] == 1).sum())

    def compute_cost_per_success(self, arm: int, metric: MetricColumn) -> float | None:
        if self.passed is None:
            return None
        rows = (self.arm == arm) & ~np.isnan(metric.measured) & ~np.isnan(self.passed)
        passes = self.passed[rows].sum()
        return float(np.sort(metric.measured[rows]).sum() / passes) if passes else None

    def get_task_names(self, tasks: IndexArray) -> tuple[str, ...]:
        return tuple(self.tasks[task] for task in tasks.tolist())

    def _mask_uncounted(self, values: Sequence[float]) -> FloatArray:
        return np.where(self._counted, np.asarray(values, float), np.nan)

    def _number_strata(self, plan: AnalysisPlan) -> tuple[list[str], IndexArray]:
        of_task = np.zeros(len(self.tasks), np.intp)
        if self._table.stratum is None:
            if plan.strata:
                raise HeededError(f"The plan has the strata {quote_names(plan.strata)}. Give each trial its stratum.")
            return [], of_task
        names, of_row = _number_names(self._table.stratum, plan.strata)
        of_task[self.task] = of_row
        split = self.task[of_task[self.task] != of_row]
        if split.size:
            raise HeededError(
                f"Task {self.tasks[split.min()]!r} is in more than one stratum. "
                "Put it in one, or give each stratum's task a name of its own."
            )
        return names, of_task


def quote_names(names: Iterable[str], limit: int = 8) -> str:
    return abbreviate_list([repr(name) for name in names], limit)


def _number_names(column: Sequence[str], expected: Iterable[str] = ()) -> tuple[list[str], IndexArray]:
    names = sorted({*column, *expected})
    number = {name: index for index, name in enumerate(names)}
    return names, np.fromiter(map(number.__getitem__, column), np.intp, len(column))


def _is_binary(values: FloatArray) -> bool:
    return bool(((values == 0) | (values == 1) | np.isnan(values)).all())
