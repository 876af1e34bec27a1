"""Finds what led to each use of an add-on, by searching the actor's earlier context for the add-on's name.

`CauseFinder` is the entry point. It picks the first provenance that applies. The context is held only while its source
is read, and is searched only if an add-on was used.
"""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import Literal, NamedTuple

from msgspec import DecodeError

from heeded.model.calls import ContextPassage, FileCall, FileOrShellCall, PassageVoice, Result
from heeded.model.events import (
    SKILL_FILE,
    Activation,
    ActorEvents,
    ContextCompaction,
    ListingOffer,
    Loaded,
    McpCall,
    Prompt,
    SkillFileUse,
    SubagentCall,
    ToolRun,
    UseCause,
    has_addon_use,
)
from heeded.model.vocabulary import MAIN_ACTOR, PROVENANCES, UseProvenance
from heeded.run_analysis.skill_folders import DiskContext, SkillFilePath, parse_plugin_name

NameMatch = Literal["marked", "bare"]
"""How a text names an add-on: `marked` if it clearly does, and `bare` if the name could be an everyday word."""

_KINDS = r"(?:skill|(?:sub)?agent|mcp|server|tool|cli|command|plugin)s?"
_QUOTES = "[\"'*`\u201c\u201d]*"
_MARK_BEFORE = re.compile(
    rf"(?:(?<![\w/.~<)}}\]*])[/$@]|\b(?:{_KINDS}(?:\(| named| called)?:? ?{_QUOTES})"
    rf"|\b(?:use|using|run|call|invoke|load|activate|prefer) {_QUOTES})\Z"
)
_MARK_AFTER = re.compile(rf"{_QUOTES} {_KINDS}\b")
_SKILL_PATH_AFTER = re.compile(r"[/\\](?:skill\.md|scripts[/\\])")
_WORD_CONTINUES = re.compile(r"[\w/\\]|[.-]\w")
_WORD_STARTS_EARLIER = re.compile(r"(?:\w|[\w.][./\\-]|\.)\Z")
_IDENTIFIER_CHARACTER = re.compile(r"[\d_:.-]")
_LOOK_BEHIND = 24
_MAX_OCCURRENCES = 200

_DATA_REFERENCE = re.compile(
    r"[a-z]{2,12}://[^\s\"'<>]+|\b[a-z]{2,10}-\d+\b|(?<=#)\d+\b|(?<![\w./~-])[\w./~-]+\.[a-z]\w{0,7}\b"
)
_READS = re.compile(r"(?<![a-z])(?:read|get|fetch|show|view|open|cat|download|lookup)(?![a-z])")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
_MAX_PROMPT_CHARS = 20_000


def match_names(text: str, names: Iterable[str]) -> NameMatch | None:
    """Return the strongest match of any of the names in a text. The text and the names must be in lower case."""
    found: NameMatch | None = None
    for name in names:
        start = -1
        for _ in range(_MAX_OCCURRENCES):
            start = text.find(name, start + 1)
            if start < 0:
                break
            how = _classify_occurrence(text, name, start)
            if how == "marked":
                return how
            found = found or how
    return found


def _classify_occurrence(text: str, name: str, start: int) -> NameMatch | None:
    before, end = text[max(0, start - _LOOK_BEHIND) : start], start + len(name)
    if before.endswith("mcp__") and text.startswith("__", end):
        return "marked"
    if before.endswith(("/", "\\")) and _SKILL_PATH_AFTER.match(text, end):
        return "marked"
    if _WORD_CONTINUES.match(text, end) or _WORD_STARTS_EARLIER.search(before):
        return None
    is_code = before.endswith("`") and text[end : end + 1] in ("`", " ")
    marked = (
        is_code or _IDENTIFIER_CHARACTER.search(name) or _MARK_BEFORE.search(before) or _MARK_AFTER.match(text, end)
    )
    return "marked" if marked else "bare"


def find_data_references(prompt: str) -> set[str]:
    """Find the URLs, ticket numbers and file names in a lower-case prompt."""
    return {found.rstrip(".,;:)") for found in _DATA_REFERENCE.findall(prompt, 0, _MAX_PROMPT_CHARS)}


