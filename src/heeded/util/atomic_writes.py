"""Writing files so that each holds either its old content or its new content, never a part.

`replace_atomically` writes one of heeded's own files. `FileTransaction` changes several of the user's files together,
and preserves their links, owners and modes.
"""

import errno
import os
import shutil
import signal
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

from heeded.util.errors import HeededError
from heeded.util.prerequisites import IS_POSIX

PRIVATE_MODE = 0o600
SHARED_MODE = 0o666
"""Readable and writable by everyone, as far as the user's umask allows."""


def replace_atomically(path: Path, data: bytes, mode: int = PRIVATE_MODE, *, durable: bool = False) -> None:
    """Replace a file atomically. Several writers may do so at once, and a power cut may lose the change.

    A `durable` change survives a power cut. Then only one writer may run at a time: the temporary file has a fixed
    name, so that killed processes leave at most one behind.
    """
    draft = path.with_name(format_temp_name(path.name)) if durable else _make_temp_path(path)
    draft.unlink(missing_ok=True)
    try:
        with open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    if durable:
        sync_to_disk(path.parent)


def open_private(path: str, flags: int) -> int:
    """An `opener` for `open`, with which a new file is readable only by its owner."""
    return os.open(path, flags, PRIVATE_MODE)


def format_temp_name(name: str) -> str:
    """Return the name of the temporary file of a durable `replace_atomically`."""
    return f".{name}.new"


def sync_to_disk(path: Path | str) -> None:
    """Flush a file, or a folder's entries, to the disk."""
    if os.name == "nt":
        return  # Windows can sync neither a folder nor a file that is open for reading.
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_files(texts: Mapping[Path, str | None], mode: int = PRIVATE_MODE) -> None:
    """Write all of the files or none. A text of None deletes the file. `mode` applies to new files."""
    with FileTransaction(mode) as drafts:
        for path, text in texts.items():
            drafts.add(path, None if text is None else [text.encode()])
        drafts.commit()


@contextmanager
def defer_signals() -> Iterator[None]:
    """Hold back SIGINT, SIGTERM and SIGHUP until the block has ended."""
    if not IS_POSIX:
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class _PendingWrite(NamedTuple):
    path: Path
    target: Path
    """`path` with its links resolved."""
    stamp: tuple[int, int, int] | None
    """The target's inode, size and modification time when the write was prepared. None if it did not exist."""
    content: Path | bytes | None
    """A file to rename over the target, bytes to write into it, or None to delete it."""


class FileTransaction:
    """A set of changes to files. Nothing changes before `commit`, and a failed commit changes nothing.

    Symbolic links, hard links and owners are preserved. A new file gets `mode`, and so does an existing one unless
    `keep_modes` is set.
    """

    def __init__(self, mode: int = PRIVATE_MODE, *, keep_modes: bool = True) -> None:
        self._mode, self._keep_modes = mode, keep_modes
        self._drafts: list[_PendingWrite] = []
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def add(self, path: Path, parts: Iterable[bytes] | None) -> None:
        """Prepare the file's new content, or its deletion if `parts` is None."""
        with explain_write_errors(path):
            target = Path(os.path.realpath(path))
            stamp = _read_stamp(target)
            if parts is None and stamp is None:
                return
            check_writable(target)
            content: Path | bytes | None = None
            if parts is None:
                check_writable(target.parent)
            elif stamp and not _can_rename_over(target):
                content = b"".join(parts)
            else:
                content = self._write_temp_file(target, parts)
        self._drafts.append(_PendingWrite(path, target, stamp, content))

    def list_overwritten(self) -> list[Path]:
        """List the files whose content `commit` would destroy. An empty or identical file loses nothing."""
        return [draft.path for draft in self._drafts if _loses_content(draft)]

    @defer_signals()
    def commit(self) -> None:
        """Apply the changes.

        Those that need disk space come first, so that nothing has been renamed yet if the disk is full.
        """
        for draft in self._drafts:
            if _read_stamp(draft.target) != draft.stamp:
                raise build_concurrent_change_error(draft.path)
        self._overwrite([draft for draft in self._drafts if isinstance(draft.content, bytes)])
        for draft in self._drafts:
            with explain_write_errors(draft.path):
                if isinstance(draft.content, Path):
                    self._rename(draft, draft.content)
                elif draft.content is None:
                    draft.target.unlink(missing_ok=True)
        self._cleanup.pop_all()

    def _write_temp_file(self, target: Path, parts: Iterable[bytes]) -> Path:
        for folder in reversed(list_missing_folders(target)):
            folder.mkdir(mode=0o700 if self._mode == PRIVATE_MODE else 0o777, exist_ok=True)
            self._cleanup.callback(remove_if_empty, folder)
        draft, old = _make_temp_path(target), target.stat() if target.exists() else None
        self._cleanup.callback(draft.unlink, missing_ok=True)
        with open(draft, "xb", opener=partial(os.open, mode=self._mode)) as file:
            if old and IS_POSIX:
                with suppress(OSError):  # The group may be one that the user has left, or that a container lacks.
                    os.chown(draft, old.st_uid, old.st_gid)
            if old and self._keep_modes:
                shutil.copystat(target, draft)  # This also copies the access control list.
                os.utime(draft)
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        return draft

    def _rename(self, draft: _PendingWrite, file: Path) -> None:
        try:
            os.replace(file, draft.target)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            # The target is itself a mount point, as in a container.
            self._overwrite([draft._replace(content=file.read_bytes())])
            file.unlink()

    def _overwrite(self, drafts: list[_PendingWrite]) -> None:
        """Write into the files in place.

        Each grows first and shrinks last, so that there is always room to restore its old bytes.
        """
        contents = [(draft, draft.content) for draft in drafts if isinstance(draft.content, bytes)]
        with ExitStack() as undo:
            for draft, content in contents:
                with explain_write_errors(draft.path):
                    old = draft.target.read_bytes()
                    undo.callback(_restore, draft.target, old)
                    if not self._keep_modes:
                        with suppress(PermissionError):
                            draft.target.chmod(self._mode)
                    _write_at(draft.target, len(old), content[len(old) :])
                    _write_at(draft.target, 0, content[: len(old)])
            undo.pop_all()
        for draft, content in contents:
            os.truncate(draft.target, len(content))
            sync_to_disk(draft.target)


