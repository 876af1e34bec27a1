"""The thresholds and results of a trigger measurement."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from heeded.ingest.exchange.eval_cases import CaseExpectation, CaseSplit
from heeded.model.vocabulary import AddonKind, UseProvenance
from heeded.study.runner.spending import RunSpending
from heeded.util.formats import TRIGGER_FORMAT

TriggerStatus = Literal["measured", "not_offered", "not_testable", "invalid"]

EXPECTATIONS: tuple[CaseExpectation, ...] = ("should", "may", "should_not")
SPLITS: tuple[CaseSplit, ...] = ("tuning", "held_out")


class TriggerThresholds(Struct, frozen=True, kw_only=True):
    min_should: float | None = None
    max_should_not: float | None = None
    on: Literal["estimate", "interval"] = "estimate"
    """With `interval`, the whole interval must clear a threshold."""


class TriggerObstacle(Struct, frozen=True):
    """The reason that an arm has no rate, and what to do about it."""

    status: TriggerStatus
    reason: str
    next: str | None = None


class StoppedCase(Struct, frozen=True, kw_only=True):
    """A case that the prompt lint rejected."""

    id: str
    place: str
    reason: str


class TriggerRate(Struct, frozen=True):
    """The number of trials with an organic use, among those that count."""

    used: int
    valid: int
    interval: tuple[float, float] | None
    """The interval for exactly these cases, with trials as the sample."""
    general_interval: tuple[float, float] | None = None
    """The interval for prompts like these. Cases are the sample, so repeats do not narrow it."""


class TriggerRates(Struct, frozen=True, kw_only=True):
    should: TriggerRate | None = None
    may: TriggerRate | None = None
    should_not: TriggerRate | None = None


class TriggerCaseResult(Struct, frozen=True, kw_only=True):
    id: str
    prompt: str
    expect: CaseExpectation
    split: CaseSplit
    used: int
    valid: int
    won_by: dict[str, int]
    """Counts of the other add-on that the model used first, in trials with no use of this one."""
    directed: dict[UseProvenance, int]
    """Trials whose only uses were not organic."""


class VerifierResults(Struct, frozen=True, kw_only=True):
    """The verifier's results in the trials with, or without, a use.

    The model chose which group each trial is in, so a difference between them is not an effect.
    """

    used: bool
    trials: int
    passed: int
    mean_usd: float | None
    mean_tokens: float | None


class TriggerControl(Struct, frozen=True, kw_only=True):
    kind: Literal["positive", "negative"]
    prompt: str
    used: bool | None
    """None if the trial did not count."""


class TriggerCalibration(Struct, frozen=True, kw_only=True):
    """The forecast from the first trials, and the limits that apply to the rest."""

    trials: int
    expected_usd: float | None
    expected_tokens: int | None
    """Like `expected_usd`, this is for the whole schedule."""
    most_calls: int | None
    most_tokens: int | None
    most_usd: float | None


class TriggerArmResult(TriggerRates, frozen=True, kw_only=True):
    agent: str
    arm: str
    label: str
    status: TriggerStatus
    reason: str | None = None
    next: str | None = None
    delivery: str | None = None
    """How the add-on's entry reached the model in the probe."""
    splits: dict[CaseSplit, TriggerRates] = {}
    provenance: dict[UseProvenance, int] = {}
    """Counts of the trials with a use, by the provenance of the first organic use, or else of the first use."""
    lost: dict[str, int] = {}
    """Counts of the planned trials that are left out of every rate, by cause."""
    cases: tuple[TriggerCaseResult, ...] = ()
    verified: tuple[VerifierResults, ...] = ()
    notes: tuple[str, ...] = ()

    def apply_obstacle(self, obstacle: TriggerObstacle | None) -> "TriggerArmResult":
        return replace(self, **asdict(obstacle)) if obstacle else self


class TriggerAgentResult(Struct, frozen=True, kw_only=True):
    agent: str
    version: str | None = None
    arms: tuple[TriggerArmResult, ...]
    controls: tuple[TriggerControl, ...] = ()
    calibration: TriggerCalibration | None = None
    spend: RunSpending = RunSpending()
    scripted: bool = False
    """Whether the model was scripted. If so, dollars are only what a real model would have cost."""
    registration: str | None = None
    stopped: str | None = None
    """The code of the stop, if the run ended while trials were left."""


class TriggerGate(Struct, frozen=True, kw_only=True):
    thresholds: TriggerThresholds
    passed: bool
    failures: tuple[str, ...]


class TriggerMeasurement(TriggerRates, frozen=True, kw_only=True):
    """The result of a trigger measurement.

    Its own status and rates are those of the first agent's first arm. Nothing is pooled.
    """

    status: TriggerStatus
    reason: str | None
    next: str | None
    addon: str
    kind: AddonKind
    agents: tuple[TriggerAgentResult, ...]
    stopped_cases: tuple[StoppedCase, ...]
    gate: TriggerGate | None
    notes: tuple[str, ...]
    folder: str | None = None
    format: int = TRIGGER_FORMAT

    @property
    def arms(self) -> list[TriggerArmResult]:
        return [arm for agent in self.agents for arm in agent.arms]
