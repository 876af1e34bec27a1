"""Give each process that starts launches one temporary folder, which is deleted however the process ends.

A shell in its own session deletes the folder when its input closes, which also happens after `kill -9`. If that shell
is killed too, the next process finds the folder's lock free and deletes the folder.
"""

import os
import re
import secrets
import shutil
import string
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

# An agent can read these paths in /proc, so they are random. Together the two names are as long as one of
# `mkdtemp`, since the path of a Unix socket has about a hundred bytes.
_ROOT_LETTERS, _SOCKET_LETTERS = 6, 4
_ROOT_NAME = re.compile(f"[a-z]{{{_ROOT_LETTERS}}}")
_LOCK, _MARKER = ".lock", ".heeded-temporary"
# A sandbox that is still dying may write for a moment, and an agent may have locked its folders.
_DELETE = """
read -r _
for attempt in 1 2 3 4 5; do
    rm -rf -- "$1"/* && rm -rf -- "$1" && exit
    chmod -R u+rwX -- "$1"
    [ "$attempt" = 1 ] || sleep 1
done
"""


@contextmanager
def use_private_temp_folder() -> Iterator[None]:
    """Make `tempfile` use a folder of this process's own, after deleting those that dead processes left."""
    earlier, shared = tempfile.tempdir, Path(tempfile.gettempdir())
    _delete_abandoned(shared)
    root = _make_short_folder(shared, _ROOT_LETTERS)
    with FileLock(root / _LOCK), _start_deleter(root):
        (root / _MARKER).touch()  # Only once the lock is held, or another process could take it for abandoned.
        tempfile.tempdir = str(root)
        try:
            yield
        finally:
            tempfile.tempdir = earlier


@contextmanager
def create_socket_folder() -> Iterator[Path]:
    """Make a temporary folder whose short name leaves room for the path of a Unix socket."""
    folder = _make_short_folder(Path(tempfile.gettempdir()), _SOCKET_LETTERS)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def preserve_folder(folder: Path) -> Path:
    """Move a temporary folder to where it outlives this process, and return its new path."""
    return folder.rename(tempfile.mkdtemp(prefix="heeded-", dir=find_persistent_parent(folder)))


def find_persistent_parent(folder: Path) -> Path:
    """Return the nearest folder above that is still there when this process has ended."""
    return folder.parent.parent if (folder.parent / _MARKER).exists() else folder.parent


def _make_short_folder(parent: Path, letters: int) -> Path:
    while True:
        folder = parent / "".join(secrets.choice(string.ascii_lowercase) for _ in range(letters))
        with suppress(FileExistsError):
            folder.mkdir(mode=0o700)
            return folder


def _start_deleter(root: Path) -> subprocess.Popen[bytes]:
    """Start the shell that deletes `root`. Leaving its `with` block closes its input and waits for it."""
    return subprocess.Popen(
        ["/bin/sh", "-c", _DELETE, "sh", root],
        env={"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()])},
        cwd="/",
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _delete_abandoned(shared: Path) -> None:
    with suppress(PermissionError):  # A shared folder need not be listable.
        for folder in (shared / name for name in os.listdir(shared) if _ROOT_NAME.fullmatch(name)):
            with suppress(OSError):  # Also the `Timeout` of a lock that a live process holds.
                if not folder.is_symlink() and folder.stat().st_uid == os.getuid() and (folder / _MARKER).exists():
                    with FileLock(folder / _LOCK, blocking=False), _start_deleter(folder):
                        pass
