"""Reading Gemini CLI's hook payloads. They name neither the call nor the subagent that made it."""

from itertools import count
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder, encode

from heeded.agents.current_turn import set_ending, superseding, this_turn, tries_of, turn_end
from heeded.agents.gemini_cli.tools import SKILL_TOOL, ToolCall, failure, take_call
from heeded.agents.jsonl import decode, seconds, text_of
from heeded.agents.readers import HookReader, Payload
from heeded.agents.reading import Reading
from heeded.evidence.events import Activation, Prompt, Track
from heeded.evidence.versions import digest


class _Error(Struct):
    message: str = ""


class _Response(Struct, rename="camel"):
    llm_content: Any = None
    return_display: Any = None
    error: _Error | None = None


class _Server(Struct):
    server_name: str
    tool_name: str


class _Hook(Struct):
    session_id: str
    hook_event_name: str
    timestamp: str | None = None
    cwd: str | None = None
    source: str | None = None
    prompt_response: str | None = None
    tool_name: str = ""
    tool_input: Any = None
    tool_response: _Response | None = None
    mcp_context: _Server | None = None


_HOOK = Decoder(_Hook)
_EVENTS = ("SessionStart", "BeforeAgent", "BeforeTool", "AfterTool", "AfterAgent")
_DELEGATES = ("invoke_agent", "delegate_to_agent")


def read(payload: Payload, reading: Reading) -> Track | None:
    hook = decode(_HOOK, payload.body)
    event, line, time = hook.hook_event_name, payload.line, seconds(hook.timestamp) or payload.time
    if event not in _EVENTS:
        return None
    # Until its start is seen, the session may be older than the hooks.
    unseen = reading.track(hook.session_id).project is None
    main = reading.track_at(time, hook.session_id)
    main.project, main.continued = main.project or hook.cwd, main.continued or unseen
    if event == "SessionStart":
        main.continued = main.continued and hook.source == "resume"
        return main
    main.has_messages = True
    if event == "BeforeAgent":
        if typed := _awaiting_its_prompt(main):
            typed.trigger = "user"
            set_ending(main, line, time, "open")
        else:
            _begin_turn(main, line, time)
    elif event == "AfterAgent":
        replied = (hook.prompt_response or "[no response text]") != "[no response text]"
        set_ending(main, line, time, "completed" if replied else "open")
    elif hook.tool_name in _DELEGATES:
        _delegation(reading, main, hook, line, time)
    else:
        _tool(reading, main, hook, line, time)
    return main


def _begin_turn(track: Track, line: int, time: float | None) -> None:
    track.events.append(Prompt(line, time, f"{track.session}:{track.actor}:{time or line}"))


def _awaiting_its_prompt(main: Track) -> Activation | None:
    """A typed skill is activated before its prompt is sent, and has begun the turn."""
    return None if turn_end(main) else next((e for e in this_turn(main) if isinstance(e, Activation)), None)


def _is_between_turns(main: Track) -> bool:
    if end := turn_end(main):
        return end.ending == "completed"
    return not main.continued and not any(isinstance(event, Prompt) for event in main.events)


def _subagents(reading: Reading, main: Track) -> tuple[list[Track], Track]:
    """Those begun since the latest prompt that are still at work, and the track for the next one."""
    turn = next((event.key for event in reversed(main.events) if isinstance(event, Prompt)), "")
    working = []
    numbers = count(1)
    while (track := reading.track(main.session, f"subagent-{digest(turn)}-{next(numbers)}")).events:
        if track.ended is None:
            working.append(track)
    return working, track


def _delegation(reading: Reading, main: Track, hook: _Hook, line: int, time: float | None) -> None:
    working, fresh = _subagents(reading, main)
    if hook.tool_response is None:
        fresh.project, fresh.started, fresh.has_messages = main.project, time, True
        _begin_turn(fresh, line, time)
        set_ending(main, line, time, "open", 1)
        # With several at work, a load may be filed under another of them.
        for track in (*working, fresh) if working else ():
            track.continued = True
    elif working:
        reached = "Termination Reason: GOAL" in text_of(hook.tool_response.llm_content)[:500]
        set_ending(working[0], line, time, "completed" if reached else "open")
        working[0].ended = time or main.ended


def _tool(reading: Reading, main: Track, hook: _Hook, line: int, time: float | None) -> None:
    key = digest(encode([hook.tool_name, hook.tool_input], order="sorted").decode())
    call = ToolCall(line=line, time=time, id=key, name=hook.tool_name, arguments=hook.tool_input)
    call.mcp = (hook.mcp_context.server_name, hook.mcp_context.tool_name) if hook.mcp_context else None
    actors = [main, *_subagents(reading, main)[0]]
    begun = ((track, event) for track in actors for event in tries_of(track, key) if event.status == "unfinished")
    track, earlier = next(begun, (actors[-1], None))
    response = hook.tool_response
    if response is None:
        if call.name == SKILL_TOOL and track is main and _is_between_turns(main):
            _begin_turn(main, line, time)
        else:
            set_ending(track, line, time, "open", 1)
        take_call(reading, track, call)
        return
    if earlier:
        call.line, call.time = earlier.line, earlier.time
        call.trigger = earlier.trigger if isinstance(earlier, Activation) else "model"
    call.end_line, call.output, call.shown = line, text_of(response.llm_content), text_of(response.return_display)
    call.error = response.error.message if response.error else ""
    call.status = failure(call.error) if response.error else "ok"
    with superseding(track, key):
        take_call(reading, track, call)


READER = HookReader(read=read, events=_EVENTS)
