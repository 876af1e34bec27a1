"""The records of a study's report, which `--json` prints and every rendering is drawn from. None means unknown."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from heeded.model.results import TrialShare
from heeded.reports.analysis.results import AnalysisView
from heeded.rules.records import RuleVerdictCounts
from heeded.stats.records import EffectVerdict
from heeded.study.spec.records import AgentPin, ModelUse, StudyPhase, StudyTreatment

WorthAnswer = Literal["yes", "at_a_price", "no", "unknown"]


class TreatmentDelivery(StudyTreatment, frozen=True, kw_only=True):
    """A treatment, and how it reached the model."""

    probed: str | None
    """How it arrived in the check's probe."""
    trials: dict[str, int]
    """The number of counting trials, by how it arrived in them."""


class MeanSpending(Struct, frozen=True, kw_only=True):
    """The mean spending of the scored trials that have a total, whether or not they passed."""

    measured: int
    total: float
    carrying: float | None
    """The estimated part for the treatments' text in the requests, and the text that the agent puts around it."""
    work: float | None
    """The rest of the total."""


class DecisionMeasures(Struct, frozen=True, kw_only=True):
    """The measures of decision tasks, each as a share of the trials that could show it.

    They are descriptive, and never select trials for the comparison.
    """

    opportunity: TrialShare | None
    fired: TrialShare | None
    delivered: TrialShare | None
    mentioned: TrialShare | None
    revived: TrialShare | None
    solved: TrialShare | None
    missed: int | None
    """Trials with the opportunity in which the record did not arrive. None for an arm without the hook."""


class ArmEvidence(Struct, frozen=True, kw_only=True):
    """What happened in one arm. In a void report, anything that would reveal the result is left out."""

    planned: int
    counted: int
    delivery: list[TreatmentDelivery]
    offered: TrialShare | None
    loaded: TrialShare | None
    followed: TrialShare | None
    rules: dict[str, RuleVerdictCounts] = {}
    """Scored trials, by how each rule of the study fared in them."""
    passed: TrialShare | None = None
    decisions: DecisionMeasures | None = None
    endings: dict[str, int]
    """The endings of all attempts, including replaced ones."""
    failure_classes: dict[str, int] = {}
    causes: dict[str, int]
    marks: dict[str, int]
    cost_usd: MeanSpending | None = None
    tokens: MeanSpending | None = None
    by_model: dict[str, ModelUse] = {}
    """Sums over the scored trials."""
    means: dict[str, float | None] = {}
    """For a scored trial: files changed, lines added and removed, tool calls, model calls and seconds."""


class FileDifference(Struct, frozen=True, kw_only=True):
    """A path that one arm changed much more or much less often than the control, in the tasks where it was changed at
    all.
    """

    arm: str
    path: str
    in_control: TrialShare
    in_arm: TrialShare


class JudgedPrediction(Struct, frozen=True, kw_only=True):
    text: str
    arm: str | None
    held: bool | None
    seen: str = ""
    verdict: EffectVerdict | None = None
    estimate: float | None = None


class TotalSpending(Struct, frozen=True, kw_only=True):
    """The spending of every attempt, including replaced ones."""

    attempts: int
    usd: float | None
    usd_unmeasured: int
    tokens: int | None
    tokens_unmeasured: int
    by_model: dict[str, ModelUse] = {}
    """The agent's use of each model, including its subagents and helpers."""
    grader_by_model: dict[str, ModelUse] = {}
    extra_usage_calls: int = 0


class ReportedDeviation(Struct, frozen=True):
    """A deviation from the plan, such as an amendment or a reclassification."""

    time: datetime | None
    text: str


class WorthAssessment(Struct, frozen=True, kw_only=True):
    """Whether an arm's add-ons are worth their cost.

    It combines the verdict with the costs, and makes no statistical test of its own.
    """

    arm: str
    answer: WorthAnswer
    unit: str
    """`cost_usd`, or else `tokens`."""
    per_further_pass: float | None
    """The rise in a trial's mean cost over the rise in success, where the arm helps and costs more."""
    sentence: str


class StudyReport(AnalysisView, frozen=True, kw_only=True):
    """A study's verdict with its evidence. `registered` is true only if it covers the complete registered dataset."""

    study: str | None
    question: str
    phase: StudyPhase
    exploratory: bool
    scripted: bool
    agent: str
    pin: AgentPin | None
    models: list[str]
    main_models: list[str]
    """Those of `models` that answered the main agent."""
    warnings: list[str]
    """What a reader must know along with the verdict."""
    evidence: dict[str, ArmEvidence]
    files: list[FileDifference]
    spent: TotalSpending
    predictions: list[JudgedPrediction]
    deviations: list[ReportedDeviation]
    limits: list[str]
    worth: list[WorthAssessment]
