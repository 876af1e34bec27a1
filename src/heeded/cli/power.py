"""`heeded power`: how many trials a question needs."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click
from msgspec import Struct
from msgspec.structs import replace

from heeded.cli.output import TableCell, TerminalScreen, print_json
from heeded.stats.records import (
    MAX_REPEATS,
    MAX_TASKS,
    TARGET_POWER,
    AnalysisPlan,
    DesignPrices,
    InferenceScope,
    IntervalMethod,
    MetricType,
    PilotEstimates,
    PowerAssumptions,
    StudyDesign,
)
from heeded.util.errors import HeededError

if TYPE_CHECKING:
    from heeded.reports.analysis.power import DetectableChangeReport, PowerReport

_TASKS, _SIZE, _POSITIVE = click.IntRange(1, MAX_TASKS), click.FloatRange(0), click.FloatRange(0, min_open=True)
_REPEATS = click.IntRange(1, MAX_REPEATS)
_PILOT_ONLY = "metric", "metric_type", "control", "task", "arm", "stratum", "passed", "error", "cost", "pilot_repeats"


class _PowerOptions(Struct, frozen=True, kw_only=True):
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


def _parse_strata(context: click.Context, option: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    parts: list[Any] = text.split(",")
    sizes = tuple(_TASKS.convert(part, option, context) for part in parts)
    return (1,) * sizes[0] if len(sizes) == 1 else sizes


@click.command("power")
@click.option("--tasks", type=_TASKS, metavar="N", help="Tasks in the study.")
@click.option("--repeats", type=_REPEATS, metavar="K", help="Trials of each task in each arm.")
@click.option("--baseline", type=float, metavar="P", help="The control's rate, such as 0.4.")
@click.option("--mean", type=_POSITIVE, metavar="M", help="The control's mean, for an amount such as cost.")
@click.option("--sd", type=_SIZE, metavar="S", help="The SD between repeats of that amount, or of a score.")
@click.option("--effect", type=float, metavar="X", help="Treatment minus control; for an amount, the relative change.")
@click.option("--min-effect", type=float, metavar="X", help="The smallest effect that matters.")
@click.option("--lower-is-better/--higher-is-better", default=None, help="Whether a negative effect is the good one.")
@click.option("--task-spread", type=float, metavar="SD", help="How tasks' rates differ, in logits. By default 0.")
@click.option("--effect-spread", type=float, metavar="SD", help="How tasks' effects differ, in logits or logs.")
@click.option(
    "--scope",
    type=click.Choice(get_args(InferenceScope)),
    default="general",
    help="Plan for tasks like these, or for exactly these.",
)
@click.option(
    "--method", type=click.Choice(get_args(IntervalMethod)), default="t", help="How the interval is computed."
)
@click.option("--arms", type=int, default=2, metavar="N", help="Arms, with the control.")
@click.option(
    "--strata", callback=_parse_strata, metavar="N|A,B,..", help="A number of equal strata, or their relative sizes."
)
@click.option("--trial-cost", type=_POSITIVE, metavar="C", help="What one trial costs.")
@click.option("--task-cost", type=_SIZE, default=0.0, metavar="C", help="What writing one task costs.")
@click.option("--max-tasks", type=_TASKS, metavar="N", help="The most tasks that the cheapest design may have.")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="The seed of the simulation.")
@click.option("--pilot", type=click.Path(path_type=Path), multiple=True, metavar="ROWS", help="Trials to plan from.")
@click.option("--metric", metavar="COLUMN", help="The pilot's metric.")
@click.option(
    "--metric-type", type=click.Choice(get_args(MetricType)), help="By default, 0 and 1 or a score is a rate."
)
@click.option("--control", metavar="ARM", help="The pilot's control arm.")
@click.option("--task", metavar="COLUMN", help="The pilot's column of tasks.")
@click.option("--arm", metavar="COLUMN", help="The pilot's column of arms.")
@click.option("--stratum", metavar="COLUMN", help="The pilot's column of strata.")
@click.option("--passed", metavar="COLUMN", help="Use an amount only where this column says pass.")
@click.option("--error", metavar="COLUMN", help="Leave unscored the pilot's trials that this column marks.")
@click.option("--cost", metavar="COLUMN", help="The pilot's column whose mean prices a trial.")
@click.option("--pilot-repeats", type=_REPEATS, metavar="K", help="Repeats that the pilot was meant to have.")
@click.option("--json", "as_json", is_flag=True, help="Print one complete JSON document.")
def power_command(as_json: bool, **given: Any) -> None:
    """How many trials a question needs, before any is paid for.

    \b
    A rate:        heeded power --tasks 30 --repeats 3 --baseline 0.4 --effect 0.2 --min-effect 0.1
    A score:       heeded power --tasks 10 --repeats 3 --baseline 0.6 --sd 0.15 --effect 0.15 --min-effect 0.1
    From a pilot:  heeded power --pilot rows.csv --metric ok --control off --effect 0.2 --min-effect 0.1
    A cost:        heeded power --mean 0.2 --sd 0.04 --repeats 10
    """
    options = _PowerOptions(**given)
    _validate_options(options)
    # The matrices are small, and on a busy machine threads that wait for each other take several times as long.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from heeded.reports.analysis.power import PowerReport

    answer = _compute_answer(options)
    if as_json:
        print_json(answer)
        return
    screen = TerminalScreen()
    screen.print_line((answer.summary, "bold"))
    if isinstance(answer, PowerReport):
        _print_power(screen, answer)
    else:
        _print_detectable(screen, answer)
    screen.print_line()
    for note in answer.notes:
        screen.print_line((note, "dim"))


def _format_flag(field: str) -> str:
    return "--" + field.replace("_", "-")


def _validate_options(options: _PowerOptions) -> None:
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


def _read_pilot(options: _PowerOptions) -> tuple[PilotEstimates, tuple[str, ...]]:
    from heeded.ingest.exchange.trial_rows import TrialReadOptions, read_trials
    from heeded.stats.metric_names import infer_metric_type
    from heeded.stats.power_pilot import fit_pilot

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


def _compute_answer(options: _PowerOptions) -> "PowerReport | DetectableChangeReport":
    from heeded.reports.analysis.power import build_detectable_change_report, build_power_report
    from heeded.stats.metric_names import infer_better_direction
    from heeded.stats.power_pilot import apply_pilot, require_pilot_variation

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


def _print_power(screen: TerminalScreen, answer: "PowerReport") -> None:
    for sentence in answer.advice:
        screen.print_line(sentence)
    by_shape = {(design.tasks, design.repeats): design for design in answer.table}
    rows, columns = (sorted(set(sizes)) for sizes in zip(*by_shape, strict=True))
    unit = "trials" if answer.table[0].cost is None else "cost"
    screen.print_heading(f"{'Power' if answer.assumptions.effect else 'False alarms'} ({unit}) by repeats")
    cells = zip(
        *(_format_design_column([by_shape.get((row, column)) for row in rows]) for column in columns), strict=True
    )
    screen.print_table(
        [[f"{row:,}", *line] for row, line in zip(rows, cells, strict=True)],
        header=("tasks", *map(str, columns)),
        right="r" * (len(columns) + 1),
    )


def _format_design_column(designs: Sequence[StudyDesign | None]) -> list[TableCell]:
    from heeded.reports.analysis.power import format_design_cost, format_probability

    bills = [
        "" if not d else f"({d.trials:,})" if d.cost is None else f"({format_design_cost(d.cost)})" for d in designs
    ]
    width = max(map(len, bills)) + 1
    return [
        [(format_probability(design.power), "green" * (design.power >= TARGET_POWER)), (bill.rjust(width), "dim")]
        if design
        else ""
        for design, bill in zip(designs, bills, strict=True)
    ]


def _print_detectable(screen: TerminalScreen, answer: "DetectableChangeReport") -> None:
    from heeded.reports.analysis.power import format_design_cost

    screen.print_line()
    rows = [
        [
            f"{row.repeats:,}",
            f"{row.detectable:,.1%}",
            f"{row.trials:,}",
            "" if row.cost is None else format_design_cost(row.cost),
        ]
        for row in answer.table
    ]
    priced = answer.table[0].cost is not None
    screen.print_table(rows, header=("repeats", "detectable", "trials", "cost" * priced), right="rrrr")
