"""Find turns in which a skill was offered and probably should have loaded, for `heeded missed`.

Start at `find_missed_turns`. It lists the turns in which the skill could have loaded, and reports those where the user
typed the skill one turn later or where the request resembles one that did load it.
"""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache
from hashlib import sha256
from math import inf
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from heeded.addons.inventory import inventory_for_history
from heeded.agents.environment import UserEnvironment
from heeded.document import Document
from heeded.document.formatting import format_minute
from heeded.model.addon import AddonId
from heeded.model.events import Activation, ListingEntry, ListingOffer, Loaded, SkillFileUse
from heeded.model.records import Finding, Locator, Run, Session
from heeded.model.vocabulary import MAIN_ACTOR, EvidenceGrade, ListingDelivery
from heeded.reports.finding_table import build_finding
from heeded.reports.quotes import read_unredacted_texts
from heeded.reports.tally import AddonTally, HistoryTally, count_offered_sessions, find_addons_by_name, tally_history
from heeded.reports.wording import SHORT_ID, format_addon_command, format_locator, format_why_command, shorten_line
from heeded.run_analysis.actors import ActorLog
from heeded.run_analysis.builder import rank_source_events
from heeded.store import queries
from heeded.store.database import HistoryStore
from heeded.store.queries import HistoryFilters
from heeded.store.sessions import load_session_events
from heeded.util.errors import HeededError
from heeded.util.ranking import CosineRanker, extract_terms
from heeded.util.redaction import REDACTED, redact
from heeded.util.text import pluralize


class CandidateTurn(NamedTuple):
    """A turn in which the skill was offered, was not in the context, and was not asked for."""

    session: Session
    turn: int
    request: Locator
    delivery: ListingDelivery
    typed_next: Run | None


def iter_session_candidate_turns(
    store: HistoryStore,
    session: Session,
    skill: str,
    runs: Sequence[Run],
    find_entry: Callable[[str], ListingEntry | None],
) -> Iterator[CandidateTurn]:
    """Yield a session's candidate turns.

    `runs` are the skill's runs in it, and `find_entry` finds the skill in a listing.
    """
    actor = _load_main_actor(store, session)
    # What was loaded before this source began, or in the history that a fork copied, may still be in the context.
    if (
        actor is None
        or actor.continued
        or any(_involves_skill(fact.event, skill) for fact in actor.facts if not fact.own)
    ):
        return
    first = min(runs, key=lambda run: run.turn, default=None)
    offers = [(fact.turn.number, fact.event) for fact in reversed(actor.facts) if isinstance(fact.event, ListingOffer)]
    entry = None
    for turn in actor.turns[1 : first.turn if first else None]:
        while offers and offers[-1][0] <= turn.number:
            offer = offers.pop()[1]
            if offer.kind == "skill":
                entry = find_entry(offer.digest) or (None if offer.replaces else entry)
        undecided = turn.ending == "provider_error" or (turn.ending == "open" and turn is actor.turns[-1])
        if entry and turn.request and not undecided:
            typed = first if first and first.turn == turn.number + 1 and first.trigger == "user" else None
            yield CandidateTurn(session, turn.number, turn.request, entry.delivery, typed)


def _load_main_actor(store: HistoryStore, session: Session) -> ActorLog | None:
    sources = [
        each.decode_events()
        for each in load_session_events(store, session.agent, session.id)
        if each.actor == MAIN_ACTOR
    ]
    local = sorted((s for s in sources if s.track.channel == "transcript" and not s.track.host), key=rank_source_events)
    return ActorLog(MAIN_ACTOR, local) if local else None


def _involves_skill(event: object, skill: str) -> bool:
    names = [event.name] if isinstance(event, Activation | Loaded) else []
    names += [event.folder] if isinstance(event, SkillFileUse | Loaded) else []
    return any(name.rpartition("/")[2].rpartition(":")[2] == skill.rpartition(":")[2] for name in names if name)


