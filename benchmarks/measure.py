"""Timing whole commands side by side, and reporting them against targets."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

HEEDED = Path(sys.executable).with_name("heeded")


class Command(NamedTuple):
    argv: Sequence[str | Path]
    home: Path
    data: Path | None = None
    """A data folder that is kept between runs. Without one, every run starts from nothing."""


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    """The peak resident size of the largest process."""
    output: str


class Row(NamedTuple):
    what: str
    figures: str
    value: float
    target: float | None = None
    unit: str = "x"


def run(command: Command) -> Cost:
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as output:
        env = {
            "HEEDED_SYSTEM_ROOT": os.devnull,
            "HOME": str(command.home),
            "HEEDED_DATA": str(command.data or f"{scratch}/data"),
            "LANG": "C.UTF-8",
        }
        began = time.perf_counter()
        process = subprocess.Popen(
            command.argv, env=env, cwd=command.home, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        text = output.read().decode(errors="replace")
    if process.returncode:
        sys.exit(f"{command.argv} exited {process.returncode}:\n{text[-2000:]}")
    return Cost(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6, text)


def side_by_side(*commands: Command, rounds: int = 5) -> list[Cost]:
    """Median time and peak memory, after one round of warming up. Taking turns spreads other load evenly."""
    table = [[run(command) for command in commands] for _ in range(rounds + 1)][1:]
    return [
        Cost(statistics.median(c.seconds for c in costs), max(c.megabytes for c in costs), costs[-1].output)
        for costs in zip(*table, strict=True)
    ]


def ratio(what: str, ours: Cost, peer: Cost, target: float | None = None) -> Row:
    return Row(what, f"{ours.seconds:.3f} s / {peer.seconds:.3f} s", ours.seconds / peer.seconds, target)


def report(title: str, rows: list[Row]) -> int:
    """Print a Markdown table, and return the exit status: 1 if a target was missed."""
    print(f"\n## {title}\n\n| Measure | Figures | Result | Target |\n|---|---|---|---|")
    missed = [row for row in rows if row.target is not None and row.value > row.target]
    for row in rows:
        target = "none" if row.target is None else f"at most {row.target:g}{row.unit}"
        value = f"{row.value:.{2 if row.unit == 'x' else 0}f}{row.unit}"
        print(f"| {row.what} | {row.figures} | {value} | {target}{', **missed**' if row in missed else ''} |")
    return int(bool(missed))
