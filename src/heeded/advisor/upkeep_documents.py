"""Build the documents of `heeded advisor tick` and `review`, apart so that `ask` does not wait for their imports."""

from itertools import groupby

from heeded.advisor.records import AdvisorReview, ReviewNote
from heeded.advisor.tick import TickResult
from heeded.document import Document, TextStyle
from heeded.reports.finding_table import FINDINGS

_OBSERVER_STYLES: dict[str, TextStyle] = {"useful": "good", "not_judged": "warning"}


def build_tick_document(answer: TickResult) -> Document:
    document = Document()
    document.add_line((answer.summary, "strong"))
    if answer.problem:
        document.add_line((answer.problem, "warning"))
    if answer.observers:
        document.add_heading("Observers")
    width = max((len(each.addon) for each in answer.observers), default=0) + 2
    for each in answer.observers:
        state = each.state.replace("_", " ").ljust(12), _OBSERVER_STYLES.get(each.state, "")
        document.add_item(each.addon.ljust(width), state, each.detail)
    if answer.surfaces:
        document.add_heading("Surfaces")
    width = max((len(each.surface) for each in answer.surfaces), default=0) + 2
    for asked in answer.surfaces:
        document.add_item(asked.surface.ljust(width), ", ".join(asked.candidates or [asked.detail]))
        for warning in asked.warnings:
            document.add_line((warning, "warning"), indent=4)
    return document


def build_review_document(answer: AdvisorReview, limit: int) -> Document:
    document = Document()
    document.add_line((answer.summary, "strong"))
    for code, group in groupby(answer.notes, key=lambda note: note.code):
        document.add_heading(FINDINGS[code].title)
        notes = list(group)
        _add_notes(document, notes[: limit or None])
        if 0 < limit < len(notes):
            document.add_line((f"{len(notes) - limit:,} more: heeded advisor review --limit 0", "muted"), indent=2)
    return document


def _add_notes(document: Document, notes: list[ReviewNote]) -> None:
    for (evidence, step, matches), alike in groupby(notes, key=lambda note: (note.evidence, note.next, note.matches)):
        subjects = (" on ".join(filter(None, (note.addon, note.surface))) for note in alike)
        document.add_line((", ".join(subjects), "strong"), indent=2)
        document.add_line(evidence, (f" Matches: {', '.join(matches)}" if matches else "", "muted"), indent=4)
        document.add_step(step, indent=4)
