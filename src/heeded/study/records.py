"""What a study's folder stores. A released field keeps its name and meaning, and a new one has a default."""

from datetime import datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict

from heeded.agents.launching import DialectName
from heeded.evidence.formats import STUDY_FORMAT
from heeded.evidence.probes import Arrival
from heeded.evidence.vocabulary import AddonKind
from heeded.rules.records import Check as RuleCheck
from heeded.sandbox.gateway.calls import Tokens, Window
from heeded.stats.records import UNCOUNTED_ENDINGS
from heeded.study.plan.spec import StudySpec
from heeded.study.plan.study import Slot

Phase = Literal["draft", "checked", "registered", "running", "sealed", "reported", "invalidated"]
Ending = Literal["passed", "failed", "timed_out", "not_attempted", "blocked", "harness_error"]
Cause = Literal[
    "quota",
    "provider_error",
    "permission",
    "study_budget",
    "trial_budget",
    "wrong_model",
    "interrupted",
    "worker_lost",
    "setup",
    "verifier",
    "agent",
    "missing_tool",
]
MarkCode = Literal[
    "not_delivered",
    "contaminated",
    "wrong_model",
    "cache_answered",
    "no_call_evidence",
    "agent_changed",
    "usage_disagrees",
    "no_transcript",
    "route_refused",
    "suspended",
    "model_changed",
]
VOIDING: frozenset[MarkCode] = frozenset(
    {"not_delivered", "contaminated", "wrong_model", "cache_answered", "no_call_evidence", "agent_changed"}
)
"""One of these on a trial that counts makes the verdict void. The other marks are only reported."""


class Mark(Struct, frozen=True):
    code: MarkCode
    detail: str


class Treatment(Struct, frozen=True, kw_only=True):
    """An add-on that some arms have and others lack, or have in another version."""

    kind: AddonKind
    name: str
    version: str | None
    generated: Literal["placebo", "distractor", "advice"] | None = None


class FileChange(Struct, frozen=True, gc=False):
    path: str
    change: Literal["added", "modified", "deleted"]
    added: int | None
    removed: int | None
    """Lines. None for a binary file."""


class Changes(Struct, frozen=True):
    """Against the prepared workspace."""

    files: tuple[FileChange, ...] = ()
    metadata: tuple[str, ...] = ()
    """What the agent keeps for itself, and changes to the installed add-ons. Neither is work on the task."""


class Judgement(Struct, frozen=True, kw_only=True):
    """A model's verdict on one criterion."""

    name: str
    passed: bool
    votes: tuple[bool, ...] = ()
    reason: str = ""


class Verification(Struct, frozen=True, kw_only=True):
    passed: bool | None
    """None if the verifier itself broke."""
    reward: float | None = None
    rewards: dict[str, float] = {}
    failure_class: str | None = None
    detail: str = ""
    seconds: float = 0
    solved: bool | None = None
    revived: bool | None = None
    """In a decision task, the two halves of `passed`."""
    grade: Literal["inferred"] | None = None
    """Set where a model had a say."""
    judgements: tuple[Judgement, ...] = ()
    ungraded: int = 0
    """Criteria that were left out, since the study has no grader."""


class DecisionProcess(Struct, frozen=True, kw_only=True):
    """What became of a task's decision record while the agent worked. None is unknown."""

    opportunity: bool | None
    """The agent read or changed a file that carries the record."""
    fired: bool | None
    delivered: bool | None
    mentioned: bool | None


class AgentPin(Struct, frozen=True, kw_only=True):
    name: str
    version: str | None
    digest: str
    path: str
    shim: str | None = None


class Machine(Struct, frozen=True, kw_only=True):
    host: str
    cores: int | None
    load_before: float | None
    load_after: float | None
    suspended_seconds: float | None


class Loaded(Struct, frozen=True, gc=False):
    """Something that the agent was given or loaded, whether or not the study put it there."""

    kind: AddonKind
    name: str
    version: str | None
    used: bool | None


class ModelUse(Struct, frozen=True):
    """What one model's billed calls used and cost. None is unknown."""

    calls: int
    usage: Tokens
    usd: float | None


