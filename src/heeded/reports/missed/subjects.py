"""Measure how far a request is about an add-on: by the add-on's own words, and by the requests that it was used for."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from math import inf
from typing import NamedTuple

from heeded.addons.skill_file import parse_front_matter
from heeded.model.records import Session
from heeded.reports.missed.candidates import is_choosable
from heeded.reports.tally import AddonTally, HistoryTally
from heeded.store import queries
from heeded.store.database import HistoryStore
from heeded.util.ranking import (
    RankedMatch,
    RankedText,
    Ranker,
    build_text,
    extract_request_terms,
    extract_terms,
    is_everyday,
)

_MAX_RECORDED_DESCRIPTIONS = 3
_MIN_EVIDENCE, _MIN_HINT, _MAX_UNRELATED_EVIDENCE = 0.85, 0.2, 0.15
_RIVAL_SHARE = 0.8
"""The words of an add-on that scores this share of ours, or more, do not tell which of the two was wanted."""
_MIN_RESEMBLANCE = 0.5
_MIN_RESEMBLANCE_ON_SUBJECT = 0.25
_MIN_SHARED_WORDS = 2
_MAX_KNOWN = 100
_ATTACHED = re.compile(r"^<([a-z]+[_-][\w-]+)>.*?</\1>|^```.*?^```", re.DOTALL | re.MULTILINE)
"""What an editor attached to a prompt, and pasted blocks. The user's own words are the rest."""
_REFUSED = re.compile(
    r"\b(?:do not|don['\u2019]?t|never|without|instead of|rather than)\b(?:[^,.;\n]|\.\w)*", re.IGNORECASE
)


def extract_asked_terms(request: str) -> dict[str, str]:
    """Extract the terms of what the user asks for, without what they pasted or ruled out."""
    return extract_request_terms(_REFUSED.sub(",", _ATTACHED.sub(" ", request)))


class SubjectFit(NamedTuple):
    is_hinted: bool
    """Whether a telling word links the request to this add-on, and not to the project or a better suited add-on."""
    evidence: float
    """How much of that there is. It is 0 for one word in passing."""
    terms: list[str]
    has_name: bool = False
    """Whether the request holds the add-on's whole name."""

    @property
    def is_clear(self) -> bool:
        """Whether the request needs no other sign to be about the add-on."""
        return self.evidence >= _MIN_EVIDENCE


class SubjectMatcher:
    """Ranks an add-on for a request among the others of its kind that the session had on offer."""

    def __init__(self, store: HistoryStore, tallies: HistoryTally, addon: AddonTally, extra: Sequence[str]) -> None:
        """Index the add-on once for each description: those in `extra`, on disk, and in its newest offers."""
        self._store, self._tallies, self._addon = store, tallies, addon
        versions = list(dict.fromkeys(group.entry.version for group in addon.offers))[:_MAX_RECORDED_DESCRIPTIONS]
        recorded = (queries.get_addon_text(store, version) for version in versions if version)
        on_disk = (each.description for each in addon.on_disk)
        self.descriptions = list(dict.fromkeys(filter(None, (*extra, *on_disk, *recorded))))
        body = next((parse_front_matter(each.text).body for each in addon.on_disk if each.text), "")
        self._own = [build_text(addon.name, extract_terms(each), body) for each in self.descriptions or [""]]
        self._alone = Ranker(self._own)
        self._get_ranker, self._get_offered_text = cache(self._build_ranker), cache(self._build_offered_text)

    def measure(self, session: Session, request: Mapping[str, str]) -> SubjectFit:
        listings = (each.digest for each in session.listings if each.kind == self._addon.kind and each.main)
        ranker = self._get_ranker(session.agent, tuple(listings))
        ranked, name = ranker.rank(request), self._own[0].name
        own = [match for match in ranked if match.text < len(self._own)]
        if not own:
            return SubjectFit(False, 0, [])
        # Any request in a project may name that project, and all skills of a plugin name that plugin.
        setting = f"{os.path.basename(session.project or '')}, {self._addon.name.rpartition(':')[0]}"
        taken = set(extract_terms(setting)) - (name if len(name) == 1 else set())
        for rival in ranked:
            if rival.text >= len(self._own) and rival.score >= _RIVAL_SHARE * own[0].score:
                taken.update(ranker.texts[rival.text].counts)
        matches = [ranker.match(each.text, request, taken) for each in own]
        best = max(matches, key=lambda match: (_count_evidence(match), match.evidence))
        has_name = bool(name) and name <= request.keys()
        return SubjectFit(_is_hint(best), _count_evidence(best), best.terms, has_name)

    def is_unrelated(self, request: str) -> bool:
        """Return whether a whole request shares no more than a few everyday words, and none of the add-on's name."""
        return all(
            match.evidence <= _MAX_UNRELATED_EVIDENCE
            and all(is_everyday(term) and term not in self._own[0].name for term in match.terms)
            for match in self._alone.rank(extract_request_terms(request))
        )

    def _build_ranker(self, agent: str, listings: tuple[str, ...]) -> Ranker:
        """Index the add-on and its rivals: those in the listings, or without any, those on disk."""
        entries = (entry for digest in listings for entry in queries.get_listing_entries(self._store, digest))
        rivals = {entry.name: self._get_offered_text(entry.name, entry.version) for entry in entries}
        for other in () if listings else self._tallies.addons.values():
            for copy in other.list_copies() if other.kind == self._addon.kind else ():
                if copy.agent == agent and is_choosable(copy):
                    rivals.setdefault(other.name, build_text(other.name, extract_terms(copy.addon.description)))
        rivals.pop(self._addon.name, None)
        return Ranker([*self._own, *rivals.values()])

    def _build_offered_text(self, name: str, version: str | None) -> RankedText:
        return build_text(name, extract_terms(queries.get_addon_text(self._store, version) or ""))


def _is_hint(match: RankedMatch) -> bool:
    return match.is_named or (match.evidence >= _MIN_HINT and not all(map(is_everyday, match.terms)))


def _count_evidence(match: RankedMatch) -> float:
    return inf if match.is_named else match.evidence * (match.is_corroborated and _is_hint(match))


class SimilarRequest(NamedTuple):
    known: int
    similarity: float
    terms: list[str]


class RequestMatcher:
    """Finds the known request that is most similar to another. A word weighs less the more requests contain it."""

    def __init__(self, known: Sequence[Mapping[str, str]], others: Sequence[Mapping[str, str]]) -> None:
        """`known` is newest first."""
        self._known = len(known)
        self._ranker = Ranker([RankedText(frozenset(), Counter(each.keys())) for each in (*known, *others) if known])

    def find_closest(self, other: int, fit: SubjectFit) -> SimilarRequest | None:
        """Find the closest known request. Less likeness is enough for one that names the add-on's subject."""
        similar, least = [], _MIN_RESEMBLANCE_ON_SUBJECT if fit.has_name else _MIN_RESEMBLANCE
        for index in range(min(self._known, _MAX_KNOWN)):
            similarity, shared = self._ranker.compare(self._known + other, index)
            if similarity >= least and sum(not is_everyday(t) for t in shared) >= _MIN_SHARED_WORDS:
                similar.append(SimilarRequest(index, round(similarity, 2), shared))
        return max(similar, key=lambda each: each.similarity, default=None)
