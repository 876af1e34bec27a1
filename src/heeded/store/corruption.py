"""Detect a corrupt store, as opposed to one that is only busy, full or read-only, and set it aside.

The process that finds corruption creates a marker file. Every process then closes the store, and the first to get the
exclusive lock moves it. The digests that keep forgotten and excluded sessions out are backed up in a file beside the
store, so that a new store can restore them.
"""

import os
import re
import sqlite3
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from heeded.store.data_folder import (
    BAR_BACKUP,
    CORRUPTION_MARKER,
    STORE_FILE,
    STORE_LOCK,
    STORE_SUFFIXES,
    get_primary_code,
    hold_exclusive,
)
from heeded.store.migrations import MIGRATIONS
from heeded.store.settings import read_settings
from heeded.util.atomic_writes import replace_atomically
from heeded.util.digests import hash_text
from heeded.util.errors import HeededError

FORGOTTEN = "forgotten"

_BAR_BACKUP_LINE = re.compile(rb"^([0-9a-f]{32}) (\w+)$", re.MULTILINE)


def has_bar_backup(data: Path) -> bool:
    return (data / BAR_BACKUP).exists()


def write_bar_backup(db: sqlite3.Connection, data: Path) -> None:
    """Write the store's barred digests to the backup file.

    The caller holds the scan lock, or has the store to itself.
    """
    found = db.execute("SELECT digest, rule FROM barred WHERE typeof(digest) = 'blob'").fetchall()
    if not found:
        return
    bars = dict(found) | {key: rule for key, rule in _read_bar_backup(data).items() if rule == FORGOTTEN}
    replace_atomically(
        data / BAR_BACKUP, "".join(f"{key.hex()} {rule}\n" for key, rule in bars.items()).encode(), durable=True
    )


def restore_bars(db: sqlite3.Connection, data: Path) -> None:
    """Copy the backed-up digests into a new store, except those of an exclusion that has been lifted."""
    bars = _read_bar_backup(data)
    if bars:
        rules = {FORGOTTEN, *map(hash_text, read_settings(data).privacy.excluded_projects)}
        db.executemany("INSERT INTO barred VALUES (?, ?)", (bar for bar in bars.items() if bar[1] in rules))


def _read_bar_backup(data: Path) -> dict[bytes, str]:
    lines = _BAR_BACKUP_LINE.findall((data / BAR_BACKUP).read_bytes()) if has_bar_backup(data) else []
    return {bytes.fromhex(key.decode()): rule.decode() for key, rule in lines}


_SET_ASIDE = re.compile(r"\.?(store\.damaged-\d{8}T\d{6}Z(?:-\d+)?\.sqlite)(?:-wal|-shm|-journal|\.new)?")
_RECORDS = {"tracks": "record", "sessions": "record", "runs": "record", "listings": "entries"}
_CORRUPT = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_SUSPECT = (*_CORRUPT, 0, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT)
"""The error codes that may mean corruption. 0 stands for Python's own errors, such as undecodable text."""
_SET_ASIDE_TIMEOUT_SECONDS = 60


class StoreCorruptError(sqlite3.DatabaseError):
    """The store is marked as corrupt, and whoever has it open must close it."""


def is_marked_corrupt(data: Path) -> bool:
    return os.path.exists(data / CORRUPTION_MARKER)


def mark_corrupt(data: Path) -> None:
    os.close(os.open(data / CORRUPTION_MARKER, os.O_CREAT | os.O_WRONLY, 0o600))


def may_be_corruption(error: Exception) -> bool:
    """Return whether corruption could have caused `error`.

    SQLite has no checksums, so a bad value may first fail in the code that uses it.
    """
    if isinstance(error, sqlite3.Error):
        return get_primary_code(error) in _SUSPECT
    return isinstance(error, msgspec.DecodeError | ValueError | TypeError | LookupError)


def connect_read_only(data: Path) -> sqlite3.Connection:
    """Open a read-only connection.

    It never checkpoints the log, and while it is open no closing connection does so either.
    """
    db = sqlite3.connect(f"{(data / STORE_FILE).absolute().as_uri()}?mode=ro", uri=True, isolation_level=None)
    with suppress(sqlite3.DatabaseError):
        db.execute("PRAGMA user_version").fetchall()
    return db


def was_emptied(data: Path) -> bool:
    """Return whether the store is empty but its log is not. SQLite would treat it as a new store and delete the log."""
    try:
        return os.path.getsize(data / f"{STORE_FILE}-wal") > 0 and os.path.getsize(data / STORE_FILE) == 0
    except OSError:
        return False


