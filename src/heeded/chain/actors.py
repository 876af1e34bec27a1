"""One actor's events, from all of its tracks, placed in turns."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct, msgpack
from msgspec.structs import replace

from heeded.chain.copies import is_among
from heeded.evidence.events import Attempt, Event, Prompt, Track, TurnEnd, Usage
from heeded.evidence.records import Locator, Tokens, moment
from heeded.evidence.vocabulary import Ending

E = TypeVar("E", bound=Event, covariant=True)


class Strand(NamedTuple):
    """A track with its source, and the keys that an earlier track owns."""

    source: str
    track: Track
    inherited: frozenset[int] = frozenset()


class Turn(Struct, eq=False):
    """Turn 0 is whatever precedes the first prompt."""

    number: int
    time: float | None = None
    request: Locator | None = None
    ending: Ending = "open"
    end: Locator | None = None
    attempt: str | None = None


class Fact(Struct, Generic[E], eq=False):
    """An event in its place. One that is not the actor's `own` was copied: it is context, and counts elsewhere."""

    event: E
    source: str
    turn: Turn
    own: bool
    position: int

    def at(self, line: int | None = None) -> Locator:
        return Locator(self.source, line or self.event.line, moment(self.event.time))


class ActorLog:
    def __init__(self, name: str, strands: Sequence[Strand]) -> None:
        self.name = name
        self.continued = strands[0].track.continued
        self.channel = strands[0].track.channel
        self.blind = strands[0].track.blind
        self.housekeeping = strands[0].track.housekeeping
        self.turns = [Turn(0, strands[0].track.started)]
        self.facts: list[Fact[Event]] = []
        self.tokens: Tokens | None = None
        self.models: set[str] = set()
        self.tool_calls = 0
        self._take(in_sequence(strands))

    def _take(self, events: Iterable[tuple[str, Event, bool]]) -> None:
        for source, event, own in events:
            turn = self.turns[-1]
            if type(event) is Usage:
                self._count(event, own)
            elif type(event) is Prompt:
                if own:
                    request = Locator(source, event.line, moment(event.time))
                    self.turns.append(Turn(len(self.turns), event.time, request))
            elif type(event) is TurnEnd:
                if own or turn.number == 0:
                    turn.ending, turn.end = event.ending, Locator(source, event.line, moment(event.time))
                self.tool_calls += event.tool_calls if own else 0
            elif type(event) is Attempt:
                turn.attempt = event.digest
            else:
                self.facts.append(Fact(event, source, turn, own, len(self.facts)))

    def _count(self, usage: Usage, own: bool) -> None:
        tokens = self.tokens = self.tokens or Tokens()
        if own:
            tokens.input += usage.input
            tokens.cache_read += usage.cache_read
            tokens.cache_write += usage.cache_write
            tokens.output += usage.output
            if usage.model:
                self.models.add(usage.model)


def in_sequence(strands: Sequence[Strand]) -> Iterable[tuple[str, Event, bool]]:
    """One actor's events from one kind of source, each with its source and whether it is the actor's own."""
    unordered = strands[0].track.channel == "otlp" or strands[0].track.unordered
    return by_time(strands) if unordered else chain(*map(_with_ownership, strands))


def _with_ownership(strand: Strand) -> Iterator[tuple[str, Event, bool]]:
    """Only prompts and responses have keys. Other events go with the keyed one before them, or else the first."""
    events, inherited, copied_until = strand.track.events, strand.inherited, strand.track.copied_until
    first = next((event for event in events if isinstance(event, Prompt | Usage)), None) if inherited else None
    repeated = bool(first and is_among(first.key, inherited))
    for event in events:
        if inherited and isinstance(event, Prompt | Usage):
            repeated = is_among(event.key, inherited)
        yield strand.source, event, not repeated and event.line > copied_until


def by_time(strands: Sequence[Strand]) -> list[tuple[str, Event, bool]]:
    """Exporters send logs and spans apart, in the order in which they ended, and again when in doubt."""
    distinct: dict[bytes, tuple[str, Event, bool]] = {}
    for strand in strands:
        for event in strand.track.events:
            lines = {name: 0 for name in ("line", "end_line") if hasattr(event, name)}
            key = event.key.encode() if isinstance(event, Prompt) else msgpack.encode(replace(event, **lines))
            # A turn that several spans bear witness to began with the earliest.
            if key not in distinct or (event.time or 0) < (distinct[key][1].time or 0):
                distinct[key] = strand.source, event, True
    return sorted(distinct.values(), key=lambda entry: (entry[1].time or 0, not isinstance(entry[1], Prompt)))
