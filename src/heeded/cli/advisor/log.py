"""`heeded advisor log`."""

from datetime import UTC, datetime

import click

from heeded.advisor.log_reading import AdviceLog, Group, Match, Offer, advice_log
from heeded.cli.context import history, json_option, limit_option
from heeded.cli.output import Cell, Screen, minute, print_json
from heeded.evidence.counting import counted


@click.command("log")
@click.option("--surface", metavar="NAME", help="Only this surface and those below it.")
@click.option("--addon", metavar="NAME", help="Only matches with this candidate.")
@limit_option
@json_option
def command(surface: str | None, addon: str | None, limit: int, as_json: bool) -> None:
    """The matches of the last 90 days, with used and unused candidates side by side."""
    with history() as (place, store, _):
        log = advice_log(store, datetime.now(UTC), surface=surface, addon=addon)
    if as_json:
        print_json(log)
    elif log.matches:
        _render(place.screen(), log, limit or None)
    else:
        place.screen().line(f"No such advice was recorded in {log.days} days. Ask for some: heeded advisor ask TEXT")


def _render(screen: Screen, log: AdviceLog, limit: int | None) -> None:
    shown = log.matches[:limit]
    screen.line((f"Matches in {log.days} days", "bold"), f": {len(shown):,} of {len(log.matches):,}, newest first")
    screen.table([_match(match) for match in shown], header=("id", "time", "surface", "candidates"), give=3)
    for role in ("worker", "observer"):
        if rows := [row for row in log.comparison if row.role == role]:
            screen.heading(f"Used and unused candidates: {counted(len(rows), role)}")
            table: list[list[Cell]] = [
                [
                    row.addon,
                    f"{row.advised:,}",
                    *map(_group, (row.used, row.unused, row.waiting, row.unknown)),
                    f"{row.propensity:.3f}{' prior-only' if row.prior_only else ''}",
                ]
                for row in rows[:limit]
            ]
            screen.table(table, header=("add-on", "advised", "used", "unused", "waiting", "unknown", "propensity"))
    if log.comparison:
        screen.line((log.caveat, "dim"), indent=2)


def _match(match: Match) -> list[Cell]:
    surface = (match.surface or "-") + (" (tick)" if match.origin == "tick" else "")
    return [match.id, minute(match.time), surface, ", ".join(map(_offer, match.candidates)) or ("nothing fit", "dim")]


def _offer(offer: Offer) -> str:
    marks = {"useful" if each.useful else "not useful" for each in offer.feedback} | ({"used"} if offer.runs else set())
    return f"{offer.addon} ({'; '.join(sorted(marks))})" if marks else offer.addon


def _group(group: Group) -> str:
    return f"{group.candidates:,}" + (f" ({group.useful:,} of {group.judged:,} judged useful)" if group.judged else "")
