"""Detects whether an arm receives another arm's text. It does no I/O.

Texts are compared by content, since a copy may have any name and layout.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Literal

from heeded.addons.imports import split_joined_imports
from heeded.addons.recognition import search_text, split_pieces, strip_invisible
from heeded.study.workspace.addons import DESCRIBED_KINDS, StudyAddon

TextOverlap = Literal["none", "some", "most"]

_NOT_WORDS = bytes(code for code in range(128) if not chr(code).isalnum())
_SENTENCE_END = re.compile(r"(?<=[.!?。])")
MIN_DISTINCTIVE_LENGTH = 16
"""Counted in letters and digits. A shorter text can occur inside another sentence by chance."""
_MIN_SENTENCE_LENGTH = 6
_PARAGRAPH_LENGTH = 120
"""Counted in letters and digits. Unrelated files often share less text than this."""
_MAX_SHARED_SENTENCES = 2
"""This many shared sentences may be boilerplate, however much of a short file they make up."""
_NEARLY_ALL, _HALF = 0.8, 0.5


def normalize_letters(text: str | bytes) -> bytes:
    """Drop spacing, case and punctuation, so that a copy with other bullets or line breaks still matches."""
    return (text.encode(errors="replace") if isinstance(text, str) else text).translate(None, _NOT_WORDS).lower()


def split_sentences(text: str) -> list[bytes]:
    """List a text's normalised sentences, without its front matter, comments, headings and imports."""
    lines = (piece.text for piece in split_pieces(text) if piece.role == "plain" and not piece.text.startswith("#"))
    sentences = (normalize_letters(sentence) for line in lines for sentence in _SENTENCE_END.split(line))
    return [sentence for sentence in sentences if sentence and not sentence.isdigit()]


def build_search_text(texts: Iterable[str]) -> bytes:
    """Join texts for `measure_overlap`, each with and without the parts that an agent may strip from it."""
    forms = []
    for text in texts:
        sentences = split_sentences(text)
        forms += [normalize_letters(text), b"".join(sentences)]
        forms += [_delimit_sentence(each) for each in sentences if len(each) < MIN_DISTINCTIVE_LENGTH]
    return b" ".join(forms)


def _delimit_sentence(sentence: bytes) -> bytes:
    """Mark a sentence's ends, so that it matches only a whole sentence."""
    return b"|" + sentence + b"|"


def has_own_text(text: str) -> bool:
    """Return whether a file holds more than imports, comments and front matter."""
    return any(piece.role == "plain" and normalize_letters(piece.text) for piece in split_pieces(text))


def contains_whole_addon(texts: Sequence[str], addon: StudyAddon) -> bool:
    """Return whether the texts contain each text of the add-on, unedited and in one piece."""
    whole, worded = strip_invisible("".join(texts)), [text for text in addon.texts if has_own_text(text)]
    return bool(worded) and all(search_text(text, whole).whole for text in worded)


def measure_overlap(addon: StudyAddon, sent: bytes, deferred: bytes = b"", own: bytes = b"") -> TextOverlap:
    """Measure how much of an add-on an arm receives, apart from what the arm's `own` treatments share with it.

    `deferred` is text that arrives only once the model loads a skill or works in a folder. Each imported file is also
    measured separately.
    """
    is_skill = addon.treatment.kind in DESCRIBED_KINDS
    parts = [[each for each in split_sentences(part) if each not in own] for part in _iter_addon_parts(addon)]
    held = []
    for number, part in enumerate(parts):
        # Skills made from one template share a short body.
        is_template = is_skill and number > 0 and _sum_lengths(part) < _PARAGRAPH_LENGTH
        sought = {
            each: each if _sum_lengths(part) >= MIN_DISTINCTIVE_LENGTH else _delimit_sentence(each) for each in part
        }
        held.append([each for each in part if sought[each] in sent or (not is_template and sought[each] in deferred)])
    weighed, all_held = list(zip(held, parts, strict=True)), list(chain(*held))
    lacks_imports = any(each.text is None and each.is_document for each in addon.imports)
    if not is_skill and (len(parts) > 1 or lacks_imports) and _sum_lengths(parts[0]) < _PARAGRAPH_LENGTH:
        # The few words around a file's imports are often a standard opening, so they count only as part of the whole.
        weighed[0] = ([], []) if lacks_imports else (all_held, list(chain(*parts)))
    if any(_is_mostly_found(found, part, _NEARLY_ALL if is_skill else _HALF) for found, part in weighed):
        return "most"
    return (
        "some"
        if _sum_lengths({each for each in all_held if len(each) >= MIN_DISTINCTIVE_LENGTH}) >= _PARAGRAPH_LENGTH
        else "none"
    )


def _is_mostly_found(held: Sequence[bytes], part: Sequence[bytes], least_share: float) -> bool:
    if len(held) == len(part):
        return _sum_lengths(held) >= _MIN_SENTENCE_LENGTH
    sentences = sum(len(each) >= MIN_DISTINCTIVE_LENGTH for each in held)
    return sentences > _MAX_SHARED_SENTENCES and _sum_lengths(held) >= least_share * _sum_lengths(part)


def _iter_addon_parts(addon: StudyAddon) -> Iterator[str]:
    if addon.treatment.kind in DESCRIBED_KINDS:
        yield from (addon.text, addon.body)
    else:
        yield from (part for text in addon.texts for part in split_joined_imports(text))


def _sum_lengths(found: Iterable[bytes]) -> int:
    return sum(map(len, found))
