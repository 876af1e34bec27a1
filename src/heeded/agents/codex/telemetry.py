"""Codex's OTLP log records. Its spans describe its own workings, and are passed over."""

from collections.abc import Sequence

from msgspec.json import Decoder

from heeded.agents import live_calls
from heeded.agents.codex import outputs
from heeded.agents.codex.rows import Arguments
from heeded.agents.codex.tools import SHELLS
from heeded.agents.jsonl import BAD_RECORD, decode
from heeded.agents.listings import split_mcp_tool
from heeded.agents.patches import patched_files
from heeded.agents.readers import Signal, TelemetryReader
from heeded.agents.reading import Reading
from heeded.agents.signal_fields import began_at, count, logged_at, text
from heeded.evidence.calls import FileCall, Result, ShellCall
from heeded.evidence.events import Activation, McpCall, Progress, Prompt, Track, TurnEnd, Usage

_ARGUMENTS = Decoder(Arguments)
_SCRIPT_TOOLS = ("exec", "wait")


def read(signals: Sequence[Signal], reading: Reading) -> None:
    """A subagent reports under a thread of its own, which an alias then moves to its parent's session."""
    for signal in signals:
        if signal.kind != "log":
            continue
        if signal.name == "codex.agent_communication":
            parent, child = text(signal, "sender_thread_id"), text(signal, "receiver_thread_id")
            if text(signal, "kind") == "spawn" and parent and child:
                reading.alias(child, parent, child)
        elif thread := text(signal, "conversation.id"):
            track = reading.track_at(logged_at(signal), thread)
            track.agent_version = text(signal, "app.version") or track.agent_version
            _record(signal, track, reading)


def _record(signal: Signal, track: Track, reading: Reading) -> None:
    name, line, time, events = signal.name.removeprefix("codex."), signal.line, logged_at(signal), track.events
    if name == "user_prompt":
        track.has_messages = True
        events.append(Prompt(line, time, f"{track.session}:{time}"))
    elif name in ("api_request", "websocket_request") and "models" not in text(signal, "endpoint"):
        failed = text(signal, "error.message")
        events.append(TurnEnd(line, time, "provider_error") if failed else Progress(line, time, "request"))
    elif name == "sse_event" and text(signal, "error.message"):
        events.append(TurnEnd(line, time, "provider_error"))
    elif name == "sse_event" and "input_token_count" in signal.attributes:
        track.has_messages = True
        cached, written = count(signal, "cached_token_count"), count(signal, "cache_write_token_count")
        fresh, output = (
            max(0, count(signal, "input_token_count") - cached - written),
            count(signal, "output_token_count"),
        )
        model = text(signal, "model") or None
        events.append(Usage(line, time, f"{track.session}:{time}", fresh, cached, written, output, model))
        events.append(Progress(line, time, "reply"))
    elif name == "skill_invocation" and (skill := text(signal, "skill.name")):
        track.has_messages = True
        typed = text(signal, "skill.invocation_type") == "explicit"
        events.append(Activation(line, time, skill, "user") if typed else Progress(line, time, "skill", skill=skill))
    elif name == "tool_decision":
        events.append(Progress(line, time, "call", text(signal, "call_id")))
    elif name == "tool_result":
        track.has_messages = True
        _tool(signal, track, reading)


def _tool(signal: Signal, track: Track, reading: Reading) -> None:
    line, time, call = signal.line, logged_at(signal), text(signal, "call_id")
    tool, namespace, output = text(signal, "tool_name"), text(signal, "tool_namespace"), text(signal, "output")
    succeeded = text(signal, "success") == "true"
    aborted = not succeeded and "aborted by user" in output[:200]
    if (namespace or tool).startswith("mcp__"):
        server, bare = split_mcp_tool(namespace or tool)
        work = McpCall(line, time, server, tool if namespace else bare, "unfinished", call)
        result = Result("ok" if succeeded else "denied" if outputs.is_refusal(output) else "failed", line)
        live_calls.settle(reading, track, work, Result("unfinished", line) if aborted else result)
    elif tool == "apply_patch" and succeeded:
        for path in patched_files(text(signal, "arguments")):
            reading.on_call(track, FileCall(line, time, call, None, path, "written"), Result("ok", line))
    elif tool in SHELLS and (given := _arguments(signal)) and (command := given.cmd or given.command):
        reading.on_call(track, ShellCall(line, time, call, given.workdir, command), _command_result(signal, output))
    # The calls inside a script have records of their own.
    if tool not in _SCRIPT_TOOLS:
        track.events.append(Progress(line, began_at(signal), "call", call))
    track.events.append(Progress(line, time, "result"))
    if aborted:
        track.events.append(TurnEnd(line, time, "interrupted"))


def _command_result(signal: Signal, output: str) -> Result:
    """`success` is true whatever the exit code, which only the output holds."""
    if outputs.still_running(output):
        return Result("unfinished")
    result = outputs.command_result(signal.line, output)
    if result.status == "ok" and text(signal, "output_truncated") == "true":
        result.output = str  # A part of SKILL.md would pass for another version.
    return result


def _arguments(signal: Signal) -> Arguments | None:
    try:
        return decode(_ARGUMENTS, text(signal, "arguments"))
    except BAD_RECORD:
        return None


READER = TelemetryReader(
    claims=lambda resource: str(resource.get("service.name")).lower().startswith("codex"), read=read
)
