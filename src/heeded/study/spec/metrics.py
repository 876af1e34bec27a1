"""The metrics that can decide a study, and the conversion of its trials and spec into input for the statistics."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from heeded.stats.metric_names import infer_better_direction
from heeded.stats.records import AnalysisPlan, GuardrailLimit, MetricType, TrialData
from heeded.study.spec.budget import count_total_tokens
from heeded.study.spec.records import TrialRecord
from heeded.study.spec.schema import StudySpec

REWARD_METRIC_PREFIX = "reward."
"""This prefix and a key of the verifier's reward file name a further metric."""
RULE_METRIC_PREFIX = "rule."
"""This prefix and a rule's id name a metric: the share of trials that did not break that rule."""
COST_METRICS = ("cost_usd", "tokens", "tool_calls")


class TrialMetric(NamedTuple):
    type: MetricType
    lower_is_better: bool
    read: Callable[[TrialRecord], float | None]
    """Reads the value from a trial. None means not measured."""


def _read_success(trial: TrialRecord) -> float | None:
    return float(trial.ending == "passed") if trial.counts else None


def _read_reward(trial: TrialRecord) -> float | None:
    reward = trial.verification.reward if trial.verification and trial.ending != "timed_out" else None
    return _read_success(trial) if reward is None else reward


def _build_reward_metric(key: str, lower_is_better: bool | None) -> TrialMetric:
    """Build the metric for a named reward.

    Unless the plan says which direction is better, lower is better for a reward whose name suggests an error or a cost.
    """
    if lower_is_better is None:
        lower_is_better = "lower" in (infer_better_direction(key, "rate"), infer_better_direction(key, "amount"))

    def read(trial: TrialRecord) -> float | None:
        if trial.ending == "timed_out":
            return float(lower_is_better)
        return trial.verification.rewards.get(key) if trial.verification else None

    return TrialMetric("rate", lower_is_better, read)


def _build_rule_metric(name: str) -> TrialMetric:
    """Build the metric for a rule.

    A trial in which the rule did not apply counts as not breaking it. Leaving it out would select trials by what the
    arm made the agent do.
    """

    def read(trial: TrialRecord) -> float | None:
        check = trial.rules.get(name)
        return None if check is None or check.verdict == "unobservable" else float(check.verdict != "broken")

    return TrialMetric("rate", False, read)


def _count_changed_lines(trial: TrialRecord) -> int | None:
    return sum((file.added or 0) + (file.removed or 0) for file in trial.changes.files) if trial.changes else None


METRICS: dict[str, TrialMetric] = {
    "success": TrialMetric("rate", False, _read_success),
    "reward": TrialMetric("rate", False, _read_reward),
    "cost_usd": TrialMetric("amount", True, lambda trial: trial.cost_usd),
    "tokens": TrialMetric("amount", True, lambda trial: count_total_tokens(trial.usage)),
    "output_tokens": TrialMetric("amount", True, lambda trial: trial.usage.output),
    "calls": TrialMetric("amount", True, lambda trial: trial.calls),
    "tool_calls": TrialMetric("amount", True, lambda trial: trial.tool_calls),
    "seconds": TrialMetric("amount", True, lambda trial: trial.agent_seconds),
    "files_changed": TrialMetric("amount", True, lambda trial: len(trial.changes.files) if trial.changes else None),
    "lines_changed": TrialMetric("amount", True, _count_changed_lines),
}


def find_metric(name: str, lower_is_better: bool | None = None) -> TrialMetric | None:
    if name.startswith(REWARD_METRIC_PREFIX) and name != REWARD_METRIC_PREFIX:
        return _build_reward_metric(name.removeprefix(REWARD_METRIC_PREFIX), lower_is_better)
    if name.startswith(RULE_METRIC_PREFIX) and name != RULE_METRIC_PREFIX:
        return _build_rule_metric(name.removeprefix(RULE_METRIC_PREFIX))
    return METRICS.get(name)


def list_registered_metrics(spec: StudySpec) -> dict[str, TrialMetric]:
    """Return the built-in metrics, and the named rewards and rules that the plan refers to."""
    decision = spec.decision
    names = decision.metric, *(g.metric for g in decision.guardrails), *(p.metric for p in spec.predictions)
    stated = {each.metric: each.lower_is_better for each in decision.guardrails}
    stated[decision.metric] = decision.lower_is_better
    return METRICS | {name: metric for name in names if name and (metric := find_metric(name, stated.get(name)))}


def is_scored(trial: TrialRecord, spec: StudySpec) -> bool:
    """Return whether the trial's metrics enter the analysis: it counts, and is not a censored timeout."""
    return trial.counts and not (trial.ending == "timed_out" and spec.decision.timeouts == "censor")


def build_trial_table(trials: Iterable[TrialRecord], spec: StudySpec, strata: Mapping[str, str]) -> TrialData:
    """Convert trial records into the table that the statistics take.

    `strata` maps tasks to strata. If only some tasks have one, the others form a stratum of their own.
    """
    rows = [(trial, is_scored(trial, spec)) for trial in trials]

    def column(metric: TrialMetric) -> list[float]:
        values = (metric.read(trial) if scored else None for trial, scored in rows)
        return [math.nan if value is None else float(value) for value in values]

    metrics = {name: column(metric) for name, metric in list_registered_metrics(spec).items()}
    return TrialData(
        task=[trial.slot.task for trial, _ in rows],
        arm=[trial.slot.arm for trial, _ in rows],
        metrics=metrics,
        stratum=[strata.get(trial.slot.task) or "(none)" for trial, _ in rows] if any(strata.values()) else None,
        passed=metrics["success"],
        ending=[trial.ending for trial, _ in rows],
    )


def build_analysis_plan(spec: StudySpec, control: str) -> AnalysisPlan:
    """Convert the study's `[decision]` table into the plan that the statistics take."""
    decision, metrics = spec.decision, list_registered_metrics(spec)

    def lower_is_better(name: str, registered: bool | None) -> bool:
        return metrics[name].lower_is_better if registered is None else registered

    return AnalysisPlan(
        metric=decision.metric,
        control=control,
        min_effect=decision.min_effect,
        metric_type=metrics[decision.metric].type,
        lower_is_better=lower_is_better(decision.metric, decision.lower_is_better),
        scope=decision.scope,
        guardrails=tuple(
            GuardrailLimit(
                metric=each.metric,
                tolerance=each.tolerance,
                lower_is_better=lower_is_better(each.metric, each.lower_is_better),
                metric_type=metrics[each.metric].type,
            )
            for each in decision.guardrails
        ),
        method=decision.method,
        treatments=tuple(arm for arm in spec.arms if arm != control),
    )
