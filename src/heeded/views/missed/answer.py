"""Turns in which a skill was offered, and probably should have loaded."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache
from hashlib import sha256
from math import inf
from pathlib import Path
from typing import Literal

from msgspec import Struct

from heeded.agents.environment import Environment
from heeded.catalog.skills import installed_skills
from heeded.evidence.counting import counted
from heeded.evidence.errors import HeededError
from heeded.evidence.events import Entry
from heeded.evidence.records import Locator, Run
from heeded.evidence.redaction import redact
from heeded.evidence.vocabulary import Delivery, Grade
from heeded.store import queries
from heeded.store.database import Store
from heeded.store.queries import Filters
from heeded.views.addons.naming import addons_named
from heeded.views.missed.chances import Chance, chances
from heeded.views.missed.resemblance import Likeness, Resemblance, has_substance
from heeded.views.quotes import unredacted_words
from heeded.views.tally import Tallies, Tally, tally
from heeded.views.wording import SHORT_ID, skill_command, why_command

LONGEST_PROMPT = 4000

_MARGIN = 4000
_COMMAND = re.compile(r"[/$][A-Za-z][\w:.-]*(?:\s+|\Z)")


class Reason(Struct, frozen=True):
    """`run` is the one that was typed a turn later, or the one whose request is alike."""

    code: Literal["typed_next", "resembles"]
    message: str
    run: str
    similarity: float | None = None


class Miss(Struct, frozen=True, kw_only=True):
    id: str
    agent: str
    session: str
    turn: int
    time: datetime | None
    grade: Grade = "inferred"
    delivery: Delivery
    prompt: str | None
    """Redacted. Null where the source is gone."""
    cut: bool
    reasons: list[Reason]
    evidence: Locator


class Missed(Struct, kw_only=True):
    skill: str
    offered: int
    """Sessions."""
    turns: int
    """Those in which it was offered, and not loaded before or then."""
    unread: int
    """Those of them whose request is no longer in its source."""
    compared_with: int
    """The requests that did load it."""
    misses: list[Miss]
    notes: list[str]
    saved: int | None = None


def missed(
    store: Store, environment: Environment, filters: Filters, name: str, tallies: Tallies | None = None
) -> Missed:
    """The filters narrow the turns that are judged. The requests that loaded it come from the whole history."""
    skill = _skill(tallies or tally(store, filters, installed_skills(environment)), filters, name)
    runs = [run for run in queries.runs(store, Filters(addon=skill.name)) if (run.kind, run.addon) == _key(skill)]
    found = [each for each in _chances(store, skill, runs) if _in_period(each.request.time, filters)]
    loads = [(run, request) for run in runs if run.loaded and run.trigger and (request := _request(run))]
    words = _words(store, [request for _, request in loads] + [each.request for each in found if loads])
    known = [(run, text) for run, at in loads if has_substance(text := _bare(redact(words.get(at, "")), skill.name))]
    unread = sum(each.request not in words for each in found if loads)
    asked = [each for each in found if each.request not in words or _is_request(words[each.request])]
    alike = Resemblance([text for _, text in known], [redact(words.get(each.request, "")) for each in asked])
    misses = []
    for index, chance in enumerate(asked):
        if reasons := _reasons(chance, alike.closest(index), known):
            misses.append(_miss(chance, words.get(chance.request), reasons, environment.home))
    misses.sort(key=lambda miss: (-len(miss.reasons), miss.reasons[0].code != "typed_next", -_seconds(miss.time)))
    offered = sum(len(each.sessions) for each in skill.offers)
    answer = Missed(
        skill=skill.name,
        offered=offered,
        turns=len(found),
        unread=unread,
        compared_with=len(known),
        misses=misses,
        notes=[],
    )
    answer.notes += _notes(answer)
    return answer


def as_cases(misses: Sequence[Miss], picks: Sequence[str]) -> list[dict[str, str]]:
    """`picks` are ids, or `all` for every miss whose whole request is at hand."""
    whole = {miss.id: miss for miss in misses if miss.prompt and not miss.cut}
    for pick in picks:
        if pick != "all" and pick not in whole:
            listed = any(miss.id == pick for miss in misses)
            problem = f"The request of {pick} is gone or too long" if listed else f"No listed turn has the id {pick!r}"
            raise HeededError(f"{problem}. Pick among the other ids of the list, or all.")
    return [
        {"id": f"missed-{miss.id}", "prompt": miss.prompt or "", "expect": "should", "note": _origin(miss)}
        for miss in whole.values()
        if "all" in picks or miss.id in picks
    ]


def _origin(miss: Miss) -> str:
    return f"Inferred from {miss.agent} history: {', '.join(reason.code for reason in miss.reasons)}."


def _key(addon: Tally) -> tuple[str, str]:
    return addon.kind, addon.name


def _skill(tallies: Tallies, filters: Filters, name: str) -> Tally:
    found = addons_named(list(tallies.addons.values()), name, filters)
    if skill := next((addon for addon in found if addon.kind == "skill"), None):
        return skill
    raise HeededError(f"{found[0].name} is no skill, and only skills are looked for. Try: {why_command(found[0].name)}")


def _chances(store: Store, skill: Tally, runs: Sequence[Run]) -> Iterable[Chance]:
    @cache
    def entry_in(digest: str) -> Entry | None:
        return next((entry for entry in queries.entries(store, digest) if entry.name == skill.name), None)

    by_session = defaultdict(list)
    for run in runs:
        by_session[run.agent, run.session].append(run)
    for offered in skill.offers:
        for session in offered.sessions:
            yield from chances(store, session, skill.name, by_session[session.agent, session.id], entry_in)


def _request(run: Run) -> Locator | None:
    return run.stage("request").evidence


def _seconds(time: datetime | None) -> float:
    return time.timestamp() if time else 0


def _in_period(time: datetime | None, filters: Filters) -> bool:
    return time is None or (filters.since or 0) <= time.timestamp() < (filters.until or inf)


def _words(store: Store, requests: Sequence[Locator]) -> dict[Locator, str]:
    by_source: defaultdict[str, list[Locator]] = defaultdict(list)
    for request in requests:
        by_source[request.source].append(request)
    words: dict[Locator, str] = {}
    for source, own in by_source.items():
        read = unredacted_words(store, source, {request.line for request in own})
        words |= {at: read[at.line][: LONGEST_PROMPT + _MARGIN] for at in own if read.get(at.line)}
    return words


def _bare(request: str, skill: str) -> str:
    """Without the command that typed the skill."""
    return re.sub(rf"(?<!\S)[/$](?:[\w-]+:)?{re.escape(skill.rpartition(':')[2])}(?![\w-])", "", request)


def _is_request(text: str) -> bool:
    """Another command is the user's own choice, and small talk asks for nothing."""
    return not _COMMAND.match(text) and has_substance(text)


