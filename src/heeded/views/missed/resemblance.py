"""Which of some known requests another one resembles, by the cosine of their weighted words."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from heeded.catalog.overlap import terms_of
from heeded.evidence.redaction import HIDDEN

THRESHOLD = 0.2

_FEWEST_SHARED = 2
_THRESHOLD_FOR_FEWEST = 0.45
"""Short requests share two words by chance."""
_WORDS_NAMED = 4
_NEIGHBOURS = 50
_PRIOR = 50
"""Imagined unrelated requests, without which every word of a short history would count as common."""

_TALK = """again ahead am
been but continue could did does doing don done fine get go good got great had here hi just keep
know let ll look looks make me more my next no now off ok okay once one our out please proceed re right same see so some
sounds still sure take thank thanks then there thing think too try us ve was we well were will would yeah yes"""
_IGNORED = terms_of(f"{_TALK} {HIDDEN}").keys()
_FOLDERS = re.compile(r"(?<!\S)\S*[/\\]")


class Likeness(NamedTuple):
    known: int
    similarity: float
    words: list[str]


class Resemblance:
    def __init__(self, known: Sequence[str], others: Sequence[str]) -> None:
        """A word weighs less the more requests hold it. `known` comes newest first."""
        self._known, self._others = [_terms(text) for text in known], [_terms(text) for text in others]
        spread = Counter(term for each in (*self._known, *self._others) for term in each)
        total = len(known) + len(others) + _PRIOR
        self._square = {term: math.log(total / (count + 1)) ** 2 for term, count in spread.items()}
        self._lengths = list(map(self._length, self._known))
        self._holders: defaultdict[str, list[int]] = defaultdict(list)
        for index, terms in enumerate(self._known):
            for term in terms:
                if len(self._holders[term]) < _NEIGHBOURS:
                    self._holders[term].append(index)

    def closest(self, other: int) -> Likeness | None:
        terms = self._others[other]
        met = Counter(index for term in terms for index in self._holders.get(term, ()))
        length, best = self._length(terms), None
        for index in sorted(index for index, count in met.items() if count >= _FEWEST_SHARED):
            shared = [term for term in terms if term in self._known[index]]
            similarity = round(sum(map(self._square.__getitem__, shared)) / (length * self._lengths[index]), 2)
            needed = THRESHOLD if len(shared) > _FEWEST_SHARED else _THRESHOLD_FOR_FEWEST
            if similarity >= needed and (best is None or similarity > best.similarity):
                telling = sorted(shared, key=self._square.__getitem__, reverse=True)[:_WORDS_NAMED]
                best = Likeness(index, similarity, [terms[term] for term in telling])
        return best

    def _length(self, terms: dict[str, str]) -> float:
        return math.sqrt(sum(map(self._square.__getitem__, terms)))


def has_substance(request: str) -> bool:
    """A "yes, go ahead" takes its meaning from the turn before."""
    return bool(_terms(request))


def _terms(request: str) -> dict[str, str]:
    """Unrelated requests in one project share the folders of their paths."""
    return {term: word for term, word in terms_of(_FOLDERS.sub("", request[:2000])).items() if term not in _IGNORED}
