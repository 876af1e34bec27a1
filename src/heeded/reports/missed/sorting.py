"""Sort an add-on's candidate turns into probable misses and clearly unrelated requests.

Nearly all turns are no miss, so a sign has to be strong, and a doubtful turn goes into neither group.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from math import inf
from typing import NamedTuple

from heeded.agents.environment import UserEnvironment
from heeded.model.addon import AddonId
from heeded.model.records import Finding, Locator, Run
from heeded.reports.finding_table import build_finding
from heeded.reports.missed.candidates import CandidateTurn, iter_candidate_turns, list_unrecorded_sessions
from heeded.reports.missed.subjects import RequestMatcher, SubjectMatcher, extract_asked_terms
from heeded.reports.quotes import read_unredacted_texts
from heeded.reports.tally import AddonTally, HistoryTally
from heeded.store import queries
from heeded.store.database import HistoryStore
from heeded.store.queries import HistoryFilters
from heeded.util.redaction import redact

LONGEST_PROMPT = 4000

_REDACTION_MARGIN = 4000
_HABIT = 2
"""A skill that was typed this often after a finished turn on another subject is a step of the user's routine."""
_MAX_WORDS_SHOWN = 4
_COMMAND = re.compile(r"[/$][A-Za-z][\w:.-]*(?:\s+|\Z)")


class JudgedTurn(NamedTuple):
    turn: CandidateTurn
    text: str | None
    """The request, unredacted, and cut if it is very long. None if its source is gone."""
    reasons: list[Finding]


class SortedTurns(NamedTuple):
    missed: list[JudgedTurn]
    unrelated: list[JudgedTurn]
    doubtful: list[JudgedTurn]
    """All other candidate turns, including small talk and typed commands."""
    turns: int
    unread: int
    assumed: int
    """The number of candidate turns whose transcript records no catalog."""
    compared_with: int
    """The number of requests that the add-on was used for."""
    is_described: bool


def sort_candidate_turns(
    store: HistoryStore,
    environment: UserEnvironment,
    tallies: HistoryTally,
    filters: HistoryFilters,
    addon: AddonId,
    descriptions: Sequence[str] = (),
) -> SortedTurns:
    """Sort the turns in which a skill, subagent or server was on offer and was not used.

    `descriptions` count beside the add-on's own, such as a rewrite under test. The filters limit the turns that are
    judged, but not the requests that it was used for.
    """
    tally = tallies.addons.get(addon) or AddonTally(addon)
    runs = _list_runs(store, tally)
    candidates = iter_candidate_turns(store, tally, runs, list_unrecorded_sessions(tallies, tally, environment))
    found = [each for each in candidates if _is_within_period(each.request.time, filters)]
    uses = [(run, at) for run in runs if run.loaded is not False and run.trigger and (at := _locate_request(run))]
    texts = _read_requests(store, [at for _, at in uses] + [each.request for each in found])
    terms = {at: extract_asked_terms(redact(_strip_command(text, addon.name))) for at, text in texts.items()}
    known = [(run, terms[at]) for run, at in uses if terms.get(at)]
    # A typed command is the user's own choice, and small talk takes its meaning from the turn before.
    asked = [
        each
        for each in found
        if each.request not in texts or (terms[each.request] and not _COMMAND.match(texts[each.request]))
    ]
    subject = SubjectMatcher(store, tallies, tally, descriptions)
    alike = RequestMatcher([each for _, each in known], [terms.get(each.request, {}) for each in asked])
    fits = [subject.measure(each.session, terms.get(each.request, {})) for each in asked]
    steps = sum(
        bool(each.typed_next) and not each.is_interrupted and not fit.is_hinted
        for each, fit in zip(asked, fits, strict=True)
    )
    missed, unrelated = [], []
    for index, (turn, fit) in enumerate(zip(asked, fits, strict=True)):
        request, reasons, likeness = terms.get(turn.request, {}), [], alike.find_closest(index, fit)
        # Stopping the agent to type the skill says that it should have loaded, even in other words.
        is_correction = turn.is_interrupted and steps < _HABIT and all(run is not turn.typed_next for run, _ in known)
        if turn.typed_next and (likeness or is_correction or fit.is_hinted):
            reasons.append(_build_reason("typed_next", addon, turn.typed_next))
        if likeness:
            run, words = known[likeness.known][0], _spell(likeness.terms, request)
            reasons.append(_build_reason("resembles", addon, run, similarity=likeness.similarity, words=words))
        elif not reasons and fit.is_clear:
            words = _spell(fit.terms, request)
            reasons.append(build_finding("fits_description", addon.name, [turn.request], words=words))
        if reasons:
            missed.append(JudgedTurn(turn, texts.get(turn.request), reasons))
        elif request and not turn.typed_next and subject.is_unrelated(texts[turn.request]):
            unrelated.append(JudgedTurn(turn, texts[turn.request], []))
    settled = {each.turn.request for each in (*missed, *unrelated)}
    return SortedTurns(
        missed,
        unrelated,
        [JudgedTurn(each, texts.get(each.request), []) for each in found if each.request not in settled],
        turns=len(found),
        unread=sum(each.request not in texts for each in found),
        assumed=sum(each.delivery is None for each in found),
        compared_with=len(known),
        is_described=bool(subject.descriptions),
    )


def _spell(terms: Iterable[str], request: Mapping[str, str]) -> list[str]:
    return list(dict.fromkeys(request[term] for term in terms))[:_MAX_WORDS_SHOWN]


def _build_reason(code: str, addon: AddonId, run: Run, **arguments: object) -> Finding:
    return build_finding(code, addon.name, filter(None, [_locate_request(run)]), None, run=run.id, **arguments)


def _list_runs(store: HistoryStore, addon: AddonTally) -> list[Run]:
    """List the add-on's runs in all of history. In a session with no catalog, a skill's are named after its folder."""
    ids = {run.id for run in addon.runs}
    names = dict.fromkeys((addon.name, *(run.addon for run in addon.runs)))
    runs = (run for name in names for run in queries.iter_runs(store, HistoryFilters(addon=name)))
    return list({run.id: run for run in runs if run.id in ids or AddonId(run.kind, run.addon) == addon.id}.values())


def _locate_request(run: Run) -> Locator | None:
    return run.stage("request").evidence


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


def _strip_command(request: str, skill: str) -> str:
    """Remove the command that invoked the skill from a request."""
    return re.sub(rf"(?<!\S)[/$](?:[\w-]+:)?{re.escape(skill.rpartition(':')[2])}(?![\w-])", "", request)
