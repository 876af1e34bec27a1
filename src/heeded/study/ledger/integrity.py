"""Recomputing every digest of a study from its files. Nothing is written."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from heeded.evidence.errors import HeededError
from heeded.study.folder import TRIAL
from heeded.study.ledger.dataset import Dataset, listed, read_records, study_root
from heeded.study.ledger.entries import Entry, Ledger
from heeded.study.ledger.trial_folders import entered_row, located
from heeded.study.plan.digests import digests_below, listing_digest
from heeded.study.records import Phase, Trial


class Verified(Struct, frozen=True, kw_only=True):
    valid: bool
    phase: Phase
    id: str | None
    entries: int
    artifacts: int
    trials: int
    """Attempts, with the pilot's."""
    files: int
    head: str | None
    faults: tuple[str, ...]


def verify_study(path: Path, published: str | None = None) -> Verified:
    """`published` is a digest of an entry, or its start, that was put on record somewhere else."""
    return verify_records(*read_records(study_root(path)), published)


def verify_records(dataset: Dataset, ledger: Ledger, published: str | None = None) -> Verified:
    root = dataset.root
    if not dataset.registration and not dataset.faults:
        raise HeededError(f"The study is not registered, so no digests are frozen. First: heeded study register {root}")
    faults, files = [*dataset.faults, *_unpublished(ledger, published)], 0
    entries = ledger.of("pilot", "trial")
    for entry in entries:
        row = entered_row(root, entry)
        if isinstance(row, Trial):
            found = dict(digests_below(located(root, entry)))
            files += len(found)
            if listing_digest(found.items()) != entry.evidence:
                faults.append(f"The evidence of {_named(entry)} was altered: {_how(row, found)}.")
        elif entry.event == "pilot":
            faults.append(f"The record of {_named(entry)} is {row}.")
    return Verified(
        valid=not faults,
        phase=dataset.phase,
        id=dataset.registration.id if dataset.registration else None,
        entries=len(ledger.entries),
        artifacts=len(dataset.registration.digests) if dataset.registration else 0,
        trials=len(entries),
        files=files,
        head=dataset.head,
        faults=tuple(faults),
    )


def _unpublished(ledger: Ledger, published: str | None) -> Iterator[str]:
    chain = filter(None, (*(entry.previous for entry in ledger.entries), ledger.head))
    if published and not any(digest.startswith(published) for digest in chain):
        yield f"No entry of the ledger has the digest {published}."


def _named(entry: Entry) -> str:
    return f"{'pilot ' if entry.event == 'pilot' else ''}trial {entry.trial}"


def _how(trial: Trial, found: dict[str, str]) -> str:
    names = sorted(name for name in trial.files | found if name != TRIAL and trial.files.get(name) != found.get(name))
    states = ("is missing" if n not in found else "was changed" if n in trial.files else "was added" for n in names)
    return listed([f"{name} {state}" for name, state in zip(names, states, strict=True)]) or "its files differ"
