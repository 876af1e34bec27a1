"""Keeping the current turn up to date from a feed that reports one call, or one turn, several times."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile

from heeded.evidence.events import Activation, Event, McpCall, Prompt, Track, TurnEnd, Use
from heeded.evidence.vocabulary import Ending


def this_turn(track: Track) -> Iterator[Event]:
    """The events since the last prompt, newest first."""
    return takewhile(lambda event: not isinstance(event, Prompt), reversed(track.events))


def turn_end(track: Track) -> TurnEnd | None:
    return next((event for event in this_turn(track) if isinstance(event, TurnEnd)), None)


def set_ending(track: Track, line: int, time: float | None, ending: Ending, tool_calls: int = 0) -> None:
    """How the turn ended, should nothing follow. `tool_calls` add to those counted so far."""
    if end := turn_end(track):
        end.line, end.time, end.ending = line, time, ending
        end.tool_calls += tool_calls
    else:
        track.events.append(TurnEnd(line, time, ending, tool_calls))


def tries_of(track: Track, call: str) -> list[Activation | Use | McpCall]:
    return [e for e in this_turn(track) if isinstance(e, Activation | Use | McpCall) and e.call == call]


@contextmanager
def superseding(track: Track, call: str) -> Iterator[None]:
    """What the block appends for `call` replaces what stood as unfinished.

    The old events go last, as attribution finds unseen events by counting those that it has seen.
    """
    stale = [event for event in tries_of(track, call) if event.status == "unfinished"]
    yield
    for event in stale:
        index = next(index for index in reversed(range(len(track.events))) if track.events[index] is event)
        del track.events[index]
