"""Estimates an effect with its confidence interval, and turns that interval into a verdict, for one dataset or many at
once. docs/statistics.md gives the reasoning.
"""

from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from heeded.stats.numerics import bootstrap_tasks, compute_critical_t_array, compute_critical_z
from heeded.stats.records import AnalysisPlan, EffectVerdict, InferenceScope, IntervalMethod, MetricType
from heeded.stats.tables import FloatArray, IndexArray, TaskSummaries, subtract_stratum_means, sum_by_stratum

ALPHA = 0.05
_MIN_LOG_SPREAD = 0.05
"""Amounts are taken to vary at least as much as if one task were off by 5%."""
UNSEEN_CHANGES = 1.6
"""Rates are taken to vary at least as much as if this many tasks had a mean with a variance of 1 / repeats."""
_MIN_SCORE_SPREAD = 0.05
"""A task's difference in scores is taken to have at least this standard deviation, with one trial in each arm."""
_UNSEEN_SCORE_STEP = 0.3
"""In the general scope, repeats do not shrink an unseen change in scores below this size."""
_FLOOR_FREEDOM = 4
"""The degrees of freedom of the variance floor.

The floor is assumed, not estimated, so from three tasks on it avoids the longest tails of Student's t.
"""
_CHANCE_SKEW = 0.1
"""In standard errors. Symmetric data are skewed this much by chance, and correcting for it would only cost power."""


class IntervalEstimate(NamedTuple):
    """An estimate with its interval, one entry for each dataset.

    An amount that the data cannot bound runs from -1 to infinity.
    """

    value: FloatArray
    low: FloatArray
    high: FloatArray


def split_alpha(arms: int) -> float:
    """Return each treatment arm's share of the error rate. `arms` includes the control."""
    return ALPHA / (arms - 1)


def estimate_effect(
    control: TaskSummaries,
    treatment: TaskSummaries,
    metric_type: MetricType = "rate",
    scope: InferenceScope = "general",
    *,
    strata: IndexArray | None = None,
    alpha: float = ALPHA,
    method: IntervalMethod = "t",
) -> IntervalEstimate:
    """Estimate the treatment's effect with its interval.

    Every task must have a trial in both arms. `strata` numbers each task's stratum from 0, with none empty.
    """
    differences = compute_differences(control, treatment, metric_type)
    strata = np.zeros(differences.shape[-1], np.intp) if strata is None else strata
    weight = compute_task_weights(strata)
    value = (differences * weight).sum(-1)
    general = scope == "general" and len(weight) > 1
    if metric_type == "rate" and general:
        low, high = _bound_general_rate(control, treatment, differences, strata, alpha)
    elif metric_type == "rate":
        low, high = _bound_fixed_rate(control, treatment, differences, weight, alpha)
    else:
        low, high = _bound_amount(control, treatment, differences, strata, alpha, general)
    if general and method == "bootstrap":
        lower, upper = bootstrap_tasks(differences, strata, alpha)
        has_width = upper - lower > 1e-9
        low, high = np.where(has_width, lower, low), np.where(has_width, upper, high)
    low, high = np.minimum(low, value), np.maximum(high, value)
    if metric_type == "rate":
        return IntervalEstimate(value, np.maximum(low, -1), np.minimum(high, 1))
    with np.errstate(over="ignore"):
        return IntervalEstimate(np.expm1(value), np.expm1(low), np.expm1(high))


def compute_differences(control: TaskSummaries, treatment: TaskSummaries, metric_type: MetricType) -> FloatArray:
    """Return each task's difference, or its log ratio for an amount. An amount of zero in both arms is no change."""
    if metric_type == "rate":
        return treatment.mean - control.mean
    return np.log(_replace_nonpositive(treatment.mean)) - np.log(_replace_nonpositive(control.mean))


def compute_task_weights(strata: IndexArray) -> FloatArray:
    """Return task weights that sum to 1 and give every stratum the same total."""
    sizes = np.bincount(strata)
    weight: FloatArray = 1 / (len(sizes) * sizes[strata].astype(float))
    return weight


