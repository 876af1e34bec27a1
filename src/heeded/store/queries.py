"""Reading sessions, runs and sources back."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from heeded.evidence.events import Entry
from heeded.evidence.records import Run, Session
from heeded.evidence.vocabulary import AddonKind, Channel, Provenance, RunStatus, Stage, Trigger
from heeded.store import rows
from heeded.store.database import Store


class Filters(Struct, frozen=True, kw_only=True):
    """`project` is a folder, which includes those below it, or a folder's name. `addon` may name a plugin."""

    agent: str | None = None
    project: str | None = None
    addon: str | None = None
    status: str | None = None
    since: float | None = None
    until: float | None = None


class RunRow(NamedTuple):
    """The columns of a run, for counting without decoding it."""

    id: str
    agent: str
    session: str
    kind: AddonKind
    addon: str
    plugin: str | None
    time: float | None
    trigger: Trigger | None
    loaded: bool | None
    status: RunStatus
    broke_at: Stage | None
    version: str | None
    folder: str | None
    loaded_chars: int | None
    result_unknown: bool
    provenance: Provenance | None


class SessionRow(NamedTuple):
    """The columns of a session, for counting without decoding it."""

    agent: str
    id: str
    project: str | None
    started: float | None
    ended: float | None


class SourceHealth(Struct):
    present: int = 0
    gone: int = 0
    unreadable_lines: int = 0
    unknown_records: Counter[str] = field(default_factory=Counter)
    troubled: list[tuple[str, int | None, str | None]] = []
    """Each source with a fault: its path, its first unreadable line, and why it could not be read to its end."""


_PROJECT = "replace(project, '\\', '/')"
_NEWEST_RUN_FIRST = "ORDER BY time DESC, agent, session, id"
_SEARCHED = "printf('%s %s %s %s %s %s %s %s', addon, plugin, kind, agent, project, session, version, broke_at)"


def _where(filters: Filters, start: str, end: str, *, of_runs: bool) -> tuple[str, dict[str, object]]:
    project = filters.project or ""
    tests = {
        "agent": "agent = :agent",
        "project": f"instr({_PROJECT} || '/', :project || '/') = 1"
        if "/" in project
        else f"instr('/' || {_PROJECT} || '/', '/' || :project || '/') > 0",
        "since": f"{end} >= :since",
        "until": f"{start} < :until",
    }
    if of_runs:
        tests |= {"addon": "(addon = :addon OR plugin = :addon)", "status": "status = :status"}
    values = {name: value for name in tests if (value := getattr(filters, name)) is not None}
    clause = " AND ".join(tests[name] for name in values) or "1"
    return clause, values | {"project": project.rstrip("/")}


def sessions(store: Store, filters: Filters) -> list[Session]:
    """Newest first. The filters on add-on and status apply to runs, and are ignored here."""
    where, values = _where(filters, "started", "ended", of_runs=False)
    found = store.db.execute(f"SELECT record FROM sessions WHERE {where} ORDER BY ended DESC, agent, id", values)
    return [rows.SESSION.decode(record) for (record,) in found]


def session_rows(store: Store, filters: Filters) -> list[SessionRow]:
    """In the order of their starts."""
    where, values = _where(filters, "started", "ended", of_runs=False)
    found = store.db.execute(
        f"SELECT {', '.join(SessionRow._fields)} FROM sessions WHERE {where} ORDER BY started", values
    )
    return list(map(SessionRow._make, found))


def session(store: Store, agent: str, session_id: str) -> Session | None:
    row = store.db.execute("SELECT record FROM sessions WHERE agent = ? AND id = ?", (agent, session_id)).fetchone()
    return rows.SESSION.decode(row[0]) if row else None


def runs(store: Store, filters: Filters) -> Iterator[Run]:
    where, values = _where(filters, "time", "time", of_runs=True)
    found = store.db.execute(f"SELECT record FROM runs WHERE {where} {_NEWEST_RUN_FIRST}", values)
    return (rows.RUN.decode(record) for (record,) in found)


def run_rows(store: Store, filters: Filters) -> list[RunRow]:
    where, values = _where(filters, "time", "time", of_runs=True)
    found = store.db.execute(f"SELECT {', '.join(RunRow._fields)} FROM runs WHERE {where} {_NEWEST_RUN_FIRST}", values)
    return list(map(RunRow._make, found))


def search_runs(
    store: Store, filters: Filters, words: list[str], limit: int, offset: int
) -> tuple[dict[str, int], list[Run]]:
    """How many runs of each status hold all the words, and one page of those with the status that is asked for."""
    where, values = _where(replace(filters, status=None), "time", "time", of_runs=True)
    # SQLite's own function is faster, and knows only ASCII.
    store.db.create_function("casefold", 1, str.casefold, deterministic=True)
    for position, word in enumerate(words):
        fold, name = "lower" if word.isascii() else "casefold", f"word{position}"
        where += f" AND (instr({fold}({_SEARCHED}), :{name}) OR instr(id, :{name}) = 1)"
        values[name] = word.casefold()
    counts = dict(store.db.execute(f"SELECT status, count(*) FROM runs WHERE {where} GROUP BY status", values))
    found = store.db.execute(
        f"""SELECT id FROM runs WHERE {where} AND coalesce(status = :status, 1)
        {_NEWEST_RUN_FIRST} LIMIT :limit OFFSET :offset""",
        values | {"status": filters.status, "limit": limit, "offset": offset},
    )
    return counts, [run(store, run_id) for (run_id,) in found.fetchall()]


def agents_with_runs(store: Store) -> list[str]:
    return [agent for (agent,) in store.db.execute("SELECT DISTINCT agent FROM runs ORDER BY agent")]


def runs_starting_with(store: Store, prefix: str, limit: int) -> list[Run]:
    found = store.db.execute(
        "SELECT record FROM runs WHERE id >= ?1 AND id < ?1 || '~' ORDER BY id LIMIT ?2", (prefix, limit)
    )
    return [rows.RUN.decode(record) for (record,) in found]


def run(store: Store, run_id: str) -> Run:
    return rows.RUN.decode(store.db.execute("SELECT record FROM runs WHERE id = ?", (run_id,)).fetchone()[0])


def entries(store: Store, digest: str) -> tuple[Entry, ...]:
    return rows.ENTRIES.decode(
        store.db.execute("SELECT entries FROM listings WHERE digest = ?", (digest,)).fetchone()[0]
    )


def text(store: Store, version: str | None) -> str | None:
    row = store.db.execute("SELECT text FROM texts WHERE version = ?", (version,)).fetchone()
    return row[0] if row else None


def file_source(store: Store, path: str) -> tuple[str, Channel] | None:
    """The agent and kind of a source that is a file, and was on disk when last looked for."""
    found = store.db.execute(
        "SELECT agent, channel FROM sources WHERE path = ? AND present AND origin != 'feed'", (path,)
    )
    row: tuple[str, Channel] | None = found.fetchone()
    return row


def source_health(store: Store, agent: str) -> SourceHealth:
    health = SourceHealth()
    found = store.db.execute(
        """SELECT path, present, unknown_records, unreadable_lines, first_unreadable_line, error
        FROM sources WHERE agent = ? ORDER BY path""",
        (agent,),
    )
    for path, present, unknown, unreadable, first_unreadable, error in found:
        health.present += present
        health.gone += not present
        health.unreadable_lines += unreadable
        if unknown:
            health.unknown_records.update(json.loads(unknown))
        if present and (unreadable or error):
            health.troubled.append((path, first_unreadable, error))
    return health
