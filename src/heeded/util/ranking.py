"""Ranking texts by the words that they share.

`split_words` and `extract_terms` turn a text into words. `CosineRanker` compares texts of one kind with each other,
such as two descriptions or two requests. `SearchRanker` searches descriptions for a request, where it finds the right
one more often than the cosine does. In both, a rare word weighs more than a common one. What counts as close enough is
for the caller to decide.
"""

import math
import re
import weakref
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

_READ_CHARS = 1536
_PRIOR_TEXTS = 50
"""A number of imaginary unrelated texts. Without them, a word shared by two of three texts would count as common."""
_PRIOR_TEXT_WORDS = 25
_TITLE_WEIGHT = 3

_WORD = re.compile(r"([\u3040-\u30ff\u3400-\u9fff]+)|([^\W_\u3040-\u30ff\u3400-\u9fff]{2,})")
_ENDING = re.compile(r"(?<=\w{3})(?:ations?|ating|ates?|ions?|ings?|ed|es|e|(?<!s)s)$")
_EXCLUSION = re.compile(r"\b(?:do not|don't|never) (?:use|trigger)\b[^.]*|\bnot for\b[^.]*")
_STOP_WORDS = """about after all also an and any are as ask asked asks at be before by can do for from has have help
helps how if in including into is it its like mentions need needs not of on or other should skill so such that the
their them these they this to trigger triggers up use used user users uses using via want wants what when whenever
which with you your"""
STOP_WORDS = frozenset(_STOP_WORDS.split())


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


class CosineRanker:
    """Compares texts by the cosine of their weighted terms.

    Each text is given as the result of `extract_terms`, and is then named by its position.
    """

    def __init__(self, texts: Sequence[dict[str, str]]) -> None:
        self.texts = texts
        self.text_counts = Counter(term for terms in texts for term in terms)
        """For each term, the number of texts that contain it."""
        total = len(texts) + _PRIOR_TEXTS
        self._squares = {term: math.log(total / (count + 1)) ** 2 for term, count in self.text_counts.items()}
        self._lengths = [math.sqrt(self._sum_squares(terms)) for terms in texts]

    def compare(self, one: int, other: int) -> tuple[float, list[str]]:
        """Return the similarity of two texts, from 0 to 1, and their shared terms in the order of the first."""
        shared = list(filter(self.texts[other].__contains__, self.texts[one]))
        return self._sum_squares(shared) / (self._lengths[one] * self._lengths[other]) if shared else 0.0, shared

    def sort_rarest_first(self, terms: Iterable[str]) -> list[str]:
        """Sort terms by their rarity. Equally rare ones keep their order."""
        return sorted(terms, key=self.text_counts.__getitem__)

    def _sum_squares(self, terms: Iterable[str]) -> float:
        return sum(map(self._squares.__getitem__, terms))


class SearchRanker:
    """Scores texts for a word with BM25, which counts repeats and favours the title. It uses SQLite's full-text index.

    Each text is a title and a body, both as words joined by spaces, and is then named by its position. A word to search
    for must come from `split_words`, so that it cannot be read as query syntax.
    """

    def __init__(self, texts: Sequence[tuple[str, str]]) -> None:
        import sqlite3

        self.texts = texts
        self._index = sqlite3.connect(":memory:", check_same_thread=False)  # Any thread may collect and close it.
        weakref.finalize(self, self._index.close)
        self._index.execute(
            "CREATE VIRTUAL TABLE texts USING fts5(title, body, content='', tokenize='porter unicode61')"
        )
        padding = [("", "0 " * _PRIOR_TEXT_WORDS)] * _PRIOR_TEXTS
        self._index.executemany("INSERT INTO texts (title, body) VALUES (?, ?)", [*texts, *padding])

    def score_word(self, word: str) -> Iterable[tuple[int, float]]:
        """Return each text that contains the word, with its score. The score for several words is the sum."""
        query = f"SELECT rowid - 1, -bm25(texts, {_TITLE_WEIGHT}, 1) FROM texts WHERE texts MATCH ? AND rowid <= ?"
        return self._index.execute(query, (f'"{word}"', len(self.texts)))

    def find_in_titles(self, word: str) -> list[int]:
        """List the texts whose title contains the word."""
        return [text for (text,) in self._index.execute("SELECT rowid - 1 FROM texts(?)", (f'title: "{word}"',))]
