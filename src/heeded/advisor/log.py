"""Write and read the advice log, which holds each recorded answer (a match) and the feedback on its candidates.

An add-on's propensity is how useful the feedback says it was. It orders advice, and does not measure an effect. The
functions that write open a transaction unless the caller already has one.
"""

import os
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from heeded.document import Document, TableCell
from heeded.document.formatting import format_minute
from heeded.store import advice, queries
from heeded.store.advice import USE_WITHIN_SECONDS, AdviceEntry, AdviceOrigin, AdviceRole, FeedbackBasis
from heeded.store.database import HistoryStore
from heeded.store.settings import HeededSettings, read_settings
from heeded.util.bounded_reads import hash_file
from heeded.util.digests import hash_text
from heeded.util.errors import HeededError
from heeded.util.redaction import redact
from heeded.util.text import pluralize, to_storable_text

LOG_WINDOW = timedelta(days=90)
MIN_PROPENSITY = 0.05
BASIS_WEIGHTS: dict[FeedbackBasis, float] = {"artifact": 1, "machine": 0.6, "self": 0.25}

_BASIS_PHRASES = {"artifact": "with an artifact", "machine": "machine-observed", "self": "self-reported"}


class AddonPropensity(Struct, frozen=True):
    """How useful the feedback says that an add-on was, and the number of entries behind that value."""

    value: float
    entries: int
    note: str


class FeedbackReceipt(Struct, frozen=True, kw_only=True):
    match: str
    addon: str
    role: AdviceRole
    useful: bool
    judge: str
    basis: FeedbackBasis
    time: datetime
    status: Literal["recorded", "unchanged", "replaced"]
    propensity: float
    summary: str


def get_addon_role(settings: HeededSettings, addon: str) -> AdviceRole:
    return "observer" if addon in settings.observers else "worker"


def compute_propensity(groups: Iterable[tuple[FeedbackBasis, int, int]]) -> float:
    """Compute a propensity.

    A group is one judge's entries of one basis, and shares one weight, so repetition adds nothing.
    """
    useful = total = 0.0
    for basis, favourable, entries in groups:
        useful += BASIS_WEIGHTS[basis] * favourable / entries
        total += BASIS_WEIGHTS[basis]
    return round(max(MIN_PROPENSITY, (useful + 1) / (total + 2)), 3)


def load_propensity(store: HistoryStore, addon: str, role: AdviceRole, now: datetime) -> AddonPropensity:
    groups = advice.count_feedback(store, addon, role, (now - LOG_WINDOW).timestamp(), now.timestamp())
    entries, useful = sum(group[2] for group in groups), sum(group[1] for group in groups)
    if not entries:
        return AddonPropensity(compute_propensity(()), 0, f"prior-only: no feedback in {LOG_WINDOW.days} days")
    bases = " or ".join(words for basis, words in _BASIS_PHRASES.items() if any(group[0] == basis for group in groups))
    unit = "report" if role == "observer" else "use"
    return AddonPropensity(
        compute_propensity(groups), entries, f"useful in {useful:,} of {pluralize(entries, f'judged {unit}')}, {bases}"
    )


DEFAULT_JUDGE = "unnamed"
LONGEST_EVIDENCE = 2000
LONGEST_JUDGE = 100
LARGEST_ARTIFACT_MIB = 256

_SAME_QUESTION_SECONDS = 1800


def record_match(
    store: HistoryStore,
    text: str,
    project: str,
    surface: str | None,
    candidates: Mapping[str, AdviceRole],
    origin: AdviceOrigin,
    now: datetime,
) -> str:
    """Record an answer, with `candidates` in rank order, and return the match's id.

    The same question with the same candidates, asked again soon, returns the earlier match.
    """
    time = now.timestamp()
    asked = hash_text(repr((text.split(), project, surface, origin, sorted(candidates))))
    with store.ensure_transaction():
        earlier = advice.find_same_match(store, asked, time - _SAME_QUESTION_SECONDS, time)
        if earlier:
            return earlier
        match = hash_text(f"{asked} {time}")
        empty = AdviceEntry(
            key=match,
            kind="match",
            match=match,
            time=time,
            project=project,
            surface=surface,
            origin=origin,
            asked=asked,
        )
        rows = [
            replace(empty, key=f"{match}:{rank}", addon=addon, role=role, rank=rank)
            for rank, (addon, role) in enumerate(candidates.items(), 1)
        ]
        advice.save_entries(store, rows or [empty])
        for addon in candidates:
            advice.link_addon(store, addon, time)
    return match


