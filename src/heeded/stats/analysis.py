"""Analyses a table of trials under a plan, and gives a verdict for each treatment arm.

The diagnostics show what a verdict rests on: each task's effect, the variance, the influence of single tasks, and how
much more data is needed.
"""

import math

import numpy as np
from msgspec.structs import replace

from heeded.stats.intervals import (
    ALPHA,
    IntervalEstimate,
    compute_task_weights,
    decide_planned_verdict,
    estimate_effect,
    estimate_noise,
    exceeds_tolerance,
    excludes_zero,
    is_breached,
    split_alpha,
)
from heeded.stats.numerics import compute_critical_t, compute_critical_t_array, compute_critical_z, compute_normal_cdf
from heeded.stats.pairing import PairedArms, compute_missing_bounds, estimate_extremes, to_finite_interval
from heeded.stats.records import (
    MAX_ARMS,
    TARGET_POWER,
    AnalysisPlan,
    ArmComparison,
    CostComparison,
    EffectEstimate,
    GuardrailCheck,
    GuardrailLimit,
    InferenceScope,
    MissingBounds,
    ScopeDecision,
    TaskEffect,
    TaskInfluence,
    TrialAnalysis,
    TrialData,
    VarianceComponents,
    VerdictReason,
)
from heeded.stats.tables import FloatArray, MetricColumn, TaskSummaries, TrialArrays, quote_names
from heeded.util.errors import HeededError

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


def analyze(table: TrialData, plan: AnalysisPlan, *, void: bool = False, frozen: bool = False) -> TrialAnalysis:
    """Compare each treatment arm with the control.

    `void` means that a validity check has failed: trials are counted, but nothing is estimated. `frozen` rows cannot be
    corrected, so an amount that allows no ratio is inconclusive instead of an error.
    """
    columns = TrialArrays(table, plan)
    _validate_plan(columns, plan)
    metric = columns.read_metric(plan.metric, plan.metric_type)
    control = columns.arms.index(plan.control)
    treatments = [arm for arm in range(len(columns.arms)) if arm != control]
    alpha = split_alpha(len(columns.arms))
    return TrialAnalysis(
        plan=plan,
        metric_type=metric.type,
        confidence=1 - alpha,
        among_passing=metric.type == "amount" and columns.passed is not None,
        arms={columns.arms[arm]: columns.summarize_arm(arm, metric, void=void) for arm in (control, *treatments)},
        comparisons=tuple(
            ArmComparison(arm=columns.arms[arm], verdict="void", reason="void", effect=EffectEstimate(scope=plan.scope))
            if void
            else _compare_arms(
                PairedArms.from_columns(columns, metric, (control, arm), alpha, plan.method), plan, frozen
            )
            for arm in treatments
        ),
    )


def _validate_plan(columns: TrialArrays, plan: AnalysisPlan) -> None:
    arms = quote_names(columns.arms)
    if plan.control not in columns.arms:
        raise HeededError(f"No trial is in the control arm {plan.control!r}. Name one of these as control: {arms}.")
    if len(columns.arms) == 1:
        raise HeededError(f"There is only one arm, {arms}, so nothing to compare. Add the trials of a second arm.")
    if len(columns.arms) > MAX_ARMS:
        raise HeededError(f"There are over {MAX_ARMS} arms: {arms}. Check that the right column names the arm.")
    limits = {"The minimum effect": plan.min_effect}
    limits |= {f"The tolerance of {guardrail.metric!r}": guardrail.tolerance for guardrail in plan.guardrails}
    for what, limit in limits.items():
        if not 0 <= limit < math.inf:
            raise HeededError(f"{what} is {limit:g}. Give it as a size of 0 or more, such as 0.1.")


def _compare_arms(pair: PairedArms, plan: AnalysisPlan, frozen: bool) -> ArmComparison:
    columns, (control, treatment) = pair.columns, pair.arms
    effect = pair.build_effect(plan.scope)
    if not frozen:
        _refuse_unusable_amount(pair.metric, effect)
    guardrails = tuple(_check_guardrail(pair, plan, guardrail) for guardrail in plan.guardrails)
    effects = pair.build_effect("fixed" if plan.scope == "general" else "general"), effect
    missing = {each.scope: compute_missing_bounds(pair, plan, each.scope) for each in effects}
    scopes = {
        each.scope: _decide(each, plan, guardrails, missing[each.scope])
        for each in sorted(effects, key=lambda e: e.scope)
    }
    decision = scopes[effect.scope]
    comparison = ArmComparison(
        arm=columns.arms[treatment],
        verdict=decision.verdict,
        reason=decision.reason,
        effect=effect,
        scopes=scopes,
        control_only=pair.find_unpaired_tasks(control),
        treatment_only=pair.find_unpaired_tasks(treatment),
        guardrails=guardrails,
        costs=tuple(_compare_cost(pair, plan, name) for name in _list_cost_metrics(pair, plan)),
        pass_counts_differ=columns.count_passes(control) != columns.count_passes(treatment),
    )
    if effect.undefined:
        return comparison
    needs_more = decision.reason in ("includes_zero", "below_min_effect")
    more = estimate_extra_samples(pair, plan, effect) if needs_more else None
    return replace(
        comparison,
        tasks=estimate_task_effects(pair),
        floor=find_tasks_at_rate(pair, 0),
        ceiling=find_tasks_at_rate(pair, 1),
        variance=decompose_variance(pair),
        influence=measure_influence(pair, plan, effect.scope),
        missing=missing[effect.scope],
        more_tasks=more if effect.scope == "general" else None,
        more_trials=more if effect.scope == "fixed" else None,
    )


