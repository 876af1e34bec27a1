"""Lay out a run's steps on a timeline with one lane for each actor, using the session's stored events."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection

from msgspec import Struct

from heeded.model.events import Prompt, SessionEvent, Usage
from heeded.model.records import Locator, Run, Tokens
from heeded.model.vocabulary import MAIN_ACTOR
from heeded.reports.filters import PagePosition, paginate
from heeded.reports.runs.detail import RunDetail, RunStep
from heeded.run_analysis.actors import SourceActorEvents, order_events
from heeded.run_analysis.builder import rank_source_events
from heeded.run_analysis.correlation import correlate_events
from heeded.store.database import HistoryStore
from heeded.store.sessions import load_session_events


class TurnEvents(Struct):
    """Each actor's events in a run's turn.

    `placed` is false if some of the session's work cannot be assigned to a turn.
    """

    events: dict[str, list[SessionEvent]]
    owners: dict[tuple[str, int], str]
    """The actor behind each of the requested source lines."""
    housekeeping: set[str]
    placed: bool


def load_turn_events(store: HistoryStore, run: Run, places: Collection[tuple[str, int]]) -> TurnEvents:
    actors = _load_actor_events(store, run)
    work = TurnEvents({}, {}, {name for name, own in actors.items() if own[0].track.housekeeping}, MAIN_ACTOR in actors)
    starts: list[float] = []
    for name, sources in actors.items():
        turn = 0
        if name != MAIN_ACTOR:
            turn = bisect_right(starts, sources[0].track.started or 0)
            work.placed &= bool(sources[0].track.started)
        for source, event, own in order_events(sources):
            if (source, event.line) in places:
                work.owners.setdefault((source, event.line), name)
            if own and isinstance(event, Prompt):
                if name == MAIN_ACTOR:
                    starts.append(event.time or 0)
                # A subagent's turn belongs to the main actor's turn in which it began.
                turn = len(starts) if name == MAIN_ACTOR else bisect_right(starts, event.time or 0)
            if own and turn == run.turn:
                work.events.setdefault(name, []).append(event)
            if isinstance(event, Usage) and event.running_total and len(starts) > 1:
                work.placed = False
    work.placed &= len(actors) == 1 or all(starts)
    return work


def sum_event_tokens(events: list[SessionEvent]) -> Tokens | None:
    counts = [(e.input, e.cache_read, e.cache_write, e.output) for e in events if isinstance(e, Usage)]
    return Tokens(*map(sum, zip(*counts, strict=True))) if counts else None


def _load_actor_events(store: HistoryStore, run: Run) -> dict[str, list[SourceActorEvents]]:
    """Load the session's events by actor, main actor first, from the same kind of source as the run's first account."""
    channel = run.accounts[0].channel if run.accounts else "transcript"
    stored = (each.decode_events() for each in load_session_events(store, run.agent, run.session))
    sources = [each for each in stored if each.track.channel == channel]
    sources = sorted([each for each in sources if not each.track.host] or sources, key=rank_source_events)
    actors = defaultdict(list)
    for source_events in correlate_events(sources) if sources else ():
        actors[source_events.track.actor].append(source_events)
    return actors


STEPS_PER_PAGE = 100
_MAX_LANES = 10
_SLOTS = 120
_USER = "\0user"


class TimelineEntry(Struct):
    """One step in the timeline's table. `seconds` counts from the start of the turn, and is negative before it."""

    number: int
    lane: str
    seconds: float | None
    step: RunStep


class TimelineMarker(Struct):
    """One step drawn in a lane, which represents all the steps near it. A failed step is preferred."""

    at: float
    number: int
    failed: bool
    evidence: Locator


class TimelineLane(Struct):
    """One actor's lane.

    Positions are fractions of the timeline's length. `responses` holds those of the model's responses.
    """

    name: str
    span: tuple[float, float] | None
    marks: list[TimelineMarker]
    responses: list[float]
    tokens: Tokens | None