def record_feedback(
    store: HistoryStore,
    match: str,
    addon: str,
    useful: bool,
    evidence: str,
    judge: str | None,
    artifact: Path | None,
    now: datetime,
    *,
    machine: bool = False,
    correcting: bool = False,
) -> FeedbackReceipt:
    """Record feedback on a candidate, unless it exactly repeats an entry.

    `correcting` withdraws the judge's other feedback on this candidate. `machine` marks what heeded observed itself,
    and no interface lets its caller set it.
    """
    judge = " ".join(
        _validate_text(DEFAULT_JUDGE if judge is None else judge, "judge", LONGEST_JUDGE).casefold().split()
    )
    evidence = redact(_validate_text(evidence, "evidence", LONGEST_EVIDENCE))
    basis: FeedbackBasis = "artifact" if artifact else "machine" if machine else "self"
    fingerprint = _hash_artifact(artifact) if artifact else None
    role = get_addon_role(read_settings(store.folder), addon)
    with store.ensure_transaction():
        rows = advice.list_match_entries(store, to_storable_text(match).strip().lower())
        offer = _find_candidate_entry(rows, match, addon)
        entry = replace(
            offer,
            key=f"{offer.key}:{hash_text(repr((judge, basis, useful, evidence, fingerprint)))}",
            kind="feedback",
            time=now.timestamp(),
            role=role,
            judge=judge,
            basis=basis,
            useful=useful,
            evidence=evidence,
            artifact=to_storable_text(os.path.abspath(artifact)) if artifact else None,
            artifact_digest=fingerprint,
        )
        earlier = next((row for row in rows if row.key == entry.key), None)
        own = (row for row in rows if (row.kind, row.addon, row.judge) == ("feedback", addon, judge))
        withdrawn = [row for row in own if correcting and row is not earlier]
        advice.remove_entries(store, withdrawn)
        status: Literal["recorded", "unchanged", "replaced"] = "replaced" if withdrawn else "recorded"
        if earlier and earlier.role == role and not withdrawn:
            entry, status = earlier, "unchanged"
        else:
            advice.save_entries(store, [entry])
    rate = load_propensity(store, addon, role, now)
    opening = {"recorded": "Recorded", "unchanged": "Already recorded", "replaced": "Replaced this judge's feedback"}
    return FeedbackReceipt(
        match=offer.match,
        addon=addon,
        role=role,
        useful=useful,
        judge=judge,
        basis=basis,
        time=datetime.fromtimestamp(entry.time, UTC),
        status=status,
        propensity=rate.value,
        summary=f"{opening[status]}: {addon} was {'' if useful else 'not '}useful (judge {judge}, basis {basis}, "
        f"weight at most {BASIS_WEIGHTS[basis]:g}). Its propensity is {rate.value:.3f}.",
    )


def _find_candidate_entry(rows: Sequence[AdviceEntry], match: str, addon: str) -> AdviceEntry:
    offers = {row.addon: row for row in rows if row.kind == "match"}
    if not offers:
        raise HeededError(f"There is no match {match[:80]!r}. Find its id with: heeded advisor log")
    if addon not in offers:
        names = ", ".join(filter(None, offers))
        step = f"Name one of: {names}" if names else "It had none. Ask again with: heeded advisor ask TEXT"
        raise HeededError(f"{addon[:80]!r} was not a candidate of match {match}. {step}")
    return offers[addon]


def _validate_text(text: str, what: str, longest: int) -> str:
    if not text.strip():
        raise HeededError(f"The {what} is empty. Give it in a few words: --{what} TEXT")
    if len(text) > longest:
        raise HeededError(f"The {what} is longer than {longest:,} characters. Shorten it, then try again.")
    return to_storable_text(text.strip())


