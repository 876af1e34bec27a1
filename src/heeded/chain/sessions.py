"""Everything that follows from one session's tracks."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import astuple

from heeded.chain.activity import activity_of, listings_of
from heeded.chain.actors import ActorLog, Strand
from heeded.chain.loose_ends import tied
from heeded.chain.runs import runs_of
from heeded.evidence.events import Compaction, Typed, Usage
from heeded.evidence.records import Run, Session, Tokens, moment
from heeded.evidence.vocabulary import CHANNELS, MAIN


def explain(agent: str, session: str, strands: Sequence[Strand]) -> tuple[Session, list[Run]]:
    """Each kind of source is read alone. The fullest gives the record, and the others fill its gaps."""
    strands = sorted(strands, key=in_order)
    channels = [tied(own) for channel in CHANNELS if (own := [s for s in strands if s.track.channel == channel])]
    actors = [_actors(own) for own in channels]
    record, *others = (_record(agent, session, *each) for each in zip(channels, actors, strict=True))
    for other in others:
        # A stream's running total leaves out subagents, and takes in what a fork inherited.
        if other.channels == ["otlp"] and other.tokens and _has_running_total(channels[0]):
            record.tokens = None
        _fill(record, other)
    runs = runs_of(record, actors)
    record.runs = len(runs)
    record.commands = sorted(set(record.commands) - {run.addon for run in runs if run.trigger == "user"})
    return record, runs


def _has_running_total(strands: Sequence[Strand]) -> bool:
    events = (event for strand in strands if strand.track.channel == "stream" for event in strand.track.events)
    return any(isinstance(event, Usage) and event.running_total for event in events)


def _actors(strands: Sequence[Strand]) -> list[ActorLog]:
    by_actor: defaultdict[str, list[Strand]] = defaultdict(list)
    for strand in strands:
        by_actor[strand.track.actor].append(strand)
    return [ActorLog(name, own) for name, own in by_actor.items()]


def _record(agent: str, session: str, strands: Sequence[Strand], actors: Sequence[ActorLog]) -> Session:
    tracks = [strand.track for strand in strands]
    lead = actors[0]
    counted = [astuple(actor.tokens) for actor in actors if actor.tokens]
    own_events = [fact.event for actor in actors for fact in actor.facts if fact.own]
    return Session(
        id=session,
        agent=agent,
        ending=lead.turns[-1].ending if lead.name == MAIN else "open",
        tokens=Tokens(*map(sum, zip(*counted, strict=True))) if counted else None,
        project=next((track.project for track in tracks if track.project), None),
        agent_version=next((track.agent_version for track in tracks if track.agent_version), None),
        models=sorted({model for actor in actors for model in actor.models}),
        started=moment(min((track.started for track in tracks if track.started), default=None)),
        ended=moment(max((track.ended for track in tracks if track.ended), default=None)),
        turns=len(lead.turns) - 1 if lead.name == MAIN else 0,
        tool_calls=sum(actor.tool_calls for actor in actors),
        subagents=sum(actor.name != MAIN and not actor.housekeeping for actor in actors),
        compactions=[*map(type, own_events)].count(Compaction),
        runs=0,
        commands=sorted({event.name for event in own_events if type(event) is Typed}),
        listings=listings_of(actors),
        activity=activity_of(actors),
        sources=sorted({strand.source for strand in strands}),
        channels=[lead.channel],
        attempts=sorted({turn.attempt for actor in actors for turn in actor.turns if turn.attempt}),
        host=next((track.host for track in tracks if track.host), None),
    )


def _fill(record: Session, other: Session) -> None:
    # A source that stopped early knows only how an earlier turn ended.
    if record.ending == "open" and other.turns >= record.turns:
        record.ending = other.ending
    for name in (
        "tokens",
        "project",
        "agent_version",
        "models",
        "commands",
        "host",
        "turns",
        "tool_calls",
        "subagents",
    ):
        setattr(record, name, getattr(record, name) or getattr(other, name))
    record.started = min(filter(None, (record.started, other.started)), default=None)
    record.ended = max(filter(None, (record.ended, other.ended)), default=None)
    listed = {listing.kind for listing in record.listings}
    record.listings += [listing for listing in other.listings if listing.kind not in listed]
    active = {(activity.kind, activity.name) for activity in record.activity}
    record.activity += [activity for activity in other.activity if (activity.kind, activity.name) not in active]
    record.sources += other.sources
    record.channels += other.channels
    record.attempts = sorted({*record.attempts, *other.attempts})


def in_order(strand: Strand) -> tuple[object, ...]:
    track = strand.track
    return track.actor != MAIN, track.started or 0, track.actor, len(strand.inherited), strand.source
