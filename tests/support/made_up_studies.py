"""Studies registered without their check, and made-up trials entered through the real ledger."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from heeded.cli.study.run import EXTENSIONS
from heeded.model.results import AddonDelivery
from heeded.study.ledger import lifecycle
from heeded.study.spec.digests import digest_bytes, digest_plan
from heeded.study.spec.records import AgentPin, ArmProbe, StudyCheck, StudyTreatment, TrialRecord
from heeded.study.spec.schema import ScheduleSlot, Study
from heeded.study.workspace.runtime import open_runtime
from support.studies import make_study

PIN = AgentPin(name="command", version="1.0", digest="a" * 64, path="/bin/sh")
RULES = StudyTreatment(kind="instructions", name="AGENTS.md", version="abcdef123456")
ARRIVED = AddonDelivery(kind="instructions", name="AGENTS.md", delivery="full", path="AGENTS.md", scope="project")

Fields = dict[str, Any]


def empty_check(study: Study, variables: Mapping[str, str]) -> StudyCheck:
    """Quick, and a planted fault reaches the run."""
    pin = open_runtime(study, variables, EXTENSIONS).pin
    return StudyCheck(time=datetime.now(UTC), digests=digest_plan(study), items=(), agent=pin, arms={})


def by_arm(slot: ScheduleSlot) -> Fields:
    """The control fails, and every other arm passes."""
    if slot.arm == "control":
        return {"ending": "failed", "arrivals": ()}
    return {"ending": "passed", "arrivals": (ARRIVED,), "offered": True}


def trial_of(slot: ScheduleSlot, attempt: int = 1, **fields: Any) -> TrialRecord:
    return TrialRecord(slot=slot, attempt=attempt, began=datetime.now(UTC), heeded_version="0", **fields)


def played(
    root: Path,
    outcome: Callable[[ScheduleSlot], Fields | list[Fields]] = by_arm,
    *,
    treatments: Mapping[str, Sequence[StudyTreatment]] | None = None,
    stop_after: int | None = None,
    evidence: Mapping[str, bytes] | None = None,
    **options: Any,
) -> Path:
    """`outcome` gives a slot's trial, or each of its attempts, and each holds the files of `evidence`.

    `options` are those of `write_study`.
    """
    files = {name: digest_bytes(data) for name, data in (evidence or {}).items()}
    study, held = make_study(root, **{"tasks": 6} | options), treatments or {"treatment": [RULES]}
    arms = {arm: ArmProbe(treatments=tuple(held.get(arm, ())), arrivals=None) for arm in study.spec.arms}
    check = StudyCheck(time=datetime.now(UTC), digests=digest_plan(study), items=(), agent=PIN, arms=arms)
    lifecycle.register_study(study, check)
    with lifecycle.open_run(study, PIN) as running:
        for slot in running.dataset.open_slots[:stop_after]:
            attempts = outcome(slot)
            for attempt, fields in enumerate(attempts if isinstance(attempts, list) else [attempts], 1):
                (folder := root / ".under-way" / f"{slot.number}-{attempt}").mkdir(parents=True)
                for name, data in (evidence or {}).items():
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    (folder / name).write_bytes(data)
                (folder / "trial.json").write_bytes(msgspec.json.encode(trial_of(slot, attempt, files=files, **fields)))
                running.accept(folder)
        if stop_after is None:
            running.seal()
    return root