class RunTimeline(Struct):
    """A run's timeline.

    If `seconds` is null, times are unknown or all equal, and the steps are spaced evenly in order.
    """

    seconds: float | None
    lanes: list[TimelineLane]
    more_lanes: int
    entries: list[TimelineEntry]
    paging: PagePosition
    first_failure: int | None
    """The page that holds the first failed step."""


def build_timeline(run: RunDetail, work: TurnEvents, page: int) -> RunTimeline:
    steps, actors = run.timeline, _assign_steps_to_actors(run, work)
    times = [step.evidence.time.timestamp() if step.evidence.time else None for step in steps]
    moments = {name: [e.time for e in events if e.time] for name, events in work.events.items() if work.placed}
    asked = next((time for step, time in zip(steps, times, strict=True) if step.stage == "request"), None)
    start = asked or min(filter(None, times), default=0)
    length = max((*filter(None, times), *(max(own) for own in moments.values() if own)), default=start) - start
    timed = all(times) and length > 0

    def at(time: float) -> float:
        return round(max(0, time - start) / length * _SLOTS) / _SLOTS

    names = _name_lanes([*actors, *moments], work)
    marks: dict[str, dict[float, TimelineMarker]] = {actor: {} for actor in names}
    for index, (step, actor, time) in enumerate(zip(steps, actors, times, strict=True)):
        place = at(time) if timed and time else round(index / max(1, len(steps) - 1) * _SLOTS) / _SLOTS
        held = marks[actor].get(place)
        if not (timed and time and time < start) and (held is None or step.failed > held.failed):
            marks[actor][place] = TimelineMarker(place, index + 1, step.failed, step.evidence)

    def lane(actor: str) -> TimelineLane:
        events = work.events.get(actor, []) if work.placed else []
        responses = sorted({at(e.time) for e in events if timed and e.time and isinstance(e, Usage)})
        own = moments.get(actor) if timed else None
        span = (at(min(own)), at(max(own))) if own else None
        return TimelineLane(
            names[actor], span, sorted(marks[actor].values(), key=lambda m: m.at), responses, sum_event_tokens(events)
        )

    shown = paginate(len(steps), STEPS_PER_PAGE, page)
    entries = [
        TimelineEntry(i + 1, names[actors[i]], time - start if (time := times[i]) else None, steps[i])
        for i in range(shown.first - 1, shown.last)
    ]
    failure = next((index // STEPS_PER_PAGE + 1 for index, step in enumerate(steps) if step.failed), None)
    lanes = [lane(actor) for actor in list(names)[:_MAX_LANES]]
    return RunTimeline(length if timed else None, lanes, len(names) - len(lanes), entries, shown, failure)


def _assign_steps_to_actors(run: RunDetail, work: TurnEvents) -> list[str]:
    """Find each step's actor. A step that only a less complete source saw goes to the actor that did the run's work."""
    owners = [work.owners.get((step.evidence.source, step.evidence.line)) for step in run.timeline]
    worker = MAIN_ACTOR if run.actor == "main" else next(filter(None, owners), "\0subagent")
    typed = run.stage("activation").evidence if run.trigger == "user" else None
    return [
        _USER
        if not owner and (step.stage == "request" or (step.stage == "activation" and step.evidence == typed))
        else (worker if owner is None else owner)
        for step, owner in zip(run.timeline, owners, strict=True)
    ]


def _name_lanes(actors: list[str], work: TurnEvents) -> dict[str, str]:
    names = {actor: name for actor, name in ((_USER, "You"), (MAIN_ACTOR, "Main agent")) if actor in actors}
    subagents = 0
    for actor in dict.fromkeys(actors):
        if actor in work.housekeeping:
            names.setdefault(actor, "Housekeeping")
        elif actor not in names:
            subagents += 1
            names[actor] = f"Subagent {subagents}"
    return names
