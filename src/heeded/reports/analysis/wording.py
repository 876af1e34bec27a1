"""Put an analysis into words: its figures, its opening sentence, and the lines of detail that explain a verdict.

A line of detail appears only when there is something to report.
"""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from msgspec import Struct

from heeded.document.forest import format_change, format_interval
from heeded.reports.wording import format_usd
from heeded.stats.records import (
    MISSING_AMOUNT_FACTOR,
    UNCOUNTED_ENDINGS,
    ArmComparison,
    ArmStatistics,
    EffectEstimate,
    EffectVerdict,
    GuardrailCheck,
    TrialAnalysis,
)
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


class VerdictDetail(Struct, frozen=True):
    topic: str
    text: str
    warns: bool = False


def list_verdict_details(analysis: TrialAnalysis, comparison: ArmComparison, all_tasks: int) -> list[VerdictDetail]:
    left_out = partial(_describe_excluded_tasks, all_tasks)
    parts = (
        _describe_scopes,
        _describe_guardrails,
        _describe_costs,
        _describe_task_influence,
        _describe_variance,
        _describe_missing_trials,
        left_out,
        _warn_if_pooling_reverses_effect,
        _suggest_next_step,
    )
    return [detail for part in parts for detail in part(analysis, comparison)]


def _describe_scopes(analysis: TrialAnalysis, comparison: ArmComparison) -> Iterator[VerdictDetail]:
    effect = comparison.effect
    if len({decision.verdict for decision in comparison.scopes.values()}) > 1:
        each = (
            f"{format_verdict(d.verdict)} on {describe_scope(d.effect)} ({s})" for s, d in comparison.scopes.items()
        )
        yield VerdictDetail("scope", "; ".join(each).capitalize() + ".")
    if effect.tasks == 1 and effect.estimate is not None:
        yield VerdictDetail("scope", "One task says nothing about others, so the scope is fixed.")
    if effect.mann_whitney_p is not None and effect.control is not None and effect.treatment is not None:
        control, arm, metric = quote_arm(analysis.plan.control), quote_arm(comparison.arm), analysis.plan.metric
        before, after = _format_metric_value(metric, effect.control), _format_metric_value(metric, effect.treatment)
        medians = f"{before} in {control}, {after} in {arm}"
        yield VerdictDetail("medians", f"{medians}; Mann-Whitney p = {effect.mann_whitney_p:.2g}.")
    strata = sorted({task.stratum for task in comparison.tasks if task.stratum})
    if len(strata) > 1:
        yield VerdictDetail("strata", f"{len(strata):,} strata weigh the same: {join_with_and(strata)}.")


def _format_metric_value(metric: str, value: float) -> str:
    return format_usd(value) if "usd" in re.split(r"[\W_]+", metric.lower()) and value >= 0 else format_amount(value)


def _describe_guardrails(analysis: TrialAnalysis, comparison: ArmComparison) -> Iterator[VerdictDetail]:
    for check in comparison.guardrails:
        relative, effect = check.metric_type == "amount", check.effect
        among = " among passing trials" * (relative and analysis.arms[comparison.arm].passed is not None)
        state = "Breached" if check.breached else "Not judged"
        if check.breached is False and effect.interval:
            worst = effect.interval[1] if check.lower_is_better else -effect.interval[0]
            state = "Holds" if worst <= check.tolerance else "No breach is shown, but one is not ruled out"
            if check.missing_allow_breach:
                state = "No breach is shown, but the missing trials allow one"
        limit = f"it may {'rise' if check.lower_is_better else 'fall'} by {format_magnitude(check.tolerance, relative)}"
        text = f"{check.metric}{among}: {describe_effect(effect, relative)}; {limit}. {state}."
        yield VerdictDetail("guardrail", text, state != "Holds")


