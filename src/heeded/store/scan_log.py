"""The log of scans. It is separate from the database, so it needs no lock and can record the database's own errors."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from heeded.store.data_folder import SCAN_LOGS, UNCHANGED_SCAN_LOGS
from heeded.util.atomic_writes import open_private
from heeded.util.errors import HeededError

# Scans that found nothing new have a log of their own, so that they never crowd out the others.
_LARGEST_BYTES = 128 * 2**10


class ScanRecord(Struct):
    """The log entry of one scan. An `unfinished` scan was killed, or is still running."""

    started: datetime
    process: int
    status: Literal["done", "unchanged", "failed", "unfinished"] = "unchanged"
    seconds: float | None = None
    sources: int | None = None
    read: int | None = None
    gone: int | None = None
    error: str | None = None


@contextmanager
def log_scan(data: Path) -> Iterator[ScanRecord]:
    """Yield a record for the enclosed scan, and log it with its duration and any error."""
    record, began = ScanRecord(datetime.now(UTC), os.getpid()), time.monotonic()
    try:
        yield record
        record.status = "done" if record.status == "unfinished" else record.status
    except BaseException as error:
        record.status, record.error = "failed", _describe_error(error)
        raise
    finally:
        record.seconds = round(time.monotonic() - began, 3)
        _append(data, record)


def log_scan_start(data: Path, record: ScanRecord) -> None:
    """Log the scan as unfinished, so that an entry remains if the process is killed."""
    record.status = "unfinished"
    _append(data, record)


def list_recent_scans(data: Path) -> list[ScanRecord]:
    """List the logged scans, newest first."""
    found = {}
    for name in (*reversed(SCAN_LOGS), *reversed(UNCHANGED_SCAN_LOGS)):
        with suppress(FileNotFoundError):
            for line in (data / name).read_bytes().split(b"\n"):
                with suppress(ValueError, msgspec.DecodeError):  # A full disk may have cut it short.
                    record = msgspec.json.decode(line, type=ScanRecord)
                    found[record.started.timestamp(), record.process] = record
    return [found[key] for key in sorted(found, reverse=True)]


def _describe_error(error: BaseException) -> str:
    """Describe an error for the log.

    Only heeded's and SQLite's messages are used in full, since others may quote content.
    """
    if isinstance(error, HeededError | sqlite3.Error):
        return str(error)[:300].encode(errors="backslashreplace").decode()
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    return (error.strerror if isinstance(error, OSError) else None) or type(error).__name__


def _append(data: Path, record: ScanRecord) -> None:
    path, older = (data / name for name in (UNCHANGED_SCAN_LOGS if record.status == "unchanged" else SCAN_LOGS))
    with suppress(OSError):  # A report must still print when the disk is full.
        with open(path, "ab", opener=open_private) as log:
            log.write(b"\n" + msgspec.json.encode(record))
        if path.stat().st_size > _LARGEST_BYTES:
            path.replace(older)
