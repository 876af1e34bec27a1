"""Claude Code's OTLP log records. Its spans repeat them, and are passed over."""

import json
import re
from collections.abc import Sequence
from typing import Any

from heeded.agents import live_calls
from heeded.agents.claude_code import tools
from heeded.agents.jsonl import object_in
from heeded.agents.listings import server_name
from heeded.agents.readers import Signal, TelemetryReader
from heeded.agents.reading import Reading
from heeded.agents.signal_fields import began_at, count, logged_at, text
from heeded.evidence.calls import Result, ShellCall
from heeded.evidence.events import Activation, Compaction, Progress, Prompt, ServerFailure, Track, TurnEnd, Usage
from heeded.evidence.vocabulary import MAIN

_WITHHELD_NAMES = ("custom_skill", "third-party")
_TOKENS = ("input_tokens", "cache_read_tokens", "cache_creation_tokens", "output_tokens")
_ONE_PROGRAM = re.compile(r"(?:cd [^\n;&|]+&&)?(?:[^\n;&|]|>&\d)+\n?")


def read(signals: Sequence[Signal], reading: Reading) -> None:
    for signal in signals:
        if signal.kind == "log" and (session := text(signal, "session.id")):
            track = reading.track_at(logged_at(signal), session, text(signal, "agent_id") or MAIN)
            track.agent_version = str(signal.resource.get("service.version") or "") or None
            _record(signal, track, reading)


def _record(signal: Signal, track: Track, reading: Reading) -> None:
    name, line, time, events = signal.name.removeprefix("claude_code."), signal.line, logged_at(signal), track.events
    if name == "user_prompt":
        if not text(signal, "prompt").startswith("<task-notification>"):
            track.has_messages = True
            events.append(Prompt(line, time, text(signal, "prompt.id") or f"{track.session}:{time}"))
    elif name == "api_request":
        track.has_messages = True
        fresh, cached, written, output = (count(signal, kind) for kind in _TOKENS)
        key = text(signal, "request_id") or f"{track.session}:{time}"
        events.append(Usage(line, time, key, fresh, cached, written, output, text(signal, "model") or None))
        if _is_conversation(signal, track):
            events.append(Progress(line, began_at(signal), "request", skill=_skill(signal)))
    elif name == "assistant_response" and _is_conversation(signal, track):
        events.append(Progress(line, time, "reply"))
    elif name == "api_error" and _is_conversation(signal, track) and "aborted" not in text(signal, "error"):
        events.append(TurnEnd(line, time, "provider_error"))
    elif name == "skill_activated":
        track.has_messages = True
        typed = text(signal, "invocation_trigger") == "user-slash"
        events.append(Activation(line, time, _skill(signal), "user" if typed else "model"))
    elif name in ("tool_decision", "tool_result"):
        track.has_messages = True
        _tool(signal, track, reading, ran=name == "tool_result")
    elif name == "compaction" and text(signal, "success") != "false":
        events.append(Compaction(line, time))
    elif name == "mcp_server_connection" and text(signal, "status") == "failed" and text(signal, "server_name"):
        events.append(ServerFailure(line, time, server_name(text(signal, "server_name"))))


def _is_conversation(signal: Signal, track: Track) -> bool:
    """The agent also asks the model for titles and summaries, which say nothing of how the turn stands."""
    source = text(signal, "query_source")
    return source.startswith("agent") if track.actor else not source or source.startswith(("sdk", "repl_main_thread"))


def _skill(signal: Signal) -> str:
    name = text(signal, "skill.name")
    return "" if name in _WITHHELD_NAMES else name


def _tool(signal: Signal, track: Track, reading: Reading, *, ran: bool) -> None:
    line, time = signal.line, began_at(signal)
    call = text(signal, "tool_use_id") or f"{track.session}:{time}"
    tool, arguments = _tool_and_arguments(signal)
    work = tools.work_of(line, time, call, None, tool, json.dumps(arguments))
    track.events.append(Progress(line, time, "call", call))
    if ran:
        result = _result(signal, work, arguments)
    elif text(signal, "decision") == "reject":
        result = Result("denied", line)
    else:
        # A skill that loads has a record of its own.
        if not isinstance(work, Activation) and signal.attributes.get("tool_use_id"):
            live_calls.begin(reading, track, work)
        return
    if not isinstance(work, Activation) or result.status in ("failed", "denied"):
        live_calls.settle(reading, track, work, result)
    track.events.append(Progress(line, logged_at(signal), "result", call))


def _result(signal: Signal, work: live_calls.Work | None, arguments: dict[str, Any]) -> Result:
    if text(signal, "success") == "true":
        if isinstance(work, ShellCall):
            return (
                Result("unfinished", signal.line)
                if arguments.get("run_in_background")
                else Result("ok", signal.line, 0)
            )
        return Result("ok", signal.line)
    result = tools.failure(signal.line, text(signal, "error"), cut_off="Abort" in text(signal, "error_type"))
    if isinstance(work, ShellCall):
        # With no output on record, nothing tells which of several programs failed.
        result.recorded = isinstance(work.command, str) and _ONE_PROGRAM.fullmatch(work.command) is not None
    return result


def _tool_and_arguments(signal: Signal) -> tuple[str, dict[str, Any]]:
    """Long input is cut short, while the parameters hold the whole command."""
    tool = text(signal, "tool_name")
    arguments, given = object_in(text(signal, "tool_input")), object_in(text(signal, "tool_parameters"))
    if given.get("mcp_server_name") and given.get("mcp_tool_name"):
        return f"mcp__{server_name(str(given['mcp_server_name']))}__{given['mcp_tool_name']}", {}
    whole = {"command": given.get("full_command"), "skill": given.get("skill_name")}
    return tool, arguments | {name: value for name, value in whole.items() if value}


READER = TelemetryReader(claims=lambda resource: str(resource.get("service.name")).startswith("claude-code"), read=read)
