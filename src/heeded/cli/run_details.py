"""`heeded show` and `compare`: one run or two, stage by stage."""

from pathlib import Path

import click

from heeded.cli.context import open_history
from heeded.cli.options import json_option, study_option
from heeded.cli.output import print_answer
from heeded.reports.runs.comparison import build_run_comparison_document, compare_runs
from heeded.reports.runs.detail import build_run_document, load_run_detail


@click.command("show")
@click.argument("run")
@study_option
@json_option
def show_command(run: str, study: Path | None, as_json: bool) -> None:
    """Show the stages and timeline of RUN, which is an id from `heeded runs` or the start of one."""
    with open_history(study=study) as (place, store, _):
        answer = load_run_detail(store, run)
    print_answer(as_json, answer, lambda: build_run_document(answer), place)


@click.command("compare")
@click.argument("left", metavar="RUN")
@click.argument("right", metavar="RUN")
@json_option
def compare_command(left: str, right: str, as_json: bool) -> None:
    """Show whether two runs are comparable, and the first stage at which they differ.

    RUN is an id from `heeded runs`, or the start of one.
    """
    with open_history() as (place, store, _):
        answer = compare_runs(store, left, right)
    print_answer(as_json, answer, lambda: build_run_comparison_document(answer), place)
