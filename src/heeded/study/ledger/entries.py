"""The append-only ledger file of a study.

Each line holds an entry and its digest. Each entry holds the digest of the entry before it, so the lines form a chain.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO, Literal

import msgspec
from msgspec import Struct

from heeded.study.folder import LEDGER, LEDGER_HEAD, MAX_RECORD_BYTES, check_folder_format
from heeded.study.spec.digests import digest_bytes
from heeded.study.spec.records import StudyPhase, TrialEnding
from heeded.util.atomic_writes import SHARED_MODE, replace_atomically
from heeded.util.bounded_reads import check_file, read_text_prefix
from heeded.util.errors import RefusalError
from heeded.util.prerequisites import IS_POSIX, require_posix

if IS_POSIX:
    import fcntl

LedgerEvent = Literal[StudyPhase, "pilot", "trial", "amended", "reclassified", "looked"]

_NON_PHASE_EVENTS = frozenset({"pilot", "trial", "amended", "reclassified", "looked"})
_ALLOWED_PHASES: dict[LedgerEvent, tuple[StudyPhase, ...]] = {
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


class LedgerEntry(Struct, frozen=True, kw_only=True, omit_defaults=True):
    event: LedgerEvent
    time: datetime
    previous: str | None
    trial: str | None = None
    digest: str | None = None
    """The digest of `check.json`, `registration.json` or `trial.json`.

    For the seal, the digest of all trial entries.
    """
    evidence: str | None = None
    """The digest of a trial's whole folder."""
    reason: str | None = None
    budget: dict[str, int | float] | None = None
    ending: TrialEnding | None = None


class _LedgerLine(Struct):
    digest: str
    entry: msgspec.Raw


class StudyLedger:
    """The entries of a ledger file, up to the first broken one. Several processes may each hold an instance."""

    def __init__(self, root: Path) -> None:
        check_folder_format(root)
        self.root = root
        self.entries: list[LedgerEntry] = []
        self.phase: StudyPhase = "draft"
        self.head: str | None = None
        self.fault: str | None = None
        self._digests: set[str] = set()
        self._offset = 0
        self._file: BinaryIO | None = None

    @contextmanager
    def lock_for_reading(self) -> Iterator["StudyLedger"]:
        """Read any new entries, and hold a shared lock so that no trial is accepted in the meantime."""
        if not (self.root / LEDGER).exists():
            self._check_head()
            yield self
            return
        check_file(self.root / LEDGER, MAX_RECORD_BYTES)
        with (self.root / LEDGER).open("rb") as file:
            if IS_POSIX:  # On other systems heeded never writes a ledger.
                fcntl.flock(file, fcntl.LOCK_SH)
            self._read_new_entries(file)
            yield self

    @contextmanager
    def lock_for_writing(self) -> Iterator["StudyLedger"]:
        """Read any new entries, and hold an exclusive lock so that `append` can be called.

        Raises if the ledger is broken.
        """
        require_posix("Changing a study")
        with (self.root / LEDGER).open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            self._read_new_entries(file)
            if self.fault:
                raise RefusalError(f"{self.fault} Restore {self.root / LEDGER} from a copy, or begin a new study.")
            self._file = file
            try:
                yield self
            finally:
                self._file = None

    def require_allowed(self, event: LedgerEvent) -> None:
        """Raise if the study's current phase does not allow this event."""
        if self.phase not in _ALLOWED_PHASES[event]:
            step = f"heeded study status {self.root}"
            raise RefusalError(f"The study is {self.phase}, so its ledger takes no {event!r} entry. See: {step}")

    def append(self, event: LedgerEvent, **fields: Any) -> None:
        """Append an entry, within `lock_for_writing`. The entry is on disk when this returns."""
        assert self._file
        self.require_allowed(event)
        body = msgspec.json.encode(LedgerEntry(event=event, time=datetime.now(UTC), previous=self.head, **fields))
        digest = digest_bytes(body)
        line = msgspec.json.encode(_LedgerLine(digest, msgspec.Raw(body)))
        self._file.truncate(self._offset)
        self._file.write((b"\n" if self._offset and not self._ends_with_newline() else b"") + line + b"\n")
        self._file.flush()
        os.fsync(self._file.fileno())
        replace_atomically(self.root / LEDGER_HEAD, f"{digest}\n".encode(), SHARED_MODE, durable=True)
        self._read_new_entries(self._file)

    def find_entries(self, *events: LedgerEvent) -> list[LedgerEntry]:
        return [entry for entry in self.entries if entry.event in events]

    def find_last(self, event: LedgerEvent) -> LedgerEntry | None:
        return next((entry for entry in reversed(self.entries) if entry.event == event), None)

    def _ends_with_newline(self) -> bool:
        return self._file is not None and os.pread(self._file.fileno(), 1, self._offset - 1) == b"\n"

    def _read_new_entries(self, file: BinaryIO) -> None:
        if self.fault:
            return
        if file.seek(0, os.SEEK_END) < self._offset:
            self.fault = "The ledger has lost entries from its end."
            return
        file.seek(self._offset)
        for line in file:
            if line.strip() and (problem := self._add_line(line)):
                if line.endswith(b"\n"):
                    self.fault = f"The ledger is broken: entry {len(self.entries) + 1} {problem}."
                    return
                break  # A crash cut this entry short, so nothing depends on it.
            self._offset += len(line)
        self._check_head()

    def _add_line(self, text: bytes) -> str | None:
        """Verify one line and add its entry. Returns what is wrong with the line, or None."""
        try:
            line = msgspec.json.decode(text, type=_LedgerLine)
            entry = msgspec.json.decode(line.entry, type=LedgerEntry)
        except (msgspec.DecodeError, ValueError, RecursionError):
            return "cannot be read"
        if digest_bytes(bytes(line.entry)) != line.digest:
            return "was altered"
        if entry.previous != self.head:
            return "does not follow the one before it"
        if self.phase not in _ALLOWED_PHASES[entry.event]:
            return f"is {entry.event!r} in a study that is {self.phase}"
        self.entries.append(entry)
        self.head = line.digest
        self._digests.add(line.digest)
        if entry.event not in _NON_PHASE_EVENTS:
            self.phase = entry.event  # type: ignore[assignment]
        return None

    def _check_head(self) -> None:
        """Check that the digest in the head file is in the chain, since a chain alone cannot show that its end was cut
        off.

        It need not be the last digest, because the head lags behind after a crash.
        """
        path = self.root / LEDGER_HEAD
        if not path.exists():
            self.fault = f"The ledger's {LEDGER_HEAD} is missing." if len(self.entries) > 1 else None
        elif read_text_prefix(path, 1024, "ascii").strip() not in self._digests:
            self.fault = "The ledger has lost entries from its end."


def read_ledger(root: Path) -> StudyLedger:
    with StudyLedger(root).lock_for_reading() as ledger:
        return ledger