def _hash_artifact(path: Path) -> str:
    if not os.path.isfile(path) or not 0 < os.path.getsize(path) <= LARGEST_ARTIFACT_MIB * 2**20:
        raise HeededError(
            f"The artifact {path} must be a file that is not empty, of at most {LARGEST_ARTIFACT_MIB} MiB. "
            "Name the file that shows the result, or leave it out."
        )
    try:
        return hash_file(path)
    except OSError as error:
        raise HeededError(f"Cannot read {path}: {error.strerror}. Name an artifact that you may read.") from error


CandidateUse = Literal["used", "unused", "waiting", "unknown"]
"""Whether a candidate was used. `unknown` means that the store has no session that could have shown a use."""

CAVEAT = "Descriptive only: whoever asked chose what to use, so a difference here is no effect. Only a study shows one."


class AdviceFeedback(Struct, frozen=True):
    time: datetime
    judge: str | None
    basis: FeedbackBasis | None
    useful: bool
    evidence: str | None
    artifact: str | None


class LoggedCandidate(Struct, frozen=True):
    addon: str
    role: AdviceRole
    use: CandidateUse | None
    """None in a match that a tick recorded, since nobody acts on those."""
    runs: list[str]
    feedback: list[AdviceFeedback]


class AdviceMatch(Struct, frozen=True):
    """One recorded answer of the advisor, with what happened to each candidate."""

    id: str
    time: datetime
    project: str
    surface: str | None
    origin: AdviceOrigin
    candidates: list[LoggedCandidate]


class FeedbackCounts(Struct, frozen=True):
    """A group of `candidates`, of which `judged` had feedback and `useful` had mostly favourable feedback."""

    candidates: int
    judged: int
    useful: int


class AdviceComparison(Struct, frozen=True, kw_only=True):
    """One add-on's feedback, split by whether it was used after being recommended."""

    addon: str
    role: AdviceRole
    advised: int
    used: FeedbackCounts
    unused: FeedbackCounts
    waiting: FeedbackCounts
    unknown: FeedbackCounts
    propensity: float
    prior_only: bool


class AdviceLog(Struct, frozen=True):
    days: int
    matches: list[AdviceMatch]
    """The matches, newest first."""
    comparison: list[AdviceComparison]
    caveat: str = CAVEAT


class _FolderActivity:
    """The periods in which agents were working in, above or below a folder."""

    def __init__(self, rows: Sequence[tuple[str, float, float]], folder: str) -> None:
        near = [row for row in rows if f"{folder}/".startswith(f"{row[0]}/") or row[0].startswith(f"{folder}/")]
        self._starts = [started for _, started, _ in near]
        self._latest_ends = list(accumulate((ended for _, _, ended in near), max))

    def was_active(self, time: float) -> bool:
        begun = bisect_right(self._starts, time + USE_WITHIN_SECONDS)
        return bool(begun) and self._latest_ends[begun - 1] >= time


def read_advice_log(
    store: HistoryStore, now: datetime, *, surface: str | None = None, addon: str | None = None
) -> AdviceLog:
    """Read the recent matches, and compare used candidates with unused ones. A surface includes those below it."""
    matches = [
        match
        for match in _load_matches(store, now)
        if (surface is None or f"{match.surface or ''}:".startswith(f"{surface}:"))
        and (addon is None or any(offer.addon == addon for offer in match.candidates))
    ]
    offers: defaultdict[tuple[AdviceRole, str], list[LoggedCandidate]] = defaultdict(list)
    for offer in (offer for match in matches for offer in match.candidates):
        if offer.use and addon in (None, offer.addon):
            offers[offer.role, offer.addon].append(offer)
    comparison = [_compare_by_use(store, each, now) for each in offers.values()]
    return AdviceLog(LOG_WINDOW.days, matches[::-1], sorted(comparison, key=lambda row: (-row.advised, row.addon)))


