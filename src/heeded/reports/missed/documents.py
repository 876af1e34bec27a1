"""What `heeded missed` prints."""

import shlex
from pathlib import Path

from heeded.document import Document
from heeded.document.formatting import format_minute
from heeded.model.vocabulary import ListingDelivery
from heeded.reports.missed.report import MissedReport, MissedTurn
from heeded.reports.wording import format_locator, shorten_line
from heeded.util.text import pluralize

_PREVIEW_CHARS = 300
_DELIVERIES: dict[ListingDelivery, str] = {"name_only": "offered by name only", "truncated": "its description was cut"}


def build_missed_document(answer: MissedReport, limit: int, *, whole: bool) -> Document:
    document = Document()
    among = f"in {pluralize(answer.turns, 'turn')} where it was offered and not loaded"
    if answer.misses:
        document.add_line(
            (answer.skill, "strong"),
            f"  probably missed {pluralize(len(answer.misses), 'time')} {among}",
            ("  [inferred]", "muted"),
        )
    elif answer.is_judged:
        document.add_line((answer.skill, "strong"), f"  no sign of a miss {among}")
    else:
        document.add_line(
            (answer.skill, "strong"), f"  misses unknown, {among}" if answer.turns else "  no turn to judge"
        )
    for note in answer.notes:
        document.add_line((note, "muted"), indent=2)
    for miss in answer.misses[: limit or None]:
        _add_miss(document, miss, whole)
    if limit and len(answer.misses) > limit:
        document.add_gap()
        document.add_more_note(len(answer.misses) - limit, "with --limit 0")
    if answer.misses and not whole:
        document.add_gap()
        step = f"heeded missed {shlex.quote(answer.skill)} --save"
        document.add_line(("Keep the real ones as cases: ", "muted"), (step, "command"))
    return document


def _add_miss(document: Document, miss: MissedTurn, whole: bool) -> None:
    document.add_gap()
    delivery = f", {_DELIVERIES[miss.delivery]}" if miss.delivery in _DELIVERIES else ""
    document.add_line((miss.id, "id"), f"  {format_minute(miss.time)}, {miss.agent}{delivery}", indent=2)
    if miss.prompt is None:
        document.add_line(("Its request can no longer be read, so it cannot be saved.", "muted"), indent=4)
    elif whole and not miss.cut:
        for line in miss.prompt.split("\n"):
            document.add_line(("> ", "muted"), line, indent=4, hang=2)
    else:
        note = " (too long to save)" * (whole and miss.cut)
        document.add_line(("> ", "muted"), shorten_line(miss.prompt, _PREVIEW_CHARS), (note, "muted"), indent=4, hang=2)
    document.add_line(f"Why: {'; '.join(reason.message for reason in miss.reasons)}.", indent=4, hang=5)
    document.add_line((format_locator(miss.evidence), "muted"), indent=4)


def build_saving_document(skill: str, saved: int, picked: int, file: Path) -> Document:
    document = Document()
    document.add_gap()
    known = f" It had {picked - saved:,} already." if picked > saved else ""
    document.add_line(f"Saved {pluralize(saved, 'case')} to {file}.{known}" if picked else "Nothing was saved.")
    if saved:
        document.add_line("Read the file before you share it: redaction finds secrets by their shape alone.")
        step = f"heeded triggers {shlex.quote(skill)} --cases {shlex.quote(str(file))}"
        document.add_step(step)
    return document
