"""Compares one metric between two arms over the tasks measured in both, and bounds what the missing trials could
change.
"""

import copy
import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from heeded.stats.intervals import (
    IntervalEstimate,
    compute_differences,
    compute_task_weights,
    decide_planned_verdict,
    estimate_effect,
    excludes_zero,
)
from heeded.stats.numerics import bootstrap_log_median_ratio, compute_mann_whitney_p
from heeded.stats.records import (
    MISSING_AMOUNT_FACTOR,
    AnalysisPlan,
    ConfidenceInterval,
    EffectEstimate,
    InferenceScope,
    IntervalMethod,
    MissingBounds,
    UndefinedReason,
)
from heeded.stats.tables import FloatArray, IndexArray, MetricColumn, TaskSummaries, TrialArrays

_ENOUGH_FOR_MEDIANS = 10
"""With fewer trials in an arm, the bootstrap of a median is too narrow on its own."""


@dataclass(frozen=True)
class PairedArms:
    """One metric in two arms, over the tasks that were measured in both."""

    columns: TrialArrays
    metric: MetricColumn
    arms: tuple[int, int]
    """The control, then the treatment."""
    tasks: IndexArray
    control: TaskSummaries
    treatment: TaskSummaries
    alpha: float
    method: IntervalMethod

    @classmethod
    def from_columns(
        cls, columns: TrialArrays, metric: MetricColumn, arms: tuple[int, int], alpha: float, method: IntervalMethod
    ) -> "PairedArms":
        rows = [(columns.arm == arm) & ~np.isnan(metric.compared) for arm in arms]
        control, treatment = (
            TaskSummaries.from_rows(columns.task[r], metric.compared[r], len(columns.tasks)) for r in rows
        )
        whole = cls(columns, metric, arms, np.arange(len(columns.tasks)), control, treatment, alpha, method)
        return whole.select_tasks((control.trials > 0) & (treatment.trials > 0))

    def select_tasks(self, kept: NDArray[np.bool_]) -> "PairedArms":
        return replace(
            self, tasks=self.tasks[kept], control=self.control.take(kept), treatment=self.treatment.take(kept)
        )

    @property
    def strata(self) -> IndexArray:
        """Each task's stratum, renumbered so that none is empty."""
        strata = self.columns.stratum_of_task[self.tasks]
        numbers: IndexArray = np.cumsum(np.bincount(strata) > 0) - 1
        return numbers[strata]

    @property
    def differences(self) -> FloatArray:
        return compute_differences(self.control, self.treatment, self.metric.type)

    @property
    def uses_medians(self) -> bool:
        return self.metric.type == "amount" and len(self.tasks) == 1

    def find_unpaired_tasks(self, arm: int) -> tuple[str, ...]:
        measured = self.columns.task[(self.columns.arm == arm) & ~np.isnan(self.metric.compared)]
        return self.columns.get_task_names(np.setdiff1d(measured, self.tasks))

    def explain_undefined(self) -> tuple[UndefinedReason, tuple[str, ...]] | None:
        """Return why there is no estimate and the tasks or strata that cause it, or None if there is one."""
        columns, amount = self.columns, self.metric.type == "amount"
        if amount and (negative := np.isin(columns.arm, self.arms) & (self.metric.compared < 0)).any():
            return "negative_amount", columns.get_task_names(np.unique(columns.task[negative]))
        if not len(self.tasks):
            return "no_shared_task", ()
        empty = np.setdiff1d(np.arange(len(columns.strata)), columns.stratum_of_task[self.tasks])
        if empty.size:
            return "empty_stratum", tuple(columns.strata[stratum] for stratum in empty)
        if self.uses_medians and min(self.compute_levels()) == 0:
            return "zero_amount", columns.get_task_names(self.tasks)
        if amount and (zero := (self.control.mean == 0) != (self.treatment.mean == 0)).any():
            return "zero_amount", columns.get_task_names(self.tasks[zero])
        if amount and not self.control.mean.any():
            return "zero_amount", columns.get_task_names(self.tasks)
        return None

    def estimate(self, scope: InferenceScope) -> IntervalEstimate:
        if self.uses_medians:
            return estimate_median_ratio(*self._get_samples(), self.alpha, self.method)
        arms = self.control, self.treatment
        return estimate_effect(*arms, self.metric.type, scope, strata=self.strata, alpha=self.alpha, method=self.method)

    def compute_levels(self) -> tuple[float, float]:
        if self.uses_medians:
            control, treatment = (np.median(sample) for sample in self._get_samples())
        elif self.metric.type == "rate":
            control, treatment = (
                (arm.mean * compute_task_weights(self.strata)).sum() for arm in (self.control, self.treatment)
            )
        else:
            spent = self.select_tasks(self.control.mean > 0)
            control = np.exp((np.log(spent.control.mean) * compute_task_weights(spent.strata)).sum())
            treatment = control * np.exp((self.differences * compute_task_weights(self.strata)).sum())
        return float(control), float(treatment)

    def build_effect(self, scope: InferenceScope) -> EffectEstimate:
        scope = "fixed" if len(self.tasks) == 1 else scope
        undefined = self.explain_undefined()
        if undefined:
            return EffectEstimate(scope=scope, tasks=len(self.tasks), undefined=undefined[0], undefined_in=undefined[1])
        found, (control, treatment) = self.estimate(scope), self.compute_levels()
        return EffectEstimate(
            estimate=float(found.value),
            interval=to_finite_interval(float(found.low), float(found.high)),
            scope=scope,
            tasks=len(self.tasks),
            control=control,
            treatment=treatment,
            mann_whitney_p=compute_mann_whitney_p(*self._get_samples()) if self.uses_medians else None,
        )

    def _get_samples(self) -> tuple[FloatArray, FloatArray]:
        values = self.metric.compared
        rows = (self.columns.task == self.tasks[0]) & ~np.isnan(values)
        control, treatment = (np.sort(values[rows & (self.columns.arm == arm)]) for arm in self.arms)
        return control, treatment


