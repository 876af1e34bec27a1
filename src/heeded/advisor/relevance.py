"""Score how well add-ons' names and descriptions fit a text, and leave out those that fit too little."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from heeded.util.ranking import STOP_WORDS, SearchRanker, split_words, stem_word, strip_exclusions

_MIN_OVERLAP = 0.06
_MIN_OVERLAP_FOR_ONE_WORD = 0.2
_MAX_REPEATS = 3
_MIN_SHARE_OF_BEST_SCORE = 0.25

_EVERYDAY = """able across again against almost already always am another anyone anything around back bad because been
being best better between big both but came cannot come could day did didn does doesn doing don done down during each
either else even ever every everything few first get gets getting give go goes going good got had he hello her here hey
hi him his hour isn just keep know last least let little ll long look looking lot made make makes making many may maybe
me might more most much must my never new next no nothing now off ok okay old once one only our out over own per please
put quite rather re really right said same say says see she since some someone something still sure take tell than thank
thanks then there thing things think those though three through time today tomorrow too try trying two under until us ve
very was way we week well went were where whether while who whose why will within without won would year yes yesterday
yet"""
_IGNORED = STOP_WORDS | frozenset(_EVERYDAY.split())
_IGNORED_IN_NAMES = _IGNORED - {"skill"}
"""Many descriptions say "this skill", but in a name or a request the word "skill" is meaningful."""
_SHORT_NAME = re.compile(r"\b[a-z](?:/[a-z]\b(?!/)|#|\+\+)(?<![/.]...)")
"""Matches names such as A/B, C# and C++, which would otherwise be split into single letters."""
_SPELLED = str.maketrans({"/": "", "#": "sharp", "+": "p"})


class RelevanceMatch(NamedTuple):
    score: float
    words: tuple[str, ...]
    """The words of the text that matched, highest score first."""


def extract_search_words(description: str) -> list[str]:
    """Extract a description's searchable words: runs of letters and digits, including repeats."""
    return _tokenise(strip_exclusions(description), _IGNORED)


def _tokenise(text: str, ignored: frozenset[str] = _IGNORED_IN_NAMES) -> list[str]:
    """Split a text into searchable words. Nothing that is left can be read as query syntax."""
    text = _SHORT_NAME.sub(lambda name: name[0].translate(_SPELLED), unicodedata.normalize("NFKC", text).casefold())
    return [word for word in split_words(text) if word not in ignored]


class WordIndex:
    """A full-text index, built once for any number of searches.

    `described` maps each add-on's name to its searchable words.
    """

    def __init__(self, described: Mapping[str, str]) -> None:
        self._names = list(described)
        self._ranker = SearchRanker([_build_index_row(name, words) for name, words in described.items()])

    def search(self, text: str) -> dict[str, RelevanceMatch]:
        """Score the add-ons that fit the text, by name. The others are left out."""
        asked = sorted({stem_word(word): word for word in reversed(_tokenise(text))}.values())
        rows = self._ranker.texts
        in_name: Counter[int] = Counter()
        scores: defaultdict[int, dict[str, float]] = defaultdict(dict)
        for word in asked:
            for row, score in self._ranker.score_word(word):
                scores[row][word] = score
            in_name.update(self._ranker.find_in_titles(word))
        found = {
            self._names[row]: RelevanceMatch(
                sum(shared.values()), tuple(sorted(shared, key=lambda word: -shared[word]))
            )
            for row, shared in scores.items()
            if 0 < len(rows[row][0].split()) <= in_name[row]
            or _has_enough_overlap(shared, len(asked), " ".join(rows[row]))
        }
        least = _MIN_SHARE_OF_BEST_SCORE * max((fit.score for fit in found.values()), default=0)
        return {name: fit for name, fit in found.items() if fit.score >= least}


def _build_index_row(name: str, words: str) -> tuple[str, str]:
    """Build an add-on's name and description columns.

    People leave a skill's plugin prefix out, so it counts as description.
    """
    plugin, _, own = name.rpartition(":")
    return " ".join(dict.fromkeys(_tokenise(own))), " ".join((*_tokenise(plugin), words)) if plugin else words


def _has_enough_overlap(shared: Mapping[str, float], asked: int, words: str) -> bool:
    """Compare the shared words with the length of both texts, since long texts share a few words by chance.

    A word that the name and description repeat is their subject, and counts once for each occurrence, up to a limit.
    """
    counts = Counter(map(stem_word, words.split()))
    weight = sum(min(max(counts[stem_word(word)], 1), _MAX_REPEATS) for word in shared)
    overlap = weight / math.sqrt(asked * len(counts))
    return len(shared) == asked or overlap >= (_MIN_OVERLAP if weight > 1 else _MIN_OVERLAP_FOR_ONE_WORD)
