"""Read Gemini CLI's hook payloads, and install heeded's hook in the user's settings.

A payload identifies neither the call nor the subagent that made it.
"""

from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder, encode

from heeded.agents.environment import UserEnvironment
from heeded.agents.gemini_cli import get_config_folder
from heeded.agents.gemini_cli.parsing import SKILL_TOOL, GeminiToolCall, classify_failure, record_tool_call
from heeded.agents.hook_setup import ENFORCING_TIMEOUT, JsonHookInstaller
from heeded.agents.jsonl import decode, extract_text, seconds
from heeded.agents.readers import HookPayload, HookReader
from heeded.agents.reading import (
    SourceReading,
    find_call_events,
    find_turn_end,
    iter_current_turn,
    replace_unfinished_events,
    set_turn_ending,
)
from heeded.agents.settings_files import LayeredSettings, as_list
from heeded.model.events import Activation, ActorEvents, Prompt
from heeded.model.vocabulary import ENFORCING_HOOK_SCRIPT, OWN_HOOK_SCRIPT
from heeded.util.digests import hash_text


class _GeminiHookError(Struct):
    message: str = ""


class _GeminiToolResponse(Struct, rename="camel"):
    llm_content: Any = None
    return_display: Any = None
    error: _GeminiHookError | None = None


class _GeminiMcpContext(Struct):
    server_name: str
    tool_name: str


class _GeminiHookInput(Struct):
    session_id: str
    hook_event_name: str
    timestamp: str | None = None
    cwd: str | None = None
    source: str | None = None
    prompt_response: str | None = None
    tool_name: str = ""
    tool_input: Any = None
    tool_response: _GeminiToolResponse | None = None
    mcp_context: _GeminiMcpContext | None = None


_HOOK_DECODER = Decoder(_GeminiHookInput)
_EVENTS = ("SessionStart", "BeforeAgent", "BeforeTool", "AfterTool", "AfterAgent")
_DELEGATION_TOOLS = ("invoke_agent", "delegate_to_agent")


def read_payload(payload: HookPayload, reading: SourceReading) -> ActorEvents | None:
    hook = decode(_HOOK_DECODER, payload.body)
    event, line, time = hook.hook_event_name, payload.line, seconds(hook.timestamp) or payload.time
    if event not in _EVENTS:
        return None
    # Until its start is seen, the session may be older than the hooks.
    unseen = reading.get_track(hook.session_id).project is None
    main = reading.track_at(time, hook.session_id)
    main.project, main.continued = main.project or hook.cwd, main.continued or unseen
    if event == "SessionStart":
        main.continued = main.continued and hook.source == "resume"
        return main
    main.has_messages = True
    if event == "BeforeAgent":
        typed = _find_typed_activation(main)
        if typed:
            typed.trigger = "user"
            set_turn_ending(main, line, time, "open")
        else:
            _begin_turn(main, line, time)
    elif event == "AfterAgent":
        replied = (hook.prompt_response or "[no response text]") != "[no response text]"
        set_turn_ending(main, line, time, "completed" if replied else "open")
    elif hook.tool_name in _DELEGATION_TOOLS:
        _read_delegation(reading, main, hook, line, time)
    else:
        _read_tool_event(reading, main, hook, line, time)
    return main


def _begin_turn(track: ActorEvents, line: int, time: float | None) -> None:
    track.events.append(Prompt(line, time, f"{track.session}:{track.actor}:{time or line}"))


def _find_typed_activation(main: ActorEvents) -> Activation | None:
    """Find a typed skill that is waiting for its prompt.

    It is activated before the prompt is sent, and has already begun the turn.
    """
    return (
        None if find_turn_end(main) else next((e for e in iter_current_turn(main) if isinstance(e, Activation)), None)
    )


def _is_between_turns(main: ActorEvents) -> bool:
    end = find_turn_end(main)
    if end:
        return end.ending == "completed"
    return not main.continued and not any(isinstance(event, Prompt) for event in main.events)


