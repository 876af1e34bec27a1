"""Write the lines of detail that explain a verdict. A line appears only when there is something to report."""

import re
from collections.abc import Iterator
from functools import partial

from msgspec import Struct

from heeded.document.forest import format_interval
from heeded.reports.analysis.wording import (
    describe_effect,
    describe_scope,
    format_amount,
    format_magnitude,
    format_signed_change,
    format_verdict,
    quote_arm,
)
from heeded.reports.wording import format_usd
from heeded.stats.records import MISSING_AMOUNT_FACTOR, UNCOUNTED_ENDINGS, ArmComparison, ArmStatistics, TrialAnalysis
from heeded.util.text import join_with_and, pluralize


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
