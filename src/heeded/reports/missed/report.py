"""The record of `heeded missed`, and its turns as trigger cases. Start at `find_missed_turns`."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from hashlib import sha256
from pathlib import Path

from msgspec import Struct

from heeded.addons.inventory import inventory_for_history
from heeded.agents.environment import UserEnvironment
from heeded.model.records import Finding, Locator
from heeded.model.vocabulary import EvidenceGrade, ListingDelivery
from heeded.reports.missed.sorting import LONGEST_PROMPT, JudgedTurn, SortedTurns, sort_candidate_turns
from heeded.reports.tally import AddonTally, HistoryTally, count_offered_sessions, find_addons_by_name, tally_history
from heeded.reports.wording import SHORT_ID, format_addon_command, format_why_command
from heeded.store.database import HistoryStore
from heeded.store.queries import HistoryFilters
from heeded.util.errors import HeededError
from heeded.util.redaction import redact
from heeded.util.text import pluralize


class MissedTurn(Struct, frozen=True, kw_only=True):
    id: str
    agent: str
    session: str
    turn: int
    time: datetime | None
    grade: EvidenceGrade = "inferred"
    delivery: ListingDelivery | None
    """Null if the transcript records no catalog."""
    prompt: str | None
    """The redacted request. Null if the source is gone."""
    cut: bool
    reasons: list[Finding]
    """A `run` is the one that was typed a turn later, or the one with a similar request."""
    evidence: Locator


class MissedReport(Struct, kw_only=True):
    skill: str
    offered: int
    """The number of sessions in which the skill was offered."""
    turns: int
    """The number of turns in which it was offered, and not loaded in that turn or earlier."""
    assumed: int
    """How many of those turns record no catalog, so that the offer is assumed from the disk."""
    unread: int
    """How many of those turns have a request that is no longer in its source."""
    compared_with: int
    """The number of requests that did load it."""
    is_judged: bool
    """Whether there were requests to judge, and more than a name to judge them by."""
    misses: list[MissedTurn]
    notes: list[str]
    saved: int | None = None


def find_missed_turns(
    store: HistoryStore,
    environment: UserEnvironment,
    filters: HistoryFilters,
    name: str,
    tallies: HistoryTally | None = None,
) -> MissedReport:
    """Find the skill's likely misses.

    The filters limit the turns that are judged, but not the requests that loaded it.
    """
    tallies = tallies or tally_history(store, filters, inventory_for_history(environment))
    skill = _find_skill(tallies, filters, name)
    found = sort_candidate_turns(store, environment, tallies, filters, skill.id)
    misses = [_build_missed_turn(each, environment.home) for each in found.missed]
    misses.sort(key=_rank_miss)
    return MissedReport(
        skill=skill.name,
        offered=count_offered_sessions(skill.offers),
        turns=found.turns,
        assumed=found.assumed,
        unread=found.unread,
        compared_with=found.compared_with,
        is_judged=found.turns > found.unread and bool(found.is_described or found.compared_with),
        misses=misses,
        notes=list(_iter_notes(skill, found)),
    )


def convert_to_trigger_cases(misses: Sequence[MissedTurn], picks: Sequence[str]) -> list[dict[str, str]]:
    """Convert misses to trigger cases. `picks` holds ids, or `all` for every miss whose full request is available."""
    whole = {miss.id: miss for miss in misses if miss.prompt and not miss.cut}
    for pick in picks:
        if pick != "all" and pick not in whole:
            listed = any(miss.id == pick for miss in misses)
            problem = f"The request of {pick} is gone or too long" if listed else f"No listed turn has the id {pick!r}"
            raise HeededError(f"{problem}. Pick among the other ids of the list, or all.")
    return [
        {"id": f"missed-{miss.id}", "prompt": miss.prompt or "", "expect": "should", "note": _describe_origin(miss)}
        for miss in whole.values()
        if "all" in picks or miss.id in picks
    ]


def _describe_origin(miss: MissedTurn) -> str:
    return f"Inferred from {miss.agent} history: {', '.join(reason.code for reason in miss.reasons)}."


def _find_skill(tallies: HistoryTally, filters: HistoryFilters, name: str) -> AddonTally:
    found = find_addons_by_name(list(tallies.addons.values()), name, filters)
    skill = next((addon for addon in found if addon.kind == "skill"), None)
    if skill:
        return skill
    raise HeededError(
        f"{found[0].name} is not a skill, and only skills are checked. Try: {format_why_command(found[0].name)}"
    )


def _rank_miss(miss: MissedTurn) -> tuple[int, bool, float]:
    """Return a key that sorts the turns with the most and the surest reasons first, and then the newest."""
    return -len(miss.reasons), miss.reasons[0].code != "typed_next", -(miss.time.timestamp() if miss.time else 0)


def _build_missed_turn(judged: JudgedTurn, home: Path) -> MissedTurn:
    candidate, text, reasons = judged
    session, prompt = candidate.session, text and redact(text)
    if prompt and home.name:
        prompt = re.sub(rf"(?<![\w/]){re.escape(str(home))}(?![\w-])", "~", prompt)
    return MissedTurn(
        id=sha256(f"{session.agent} {session.id} {candidate.turn}".encode()).hexdigest()[:SHORT_ID],
        agent=session.agent,
        session=session.id,
        turn=candidate.turn,
        time=candidate.request.time,
        delivery=candidate.delivery,
        prompt=prompt and prompt[:LONGEST_PROMPT],
        cut=max(len(text or ""), len(prompt or "")) > LONGEST_PROMPT,
        reasons=reasons,
        evidence=candidate.request,
    )


def _iter_notes(skill: AddonTally, found: SortedTurns) -> Iterator[str]:
    if found.assumed:
        turns = pluralize(found.assumed, "turn")
        yield f"No catalog is on record for {turns}, so the skill is assumed to have been installed as it is now."
    if not (skill.offers or found.assumed):
        step = format_why_command(skill.name)
        yield f"No session shows that it was offered, so no turn can be judged. Next: {step}"
    elif not (found.is_described or found.compared_with):
        measure = format_addon_command("triggers", skill.name)
        yield f"Only its name is at hand: no description, and no request that loaded it. Measure it: {measure}"
    if found.unread:
        yield f"The request cannot be read for {pluralize(found.unread, 'turn')}, whose resemblance is unknown."
