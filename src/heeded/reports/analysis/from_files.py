"""Run an exploratory analysis of trial rows that were read from arbitrary files."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from heeded.ingest.exchange.trial_rows import TrialReadOptions, read_trials
from heeded.reports.analysis.results import AnalysisView, build_analysis_view, is_binary
from heeded.stats.metric_names import (
    BetterDirection,
    infer_better_direction,
    infer_metric_type,
    is_cost_name,
    is_success_name,
)
from heeded.stats.records import AnalysisPlan, GuardrailLimit, InferenceScope, IntervalMethod, MetricType
from heeded.util.errors import HeededError


class AnalysisOptions(Struct, frozen=True, kw_only=True):
    """The part of an analysis plan that does not depend on the files' contents."""

    min_effect: float
    metric_type: MetricType | None = None
    lower_is_better: bool | None = None
    """By default this is inferred from the metric's name, where possible."""
    scope: InferenceScope = "general"
    guardrails: tuple[GuardrailLimit, ...] = ()
    costs: tuple[str, ...] = ()
    method: IntervalMethod = "t"
    k: int | None = None


def analyze_files(paths: Sequence[Path], wanted: TrialReadOptions, question: AnalysisOptions) -> AnalysisView:
    """Read trial rows, infer what the options leave open, and analyse them. Notes report what was assumed."""
    others = (*question.costs, *(guardrail.metric for guardrail in question.guardrails))
    rows = read_trials(paths, replace(wanted, other_metrics=others))
    trials, notes, values = rows.trials, list(rows.notes), rows.trials.metrics[rows.metric]
    stated: BetterDirection | None = None
    if question.lower_is_better is not None:
        stated = "lower" if question.lower_is_better else "higher"
    metric_type = question.metric_type or rows.metric_type or infer_metric_type(rows.metric, values, stated)
    direction = stated or infer_better_direction(rows.metric, metric_type)
    plan = AnalysisPlan(
        metric=rows.metric,
        control=rows.require_control(),
        min_effect=question.min_effect,
        metric_type=metric_type,
        lower_is_better=direction == "lower",
        direction_known=direction is not None,
        scope=question.scope,
        guardrails=question.guardrails,
        cost_metrics=question.costs,
        method=question.method,
    )
    if not any(value == value for value in values):
        cause = " ".join(notes) or "Fill in its cells, or name another column."
        raise HeededError(f"No trial has a measurement of {rows.metric!r}. {cause}{' Run them again.' * bool(notes)}")
    if others and trials.passed is None and metric_type == "rate" and direction == "higher" and is_binary(values):
        trials = replace(trials, passed=values)
    if direction == "lower" and not stated:
        notes.append(f"Its name says that lower {rows.metric} is better. If it is not, add --higher-is-better.")
    if direction == "higher" and not stated and not is_success_name(rows.metric):
        notes.append(f"{rows.metric} was taken to count passes. If it counts faults, add --lower-is-better.")
    assumed_amount = metric_type == "amount" and not (question.metric_type or direction == "lower")
    could_be_scores = assumed_amount and not is_cost_name(rows.metric) and _is_within_0_and_1(values)
    if could_be_scores:
        notes.append(f"If {rows.metric} is a score from 0 to 1, add --metric-type rate to compare it in points.")
    try:
        view = build_analysis_view(trials, plan, notes=notes, k=question.k)
    except HeededError as error:
        if could_be_scores and "zero" in str(error):
            raise HeededError(f"{error} {notes[-1]}") from error
        raise
    _refuse_unreachable_limits(view)
    return view


def _is_within_0_and_1(values: Sequence[float]) -> bool:
    return not any(value < 0 or value > 1 for value in values)


def _refuse_unreachable_limits(view: AnalysisView) -> None:
    """Reject a limit of 1 or more on a rate. A minimum effect of 10, meant as points, would always give no effect."""
    checks = view.comparisons[0].guardrails
    limits = [(view.plan.metric, view.metric_type, view.plan.min_effect)]
    for metric, metric_type, limit in (*limits, *((c.metric, c.metric_type, c.tolerance) for c in checks)):
        if metric_type == "rate" and limit >= 1:
            raise HeededError(
                f"{metric!r} is a rate, which cannot change by more than 1, so a limit of {limit:g} decides nothing. "
                "Write 10 points as 0.1 or 10%."
            )
