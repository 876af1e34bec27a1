"""`heeded advisor review`."""

from datetime import UTC, datetime
from itertools import groupby

import click

from heeded.advisor.asking import Advisor
from heeded.advisor.records import Note
from heeded.advisor.review import TITLES, review
from heeded.cli.context import current_place, json_option, limit_option
from heeded.cli.output import Screen, print_json
from heeded.cli.updating import scanned_store


@click.command("review")
@limit_option
@json_option
def command(limit: int, as_json: bool) -> None:
    """Gaps in your surfaces, and proposals to bind, unbind or study, each with its evidence. Edits nothing."""
    place = current_place()
    with scanned_store() as store:
        answer = review(store, Advisor(store, place.environment), datetime.now(UTC))
    if as_json:
        print_json(answer)
        return
    screen = place.screen()
    screen.line((answer.summary, "bold"))
    for code, group in groupby(answer.notes, key=lambda note: note.code):
        screen.heading(TITLES[code])
        notes = list(group)
        _section(screen, notes[: limit or None])
        if 0 < limit < len(notes):
            screen.line((f"{len(notes) - limit:,} more: heeded advisor review --limit 0", "dim"), indent=2)


def _section(screen: Screen, notes: list[Note]) -> None:
    for (evidence, step, matches), alike in groupby(notes, key=lambda note: (note.evidence, note.next, note.matches)):
        subjects = (" on ".join(filter(None, (note.addon, note.surface))) for note in alike)
        screen.line((", ".join(subjects), "bold"), indent=2)
        screen.line(evidence, (f" Matches: {', '.join(matches)}" if matches else "", "dim"), indent=4)
        screen.line(("Next: ", "dim"), (step, "cyan"), indent=4, hang=6)
