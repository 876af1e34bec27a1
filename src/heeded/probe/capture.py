"""Runs an agent once against the scripted model, in a given home and workspace, and captures its requests."""

from collections.abc import Mapping, Sequence
from threading import Event
from typing import NamedTuple

from msgspec import Struct

from heeded.addons.kinds.hook import is_triggered
from heeded.addons.recognition import ProbeSubject, RunFacts
from heeded.agents.agent import Agent
from heeded.probe.delivery import get_request_reader
from heeded.probe.hook_recorder import install_recorder, read_firings
from heeded.sandbox.agent_run import AgentRunSpec, InstalledAgent, run_agent
from heeded.sandbox.api_formats.conversation import ApiRequest
from heeded.sandbox.backend import LaunchLimits, SandboxBackend, SandboxMount, SandboxResult, describe_ending
from heeded.sandbox.gateway import ModelGateway
from heeded.sandbox.script import ModelScript, ScriptStep
from heeded.sandbox.temp_folders import create_socket_folder
from heeded.util.redaction import redact

DEFAULT_TIMEOUT_SECONDS = 60

_PROMPT = "Reply with one word."
_COMMAND, _COMMAND_OUTPUT = "printf 'heeded-%s' ran", "heeded-ran"
_OUTPUT_TAIL_CHARS = 300


class ProbeSetup(Struct, frozen=True, kw_only=True):
    """The environment in which an agent is probed. The home is fresh, already holds the add-ons, and is written to."""

    home: SandboxMount
    workspace: SandboxMount
    mounts: Sequence[SandboxMount] = ()
    variables: Mapping[str, str] = {}
    model: str | None = None
    effort: str | None = None
    trust_hooks: bool = False
    wait_for_servers: bool = True
    seconds: float = DEFAULT_TIMEOUT_SECONDS


class ProbeCapture(NamedTuple):
    requests: list[ApiRequest]
    run_facts: RunFacts
    result: SandboxResult
    error: str | None
    """How the run went wrong. Requests that came before that still count."""


def capture_requests(
    backend: SandboxBackend,
    agent: Agent,
    installed: InstalledAgent,
    setup: ProbeSetup,
    subjects: Sequence[ProbeSubject],
    load: str | None = None,
    stop: Event | None = None,
) -> ProbeCapture:
    """Run the agent once against the scripted model. If `load` names a skill, the script activates it."""
    reader = get_request_reader(agent)
    hooks = [subject for subject in subjects if subject.kind == "hook" and subject.text]
    commands = list(dict.fromkeys(hook.text for hook in hooks))
    recording = (
        install_recorder(reader, commands, setup.home.source, backend.locate_mount(setup.home)) if commands else {}
    )
    steps = [ScriptStep(skill=load)] if load else []
    if any(is_triggered(reader, h, ran_command=True) > is_triggered(reader, h, ran_command=False) for h in hooks):
        steps.append(ScriptStep(run=_COMMAND))
    with create_socket_folder() as sockets:
        run = AgentRunSpec(
            home=setup.home,
            workspace=setup.workspace,
            model_socket=sockets / "model",
            prompt=_PROMPT,
            model=setup.model,
            effort=setup.effort,
            trust_hooks=setup.trust_hooks,
            wait_for_servers=setup.wait_for_servers,
            variables={**setup.variables, **recording},
            mounts=setup.mounts,
            limits=LaunchLimits(seconds=setup.seconds),
        )
        with ModelGateway(ModelScript(tuple(steps)), installed.launch, run.model_socket, capture=True) as gateway:
            result = run_agent(backend, installed, run, stop)
    # An agent offers tools in its main conversation, but not in side requests.
    requests = [request for each in gateway.captured if (request := each.request) and request.tools]
    results = (result.text for request in requests[-1:] for message in request.messages for result in message.results)
    error = _describe_failure(agent, result, bool(requests), setup.seconds)
    run_facts = RunFacts(
        output=result.stdout.decode(errors="replace"),
        firings=read_firings(setup.home.source, commands),
        ran_command=any(_COMMAND_OUTPUT in text for text in results),
        finished=error is None,
        isolated=backend.isolated,
    )
    return ProbeCapture(requests, run_facts, result, error)


def format_output_tail(output: bytes) -> str:
    """Return a sentence that quotes the redacted end of a program's output, or an empty string if there is none."""
    words = " ".join(redact(output[-8 * _OUTPUT_TAIL_CHARS :].decode(errors="replace")).split())[-_OUTPUT_TAIL_CHARS:]
    return f' Its last words: "{words}".' if words else ""


def _describe_failure(agent: Agent, result: SandboxResult, asked: bool, seconds: float) -> str | None:
    if result.status == 0 and asked:
        return None
    when = "after its first request" if asked else "before it sent a request to its model"
    if result.timed_out:
        step = "See that no hook or MCP server keeps it waiting, or raise --timeout."
        return f"{agent.title} was stopped at the limit of {seconds:g} s, {when}. {step}"
    how = describe_ending(result.ending, result.status)
    output_tail = format_output_tail(result.stderr.strip() or result.stdout)
    return (
        f"{agent.title} {how} {when}.{output_tail} See that it starts in this folder, and that no hook blocks a prompt."
    )