def is_read_operation(verb: str) -> bool:
    """Return whether a tool's name, or a program's subcommand, says that it fetches something."""
    return bool(_READS.search(_CAMEL_CASE_BOUNDARY.sub("_", verb).lower()))


def contains_reference(arguments: str, data: Iterable[str]) -> bool:
    return any(re.search(rf"(?<![\w-]){re.escape(each)}(?![\w-])", arguments) for each in data if each in arguments)


_MEMORY_FILE = re.compile(
    r"\A(?>.*?/\.(?:claude|codex|copilot|gemini|qoder)/)(?:.*/)?(?:agent-)?memor(?:y|ies)/|/MEMORY\.md\Z"
)
_FILE_VIEWER_COMMAND = re.compile(
    r"\b(?:cat|bat|sed|head|tail|nl|less|more|awk|grep|rg|type|[Gg]et-[Cc]ontent|gc|heeded)\b"
)
_HEEDED_COMMAND = re.compile(r"(?:\A|[;&|(]\s*|\b(?:uvx|run|-l?c) )heeded\s")


class ShownFiles(NamedTuple):
    """The files whose text is in a command's output. `whole` is set when the output holds nothing else."""

    paths: list[str]
    whole: bool


class PassageOrigin(NamedTuple):
    voice: PassageVoice
    by: str | None
    sure: bool = True


class SearchablePassage:
    """A passage whose text is decoded once, and searched once for each add-on."""

    def __init__(self, passage: ContextPassage) -> None:
        self.passage, self.line = passage, passage.line
        self._namings: dict[frozenset[str], NameMatch | None] = {}

    @cached_property
    def text(self) -> str:
        text = self.passage.text
        try:
            return (text if isinstance(text, str) else text()).lower()
        except (DecodeError, ValueError, RecursionError):
            return ""  # One bad record must not make the whole file unreadable.

    def find_match(self, names: frozenset[str]) -> NameMatch | None:
        if names not in self._namings:
            self._namings[names] = match_names(self.text, names)
        return self._namings[names]

    @property
    def origins(self) -> list[PassageOrigin]:
        passage = self.passage
        is_memory = passage.voice in ("instructions", "file") and _MEMORY_FILE.search(passage.by or "")
        return [PassageOrigin("memory" if is_memory else passage.voice, passage.by)]


class ToolOutputPassage(SearchablePassage):
    """The output of a tool call. Its command line is parsed only if the output turns out to name an add-on."""

    def __init__(
        self,
        call: FileOrShellCall,
        result: Result,
        shown: Callable[[FileOrShellCall, Result], ShownFiles],
        locate: Callable[[str], SkillFilePath | None],
    ) -> None:
        super().__init__(ContextPassage(result.line or call.line, call.time, "file", result.output))
        self._call, self._result, self._shown, self._locate = call, result, shown, locate

    @cached_property
    def origins(self) -> list[PassageOrigin]:
        return list(self._iter_origins())

    def _iter_origins(self) -> Iterator[PassageOrigin]:
        if not isinstance(self._call, FileCall) and _HEEDED_COMMAND.search(self._call.command_line):
            yield PassageOrigin("memory", "heeded")
            return
        paths, whole = self._shown(self._call, self._result)
        for path in paths:
            place = self._locate(path)
            if place:
                yield PassageOrigin("skill", place.folder, whole)
            else:
                yield PassageOrigin("memory" if _MEMORY_FILE.search(path) else "file", path, whole)


def may_show_file(call: FileOrShellCall) -> bool:
    return call.action == "read" if isinstance(call, FileCall) else bool(_FILE_VIEWER_COMMAND.search(call.command_line))


_LINE = attrgetter("line")


class _SortedPassages:
    """Passages in the order of their lines."""

    def __init__(self, passages: Iterable[SearchablePassage]) -> None:
        self._passages = sorted(passages, key=_LINE)
        self._handed_to: dict[Hashable, int] = {}

    def list_between(self, first: int, last: int) -> list[SearchablePassage]:
        return self._passages[
            bisect_left(self._passages, first, key=_LINE) : bisect_right(self._passages, last, key=_LINE)
        ]

    def has_any_up_to(self, last: int) -> bool:
        return bool(self._passages) and self._passages[0].line <= last

    def take_unseen(self, reader: Hashable, last: int) -> list[SearchablePassage]:
        """Return the passages up to line `last` that this reader has not been given yet.

        A reader's `last` must never decrease.
        """
        start = self._handed_to.get(reader, 0)
        end = self._handed_to[reader] = bisect_right(self._passages, last, key=_LINE)
        return self._passages[start:end]