def estimate_noise(
    control: TaskSummaries, treatment: TaskSummaries, metric_type: MetricType
) -> tuple[FloatArray, FloatArray]:
    """Estimate from the repeats the variance of each task's mean in each arm, or of its logarithm for an amount."""
    if metric_type == "rate":
        return control.variance / control.trials, treatment.variance / treatment.trials
    pooled = _pool_log_variance(control, treatment)
    first, second = (
        _estimate_log_variance(arm) / pooled * _approximate_log_mean_variance(pooled, arm)
        for arm in (control, treatment)
    )
    return first, second


def _estimate_score_step(control: TaskSummaries, treatment: TaskSummaries) -> FloatArray:
    """Estimate the size of a change that a small sample may have missed: 1 for passes and failures, and less for
    scores.

    The mean of (2x - 1)² is 1 for trials at 0 or 1, and 0 for trials at a half. Scores that stay near 0 and 1 in both
    arms behave like passes and failures, so the arm that is further from those ends decides.
    """
    inside = [(a.mean * (1 - a.mean) - a.variance * (1 - 1 / a.trials)).mean(-1) for a in (control, treatment)]
    most = np.maximum(*inside)
    return np.where(most > 1e-12, np.maximum(1 - 4 * most, 0) ** 3, 1.0)


def _compute_variance_floor(
    control: TaskSummaries, treatment: TaskSummaries, weight: FloatArray, step: FloatArray
) -> FloatArray:
    """Return the minimum variance of a rate's estimate. A few tasks that happen to agree understate the spread."""
    shares = weight**2 / np.minimum(control.trials, treatment.trials)
    unseen: FloatArray = UNSEEN_CHANGES * step**2 * shares.mean(-1)
    if (step == 1).all():
        return unseen
    # A score without a repeat is as noisy as those that have some.
    squares = sum(((arm.trials - 1) * arm.variance).sum(-1) for arm in (control, treatment))
    pooled = squares / _replace_nonpositive((control.trials + treatment.trials - 2).sum(-1))
    borrowed = pooled * (weight**2 * ~_has_repeats(control, treatment)).sum(-1)
    floor: FloatArray = np.maximum(unseen, (step < 1) * np.maximum(_MIN_SCORE_SPREAD**2 * shares.sum(-1), borrowed))
    return floor


def _bound_general_rate(
    control: TaskSummaries, treatment: TaskSummaries, differences: FloatArray, strata: IndexArray, alpha: float
) -> tuple[FloatArray, FloatArray]:
    weight, step = compute_task_weights(strata), _estimate_score_step(control, treatment)
    value = (differences * weight).sum(-1)
    variance, freedom = _estimate_between_variance(differences, strata)
    floor = _compute_variance_floor(control, treatment, weight, step)
    # Repeats steady a score, but tell nothing of the tasks that were not drawn.
    floor = np.maximum(
        floor, (step < 1) * UNSEEN_CHANGES * np.minimum(step, _UNSEEN_SCORE_STEP) ** 2 * (weight**2).mean()
    )
    return bound_skewed_rate(
        value, subtract_stratum_means(differences, strata) * weight, variance, freedom, floor, alpha
    )


def bound_skewed_rate(
    value: FloatArray, parts: FloatArray, variance: FloatArray, freedom: FloatArray, floor: FloatArray, alpha: float
) -> tuple[FloatArray, FloatArray]:
    """Bound a difference of rates. `parts` holds each task's weighted deviation from `value`."""
    error = np.sqrt(np.hypot(variance, floor))
    half = _compute_half_width(variance, freedom, floor, alpha)
    # Near a bound the differences are skewed. Johnson's correction is used only to lengthen the long side.
    lean = (2 * compute_critical_z(alpha) ** 2 + 1) / 6 * (parts * parts * parts).sum(-1) / error**2
    slack = _CHANCE_SKEW * error
    return value - half + np.minimum(lean + slack, 0), value + half + np.maximum(lean - slack, 0)


