"""Writing a file so that a reader finds the old content or the new, and never a part."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path

PRIVATE = 0o600
SHARED = 0o666
"""As far as the user's umask allows."""


def replace_whole(path: Path, parts: Iterable[bytes], mode: int = PRIVATE) -> None:
    """Each writer has a draft of its own, so several may write at once. A power cut may lose the change."""
    _replace(path, path.with_name(f".heeded-{os.urandom(8).hex()}"), parts, mode, durable=False)


def replace_durably(path: Path, data: bytes, mode: int = PRIVATE) -> None:
    """Outlasts a power cut. For one writer at a time: the draft has one name, so kills leave at most one behind."""
    draft = path.with_name(draft_name(path.name))
    draft.unlink(missing_ok=True)
    _replace(path, draft, [data], mode, durable=True)
    sync(path.parent)


def draft_name(name: str) -> str:
    return f".{name}.new"


def sync(path: Path | str) -> None:
    """Puts a file, or the names in a folder, on the disk."""
    if os.name == "nt":
        return  # Windows can sync neither a folder nor a file that is open for reading.
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _replace(path: Path, draft: Path, parts: Iterable[bytes], mode: int, *, durable: bool) -> None:
    try:
        with open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
            file.writelines(parts)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
