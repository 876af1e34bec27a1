"""Test sandbox isolation and report the result, for `heeded sandbox check`.

Canaries (files, sockets, a process and so on) are created on the host. Then `isolation_check_inside.py` runs in the
sandbox and tries to reach each of them.
"""

import ctypes
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from heeded.document import Document, TextSpan
from heeded.sandbox import filesystem
from heeded.sandbox.backend import (
    HOME,
    WORKSPACE,
    LaunchLimits,
    LaunchReceipt,
    LaunchSpec,
    PortForward,
    SandboxBackend,
    SandboxMount,
    SandboxResult,
)
from heeded.sandbox.backends import NOT_ISOLATED
from heeded.sandbox.supervisor import SAMPLE_SECONDS
from heeded.sandbox.temp_folders import create_socket_folder
from heeded.store.database import find_data_folder
from heeded.util.errors import HeededError

_NEW_SEGMENT = 0o3600  # IPC_CREAT, IPC_EXCL, and for the owner alone.


class HostCanaries(ExitStack):
    """Creates things on the host that a sandbox must fail to reach, and removes them on exit."""

    def __init__(self) -> None:
        super().__init__()
        self.token = secrets.token_hex(16)

    def create_folder(self) -> Path:
        return self.enter_context(create_socket_folder())

    def create_files(self, *folders: Path | str) -> list[str]:
        """Create a canary file in each folder that is writable, and return the paths."""
        paths = []
        for folder in folders:
            with suppress(OSError):
                file = self.enter_context(tempfile.NamedTemporaryFile("w", dir=folder, prefix=".heeded-canary-"))  # noqa: SIM115
                file.write(self.token)
                file.flush()
                paths.append(file.name)
        return paths

    def set_variable(self) -> str:
        name = f"HEEDED_CANARY_{self.token}"
        os.environ[name] = self.token
        self.callback(os.environ.pop, name)
        return name

    def start_process(self) -> None:
        argv = [sys.executable, "-I", "-S", "-c", "import os; os.read(0, 1)", self.token]
        self.enter_context(subprocess.Popen(argv, stdin=subprocess.PIPE, env={}))

    def create_shared_memory(self) -> int | None:
        """Create a System V shared memory segment and return its key, or None if that fails."""
        libc, key = ctypes.CDLL(None), 2**30 + secrets.randbelow(2**30)
        segment = libc.shmget(key, ctypes.c_size_t(1), _NEW_SEGMENT)
        if segment < 0:
            return None
        self.callback(libc.shmctl, segment, 0, None)
        return key

    def open_listener(self, family: socket.AddressFamily, address: Any) -> socket.socket:
        listener = self.enter_context(socket.socket(family))
        listener.bind(address)
        listener.listen()
        return listener

    def start_responder(self, path: Path) -> None:
        """Listen on a Unix socket, and send one byte to the first client."""
        listener = self.open_listener(socket.AF_UNIX, str(path))
        self.callback(listener.shutdown, socket.SHUT_RDWR)

        def answer() -> None:
            with suppress(OSError), listener.accept()[0] as connection:
                connection.sendall(b"+")

        threading.Thread(target=answer, daemon=True).start()


