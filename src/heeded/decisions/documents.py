"""Build the documents of a path's decision records, and of the hook that delivers them."""

import shutil
from pathlib import Path

from heeded.decisions.parsing import SHORT_COMMIT_CHARS
from heeded.decisions.records import DecisionIndex, DecisionRecord
from heeded.document import Document, TextSpan
from heeded.document.formatting import format_day
from heeded.util.text import abbreviate_list, pluralize


def build_records_document(
    index: DecisionIndex, name: str, records: list[DecisionRecord], ended: int, everything: bool
) -> Document:
    """List the `records` of the path `name`. `ended` counts the superseded and expired ones that were left out."""
    document = Document()
    title = f"{pluralize(len(records), 'record' if everything else 'active record')} for {name or 'the repository'}"
    document.add_line(
        (title, "strong"), f", from {pluralize(index.commits, 'commit')}{' (partial)' * bool(index.partial)}."
    )
    for record in records:
        _add_record(document, record, name)
    if ended:
        document.add_gap()
        document.add_line(f"To see {pluralize(ended, 'superseded or expired record')}, add --all.")
    if not index.records:
        document.add_line(
            "To record a decision: ", ("git commit --trailer 'Ruled-out: alternative | reason'", "command")
        )
    return document


def _add_record(document: Document, record: DecisionRecord, name: str) -> None:
    why = f"superseded by {record.superseded_by}" if record.superseded_by else record.why_information
    standing: TextSpan = (f"information, not an order: {why}", "muted") if why else ("directive", "good")
    document.add_heading(record.id, "  ", standing)
    rows = [("Ruled out", f"{what} | {why}" if why else what) for what, why in record.alternatives]
    rows += [*(("Limit", text) for text in record.limits), *(("Warning", text) for text in record.warnings)]
    rows += [("Expires", str(when)) for when in (record.expires, record.expires_when) if when]
    if record.paths != (name,):
        rows.append(("Paths", abbreviate_list(record.paths) or "none known"))
    source = "a note on" if record.source == "note" else "commit"
    rows.append(
        ("From", f"{source} {record.commit[:SHORT_COMMIT_CHARS]}, {record.author}, {format_day(record.written)}")
    )
    document.add_figures(rows, 11)


def build_hook_document(index: DecisionIndex, budget: int, places: dict[str, Path]) -> Document:
    document = Document()
    active = index.find_active()
    directives = sum(record.trust == "directive" for record in active)
    counts = f"{pluralize(len(active), 'active record')}, with {pluralize(directives, 'directive')}"
    document.add_line(f"The hook holds {counts}, and adds at most {budget:,} tokens to a call. It follows new commits.")
    document.add_line(
        f"Do not commit its entry, which names a path of this clone: {', '.join(map(str, places.values()))}"
    )
    if "codex" in places:
        document.add_line(("Codex skips a hook until you trust it. Review it with /hooks in Codex.", "warning"))
    if not shutil.which("python3"):
        document.add_line(("The hook runs on python3, which is not on PATH. Install it.", "warning"))
    for reason in index.partial:
        document.add_line((reason, "warning"))
    if active and not directives:
        document.add_line(
            "A directive needs a trusted author: ", ("git config --add heeded.trustedAuthor ADDRESS", "command")
        )
    return document