class _ActorContext:
    """An actor's context, indexed so that even a long session reads each passage only once for each add-on."""

    def __init__(self, passages: list[SearchablePassage], directing: Iterable[str], gaps: Iterable[str]) -> None:
        def select_voices(*voices: str) -> _SortedPassages:
            return _SortedPassages(each for each in passages if each.passage.voice in voices)

        self.prompts, self.directing, self.gaps = (
            select_voices("prompt"),
            select_voices(*directing),
            select_voices(*gaps),
        )
        self.instruction_files = {each.passage.by for each in passages if each.passage.voice == "instructions"}
        self.by_call: defaultdict[str | None, list[SearchablePassage]] = defaultdict(list)
        for each in passages:
            if each.passage.call:
                self.by_call[each.passage.call].append(each)


AddonUseEvent = Activation | Loaded | SkillFileUse | McpCall | SubagentCall

_RELEVANT_EVENTS = frozenset(
    (Activation, Loaded, SkillFileUse, McpCall, ToolRun, SubagentCall, Prompt, ContextCompaction, ListingOffer)
)
_PROVENANCE_BY_VOICE: dict[str, UseProvenance] = {
    "definition": "delegated",
    "file": "file_directed",
    "memory": "memory_directed",
    "instructions": "policy_named",
    "hook": "hook_directed",
    "skill": "skill_directed",
}
_VOICES_SURVIVING_COMPACTION = ("definition", "memory", "instructions")
_SEPARATOR = re.compile(r"[^a-z0-9]+")


class _AddonAliases(NamedTuple):
    name: str
    names: frozenset[str]
    """Every name that a text may use for it, in lower case."""
    plugin: str | None


@lru_cache(maxsize=1024)
def _build_server_aliases(server: str, tool: str) -> _AddonAliases:
    # Claude Code calls a plugin's server `plugin_OWNER_NAME`, and a connector `claude_ai_NAME`.
    owner, short = server.split("_", 2)[1:] if re.match(r"(?:plugin|claude)_.+_.", server) else (None, server)
    names = {server, short, short.replace("_", "-")}
    # A one-word name such as `search` or `run` appears in many texts that do not mean the tool.
    names |= {tool.lower()} if re.search(r"[_-]|[a-z][A-Z]", tool) else set()
    return _AddonAliases(server, frozenset(filter(None, names)), owner if server.startswith("plugin") else None)


@lru_cache(maxsize=1024)
def _build_skill_aliases(name: str | None, folder: str) -> _AddonAliases:
    base = folder.rpartition("/")[2]
    name = (name or base).lower()
    prefix, _, short = name.rpartition(":")
    return _AddonAliases(
        short, frozenset(filter(None, (name, short, base.lower()))), prefix or parse_plugin_name(folder)
    )