def _reasons(chance: Chance, likeness: Likeness | None, known: Sequence[tuple[Run, str]]) -> list[Reason]:
    reasons = [Reason("typed_next", "you typed it a turn later", chance.typed_next.id)] if chance.typed_next else []
    if likeness:
        run, shared = known[likeness.known][0], ", ".join(likeness.words)
        message = f"it resembles the request that loaded it in run {run.id[:SHORT_ID]} ({shared})"
        reasons.append(Reason("resembles", message, run.id, likeness.similarity))
    return reasons


def _miss(chance: Chance, text: str | None, reasons: list[Reason], home: Path) -> Miss:
    session, prompt = chance.session, text and redact(text)
    if prompt and home.name:
        prompt = re.sub(rf"(?<![\w/]){re.escape(str(home))}(?![\w-])", "~", prompt)
    return Miss(
        id=sha256(f"{session.agent} {session.id} {chance.turn}".encode()).hexdigest()[:SHORT_ID],
        agent=session.agent,
        session=session.id,
        turn=chance.turn,
        time=chance.request.time,
        delivery=chance.delivery,
        prompt=prompt and prompt[:LONGEST_PROMPT],
        cut=max(len(text or ""), len(prompt or "")) > LONGEST_PROMPT,
        reasons=reasons,
        evidence=chance.request,
    )


def _notes(answer: Missed) -> Iterable[str]:
    if not answer.offered:
        yield f"No session shows that it was offered, so no turn can be judged. Next: {why_command(answer.skill)}"
    elif not answer.compared_with:
        measure = skill_command("triggers", answer.skill)
        yield f"No request that loaded it is at hand, so resemblance is unknown. Measure it: {measure}"
    if answer.unread:
        yield f"The request cannot be read for {counted(answer.unread, 'turn')}, whose resemblance is unknown."
