"""Outcomes, with the runs that they resolve to."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from heeded.exchange.outcome_files import Entry
from heeded.store import outcomes, queries
from heeded.store.database import Store
from heeded.store.outcomes import Outcome
from heeded.store.queries import Filters


class LinkedOutcome(Outcome):
    """An attempt in which no add-on was at work resolves to sessions that have no runs."""

    link: Literal["resolved", "unresolved"]
    runs: list[str]
    sessions: list[str]


class Intake(Struct):
    added: int = 0
    unresolved: int = 0
    """Of those that were added."""
    repeats: int = 0
    withheld: int = 0
    conflicts: list[str] = []
    faults: list[str] = []


def linked(store: Store, found: Iterable[Outcome]) -> list[LinkedOutcome]:
    sessions: defaultdict[str | None, list[str]] = defaultdict(list)
    for session in queries.sessions(store, Filters()):
        for attempt in session.attempts:
            sessions[attempt].append(session.id)
    tasks = outcomes.attempt_tasks(store)
    return [
        LinkedOutcome(
            **asdict(replace(outcome, task=outcome.task or tasks.get(outcome.attempt or ""))),
            link="resolved" if sessions[outcome.attempt] else "unresolved",
            runs=outcomes.runs_of_attempt(store, outcome.attempt),
            sessions=sessions[outcome.attempt],
        )
        for outcome in found
    ]


def take_in(store: Store, entries: Iterable[Entry]) -> Intake:
    """A bad or conflicting row costs only itself."""
    intake, added = Intake(), []
    with store.writing():
        for place, outcome, fault in entries:
            if outcome is None:
                intake.faults.append(f"{place}: {fault}")
                continue
            receipt = outcomes.add(store, outcome)
            intake.repeats += receipt.status == "repeat"
            intake.withheld += receipt.status == "withheld"
            if receipt.status == "added":
                added.append(outcome)
            elif receipt.conflict:
                intake.conflicts.append(f"{place}: {refusal(receipt.conflict)}")
    intake.added = len(added)
    intake.unresolved = sum(outcome.link == "unresolved" for outcome in linked(store, added))
    return intake


def refusal(conflict: str) -> str:
    return f"Refused for this attempt: {conflict}. A second try needs its own token: heeded outcome token"


def link_note(outcome: LinkedOutcome) -> str:
    if outcome.attempt is None:
        return "It cites no token, so it stays unresolved."
    if outcome.link == "unresolved":
        return "No session has brought this token yet; it resolves when one does. Check with: heeded hooks status"
    if not outcome.runs:
        return f"It belongs to session {', '.join(outcome.sessions)}, in which the attempt made no run."
    return f"It belongs to {'run' if len(outcome.runs) == 1 else 'runs'} {', '.join(outcome.runs)}."
