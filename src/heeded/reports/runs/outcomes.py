"""Import and list verifiers' outcomes, and link each outcome to the sessions and runs of its attempt."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from heeded.document import Document, TableCell, TextStyle
from heeded.document.formatting import format_minute
from heeded.ingest.outcomes import OutcomeFileRow
from heeded.reports.wording import SHORT_ID
from heeded.store import outcomes, queries
from heeded.store.database import HistoryStore
from heeded.store.outcomes import AttemptOutcome, OutcomeReceipt
from heeded.store.queries import HistoryFilters
from heeded.util.text import pluralize


class LinkedOutcome(AttemptOutcome):
    """An outcome with the sessions and runs of its attempt.

    If no add-on ran in the attempt, it has sessions but no runs.
    """

    link: Literal["resolved", "unresolved"]
    runs: list[str]
    sessions: list[str]


class OutcomeImportResult(Struct):
    added: int = 0
    unresolved: int = 0
    """How many of the added outcomes match no session yet."""
    repeats: int = 0
    withheld: int = 0
    conflicts: list[str] = []
    faults: list[str] = []


def link_outcomes(store: HistoryStore, found: Iterable[AttemptOutcome]) -> list[LinkedOutcome]:
    sessions: defaultdict[str | None, list[str]] = defaultdict(list)
    for session in queries.list_sessions(store, HistoryFilters()):
        for attempt in session.attempts:
            sessions[attempt].append(session.id)
    tasks = outcomes.load_attempt_tasks(store)
    return [
        LinkedOutcome(
            **asdict(replace(outcome, task=outcome.task or tasks.get(outcome.attempt or ""))),
            link="resolved" if sessions[outcome.attempt] else "unresolved",
            runs=outcomes.list_attempt_runs(store, outcome.attempt),
            sessions=sessions[outcome.attempt],
        )
        for outcome in found
    ]


def import_outcomes(store: HistoryStore, entries: Iterable[OutcomeFileRow]) -> OutcomeImportResult:
    """Add outcomes to the store. A bad or conflicting row is reported and does not affect the others."""
    intake, added = OutcomeImportResult(), []
    with store.write_transaction():
        for place, outcome, fault in entries:
            if outcome is None:
                intake.faults.append(f"{place}: {fault}")
                continue
            receipt = outcomes.add_outcome(store, outcome)
            intake.repeats += receipt.status == "repeat"
            intake.withheld += receipt.status == "withheld"
            if receipt.status == "added":
                added.append(outcome)
            elif receipt.conflict:
                intake.conflicts.append(f"{place}: {describe_outcome_conflict(receipt.conflict)}")
    intake.added = len(added)
    intake.unresolved = sum(outcome.link == "unresolved" for outcome in link_outcomes(store, added))
    return intake


def describe_outcome_conflict(conflict: str) -> str:
    return f"Refused for this attempt: {conflict}. A second try needs its own token: heeded outcome token"


def describe_outcome_link(outcome: LinkedOutcome) -> str:
    if outcome.attempt is None:
        return "It cites no token, so it stays unresolved."
    if outcome.link == "unresolved":
        return "No session has brought this token yet; it resolves when one does. Check with: heeded hooks status"
    if not outcome.runs:
        return f"It belongs to session {', '.join(outcome.sessions)}, in which the attempt made no run."
    return f"It belongs to {'run' if len(outcome.runs) == 1 else 'runs'} {', '.join(outcome.runs)}."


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
