"""A kind of work, one round of it that meets trouble, and the row that sums up many rounds."""

import os
import shutil
import time
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import ClassVar

from drills import oracles
from drills.oracles import Facts
from drills.processes import Command, Ended, orphans


class Work(ABC):
    """It is first done undisturbed, which gives the `expected` result and the `seconds` for which it is under way."""

    name: ClassVar[str]
    kills_in_a_row: ClassVar[int] = 1

    def __init__(self, folder: Path, chance: Random, *, small: bool) -> None:
        self.inputs, self.place = folder / self.name, folder / "place"
        self.home, self._beginning = self.inputs / "home", self.inputs / "beginning"
        self.home.mkdir(parents=True)
        self.place.mkdir(exist_ok=True)
        self._empty()
        (self.place / "tmp").mkdir()
        self.prepare(chance, small)
        shutil.copytree(self.place, self._beginning)
        self.reset()
        command = self.start()
        command.until(self.is_under_way)
        began = last = time.monotonic()
        while command.until(lambda: self.is_under_way() or self.is_over()) and not self.is_over():
            last = time.monotonic()
            time.sleep(0.002)
        self.seconds = last - began
        self._require(self.finish(command))
        self.expected = self.result()
        self.growth = size_of(self.place) - size_of(self._beginning)

    @abstractmethod
    def prepare(self, chance: Random, small: bool) -> None:
        """Writes the inputs, and leaves the place as each round shall find it."""

    @abstractmethod
    def start(self) -> Command: ...

    @abstractmethod
    def is_under_way(self) -> bool:
        """False during start-up, and after the last write."""

    @abstractmethod
    def result(self) -> Facts: ...

    def is_over(self) -> bool:
        """For a command that does not end by itself."""
        return False

    def finish(self, command: Command) -> Ended:
        return command.wait()

    def promised(self) -> Facts:
        """What has been acknowledged on the way, if a rerun would hide its loss by making it again."""
        return Counter()

    def reset(self) -> None:
        self._empty()
        shutil.copytree(self._beginning, self.place, dirs_exist_ok=True)

    def heeded(self, *arguments: str | Path) -> Command:
        return Command(self.home, self.place, *arguments)

    def must(self, *arguments: str | Path) -> str:
        self._require((command := self.heeded(*arguments)).wait())
        return command.output().strip()

    def _require(self, ended: Ended) -> None:
        if ended.status:
            raise SystemExit(f"The {self.name} fails undisturbed, with status {ended.status}:\n{ended.errors}")

    def _empty(self) -> None:
        for path in self.place.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def size_of(folder: Path) -> int:
    return sum(os.lstat(path).st_blocks * 512 for path in folder.rglob("*"))


@dataclass
class Row:
    trouble: str
    work: str
    tries: int = 0
    hits: int = 0
    faults: list[str] = field(default_factory=list)


class Round:
    def __init__(self, work: Work, row: Row, label: str) -> None:
        self._work, self._row, self._label = work, row, label
        self._promised: Facts = Counter()
        work.reset()

    def note(self, faults: list[str]) -> None:
        self._row.faults += [f"{self._label}: {fault}" for fault in faults]

    def after_trouble(self, ended: Ended, *, killed: bool = False) -> None:
        self._check(ended, killed)
        if ended.status == 0:
            self.note([f"after exit 0, {f}" for f in oracles.differences(self._work.expected, self._work.result())])

    def rerun(self) -> None:
        ended = self._work.finish(self._work.start())
        self._check(ended, False)
        if ended.status:
            self.note([f"the rerun exited {ended.status}: {ended.errors[-400:]}"])
        else:
            self.note(oracles.differences(self._work.expected, self._work.result()))

    def _check(self, ended: Ended, killed: bool) -> None:
        self.note([f"an orphan: {line}" for line in orphans()])
        self.note(oracles.badly_told(ended, killed=killed) + oracles.unsound(self._work.place / "data"))
        earlier, self._promised = self._promised, self._work.promised()
        self.note(oracles.broken_promises(earlier, self._promised))


def table(rows: list[Row]) -> str:
    lines = [f"| {row.trouble} | {row.work} | {row.tries} | {row.hits} | {len(row.faults)} |" for row in rows]
    return "\n".join(["| Trouble | Work | Tries | Hit the work | Faults |", "|---|---|--:|--:|--:|", *lines])
