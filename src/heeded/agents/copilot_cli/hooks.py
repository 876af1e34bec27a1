"""Read Copilot CLI's hook payloads, and install heeded's hook in a file of its own among the user's hooks.

A payload names neither its event nor its call, so the event is inferred from the keys that are present.
"""

import json
import re
from dataclasses import replace
from functools import partial
from itertools import filterfalse
from typing import Any

from heeded.agents.copilot_cli import get_config_folder
from heeded.agents.copilot_cli.blocking import split_mcp_tool_name
from heeded.agents.copilot_cli.parsing import (
    apply_activation_result,
    classify_failure,
    classify_success,
    parse_injected_skill,
    parse_tool_call,
)
from heeded.agents.environment import UserEnvironment
from heeded.agents.hook_setup import ENFORCING_TIMEOUT, JsonHookInstaller, find_disable_all_hooks
from heeded.agents.jsonl import OBJECT_DECODER, decode, seconds
from heeded.agents.readers import HookPayload, HookReader
from heeded.agents.reading import (
    RequestedWork,
    SourceReading,
    iter_recent_events,
    record_call_result,
    record_call_start,
)
from heeded.model.calls import FileCall, Result
from heeded.model.events import Activation, ActorEvents, ContextCompaction, FeedProgress, McpCall, Prompt, TurnEnd
from heeded.model.vocabulary import MAIN_ACTOR, TurnEnding
from heeded.util.digests import hash_text

_ENDINGS: dict[str, TurnEnding] = {"abort": "interrupted", "error": "provider_error"}


class _CopilotHookFields:
    """A payload's fields, with keys in lower case and without underscores.

    Events with PascalCase names use snake case keys.
    """

    def __init__(self, given: dict[str, Any]) -> None:
        self.values = {name.replace("_", "").lower(): value for name, value in given.items() if value is not None}

    def get_text(self, name: str) -> str:
        value = self.values.get(name)
        return value if isinstance(value, str) else ""


def read_payload(payload: HookPayload, reading: SourceReading) -> ActorEvents | None:
    fields = _CopilotHookFields(decode(OBJECT_DECODER, payload.body))
    line, time = payload.line, seconds(fields.values.get("timestamp")) or payload.time
    session, agent, parent = fields.get_text("sessionid"), fields.get_text("agentid"), fields.get_text("parentagentid")
    if not session:
        raise ValueError("a payload without a session")
    # Inside a subagent, the session's id is the subagent's own.
    inside = agent == session and bool(parent)
    if agent and (parent or agent != session):
        reading.add_alias(agent, parent or session, agent)
    track = reading.track_at(time, parent if inside else session, agent if inside else MAIN_ACTOR)
    track.project = track.project or fields.get_text("cwd") or None
    if fields.get_text("toolname"):
        _read_tool_event(line, time, fields, track, reading)
    elif "prompt" in fields.values:
        _read_prompt(line, time, fields, track)
    elif "stopreason" in fields.values:
        if inside or not (agent or fields.get_text("agentname")):
            track.events.append(
                TurnEnd(line, time, "completed" if fields.get_text("stopreason") == "end_turn" else "open")
            )
    elif ending := _ENDINGS.get(fields.get_text("reason")):
        if isinstance(next((e for e in reversed(track.events) if isinstance(e, Prompt | TurnEnd)), None), Prompt):
            track.events.append(TurnEnd(line, time, ending))
    elif "trigger" in fields.values:
        track.events.append(ContextCompaction(line, time))
    # Hooks that were installed in the middle of a session have missed its earlier loads.
    if not track.has_messages and (fields.get_text("source") == "resume" or fields.get_text("toolname")):
        track.continued = True
    track.has_messages = track.has_messages or "prompt" in fields.values or "toolname" in fields.values
    return track


def _read_prompt(line: int, time: float | None, fields: _CopilotHookFields, track: ActorEvents) -> None:
    track.events.append(Prompt(line, time, hash_text(f"{track.session}:{track.actor}:{time or line}")))
    loaded = parse_injected_skill(line, time, fields.get_text("prompt"))
    if loaded:
        track.events += [Activation(line, time, loaded.name or "", "user"), loaded]


def _read_tool_event(
    line: int, time: float | None, fields: _CopilotHookFields, track: ActorEvents, reading: SourceReading
) -> None:
    tool, arguments = fields.get_text("toolname"), fields.values.get("toolargs", fields.values.get("toolinput"))
    call_digest = hash_text(json.dumps([tool, arguments], sort_keys=True))
    ended = "toolresult" in fields.values or "error" in fields.values
    start = _find_unanswered_start(track, call_digest) if ended else None
    if start is None:
        start = FeedProgress(line, time, "call", f"{call_digest}:{time or line}")
        track.events.append(start)
    at = start.line, start.time
    works: list[RequestedWork] = [*parse_tool_call(*at, start.key, fields.get_text("cwd") or None, tool, arguments)]
    server_and_tool = split_mcp_tool_name(tool)
    if server_and_tool:
        works.append(McpCall(*at, *server_and_tool, "unfinished", start.key))
    for work in filterfalse(_may_be_a_folder, works):
        if not ended:
            record_call_start(reading, track, work)
            continue
        result = _parse_result(line, fields, work)
        if isinstance(work, Activation):
            apply_activation_result(work, result)
        record_call_result(reading, track, work, result)
    if ended:
        track.events.append(FeedProgress(line, time, "result", start.key))


def _find_unanswered_start(track: ActorEvents, call_digest: str) -> FeedProgress | None:
    """Find the latest unanswered start of a call with these arguments.

    An earlier one may have been refused, and so never ends.
    """
    answered = set()
    for event in iter_recent_events(track):
        if isinstance(event, FeedProgress) and event.key.startswith(call_digest) and event.key not in answered:
            if event.kind == "call":
                return event
            answered.add(event.key)
    return None


def _parse_result(line: int, fields: _CopilotHookFields, work: RequestedWork) -> Result:
    given = _CopilotHookFields(fields.values.get("toolresult", {}))
    kind, text = given.get_text("resulttype"), given.get_text("textresultforllm")
    if kind == "success":
        return classify_success(work, line, text)
    return classify_failure(line, fields.get_text("error") or text, kind)


def _may_be_a_folder(call: RequestedWork) -> bool:
    """Return whether a read may be of a folder.

    One tool both shows files and lists folders, and the payload does not say which it did.
    """
    return isinstance(call, FileCall) and call.action == "read" and "." not in re.split(r"[/\\]", call.path)[-1]


READER = HookReader(
    read=read_payload,
    events=(
        "sessionStart",
        "userPromptSubmitted",
        "preToolUse",
        "postToolUse",
        "postToolUseFailure",
        "subagentStart",
        "agentStop",
        "preCompact",
        "sessionEnd",
    ),
)


_HOOK_FILE, _ENFORCING_FILE = "hooks/heeded.json", "hooks/heeded-enforce.json"


def _find_disabling_setting(file: str, environment: UserEnvironment) -> str | None:
    return find_disable_all_hooks(
        *(get_config_folder(environment) / name for name in (file, "settings.json", "config.json"))
    )


SETUP = JsonHookInstaller(
    home=get_config_folder,
    file=_HOOK_FILE,
    fields={"timeoutSec": 3},
    command_key="bash",
    grouped=False,
    own_file={"version": 1},
    switch=partial(_find_disabling_setting, _HOOK_FILE),
)
ENFORCING_SETUP = replace(
    SETUP,
    file=_ENFORCING_FILE,
    fields={"timeoutSec": ENFORCING_TIMEOUT},
    switch=partial(_find_disabling_setting, _ENFORCING_FILE),
)
