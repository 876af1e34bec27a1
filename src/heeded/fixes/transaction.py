"""Apply changes to files, all or none.

The changes are first written to a file in the data folder, which is deleted once the last is made. If one fails, those
before it are taken back. If the process is killed, the next command that edits files takes them back.
"""

import hashlib
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec

from heeded.agents.settings_files import MAX_BYTES
from heeded.store.data_folder import FIX_JOURNAL, FIX_LOCK, PENDING_FIX, hold_exclusive
from heeded.util.atomic_writes import (
    FileTransaction,
    build_concurrent_change_error,
    defer_signals,
    explain_write_errors,
    list_missing_folders,
    remove_abandoned_drafts,
    remove_if_empty,
    replace_atomically,
    sync_to_disk,
    write_files,
)
from heeded.util.bounded_reads import read_bytes
from heeded.util.errors import HeededError
from heeded.util.file_changes import (
    FileChange,
    FolderChange,
    LinkChange,
    ModeChange,
    PathMove,
    TextChange,
    exists_exactly,
)


def encode_record(record: object) -> bytes:
    """Encode a record that holds paths, which need not be UTF-8."""
    return msgspec.msgpack.encode(record, enc_hook=os.fsencode)


def decode_record(data: bytes, kind: Any) -> Any:
    return msgspec.msgpack.decode(data, type=kind, dec_hook=lambda _, name: Path(os.fsdecode(name)))


@contextmanager
def lock_edits(data: Path) -> Iterator[None]:
    """Wait until no other heeded is editing files."""
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    with hold_exclusive(data / FIX_LOCK, lambda: None):
        yield


def recover_interrupted(data: Path) -> str | None:
    """Take back the changes of a process that was killed halfway. Return a notice if there were any."""
    if not (data / PENDING_FIX).exists():
        return None
    with lock_edits(data):
        try:
            journal, changes = decode_record((data / PENDING_FIX).read_bytes(), tuple[bytes, list[FileChange]])
        except FileNotFoundError:  # The process that held the lock has finished.
            return None
        except msgspec.DecodeError:
            raise HeededError(
                f"{data / PENDING_FIX} is damaged. Check your agents' settings, then delete it."
            ) from None
        if journal != _digest_journal(data):  # The journal is written last, so every change was made.
            _clear_pending(data)
            return None
        kept = _roll_back(changes, data)
    notice = "An earlier change was cut short, and has been taken back."
    return f"{notice} Left as it is, because it has been edited since: {', '.join(map(str, kept))}" if kept else notice


def add_missing_folders(changes: Sequence[FileChange]) -> list[FileChange]:
    """Return the changes after those that create the folders they need, so that these can be taken back too."""
    folders: dict[Path, FolderChange] = {}
    made = {change.path for change in changes if isinstance(change, FolderChange) and change.creates}
    made |= {change.target for change in changes if isinstance(change, PathMove)}
    for change in changes:
        is_new_file = isinstance(change, TextChange) and change.before is None and change.after is not None
        if is_new_file or isinstance(change, PathMove) or (isinstance(change, LinkChange) and change.creates):
            for folder in list_missing_folders(change.target if isinstance(change, PathMove) else change.path):
                if made.isdisjoint((folder, *folder.parents)):
                    folders.setdefault(folder, FolderChange(folder, 0o700 if is_new_file else None))
    return [*(folders[folder] for folder in sorted(folders)), *changes]


def commit_changes(
    changes: Sequence[FileChange], data: Path, save_journal: Callable[[], object] = lambda: None
) -> None:
    """Make the changes in order, and then call `save_journal`, whose failure takes them back.

    The caller holds the lock.
    """
    if (data / PENDING_FIX).exists():
        raise HeededError("An earlier change was cut short, so nothing was changed. To take it back, run: heeded fix")
    with defer_signals():
        with explain_write_errors(changes[-1].path if changes else data):
            replace_atomically(data / PENDING_FIX, encode_record((_digest_journal(data), changes)), durable=True)
        try:
            for is_text, run in groupby(changes, lambda change: isinstance(change, TextChange)):
                if is_text:
                    _write_texts([change for change in run if isinstance(change, TextChange)])
                else:
                    for change in run:
                        _apply(change)
            save_journal()
        except BaseException:
            _roll_back(changes, data)
            raise
        _clear_pending(data)


def _digest_journal(data: Path) -> bytes:
    return hashlib.sha256(_read_content(data / FIX_JOURNAL) or b"").digest()


def _clear_pending(data: Path) -> None:
    (data / PENDING_FIX).unlink()
    sync_to_disk(data)


def _write_texts(changes: list[TextChange]) -> None:
    """Write several files together, so that a full disk is met before any of them is replaced."""
    first = {change.path: change for change in reversed(changes)}
    with FileTransaction() as drafts:
        for path, after in {change.path: change.after for change in changes}.items():
            drafts.add(path, None if after is None else [after.encode()])
            if _read_content(path) != _encode(first[path].before):
                raise build_concurrent_change_error(path)
        drafts.commit()


def _apply(change: FileChange) -> None:
    if not isinstance(change, FolderChange) and not _is_ready(change):
        raise build_concurrent_change_error(change.path)
    with explain_write_errors(change.path):
        match change:
            case TextChange():
                write_files({change.path: change.after})
            case ModeChange():
                change.path.chmod(change.after)
            case PathMove():
                change.path.rename(change.target)
            case LinkChange():
                change.path.symlink_to(change.target) if change.creates else change.path.unlink()
            case FolderChange(creates=False):
                remove_if_empty(change.path)
            case FolderChange() if not os.path.lexists(change.path):
                change.path.mkdir()
                if change.mode is not None:
                    change.path.chmod(change.mode)


def _is_ready(change: FileChange) -> bool:
    """Return whether the disk is as the change expects to find it."""
    match change:
        case TextChange():
            return _read_content(change.path) == _encode(change.before)
        case ModeChange():
            return change.path.exists() and stat.S_IMODE(change.path.stat().st_mode) == change.before
        case PathMove():
            return exists_exactly(change.path) and not exists_exactly(change.target)
        case LinkChange(creates=False):
            return change.path.is_symlink() and change.path.readlink() == change.target
    return os.path.lexists(change.path) != change.creates


def _roll_back(changes: Sequence[FileChange], data: Path) -> list[Path]:
    """Take back those changes that were made. Return the files that someone else has edited, which are left alone."""
    kept = []
    for change in reversed(changes):
        if isinstance(change, TextChange):
            remove_abandoned_drafts(change.path)
            if _is_torn(change):
                write_files({change.path: change.before})
            elif not _is_ready(change) and not _is_ready(change.reverse()):
                kept.append(change.path)
        if _is_ready(change.reverse()):
            _apply(change.reverse())
    _clear_pending(data)
    return kept


def _is_torn(change: TextChange) -> bool:
    """Return whether a file is a mix of both texts, as one with hard links is while it is being overwritten."""
    now, old, new = _read_content(change.path), _encode(change.before), _encode(change.after)
    if now is None or old is None or new is None or now in (old, new) or len(now) < len(old):
        return False
    return all(byte in old[at : at + 1] + new[at : at + 1] for at, byte in enumerate(now))


def _read_content(path: Path) -> bytes | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        return read_bytes(path, MAX_BYTES)
    return None


def _encode(text: str | None) -> bytes | None:
    return None if text is None else text.encode()
