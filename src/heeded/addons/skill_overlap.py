"""Finds skill descriptions that compete for the same requests, by the cosine similarity of their weighted words."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

MIN_SIMILARITY = 0.3
HIGH_SIMILARITY = 0.45

_MIN_SHARED_TERMS = 3
_KEY_TERMS = 6
_NEIGHBOURS = 6
_WORDS_NAMED = 4
_READ_CHARS = 1536
_PRIOR = 50
"""A number of imaginary unrelated descriptions.

Without them, a word shared by two of three descriptions would count as common.
"""

_WORD = re.compile(r"([\u3040-\u30ff\u3400-\u9fff]+)|([^\W_\u3040-\u30ff\u3400-\u9fff]{2,})")
_ENDING = re.compile(r"(?<=\w{3})(?:ations?|ating|ates?|ions?|ings?|ed|es|e|(?<!s)s)$")
_EXCLUSION = re.compile(r"\b(?:do not|don't|never) (?:use|trigger)\b[^.]*|\bnot for\b[^.]*")
_STOP_WORDS = """about after all also an and any are as ask asked asks at be before by can do for from has have help
helps how if in including into is it its like mentions need needs not of on or other should skill so such that the
their them these they this to trigger triggers up use used user users uses using via want wants what when whenever
which with you your"""
STOP_WORDS = frozenset(_STOP_WORDS.split())


class DescriptionOverlap(NamedTuple):
    other: int
    similarity: float
    words: list[str]


def find_closest_rivals(
    descriptions: Sequence[str], may_compete: Callable[[int, int], bool]
) -> dict[int, DescriptionOverlap]:
    """Return, by index, the most similar competing description for each description that has one.

    Each is compared with only a few others for each of its rarest shared terms, so the cost is linear.
    """
    terms = [extract_terms(description) for description in descriptions]
    spread = Counter(term for each in terms for term in each)
    weight = {term: math.log((len(terms) + _PRIOR) / (count + 1)) for term, count in spread.items()}
    squares = {term: value * value for term, value in weight.items()}
    lengths = [math.sqrt(sum(map(squares.__getitem__, each))) for each in terms]
    holders: defaultdict[str, list[int]] = defaultdict(list)
    rivals: dict[int, DescriptionOverlap] = {}
    # In this order, similar descriptions are neighbours even where hundreds share a term.
    for index in sorted(range(len(terms)), key=descriptions.__getitem__):
        own = terms[index]
        keys = sorted((term for term in own if spread[term] > 1), key=lambda term: (spread[term], term))[:_KEY_TERMS]
        for other in sorted({other for key in keys for other in holders[key][-_NEIGHBOURS:]}):
            shared = own.keys() & terms[other].keys()
            similarity = round(sum(map(squares.__getitem__, shared)) / (lengths[index] * lengths[other]), 3)
            if similarity < MIN_SIMILARITY or (len(shared) < _MIN_SHARED_TERMS and similarity < 1):
                continue
            for one, rival in ((index, other), (other, index)):
                if (one not in rivals or similarity > rivals[one].similarity) and may_compete(one, rival):
                    rarest = sorted(shared, key=lambda term: (spread[term], term))[:_WORDS_NAMED]
                    rivals[one] = DescriptionOverlap(rival, similarity, [terms[one][term] for term in rarest])
        for key in keys:
            holders[key].append(index)
    return rivals


def extract_terms(description: str) -> dict[str, str]:
    """Map each stem in a description to a word that it stands for."""
    terms: dict[str, str] = {}
    for word in split_words(strip_exclusions(description[:_READ_CHARS])):
        if word not in STOP_WORDS:
            terms.setdefault(stem_word(word), word)
    return terms


def strip_exclusions(description: str) -> str:
    """Lower-case a description, and remove the parts that say what the skill is not for."""
    return _EXCLUSION.sub("", description.casefold())


def split_words(text: str) -> list[str]:
    """Split a text into words. Scripts that are written without spaces give pairs of characters."""
    words: list[str] = []
    for unspaced, word in _WORD.findall(text):
        words += map(str.__add__, unspaced, unspaced[1:]) if unspaced else (word,)
    return words


@lru_cache(maxsize=2**14)
def stem_word(word: str) -> str:
    return _ENDING.sub("", word)
