"""Tells a passage that gives an order from one that describes."""

import re

from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.vocabulary import remove_code_spans
from heeded.util.text import split_names

_VERBS = split_names(
    "add adhere aim apply ask assume avoid be begin break bump call check choose cite clean commit confirm consider "
    "consult create declare default define delegate delete describe do document double-check edit enable ensure "
    "explain "
    "export extend extract favor favour fix focus follow format generate give group handle implement import include "
    "inspect invoke keep leave let limit load log look maintain make mark match mention minimize mock move name note "
    "open organize pass pin place prefer prefix preserve prioritize provide push put re-run read rebase rebuild refer "
    "regenerate rely remember remove rename replace reply report rerun respect respond return reuse review run save "
    "search separate set show sign skip sort specify split stage start state stay stick stop store summarize tell "
    "test think throw treat try update use validate verify wait wrap write"
)
_DEMAND = re.compile(
    r"\b(?:must|should|shall|do not|don't|mustn't|shouldn't|make sure|be sure|please|you (?:need|have) to"
    r"|(?:is|are) (?:strictly )?(?:required|mandatory|forbidden|prohibited|banned|not allowed))\b"
    r"|(?:^|[,;:—\u2013-] ?)(?:always|never)\b(?! \w+[^s]s\b)|^(?:no|only use) ",
    re.IGNORECASE,
)
_OPENING_CLAUSE = re.compile(r"(?:if|when|whenever|before|after|for|to|in|on|once|while)\b[^,:]{0,150}[,:] ", re.I)
_NOUN_PHRASE = re.compile(r"\S+(?: \w+)?(?::| [—\u2013-] | (?:is|are|has|have)\b)|\S+ of\b")
_REFERENCE = re.compile(r"[^`]{1,40}: ``\.?|``.*")


def is_order(passage: Passage) -> bool:
    if passage.kind in ("command", "heading"):
        return False
    if passage.kind == "row":
        return any(cell.polarity == "dont" or _DEMAND.search(remove_code_spans(cell.text)) for cell in passage.cells)
    words = remove_code_spans(passage.body)
    if words.endswith(":") and len(words.split()) < 4 and not passage.blocks:
        return False
    if _DEMAND.search(words) or _DEMAND.search(passage.label) or (passage.polarity and passage.is_item):
        return True
    clause = _OPENING_CLAUSE.match(words)
    words = words[clause.end() :] if clause else words
    first, _, rest = words.partition(" ")
    return bool(rest) and first.lower() in _VERBS and not _NOUN_PHRASE.match(words) and not _REFERENCE.fullmatch(words)
