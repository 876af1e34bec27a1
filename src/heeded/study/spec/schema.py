"""The schema of `study.toml` and `task.toml`, the loaded study, and its schedule of trials.

The fields of the TOML tables match the files key for key. A path is relative to the folder of the file that names it.
"""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from heeded.sandbox.backends import DEFAULT_BACKEND, BackendName
from heeded.stats.records import EffectVerdict, InferenceScope, IntervalMethod
from heeded.study.folder import TRIGGER_PLAN, TRIGGER_RUN_HINT
from heeded.util.errors import HeededError

COMMAND_AGENT = "command"
"""The agent name for any program that heeded does not know."""


class GeneratedKind(NamedTuple):
    """A kind of study whose folder a command writes, unlike an effect study, whose `study.toml` the user writes."""

    plan_file: str
    """The file that the command puts beside `study.toml`. Naming it as the only one of `sources` declares the kind."""
    measures: str
    """Completes the sentence "It measures ..."."""
    run_hint: str
    """How to see its result, or resume it."""


GENERATED_KINDS = {"trigger": GeneratedKind(TRIGGER_PLAN, "how often an add-on is chosen", TRIGGER_RUN_HINT)}


class _SpecTable(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class AgentSpec(_SpecTable, frozen=True, kw_only=True):
    name: str = "claude-code"
    """`claude-code`, `codex`, `opencode`, `gemini-cli`, `copilot-cli`, or `command` for any other program."""
    command: tuple[str, ...] = ()
    """For `command`: the program and its arguments. It runs in the workspace, with the prompt on stdin. A script in the
    study's folder, as in `["python3", "agent.py"]`, is registered and mounted alone, so its imports need `mounts`."""
    timeout: float = 900
    """The time limit of one trial in seconds, unless its task sets its own."""
    variables: dict[str, str] = {}
    """Environment variables. None of your own is passed on."""
    programs: tuple[str, ...] = ()
    """Programs that the agent and the verifier must have, by name on `PATH`, even if they would be left out."""
    mounts: tuple[str, ...] = ()
    """Folders that the agent and the verifier can read at their usual path, such as a virtual environment."""


class ModelSpec(_SpecTable, frozen=True, kw_only=True):
    upstream: str | None = None
    """The URL of the endpoint. It may have a path prefix, and may end in its version, such as `/v1`."""
    key_env: str | None = None
    """The variable that holds the key. A local endpoint needs none."""
    bearer: bool = False
    """Send the key as a bearer token in every API format."""
    script: str | None = None
    """A scripted model's file. It takes precedence over `upstream`."""
    name: str | None = None
    """The model to ask for. By default, the agent chooses."""
    effort: str | None = None
    """The reasoning effort for the agent to ask for. By default, the agent chooses."""


class GraderSpec(ModelSpec, frozen=True, kw_only=True):
    dialect: Literal["anthropic", "openai-chat"] = "anthropic"
    """The API format of the endpoint."""


class DecisionRecordsSpec(_SpecTable, frozen=True, kw_only=True):
    budget_tokens: int = 800
    """The token budget for the decision records of one file."""


class AdvisorSpec(_SpecTable, frozen=True, kw_only=True):
    top: int = 3
    """The most skills that the advice names, from 1 to 8."""


class ArmSpec(_SpecTable, frozen=True, kw_only=True):
    add: tuple[str, ...] = ()
    """Skill folders, instruction files with their imports, plugins, local marketplaces, or JSON or TOML files with
    `mcpServers` or `hooks`, with the scripts that those run. Subagent definitions, slash commands and rule files belong
    below `addons/agents/`, `addons/commands/` and `addons/rules/`. Each goes where the agent looks, or for `command`
    into the workspace's root. An instruction file replaces a file of the same name."""
    remove: tuple[str, ...] = ()
    """Add-ons to remove from the tasks' workspaces or from `common`, by name or path, or hooks by `EVENT:MATCHER`."""
    tools: tuple[str, ...] = ()
    """Executable files to put on `PATH`."""
    delivery: Literal["full", "truncated", "name_only"] = "full"
    """The least of each add-on that must reach the model."""
    model: str | None = None
    """Overrides `name` under `[model]`."""
    effort: str | None = None
    """Overrides `effort` under `[model]`."""
    variables: dict[str, str] = {}
    """Environment variables, which override those under `[agent]`."""
    settings: dict[str, Any] = {}
    """Merged into the agent's settings file in the fresh home. Tried only with Claude Code and Codex."""
    distractors: int = 0
    """How many unrelated, generated skills to add. A smaller number gives a subset of a larger one."""
    placebo: str | None = None
    """An add-on that the arm gets as generated text of the same length, in place of the real text."""
    decisions: DecisionRecordsSpec | None = None
    """Gives the arm the hook that delivers decision records, with each task's frozen index."""
    advisor: AdvisorSpec | None = None
    """Appends the advisor's ranking of the arm's skills to each prompt."""


class GuardrailSpec(_SpecTable, frozen=True, kw_only=True):
    metric: str
    """The metric to guard."""
    tolerance: float
    """How much worse it may get, in the units of `min_effect`."""
    lower_is_better: bool | None = None
    """The good direction. By default it follows from the metric."""


class DecisionRuleSpec(_SpecTable, frozen=True, kw_only=True):
    """The `[decision]` table: how the results are turned into a verdict."""

    metric: str = "success"
    """The metric that decides, such as `success`, `rule.ID` or `cost_usd`."""
    min_effect: float = 0.10
    """The smallest change that matters: 0.10 is ten points of a rate, or a tenth of an amount. At most 1 for a rate and
    4 for an amount."""
    lower_is_better: bool | None = None
    """By default, the metric's natural direction."""
    control: str | None = None
    """The arm that the others are compared with. By default the one named `control`, or else the first."""
    scope: InferenceScope = "general"
    """Decide for tasks like these (`general`), or for exactly these (`fixed`)."""
    method: IntervalMethod = "t"
    """How the interval is computed. `bootstrap` is too narrow with few tasks."""
    guardrails: tuple[GuardrailSpec, ...] = ()
    """Other metrics that must not get worse. A breach gives the verdict `harms`."""
    timeouts: Literal["fail", "censor"] = "fail"
    """Count a timed-out trial as a failure (`fail`), or leave it out (`censor`)."""
    replacements: int = 3
    """How many times one slot may be run again after the environment spoiled an attempt."""


class PredictionSpec(_SpecTable, frozen=True, kw_only=True):
    text: str
    """The prediction in words."""
    arm: str | None = None
    """The arm that it is about. By default, each treatment arm."""
    metric: str | None = None
    """The metric that it is about. By default, the one that decides."""
    verdict: EffectVerdict | None = None
    """The expected verdict."""
    at_least: float | None = None
    """A lower bound on the estimate."""
    at_most: float | None = None
    """An upper bound on the estimate."""


class StudyBudget(_SpecTable, frozen=True, kw_only=True):
    """Limits on spending. The `trial_` limits apply to each trial, and the others to the whole study."""

    usd: float | None = None
    """US dollars for the whole study."""
    tokens: int | None = None
    """Tokens for the whole study."""
    calls: int | None = None
    """Model calls for the whole study."""
    trial_usd: float | None = None
    """US dollars for each trial."""
    trial_tokens: int | None = None
    """Tokens for each trial."""
    trial_calls: int | None = None
    """Model calls for each trial."""


class ModelPrice(_SpecTable, frozen=True, kw_only=True):
    """US dollars for a million tokens."""

    input: float
    """Uncached input."""
    output: float
    """Output, including reasoning."""
    cache_read: float | None = None
    """Input read from the cache."""
    cache_write: float | None = None
    """Input written to the cache."""
    cache_write_1h: float | None = None
    """The price of writing to the one-hour cache. By default `cache_write`."""


class ServiceSpec(_SpecTable, frozen=True, kw_only=True):
    url: str
    """Where the service is."""
    allow: tuple[str, ...]
    """The requests that may pass, such as `GET /notes/*`. `*` matches within a path segment, and a final `/**` matches
    everything below."""
    port: int
    """The port on the trial's own loopback interface at which it reaches the service."""
    headers: dict[str, str] = {}
    """Headers to add. The agent cannot override them."""
    key_env: str | None = None
    """The variable that holds the service's key."""


class PredecessorSpec(_SpecTable, frozen=True, kw_only=True):
    study: str
    """That study's folder."""
    bar_tasks: bool = False
    """Refuse its tasks. They are compared by digest, so an edited task counts as new."""
    bar_rows: bool = True
    """Refuse its trials and its pilot's trials."""


class StudySpec(_SpecTable, frozen=True, kw_only=True):
    question: str = ""
    """What the study asks."""
    repeats: int = 3
    """Trials of each task in each arm."""
    seed: int = 1
    """Fixes the order of trials."""
    backend: BackendName = DEFAULT_BACKEND
    """How trials are isolated. `plain` has no isolation, and the report says so."""
    tasks: str = "tasks"
    """The folder of task folders. Names that start with `.` or `__` are skipped."""
    common: tuple[str, ...] = ()
    """Add-ons that every arm has."""
    sources: tuple[str, ...] = ()
    """Cited files, whose digests are registered."""
    agent: AgentSpec = AgentSpec()
    """The agent that does the tasks."""
    model: ModelSpec | None = None
    """The agent's model. Optional for the agent `command`."""
    grader: GraderSpec | None = None
    """A model that judges the criteria of imported tasks. Without it, those criteria are left out."""
    arms: dict[str, ArmSpec] = {}
    """The conditions to compare. An empty table is the plain agent with `common`. Two arms may be identical."""
    decision: DecisionRuleSpec = DecisionRuleSpec()
    """How the verdict is decided."""
    predictions: tuple[PredictionSpec, ...] = ()
    """What you expect. One with a `verdict`, `at_least` or `at_most` is judged, and any other is only shown."""
    budget: StudyBudget = StudyBudget()
    """Spending limits. With a real model and none of `usd`, `tokens` and `calls`, `usd` is 20."""
    prices: dict[str, ModelPrice] = {}
    """US dollars for a million tokens of the model NAME, in place of its list price. Quote a name that has a dot. A
    call that uses a kind of token with no price has an unknown cost, unless `input` and `output` are both 0."""
    services: dict[str, ServiceSpec] = {}
    """An HTTP service that trials may reach through the gateway. In `url`, `allow` and header values, `{{state}}`
    becomes a name that is unique to each trial."""
    predecessor: PredecessorSpec | None = None
    """An earlier study that this one follows. What that study barred stays barred."""

    @property
    def kind(self) -> str:
        """The kind of study: a key of `GENERATED_KINDS`, or else `effect`."""
        return next((name for name, kind in GENERATED_KINDS.items() if self.sources == (kind.plan_file,)), "effect")


class TaskSpec(_SpecTable, frozen=True, kw_only=True):
    """heeded's own keys of `task.toml`, and the two timeouts that can also be set by Harbor's keys."""

    repository: str | None = None
    """A git repository to start from, in place of `workspace/`."""
    commit: str | None = None
    """The commit of `repository` to start from."""
    stratum: str | None = None
    """A group of tasks. Groups have equal weight. Set it for all tasks or for none."""
    record: str | None = None
    """The id of a decision record. The task then passes only if that decision is not revived."""
    trust: Literal["directive", "information"] = "information"
    """The trust level at which that record must be delivered."""
    setup: str | None = None
    """A shell command that runs in the workspace, with the network, before the agent starts. Its result is cached."""
    may_change: tuple[str, ...] = ()
    """Path patterns. If there are any, a change to any other path fails as `out_of_scope_change`."""
    protected: tuple[str, ...] = (
        "tests",
        "test",
        "__tests__",
        "test_*",
        "*_test.*",
        "*.test.*",
        "*.spec.*",
        "conftest.py",
    )
    """Path patterns. The verifier gets the task's own copy of a matching file, whatever the agent did to it."""
    setup_timeout: float = 1800
    """Seconds for `setup`."""
    agent_timeout: float | None = None
    """Seconds for the agent. By default, `timeout` under the study's `[agent]`."""
    verifier_timeout: float = 600
    """Seconds for the verifier."""


def is_scripted(spec: StudySpec) -> bool:
    return bool(spec.model and spec.model.script)


def require_effect_study(root: Path, spec: StudySpec) -> None:
    """Raise if the study is of a kind that gives no verdict."""
    kind = GENERATED_KINDS.get(spec.kind)
    if kind:
        raise HeededError(f"{root} measures {kind.measures}, and gives no verdict. {kind.run_hint}")


MAX_TEXT_BYTES = 64 * 2**20
"""The size limit for an add-on's text, and for a task's script or patch."""


class StudyTask(Struct, frozen=True, kw_only=True):
    """A loaded task. Its `folder` may hold `workspace/`, `tests/test.sh`, `solution/solve.sh`, and wrong solutions in
    `bad/`.
    """

    name: str
    folder: Path
    instruction: str
    spec: TaskSpec
    ignored: tuple[str, ...] = ()
    """What the task asks for and heeded cannot honour, such as a Dockerfile."""
    has_verifier: bool = True
    """Without a verifier, a trial passes when the agent's turn ends."""


class Study(Struct, frozen=True, kw_only=True):
    """A study as loaded from its folder."""

    root: Path
    spec: StudySpec
    tasks: tuple[StudyTask, ...]

    @property
    def control(self) -> str:
        return self.spec.decision.control or ("control" if "control" in self.spec.arms else next(iter(self.spec.arms)))

    def arm(self, name: str) -> ArmSpec:
        return self.spec.arms[name]

    def task(self, name: str) -> StudyTask:
        return next(task for task in self.tasks if task.name == name)

    def get_model(self, arm: str) -> str | None:
        return self.arm(arm).model or (self.spec.model or ModelSpec()).name

    def get_effort(self, arm: str) -> str | None:
        return self.arm(arm).effort or (self.spec.model or ModelSpec()).effort


class ScheduleSlot(Struct, frozen=True, gc=False):
    """One place in the schedule. It is filled by the first attempt whose ending counts."""

    number: int
    block: int
    task: str
    arm: str
    repeat: int


def build_schedule(study: Study) -> list[ScheduleSlot]:
    """Return the study's slots in the order in which they run. The study's seed determines the order."""
    return [ScheduleSlot(number, *rest) for number, rest in enumerate(_iter_shuffled_slots(study), 1)]


def _iter_shuffled_slots(study: Study) -> Iterator[tuple[int, str, str, int]]:
    """Yield the block, task, arm and repeat of each slot.

    A block is one task in every arm, so that drift over time affects all arms equally.
    """
    rng, block = random.Random(study.spec.seed), 0
    tasks, arms = sorted(task.name for task in study.tasks), sorted(study.spec.arms)
    for repeat in range(1, study.spec.repeats + 1):
        # Only `random()` is promised to give the same numbers in every Python.
        for task in sorted(tasks, key=lambda _: rng.random()):
            # Run each order in all its rotations, so that every arm goes first, and warms the cache, equally often.
            arms = [*arms[1:], arms[0]] if block % len(arms) else sorted(arms, key=lambda _: rng.random())
            block += 1
            for arm in arms:
                yield block, task, arm, repeat
