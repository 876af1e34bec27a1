"""Where attempts are filled, and taking in those that a killed run left there."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from heeded.study import folder
from heeded.study.plan.study import Slot, Study
from heeded.study.records import Trial
from heeded.study.trial.recording import Job, unfinished


def under_way(root: Path, is_pilot: bool, id: str = "") -> Path:
    return root / folder.UNDER_WAY / f"{'pilot-' * is_pilot}{id}"


def recover(study: Study, slots: Sequence[Slot], accept: Callable[[Path], Trial], *, is_pilot: bool) -> list[Trial]:
    """After `kill -9`, an attempt with its record is accepted as it is, and any other as interrupted."""
    by_number, found = {slot.number: slot for slot in slots}, []
    for out in sorted((study.root / folder.UNDER_WAY).glob("*/")):
        named = re.fullmatch(rf"{'pilot-' * is_pilot}(\d+)-(\d+)", out.name)
        if named and (slot := by_number.get(int(named[1]))):
            if not (out / folder.TRIAL).exists():
                unfinished(Job(study, slot, int(named[2])), out, "interrupted")
            found.append(accept(out))
    return found
