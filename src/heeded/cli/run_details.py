"""`heeded show` and `compare`: one run or two, stage by stage."""

from pathlib import Path

import click

from heeded.cli.context import json_option, open_history, study_option
from heeded.cli.output import STATUS_STYLES, TableCell, TerminalScreen, print_json
from heeded.document.formatting import format_minute
from heeded.reports.runs.comparison import ComparedRun, RunComparison, compare_runs, format_comparison_headline
from heeded.reports.runs.detail import RunDetail, describe_stage, explain_missing_quote, load_run_detail
from heeded.reports.wording import describe_provenance, format_locator, format_run_verdict, get_feed_name
from heeded.util.digests import shorten_version

_STATE_STYLES = {"seen": "green", "failed": "bold red"}


@click.command("show")
@click.argument("run")
@study_option
@json_option
def show_command(run: str, study: Path | None, as_json: bool) -> None:
    """The stages and timeline of RUN, which is an id from `heeded runs` or the start of one."""
    with open_history(study=study) as (place, store, _):
        answer = load_run_detail(store, run)
    if as_json:
        print_json(answer)
    else:
        _print_run(place.make_screen(), answer)


def _print_run(screen: TerminalScreen, run: RunDetail) -> None:
    version = f", version {shorten_version(run.version)}" if run.version else ""
    screen.print_line(
        (run.addon, "bold"), f"  {run.kind}{version}  ", (format_run_verdict(run), STATUS_STYLES[run.status])
    )
    actor = ", in a subagent" if run.actor == "subagent" else ""
    when = format_minute(run.time) if run.time else "time unknown"
    screen.print_line((f"run {run.id}, {when}, {run.agent}, turn {run.turn}{actor}", "dim"), indent=2)
    screen.print_line((f"session {run.session}" + (f" in {run.project}" if run.project else ""), "dim"), indent=2)
    if run.task:
        screen.print_line((f"task {run.task}", "dim"), indent=2)
    _print_quotes(screen, run)
    grade = f"  [{run.direction.grade}]" if run.direction else ""
    screen.print_line(("Provenance: ", "bold"), describe_provenance(run), (grade, "dim"), indent=2, hang=2)
    screen.print_heading("Stages")
    rows: list[list[TableCell]] = [
        [s.stage, (s.state, _STATE_STYLES.get(s.state, "dim")), (s.grade, "dim"), describe_stage(run, s)]
        for s in run.stages
    ]
    screen.print_table(rows, shrink=3)
    _print_sources(screen, run)
    _print_timeline(screen, run)
    if run.findings:
        screen.print_heading("Findings")
    for position, finding in enumerate(run.findings, 1):
        screen.print_finding(position, finding.severity, finding.message, finding.grade, finding.next)


def _print_quotes(screen: TerminalScreen, run: RunDetail) -> None:
    screen.print_line()
    reason = explain_missing_quote(run)
    if reason:
        screen.print_line((reason, "dim"), indent=2)
    if run.asked:
        screen.print_line(("Asked: ", "bold"), " ".join(run.asked.split()), indent=2, hang=2)
    if run.reported:
        label = "Reported: " if run.outcomes else "Reported, not verified: "
        screen.print_line((label, "bold"), " ".join(run.reported.split()), indent=2, hang=2)
    for outcome in run.outcomes:
        verdict = outcome.verdict, "green" if outcome.result == "passed" else "red"
        screen.print_line(("Verified: ", "bold"), verdict, f", according to {outcome.verifier}", indent=2, hang=2)


def _print_sources(screen: TerminalScreen, run: RunDetail) -> None:
    if all(account.channel == "transcript" for account in run.accounts):
        return
    screen.print_heading("Sources", ("  each judged alone" * (len(run.accounts) > 1), "dim"))
    rows: list[list[TableCell]] = [
        [
            account.channel,
            (f"failed at {account.broke_at}" if account.broke_at else account.status, STATUS_STYLES[account.status]),
            (format_locator(account.evidence), "dim"),
        ]
        for account in run.accounts
    ]
    screen.print_table(rows, shrink=2)


def _print_timeline(screen: TerminalScreen, run: RunDetail) -> None:
    screen.print_heading("Timeline")
    sources = list(dict.fromkeys(step.evidence.source for step in run.timeline))
    rows: list[list[TableCell]] = [
        [
            (step.evidence.time.astimezone().strftime("%H:%M:%S") if step.evidence.time else "unknown", "dim"),
            [(step.text, "red" if step.failed else ""), (" (inferred)" * (step.grade == "inferred"), "dim")],
            (f"[{sources.index(step.evidence.source) + 1}]:{step.evidence.line}", "dim"),
        ]
        for step in run.timeline
    ]
    screen.print_table(rows, shrink=1)
    for position, source in enumerate(sources, 1):
        screen.print_line((f"[{position}] ", "dim"), (get_feed_name(source) or source, "dim"), indent=2)


_COMPARISON_STYLES = {
    "comparable": "green",
    "partly_comparable": "yellow",
    "not_comparable": "red",
    "different": "bold red",
}


@click.command("compare")
@click.argument("left", metavar="RUN")
@click.argument("right", metavar="RUN")
@json_option
def compare_command(left: str, right: str, as_json: bool) -> None:
    """Whether two runs can be compared, and the first stage at which they differ.

    RUN is an id from `heeded runs`, or the start of one.
    """
    with open_history() as (place, store, _):
        answer = compare_runs(store, left, right)
    if as_json:
        print_json(answer)
    else:
        _print_comparison(place.make_screen(), answer)


def _print_comparison(screen: TerminalScreen, answer: RunComparison) -> None:
    verdict, difference = format_comparison_headline(answer)
    screen.print_line((verdict, _COMPARISON_STYLES[answer.verdict]), difference and f" {difference}")
    for reason in answer.reasons:
        screen.print_line(reason, indent=2, hang=2)
    screen.print_line()
    header = "run", "agent", "add-on", "status", "task", "time", "turn took", "verified"
    screen.print_table([_format_side_row(answer.left), _format_side_row(answer.right)], header=header, shrink=2)
    if answer.clocks == "unsynchronised":
        screen.print_line(("Their times come from different clocks, so only the durations compare.", "dim"), indent=2)
    screen.print_heading("Stages")
    rows: list[list[TableCell]] = [
        [s.stage, s.left, s.right, (s.verdict, _COMPARISON_STYLES.get(s.verdict, "dim")), s.note or ""]
        for s in answer.stages
    ]
    screen.print_table(rows, header=("", answer.left.id, answer.right.id, "", ""), shrink=4)


def _format_side_row(side: ComparedRun) -> list[TableCell]:
    return [
        (side.id, "cyan"),
        side.agent,
        side.addon,
        (side.status, STATUS_STYLES[side.status]),
        side.task or ("-", "dim"),
        format_minute(side.time),
        "unknown" if side.seconds is None else f"{side.seconds:,.1f} s",
        ", ".join(sorted({outcome.result for outcome in side.outcomes})) or ("-", "dim"),
    ]
