"""The inputs and results of an analysis and of a power calculation: facts and codes, no sentences. Importing this loads
no numeric library.

An estimate is treatment minus control for a rate, and the relative change for an amount. None means unknown.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

MetricType = Literal["rate", "amount"]
InferenceScope = Literal["general", "fixed"]
IntervalMethod = Literal["t", "bootstrap"]
EffectVerdict = Literal["helps", "harms", "no_effect", "inconclusive", "void"]
UndefinedReason = Literal["no_shared_task", "empty_stratum", "zero_amount", "negative_amount"]
VerdictReason = Literal[
    "void",
    "guardrail_breached",
    "within_min_effect",
    "excludes_zero",
    "below_min_effect",  # the interval excludes zero, but the estimate is short of the minimum effect
    "includes_zero",
    "missing_trials",  # the measured trials show no effect, but the missing ones could hide one
    "unknown_direction",  # the interval excludes zero, and nobody said which way is better
    "too_few_trials",  # an estimate without an interval
    "undefined",  # no estimate: see EffectEstimate.undefined
]
ConfidenceInterval = tuple[float, float]

MAX_ARMS = 100
MISSING_AMOUNT_FACTOR = 4
"""An amount has no largest value, so a missing one is taken to lie within this factor of its task's mean."""
UNCOUNTED_ENDINGS = frozenset({"not_attempted", "blocked", "harness_error"})


class TrialData(Struct, frozen=True, kw_only=True):
    """A table of trials. Every column has one entry for each trial."""

    task: Sequence[str]
    arm: Sequence[str]
    metrics: Mapping[str, Sequence[float]]
    """NaN is unmeasured."""
    stratum: Sequence[str] | None = None
    passed: Sequence[float] | None = None
    """1, 0 or NaN. With this column, every amount is compared among passing trials."""
    ending: Sequence[str | None] | None = None
    """A trial with one of UNCOUNTED_ENDINGS is unmeasured, whatever its cells hold."""


class GuardrailLimit(Struct, frozen=True, kw_only=True):
    """A secondary metric that a treatment must not worsen by more than `tolerance`."""

    metric: str
    tolerance: float
    lower_is_better: bool = False
    metric_type: MetricType | None = None


class AnalysisPlan(Struct, frozen=True, kw_only=True):
    """What to compare, and the rule that decides the verdict."""

    metric: str
    control: str
    min_effect: float
    metric_type: MetricType | None = None
    """By default a column of 0 and 1 is a rate. A declared rate may hold any score from 0 to 1."""
    lower_is_better: bool = False
    scope: InferenceScope = "general"
    guardrails: tuple[GuardrailLimit, ...] = ()
    cost_metrics: tuple[str, ...] = ()
    method: IntervalMethod = "t"
    strata: tuple[str, ...] = ()
    """Strata that must be there even if no row names them."""
    treatments: tuple[str, ...] = ()
    """Arms that share the error rate even if no row names them."""
    direction_known: bool = True
    """If not, `lower_is_better` means nothing, and the metric neither helps nor harms."""


class EffectEstimate(Struct, frozen=True, kw_only=True):
    """The estimated effect on one metric in one scope, or the reason why there is none."""

    estimate: float | None = None
    interval: ConfidenceInterval | None = None
    scope: InferenceScope
    tasks: int = 0
    """Tasks measured in both arms."""
    control: float | None = None
    treatment: float | None = None
    """Each arm's level over those tasks: mean rate, geometric mean amount, or one task's median amount."""
    mann_whitney_p: float | None = None
    """For an amount on one task."""
    undefined: UndefinedReason | None = None
    undefined_in: tuple[str, ...] = ()
    """The strata or tasks that make the estimate undefined."""


class ScopeDecision(Struct, frozen=True, kw_only=True):
    """The verdict in one scope, with its reason."""

    verdict: EffectVerdict
    reason: VerdictReason
    effect: EffectEstimate


