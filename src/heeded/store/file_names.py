"""The names of the files at the top of heeded's data folder.

`heeded uninstall` deletes the files in `OWN_FILES`, and no command writes its output over one. Add each new file there.
"""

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
ALIAS_SECRET = "alias.secret"
EXECUTABLE_CACHE = "executables.cache"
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
    *map(format_temp_name, (BAR_BACKUP, SETTINGS_FILE, ALIAS_SECRET)),
)
