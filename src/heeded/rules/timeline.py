"""Puts a session's actions in one order, and finds the parts of the session that an add-on's instructions covered."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from math import inf
from typing import Any, NamedTuple, Self

from heeded.model.calls import AgentReply, ContextPassage, CurrentBranch, FileOrShellCall, ToolUse, UserApproval
from heeded.model.events import (
    SKILL_FILE,
    Activation,
    ContextCompaction,
    HookRun,
    InstructionsLoaded,
    Loaded,
    McpCall,
    Prompt,
    SkillFileUse,
    ToolRun,
    TypedCommand,
    Usage,
)
from heeded.model.vocabulary import HELD_NOTICE, MAIN_ACTOR
from heeded.rules.agent_action import AgentAction, PlacedAction, build_named_action
from heeded.rules.answers import AnswerCheck, AnswerChecker, KnownActions, build_pending_entry
from heeded.rules.evaluation import RuleScope
from heeded.rules.judge import SessionJudge
from heeded.rules.parsing import ParsedRule
from heeded.rules.project import ProjectFiles
from heeded.rules.recording import CallRecorder, ItemMarker, SessionRecording
from heeded.rules.records import RuleCheck
from heeded.rules.session_calls import SessionCalls, SessionEntry
from heeded.rules.steps import VERBS, RuleStep
from heeded.run_analysis.actors import ActorLog, ActorTurn, PlacedEvent, SourceActorEvents, build_actor_logs
from heeded.run_analysis.builder import rank_source_events
from heeded.run_analysis.drafts import AddonNameResolver, RunDraft, build_drafts
from heeded.run_analysis.stages import find_deciding_turn
from heeded.shell.paths import guess_home, resolve_path

_READ_ONLY_SUBAGENT = re.compile(r'"(?:subagent|agent)_type": ?"(?:Explore|Plan|explorer?)"')
_AGREEMENT = re.compile(
    r"(?i)\W*(?:yes|yep|yeah|y|ok|okay|sure|go|do it|please do|proceed|approved?|lgtm|sounds good)\b"
)


class ChangedWorkspaceFiles(NamedTuple):
    """The files that changed in a trial's workspace, whoever changed them."""

    changed: Sequence[str] = ()
    removed: Sequence[str] = ()
    is_whole: bool = True
    """False if new files that git ignores are missing from `changed`."""

    def list_actions(self, folder: str, reported: Collection[str | None] = ()) -> list[PlacedAction]:
        """List the changes as actions, except for the paths that the transcript already `reported`."""
        actions = [AgentAction("write", f"{folder}/{path}") for path in self.changed]
        actions += [AgentAction("remove", f"{folder}/{path}") for path in self.removed]
        return [PlacedAction(action) for action in actions if action.subject not in reported]


