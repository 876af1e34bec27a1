"""Opening the store: a private folder, the current format, one scan at a time, and a new store for a damaged one."""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from heeded.evidence.errors import HeededError
from heeded.evidence.formats import check_format
from heeded.evidence.redaction import redact
from heeded.store import damage, kept_out, locks
from heeded.store.damage import STORE
from heeded.store.migrations import MIGRATIONS

T = TypeVar("T")

_BUSY_SECONDS = 60


def data_folder(variables: Mapping[str, str]) -> Path:
    if named := variables.get("HEEDED_DATA"):
        return Path(named).expanduser().absolute()
    import platformdirs

    return platformdirs.user_data_path("heeded", appauthor=False)


class Store:
    def __init__(self, folder: Path, connection: sqlite3.Connection) -> None:
        self.folder = folder
        self.db = connection

    @contextmanager
    def writing(self) -> Iterator[None]:
        self.give_way()
        self.db.execute("BEGIN IMMEDIATE")
        with self.db:
            yield

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Queries inside see one state of the store, whatever a scan commits meanwhile."""
        self.db.execute("BEGIN")
        with self.db:
            yield

    @contextmanager
    def scanning(self) -> Iterator[None]:
        """Waits for any other scan."""
        with locks.exclusive(self.folder / locks.SCAN_LOCK, self.give_way):
            yield

    def give_way(self) -> None:
        """Raises if another process has found the store damaged, and waits to set it aside."""

    def despite_damage(self, work: Callable[[], T]) -> T:
        """If `work` meets damage, it is done again on a new store. Call it outside any transaction."""
        return work()

    def meta(self, key: str) -> Any:
        row = self.db.execute("SELECT value FROM meta WHERE key = ?", (key,)).fetchone()
        return row and row[0]

    def set_meta(self, key: str, value: str | float | bytes | None) -> None:
        self.db.execute("INSERT OR REPLACE INTO meta VALUES (?, ?)", (key, value))


class _StoreOnDisk(Store):
    """It holds its share of the store's lock for as long as its connection is open."""

    def __init__(self, folder: Path, *, is_outermost: bool) -> None:
        self.folder, self._is_outermost, self._held = folder, is_outermost, ExitStack()

    def give_way(self) -> None:
        if damage.is_marked(self.folder):
            raise damage.Marked("it is damaged")

    def despite_damage(self, work: Callable[[], T]) -> T:
        try:
            self.give_way()
            return work()
        except Exception as error:
            if not self.set_aside_for(error):
                raise
        self.open()
        return work()

    def set_aside_for(self, error: Exception) -> bool:
        """Whether damage caused the error. A thread that has the store open twice moves it when it leaves both."""
        if not (self._is_outermost and damage.may_be_damage(error)):
            return False
        try:
            if not isinstance(error, damage.Marked) and not damage.is_marked(self.folder):
                if not damage.damage_in(self.folder):
                    return False
                damage.mark(self.folder)
            self.close()
            damage.set_aside(self.folder)
        except OSError as fault:
            problem = f"{self.folder / STORE} is damaged, and cannot be set aside: {fault.strerror}"
            raise HeededError(f"{problem}. Free some space, or make its folder writable, then try again.") from fault
        return True

    def open(self) -> None:
        try:
            self._connect()
        except Exception as error:
            if not self.set_aside_for(error):
                raise
            self._connect()

    def _connect(self) -> None:
        path = self.folder / STORE
        try:
            _make_private(self.folder)
            self._held.enter_context(locks.shared(self.folder / locks.STORE_LOCK))
            if damage.was_emptied(self.folder):
                damage.mark(self.folder)
            self.give_way()
            self.db = locks.connect(path, _BUSY_SECONDS)
        except (OSError, sqlite3.OperationalError) as error:
            step = "Check that its disk has space, or set HEEDED_DATA to a folder that you can write."
            raise HeededError(f"Cannot open {path}: {error}. {step}") from error
        self._held.callback(self._disconnect)
        migrate(self)
        self.db.execute("PRAGMA foreign_keys = ON")
        # Outcomes, removals and what was drained from the spool have no other copy, so each commit is synced.
        self.db.execute("PRAGMA synchronous = FULL")

    def _disconnect(self) -> None:
        """The last connection to close would fold the log into a damaged store, and delete the log."""
        with closing(damage.reader(self.folder)) if damage.is_marked(self.folder) else ExitStack():
            self.db.close()

    def close(self) -> None:
        self._held.close()


_open_in_threads: list[tuple[int, Path]] = []


@contextmanager
def open_store(folder: Path) -> Iterator[Store]:
    user = threading.get_ident(), folder
    store = _StoreOnDisk(folder, is_outermost=(is_outermost := user not in _open_in_threads))
    _open_in_threads.append(user)
    try:
        store.open()
        try:
            yield store
        except Exception as error:
            if store.set_aside_for(error):
                step = "Run the command again, which builds a new one."
                raise HeededError(f"The store was found damaged on the way, and is set aside. {step}") from error
            raise
    except sqlite3.DatabaseError as error:
        if not is_outermost and damage.may_be_damage(error):
            raise
        raise _explained(error, folder) from error
    finally:
        _open_in_threads.remove(user)
        store.close()


def mark_if_damaged(folder: Path) -> None:
    """Reads all of it, where other commands find only the damage in their way. The next opening moves it."""
    with open_store(folder):
        if damage.damage_in(folder):
            damage.mark(folder)


def revision(folder: Path) -> object:
    """Changes with each write, by any process. It needs no connection."""
    states = []
    for name in (STORE, f"{STORE}-wal"):
        with suppress(OSError):
            found = os.stat(folder / name)
            states.append((found.st_mtime_ns, found.st_size))
    return states


def _make_private(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A folder that holds someone's other files keeps its mode. The files of the store are private either way.
    if folder.stat().st_mode & 0o077 and not os.listdir(folder):
        folder.chmod(0o700)


def migrate(store: Store) -> None:
    path = store.folder / STORE

    def version() -> int:
        found: int = store.db.execute("PRAGMA user_version").fetchone()[0]
        check_format(path, found, len(MIGRATIONS), "or set HEEDED_DATA to another folder")
        return found

    if version() == len(MIGRATIONS):
        return
    locks.when_free(lambda: store.db.execute("PRAGMA journal_mode = WAL"))
    store.db.create_function("redact", 1, redact, deterministic=True)
    with store.writing():
        for _, script in MIGRATIONS[(found := version()) :]:
            for statement in script.split("\n\n"):
                store.db.execute(statement)
        if not found:
            kept_out.restore_bars(store.db, store.folder)
        store.db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def _explained(error: sqlite3.DatabaseError, folder: Path) -> HeededError:
    code = locks.primary_code(error)
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        step = f"If {locks.STORE_LOCK} or {locks.SCAN_LOCK} beside it is not empty, delete it. Then run: heeded doctor"
    elif code == sqlite3.SQLITE_FULL:
        step = "Free some disk space, then run the command again."
    elif code == sqlite3.SQLITE_BUSY:
        step = "Wait for the other heeded to finish, then run the command again."
    else:
        step = "Check that its disk has space and that you may write there, or set HEEDED_DATA to another folder."
    return HeededError(f"Cannot use {folder / STORE}: {error}. {step}")
