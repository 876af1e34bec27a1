"""Keeping an OTLP request in the spool, so that it survives whatever follows its acknowledgement."""

import gzip
import io
import os
import secrets
import time
import zlib
from contextlib import suppress
from pathlib import Path

from heeded.agents.otlp import Kind, count_records
from heeded.collect import spool
from heeded.evidence.whole_files import replace_durably, sync

MAX_BODY_BYTES = 20 * 2**20
MAX_RECORDS = 100_000
MAX_SPOOL_BYTES = 256 * 2**20
MAX_SPOOL_FILES = 5_000


class Malformed(Exception):
    pass


class TooLarge(Exception):
    pass


class NoRoom(Exception):
    """The sender should try again later."""


def check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise TooLarge(f"A body may hold {MAX_BODY_BYTES // 2**20} MiB, packed or unpacked. Send smaller batches.")


def gunzipped(body: bytes) -> bytes:
    try:
        unpacked = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise Malformed("The body is not a whole gzip stream. Check the Content-Encoding header.") from error
    check_size(len(unpacked))
    return unpacked


def keep(data: Path, kind: Kind, body: bytes, *, protobuf: bool) -> None:
    """Returns only when the request is on disk."""
    try:
        records = count_records(body, kind, protobuf=protobuf) if body else 0
    except ValueError as error:
        raise Malformed(f"The body is {error}. Check the path and the Content-Type header.") from error
    if records > MAX_RECORDS:
        raise TooLarge(f"A request may hold {MAX_RECORDS:,} records. Send smaller batches.")
    if not records:
        return
    name = f"{time.time_ns()}-{secrets.token_hex(4)}.{kind}.{'pb' if protobuf else 'json'}"
    try:
        folder = _made(spool.otlp_folder(data))
        _check_room(folder, len(body))
        replace_durably(folder / name, body)
    except OSError as error:
        raise NoRoom(f"heeded cannot write its spool: {error.strerror}. Check its disk, then retry.") from error


def clear_drafts(data: Path) -> None:
    """A killed server may have left half a request, which it never acknowledged."""
    for draft in spool.otlp_folder(data).glob(".*"):
        draft.unlink(missing_ok=True)


def _made(folder: Path) -> Path:
    if not folder.is_dir():
        _made(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync(folder.parent)
    return folder


def _check_room(folder: Path, size: int) -> None:
    entries = list(os.scandir(folder))
    for entry in entries:
        with suppress(FileNotFoundError):  # A scan has just taken it.
            size += entry.stat().st_size
    if size > MAX_SPOOL_BYTES or len(entries) >= MAX_SPOOL_FILES:
        raise NoRoom("The spool is full. Retry shortly; if this lasts, see why with: heeded scan")
