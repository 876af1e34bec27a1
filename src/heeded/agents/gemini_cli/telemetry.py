"""Reading Gemini CLI's OTLP. The logs hold the calls, and the spans add only the skills on offer."""

import re
from collections.abc import Sequence

from msgspec import convert

from heeded.agents.gemini_cli.context import offer_in
from heeded.agents.gemini_cli.rows import Tokens
from heeded.agents.gemini_cli.tools import ToolCall, failure, mcp_tool, take_call
from heeded.agents.jsonl import ExitCode, object_in
from heeded.agents.readers import Signal, TelemetryReader
from heeded.agents.reading import Reading
from heeded.evidence.events import Compaction, HookRun, Prompt, Track, TurnEnd
from heeded.evidence.versions import digest
from heeded.evidence.vocabulary import MAIN, OWN_HOOK, Ending
from heeded.shell.label import program_label

_SUBAGENT = re.compile(r"(?:.*/)?([^#/]+)#\d+")
_COUNTS = {"input": "input", "output": "output", "cached": "cached_content", "thoughts": "thoughts", "tool": "tool"}
_ENDINGS: dict[object, Ending] = {"GOAL": "completed", "ABORTED": "interrupted"}
_LOGS = "agent.finish agent.start api_error api_response chat_compression hook_call tool_call user_prompt"
_READ = frozenset(f"gemini_cli.{name}" for name in _LOGS.split())


def read(signals: Sequence[Signal], reading: Reading) -> None:
    for signal in signals:
        given = signal.attributes
        session = given.get("session.id") or given.get("gen_ai.conversation.id") or signal.resource.get("session.id")
        if not isinstance(session, str):
            continue
        if signal.kind == "log" and signal.name in _READ:
            subagent = _SUBAGENT.fullmatch(str(given.get("prompt_id")))
            actor = str(given.get("agent_id") or (subagent[1] if subagent else MAIN))
            _log(reading, reading.track_at(signal.time, session, actor), signal)
        elif offers := offer_in(str(given.get("gen_ai.tool.description")), signal.line, signal.time):
            reading.track(session).events += offers


def _log(reading: Reading, track: Track, signal: Signal) -> None:
    name, given, line, time = signal.name.removeprefix("gemini_cli."), signal.attributes, signal.line, signal.time
    # The agent also calls models for itself, to route, summarise and compact.
    converses = not str(given.get("role")).startswith("utility")
    track.has_messages = track.has_messages or name in ("user_prompt", "agent.start", "api_response", "tool_call")
    if name in ("user_prompt", "agent.start"):
        track.events.append(Prompt(line, time, f"{track.session}:{track.actor}:{time}"))
    elif name == "agent.finish":
        track.events.append(TurnEnd(line, time, _ENDINGS.get(given.get("terminate_reason"), "open")))
    elif name == "api_response":
        tokens = convert({key: given.get(f"{its}_token_count") for key, its in _COUNTS.items()}, Tokens, strict=False)
        track.events.append(tokens.usage(line, time, f"{given.get('prompt_id')}:{time}", _text(given.get("model"))))
        if converses:
            reply = _text(given.get("response_text")) or ""
            final = '"text"' in reply and '"functionCall"' not in reply
            track.events.append(TurnEnd(line, time, "completed" if final else "open"))
    elif name == "api_error" and converses:
        aborted = "abort" in str(given.get("error.type")).lower()
        track.events.append(TurnEnd(line, time, "interrupted" if aborted else "provider_error"))
    elif name == "tool_call":
        _tool_call(reading, track, signal)
    elif name == "chat_compression":
        track.events.append(Compaction(line, time))
    elif name == "hook_call" and (command := _text(given.get("hook_name"))) and OWN_HOOK not in command:
        firing = HookRun(line, time, program_label(command), digest(command), str(given.get("hook_event_name")))
        if given.get("success") is False:
            firing.status, firing.exit_code = "failed", convert(given.get("exit_code"), ExitCode | None, strict=False)
        track.events.append(firing)


def _tool_call(reading: Reading, track: Track, signal: Signal) -> None:
    """A call is logged when it ends."""
    given, name = signal.attributes, str(signal.attributes.get("function_name"))
    arguments = object_in(_text(given.get("function_args")) or "{}")
    call = ToolCall(line=signal.line, time=signal.time, id=None, name=name, arguments=arguments, end_line=signal.line)
    call.mcp, call.error = mcp_tool(name, _text(given.get("mcp_server_name"))), _text(given.get("error")) or ""
    if given.get("success"):
        call.status = "ok"
    elif given.get("decision") == "reject":
        call.status = "denied"
    elif call.error or given.get("error_type"):
        call.status = failure(call.error)
    take_call(reading, track, call)
    track.events.append(TurnEnd(signal.line, signal.time, "open", 1))


def _text(value: object) -> str | None:
    return value if isinstance(value, str) else None


READER = TelemetryReader(claims=lambda resource: resource.get("service.name") == "gemini-cli", read=read)
