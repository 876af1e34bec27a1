"""What a trigger measurement is asked, and what it answers."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from heeded.evidence.formats import TRIGGER_FORMAT
from heeded.evidence.vocabulary import AddonKind, Provenance
from heeded.exchange.eval_cases.records import Expect, Split
from heeded.study.running.study_meter import Spend

Status = Literal["measured", "not_offered", "not_testable", "invalid"]

EXPECTATIONS: tuple[Expect, ...] = ("should", "may", "should_not")
SPLITS: tuple[Split, ...] = ("tuning", "held_out")


class Thresholds(Struct, frozen=True, kw_only=True):
    min_should: float | None = None
    max_should_not: float | None = None
    on: Literal["estimate", "interval"] = "estimate"
    """With `interval`, the whole of it must clear a threshold."""


class Obstacle(Struct, frozen=True):
    """Why there is no rate."""

    status: Status
    reason: str
    next: str | None = None


class StoppedCase(Struct, frozen=True, kw_only=True):
    id: str
    place: str
    reason: str


class Rate(Struct, frozen=True):
    """Trials with an organic use, among those that count."""

    used: int
    valid: int
    interval: tuple[float, float] | None
    """For exactly these cases: trials are the sample."""
    general_interval: tuple[float, float] | None = None
    """For prompts like these: cases are the sample, so repeats do not narrow it."""


class Rates(Struct, frozen=True, kw_only=True):
    should: Rate | None = None
    may: Rate | None = None
    should_not: Rate | None = None


class CaseResult(Struct, frozen=True, kw_only=True):
    id: str
    prompt: str
    expect: Expect
    split: Split
    used: int
    valid: int
    won_by: dict[str, int]
    """The other add-on that the model took first, in trials with no use of this one."""
    directed: dict[Provenance, int]
    """Trials whose only uses were not organic."""


class Verified(Struct, frozen=True, kw_only=True):
    """Trials of cases that have a verifier. The model chose the side that each is on, so this is no effect."""

    used: bool
    trials: int
    passed: int
    mean_usd: float | None
    mean_tokens: float | None


class Control(Struct, frozen=True, kw_only=True):
    kind: Literal["positive", "negative"]
    prompt: str
    used: bool | None
    """None if the trial did not count."""


class Calibration(Struct, frozen=True, kw_only=True):
    trials: int
    expected_usd: float | None
    expected_tokens: int | None
    """Both for the whole schedule."""
    most_calls: int | None
    most_tokens: int | None
    most_usd: float | None


class ArmResult(Rates, frozen=True, kw_only=True):
    agent: str
    arm: str
    label: str
    status: Status
    reason: str | None = None
    next: str | None = None
    delivery: str | None = None
    """How the add-on's entry reached the model in the probe."""
    splits: dict[Split, Rates] = {}
    provenance: dict[Provenance, int] = {}
    """Trials with a use, each under its first organic use, or else its first."""
    lost: dict[str, int] = {}
    """Planned trials that are in no rate, by cause."""
    cases: tuple[CaseResult, ...] = ()
    verified: tuple[Verified, ...] = ()
    notes: tuple[str, ...] = ()

    def barred(self, obstacle: Obstacle | None) -> "ArmResult":
        return replace(self, **asdict(obstacle)) if obstacle else self


class AgentResult(Struct, frozen=True, kw_only=True):
    agent: str
    version: str | None = None
    arms: tuple[ArmResult, ...]
    controls: tuple[Control, ...] = ()
    calibration: Calibration | None = None
    spend: Spend = Spend()
    scripted: bool = False
    """Then all dollars are only what a real model would have cost."""
    registration: str | None = None
    stopped: str | None = None
    """The code of what ended the run while trials were left."""


class Gate(Struct, frozen=True, kw_only=True):
    thresholds: Thresholds
    passed: bool
    failures: tuple[str, ...]


class Measurement(Rates, frozen=True, kw_only=True):
    """The status and the rates are those of the first agent's first arm. Nothing is pooled."""

    status: Status
    reason: str | None
    next: str | None
    addon: str
    kind: AddonKind
    agents: tuple[AgentResult, ...]
    stopped_cases: tuple[StoppedCase, ...]
    gate: Gate | None
    notes: tuple[str, ...]
    folder: str | None = None
    format: int = TRIGGER_FORMAT

    @property
    def arms(self) -> list[ArmResult]:
        return [arm for agent in self.agents for arm in agent.arms]
