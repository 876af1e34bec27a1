"""A measurement in its folder, for the web pages. Rates are counted again from its trials, once the last is played."""

from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from heeded.evidence.errors import HeededError
from heeded.evidence.redaction import redact
from heeded.store.study_folders import KnownFolder
from heeded.study.folder import TRIGGER_PLAN, TRIGGER_RESULT, check_folder_format, record_bytes
from heeded.study.ledger.dataset import Dataset, changed_plan, read_records, read_registration
from heeded.study.ledger.entries import read_ledger
from heeded.study.pages.cache import WhileUnchanged
from heeded.study.plan import digests
from heeded.study.plan.spec import TaskSpec, is_scripted
from heeded.study.plan.study import Task
from heeded.study.plan.tasks import INSTRUCTION
from heeded.study.records import Registration
from heeded.study.trigger_runs import TRIGGER_STEP
from heeded.triggers.cases import Case
from heeded.triggers.gate import judge_gate
from heeded.triggers.measuring import rated
from heeded.triggers.plan import Plan, read_plan
from heeded.triggers.records import AgentResult, ArmResult, Gate, Measurement, StoppedCase


class AgentVisit(Struct, frozen=True, kw_only=True):
    agent: str
    addon: str | None = None
    version: str | None = None
    scripted: bool = False
    done: int | None = None
    planned: int | None = None
    faults: tuple[str, ...] = ()
    arms: tuple[ArmResult, ...] = ()
    """While trials are left, only those that met an obstacle."""
    stopped_cases: tuple[StoppedCase, ...] = ()
    gate: Gate | None = None
    next: str | None = None


class MeasurementVisit(Struct, frozen=True, kw_only=True):
    id: str
    folder: str
    addon: str
    agents: list[AgentVisit]
    problem: str | None = None


_finished = WhileUnchanged[AgentVisit]()


def visit_measurement(known: KnownFolder) -> MeasurementVisit:
    answer = partial(MeasurementVisit, id=known.id, folder=str(known.path))
    try:
        check_folder_format(known.path, (TRIGGER_RESULT,))
        last = _last_result(known.path)
        told = {each.agent: each for each in last.agents} if last else {}
        plans = sorted([*known.path.glob(TRIGGER_PLAN), *known.path.glob(f"*/{TRIGGER_PLAN}")])
        played = [found for plan in plans if (found := _agent(plan.parent, told.get(plan.parent.name)))]
    except (HeededError, OSError) as error:
        return answer(addon=known.path.name, agents=[], problem=str(error))
    names = {each.agent for each in played}
    barred = [AgentVisit(agent=name, arms=_barred(each)) for name, each in told.items() if name not in names]
    addon = next((each.addon for each in played if each.addon), last.addon if last else known.path.name)
    return answer(addon=addon, agents=[*played, *barred])


def _last_result(folder: Path) -> Measurement | None:
    """No digest vouches for this file, so it gives only the reasons for having no rate."""
    try:
        return msgspec.json.decode(record_bytes(folder / TRIGGER_RESULT), type=Measurement)
    except (FileNotFoundError, msgspec.DecodeError, ValueError):
        return None


def _barred(last: AgentResult | None) -> tuple[ArmResult, ...]:
    return tuple(arm for arm in last.arms if arm.status != "measured") if last else ()


def _agent(root: Path, last: AgentResult | None) -> AgentVisit | None:
    ledger = read_ledger(root)
    registration, fault = read_registration(ledger)
    if registration is None:
        fault = ledger.fault or fault
        return AgentVisit(agent=root.name, faults=(fault,)) if fault else None
    make = partial(_counted, root, registration)
    found = _finished.get(root, registration.spec, make) if ledger.last("sealed") else make()
    return replace(found, arms=_barred(last)) if found.next else found


def _counted(root: Path, registration: Registration) -> AgentVisit:
    dataset, _ = read_records(root, with_plan=False)
    pin = registration.check.agent
    found = AgentVisit(
        agent=registration.spec.agent.name,
        version=pin.version if pin else None,
        scripted=is_scripted(registration.spec),
        done=len(dataset.counted),
        planned=len(registration.schedule),
        faults=(*dataset.faults, *_plan_faults(root, registration)),
    )
    if found.faults:
        return found
    plan = read_plan(root)
    found = replace(found, addon=plan.detector.name if plan.detector else None, stopped_cases=plan.stopped)
    if not dataset.is_sealed:
        return replace(found, next=TRIGGER_STEP)
    arms = _rates(dataset, plan)
    return replace(found, arms=arms, gate=judge_gate(plan.thresholds, arms, len(plan.stopped)))


def _plan_faults(root: Path, registration: Registration) -> list[str]:
    """Of what the rates are counted by: the plan and its cases."""
    source, names = f"source:{TRIGGER_PLAN}", {slot.task for slot in registration.schedule}
    now = {source: digests.path_digest(root / TRIGGER_PLAN)}
    for name in sorted(names):
        task = Task(name=name, folder=root / "tasks" / name, instruction="", spec=TaskSpec())
        now[f"task:{name}"] = digests.task_digest(task)
    changes = digests.differences({key: registration.digests.get(key, digests.MISSING) for key in now}, now)
    return [changed_plan(changes)] if changes else []


def _rates(dataset: Dataset, plan: Plan) -> tuple[ArmResult, ...]:
    if (detector := plan.detector) is None:
        return plan.arms
    cases = []
    for name, (expect, split) in plan.cases.items():
        folder = dataset.root / "tasks" / name
        fields = {"id": name, "prompt": redact((folder / INSTRUCTION).read_text("utf-8"))}
        case = msgspec.convert(fields | {"expect": expect, "split": split}, Case)
        cases.append(replace(case, verifier=folder / "tests" if name in detector.whole_turns else None))
    return tuple(rated(arm, detector, dataset, cases) for arm in plan.arms)