def _compute_half_width(variance: FloatArray, freedom: FloatArray, floor: FloatArray, alpha: float) -> FloatArray:
    """Blend Student's half width with that of the floor, so that the larger of the two dominates."""
    floor_freedom = np.where(freedom >= 2, np.maximum(freedom, _FLOOR_FREEDOM), freedom)
    half: FloatArray = np.sqrt(
        np.hypot(
            _look_up_critical_t(freedom, alpha) ** 2 * variance, _look_up_critical_t(floor_freedom, alpha) ** 2 * floor
        )
    )
    return half


def _bound_fixed_rate(
    control: TaskSummaries, treatment: TaskSummaries, differences: FloatArray, weight: FloatArray, alpha: float
) -> tuple[FloatArray, FloatArray]:
    """Bound a rate on exactly these tasks. The variance of scores is estimated, so they need Welch's interval too."""
    step = _estimate_score_step(control, treatment)
    low, high = _bound_agresti_caffo(control, treatment, differences, weight, alpha, step)
    scores = step < 1
    if not scores.any():
        return low, high
    variance, freedom = _estimate_within_variance(control, treatment, differences, weight, "rate")
    floor = _compute_variance_floor(control, treatment, weight, np.zeros_like(step))
    half = np.where(freedom > 0, _compute_half_width(variance, np.maximum(freedom, 1), floor, alpha), np.inf)
    value = (differences * weight).sum(-1)
    return np.where(scores, np.minimum(low, value - half), low), np.where(scores, np.maximum(high, value + half), high)


