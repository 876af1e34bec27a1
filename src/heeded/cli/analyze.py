"""`heeded analyze`: compare arms, from trial rows of any origin."""

from pathlib import Path
from typing import Any, get_args

import click

from heeded.cli.options import json_option, replace_option
from heeded.cli.output import print_answer
from heeded.stats.records import GuardrailLimit, InferenceScope, IntervalMethod, MetricType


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
    from heeded.reports.analysis.documents import build_analysis_document
    from heeded.reports.analysis.from_files import AnalysisOptions, analyze_files

    wanted = TrialReadOptions(**{name: asked.pop(name) for name in TrialReadOptions.__struct_fields__ if name in asked})
    view = analyze_files(paths, wanted, AnalysisOptions(**asked))
    if plot:
        from heeded.cli.output_files import write_plot

        write_plot(view, plot, yes)
    print_answer(as_json, view, lambda: build_analysis_document(view, every_task=every_task))
