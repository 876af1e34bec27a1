"""A run's turn as each actor spent it, from the session's stored events."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection

from msgspec import Struct

from heeded.chain.actors import Strand, in_sequence
from heeded.chain.loose_ends import tied
from heeded.chain.sessions import in_order
from heeded.evidence.events import Event, Prompt, Usage
from heeded.evidence.records import Run, Tokens
from heeded.evidence.vocabulary import MAIN
from heeded.store.database import Store
from heeded.store.sessions import tracks_of


class TurnWork(Struct):
    """`placed` is false when some of the session's work cannot be given to a turn."""

    events: dict[str, list[Event]]
    owners: dict[tuple[str, int], str]
    """The actor behind each of the places that were asked for."""
    housekeeping: set[str]
    placed: bool


def turn_work(store: Store, run: Run, places: Collection[tuple[str, int]]) -> TurnWork:
    actors = _strands(store, run)
    work = TurnWork({}, {}, {name for name, own in actors.items() if own[0].track.housekeeping}, MAIN in actors)
    starts: list[float] = []
    for name, strands in actors.items():
        turn = 0
        if name != MAIN:
            turn = bisect_right(starts, strands[0].track.started or 0)
            work.placed &= bool(strands[0].track.started)
        for source, event, own in in_sequence(strands):
            if (source, event.line) in places:
                work.owners.setdefault((source, event.line), name)
            if own and isinstance(event, Prompt):
                if name == MAIN:
                    starts.append(event.time or 0)
                # A subagent's turn belongs to the main actor's turn in which it began.
                turn = len(starts) if name == MAIN else bisect_right(starts, event.time or 0)
            if own and turn == run.turn:
                work.events.setdefault(name, []).append(event)
            if isinstance(event, Usage) and event.running_total and len(starts) > 1:
                work.placed = False
    work.placed &= len(actors) == 1 or all(starts)
    return work


def tokens_of(events: list[Event]) -> Tokens | None:
    counts = [(e.input, e.cache_read, e.cache_write, e.output) for e in events if isinstance(e, Usage)]
    return Tokens(*map(sum, zip(*counts, strict=True))) if counts else None


def _strands(store: Store, run: Run) -> dict[str, list[Strand]]:
    """By actor, the main one first, from the kind of source that leads the run's account."""
    channel = run.accounts[0].channel if run.accounts else "transcript"
    stored = (each.strand() for each in tracks_of(store, run.agent, run.session))
    strands = [each for each in stored if each.track.channel == channel]
    strands = sorted([each for each in strands if not each.track.host] or strands, key=in_order)
    actors = defaultdict(list)
    for strand in tied(strands) if strands else ():
        actors[strand.track.actor].append(strand)
    return actors
