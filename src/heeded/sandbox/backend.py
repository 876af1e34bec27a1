"""The protocol that every backend implements, with the specification, the result and the logged receipt of a launch."""

import hashlib
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from threading import Event
from typing import Literal, Protocol

import msgspec
from msgspec import Struct

from heeded.store.data_folder import LAUNCH_LOGS
from heeded.util.atomic_writes import open_private

HOME = Path("/home/user")
WORKSPACE = Path("/workspace")
"""`HOME` and `WORKSPACE` are neutral paths, which reveal nothing about the user, the study or the arm."""
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"

LaunchEnding = Literal["exited", "timed_out", "stopped", "memory", "processes"]
"""How a launch ended. The last two values name the limit that was exceeded."""
LimitEnforcement = Literal["kernel", "sampled", "none"]


class SandboxMount(Struct, frozen=True):
    """A host path, `source`, that appears at `target` inside the sandbox.

    An `overlay` accepts writes and discards them. Where overlays are unavailable it becomes `read`, and the receipt
    shows that.
    """

    source: Path
    target: Path
    mode: Literal["read", "write", "overlay"] = "read"


class PortForward(Struct, frozen=True):
    """A loopback port inside the sandbox that is forwarded to a Unix socket on the host."""

    port: int
    socket: Path


class LaunchLimits(Struct, frozen=True, kw_only=True):
    """The limits on a launch's time, memory, processes and captured output."""

    seconds: float = 600
    memory_bytes: int = 4 * 2**30
    processes: int = 512
    output_bytes: int = 16 * 2**20
    """The limit for each output stream. The start and the end of a longer stream are kept."""


class PinnedExecutable(Struct, frozen=True, kw_only=True):
    """A program, identified by its real path and its digest."""

    name: str
    found: Path
    """The file that was found on `PATH`, which may be a shim."""
    path: Path
    digest: str
    """The digest of the file, or of its npm package with the installed dependencies."""
    root: Path
    """What must be mounted: the file itself, or the enclosing folder of packages that it needs."""
    version: str | None = None


class LaunchSpec(Struct, frozen=True, kw_only=True):
    """A command to run, with everything that it may access."""

    argv: Sequence[str]
    home: SandboxMount
    workspace: SandboxMount
    variables: Mapping[str, str] = {}
    """The whole environment; nothing is inherited. `HOME`, `PATH`, `TMPDIR`, `SHELL` and the locale have defaults."""
    stdin: bytes = b""
    programs: Sequence[PinnedExecutable] = ()
    """Each is mounted, and comes first on `PATH` under its name."""
    mounts: Sequence[SandboxMount] = ()
    links: Mapping[Path, str] = {}
    """The host's symbolic links to recreate, by path. They point to things that are mounted at their host paths."""
    hidden: Sequence[Path] = ()
    """Host paths to hide inside every mount. A mount of something below one of them is still visible."""
    forwards: Sequence[PortForward] = ()
    limits: LaunchLimits = LaunchLimits()
    as_root: bool = False
    """Whether the user and their files appear as root's inside. That gives no right outside."""
    network: Literal["none", "host"] = "none"
    """`host` is for a task's set-up step. It opens the host's whole network, loopback included."""


class LaunchReceipt(Struct, frozen=True, kw_only=True):
    """A record of what a launch was given. Arguments, input and variable values may be secret, so they are left out."""

    backend: str
    backend_version: str | None
    isolated: bool
    time: datetime
    mounts: list[SandboxMount]
    hidden: list[Path]
    variables: list[str]
    network: Literal["none", "host"]
    forwards: list[PortForward]
    programs: list[PinnedExecutable]
    argv_digest: str
    stdin_digest: str
    limits: LaunchLimits
    memory_bound: LimitEnforcement
    process_bound: LimitEnforcement


