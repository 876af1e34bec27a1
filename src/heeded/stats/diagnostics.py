"""Shows what a verdict rests on: each task's effect, the variance, the influence of single tasks, and how much more
data is needed.
"""

import numpy as np

from heeded.stats.intervals import ALPHA, compute_task_weights, estimate_effect, estimate_noise
from heeded.stats.numerics import compute_critical_t, compute_critical_t_array, compute_critical_z, compute_normal_cdf
from heeded.stats.pairing import PairedArms, to_finite_interval
from heeded.stats.records import (
    TARGET_POWER,
    AnalysisPlan,
    EffectEstimate,
    InferenceScope,
    TaskEffect,
    TaskInfluence,
    VarianceComponents,
)
from heeded.stats.tables import FloatArray, TaskSummaries
from heeded.stats.verdict import decide_planned_verdict

_TRY_EVERY_TASK_UP_TO = 100
_MAX_TRIES = 300
_EXTREMES_TRIED = 3
_CARRIED_SHARE = 0.8
_MAX_EXTRA_SAMPLES = 100_000


def estimate_task_effects(pair: PairedArms) -> tuple[TaskEffect, ...]:
    levels = pair.control.mean, pair.treatment.mean
    if pair.uses_medians:
        found = PairedArms.from_columns(pair.columns, pair.metric, pair.arms, ALPHA, pair.method).estimate("fixed")
        levels = np.array(pair.compute_levels()[:1]), np.array(pair.compute_levels()[1:])
    else:
        control, treatment = (
            TaskSummaries(*(column[:, None] for column in arm)) for arm in (pair.control, pair.treatment)
        )
        found = estimate_effect(control, treatment, pair.metric.type, "fixed")
    names, strata = pair.columns.tasks, pair.columns.strata
    counts = pair.control.trials.astype(int), pair.treatment.trials.astype(int)
    columns = pair.tasks, pair.columns.stratum_of_task[pair.tasks], *levels, *counts, *found
    return tuple(
        TaskEffect(
            task=names[task],
            stratum=strata[stratum] if strata else None,
            control=before,
            treatment=after,
            control_trials=trials_before,
            treatment_trials=trials_after,
            estimate=value,
            interval=to_finite_interval(low, high),
        )
        for task, stratum, before, after, trials_before, trials_after, value, low, high in zip(
            *(np.atleast_1d(column).tolist() for column in columns), strict=True
        )
    )


def find_tasks_at_rate(pair: PairedArms, rate: float) -> tuple[str, ...]:
    """Return the tasks whose rate equals `rate` in both arms."""
    if pair.metric.type != "rate":
        return ()
    return pair.columns.get_task_names(pair.tasks[(pair.control.mean == rate) & (pair.treatment.mean == rate)])


def decompose_variance(pair: PairedArms) -> VarianceComponents:
    arms = pair.control, pair.treatment
    repeated = (pair.control.trials > 1) & (pair.treatment.trials > 1)
    within = float(np.add(*estimate_noise(*arms, pair.metric.type))[repeated].mean()) if repeated.any() else None
    total = round(float(pair.differences.var(ddof=1)), 20) if len(pair.tasks) > 1 else None
    return VarianceComponents(
        within=within,
        between=None if within is None or total is None else max(total - within, 0.0),
        total=total,
        varying_cells=sum(int((arm.variance > 0).sum()) for arm in arms),
        repeated_cells=sum(int((arm.trials > 1).sum()) for arm in arms),
    )


