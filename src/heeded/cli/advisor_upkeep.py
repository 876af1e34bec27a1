"""`heeded advisor tick` and `review`. They have their own module so that `ask` does not wait for their imports."""

from datetime import UTC, datetime
from itertools import groupby

import click

from heeded.advisor.ranking import AddonAdvisor
from heeded.advisor.records import ReviewNote
from heeded.advisor.review import NOTE_TITLES, build_review
from heeded.advisor.tick import BUDGET_SECONDS, TickResult, run_tick
from heeded.cli.context import get_current_place, json_option, limit_option, open_scanned_store
from heeded.cli.output import TerminalScreen, print_json

_OBSERVER_STYLES = {"useful": "green", "not_judged": "yellow"}


@click.command("tick")
@click.option(
    "--budget",
    type=click.FloatRange(0.1, 3600),
    default=BUDGET_SECONDS,
    metavar="SECONDS",
    help="Stop after this long. The next tick does what is left.",
)
@json_option
def tick_command(budget: float, as_json: bool) -> None:
    """Judge each observer's report, and consult each surface. Exits 0 whatever fails.

    HEEDED_TICK_OFF=1, or a file tick.off in the data folder, turns it off.
    """
    place = get_current_place()
    answer = run_tick(place.data, place.environment, datetime.now(UTC), budget)
    if as_json:
        print_json(answer)
    else:
        _print_tick(place.make_screen(), answer)


def _print_tick(screen: TerminalScreen, answer: TickResult) -> None:
    screen.print_line((answer.summary, "bold"))
    if answer.problem:
        screen.print_line((answer.problem, "yellow"))
    if answer.observers:
        screen.print_heading("Observers")
    width = max((len(each.addon) for each in answer.observers), default=0) + 2
    for each in answer.observers:
        state = each.state.replace("_", " ").ljust(12), _OBSERVER_STYLES.get(each.state, "")
        screen.print_line(each.addon.ljust(width), state, each.detail, indent=2, hang=2)
    if answer.surfaces:
        screen.print_heading("Surfaces")
    width = max((len(each.surface) for each in answer.surfaces), default=0) + 2
    for asked in answer.surfaces:
        screen.print_line(asked.surface.ljust(width), ", ".join(asked.candidates or [asked.detail]), indent=2, hang=2)
        for warning in asked.warnings:
            screen.print_line((warning, "yellow"), indent=4)


@click.command("review")
@limit_option
@json_option
def review_command(limit: int, as_json: bool) -> None:
    """Gaps in your surfaces, and proposals to bind, unbind or study, each with its evidence. Edits nothing."""
    place = get_current_place()
    with open_scanned_store() as store:
        answer = build_review(store, AddonAdvisor(store, place.environment), datetime.now(UTC))
    if as_json:
        print_json(answer)
        return
    screen = place.make_screen()
    screen.print_line((answer.summary, "bold"))
    for code, group in groupby(answer.notes, key=lambda note: note.code):
        screen.print_heading(NOTE_TITLES[code])
        notes = list(group)
        _print_notes(screen, notes[: limit or None])
        if 0 < limit < len(notes):
            screen.print_line((f"{len(notes) - limit:,} more: heeded advisor review --limit 0", "dim"), indent=2)


def _print_notes(screen: TerminalScreen, notes: list[ReviewNote]) -> None:
    for (evidence, step, matches), alike in groupby(notes, key=lambda note: (note.evidence, note.next, note.matches)):
        subjects = (" on ".join(filter(None, (note.addon, note.surface))) for note in alike)
        screen.print_line((", ".join(subjects), "bold"), indent=2)
        screen.print_line(evidence, (f" Matches: {', '.join(matches)}" if matches else "", "dim"), indent=4)
        screen.print_line(("Next: ", "dim"), (step, "cyan"), indent=4, hang=6)