class SessionTimeline:
    """The actions of all of a session's actors in one order, against which rules are checked."""

    def __init__(
        self,
        sources: Sequence[SourceActorEvents],
        recorder: CallRecorder,
        damaged: Mapping[str, tuple[int, float]] = {},
        workspace: ChangedWorkspaceFiles | None = None,
        project: ProjectFiles | None = None,
    ) -> None:
        """`damaged` gives, by source, the first and last line that may be unreadable."""
        sources = sorted(sources, key=rank_source_events)
        self._sources, self._files = sources, project
        self._actors = build_actor_logs(each._replace(track=recorder.mark_items(each.track)) for each in sources)
        self._session = sources[0].track.session
        self._lead, self._names = self._actors[0], AddonNameResolver(self._actors)
        self._recorder, self._damaged, self._workspace = recorder, damaged, workspace
        self._project = next(
            (resolve_path(each.track.project, None, None) for each in sources if each.track.project), None
        )
        self._home = guess_home(self._project) or next(
            filter(None, map(guess_home, self._list_skill_folders(None))), None
        )
        self._starts = [turn.time or 0 for turn in self._lead.turns[1:]]
        self._facts = self._interleave_events()
        self._order = {fact: index for index, (_, fact) in enumerate(self._facts)}
        self._known: KnownActions = defaultdict(dict)
        self._roots: dict[str | None, list[str]] = {}

    @classmethod
    def from_recording(
        cls, recording: SessionRecording, project: ProjectFiles | None, workspace: ChangedWorkspaceFiles | None = None
    ) -> Self:
        return cls(recording.sources, recording.recorder, recording.damaged, workspace, project)

    def iter_skill_runs(self, skill: str) -> Iterator[tuple[RunDraft, RuleScope]]:
        """Yield each run of a skill with the scope that its instructions covered."""
        for draft in build_drafts(self._actors, self._names):
            if (draft.kind, draft.addon) == ("skill", skill):
                arrival = draft.loaded_earlier or (draft.loads[0] if draft.loads else draft.first)
                scope = self._build_turn_scope(
                    self._find_turn_number(draft.actor, draft.first), arrival, find_deciding_turn(draft)
                )
                actor = None if draft.actor is self._lead else draft.actor.name
                yield draft, scope._replace(actor=actor, at=draft.first.locate())

    def get_instruction_text(self, draft: RunDraft) -> str:
        """Return the instructions that a run was given, or an empty string unless the source holds all of them."""
        loads: list[PlacedEvent[Any] | None] = [*draft.loads, draft.loaded_earlier]
        for fact in loads[: len(draft.loads) or 1]:
            if fact and getattr(fact.event, "version", None) and not getattr(fact.event, "carried", False):
                by = fact.event.call if isinstance(fact.event, SkillFileUse) else fact.event.line
                text = self._recorder.texts.get((f"{self._session} {draft.actor.name}", by), "") if by else ""
                return text if isinstance(text, str) else text()
        return ""

    def iter_instruction_turns(self, path: str) -> Iterator[tuple[ActorTurn, str, RuleScope]]:
        """Yield each turn that an instruction file covered, with the version that was in force and the scope."""
        facts: list[PlacedEvent[Any]] = self._lead.facts
        loads = [fact for fact in facts if isinstance(fact.event, InstructionsLoaded) and fact.event.path == path]
        for turn in self._lead.turns[1:]:
            count = bisect_right(loads, turn.number, key=lambda fact: fact.turn.number)
            if count:
                yield turn, loads[count - 1].event.version, self._build_turn_scope(turn.number, loads[0], turn)

    def iter_assumed_turns(self) -> Iterator[tuple[ActorTurn, RuleScope]]:
        """Yield each turn with its scope, for an instruction file that the transcript does not record."""
        return ((turn, self._build_turn_scope(turn.number, None, turn)) for turn in self._lead.turns[1:])

    def build_pending_scope(self, call: str) -> RuleScope | None:
        """Return the scope in which only this call, and what follows it, can break a rule."""
        for order, (actor, fact) in enumerate(self._facts):
            recorded = fact.event.recorded if isinstance(fact.event, ItemMarker) else None
            if recorded and getattr(recorded.item, "id", None) == call:
                scope = self._build_turn_scope(self._find_turn_number(actor, fact), None, actor.turns[-1])
                return scope._replace(start=order - 1, ended=True)
        return None

    def describe_turn(self, number: int) -> tuple[str | None, bool]:
        """Return the model that answered in a turn, and whether the conversation had been compacted by then."""
        request = self._lead.turns[number].request if number < len(self._lead.turns) else None
        return self._turn_facts.get((request.source, request.line), (None, False)) if request else (None, False)

    @cached_property
    def _turn_facts(self) -> dict[tuple[str, int], tuple[str | None, bool]]:
        found, key, model, compacted = {}, ("", 0), None, False
        for source, track, _ in self._sources:
            for event in track.events if track.actor == self._lead.name else ():
                if type(event) is Prompt:
                    key, model = (source, event.line), None
                elif type(event) is Usage:
                    model = model or event.model
                elif type(event) is ContextCompaction:
                    compacted = True
                    continue  # It counts from the next answer on.
                else:
                    continue
                found[key] = model, compacted
        return found

    def build_session_scope(self) -> RuleScope:
        last = self._lead.turns[-1]
        return RuleScope(ended=last.ending == "completed", hidden=VERBS if self._damaged else (), at=last.request)

    def check(
        self,
        rules: Sequence[ParsedRule],
        scopes: Sequence[RuleScope],
        addon: str | None,
        governed: Mapping[str, Sequence[str]] = {},
    ) -> list[dict[str, RuleCheck]]:
        """Check each rule in each scope.

        `addon` is a skill's name or an instruction file's path. If it is None, relative patterns may start from any
        skill's folder. `governed` gives, by a rule's id, the patterns of the only files that it is about.
        """
        changes = []
        if self._workspace and self._project:
            entries = self._calls.find_entries(RuleStep("write", "*"))
            actions = (each.action for entry in entries for each in self._calls.list_actions(entry))
            changes = self._workspace.list_actions(self._project, {a.subject for a in actions if _is_file_change(a)})
        knows = bool(self._workspace and self._workspace.is_whole)
        judge = SessionJudge(self._calls, self._list_roots(addon), changes, knows_changes=knows)
        checks = judge.check_all(rules, scopes, governed)
        names = [rule.id for rule in rules]
        return [dict(zip(names, own, strict=True)) for own in zip(*checks, strict=True)] or [{} for _ in scopes]

    def check_answer(
        self,
        rules: Sequence[ParsedRule],
        lines: range,
        addon: str | None,
        governed: Mapping[str, Sequence[str]] = {},
    ) -> dict[str, AnswerCheck]:
        """Check what the main agent's answer in some `lines` of the only source does about each rule.

        Nothing after the answer counts, not even its calls' results. So it gets the same checks if it is replayed.
        """
        turn = self.find_turn(lines.start)
        later = [each for each in self._entries if each.line >= lines.start and each.actor == self._lead.name]
        goes_on = any(_is_call(e) or (_is_reply(e) and e.line >= lines.stop) for e in later if e.turn == turn.number)
        ends_turn = turn.ending == "completed" and not goes_on
        relayed = {each.line for each in later if each.result and each.result.relayed}
        own = (e for e in later if e.line in lines and e.line not in relayed and (ends_turn or not _is_reply(e)))
        pending = list(filter(None, (build_pending_entry(each, self._home) for each in own)))
        earlier = [e for e in self._entries if e.line < lines.start and not (e.turn == turn.number and _is_reply(e))]
        start = min((each.order for each in pending), default=len(self._facts)) - 1
        scope = self._build_turn_scope(turn.number, None, turn)._replace(start=start, ended=ends_turn)
        if all(first >= lines.stop for first, _ in self._damaged.values()):
            scope = scope._replace(hidden=())
        calls = self._build_calls([*earlier, *pending], lines.start)
        calls.share_scripts(self._calls)
        checker = AnswerChecker(
            calls, SessionCalls(pending, self._project, self._home), self._list_roots(addon), scope, self._known
        )
        checker.note_demands(rules)
        return {rule.id: checker.check_answer(rule, governed.get(rule.id, ())) for rule in rules}

    def find_turn(self, line: int) -> ActorTurn:
        """Return the main agent's turn at a line of the only source."""
        turns = self._lead.turns
        return turns[max(0, bisect_right(turns, line, key=lambda turn: turn.request.line if turn.request else 0) - 1)]

    def _list_roots(self, addon: str | None) -> list[str]:
        if addon not in self._roots:
            self._roots[addon] = [*self._list_skill_folders(addon), (addon or "").replace("\\", "/").rpartition("/")[0]]
        return self._roots[addon]

    def _interleave_events(self) -> list[tuple[ActorLog, PlacedEvent[Any]]]:
        """Merge the actors' events by time, preserving each actor's own order."""
        if len(self._actors) == 1:
            return [(self._lead, fact) for fact in self._lead.facts]
        timed = []
        for actor in self._actors:
            time = 0.0
            for fact in actor.facts:
                time = max(time, fact.event.time or 0)
                timed.append((time, actor, fact))
        return [(actor, fact) for _, actor, fact in sorted(timed, key=lambda entry: entry[0])]

    def _find_turn_number(self, actor: ActorLog, fact: PlacedEvent[Any]) -> int:
        return fact.turn.number if actor is self._lead else bisect_right(self._starts, fact.turn.time or 0)

    def _build_turn_scope(self, number: int, arrival: PlacedEvent[Any] | None, deciding: ActorTurn) -> RuleScope:
        turns = self._lead.turns
        request, following = turns[number].request, turns[number + 1].request if number + 1 < len(turns) else None
        is_damaged = any(
            not request
            or source != request.source
            or (last >= request.line and (not following or first < following.line))
            for source, (first, last) in self._damaged.items()
        )
        return RuleScope(
            turn=number,
            start=self._order[arrival] if arrival else -1,
            ended=deciding.ending == "completed",
            hidden=VERBS if is_damaged else (),
            continued=self._lead.continued or self._lead.name != MAIN_ACTOR,
            at=request,
        )

    @cached_property
    def _calls(self) -> SessionCalls:
        return self._build_calls(self._entries, inf)

    @cached_property
    def _entries(self) -> list[SessionEntry]:
        return list(self._iter_entries())

    @cached_property
    def _fired_hooks(self) -> dict[str, int]:
        """The line at which each hook first fired."""
        return {fact.event.name: fact.event.line for _, fact in reversed(self._facts) if type(fact.event) is HookRun}

    def _build_calls(self, entries: Sequence[SessionEntry], until: float) -> SessionCalls:
        """Index some entries, with the hooks that fired before a line."""
        fired = [name for name, line in self._fired_hooks.items() if line < until]
        hooks = self._recorder.hooks
        return SessionCalls(entries, self._project, self._home, self._files, hooks=hooks, fired_hooks=sorted(fired))

    def _iter_entries(self) -> Iterator[SessionEntry]:
        """Yield what the session's actors did and were told. Copied history counts as turn 0."""
        recorded = (each.item for _, track, _ in self._sources for each in self._recorder.tool_uses.get(track, ()))
        uses = {each.id: each for each in recorded if isinstance(each, ToolUse) and each.id}
        replies: dict[int, SessionEntry] = {}
        for order, (actor, fact) in enumerate(self._facts):
            is_lead, event = actor is self._lead, fact.event
            if not (fact.own or is_lead):
                continue
            turn = self._find_turn_number(actor, fact) if fact.own else 0
            place = order, turn, actor.name, fact.source, event.line, event.time
            if type(event) is not ItemMarker or event.recorded is None:
                for action in self._iter_named_actions(event, uses):
                    yield SessionEntry(action, None, *place)
                continue
            item, result, _ = event.recorded
            if isinstance(item, AgentReply):
                if is_lead:
                    replies[turn] = SessionEntry(AgentAction("reply", text=item.text), None, *place)
            elif isinstance(item, ContextPassage | UserApproval):
                if is_lead:
                    words = partial(_read_request, item, replies.get(turn - 1))
                    yield SessionEntry(AgentAction("prompt", text=words), None, *place)
            elif isinstance(item, FileOrShellCall):
                yield SessionEntry(item, result, *place)
                if use := uses.pop(item.id or "", None):
                    yield SessionEntry(use, None, *place)
            elif isinstance(item, ToolUse) or (is_lead and isinstance(item, CurrentBranch)):
                yield SessionEntry(item, None, *place)
                if isinstance(item, ToolUse) and self._is_unrecorded_worker(item):
                    yield SessionEntry(AgentAction("unknown", tried=None, done=None, is_indirect=True), None, *place)
        yield from (entry for turn, entry in replies.items() if self._lead.turns[turn].ending == "completed")

    def _is_unrecorded_worker(self, use: ToolUse) -> bool:
        """Return whether a call started a subagent that can change things, and whose work is not on record."""
        if use.name != "Task" or use.status in ("failed", "denied") or self._has_recorded_workers:
            return False
        return not _READ_ONLY_SUBAGENT.search(use.arguments())

    @cached_property
    def _has_recorded_workers(self) -> bool:
        items = (each for _, track, _ in self._sources for each in self._recorder.items.get(track, ()))
        has_own_source = any(not actor.housekeeping for actor in self._actors[1:])
        return has_own_source or any(each.result and each.result.relayed for each in items)

    def _iter_named_actions(self, event: object, uses: Mapping[str, ToolUse]) -> Iterator[AgentAction]:
        names = self._names
        if isinstance(event, McpCall) and not isinstance(event, ToolRun):
            action = build_named_action("call", f"{names.resolve_server(event.server)}.{event.tool}", event.status)
            action.text = uses[event.call].arguments if event.call and event.call in uses else None
            yield action
        elif isinstance(event, Activation):
            yield build_named_action("load", names.resolve_skill(event.name), event.status)
        elif isinstance(event, Loaded) and not event.carried:
            yield build_named_action("load", names.resolve_loaded(event), "ok")
        elif isinstance(event, SkillFileUse) and event.path == SKILL_FILE:
            yield build_named_action("load", names.resolve_folder(event.folder), event.status)
        elif isinstance(event, InstructionsLoaded):
            yield AgentAction("read", event.path, is_indirect=True)
        if isinstance(event, TypedCommand) or (isinstance(event, Activation) and event.trigger == "user"):
            yield AgentAction("prompt", text=partial(str, f"/{event.name}"))

    def _list_skill_folders(self, skill: str | None) -> list[str]:
        """List the folders of a skill, or of all skills, including the real paths of linked ones."""
        events = (fact.event for actor in self._actors for fact in actor.facts)
        known = {event.folder for event in events if isinstance(event, Loaded | SkillFileUse) and event.folder}
        own = sorted(folder for folder in known if skill in (None, self._names.resolve_folder(folder)))
        return own + [real for folder in own if (real := self._recorder.disk.real_path(folder))]


def _is_call(entry: SessionEntry) -> bool:
    return isinstance(entry.item, FileOrShellCall | ToolUse)


def _is_reply(entry: SessionEntry) -> bool:
    return isinstance(entry.item, AgentAction) and entry.item.verb == "reply"


def _is_file_change(action: AgentAction) -> bool:
    return action.verb in ("write", "remove") and bool(action.done)


def _read_request(said: ContextPassage | UserApproval, previous: SessionEntry | None) -> str:
    """Return what the user asked for. A "yes" asks for what the agent had just proposed."""
    text = said.text if isinstance(said.text, str) else said.text()
    if HELD_NOTICE in text:  # Some agents record a hook's reason as a prompt, and this one quotes a rule.
        return ""
    if previous and isinstance(previous.item, AgentAction) and previous.item.text and _AGREEMENT.match(text):
        return f"{text}\n{previous.item.text()}"
    return text
