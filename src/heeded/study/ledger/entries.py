"""The append-only record of a study. Each line holds an entry and its digest, and each entry the digest before it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO, Literal

import msgspec
from msgspec import Struct

from heeded.evidence.bounded import check_file, read_start
from heeded.evidence.errors import Refusal
from heeded.evidence.prerequisites import IS_POSIX, require_posix
from heeded.evidence.whole_files import SHARED, replace_durably
from heeded.study.folder import LEDGER, LEDGER_HEAD, MOST_RECORD_BYTES, check_folder_format
from heeded.study.plan.digests import bytes_digest
from heeded.study.records import Ending, Phase

if IS_POSIX:
    import fcntl

Event = Literal[Phase, "pilot", "trial", "amended", "reclassified", "looked"]

_NOT_STEPS = frozenset({"pilot", "trial", "amended", "reclassified", "looked"})
_FOLLOWS: dict[Event, tuple[Phase, ...]] = {
    "draft": ("draft", "checked"),
    "checked": ("draft", "checked"),
    "registered": ("checked",),
    "running": ("registered",),
    "sealed": ("running",),
    "reported": ("sealed",),
    "invalidated": ("draft", "checked", "registered", "running", "sealed", "reported"),
    "pilot": ("draft", "checked", "registered", "running", "sealed", "reported"),
    "trial": ("running",),
    "looked": ("running",),
    "amended": ("registered", "running", "sealed", "reported"),
    "reclassified": ("running", "sealed", "reported"),
}


class Entry(Struct, frozen=True, kw_only=True, omit_defaults=True):
    event: Event
    time: datetime
    previous: str | None
    trial: str | None = None
    digest: str | None = None
    """Of `check.json`, `registration.json` or `trial.json`; at the seal, of all rows."""
    evidence: str | None = None
    """Of a trial's whole folder."""
    reason: str | None = None
    budget: dict[str, int | float] | None = None
    ending: Ending | None = None


class _Line(Struct):
    digest: str
    entry: msgspec.Raw


class Ledger:
    """Entries up to the first fault. Several processes may each hold one."""

    def __init__(self, root: Path) -> None:
        check_folder_format(root)
        self.root = root
        self.entries: list[Entry] = []
        self.phase: Phase = "draft"
        self.head: str | None = None
        self.fault: str | None = None
        self._digests: set[str] = set()
        self._offset = 0
        self._file: BinaryIO | None = None

    @contextmanager
    def reading(self) -> Iterator["Ledger"]:
        """Up to date, and no trial is accepted meanwhile."""
        if not (self.root / LEDGER).exists():
            self._check_head()
            yield self
            return
        check_file(self.root / LEDGER, MOST_RECORD_BYTES)
        with (self.root / LEDGER).open("rb") as file:
            if IS_POSIX:  # Elsewhere nothing writes.
                fcntl.flock(file, fcntl.LOCK_SH)
            self._catch_up(file)
            yield self

    @contextmanager
    def writing(self) -> Iterator["Ledger"]:
        require_posix("Changing a study")
        with (self.root / LEDGER).open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            self._catch_up(file)
            if self.fault:
                raise Refusal(f"{self.fault} Restore {self.root / LEDGER} from a copy, or begin a new study.")
            self._file = file
            try:
                yield self
            finally:
                self._file = None

    def require(self, event: Event) -> None:
        if self.phase not in _FOLLOWS[event]:
            step = f"heeded study status {self.root}"
            raise Refusal(f"The study is {self.phase}, so its ledger takes no {event!r} entry. See: {step}")

    def append(self, event: Event, **fields: Any) -> None:
        """Within `writing`. The entry is on the disk when this returns."""
        assert self._file
        self.require(event)
        body = msgspec.json.encode(Entry(event=event, time=datetime.now(UTC), previous=self.head, **fields))
        line = msgspec.json.encode(_Line(digest := bytes_digest(body), msgspec.Raw(body)))
        self._file.truncate(self._offset)
        self._file.write((b"\n" if self._offset and not self._ends_line() else b"") + line + b"\n")
        self._file.flush()
        os.fsync(self._file.fileno())
        replace_durably(self.root / LEDGER_HEAD, f"{digest}\n".encode(), SHARED)
        self._catch_up(self._file)

    def of(self, *events: Event) -> list[Entry]:
        return [entry for entry in self.entries if entry.event in events]

    def last(self, event: Event) -> Entry | None:
        return next((entry for entry in reversed(self.entries) if entry.event == event), None)

    def _ends_line(self) -> bool:
        return self._file is not None and os.pread(self._file.fileno(), 1, self._offset - 1) == b"\n"

    def _catch_up(self, file: BinaryIO) -> None:
        if self.fault:
            return
        if file.seek(0, os.SEEK_END) < self._offset:
            self.fault = "The ledger has lost entries from its end."
            return
        file.seek(self._offset)
        for line in file:
            if line.strip() and (problem := self._take(line)):
                if line.endswith(b"\n"):
                    self.fault = f"The ledger is broken: entry {len(self.entries) + 1} {problem}."
                    return
                break  # A crash cut this entry short, and nothing was done on the strength of it.
            self._offset += len(line)
        self._check_head()

    def _take(self, text: bytes) -> str | None:
        try:
            line = msgspec.json.decode(text, type=_Line)
            entry = msgspec.json.decode(line.entry, type=Entry)
        except (msgspec.DecodeError, ValueError, RecursionError):
            return "cannot be read"
        if bytes_digest(bytes(line.entry)) != line.digest:
            return "was altered"
        if entry.previous != self.head:
            return "does not follow the one before it"
        if self.phase not in _FOLLOWS[entry.event]:
            return f"is {entry.event!r} in a study that is {self.phase}"
        self.entries.append(entry)
        self.head = line.digest
        self._digests.add(line.digest)
        if entry.event not in _NOT_STEPS:
            self.phase = entry.event  # type: ignore[assignment]
        return None

    def _check_head(self) -> None:
        """A chain alone cannot show that its end was cut off. After a crash the head lags behind."""
        path = self.root / LEDGER_HEAD
        if not path.exists():
            self.fault = f"The ledger's {LEDGER_HEAD} is missing." if len(self.entries) > 1 else None
        elif read_start(path, 1024, "ascii").strip() not in self._digests:
            self.fault = "The ledger has lost entries from its end."


def read_ledger(root: Path) -> Ledger:
    with Ledger(root).reading() as ledger:
        return ledger
