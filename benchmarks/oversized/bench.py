"""One case's empty home, and the real command under a cap."""

import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from support.command import EXECUTABLE, Heeded

HUGE = 2**40
"""The size of a sparse file that no command could read to its end in time."""

_CRASHES = ("Traceback (most recent", "MemoryError", "Fatal Python error")


class Fault(Exception):
    """The input was not turned away as the page says."""


class Cap(NamedTuple):
    seconds: float = 30
    memory_bytes: int = 2 * 2**30
    file_bytes: int = 2**28


class Case(NamedTuple):
    limit: str
    fed: str
    play: Callable[["Bench"], object]
    quick: bool


CASES: list[Case] = []


def case(limit: str, fed: str, *, quick: bool = False) -> Callable[[Callable[["Bench"], object]], None]:
    """`limit` is the first cell of a row of the page. The test suite runs the `quick` cases."""
    return lambda play: CASES.append(Case(limit, fed, play, quick))


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise Fault(otherwise)


def written(path: Path, content: str | bytes = b"", size: int | None = None) -> Path:
    """Up to `size`, the file is sparse."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    if size:
        os.truncate(path, size)
    return path


def pipe(path: Path) -> Path:
    written(path).unlink()
    os.mkfifo(path)
    return path


def link(path: Path, target: str = "/dev/zero") -> Path:
    written(path).unlink()
    path.symlink_to(target)
    return path


class Running:
    def __init__(self, process: subprocess.Popen[bytes], streams: list[Any], deadline: float) -> None:
        self.process, self._streams, self.deadline = process, streams, deadline

    def texts(self) -> list[str]:
        return [os.pread(stream.fileno(), 2**24, 0).decode(errors="replace") for stream in self._streams]

    def until(self, check: Callable[[], Any]) -> Any:
        while not (found := check()):
            expect(time.monotonic() < self.deadline, "it ran past the cap on time")
            time.sleep(0.005)
        return found

    def wait(self) -> None:
        """Leaves the process to be reaped, so that its group's id cannot pass to another."""
        self.until(lambda: os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT))


class Bench(Heeded):
    def __init__(self, folder: Path, values: tuple[int, ...], cap: Cap) -> None:
        super().__init__(folder)
        self.values, self._cap = values, cap
        self.seconds = self.megabytes = 0.0
        """The most that one process took."""
        self.said: list[str] = []
        self.env["TMPDIR"] = str(folder)

    @property
    def past(self) -> int:
        return self.values[0] + 1

    @contextmanager
    def started(self, *argv: object, given: Path | str = os.devnull) -> Iterator[Running]:
        capping = f'ulimit -d {self._cap.memory_bytes >> 10} && ulimit -f {self._cap.file_bytes >> 9} && exec "$@"'
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors, open(given, "rb") as stdin:
            began = time.monotonic()
            process = subprocess.Popen(
                ["/bin/sh", "-c", capping, "sh", *map(str, argv)],
                env=self.env | {"OPENBLAS_NUM_THREADS": "1"},  # Each thread would reserve memory of its own.
                cwd=self.project,
                stdin=stdin,
                stdout=out,
                stderr=errors,
                start_new_session=True,
            )
            running = Running(process, [out, errors], began + self._cap.seconds)
            try:
                yield running
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                _, status, usage = os.wait4(process.pid, 0)
                process.returncode = os.waitstatus_to_exitcode(status)
                self.seconds = max(self.seconds, time.monotonic() - began)
                self.megabytes = max(self.megabytes, usage.ru_maxrss * 1024 / 1e6)
                self.said.append(said := "".join(running.texts()))
            expect(not any(sign in said for sign in _CRASHES), f"it crashed: {said[-200:]}")

    def capped(
        self, *argv: object, statuses: tuple[int, ...] = (0,), saying: str = "", given: Path | str = os.devnull
    ) -> str:
        """Any program. Returns its standard output."""
        with self.started(*argv, given=given) as running:
            running.wait()
            out, errors = running.texts()
        status, said = running.process.returncode, " ".join((out + errors).split())
        expect(status in statuses, f"it exited {status}: {said[-200:]}")
        expect(saying in said, f"it did not say {saying!r}: {said[-200:]}")
        return out

    def run(self, *args: object, **expected: Any) -> str:
        return self.capped(EXECUTABLE, *args, **expected)

    def answer(self, *args: object, **expected: Any) -> Any:
        return json.loads(self.run(*args, "--json", **expected))

    def refuses(self, *args: object, saying: str) -> None:
        self.run(*args, statuses=(2,), saying=saying)

    @contextmanager
    def serving(self, *args: object) -> Iterator[int]:
        """The port of a server of heeded's, on loopback."""
        with self.started(EXECUTABLE, *args, "--port", 0) as running:
            address = running.until(lambda: "".join(running.texts()).partition("http://127.0.0.1:")[2])
            yield int(address[: len(address) - len(address.lstrip("0123456789"))])
            expect(time.monotonic() < running.deadline, "it ran past the cap on time")
