"""Stores and reads the folders of finished trials.

A folder is entered in the ledger, then renamed into place, and is never written again.
"""

import os
import re
from pathlib import Path
from typing import Literal

import msgspec

from heeded.study.folder import IN_PROGRESS, PILOT, TRIAL, TRIALS, TRIGGER_PLAN, read_record_bytes
from heeded.study.ledger.entries import LedgerEntry, StudyLedger, read_ledger
from heeded.study.spec.digests import digest_bytes, digest_listing, iter_file_digests
from heeded.study.spec.records import TrialRecord
from heeded.util.atomic_writes import sync_to_disk
from heeded.util.bounded_reads import hash_file
from heeded.util.errors import HeededError, RefusalError
from heeded.util.walking import walk_folders

_DECODER = msgspec.json.Decoder(TrialRecord)
_ID = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?")


def locate_trial_folder(root: Path, id: str, pilot: bool = False) -> Path:
    return root / (PILOT if pilot else TRIALS) / id


def locate_entry_folder(root: Path, entry: LedgerEntry) -> Path:
    """Return the path at which the folder of the entry's trial belongs."""
    return locate_trial_folder(root, entry.trial or "", entry.event == "pilot")


def read_trial_record(folder: Path) -> tuple[TrialRecord, str]:
    """Read a trial's record from its folder. Returns the record and its digest."""
    data = read_record_bytes(folder / TRIAL)
    try:
        return _DECODER.decode(data), digest_bytes(data)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise HeededError(f"{folder / TRIAL} is not a valid trial record: {error}. Restore it from a copy.") from None


def read_entered_trial(root: Path, entry: LedgerEntry) -> TrialRecord | Literal["missing", "altered"]:
    """Read the record of the entry's trial, or say that it is missing or no longer has the entry's digest."""
    try:
        trial, digest = read_trial_record(find_entry_folder(root, entry))
    except OSError:
        return "missing"
    except HeededError:
        return "altered"
    return trial if digest == entry.digest else "altered"


def find_entry_folder(root: Path, entry: LedgerEntry) -> Path:
    """Find where the folder of the entry's trial really is.

    A crash between writing the entry and renaming the folder leaves it under `IN_PROGRESS`.
    """
    folder = locate_entry_folder(root, entry)
    if not folder.exists():
        for pattern in (f"*/{TRIAL}", f"*/*/{TRIAL}"):
            for record in (root / IN_PROGRESS).glob(pattern):
                if hash_file(record) == entry.digest:
                    return record.parent
    return folder


def find_altered_files(folder: Path, trial: TrialRecord) -> list[str]:
    """List the files of a trial that are missing, or no longer have the digests in its record."""
    return [name for name, digest in trial.files.items() if not _is_intact(os.path.join(folder, name), digest)]


def _is_intact(path: str, digest: str) -> bool:
    return os.path.isfile(path) and hash_file(path) == digest


def find_trial(trials: tuple[TrialRecord, ...] | list[TrialRecord], trial_name: str) -> TrialRecord | None:
    """Find a trial by the name that the user typed: `12-2` is the second attempt at slot 12, and `12` is the latest."""
    match = _ID.fullmatch(trial_name.strip())
    if not match:
        return None
    attempts = [trial for trial in trials if trial.slot.number == int(match[1])]
    return next((trial for trial in reversed(attempts) if not match[2] or trial.attempt == int(match[2])), None)


def store_trial(ledger: StudyLedger, folder: Path, trial: TrialRecord, digest: str, *, pilot: bool = False) -> None:
    """Enter a trial in the ledger, then move its folder into place.

    The entry is written first, so a folder that the ledger does not name was never put there by heeded.
    """
    event: Literal["pilot", "trial"] = "pilot" if pilot else "trial"
    target = locate_trial_folder(ledger.root, trial.id, pilot)
    _sync_tree(folder)
    evidence = digest_listing(iter_file_digests(folder))
    with ledger.lock_for_writing():
        refuse_if_on_record(ledger, trial.id, pilot)
        ledger.append(event, trial=trial.id, digest=digest, evidence=evidence)
        _move_into_place(folder, target)


def refuse_if_on_record(ledger: StudyLedger, id: str, pilot: bool) -> None:
    """Raise if the trial has a folder or an entry already, since evidence is written only once."""
    entries = ledger.find_entries("pilot" if pilot else "trial")
    if os.path.lexists(locate_trial_folder(ledger.root, id, pilot)) or any(entry.trial == id for entry in entries):
        step = f"heeded study verify {ledger.root}"
        raise RefusalError(f"Trial {id} is on record, and evidence is written once. See: {step}")


def finish_storing_trials(ledger: StudyLedger) -> None:
    """Complete a `store_trial` that a crash interrupted. The ledger must be locked for writing."""
    for entry in filter(None, (ledger.find_last("trial"), ledger.find_last("pilot"))):
        found = find_entry_folder(ledger.root, entry)
        target = locate_entry_folder(ledger.root, entry)
        if found != target:
            _move_into_place(found, target)


def accept_pilot_trial(root: Path, folder: Path) -> TrialRecord:
    trial, digest = read_trial_record(folder)
    store_trial(StudyLedger(root), folder, trial, digest, pilot=True)
    return trial


def accept_unregistered_trial(root: Path, folder: Path) -> TrialRecord:
    """Move a trial's folder into place, in a study that has no ledger."""
    trial, _ = read_trial_record(folder)
    _move_into_place(folder, locate_trial_folder(root, trial.id))
    return trial


def read_pilot_trials(root: Path) -> list[TrialRecord]:
    """Read the pilot's trials, leaving out any whose record no longer matches the ledger."""
    rows = (read_entered_trial(root, entry) for entry in read_ledger(root).find_entries("pilot"))
    return [row for row in rows if isinstance(row, TrialRecord)]


def list_attempt_entries(ledger: StudyLedger) -> list[LedgerEntry]:
    """Return the ledger entries of all trials, including the pilot's.

    The pilot of a trigger measurement is left out. It holds the controls, which enter no rate.
    """
    if (ledger.root / TRIGGER_PLAN).is_file():
        return ledger.find_entries("trial")
    return ledger.find_entries("pilot", "trial")


def _move_into_place(folder: Path, target: Path) -> None:
    target.parent.mkdir(exist_ok=True)
    folder.rename(target)
    sync_to_disk(target.parent)


def _sync_tree(top: Path) -> None:
    for folder in walk_folders(top):
        for entry in folder.entries:
            if entry.is_file(follow_symlinks=False):
                sync_to_disk(entry.path)
        sync_to_disk(folder.path)
    sync_to_disk(top.parent)
