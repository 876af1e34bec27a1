"""Reading OpenCode's database. A locator's line is the `rowid` of a row in its `part` table."""

import sqlite3
from collections import defaultdict
from typing import NamedTuple

from msgspec.json import Decoder

from heeded.agents.jsonl import BAD_RECORD, OBJECT, decode, seconds, text_of
from heeded.agents.opencode.actor import Actor
from heeded.agents.opencode.database import opened
from heeded.agents.opencode.rows import KNOWN_PARTS, Message, Part
from heeded.agents.opencode.tools import as_typed
from heeded.agents.readers import FileReader
from heeded.agents.reading import Reading
from heeded.evidence.events import Track
from heeded.evidence.versions import digest
from heeded.evidence.vocabulary import MAIN

_MESSAGE, _PART = Decoder(Message), Decoder(Part)
_TRUSTS_TIMES_FROM_ROWS = 2_000


class _Session(NamedTuple):
    id: str
    parent: str
    directory: str
    version: str
    created: float | None


def read(path: str, reading: Reading) -> None:
    reading.lines_are_ordered = False
    with opened(path) as db:
        reading.lines = db.execute("SELECT count(*) FROM part").fetchone()[0]
        # A small database is read whole, which also catches a row that changed and kept its time.
        stamps = _stamps(db) if reading.lines >= _TRUSTS_TIMES_FROM_ROWS else None
        for root, family in _families(db).items():
            stamp = _family_stamp(family, stamps) if stamps else None
            if stamp and reading.stamps.get(root) == stamp:
                reading.unchanged.add(root)
                continue
            troubles = reading.unreadable_lines, reading.unknown_records.total()
            tracks = [_read_session(db, reading, root, session) for session in family]
            # A troubled session is read each time, so that the source's counts of trouble stay whole.
            if troubles == (reading.unreadable_lines, reading.unknown_records.total()):
                for track in tracks:
                    track.stamp = stamp


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else ""


def _families(db: sqlite3.Connection) -> dict[str, list[_Session]]:
    """Each subagent is a session that names its parent, which may be missing or a subagent itself."""
    rows = db.execute("SELECT id, parent_id, directory, version, CAST(time_created AS REAL) FROM session ORDER BY id")
    sessions = [_Session(_text(row[0]), _text(row[1]), _text(row[2]), _text(row[3]), seconds(row[4])) for row in rows]
    above = {session.id: session.parent for session in sessions if session.parent}
    families = defaultdict(list)
    for session in sessions:
        root, passed = session.id, set()
        while root in above and root not in passed:
            passed.add(root)
            root = above[root]
        above.update(dict.fromkeys(passed, root))
        families[root].append(session)
    return families


def _stamps(db: sqlite3.Connection) -> dict[str, list[tuple[int, float, float]]]:
    """What changes whenever a session's rows do. No row's content is loaded."""
    stamps = defaultdict(list)
    for table in ("message", "part"):
        query = f"SELECT session_id, count(*), total(rowid), total(time_updated % 4294967296) FROM {table} GROUP BY 1"
        for session, *figures in db.execute(query):
            stamps[_text(session)].append(tuple(figures))
    return stamps


def _family_stamp(family: list[_Session], stamps: dict[str, list[tuple[int, float, float]]]) -> str:
    """Digest the state of a session and its subagents. Stores hold the result, so the text must not change."""
    items = (
        f"(_Session(id={each.id!r}, parent={each.parent!r}, directory={each.directory!r}, "
        f"version={each.version!r}, created={each.created!r}), {stamps.get(each.id)!r})"
        for each in family
    )
    return digest(f"[{', '.join(items)}]")


def _read_session(db: sqlite3.Connection, reading: Reading, root: str, session: _Session) -> Track:
    track = reading.track(root, MAIN if session.id == root else session.id)
    track.project, track.agent_version = session.directory or None, session.version or None
    track.started = session.created
    reading.alias(session.id, root, track.actor)
    actor, line = Actor(track, reading), 1
    try:
        messages = "SELECT id, CAST(data AS BLOB) FROM message WHERE session_id = ? ORDER BY time_created, id"
        for key, data in db.execute(messages, (session.id,)):
            parts = _parts(db, reading, _text(key))
            line = parts[0][0] if parts else line
            try:
                message = decode(_MESSAGE, data or b"")
            except BAD_RECORD:
                reading.unreadable(line)
                # The parts are rows of their own, and tell whose message this was.
                stepped = any(part.type in ("step-start", "step-finish", "tool") for _, part in parts)
                message = Message("assistant" if stepped or not parts else "user")
                message.finish = next((part.reason for _, part in reversed(parts) if part.reason), None)
            message.id = _text(key)
            try:
                actor.message(message, parts)
            except BAD_RECORD:
                reading.unreadable(line)
    except sqlite3.OperationalError:
        raise
    except (sqlite3.DatabaseError, *BAD_RECORD):
        reading.unreadable(line)  # A damaged page costs the rest of one session.
    finally:
        actor.close()
    return track


def _parts(db: sqlite3.Connection, reading: Reading, message: str) -> list[tuple[int, Part]]:
    parts = []
    rows = db.execute("SELECT rowid, id, CAST(data AS BLOB) FROM part WHERE message_id = ? ORDER BY id", (message,))
    for line, key, data in rows:
        try:
            part = decode(_PART, data or b"")
        except BAD_RECORD:
            _account_for(line, data or b"", reading)
            continue
        part.id = _text(key)
        if part.type in KNOWN_PARTS:
            parts.append((line, part))
        else:
            reading.unknown(f"part/{part.type}")
    return parts


def _account_for(line: int, data: bytes, reading: Reading) -> None:
    try:
        kind = decode(OBJECT, data).get("type")
    except BAD_RECORD:
        kind = None
    if isinstance(kind, str) and kind not in KNOWN_PARTS:
        reading.unknown(f"part/{kind}")
    else:
        reading.unreadable(line)


def record(path: str, line: int) -> bytes:
    with opened(path) as db:
        row = db.execute("SELECT CAST(data AS BLOB) FROM part WHERE rowid = ?", (line,)).fetchone()
    return (row and row[0]) or b""


def quote(data: bytes) -> str:
    part = decode(_PART, data)
    return as_typed(text_of(part.text)) if part.type == "text" else ""


def recognises(path: str, head: bytes) -> bool:
    if not head.startswith(b"SQLite format 3\0"):
        return False
    try:
        with opened(path) as db:
            db.execute(
                "SELECT parent_id, directory, message.session_id, message_id FROM session, message, part LIMIT 0"
            )
    except sqlite3.Error:
        return False
    return True


READER = FileReader(read=read, recognises=recognises, quote=quote, record=record)