SIMILARITY_THRESHOLD = 0.2

_MIN_SHARED_TERMS = 2
_THRESHOLD_AT_MIN_TERMS = 0.45
"""A higher threshold for two shared words, which short requests often share by chance."""
_MAX_WORDS_SHOWN = 4
_NEIGHBOURS = 50

_SMALL_TALK = """again ahead am
been but continue could did does doing don done fine get go good got great had here hi just keep
know let ll look looks make me more my next no now off ok okay once one our out please proceed re right same see so some
sounds still sure take thank thanks then there thing think too try us ve was we well were will would yeah yes"""
_IGNORED = extract_terms(f"{_SMALL_TALK} {REDACTED}").keys()
_FOLDERS = re.compile(r"(?<!\S)\S*[/\\]")


class SimilarRequest(NamedTuple):
    known: int
    similarity: float
    words: list[str]


class RequestMatcher:
    """Finds the known request that is most similar to another, by the cosine of their weighted words."""

    def __init__(self, known: Sequence[str], others: Sequence[str]) -> None:
        """Index the requests. A word weighs less the more requests contain it. `known` is newest first."""
        self._known = len(known)
        self._ranker = CosineRanker([_extract_request_terms(text) for text in (*known, *others)])
        self._holders: defaultdict[str, list[int]] = defaultdict(list)
        for index, terms in enumerate(self._ranker.texts[: self._known]):
            for term in terms:
                if len(self._holders[term]) < _NEIGHBOURS:
                    self._holders[term].append(index)

    def find_closest(self, other: int) -> SimilarRequest | None:
        terms = self._ranker.texts[self._known + other]
        met = Counter(index for term in terms for index in self._holders.get(term, ()))
        best = None
        for index in sorted(index for index, count in met.items() if count >= _MIN_SHARED_TERMS):
            similarity, shared = self._ranker.compare(self._known + other, index)
            similarity = round(similarity, 2)
            needed = SIMILARITY_THRESHOLD if len(shared) > _MIN_SHARED_TERMS else _THRESHOLD_AT_MIN_TERMS
            if similarity >= needed and (best is None or similarity > best.similarity):
                rarest = self._ranker.sort_rarest_first(shared)[:_MAX_WORDS_SHOWN]
                best = SimilarRequest(index, similarity, [terms[term] for term in rarest])
        return best


def has_substance(request: str) -> bool:
    """Return whether a request has words beyond small talk.

    A "yes, go ahead" takes its meaning from the previous turn.
    """
    return bool(_extract_request_terms(request))


def _extract_request_terms(request: str) -> dict[str, str]:
    """Extract a request's terms. Folder names are dropped, since unrelated requests in one project share them."""
    return {
        term: word for term, word in extract_terms(_FOLDERS.sub("", request[:2000])).items() if term not in _IGNORED
    }


LONGEST_PROMPT = 4000

_REDACTION_MARGIN = 4000
_COMMAND = re.compile(r"[/$][A-Za-z][\w:.-]*(?:\s+|\Z)")


class MissedTurn(Struct, frozen=True, kw_only=True):
    id: str
    agent: str
    session: str
    turn: int
    time: datetime | None
    grade: EvidenceGrade = "inferred"
    delivery: ListingDelivery
    prompt: str | None
    """The redacted request. Null if the source is gone."""
    cut: bool
    reasons: list[Finding]
    """The `run` of each is the one that was typed a turn later, or the one with a similar request."""
    evidence: Locator


