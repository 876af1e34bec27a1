"""Turn the question of a trigger measurement into a plan that registration freezes: run the free checks and write one
agent's study, or reopen the one in a folder.
"""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import msgspec
import tomlkit
from msgspec import Struct
from msgspec.structs import replace

from heeded.agents.environment import UserEnvironment
from heeded.study.folder import SPEC, TRIGGER_PLAN, read_record_bytes
from heeded.study.kinds.trigger.arms import TriggerArm, TriggerVariants, find_sandbox_needs, write_arms
from heeded.study.kinds.trigger.cases import TriggerCase
from heeded.study.kinds.trigger.checks import TriggerArmCheck, check_arm, find_lint_obstacle, lint_cases
from heeded.study.kinds.trigger.rates import UseDetector
from heeded.study.kinds.trigger.records import StoppedCase, TriggerArmResult, TriggerObstacle, TriggerThresholds
from heeded.study.kinds.trigger.subject import TriggerSubject
from heeded.study.spec.digests import digest_listing, digest_record, iter_file_digests
from heeded.study.spec.loading import INSTRUCTION
from heeded.study.spec.records import ArmProbe, StudyRegistration
from heeded.study.spec.schema import AgentSpec, DecisionRuleSpec, ModelSpec, Study, StudySpec, StudyTask, TaskSpec
from heeded.study.spec.validation import validate_spec
from heeded.study.trial.access import require_keys
from heeded.study.workspace.runtime import StudyRuntime, open_runtime
from heeded.study.workspace.trees import copy_folder, delete_path
from heeded.util.bounded_reads import hash_file
from heeded.util.errors import HeededError, RefusalError
from heeded.util.formats import TRIGGER_FORMAT


def build_case_task(case: TriggerCase, folder: Path) -> StudyTask:
    verified = case.verifier is not None
    return StudyTask(name=case.id, folder=folder, instruction=case.prompt, spec=TaskSpec(), has_verifier=verified)


def write_case_task(case: TriggerCase, folder: Path) -> StudyTask:
    """Write a case as a task, with copies of its files so that it is frozen. A task already written is left alone."""
    if not (folder / INSTRUCTION).exists():
        workspace = folder / "workspace"
        workspace.mkdir(parents=True, exist_ok=True)
        if case.workspace:
            copy_folder(case.workspace, workspace)
        for name, source in case.files.items():
            _copy_input(source, workspace / name)
        if case.verifier:
            _copy_input(case.verifier, folder / ("tests" if case.verifier.is_dir() else "tests/test.sh"))
        (folder / INSTRUCTION).write_text(case.prompt, encoding="utf-8")
    return build_case_task(case, folder)


def _digest_case(case: TriggerCase) -> str:
    inputs = {name: _digest_content(path) for name, path in case.files.items()}
    parts = [_digest_content(path) if path else None for path in (case.workspace, case.verifier)]
    return digest_record((case.id, case.prompt, case.expect, case.split, inputs, parts))


def _digest_content(path: Path) -> str:
    return digest_listing(iter_file_digests(path)) if path.is_dir() else hash_file(path)