def _describe_costs(analysis: TrialAnalysis, comparison: ArmComparison) -> Iterator[VerdictDetail]:
    names = analysis.plan.control, comparison.arm
    for cost in comparison.costs:
        sentences = []
        if cost.metric != analysis.plan.metric:
            among = "among passing trials" if cost.among_passing else "over all trials, passed or not"
            fewer = 0 < cost.effect.tasks < comparison.effect.tasks
            among += f" of {pluralize(cost.effect.tasks, 'task')}" * fewer
            sentences.append(
                f"{cost.metric} {among}: {describe_effect(cost.effect, True, among_passing=cost.among_passing)}."
            )
        each = cost.control_per_success, cost.treatment_per_success
        if any(value is not None for value in each):
            figures = ("unknown" if value is None else _format_metric_value(cost.metric, value) for value in each)
            spent = (f"{figure} in {quote_arm(name)}" for figure, name in zip(figures, names, strict=True))
            sentences.append(f"Per success, with failures paid for: {', '.join(spent)}.")
        if sentences:
            yield VerdictDetail("cost", " ".join(sentences))
    among_passing = comparison.costs or any(check.metric_type == "amount" for check in comparison.guardrails)
    if among_passing and comparison.pass_counts_differ:
        passes = ", ".join(
            f"{analysis.arms[n].passed:,} of {analysis.arms[n].trials:,} in {quote_arm(n)}" for n in names
        )
        yield VerdictDetail("cost", f"Pass counts differ ({passes}), so the passing trials may not be alike.", True)


def _describe_task_influence(analysis: TrialAnalysis, comparison: ArmComparison) -> Iterator[VerdictDetail]:
    influence = comparison.influence
    if not influence:
        return
    if influence.concentrated and influence.carried_share is not None:
        share = "all" if influence.carried_share >= 0.995 else f"{influence.carried_share:.0%}"
        verb = "carries" if len(influence.carriers) == 1 else "carry"
        text = f"{join_with_and(influence.carriers)} {verb} {share} of the effect."
        if comparison.effect.scope == "general":
            text += " With so few tasks behind it, even this interval may be too narrow."
        yield VerdictDetail("reliance", text, True)
    if comparison.reason in ("guardrail_breached", "missing_trials"):
        return
    without = f"the estimate is {format_signed_change(influence.estimate_without, analysis.metric_type == 'amount')}"
    rests = influence.verdict_rests_on
    if not rests:
        if comparison.verdict in ("helps", "harms"):
            yield VerdictDetail(
                "reliance", f"The verdict stands without {influence.task}, which weighs most: {without}."
            )
    elif rests == (influence.task,):
        verdict = format_verdict(influence.verdict_without)
        yield VerdictDetail("reliance", f"Without {influence.task}, {without} and the verdict is: {verdict}.", True)
    else:
        which = f"any one of {join_with_and(rests)}" if len(rests) > 2 else " or ".join(rests)
        yield VerdictDetail("reliance", f"Leaving out {which} changes the verdict.", True)


def _describe_variance(analysis: TrialAnalysis, comparison: ArmComparison) -> Iterator[VerdictDetail]:
    variance = comparison.variance
    if variance:
        of = "log ratio" if analysis.metric_type == "amount" else "difference"
        if variance.repeated_cells and not variance.varying_cells:
            between = f" Between tasks: {variance.total:.2g}." if variance.total else ""
            yield VerdictDetail("variance", f"No task varies between repeats in either arm.{between}")
        elif variance.within is not None and variance.between is not None:
            parts = f"{variance.within:.2g} within tasks, {variance.between:.2g} between them"
            yield VerdictDetail("variance", f"Of a task's {of}: {parts}.")
        elif variance.total:
            yield VerdictDetail("variance", f"Of a task's {of}: {variance.total:.2g}. Splitting it takes repeats.")
    for topic, tasks, rate in (("floor", comparison.floor, "0%"), ("ceiling", comparison.ceiling, "100%")):
        if tasks:
            share = f"{len(tasks):,} of {pluralize(comparison.effect.tasks, 'task')}"
            yield VerdictDetail(topic, f"{share} at {rate} in both arms: {join_with_and(tasks)}.")


