"""`study.toml` and `task.toml`, key for key. Paths are relative to the file's folder."""

from typing import Any, Literal

from msgspec import Struct

from heeded.stats.records import Method, Scope, Verdict

COMMAND = "command"
"""The agent name for any program that heeded does not know."""


class _Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class AgentSpec(_Table, frozen=True, kw_only=True):
    name: str = "claude-code"
    """`claude-code`, `codex`, `opencode`, `gemini-cli`, `copilot-cli`, or `command` for any other program."""
    command: tuple[str, ...] = ()
    """For `command`: the program and its arguments. It runs in the workspace, with the prompt on stdin. A script in the
    study's folder, as in `["python3", "agent.py"]`, is registered and mounted alone, so its imports need `mounts`."""
    timeout: float = 900
    """Seconds for one trial, unless its task sets its own."""
    variables: dict[str, str] = {}
    """Environment variables. None of your own is passed on."""
    programs: tuple[str, ...] = ()
    """Programs that the agent and the verifier must have, by name on `PATH`, even if they would be left out."""
    mounts: tuple[str, ...] = ()
    """Folders that the agent and the verifier can read at their usual path, such as a virtual environment."""


class ModelSpec(_Table, frozen=True, kw_only=True):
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


class DecisionsSpec(_Table, frozen=True, kw_only=True):
    budget_tokens: int = 800
    """The most tokens of records to show for one file, from 150 to 2,400."""


class AdvisorSpec(_Table, frozen=True, kw_only=True):
    top: int = 3
    """The most skills that the advice names, from 1 to 8."""


class ArmSpec(_Table, frozen=True, kw_only=True):
    add: tuple[str, ...] = ()
    """Skill folders, instruction files with their imports, plugins, or JSON or TOML files with `mcpServers` or `hooks`.
    Each goes where the agent looks, or for `command` into the workspace's root. An instruction file replaces a file of
    the same name."""
    remove: tuple[str, ...] = ()
    """Add-ons to remove from the tasks' workspaces or `common`, by name or path. `CLAUDE.md` means every file of that
    name, and `./CLAUDE.md` only the top one."""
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
    """An instruction file or skill to replace with neutral text of the same length. A skill keeps its name and loses
    its other files."""
    decisions: DecisionsSpec | None = None
    """Gives the arm the hook that delivers decision records, with each task's frozen index."""
    advisor: AdvisorSpec | None = None
    """Appends the advisor's ranking of the arm's skills to each prompt."""


class GuardrailSpec(_Table, frozen=True, kw_only=True):
    metric: str
    """The metric to guard."""
    tolerance: float
    """How much worse it may get, in the units of `min_effect`."""
    lower_is_better: bool | None = None
    """The good direction. By default it follows from the metric."""


class DecisionSpec(_Table, frozen=True, kw_only=True):
    metric: str = "success"
    """The metric that decides, such as `success`, `rule.ID` or `cost_usd`."""
    min_effect: float = 0.10
    """The smallest change that matters: 0.10 is ten points of a rate, or a tenth of an amount. At most 1 for a rate and
    4 for an amount."""
    lower_is_better: bool | None = None
    """The good direction. By default it follows from the metric."""
    control: str | None = None
    """The arm that the others are compared with. By default the one named `control`, or else the first."""
    scope: Scope = "general"
    """Decide for tasks like these (`general`), or for exactly these (`fixed`)."""
    method: Method = "t"
    """How the interval is computed. `bootstrap` is too narrow with few tasks."""
    guardrails: tuple[GuardrailSpec, ...] = ()
    """Other metrics that must not get worse. A breach gives the verdict `harms`."""
    timeouts: Literal["fail", "censor"] = "fail"
    """Count a timed-out trial as a failure (`fail`), or leave it out (`censor`)."""
    replacements: int = 3
    """How many times a trial is run again after an ending that does not count. Interruptions, quotas and the study's
    budget use none of these."""


class Prediction(_Table, frozen=True, kw_only=True):
    text: str
    """The prediction in words."""
    arm: str | None = None
    """The arm that it is about. By default, each treatment arm."""
    metric: str | None = None
    """The metric that it is about. By default, the one that decides."""
    verdict: Verdict | None = None
    """The expected verdict."""
    at_least: float | None = None
    """A lower bound on the estimate."""
    at_most: float | None = None
    """An upper bound on the estimate."""


class Budget(_Table, frozen=True, kw_only=True):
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


class Price(_Table, frozen=True, kw_only=True):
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
    """Input written to the one-hour cache. By default, the same as `cache_write`."""


class ServiceSpec(_Table, frozen=True, kw_only=True):
    url: str
    """Where the service is."""
    allow: tuple[str, ...]
    """The requests that may pass, such as `GET /notes/*`. `*` matches within a path segment, and a final `/**` matches
    everything below."""
    port: int
    """The loopback port on which a trial finds the service, from 1024."""
    headers: dict[str, str] = {}
    """Headers to add. The agent cannot override them."""
    key_env: str | None = None
    """The variable that holds the service's key."""


class Predecessor(_Table, frozen=True, kw_only=True):
    study: str
    """That study's folder."""
    bar_tasks: bool = False
    """Refuse its tasks. They are compared by digest, so an edited task counts as new."""
    bar_rows: bool = True
    """Refuse its trials and its pilot's trials."""


class StudySpec(_Table, frozen=True, kw_only=True):
    question: str = ""
    """What the study asks."""
    repeats: int = 3
    """Trials of each task in each arm."""
    seed: int = 1
    """Fixes the order of trials."""
    backend: Literal["bubblewrap", "plain"] = "bubblewrap"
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
    decision: DecisionSpec = DecisionSpec()
    """How the verdict is decided."""
    predictions: tuple[Prediction, ...] = ()
    """What you expect. One with a `verdict`, `at_least` or `at_most` is judged, and any other is only shown."""
    budget: Budget = Budget()
    """Spending limits. With a real model and none of `usd`, `tokens` and `calls`, `usd` is 20."""
    prices: dict[str, Price] = {}
    """US dollars for a million tokens of the model NAME, in place of its list price. Quote a name that has a dot. A
    call that uses a kind of token with no price has an unknown cost, unless `input` and `output` are both 0."""
    services: dict[str, ServiceSpec] = {}
    """An HTTP service that trials may reach through the gateway. In `url`, `allow` and header values, `{{state}}`
    becomes a name that is unique to each trial."""
    predecessor: Predecessor | None = None
    """An earlier study that this one follows. What that study barred stays barred."""


class TaskSpec(_Table, frozen=True, kw_only=True):
    """heeded's keys of `task.toml`, with the two timeouts that Harbor's keys give."""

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
    """Patterns as in `.gitignore`. If there are any, a change to another path fails as `out_of_scope_change`."""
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
    """Patterns of files that the verifier gets in the task's own version. Use `[]` if the task is to change tests."""
    setup_timeout: float = 1800
    """Seconds for `setup`."""
    agent_timeout: float | None = None
    """Seconds for the agent. By default, `timeout` under the study's `[agent]`."""
    verifier_timeout: float = 600
    """Seconds for the verifier."""


def is_scripted(spec: StudySpec) -> bool:
    return bool(spec.model and spec.model.script)
