"""Store verifiers' results and task keys. A result is linked to its runs only by the digest of an attempt token."""

import math
import time
from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct

from heeded.store.database import HistoryStore
from heeded.store.policy import digest_attempt, find_bar
from heeded.util.digests import hash_token
from heeded.util.errors import HeededError

OutcomeResult = Literal["passed", "failed"]
DEFAULT_VERIFIER = "verifier"

_LONGEST_NAME = 200
_COLUMNS = "id, attempt, verifier, result, score, task, recorded"


class AttemptOutcome(Struct):
    """A verifier's result for one attempt.

    `attempt` is the token's digest; without one, the outcome stays unresolved.
    """

    id: str
    attempt: str | None
    verifier: str
    result: OutcomeResult
    score: float | None
    task: str | None
    recorded: datetime

    @property
    def verdict(self) -> str:
        return self.result if self.score is None else f"{self.result} with score {self.score:g}"


class OutcomeReceipt(Struct):
    """The result of adding an outcome. It is `withheld` if its session is excluded, expired or forgotten."""

    status: Literal["added", "repeat", "conflict", "withheld"]
    outcome: AttemptOutcome
    conflict: str | None = None


def build_outcome_from_token(
    token: str | None,
    result: OutcomeResult,
    verifier: str | None = None,
    score: float | None = None,
    task: str | None = None,
) -> AttemptOutcome:
    return build_outcome(hash_token(token) if token and token.strip() else None, result, verifier, score, task)


def build_outcome(
    attempt: str | None, result: OutcomeResult, verifier: str | None, score: float | None, task: str | None = None
) -> AttemptOutcome:
    """Validate the fields and build an outcome.

    A verifier has one result for each attempt, so those two determine the id.
    """
    if score is not None and not math.isfinite(score):
        raise HeededError(f"The score {score} is not a finite number. Give one such as 0.8, or none.")
    verifier = validate_name(verifier, "verifier's name") or DEFAULT_VERIFIER
    task = validate_name(task, "task key")
    identity = (attempt, verifier.casefold(), *(() if attempt else (result, score, task)))
    return AttemptOutcome(hash_token(repr(identity))[:16], attempt, verifier, result, score, task, datetime.now(UTC))


def validate_name(name: str | None, what: str) -> str | None:
    name = (name or "").strip()
    if len(name) > _LONGEST_NAME or not name.isprintable():
        raise HeededError(f"A {what} is one printable line of at most {_LONGEST_NAME} characters. Give a plainer one.")
    return name or None


def add_outcome(store: HistoryStore, outcome: AttemptOutcome) -> OutcomeReceipt:
    """Store an outcome, unless it is withheld, a repeat or in conflict with an earlier one.

    The caller holds a transaction.
    """
    attempt = outcome.attempt
    if attempt and find_bar(store, digest_attempt(attempt)) and not list_attempt_runs(store, attempt):
        return OutcomeReceipt("withheld", outcome)
    earlier = next(iter(_select_outcomes(store, "id = ?", outcome.id)), None)
    if earlier and (earlier.result, earlier.score) != (outcome.result, outcome.score):
        return OutcomeReceipt("conflict", outcome, f"{earlier.verifier} already reported that it {earlier.verdict}")
    if attempt and outcome.task and (held := assign_attempt_task(store, attempt, outcome.task)) != outcome.task:
        return OutcomeReceipt("conflict", outcome, f"it already has the task key {held!r}")
    if earlier:
        return OutcomeReceipt("repeat", earlier)
    values = outcome.id, attempt, outcome.verifier, outcome.result, outcome.score, outcome.task
    store._db.execute("INSERT INTO outcomes VALUES (?, ?, ?, ?, ?, ?, ?)", (*values, outcome.recorded.timestamp()))
    return OutcomeReceipt("added", outcome)


def assign_attempt_task(store: HistoryStore, attempt: str, task: str) -> str:
    """Give an attempt a task key unless it has one, and return the key in effect.

    A trigger copies it to runs that arrive later.
    """
    db = store._db
    db.execute("INSERT OR IGNORE INTO attempt_tasks VALUES (?, ?, ?)", (attempt, task, time.time()))
    held: str = db.execute("SELECT task FROM attempt_tasks WHERE attempt = ?", (attempt,)).fetchone()[0]
    db.execute("INSERT OR IGNORE INTO task_keys SELECT id, ? FROM runs WHERE attempt = ?", (held, attempt))
    return held


def assign_run_task(store: HistoryStore, run: str, task: str) -> None:
    store._db.execute("INSERT OR REPLACE INTO task_keys VALUES (?, ?)", (run, task))


def get_task_key(store: HistoryStore, run: str) -> str | None:
    row = store._db.execute("SELECT task FROM task_keys WHERE run = ?", (run,)).fetchone()
    return row[0] if row else None


def load_task_keys(store: HistoryStore) -> dict[str, str]:
    """Return the task key of each run that has one."""
    return dict(store._db.execute("SELECT run, task FROM task_keys ORDER BY run"))


def load_attempt_tasks(store: HistoryStore) -> dict[str, str]:
    return dict(store._db.execute("SELECT attempt, task FROM attempt_tasks"))


def list_attempt_runs(store: HistoryStore, attempt: str | None) -> list[str]:
    return [run for (run,) in store._db.execute("SELECT id FROM runs WHERE attempt = ? ORDER BY time, id", (attempt,))]


def list_attempt_outcomes(store: HistoryStore, attempt: str | None) -> list[AttemptOutcome]:
    return _select_outcomes(store, "attempt = ?", attempt)


def list_outcomes(store: HistoryStore) -> list[AttemptOutcome]:
    """List all outcomes, newest first."""
    return _select_outcomes(store, "1")


def _select_outcomes(store: HistoryStore, where: str, *values: object) -> list[AttemptOutcome]:
    found = store._db.execute(f"SELECT {_COLUMNS} FROM outcomes WHERE {where} ORDER BY recorded DESC, id", values)
    return [
        AttemptOutcome(key, attempt, verifier, result, score, task, datetime.fromtimestamp(recorded, UTC))
        for key, attempt, verifier, result, score, task, recorded in found
    ]
