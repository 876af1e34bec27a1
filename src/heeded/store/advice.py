"""The one advice log. A match has a row for each candidate, or one row with no add-on. The asked text is never here."""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import astuple

from heeded.store.database import Store
from heeded.store.policy import Policy

Kind = Literal["match", "use", "feedback"]
Role = Literal["worker", "observer"]
Basis = Literal["artifact", "machine", "self"]
Origin = Literal["ask", "tick"]

USE_WITHIN_SECONDS = 2 * 3600
REMEMBERED_ADDONS = "advice_shelf"
"""The key in `meta` of the remembered add-ons."""

# Of several matches that could claim a run, max() keeps the columns of the latest.
_LINK = f"""INSERT OR REPLACE INTO advice
    (key, kind, match, time, project, surface, origin, addon, role, agent, session, run)
    SELECT 'use:' || id, 'use', match, time, project, surface, origin, addon, role, agent, session, id FROM (
        SELECT r.id, m.match, r.time, m.project, m.surface, m.origin, m.addon, m.role, r.agent, r.session, max(m.time)
        FROM runs r CROSS JOIN advice m INDEXED BY advice_offers
        WHERE {{}} AND m.kind = 'match' AND m.origin = 'ask' AND m.addon = r.addon
        AND m.time BETWEEN r.time - {USE_WITHIN_SECONDS} AND r.time
        AND (instr(m.project || '/', r.project || '/') = 1 OR instr(r.project || '/', m.project || '/') = 1)
        GROUP BY r.id)"""


class Entry(Struct, frozen=True, kw_only=True):
    """One row. Writing the same `key` again leaves one row."""

    key: str
    kind: Kind
    match: str
    time: float
    project: str
    surface: str | None = None
    origin: Origin = "ask"
    """Who consulted the advisor. A tick's match is no sign that anybody did."""
    addon: str | None = None
    role: Role | None = None
    asked: str | None = None
    """The digest of the question and its answer."""
    rank: int | None = None
    agent: str | None = None
    session: str | None = None
    run: str | None = None
    judge: str | None = None
    basis: Basis | None = None
    useful: int | None = None
    evidence: str | None = None
    artifact: str | None = None
    artifact_digest: str | None = None


_COLUMNS = Entry.__struct_fields__


def save(store: Store, rows: Iterable[Entry]) -> None:
    marks = ", ".join("?" * len(_COLUMNS))
    store.db.executemany(f"INSERT OR REPLACE INTO advice ({', '.join(_COLUMNS)}) VALUES ({marks})", map(astuple, rows))


def remove(store: Store, rows: Iterable[Entry]) -> None:
    store.db.executemany("DELETE FROM advice WHERE key = ?", ((row.key,) for row in rows))


def _select(store: Store, where: str, *values: object) -> Iterator[Entry]:
    for row in store.db.execute(f"SELECT {', '.join(_COLUMNS)} FROM advice WHERE {where}", values):
        yield Entry(**dict(zip(_COLUMNS, row, strict=True)))


def entries(store: Store, kind: Kind, since: float = 0) -> Iterator[Entry]:
    """Oldest first."""
    return _select(store, "kind = ? AND time >= ? ORDER BY time, rank", kind, since)


def of_match(store: Store, match: str) -> list[Entry]:
    return list(_select(store, "match = ? ORDER BY time, rank", match))


def same_match(store: Store, asked: str, since: float, until: float) -> str | None:
    row = store.db.execute(
        "SELECT match FROM advice WHERE kind = 'match' AND time > ? AND time <= ? AND asked = ?", (since, until, asked)
    ).fetchone()
    return row[0] if row else None


def feedback_groups(store: Store, addon: str, role: Role, since: float, until: float) -> list[tuple[Basis, int, int]]:
    """For each judge and basis: the basis, the useful entries, and all entries."""
    return store.db.execute(
        """SELECT basis, sum(useful), count(*) FROM advice
        WHERE kind = 'feedback' AND addon = ? AND role = ? AND time BETWEEN ? AND ? GROUP BY judge, basis""",
        (addon, role, since, until),
    ).fetchall()


def link_session(store: Store, agent: str, session: str) -> None:
    """Uses follow the session's runs, so they also go when it is forgotten, excluded or expired."""
    store.db.execute("DELETE FROM advice WHERE kind = 'use' AND agent = ? AND session = ?", (agent, session))
    store.db.execute(_LINK.format("r.agent = ? AND r.session = ?"), (agent, session))


def link_addon(store: Store, addon: str, since: float) -> None:
    """For runs that were stored before their match was."""
    store.db.execute(_LINK.format("r.addon = ? AND r.time >= ?"), (addon, since))


def remove_barred(store: Store, policy: Policy) -> bool:
    """Whether anything was removed."""
    db = store.db
    projects = [row for row in db.execute("SELECT DISTINCT project FROM advice").fetchall() if policy.rule_for(row[0])]
    db.executemany("DELETE FROM advice WHERE project = ?", projects)
    expired = db.execute("DELETE FROM advice WHERE time < ?", (policy.cutoff or 0,)).rowcount
    remembered = db.execute("DELETE FROM meta WHERE key = ?", (REMEMBERED_ADDONS,)).rowcount
    return bool(projects or expired or remembered)
