"""Run the free checks and write the study for one agent's trigger measurement, or reopen the one in a folder."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import msgspec
import tomlkit
from msgspec.structs import replace

from heeded.agents.environment import UserEnvironment
from heeded.study.folder import SPEC, TRIGGER_PLAN
from heeded.study.kinds.trigger.arms import TriggerArm, find_sandbox_needs, write_arms
from heeded.study.kinds.trigger.cases import TriggerCase
from heeded.study.kinds.trigger.checks import TriggerArmCheck, check_arm, find_lint_obstacle, lint_cases
from heeded.study.kinds.trigger.detector import UseDetector
from heeded.study.kinds.trigger.plan import (
    TriggerPlan,
    TriggerQuestion,
    build_case_task,
    digest_question,
    read_plan,
    write_case_task,
    write_plan,
)
from heeded.study.kinds.trigger.records import StoppedCase, TriggerArmResult, TriggerObstacle
from heeded.study.spec.records import ArmProbe, StudyRegistration
from heeded.study.spec.schema import DecisionRuleSpec, Study, StudySpec
from heeded.study.spec.validation import validate_spec
from heeded.study.trial.access import require_keys
from heeded.study.workspace.runtime import StudyRuntime, open_runtime
from heeded.study.workspace.trees import delete_path
from heeded.util.errors import HeededError, RefusalError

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
