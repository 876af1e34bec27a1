"""A session's actions in one order, and the parts of it that an add-on's instructions covered."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from heeded.chain.actors import ActorLog, Fact, Strand, Turn
from heeded.chain.attribution import Attribution
from heeded.chain.drafts import Draft, drafts_of
from heeded.chain.names import Names
from heeded.chain.sessions import in_order
from heeded.chain.skill_folders import Disk
from heeded.chain.stages import deciding_turn
from heeded.evidence.calls import Call, Passage, Result
from heeded.evidence.events import SKILL_FILE, Activation, Instructions, Loaded, McpCall, Progress, ToolRun, Track, Use
from heeded.evidence.vocabulary import MAIN
from heeded.rules.actions import AgentAction, actions_of, named_action
from heeded.rules.file import VERBS, Rule
from heeded.rules.judge import Judge, PlacedAction, Scope
from heeded.rules.patterns import Roots
from heeded.rules.records import Check
from heeded.shell.paths import home_of, resolve


class KeptCalls(Attribution):
    """Keeps each call, and notes it among its track's events, so that the chain places it in a turn."""

    def __init__(self, disk: Disk, *, finds_skills: bool = True) -> None:
        """Finding skills parses commands a second time. It is needless where no rule is about one."""
        super().__init__(disk)
        self.disk, self._finds_skills = disk, finds_skills
        self.calls: dict[str, tuple[Call, Result]] = {}
        self.texts: dict[tuple[str, int | str | None], str | Callable[[], str]] = {}
        """Skills' instructions, by actor, and by the line or the call that brought them."""

    def tell(self, track: Track, passage: Passage) -> None:
        if passage.voice == "skill":
            self.texts[f"{track.session} {track.actor}", passage.line] = passage.text

    def __call__(self, track: Track, call: Call, result: Result) -> None:
        key = f"kept {len(self.calls)}"
        self.calls[key] = call, result
        self.texts[f"{track.session} {track.actor}", call.id] = result.output
        track.events.append(Progress(call.line, call.time, "call", key))
        # A skill's folder may be all that shows where the home is.
        if self._finds_skills or not home_of(track.project):
            super().__call__(track, call, result)


class Workspace(NamedTuple):
    """What a trial's files show, whoever changed them."""

    changed: Sequence[str] = ()
    removed: Sequence[str] = ()
    is_whole: bool = True
    """False where new files that git ignores are not among the changed."""

    def actions(self, folder: str, told: Collection[str | None] = ()) -> list[PlacedAction]:
        """Those that the transcript has not `told` of."""
        actions = [AgentAction("write", f"{folder}/{path}") for path in self.changed]
        actions += [AgentAction("remove", f"{folder}/{path}") for path in self.removed]
        return [PlacedAction(action) for action in actions if action.subject not in told]


