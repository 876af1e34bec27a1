"""The names of the files at the top of heeded's data folder, and the locks on them.

`heeded uninstall` deletes the files in `OWN_FILES`, and no command writes its output over one. Add each new file there.

The locks are SQLite locks, so they work on every platform and end with their process.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from heeded.model.vocabulary import ENFORCED_RULES_FILE, ENFORCING_HOOK_SCRIPT
from heeded.util.atomic_writes import format_temp_name

STORE_FILE = "store.sqlite"
STORE_SUFFIXES = ("", "-wal", "-shm", "-journal")
STORE_LOCK = "store.lock"
"""Shared by every process that has the store open.

SQLite finds its log by name, so a store is moved only under this lock.
"""
SCAN_LOCK = "scan.lock"
CORRUPTION_MARKER = "store.damaged"
BAR_BACKUP = "kept-out.digests"
SETTINGS_FILE = "settings.toml"
"""It is not in `OWN_FILES`: the name is a common one, so only its content shows that the file is heeded's."""

SCAN_LOGS = ("scans.log", "scans.log.1")
UNCHANGED_SCAN_LOGS = ("scans-unchanged.log", "scans-unchanged.log.1")
LAUNCH_LOGS = ("launches.log", "launches.log.1")
"""Each pair is a log, and the name that it gets when it is full."""

SERVER_LOCK = "server.lock"
SERVER_RECORD = "server.json"
SERVER_RECORD_DRAFT = "server.draft"
SERVER_LOG = "server.log"
OWNER_TOKEN = "owner.token"
TOKEN_DIGESTS = {"ingest": "ingest-token.sha256", "read": "read-token.sha256"}

FILTER_SUMS = "hook-filter.sums"
HOOKED_REPOSITORIES = "decision-hooks.json"
DECISION_RECEIPTS = "decision-hook-receipts.json"
SWITCH_RECEIPTS = "switch-receipts.json"
ENFORCED_RULES = f"hooks/{ENFORCED_RULES_FILE}"
ENFORCING_RECEIPTS = "hooks/enforcing-receipts.json"
ENFORCING_SCRIPT = f"hooks/{ENFORCING_HOOK_SCRIPT}"
FIX_JOURNAL = "fixes.journal"
"""How to undo each edit of the user's set-up."""
PENDING_FIX = "fixes.pending"
"""The edits that are being made. It outlasts its process only if that is killed."""
FIX_LOCK = "fixes.lock"
ALIAS_SECRET = "alias.secret"
EXECUTABLE_CACHE = "executables.cache"
IMPROVEMENTS_FOLDER = "improvements"
"""The folder for the texts that `heeded improve` proposes. Each file is named by a digest."""
TASK_SETUPS_FOLDER = "task-setups"
"""The folder for the results of tasks' set-up steps. Each has a subfolder named by a digest, beside its lock."""

OWN_FILES = (
    *(f"{STORE_FILE}{suffix}" for suffix in STORE_SUFFIXES),
    *(STORE_LOCK, SCAN_LOCK, f"{SCAN_LOCK}-journal", CORRUPTION_MARKER, BAR_BACKUP),
    *SCAN_LOGS,
    *UNCHANGED_SCAN_LOGS,
    *LAUNCH_LOGS,
    *(SERVER_LOCK, SERVER_RECORD, SERVER_RECORD_DRAFT, SERVER_LOG, OWNER_TOKEN, *TOKEN_DIGESTS.values()),
    *(FILTER_SUMS, HOOKED_REPOSITORIES, DECISION_RECEIPTS, SWITCH_RECEIPTS, ALIAS_SECRET, EXECUTABLE_CACHE),
    *(FIX_JOURNAL, PENDING_FIX, FIX_LOCK),
    *(ENFORCED_RULES, ENFORCING_RECEIPTS, ENFORCING_SCRIPT),
    *map(format_temp_name, (BAR_BACKUP, SETTINGS_FILE, ALIAS_SECRET, FIX_JOURNAL, PENDING_FIX)),
)


_STEP_SECONDS = 0.25


def connect_private(path: Path, timeout: float) -> sqlite3.Connection:
    """Connect to a database, creating its file readable only by its owner."""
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
    with closing(connect_private(path, _STEP_SECONDS)) as lock:
        lock.execute("BEGIN")
        retry_while_busy(lambda: lock.execute("PRAGMA schema_version").fetchall())
        yield


@contextmanager
def hold_exclusive(path: Path, on_wait: Callable[[], object]) -> Iterator[None]:
    with closing(connect_private(path, _STEP_SECONDS)) as lock:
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
