"""Choosing what a snapshot freezes: the sessions that have stopped changing, with all that belongs to them."""

import hashlib
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from heeded.agents.environment import Environment
from heeded.collect.scan import RULES, scan
from heeded.evidence.records import Session
from heeded.exchange.snapshots import LeftOut, Manifest, check_free, write_snapshot
from heeded.store import links, outcomes, rows, scans
from heeded.store import sessions as stored
from heeded.store.database import Store
from heeded.store.queries import Filters
from heeded.views.history import list_runs, list_sessions

_AT_WORK_SECONDS = 300
"""An agent that waits for its model or for a long command writes nothing, and has not finished."""

_Key = tuple[str, str]


def freeze(
    store: Store, environment: Environment, folder: Path, filters: Filters, *, wait: float, leave_out: bool
) -> tuple[Manifest | None, list[LeftOut]]:
    """The manifest, or nothing if it refused, and the sessions that are changing."""
    check_free(folder)
    scan(store, environment, may_spawn=True)
    with store.snapshot():
        before = _marks(store, list_sessions(store, filters))
    time.sleep(wait)
    scan(store, environment, may_spawn=True)
    with store.snapshot():
        sessions = list_sessions(store, filters)
        changing = list(_changing(store, sessions, before))
        if changing and not leave_out:
            return None, changing
        manifest = Manifest(
            created=datetime.now(UTC),
            heeded=version("heeded"),
            rules=RULES,
            filters=filters,
            left_out=changing,
            scan=next(iter(scans.recent_scans(store.folder)), None),
        )
        unsettled = {(each.agent, each.session) for each in changing}
        settled = [session for session in sessions if (session.agent, session.id) not in unsettled]
        write_snapshot(folder, manifest, _files(store, settled, filters))
    return manifest, changing


def _marks(store: Store, sessions: list[Session]) -> dict[_Key, object]:
    """A file that grew by half a line changes no session yet, so its fingerprint counts too."""
    files = links.lone_sessions(store)
    return {(s.agent, s.id): (hash(rows.encode(s)), files.get((s.agent, s.id))) for s in sessions}


def _changing(store: Store, sessions: list[Session], before: dict[_Key, object]) -> Iterator[LeftOut]:
    after, unexplained = _marks(store, sessions), set(stored.stale_sessions(store))
    for session in sessions:
        key = session.agent, session.id
        recent = session.ended and abs(time.time() - session.ended.timestamp()) < _AT_WORK_SECONDS
        if before.get(key) != after[key] or key in unexplained:
            yield LeftOut(*key, "a source changed while heeded watched")
        elif session.ending == "open" and recent:
            yield LeftOut(*key, "its turn is open, and was active in the last 5 minutes")


def _files(store: Store, sessions: list[Session], filters: Filters) -> dict[str, Iterable[object]]:
    keys = {(session.agent, session.id) for session in sessions}
    attempts = {attempt for session in sessions for attempt in session.attempts}
    runs = [run for run in list_runs(store, filters) if (run.agent, run.session) in keys]
    tasks = outcomes.task_keys(store)
    return {
        "outcomes.jsonl": [outcome for outcome in outcomes.all_outcomes(store) if outcome.attempt in attempts],
        "runs.jsonl": runs,
        "sessions.jsonl": sessions,
        "sources.jsonl": (line for session in sessions for line in _sources(store, session)),
        "tasks.jsonl": [{"run": run.id, "task": tasks[run.id]} for run in runs if run.id in tasks],
    }


def _sources(store: Store, session: Session) -> Iterator[object]:
    """The digest is of the events that were read, since the file may be gone or, for a feed, never was."""
    for track in sorted(
        stored.tracks_of(store, session.agent, session.id), key=lambda t: (t.source, t.actor, t.record)
    ):
        yield {
            "agent": session.agent,
            "session": session.id,
            "actor": track.actor,
            "source": track.source,
            "events_sha256": hashlib.sha256(track.record).hexdigest(),
        }
