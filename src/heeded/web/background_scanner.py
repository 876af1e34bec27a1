"""Scan for new history in a background thread while the server runs, and expose the scan's state to the pages."""

import logging
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from heeded.agents.environment import UserEnvironment
from heeded.ingest import spool
from heeded.ingest.scan import scan
from heeded.ingest.watch import watch_and_scan
from heeded.store.database import open_store

_RETRY_SECONDS = 2
_SHORT_SCAN_SECONDS = 3

_log = logging.getLogger("heeded")


class BackgroundScanner:
    """A context manager that keeps the store up to date in a thread."""

    def __init__(self, data: Path, environment: UserEnvironment) -> None:
        self._data, self._environment = data, environment
        self._stop, self._scanned = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._scan_until_stopped)
        self._began = time.monotonic()
        self.fault = ""
        """Why the latest scan failed."""

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        self._scanned.set()

    def is_first_scan_running(self) -> bool:
        """Return whether the first scan is still running, after waiting briefly for a short one to finish."""
        return not self._scanned.wait(max(0, self._began + _SHORT_SCAN_SECONDS - time.monotonic()))

    def wait_for_first_scan(self) -> None:
        self._scanned.wait()

    def _scan_until_stopped(self) -> None:
        """Follow the sources, and retry after an error.

        Each error is logged once, and the receiver works while the spool has room.
        """
        while not self._stop.is_set():
            try:
                with open_store(self._data) as store:
                    for _ in watch_and_scan(store, self._environment, self._stop):
                        self.fault = ""
                        self._scanned.set()
            except Exception as error:
                fault = str(error) or type(error).__name__
                if fault != self.fault:
                    _log.error("Scanning failed, and will be tried again: %s", error)
                self.fault = fault
                self._scanned.set()
                self._stop.wait(_RETRY_SECONDS)
            self._drain_spool()

    def _drain_spool(self) -> None:
        """Ingest what is left in the spool, so that no content stays there after watching fails or ends."""
        if spool.list_waiting_files(self._data):
            with suppress(Exception), open_store(self._data) as store:
                scan(store, self._environment, may_spawn=True)