class MissedReport(Struct, kw_only=True):
    skill: str
    offered: int
    """The number of sessions in which the skill was offered."""
    turns: int
    """The number of turns in which it was offered, and not loaded in that turn or earlier."""
    unread: int
    """How many of those turns have a request that is no longer in its source."""
    compared_with: int
    """The number of requests that did load it."""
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
    skill = _find_skill(tallies or tally_history(store, filters, inventory_for_history(environment)), filters, name)
    runs = [
        run
        for run in queries.iter_runs(store, HistoryFilters(addon=skill.name))
        if AddonId(run.kind, run.addon) == skill.id
    ]
    found = [
        each for each in _iter_candidate_turns(store, skill, runs) if _is_within_period(each.request.time, filters)
    ]
    loads = [(run, request) for run in runs if run.loaded and run.trigger and (request := _get_request_locator(run))]
    texts = _read_requests(store, [request for _, request in loads] + [each.request for each in found if loads])
    known = [
        (run, text)
        for run, at in loads
        if has_substance(text := _strip_skill_command(redact(texts.get(at, "")), skill.name))
    ]
    unread = sum(each.request not in texts for each in found if loads)
    asked = [each for each in found if each.request not in texts or _is_request(texts[each.request])]
    alike = RequestMatcher([text for _, text in known], [redact(texts.get(each.request, "")) for each in asked])
    misses = []
    for index, candidate in enumerate(asked):
        reasons = _list_miss_reasons(skill.name, candidate, alike.find_closest(index), known)
        if reasons:
            misses.append(_build_missed_turn(candidate, texts.get(candidate.request), reasons, environment.home))
    misses.sort(key=lambda miss: (-len(miss.reasons), miss.reasons[0].code != "typed_next", -_to_timestamp(miss.time)))
    offered = count_offered_sessions(skill.offers)
    answer = MissedReport(
        skill=skill.name,
        offered=offered,
        turns=len(found),
        unread=unread,
        compared_with=len(known),
        misses=misses,
        notes=[],
    )
    answer.notes += _iter_notes(answer)
    return answer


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


def _iter_candidate_turns(store: HistoryStore, skill: AddonTally, runs: Sequence[Run]) -> Iterable[CandidateTurn]:
    @cache
    def find_entry(digest: str) -> ListingEntry | None:
        return next((entry for entry in queries.get_listing_entries(store, digest) if entry.name == skill.name), None)

    by_session = defaultdict(list)
    for run in runs:
        by_session[run.agent, run.session].append(run)
    for offered in skill.offers:
        for session in offered.sessions:
            yield from iter_session_candidate_turns(
                store, session, skill.name, by_session[session.agent, session.id], find_entry
            )


def _get_request_locator(run: Run) -> Locator | None:
    return run.stage("request").evidence


def _to_timestamp(time: datetime | None) -> float:
    return time.timestamp() if time else 0


def _is_within_period(time: datetime | None, filters: HistoryFilters) -> bool:
    return time is None or (filters.since or 0) <= time.timestamp() < (filters.until or inf)


def _read_requests(store: HistoryStore, requests: Sequence[Locator]) -> dict[Locator, str]:
    by_source: defaultdict[str, list[Locator]] = defaultdict(list)
    for request in requests:
        by_source[request.source].append(request)
    texts: dict[Locator, str] = {}
    for source, own in by_source.items():
        read = read_unredacted_texts(store, source, {request.line for request in own})
        texts |= {at: read[at.line][: LONGEST_PROMPT + _REDACTION_MARGIN] for at in own if read.get(at.line)}
    return texts


def _strip_skill_command(request: str, skill: str) -> str:
    """Remove the command that invoked the skill from a request."""
    return re.sub(rf"(?<!\S)[/$](?:[\w-]+:)?{re.escape(skill.rpartition(':')[2])}(?![\w-])", "", request)


def _is_request(text: str) -> bool:
    """Return whether a prompt asks for work.

    A typed command is the user's own choice, and small talk asks for nothing.
    """
    return not _COMMAND.match(text) and has_substance(text)


def _list_miss_reasons(
    skill: str, candidate: CandidateTurn, likeness: SimilarRequest | None, known: Sequence[tuple[Run, str]]
) -> list[Finding]:
    def build_reason(code: str, run: Run, similarity: float | None = None, **arguments: object) -> Finding:
        evidence = filter(None, [_get_request_locator(run)])
        return build_finding(code, skill, evidence, None, run=run.id, similarity=similarity, **arguments)

    reasons = [build_reason("typed_next", candidate.typed_next)] if candidate.typed_next else []
    if likeness:
        reasons.append(build_reason("resembles", known[likeness.known][0], likeness.similarity, words=likeness.words))
    return reasons