def _find_subagents(reading: SourceReading, main: ActorEvents) -> tuple[list[ActorEvents], ActorEvents]:
    """Return the current turn's subagents that are still working, and empty events for the next one."""
    turn = next((event.key for event in reversed(main.events) if isinstance(event, Prompt)), "")
    working = []
    numbers = count(1)
    while (track := reading.get_track(main.session, f"subagent-{hash_text(turn)}-{next(numbers)}")).events:
        if track.ended is None:
            working.append(track)
    return working, track


def _read_delegation(
    reading: SourceReading, main: ActorEvents, hook: _GeminiHookInput, line: int, time: float | None
) -> None:
    working, fresh = _find_subagents(reading, main)
    if hook.tool_response is None:
        fresh.project, fresh.started, fresh.has_messages = main.project, time, True
        _begin_turn(fresh, line, time)
        set_turn_ending(main, line, time, "open", 1)
        # With several subagents working, a skill's load may be attributed to the wrong one.
        for track in (*working, fresh) if working else ():
            track.continued = True
    elif working:
        reached = "Termination Reason: GOAL" in extract_text(hook.tool_response.llm_content)[:500]
        set_turn_ending(working[0], line, time, "completed" if reached else "open")
        working[0].ended = time or main.ended


def _read_tool_event(
    reading: SourceReading, main: ActorEvents, hook: _GeminiHookInput, line: int, time: float | None
) -> None:
    key = hash_text(encode([hook.tool_name, hook.tool_input], order="sorted").decode())
    call = GeminiToolCall(line=line, time=time, id=key, name=hook.tool_name, arguments=hook.tool_input)
    call.mcp = (hook.mcp_context.server_name, hook.mcp_context.tool_name) if hook.mcp_context else None
    actors = [main, *_find_subagents(reading, main)[0]]
    begun = (
        (track, event) for track in actors for event in find_call_events(track, key) if event.status == "unfinished"
    )
    track, earlier = next(begun, (actors[-1], None))
    response = hook.tool_response
    if response is None:
        if call.name == SKILL_TOOL and track is main and _is_between_turns(main):
            _begin_turn(main, line, time)
        else:
            set_turn_ending(track, line, time, "open", 1)
        record_tool_call(reading, track, call)
        return
    if earlier:
        call.line, call.time = earlier.line, earlier.time
        call.trigger = earlier.trigger if isinstance(earlier, Activation) else "model"
    call.end_line, call.output, call.shown = (
        line,
        extract_text(response.llm_content),
        extract_text(response.return_display),
    )
    call.error = response.error.message if response.error else ""
    call.status = classify_failure(call.error) if response.error else "ok"
    with replace_unfinished_events(track, key):
        record_tool_call(reading, track, call)


READER = HookReader(read=read_payload, events=_EVENTS)


def _find_disabling_setting(name: str, environment: UserEnvironment) -> str | None:
    files = [environment.project / ".gemini/settings.json", get_config_folder(environment) / "settings.json"]
    enabled, path = LayeredSettings(*files).find("hooksConfig", "enabled")
    if enabled is False:
        return f"hooksConfig.enabled in {path}"
    for path in files:
        if name in as_list(LayeredSettings(path).get("hooksConfig", "disabled")):
            return f"hooksConfig.disabled in {path}"
    return None


# This agent counts its timeout in milliseconds.
SETUP = JsonHookInstaller(
    home=get_config_folder,
    file="settings.json",
    fields={"name": OWN_HOOK_SCRIPT, "timeout": 3000},
    switch=partial(_find_disabling_setting, OWN_HOOK_SCRIPT),
)
ENFORCING_SETUP = replace(
    SETUP,
    fields={"name": ENFORCING_HOOK_SCRIPT, "timeout": ENFORCING_TIMEOUT * 1000},
    switch=partial(_find_disabling_setting, ENFORCING_HOOK_SCRIPT),
)
