"""One metric in two arms, over the tasks that were measured in both."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from heeded.stats.bootstrap import log_ratio_of_medians
from heeded.stats.cells import Cells, Floats, Indices
from heeded.stats.columns import Columns, Metric
from heeded.stats.intervals import Estimate, differences, estimate, weights
from heeded.stats.ranks import mann_whitney
from heeded.stats.records import Effect, Interval, Method, Scope, Undefined

_ENOUGH_FOR_MEDIANS = 10
"""With fewer trials in an arm, the bootstrap of a median is too narrow on its own."""


@dataclass(frozen=True)
class Pairing:
    columns: Columns
    metric: Metric
    arms: tuple[int, int]
    """The control, then the treatment."""
    tasks: Indices
    control: Cells
    treatment: Cells
    alpha: float
    method: Method

    @classmethod
    def of(cls, columns: Columns, metric: Metric, arms: tuple[int, int], alpha: float, method: Method) -> "Pairing":
        rows = [(columns.arm == arm) & ~np.isnan(metric.compared) for arm in arms]
        control, treatment = (Cells.of_rows(columns.task[r], metric.compared[r], len(columns.tasks)) for r in rows)
        whole = cls(columns, metric, arms, np.arange(len(columns.tasks)), control, treatment, alpha, method)
        return whole.only((control.trials > 0) & (treatment.trials > 0))

    def only(self, kept: NDArray[np.bool_]) -> "Pairing":
        return replace(
            self, tasks=self.tasks[kept], control=self.control.take(kept), treatment=self.treatment.take(kept)
        )

    @property
    def strata(self) -> Indices:
        """Numbered afresh, leaving none empty."""
        strata = self.columns.stratum_of_task[self.tasks]
        numbers: Indices = np.cumsum(np.bincount(strata) > 0) - 1
        return numbers[strata]

    @property
    def differences(self) -> Floats:
        return differences(self.control, self.treatment, self.metric.type)

    @property
    def by_medians(self) -> bool:
        return self.metric.type == "amount" and len(self.tasks) == 1

    def measured_only_in(self, arm: int) -> tuple[str, ...]:
        measured = self.columns.task[(self.columns.arm == arm) & ~np.isnan(self.metric.compared)]
        return self.columns.names(np.setdiff1d(measured, self.tasks))

    def fault(self) -> tuple[Undefined, tuple[str, ...]] | None:
        """Why there is no estimate, and where."""
        columns, amount = self.columns, self.metric.type == "amount"
        if amount and (negative := np.isin(columns.arm, self.arms) & (self.metric.compared < 0)).any():
            return "negative_amount", columns.names(np.unique(columns.task[negative]))
        if not len(self.tasks):
            return "no_shared_task", ()
        if (empty := np.setdiff1d(np.arange(len(columns.strata)), columns.stratum_of_task[self.tasks])).size:
            return "empty_stratum", tuple(columns.strata[stratum] for stratum in empty)
        if self.by_medians and min(self.levels()) == 0:
            return "zero_amount", columns.names(self.tasks)
        if amount and (zero := (self.control.mean == 0) != (self.treatment.mean == 0)).any():
            return "zero_amount", columns.names(self.tasks[zero])
        if amount and not self.control.mean.any():
            return "zero_amount", columns.names(self.tasks)
        return None

    def estimate(self, scope: Scope) -> Estimate:
        if self.by_medians:
            return ratio_of_medians(*self._samples(), self.alpha, self.method)
        arms = self.control, self.treatment
        return estimate(*arms, self.metric.type, scope, strata=self.strata, alpha=self.alpha, method=self.method)

    def levels(self) -> tuple[float, float]:
        if self.by_medians:
            control, treatment = (np.median(sample) for sample in self._samples())
        elif self.metric.type == "rate":
            control, treatment = ((arm.mean * weights(self.strata)).sum() for arm in (self.control, self.treatment))
        else:
            spent = self.only(self.control.mean > 0)
            control = np.exp((np.log(spent.control.mean) * weights(spent.strata)).sum())
            treatment = control * np.exp((self.differences * weights(self.strata)).sum())
        return float(control), float(treatment)

    def effect(self, scope: Scope) -> Effect:
        scope = "fixed" if len(self.tasks) == 1 else scope
        if fault := self.fault():
            return Effect(scope=scope, tasks=len(self.tasks), undefined=fault[0], undefined_in=fault[1])
        found, (control, treatment) = self.estimate(scope), self.levels()
        return Effect(
            estimate=float(found.value),
            interval=bounded(float(found.low), float(found.high)),
            scope=scope,
            tasks=len(self.tasks),
            control=control,
            treatment=treatment,
            mann_whitney_p=mann_whitney(*self._samples()) if self.by_medians else None,
        )

    def _samples(self) -> tuple[Floats, Floats]:
        values = self.metric.compared
        rows = (self.columns.task == self.tasks[0]) & ~np.isnan(values)
        control, treatment = (np.sort(values[rows & (self.columns.arm == arm)]) for arm in self.arms)
        return control, treatment


def ratio_of_medians(control: Floats, treatment: Floats, alpha: float, method: Method = "t") -> Estimate:
    value = np.log(np.median(treatment)) - np.log(np.median(control))
    low, high = log_ratio_of_medians(control, treatment, alpha)
    found = Estimate(*np.expm1([value, min(low, value), max(high, value)]))
    if high > low and (method == "bootstrap" or min(len(control), len(treatment)) >= _ENOUGH_FOR_MEDIANS):
        return found
    before, after = (Cells.of_rows(np.zeros(len(sample), np.intp), sample, 1) for sample in (control, treatment))
    of_means = estimate(before, after, "amount", "fixed", alpha=alpha)
    return Estimate(found.value, np.minimum(found.low, of_means.low), np.maximum(found.high, of_means.high))


def bounded(low: float, high: float) -> Interval | None:
    return (low, high) if math.isfinite(high) else None
