"""The question that a trigger measurement asks, the plan that registration freezes, and the task for each case."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from heeded.study.folder import TRIGGER_PLAN, read_record_bytes
from heeded.study.kinds.trigger.arms import TriggerVariants
from heeded.study.kinds.trigger.cases import TriggerCase
from heeded.study.kinds.trigger.detector import UseDetector
from heeded.study.kinds.trigger.records import StoppedCase, TriggerArmResult, TriggerThresholds
from heeded.study.kinds.trigger.subject import TriggerSubject
from heeded.study.spec.digests import digest_listing, digest_record, iter_file_digests
from heeded.study.spec.loading import INSTRUCTION
from heeded.study.spec.schema import AgentSpec, ModelSpec, StudyTask, TaskSpec
from heeded.study.workspace.trees import copy_folder
from heeded.util.bounded_reads import hash_file
from heeded.util.errors import HeededError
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
