"""Reads which skills, subagents and MCP servers an answer chose, whether it was recorded or replayed."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from heeded.agents.environment import UserEnvironment
from heeded.agents.launch import AgentToolUse
from heeded.agents.resume import ModelReply
from heeded.model.addon import AddonId
from heeded.model.events import (
    SKILL_FILE,
    Activation,
    ActorEvents,
    ListingOffer,
    Loaded,
    McpCall,
    SkillFileUse,
    SubagentCall,
    UseCause,
)
from heeded.model.tool_names import normalize_tool_name
from heeded.reports.tally import normalize_id
from heeded.study.kinds.replay.reading import ReplyReader
from heeded.study.kinds.replay.records import AnswerJudge, AnswerOutcome, Judgement, Moment, ReplaySubject

_PREPARING_TOOLS = frozenset({"ToolSearch", "tool_search", "TodoWrite", "TaskList", "TaskGet", "ALL_TOOLS"})
_SCRIPT_TOOL = re.compile(r"(?<=\btools)(?:\.\w+|\[)|\bALL_TOOLS\b")


class TranscriptUse(NamedTuple):
    addon: AddonId
    line: int
    is_choice: bool
    """Whether the model asked for the add-on here. If not, the user did, or its text or files merely came up."""
    cause: UseCause | None


def list_uses(track: ActorEvents, subject: ReplaySubject) -> list[TranscriptUse]:
    """List an actor's uses of add-ons. Those of the subject carry its own name, however the transcript spells it."""
    offers = [event for event in track.events if isinstance(event, ListingOffer)]
    listed = {AddonId(offer.kind, entry.name) for offer in offers for entry in offer.entries}
    own = AddonId(subject.kind, subject.name)
    folders = {entry.folder: entry.name for offer in offers for entry in offer.entries if entry.folder}

    def is_subject(addon: AddonId) -> bool:
        # A plugin's part may be called without its prefix, unless another add-on has that name.
        is_short = addon == AddonId(own.kind, own.name.rpartition(":")[2]) and addon not in listed
        return is_short or normalize_id(addon) == normalize_id(own)

    def name_folder(folder: str) -> str:
        base = folder.replace("\\", "/").rpartition("/")[2]
        is_own = subject.kind == "skill" and subject.file and subject.file.parent.name == base
        return folders.get(folder) or (subject.name if is_own else base)

    def iter_uses() -> Iterator[TranscriptUse]:
        for event in track.events:
            if isinstance(event, Activation | SubagentCall) and not event.unknown:
                addon = AddonId("skill" if isinstance(event, Activation) else "subagent", event.name)
                yield TranscriptUse(addon, event.line, event.trigger == "model", event.cause)
            elif isinstance(event, SkillFileUse):
                is_load = event.path == SKILL_FILE and event.action == "read"
                yield TranscriptUse(AddonId("skill", name_folder(event.folder)), event.line, is_load, event.cause)
            elif isinstance(event, Loaded):
                yield TranscriptUse(
                    AddonId("skill", event.name or name_folder(event.folder or "")), event.line, False, None
                )
            elif type(event) is McpCall:
                yield TranscriptUse(AddonId("mcp", event.server), event.line, True, event.cause)

    uses = (use._replace(addon=own) if is_subject(use.addon) else use for use in iter_uses())
    return sorted(uses, key=lambda use: use.line)


def _list_tools(call: AgentToolUse) -> list[str]:
    """List the tools that a call uses. Codex may call them from a script, and search them there too."""
    script = call.input if isinstance(call.input, str) and call.name == "exec" else ""
    return [name.lstrip(".") for name in _SCRIPT_TOOL.findall(script)] or [call.name]


def build_choice_judge(subject: ReplaySubject, environment: UserEnvironment) -> AnswerJudge:
    """Build the judge of whether an answer chooses the add-on. It needs only the moment's transcript."""
    reader, own = ReplyReader(environment), AddonId(subject.kind, subject.name)

    def judge(moment: Moment, reply: ModelReply) -> Judgement:
        answer = reader.read(moment, reply)
        uses = list_uses(answer.transcript.track, subject)
        chosen = list(dict.fromkeys(use.addon for use in uses if use.is_choice and use.line >= answer.line))
        tools = {normalize_tool_name(name) for call in reply.calls for name in _list_tools(call)}
        is_preparing = bool(tools) and tools <= _PREPARING_TOOLS and not chosen
        outcome: AnswerOutcome = "yes" if own in chosen else "undecided" if is_preparing else "no"
        return Judgement(outcome, chosen=tuple(addon.name for addon in chosen))

    return judge
