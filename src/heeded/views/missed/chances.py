"""The turns of one session in which a skill was loaded, and those in which it could have been."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from heeded.chain.actors import ActorLog
from heeded.chain.sessions import in_order
from heeded.evidence.events import Activation, Entry, Loaded, Offer, Use
from heeded.evidence.records import Locator, Run, Session
from heeded.evidence.vocabulary import MAIN, Delivery
from heeded.store.database import Store
from heeded.store.sessions import tracks_of


class Chance(NamedTuple):
    """A turn in which the skill was offered, was not in the context, and was not asked for."""

    session: Session
    turn: int
    request: Locator
    delivery: Delivery
    typed_next: Run | None


def chances(
    store: Store, session: Session, skill: str, runs: Sequence[Run], entry_in: Callable[[str], Entry | None]
) -> Iterator[Chance]:
    """`runs` are the skill's in this session. `entry_in` finds the skill in a listing."""
    actor = _main_actor(store, session)
    # What was loaded before this source began, or in the history that a fork copied, may still be in the context.
    if actor is None or actor.continued or any(_touches(fact.event, skill) for fact in actor.facts if not fact.own):
        return
    first = min(runs, key=lambda run: run.turn, default=None)
    offers = [(fact.turn.number, fact.event) for fact in reversed(actor.facts) if isinstance(fact.event, Offer)]
    entry = None
    for turn in actor.turns[1 : first.turn if first else None]:
        while offers and offers[-1][0] <= turn.number:
            if (offer := offers.pop()[1]).kind == "skill":
                entry = entry_in(offer.digest) or (None if offer.replaces else entry)
        undecided = turn.ending == "provider_error" or (turn.ending == "open" and turn is actor.turns[-1])
        if entry and turn.request and not undecided:
            typed = first if first and first.turn == turn.number + 1 and first.trigger == "user" else None
            yield Chance(session, turn.number, turn.request, entry.delivery, typed)


def _main_actor(store: Store, session: Session) -> ActorLog | None:
    strands = [each.strand() for each in tracks_of(store, session.agent, session.id) if each.actor == MAIN]
    local = sorted((s for s in strands if s.track.channel == "transcript" and not s.track.host), key=in_order)
    return ActorLog(MAIN, local) if local else None


def _touches(event: object, skill: str) -> bool:
    names = [event.name] if isinstance(event, Activation | Loaded) else []
    names += [event.folder] if isinstance(event, Use | Loaded) else []
    return any(name.rpartition("/")[2].rpartition(":")[2] == skill.rpartition(":")[2] for name in names if name)