def build_concurrent_change_error(path: Path) -> HeededError:
    return HeededError(f"{path} changed meanwhile, and was left untouched. Run the command again.")


def find_read_only(path: Path) -> Path | None:
    """Return the real path, or its nearest existing parent, if that is read-only."""
    target = Path(os.path.realpath(path))
    nearest = next(place for place in (target, *target.parents) if os.path.exists(place))
    return None if os.access(nearest, os.W_OK) else nearest


def check_writable(path: Path) -> None:
    """Raise a `HeededError` if the path, or its nearest existing parent, is read-only."""
    if nearest := find_read_only(path):
        raise HeededError(f"{nearest} is read-only, so nothing was changed. Make it writable, then try again.")


def list_missing_folders(path: Path) -> list[Path]:
    """List the folders that writing `path` would create, innermost first."""
    return [folder for folder in Path(os.path.realpath(path)).parents if not folder.exists()]


def remove_if_empty(*folders: Path) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def _read_stamp(target: Path) -> tuple[int, int, int] | None:
    try:
        found = target.stat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(found.st_mode):
        raise HeededError(f"{target} is not a plain file, so nothing was changed. Name a file, or move this away.")
    return found.st_ino, found.st_size, found.st_mtime_ns


def _can_rename_over(target: Path) -> bool:
    """Return whether a rename can replace the file.

    A rename breaks hard links, needs a writable folder, and makes the writer the owner.
    """
    found = target.stat()
    keeps_owner = not IS_POSIX or os.geteuid() in (0, found.st_uid)
    return found.st_nlink == 1 and keeps_owner and os.access(target.parent, os.W_OK)


def _loses_content(draft: _PendingWrite) -> bool:
    from filecmp import cmp

    if not draft.stamp or not draft.target.stat().st_size:
        return False
    if isinstance(draft.content, Path):
        return not cmp(draft.content, draft.target, shallow=False)
    return draft.target.read_bytes() != draft.content


def _write_at(target: Path, offset: int, data: bytes) -> None:
    with open(target, "r+b") as file:
        file.seek(offset)
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _restore(target: Path, old: bytes) -> None:
    """Write back the old bytes up to the last one that changed, since a write beyond that may fail again."""
    os.truncate(target, len(old))
    now = target.read_bytes()
    end = next((end for end in range(len(old), 0, -1) if now[end - 1] != old[end - 1]), 0)
    _write_at(target, 0, old[:end])


@contextmanager
def explain_write_errors(path: Path) -> Iterator[None]:
    """Turn a failure to write `path` into an error with a next step."""
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        step = "Free some space" if is_full else "Check the path and its permissions"
        raise HeededError(f"Cannot write {path}: {error.strerror}. It is unchanged. {step}, then try again.") from error


def remove_abandoned_drafts(path: Path) -> None:
    """Remove the temporary files that a killed process left beside `path`."""
    for draft in path.parent.glob(".heeded-" + "[0-9a-f]" * 16):
        draft.unlink(missing_ok=True)


def _make_temp_path(path: Path) -> Path:
    return path.with_name(f".heeded-{os.urandom(8).hex()}")
