"""What a measurement is asked, and the plan that its registration locks."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from heeded.evidence.errors import HeededError
from heeded.evidence.formats import TRIGGER_FORMAT
from heeded.study.folder import TRIGGER_PLAN, record_bytes
from heeded.study.plan.digests import record_digest
from heeded.study.plan.spec import AgentSpec, ModelSpec
from heeded.triggers.arms import Variants
from heeded.triggers.cases import Case
from heeded.triggers.detector import Detector
from heeded.triggers.records import ArmResult, StoppedCase, Thresholds
from heeded.triggers.subject import Subject
from heeded.triggers.tasks import case_digest, content_digest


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

    format: int = TRIGGER_FORMAT
    digest: str
    thresholds: Thresholds
    cases: dict[str, tuple[str, str | None]] = {}
    """The expectation and the split of each case that is played."""
    stopped: tuple[StoppedCase, ...] = ()
    arms: tuple[ArmResult, ...]
    """As the free checks left them. Those that are `measured` are played."""
    detector: Detector | None = None


def question_digest(question: Question) -> str:
    subject = question.subject
    script = question.model.script and content_digest(Path(question.model.script))
    addon = subject.kind, subject.name, subject.example, content_digest(subject.path)
    options = question.variants, question.repeats, question.thresholds, question.lint, question.whole_turns
    return record_digest(
        (addon, list(map(case_digest, question.cases)), question.agent, question.model, script, options)
    )


def write_plan(root: Path, plan: Plan) -> None:
    (root / TRIGGER_PLAN).write_bytes(msgspec.json.format(msgspec.json.encode(plan)) + b"\n")


def read_plan(root: Path) -> Plan:
    try:
        return msgspec.json.decode(record_bytes(root / TRIGGER_PLAN), type=Plan)
    except (OSError, ValueError, msgspec.DecodeError):
        raise HeededError(f"{root} holds no readable {TRIGGER_PLAN}. Give another folder with --out.") from None
