"""`heeded study report` and `show`: the results of a study, or of one trial."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import click

from heeded.cli.context import get_current_place
from heeded.cli.options import json_option, replace_option
from heeded.cli.output import print_answer, print_document, print_notice
from heeded.stats.records import EffectVerdict
from heeded.util.errors import HeededError

if TYPE_CHECKING:
    from heeded.study.report.builder import ReportInput
    from heeded.study.report.records import StudyReport


@click.command("report")
@click.argument("folder", metavar="DIR", default=".", type=click.Path(path_type=Path))
@click.option(
    "--require",
    "required",
    type=click.Choice(get_args(EffectVerdict), case_sensitive=False),
    multiple=True,
    help="Exit with 1 unless this is the verdict. Repeat it to accept several.",
)
@click.option("--arm", "arms", metavar="NAME", multiple=True, help="Apply --require only to this arm. Repeatable.")
@click.option("--pilot", is_flag=True, help="Report on the pilot's trials instead.")
@click.option("--all", "every_task", is_flag=True, help="List every task. JSON and Markdown always do.")
@click.option("--plot", metavar="FILE.svg", type=click.Path(path_type=Path), help="Write the forest plot.")
@click.option(
    "--html",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Write the report as one self-contained page, with no prompt, tool output or home path.",
)
@click.option("--markdown", "as_markdown", is_flag=True, help="Print the report as Markdown.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with a row for each attempt.")
@replace_option
@json_option
def report_command(
    folder: Path,
    required: tuple[EffectVerdict, ...],
    arms: tuple[str, ...],
    pilot: bool,
    every_task: bool,
    plot: Path | None,
    html: Path | None,
    as_markdown: bool,
    as_csv: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Show the verdict of the study in DIR, and the evidence behind it. An unfinished study is exploratory."""
    from heeded.study.ledger.dataset import read_dataset
    from heeded.study.report.builder import (
        assemble_report,
        collect_report_input,
        explain_unmet_requirement,
        render_trials_csv,
    )
    from heeded.study.report.documents import build_sharing_hint, build_study_document

    if as_json + as_markdown + as_csv > 1:
        raise HeededError("Only one document fits on the output. Choose one of --json, --markdown and --csv.")
    if arms and not required:
        raise HeededError("--arm only chooses what the gate looks at. Add --require VERDICT.")
    inputs = collect_report_input(read_dataset(folder), pilot=pilot)
    report = assemble_report(inputs)
    refusal = explain_unmet_requirement(report, required, arms) if required else None
    if plot:
        from heeded.cli.output_files import write_plot

        write_plot(report, plot, yes)
    if html:
        _write_page(html, inputs, report, yes)
    if not inputs.pilot:
        _record_report(inputs, report)
    if as_markdown:
        from heeded.document.markdown import render_markdown

        sys.stdout.buffer.write(render_markdown(build_study_document(report)).encode())
    elif as_csv:
        sys.stdout.buffer.write(render_trials_csv(inputs.attempts, inputs.spec, inputs.strata).encode())
        for line in (*(f"Void: {reason}" for reason in report.void_reasons), *report.warnings):
            print_notice(line)
    else:
        print_answer(as_json, report, lambda: build_study_document(report, every_task=every_task), get_current_place())
        if report.registered and report.verdict != "void" and not (html or required or as_json):
            print_document(build_sharing_hint(folder, inputs.dataset.root))
    if refusal:
        sys.stdout.flush()
        print_notice(refusal)
        sys.exit(1)


def _write_page(file: Path, inputs: "ReportInput", report: "StudyReport", yes: bool) -> None:
    from heeded.cli.output_files import seal_markup, write_outputs
    from heeded.study.report.study_page import build_shareable_page
    from heeded.web.rendering import render_standalone_page

    write_outputs(
        [
            (
                file,
                seal_markup(render_standalone_page("study.html", build_shareable_page(inputs, report), Path.home())),
            )
        ],
        yes,
    )
    print_notice(f"Wrote {file}, with no prompt, tool output or home path.")


def _record_report(inputs: "ReportInput", report: "StudyReport") -> None:
    """Note in the ledger that the results were seen, and publish the verdict to the store."""
    from heeded.study.ledger.lifecycle import mark_looked, mark_reported
    from heeded.study.report.publishing import publish_report

    mark_looked(inputs.dataset.root)
    if report.verdict != "void":
        mark_reported(inputs.dataset.root)
    try:
        publish_report(inputs.dataset, report, os.environ)
    except HeededError as error:
        print_notice(f"heeded why will not know of this report. {error}")


@click.command("show")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("trial")
@click.option("--pilot", is_flag=True, help="Show a trial of the pilot instead.")
@json_option
def show_command(folder: Path, trial: str, pilot: bool, as_json: bool) -> None:
    """Show one trial of the study in DIR. TRIAL is 12-2 for the second attempt at trial 12, or 12 for its latest."""
    from heeded.study.ledger.dataset import find_study_root
    from heeded.study.ledger.lifecycle import mark_looked
    from heeded.study.report.trial_details import build_trial_document, load_trial_details

    shown = load_trial_details(folder, trial, pilot=pilot)
    if not pilot:
        mark_looked(find_study_root(folder))
    print_answer(as_json, shown, lambda: build_trial_document(shown, pilot=pilot), get_current_place())
