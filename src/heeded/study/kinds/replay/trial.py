"""Runs one replay: the real CLI builds the moment's request from an edited copy, and the gateway keeps the answer.

The CLI is ended as soon as its request has arrived, and gets no byte of the answer. So no tool runs, and no sandbox is
needed.
"""

import re
from collections.abc import Callable
from pathlib import Path
from threading import Event
from typing import NamedTuple

from msgspec.structs import replace

from heeded.addons.skill_file import parse_front_matter
from heeded.agents.environment import UserEnvironment
from heeded.agents.launch import AgentInvocation, AgentToolUse, HeadlessRunSpec
from heeded.agents.resume import AgentResumer, ModelReply, PreparedResume, RestoredRequest, ResumeError, ResumeSpec
from heeded.sandbox.agent_run import AgentRunSpec, InstalledAgent, run_agent
from heeded.sandbox.backend import HOME, WORKSPACE, LaunchLimits, SandboxMount, SandboxResult, describe_ending
from heeded.sandbox.gateway import GatewayCall
from heeded.sandbox.gateway.relay import AdmitCallback, SettleCallback
from heeded.sandbox.gateway.withholding import WithholdingGateway
from heeded.sandbox.plain import PlainBackend
from heeded.sandbox.temp_folders import create_socket_folder
from heeded.study.kinds.replay.records import PlannedReplay
from heeded.study.kinds.replay.routes import ReplayRoute
from heeded.study.kinds.replay.schedule import get_planned_model
from heeded.study.workspace.trees import open_scratch_folder
from heeded.util.redaction import redact

FILLER = "heeded replay: this prompt is taken off before the request is sent."
_CLI_LIMITS = LaunchLimits(seconds=120, output_bytes=2**16)
_POLL_SECONDS = 0.05
_MAX_QUOTED_CHARS = 200
_ERROR_LINE = re.compile(r"\b(?:error|fatal|unknown|unexpected|invalid)\b", re.IGNORECASE)


class ReplayAgent(NamedTuple):
    """All that a trial needs of one agent."""

    title: str
    installed: InstalledAgent
    resumer: AgentResumer
    route: ReplayRoute
    user: UserEnvironment | None = None


class ReplayHooks(NamedTuple):
    """How the batch takes part in a trial's call."""

    on_request: Callable[[RestoredRequest], object]
    """Called before `admit`."""
    admit: AdmitCallback
    on_answer: Callable[[], object]
    settle: SettleCallback


class PlayedReplay(NamedTuple):
    call: GatewayCall | None = None
    """None if the CLI never sent the moment's request."""
    reply: ModelReply | None = None
    problem: str = ""
    """Why there is no call, or why a completed one gave no reply."""
    cli_seconds: float | None = None


class _AnyEvent(Event):
    """Reads as set once any of several events is. It can only be polled."""

    def __init__(self, *events: Event) -> None:
        super().__init__()
        self._events = events

    def is_set(self) -> bool:
        return any(event.is_set() for event in self._events)


def play_replay(
    plan: PlannedReplay, transcript: bytes, agent: ReplayAgent, hooks: ReplayHooks, log: Path, halt: Event
) -> PlayedReplay:
    """Make the CLI send the moment's request, and forward it once. A `ResumeError` means that nothing was sent."""
    moment, content, launch = plan.moment, plan.arm.content, agent.installed.launch
    edit = replace(
        content, path=moment.path or content.path, recorded_text=moment.recorded_text or content.recorded_text
    )
    prepared: list[PreparedResume] = []

    def prepare(run: HeadlessRunSpec) -> AgentInvocation:
        spec = ResumeSpec(run=run, transcript=transcript, edit=edit, surroundings=moment.surroundings, user=agent.user)
        prepared.append(agent.resumer.prepare(replace(spec, front_matter=parse_front_matter(edit.text or "").fields)))
        return prepared[0].invocation

    def rewrite(body: bytes) -> bytes | None:
        restored = prepared[0].restore(body)
        if restored:
            hooks.on_request(restored)
        return restored.body if restored else None

    resuming = replace(agent.installed, launch=replace(launch, invocation=prepare))
    with (
        create_socket_folder() as sockets,
        WithholdingGateway(
            agent.route.endpoint,
            launch,
            sockets / "model",
            rewrite,
            log=log,
            admit=hooks.admit,
            settle=hooks.settle,
            on_answer=hooks.on_answer,
        ) as gateway,
    ):
        result = _run_cli(plan, resuming, agent.route, sockets / "model", _AnyEvent(halt, gateway.taken))
        while gateway.taken.is_set() and not (gateway.done.wait(_POLL_SECONDS) or halt.is_set()):
            pass
    played = PlayedReplay(next(iter(gateway.calls), None), cli_seconds=result.ended - result.started)
    if played.call is None:
        if result.timed_out:
            raise ResumeError(f"{agent.title} did not build the request within {_CLI_LIMITS.seconds:g} s.")
        return played._replace(problem=_describe_exit(agent.title, result))
    if played.call.ending != "completed":
        return played
    answer = gateway.read_answer()
    if answer is None:
        return played._replace(problem="The model's answer has a form that heeded cannot read.")
    if answer.unfinished:
        return played._replace(problem=f"The model gave no whole answer ({answer.unfinished}).")
    calls = tuple(AgentToolUse(call.name, call.input, call.namespace) for call in answer.calls)
    return played._replace(reply=ModelReply(answer.text, calls))


def _run_cli(plan: PlannedReplay, agent: InstalledAgent, route: ReplayRoute, model: Path, stop: Event) -> SandboxResult:
    """Run the CLI in a fresh home and an empty workspace, and delete both, with the session's copy, when it ends."""
    with open_scratch_folder() as scratch:
        home, workspace = scratch.resolve() / "home", scratch.resolve() / "work"
        home.mkdir()
        workspace.mkdir()
        run = AgentRunSpec(
            home=SandboxMount(home, HOME, "write"),
            workspace=SandboxMount(workspace, WORKSPACE, "write"),
            model_socket=model,
            prompt=FILLER,
            model=get_planned_model(plan),
            effort=plan.moment.answer.effort,
            subscription=route.subscription,
            limits=_CLI_LIMITS,
        )
        return run_agent(PlainBackend(), agent, run, stop)


def _describe_exit(title: str, result: SandboxResult) -> str:
    """Say how the CLI ended, with its own reason. Its standard output is left out, since that repeats the session."""
    lines = result.stderr.decode(errors="replace").strip().splitlines()
    reason = next(filter(_ERROR_LINE.search, reversed(lines)), lines[-1] if lines else "")
    said = f": {redact(reason.strip())[:_MAX_QUOTED_CHARS]}" if reason else "."
    return f"{title} {describe_ending(result.ending, result.status)} before it sent the moment's request{said}"
