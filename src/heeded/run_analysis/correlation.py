"""Correlates the events of live feeds, which report one thing in several records that may arrive separately and in any
order.
"""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from heeded.model.events import (
    Activation,
    FeedProgress,
    Loaded,
    McpCall,
    Prompt,
    SessionEvent,
    SkillFileUse,
    SkillMention,
    SubagentCall,
    TurnEnd,
    Usage,
)
from heeded.model.vocabulary import MAIN_ACTOR
from heeded.run_analysis.actors import SourceActorEvents, group_by_actor, order_by_time
from heeded.util.digests import hash_text

_EventEdits = dict[int, list[SessionEvent]]
"""The events that replace an event, by its `id`."""


def correlate_events(sources: Sequence[SourceActorEvents]) -> Sequence[SourceActorEvents]:
    """Convert the events of one kind of source to the events that a transcript would have given."""
    channel = sources[0].track.channel
    if channel == "stream":
        return _apply_edits(sources, _zero_earlier_totals(sources))
    if channel == "transcript" or not any(_needs_correlation(e) for s in sources for e in s.track.events):
        return sources
    edits: _EventEdits = {}
    if channel == "otlp":
        actors = {name: [event for _, event, _ in order_by_time(own)] for name, own in group_by_actor(sources).items()}
        distinct = {id(event) for events in actors.values() for event in events}
        edits = {id(e): [] for source_events in sources for e in source_events.track.events if id(e) not in distinct}
        sequences = list(actors.values())
    else:
        actors, sequences = {}, [source_events.track.events for source_events in sources]
    answered = {e.key for events in sequences for e in events if isinstance(e, FeedProgress) and e.kind == "result"}
    for events in sequences:
        _mark_turns(events, edits)
        edits.update((id(event), []) for event in events if (call := _get_pending_call_id(event)) and call in answered)
        _confirm_mentions(events, edits)
        _name_folders(events, edits)
    _apply_skill_credits(actors, edits)
    return _apply_edits(sources, edits)


def _needs_correlation(event: SessionEvent) -> bool:
    return isinstance(event, FeedProgress | SkillMention) or (isinstance(event, Activation) and not event.name)


def drop_unconfirmed_mentions(events: list[SessionEvent]) -> list[SessionEvent]:
    """Drop the mentions that no use of a skill confirms.

    Each is the digest of one of the user's own words, which could be guessed.
    """
    used = {hash_text(event.folder.rpartition("/")[2]) for event in events if isinstance(event, SkillFileUse)}
    return [event for event in events if not isinstance(event, SkillMention) or event.digest in used]


def _apply_edits(sources: Sequence[SourceActorEvents], edits: _EventEdits) -> list[SourceActorEvents]:
    def events(source_events: SourceActorEvents) -> list[SessionEvent]:
        return [new for old in source_events.track.events for new in edits.get(id(old), (old,))]

    return [
        source_events._replace(track=replace(source_events.track, events=events(source_events)))
        for source_events in sources
    ]


def _zero_earlier_totals(sources: Sequence[SourceActorEvents]) -> _EventEdits:
    totals = [
        e for source_events in sources for e in source_events.track.events if isinstance(e, Usage) and e.running_total
    ]
    totals.sort(key=lambda usage: -usage.output)
    return {id(usage): [replace(usage, input=0, cache_read=0, cache_write=0, output=0)] for usage in totals[1:]}


def _get_pending_call_id(event: SessionEvent) -> str | None:
    if isinstance(event, Activation):
        return event.call if event.status == "unfinished" else None
    if (
        isinstance(event, SkillFileUse | McpCall | SubagentCall)
        and event.end_line is None
        and event.status in ("unfinished", "failed")
    ):
        return event.call
    return None


