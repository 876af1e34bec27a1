"""Detects a full disk, so that the trials which met it do not count as the agent's failures."""

import errno
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from heeded.sandbox.temp_folders import find_persistent_parent
from heeded.util.errors import HeededError

MIN_FREE_BYTES = 2**20

_seen_full: dict[int, float] = {}
"""When each device was last seen full.

A trial that ends frees its workspace, which would hide the full disk from concurrent trials.
"""


class DiskFullError(HeededError):
    pass


def is_disk_full_error(error: Exception) -> bool:
    return isinstance(error, DiskFullError) or (
        isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    )


@contextmanager
def require_disk_space(*folders: Path) -> Iterator[None]:
    """Raise if any folder's disk is full on entry or on exit, or another trial found it full in between."""
    began = time.monotonic()
    _check_disk_space(folders, began)
    try:
        yield
    finally:
        _check_disk_space(folders, began)


def _check_disk_space(folders: tuple[Path, ...], since: float) -> None:
    for path in folders:
        usage, device = shutil.disk_usage(path), path.stat().st_dev
        if usage.total and usage.free < MIN_FREE_BYTES:  # Some network disks report no size.
            _seen_full[device] = time.monotonic()
        if device in _seen_full and _seen_full[device] >= since:
            raise DiskFullError(
                f"The disk that holds {find_persistent_parent(path)} is full, so the trials under way do not count. "
                "Free some space, then run the command again."
            )
