"""Puts a session's actions in one order, and finds the parts of the session that an add-on's instructions covered."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from heeded.model.calls import ContextPassage, FileOrShellCall, Result
from heeded.model.events import (
    SKILL_FILE,
    Activation,
    ActorEvents,
    FeedProgress,
    InstructionsLoaded,
    Loaded,
    McpCall,
    SkillFileUse,
    ToolRun,
)
from heeded.model.vocabulary import MAIN_ACTOR
from heeded.rules.actions import AgentAction, build_named_action, list_call_actions
from heeded.rules.evaluation import PlacedAction, RuleEvaluator, RuleScope
from heeded.rules.parsing import ParsedRule
from heeded.rules.patterns import PatternRoots
from heeded.rules.records import RuleCheck
from heeded.rules.steps import VERBS
from heeded.run_analysis.actors import ActorLog, ActorTurn, PlacedEvent, SourceActorEvents, build_actor_logs
from heeded.run_analysis.attribution import CallAttributor
from heeded.run_analysis.builder import rank_source_events
from heeded.run_analysis.drafts import AddonNameResolver, RunDraft, build_drafts
from heeded.run_analysis.skill_folders import DiskContext
from heeded.run_analysis.stages import find_deciding_turn
from heeded.shell.paths import guess_home, resolve_path


class CallRecorder(CallAttributor):
    """Saves each tool call, and adds a marker to the actor's events so that the call is placed in a turn."""

    def __init__(self, disk: DiskContext, *, finds_skills: bool = True) -> None:
        """Finding skills parses commands a second time, so turn off `finds_skills` when no rule is about a skill."""
        super().__init__(disk)
        self.disk, self._finds_skills = disk, finds_skills
        self.calls: dict[str, tuple[FileOrShellCall, Result]] = {}
        self.texts: dict[tuple[str, int | str | None], str | Callable[[], str]] = {}
        """The text of skills' instructions, keyed by actor and by the line or call that loaded them."""

    def add_passage(self, track: ActorEvents, passage: ContextPassage) -> None:
        if passage.voice == "skill":
            self.texts[f"{track.session} {track.actor}", passage.line] = passage.text

    def __call__(self, track: ActorEvents, call: FileOrShellCall, result: Result) -> None:
        key = f"kept {len(self.calls)}"
        self.calls[key] = call, result
        self.texts[f"{track.session} {track.actor}", call.id] = result.output
        track.events.append(FeedProgress(call.line, call.time, "call", key))
        # A skill's folder may be all that shows where the home is.
        if self._finds_skills or not guess_home(track.project):
            super().__call__(track, call, result)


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
    ) -> None:
        """`damaged` gives, by source, the first and last line that may be unreadable."""
        sources = sorted(sources, key=rank_source_events)
        self._actors = build_actor_logs(sources)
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

    def build_session_scope(self) -> RuleScope:
        last = self._lead.turns[-1]
        return RuleScope(ended=last.ending == "completed", hidden=VERBS if self._damaged else (), at=last.request)

    def check(
        self, rules: Sequence[ParsedRule], scopes: Sequence[RuleScope], addon: str | None
    ) -> list[dict[str, RuleCheck]]:
        """Check each rule in each scope.

        `addon` is a skill's name or an instruction file's path. If it is None, relative patterns may start from any
        skill's folder.
        """
        turns = {scope.turn for scope in scopes}
        verbs = {step.verb for rule in rules for role in ("must", "before") for step in rule.steps.get(role, ())}
        is_wide = None in turns or any(rule.stated.within == "session" for rule in rules)
        if not is_wide and "read" in verbs:
            turns.update(range(max(filter(None, turns), default=0)))
        actions = list(self._iter_actions(None if is_wide else turns))
        if self._workspace and self._project:
            actions += self._workspace.list_actions(
                self._project, {each.action.subject for each in actions if _is_file_change(each.action)}
            )
        folders = {self._project, *self._list_skill_folders(addon), (addon or "").replace("\\", "/").rpartition("/")[0]}
        roots = PatternRoots(tuple(filter(None, folders)), self._home)
        knows = bool(self._workspace and self._workspace.is_whole)
        evaluators = {rule.id: RuleEvaluator(rule, actions, roots, knows_changes=knows) for rule in rules}
        return [{name: evaluator.check(scope) for name, evaluator in evaluators.items()} for scope in scopes]

    def _interleave_events(self) -> list[tuple[ActorLog, PlacedEvent[Any]]]:
        """Merge the actors' events by time, preserving each actor's own order."""
        timed = []
        for actor in self._actors:
            time = 0.0
            for fact in actor.facts:
                time = max(time, fact.event.time or 0)
                timed.append((time, actor, fact))
        return [(actor, fact) for _, actor, fact in sorted(timed, key=lambda entry: entry[0])]

    def _find_turn_number(self, actor: ActorLog, fact: PlacedEvent[Any]) -> int:
        return fact.turn.number if actor is self._lead else bisect_right(self._starts, fact.turn.time or 0)

    def _build_turn_scope(self, number: int, arrival: PlacedEvent[Any], deciding: ActorTurn) -> RuleScope:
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
            start=self._order[arrival],
            ended=deciding.ending == "completed",
            hidden=VERBS if is_damaged else (),
            continued=self._lead.continued or self._lead.name != MAIN_ACTOR,
            at=request,
        )

    def _iter_actions(self, turns: Collection[int | None] | None) -> Iterator[PlacedAction]:
        """Yield the session's actions.

        Parsing commands is expensive, so it is done only for `turns`. Copied history counts as turn 0.
        """
        for order, (actor, fact) in enumerate(self._facts):
            if not fact.own and actor is not self._lead:
                continue
            event, turn = fact.event, self._find_turn_number(actor, fact) if fact.own else 0
            actions: list[AgentAction] = []
            if isinstance(event, FeedProgress):
                if event.key in self._recorder.calls and (turns is None or turn in turns):
                    actions = list_call_actions(*self._recorder.calls[event.key], self._home)
            elif isinstance(event, McpCall) and not isinstance(event, ToolRun):
                actions = [
                    build_named_action("call", f"{self._names.resolve_server(event.server)}.{event.tool}", event.status)
                ]
            elif isinstance(event, Activation):
                actions = [build_named_action("load", self._names.resolve_skill(event.name), event.status)]
            elif isinstance(event, Loaded) and not event.carried:
                actions = [build_named_action("load", self._names.resolve_loaded(event), "ok")]
            elif isinstance(event, SkillFileUse) and event.path == SKILL_FILE:
                actions = [build_named_action("load", self._names.resolve_folder(event.folder), event.status)]
            for action in actions:
                yield PlacedAction(action, order, turn, actor.name, fact.locate())

    def _list_skill_folders(self, skill: str | None) -> list[str]:
        """List the folders of a skill, or of all skills, including the real paths of linked ones."""
        events = (fact.event for actor in self._actors for fact in actor.facts)
        known = {event.folder for event in events if isinstance(event, Loaded | SkillFileUse) and event.folder}
        own = sorted(folder for folder in known if skill in (None, self._names.resolve_folder(folder)))
        return own + [real for folder in own if (real := self._recorder.disk.real_path(folder))]


def _is_file_change(action: AgentAction) -> bool:
    return action.verb in ("write", "remove") and bool(action.done)
