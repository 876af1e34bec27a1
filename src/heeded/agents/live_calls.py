"""Tool calls in a feed, where the start and the result come apart and the call's content cannot be kept between."""

from collections.abc import Iterator
from itertools import islice

from heeded.agents.reading import Reading
from heeded.evidence.calls import Call, Result
from heeded.evidence.events import Activation, Event, McpCall, Progress, Prompt, Track

Work = Call | Activation | McpCall

_MOST_RECENT = 2000


def begin(reading: Reading, track: Track, work: Work | None) -> None:
    """The work stands as unfinished. The chain drops this account of it once a `result` is marked."""
    if isinstance(work, Activation | McpCall):
        track.events.append(work)
    elif work:
        reading.on_call(track, work, Result("unfinished"))


def settle(reading: Reading, track: Track, work: Work | None, result: Result) -> None:
    if isinstance(work, Activation | McpCall):
        work.status = result.status
        if isinstance(work, McpCall):
            work.end_line = result.line
        track.events.append(work)
    elif work:
        reading.on_call(track, work, result)


def recent(track: Track) -> Iterator[Event]:
    """The events among which a call's start is looked for, newest first."""
    return islice(reversed(track.events), _MOST_RECENT)


def last_mark(track: Track, call: str) -> Progress | None:
    """The call's start, or its result if that has come."""
    return next((event for event in recent(track) if isinstance(event, Progress) and event.key == call), None)


def begin_turn(track: Track, line: int, time: float | None, key: str) -> None:
    """Several events may tell of one prompt."""
    track.has_messages = True
    latest = next((event for event in reversed(track.events) if isinstance(event, Prompt)), None)
    if latest is None or latest.key != key:
        track.events.append(Prompt(line, time, key))
