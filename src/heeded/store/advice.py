"""Store the advice log.

A match has one row for each candidate, or one row with no add-on. The question's text is never stored.
"""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import astuple

from heeded.store.database import HistoryStore
from heeded.store.policy import PrivacyPolicy

AdviceEntryKind = Literal["match", "use", "feedback"]
AdviceRole = Literal["worker", "observer"]
FeedbackBasis = Literal["artifact", "machine", "self"]
AdviceOrigin = Literal["ask", "tick"]

USE_WITHIN_SECONDS = 2 * 3600
REMEMBERED_ADDONS = "advice_shelf"
"""The key in the `meta` table under which the advisor caches add-ons."""

# Of several matches that could claim a run, max() keeps the columns of the latest.
_LINK_USES_SQL = f"""INSERT OR REPLACE INTO advice
    (key, kind, match, time, project, surface, origin, addon, role, agent, session, run)
    SELECT 'use:' || id, 'use', match, time, project, surface, origin, addon, role, agent, session, id FROM (
        SELECT r.id, m.match, r.time, m.project, m.surface, m.origin, m.addon, m.role, r.agent, r.session, max(m.time)
        FROM runs r CROSS JOIN advice m INDEXED BY advice_offers
        WHERE {{}} AND m.kind = 'match' AND m.origin = 'ask' AND m.addon = r.addon
        AND m.time BETWEEN r.time - {USE_WITHIN_SECONDS} AND r.time
        AND (instr(m.project || '/', r.project || '/') = 1 OR instr(r.project || '/', m.project || '/') = 1)
        GROUP BY r.id)"""


class AdviceEntry(Struct, frozen=True, kw_only=True):
    """One row of the advice log. Writing the same `key` again replaces the row."""

    key: str
    kind: AdviceEntryKind
    match: str
    time: float
    project: str
    surface: str | None = None
    origin: AdviceOrigin = "ask"
    """What consulted the advisor. A match from a scheduled `tick` does not show that anyone asked."""
    addon: str | None = None
    role: AdviceRole | None = None
    asked: str | None = None
    """The digest of the question and its answer."""
    rank: int | None = None
    agent: str | None = None
    session: str | None = None
    run: str | None = None
    judge: str | None = None
    basis: FeedbackBasis | None = None
    useful: int | None = None
    evidence: str | None = None
    artifact: str | None = None
    artifact_digest: str | None = None


_COLUMNS = AdviceEntry.__struct_fields__


def save_entries(store: HistoryStore, rows: Iterable[AdviceEntry]) -> None:
    marks = ", ".join("?" * len(_COLUMNS))
    store._db.executemany(f"INSERT OR REPLACE INTO advice ({', '.join(_COLUMNS)}) VALUES ({marks})", map(astuple, rows))


def remove_entries(store: HistoryStore, rows: Iterable[AdviceEntry]) -> None:
    store._db.executemany("DELETE FROM advice WHERE key = ?", ((row.key,) for row in rows))


def _select_entries(store: HistoryStore, where: str, *values: object) -> Iterator[AdviceEntry]:
    for row in store._db.execute(f"SELECT {', '.join(_COLUMNS)} FROM advice WHERE {where}", values):
        yield AdviceEntry(**dict(zip(_COLUMNS, row, strict=True)))


def iter_entries(store: HistoryStore, kind: AdviceEntryKind, since: float = 0) -> Iterator[AdviceEntry]:
    """Yield the entries of one kind, oldest first."""
    return _select_entries(store, "kind = ? AND time >= ? ORDER BY time, rank", kind, since)


def list_match_entries(store: HistoryStore, match: str) -> list[AdviceEntry]:
    return list(_select_entries(store, "match = ? ORDER BY time, rank", match))


def find_same_match(store: HistoryStore, asked: str, since: float, until: float) -> str | None:
    """Return the id of a match in the period that has the same question and answer, if any."""
    row = store._db.execute(
        "SELECT match FROM advice WHERE kind = 'match' AND time > ? AND time <= ? AND asked = ?", (since, until, asked)
    ).fetchone()
    return row[0] if row else None


def count_feedback(
    store: HistoryStore, addon: str, role: AdviceRole, since: float, until: float
) -> list[tuple[FeedbackBasis, int, int]]:
    """Return, for each judge and basis, the basis, the number of useful entries and the number of all entries."""
    return store._db.execute(
        """SELECT basis, sum(useful), count(*) FROM advice
        WHERE kind = 'feedback' AND addon = ? AND role = ? AND time BETWEEN ? AND ? GROUP BY judge, basis""",
        (addon, role, since, until),
    ).fetchall()


def link_session(store: HistoryStore, agent: str, session: str) -> None:
    """Rebuild a session's `use` entries from its runs.

    They therefore disappear when it is forgotten, excluded or expired.
    """
    store._db.execute("DELETE FROM advice WHERE kind = 'use' AND agent = ? AND session = ?", (agent, session))
    store._db.execute(_LINK_USES_SQL.format("r.agent = ? AND r.session = ?"), (agent, session))


def link_addon(store: HistoryStore, addon: str, since: float) -> None:
    """Add `use` entries for an add-on's runs that were stored before their match was."""
    store._db.execute(_LINK_USES_SQL.format("r.addon = ? AND r.time >= ?"), (addon, since))


def remove_barred_advice(store: HistoryStore, policy: PrivacyPolicy) -> bool:
    """Delete the entries that the policy bars, and the cached add-ons. Return whether anything was deleted."""
    db = store._db
    projects = [
        row for row in db.execute("SELECT DISTINCT project FROM advice").fetchall() if policy.find_exclusion(row[0])
    ]
    db.executemany("DELETE FROM advice WHERE project = ?", projects)
    expired = db.execute("DELETE FROM advice WHERE time < ?", (policy.cutoff or 0,)).rowcount
    remembered = db.execute("DELETE FROM meta WHERE key = ?", (REMEMBERED_ADDONS,)).rowcount
    return bool(projects or expired or remembered)
