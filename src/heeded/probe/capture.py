"""Runs an agent once against the scripted model, in a given home and workspace, and captures its requests and which
hooks fired.

Hooks are not edited, since an edit would change what the agent trusts. Agents run a hook's command through a shell, so
a script that runs when that shell starts records the commands that are hooks.
"""

import re
import shlex
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from threading import Event
from typing import NamedTuple

import msgspec
from msgspec import Struct

from heeded.addons.recognition import ProbeSubject, RecordedFiring, RunFacts, ServerStart
from heeded.agents.agent import Agent
from heeded.agents.request import RequestReader
from heeded.probe.delivery import get_request_reader
from heeded.probe.server_start import ServerCommand, start_server
from heeded.sandbox.agent_run import AgentRunSpec, InstalledAgent, run_agent
from heeded.sandbox.api_formats.conversation import ApiRequest
from heeded.sandbox.backend import (
    SYSTEM_PATH,
    LaunchLimits,
    LaunchSpec,
    SandboxBackend,
    SandboxMount,
    SandboxResult,
    describe_ending,
)
from heeded.sandbox.gateway import ModelGateway
from heeded.sandbox.script import ModelScript, ScriptStep
from heeded.sandbox.temp_folders import create_socket_folder
from heeded.util.bounded_reads import read_text_prefix
from heeded.util.redaction import REDACTED, redact

RECORDER_FOLDER = ".heeded-probe"

_MAX_RECORDING_BYTES = 2**20
_VARIABLE = re.compile(rf"\$\{{[^{{}}]+\}}|\$\w+|{re.escape(REDACTED)}")
_RECORD = """\
heeded_record() {{
  heeded_run=$(mktemp -d {folder}/"$1".XXXXXX) || return
  cat > "$heeded_run/input"
  BASH_ENV= "$2" -c "$3" < "$heeded_run/input" > "$heeded_run/output" 2> "$heeded_run/errors"
  heeded_status=$?
  echo $heeded_status > "$heeded_run/status"
  cat "$heeded_run/output"
  cat "$heeded_run/errors" >&2
  exit $heeded_status
}}
heeded_watch() {{
  case $2 in
{cases}
  esac
}}
"""
_ENDINGS = {
    "BASH_ENV": 'heeded_watch "$BASH" "${BASH_EXECUTION_STRING-}"\n',
    "PATH": '[ "$1" = -c ] && heeded_watch /bin/bash "$2"\nexec /bin/bash "$@"\n',
}
_AS_PREFIX = 'heeded_watch /bin/sh "$1"\nexec "${SHELL:-/bin/sh}" -c "$1"\n'


class _RecordedHookInput(Struct):
    hook_event_name: str | None = None


def install_recorder(reader: RequestReader, commands: Sequence[str], home: Path, seen_home: Path) -> dict[str, str]:
    """Write the recording script into the home, and return the environment variables that turn it on."""
    # An agent may fill in variables itself, and secrets are hidden, so those forms are tried after every exact one.
    patterns = [(index, shlex.quote(command)) for index, command in enumerate(commands)]
    for index, command in sorted(enumerate(commands), key=lambda each: -len(each[1])):
        fixed = _VARIABLE.split(command)
        if len(fixed) > 1 and "".join(fixed).strip("\"' "):
            patterns.append((index, "*".join(map(shlex.quote, fixed))))
    cases = "\n".join(f'    {pattern}) heeded_record {index} "$1" "$2" ;;' for index, pattern in patterns)
    record = _RECORD.format(folder=shlex.quote(str(seen_home / RECORDER_FOLDER)), cases=cases)
    script = home / RECORDER_FOLDER / "bash"
    script.parent.mkdir()
    ending = _ENDINGS.get(reader.hook_watch_variable, _AS_PREFIX)
    script.write_text(f"#!/bin/sh\n{record}{ending}", encoding="utf-8", errors="replace")
    script.chmod(0o700)
    folder = seen_home / RECORDER_FOLDER
    return {
        reader.hook_watch_variable: f"{folder}:{SYSTEM_PATH}"
        if reader.hook_watch_variable == "PATH"
        else str(folder / "bash")
    }


