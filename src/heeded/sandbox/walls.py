"""`heeded sandbox check`: proving each wall, with `canaries.py` outside and `walls_inside.py` within."""

import json
import socket
import sys
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from heeded.evidence.errors import HeededError
from heeded.sandbox import filesystem
from heeded.sandbox.backend import HOME, WORKSPACE, Backend, Forward, Limits, Mount, Receipt, Result, Spec
from heeded.sandbox.canaries import Canaries
from heeded.store.database import data_folder

CLAIMS = {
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
# Each overstep is small and ends by itself, so that a missing limit harms nothing.
_OVERSTEP = "import os, time\n{}\ntime.sleep(1)"
_MEMORY = _OVERSTEP.format("held = b'x' * (64 << 20)")
_PROCESSES = _OVERSTEP.format("for _ in range(3): os.fork()")
_DETACH = """
import fcntl, os, time
if os.fork() == 0:
    os.setsid()
    fcntl.flock(lock := open("lock"), fcntl.LOCK_EX)
    print("locked", flush=True)
while os.path.exists("lock"):
    time.sleep(0.05)
"""


class Wall(Struct, frozen=True):
    name: str
    claim: str
    holds: bool | None
    """None where no canary could be planted."""


class WallReport(Struct, frozen=True):
    sound: bool
    walls: list[Wall]
    receipt: Receipt


def check_walls(backend: Backend, variables: Mapping[str, str]) -> WallReport:
    if sys.platform != "linux":
        raise HeededError("Only Linux has a sandbox whose walls could be checked. Run this on a Linux machine.")
    with Canaries() as canaries:
        launches = _Launches(backend, canaries)
        holds, receipt = launches.reach(variables)
        holds["reaping"] = launches.reaps()
        holds["memory_limit"] = launches.run(_MEMORY, Limits(memory_bytes=32 << 20)).ending == "memory"
        holds["process_limit"] = launches.run(_PROCESSES, Limits(processes=4)).ending == "processes"
        holds["output_limit"] = len(launches.run("print('x' * 2**20)", Limits(output_bytes=1000)).stdout) == 1000
    walls = [Wall(name, claim, holds[name]) for name, claim in CLAIMS.items()]
    return WallReport(all(wall.holds for wall in walls), walls, receipt)


class _Launches:
    """Small Python programs, each started in the backend to try one or more walls."""

    def __init__(self, backend: Backend, canaries: Canaries) -> None:
        self._backend, self._canaries = backend, canaries
        self._spec = Spec(
            argv=[
                str(filesystem.python_mounts()[0] if backend.isolated else filesystem.base_python()),
                "-I",
                "-S",
                "-c",
            ],
            variables=filesystem.python_variables() if backend.isolated else {},
            home=Mount(canaries.folder(), HOME, "write"),
            workspace=Mount(canaries.folder(), WORKSPACE, "write"),
        )

    def run(self, code: str, limits: Limits, **fields: object) -> Result:
        return self._backend.run(replace(self._spec, argv=[*self._spec.argv, code], limits=limits, **fields))

    def reach(self, variables: Mapping[str, str]) -> tuple[dict[str, bool | None], Receipt]:
        canaries, data = self._canaries, data_folder(variables)
        shown, outside = Mount(canaries.folder(), Path("/mnt")), canaries.folder()
        secret, inside = shown.source / "secret", self._backend.seen(shown)
        secret.mkdir()
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        forward = Forward(self._backend.free_port(), outside / "forward")
        canaries.answering(forward.socket)
        canaries.process()
        sockets = [str(outside / "socket"), f"\0{canaries.token}"]
        for address in sockets:
            canaries.listener(socket.AF_UNIX, address)
        runtime = filter(None, [variables.get("XDG_RUNTIME_DIR")])
        files = {
            "home": canaries.files(variables.get("HOME") or Path.home()),
            "data": canaries.files(data),
            "hidden": [str(inside / "secret" / Path(path).name) for path in canaries.files(secret)],
            "temporary": canaries.files(outside, "/tmp", "/var/tmp", "/dev/shm", *runtime),
        }
        given = {
            "token": canaries.token,
            "files": files,
            "variable": canaries.variable(),
            "read_only": str(inside / "written"),
            "ipc": (key := canaries.shared_memory()) or -1,
            "sockets": sockets,
            "port": canaries.listener(socket.AF_INET, ("127.0.0.1", 0)).getsockname()[1],
            "forward": forward.port,
        }
        code, stdin = (
            Path(__file__).with_name("walls_inside.py").read_text(encoding="utf-8"),
            json.dumps(given).encode(),
        )
        result = self.run(code, Limits(seconds=60), stdin=stdin, mounts=[shown], hidden=[secret], forwards=[forward])
        if result.status != 0:
            cause = result.stderr.decode(errors="replace").strip().rpartition("\n")[2] or result.ending
            raise HeededError(f"The check did not finish inside the sandbox: {cause}. Correct that, then try again.")
        reached = json.loads(result.stdout)
        holds: dict[str, bool | None] = {name: not found for name, found in reached.items()}
        holds["forward"] = reached["forward"]
        holds |= {name: None for name, planted in {**files, "ipc": key}.items() if not planted}
        return holds, result.receipt

    def reaps(self) -> bool | None:
        """A process that survived would still hold its lock."""
        import fcntl  # Not on Windows.

        for seconds in (0.3, 3):  # A busy machine needs longer to start it.
            lock = self._spec.workspace.source / "lock"
            with lock.open("w") as stream:
                result = self.run(_DETACH, Limits(seconds=seconds))
                try:
                    fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    return False
                finally:
                    lock.unlink()
            if result.stdout:
                return result.timed_out
        return None