class CauseFinder:
    """Sets the `cause` of the uses in one actor's events."""

    def __init__(self, track: ActorEvents, disk: DiskContext) -> None:
        self._track, self._hooked = track, {_normalize_words(name.rpartition(":")[2]) for name in disk.hooked}
        self._gaps = ("sealed",) if disk.staged else ("sealed", "unrecorded")
        self.passages: list[SearchablePassage] = []
        self._skills: dict[str, str] = {}
        self._judged: set[tuple[int, bool, bool, str]] = set()
        self._context = _ActorContext([], (), ())
        # For each add-on, the latest cause of each kind, which outranks the earlier ones of its kind.
        self._asks: defaultdict[_AddonAliases, dict[UseProvenance, UseCause]] = defaultdict(dict)
        self._directions: defaultdict[_AddonAliases, dict[tuple[object, ...], tuple[SearchablePassage, UseCause]]] = (
            defaultdict(dict)
        )

    def assign_causes(self) -> None:
        """Find the cause of each add-on's first use in each turn, unless an earlier call already did."""
        events = [event for event in self._track.events if type(event) in _RELEVANT_EVENTS]
        if not has_addon_use(events):
            return
        for event in events:
            if isinstance(event, ListingOffer) and event.kind == "skill":
                self._skills.update((entry.folder, entry.name) for entry in event.entries if entry.folder)
            elif isinstance(event, Loaded) and event.folder and event.name:
                self._skills.setdefault(event.folder, event.name)
        self._context = _ActorContext(self.passages, _PROVENANCE_BY_VOICE, self._gaps)
        self._asks.clear()
        self._directions.clear()
        turn = compacted = 0
        typed: dict[str, Activation] = {}
        for event in sorted(events, key=attrgetter("line")):
            if isinstance(event, Prompt):
                turn = event.line
            elif isinstance(event, ContextCompaction):
                compacted = event.line
            elif isinstance(event, AddonUseEvent) and not (isinstance(event, Loaded) and event.carried):
                addon = self._get_aliases(event)
                if isinstance(event, Activation) and event.trigger == "user":
                    typed[addon.name] = event
                key = (turn, isinstance(event, McpCall), isinstance(event, SubagentCall), addon.name)
                if key not in self._judged:
                    self._judged.add(key)
                    asked = typed.get(addon.name) if not isinstance(event, McpCall | SubagentCall) else None
                    event.cause = (
                        self._build_typed_cause(asked, turn)
                        if asked
                        else self._find_cause(event, addon, turn, compacted)
                    )

    def _get_aliases(self, event: AddonUseEvent) -> _AddonAliases:
        if isinstance(event, McpCall):
            return _build_server_aliases(event.server.lower(), event.tool)
        folder = "" if isinstance(event, Activation | SubagentCall) else event.folder or ""
        return _build_skill_aliases(getattr(event, "name", None) or self._skills.get(folder), folder)

    def _build_typed_cause(self, typed: Activation, turn: int) -> UseCause:
        return UseCause(
            self._classify_prompt(typed.line), "observed" if typed.line >= turn else "derived", typed.line, typed.time
        )

    def _classify_prompt(self, line: int) -> UseProvenance:
        """Return the provenance of a request in a prompt.

        A subagent's prompt comes from the agent, unless it is a copy of the user's.
        """
        return "explicit" if self._track.actor == MAIN_ACTOR or line <= self._track.copied_until else "delegated"

    def _find_cause(self, event: AddonUseEvent, addon: _AddonAliases, turn: int, compacted: int) -> UseCause | None:
        prompts = self._context.prompts.list_between(turn, event.line)
        found = [*self._iter_prompt_causes(addon, prompts, event.line), *self._iter_task_causes(event, prompts)]
        if isinstance(event, Loaded) and self._track.actor != MAIN_ACTOR:
            found.append(
                UseCause("delegated", "derived", event.line, event.time)
            )  # The subagent's definition loads it.
        found = found or list(self._iter_context_causes(event, addon, compacted))
        if found:
            return min(found, key=lambda c: (PROVENANCES.index(c.provenance), c.grade == "inferred", -(c.line or 0)))
        is_whole = not (self._context.gaps.has_any_up_to(event.line) or self._track.continued)
        # A text may point at an add-on without its name, and no agent records all that it sends.
        return (
            UseCause("autonomous", "inferred") if is_whole and self._context.prompts.has_any_up_to(event.line) else None
        )

    def _iter_prompt_causes(
        self, addon: _AddonAliases, turn_prompts: Sequence[SearchablePassage], line: int
    ) -> Iterator[UseCause]:
        latest = self._asks[addon]
        for passage in self._context.prompts.take_unseen(addon, line):
            if passage.find_match(addon.names) == "marked":
                asker = self._classify_prompt(passage.line)
                latest[asker] = UseCause(asker, "derived", passage.line, passage.passage.time)
        yield from latest.values()
        for passage in turn_prompts:
            if passage.find_match(addon.names) == "bare":
                yield UseCause(self._classify_prompt(passage.line), "inferred", passage.line, passage.passage.time)

    def _iter_task_causes(self, event: AddonUseEvent, turn_prompts: Sequence[SearchablePassage]) -> Iterator[UseCause]:
        target = self._get_read_target(event)
        if target:
            for passage in turn_prompts:
                if contains_reference(target, find_data_references(passage.text.replace("~/", ""))):
                    yield UseCause("task_induced", "inferred", passage.line, passage.passage.time)

    def _get_read_target(self, event: AddonUseEvent) -> str:
        """Return the path or the arguments of a call that only fetches something, and otherwise an empty string."""
        if isinstance(event, SkillFileUse):
            return f"{event.folder}/{event.path}".lower() if event.action == "read" and event.path != SKILL_FILE else ""
        if not isinstance(event, McpCall):
            return ""
        given = " ".join(searchable.text for searchable in self._iter_call_passages(event, "arguments"))
        subcommand = " ".join(given.partition(event.tool.lower())[2].split()[:2])
        return given if is_read_operation(subcommand if isinstance(event, ToolRun) else event.tool) else ""

    def _iter_call_passages(self, event: AddonUseEvent, voice: str) -> Iterator[SearchablePassage]:
        of_call = self._context.by_call.get(getattr(event, "call", None), ())
        return (searchable for searchable in of_call if searchable.passage.voice == voice)

    def _iter_context_causes(self, event: AddonUseEvent, addon: _AddonAliases, compacted: int) -> Iterator[UseCause]:
        for searchable in self._iter_call_passages(event, "rewrite"):
            yield UseCause("hook_directed", "observed", searchable.line, searchable.passage.time, searchable.passage.by)
        latest = self._directions[addon]
        for searchable in self._context.directing.take_unseen(addon, event.line - 1):
            if not _is_still_in_context(searchable, compacted) or searchable.find_match(addon.names) != "marked":
                continue
            origins = searchable.origins
            if origins and not any(self._is_from_addon(origin, addon) for origin in origins):
                cause = self._build_named_cause(searchable, origins[0], addon, self._context.instruction_files)
                kind = searchable.passage.voice, cause.provenance, cause.grade
                if kind not in latest or latest[kind][0].line < searchable.line:
                    latest[kind] = searchable, cause
        yield from (cause for searchable, cause in latest.values() if _is_still_in_context(searchable, compacted))

    def _is_from_addon(self, origin: PassageOrigin, addon: _AddonAliases) -> bool:
        by = origin.by or ""
        if origin.voice == "skill":
            return self._resolve_skill_name(by).lower().rpartition(":")[2] in addon.names
        return origin.voice == "memory" and by == addon.name

    def _resolve_skill_name(self, by: str) -> str:
        return self._skills.get(by) or by.rpartition("/")[2]

    def _build_named_cause(
        self, passage: SearchablePassage, origin: PassageOrigin, addon: _AddonAliases, loaded: set[str | None]
    ) -> UseCause:
        cause = UseCause(_PROVENANCE_BY_VOICE[origin.voice], "derived" if origin.sure else "inferred", passage.line)
        cause.time, cause.by = passage.passage.time, origin.by
        if origin.voice == "skill":
            cause.by = self._resolve_skill_name(origin.by or "") or None
        elif origin.voice == "file" and origin.by in loaded:
            cause.provenance = "policy_named"
        elif origin.voice == "hook":
            # No agent records which add-on a hook belongs to.
            cause.provenance = "hook_nudged" if self._owns_hook(addon, passage) else "hook_directed"
            cause.grade = "inferred"
        return cause

    def _owns_hook(self, addon: _AddonAliases, hook: SearchablePassage) -> bool:
        if _normalize_words(addon.name) in self._hooked:
            return True
        # The hook's program and files show which add-on it belongs to. Words that it only prints do not.
        paths = [word for word in hook.passage.command.split() if re.search(r"[^\s\"'`][/\\]\w", word)]
        command = _normalize_words(" ".join([hook.passage.by or "", *paths]))
        if any(_normalize_words(name) in command for name in (*addon.names, addon.plugin) if name):
            return True
        return bool(addon.plugin and " plugin root " in command and addon.plugin.lower() in hook.text)


def _is_still_in_context(passage: SearchablePassage, compacted: int) -> bool:
    return passage.line >= compacted or passage.passage.voice in _VOICES_SURVIVING_COMPACTION


def _normalize_words(text: str) -> str:
    """Reduce a text to its words, so that they match whatever punctuation joins them."""
    return f" {_SEPARATOR.sub(' ', text.lower()).strip()} "
