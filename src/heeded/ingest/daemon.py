"""Find, start and stop the single server of a data folder.

The server holds a lock on its record file for as long as it runs, and the process id in that file is trusted only while
the lock is held. Windows has no `flock`. There, a SQLite lock on the claim file shows that the record is valid, and no
process is signalled.
"""

import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO, NoReturn

import msgspec

from heeded.store.data_folder import (
    SERVER_LOCK,
    SERVER_LOG,
    SERVER_RECORD,
    SERVER_RECORD_DRAFT,
    hold_exclusive,
    is_held_exclusively,
)
from heeded.util.atomic_writes import open_private
from heeded.util.errors import HeededError
from heeded.util.prerequisites import IS_POSIX, require_posix

if IS_POSIX:
    import fcntl

_START_SECONDS = 60
_STOP_SECONDS = 10
_POLL_SECONDS = 0.02


class RunningServer(msgspec.Struct):
    pid: int
    url: str
    started: datetime
    needs_tokens: bool


class _ServerRecord(msgspec.Struct):
    server: RunningServer
    pid_space: str


def find_running_server(data: Path) -> RunningServer | None:
    """Return the data folder's running server, if any. This writes nothing, and the folder need not exist."""
    record = _read_live_record(data)
    return record.server if record else None


def stop_server(data: Path) -> RunningServer | None:
    """Stop the server and return it once it has ended. Return None if none was running."""
    record = _read_live_record(data)
    if record is None:
        return None
    require_posix("Stopping a server other than with Ctrl-C")
    if record.pid_space != _identify_pid_namespace():
        raise HeededError(f"The server of {data} runs on another machine or in a container. Run there: heeded stop")
    # Killing loses nothing: what was acknowledged is on disk, and a scan resumes.
    for request in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.kill(record.server.pid, request)
        for _ in _poll_until_timeout(_STOP_SECONDS):
            if _read_live_record(data) != record:
                return record.server
    raise HeededError(f"Process {record.server.pid} does not end. Check the disk that holds {data}, then try again.")


def start_server(data: Path, options: Sequence[str]) -> RunningServer:
    """Run `heeded serve` with these options, detached from the terminal, and return once it is listening."""
    import subprocess

    require_posix("A server in the background, unlike `heeded serve`,")
    with open(get_log_path(data), "ab", opener=open_private) as log:
        log.truncate(0)
        # -P keeps the project's own modules from being imported in place of heeded's.
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", "heeded", "serve", *options],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    for _ in _poll_until_timeout(_START_SECONDS):
        ended = child.poll() is not None
        server = find_running_server(data)
        if server:
            return server
        if ended:
            message = get_log_path(data).read_text(errors="replace").strip().rpartition("Error: ")[2]
            raise HeededError(message or "The server ended at once. See why with: heeded serve")
    child.kill()
    raise HeededError(f"The server did not start within {_START_SECONDS} s. See why with: heeded serve")


def get_log_path(data: Path) -> Path:
    return data / SERVER_LOG


@contextmanager
def claim_data_folder(data: Path) -> Iterator[None]:
    """Hold the lock that keeps every other server out.

    It is separate from the record's lock, which `find_running_server` takes briefly.
    """

    def refuse() -> NoReturn:
        where = f" at {server.url}" if (server := find_running_server(data)) else ""
        raise HeededError(f"heeded is already serving{where}. Use that server, or run: heeded stop") from None

    if not IS_POSIX:
        with hold_exclusive(data / SERVER_LOCK, refuse):
            (data / SERVER_RECORD).unlink(missing_ok=True)
            yield
        return
    with open(data / SERVER_LOCK, "ab", opener=open_private) as claim:
        try:
            fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            refuse()
        yield


@contextmanager
def announce_server(data: Path, url: str, *, needs_tokens: bool) -> Iterator[RunningServer]:
    """Publish the server's record for the duration of the block. The caller holds the claim.

    The record is written and locked before it is renamed into place.
    """
    server = RunningServer(os.getpid(), url, datetime.now(UTC), needs_tokens)
    with open(data / SERVER_RECORD_DRAFT, "wb", buffering=0, opener=open_private) as draft:
        draft.write(msgspec.json.encode(_ServerRecord(server, _identify_pid_namespace())))
        if IS_POSIX:
            fcntl.flock(draft, fcntl.LOCK_EX)
        else:
            draft.close()  # Windows renames no open file.
        os.replace(data / SERVER_RECORD_DRAFT, data / SERVER_RECORD)
        try:
            yield server
        finally:
            (data / SERVER_RECORD).unlink(missing_ok=True)


def _read_live_record(data: Path) -> _ServerRecord | None:
    with suppress(FileNotFoundError), open(data / SERVER_RECORD, "rb") as file:
        if _is_locked(file) if IS_POSIX else is_held_exclusively(data / SERVER_LOCK):
            try:
                return msgspec.json.decode(file.read(), type=_ServerRecord)
            except msgspec.DecodeError:
                raise HeededError(f"{file.name} is damaged. End the `heeded serve` process yourself.") from None
    return None


def _is_locked(record: BinaryIO) -> bool:
    try:
        fcntl.flock(record, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def _identify_pid_namespace() -> str:
    """Identify this machine and PID namespace, which only Linux reports.

    A lock is visible in containers and across NFS, where the same process id means another process.
    """
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text("ascii").strip() + os.readlink("/proc/self/ns/pid")
    return ""


def _poll_until_timeout(seconds: float) -> Iterator[None]:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        yield
        time.sleep(_POLL_SECONDS)
