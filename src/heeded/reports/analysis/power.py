"""Answer `heeded power`: how many trials a question needs, and what change a design can detect.

Start at `answer_power_question`, which turns the options and any pilot into assumptions, and chooses the report.
"""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from heeded.document import Document, TableCell
from heeded.reports.analysis.wording import (
    format_amount,
    format_magnitude,
    format_rate,
    format_signed_change,
    format_verdict,
)
from heeded.stats.metric_names import infer_better_direction, infer_metric_type
from heeded.stats.power import (
    FINE_ERROR,
    MAX_SEARCHED_TASKS,
    DesignSearch,
    compute_detectable_change,
    simulate_power,
    validate_design,
)
from heeded.stats.power_model import apply_pilot, fit_pilot, require_pilot_variation
from heeded.stats.records import (
    MAX_REPEATS,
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
from heeded.util.text import join_with_and, pluralize

_EXAMPLE_EFFECT_SPREADS = {"rate": 1.0, "amount": 0.3}
"""An effect spread to show for comparison when the user assumes none."""
_REPEATS = (3, 5, 10, 20, 50)
_FEW_PILOT_TASKS = 10
_STUCK_SPREAD = 6


class PowerReport(Struct, frozen=True, kw_only=True):
    summary: str
    power: float | None
    """The power of `design`, which exists only if both tasks and repeats were given."""
    design: StudyDesign | None
    advice: tuple[str, ...]
    cheapest: StudyDesign | None
    """The cheapest design with 80% power. In the fixed scope the given tasks stay, and only the repeats are chosen."""
    fewest_repeats: StudyDesign | None
    """The design with the fewest repeats that reaches 80% power with the given tasks."""
    table: tuple[StudyDesign, ...]
    assumptions: PowerAssumptions
    pilot: PilotEstimates | None
    notes: tuple[str, ...]


class DetectableChangeRow(Struct, frozen=True, kw_only=True):
    repeats: int
    trials: int
    cost: float | None
    detectable: float


class DetectableChangeReport(Struct, frozen=True, kw_only=True):
    summary: str
    detectable: float
    tasks: int
    repeats: int
    variation: float
    table: tuple[DetectableChangeRow, ...]
    pilot: PilotEstimates | None
    notes: tuple[str, ...]


def build_power_report(
    truth: PowerAssumptions,
    tasks: int | None,
    repeats: int | None,
    prices: DesignPrices,
    *,
    most_tasks: int | None = None,
    pilot: PilotEstimates | None = None,
    read_notes: tuple[str, ...] = (),
) -> PowerReport:
    """Simulate the given design, and search for the cheapest one that reaches the target power."""
    validate_design(truth, tasks or max(len(truth.strata), 1), repeats or 1)
    truth = replace(truth, scope="fixed") if tasks == 1 else truth
    designs = DesignSearch(truth, prices, most_tasks)
    design = designs.simulate(tasks, repeats) if tasks and repeats else None
    fewest = designs.find_fewest_repeats(tasks) if tasks and truth.effect else None
    designs.build_table(tasks, repeats)
    stay = bool(tasks and truth.scope == "fixed")
    cheapest = fewest if stay or not truth.effect else designs.find_cheapest()
    advice = _recommend_designs(truth, tasks, cheapest, fewest, None if stay else most_tasks or MAX_SEARCHED_TASKS)
    return PowerReport(
        summary=_summarise_design(truth, design) if design else advice.pop(0),
        power=design.power if design else None,
        design=design,
        advice=tuple(advice),
        cheapest=cheapest,
        fewest_repeats=fewest,
        table=tuple(designs.build_table(tasks, repeats)),  # Asked again, because the search refines some cells.
        assumptions=truth,
        pilot=pilot,
        notes=(*_describe_assumptions(truth, design or cheapest), *_describe_pilot(pilot), *read_notes),
    )


def build_detectable_change_report(
    variation: float,
    tasks: int,
    repeats: int,
    arms: int,
    prices: DesignPrices,
    *,
    pilot: PilotEstimates | None = None,
    read_notes: tuple[str, ...] = (),
) -> DetectableChangeReport:
    """Compute the smallest change that a design can detect, from the closed form for a rank test."""

    def threshold(count: int) -> DetectableChangeRow:
        trials, change = tasks * count * arms, round(compute_detectable_change(variation, tasks * count, arms), 4)
        return DetectableChangeRow(
            repeats=count, trials=trials, cost=prices.compute_total(tasks, trials), detectable=change
        )

    found = threshold(repeats).detectable
    which = (
        f"{_format_design_size(tasks, repeats)} in each arm"
        if tasks > 1
        else f"{pluralize(repeats, 'trial')} in each arm"
    )
    notes = [
        f"This is the closed form for a rank test, with an SD of {variation:.0%} of the mean between repeats. "
        "To simulate the rule that decides, add --effect and --min-effect."
    ]
    if tasks > 1:
        notes.append("It holds for exactly these tasks. A claim about tasks like them needs more if effects differ.")
    if found >= 1:
        notes.append("No saving can be that large, so this design can show only a rise.")
    return DetectableChangeReport(
        summary=f"With {which}, the smallest change found {TARGET_POWER:.0%} of the time is {found:,.1%} of the mean.",
        detectable=found,
        tasks=tasks,
        repeats=repeats,
        variation=variation,
        table=tuple(map(threshold, sorted({*_REPEATS, repeats}))),
        pilot=pilot,
        notes=(*notes, *_describe_pilot(pilot), *read_notes),
    )


def format_probability(chance: float) -> str:
    """Format a simulated probability. It never shows as certain, and never rounds up to the target power."""
    shown = min(chance, TARGET_POWER - 0.01) if chance < TARGET_POWER else chance
    return ">99%" if chance > 0.99 else "<1%" if chance < 0.01 else f"{shown:.0%}"


def format_design_cost(cost: float) -> str:
    return f"{cost:,.2f}" if 0.1 <= cost < 1000 else format_amount(cost)


def _format_design_size(tasks: int, repeats: int) -> str:
    return f"{pluralize(tasks, 'task')} by {pluralize(repeats, 'repeat')}"


def _format_trials_and_cost(design: StudyDesign) -> str:
    return pluralize(design.trials, "trial") + (
        "" if design.cost is None else f", cost {format_design_cost(design.cost)}"
    )


def _summarise_design(truth: PowerAssumptions, design: StudyDesign) -> str:
    true = f"the true effect is {format_signed_change(truth.effect, truth.metric_type == 'amount')}"
    others = [
        f"'{format_verdict(verdict)}' {format_probability(chance)}"
        for verdict, chance in sorted(design.verdicts.items(), key=lambda item: -item[1])
        if verdict != truth.target_verdict and chance >= 0.01
    ]
    return (
        f"{'Power is' if truth.effect else 'False alarms are'} {format_probability(design.power)}: "
        f"if {true if truth.effect else 'there is no effect'}, that is how often a study of "
        f"{_format_design_size(design.tasks, design.repeats)} ({_format_trials_and_cost(design)}) "
        f"ends in '{truth.target_verdict}'." + (f" The rest: {', '.join(others)}." if others else "")
    )


def _recommend_designs(
    truth: PowerAssumptions,
    tasks: int | None,
    cheapest: StudyDesign | None,
    fewest: StudyDesign | None,
    most_tasks: int | None,
) -> list[str]:
    if not truth.effect:
        return ["With no effect to find, the table shows how often 'helps' is a false alarm."]
    if cheapest is None and abs(truth.effect) <= truth.min_effect:
        return [
            f"No design reaches {TARGET_POWER:.0%}, because the effect does not exceed the minimum effect. "
            "Plan for a larger --effect, or lower --min-effect."
        ]
    if cheapest is None:
        searched = pluralize(most_tasks, "task") if most_tasks else pluralize(MAX_REPEATS, "repeat")
        return [
            f"No design that was tried, up to {searched}, reaches {TARGET_POWER:.0%}. "
            "Only a larger effect can be shown."
        ]
    advice = [
        f"The cheapest design that reaches {TARGET_POWER:.0%} is "
        f"{_format_design_size(cheapest.tasks, cheapest.repeats)} "
        f"({_format_trials_and_cost(cheapest)}), at {format_probability(cheapest.power)}."
    ]
    if tasks and fewest is None:
        advice.append(f"With {pluralize(tasks, 'task')}, no number of repeats reaches it.")
    elif fewest and fewest != cheapest:
        advice.append(f"With {pluralize(fewest.tasks, 'task')} it takes {pluralize(fewest.repeats, 'repeat')}.")
    return advice


def _describe_assumptions(truth: PowerAssumptions, design: StudyDesign | None) -> list[str]:
    is_rate = truth.metric_type == "rate"
    parts = [
        f"a baseline of {format_rate(truth.baseline or 0)}"
        if is_rate
        else f"an SD of {truth.variation:.0%} of the mean",
        *[f"scores with an SD of {truth.score_sd or 0:g} between repeats"] * (truth.score_sd is not None),
        f"a minimum effect of {format_magnitude(truth.min_effect, not is_rate)}",
        f"the {truth.scope} scope",
        *["the percentile bootstrap"] * (truth.method == "bootstrap"),
        *[f"{len(truth.strata)} strata"] * (len(truth.strata) > 1),
        *[f"a task spread of {truth.task_spread:g}"] * (is_rate and truth.task_spread > 0),
        *[f"an effect spread of {truth.effect_spread:g}"] * (truth.effect_spread > 0),
    ]
    notes = [f"Assumes {join_with_and(parts, None)}."]
    if truth.target_verdict == "harms":
        side = "lower" if truth.lower_is_better else "higher"
        step = "make --effect negative" if truth.lower_is_better else "add --lower-is-better"
        notes.append(f"The effect is a harm, since {side} is better. To plan for a saving, {step}.")
    if truth.arms > 2:
        notes.append(f"Power is for each of the {truth.arms - 1} treatment arms, which share the error rate.")
    if design and truth.bootstraps_tasks:
        null = simulate_power(replace(truth, effect=0, min_effect=0), design.tasks, design.repeats).verdicts
        notes.append(
            f"With no effect, the bootstrap of {_format_design_size(design.tasks, design.repeats)} excludes zero "
            f"{format_probability(null['helps'] + null['harms'])} of the time. It errs more with fewer tasks, "
            f"which inflates their power, so the cheapest design has at least {truth.min_tasks}."
        )
    if design and truth.effect and not truth.effect_spread and truth.scope == "general":
        spread = _EXAMPLE_EFFECT_SPREADS[truth.metric_type]
        uneven = simulate_power(
            replace(truth, effect_spread=spread), design.tasks, design.repeats, error=2 * FINE_ERROR
        )
        if uneven.power < design.power - 0.02:
            notes.append(
                f"The effect is taken to be alike in every task. With --effect-spread {spread:g}, the power of "
                f"{_format_design_size(design.tasks, design.repeats)} falls to {format_probability(uneven.power)}."
            )
    return notes


def _describe_pilot(pilot: PilotEstimates | None) -> list[str]:
    if pilot is None:
        return []
    trials = pluralize(pilot.measured, "passing trial" if pilot.among_passing else "trial")
    kind = "an amount" if pilot.metric_type == "amount" else "a rate" if pilot.score_sd is None else "a score"
    notes = [
        f"The pilot gives {pilot.metric}, read as {kind}, for {trials} of arm {pilot.control} "
        f"in {pluralize(pilot.tasks, 'task')}."
    ]
    if pilot.among_passing:
        notes.append("Repeats here count passing trials only. Divide by the pass rate for the number to run.")
    if pilot.missing:
        lacking = f"{pluralize(pilot.missing, 'planned trial')} (in {join_with_and(pilot.short_tasks)})"
        notes.append(f"That arm lacks {lacking}, which may bias its level and spread.")
    if (pilot.task_spread or 0) >= _STUCK_SPREAD:
        notes.append(
            "Most of its tasks end the same way in every repeat. These figures suppose that the treatment "
            "turns some of them round; if it cannot, choose tasks that are neither so easy nor so hard."
        )
    if pilot.metric_type == "rate" and pilot.task_spread is None:
        notes.append("It takes two tasks with repeats to show how tasks differ, and the pilot lacks them.")
    elif pilot.tasks < _FEW_PILOT_TASKS:
        notes.append("So small a pilot gives only a rough idea of the spread.")
    return notes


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


def build_power_document(answer: PowerReport | DetectableChangeReport) -> Document:
    document = Document()
    document.add_line((answer.summary, "strong"))
    if isinstance(answer, PowerReport):
        _add_power(document, answer)
    else:
        _add_detectable(document, answer)
    document.add_gap()
    for note in answer.notes:
        document.add_line((note, "muted"))
    return document


def _add_power(document: Document, answer: PowerReport) -> None:
    for sentence in answer.advice:
        document.add_line(sentence)
    by_shape = {(design.tasks, design.repeats): design for design in answer.table}
    rows, columns = (sorted(set(sizes)) for sizes in zip(*by_shape, strict=True))
    unit = "trials" if answer.table[0].cost is None else "cost"
    document.add_heading(f"{'Power' if answer.assumptions.effect else 'False alarms'} ({unit}) by repeats")
    cells = zip(
        *(_format_design_column([by_shape.get((row, column)) for row in rows]) for column in columns), strict=True
    )
    document.add_table(
        [[f"{row:,}", *line] for row, line in zip(rows, cells, strict=True)],
        header=("tasks", *map(str, columns)),
        right="r" * (len(columns) + 1),
    )


def _format_design_column(designs: Sequence[StudyDesign | None]) -> list[TableCell]:
    bills = [
        "" if not d else f"({d.trials:,})" if d.cost is None else f"({format_design_cost(d.cost)})" for d in designs
    ]
    width = max(map(len, bills)) + 1
    return [
        [
            (format_probability(design.power), "good" if design.power >= TARGET_POWER else ""),
            (bill.rjust(width), "muted"),
        ]
        if design
        else ""
        for design, bill in zip(designs, bills, strict=True)
    ]


def _add_detectable(document: Document, answer: DetectableChangeReport) -> None:
    document.add_gap()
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
    document.add_table(rows, header=("repeats", "detectable", "trials", "cost" * priced), right="rrrr")
