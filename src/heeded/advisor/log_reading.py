"""Reading the advice log: each match, and the candidates that were used beside those that were not."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import accumulate
from typing import Literal

from msgspec import Struct

from heeded.advisor.propensity import WINDOW, propensity
from heeded.store import advice, queries
from heeded.store.advice import USE_WITHIN_SECONDS, Basis, Entry, Origin, Role
from heeded.store.database import Store

Use = Literal["used", "unused", "waiting", "unknown"]
"""`unknown`: the store has no session that could have shown a use."""

CAVEAT = "Descriptive only: whoever asked chose what to use, so a difference here is no effect. Only a study shows one."


class Feedback(Struct, frozen=True):
    time: datetime
    judge: str | None
    basis: Basis | None
    useful: bool
    evidence: str | None
    artifact: str | None


class Offer(Struct, frozen=True):
    addon: str
    role: Role
    use: Use | None
    """None in a tick's match, on which nobody acts."""
    runs: list[str]
    feedback: list[Feedback]


class Match(Struct, frozen=True):
    id: str
    time: datetime
    project: str
    surface: str | None
    origin: Origin
    candidates: list[Offer]


class Group(Struct, frozen=True):
    """Of `candidates`, `judged` had feedback, and for `useful` most of it was favourable."""

    candidates: int
    judged: int
    useful: int


class Comparison(Struct, frozen=True, kw_only=True):
    addon: str
    role: Role
    advised: int
    used: Group
    unused: Group
    waiting: Group
    unknown: Group
    propensity: float
    prior_only: bool


class AdviceLog(Struct, frozen=True):
    days: int
    matches: list[Match]
    """Newest first."""
    comparison: list[Comparison]
    caveat: str = CAVEAT


class _Sessions:
    """When agents were at work in, above or below a folder."""

    def __init__(self, rows: Sequence[tuple[str, float, float]], folder: str) -> None:
        near = [row for row in rows if f"{folder}/".startswith(f"{row[0]}/") or row[0].startswith(f"{folder}/")]
        self._starts = [started for _, started, _ in near]
        self._latest_ends = list(accumulate((ended for _, _, ended in near), max))

    def cover(self, time: float) -> bool:
        begun = bisect_right(self._starts, time + USE_WITHIN_SECONDS)
        return bool(begun) and self._latest_ends[begun - 1] >= time


def advice_log(store: Store, now: datetime, *, surface: str | None = None, addon: str | None = None) -> AdviceLog:
    """A surface includes those below it."""
    matches = [
        match
        for match in _matches(store, now)
        if (surface is None or f"{match.surface or ''}:".startswith(f"{surface}:"))
        and (addon is None or any(offer.addon == addon for offer in match.candidates))
    ]
    offers: defaultdict[tuple[Role, str], list[Offer]] = defaultdict(list)
    for offer in (offer for match in matches for offer in match.candidates):
        if offer.use and addon in (None, offer.addon):
            offers[offer.role, offer.addon].append(offer)
    comparison = [_compared(store, each, now) for each in offers.values()]
    return AdviceLog(WINDOW.days, matches[::-1], sorted(comparison, key=lambda row: (-row.advised, row.addon)))


def _matches(store: Store, now: datetime) -> list[Match]:
    since = (now - WINDOW).timestamp()
    later: defaultdict[tuple[str, str | None], list[Entry]] = defaultdict(list)
    for row in (*advice.entries(store, "use", since), *advice.entries(store, "feedback", since)):
        later[row.match, row.addon].append(row)
    recent = queries.session_rows(store, queries.Filters(since=since))
    spans = [
        (each.project, each.started, each.ended) for each in recent if each.project and each.started and each.ended
    ]
    sessions: dict[str, _Sessions] = {}
    matches: dict[str, Match] = {}
    for row in advice.entries(store, "match", since):
        if row.match not in matches:
            matches[row.match] = Match(row.match, _time(row), row.project, row.surface, row.origin, [])
        if row.project not in sessions:
            sessions[row.project] = _Sessions(spans, row.project)
        if row.addon and row.role:
            after = later.get((row.match, row.addon), [])
            runs = [each.run for each in after if each.run]
            use = None if row.origin == "tick" else "used" if runs else _not_seen(row, sessions[row.project], now)
            feedback = [_feedback(each) for each in after if each.kind == "feedback"]
            matches[row.match].candidates.append(Offer(row.addon, row.role, use, runs, feedback))
    return list(matches.values())


def _not_seen(row: Entry, sessions: _Sessions, now: datetime) -> Use:
    if now.timestamp() < row.time + USE_WITHIN_SECONDS:
        return "waiting"
    return "unused" if sessions.cover(row.time) else "unknown"


def _time(row: Entry) -> datetime:
    return datetime.fromtimestamp(row.time, UTC)


def _feedback(row: Entry) -> Feedback:
    return Feedback(_time(row), row.judge, row.basis, bool(row.useful), row.evidence, row.artifact)


def _compared(store: Store, offers: Sequence[Offer], now: datetime) -> Comparison:
    def group(use: Use) -> Group:
        votes = [Counter(each.useful for each in offer.feedback) for offer in offers if offer.use == use]
        return Group(len(votes), sum(map(bool, votes)), sum(vote[True] > vote[False] for vote in votes))

    rate = propensity(store, offers[0].addon, offers[0].role, now)
    return Comparison(
        addon=offers[0].addon,
        role=offers[0].role,
        advised=len(offers),
        used=group("used"),
        unused=group("unused"),
        waiting=group("waiting"),
        unknown=group("unknown"),
        propensity=rate.value,
        prior_only=not rate.entries,
    )