def estimate_median_ratio(
    control: FloatArray, treatment: FloatArray, alpha: float, method: IntervalMethod = "t"
) -> IntervalEstimate:
    value = np.log(np.median(treatment)) - np.log(np.median(control))
    low, high = bootstrap_log_median_ratio(control, treatment, alpha)
    found = IntervalEstimate(*np.expm1([value, min(low, value), max(high, value)]))
    if high > low and (method == "bootstrap" or min(len(control), len(treatment)) >= _ENOUGH_FOR_MEDIANS):
        return found
    before, after = (
        TaskSummaries.from_rows(np.zeros(len(sample), np.intp), sample, 1) for sample in (control, treatment)
    )
    of_means = estimate_effect(before, after, "amount", "fixed", alpha=alpha)
    return IntervalEstimate(found.value, np.minimum(found.low, of_means.low), np.maximum(found.high, of_means.high))


def to_finite_interval(low: float, high: float) -> ConfidenceInterval | None:
    return (low, high) if math.isfinite(high) else None


def estimate_extremes(pair: PairedArms, scope: InferenceScope) -> tuple[IntervalEstimate, IntervalEstimate] | None:
    """Estimate the effect with every missing trial lowering it, then raising it. Return None if no trial is missing.

    A trial is missing if its cell is empty or its row is absent. The amount of a failed trial does not count as
    missing.
    """
    columns, metric = copy.copy(pair.columns), pair.metric
    unmeasured = np.isnan(metric.compared) & np.isin(columns.arm, pair.arms)
    if metric.type == "amount" and columns.passed is not None:
        unmeasured &= columns.passed != 0
    absent = count_absent_rows(pair)
    added = int(sum(counts.sum() for counts in absent))
    if pair.explain_undefined() or not (added or unmeasured.any()):
        return None
    columns.task = np.concatenate([columns.task, *(np.repeat(np.arange(len(rows)), rows) for rows in absent)])
    columns.arm = np.append(columns.arm, np.repeat(pair.arms, [counts.sum() for counts in absent]))
    missing = np.append(unmeasured, np.ones(added, bool))
    known = np.append(metric.compared, np.full(added, np.nan))
    least, most = (0.0, 1.0) if metric.type == "rate" else _compute_amount_limits(pair, columns.task)
    treated = columns.arm == pair.arms[1]

    def estimate_with(high: np.typing.NDArray[np.bool_]) -> IntervalEstimate:
        filled = metric._replace(compared=np.where(missing, np.where(high, most, least), known))
        return PairedArms.from_columns(columns, filled, pair.arms, pair.alpha, pair.method).estimate(scope)

    return estimate_with(~treated), estimate_with(treated)


def compute_missing_bounds(pair: PairedArms, plan: AnalysisPlan, scope: InferenceScope) -> MissingBounds | None:
    """Bound the estimate and the verdict over whatever the missing trials might have shown."""
    extremes = estimate_extremes(pair, scope)
    if not extremes:
        return None
    low, high = extremes
    worst, best = (high, low) if plan.lower_is_better else (low, high)
    control, treatment = (int(counts.sum()) for counts in count_absent_rows(pair))
    return MissingBounds(
        estimate=(float(low.value), float(high.value)),
        worst_verdict=decide_planned_verdict(worst, plan),
        best_verdict=decide_planned_verdict(best, plan),
        absent_rows=(control, treatment),
        allows_effect=any(
            decide_planned_verdict(found, plan) != "no_effect"
            and (excludes_zero(found) or abs(float(found.value)) >= plan.min_effect)
            for found in extremes
        ),
    )


def count_absent_rows(pair: PairedArms) -> tuple[IndexArray, IndexArray]:
    """Count, for each arm and task, the rows that the rest of the table says should be there."""
    columns = pair.columns
    control, treatment = (
        np.bincount(columns.task[columns.arm == arm], minlength=len(columns.tasks)) for arm in pair.arms
    )
    in_pair = control + treatment > 0

    def absent(own: IndexArray, other: IndexArray) -> IndexArray:
        usual = _find_usual_count(other[in_pair])
        planned = usual if usual == own.max() else _find_usual_count(own[in_pair])
        # With no usual number of repeats, only a task that the arm lacks altogether shows a gap.
        if not planned:
            return np.where(own == 0, other, 0)
        return np.where(own == other, 0, np.maximum(planned - own, 0))  # The same count in both arms is by design.

    return absent(control, treatment), absent(treatment, control)


def _find_usual_count(rows: IndexArray) -> int:
    """Find the number of rows that over half of the tasks have, or 0."""
    tasks = np.bincount(rows, minlength=1)
    return int(tasks.argmax()) if 2 * tasks.max() > len(rows) else 0


def _compute_amount_limits(pair: PairedArms, task: IndexArray) -> tuple[FloatArray, FloatArray]:
    """Give each row a range around the mean of its task.

    A task with no positive value uses 1, which cancels in its ratio.
    """
    columns, values = pair.columns, pair.metric.compared
    rows = np.isin(columns.arm, pair.arms) & (values > 0)
    total, count = (np.bincount(columns.task[rows], part, len(columns.tasks)) for part in (values[rows], None))
    level = np.where(count > 0, total / np.maximum(count, 1), 1.0)[task]
    return level / MISSING_AMOUNT_FACTOR, level * MISSING_AMOUNT_FACTOR
