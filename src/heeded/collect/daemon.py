"""The one server of a data folder: whether it runs and where, starting it in the background, and stopping it.

The server holds a lock on its record for as long as it lives. A process id is believed only while that lock is held.
Windows has no `flock`. There the claim is a lock of SQLite's and vouches for the record, and no process is signalled.
"""

import os
import signal
import sqlite3
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import BinaryIO, NoReturn

import msgspec

from heeded.evidence.errors import HeededError
from heeded.evidence.prerequisites import IS_POSIX, require_posix

if IS_POSIX:
    import fcntl

_CLAIM, _RECORD, _DRAFT, _LOG = "server.lock", "server.json", "server.draft", "server.log"
FILES = (_CLAIM, _RECORD, _DRAFT, _LOG)
"""What a server leaves in the data folder."""

_START_SECONDS = 60
_STOP_SECONDS = 10
_POLL_SECONDS = 0.02
_private = partial(os.open, mode=0o600)


class Server(msgspec.Struct):
    pid: int
    url: str
    started: datetime
    needs_tokens: bool


class _Record(msgspec.Struct):
    server: Server
    pid_space: str


def running(data: Path) -> Server | None:
    """Writes nothing, and needs no data folder."""
    record = _held_record(data)
    return record.server if record else None


def stop(data: Path) -> Server | None:
    """Returns the server once it has ended, or nothing if none was running."""
    record = _held_record(data)
    if record is None:
        return None
    require_posix("Stopping a server other than with Ctrl-C")
    if record.pid_space != _pid_space():
        raise HeededError(f"The server of {data} runs on another machine or in a container. Run there: heeded stop")
    # Killing loses nothing: what was acknowledged is on disk, and a scan resumes.
    for request in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.kill(record.server.pid, request)
        for _ in _ticks(_STOP_SECONDS):
            if _held_record(data) != record:
                return record.server
    raise HeededError(f"Process {record.server.pid} does not end. Check the disk that holds {data}, then try again.")


def start(data: Path, options: Sequence[str]) -> Server:
    """Runs `heeded serve` with these options, apart from the terminal, and returns once it listens."""
    import subprocess

    require_posix("A server in the background, unlike `heeded serve`,")
    with open(log_file(data), "ab", opener=_private) as log:
        log.truncate(0)
        # -P keeps the project's own modules from being imported in place of heeded's.
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", "heeded", "serve", *options],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    for _ in _ticks(_START_SECONDS):
        ended = child.poll() is not None
        if server := running(data):
            return server
        if ended:
            said = log_file(data).read_text(errors="replace").strip().rpartition("Error: ")[2]
            raise HeededError(said or "The server ended at once. See why with: heeded serve")
    child.kill()
    raise HeededError(f"The server did not start within {_START_SECONDS} s. See why with: heeded serve")


def log_file(data: Path) -> Path:
    return data / _LOG


@contextmanager
def claimed(data: Path) -> Iterator[None]:
    """Keeps every other server out. This is not the record's lock, which `running` takes for a moment."""

    def refuse() -> NoReturn:
        where = f" at {server.url}" if (server := running(data)) else ""
        raise HeededError(f"heeded is already serving{where}. Use that server, or run: heeded stop") from None

    if not IS_POSIX:
        from heeded.store.locks import exclusive

        with exclusive(data / _CLAIM, refuse):
            (data / _RECORD).unlink(missing_ok=True)
            yield
        return
    with open(data / _CLAIM, "ab", opener=_private) as claim:
        try:
            fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            refuse()
        yield


@contextmanager
def announced(data: Path, url: str, *, needs_tokens: bool) -> Iterator[Server]:
    """The caller holds the claim. The record is complete and locked before it gets its name."""
    server = Server(os.getpid(), url, datetime.now(UTC), needs_tokens)
    with open(data / _DRAFT, "wb", buffering=0, opener=_private) as draft:
        draft.write(msgspec.json.encode(_Record(server, _pid_space())))
        if IS_POSIX:
            fcntl.flock(draft, fcntl.LOCK_EX)
        else:
            draft.close()  # Windows renames no open file.
        os.replace(data / _DRAFT, data / _RECORD)
        try:
            yield server
        finally:
            (data / _RECORD).unlink(missing_ok=True)


def _held_record(data: Path) -> _Record | None:
    with suppress(FileNotFoundError), open(data / _RECORD, "rb") as file:
        if _is_locked(file) if IS_POSIX else _is_claimed(data):
            try:
                return msgspec.json.decode(file.read(), type=_Record)
            except msgspec.DecodeError:
                raise HeededError(f"{file.name} is damaged. End the `heeded serve` process yourself.") from None
    return None


def _is_locked(record: BinaryIO) -> bool:
    try:
        fcntl.flock(record, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def _is_claimed(data: Path) -> bool:
    try:
        with closing(sqlite3.connect(f"{(data / _CLAIM).absolute().as_uri()}?mode=ro", uri=True, timeout=0)) as claim:
            claim.execute("PRAGMA schema_version")
    except sqlite3.OperationalError as error:
        return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False


def _pid_space() -> str:
    """A lock reaches into containers and across NFS, where the same id is another process. Only Linux tells."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text("ascii").strip() + os.readlink("/proc/self/ns/pid")
    return ""


def _ticks(seconds: float) -> Iterator[None]:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        yield
        time.sleep(_POLL_SECONDS)