class SandboxResult(Struct, frozen=True, kw_only=True):
    """The outcome of a launch: how it ended, its captured output and its receipt."""

    ending: LaunchEnding
    status: int | None
    """The exit status, or None if the command did not exit by itself. A fatal signal gives 128 plus its number."""
    stdout: bytes
    stderr: bytes
    dropped_bytes: int
    started: float
    ended: float
    """`started` and `ended` come from `time.monotonic`. An exit seen at or after the deadline counts as a timeout."""
    receipt: LaunchReceipt

    @property
    def timed_out(self) -> bool:
        return self.ending == "timed_out"


def describe_ending(ending: LaunchEnding, status: int | None) -> str:
    """Describe how a launch ended, as the rest of a sentence that starts with the program's name."""
    if ending == "exited":
        return f"exited with status {status}"
    return {"timed_out": "ran out of time", "stopped": "was stopped"}.get(ending, f"passed the limit on {ending}")


class SandboxBackend(Protocol):
    """Runs commands, with or without isolation. An instance is safe to share between threads."""

    name: str
    isolated: bool

    def locate_mount(self, mount: SandboxMount) -> Path:
        """Return the path at which the command will find `mount`."""

    def find_free_port(self) -> int:
        """Return a port that a forward can use."""

    def run(self, spec: LaunchSpec, stop: Event | None = None) -> SandboxResult:
        """Run the command, and return once it and its children have ended.

        Another thread may set `stop` to end it early.
        """


class SandboxBackendClass(Protocol):
    """What a backend's class offers before it is opened."""

    name: str
    isolated: bool

    def open(self, variables: Mapping[str, str], data: Path) -> SandboxBackend:
        """Return the backend, or raise a `HeededError` that says how to make it available here. It is a class method.

        `variables` is heeded's own environment. Receipts are logged in `data`, which a launch must not see.
        """


_MAX_LOG_BYTES = 4 * 2**20
_LOG_LOCK = threading.Lock()


def build_variables(spec: LaunchSpec, home: Path, programs: Path, **defaults: str) -> dict[str, str]:
    """Build a launch's whole environment. The folder `programs` comes first on `PATH`."""
    return {
        "HOME": str(home),
        "LANG": "C.UTF-8",
        "SHELL": "/bin/bash",
        **defaults,
        **spec.variables,
        "PATH": f"{programs}:{spec.variables.get('PATH', SYSTEM_PATH)}",
    }


def build_receipt(
    backend: SandboxBackend,
    spec: LaunchSpec,
    variables: Iterable[str],
    *,
    mounts: list[SandboxMount],
    version: str | None = None,
    hidden: Iterable[Path] = (),
    process_bound: LimitEnforcement = "none",
) -> LaunchReceipt:
    return LaunchReceipt(
        backend=backend.name,
        backend_version=version,
        isolated=backend.isolated,
        time=datetime.now(UTC),
        mounts=mounts,
        hidden=list(hidden),
        variables=sorted(variables),
        network=spec.network if backend.isolated else "host",
        forwards=list(spec.forwards),
        programs=list(spec.programs),
        argv_digest=hashlib.sha256(b"\0".join(map(os.fsencode, spec.argv))).hexdigest(),
        stdin_digest=hashlib.sha256(spec.stdin).hexdigest(),
        limits=spec.limits,
        memory_bound="sampled" if backend.isolated else "none",
        process_bound=process_bound,
    )


def encode_receipt(receipt: msgspec.Struct) -> bytes:
    """Encode a receipt, or a record that contains one, as JSON. The default encoder cannot handle its paths."""
    return msgspec.json.encode(receipt, enc_hook=lambda path: os.fsencode(path).decode(errors="backslashreplace"))


def log_receipt(receipt: LaunchReceipt, data: Path | None) -> None:
    """Append a receipt to the log in the data folder, if there is one, and rotate the log when it is too large."""
    if data is None:
        return
    log, older = (data / name for name in LAUNCH_LOGS)
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _LOG_LOCK, open(log, "ab", buffering=0, opener=open_private) as stream:
        stream.write(encode_receipt(receipt) + b"\n")
        if stream.tell() > _MAX_LOG_BYTES and log.exists():
            log.replace(older)
