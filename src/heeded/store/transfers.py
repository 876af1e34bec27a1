"""Record what has been imported, delivered by a live feed or exported, so that nothing is processed twice."""

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from heeded.agents.reading import SourceReading
from heeded.model.events import ActorEvents, ListingOffer
from heeded.model.vocabulary import SourceChannel
from heeded.store import queries, rows
from heeded.store.database import HistoryStore

EXPORT_SOURCE_PREFIX = "export:"
"""The prefix of the name of a source that came from another heeded's export, and is not a local file."""


class StoredSourceFile(NamedTuple):
    """A file that the store already holds.

    Its fingerprint starts with its size and a colon, whether it was found or imported.
    """

    agent: str
    path: str
    fingerprint: str
    origin: str

    @property
    def size(self) -> int:
        return int(self.fingerprint.partition(":")[0] or -1)


def list_stored_files(store: HistoryStore) -> list[StoredSourceFile]:
    rows = store._db.execute(
        """SELECT agent, path, fingerprint, origin FROM sources
        WHERE origin = 'imported' OR (origin = 'found' AND present)"""
    )
    return [StoredSourceFile(*row) for row in rows]


def rename_replaced_import(store: HistoryStore, path: str) -> None:
    """Rename an imported source because another file now has its path, so that its history is preserved."""
    store._db.execute(
        """INSERT OR IGNORE INTO stale_sessions SELECT tracks.agent, session FROM tracks
        JOIN sources ON sources.id = source WHERE path = ? AND origin = 'imported'""",
        (path,),
    )
    store._db.execute(
        "UPDATE sources SET path = path || ' (replaced ' || id || ')' WHERE path = ? AND origin = 'imported'", (path,)
    )


def list_local_channels(store: HistoryStore, agent: str, session: str) -> set[str]:
    """Return the channels from which this store has read the session directly, and not through an export."""
    rows = store._db.execute(
        """SELECT DISTINCT channel FROM tracks JOIN sources ON sources.id = source
        WHERE tracks.agent = ? AND session = ? AND instr(path, ?) != 1""",
        (agent, session, EXPORT_SOURCE_PREFIX),
    )
    return {channel for (channel,) in rows}


def add_task_keys(store: HistoryStore, tasks: Mapping[str, str]) -> None:
    """Add task keys, without replacing any that the store already has."""
    store._db.executemany("INSERT OR IGNORE INTO task_keys VALUES (?, ?)", tasks.items())


def format_feed_name(agent: str, channel: SourceChannel) -> str:
    """Return the name that a feed has in place of a file's path. A feed's line numbers count its deliveries."""
    return f"{channel}:{agent}"


def restore_feed_counts(store: HistoryStore, agent: str, channel: SourceChannel, reading: SourceReading) -> None:
    """Load a feed's stored counts into `reading`, so that the next delivery continues from them."""
    row = store._db.execute(
        "SELECT lines, unreadable_lines, first_unreadable_line, unknown_records FROM sources"
        " WHERE agent = ? AND path = ?",
        (agent, format_feed_name(agent, channel)),
    ).fetchone()
    if row:
        reading.lines, reading.unreadable_lines, reading.first_unreadable_line = row[:3]
        reading.unknown_records.update(json.loads(row[3] or "{}"))


def load_feed_events(
    store: HistoryStore, agent: str, channel: SourceChannel, session: str, actor: str
) -> ActorEvents | None:
    """Return the events that a feed has already stored for one actor, if any."""
    row = store._db.execute(
        """SELECT record FROM tracks
        WHERE source = (SELECT id FROM sources WHERE agent = ? AND path = ?) AND feed_key = ?""",
        (agent, format_feed_name(agent, channel), rows.build_feed_key(session, actor)),
    ).fetchone()
    if row is None:
        return None
    track = rows.ACTOR_EVENTS_DECODER.decode(row[0])
    for event in track.events:
        if isinstance(event, ListingOffer):
            event.entries = queries.get_listing_entries(store, event.digest)
    return track


def load_drained_files(store: HistoryStore) -> set[str]:
    """Return the spool files that are already stored, but that a crash may have left on disk."""
    return {name for (name,) in store._db.execute("SELECT name FROM drained")}


def save_drained_files(store: HistoryStore, names: Iterable[str]) -> None:
    store._db.execute("DELETE FROM drained")
    store._db.executemany("INSERT INTO drained VALUES (?)", ((name,) for name in names))


def load_session_task_keys(store: HistoryStore, agent: str, session: str) -> dict[str, str]:
    rows = store._db.execute(
        "SELECT run, task FROM runs JOIN task_keys ON run = id WHERE agent = ? AND session = ?", (agent, session)
    )
    return dict(rows)


def load_sent_spans(store: HistoryStore, endpoint: str) -> set[bytes]:
    return {span for (span,) in store._db.execute("SELECT span FROM sent_spans WHERE endpoint = ?", (endpoint,))}


def mark_sent(store: HistoryStore, endpoint: str, spans: Iterable[bytes]) -> None:
    store._db.executemany("INSERT OR IGNORE INTO sent_spans VALUES (?, ?)", ((endpoint, span) for span in spans))
