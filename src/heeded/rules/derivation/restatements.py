"""Restates an order that its layout spreads out as one plain sentence, which every reader can then take as it is."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from heeded.rules.derivation.inline import read_polarity, split_label
from heeded.rules.derivation.orders import find_opening_verb
from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.vocabulary import NEGATION, is_command, is_known_command, is_path

_FIRM = rf"(?i:\b(?:{NEGATION}|always|must)\b)"
_IS_FIRM = re.compile(_FIRM)
_IS_NEGATED = re.compile(rf"(?i)\b(?:{NEGATION}|not|no|only|always|instead|prefer|without)\b")
_THESE = r"(?: (?:any of )?(?:these|the following|those)(?: [\w-]+){0,3}| (?:files|directories|paths|commands))?"
_OPEN_ORDER = re.compile(
    rf"(?i)(?:^|[:(—\u2013-] ?|\byou )(?P<order>(?:{NEGATION}|always) (?:manually |directly )?"
    r"(?:edit|modify|touch|change|commit|run|use|import|add|create|delete|read|call)"
    rf"(?:(?: or |/)[a-z]+)?){_THESE}(?: by hand| directly| manually)?\W*$"
)
_NAMED_THING = re.compile(r"(?:(?:[\w-]+ ){0,3}\(?)?`(?P<span>[^`]+)`")
_PLAIN_LABEL = re.compile(r"(?P<label>[A-Za-z][\w/&+-]*(?: [\w/&+-]+){0,2}): (?P<body>\S+ \S.*)")
_OWN_VERB = re.compile(r"\b(?:is|are|was|will|can|may|should|must|has|have|does|causes|breaks|fails)\b")
_ABOUT_IT = re.compile(
    rf"(?i)\b{NEGATION} (?:manually |directly |hand-)?(?P<verb>edit|modify|touch|commit|run|use)"
    r"(?: (?:it|this|them|these))?(?: by hand| directly| manually)?(?= ?(?:[).,;!|—\u2013-]|$))"
)
_MAX_CELLS = 6


def iter_restatements(passage: Passage) -> Iterator[Passage]:
    """Yield other ways to read a passage, the likeliest first."""
    if passage.kind == "row":
        yield from _restate_row(passage)
    elif passage.kind == "command":
        if _IS_FIRM.search(passage.label) and passage.label in passage.quote and passage.polarity != "dont":
            yield from _restate_note(passage, passage.text, passage.label)
    elif passage.kind == "heading":
        if _IS_FIRM.search(passage.body):
            yield _restate(passage, passage.body)
    else:
        yield from _complete_item(passage)
        yield from _restate_label(passage)


def _restate(passage: Passage, words: str, label: str = "") -> Passage:
    body = split_label(words, words)[1]
    text = f"{label}: {body}" if label else body
    copy = replace(passage, kind="sentence", text=text, body=body, label=label, polarity=None, cells=[])
    copy.paragraph = [copy if each is passage else each for each in passage.paragraph] or [copy]
    return copy


def _complete_item(passage: Passage) -> Iterator[Passage]:
    """Join an item to the "Never", "Always" or "Do not edit:" above it."""
    if passage.preceding and passage.preceding[-1] not in passage.lead_ins[-1:] and not passage.polarity:
        return
    introduction = passage.lead_ins[-1].text if passage.lead_ins else "".join(passage.headings[-1:])
    opened = _OPEN_ORDER.search(introduction[-120:]) if passage.is_item else None
    if not (opened or passage.polarity):
        return
    is_titled = passage.label and not read_polarity(passage.label)
    words = passage.label if is_titled and passage.label.count(" ") + passage.label.count("`") else passage.body
    if _IS_NEGATED.search(re.split(r"[,;(—\u2013]| - ", words)[0]):
        return
    opening = "Always" if passage.polarity == "do" else "Never"
    thing = _NAMED_THING.match(words)
    if verb := find_opening_verb(words):
        restated = f"{opening} {verb} {words.partition(' ')[2]}" if passage.polarity else ""
    elif _OWN_VERB.search(re.split(r"[:;(—\u2013]| - ", words)[0]):
        return
    elif opened:
        restated = f"{opened['order']} {words}"
    elif passage.polarity == "dont" and passage.is_item and thing:
        span = thing["span"]
        verb = "run" if is_known_command(span) and is_command(span) else "" if is_path(span) else "use"
        restated = f"Never {verb} {words}" if verb else ""
    else:
        return
    if restated:
        copy = _restate(passage, restated)
        # The lead-in is now part of the sentence, and limits it no further.
        copy.lead_ins = passage.lead_ins[:-1] if len(introduction) < 30 else passage.lead_ins
        yield copy


def _restate_label(passage: Passage) -> Iterator[Passage]:
    """Read a label that is itself the order, and split off one that is not emphasised."""
    if passage.polarity == "dont":
        return
    if " " in passage.label and (_IS_FIRM.search(passage.label) or passage.label.startswith(("No ", "Use "))):
        if not re.search(r"(?i)\b(?:if|when|only|unless|except|for|in)\b", passage.body):
            yield _restate(passage, passage.label)
    elif not passage.label and (match := _PLAIN_LABEL.fullmatch(passage.body)):
        if _IS_FIRM.search(match["body"]) or find_opening_verb(match["body"]):
            yield _restate(passage, match["body"], match["label"])


def _restate_row(passage: Passage) -> Iterator[Passage]:
    """Read a cell that is an order, with the first cell as its subject."""
    cells = passage.cells[:_MAX_CELLS]
    subject = cells[0].text if cells else ""
    introduction = passage.lead_ins[-1].text if passage.lead_ins else "".join(passage.headings[-1:])
    if subject.startswith("`") and (opened := _OPEN_ORDER.search(introduction[-120:])):
        yield _restate(passage, f"{opened['order']} {subject}")
    for cell in cells:
        if cell.polarity == "dont" and re.match(r"(?i)edit|modif", cell.column) and subject.startswith("`"):
            yield _restate(passage, f"Never edit {subject}")
        elif cell.polarity == "dont" and (verb := find_opening_verb(cell.text)) and not _IS_NEGATED.search(cell.text):
            yield _restate(passage, f"Never {verb} {cell.text.partition(' ')[2]}")
        elif _IS_FIRM.search(cell.text) or (re.search(r"(?i)rule|convention", cell.column) and " " in cell.text):
            yield from _restate_note(passage, "" if cell is cells[0] else subject, cell.text)


def _restate_note(passage: Passage, subject: str, note: str) -> Iterator[Passage]:
    """Read a note on a path, a command or a topic. A ban that names nothing is about that subject."""
    if not subject.startswith("`"):
        yield _restate(passage, note, subject if len(subject) < 40 else "")
    elif (ban := _ABOUT_IT.search(note)) and not re.search(r"(?i)\b(?:if|when|unless|in|on|for)\b", note):
        yield _restate(passage, f"Never {ban['verb'].lower()} {subject}")
    elif passage.kind == "command" and (own := re.search(rf"(?i)\b{NEGATION} [^()]+", note)):
        yield _restate(passage, own[0])
