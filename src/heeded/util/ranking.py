"""The one ranker of texts, for the advisor, `heeded missed`, overlapping descriptions and the check of a description.

`extract_terms` turns a text into terms, and a `Ranker` weighs them with BM25: a term counts more if it is repeated, in
a name, rare in the catalog, and rare in English (`common_words`). From those weights it ranks the catalog for a
request, and compares two of its texts. It matches words, so it misses synonyms.
"""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from typing import NamedTuple


class _Grade(NamedTuple):
    weight: float
    """What a term counts towards which text is first."""
    evidence: float
    """What it counts towards whether a text fits at all. Unrelated texts share ordinary words all the time."""


_EVERYDAY, _COMMON, _RARE = _Grade(0.5, 0.05), _Grade(0.55, 0.2), _Grade(1, 1)
_PHRASE = _Grade(0, 0.4)
"""Two neighbouring words."""
_PLAIN_PHRASE = _Grade(0, 0.15)
"""A phrase with an everyday word in it."""
_PROPER_NAME = _Grade(0, 0.8)
"""A word that is used as the name of a program or a format: "open it in Word", "a word file", "notes.docx"."""
_FORMAT_NOUNS = ("file", "files", "format", "document", "documents")

_NAME_REPEATS = 2
_NAME_LENGTH_POWER = 0.2
"""Of two texts that match alike, the one with the shorter name is the more general, and the likelier."""
_SATURATION = 1.5
_LENGTH_SHARE = 0.9
_USUAL_LENGTH = 45
_PRIOR_TEXTS = 50
"""A number of imaginary unrelated texts. Without them, a word shared by two of three texts would count as common."""
_PRIOR_EVIDENCE, _DILUTION = 4, 0.65
"""A request with more than this to say shares words by chance, so its evidence is divided by a power of its size."""
_BAR, _BAR_GROWTH = 0.2, 0.085
"""The evidence that a text needs. It grows with the logarithm of the catalog's size, as chance matches do."""
_NAMED_SHARE = 0.6
_MIN_SHARE_OF_BEST = 0.25
_BODY_TERMS = 20
_BODY_REPEATS = 0.2
_READ_CHARS = 20_000

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(rf"([{_UNSPACED}]+)|([^\W_{_UNSPACED}]{{2,}})|([,;(])|[.!?:\n)|#*\"`]")
_UNSPACED_START = re.compile(f"[{_UNSPACED}]")
_SHORT_NAME = re.compile(r"\b[a-z](?:/[a-z]\b(?!/)|#|\+\+)(?<![/.]...)", re.IGNORECASE)
"""Matches names such as A/B, C# and C++, which would otherwise be split into single letters."""
_SPELLED = str.maketrans({"/": "", "#": "sharp", "+": "p"})
_EXCLUSION = re.compile(
    r"\b(?:(?:do not|don't|never) (?:use|trigger)|not for|(?:^|(?<=\. ))(?:refuse|exclude))\b(?:[^.]|\.\w){0,600}"
    r"|(?<=[.;] )for [^.;]{1,200}, (?:see|use) (?:the )?`?\w+-[\w-]+",
    re.IGNORECASE,
)
"""What a description says that the add-on is not for, or leaves to another."""
_SELF_REFERENCE = re.compile(r"\b(?:this|the) skill\b", re.IGNORECASE)
_FOLDERS = re.compile(
    r"(?<![^\s\"'`(\[=])(?:\w{2,9}://\S*|[~.]{0,2}/\S{0,300}/|[\w.-]+[/\\]\S{0,300}?(?=[\w-]{1,80}\.[a-z]{1,4}\b))"
)
_ASKED_FORMAT = re.compile(
    r"\b(?:(?:convert|export|save)\b[^.\n]{0,60}?\b(?:to|as)|in|into|ms) (\w+)\b(?<!s)|^(\w+) (?:version|copy)\b",
    re.IGNORECASE,
)
_EXTENSION = re.compile(r"\.([a-z][a-z\d]{2,4})\b(?![.(/])")
_PLURAL = re.compile(r"(?:(?<=\w\w[^su])|(?<=^\w\wu))s$")
_ADVERB = re.compile(r"(?:(?<=ic)ally|(?<=\w{3}[^p])ly)$")
_ENDING = re.compile(r"(?<=\w{4})(?:at(?:ion|ing|ed?)|ion|ment)$|(?<=\w{3})(?:ing|ied?|(?<!e)ed|e|(?<![aeou])y)$")
_DERIVATION = re.compile(r"(?<=\w{4})(?:er|or|al|iv|abl|it|anc|enc)$|(?<=\w{5})ic$")
_DOUBLED = re.compile(r"(?<=\w\w)([bdgmnprt])\1$")


