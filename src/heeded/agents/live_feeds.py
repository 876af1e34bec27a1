"""Helpers for readers of live feeds (hooks and telemetry).

A feed may report one call or one turn several times, and reports a call's start separately from its result. The call's
content cannot be stored in between, so these helpers work from the events recorded so far.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice, takewhile

from heeded.agents.reading import SourceReading
from heeded.model.calls import FileOrShellCall, Result
from heeded.model.events import (
    Activation,
    ActorEvents,
    FeedProgress,
    McpCall,
    Prompt,
    SessionEvent,
    SkillFileUse,
    TurnEnd,
)
from heeded.model.vocabulary import TurnEnding


def iter_current_turn(track: ActorEvents) -> Iterator[SessionEvent]:
    """Yield the events since the last prompt, newest first."""
    return takewhile(lambda event: not isinstance(event, Prompt), reversed(track.events))


def find_turn_end(track: ActorEvents) -> TurnEnd | None:
    return next((event for event in iter_current_turn(track) if isinstance(event, TurnEnd)), None)


def set_turn_ending(track: ActorEvents, line: int, time: float | None, ending: TurnEnding, tool_calls: int = 0) -> None:
    """Set how the current turn ends if nothing follows, and add `tool_calls` to its count."""
    end = find_turn_end(track)
    if end:
        end.line, end.time, end.ending = line, time, ending
        end.tool_calls += tool_calls
    else:
        track.events.append(TurnEnd(line, time, ending, tool_calls))


def find_call_events(track: ActorEvents, call: str) -> list[Activation | SkillFileUse | McpCall]:
    """Return the current turn's events for one tool call, newest first."""
    return [
        e for e in iter_current_turn(track) if isinstance(e, Activation | SkillFileUse | McpCall) and e.call == call
    ]


@contextmanager
def replace_unfinished_events(track: ActorEvents, call: str) -> Iterator[None]:
    """Replace the unfinished events of `call` with the events that the `with` block appends.

    The old events are removed only afterwards, because attribution finds new events by counting those that it has
    already seen.
    """
    stale = [event for event in find_call_events(track, call) if event.status == "unfinished"]
    yield
    for event in stale:
        index = next(index for index in reversed(range(len(track.events))) if track.events[index] is event)
        del track.events[index]


RequestedWork = FileOrShellCall | Activation | McpCall

_MAX_RECENT_EVENTS = 2000


def record_call_start(reading: SourceReading, track: ActorEvents, work: RequestedWork | None) -> None:
    """Record a call as unfinished. This record is dropped later if a `result` progress event follows for the call."""
    if isinstance(work, Activation | McpCall):
        track.events.append(work)
    elif work:
        reading.on_call(track, work, Result("unfinished"))


def record_call_result(reading: SourceReading, track: ActorEvents, work: RequestedWork | None, result: Result) -> None:
    """Record a call together with its result."""
    if isinstance(work, Activation | McpCall):
        work.status = result.status
        if isinstance(work, McpCall):
            work.end_line = result.line
        track.events.append(work)
    elif work:
        reading.on_call(track, work, result)


def iter_recent_events(track: ActorEvents) -> Iterator[SessionEvent]:
    """Yield the events that are searched for a call's start, newest first."""
    return islice(reversed(track.events), _MAX_RECENT_EVENTS)


def find_call_progress(track: ActorEvents, call: str) -> FeedProgress | None:
    """Return the call's latest progress event: its result if that has arrived, otherwise its start."""
    return next(
        (event for event in iter_recent_events(track) if isinstance(event, FeedProgress) and event.key == call), None
    )


def begin_turn(track: ActorEvents, line: int, time: float | None, key: str) -> None:
    """Append a prompt unless the latest one has the same key. Several payloads may report the same prompt."""
    track.has_messages = True
    latest = next((event for event in reversed(track.events) if isinstance(event, Prompt)), None)
    if latest is None or latest.key != key:
        track.events.append(Prompt(line, time, key))