def _refuse_unusable_amount(metric: MetricColumn, effect: EffectEstimate) -> None:
    where = f"task{'s' if len(effect.undefined_in) > 1 else ''} {quote_names(effect.undefined_in)}"
    if effect.undefined == "negative_amount":
        raise HeededError(
            f"{metric.name!r} is negative in {where}, and an amount is compared as a ratio. "
            "Correct those cells, or rescale the metric to lie from 0 to 1 and treat it as a rate."
        )
    if effect.undefined == "zero_amount":
        raise HeededError(
            f"{metric.name!r} is zero for an arm in {where}, and a relative change from or to zero is undefined. "
            "Empty the cells that were not measured, or compare a rate, such as whether it was above zero."
        )


def _decide(
    effect: EffectEstimate, plan: AnalysisPlan, guardrails: tuple[GuardrailCheck, ...], missing: MissingBounds | None
) -> ScopeDecision:
    if any(guardrail.breached for guardrail in guardrails):
        return ScopeDecision(verdict="harms", reason="guardrail_breached", effect=effect)
    found = _to_estimate(effect)
    if found is None:
        return ScopeDecision(
            verdict="inconclusive", reason="undefined" if effect.undefined else "too_few_trials", effect=effect
        )
    verdict = decide_planned_verdict(found, plan)
    may_hide_change = (missing and missing.allows_effect) or any(each.missing_allow_breach for each in guardrails)
    if verdict == "no_effect" and may_hide_change:
        return ScopeDecision(verdict="inconclusive", reason="missing_trials", effect=effect)
    reason: VerdictReason = "within_min_effect" if verdict == "no_effect" else "excludes_zero"
    if verdict == "inconclusive":
        reason = "below_min_effect" if plan.direction_known else "unknown_direction"
        reason = reason if excludes_zero(found) else "includes_zero"
    return ScopeDecision(verdict=verdict, reason=reason, effect=effect)


def _check_guardrail(pair: PairedArms, plan: AnalysisPlan, guardrail: GuardrailLimit) -> GuardrailCheck:
    metric = pair.columns.read_metric(guardrail.metric, guardrail.metric_type)
    guarded = PairedArms.from_columns(pair.columns, metric, pair.arms, pair.alpha, pair.method)
    effect = guarded.build_effect(plan.scope)
    found, limit = _to_estimate(effect), (guardrail.tolerance, guardrail.lower_is_better)
    return GuardrailCheck(
        metric=metric.name,
        metric_type=metric.type,
        tolerance=guardrail.tolerance,
        lower_is_better=guardrail.lower_is_better,
        effect=effect,
        breached=None if found is None else is_breached(found, *limit),
        missing_allow_breach=any(
            exceeds_tolerance(each, *limit) for each in estimate_extremes(guarded, plan.scope) or ()
        ),
    )


def _list_cost_metrics(pair: PairedArms, plan: AnalysisPlan) -> list[str]:
    """List the metrics whose cost is reported.

    That includes the deciding metric if it is an amount compared among passing trials.
    """
    own = [plan.metric] if pair.metric.type == "amount" and pair.columns.passed is not None else []
    return list(dict.fromkeys([*own, *plan.cost_metrics]))


def _compare_cost(pair: PairedArms, plan: AnalysisPlan, name: str) -> CostComparison:
    columns, metric = pair.columns, pair.columns.read_metric(name, "amount")
    return CostComparison(
        metric=name,
        effect=PairedArms.from_columns(columns, metric, pair.arms, pair.alpha, pair.method).build_effect(plan.scope),
        among_passing=columns.passed is not None,
        control_per_success=columns.compute_cost_per_success(pair.arms[0], metric),
        treatment_per_success=columns.compute_cost_per_success(pair.arms[1], metric),
    )


def _to_estimate(effect: EffectEstimate) -> IntervalEstimate | None:
    return None if effect.interval is None else IntervalEstimate(*np.array([effect.estimate, *effect.interval]))