def _build_missed_turn(candidate: CandidateTurn, text: str | None, reasons: list[Finding], home: Path) -> MissedTurn:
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


def _iter_notes(answer: MissedReport) -> Iterable[str]:
    if not answer.offered:
        step = format_why_command(answer.skill)
        yield f"No session shows that it was offered, so no turn can be judged. Next: {step}"
    elif not answer.compared_with:
        measure = format_addon_command("triggers", answer.skill)
        yield f"No request that loaded it is at hand, so resemblance is unknown. Measure it: {measure}"
    if answer.unread:
        yield f"The request cannot be read for {pluralize(answer.unread, 'turn')}, whose resemblance is unknown."


_PREVIEW_CHARS = 300
_DELIVERIES: dict[ListingDelivery, str] = {"name_only": "offered by name only", "truncated": "its description was cut"}


def build_missed_document(answer: MissedReport, limit: int, *, whole: bool) -> Document:
    document = Document()
    among = f"in {pluralize(answer.turns, 'turn')} where it was offered and not loaded"
    if answer.misses:
        document.add_line(
            (answer.skill, "strong"),
            f"  probably missed {pluralize(len(answer.misses), 'time')} {among}",
            ("  [inferred]", "muted"),
        )
    elif answer.turns and answer.compared_with:
        document.add_line((answer.skill, "strong"), f"  no sign of a miss {among}")
    else:
        document.add_line(
            (answer.skill, "strong"), f"  misses unknown, {among}" if answer.turns else "  no turn to judge"
        )
    for note in answer.notes:
        document.add_line((note, "muted"), indent=2)
    for miss in answer.misses[: limit or None]:
        _add_miss(document, miss, whole)
    if limit and len(answer.misses) > limit:
        document.add_gap()
        document.add_more_note(len(answer.misses) - limit, "with --limit 0")
    if answer.misses and not whole:
        document.add_gap()
        step = f"heeded missed {shlex.quote(answer.skill)} --save"
        document.add_line(("Keep the real ones as cases: ", "muted"), (step, "command"))
    return document


def _add_miss(document: Document, miss: MissedTurn, whole: bool) -> None:
    document.add_gap()
    delivery = f", {_DELIVERIES[miss.delivery]}" if miss.delivery in _DELIVERIES else ""
    document.add_line((miss.id, "id"), f"  {format_minute(miss.time)}, {miss.agent}{delivery}", indent=2)
    if miss.prompt is None:
        document.add_line(("Its request can no longer be read, so it cannot be saved.", "muted"), indent=4)
    elif whole and not miss.cut:
        for line in miss.prompt.split("\n"):
            document.add_line(("> ", "muted"), line, indent=4, hang=2)
    else:
        note = " (too long to save)" * (whole and miss.cut)
        document.add_line(("> ", "muted"), shorten_line(miss.prompt, _PREVIEW_CHARS), (note, "muted"), indent=4, hang=2)
    document.add_line(f"Why: {'; '.join(reason.message for reason in miss.reasons)}.", indent=4, hang=5)
    document.add_line((format_locator(miss.evidence), "muted"), indent=4)


def build_saving_document(skill: str, saved: int, picked: int, file: Path) -> Document:
    document = Document()
    document.add_gap()
    known = f" It had {picked - saved:,} already." if picked > saved else ""
    document.add_line(f"Saved {pluralize(saved, 'case')} to {file}.{known}" if picked else "Nothing was saved.")
    if saved:
        document.add_line("Read the file before you share it: redaction finds secrets by their shape alone.")
        step = f"heeded triggers {shlex.quote(skill)} --cases {shlex.quote(str(file))}"
        document.add_step(step)
    return document
