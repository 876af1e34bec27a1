"""What the add-ons without runs did in a session, and which listings it was shown."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from heeded.chain.actors import ActorLog, Fact
from heeded.evidence.events import HookRun, Instructions, Offer, ServerFailure
from heeded.evidence.records import Activity, Listing
from heeded.evidence.vocabulary import MAIN, OWN_HOOK, AddonKind

_Key = tuple[AddonKind, str, str | None, str | None]


def listings_of(actors: Sequence[ActorLog]) -> list[Listing]:
    """A listing is noted again only when it returns after another of its kind."""
    listings: list[Listing] = []
    seen: set[str] = set()
    for actor in actors:
        latest: dict[AddonKind, str] = {}
        for fact in actor.facts:
            offer = fact.event
            if type(offer) is not Offer or (offer.kind != "skill" and not offer.entries):
                continue
            main = actor.name == MAIN
            if offer.digest not in seen or (main and offer.replaces and latest.get(offer.kind) != offer.digest):
                listings.append(Listing(offer.kind, offer.digest, max(1, fact.turn.number), fact.at(), main))
            seen.add(offer.digest)
            latest[offer.kind] = offer.digest
    return listings


def activity_of(actors: Sequence[ActorLog]) -> list[Activity]:
    found: dict[_Key, Activity] = {}
    turns: defaultdict[_Key, set[int]] = defaultdict(set)
    for actor in actors:
        for fact in actor.facts:
            key = _key(fact)
            if key is None:
                continue
            if key not in found:
                found[key] = Activity(*key, fact.at())
            _tally(found[key], fact)
            if actor.name == MAIN:
                first = max(1, fact.turn.number)
                # An instruction file stays in the context once it is there.
                turns[key].update(range(first, len(actor.turns)) if key[0] == "instructions" else (first,))
    for key, activity in found.items():
        activity.turns = len(turns[key])
    return list(found.values())


def _key(fact: Fact[Any]) -> _Key | None:
    event = fact.event
    if type(event) is Instructions:
        return "instructions", event.path.replace("\\", "/").rpartition("/")[2], event.version, event.path
    if type(event) is HookRun and fact.own and event.name != OWN_HOOK:
        return "hook", event.name, event.version, event.moment
    if type(event) is ServerFailure and fact.own:
        return "mcp", event.server, None, None
    return None


def _tally(activity: Activity, fact: Fact[Any]) -> None:
    event = fact.event
    activity.count += fact.own
    if type(event) is Instructions:
        activity.chars = event.chars
    elif type(event) is ServerFailure:
        activity.failed, activity.failure = 1, fact.at()
    else:
        activity.chars += event.chars
        activity.cancelled += event.status == "cancelled"
        if event.status == "failed":
            activity.failed += 1
            activity.exit_code, activity.failure = event.exit_code, fact.at()
