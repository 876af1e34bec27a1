"""A copy of the digests that keep sessions out, beside the store, so that they outlast it."""

import re
import sqlite3
from pathlib import Path

from heeded.evidence.versions import digest
from heeded.evidence.whole_files import draft_name, replace_durably
from heeded.store.settings import read_settings

FORGOTTEN = "forgotten"
_FILE = "kept-out.digests"
FILES = _FILE, draft_name(_FILE)

_LINE = re.compile(rb"^([0-9a-f]{32}) (\w+)$", re.MULTILINE)


def has_copy(data: Path) -> bool:
    return (data / _FILE).exists()


def copy_bars(db: sqlite3.Connection, data: Path) -> None:
    """Adds what the store bars. The caller holds the scan lock, or has the store to itself."""
    found = db.execute("SELECT digest, rule FROM barred WHERE typeof(digest) = 'blob'").fetchall()
    if not found:
        return
    bars = dict(found) | {key: rule for key, rule in _copied(data).items() if rule == FORGOTTEN}
    replace_durably(data / _FILE, "".join(f"{key.hex()} {rule}\n" for key, rule in bars.items()).encode())


def restore_bars(db: sqlite3.Connection, data: Path) -> None:
    """Into a new store. An exclusion that has been lifted bars nothing."""
    if bars := _copied(data):
        rules = {FORGOTTEN, *map(digest, read_settings(data).privacy.excluded_projects)}
        db.executemany("INSERT INTO barred VALUES (?, ?)", (bar for bar in bars.items() if bar[1] in rules))


def _copied(data: Path) -> dict[bytes, str]:
    lines = _LINE.findall((data / _FILE).read_bytes()) if has_copy(data) else []
    return {bytes.fromhex(key.decode()): rule.decode() for key, rule in lines}
