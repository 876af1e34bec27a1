"""Finds skill descriptions that compete for the same requests, by the cosine similarity of their weighted words."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from heeded.util.ranking import Ranker, build_text, extract_terms, is_word, spell_terms

MIN_SIMILARITY = 0.35
HIGH_SIMILARITY = 0.5

_READ_CHARS = 1536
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
    descriptions = [description[:_READ_CHARS] for description in descriptions]
    ranker = Ranker([build_text("", filter(is_word, extract_terms(description))) for description in descriptions])
    holders: defaultdict[str, list[int]] = defaultdict(list)
    rivals: dict[int, DescriptionOverlap] = {}
    # In this order, similar descriptions are neighbours even where hundreds share a term.
    for index in sorted(range(len(descriptions)), key=descriptions.__getitem__):
        common = sorted(term for term in ranker.texts[index].counts if ranker.count_holders(term) > 1)
        keys = sorted(common, key=ranker.count_holders)[:_KEY_TERMS]
        for other in sorted({other for key in keys for other in holders[key][-_NEIGHBOURS:]}):
            similarity, shared = ranker.compare(index, other)
            similarity = round(similarity, 3)
            if similarity < MIN_SIMILARITY or (len(shared) < _MIN_SHARED_TERMS and similarity < 1):
                continue
            for one, rival in ((index, other), (other, index)):
                if (one not in rivals or similarity > rivals[one].similarity) and may_compete(one, rival):
                    rivals[one] = DescriptionOverlap(rival, similarity, shared[:_WORDS_NAMED])
        for key in keys:
            holders[key].append(index)
    return {index: _spell_words(overlap, descriptions[index]) for index, overlap in rivals.items()}


def _spell_words(overlap: DescriptionOverlap, description: str) -> DescriptionOverlap:
    spelled = spell_terms(description)
    return overlap._replace(words=list(dict.fromkeys(spelled[term] for term in overlap.words)))
