"""Runs batches of replays on `TrialRunner`, under one budget for all batches and agents."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from msgspec.structs import asdict, replace

from heeded.agents import get_agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.launch import get_launcher
from heeded.sandbox.agent_run import locate_agent
from heeded.sandbox.executables import NotInstalledError
from heeded.sandbox.supervisor import require_owner_check
from heeded.study.kinds.replay.kind import ReplayKind, ReplayMemory
from heeded.study.kinds.replay.reading import get_resumer
from heeded.study.kinds.replay.records import PlannedReplay, ReplayedAnswer, ReplaySpending
from heeded.study.kinds.replay.routes import ReplayRoute
from heeded.study.kinds.replay.trial import ReplayAgent
from heeded.study.runner.records import RunOptions, RunStop
from heeded.study.runner.spending import StudyMeter
from heeded.study.runner.trial_runner import TrialRunner
from heeded.study.spec.budget import DEFAULT_USD, DefaultBudget, describe_limits
from heeded.study.spec.schema import Study, StudyBudget, StudySpec
from heeded.study.workspace.trees import open_scratch_folder
from heeded.util.errors import HeededError
from heeded.util.prerequisites import require_posix

_DEFAULT_JOBS = 4
_INTERRUPTED = RunStop("interrupted", "Interrupted.")
_STEPS_AFTER_STOP = {
    "budget_unknown": "Limit the replay with --max-calls alone.",
    "extra_usage": "Replay again once the allowance is back, or give a key with --upstream and --key-env.",
    "quota": "Replay again once the provider takes calls.",
    "window": "Replay again once the window has room.",
    "trouble": "Fix the cause, then replay again.",
}


@contextmanager
def open_replayer(
    routes: Mapping[str, ReplayRoute],
    environment: UserEnvironment,
    limits: StudyBudget,
    options: RunOptions,
    folder: Path | None = None,
) -> Iterator["TrialReplayer"]:
    """Find each agent's CLI, and yield a `Replayer`. Nothing is sent before its first batch.

    `folder` is a new one in which to keep each trial's record and the gateway's log, which hold no text of a session.
    """
    agents = find_replay_agents(routes, environment)
    if folder and folder.exists() and not (folder.is_dir() and not os.listdir(folder)):
        raise HeededError(f"{folder} is not an empty folder. Name a new one.")
    with nullcontext(folder) if folder else open_scratch_folder() as root:
        root.mkdir(parents=True, exist_ok=True)
        yield TrialReplayer(agents, limits, options, root)


def find_replay_agents(routes: Mapping[str, ReplayRoute], environment: UserEnvironment) -> dict[str, ReplayAgent]:
    """Find the CLI of each route's agent, or raise. It starts none, so it can be asked before the user's consent."""
    require_posix("A replay")
    require_owner_check()
    agents = {}
    for name, route in routes.items():
        agent = get_agent(name)
        resumer = get_resumer(name)
        if resumer is None:
            raise HeededError(f"heeded cannot replay sessions of {agent.title}. Name another agent with --agent.")
        try:
            installed = locate_agent(get_launcher(agent), environment.variables)
        except NotInstalledError as error:
            other = " Or leave its sessions out with --agent." if len(routes) > 1 else ""
            raise HeededError(f"A replay needs {agent.title} to build its requests. {error}{other}") from None
        agents[name] = ReplayAgent(agent.title, installed, resumer, route, environment)
    return agents


def apply_replay_budget(limits: StudyBudget) -> StudyBudget:
    """Add the default limit on dollars. One on calls does not lift it, since a long context makes a call dear."""
    if (limits.usd, limits.tokens) != (None, None):
        return limits
    return DefaultBudget(**asdict(replace(limits, usd=DEFAULT_USD)))


class TrialReplayer:
    """The `Replayer` that calls a model."""

    def __init__(self, agents: Mapping[str, ReplayAgent], limits: StudyBudget, options: RunOptions, root: Path) -> None:
        self._agents, self._memory, budget = agents, ReplayMemory(), apply_replay_budget(limits)
        self._options = options._replace(jobs=options.jobs or min(_DEFAULT_JOBS, (os.cpu_count() or 1) + 1))
        self._study = Study(root=root, spec=StudySpec(backend="plain", budget=budget), tasks=())
        # A model with no price is charged a guessed one only if the user limited dollars. The plans bound its calls.
        exempt_calls = math.inf if limits.usd is None or isinstance(limits, DefaultBudget) else 0
        self._meter = StudyMeter(budget, {}, allow_extra_usage=options.allow_extra_usage, exempt_calls=exempt_calls)
        self.stop: RunStop | None = None
        """What `stopped` says, with its code."""

    @property
    def spending(self) -> ReplaySpending:
        spend = self._meter.spend
        if not spend.by_model and not spend.charged_tokens:  # No call, or only ones that the provider rejected.
            return ReplaySpending(calls=spend.calls)
        return ReplaySpending(calls=spend.calls, tokens=spend.tokens, usd=spend.usd)

    @property
    def stopped(self) -> str | None:
        return self.stop.reason if self.stop else None

    def run(self, plans: Sequence[PlannedReplay]) -> list[ReplayedAnswer]:
        unrouted = sorted({plan.moment.agent for plan in plans} - set(self._agents))
        if unrouted:
            raise HeededError(f"No provider was chosen for {', '.join(unrouted)}. Name another agent with --agent.")
        kind = ReplayKind(plans, self._agents, self._memory)
        if self.stop is None:
            runner = TrialRunner(self._study, kind, {})
            try:
                stop = runner.run_unregistered(list(kind.slots), kind.run_trial, self._meter, self._options)
            except KeyboardInterrupt:
                stop = _INTERRUPTED
            self.stop = stop and (kind.stop or self._add_next_step(stop))
        return kind.list_answers("The replay stopped before this trial.")

    def _add_next_step(self, stop: RunStop) -> RunStop:
        if stop.code == "budget":
            limits = describe_limits(self._meter.budget) or "nothing"
            reason = f"The budget of {limits} has no room for another call. Raise it with --max-{stop.budget_key}."
            return replace(stop, reason=reason)
        step = _STEPS_AFTER_STOP.get(stop.code)
        return replace(stop, reason=f"{stop.reason.rstrip('.')}. {step}") if step else stop
