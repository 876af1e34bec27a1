"""Trials' folders: each is entered in the ledger, then renamed into place, and never written again."""

import os
import re
from pathlib import Path
from typing import Literal

import msgspec

from heeded.evidence.bounded import file_digest
from heeded.evidence.errors import HeededError, Refusal
from heeded.evidence.whole_files import sync
from heeded.study.folder import PILOT, TRIAL, TRIALS, UNDER_WAY, record_bytes
from heeded.study.ledger.entries import Entry, Ledger, read_ledger
from heeded.study.plan.digests import bytes_digest, digests_below, listing_digest
from heeded.study.records import Trial

_DECODER = msgspec.json.Decoder(Trial)
_ID = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?")


def trial_folder(root: Path, id: str, pilot: bool = False) -> Path:
    return root / (PILOT if pilot else TRIALS) / id


def folder_of(root: Path, entry: Entry) -> Path:
    return trial_folder(root, entry.trial or "", entry.event == "pilot")


def read_row(folder: Path) -> tuple[Trial, str]:
    """The trial, and the digest of its record."""
    data = record_bytes(folder / TRIAL)
    try:
        return _DECODER.decode(data), bytes_digest(data)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise HeededError(f"{folder / TRIAL} is no trial's record: {error}. Restore it from a copy.") from None


def entered_row(root: Path, entry: Entry) -> Trial | Literal["missing", "altered"]:
    try:
        trial, digest = read_row(located(root, entry))
    except OSError:
        return "missing"
    except HeededError:
        return "altered"
    return trial if digest == entry.digest else "altered"


def located(root: Path, entry: Entry) -> Path:
    """A crash between the entry and the rename leaves the folder where it was filled."""
    if not (folder := folder_of(root, entry)).exists():
        for pattern in (f"*/{TRIAL}", f"*/*/{TRIAL}"):
            for record in (root / UNDER_WAY).glob(pattern):
                if file_digest(record) == entry.digest:
                    return record.parent
    return folder


def altered_files(folder: Path, trial: Trial) -> list[str]:
    """Those of the record's files that are missing, or no longer have its digests."""
    return [name for name, digest in trial.files.items() if not _is_intact(os.path.join(folder, name), digest)]


def _is_intact(path: str, digest: str) -> bool:
    return os.path.isfile(path) and file_digest(path) == digest


def find_trial(trials: tuple[Trial, ...] | list[Trial], typed: str) -> Trial | None:
    """`12-2` is the second attempt at slot 12, and `12` the latest."""
    if not (match := _ID.fullmatch(typed.strip())):
        return None
    attempts = [trial for trial in trials if trial.slot.number == int(match[1])]
    return next((trial for trial in reversed(attempts) if not match[2] or trial.attempt == int(match[2])), None)


def take_in(ledger: Ledger, folder: Path, trial: Trial, digest: str, *, pilot: bool = False) -> None:
    """The entry comes first, so a folder that the ledger does not name is never heeded's own."""
    event: Literal["pilot", "trial"] = "pilot" if pilot else "trial"
    target = trial_folder(ledger.root, trial.id, pilot)
    _sync_tree(folder)
    evidence = listing_digest(digests_below(folder))
    with ledger.writing():
        if os.path.lexists(target) or any(e.trial == trial.id and e.event == event for e in ledger.entries):
            step = f"heeded study verify {ledger.root}"
            raise Refusal(f"Trial {trial.id} is on record, and evidence is written once. See: {step}")
        ledger.append(event, trial=trial.id, digest=digest, evidence=evidence)
        _move(folder, target)


def finish_taking_in(ledger: Ledger) -> None:
    """Within `writing`."""
    for entry in filter(None, (ledger.last("trial"), ledger.last("pilot"))):
        if (found := located(ledger.root, entry)) != (target := folder_of(ledger.root, entry)):
            _move(found, target)


def accept_pilot(root: Path, folder: Path) -> Trial:
    trial, digest = read_row(folder)
    take_in(Ledger(root), folder, trial, digest, pilot=True)
    return trial


def pilot_trials(root: Path) -> list[Trial]:
    """Those whose record is still as the ledger has it."""
    rows = (entered_row(root, entry) for entry in read_ledger(root).of("pilot"))
    return [row for row in rows if isinstance(row, Trial)]


def _move(folder: Path, target: Path) -> None:
    target.parent.mkdir(exist_ok=True)
    folder.rename(target)
    sync(target.parent)


def _sync_tree(top: Path) -> None:
    for folder, _, names in os.walk(top):
        for path in (os.path.join(folder, name) for name in names):
            if os.path.isfile(path) and not os.path.islink(path):
                sync(path)
        sync(folder)
    sync(top.parent)
