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
    "amend bypass change deploy disable force force-push hardcode install introduce merge modify publish suppress "
    "touch upgrade test think throw treat try update use validate verify wait wrap write"
)
_DEMAND = re.compile(
    r"(?i)(?<!how )\b(?:must|should|shall|mustn't|shouldn't|make sure|be sure|please|you (?:need|have) to"
    r"|(?:is|are) (?:strictly )?(?:required|mandatory|forbidden|prohibited|banned|not allowed))\b"
    r"|(?:^|[,;:(—\u2013-] ?|\b(?:and|but|so|you) )(?:do not|don't|(?:always|never)\b(?! \w+[^s]s\b))|^(?:no|only use) "
)
_CLAUSE_END = re.compile(r"[:;] | [—\u2013-] ")
_OPENING_CLAUSE = re.compile(
    r"(?i)(?:(?:if|when|whenever|before|after|for|to|in|on|once|while)\b.{0,150}?, |then |first,? )"
)
_NOUN_PHRASE = re.compile(r"\S+(?: \w+)? (?:is|are|has|have)\b|\S+ of\b")
_REFERENCE = re.compile(r"[^`]{1,40}: ``\.?|``(?::| [—\u2013-]) .*")
_MAX_CLAUSES = 3


def is_order(passage: Passage) -> bool:
    if passage.kind in ("command", "heading"):
        return False
    if passage.kind == "row":
        return any(cell.polarity == "dont" or _DEMAND.search(remove_code_spans(cell.text)) for cell in passage.cells)
    words = remove_code_spans(passage.body)
    if (words.endswith(":") and len(words.split()) < 4 and not passage.blocks) or words.startswith(('"', "This file")):
        return False
    if _DEMAND.search(words) or _DEMAND.search(passage.label) or (passage.polarity and passage.is_item):
        return True
    clauses = _CLAUSE_END.split(words)[:_MAX_CLAUSES]
    if len(clauses) > 1 and len(clauses[0].split()) < 3:  # It is a label, as in "Test runner: Vitest".
        clauses = clauses[1:]
    return not _REFERENCE.fullmatch(words) and any(map(_is_imperative, clauses))


def find_opening_verb(words: str) -> str | None:
    """Return the verb that some words open with, also where it is written as in "Adding dependencies"."""
    first, _, rest = words.lower().partition(" ")
    stem = first.removesuffix("ing")
    forms = (first, stem, f"{stem}e", stem[:-1]) if stem != first else (first,)
    return next((each for each in forms if each in _VERBS), None) if rest and not _NOUN_PHRASE.match(words) else None


def _is_imperative(clause: str) -> bool:
    opening = _OPENING_CLAUSE.match(clause)
    words = clause[opening.end() :] if opening else clause
    first, _, rest = words.partition(" ")
    return bool(rest) and first.lower() in _VERBS and not _NOUN_PHRASE.match(words)
