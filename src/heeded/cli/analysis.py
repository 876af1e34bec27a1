"""`heeded analyze` and `power`: compare arms from trial rows of any origin, and estimate how many trials to run."""

import os
from pathlib import Path
from typing import Any, get_args

import click

from heeded.cli.options import json_option, replace_option
from heeded.cli.output import print_answer
from heeded.stats.records import MAX_REPEATS, MAX_TASKS, GuardrailLimit, InferenceScope, IntervalMethod, MetricType

_TASKS, _SIZE, _POSITIVE = click.IntRange(1, MAX_TASKS), click.FloatRange(0), click.FloatRange(0, min_open=True)
_REPEATS = click.IntRange(1, MAX_REPEATS)


def _parse_effect_size(text: str) -> float:
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a size. Write it as 0.1 or 10%.") from None


def _parse_guardrail(text: str) -> GuardrailLimit:
    column, _, limit = text.rpartition(":")
    if not column or limit[:1] not in ("+", "-"):
        raise click.BadParameter(
            f"{text!r} does not say which way is bad. Write cost:+20% to limit a rise, or success:-0.05 a fall."
        )
    return GuardrailLimit(metric=column, tolerance=_parse_effect_size(limit[1:]), lower_is_better=limit[0] == "+")


@click.command("analyze")
@click.argument("paths", metavar="ROWS...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--metric", metavar="COLUMN", help="The column to compare. Harbor jobs and eval results have a default one."
)
@click.option("--control", metavar="ARM", help="The baseline. Every other arm is compared with it.")
@click.option(
    "--min-effect",
    type=_parse_effect_size,
    metavar="X",
    default="0.1",
    help="The smallest change that matters: 0.1 is 10 points of a rate, or 10% of an amount.",
)
@click.option(
    "--lower-is-better/--higher-is-better",
    default=None,
    help="Which direction is good. Needed if the metric's name does not make it clear.",
)
@click.option(
    "--scope",
    type=click.Choice(get_args(InferenceScope)),
    default="general",
    help="Give a verdict on tasks like these (general), or on exactly these (fixed).",
)
@click.option(
    "--metric-type",
    type=click.Choice(get_args(MetricType)),
    help="How to treat the metric. By default a score, or a column of 0 and 1, is a rate.",
)
@click.option(
    "--passed",
    metavar="COLUMN",
    help="The column that says which trials passed. Amounts are then compared among those only.",
)
@click.option("--cost", "costs", metavar="COLUMN", multiple=True, help="Also report this column as a cost. Repeatable.")
@click.option(
    "--guardrail",
    "guardrails",
    type=_parse_guardrail,
    metavar="COLUMN:LIMIT",
    multiple=True,
    help="A change in another column that counts as harm, such as cost:+20% or success:-0.05. Repeatable.",
)
@click.option("--task", metavar="COLUMN", default="task", help="The column that names the task.")
@click.option("--arm", metavar="COLUMN", default="arm", help="The column that names the arm.")
@click.option(
    "--stratum",
    metavar="COLUMN",
    help="The column that groups tasks, such as by repository. Each group gets equal weight.",
)
@click.option("--error", metavar="COLUMN", help="Do not score the trials that this column marks as errors.")
@click.option(
    "--method",
    type=click.Choice(get_args(IntervalMethod)),
    default="t",
    help="How the interval over tasks is computed.",
)
@click.option("-k", "--k", type=click.IntRange(1), metavar="K", help="The k of pass@k and pass^k.")
@click.option("--plot", metavar="FILE.svg", type=click.Path(path_type=Path), help="Write the forest plot.")
@click.option("--all", "every_task", is_flag=True, help="List every task. JSON always does.")
@replace_option
@json_option
def analyze_command(
    paths: tuple[Path, ...], plot: Path | None, every_task: bool, yes: bool, as_json: bool, **asked: Any
) -> None:
    """Decide from a table of trials whether an arm helps, harms or has no effect, or that the trials cannot tell.

    ROWS is CSV, TSV, a workbook or JSON Lines with a row for each trial, a Harbor job folder, skill-creator's
    benchmark.json, or the results of Claude Code's plugin evals. An empty cell is unmeasured.

    \b
    heeded analyze rows.csv --metric success --control off --cost tokens
    """
    from heeded.ingest.exchange.trial_rows import TrialReadOptions
    from heeded.reports.analysis.from_files import AnalysisOptions, analyze_files
    from heeded.reports.analysis.results import build_analysis_document

    wanted = TrialReadOptions(**{name: asked.pop(name) for name in TrialReadOptions.__struct_fields__ if name in asked})
    view = analyze_files(paths, wanted, AnalysisOptions(**asked))
    if plot:
        from heeded.cli.output_files import write_plot

        write_plot(view, plot, yes)
    print_answer(as_json, view, lambda: build_analysis_document(view, every_task=every_task))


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
@click.option("--sd", type=_SIZE, metavar="S", help="The standard deviation between repeats, of an amount or a score.")
@click.option(
    "--effect",
    type=float,
    metavar="X",
    help="The effect to detect: treatment minus control, or for an amount the relative change.",
)
@click.option("--min-effect", type=float, metavar="X", help="The smallest effect that matters.")
@click.option("--lower-is-better/--higher-is-better", default=None, help="Which direction of the effect is good.")
@click.option(
    "--task-spread", type=float, metavar="SD", help="How much the rate varies between tasks, in logits. By default 0."
)
@click.option(
    "--effect-spread",
    type=float,
    metavar="SD",
    help="How much the effect varies between tasks, in logits for a rate or logs for an amount.",
)
@click.option(
    "--scope",
    type=click.Choice(get_args(InferenceScope)),
    default="general",
    help="Plan for a verdict on tasks like these (general), or on exactly these (fixed).",
)
@click.option(
    "--method", type=click.Choice(get_args(IntervalMethod)), default="t", help="How the interval is computed."
)
@click.option("--arms", type=int, default=2, metavar="N", help="The number of arms, including the control.")
@click.option(
    "--strata", callback=_parse_strata, metavar="N|A,B,..", help="A number of equal strata, or their relative sizes."
)
@click.option("--trial-cost", type=_POSITIVE, metavar="C", help="What one trial costs.")
@click.option("--task-cost", type=_SIZE, default=0.0, metavar="C", help="What writing one task costs.")
@click.option("--max-tasks", type=_TASKS, metavar="N", help="The most tasks that the cheapest design may have.")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="The seed of the simulation.")
@click.option(
    "--pilot",
    type=click.Path(path_type=Path),
    multiple=True,
    metavar="ROWS",
    help="A table of earlier trials to take the estimates from.",
)
@click.option("--metric", metavar="COLUMN", help="The pilot's metric.")
@click.option(
    "--metric-type",
    type=click.Choice(get_args(MetricType)),
    help="How to treat the metric. By default a score, or a column of 0 and 1, is a rate.",
)
@click.option("--control", metavar="ARM", help="The pilot's control arm.")
@click.option("--task", metavar="COLUMN", help="The pilot's column of tasks.")
@click.option("--arm", metavar="COLUMN", help="The pilot's column of arms.")
@click.option("--stratum", metavar="COLUMN", help="The pilot's column of strata.")
@click.option("--passed", metavar="COLUMN", help="Use an amount only from the trials that this column marks as passed.")
@click.option("--error", metavar="COLUMN", help="Do not score the pilot's trials that this column marks as errors.")
@click.option("--cost", metavar="COLUMN", help="The pilot's column of costs. Its mean is taken as the cost of a trial.")
@click.option("--pilot-repeats", type=_REPEATS, metavar="K", help="Repeats that the pilot was meant to have.")
@json_option
def power_command(as_json: bool, **given: Any) -> None:
    """Estimate how many trials a study needs, before you pay for any.

    \b
    A rate:        heeded power --tasks 30 --repeats 3 --baseline 0.4 --effect 0.2 --min-effect 0.1
    A score:       heeded power --tasks 10 --repeats 3 --baseline 0.6 --sd 0.15 --effect 0.15 --min-effect 0.1
    From a pilot:  heeded power --pilot rows.csv --metric ok --control off --effect 0.2 --min-effect 0.1
    A cost:        heeded power --mean 0.2 --sd 0.04 --repeats 10
    """

    # The matrices are small, and on a busy machine threads that wait for each other take several times as long.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from heeded.reports.analysis.power import PowerQuestion, answer_power_question, build_power_document

    answer = answer_power_question(PowerQuestion(**given))
    print_answer(as_json, answer, lambda: build_power_document(answer))