def _copy_input(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        copy_folder(source, target)
    else:
        target.unlink(missing_ok=True)  # The workspace may have a link there.
        shutil.copy(source, target)


class TriggerQuestion(Struct, frozen=True, kw_only=True):
    """Everything about one agent's measurement that is fixed before the first trial."""

    subject: TriggerSubject
    cases: Sequence[TriggerCase]
    agent: AgentSpec
    model: ModelSpec
    variants: TriggerVariants = TriggerVariants()
    repeats: int = 3
    thresholds: TriggerThresholds = TriggerThresholds()
    lint: bool = True
    whole_turns: bool = False
    withheld: Sequence[Path] = ()


class TriggerPlan(Struct, frozen=True, kw_only=True):
    """The plan of a trigger measurement. Registration freezes it as one of the study's sources."""

    format: int = TRIGGER_FORMAT
    digest: str
    thresholds: TriggerThresholds
    cases: dict[str, tuple[str, str | None]] = {}
    """The expectation and the split of each case that is run."""
    stopped: tuple[StoppedCase, ...] = ()
    arms: tuple[TriggerArmResult, ...]
    """The arms after the free checks. Those whose status is `measured` are run."""
    detector: UseDetector | None = None


def digest_question(question: TriggerQuestion) -> str:
    subject = question.subject
    script = question.model.script and _digest_content(Path(question.model.script))
    addon = subject.kind, subject.name, subject.example, _digest_content(subject.path)
    options = question.variants, question.repeats, question.thresholds, question.lint, question.whole_turns
    return digest_record(
        (addon, list(map(_digest_case, question.cases)), question.agent, question.model, script, options)
    )


def write_plan(root: Path, plan: TriggerPlan) -> None:
    (root / TRIGGER_PLAN).write_bytes(msgspec.json.format(msgspec.json.encode(plan)) + b"\n")


def read_plan(root: Path) -> TriggerPlan:
    try:
        return msgspec.json.decode(read_record_bytes(root / TRIGGER_PLAN), type=TriggerPlan)
    except (OSError, ValueError, msgspec.DecodeError):
        raise HeededError(f"{root} holds no readable {TRIGGER_PLAN}. Give another folder with --out.") from None


_PROBE = TriggerCase("probe", "Carry on.", "may")
_FLAGS = {"upstream": "--upstream", "key_env": "--key-env", "script": "--script", "timeout": "--timeout"}


class WrittenMeasurement(NamedTuple):
    """One agent's study, with the arms and cases that passed the free checks."""

    plan: TriggerPlan
    detector: UseDetector
    cases: Sequence[TriggerCase]
    study: Study
    runtime: StudyRuntime
    probes: dict[str, ArmProbe]

    @property
    def models(self) -> set[str]:
        """The models that the agent asked for in the probes."""
        return {probe.model for probe in self.probes.values() if probe.model}


class RefusedMeasurement(NamedTuple):
    """The free checks left nothing to run. The plan's arms say why."""

    plan: TriggerPlan
    runtime: StudyRuntime | None


def reopen_measurement(
    question: TriggerQuestion, root: Path, registration: StudyRegistration, environment: UserEnvironment
) -> WrittenMeasurement:
    """Reopen the study that is registered in `root`. Raises if it asks another question."""
    plan = read_plan(root)
    if plan.digest != digest_question(question) or plan.detector is None:
        raise RefusalError(
            f"{root} is frozen with another add-on, other cases or other options. Give a new folder with --out."
        )
    cases = [case for case in question.cases if case.id in plan.cases]
    tasks = tuple(build_case_task(case, root / "tasks" / case.id) for case in cases)
    study = Study(root=root, spec=registration.spec, tasks=tasks)
    require_keys(study, environment.variables)
    runtime = open_runtime(study, environment.variables)
    return WrittenMeasurement(plan, plan.detector, cases, study, runtime, registration.check.arms)


def write_measurement(
    question: TriggerQuestion, root: Path, environment: UserEnvironment, notify: Callable[[str], object]
) -> WrittenMeasurement | RefusedMeasurement:
    """Write each arm into `root` and check it at no cost, then write a study of the arms and cases that passed."""
    digest = digest_question(question)
    subject, name = question.subject, question.agent.name
    spec = _build_spec(question, environment)
    _validate_spec(spec, root, environment)
    arms = write_arms(subject, question.variants, name, root, environment, question.withheld)
    spec = replace(spec, arms={arm: each.spec for arm, each in arms.items()})
    study = Study(root=root, spec=spec, tasks=(write_case_task(_PROBE, root / "controls" / _PROBE.id),))
    try:
        runtime = open_runtime(study, environment.variables)
    except HeededError as error:
        broken = TriggerArmCheck(TriggerObstacle("invalid", str(error)))
        results = tuple(_build_arm_result(name, arm, each.label, broken, None) for arm, each in arms.items())
        return RefusedMeasurement(TriggerPlan(digest=digest, thresholds=question.thresholds, arms=results), None)
    notify(f"{name}: checking, at no cost, that {subject.name} is offered and works")
    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        checks = dict(zip(arms, pool.map(lambda arm: check_arm(study, arm, runtime, subject), arms), strict=True))
    plan = _build_plan(question, digest, arms, checks)
    if plan.detector is None:
        return RefusedMeasurement(plan, runtime)
    passed = {arm: checked for arm, checked in checks.items() if not checked.obstacle}
    cases = [case for case in question.cases if case.id in plan.cases]
    spec = replace(spec, arms={arm: spec.arms[arm] for arm in passed}, sources=(TRIGGER_PLAN,))
    write_plan(root, plan)
    (root / SPEC).write_text(tomlkit.dumps(_drop_nulls(msgspec.json.decode(msgspec.json.encode(spec)))), "utf-8")
    delete_path(root / "tasks")
    study = Study(root=root, spec=spec, tasks=tuple(write_case_task(case, root / "tasks" / case.id) for case in cases))
    probes = {arm: checked.probe for arm, checked in passed.items() if checked.probe}
    return WrittenMeasurement(plan, plan.detector, cases, study, runtime, probes)


def _build_spec(question: TriggerQuestion, environment: UserEnvironment) -> StudySpec:
    """Build the study's spec, without its arms."""
    subject = question.subject
    needs = find_sandbox_needs(subject, environment)
    agent = replace(
        question.agent,
        programs=(*needs.programs, *question.agent.programs),
        mounts=(*needs.mounts, *question.agent.mounts),
    )
    return StudySpec(
        question=f"Does the model choose {subject.name} unprompted?",
        repeats=question.repeats,
        agent=agent,
        model=question.model,
        decision=DecisionRuleSpec(replacements=1),
    )


def _build_plan(
    question: TriggerQuestion, digest: str, arms: Mapping[str, TriggerArm], checks: Mapping[str, TriggerArmCheck]
) -> TriggerPlan:
    """Build the plan. It has a detector only if an arm passed its free checks and the lint left enough cases."""
    subject, name = question.subject, question.agent.name
    passed = {arm: checked for arm, checked in checks.items() if not checked.obstacle}
    listed = (tool for checked in passed.values() for tool in checked.tool_names)
    known = replace(subject, tool_names=tuple(dict.fromkeys((*subject.tool_names, *listed))))
    cases, stopped = list(question.cases), list[StoppedCase]()
    if question.lint:
        cases, stopped = lint_cases(cases, known, question.variants.descriptions)
    refusal = find_lint_obstacle(question.cases, cases)
    first = next(iter(passed.values()), None)
    return TriggerPlan(
        digest=digest,
        thresholds=question.thresholds,
        cases={case.id: (case.expect, case.split) for case in cases},
        stopped=tuple(stopped),
        arms=tuple(_build_arm_result(name, arm, arms[arm].label, checked, refusal) for arm, checked in checks.items()),
        detector=UseDetector(
            agent=name,
            name=subject.name,
            parts=first.parts,
            hooks=first.hooks,
            policy_arms=tuple(arm for arm in passed if arms[arm].tests_instruction_file),
            whole_turns=tuple(case.id for case in cases if case.verifier),
        )
        if first and not refusal
        else None,
    )


def _validate_spec(spec: StudySpec, root: Path, environment: UserEnvironment) -> None:
    for key, message in validate_spec(spec, root):
        if key[0] in ("agent", "model"):
            raise HeededError(f"{_FLAGS.get(str(key[-1]), '--agent')}: {message}")
    require_keys(Study(root=root, spec=spec, tasks=()), environment.variables)


def _build_arm_result(
    agent: str, arm: str, label: str, checked: TriggerArmCheck, refusal: TriggerObstacle | None
) -> TriggerArmResult:
    result = TriggerArmResult(
        agent=agent, arm=arm, label=label, status="measured", delivery=checked.delivery, notes=checked.notes
    )
    return result.apply_obstacle(checked.obstacle or refusal)


def _drop_nulls(table: dict[str, object]) -> dict[str, object]:
    """Drop null values, which TOML cannot hold."""
    given = {key: value for key, value in table.items() if value is not None}
    return {key: _drop_nulls(value) if isinstance(value, dict) else value for key, value in given.items()}
