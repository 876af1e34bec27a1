"""Codex's hook payloads. They give a command's output but not its exit code, and a typed skill only as words."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from heeded.agents import live_calls
from heeded.agents.jsonl import decode, text_of
from heeded.agents.listings import split_mcp_tool
from heeded.agents.patches import patched_files
from heeded.agents.readers import HookReader, Payload
from heeded.agents.reading import Reading
from heeded.evidence.calls import FileCall, Result, ShellCall
from heeded.evidence.events import Activation, Compaction, McpCall, Mention, Progress, Prompt, Track, TurnEnd
from heeded.evidence.versions import digest
from heeded.evidence.vocabulary import MAIN


class _Hook(Struct):
    session_id: str
    hook_event_name: str = ""
    cwd: str | None = None
    agent_id: str | None = None
    turn_id: str | None = None
    prompt: str | None = None
    tool_name: str = ""
    tool_input: Any = None
    tool_use_id: str | None = None
    tool_response: Any = None


_HOOK = Decoder(_Hook)
_MENTION = re.compile(r"(?<![\w$])\$(?:[\w-]{1,64}:)?(\w[\w-]{0,63})")
_OPENING_NAME = re.compile(r"\s*\$((?:[a-z][a-z0-9-]{0,63}:)?[a-z][a-z0-9-]{1,63})(?:\s+(?![\s=])|\s*\Z)")
_MOST_MENTIONS = 50


def read(payload: Payload, reading: Reading) -> Track | None:
    hook = decode(_HOOK, payload.body)
    event, line, time = hook.hook_event_name or payload.event or "", payload.line, payload.time
    if not event:
        raise ValueError("a payload without an event")
    track = reading.track_at(time, hook.session_id, hook.agent_id or MAIN)
    if hook.agent_id:
        reading.alias(hook.agent_id, hook.session_id, hook.agent_id)
    if not hook.tool_name:  # A tool's `cwd` is that of its command.
        track.project = track.project or hook.cwd
    if event == "SessionStart":
        track.events.append(Progress(line, time, "session"))
    elif event in ("UserPromptSubmit", "SubagentStart"):
        turns = 0 if hook.turn_id else sum(isinstance(each, Prompt) for each in track.events)
        live_calls.begin_turn(track, line, time, hook.turn_id or digest(f"{track.session}:{track.actor}:{turns}"))
        track.events.extend(_typed(line, time, hook.prompt or ""))
    elif event in ("PreToolUse", "PostToolUse"):
        _tool(payload, hook, track, reading, ended=event == "PostToolUse")
    elif event in ("Stop", "SubagentStop", "Interrupt"):
        track.events.append(TurnEnd(line, time, "interrupted" if event == "Interrupt" else "completed"))
        if event != "Interrupt":
            _fail_unanswered(track)
    elif event == "PostCompact":
        track.events.append(Compaction(line, time))
    return track


def _fail_unanswered(track: Track) -> None:
    """Codex fires no hook after an MCP call that fails or is refused, and a turn that ends has waited for its calls."""
    for event in reversed(track.events):
        if isinstance(event, Prompt):
            return
        if isinstance(event, McpCall) and event.end_line is None:
            event.status = "failed"


def _typed(line: int, time: float | None, prompt: str) -> Iterator[Activation | Mention]:
    """A `$name` that opens the prompt asks for a skill. Further on, it is as often a variable."""
    if opening := _OPENING_NAME.match(prompt):
        yield Activation(line, time, opening[1], "user", "unfinished", certain=False)
    names = dict.fromkeys(_MENTION.findall(prompt, opening.end() if opening else 0))
    yield from (Mention(line, time, digest(name)) for name in list(names)[:_MOST_MENTIONS])


def _tool(payload: Payload, hook: _Hook, track: Track, reading: Reading, *, ended: bool) -> None:
    track.has_messages = True
    call = hook.tool_use_id or digest(repr((hook.turn_id, hook.tool_name, hook.tool_input)))
    start = live_calls.last_mark(track, call) if ended else None
    if start is None:
        start = Progress(payload.line, payload.time, "call", call)
        track.events.append(start)
    if not ended:
        for work in _work(start, hook):
            live_calls.begin(reading, track, work)
    elif start.kind != "result":
        answer = hook.tool_response
        failed = isinstance(answer, dict) and answer.get("isError")
        result = Result("failed" if failed else "ok", payload.line, None, partial(text_of, answer), recorded=False)
        for work in _work(start, hook):
            live_calls.settle(reading, track, work, result)
        track.events.append(Progress(payload.line, payload.time, "result", call))


def _work(start: Progress, hook: _Hook) -> list[live_calls.Work]:
    line, time, call = start.line, start.time, start.key
    if hook.tool_name.startswith("mcp__"):
        return [McpCall(line, time, *split_mcp_tool(hook.tool_name), "unfinished", call)]
    command = hook.tool_input.get("command") if isinstance(hook.tool_input, dict) else hook.tool_input
    if not isinstance(command, str):
        return []
    if hook.tool_name == "apply_patch":
        return [FileCall(line, time, call, hook.cwd, path, "written") for path in patched_files(command)]
    return [ShellCall(line, time, call, hook.cwd, command)] if hook.tool_name == "Bash" else []


READER = HookReader(
    read=read,
    events=(
        "SessionStart",
        "UserPromptSubmit",
        "PreToolUse",
        "PostToolUse",
        "SubagentStart",
        "SubagentStop",
        "PostCompact",
        "Interrupt",
        "Stop",
    ),
)