def measure_influence(pair: PairedArms, plan: AnalysisPlan, scope: InferenceScope) -> TaskInfluence | None:
    """Find how much single tasks move the estimate and the verdict, by leaving them out one at a time."""
    count = len(pair.tasks)
    if count < 2:
        return None
    differences, strata = pair.differences, pair.strata
    sizes, parts = np.bincount(strata), differences * compute_task_weights(strata)
    means = np.bincount(strata, differences) / sizes
    # A stratum's only task takes the stratum with it.
    pull = np.where(
        sizes[strata] > 1,
        (differences - means[strata]) / (np.maximum(sizes[strata] - 1, 1) * len(sizes)),
        (differences - parts.sum()) / max(len(sizes) - 1, 1),
    ).round(12)
    tried = np.arange(count)
    if count > _TRY_EVERY_TASK_UP_TO or count * (len(pair.columns.arms) - 1) > _MAX_TRIES:
        tried = np.union1d(*(np.argsort(side, kind="stable")[:_EXTREMES_TRIED] for side in (pull, -pull)))
    rests = {int(task): pair.select_tasks(np.arange(count) != task) for task in tried}
    without = {
        task: rest.estimate(scope)
        for task, rest in rests.items()
        if not rest.uses_medians or min(rest.compute_levels())
    }
    if not without:
        return None
    heaviest = max(without, key=lambda task: abs(pull[task]))
    verdict = decide_planned_verdict(pair.estimate(scope), plan)
    decisive = [task for task, found in without.items() if decide_planned_verdict(found, plan) != verdict]
    carriers, share, concentrated = _find_carriers(pair, parts)
    return TaskInfluence(
        task=pair.columns.tasks[pair.tasks[heaviest]],
        estimate_without=float(without[heaviest].value),
        verdict_without=decide_planned_verdict(without[heaviest], plan),
        verdict_rests_on=pair.columns.get_task_names(pair.tasks[decisive]),
        tasks_tried=len(without),
        carriers=carriers,
        carried_share=share,
        concentrated=concentrated,
    )


def _find_carriers(pair: PairedArms, parts: FloatArray) -> tuple[tuple[str, ...], float | None, bool]:
    net = parts.sum()
    if abs(net) < 1e-12:
        return (), None, False
    forward = np.maximum(parts * np.sign(net), 0).round(15)
    order = np.argsort(-forward, kind="stable")
    few = order[: np.searchsorted(np.cumsum(forward[order]), _CARRIED_SHARE * forward.sum() - 1e-12) + 1]
    # Noise alone also puts most of a small net effect in a few tasks, so the effect on these tasks must be real.
    fixed = pair.estimate("fixed")
    concentrated = 4 * len(few) <= len(parts) and bool(fixed.low > 0 or fixed.high < 0)
    return pair.columns.get_task_names(pair.tasks[few]), float(parts[few].sum() / net), concentrated


def estimate_extra_samples(pair: PairedArms, plan: AnalysisPlan, effect: EffectEstimate) -> int | None:
    """Estimate how many more tasks (general scope) or repeats (fixed scope) give an 80% chance of a verdict, by the
    normal approximation.
    """
    if effect.estimate is None or effect.interval is None:
        return None
    points = np.array([effect.estimate, *effect.interval, -plan.min_effect, plan.min_effect])
    if pair.metric.type == "amount":
        points = np.log1p(np.maximum(points, -1 + 1e-12))
    value, low, high, bad, good = points
    half = max(value - low, high - value)
    if plan.lower_is_better:
        value, bad, good = -value, -good, -bad
    more = np.unique(np.geomspace(1, _MAX_EXTRA_SAMPLES, 2000).round())
    if effect.scope == "general":
        have = float(len(pair.tasks))
        now, then = compute_critical_t(have - 1, pair.alpha), compute_critical_t_array(have + more - 1, pair.alpha)
    else:
        have = float(1 / np.mean((1 / pair.control.trials + 1 / pair.treatment.trials) / 2))
        now = compute_critical_z(pair.alpha)
        then = np.full_like(more, now)
    error = half / now * np.sqrt(have / (have + more))
    reach = then * error

    def chance(start: FloatArray | float, end: FloatArray | float) -> FloatArray:
        share: FloatArray = np.maximum(
            compute_normal_cdf((end - value) / error) - compute_normal_cdf((start - value) / error), 0
        )
        return share

    settled = chance(-np.inf, -reach) + chance(np.maximum(reach, good), np.inf)
    settled += chance(np.maximum(bad + reach, -reach), good - reach)
    enough = more[settled >= TARGET_POWER]
    return int(enough[0]) if enough.size else None
