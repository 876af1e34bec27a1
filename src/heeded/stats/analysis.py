"""Analyses a table of trials under a plan, and gives a verdict for each treatment arm."""

import math

import numpy as np
from msgspec.structs import replace

from heeded.stats import diagnostics
from heeded.stats.intervals import IntervalEstimate, split_alpha
from heeded.stats.pairing import PairedArms, compute_missing_bounds, estimate_extremes
from heeded.stats.records import (
    MAX_ARMS,
    AnalysisPlan,
    ArmComparison,
    CostComparison,
    EffectEstimate,
    GuardrailCheck,
    GuardrailLimit,
    MissingBounds,
    ScopeDecision,
    TrialAnalysis,
    TrialData,
    VerdictReason,
)
from heeded.stats.tables import MetricColumn, TrialArrays, quote_names
from heeded.stats.verdict import decide_planned_verdict, exceeds_tolerance, excludes_zero, is_breached
from heeded.util.errors import HeededError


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
    more = diagnostics.estimate_extra_samples(pair, plan, effect) if needs_more else None
    return replace(
        comparison,
        tasks=diagnostics.estimate_task_effects(pair),
        floor=diagnostics.find_tasks_at_rate(pair, 0),
        ceiling=diagnostics.find_tasks_at_rate(pair, 1),
        variance=diagnostics.decompose_variance(pair),
        influence=diagnostics.measure_influence(pair, plan, effect.scope),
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
