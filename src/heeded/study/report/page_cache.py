"""Caches a value computed from a study's folder for as long as none of the files that it depends on changes."""

import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Generic, TypeVar

from heeded.study.folder import FROZEN, IN_PROGRESS, LEDGER, LEDGER_HEAD, REGISTRATION, TRIALS
from heeded.study.ledger.frozen_copies import is_read_in_place, needs_git_lookup
from heeded.study.spec.digests import list_shared_artifacts
from heeded.study.spec.schema import StudySpec
from heeded.util.bounded_reads import MAX_FOLDER_FILES
from heeded.util.errors import HeededError
from heeded.util.walking import walk_folders

T = TypeVar("T")
StudyFileStamp = tuple[str, int, int, int, int]

_MAX_CACHED_STUDIES = 64
_SECOND = 10**9
_TICK, _COARSE_TICK = _SECOND // 20, 2 * _SECOND


class SealedStudyCache(Generic[T]):
    """Caches one value for each sealed study, until one of its files changes.

    A file is identified by its inode, size and change time, which no program can set back.
    """

    def __init__(self) -> None:
        self._cached: OrderedDict[Path, tuple[int, T]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, root: Path, spec: StudySpec, make: Callable[[], T]) -> T:
        fingerprint = _compute_fingerprint(root, spec)
        with self._lock:
            cached = self._cached.get(root)
        if cached and cached[0] == fingerprint:
            return cached[1]
        made = make()
        if fingerprint is not None and not _depends_on_git(root, spec):
            with self._lock:
                self._cached[root] = fingerprint, made
                while len(self._cached) > _MAX_CACHED_STUDIES:
                    self._cached.popitem(last=False)
        return made


def _depends_on_git(root: Path, spec: StudySpec) -> bool:
    try:
        return needs_git_lookup(root, spec)
    except HeededError:
        return True  # The cause may lie in a repository, and be fixed there.


def _compute_fingerprint(root: Path, spec: StudySpec) -> int | None:
    """Hash the state of the study's files, or return None if the result may not be cached.

    That is so if there are too many files, or a further change could fall in the same tick of the file system's clock
    and go unnoticed.
    """
    now, stamps = time.time_ns(), list[StudyFileStamp]()
    own = LEDGER, LEDGER_HEAD, REGISTRATION, TRIALS, IN_PROGRESS, FROZEN
    shared = [path for path in list_shared_artifacts(root, spec).values() if is_read_in_place(root, path)]
    for name in (*own, spec.tasks, *shared):
        for stamp in _iter_file_stamps(str(root / name), holds_tasks=name == spec.tasks):
            stamps.append(stamp)
            if len(stamps) > MAX_FOLDER_FILES:
                return None
    newest = max((stamp[-1] for stamp in stamps), default=0)
    return hash(tuple(stamps)) if now - newest > (_TICK if newest % _SECOND else _COARSE_TICK) else None


def _iter_file_stamps(top: str, *, holds_tasks: bool) -> Iterator[StudyFileStamp]:
    """Yield a stamp for each path below `top`.

    Links are followed as the digests follow them: everywhere except in a task's workspace.
    """
    yield from _stamp_path(top, follow_links=True)
    for folder in walk_folders(top, skip=(".git",), follow_links=True):
        for entry in folder.entries:
            yield from _stamp_path(entry.path, follow_links=True)
        if holds_tasks and folder.depth == 1:
            folder.subfolders = [entry for entry in folder.subfolders if entry.name != "workspace"]
            for inner in walk_folders(os.path.join(folder.path, "workspace"), skip=(".git",)):
                for entry in inner.entries:
                    yield from _stamp_path(entry.path, follow_links=False)


def _stamp_path(path: str, *, follow_links: bool) -> list[StudyFileStamp]:
    """Return the stamp of a path in a list, which is empty if the path leads nowhere."""
    try:
        found = os.stat(path, follow_symlinks=follow_links)
    except OSError:
        return []
    return [(path, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)]
