"""Locks on files of the data folder. They are SQLite's, so they work everywhere and die with their process."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

SCAN_LOCK = "scan.lock"
STORE_LOCK = "store.lock"
"""Shared by all who have the store open. SQLite finds its log by name, so a store is moved only under this lock."""

_STEP_SECONDS = 0.25


def connect(path: Path, timeout: float) -> sqlite3.Connection:
    if not path.exists():
        path.touch(mode=0o600)
    return sqlite3.connect(path, timeout=timeout, isolation_level=None)


def primary_code(error: BaseException) -> int:
    code: int = getattr(error, "sqlite_errorcode", 0)
    return code & 0xFF


def when_free(attempt: Callable[[], object], waiting: Callable[[], object] = lambda: None) -> None:
    """Short waits in a loop, because Ctrl-C cannot interrupt SQLite's own. `waiting` gives up by raising."""
    while True:
        try:
            attempt()
        except sqlite3.OperationalError as error:
            if primary_code(error) != sqlite3.SQLITE_BUSY:
                raise
        else:
            return
        waiting()


@contextmanager
def shared(path: Path) -> Iterator[None]:
    with closing(connect(path, _STEP_SECONDS)) as lock:
        lock.execute("BEGIN")
        when_free(lambda: lock.execute("PRAGMA schema_version").fetchall())
        yield


@contextmanager
def exclusive(path: Path, waiting: Callable[[], object]) -> Iterator[None]:
    with closing(connect(path, _STEP_SECONDS)) as lock:
        # Without a journal, the lock needs no room on the disk.
        when_free(lambda: lock.executescript("PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE"), waiting)
        yield
