"""The gaps and the proposals together. It only reads, and observation claims no effect."""

from collections.abc import Sequence
from datetime import datetime
from typing import get_args

from heeded.advisor.asking import Advisor
from heeded.advisor.gaps import gaps
from heeded.advisor.log_reading import Match, advice_log
from heeded.advisor.propensity import WINDOW
from heeded.advisor.proposals import proposals
from heeded.advisor.records import Code, Review
from heeded.evidence.counting import counted
from heeded.store.database import Store

TITLES: dict[Code, str] = {
    "stopped": "Add-ons that stopped firing",
    "template": "Surfaces with an unfilled template",
    "unconsulted": "Surfaces that nobody consults",
    "crowded": "Surfaces that hold more than eight add-ons",
    "unreachable": "Add-ons that no surface can offer",
    "bind": "Proposed: bind",
    "unbind": "Proposed: unbind",
    "study": "Proposed: study",
}


def review(store: Store, advisor: Advisor, now: datetime, matches: Sequence[Match] | None = None) -> Review:
    """A caller that has read the log's matches can pass them."""
    matches = advice_log(store, now).matches if matches is None else matches
    notes = [*gaps(store, advisor, matches, now), *proposals(store, advisor, matches, now)]
    notes.sort(key=lambda note: (get_args(Code).index(note.code), note.surface or "", note.addon or ""))
    surfaces, asked = advisor.settings.surfaces, sum(match.origin == "ask" for match in matches)
    summary = (
        f"{counted(len(notes), 'note') if notes else 'Nothing to note'} on {counted(len(advisor.addons), 'add-on')} "
        f"and {counted(len(surfaces), 'surface')}, from {counted(asked, 'consultation')} in {WINDOW.days} days."
    )
    if not surfaces:
        summary += " No surface is declared, so none offers anything. Declare one under [surfaces] in settings.toml."
    return Review(summary, notes)
