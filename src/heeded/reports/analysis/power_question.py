"""Turn the options of `heeded power`, and any pilot, into assumptions, and choose the report that answers them."""

from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from heeded.reports.analysis.power import (
    DetectableChangeReport,
    PowerReport,
    build_detectable_change_report,
    build_power_report,
)
from heeded.stats.metric_names import infer_better_direction, infer_metric_type
from heeded.stats.power_pilot import apply_pilot, fit_pilot, require_pilot_variation
from heeded.stats.records import (
    AnalysisPlan,
    DesignPrices,
    InferenceScope,
    IntervalMethod,
    MetricType,
    PilotEstimates,
    PowerAssumptions,
)
from heeded.util.errors import HeededError

_PILOT_ONLY = "metric", "metric_type", "control", "task", "arm", "stratum", "passed", "error", "cost", "pilot_repeats"


class PowerQuestion(Struct, frozen=True, kw_only=True):
    """The options of `heeded power`, each under the name of its flag."""

    tasks: int | None
    repeats: int | None
    baseline: float | None
    mean: float | None
    sd: float | None
    effect: float | None
    min_effect: float | None
    lower_is_better: bool | None
    task_spread: float | None
    effect_spread: float | None
    scope: InferenceScope
    method: IntervalMethod
    arms: int
    strata: tuple[int, ...] | None
    trial_cost: float | None
    task_cost: float
    max_tasks: int | None
    seed: int
    pilot: tuple[Path, ...]
    metric: str | None
    metric_type: MetricType | None
    control: str | None
    task: str | None
    arm: str | None
    stratum: str | None
    passed: str | None
    error: str | None
    cost: str | None
    pilot_repeats: int | None


def answer_power_question(options: PowerQuestion) -> PowerReport | DetectableChangeReport:

    _validate_options(options)
    pilot, notes = _read_pilot(options) if options.pilot else (None, ())
    metric_type: MetricType = pilot.metric_type if pilot else "amount" if options.mean else "rate"
    variation = options.sd / options.mean if options.mean and options.sd is not None else None
    prices = DesignPrices(trial=options.trial_cost or (pilot.trial_cost if pilot else None), task=options.task_cost)
    tasks = options.tasks or (pilot.tasks if pilot else None)
    repeats = options.repeats or (pilot.repeats if pilot else None)
    if metric_type == "amount" and options.effect is None:
        if variation is None and pilot:
            variation = require_pilot_variation(pilot)
        if variation is None or repeats is None:
            raise HeededError("The detectable change depends on the trials in each arm. Give them as --repeats.")
        return build_detectable_change_report(
            variation, tasks or 1, repeats, options.arms, prices, pilot=pilot, read_notes=notes
        )
    if options.effect is None or options.min_effect is None:
        raise HeededError(
            "Power needs the effect that you hope for, and the smallest that matters. "
            "Give both, such as --effect 0.2 --min-effect 0.1."
        )
    named_as_cost = pilot is not None and infer_better_direction(pilot.metric, metric_type) == "lower"
    assumptions = PowerAssumptions(
        effect=options.effect,
        min_effect=options.min_effect,
        metric_type=metric_type,
        baseline=options.baseline,
        variation=variation,
        lower_is_better=named_as_cost if options.lower_is_better is None else options.lower_is_better,
        scope=options.scope,
        method=options.method,
        arms=options.arms,
        strata=options.strata or (pilot.strata if pilot else (1,)),
        seed=options.seed,
        score_sd=options.sd if metric_type == "rate" else None,
    )
    spreads = {"task_spread": options.task_spread, "effect_spread": options.effect_spread}
    stated = {name: spread for name, spread in spreads.items() if spread is not None}
    assumptions = replace(apply_pilot(assumptions, pilot) if pilot else assumptions, **stated)
    return build_power_report(
        assumptions, tasks, repeats, prices, most_tasks=options.max_tasks, pilot=pilot, read_notes=notes
    )


def _format_flag(field: str) -> str:
    return "--" + field.replace("_", "-")


def _validate_options(options: PowerQuestion) -> None:
    for field in options.__struct_fields__:
        value = getattr(options, field)
        if isinstance(value, float) and not abs(value) < 1e100:
            raise HeededError(f"{_format_flag(field)} is {value}. Give a finite number of ordinary size.")
        if field in _PILOT_ONLY and value is not None and not options.pilot:
            raise HeededError(f"{_format_flag(field)} describes a pilot's rows. Name them with --pilot.")
    of_scores = options.mean is None and options.baseline is not None
    if (options.mean is None) != (options.sd is None) and not of_scores:
        raise HeededError("An amount is described by its mean and SD together. Give both --mean and --sd.")
    if options.mean and (options.baseline is not None or options.task_spread is not None):
        raise HeededError("--baseline and --task-spread are for a rate, and --mean for an amount. Give only one kind.")
    if options.mean is None and options.baseline is None and not options.pilot:
        raise HeededError("The control's level is unknown. Give --baseline for a rate, --mean and --sd, or --pilot.")


def _read_pilot(options: PowerQuestion) -> tuple[PilotEstimates, tuple[str, ...]]:
    from heeded.ingest.exchange.trial_rows import TrialReadOptions, read_trials

    costs = (options.cost,) if options.cost else ()
    wanted = TrialReadOptions(
        metric=options.metric,
        other_metrics=costs,
        task=options.task or "task",
        arm=options.arm or "arm",
        stratum=options.stratum,
        passed=options.passed,
        error=options.error,
        control=options.control,
    )
    rows = read_trials(options.pilot, wanted)
    stated: MetricType | None = "amount" if options.mean else None if options.baseline is None else "rate"
    by_name = infer_metric_type(rows.metric, rows.trials.metrics[rows.metric])
    plan = AnalysisPlan(
        metric=rows.metric,
        metric_type=stated or options.metric_type or rows.metric_type or by_name,
        control=rows.arms[0] if len(rows.arms) == 1 else rows.require_control(),
        min_effect=0,
        cost_metrics=costs,
    )
    return fit_pilot(rows.trials, plan, options.pilot_repeats), rows.notes
