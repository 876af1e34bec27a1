"""Build the documents of a study's verification and of its invalidation."""

from heeded.document import Document
from heeded.study.ledger.dataset import SUCCESSOR_HINT, IntegrityReport
from heeded.util.text import pluralize

_MAX_PROBLEMS = 20


def build_integrity_document(found: IntegrityReport) -> Document:
    document = Document()
    if found.valid:
        document.add_line(
            ("Verified. ", "strong good"), f"Study {found.id} is {found.phase}, and its files match its ledger."
        )
        evidence = f"{pluralize(found.files, 'file')} of {pluralize(found.trials, 'trial')}"
        document.add_line(
            f"{found.entries:,} ledger entries, {pluralize(found.artifacts, 'plan digest')}, {evidence}", indent=2
        )
        document.add_line(("Last entry: ", "muted"), found.head or "", indent=2)
        return document
    document.add_line(("The study does not verify.", "strong bad"))
    for fault in found.faults[:_MAX_PROBLEMS]:
        document.add_item(fault)
    document.add_more_note(len(found.faults) - _MAX_PROBLEMS, "with --json")
    opening = "To ask again," if found.phase == "invalidated" else "Fix what is listed, or"
    document.add_line(("Next: ", "muted"), f"{opening} {SUCCESSOR_HINT}", hang=6)
    return document


def build_invalidation_document(reason: str) -> Document:
    document = Document()
    document.add_line(f"The study is invalidated, which is final. Reason: {reason}")
    document.add_line(f"To ask again, {SUCCESSOR_HINT}")
    return document