@lru_cache(maxsize=2**15)
def _stem(word: str) -> str:
    stem = _ENDING.sub("", _ADVERB.sub("", _PLURAL.sub("", word)))
    single = _DOUBLED.sub(r"\1", stem) if word.endswith(("ed", "ing", "ings")) else stem
    return _DERIVATION.sub("", stem) if single == stem else _stem(single)  # "embedded" must end where "embed" does.


class _Vocabulary(NamedTuple):
    filler: frozenset[str]
    grades: dict[str, _Grade]
    nameable: frozenset[str]
    """The stems that say more when they are used as a name."""
    short_forms: Mapping[str, str]


@cache
def _load_vocabulary() -> _Vocabulary:
    from heeded.util import common_words

    lists = common_words.COMMON, common_words.COMMON_NAMES, common_words.EVERYDAY
    common, names, everyday = (frozenset(map(_stem, words.split())) for words in lists)
    grades = dict.fromkeys(common | names, _COMMON) | dict.fromkeys(everyday, _EVERYDAY)
    filler = frozenset(common_words.FILLER.split())
    return _Vocabulary(filler, grades, common - names - everyday, common_words.SHORT_FORMS)


@lru_cache(maxsize=2**16)
def _grade(term: str) -> _Grade:
    if term.startswith("_"):
        return _PROPER_NAME
    if "_" in term:
        return _PLAIN_PHRASE if _EVERYDAY in map(_grade, term.split("_")) else _PHRASE
    return _load_vocabulary().grades.get(term, _COMMON if _UNSPACED_START.match(term) else _RARE)


def _sum_grades(terms: Iterable[str]) -> _Grade:
    grades = [_grade(term) for term in sorted(terms) if is_word(term)]
    return _Grade(sum(grade.weight for grade in grades), sum(grade.evidence for grade in grades))


def is_word(term: str) -> bool:
    """Return whether a term is a single word, and not a phrase."""
    return "_" not in term


def is_everyday(term: str) -> bool:
    """Return whether a term turns up in coding requests on any subject."""
    return _grade(term) in (_EVERYDAY, _PLAIN_PHRASE)


def _iter_terms(text: str) -> Iterator[tuple[str, str]]:
    """Yield each term with the words that it stands for. Scripts without spaces give pairs of characters."""
    filler, grades, nameable, short_forms = _load_vocabulary()
    text = _SHORT_NAME.sub(lambda name: name[0].translate(_SPELLED), unicodedata.normalize("NFKC", text))
    previous, is_opening = None, True
    for unspaced, written, pause in _TOKEN.findall(text):
        folded = written.casefold()
        if not written or folded in filler or folded.isdigit():
            yield from ((pair, pair) for pair in map(str.__add__, unspaced, unspaced[1:]))
            previous, is_opening = None, not (written or pause)
            continue
        for word in short_forms.get(folded, folded).split():
            stem = _stem(word)
            yield stem, folded
            if previous:
                yield f"{previous}_{stem}", ""
            if previous in nameable and word in _FORMAT_NOUNS:
                yield f"_{previous}", ""
            previous = stem
        if not is_opening and written.istitle() and stem in nameable:
            yield f"_{stem}", ""
        is_opening = False
    for extension in _EXTENSION.findall(text):
        if extension not in filler and _stem(extension) not in grades:
            yield f"_{_stem(extension)}", ""