def _bound_agresti_caffo(
    control: TaskSummaries,
    treatment: TaskSummaries,
    differences: FloatArray,
    weight: FloatArray,
    alpha: float,
    step: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Return the Agresti-Caffo interval, which adds a pass and a failure to each arm, shared among the tasks.

    Scores get a fraction of them.
    """
    z = compute_critical_z(alpha)
    added = np.maximum(step[..., None] ** 2, 1e-9) * weight * z**2 / 4

    def smooth(arm: TaskSummaries) -> tuple[FloatArray, FloatArray]:
        count = arm.trials + 2 * added
        mean = (arm.trials * arm.mean + added) / count
        squares = (arm.trials - 1) * arm.variance + arm.trials * (arm.mean - mean) ** 2
        return mean, (squares + added * (mean**2 + (1 - mean) ** 2)) / (count * (count - 1))

    (before, before_variance), (after, after_variance) = smooth(control), smooth(treatment)
    variance = before_variance + after_variance
    if len(weight) > 1:
        variance = np.where(
            _has_repeats(control, treatment), variance, _compute_squared_residuals(differences, weight) + 2 * added
        )
    centre = ((after - before) * weight).sum(-1)
    half = z * np.sqrt((variance * weight**2).sum(-1))
    return centre - half, centre + half


def _bound_amount(
    control: TaskSummaries,
    treatment: TaskSummaries,
    differences: FloatArray,
    strata: IndexArray,
    alpha: float,
    general: bool,
) -> tuple[FloatArray, FloatArray]:
    weight = compute_task_weights(strata)
    variance, freedom = (
        _estimate_between_variance(differences, strata)
        if general
        else _estimate_within_variance(control, treatment, differences, weight, "amount")
    )
    least = _MIN_LOG_SPREAD**2 * (weight**2 / np.minimum(control.trials, treatment.trials) ** 2).mean(-1)
    half = np.where(
        freedom > 0, _look_up_critical_t(np.maximum(freedom, 1), alpha) * np.sqrt(np.maximum(variance, least)), np.inf
    )
    # The logarithm of a mean of few trials runs low, so the arm with fewer would look cheaper.
    pooled = _pool_log_variance(control, treatment)
    bias = (
        (_approximate_log_mean_variance(pooled, control) - _approximate_log_mean_variance(pooled, treatment)) * weight
    ).sum(-1) / 2
    value = (differences * weight).sum(-1)
    return value - half - np.maximum(bias, 0), value + half - np.minimum(bias, 0)


def _estimate_within_variance(
    control: TaskSummaries,
    treatment: TaskSummaries,
    differences: FloatArray,
    weight: FloatArray,
    metric_type: MetricType,
) -> tuple[FloatArray, FloatArray]:
    """Estimate the variance and its degrees of freedom, with trials as the sample."""
    repeated = _has_repeats(control, treatment)
    parts = [np.where(repeated, part, 0) * weight**2 for part in estimate_noise(control, treatment, metric_type)]
    freedoms = [np.where(repeated, arm.trials - 1, 0) for arm in (control, treatment)]
    parts.append(
        (np.where(repeated, 0, _compute_squared_residuals(differences, weight)) * weight**2).sum(-1, keepdims=True)
    )
    freedoms.append(np.minimum((~repeated).sum(-1, keepdims=True), len(weight) - 1))
    variance, freedom = _sum_variances(np.concatenate(parts, -1), np.concatenate(freedoms, -1))
    # Two trials that happen to agree must not borrow the freedom of the other arm's ten.
    shares = [np.where(repeated, weight**2 / arm.trials, 0) for arm in (control, treatment)]
    shares.append((~repeated * weight**2 * (1 / control.trials + 1 / treatment.trials)).sum(-1, keepdims=True))
    return variance, np.minimum(
        freedom, _compute_design_freedom(np.concatenate(shares, -1), np.concatenate(freedoms, -1))
    )


def _estimate_between_variance(differences: FloatArray, strata: IndexArray) -> tuple[FloatArray, FloatArray]:
    """Estimate the variance and its degrees of freedom, with tasks as the sample."""
    sizes, weight = np.bincount(strata), compute_task_weights(strata)
    spread = sum_by_stratum(subtract_stratum_means(differences, strata) ** 2, strata) / np.maximum(sizes - 1, 1)
    parts, alone = spread / (sizes * len(sizes) ** 2), sizes[strata] == 1
    lone_part = np.zeros_like(parts[..., :1])
    if alone.any():
        lone_part = (_compute_squared_residuals(differences, weight) * weight**2 * alone).sum(-1, keepdims=True)
    freedoms = np.append(sizes - 1.0, min(alone.sum(), len(weight) - 1))
    variance, freedom = _sum_variances(np.concatenate([parts, lone_part], -1), freedoms)
    # A small stratum that happens to agree with itself must not lend the large ones' freedom to the whole.
    shares = np.append((sizes > 1) / sizes, alone.sum())
    return variance, np.minimum(freedom, _compute_design_freedom(shares, freedoms))


def _compute_design_freedom(shares: FloatArray, freedoms: FloatArray) -> FloatArray:
    """Return the degrees of freedom if every part had the same spread. Luck in the data cannot raise this."""
    freedom: FloatArray = shares.sum(-1) ** 2 / (shares**2 / np.maximum(freedoms, 1)).sum(-1)
    return freedom


def _sum_variances(parts: FloatArray, freedoms: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return a sum of variances and its Satterthwaite degrees of freedom, in Welch's form, which stays accurate when
    each part has few.
    """
    total, most = parts.sum(-1), freedoms.sum(-1)
    squares = (parts**2 / (freedoms + 2)).sum(-1)
    freedom = np.where(squares > 0, total**2 / _replace_nonpositive(squares) - 2, most)
    return total, np.minimum(np.maximum(freedom, 1), most)


def _compute_squared_residuals(differences: FloatArray, weight: FloatArray) -> FloatArray:
    """Return a conservative substitute for the variance of a task that has no repeats or stratum of its own to estimate
    it from.
    """
    value = (differences * weight).sum(-1, keepdims=True)
    squares: FloatArray = (differences - value) ** 2 / _replace_nonpositive(1 - 2 * weight + (weight**2).sum())
    return squares


def _has_repeats(control: TaskSummaries, treatment: TaskSummaries) -> np.typing.NDArray[np.bool_]:
    return (control.trials > 1) & (treatment.trials > 1)


def _estimate_log_variance(arm: TaskSummaries) -> FloatArray:
    return np.maximum(arm.log_variance, arm.variance / _replace_nonpositive(arm.mean) ** 2)


def _pool_log_variance(control: TaskSummaries, treatment: TaskSummaries) -> FloatArray:
    squares = (control.trials - 1) * _estimate_log_variance(control) + (treatment.trials - 1) * _estimate_log_variance(
        treatment
    )
    freedom = (control.trials + treatment.trials - 2).sum(-1, keepdims=True)
    pooled: FloatArray = np.clip(squares.sum(-1, keepdims=True) / _replace_nonpositive(freedom), 1e-12, 100)
    return pooled


def _approximate_log_mean_variance(log_variance: FloatArray, arm: TaskSummaries) -> FloatArray:
    """Approximate the variance of the log of a mean of log-normal trials, by Fenton and Wilkinson's method."""
    return np.log1p(np.expm1(log_variance) / arm.trials)


def _look_up_critical_t(freedom: FloatArray, alpha: float) -> FloatArray:
    # The quantile is slow, and many datasets share few values.
    distinct, index = np.unique(np.round(freedom, 2), return_inverse=True)
    return np.asarray(compute_critical_t_array(distinct, alpha)[index], np.float64).reshape(np.shape(freedom))


def _replace_nonpositive(values: FloatArray) -> FloatArray:
    return np.where(values > 0, values, 1.0)


_ROUNDING = 1e-9
"""Tolerance for rounding, so that nine more passes in ninety reach a minimum effect of 0.1."""


def decide_verdicts(found: IntervalEstimate, min_effect: float, lower_is_better: bool = False) -> NDArray[np.str_]:
    """Return the metric's own verdict for each dataset. `void` and a breached guardrail take precedence over it."""
    value, low, high = _orient_higher_is_better(found, lower_is_better)
    reach = min_effect + _ROUNDING
    return np.select(
        [(low >= -reach) & (high <= reach), high < -_ROUNDING, (low > _ROUNDING) & (value >= min_effect - _ROUNDING)],
        ["no_effect", "harms", "helps"],
        "inconclusive",
    )


def decide_verdict(found: IntervalEstimate, min_effect: float, lower_is_better: bool = False) -> EffectVerdict:
    return cast(EffectVerdict, str(decide_verdicts(found, min_effect, lower_is_better)))


def decide_planned_verdict(found: IntervalEstimate, plan: AnalysisPlan) -> EffectVerdict:
    """Judge one estimate by a plan. If the better direction is unknown, a change neither helps nor harms."""
    verdict = decide_verdict(found, plan.min_effect, plan.lower_is_better)
    return verdict if plan.direction_known or verdict == "no_effect" else "inconclusive"


def exceeds_tolerance(found: IntervalEstimate, tolerance: float, lower_is_better: bool) -> bool:
    return bool(_orient_higher_is_better(found, lower_is_better).value < -tolerance - _ROUNDING)


def is_breached(found: IntervalEstimate, tolerance: float, lower_is_better: bool) -> bool:
    on_bad_side = bool(_orient_higher_is_better(found, lower_is_better).high < -_ROUNDING)
    return on_bad_side and exceeds_tolerance(found, tolerance, lower_is_better)


def excludes_zero(found: IntervalEstimate) -> bool:
    return bool(found.low > _ROUNDING or found.high < -_ROUNDING)


def _orient_higher_is_better(found: IntervalEstimate, lower_is_better: bool) -> IntervalEstimate:
    return IntervalEstimate(-found.value, -found.high, -found.low) if lower_is_better else found