ISOLATION_CLAIMS = {
    "home": "Your home is hidden.",
    "data": "heeded's data folder is hidden.",
    "hidden": "A hidden folder stays hidden inside a mounted one.",
    "temporary": "The temporary and runtime folders are private.",
    "variables": "Your environment's variables stay outside.",
    "system": "The system is mounted read-only.",
    "read_only": "A read-only mount cannot be changed.",
    "privileges": "There are no capabilities, and the kernel's settings are read-only.",
    "processes": "The host's processes are hidden.",
    "ipc": "The host's shared memory is hidden.",
    "sockets": "The host's Unix sockets are out of reach.",
    "network": "The host's network is out of reach.",
    "forward": "A declared forward answers.",
    "reaping": "A timeout ends every process, also one that detached.",
    "memory_limit": "Passing the memory limit ends the launch.",
    "process_limit": "Passing the process limit ends the launch.",
    "output_limit": "Captured output is bounded.",
}
# Each program exceeds its limit only slightly and exits by itself, so that a missing limit does no harm.
_EXCEED_LIMIT_CODE = "import os, time\n{}\ntime.sleep(1)"
_EXCEED_MEMORY_CODE = _EXCEED_LIMIT_CODE.format("held = b'x' * (64 << 20)")
_EXCEED_PROCESSES_CODE = _EXCEED_LIMIT_CODE.format("for _ in range(3): os.fork()")
_DETACH_CODE = """
import fcntl, os, time
if os.fork() == 0:
    os.setsid()
    fcntl.flock(lock := open("lock"), fcntl.LOCK_EX)
    print("locked", flush=True)
while os.path.exists("lock"):
    time.sleep(0.05)
"""


class IsolationCheck(Struct, frozen=True):
    """One claim about isolation, and whether it holds."""

    name: str
    claim: str
    holds: bool | None
    """None if the claim could not be tested, because its canary could not be created."""


class IsolationReport(Struct, frozen=True):
    """The result of every isolation check. `sound` is true only if all of them hold."""

    sound: bool
    walls: list[IsolationCheck]
    """The checks. The JSON output has them under this name."""
    receipt: LaunchReceipt


def check_isolation(backend: SandboxBackend, variables: Mapping[str, str]) -> IsolationReport:
    """Test each isolation claim by running small programs in `backend`."""
    if sys.platform != "linux":
        raise HeededError("Only Linux has a sandbox whose isolation can be tested. Run this on a Linux machine.")
    with HostCanaries() as canaries:
        launches = _IsolationTester(backend, canaries)
        holds, receipt = launches.check_canaries(variables)
        holds["reaping"] = launches.check_reaping()
        holds["memory_limit"] = (
            launches.run(_EXCEED_MEMORY_CODE, LaunchLimits(memory_bytes=32 << 20)).ending == "memory"
        )
        holds["process_limit"] = launches.run(_EXCEED_PROCESSES_CODE, LaunchLimits(processes=4)).ending == "processes"
        holds["output_limit"] = len(launches.run("print('x' * 2**20)", LaunchLimits(output_bytes=1000)).stdout) == 1000
    checks = [IsolationCheck(name, claim, holds[name]) for name, claim in ISOLATION_CLAIMS.items()]
    return IsolationReport(all(check.holds for check in checks), checks, receipt)


