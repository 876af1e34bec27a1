"""Starting the real command, stopping it in its tracks, and finding what it left running."""

import ctypes
import fcntl
import os
import signal
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

HEEDED = Path(sys.executable).with_name("heeded")
PATIENCE = 120
_PR_SET_CHILD_SUBREAPER = 36
_FLOCK = struct.Struct("hhqqi4x")


class Ended(NamedTuple):
    status: int
    errors: str


class Command:
    """All that it may write lies in `place`. Its output lies elsewhere, where a full disk cannot swallow it."""

    def __init__(self, home: Path, place: Path, *arguments: str | Path) -> None:
        env = {
            "HEEDED_SYSTEM_ROOT": os.devnull,
            "HOME": home,
            "HEEDED_DATA": place / "data",
            "TMPDIR": place / "tmp",
            "PATH": os.defpath,
        }
        env |= {"LANG": "C.UTF-8", "COLUMNS": "1000", "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
        self._stdout, self._stderr = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [HEEDED, *arguments], env=env, cwd=home, stdin=subprocess.DEVNULL, stdout=self._stdout, stderr=self._stderr
        )

    def output(self) -> str:
        return os.pread(self._stdout.fileno(), 2**16, 0).decode(errors="replace")

    def is_running(self) -> bool:
        return self.process.poll() is None

    def until(self, happened: Callable[[], object]) -> bool:
        """False if the command ended first."""
        deadline = time.monotonic() + PATIENCE
        while self.is_running() and time.monotonic() < deadline:
            if happened():
                return True
            time.sleep(0.002)
        return False

    def kill_and_ask(self, question: Callable[[], bool]) -> bool:
        """The answer at the very moment of the kill: the process is frozen first, and never runs again."""
        if not self.is_running():
            return False
        self.process.send_signal(signal.SIGSTOP)
        with suppress(ChildProcessError):
            os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        answer = self.is_running() and question()
        self.process.kill()
        return answer

    def wait(self) -> Ended:
        try:
            status, note = self.process.wait(PATIENCE), ""
        except subprocess.TimeoutExpired:
            self.process.kill()
            status, note = self.process.wait(), f"It hung for {PATIENCE} s."
        errors = os.pread(self._stderr.fileno(), 2**20, 0).decode(errors="replace") + note
        # A study that stops early says why on stdout, and exits 1.
        return Ended(status, errors + self.output() * (status == 1))


def is_locked(file: Path, byte: int) -> bool:
    """Whether another process holds a write lock on that byte."""
    try:
        with file.open("rb") as opened:
            found = fcntl.fcntl(opened, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, byte, 1, 0))
    except FileNotFoundError:
        return False
    return _FLOCK.unpack(found)[0] == fcntl.F_WRLCK


def adopt_orphans() -> None:
    """From now on, whatever a killed command leaves running becomes a child of this process."""
    if ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError("this process cannot adopt orphans")


def orphans(grace: float = 5) -> list[str]:
    """The command lines of the children that are still alive after `grace` seconds, which are then killed."""
    deadline = time.monotonic() + grace
    while (alive := _children()) and time.monotonic() < deadline:
        time.sleep(0.01)
    found = list(alive.values())
    while alive:
        for pid in alive:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        alive = _children()
    return found


def _children() -> dict[int, str]:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return {}
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if int((folder / "stat").read_text().rpartition(")")[2].split()[1]) == os.getpid():
                found[int(folder.name)] = (folder / "cmdline").read_text(errors="replace").replace("\0", " ")[:100]
    return found
