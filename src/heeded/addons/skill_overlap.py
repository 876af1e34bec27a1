"""Finds skill descriptions that compete for the same requests, by the cosine similarity of their weighted words."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from heeded.util.ranking import CosineRanker, extract_terms

MIN_SIMILARITY = 0.3
HIGH_SIMILARITY = 0.45

_MIN_SHARED_TERMS = 3
_KEY_TERMS = 6
_NEIGHBOURS = 6
_WORDS_NAMED = 4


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
    ranker = CosineRanker(terms)
    holders: defaultdict[str, list[int]] = defaultdict(list)
    rivals: dict[int, DescriptionOverlap] = {}
    # In this order, similar descriptions are neighbours even where hundreds share a term.
    for index in sorted(range(len(terms)), key=descriptions.__getitem__):
        keys = ranker.sort_rarest_first(sorted(term for term in terms[index] if ranker.text_counts[term] > 1))[
            :_KEY_TERMS
        ]
        for other in sorted({other for key in keys for other in holders[key][-_NEIGHBOURS:]}):
            similarity, shared = ranker.compare(index, other)
            similarity = round(similarity, 3)
            if similarity < MIN_SIMILARITY or (len(shared) < _MIN_SHARED_TERMS and similarity < 1):
                continue
            for one, rival in ((index, other), (other, index)):
                if (one not in rivals or similarity > rivals[one].similarity) and may_compete(one, rival):
                    rarest = ranker.sort_rarest_first(sorted(shared))[:_WORDS_NAMED]
                    rivals[one] = DescriptionOverlap(rival, similarity, [terms[one][term] for term in rarest])
        for key in keys:
            holders[key].append(index)
    return rivals
