"""From trailers to a record."""

import re
from collections import defaultdict
from datetime import UTC, datetime

from heeded.decisions.expiry import last_day
from heeded.decisions.history import Commit
from heeded.decisions.records import Record
from heeded.decisions.trailers import trailers_of

SHORT_ID = 10
LOOKS_LIKE_A_RECORD = re.compile(r"^(?:ruled-out|limit|warn|supersedes)[ \t]*:", re.IGNORECASE | re.MULTILINE)


def record_in(message: str, commit: str, writer: Commit) -> Record | None:
    """Its trust and paths are not settled yet."""
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for key, written in trailers_of(message):
        value = written.replace("\r ", " ")  # git leaves the CR of a folded line in the value.
        if value:
            values[key.lower()][value] = None
    if not any(values[key] for key in ("ruled-out", "limit", "warn", "supersedes")):
        return None
    days = {text: last_day(text) for text in values["expires"]}
    return Record(
        id=next(iter(values["record-id"]), commit[:SHORT_ID]),
        ruled_out=tuple(values["ruled-out"]),
        limits=tuple(values["limit"]),
        warnings=tuple(values["warn"]),
        commit=commit,
        source="trailers" if writer.id == commit else "note",
        author=writer.author,
        written=datetime.fromtimestamp(writer.time, UTC),
        provenance=", ".join(values["provenance"]).lower() or None,
        supersedes=tuple(values["supersedes"]),
        expires=min(filter(None, days.values()), default=None),
        expires_when="; ".join(text for text, day in days.items() if not day) or None,
    )


def records_in_note(text: str, commit: str, writer: Commit) -> list[Record]:
    """A note has no title, and `git notes append` adds a paragraph, so each paragraph is read alone."""
    parts = re.split(r"\n(?:[ \t\r]*\n)+", text.removeprefix("\ufeff"))
    found = (record_in(f"Note\n\n{part}\n", commit, writer) for part in parts)
    return list(filter(None, found))