class Trial(Struct, frozen=True, kw_only=True):
    """One attempt at a slot. None is unmeasured."""

    slot: Slot
    attempt: int
    ending: Ending
    cause: Cause | None = None
    detail: str = ""
    began: datetime
    heeded_version: str
    marks: tuple[Mark, ...] = ()
    verification: Verification | None = None
    changes: Changes | None = None
    agent: AgentPin | None = None
    isolated: bool | None = None
    machine: Machine | None = None
    exit_status: int | None = None
    agent_seconds: float | None = None
    seconds: float | None = None
    """From start to end, with heeded's own work."""
    models: tuple[str, ...] = ()
    calls: int | None = None
    usage: Tokens = Tokens()
    """By the gateway's record."""
    transcript_usage: Tokens | None = None
    cost_usd: float | None = None
    grader_calls: int = 0
    grader_usd: float | None = None
    """Kept apart from `cost_usd`, which the arms are compared on."""
    windows_first: tuple[Window, ...] = ()
    windows_last: tuple[Window, ...] = ()
    retry_after: float | None = None
    tool_calls: int | None = None
    sessions: tuple[str, ...] = ()
    arrivals: tuple[Arrival, ...] | None = None
    """Of this arm's treatments. None where delivery is unobservable."""
    offered: bool | None = None
    loaded: bool | None = None
    followed: bool | None = None
    rules: dict[str, RuleCheck] = {}
    """Every rule of the study, by its id, held against the whole trial."""
    decision: DecisionProcess | None = None
    carried_tokens: float | None = None
    carried_usd: float | None = None
    """The treatments' own text over all calls, estimated from its share of each request."""
    everything_loaded: tuple[Loaded, ...] | None = None
    metrics: dict[str, float | None] = {}
    """Further metrics, such as a verifier's named rewards."""
    files: dict[str, str] = {}
    """The digest of each other file in the trial's folder."""
    main_models: tuple[str, ...] = ()
    """Those of `models` that answered the main agent."""
    by_model: dict[str, ModelUse] = {}
    grader_by_model: dict[str, ModelUse] = {}
    extra_usage_calls: int = 0
    """Calls that were billed beyond a subscription's allowance."""
    scripted: bool = False

    @property
    def id(self) -> str:
        return trial_id(self.slot.number, self.attempt)

    @property
    def decision_measures(self) -> dict[str, bool | None]:
        """Empty unless the task has a decision record."""
        judged = {name: getattr(self.verification, name, None) for name in ("revived", "solved")}
        return {**asdict(self.decision), **judged} if self.decision else {}

    @property
    def counts(self) -> bool:
        return self.ending not in UNCOUNTED_ENDINGS


def trial_id(slot: int, attempt: int) -> str:
    return f"{slot:05}-{attempt}"


class CheckItem(Struct, frozen=True, kw_only=True):
    code: str
    status: Literal["ok", "warning", "failed", "unobservable"]
    subject: str | None = None
    """A task or an arm."""
    message: str
    next: str | None = None


class ArmProbe(Struct, frozen=True, kw_only=True):
    treatments: tuple[Treatment, ...]
    arrivals: tuple[Arrival, ...] | None
    model: str | None = None
    effort: str | None = None
    """What the agent asks for in this arm, which every later call is held to."""
    helper_first: bool = False
    """A `command` asked another model before that one."""
    request_chars: int | None = None
    extra_chars: int | None = None
    """Beyond the control's request."""
    framing: float = 0
    """The part of the request that the agent writes around the treatments, such as a heading and a file's path."""
    difference: tuple[str, ...] = ()
    """From the control's request, as lines of a diff."""
    advice: dict[str, str] = {}
    """What follows each task's prompt, in an arm with `advisor`. Trials send this, and never ask again."""


class Forecast(Struct, frozen=True, kw_only=True):
    trials: int
    power: float | None
    basis: str
    usd: float | None
    seconds: float | None
    tokens: float | None = None
    enough_tasks: int | None = None
    """Where power is low: a round number of tasks, with as many repeats, at which it is not."""


class Conditions(Struct, frozen=True, kw_only=True):
    """What a check ran with that neither the plan nor the agent's program decides. Trials keep to it."""

    dialects: dict[str, DialectName] = {}
    """By arm."""
    subscription: bool = False
    tools: dict[str, tuple[str, ...]] = {}
    """The names of the tools from the user's `PATH`, by the folder that has them."""


class Check(Struct, frozen=True, kw_only=True):
    time: datetime
    digests: dict[str, str]
    """Of the plan that was checked."""
    items: tuple[CheckItem, ...]
    agent: AgentPin | None
    arms: dict[str, ArmProbe]
    forecast: Forecast | None = None
    conditions: Conditions | None = None

    @property
    def passed(self) -> bool:
        return all(item.status != "failed" for item in self.items)


class Registration(Struct, frozen=True, kw_only=True):
    format: int = STUDY_FORMAT
    id: str
    time: datetime
    heeded_version: str
    spec: StudySpec
    digests: dict[str, str]
    """By artifact: `spec`, `task:NAME`, `addon:PATH`, `source:PATH`, `script`, `schedule`."""
    schedule: tuple[Slot, ...]
    strata: dict[str, str] = {}
    """By task."""
    check: Check
    predecessor: str | None = None
    barred: tuple[str, ...] = ()
    """Digests of the predecessor's tasks and rows."""
