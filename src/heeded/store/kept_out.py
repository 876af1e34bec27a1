"""A copy of the digests that keep sessions out, beside the store, so that they outlast it."""

import os
import re
import sqlite3
from functools import partial
from pathlib import Path

from heeded.evidence.versions import digest
from heeded.store.settings import read_settings

FORGOTTEN = "forgotten"
FILES = _FILE, _DRAFT = "kept-out.digests", ".kept-out.digests.new"

_LINE = re.compile(rb"^([0-9a-f]{32}) (\w+)$", re.MULTILINE)


def has_copy(data: Path) -> bool:
    return (data / _FILE).exists()


def copy_bars(db: sqlite3.Connection, data: Path) -> None:
    """Adds what the store bars. The caller holds the scan lock, or has the store to itself."""
    found = db.execute("SELECT digest, rule FROM barred WHERE typeof(digest) = 'blob'").fetchall()
    if not found:
        return
    bars = dict(found) | {key: rule for key, rule in _copied(data).items() if rule == FORGOTTEN}
    with open(data / _DRAFT, "wb", opener=partial(os.open, mode=0o600)) as draft:
        draft.write("".join(f"{key.hex()} {rule}\n" for key, rule in bars.items()).encode())
        draft.flush()
        os.fsync(draft.fileno())
    os.replace(data / _DRAFT, data / _FILE)


def restore_bars(db: sqlite3.Connection, data: Path) -> None:
    """Into a new store. An exclusion that has been lifted bars nothing."""
    if bars := _copied(data):
        rules = {FORGOTTEN, *map(digest, read_settings(data).privacy.excluded_projects)}
        db.executemany("INSERT INTO barred VALUES (?, ?)", (bar for bar in bars.items() if bar[1] in rules))


def _copied(data: Path) -> dict[bytes, str]:
    lines = _LINE.findall((data / _FILE).read_bytes()) if has_copy(data) else []
    return {bytes.fromhex(key.decode()): rule.decode() for key, rule in lines}
