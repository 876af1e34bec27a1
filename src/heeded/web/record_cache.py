"""Keeping the records that are slow to make, so that a page seen once never waits for a large history again."""

import hashlib
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from typing import NamedTuple

import msgspec

_SLOW_SECONDS, _SLOW_IN_A_SCAN_SECONDS = 0.08, 0.015
"""Of the processor's time, which a scan leaves little of. A quicker record is made for each request."""
_PATIENCE_SECONDS = 0.05
_REST_WHILE_CHANGING, _REST_WHILE_STILL = 5, 30
"""Times a record's own cost. Pages read files too, such as the catalog's, which the store's revision misses."""
_MOST_KEPT = 64


class Cached(NamedTuple):
    record: object
    digest: str
    behind: bool = False
    """The store has changed since, and a newer record will follow."""


def _digested(record: object) -> Cached:
    return Cached(record, hashlib.blake2b(msgspec.json.encode(record), digest_size=12).hexdigest())


class _Kept(NamedTuple):
    answer: Cached
    revision: object
    made: float
    cost: float


class RecordCache:
    def __init__(self, revision: Callable[[], object]) -> None:
        self._revision = revision
        self._kept: dict[Hashable, _Kept] = {}
        self._renewals: dict[Hashable, Future[Cached]] = {}
        self._lock, self._renewing = threading.Lock(), threading.Lock()

    def get(self, key: Hashable, make: Callable[[], object], *, fresh: bool = False) -> Cached:
        if fresh:
            return _digested(make())
        with self._lock:
            if kept := self._kept.pop(key, None):
                self._kept[key] = kept
        if kept is None:
            return self._make(key, make)
        behind = kept.revision != self._revision()
        if time.monotonic() - kept.made > kept.cost * (_REST_WHILE_CHANGING if behind else _REST_WHILE_STILL):
            renewal = self._renewal(key, make)
            if wait([renewal], _PATIENCE_SECONDS).done:
                return renewal.result()
        return kept.answer._replace(behind=behind)

    def _renewal(self, key: Hashable, make: Callable[[], object]) -> Future[Cached]:
        with self._lock:
            if key not in self._renewals:
                self._renewals[key] = Future()
                threading.Thread(target=self._renew, args=(key, make, self._renewals[key]), daemon=True).start()
            return self._renewals[key]

    def _renew(self, key: Hashable, make: Callable[[], object], renewal: Future[Cached]) -> None:
        try:
            with self._renewing:  # One at a time, since they share the interpreter with every request.
                renewal.set_result(self._make(key, make))
        except Exception as error:
            with self._lock:
                self._kept.pop(key, None)  # The next request meets the fault itself.
            renewal.set_exception(error)
        finally:
            with self._lock:
                del self._renewals[key]

    def _make(self, key: Hashable, make: Callable[[], object]) -> Cached:
        revision, began = self._revision(), time.thread_time()
        answer = _digested(make())
        cost = time.thread_time() - began
        slow = _SLOW_SECONDS if revision == self._revision() else _SLOW_IN_A_SCAN_SECONDS
        with self._lock:
            self._kept.pop(key, None)
            if cost > slow:
                self._kept[key] = _Kept(answer, revision, time.monotonic(), cost)
            if len(self._kept) > _MOST_KEPT:
                del self._kept[next(iter(self._kept))]
        return answer
