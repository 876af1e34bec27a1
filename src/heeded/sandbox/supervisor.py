"""Supervise one launch from start to end: its input and output, port forwards, resource limits and clean-up."""

import marshal
import os
import re
import selectors
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from threading import Event
from typing import IO

from msgspec import Struct

from heeded.sandbox.backend import LaunchEnding, LaunchLimits, LaunchReceipt, LaunchSpec, SandboxResult
from heeded.sandbox.socket_owner import OwnerCheck, find_owner_check
from heeded.util.errors import HeededError

_MAX_CONNECTIONS = 128


class ConnectionForwarder:
    """Forwards connections from a launch's listening ports to Unix sockets on the host."""

    def __init__(self, is_owner: OwnerCheck | None) -> None:
        """Pass `is_owner` for ports on the host's loopback, through which another user could spend this user's key."""
        self._is_owner = is_owner
        self._open: set[tuple[socket.socket, socket.socket]] = set()
        self._lock = threading.Lock()

    def accept(self, listener: socket.socket, path: Path) -> None:
        with suppress(OSError):
            inner = listener.accept()[0]
            with self._lock:
                if len(self._open) >= _MAX_CONNECTIONS:
                    return inner.close()
                outer = socket.socket(socket.AF_UNIX)
                self._open.add((inner, outer))
            threading.Thread(target=self._serve, args=(inner, outer, path), daemon=True).start()
        return None

    def close(self) -> None:
        with self._lock:
            for pair in self._open:
                _shut_down_sockets(socket.SHUT_RDWR, *pair)

    def _serve(self, inner: socket.socket, outer: socket.socket, path: Path) -> None:
        with inner, outer:
            with suppress(OSError):
                if self._is_owner and not self._is_owner(inner.getpeername(), inner.getsockname()):
                    raise PermissionError
                inner.setblocking(True)
                inner.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                outer.connect(str(path))
                answers = threading.Thread(target=_copy_stream, args=(outer, inner), daemon=True)
                answers.start()
                _copy_stream(inner, outer)
                answers.join()
            with self._lock:
                self._open.remove((inner, outer))


