"""Cache the records that are slow to build and refresh them in the background, so that a page is slow only once."""

import hashlib
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from typing import NamedTuple

import msgspec

_SLOW_SECONDS, _SLOW_IN_A_SCAN_SECONDS = 0.08, 0.015
"""The CPU time above which a record is cached. It is lower during a scan, which leaves little CPU time free."""
_REFRESH_WAIT_SECONDS = 0.05
_REST_WHILE_CHANGING, _REST_WHILE_STILL = 5, 30
"""The age at which a record is refreshed, as a multiple of its build time.

Records are refreshed even if the store is unchanged, because pages such as the catalog also read files.
"""
_MAX_ENTRIES = 64


class CachedRecord(NamedTuple):
    record: object
    digest: str
    behind: bool = False
    """Whether the store has changed since the record was built. If so, a newer record will follow."""


def _add_digest(record: object) -> CachedRecord:
    return CachedRecord(record, hashlib.blake2b(msgspec.json.encode(record), digest_size=12).hexdigest())


class _RecordCacheEntry(NamedTuple):
    answer: CachedRecord
    revision: object
    made: float
    cost: float


class RecordCache:
    """A least-recently-used cache of slow records, which serves a stale record while it builds a new one."""

    def __init__(self, revision: Callable[[], object]) -> None:
        self._revision = revision
        self._kept: dict[Hashable, _RecordCacheEntry] = {}
        self._renewals: dict[Hashable, Future[CachedRecord]] = {}
        self._lock, self._renewing = threading.Lock(), threading.Lock()

    def get(self, key: Hashable, make: Callable[[], object], *, fresh: bool = False) -> CachedRecord:
        if fresh:
            return _add_digest(make())
        with self._lock:
            kept = self._kept.pop(key, None)
            if kept:
                self._kept[key] = kept
        if kept is None:
            return self._make(key, make)
        behind = kept.revision != self._revision()
        if time.monotonic() - kept.made > kept.cost * (_REST_WHILE_CHANGING if behind else _REST_WHILE_STILL):
            renewal = self._start_renewal(key, make)
            if wait([renewal], _REFRESH_WAIT_SECONDS).done:
                return renewal.result()
        return kept.answer._replace(behind=behind)

    def _start_renewal(self, key: Hashable, make: Callable[[], object]) -> Future[CachedRecord]:
        with self._lock:
            if key not in self._renewals:
                self._renewals[key] = Future()
                threading.Thread(target=self._renew, args=(key, make, self._renewals[key]), daemon=True).start()
            return self._renewals[key]

    def _renew(self, key: Hashable, make: Callable[[], object], renewal: Future[CachedRecord]) -> None:
        try:
            with self._renewing:  # One at a time, since they share the interpreter with every request.
                renewal.set_result(self._make(key, make))
        except Exception as error:
            with self._lock:
                self._kept.pop(key, None)  # The next request then raises the error itself.
            renewal.set_exception(error)
        finally:
            with self._lock:
                del self._renewals[key]

    def _make(self, key: Hashable, make: Callable[[], object]) -> CachedRecord:
        revision, began = self._revision(), time.thread_time()
        answer = _add_digest(make())
        cost = time.thread_time() - began
        slow = _SLOW_SECONDS if revision == self._revision() else _SLOW_IN_A_SCAN_SECONDS
        with self._lock:
            self._kept.pop(key, None)
            if cost > slow:
                self._kept[key] = _RecordCacheEntry(answer, revision, time.monotonic(), cost)
            if len(self._kept) > _MAX_ENTRIES:
                del self._kept[next(iter(self._kept))]
        return answer
