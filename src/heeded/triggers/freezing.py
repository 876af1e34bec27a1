"""Writing one agent's measurement as a registered study, and finding it again."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import msgspec
import tomlkit
from msgspec import Struct
from msgspec.structs import replace

from heeded.agents.environment import Environment
from heeded.evidence.errors import HeededError, Refusal
from heeded.study import lifecycle
from heeded.study.dataset import read_registration
from heeded.study.digests import plan_digests, record_digest
from heeded.study.folder import SPEC, TRIGGER_PLAN, record_bytes
from heeded.study.launching import upstream_of
from heeded.study.ledger import read_ledger
from heeded.study.plan import Study
from heeded.study.records import Check
from heeded.study.rig import Rig, open_rig
from heeded.study.spec import AgentSpec, DecisionSpec, ModelSpec, StudySpec
from heeded.study.spec_faults import faults_in
from heeded.study.trees import delete
from heeded.triggers.arms import Variants, needs_of, write_arms
from heeded.triggers.cases import Case
from heeded.triggers.detector import Detector
from heeded.triggers.proving import Proof, prove
from heeded.triggers.records import ArmResult, Obstacle, StoppedCase, Thresholds
from heeded.triggers.screening import linted
from heeded.triggers.subject import Subject
from heeded.triggers.tasks import case_digest, content_digest, task_of, write_task

_PROBE = Case("probe", "Carry on.", "may")
_FLAGS = {"upstream": "--upstream", "key_env": "--key-env", "script": "--script", "timeout": "--timeout"}
_PATIENCE = 3


class Question(Struct, frozen=True, kw_only=True):
    """All that is fixed before the first trial."""

    subject: Subject
    cases: Sequence[Case]
    agent: AgentSpec
    model: ModelSpec
    variants: Variants = Variants()
    repeats: int = 3
    thresholds: Thresholds = Thresholds()
    lint: bool = True
    whole_turns: bool = False
    withheld: Sequence[Path] = ()


class Plan(Struct, frozen=True, kw_only=True):
    """Locked by the registration, as one of its sources."""

    digest: str
    thresholds: Thresholds
    cases: dict[str, tuple[str, str | None]] = {}
    """The expectation and the split of each case that is played."""
    stopped: tuple[StoppedCase, ...] = ()
    arms: tuple[ArmResult, ...]
    """As the free checks left them. Those that are `measured` are played."""
    detector: Detector | None = None


class Frozen(NamedTuple):
    plan: Plan
    rig: Rig | None
    study: Study | None = None
    check: Check | None = None
    registration: str | None = None


def freeze(question: Question, root: Path, environment: Environment, say: Callable[[str], object]) -> Frozen:
    digest = _digest(question)
    registration, _ = read_registration(read_ledger(root))
    if registration is None:
        return _first_time(question, digest, root, environment, say)
    try:
        plan = msgspec.json.decode(record_bytes(root / TRIGGER_PLAN), type=Plan)
    except (OSError, msgspec.DecodeError):
        raise HeededError(f"{root} holds no readable {TRIGGER_PLAN}. Give another folder with --out.") from None
    if plan.digest != digest:
        raise Refusal(
            f"{root} is frozen with another add-on, other cases or other options. Give a new folder with --out."
        )
    tasks = tuple(task_of(case, root / "tasks" / case.id) for case in question.cases if case.id in plan.cases)
    study = _watched(Study(root=root, spec=registration.spec, tasks=tasks), plan, question)
    upstream_of(study, environment.variables)
    return Frozen(plan, open_rig(study, environment.variables), study, registration.check, registration.id)


def _first_time(
    question: Question, digest: str, root: Path, environment: Environment, say: Callable[[str], object]
) -> Frozen:
    subject, name = question.subject, question.agent.name
    needs = needs_of(subject, environment)
    agent = replace(
        question.agent,
        programs=(*needs.programs, *question.agent.programs),
        mounts=(*needs.mounts, *question.agent.mounts),
    )
    spec = StudySpec(
        question=f"Does the model choose {subject.name} unprompted?",
        repeats=question.repeats,
        agent=agent,
        model=question.model,
        decision=DecisionSpec(replacements=1),
    )
    _validate(spec, root, environment)
    arms = write_arms(subject, question.variants, name, root, environment, question.withheld)
    spec = replace(spec, arms={arm: each.spec for arm, each in arms.items()})
    study = Study(root=root, spec=spec, tasks=(write_task(_PROBE, root / "controls" / _PROBE.id),))
    try:
        rig = open_rig(study, environment.variables)
    except HeededError as error:
        broken = Proof(Obstacle("invalid", str(error)))
        results = tuple(_result(name, arm, each.label, broken, None) for arm, each in arms.items())
        return Frozen(Plan(digest=digest, thresholds=question.thresholds, arms=results), None)
    say(f"{name}: checking, at no cost, that {subject.name} is offered and works")
    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        proofs = dict(zip(arms, pool.map(lambda arm: prove(study, arm, rig, subject), arms), strict=True))
    proven = {arm: proof for arm, proof in proofs.items() if not proof.obstacle}
    listed = (tool for proof in proven.values() for tool in proof.tool_names)
    known = replace(subject, tool_names=tuple(dict.fromkeys((*subject.tool_names, *listed))))
    cases, stopped = list(question.cases), list[StoppedCase]()
    if question.lint:
        cases, stopped = linted(cases, known, question.variants.descriptions)
    refusal = _left_by_lint(question.cases, cases)
    first = next(iter(proven.values()), None)
    plan = Plan(
        digest=digest,
        thresholds=question.thresholds,
        cases={case.id: (case.expect, case.split) for case in cases},
        stopped=tuple(stopped),
        arms=tuple(_result(name, arm, arms[arm].label, proof, refusal) for arm, proof in proofs.items()),
        detector=Detector(
            agent=name,
            name=subject.name,
            parts=first.parts,
            hooks=first.hooks,
            policy_arms=tuple(arm for arm in proven if arms[arm].tests_instruction_file),
            whole_turns=tuple(case.id for case in cases if case.verifier),
        )
        if first and not refusal
        else None,
    )
    if plan.detector is None:
        return Frozen(plan, rig)
    spec = replace(spec, arms={arm: spec.arms[arm] for arm in proven}, sources=(TRIGGER_PLAN,))
    (root / TRIGGER_PLAN).write_bytes(msgspec.json.format(msgspec.json.encode(plan)) + b"\n")
    (root / SPEC).write_text(tomlkit.dumps(_without_nulls(msgspec.json.decode(msgspec.json.encode(spec)))), "utf-8")
    delete(root / "tasks")
    study = Study(root=root, spec=spec, tasks=tuple(write_task(case, root / "tasks" / case.id) for case in cases))
    probes = {arm: proof.probe for arm, proof in proven.items() if proof.probe}
    check = Check(time=datetime.now(UTC), digests=plan_digests(study), items=(), agent=rig.pin, arms=probes)
    registered = lifecycle.register(study, check)
    study = _watched(study, plan, question)
    return Frozen(plan, rig, study, check, registered.id)


def _watched(study: Study, plan: Plan, question: Question) -> Study:
    is_answered = plan.detector.is_answered if plan.detector and not question.whole_turns else None
    return replace(study, is_answered=is_answered, patience=_PATIENCE, marks_delivery=False, extends_instructions=True)


def _validate(spec: StudySpec, root: Path, environment: Environment) -> None:
    for key, message in faults_in(spec, root):
        if key[0] in ("agent", "model"):
            raise HeededError(f"{_FLAGS.get(str(key[-1]), '--agent')}: {message}")
    upstream_of(Study(root=root, spec=spec, tasks=()), environment.variables)


def _left_by_lint(given: Sequence[Case], kept: Sequence[Case]) -> Obstacle | None:
    gone = {case.expect for case in given} - {case.expect for case in kept}
    if kept and "should" not in gone:
        return None
    reason = f"The prompt lint stopped every {'`should` ' * bool(kept)}case, so nothing was spent."
    return Obstacle("invalid", reason, "Reword the prompts as a user would who does not know of the add-on.")


def _result(agent: str, arm: str, label: str, proof: Proof, refusal: Obstacle | None) -> ArmResult:
    result = ArmResult(agent=agent, arm=arm, label=label, status="measured", delivery=proof.delivery, notes=proof.notes)
    return result.barred(proof.obstacle or refusal)


def _digest(question: Question) -> str:
    subject = question.subject
    script = question.model.script and content_digest(Path(question.model.script))
    addon = subject.kind, subject.name, subject.example, content_digest(subject.path)
    options = question.variants, question.repeats, question.thresholds, question.lint, question.whole_turns
    return record_digest(
        (addon, list(map(case_digest, question.cases)), question.agent, question.model, script, options)
    )


def _without_nulls(table: dict[str, object]) -> dict[str, object]:
    """TOML has none."""
    given = {key: value for key, value in table.items() if value is not None}
    return {key: _without_nulls(value) if isinstance(value, dict) else value for key, value in given.items()}