def _load_matches(store: HistoryStore, now: datetime) -> list[AdviceMatch]:
    since = (now - LOG_WINDOW).timestamp()
    later: defaultdict[tuple[str, str | None], list[AdviceEntry]] = defaultdict(list)
    for row in (*advice.iter_entries(store, "use", since), *advice.iter_entries(store, "feedback", since)):
        later[row.match, row.addon].append(row)
    recent = queries.list_session_columns(store, queries.HistoryFilters(since=since))
    spans = [
        (each.project, each.started, each.ended) for each in recent if each.project and each.started and each.ended
    ]
    sessions: dict[str, _FolderActivity] = {}
    matches: dict[str, AdviceMatch] = {}
    for row in advice.iter_entries(store, "match", since):
        if row.match not in matches:
            matches[row.match] = AdviceMatch(row.match, _get_entry_time(row), row.project, row.surface, row.origin, [])
        if row.project not in sessions:
            sessions[row.project] = _FolderActivity(spans, row.project)
        if row.addon and row.role:
            after = later.get((row.match, row.addon), [])
            runs = [each.run for each in after if each.run]
            use = (
                None
                if row.origin == "tick"
                else "used"
                if runs
                else _classify_unseen_use(row, sessions[row.project], now)
            )
            feedback = [_build_feedback(each) for each in after if each.kind == "feedback"]
            matches[row.match].candidates.append(LoggedCandidate(row.addon, row.role, use, runs, feedback))
    return list(matches.values())


def _classify_unseen_use(row: AdviceEntry, sessions: _FolderActivity, now: datetime) -> CandidateUse:
    if now.timestamp() < row.time + USE_WITHIN_SECONDS:
        return "waiting"
    return "unused" if sessions.was_active(row.time) else "unknown"


def _get_entry_time(row: AdviceEntry) -> datetime:
    return datetime.fromtimestamp(row.time, UTC)


def _build_feedback(row: AdviceEntry) -> AdviceFeedback:
    return AdviceFeedback(_get_entry_time(row), row.judge, row.basis, bool(row.useful), row.evidence, row.artifact)


def _compare_by_use(store: HistoryStore, offers: Sequence[LoggedCandidate], now: datetime) -> AdviceComparison:
    def group(use: CandidateUse) -> FeedbackCounts:
        votes = [Counter(each.useful for each in offer.feedback) for offer in offers if offer.use == use]
        return FeedbackCounts(len(votes), sum(map(bool, votes)), sum(vote[True] > vote[False] for vote in votes))

    rate = load_propensity(store, offers[0].addon, offers[0].role, now)
    return AdviceComparison(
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


def build_log_document(log: AdviceLog, limit: int | None) -> Document:
    if not log.matches:
        return Document.from_line(
            f"No such advice was recorded in {log.days} days. Ask for some: heeded advisor ask TEXT"
        )
    document = Document()
    shown = log.matches[:limit]
    document.add_line(
        (f"Matches in {log.days} days", "strong"), f": {len(shown):,} of {len(log.matches):,}, newest first"
    )
    document.add_table(
        [_format_match_row(match) for match in shown], header=("id", "time", "surface", "candidates"), shrink=3
    )
    for role in ("worker", "observer"):
        rows = [row for row in log.comparison if row.role == role]
        if rows:
            document.add_heading(f"Used and unused candidates: {pluralize(len(rows), role)}")
            table: list[list[TableCell]] = [
                [
                    row.addon,
                    f"{row.advised:,}",
                    *map(_format_group, (row.used, row.unused, row.waiting, row.unknown)),
                    f"{row.propensity:.3f}{' prior-only' if row.prior_only else ''}",
                ]
                for row in rows[:limit]
            ]
            document.add_table(
                table, header=("add-on", "advised", "used", "unused", "waiting", "unknown", "propensity")
            )
    if log.comparison:
        document.add_line((log.caveat, "muted"), indent=2)
    return document


def _format_match_row(match: AdviceMatch) -> list[TableCell]:
    surface = (match.surface or "-") + (" (tick)" if match.origin == "tick" else "")
    return [
        match.id,
        format_minute(match.time),
        surface,
        ", ".join(map(_format_offer, match.candidates)) or ("nothing fit", "muted"),
    ]


def _format_offer(offer: LoggedCandidate) -> str:
    marks = {"useful" if each.useful else "not useful" for each in offer.feedback} | ({"used"} if offer.runs else set())
    return f"{offer.addon} ({'; '.join(sorted(marks))})" if marks else offer.addon


def _format_group(group: FeedbackCounts) -> str:
    return f"{group.candidates:,}" + (f" ({group.useful:,} of {group.judged:,} judged useful)" if group.judged else "")