class ArmStatistics(Struct, frozen=True, kw_only=True):
    """The counts and the mean of one arm's trials."""

    trials: int
    measured: int
    unmeasured: int
    failed_left_out: int
    """Measured trials that an amount's comparison leaves out, because they are not known to have passed."""
    passed: int | None
    total: float | None
    mean: float | None
    """The sum and plain mean of the metric over the compared trials."""
    endings: dict[str, int]


class TaskEffect(Struct, frozen=True, kw_only=True, gc=False):
    task: str
    stratum: str | None
    control: float
    treatment: float
    control_trials: int
    treatment_trials: int
    estimate: float
    interval: ConfidenceInterval | None
    """At 95% for this task alone."""


class VarianceComponents(Struct, frozen=True, kw_only=True):
    """The variance of a task's difference, or of its log ratio for an amount."""

    within: float | None
    """The variance between repeats. It needs a task with two trials in each arm."""
    between: float | None
    """What is left once `within` is taken out of `total`."""
    total: float | None
    varying_cells: int
    repeated_cells: int
    """Cells (one task in one arm) with two or more trials; `varying_cells` of them differ between repeats."""


class TaskInfluence(Struct, frozen=True, kw_only=True):
    """How much the result depends on single tasks."""

    task: str
    """The task whose removal moves the estimate most."""
    estimate_without: float
    verdict_without: EffectVerdict
    verdict_rests_on: tuple[str, ...]
    """Tasks whose removal alone changes the metric's verdict."""
    tasks_tried: int
    carriers: tuple[str, ...]
    """The fewest tasks that hold 80% of the movement in the estimate's direction, largest first."""
    carried_share: float | None
    """The carriers' share of the net effect. It is above 1 when the other tasks move the other way."""
    concentrated: bool
    """The carriers are at most a quarter of the tasks, and stand out from the noise between repeats."""


class MissingBounds(Struct, frozen=True, kw_only=True):
    """The result with every missing trial scored against the treatment, and then for it."""

    estimate: ConfidenceInterval
    worst_verdict: EffectVerdict
    best_verdict: EffectVerdict
    absent_rows: tuple[int, int] = (0, 0)
    """For the control and the treatment: the trials that have no row, although the other tasks or the other arm have
    one.
    """
    allows_effect: bool = False
    """At one extreme the trials would show a change, or an estimate that reaches the minimum effect."""


class GuardrailCheck(Struct, frozen=True, kw_only=True):
    metric: str
    metric_type: MetricType
    tolerance: float
    lower_is_better: bool
    effect: EffectEstimate
    breached: bool | None
    """None when there is no interval to judge by."""
    missing_allow_breach: bool = False
    """With its missing trials at their worst, the estimate is past the tolerance."""


class CostComparison(Struct, frozen=True, kw_only=True):
    """The effect of a treatment on one cost metric."""

    metric: str
    effect: EffectEstimate
    among_passing: bool
    control_per_success: float | None
    treatment_per_success: float | None
    """The total spent on all counted trials, including failures, divided by the passes.

    Trials with no figure are left out of both.
    """


class ArmComparison(Struct, frozen=True, kw_only=True):
    """The comparison of one treatment arm with the control. A void one holds nothing beyond its verdict."""

    arm: str
    verdict: EffectVerdict
    reason: VerdictReason
    effect: EffectEstimate
    """The effect in the scope that decides."""
    scopes: dict[InferenceScope, ScopeDecision] = {}
    """Both scopes; `fixed` alone for a single task."""
    tasks: tuple[TaskEffect, ...] = ()
    control_only: tuple[str, ...] = ()
    treatment_only: tuple[str, ...] = ()
    """Tasks measured in one arm alone, which are left out."""
    floor: tuple[str, ...] = ()
    ceiling: tuple[str, ...] = ()
    """Tasks whose rate is 0, or 1, in both arms."""
    variance: VarianceComponents | None = None
    influence: TaskInfluence | None = None
    missing: MissingBounds | None = None
    guardrails: tuple[GuardrailCheck, ...] = ()
    costs: tuple[CostComparison, ...] = ()
    pass_counts_differ: bool = False
    more_tasks: int | None = None
    """When inconclusive in the general scope: further tasks for an 80% chance of a verdict, if the estimate and
    spread are the true ones. None also when over 100,000 would not do."""
    more_trials: int | None = None
    """The same in the fixed scope: further trials of each task in each arm."""


