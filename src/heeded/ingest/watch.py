"""Scan whenever a transcript or the spool changes."""

import os
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from pathlib import Path

from watchfiles import Change, watch

from heeded.agents import list_agents
from heeded.agents.environment import UserEnvironment
from heeded.ingest.discovery import DiscoveredSource, iter_databases
from heeded.ingest.scan import scan
from heeded.store import purge
from heeded.store.corruption import is_marked_corrupt
from heeded.store.database import HistoryStore
from heeded.store.policy import load_policy
from heeded.util.errors import HeededError

_TICK_MS = 400
_STEP_MS = 100
_SWEEP_SECONDS = 60
"""The interval between unconditional scans.

Changes behind a link to a file, or on a network disk, send no notification.

macOS may also delay notifications for a file that stays open, which was never tried.
"""


class _WatchStopped(KeyboardInterrupt):
    pass


def watch_and_scan(
    store: HistoryStore, environment: UserEnvironment, stop: threading.Event | None = None
) -> Iterator[None]:
    """Scan on every change. Yield after the first scan, and then each time that the store may have changed."""

    def raise_if_stopped(_done: int, _total: int) -> None:
        if stop and stop.is_set():
            raise _WatchStopped

    swept, seen = time.monotonic(), None
    with (
        suppress(_WatchStopped),
        closing(_iter_change_ticks(_WatchedPaths(environment, store.folder), stop)) as notices,
    ):
        for changed in notices:
            due = changed or is_marked_corrupt(store.folder) or time.monotonic() - swept > _SWEEP_SECONDS
            due = due or store.retry_after_corruption(lambda: _continue_removals(store))
            if due:
                # A session at work is read again at each of its steps, and its results would last only until the next.
                scan(store, environment, raise_if_stopped, may_spawn=True, checks_rules=seen is None)
                swept = time.monotonic()
            earlier, seen = seen, store.read_data_version()  # An import writes from another process.
            if due or seen != earlier:
                yield


def _continue_removals(store: HistoryStore) -> bool:
    """Truncate a log that a reader had blocked.

    Return whether a scan must act on edited settings, or on a new day's expiry.
    """
    if store.get_meta("wipe") == "log":
        with store.hold_scan_lock():
            purge.truncate_wal(store, 0)
    return store.get_meta("wipe") == "tables" or not purge.is_policy_applied(store, load_policy(store))


class _WatchedPaths:
    def __init__(self, environment: UserEnvironment, data: Path) -> None:
        self._spool = os.path.realpath(data / "spool")
        self._roots = [(agent, root) for agent in list_agents() for root in agent.history_roots(environment)]
        self._folders = [self._spool, *(str(root) for agent, root in self._roots if not agent.keeps_a_database)]
        self._databases = self._fingerprint_databases()

    def find_folders(self) -> dict[str, int]:
        """Return the watched folders that exist, each with its inode."""
        found = {}
        for folder in self._folders:
            with suppress(OSError):
                found[folder] = os.stat(folder).st_ino
        return found

    def has_database_changed(self) -> bool:
        """Poll the agents' databases.

        They are not watched, because they are few and lie beside large, irrelevant trees.
        """
        earlier, self._databases = self._databases, self._fingerprint_databases()
        return self._databases != earlier

    def _fingerprint_databases(self) -> list[DiscoveredSource]:
        return [found for agent, root in self._roots if agent.keeps_a_database for found in iter_databases(agent, root)]

    def is_relevant(self, change: Change, path: str) -> bool:
        if path.startswith(self._spool + os.sep):
            return change != Change.deleted and not os.path.basename(path).startswith(".")
        if any(agent.is_transcript(path) for agent, _ in self._roots):
            return True
        return change != Change.modified and os.path.isdir(path)


def _iter_change_ticks(places: _WatchedPaths, stop: threading.Event | None) -> Generator[bool, None, None]:
    """Yield at every tick whether something changed.

    The watcher is restarted when a root appears, disappears or is replaced.
    """
    while not (stop and stop.is_set()):
        folders = places.find_folders()
        roots = {os.path.realpath(folder) for folder in folders}
        watcher = watch(
            *roots,
            watch_filter=None,
            step=_STEP_MS,
            debounce=_TICK_MS,
            rust_timeout=_TICK_MS,
            yield_on_timeout=True,
            stop_event=stop,
            ignore_permission_denied=True,
        )
        try:
            with closing(watcher):
                for tick, changes in enumerate(watcher):
                    # A folder that is removed and made again may get the same inode.
                    if places.find_folders() != folders or any((Change.deleted, root) in changes for root in roots):
                        break
                    # The first scan follows the watcher's start, so that nothing falls between them.
                    yield (
                        places.has_database_changed() or tick == 0 or any(places.is_relevant(*each) for each in changes)
                    )
        except (FileNotFoundError, RuntimeError):
            # A folder went while the watcher was being made, or a file's name is not UTF-8. A scan copes with both.
            yield True
            time.sleep(_TICK_MS / 1000)
        except OSError as error:
            raise HeededError(
                f"Cannot watch the agents' folders: {error}. "
                "Raise the system's limit on watched files, or set WATCHFILES_FORCE_POLLING=1."
            ) from error