def extract_terms(description: str) -> list[str]:
    """List the terms of a description, with repeats. What it says that the add-on is not for is left out."""
    return [term for term, _ in _read_description(description)]


def spell_terms(description: str) -> dict[str, str]:
    """Map each single word among a description's terms to how it is written there."""
    return {term: word for term, word in reversed(_read_description(description)) if word}


@lru_cache(maxsize=2**11)  # A catalog's checks each read every description.
def _read_description(description: str) -> tuple[tuple[str, str], ...]:
    return tuple(_iter_terms(_SELF_REFERENCE.sub(",", _EXCLUSION.sub(".", description[:_READ_CHARS]))))


def extract_request_terms(request: str) -> dict[str, str]:
    """Map a request's terms to its words. Folders and addresses are dropped, since unrelated requests share them."""
    request = _FOLDERS.sub(" ", request)
    named = (_stem(found[found.lastindex or 0].casefold()) for found in _ASKED_FORMAT.finditer(request))
    names = {f"_{stem}": "" for stem in named if stem in _load_vocabulary().nameable}
    return dict(reversed([*_iter_terms(request)])) | names


class RankedText(NamedTuple):
    """One text of a catalog."""

    name: frozenset[str]
    """The terms of its name."""
    counts: Mapping[str, float]


def build_text(name: str, terms: Iterable[str], body: str = "") -> RankedText:
    """Build an add-on's text from its name and its description's terms. The body's main words count a little too.

    People leave a plugin's prefix out, so it counts as description.
    """
    plugin, _, own = name.rpartition(":")
    counts: dict[str, float] = dict(Counter([*terms, *(extract_terms(plugin) if plugin else ())]))
    named = frozenset(term for term, _ in _iter_terms(own))
    for term in named:
        counts[term] = counts.get(term, 0) + (_NAME_REPEATS if is_word(term) else 1)
    if body:
        used = Counter(extract_terms(body))
        main = sorted(used, key=lambda term: -used[term] * math.sqrt(_grade(term).evidence))[:_BODY_TERMS]
        for term in main:
            counts[term] = counts.get(term, 0) + _BODY_REPEATS * min(used[term], 1 / _BODY_REPEATS)
    # No request has a filler among its terms, so "start" is only a part of the name `get-started`.
    filler = _load_vocabulary().filler.intersection(re.split(r"[\W_]+", own.casefold()))
    return RankedText(filler.union(filter(is_word, named)), counts)


class RankedMatch(NamedTuple):
    text: int
    """The text's position in the catalog."""
    score: float
    """Comparable only among the matches of one request."""
    evidence: float
    """How much shows that the request is about this text. It does not depend on the other texts."""
    is_named: bool
    """Whether the request says little else than the text's name, like "commit this". It then needs no rare word."""
    is_corroborated: bool
    """Whether more than one word in passing shows it: a second telling word, or a name."""
    terms: list[str]
    """The shared single words, weightiest first."""


