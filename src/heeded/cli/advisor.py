"""`heeded advisor`, with `ask`, `outcome` and `log`: get advice, give feedback on it, and list it."""

import shlex
from datetime import UTC, datetime
from pathlib import Path

import click

from heeded.advisor.log import (
    DEFAULT_JUDGE,
    AdviceLog,
    AdviceMatch,
    FeedbackCounts,
    LoggedCandidate,
    read_advice_log,
    record_feedback,
)
from heeded.advisor.ranking import DEFAULT_CANDIDATE_LIMIT, AddonAdvisor
from heeded.advisor.records import AdviceResult
from heeded.cli import LazyCommand, LazyGroup
from heeded.cli.context import get_current_place, json_option, limit_option, open_history, open_scanned_store
from heeded.cli.output import TableCell, TerminalScreen, print_json
from heeded.document.formatting import escape_controls, format_minute
from heeded.util.errors import HeededError
from heeded.util.text import pluralize

COMMANDS = {
    "ask": LazyCommand("advisor", "The add-ons that fit a piece of work, with reasons."),
    "outcome": LazyCommand("advisor", "Say whether an advised add-on was useful."),
    "log": LazyCommand("advisor", "What was advised, what was used, and the feedback."),
    "tick": LazyCommand("advisor_upkeep", "For cron or CI: consult each surface, and judge observers' reports."),
    "review": LazyCommand("advisor_upkeep", "Gaps in your surfaces, and proposals to bind, unbind or study."),
}

advisor_command = LazyGroup("advisor", help="What to use next, and what came of it.", lazy=COMMANDS)


@click.command("ask")
@click.argument("text")
@click.option(
    "--surface", metavar="NAME", help="The place of work that settings.toml binds add-ons to, such as nightly:triage."
)
@click.option(
    "--limit",
    metavar="N",
    type=click.IntRange(1),
    default=DEFAULT_CANDIDATE_LIMIT,
    help="The most candidates, besides those that the surface binds.",
)
@click.option("--no-record", is_flag=True, help="Leave no match in the advice log.")
@json_option
def ask_command(text: str, surface: str | None, limit: int, no_record: bool, as_json: bool) -> None:
    """Rank the add-ons that fit the work that TEXT describes. The text itself is never stored."""
    place = get_current_place()
    with open_scanned_store() as store:
        now = datetime.now(UTC)
        answer = AddonAdvisor(store, place.environment).ask(
            text, surface=surface, record=not no_record, now=now, limit=limit
        )
    for warning in answer.warnings:
        click.echo(escape_controls(warning), err=True)
    if as_json:
        print_json(answer)
    else:
        _print_advice(place.make_screen(), answer)


def _print_advice(screen: TerminalScreen, answer: AdviceResult) -> None:
    screen.print_line(answer.summary)
    for rank, each in enumerate(answer.candidates, 1):
        figures = f"relevance {each.relevance:.1f}, propensity {each.propensity:.3f}"
        kind = "observer" if each.role == "observer" else each.kind or "not installed"
        screen.print_heading(f"{rank}. {each.addon}", f"  {kind}, {figures}", "" if each.study else ", helped unknown")
        for reason in each.reasons:
            screen.print_line((reason, "dim"), indent=3)
    if answer.id and answer.candidates:
        step = f"heeded advisor outcome {answer.id} {shlex.quote(answer.candidates[0].addon)} --useful --evidence TEXT"
        screen.print_line()
        screen.print_line(("Afterwards, --useful or --not-useful: ", "dim"), (step, "cyan"))


@click.command("outcome")
@click.argument("match", metavar="ID")
@click.argument("addon")
@click.option("--useful", is_flag=True, help="It was useful.")
@click.option("--not-useful", is_flag=True, help="It was not.")
@click.option("--evidence", required=True, help="What shows it. This is stored, with secrets hidden.")
@click.option("--judge", metavar="NAME", default=DEFAULT_JUDGE, help="Who says so.")
@click.option("--artifact", metavar="FILE", type=click.Path(path_type=Path), help="A file that supports it.")
@click.option("--replace", is_flag=True, help="Withdraw what this judge said of this candidate before.")
@json_option
def outcome_command(
    match: str,
    addon: str,
    useful: bool,
    not_useful: bool,
    evidence: str,
    judge: str,
    artifact: Path | None,
    replace: bool,
    as_json: bool,
) -> None:
    """Give feedback on one candidate of the match ID, which `heeded advisor ask` printed."""
    if useful == not_useful:
        raise HeededError("Say which it was: give either --useful or --not-useful")
    with open_scanned_store() as store:
        outcome = record_feedback(
            store, match, addon, useful, evidence, judge, artifact, datetime.now(UTC), correcting=replace
        )
    if as_json:
        print_json(outcome)
    else:
        get_current_place().make_screen().print_line(outcome.summary)


@click.command("log")
@click.option("--surface", metavar="NAME", help="Only this surface and those below it.")
@click.option("--addon", metavar="NAME", help="Only matches with this candidate.")
@limit_option
@json_option
def log_command(surface: str | None, addon: str | None, limit: int, as_json: bool) -> None:
    """The matches of the last 90 days, with used and unused candidates side by side."""
    with open_history() as (place, store, _):
        log = read_advice_log(store, datetime.now(UTC), surface=surface, addon=addon)
    if as_json:
        print_json(log)
    elif log.matches:
        _print_log(place.make_screen(), log, limit or None)
    else:
        place.make_screen().print_line(
            f"No such advice was recorded in {log.days} days. Ask for some: heeded advisor ask TEXT"
        )


def _print_log(screen: TerminalScreen, log: AdviceLog, limit: int | None) -> None:
    shown = log.matches[:limit]
    screen.print_line(
        (f"Matches in {log.days} days", "bold"), f": {len(shown):,} of {len(log.matches):,}, newest first"
    )
    screen.print_table(
        [_format_match_row(match) for match in shown], header=("id", "time", "surface", "candidates"), shrink=3
    )
    for role in ("worker", "observer"):
        rows = [row for row in log.comparison if row.role == role]
        if rows:
            screen.print_heading(f"Used and unused candidates: {pluralize(len(rows), role)}")
            table: list[list[TableCell]] = [
                [
                    row.addon,
                    f"{row.advised:,}",
                    *map(_format_group, (row.used, row.unused, row.waiting, row.unknown)),
                    f"{row.propensity:.3f}{' prior-only' if row.prior_only else ''}",
                ]
                for row in rows[:limit]
            ]
            screen.print_table(
                table, header=("add-on", "advised", "used", "unused", "waiting", "unknown", "propensity")
            )
    if log.comparison:
        screen.print_line((log.caveat, "dim"), indent=2)


def _format_match_row(match: AdviceMatch) -> list[TableCell]:
    surface = (match.surface or "-") + (" (tick)" if match.origin == "tick" else "")
    return [
        match.id,
        format_minute(match.time),
        surface,
        ", ".join(map(_format_offer, match.candidates)) or ("nothing fit", "dim"),
    ]


def _format_offer(offer: LoggedCandidate) -> str:
    marks = {"useful" if each.useful else "not useful" for each in offer.feedback} | ({"used"} if offer.runs else set())
    return f"{offer.addon} ({'; '.join(sorted(marks))})" if marks else offer.addon


def _format_group(group: FeedbackCounts) -> str:
    return f"{group.candidates:,}" + (f" ({group.useful:,} of {group.judged:,} judged useful)" if group.judged else "")