def _describe_missing_trials(analysis: TrialAnalysis, comparison: ArmComparison) -> Iterator[VerdictDetail]:
    arms = {name: analysis.arms[name] for name in (analysis.plan.control, comparison.arm)}
    bounds, relative = comparison.missing, analysis.metric_type == "amount"
    sentences, warns = [], False
    if any(arm.unmeasured for arm in arms.values()):
        sentences.append(
            f"Unmeasured, and not scored: {', '.join(_format_unmeasured(name, arm) for name, arm in arms.items())}."
        )
    if bounds and any(bounds.absent_rows):
        absent = (f"{count:,} in {quote_arm(name)}" for name, count in zip(arms, bounds.absent_rows, strict=True))
        sentences.append(f"Rows that seem absent, going by the other tasks and arm: {', '.join(absent)}.")
    if bounds:
        given = (
            f"Within {MISSING_AMOUNT_FACTOR} times their task's mean either way"
            if relative
            else "Whatever their results"
        )
        text = f"{given}, the estimate lies from {format_interval(bounds.estimate, relative)}" + " points" * (
            not relative
        )
        warns = {bounds.worst_verdict, bounds.best_verdict} != {comparison.verdict}
        warns &= comparison.reason != "guardrail_breached"
        worst, best = format_verdict(bounds.worst_verdict), format_verdict(bounds.best_verdict)
        sentences.append(text + (f"; the verdict at worst: {worst}, at best: {best}." if warns else "."))
    if sentences:
        yield VerdictDetail("missing", " ".join(sentences), warns)


def _describe_excluded_tasks(
    all_tasks: int, analysis: TrialAnalysis, comparison: ArmComparison
) -> Iterator[VerdictDetail]:
    how = "passing and measured" if analysis.among_passing else "measured"
    one_sided = {analysis.plan.control: comparison.control_only, comparison.arm: comparison.treatment_only}
    neither = all_tasks - comparison.effect.tasks - sum(map(len, one_sided.values()))
    if neither:
        yield VerdictDetail("left out", f"{pluralize(neither, 'task')} {how} in neither arm.")
    for name, tasks in one_sided.items():
        if tasks:
            yield VerdictDetail(
                "left out",
                f"{pluralize(len(tasks), 'task')} {how} only in {quote_arm(name)}: {join_with_and(tasks)}.",
                True,
            )


def _warn_if_pooling_reverses_effect(analysis: TrialAnalysis, comparison: ArmComparison) -> Iterator[VerdictDetail]:
    before, after = (analysis.arms[name].mean for name in (analysis.plan.control, comparison.arm))
    if comparison.reason != "excludes_zero" or before is None or after is None:
        return
    if (after - before) * (comparison.effect.estimate or 0) < 0:
        text = "The table of arms points the other way. It pools trials, so large tasks and uneven counts sway it"
        yield VerdictDetail("pooled", f"{text}; the verdict compares like with like.", True)


def _format_unmeasured(name: str, arm: ArmStatistics) -> str:
    causes = [f"{count:,} {end.replace('_', ' ')}" for end, count in arm.endings.items() if end in UNCOUNTED_ENDINGS]
    return f"{arm.unmeasured:,} of {arm.trials:,} in {quote_arm(name)}" + (f" ({', '.join(causes)})" if causes else "")


def _suggest_next_step(analysis: TrialAnalysis, comparison: ArmComparison) -> Iterator[VerdictDetail]:
    if 0 < comparison.effect.tasks == len(comparison.floor) + len(comparison.ceiling):
        text = "No task can show a difference. Add tasks that the control passes only some of the time."
        yield VerdictDetail("next", text, comparison.verdict == "no_effect")
        return
    if comparison.verdict != "inconclusive":
        return
    likely = "would be likely to settle it, if the effect and its spread are as seen here."
    if comparison.reason == "unknown_direction":
        text = "Say which way is better: add --lower-is-better or --higher-is-better."
    elif comparison.reason == "missing_trials":
        text = "Measure the missing trials. Where one failed by the agent's own doing, record it as a failure."
    elif comparison.reason == "undefined":
        text = "Run the same tasks in both arms, under the same names."
    elif comparison.reason == "too_few_trials":
        text = "Run several trials of each task in each arm."
    elif comparison.more_tasks:
        text = f"About {pluralize(comparison.more_tasks, 'more task')} {likely}"
    elif comparison.more_trials:
        text = f"About {pluralize(comparison.more_trials, 'more trial')} of each task in each arm {likely}"
    elif analysis.plan.min_effect:
        text = "The estimate is so near the minimum effect that no practical number of trials would settle it."
    else:
        text = "No practical number of trials would settle it. Set a minimum effect above zero."
    yield VerdictDetail("next", text)
