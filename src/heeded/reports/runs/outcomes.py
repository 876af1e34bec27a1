"""Import verifiers' outcomes, and link each outcome to the sessions and runs of its attempt."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from heeded.ingest.exchange.outcome_files import OutcomeFileRow
from heeded.store import outcomes, queries
from heeded.store.database import HistoryStore
from heeded.store.outcomes import AttemptOutcome
from heeded.store.queries import HistoryFilters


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