class Timeline:
    def __init__(
        self,
        strands: Sequence[Strand],
        kept: KeptCalls,
        damaged: Mapping[str, tuple[int, float]] = {},
        workspace: Workspace | None = None,
    ) -> None:
        """`damaged` gives, by source, the first and last line that may be unreadable."""
        strands = sorted(strands, key=in_order)
        by_actor: dict[str, list[Strand]] = {}
        for strand in strands:
            by_actor.setdefault(strand.track.actor, []).append(strand)
        self._actors = [ActorLog(name, own) for name, own in by_actor.items()]
        self._session = strands[0].track.session
        self._lead, self._names = self._actors[0], Names(self._actors)
        self._kept, self._damaged, self._workspace = kept, damaged, workspace
        self._project = next((resolve(each.track.project, None, None) for each in strands if each.track.project), None)
        self._home = home_of(self._project) or next(filter(None, map(home_of, self._skill_folders(None))), None)
        self._starts = [turn.time or 0 for turn in self._lead.turns[1:]]
        self._facts = self._in_one_order()
        self._order = {fact: index for index, (_, fact) in enumerate(self._facts)}

    def runs(self, skill: str) -> Iterator[tuple[Draft, Scope]]:
        for draft in drafts_of(self._actors, self._names):
            if (draft.kind, draft.addon) == ("skill", skill):
                arrival = draft.loaded_earlier or (draft.loads[0] if draft.loads else draft.first)
                scope = self._scope(self._turn_of(draft.actor, draft.first), arrival, deciding_turn(draft))
                actor = None if draft.actor is self._lead else draft.actor.name
                yield draft, scope._replace(actor=actor, at=draft.first.at())

    def text_of(self, draft: Draft) -> str:
        """The instructions that a run was given, or nothing unless the source holds all of them."""
        loads: list[Fact[Any] | None] = [*draft.loads, draft.loaded_earlier]
        for fact in loads[: len(draft.loads) or 1]:
            if fact and getattr(fact.event, "version", None) and not getattr(fact.event, "carried", False):
                by = fact.event.call if isinstance(fact.event, Use) else fact.event.line
                text = self._kept.texts.get((f"{self._session} {draft.actor.name}", by), "") if by else ""
                return text if isinstance(text, str) else text()
        return ""

    def turns_under(self, path: str) -> Iterator[tuple[Turn, str, Scope]]:
        """Each with the version of the instruction file that was in force."""
        facts: list[Fact[Any]] = self._lead.facts
        loads = [fact for fact in facts if isinstance(fact.event, Instructions) and fact.event.path == path]
        for turn in self._lead.turns[1:]:
            if count := bisect_right(loads, turn.number, key=lambda fact: fact.turn.number):
                yield turn, loads[count - 1].event.version, self._scope(turn.number, loads[0], turn)

    def whole(self) -> Scope:
        last = self._lead.turns[-1]
        return Scope(ended=last.ending == "completed", hidden=VERBS if self._damaged else (), at=last.request)

    def check(self, rules: Sequence[Rule], scopes: Sequence[Scope], addon: str | None) -> list[dict[str, Check]]:
        """`addon` is a skill's name or an instruction file's path. With none, every skill's folder is a root."""
        turns = {scope.turn for scope in scopes}
        verbs = {step.verb for rule in rules for role in ("must", "before") for step in rule.steps.get(role, ())}
        is_wide = None in turns or any(rule.stated.within == "session" for rule in rules)
        if not is_wide and "read" in verbs:
            turns.update(range(max(filter(None, turns), default=0)))
        actions = list(self._actions(None if is_wide else turns))
        if self._workspace and self._project:
            actions += self._workspace.actions(
                self._project, {each.action.subject for each in actions if _changed(each.action)}
            )
        folders = {self._project, *self._skill_folders(addon), (addon or "").replace("\\", "/").rpartition("/")[0]}
        roots = Roots(tuple(filter(None, folders)), self._home)
        knows = bool(self._workspace and self._workspace.is_whole)
        judges = {rule.id: Judge(rule, actions, roots, knows_changes=knows) for rule in rules}
        return [{name: judge.check(scope) for name, judge in judges.items()} for scope in scopes]

    def _in_one_order(self) -> list[tuple[ActorLog, Fact[Any]]]:
        """Each actor's own order holds, and the clock only interleaves the actors."""
        timed = []
        for actor in self._actors:
            time = 0.0
            for fact in actor.facts:
                time = max(time, fact.event.time or 0)
                timed.append((time, actor, fact))
        return [(actor, fact) for _, actor, fact in sorted(timed, key=lambda entry: entry[0])]

    def _turn_of(self, actor: ActorLog, fact: Fact[Any]) -> int:
        return fact.turn.number if actor is self._lead else bisect_right(self._starts, fact.turn.time or 0)

    def _scope(self, number: int, arrival: Fact[Any], deciding: Turn) -> Scope:
        turns = self._lead.turns
        request, following = turns[number].request, turns[number + 1].request if number + 1 < len(turns) else None
        is_damaged = any(
            not request
            or source != request.source
            or (last >= request.line and (not following or first < following.line))
            for source, (first, last) in self._damaged.items()
        )
        return Scope(
            turn=number,
            start=self._order[arrival],
            ended=deciding.ending == "completed",
            hidden=VERBS if is_damaged else (),
            continued=self._lead.continued or self._lead.name != MAIN,
            at=request,
        )

    def _actions(self, turns: Collection[int | None] | None) -> Iterator[PlacedAction]:
        """Parsing commands is the costly part, so it is done only for `turns`. A copy of earlier work is in turn 0."""
        for order, (actor, fact) in enumerate(self._facts):
            if not fact.own and actor is not self._lead:
                continue
            event, turn = fact.event, self._turn_of(actor, fact) if fact.own else 0
            actions: list[AgentAction] = []
            if isinstance(event, Progress):
                if event.key in self._kept.calls and (turns is None or turn in turns):
                    actions = actions_of(*self._kept.calls[event.key], self._home)
            elif isinstance(event, McpCall) and not isinstance(event, ToolRun):
                actions = [named_action("call", f"{self._names.server(event.server)}.{event.tool}", event.status)]
            elif isinstance(event, Activation):
                actions = [named_action("load", self._names.skill(event.name), event.status)]
            elif isinstance(event, Loaded) and not event.carried:
                actions = [named_action("load", self._names.of_loaded(event), "ok")]
            elif isinstance(event, Use) and event.path == SKILL_FILE:
                actions = [named_action("load", self._names.skill_in(event.folder), event.status)]
            for action in actions:
                yield PlacedAction(action, order, turn, actor.name, fact.at())

    def _skill_folders(self, skill: str | None) -> list[str]:
        """Also where a linked one really is."""
        events = (fact.event for actor in self._actors for fact in actor.facts)
        known = {event.folder for event in events if isinstance(event, Loaded | Use) and event.folder}
        own = sorted(folder for folder in known if skill in (None, self._names.skill_in(folder)))
        return own + [real for folder in own if (real := self._kept.disk.real_path(folder))]


def _changed(action: AgentAction) -> bool:
    return action.verb in ("write", "remove") and bool(action.done)
