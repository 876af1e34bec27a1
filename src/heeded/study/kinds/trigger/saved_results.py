"""Read a trigger measurement from its folder, for the web pages.

Rates are recomputed from the trials, once the last of them has run.
"""

from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from heeded.store.results import KnownStudyFolder
from heeded.study.folder import TRIGGER_PLAN, TRIGGER_RESULT, TRIGGER_RUN_HINT, check_folder_format, read_record_bytes
from heeded.study.kinds.trigger.cases import TriggerCase
from heeded.study.kinds.trigger.kind import score_arm
from heeded.study.kinds.trigger.plan import TriggerPlan, read_plan
from heeded.study.kinds.trigger.rates import judge_gate
from heeded.study.kinds.trigger.records import (
    StoppedCase,
    TriggerAgentResult,
    TriggerArmResult,
    TriggerGate,
    TriggerMeasurement,
)
from heeded.study.ledger.dataset import StudyDataset, describe_plan_changes, read_records, read_registration
from heeded.study.ledger.entries import read_ledger
from heeded.study.report.page_cache import SealedStudyCache
from heeded.study.spec import digests
from heeded.study.spec.loading import INSTRUCTION
from heeded.study.spec.records import StudyRegistration
from heeded.study.spec.schema import StudyTask, TaskSpec, is_scripted
from heeded.util.errors import HeededError
from heeded.util.redaction import redact


class SavedAgentMeasurement(Struct, frozen=True, kw_only=True):
    """One agent's part of a saved trigger measurement."""

    agent: str
    addon: str | None = None
    version: str | None = None
    scripted: bool = False
    done: int | None = None
    planned: int | None = None
    faults: tuple[str, ...] = ()
    arms: tuple[TriggerArmResult, ...] = ()
    """While trials are left, only the arms that met an obstacle."""
    stopped_cases: tuple[StoppedCase, ...] = ()
    gate: TriggerGate | None = None
    next: str | None = None


class SavedTriggerMeasurement(Struct, frozen=True, kw_only=True):
    id: str
    folder: str
    addon: str
    agents: list[SavedAgentMeasurement]
    problem: str | None = None


_finished_cache = SealedStudyCache[SavedAgentMeasurement]()


def load_saved_measurement(known: KnownStudyFolder) -> SavedTriggerMeasurement:
    """Load a measurement from its folder. An error in reading it is returned as `problem`."""
    answer = partial(SavedTriggerMeasurement, id=known.id, folder=str(known.path))
    try:
        check_folder_format(known.path, (TRIGGER_RESULT,))
        last = _read_last_result(known.path)
        last_by_agent = {each.agent: each for each in last.agents} if last else {}
        plans = sorted([*known.path.glob(TRIGGER_PLAN), *known.path.glob(f"*/{TRIGGER_PLAN}")])
        registered = [
            found for plan in plans if (found := _load_agent(plan.parent, last_by_agent.get(plan.parent.name)))
        ]
    except (HeededError, OSError) as error:
        return answer(addon=known.path.name, agents=[], problem=str(error))
    names = {each.agent for each in registered}
    unregistered = [
        SavedAgentMeasurement(agent=name, arms=_list_unmeasured_arms(each))
        for name, each in last_by_agent.items()
        if name not in names
    ]
    addon = next((each.addon for each in registered if each.addon), last.addon if last else known.path.name)
    return answer(addon=addon, agents=[*registered, *unregistered])


def _read_last_result(folder: Path) -> TriggerMeasurement | None:
    """Read the saved result. No digest covers this file, so it is used only for the reasons that arms have no rate."""
    try:
        return msgspec.json.decode(read_record_bytes(folder / TRIGGER_RESULT), type=TriggerMeasurement)
    except (FileNotFoundError, msgspec.DecodeError, ValueError):
        return None


def _list_unmeasured_arms(last: TriggerAgentResult | None) -> tuple[TriggerArmResult, ...]:
    return tuple(arm for arm in last.arms if arm.status != "measured") if last else ()


def _load_agent(root: Path, last: TriggerAgentResult | None) -> SavedAgentMeasurement | None:
    ledger = read_ledger(root)
    registration, fault = read_registration(ledger)
    if registration is None:
        fault = ledger.fault or fault
        return SavedAgentMeasurement(agent=root.name, faults=(fault,)) if fault else None
    make = partial(_recount_agent, root, registration)
    found = _finished_cache.get(root, registration.spec, make) if ledger.find_last("sealed") else make()
    return replace(found, arms=_list_unmeasured_arms(last)) if found.next else found


def _recount_agent(root: Path, registration: StudyRegistration) -> SavedAgentMeasurement:
    dataset, _ = read_records(root, with_plan=False)
    pin = registration.check.agent
    found = SavedAgentMeasurement(
        agent=registration.spec.agent.name,
        version=pin.version if pin else None,
        scripted=is_scripted(registration.spec),
        done=len(dataset.counted),
        planned=len(registration.schedule),
        faults=(*dataset.faults, *_find_plan_changes(root, registration)),
    )
    if found.faults:
        return found
    plan = read_plan(root)
    found = replace(found, addon=plan.detector.name if plan.detector else None, stopped_cases=plan.stopped)
    if not dataset.is_sealed:
        return replace(found, next=TRIGGER_RUN_HINT)
    arms = _recompute_rates(dataset, plan)
    return replace(found, arms=arms, gate=judge_gate(plan.thresholds, arms, len(plan.stopped)))


def _find_plan_changes(root: Path, registration: StudyRegistration) -> list[str]:
    """Report changes since registration to what the rates depend on: the plan and its cases."""
    source, names = f"source:{TRIGGER_PLAN}", {slot.task for slot in registration.schedule}
    now = {source: digests.digest_path(root / TRIGGER_PLAN)}
    for name in sorted(names):
        task = StudyTask(name=name, folder=root / "tasks" / name, instruction="", spec=TaskSpec())
        now[f"task:{name}"] = digests.digest_task(task)
    changes = digests.describe_digest_changes({key: registration.digests.get(key, digests.MISSING) for key in now}, now)
    return [describe_plan_changes(changes)] if changes else []


def _recompute_rates(dataset: StudyDataset, plan: TriggerPlan) -> tuple[TriggerArmResult, ...]:
    detector = plan.detector
    if detector is None:
        return plan.arms
    cases = []
    for name, (expect, split) in plan.cases.items():
        folder = dataset.root / "tasks" / name
        fields = {"id": name, "prompt": redact((folder / INSTRUCTION).read_text("utf-8"))}
        case = msgspec.convert(fields | {"expect": expect, "split": split}, TriggerCase)
        cases.append(replace(case, verifier=folder / "tests" if name in detector.whole_turns else None))
    return tuple(score_arm(arm, detector, dataset, cases) for arm in plan.arms)
