"""`heeded show`."""

from pathlib import Path

import click

from heeded.cli.context import history, json_option, study_option
from heeded.cli.output import STATUS_STYLES, Cell, Screen, minute, print_json
from heeded.evidence.versions import short_version
from heeded.views.provenance import led_by
from heeded.views.runs.show import RunDetail, show, stage_note, why_unquoted
from heeded.views.wording import feed_of, place_of, verdict_of

_STATE_STYLES = {"seen": "green", "failed": "bold red"}


@click.command("show")
@click.argument("run")
@study_option
@json_option
def command(run: str, study: Path | None, as_json: bool) -> None:
    """The stages and timeline of RUN, which is an id from `heeded runs` or the start of one."""
    with history(study=study) as (place, store, _):
        answer = show(store, run)
    if as_json:
        print_json(answer)
    else:
        _render(place.screen(), answer)


def _render(screen: Screen, run: RunDetail) -> None:
    version = f", version {short_version(run.version)}" if run.version else ""
    screen.line((run.addon, "bold"), f"  {run.kind}{version}  ", (verdict_of(run), STATUS_STYLES[run.status]))
    actor = ", in a subagent" if run.actor == "subagent" else ""
    when = minute(run.time) if run.time else "time unknown"
    screen.line((f"run {run.id}, {when}, {run.agent}, turn {run.turn}{actor}", "dim"), indent=2)
    screen.line((f"session {run.session}" + (f" in {run.project}" if run.project else ""), "dim"), indent=2)
    if run.task:
        screen.line((f"task {run.task}", "dim"), indent=2)
    _quotes(screen, run)
    grade = f"  [{run.direction.grade}]" if run.direction else ""
    screen.line(("Provenance: ", "bold"), led_by(run), (grade, "dim"), indent=2, hang=2)
    screen.heading("Stages")
    rows: list[list[Cell]] = [
        [s.stage, (s.state, _STATE_STYLES.get(s.state, "dim")), (s.grade, "dim"), stage_note(run, s)]
        for s in run.stages
    ]
    screen.table(rows, give=3)
    _accounts(screen, run)
    _timeline(screen, run)
    if run.findings:
        screen.heading("Findings")
    for position, finding in enumerate(run.findings, 1):
        screen.finding(position, finding.severity, finding.message, finding.grade, finding.next)


def _quotes(screen: Screen, run: RunDetail) -> None:
    screen.line()
    if reason := why_unquoted(run):
        screen.line((reason, "dim"), indent=2)
    if run.asked:
        screen.line(("Asked: ", "bold"), " ".join(run.asked.split()), indent=2, hang=2)
    if run.reported:
        label = "Reported: " if run.outcomes else "Reported, not verified: "
        screen.line((label, "bold"), " ".join(run.reported.split()), indent=2, hang=2)
    for outcome in run.outcomes:
        verdict = outcome.verdict, "green" if outcome.result == "passed" else "red"
        screen.line(("Verified: ", "bold"), verdict, f", according to {outcome.verifier}", indent=2, hang=2)


def _accounts(screen: Screen, run: RunDetail) -> None:
    if all(account.channel == "transcript" for account in run.accounts):
        return
    screen.heading("Sources", ("  each judged alone" * (len(run.accounts) > 1), "dim"))
    rows: list[list[Cell]] = [
        [
            account.channel,
            (f"failed at {account.broke_at}" if account.broke_at else account.status, STATUS_STYLES[account.status]),
            (place_of(account.evidence), "dim"),
        ]
        for account in run.accounts
    ]
    screen.table(rows, give=2)


def _timeline(screen: Screen, run: RunDetail) -> None:
    screen.heading("Timeline")
    sources = list(dict.fromkeys(step.evidence.source for step in run.timeline))
    rows: list[list[Cell]] = [
        [
            (step.evidence.time.astimezone().strftime("%H:%M:%S") if step.evidence.time else "unknown", "dim"),
            [(step.text, "red" if step.failed else ""), (" (inferred)" * (step.grade == "inferred"), "dim")],
            (f"[{sources.index(step.evidence.source) + 1}]:{step.evidence.line}", "dim"),
        ]
        for step in run.timeline
    ]
    screen.table(rows, give=1)
    for position, source in enumerate(sources, 1):
        screen.line((f"[{position}] ", "dim"), (feed_of(source) or source, "dim"), indent=2)
