"""Answers that are kept only while every file that they rest on is untouched."""

import os
import stat
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Generic, TypeVar

from heeded.evidence.bounded import MOST_FOLDER_FILES
from heeded.evidence.errors import HeededError
from heeded.study.folder import FROZEN, LEDGER, LEDGER_HEAD, REGISTRATION, TRIALS, UNDER_WAY
from heeded.study.ledger.frozen_copies import asks_git, read_in_place
from heeded.study.plan.digests import shared_paths
from heeded.study.plan.spec import StudySpec

T = TypeVar("T")
Stamp = tuple[str, int, int, int, int]

_KEPT = 64
_SECOND = 10**9
_TICK, _COARSE_TICK = _SECOND // 20, 2 * _SECOND


class WhileUnchanged(Generic[T]):
    """For sealed studies. A file is known by its inode, size and change time, which no program can set back."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Path, tuple[int, T]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, root: Path, spec: StudySpec, make: Callable[[], T]) -> T:
        mark = _fingerprint(root, spec)
        with self._lock:
            kept = self._kept.get(root)
        if kept and kept[0] == mark:
            return kept[1]
        made = make()
        if mark is not None and not _rests_on_git(root, spec):
            with self._lock:
                self._kept[root] = mark, made
                while len(self._kept) > _KEPT:
                    self._kept.popitem(last=False)
        return made


def _rests_on_git(root: Path, spec: StudySpec) -> bool:
    try:
        return asks_git(root, spec)
    except HeededError:
        return True  # The cause may lie in a repository, and be mended there.


def _fingerprint(root: Path, spec: StudySpec) -> int | None:
    """None while a further change could fall in the same tick of the file system's clock, and so go unseen."""
    now, stamps = time.time_ns(), list[Stamp]()
    own = LEDGER, LEDGER_HEAD, REGISTRATION, TRIALS, UNDER_WAY, FROZEN
    shared = [path for path in shared_paths(root, spec).values() if read_in_place(root, path)]
    for name in (*own, spec.tasks, *shared):
        for stamp in _stamps(str(root / name), holds_tasks=name == spec.tasks):
            stamps.append(stamp)
            if len(stamps) > MOST_FOLDER_FILES:
                return None
    newest = max((stamp[-1] for stamp in stamps), default=0)
    return hash(tuple(stamps)) if now - newest > (_TICK if newest % _SECOND else _COARSE_TICK) else None


def _stamps(top: str, *, holds_tasks: bool) -> Iterator[Stamp]:
    """Links are followed as the digests follow them: everywhere but in a task's workspace."""
    waiting, seen = [(top, 0, True)], set[tuple[int, int, bool]]()
    while waiting:
        path, depth, follow = waiting.pop()
        try:
            found = os.stat(path, follow_symlinks=follow)
            is_new = stat.S_ISDIR(found.st_mode) and (found.st_dev, found.st_ino, follow) not in seen
            names = sorted(os.listdir(path)) if is_new else []
        except OSError:
            continue
        yield path, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
        if is_new:
            seen.add((found.st_dev, found.st_ino, follow))
            inner = follow and not (holds_tasks and depth == 2 and path.endswith("/workspace"))
            waiting += [(f"{path}/{name}", depth + 1, inner) for name in names if name != ".git"]
