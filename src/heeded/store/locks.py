"""File locks in the data folder. They are SQLite locks, so they work on every platform and end with their process."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

_STEP_SECONDS = 0.25


def connect(path: Path, timeout: float) -> sqlite3.Connection:
    if not path.exists():
        path.touch(mode=0o600)
    return sqlite3.connect(path, timeout=timeout, isolation_level=None)


def get_primary_code(error: BaseException) -> int:
    code: int = getattr(error, "sqlite_errorcode", 0)
    return code & 0xFF


def is_busy(error: BaseException) -> bool:
    """Return whether an error means that another process holds the lock."""
    return get_primary_code(error) == sqlite3.SQLITE_BUSY


def retry_while_busy(attempt: Callable[[], object], on_wait: Callable[[], object] = lambda: None) -> None:
    """Retry `attempt` while the database is busy. `on_wait` can give up by raising.

    It waits in short steps, because Ctrl-C cannot interrupt SQLite's own wait.
    """
    while True:
        try:
            attempt()
        except sqlite3.OperationalError as error:
            if not is_busy(error):
                raise
        else:
            return
        on_wait()


@contextmanager
def hold_shared(path: Path) -> Iterator[None]:
    with closing(connect(path, _STEP_SECONDS)) as lock:
        lock.execute("BEGIN")
        retry_while_busy(lambda: lock.execute("PRAGMA schema_version").fetchall())
        yield


@contextmanager
def hold_exclusive(path: Path, on_wait: Callable[[], object]) -> Iterator[None]:
    with closing(connect(path, _STEP_SECONDS)) as lock:
        # Without a journal, the lock needs no room on the disk.
        retry_while_busy(lambda: lock.executescript("PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE"), on_wait)
        yield


def is_held_exclusively(path: Path) -> bool:
    """Return whether a process holds the lock. This neither waits nor creates the file."""
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, timeout=0)) as lock:
            lock.execute("PRAGMA schema_version")
    except sqlite3.OperationalError as error:
        return is_busy(error)
    return False
