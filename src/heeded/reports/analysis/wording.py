"""Write the opening sentence of an analysis, and format the figures and phrases that its other lines share."""

from collections.abc import Sequence

from heeded.document.forest import format_change, format_interval
from heeded.stats.records import ArmComparison, EffectEstimate, EffectVerdict, GuardrailCheck, TrialAnalysis
from heeded.util.text import join_with_and, pluralize

UNREGISTERED_NOTE = "Exploratory: heeded did not register this plan before the trials ran."


def format_verdict(verdict: EffectVerdict) -> str:
    return verdict.replace("_", " ")


def format_rate(share: float) -> str:
    """Format a share as a percentage. Only exactly 0 shows as 0%, and only exactly 1 as 100%."""
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.1%" if share < 0.0005 else ">99.9%" if share >= 0.9995 else f"{share:.1%}"


def format_amount(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def format_magnitude(value: float, relative: bool) -> str:
    """Format the size of a change, with its unit and without its sign."""
    figure = format_change(abs(value), relative).lstrip("+").replace(".0%", "%").removesuffix(".0")
    return figure if relative else f"{figure} point{'s' * (figure != '1')}"


def format_signed_change(value: float, relative: bool) -> str:
    return format_change(value, relative) + " points" * (not relative)


def quote_arm(arm: str) -> str:
    """Quote an arm's name. Arms are often called on, off, with or without, which would read as part of the sentence."""
    return f"'{arm}'"


def describe_scope(effect: EffectEstimate) -> str:
    if effect.scope == "general":
        return "tasks like these"
    return "this task" if effect.tasks == 1 else f"these {effect.tasks:,} tasks"


def describe_effect(effect: EffectEstimate, relative: bool, *, among_passing: bool = False) -> str:
    if effect.estimate is None:
        return f"no estimate, because {explain_missing_estimate(effect, 'it', among_passing=among_passing)}"
    interval = format_interval(effect.interval, relative) if effect.interval else "too few trials for an interval"
    return f"{format_signed_change(effect.estimate, relative)} ({interval})"


def explain_missing_estimate(effect: EffectEstimate, metric: str, *, among_passing: bool = False) -> str:
    trial, where = "passing trial" if among_passing else "trial", join_with_and(effect.undefined_in)
    match effect.undefined:
        case "empty_stratum":
            return f"no task in stratum {where} has a measured {trial} in both arms"
        case "zero_amount":
            return f"{metric} is zero for an arm in {where}"
        case "negative_amount":
            return f"{metric} is negative in {where}"
        case _:
            return f"no task has a measured {trial} in both arms"


def format_verdict_sentence(analysis: TrialAnalysis, comparison: ArmComparison, *, exploratory: bool) -> str:
    label = format_verdict(comparison.verdict).capitalize() + " (exploratory)" * exploratory
    return f"{label}: {_explain_verdict(analysis, comparison)}."


def _explain_verdict(analysis: TrialAnalysis, comparison: ArmComparison) -> str:
    plan, effect, relative = analysis.plan, comparison.effect, analysis.metric_type == "amount"
    arm, control = quote_arm(comparison.arm), quote_arm(plan.control)
    breached = [guardrail for guardrail in comparison.guardrails if guardrail.breached]
    if breached:
        return f"{arm} breaches a guardrail, as " + " and ".join(map(_describe_breach, breached))
    if effect.estimate is None:
        cause = explain_missing_estimate(effect, plan.metric, among_passing=analysis.among_passing)
        return f"{arm} cannot be compared with {control}, because {cause}"
    metric = plan.metric + " among passing trials" * analysis.among_passing
    seen = f"{metric} is the same in {arm} as in {control}"
    if abs(effect.estimate) > 1e-9:
        direction = "higher" if effect.estimate > 0 else "lower"
        seen = f"{metric} is {format_magnitude(effect.estimate, relative)} {direction} in {arm} than in {control}"
    if effect.interval is None:
        return f"{seen}, but there are too few trials to tell that from chance"
    where, least = f"on {describe_scope(effect)}", format_magnitude(plan.min_effect, relative)
    ends = format_interval(effect.interval, relative)
    interval = f"{_format_confidence(analysis)} interval {ends}"
    match comparison.reason:
        case "within_min_effect":
            return f"{where}, {seen}, and any true change is within the {least} that would matter ({interval})"
        case "below_min_effect":
            return f"{where}, {seen} ({interval}), which is more than chance but short of the {least} that would matter"
        case "includes_zero":
            return f"{seen}, but {_explain_uncertainty(comparison)}{where} it could be better or worse ({interval})"
        case "missing_trials":
            hidden = _describe_missing_trial_risk(comparison, relative)
            return f"in the measured trials {seen} ({interval}), but the missing ones {hidden}"
        case "unknown_direction":
            return f"{where}, {seen} ({interval}), but whether that is better or worse was not stated"
        case _:
            return f"{where}, {seen} ({interval}){_describe_caveat(comparison)}"


def _describe_missing_trial_risk(comparison: ArmComparison, relative: bool) -> str:
    if comparison.missing and comparison.missing.allows_effect:
        return f"allow any change from {format_interval(comparison.missing.estimate, relative)}" + " points" * (
            not relative
        )
    return "allow a breach of a guardrail"


def _describe_caveat(comparison: ArmComparison) -> str:
    """Describe what could overturn a verdict of helps or harms."""
    bounds = comparison.missing
    if bounds and {bounds.worst_verdict, bounds.best_verdict} == {"helps", "harms"}:
        return ", though the missing trials could reverse that"
    if comparison.verdict == "helps" and any(each.missing_allow_breach for each in comparison.guardrails):
        return ", though the missing trials allow a breach of a guardrail"
    if comparison.verdict == "helps" and (unjudged := [g.metric for g in comparison.guardrails if g.breached is None]):
        return f", though the guardrail on {join_with_and(unjudged)} could not be judged"
    return ""


def _explain_uncertainty(comparison: ArmComparison) -> str:
    influence, effect = comparison.influence, comparison.effect
    if effect.scope == "fixed" or not influence:
        return ""
    if influence.concentrated:
        few = len(influence.carriers)
        return f"most of that comes from {few:,} of the {effect.tasks:,} tasks, so "
    if comparison.scopes["fixed"].verdict in ("helps", "harms"):
        return f"{effect.tasks:,} tasks are too few, or differ too much, to speak for others, so "
    return ""


def _describe_breach(guardrail: GuardrailCheck) -> str:
    relative = guardrail.metric_type == "amount"
    moved = format_magnitude(guardrail.effect.estimate or 0, relative)
    verb = "rises" if guardrail.lower_is_better else "falls"
    limit = format_magnitude(guardrail.tolerance, relative)
    return f"{guardrail.metric} {verb} by {moved} where at most {limit} is allowed"


def _format_confidence(analysis: TrialAnalysis) -> str:
    return f"{analysis.confidence * 100:.4g}%"


def format_multi_arm_sentence(analysis: TrialAnalysis, *, exploratory: bool) -> str:
    forms: dict[EffectVerdict, tuple[str, str]] = {
        "helps": ("helps", "help"),
        "harms": ("harms", "harm"),
        "no_effect": ("has no effect", "have no effect"),
        "inconclusive": ("is inconclusive", "are inconclusive"),
    }
    clauses = [
        f"{join_with_and(arms)} {verbs[len(arms) > 1]}"
        for verdict, verbs in forms.items()
        if (arms := [quote_arm(each.arm) for each in analysis.comparisons if each.verdict == verdict])
    ]
    plan = analysis.plan
    where = "tasks like these" if any(c.effect.scope == "general" for c in analysis.comparisons) else "these tasks"
    label = f"Against {quote_arm(plan.control)}, by {plan.metric} on {where}" + " (exploratory)" * exploratory
    return f"{label}: {'; '.join(clauses)}."


def format_void_sentence(reasons: Sequence[str]) -> str:
    return f"Void: {pluralize(len(reasons), 'validity check')} failed, so no estimate is shown."


def list_plan_notes(analysis: TrialAnalysis, registered: bool) -> list[str]:
    plan, relative = analysis.plan, analysis.metric_type == "amount"
    kind = "an amount, compared as a ratio" if relative else "a rate"
    better = "lower is better" if plan.lower_is_better else "higher is better"
    better = better if plan.direction_known else "its name does not say which way is better"
    minimum = format_magnitude(plan.min_effect, relative)
    notes = [f"{plan.metric} is taken as {kind}; {better}; the minimum effect is {minimum}."]
    arms = len(analysis.comparisons)
    if arms > 1:
        notes.append(
            f"The {arms} comparisons share one 5% error rate, so each interval is at {_format_confidence(analysis)}."
        )
    if plan.method == "bootstrap":
        notes.append("The interval over tasks is a percentile bootstrap, which is too narrow when tasks are few.")
    if not registered:
        notes.append(UNREGISTERED_NOTE)
    return notes