def _copy_stream(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(2**16):
            sink.sendall(data)
    _shut_down_sockets(socket.SHUT_WR, sink)


def _shut_down_sockets(how: int, *ends: socket.socket) -> None:
    for end in ends:
        with suppress(OSError):
            end.shutdown(how)


_RESIDENT = "status", re.compile(rb"^(?:RssAnon|RssShmem|VmSwap):\s+(\d+)", re.MULTILINE)
_PROPORTIONAL = "smaps_rollup", re.compile(rb"^(?:Pss_Anon|Pss_Shmem|SwapPss):\s+(\d+)", re.MULTILINE)
_MAX_EXIT_WAIT_SECONDS = 10


class ResourceMonitor:
    """Measures a sandbox's memory and processes from outside, through the sandbox's own `/proc`.

    Kernel resource limits are not enough: root is exempt from the process limit, and a limit on address space breaks
    Node.js and Bun.
    """

    def __init__(self, folders: Sequence[int]) -> None:
        """Take the file descriptors of `/proc` and then of each folder whose files are held in memory."""
        self._proc, *self._in_memory = folders

    def find_exceeded_limit(self, limits: LaunchLimits) -> LaunchEnding | None:
        processes = self._list_processes()
        if len(processes) > limits.processes:
            return "processes"
        files = sum((disk.f_blocks - disk.f_bfree) * disk.f_frsize for disk in map(os.fstatvfs, self._in_memory))
        room = limits.memory_bytes - files
        resident = {process: self._read_memory_bytes(process, *_RESIDENT) for process in processes}
        if sum(resident.values()) <= room:
            return None
        # Resident size is quick to read, but counts a shared page once for each process that shares it.
        exact = sum(
            self._read_memory_bytes(process, *_PROPORTIONAL) or self._read_memory_bytes(process, *_RESIDENT)
            for process in resident
        )
        return "memory" if exact > room else None

    def wait_until_empty(self) -> None:
        deadline = time.monotonic() + _MAX_EXIT_WAIT_SECONDS
        while self._list_processes() and time.monotonic() < deadline:
            time.sleep(0.001)

    def _list_processes(self) -> list[str]:
        """List the process ids, except for the first process, which is bubblewrap's."""
        return [name for name in os.listdir(self._proc) if name.isdigit() and name != "1"]

    def _read_memory_bytes(self, process: str, file: str, fields: re.Pattern[bytes]) -> int:
        try:
            with open(os.open(f"{process}/{file}", os.O_RDONLY, dir_fd=self._proc), "rb") as stream:
                return 1024 * sum(map(int, fields.findall(stream.read())))
        except OSError:
            return 0


SAMPLE_SECONDS = 0.05
_TICK_SECONDS = 0.01
_START_SECONDS = 30
_LONGEST_SOCKET_PATH = 103


class StarterConfig(Struct, frozen=True, kw_only=True):
    """How a backend runs `starter.py`."""

    python: Sequence[str]
    """A command that ends in a Python interpreter."""
    python_variables: Mapping[str, str] = {}
    variables: Mapping[str, str]
    folder: Path | None = None
    monitored_folders: Sequence[Path] = ()
    """The folders that `ResourceMonitor` reads.

    If there are none, the launch has no namespace and a process group is used instead.
    """
    tasks: int | None = None
    explain: Callable[[str], str]
    """Builds the error message for a start that failed with the given output."""


class _OutputCapture:
    """Captures one output stream up to a size limit, keeping its start and its end."""

    def __init__(self, most: int) -> None:
        self._head_room, self._tail_room = most // 2, most - most // 2
        self._head, self._tail_size, self._size = bytearray(), 0, 0
        self._tail: deque[bytes] = deque()

    def read(self, stream: IO[bytes]) -> bool:
        """Read the next chunk. Return False at the end of the stream."""
        data = os.read(stream.fileno(), 2**16)
        self._size += len(data)
        room = self._head_room - len(self._head)
        self._head += data[:room]
        rest = data[room:]
        if rest:
            self._tail.append(rest)
            self._tail_size += len(rest)
        while self._tail and self._tail_size - len(self._tail[0]) >= self._tail_room:
            self._tail_size -= len(self._tail.popleft())
        return bool(data)

    def drain(self, stream: IO[bytes]) -> None:
        """Read what is left, up to a pipe's capacity: without a namespace, a stray child may write for ever."""
        os.set_blocking(stream.fileno(), False)
        end = self._size + 2**20
        with suppress(BlockingIOError):
            while self._size < end and self.read(stream):
                pass

    def get_output(self) -> bytes:
        return bytes(self._head) + b"".join(self._tail)[max(0, self._tail_size - self._tail_room) :]

    def count_dropped_bytes(self) -> int:
        return max(0, self._size - self._head_room - self._tail_room)


def supervise(start: StarterConfig, spec: LaunchSpec, receipt: LaunchReceipt, stop: Event | None) -> SandboxResult:
    """Start the command, serve its forwards and enforce its limits, then kill whatever it left running."""
    _validate_launch(start, spec)
    is_owner = require_owner_check() if spec.forwards and receipt.network == "host" else None
    with ExitStack() as stack:
        control, inner = map(stack.enter_context, socket.socketpair())
        stdin_file = stack.enter_context(tempfile.TemporaryFile())
        stdin_file.write(spec.stdin)
        stdin_file.seek(0)
        argv = [*start.python, "-I", "-S", "-c", _read_starter_source(), str(inner.fileno())]
        process = subprocess.Popen(
            argv,
            env=start.python_variables,
            cwd=start.folder,
            stdin=stdin_file,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[inner.fileno()],
            start_new_session=True,
        )
        stack.enter_context(process)
        stack.callback(_reap, process, None)
        inner.close()
        descriptors = _perform_handshake(start, spec, control, process)
        for descriptor in descriptors[: len(start.monitored_folders)]:
            stack.callback(os.close, descriptor)
        monitor = ResourceMonitor(descriptors[: len(start.monitored_folders)]) if start.monitored_folders else None
        selector, forwarder = stack.enter_context(selectors.DefaultSelector()), ConnectionForwarder(is_owner)
        stack.callback(forwarder.close)
        for descriptor, forward in zip(descriptors[len(start.monitored_folders) :], spec.forwards, strict=True):
            listener = stack.enter_context(socket.socket(fileno=descriptor))
            listener.setblocking(False)
            selector.register(listener, selectors.EVENT_READ, partial(forwarder.accept, listener, forward.socket))
        captures = {
            stream: _OutputCapture(spec.limits.output_bytes) for stream in (process.stdout, process.stderr) if stream
        }
        for stream, capture in captures.items():
            selector.register(stream, selectors.EVENT_READ, partial(capture.read, stream))
        try:
            started = time.monotonic()
            control.sendall(b"+")
            ending, ended = _wait_for_ending(process, selector, monitor, spec, started, stop or Event())
        finally:
            _reap(process, monitor)
        for stream, capture in captures.items():
            capture.drain(stream)
    stdout, stderr = captures.values()
    status = process.returncode if process.returncode >= 0 else 128 - process.returncode
    return SandboxResult(
        ending=ending,
        status=status if ending == "exited" else None,
        stdout=stdout.get_output(),
        stderr=stderr.get_output(),
        dropped_bytes=stdout.count_dropped_bytes() + stderr.count_dropped_bytes(),
        started=started,
        ended=ended,
        receipt=receipt,
    )


def _validate_launch(start: StarterConfig, spec: LaunchSpec) -> None:
    if not spec.argv or any("\0" in word for word in (*spec.argv, *start.variables, *start.variables.values())):
        raise HeededError("The command is empty, or it or a variable holds a NUL character. Correct it.")
    for forward in spec.forwards:
        if len(bytes(forward.socket)) > _LONGEST_SOCKET_PATH:
            raise HeededError(f"The path {forward.socket} is too long for a Unix socket. Use a shorter one.")
        if not 1024 <= forward.port < 2**16 or [other.port for other in spec.forwards].count(forward.port) > 1:
            raise HeededError(f"A forward cannot use port {forward.port}. Give each its own, from 1024 to 65535.")


def require_owner_check() -> OwnerCheck:
    check = find_owner_check()
    if check:
        return check
    raise HeededError(
        "Without a sandbox, the model's port is open to every user, and this system does not say who connects. "
        "Install lsof, or use the bubblewrap backend."
    )


@cache
def _read_starter_source() -> str:
    return Path(__file__).with_name("starter.py").read_text(encoding="utf-8").split('"""', 2)[2]


def _perform_handshake(
    start: StarterConfig, spec: LaunchSpec, control: socket.socket, process: subprocess.Popen[bytes]
) -> list[int]:
    """Send the command and its environment to the starter, and return the file descriptors that it sends back.

    The variables go through the socket so that no process list shows them and they cannot affect the starter.
    """
    folders, ports = [str(folder) for folder in start.monitored_folders], [forward.port for forward in spec.forwards]
    order = {"argv": list(spec.argv), "variables": dict(start.variables), "tasks": start.tasks, "keeper": not folders}
    data = marshal.dumps({**order, "folders": folders, "ports": ports})
    control.settimeout(_START_SECONDS)
    with suppress(OSError):
        control.sendall(len(data).to_bytes(8) + data)
        ready, handed, _, _ = socket.recv_fds(control, 1, len(folders) + len(ports))
        if ready:
            return handed
    with suppress(subprocess.TimeoutExpired):
        process.wait(1)
    _reap(process, None)
    lines = process.communicate()[1].decode(errors="replace").strip().splitlines()
    raise HeededError(start.explain(lines[-1].rstrip(".") if lines else "it gave no reason"))


def _wait_for_ending(
    process: subprocess.Popen[bytes],
    selector: selectors.BaseSelector,
    monitor: ResourceMonitor | None,
    spec: LaunchSpec,
    started: float,
    stop: Event,
) -> tuple[LaunchEnding, float]:
    deadline, sample, streams = started + spec.limits.seconds, started + SAMPLE_SECONDS, 2
    while True:
        exited, now = process.poll() is not None, time.monotonic()
        if now >= deadline:
            return "timed_out", now
        if exited or stop.is_set():
            return "exited" if exited else "stopped", now
        if monitor and now >= sample:
            sample = now + SAMPLE_SECONDS
            passed = monitor.find_exceeded_limit(spec.limits)
            if passed:
                return passed, now
        # Once both streams are closed, the exit is about to follow.
        for key, _ in selector.select(min(deadline - now, _TICK_SECONDS if streams else 0.001)):
            if key.data() is False:
                selector.unregister(key.fileobj)
                streams -= 1


def _reap(process: subprocess.Popen[bytes], monitor: ResourceMonitor | None) -> None:
    """Kill the process group if its leader is still running, and wait for it.

    If the leader has exited, the group is ended by the starter's watchdog process, or together with its namespace.
    """
    if process.returncode is None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    if monitor:
        monitor.wait_until_empty()
