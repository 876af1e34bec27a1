"""What led to a use: the first provenance that fits the actor's earlier context."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from heeded.chain.provenance.context import Context
from heeded.chain.provenance.naming import data_named, holds, is_reading
from heeded.chain.provenance.passages import Origin, Said
from heeded.chain.skill_folders import Disk, plugin_of
from heeded.evidence.events import (
    SKILL_FILE,
    Activation,
    Cause,
    Compaction,
    Loaded,
    McpCall,
    Offer,
    Prompt,
    ToolRun,
    Track,
    Use,
    uses_an_addon,
)
from heeded.evidence.vocabulary import MAIN, PROVENANCES, Provenance

Used = Activation | Loaded | Use | McpCall

_MARKS = frozenset((Activation, Loaded, Use, McpCall, ToolRun, Prompt, Compaction, Offer))
_PROVENANCES: dict[str, Provenance] = {
    "definition": "delegated",
    "file": "file_directed",
    "memory": "memory_directed",
    "instructions": "policy_named",
    "hook": "hook_directed",
    "skill": "skill_directed",
}
_OUTLAST_COMPACTION = ("definition", "memory", "instructions")
_SEPARATOR = re.compile(r"[^a-z0-9]+")


class _Addon(NamedTuple):
    name: str
    names: frozenset[str]
    """All that a text may call it, in lower case."""
    plugin: str | None


@lru_cache(maxsize=1024)
def _server(server: str, tool: str) -> _Addon:
    # Claude Code calls a plugin's server `plugin_OWNER_NAME`, and a connector `claude_ai_NAME`.
    owner, short = server.split("_", 2)[1:] if re.match(r"(?:plugin|claude)_.+_.", server) else (None, server)
    names = {server, short, short.replace("_", "-")}
    # A tool called `search` or `run` is named by far more texts than mean it.
    names |= {tool.lower()} if re.search(r"[_-]|[a-z][A-Z]", tool) else set()
    return _Addon(server, frozenset(filter(None, names)), owner if server.startswith("plugin") else None)


@lru_cache(maxsize=1024)
def _skill(name: str | None, folder: str) -> _Addon:
    base = folder.rpartition("/")[2]
    name = (name or base).lower()
    prefix, _, short = name.rpartition(":")
    return _Addon(short, frozenset(filter(None, (name, short, base.lower()))), prefix or plugin_of(folder))


class Causes:
    """Gives each use in a track its `cause`."""

    def __init__(self, track: Track, disk: Disk) -> None:
        self._track, self._hooked = track, {_squeezed(name.rpartition(":")[2]) for name in disk.hooked}
        self._gaps = ("sealed",) if disk.staged else ("sealed", "unrecorded")
        self.said: list[Said] = []
        self._skills: dict[str, str] = {}
        self._judged: set[tuple[int, bool, str]] = set()
        self._context = Context([], (), ())
        # For each add-on, the latest cause of each kind, which outranks the earlier ones of its kind.
        self._asks: defaultdict[_Addon, dict[Provenance, Cause]] = defaultdict(dict)
        self._directions: defaultdict[_Addon, dict[tuple[object, ...], tuple[Said, Cause]]] = defaultdict(dict)

    def settle(self) -> None:
        """Judges the first use of each add-on in each turn, unless that was done before."""
        events = [event for event in self._track.events if type(event) in _MARKS]
        if not uses_an_addon(events):
            return
        for event in events:
            if isinstance(event, Offer) and event.kind == "skill":
                self._skills.update((entry.folder, entry.name) for entry in event.entries if entry.folder)
            elif isinstance(event, Loaded) and event.folder and event.name:
                self._skills.setdefault(event.folder, event.name)
        self._context = Context(self.said, _PROVENANCES, self._gaps)
        self._asks.clear()
        self._directions.clear()
        turn = compacted = 0
        typed: dict[str, Activation] = {}
        for event in sorted(events, key=attrgetter("line")):
            if isinstance(event, Prompt):
                turn = event.line
            elif isinstance(event, Compaction):
                compacted = event.line
            elif isinstance(event, Used) and not (isinstance(event, Loaded) and event.carried):
                addon = self._addon(event)
                if isinstance(event, Activation) and event.trigger == "user":
                    typed[addon.name] = event
                if (key := (turn, isinstance(event, McpCall), addon.name)) not in self._judged:
                    self._judged.add(key)
                    asked = typed.get(addon.name) if not isinstance(event, McpCall) else None
                    event.cause = self._typed(asked, turn) if asked else self._cause(event, addon, turn, compacted)

    def _addon(self, event: Used) -> _Addon:
        if isinstance(event, McpCall):
            return _server(event.server.lower(), event.tool)
        folder = "" if isinstance(event, Activation) else event.folder or ""
        return _skill(getattr(event, "name", None) or self._skills.get(folder), folder)

    def _typed(self, typed: Activation, turn: int) -> Cause:
        return Cause(self._asker(typed.line), "observed" if typed.line >= turn else "derived", typed.line, typed.time)

    def _asker(self, line: int) -> Provenance:
        """A subagent's prompt comes from the agent, unless it is a copy of the user's."""
        return "explicit" if self._track.actor == MAIN or line <= self._track.copied_until else "delegated"

    def _cause(self, event: Used, addon: _Addon, turn: int, compacted: int) -> Cause | None:
        prompts = self._context.prompts.between(turn, event.line)
        found = [*self._asked(addon, prompts, event.line), *self._induced(event, prompts)]
        if isinstance(event, Loaded) and self._track.actor != MAIN:
            found.append(Cause("delegated", "derived", event.line, event.time))  # Its definition loads it unasked.
        found = found or list(self._directed(event, addon, compacted))
        if found:
            return min(found, key=lambda c: (PROVENANCES.index(c.provenance), c.grade == "inferred", -(c.line or 0)))
        is_whole = not (self._context.gaps.any_through(event.line) or self._track.continued)
        # A text may point at an add-on without its name, and no agent records all that it sends.
        return Cause("autonomous", "inferred") if is_whole and self._context.prompts.any_through(event.line) else None

    def _asked(self, addon: _Addon, of_turn: Sequence[Said], line: int) -> Iterator[Cause]:
        latest = self._asks[addon]
        for said in self._context.prompts.new_to(addon, line):
            if said.naming(addon.names) == "marked":
                asker = self._asker(said.line)
                latest[asker] = Cause(asker, "derived", said.line, said.passage.time)
        yield from latest.values()
        for said in of_turn:
            if said.naming(addon.names) == "bare":
                yield Cause(self._asker(said.line), "inferred", said.line, said.passage.time)

    def _induced(self, event: Used, of_turn: Sequence[Said]) -> Iterator[Cause]:
        if target := self._read_by(event):
            for said in of_turn:
                if holds(target, data_named(said.text.replace("~/", ""))):
                    yield Cause("task_induced", "inferred", said.line, said.passage.time)

    def _read_by(self, event: Used) -> str:
        """What a call that only fetches was given."""
        if isinstance(event, Use):
            return f"{event.folder}/{event.path}".lower() if event.action == "read" and event.path != SKILL_FILE else ""
        if not isinstance(event, McpCall):
            return ""
        given = " ".join(said.text for said in self._about(event, "arguments"))
        subcommand = " ".join(given.partition(event.tool.lower())[2].split()[:2])
        return given if is_reading(subcommand if isinstance(event, ToolRun) else event.tool) else ""

    def _about(self, event: Used, voice: str) -> Iterator[Said]:
        of_call = self._context.of_call.get(getattr(event, "call", None), ())
        return (said for said in of_call if said.passage.voice == voice)

    def _directed(self, event: Used, addon: _Addon, compacted: int) -> Iterator[Cause]:
        for said in self._about(event, "rewrite"):
            yield Cause("hook_directed", "observed", said.line, said.passage.time, said.passage.by)
        latest = self._directions[addon]
        for said in self._context.directing.new_to(addon, event.line - 1):
            if not _remains(said, compacted) or said.naming(addon.names) != "marked":
                continue
            origins = said.origins
            if origins and not any(self._is_own(origin, addon) for origin in origins):
                cause = self._named_by(said, origins[0], addon, self._context.instruction_files)
                kind = said.passage.voice, cause.provenance, cause.grade
                if kind not in latest or latest[kind][0].line < said.line:
                    latest[kind] = said, cause
        yield from (cause for said, cause in latest.values() if _remains(said, compacted))

    def _is_own(self, origin: Origin, addon: _Addon) -> bool:
        by = origin.by or ""
        if origin.voice == "skill":
            return self._skill_named(by).lower().rpartition(":")[2] in addon.names
        return origin.voice == "memory" and by == addon.name

    def _skill_named(self, by: str) -> str:
        return self._skills.get(by) or by.rpartition("/")[2]

    def _named_by(self, said: Said, origin: Origin, addon: _Addon, loaded: set[str | None]) -> Cause:
        cause = Cause(_PROVENANCES[origin.voice], "derived" if origin.sure else "inferred", said.line)
        cause.time, cause.by = said.passage.time, origin.by
        if origin.voice == "skill":
            cause.by = self._skill_named(origin.by or "") or None
        elif origin.voice == "file" and origin.by in loaded:
            cause.provenance = "policy_named"
        elif origin.voice == "hook":
            # No agent records which add-on a hook belongs to.
            cause.provenance = "hook_nudged" if self._owns(addon, said) else "hook_directed"
            cause.grade = "inferred"
        return cause

    def _owns(self, addon: _Addon, hook: Said) -> bool:
        if _squeezed(addon.name) in self._hooked:
            return True
        # Its program and its files say whose it is. Words that it merely prints do not.
        paths = [word for word in hook.passage.command.split() if re.search(r"[^\s\"'`][/\\]\w", word)]
        command = _squeezed(" ".join([hook.passage.by or "", *paths]))
        if any(_squeezed(name) in command for name in (*addon.names, addon.plugin) if name):
            return True
        return bool(addon.plugin and " plugin root " in command and addon.plugin.lower() in hook.text)


def _remains(said: Said, compacted: int) -> bool:
    return said.line >= compacted or said.passage.voice in _OUTLAST_COMPACTION


def _squeezed(text: str) -> str:
    """Its words, so that they match whatever punctuation joins them."""
    return f" {_SEPARATOR.sub(' ', text.lower()).strip()} "