def find_corruption(data: Path) -> str | None:
    """Read the whole store, and describe any corruption.

    A store that is temporarily unreadable, or has a newer format, is not corrupt.
    """
    if was_emptied(data):
        return "the file is empty"
    try:
        with closing(connect_read_only(data)) as db:
            return _check_integrity(db)
    except sqlite3.DatabaseError as error:
        # SQLite has only its general code for a header that names a file format which does not exist.
        is_corrupt = get_primary_code(error) in _CORRUPT or str(error) == "unsupported file format"
        return str(error).partition(" (")[0] if is_corrupt else None  # The rest may quote spoiled bytes.
    except (msgspec.DecodeError, UnicodeError, TypeError, RecursionError):
        return "a record in it cannot be decoded"


def _check_integrity(db: sqlite3.Connection) -> str | None:
    db.text_factory = bytes.decode
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > len(MIGRATIONS):
        return None
    if db.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
        return "it fails SQLite's integrity check"
    for table, column in _RECORDS.items() if version else ():
        for record, *_ in db.execute(f"SELECT {column}, * FROM {table}"):
            msgspec.msgpack.decode(record)
    return None


def list_set_aside_files(data: Path) -> list[Path]:
    """List the files of set-aside stores, including their logs and the draft of an interrupted rewrite."""
    return sorted(path for path in data.glob("*store.damaged-*") if _SET_ASIDE.fullmatch(path.name))


def list_set_aside_stores(data: Path) -> list[Path]:
    """List the paths of set-aside stores, including any of which only the log is left."""
    return sorted({data / _SET_ASIDE.sub(r"\1", path.name) for path in list_set_aside_files(data)})


class _AlreadySetAsideError(Exception):
    pass


def set_store_aside(data: Path) -> None:
    """Move a store that is marked as corrupt out of the way, and tell the user. The caller must not have it open."""
    deadline = time.monotonic() + _SET_ASIDE_TIMEOUT_SECONDS

    def waiting() -> None:
        if not is_marked_corrupt(data):
            raise _AlreadySetAsideError
        if time.monotonic() > deadline:
            raise HeededError(
                f"{data / STORE_FILE} is damaged, and cannot be set aside while another heeded has it open. "
                "End that one, then run the command again."
            )

    with suppress(_AlreadySetAsideError), hold_exclusive(data / STORE_LOCK, waiting):
        if is_marked_corrupt(data):
            notice = _move_store_files(data)
            if notice:
                with suppress(OSError):
                    print(notice, file=sys.stderr, flush=True)
            (data / CORRUPTION_MARKER).unlink()


def _move_store_files(data: Path) -> str | None:
    """Rename the store's files, and return the notice for the user.

    The database is moved first, so any files that are found without it belong to an interrupted move.
    """
    last, name = _find_set_aside_names(data)
    cause, has_backup = "found by an earlier command", has_bar_backup(data)
    if (data / STORE_FILE).exists():
        found = find_corruption(data)
        if not found:
            return None  # The user has put a sound copy in its place.
        cause, has_backup = found, _salvage_bars(data) or has_backup
    elif last:
        name = last
    else:
        return None
    for ending in STORE_SUFFIXES:
        file = data / f"{STORE_FILE}{ending}"
        if file.exists() and not os.path.lexists(target := data / f"{name}{ending}"):
            file.chmod(0o600)
            file.rename(target)
    return _format_notice(data / name, cause, has_backup=has_backup)


def _find_set_aside_names(data: Path) -> tuple[str | None, str]:
    """Return the last name in use for the marker's time, and the first free one."""
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime((data / CORRUPTION_MARKER).stat().st_mtime))
    last, name, number = None, f"store.damaged-{stamp}.sqlite", 1
    while any(os.path.lexists(data / f"{name}{ending}") for ending in STORE_SUFFIXES):
        number += 1
        last, name = name, f"store.damaged-{stamp}-{number}.sqlite"
    return last, name


def _salvage_bars(data: Path) -> bool:
    """Back up the barred digests from a corrupt store, and return whether that worked."""
    if was_emptied(data):
        return False
    try:
        with closing(connect_read_only(data)) as db:
            db.execute("PRAGMA writable_schema = ON")  # With this, SQLite reads what is left of a truncated file.
            write_bar_backup(db, data)
    except (sqlite3.DatabaseError, UnicodeError):
        return False
    return True


def _format_notice(path: Path, cause: str, *, has_backup: bool) -> str:
    privacy = (
        "What you forgot or excluded stays out."
        if has_backup
        else "Excluded projects stay out, but the store's list of forgotten sessions could not be read. "
        "If you forgot any, they may come back: run `heeded forget` for them again."
    )
    return (
        f"The store was damaged ({cause}), and is set aside as {path}\n"
        "A new one is built from the transcripts that remain. These cannot be rebuilt: imports, telemetry, "
        "hook events, outcomes, advice, probes, and sessions whose transcripts are gone. Run your imports again, and "
        f"`heeded study report` for each study.\n{privacy}"
    )
