"""Build the documents of `heeded outcome`."""

from heeded.document import Document, TableCell, TextStyle
from heeded.document.formatting import format_minute
from heeded.reports.runs.outcomes import (
    LinkedOutcome,
    OutcomeImportResult,
    describe_outcome_conflict,
    describe_outcome_link,
)
from heeded.reports.wording import SHORT_ID
from heeded.store.outcomes import AttemptOutcome, OutcomeReceipt
from heeded.util.text import pluralize

_NO_RUN: dict[str, TableCell] = {"resolved": ("none in its session", "muted"), "unresolved": ("unresolved", "warning")}


def build_receipt_document(receipt: OutcomeReceipt, linked: LinkedOutcome) -> Document:
    link = f" {describe_outcome_link(linked)}" if receipt.status in ("added", "repeat") else ""
    return Document.from_line(format_receipt(receipt) + link)


def format_receipt(receipt: OutcomeReceipt) -> str:
    if receipt.conflict:
        return describe_outcome_conflict(receipt.conflict)
    if receipt.status == "withheld":
        return "Not recorded: the attempt's session is excluded, expired or forgotten."
    opening = "Recorded" if receipt.status == "added" else "Already recorded"
    return f"{opening}: {receipt.outcome.verdict}, according to {receipt.outcome.verifier}."


def build_intake_document(intake: OutcomeImportResult) -> Document:
    document = Document()
    counts = {
        "of them unresolved": intake.unresolved,
        "already recorded": intake.repeats,
        "withheld for privacy": intake.withheld,
        "refused": len(intake.conflicts),
        "unreadable": len(intake.faults),
    }
    rest = "".join(f"; {count:,} {label}" for label, count in counts.items() if count)
    document.add_line(f"Recorded {pluralize(intake.added, 'outcome')}{rest}.")
    return document


def build_outcomes_document(found: list[LinkedOutcome], limit: int) -> Document:
    document = Document()
    if not found:
        document.add_line("No outcome is recorded. See how with: heeded outcome --help")
        return document
    rows = [
        [*_format_outcome_cells(each), " ".join(r[:SHORT_ID] for r in each.runs) or _NO_RUN[each.link]]
        for each in found
    ]
    document.add_table(rows[: limit or None], header=("recorded", "result", "verifier", "task", "runs"), shrink=4)
    if 0 < limit < len(found):
        document.add_limit_note(limit, len(found))
    return document


def _format_outcome_cells(outcome: AttemptOutcome) -> list[TableCell]:
    style: TextStyle = "good" if outcome.result == "passed" else "bad"
    return [format_minute(outcome.recorded), (outcome.verdict, style), outcome.verifier, outcome.task or ("-", "muted")]