class TrialAnalysis(Struct, frozen=True, kw_only=True):
    """The result of analysing a table of trials."""

    plan: AnalysisPlan
    metric_type: MetricType
    confidence: float
    """The level of each comparison's interval: 0.95 for one treatment arm, and higher when several share the error
    rate.
    """
    among_passing: bool
    arms: dict[str, ArmStatistics]
    """The control first."""
    comparisons: tuple[ArmComparison, ...]


TARGET_POWER = 0.8
MAX_TASKS = 5_000
MAX_REPEATS = 1_000


class PowerAssumptions(Struct, frozen=True, kw_only=True):
    """The assumed true effect and spread, and the decision rule that the study will use."""

    effect: float
    """Treatment minus control for a rate, and the relative change for an amount."""
    min_effect: float
    metric_type: MetricType = "rate"
    baseline: float | None = None
    """The control's rate."""
    variation: float | None = None
    """An amount's SD between repeats of one task, over its mean."""
    task_spread: float = 0.0
    """The SD of the tasks' control rates, on the logit scale."""
    effect_spread: float = 0.0
    """The SD of the tasks' effects: on the logit scale for a rate, and the log scale for an amount."""
    lower_is_better: bool = False
    scope: InferenceScope = "general"
    method: IntervalMethod = "t"
    arms: int = 2
    """The number of arms, including the control."""
    strata: tuple[int, ...] = (1,)
    """The relative sizes of the strata."""
    seed: int = 0
    score_sd: float | None = None
    """A score's SD between repeats of one task in the control. Without it, a rate's trials pass or fail."""

    @property
    def draws_each_trial(self) -> bool:
        return self.metric_type == "amount" or self.score_sd is not None

    @property
    def bootstraps_tasks(self) -> bool:
        return self.method == "bootstrap" and self.scope == "general"

    @property
    def min_tasks(self) -> int:
        """The fewest tasks to recommend.

        A bootstrap over fewer gets its power from intervals that are far too narrow.
        """
        return max(20, 5 * len(self.strata)) if self.bootstraps_tasks else max(2, len(self.strata))

    @property
    def target_verdict(self) -> EffectVerdict:
        """The verdict whose chance is the power. With no effect, that is the chance of a false `helps`."""
        return "harms" if (self.effect > 0 if self.lower_is_better else self.effect < 0) else "helps"


class DesignPrices(Struct, frozen=True, kw_only=True):
    trial: float | None = None
    task: float = 0.0
    """The price of writing one task, in the unit of `trial`, or in trials if that is unknown."""

    def compute_total(self, tasks: int, trials: int) -> float | None:
        return None if self.trial is None else round(trials * self.trial + tasks * self.task, 6)


class StudyDesign(Struct, frozen=True, kw_only=True):
    """A number of tasks and repeats, with its cost and its simulated power."""

    tasks: int
    repeats: int
    trials: int
    """The total over all arms."""
    cost: float | None
    power: float
    """For one treatment arm against the control."""
    error: float
    """The standard error of `power`, which comes from simulating a finite number of studies."""
    simulations: int
    verdicts: dict[EffectVerdict, float]


class PilotEstimates(Struct, frozen=True, kw_only=True):
    """What a pilot's rows show. A spread is None if they cannot distinguish it from the noise between repeats."""

    metric: str
    metric_type: MetricType
    control: str
    tasks: int
    repeats: int
    """Planned for each task in each arm."""
    measured: int
    """Trials of the control arm that the figures come from."""
    missing: int
    """Planned trials of the control arm that are absent or unmeasured."""
    short_tasks: tuple[str, ...]
    mean: float
    variation: float | None = None
    task_spread: float | None = None
    effect_spread: float | None = None
    among_passing: bool = False
    strata: tuple[int, ...] = (1,)
    trial_cost: float | None = None
    score_sd: float | None = None
    """For a rate that holds more than 0 and 1."""