def read_firings(home: Path, commands: Sequence[str]) -> list[RecordedFiring]:
    firings = []
    for index, command in enumerate(commands):
        for run in sorted((home / RECORDER_FOLDER).glob(f"{index}.*"), key=lambda run: run.lstat().st_mtime_ns):
            try:
                event = msgspec.json.decode(
                    _read_recording(run / "input", home), type=_RecordedHookInput
                ).hook_event_name
            except msgspec.DecodeError:
                event = None
            status = _read_recording(run / "status", home).strip()
            output, errors = (_read_recording(run / name, home) for name in ("output", "errors"))
            firings.append(RecordedFiring(command, event, int(status) if status.isdecimal() else None, output, errors))
    return firings


def _read_recording(path: Path, home: Path) -> str:
    """Read a recorded file if it is a regular file inside the home.

    Code in the sandbox could have left a link or a pipe there.
    """
    if not (path.resolve().is_relative_to(home.resolve()) and path.is_file()):
        return ""
    return read_text_prefix(path, _MAX_RECORDING_BYTES, "utf-8")


DEFAULT_TIMEOUT_SECONDS = 60

_COMMAND, _COMMAND_OUTPUT = "printf 'heeded-%s' ran", "heeded-ran"
_OUTPUT_TAIL_CHARS = 300
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class ProbeSetup(Struct, frozen=True, kw_only=True):
    """The environment in which an agent is probed. The home is fresh, already holds the add-ons, and is written to."""

    home: SandboxMount
    workspace: SandboxMount
    mounts: Sequence[SandboxMount] = ()
    links: Mapping[Path, str] = {}
    as_root: bool = False
    copies: Path | None = None
    """See `AgentRunSpec.copies`."""
    variables: Mapping[str, str] = {}
    explain_failure: Callable[[str], str | None] = lambda errors: None
    """See `RunFacts.explain_failure`."""
    find_server_command: Callable[[ProbeSubject], ServerCommand | None] = lambda server: None
    model: str | None = None
    effort: str | None = None
    prompt: str = "Reply with one word."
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
    if any(reader.hook_events.get((hook.addon.event or "").lower()) == "tool" for hook in hooks):
        steps.append(ScriptStep(run=_COMMAND))
    with create_socket_folder() as sockets:
        run = AgentRunSpec(
            home=setup.home,
            workspace=setup.workspace,
            model_socket=sockets / "model",
            prompt=setup.prompt,
            model=setup.model,
            effort=setup.effort,
            trust_hooks=setup.trust_hooks,
            wait_for_servers=setup.wait_for_servers,
            variables={**setup.variables, **recording},
            mounts=setup.mounts,
            links=setup.links,
            copies=setup.copies,
            as_root=setup.as_root,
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
        explain_failure=setup.explain_failure,
        run_server=partial(_start_server_alone, backend, installed, setup, result.ended + setup.seconds),
    )
    return ProbeCapture(requests, run_facts, result, error)


def _start_server_alone(
    backend: SandboxBackend, installed: InstalledAgent, setup: ProbeSetup, deadline: float, server: ProbeSubject
) -> ServerStart | None:
    command = setup.find_server_command(server)
    launch = LaunchSpec(
        argv=(),
        home=setup.home,
        workspace=setup.workspace,
        variables=setup.variables,
        programs=installed.helpers,
        mounts=setup.mounts,
        links=setup.links,
    )
    return start_server(backend, launch, command) if command and time.monotonic() < deadline else None


def format_output_tail(output: bytes) -> str:
    """Return a sentence that quotes the redacted end of a program's output, or an empty string if there is none."""
    text = _COLOUR.sub("", output[-8 * _OUTPUT_TAIL_CHARS :].decode(errors="replace"))
    words = " ".join(redact(text).split())[-_OUTPUT_TAIL_CHARS:]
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
