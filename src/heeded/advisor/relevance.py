"""Which names and descriptions fit a text, by SQLite's full-text ranking."""

import math
import re
import sqlite3
import unicodedata
import weakref
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from heeded.catalog.overlap import FILLER, stem, without_exclusions, words_in

_NAME_WEIGHT = 3
_UNRELATED = [("", "0 " * 25)] * 50
"""Imagined other add-ons. Without them BM25 gives no weight to a word that one of two add-ons holds."""
_LEAST_OVERLAP = 0.06
_LEAST_OVERLAP_OF_ONE_WORD = 0.2
_MOST_REPEATS = 3
_LEAST_OF_BEST = 0.25

_EVERYDAY = """able across again against almost already always am another anyone anything around back bad because been
being best better between big both but came cannot come could day did didn does doesn doing don done down during each
either else even ever every everything few first get gets getting give go goes going good got had he hello her here hey
hi him his hour isn just keep know last least let little ll long look looking lot made make makes making many may maybe
me might more most much must my never new next no nothing now off ok okay old once one only our out over own per please
put quite rather re really right said same say says see she since some someone something still sure take tell than thank
thanks then there thing things think those though three through time today tomorrow too try trying two under until us ve
very was way we week well went were where whether while who whose why will within without won would year yes yesterday
yet"""
_IGNORED = FILLER | frozenset(_EVERYDAY.split())
_IGNORED_IN_NAMES = _IGNORED - {"skill"}
"""Every other description says "this skill", but a name or a request that says so means it."""
_SHORT_NAME = re.compile(r"\b[a-z](?:/[a-z]\b(?!/)|#|\+\+)(?<![/.]...)")
"""Such as A/B, C# and C++, which would fall apart into single letters."""
_SPELLED = str.maketrans({"/": "", "#": "sharp", "+": "p"})


class Fit(NamedTuple):
    score: float
    words: tuple[str, ...]
    """The text's own, the most telling first."""


def words_of(description: str) -> list[str]:
    """Runs of letters and digits alone, with their repeats."""
    return _words(without_exclusions(description), _IGNORED)


def _words(text: str, ignored: frozenset[str] = _IGNORED_IN_NAMES) -> list[str]:
    """Nothing that is left of a text can be a query's syntax."""
    text = _SHORT_NAME.sub(lambda name: name[0].translate(_SPELLED), unicodedata.normalize("NFKC", text).casefold())
    return [word for word in words_in(text) if word not in ignored]


class WordIndex:
    """Built once, for any number of texts. `described` gives each add-on's searchable words by its name."""

    def __init__(self, described: Mapping[str, str]) -> None:
        self._names, self._rows = list(described), [_row(name, words) for name, words in described.items()]
        self._db = db = sqlite3.connect(":memory:", check_same_thread=False)  # Any thread may collect and close it.
        weakref.finalize(self, db.close)
        db.execute("CREATE VIRTUAL TABLE addons USING fts5(name, words, content='', tokenize='porter unicode61')")
        db.executemany("INSERT INTO addons (name, words) VALUES (?, ?)", self._rows + _UNRELATED)

    def fits(self, text: str) -> dict[str, Fit]:
        """By name. Those that do not fit are left out."""
        asked, db, rows = sorted({stem(word): word for word in reversed(_words(text))}.values()), self._db, self._rows
        in_name: Counter[int] = Counter()
        scores: defaultdict[int, dict[str, float]] = defaultdict(dict)
        # BM25 is a sum over words, so asking for each alone gives the same score, and the reasons too.
        query = f"SELECT rowid, -bm25(addons, {_NAME_WEIGHT}, 1) FROM addons WHERE addons MATCH ? AND rowid <= ?"
        for word in asked:
            for row, score in db.execute(query, (f'"{word}"', len(rows))):
                scores[row - 1][word] = score
            in_name.update(row - 1 for (row,) in db.execute("SELECT rowid FROM addons(?)", (f'name: "{word}"',)))
        found = {
            self._names[row]: Fit(sum(shared.values()), tuple(sorted(shared, key=lambda word: -shared[word])))
            for row, shared in scores.items()
            if 0 < len(rows[row][0].split()) <= in_name[row] or _overlaps(shared, len(asked), " ".join(rows[row]))
        }
        least = _LEAST_OF_BEST * max((fit.score for fit in found.values()), default=0)
        return {name: fit for name, fit in found.items() if fit.score >= least}


def _row(name: str, words: str) -> tuple[str, str]:
    """People name a plugin's skill by its own part, so the plugin's name counts as description."""
    plugin, _, own = name.rpartition(":")
    return " ".join(dict.fromkeys(_words(own))), " ".join((*_words(plugin), words)) if plugin else words


def _overlaps(shared: Mapping[str, float], asked: int, words: str) -> bool:
    """Long texts share a few words by chance, so what is shared is held against the length of both.

    A word to which the name and description keep returning is their subject, and counts for each time it is said.
    """
    said = Counter(map(stem, words.split()))
    weight = sum(min(max(said[stem(word)], 1), _MOST_REPEATS) for word in shared)
    overlap = weight / math.sqrt(asked * len(said))
    return len(shared) == asked or overlap >= (_LEAST_OVERLAP if weight > 1 else _LEAST_OVERLAP_OF_ONE_WORD)