class Ranker:
    """A catalog's texts, weighed once for any number of requests and comparisons."""

    def __init__(self, texts: Sequence[RankedText]) -> None:
        self.texts = texts
        self._holders: defaultdict[str, list[int]] = defaultdict(list)
        for index, text in enumerate(texts):
            for term in text.counts:
                self._holders[term].append(index)
        lengths = (sum(count for term, count in text.counts.items() if "_" not in term) for text in texts)
        self._damping = [_SATURATION * (1 - _LENGTH_SHARE + _LENGTH_SHARE * n / _USUAL_LENGTH) for n in lengths]
        self._bar = _BAR + _BAR_GROWTH * math.log(len(texts) or 1)

    def count_holders(self, term: str) -> int:
        """Count the texts that contain a term."""
        return len(self._holders.get(term, ()))

    def rank(self, request: Mapping[str, str]) -> list[RankedMatch]:
        """List the texts that share a word with a request, best first. It comes from `extract_request_terms`."""
        shared: defaultdict[int, list[str]] = defaultdict(list)
        for term in sorted(request):
            for index in self._holders.get(term, ()):
                shared[index].append(term)
        asked = _sum_grades(request)
        return sorted((self._build_match(*each, asked) for each in shared.items()), key=lambda m: (-m.score, m.text))

    def match(self, index: int, request: Mapping[str, str], ignored: Collection[str] = ()) -> RankedMatch:
        """Match one text with a request. The `ignored` terms count as not shared."""
        shared = [term for term in sorted(request) if term in self.texts[index].counts and term not in ignored]
        return self._build_match(index, shared, _sum_grades(request))

    def find_fitting(self, request: Mapping[str, str]) -> list[RankedMatch]:
        """List the texts that fit a request, best first. A text that outranks all of those is one of them."""
        ranked = self.rank(request)
        fitting = [match for match in ranked if match.is_named or match.evidence >= self._bar]
        fitting[:0] = ranked[: ranked.index(fitting[0])] if fitting else ()
        return [match for match in fitting if match.score >= _MIN_SHARE_OF_BEST * fitting[0].score]

    def compare(self, one: int, other: int) -> tuple[float, list[str]]:
        """Return the cosine of two texts' weights, from 0 to 1, and their shared words, weightiest first."""
        first, second = self._vectors[one], self._vectors[other]
        products = {term: first[term] * second[term] for term in sorted(first.keys() & second.keys())}
        return sum(products.values()), sorted(products, key=lambda term: -products[term])

    @cached_property
    def _vectors(self) -> list[dict[str, float]]:
        vectors = []
        for index, text in enumerate(self.texts):
            weights = {term: self._weigh(index, term) for term in text.counts if is_word(term)}
            length = math.hypot(*weights.values())
            vectors.append({term: weight / length for term, weight in weights.items()})
        return vectors

    def _saturate(self, index: int, term: str) -> float:
        count = self.texts[index].counts[term]
        return count * (_SATURATION + 1) / (count + self._damping[index])

    def _weigh(self, index: int, term: str) -> float:
        rarity = math.log((len(self.texts) + _PRIOR_TEXTS) / (len(self._holders[term]) + 0.5))
        return _grade(term).weight * rarity * self._saturate(index, term)

    def _build_match(self, index: int, shared: list[str], asked: _Grade) -> RankedMatch:
        weights = {term: self._weigh(index, term) for term in shared if is_word(term)}
        name, explained = self.texts[index].name, sum(_grade(term).weight for term in weights) / (asked.weight or 1)
        named = len(name & weights.keys()) / len(name) if name else 0
        evidence = sum(_grade(t).evidence * self._saturate(index, t) * (1 + named * (t in name)) for t in shared)
        has_proper_name = any(term.startswith("_") for term in shared)
        if len(weights) == 1 and not (named or has_proper_name):
            evidence *= (1 + explained) / 2  # One word in passing is the commonest coincidence.
        return RankedMatch(
            index,
            sum(weights.values()) / (len(name) or 1) ** _NAME_LENGTH_POWER,
            evidence / (1 + asked.evidence / _PRIOR_EVIDENCE) ** _DILUTION,
            named == 1 and explained >= _NAMED_SHARE,
            has_proper_name
            or sum(not is_everyday(term) for term in weights) > 1
            or (named == 1 and any(_grade(term) is _RARE for term in name))
            or (named > 0 and explained >= _NAMED_SHARE),
            sorted(weights, key=lambda term: -weights[term]),
        )
