"""Copilot CLI's hook payloads. They name neither their event nor their call, so their keys tell which they are."""

import json
import re
from itertools import filterfalse
from typing import Any

from heeded.agents import live_calls
from heeded.agents.copilot_cli import calls, context
from heeded.agents.jsonl import OBJECT, decode, seconds
from heeded.agents.live_calls import Work
from heeded.agents.readers import HookReader, Payload
from heeded.agents.reading import Reading
from heeded.evidence.calls import FileCall, Result
from heeded.evidence.events import Activation, Compaction, McpCall, Progress, Prompt, Track, TurnEnd
from heeded.evidence.versions import digest
from heeded.evidence.vocabulary import MAIN, Ending

_ENDINGS: dict[str, Ending] = {"abort": "interrupted", "error": "provider_error"}
# A tool is named SERVER-TOOL, and both parts may hold hyphens. A name in snake case holds none.
_MCP_TOOL = re.compile(r"(github-mcp-server)-(.+)|([^-]+)-([^-]+)|([^_]+)-([^-_]*_[^-]*)")


class _Fields:
    """Events under PascalCase names have their keys in snake case."""

    def __init__(self, given: dict[str, Any]) -> None:
        self.values = {name.replace("_", "").lower(): value for name, value in given.items() if value is not None}

    def text(self, name: str) -> str:
        value = self.values.get(name)
        return value if isinstance(value, str) else ""


def read(payload: Payload, reading: Reading) -> Track | None:
    fields = _Fields(decode(OBJECT, payload.body))
    line, time = payload.line, seconds(fields.values.get("timestamp")) or payload.time
    session, agent, parent = fields.text("sessionid"), fields.text("agentid"), fields.text("parentagentid")
    if not session:
        raise ValueError("a payload without a session")
    # Inside a subagent, the session's id is the subagent's own.
    inside = agent == session and bool(parent)
    if agent and (parent or agent != session):
        reading.alias(agent, parent or session, agent)
    track = reading.track_at(time, parent if inside else session, agent if inside else MAIN)
    track.project = track.project or fields.text("cwd") or None
    if fields.text("toolname"):
        _tool(line, time, fields, track, reading)
    elif "prompt" in fields.values:
        _prompt(line, time, fields, track)
    elif "stopreason" in fields.values:
        if inside or not (agent or fields.text("agentname")):
            track.events.append(TurnEnd(line, time, "completed" if fields.text("stopreason") == "end_turn" else "open"))
    elif ending := _ENDINGS.get(fields.text("reason")):
        if isinstance(next((e for e in reversed(track.events) if isinstance(e, Prompt | TurnEnd)), None), Prompt):
            track.events.append(TurnEnd(line, time, ending))
    elif "trigger" in fields.values:
        track.events.append(Compaction(line, time))
    # Hooks that were installed in the middle of a session have missed its earlier loads.
    if not track.has_messages and (fields.text("source") == "resume" or fields.text("toolname")):
        track.continued = True
    track.has_messages = track.has_messages or "prompt" in fields.values or "toolname" in fields.values
    return track


def _prompt(line: int, time: float | None, fields: _Fields, track: Track) -> None:
    track.events.append(Prompt(line, time, digest(f"{track.session}:{track.actor}:{time or line}")))
    if loaded := context.injected_skill(line, time, fields.text("prompt")):
        track.events += [Activation(line, time, loaded.name or "", "user"), loaded]


def _tool(line: int, time: float | None, fields: _Fields, track: Track, reading: Reading) -> None:
    tool, arguments = fields.text("toolname"), fields.values.get("toolargs", fields.values.get("toolinput"))
    asked = digest(json.dumps([tool, arguments], sort_keys=True))
    ended = "toolresult" in fields.values or "error" in fields.values
    start = _unanswered(track, asked) if ended else None
    if start is None:
        start = Progress(line, time, "call", f"{asked}:{time or line}")
        track.events.append(start)
    at = start.line, start.time
    works: list[Work] = [*calls.requested(*at, start.key, fields.text("cwd") or None, tool, arguments)]
    if server_and_tool := _mcp_tool(tool):
        works.append(McpCall(*at, *server_and_tool, "unfinished", start.key))
    for work in filterfalse(_may_be_a_folder, works):
        if not ended:
            live_calls.begin(reading, track, work)
            continue
        result = _result(line, fields, work)
        if isinstance(work, Activation):
            calls.settle(work, result)
        live_calls.settle(reading, track, work, result)
    if ended:
        track.events.append(Progress(line, time, "result", start.key))


def _unanswered(track: Track, asked: str) -> Progress | None:
    """The latest start of a call with these arguments. An earlier one may have been refused, and never ends."""
    answered = set()
    for event in live_calls.recent(track):
        if isinstance(event, Progress) and event.key.startswith(asked) and event.key not in answered:
            if event.kind == "call":
                return event
            answered.add(event.key)
    return None


def _result(line: int, fields: _Fields, work: Work) -> Result:
    given = _Fields(fields.values.get("toolresult", {}))
    kind, text = given.text("resulttype"), given.text("textresultforllm")
    if kind == "success":
        return calls.success(work, line, text)
    return calls.failure(line, fields.text("error") or text, kind)


def _mcp_tool(name: str) -> tuple[str, str] | None:
    match = _MCP_TOOL.fullmatch(name[:200])
    parts = [part for part in match.groups() if part] if match else []
    return (parts[0], parts[1]) if parts else None


def _may_be_a_folder(call: Work) -> bool:
    """The tool that shows a file also lists a folder, and a payload does not say which it did."""
    return isinstance(call, FileCall) and call.action == "read" and "." not in re.split(r"[/\\]", call.path)[-1]


READER = HookReader(
    read=read,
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
