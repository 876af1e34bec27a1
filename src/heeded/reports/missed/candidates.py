"""List the turns in which the model could have chosen a skill, a subagent or a server, and did not."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from heeded.agents.environment import UserEnvironment
from heeded.model.addon import AddonCopy
from heeded.model.events import Activation, ListingEntry, ListingOffer, Loaded, SkillFileUse
from heeded.model.records import Locator, Run, Session
from heeded.model.vocabulary import MAIN_ACTOR, AddonKind, ListingDelivery
from heeded.reports.tally import AddonTally, HistoryTally
from heeded.run_analysis.actors import ActorLog
from heeded.run_analysis.builder import rank_source_events
from heeded.run_analysis.skill_folders import is_within
from heeded.store import queries
from heeded.store.database import HistoryStore
from heeded.store.sessions import load_session_events


class CandidateTurn(NamedTuple):
    """A turn in which the add-on was on offer and was not used. A skill was not in the context either."""

    session: Session
    turn: int
    request: Locator
    delivery: ListingDelivery | None
    """None if the transcript records no catalog, so that the offer is assumed from the disk."""
    typed_next: Run | None
    is_interrupted: bool = False


def is_choosable(copy: AddonCopy) -> bool:
    """Return whether an installed add-on is offered to its agent's model from the start of a session."""
    return not (copy.reader.is_withheld() or copy.reader.on_demand)


def list_unrecorded_sessions(tallies: HistoryTally, addon: AddonTally, environment: UserEnvironment) -> list[Session]:
    """List the sessions that record no catalog, and in which the add-on, as it is installed now, would be offered."""
    copies = list(filter(is_choosable, addon.list_copies()))

    def reaches(copy: AddonCopy, session: Session) -> bool:
        if copy.agent != session.agent or copy.addon.scope != "project":
            return copy.agent == session.agent
        # The agent's own folder, such as `.claude`, stands at the top of what the add-on applies to.
        top = copy.path.rpartition("/.")[0] or str(environment.project)
        folder = os.path.dirname(tallies.checkouts.to_main(f"{session.project}/."))
        return any(is_within(folder, each) for each in (top, str(environment.project)))

    return [
        session
        for session in (tallies.sessions if copies else ())
        if all(listing.kind != addon.kind for listing in session.listings)
        and any(reaches(copy, session) for copy in copies)
    ]


def iter_candidate_turns(
    store: HistoryStore, addon: AddonTally, runs: Sequence[Run], unrecorded: Sequence[Session]
) -> Iterator[CandidateTurn]:
    """Yield the candidate turns of the sessions that show an offer, and then of the `unrecorded` ones."""

    @cache
    def find_entry(digest: str) -> ListingEntry | None:
        return next((entry for entry in queries.get_listing_entries(store, digest) if entry.name == addon.name), None)

    by_session = defaultdict(list)
    for run in runs:
        by_session[run.agent, run.session].append(run)
    offered = [session for group in addon.offers for session in group.sessions]
    for sessions, finder in ((offered, find_entry), (unrecorded, None)):
        for session in sessions:
            own = by_session[session.agent, session.id]
            yield from iter_session_candidate_turns(store, session, addon.name, own, finder, addon.kind)


def iter_session_candidate_turns(
    store: HistoryStore,
    session: Session,
    name: str,
    runs: Sequence[Run],
    find_entry: Callable[[str], ListingEntry | None] | None,
    kind: AddonKind = "skill",
) -> Iterator[CandidateTurn]:
    """Yield a session's candidate turns.

    `runs` are the add-on's runs in it. `find_entry` finds the add-on in a listing; without it, the offer is assumed.
    """
    actor = _load_main_actor(store, session)
    if actor is None or (kind == "skill" and _may_hold_skill(actor, name)):
        return
    first, used = min(runs, key=lambda run: run.turn, default=None), {run.turn for run in runs}
    offers = [(fact.turn.number, fact.event) for fact in reversed(actor.facts) if isinstance(fact.event, ListingOffer)]
    entry = None
    # A skill stays in the context once it is loaded. The other kinds are chosen anew in each turn.
    for turn in actor.turns[1 : first.turn if first and kind == "skill" else None]:
        while find_entry and offers and offers[-1][0] <= turn.number:
            offer = offers.pop()[1]
            if offer.kind == kind:
                entry = find_entry(offer.digest) or (None if offer.replaces else entry)
        undecided = turn.ending == "provider_error" or (turn.ending == "open" and turn is actor.turns[-1])
        if (entry or not find_entry) and turn.request and not undecided and turn.number not in used:
            typed = first if first and first.turn == turn.number + 1 and first.trigger == "user" else None
            delivery = entry.delivery if entry else None
            yield CandidateTurn(session, turn.number, turn.request, delivery, typed, turn.ending == "interrupted")


def _load_main_actor(store: HistoryStore, session: Session) -> ActorLog | None:
    sources = [
        each.decode_events()
        for each in load_session_events(store, session.agent, session.id)
        if each.actor == MAIN_ACTOR
    ]
    local = sorted((s for s in sources if s.track.channel == "transcript" and not s.track.host), key=rank_source_events)
    return ActorLog(MAIN_ACTOR, local) if local else None


def _may_hold_skill(actor: ActorLog, skill: str) -> bool:
    """Return whether the skill may have been loaded before this source began, or in the history that a fork copied."""
    return actor.continued or any(_involves_skill(fact.event, skill) for fact in actor.facts if not fact.own)


def _involves_skill(event: object, skill: str) -> bool:
    names = [event.name] if isinstance(event, Activation | Loaded) else []
    names += [event.folder] if isinstance(event, SkillFileUse | Loaded) else []
    return any(name.rpartition("/")[2].rpartition(":")[2] == skill.rpartition(":")[2] for name in names if name)