class _IsolationTester:
    """Runs small Python programs in the backend, each of which tests one or more claims."""

    def __init__(self, backend: SandboxBackend, canaries: HostCanaries) -> None:
        self._backend, self._canaries = backend, canaries
        self._spec = LaunchSpec(
            argv=[
                str(filesystem.build_python_mounts()[0] if backend.isolated else filesystem.find_base_python()),
                "-I",
                "-S",
                "-c",
            ],
            variables=filesystem.build_python_variables() if backend.isolated else {},
            home=SandboxMount(canaries.create_folder(), HOME, "write"),
            workspace=SandboxMount(canaries.create_folder(), WORKSPACE, "write"),
        )

    def run(self, code: str, limits: LaunchLimits, **fields: object) -> SandboxResult:
        return self._backend.run(replace(self._spec, argv=[*self._spec.argv, code], limits=limits, **fields))

    def check_canaries(self, variables: Mapping[str, str]) -> tuple[dict[str, bool | None], LaunchReceipt]:
        """Create the canaries and try to reach them from inside. Return whether each claim holds, and the receipt."""
        canaries, data = self._canaries, find_data_folder(variables)
        shown, outside = SandboxMount(canaries.create_folder(), Path("/mnt")), canaries.create_folder()
        secret, inside = shown.source / "secret", self._backend.locate_mount(shown)
        secret.mkdir()
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        forward = PortForward(self._backend.find_free_port(), outside / "forward")
        canaries.start_responder(forward.socket)
        canaries.start_process()
        sockets = [str(outside / "socket"), f"\0{canaries.token}"]
        for address in sockets:
            canaries.open_listener(socket.AF_UNIX, address)
        runtime = filter(None, [variables.get("XDG_RUNTIME_DIR")])
        files = {
            "home": canaries.create_files(variables.get("HOME") or Path.home()),
            "data": canaries.create_files(data),
            "hidden": [str(inside / "secret" / Path(path).name) for path in canaries.create_files(secret)],
            "temporary": canaries.create_files(outside, "/tmp", "/var/tmp", "/dev/shm", *runtime),
        }
        given = {
            "token": canaries.token,
            "files": files,
            "variable": canaries.set_variable(),
            "read_only": str(inside / "written"),
            "ipc": (key := canaries.create_shared_memory()) or -1,
            "sockets": sockets,
            "port": canaries.open_listener(socket.AF_INET, ("127.0.0.1", 0)).getsockname()[1],
            "forward": forward.port,
        }
        code, stdin = (
            Path(__file__).with_name("isolation_check_inside.py").read_text(encoding="utf-8"),
            json.dumps(given).encode(),
        )
        result = self.run(
            code, LaunchLimits(seconds=60), stdin=stdin, mounts=[shown], hidden=[secret], forwards=[forward]
        )
        if result.status != 0:
            cause = result.stderr.decode(errors="replace").strip().rpartition("\n")[2] or result.ending
            raise HeededError(f"The check did not finish inside the sandbox: {cause}. Correct that, then try again.")
        reached = json.loads(result.stdout)
        holds: dict[str, bool | None] = {name: not found for name, found in reached.items()}
        holds["forward"] = reached["forward"]
        holds |= {name: None for name, planted in {**files, "ipc": key}.items() if not planted}
        return holds, result.receipt

    def check_reaping(self) -> bool | None:
        """Check that a timeout ends a detached process, which would still hold its lock if it survived."""
        import fcntl  # Not on Windows.

        for seconds in (0.3, 3):  # A busy machine needs longer to start it.
            lock = self._spec.workspace.source / "lock"
            with lock.open("w") as stream:
                result = self.run(_DETACH_CODE, LaunchLimits(seconds=seconds))
                try:
                    fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    return False
                finally:
                    lock.unlink()
            if result.stdout:
                return result.timed_out
        return None


_CHECK_LABELS: dict[bool | None, TextSpan] = {
    True: ("ok", "good"),
    False: ("FAILS", "strong bad"),
    None: ("unproven", "warning"),
}


def build_isolation_document(answer: IsolationReport) -> Document:
    document = Document()
    receipt, passed = answer.receipt, sum(check.holds is True for check in answer.walls)
    backend = f"{receipt.backend} {receipt.backend_version or 'backend'}"
    document.add_line((f"{passed} of {len(answer.walls)} checks pass", "strong"), f" with {backend}.")
    document.add_gap()
    document.add_table([[_CHECK_LABELS[check.holds], check.claim] for check in answer.walls], shrink=1)
    document.add_gap()
    if not receipt.isolated:
        document.add_line((NOT_ISOLATED, "warning"))
        return document
    sampled = f"Memory and processes are measured every {SAMPLE_SECONDS * 1000:.0f} ms, so a burst can pass a limit."
    capped = "also caps threads" if receipt.process_bound == "kernel" else "sets no cap of its own for this user"
    document.add_line((f"{sampled} The kernel {capped}.", "muted"))
    if any(check.holds is None for check in answer.walls):
        document.add_line(("Next: ", "muted"), "No canary could be planted for an unproven check. Make HOME writable.")
    if any(check.holds is False for check in answer.walls):
        document.add_line(
            ("Next: ", "muted"), "Run no agent here. Check that `bwrap` on PATH is the system's own bubblewrap."
        )
    return document
