"""A run's steps, placed in a lane for each actor."""

from msgspec import Struct

from heeded.evidence.events import Usage
from heeded.evidence.records import Locator, Tokens
from heeded.evidence.vocabulary import MAIN
from heeded.views.paging import Paging, paging
from heeded.views.runs.show import RunDetail, Step
from heeded.views.runs.turn_work import TurnWork, tokens_of

STEPS = 100
_LANES = 10
_SLOTS = 120
_USER = "\0user"


class Entry(Struct):
    """`seconds` counts from the start of the turn, and is negative for what came before it."""

    number: int
    lane: str
    seconds: float | None
    step: Step


class Mark(Struct):
    """One step, which stands for all those near it. A failed one goes before the others."""

    at: float
    number: int
    failed: bool
    evidence: Locator


class Lane(Struct):
    """Places are shares of the timeline's length. `responses` are the model's."""

    name: str
    span: tuple[float, float] | None
    marks: list[Mark]
    responses: list[float]
    tokens: Tokens | None


class Timeline(Struct):
    """Without `seconds`, some times are unknown, and the steps are spaced evenly in their order."""

    seconds: float | None
    lanes: list[Lane]
    more_lanes: int
    entries: list[Entry]
    paging: Paging
    first_failure: int | None
    """The page that holds the first failed step."""


def timeline(run: RunDetail, work: TurnWork, page: int) -> Timeline:
    steps, actors = run.timeline, _actors(run, work)
    times = [step.evidence.time.timestamp() if step.evidence.time else None for step in steps]
    moments = {name: [e.time for e in events if e.time] for name, events in work.events.items() if work.placed}
    asked = next((time for step, time in zip(steps, times, strict=True) if step.stage == "request"), None)
    start = asked or min(filter(None, times), default=0)
    length = max((*filter(None, times), *(max(own) for own in moments.values() if own)), default=start) - start
    timed = all(times) and length > 0

    def at(time: float) -> float:
        return round(max(0, time - start) / length * _SLOTS) / _SLOTS

    names = _names([*actors, *moments], work)
    marks: dict[str, dict[float, Mark]] = {actor: {} for actor in names}
    for index, (step, actor, time) in enumerate(zip(steps, actors, times, strict=True)):
        place = at(time) if timed and time else round(index / max(1, len(steps) - 1) * _SLOTS) / _SLOTS
        held = marks[actor].get(place)
        if not (timed and time and time < start) and (held is None or step.failed > held.failed):
            marks[actor][place] = Mark(place, index + 1, step.failed, step.evidence)

    def lane(actor: str) -> Lane:
        events = work.events.get(actor, []) if work.placed else []
        responses = sorted({at(e.time) for e in events if timed and e.time and isinstance(e, Usage)})
        own = moments.get(actor) if timed else None
        span = (at(min(own)), at(max(own))) if own else None
        return Lane(names[actor], span, sorted(marks[actor].values(), key=lambda m: m.at), responses, tokens_of(events))

    shown = paging(len(steps), STEPS, page)
    entries = [
        Entry(i + 1, names[actors[i]], time - start if (time := times[i]) else None, steps[i])
        for i in range(shown.first - 1, shown.last)
    ]
    failure = next((index // STEPS + 1 for index, step in enumerate(steps) if step.failed), None)
    lanes = [lane(actor) for actor in list(names)[:_LANES]]
    return Timeline(length if timed else None, lanes, len(names) - len(lanes), entries, shown, failure)


def _actors(run: RunDetail, work: TurnWork) -> list[str]:
    """A step that only a thinner source saw goes to the actor that did the run's work."""
    owners = [work.owners.get((step.evidence.source, step.evidence.line)) for step in run.timeline]
    worker = MAIN if run.actor == "main" else next(filter(None, owners), "\0subagent")
    typed = run.stage("activation").evidence if run.trigger == "user" else None
    return [
        _USER
        if not owner and (step.stage == "request" or (step.stage == "activation" and step.evidence == typed))
        else (worker if owner is None else owner)
        for step, owner in zip(run.timeline, owners, strict=True)
    ]


def _names(actors: list[str], work: TurnWork) -> dict[str, str]:
    names = {actor: name for actor, name in ((_USER, "You"), (MAIN, "Main agent")) if actor in actors}
    subagents = 0
    for actor in dict.fromkeys(actors):
        if actor in work.housekeeping:
            names.setdefault(actor, "Housekeeping")
        elif actor not in names:
            subagents += 1
            names[actor] = f"Subagent {subagents}"
    return names