def _mark_turns(events: list[SessionEvent], edits: _EventEdits) -> None:
    """Replace progress events with turn ends. A reply ends the turn unless its request also led to a tool call."""
    calls: set[str] = set()
    calling = False
    for event in events:
        if not isinstance(event, FeedProgress):
            continue
        edits[id(event)] = marks = []
        if event.kind == "request":
            calling = False
            marks.append(TurnEnd(event.line, event.time, "open"))
        elif event.kind == "reply" and not calling:
            marks.append(TurnEnd(event.line, event.time, "completed"))
        elif event.kind == "call" and event.key not in calls:
            calls.add(event.key)
            marks.append(TurnEnd(event.line, event.time, "open", 1))
        calling = calling or event.kind in ("call", "result")


def _confirm_mentions(events: list[SessionEvent], edits: _EventEdits) -> None:
    """Turn a name in the prompt into an activation if that skill's files were used in the turn, or else drop it."""
    mentions: dict[str, SkillMention] = {}
    for event in events:
        if isinstance(event, Prompt):
            mentions = {}
        elif isinstance(event, SkillMention):
            mentions[event.digest], edits[id(event)] = event, []
        elif mentions and isinstance(event, SkillFileUse):
            name = event.folder.rpartition("/")[2]
            mention = mentions.pop(hash_text(name), None)
            if mention:
                edits[id(mention)] = [Activation(mention.line, mention.time, name, "user", "unfinished", certain=False)]


def _split_by_request(events: list[SessionEvent]) -> Iterator[list[SessionEvent]]:
    """Yield the events from each request to the model up to the next."""
    start = 0
    for end, event in enumerate(events):
        if isinstance(event, FeedProgress) and event.kind == "request":
            yield events[start:end]
            start = end
    yield events[start:]


def _name_folders(events: list[SessionEvent], edits: _EventEdits) -> None:
    """Apply the agent's notes that a call reached a skill.

    A note gives the skill's name to the call's folder, or becomes an activation if the folder is unknown.
    """
    names: dict[str, str] = {}
    for own in _split_by_request(events):
        notes = [event for event in own if isinstance(event, FeedProgress) and event.kind == "skill" and event.skill]
        if not notes:
            continue
        folders = {event.folder: event.folder.rpartition("/")[2] for event in own if isinstance(event, SkillFileUse)}
        unplaced = [note for note in notes if note.skill not in folders.values()]
        unnamed = [folder for folder, name in folders.items() if all(name != note.skill for note in notes)]
        if len(unplaced) == len(unnamed) == 1:
            names[unnamed[0]] = unplaced[0].skill
        elif not unnamed:
            edits.update((id(n), [Activation(n.line, n.time, n.skill, "model", "unfinished")]) for n in unplaced)
    for event in events:
        if isinstance(event, SkillFileUse) and event.folder in names and id(event) not in edits:
            edits[id(event)] = [replace(event, folder=names[event.folder])]


def _apply_skill_credits(actors: dict[str, list[SessionEvent]], edits: _EventEdits) -> None:
    """Complete each activation from the request after it, which gives the withheld skill name and shows in which actor
    the skill runs.

    A request names only the skill that loaded last, so of two that load together only that one is found.
    """
    timeline = [(event, name) for name, events in actors.items() for event in events]
    waiting: dict[str, Activation] = {}
    started = {MAIN_ACTOR}
    for event, actor in sorted(timeline, key=lambda entry: entry[0].time or 0):
        if isinstance(event, Activation) and event.status == "ok":
            waiting[actor] = event
            if not event.name:
                edits[id(event)] = []
        elif isinstance(event, FeedProgress) and event.kind == "call":
            # The subagent that a tool call starts may be credited to the caller's skill, without running it.
            if actor == MAIN_ACTOR and MAIN_ACTOR in waiting and waiting[MAIN_ACTOR].name:
                del waiting[MAIN_ACTOR]
        elif isinstance(event, FeedProgress) and event.kind == "request":
            forked = actor not in started and bool(event.skill)
            started.add(actor)
            asked = waiting.pop(MAIN_ACTOR if forked else actor, None)
            if asked and event.skill and asked.name in ("", event.skill):
                edits[id(asked)] = [replace(asked, name=event.skill, delegated=forked)]
                if forked:
                    edits[id(event)].append(Loaded(event.line, event.time, event.skill, None, None, None))
