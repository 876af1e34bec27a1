"""Reading files and streams with a limit on their size. docs/reference/limits.md lists the limits."""

import io
import os
import re
import stat
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import IO

from heeded.util.errors import HeededError, SizeLimitError
from heeded.util.walking import walk_folders

MAX_FOLDER_FILES = 200_000
MAX_FOLDER_BYTES = 16 * 2**30
MAX_FOLDER_DEPTH = 100
MAX_KEY_PARTS = 50

_CHUNK_BYTES = 2**20
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:\\.|[^"\\\n])*+"|'[^'\n]*+')[ \t]*+\."""


class NotRegularFileError(SizeLimitError):
    """The path is not a regular file. A pipe or a device may never end, and opening one may block."""


def format_size(size: int) -> str:
    """Format a size of at least 1 KiB in whole GiB, MiB or KiB, rounding down."""
    return next(f"{size >> shift} {unit}" for shift, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")) if size >> shift)


def build_size_error(max_bytes: int, path: object = None) -> SizeLimitError:
    return SizeLimitError(f"it is larger than {format_size(max_bytes)}, which is the limit", path)


def check_file(path: Path | str, max_bytes: int | None = None) -> int:
    """Return a file's size. Raise `SizeLimitError` if it is not a regular file or is over the limit."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise NotRegularFileError("it is not a plain file", path)
    if max_bytes is not None and status.st_size > max_bytes:
        raise build_size_error(max_bytes, path)
    return status.st_size


def check_folder(top: Path, excluded: Collection[str] = (), *, follow_links: bool = True) -> None:
    """Raise `SizeLimitError` if a folder is not safe to copy.

    An unchecked copy would follow a loop of links, read a device forever, or expand a sparse file.
    """
    files = size = 0
    for folder in walk_folders(top, skip=excluded, follow_links=follow_links, strict=True):
        for entry in folder.entries:
            files += 1
            if not entry.is_symlink() or (follow_links and os.path.exists(entry)):
                if not entry.is_dir():
                    size += check_file(entry.path)
                elif folder.is_loop(entry):
                    raise SizeLimitError("it is a link back to a folder that holds it", entry.path)
                elif folder.depth >= MAX_FOLDER_DEPTH:
                    raise SizeLimitError(f"its folders nest over {MAX_FOLDER_DEPTH} deep, which is the limit", top)
            check_folder_totals(top, files, size)


def check_folder_totals(top: Path, files: int, size: int) -> None:
    if files > MAX_FOLDER_FILES or size > MAX_FOLDER_BYTES:
        past = f"{MAX_FOLDER_FILES:,} files" if files > MAX_FOLDER_FILES else format_size(MAX_FOLDER_BYTES)
        raise SizeLimitError(f"it holds over {past}, which is the limit", top)


def join_chunks(parts: Iterable[bytes], max_bytes: int) -> bytes:
    """Join chunks of bytes, and raise `SizeLimitError` as soon as they exceed the limit."""
    whole = io.BytesIO()
    for part in parts:
        if whole.tell() + len(part) > max_bytes:
            raise build_size_error(max_bytes)
        whole.write(part)
    return whole.getvalue()


def read_stream(stream: IO[bytes], max_bytes: int) -> bytes:
    """Read a stream to its end, within the limit.

    It reads in chunks, because one large read reserves its whole size first.
    """
    return join_chunks(iter(lambda: stream.read(_CHUNK_BYTES), b""), max_bytes)


def read_bytes(path: Path | str, max_bytes: int) -> bytes:
    check_file(path, max_bytes)
    with open(path, "rb") as file:
        return read_stream(file, max_bytes)


def read_text_prefix(path: Path, max_chars: int, encoding: str = "utf-8-sig", errors: str = "replace") -> str:
    """Read the first `max_chars` characters of a file, for text that is still useful when truncated."""
    check_file(path)
    with open(path, encoding=encoding, errors=errors) as file:
        return file.read(max_chars)


def decode_text(data: bytes, errors: str = "strict") -> str:
    """Decode UTF-8, dropping a byte order mark and converting line ends to LF."""
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", errors).read()


def check_toml_key_depth(text: str) -> str:
    """Return the text unchanged, or raise `ValueError` if a dotted key has too many parts.

    The memory that tomllib needs for a dotted key grows with the square of the number of parts.
    """
    if re.search(rf"(?m)(?:^|[\[{{,])(?:{_KEY_PART}){{{MAX_KEY_PARTS}}}", text):
        raise ValueError(f"a key has over {MAX_KEY_PARTS} parts, which is the limit")
    return text


def read_user_file(path: Path, max_bytes: int) -> bytes:
    """Read a file that the user named. Every failure is a `HeededError` whose message ends with the next step."""
    try:
        return read_bytes(path, max_bytes)
    except NotRegularFileError:
        raise HeededError(f"{path} is not a plain file. Put one in its place.") from None
    except SizeLimitError:
        raise HeededError(f"{path} is larger than {format_size(max_bytes)}, which is the limit. Shorten it.") from None
    except OSError as error:
        raise HeededError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def read_text(path: Path, max_bytes: int) -> str:
    """Read a file that the user named as UTF-8 text. Every failure is a `HeededError`."""
    try:
        return decode_text(read_user_file(path, max_bytes))
    except UnicodeDecodeError:
        raise HeededError(f"{path} is not UTF-8. Save it as UTF-8.") from None


def hash_file(path: Path | str, max_bytes: int | None = MAX_FOLDER_BYTES) -> str:
    """Return a file's SHA-256 digest in hexadecimal."""
    import hashlib

    check_file(path, max_bytes)
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
