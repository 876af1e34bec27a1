"""Restates an order that its layout spreads out as one plain sentence, which every reader can then take as it is."""

import re
from collections.abc import Iterator
from itertools import chain, islice

from msgspec.structs import replace

from heeded.rules.derivation.inline import read_polarity, split_label
from heeded.rules.derivation.orders import find_opening_verb
from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.vocabulary import (
    NEGATION,
    find_code_spans,
    is_command,
    is_conditional,
    is_hedged,
    is_known_command,
    is_path,
)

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
_BACK_REFERENCE = re.compile(
    r"(?i)(?:^|[(;,:—\u2013-] ?|\b(?:always|must|so|and) )"
    r"(?:(?:re-?)?(?P<verb>run|read|generate|build|do(?= this| it))"
    r"(?: it| this(?: \w+)?| the script)?(?: locally| first| again)?"
    r"|(?:(?:this|it) (?:is |must be )?)?(?:required|mandatory|must pass)) "
    r"(?P<time>(?:before|after|when(?:ever)?|if) (?:`[^`]*`|[^();`])+)"
)
_OFFERED_COMMAND = re.compile(r"(?:^|: |\b(?:[Rr]un|[Uu]se|with|via) )`([^`]+)`")
_EDIT = re.compile(
    r"(?i)(?:^|[;:—\u2013] ?)(?:instead,? )?(?P<verb>edit|modify|update|change|add|create|define) (?:[\w/-]+ ){0,5}?"
    r"`(?P<path>[^`]+)`(?: files?| instead| first)?"
)
_THEN_RUN = re.compile(
    r",? (?:and|then|and then|followed by) (?:re-?)?"
    r"(?:run|running|(?:generate|build)[\w -]{0,30} (?:with|via|using)) "
    r"| (?:→|->) (?:run )?(?=`)"
)
_REGENERATES = re.compile(r"gen\b|generat|migrat|sync|compile|codegen|proto")
_BARE_RUN = re.compile(r"Run `[^`]+`(?:(?:,| and|, and) `[^`]+`)*\.?")
_OPENING_TIME = re.compile(r"Before [^,]{1,60}, ")
_FILES_AND_COMMAND = re.compile(
    r"(?P<files>[^|:]{1,80})(?::| \||\ ?→| ->) (?:[Rr]un )?`(?P<command>[^`]+)`"
    r"(?:\.?| (?:plus|and) (?!.*\b(?:if|when)\b).*)"
)
_OF_CHANGES = re.compile(
    r"(?i)\b(?:chang(?:e|es|ed)|touch(?:ed)?|edit(?:ed)?|modif(?:y|ied)|verification|validation)\b"
)
_TIMED_RUN = re.compile(r"(?:Run|Read) .* (?:before|after) ")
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


def iter_implied_duties(passage: Passage) -> Iterator[Passage]:
    """Yield the duty that a passage gives only together with what stands beside it."""
    if "`" not in passage.text and not (passage.blocks or passage.preceding or passage.links):
        return
    if passage.kind == "sentence":
        yield from islice(chain(_resolve_pronoun(passage), _follow_edit(passage), _borrow_time(passage)), 1)
    if passage.kind in ("sentence", "row"):
        yield from _pair_files_with_check(passage)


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
    elif not passage.label:
        match = _PLAIN_LABEL.fullmatch(passage.body)
        if match and (_IS_FIRM.search(match["body"]) or find_opening_verb(match["body"])):
            yield _restate(passage, match["body"], match["label"])


def _resolve_pronoun(passage: Passage) -> Iterator[Passage]:
    """Read "run it before committing" or "(read before editing)" with the one command or file that was just named."""
    if not (match := _BACK_REFERENCE.search(passage.body)) or passage.polarity == "dont":
        return
    earlier = passage.text[: passage.text.find(match[0])]
    earlier = earlier if "`" in earlier or passage.links else "".join(each.text for each in passage.preceding[-1:])
    verb = "read" if (match["verb"] or "").lower() == "read" else "run"
    if verb == "read":
        named = {each for each in passage.links or find_code_spans(earlier) if each.endswith(".md")}
    else:
        named = set(filter(is_command, _OFFERED_COMMAND.findall(earlier)))
    if len(named) == 1 and not (is_conditional(earlier) or is_hedged(earlier) or _IS_NEGATED.search(earlier[-25:])):
        yield _restate(passage, f"Always {verb} `{named.pop()}` {match['time']}")


def _borrow_time(passage: Passage) -> Iterator[Passage]:
    """Give a bare "Run X." the time that the sentence before it opens with."""
    if _BARE_RUN.fullmatch(passage.body) and passage.preceding:
        earlier = passage.preceding[-1].body
        if (time := _OPENING_TIME.match(earlier)) and not (is_conditional(earlier) or is_hedged(earlier)):
            yield _restate(passage, f"{time[0]}{passage.body}")


def _pair_files_with_check(passage: Passage) -> Iterator[Passage]:
    """Read "`web/**`: `make lint`" in a list or a table of what to run for which change."""
    pair = _FILES_AND_COMMAND.fullmatch(passage.text)
    titles = [cell.column for cell in passage.cells[:1]] or passage.context[bool(passage.label) :][:1]
    if not (pair and titles and _OF_CHANGES.search(titles[0]) and is_known_command(pair["command"])):
        return
    if passage.cells or is_path(pair["files"].strip("`")):
        yield _restate(passage, f"After changing {pair['files']}, run `{pair['command']}`")


def _follow_edit(passage: Passage) -> Iterator[Passage]:
    """Read "edit X, then run Y", in one sentence or as numbered steps, where Y makes something out of X."""
    edit = _EDIT.search(passage.body)
    if edit and (then := _THEN_RUN.match(passage.body, edit.end())):
        order = f"run {re.split(' → | -> ', passage.body[then.end() :])[0]}"
    elif passage.first_step and (edit := _EDIT.match(passage.first_step.body)):
        order = re.sub(r"(?i)^(?:(?:re)?generate|run)\b[\w -]*?(?::| with| via| using)?(?= `|$)", "run", passage.body)
    else:
        return
    shown = [line.text for block in passage.blocks[:1] for line in block.lines[:2]]
    commands = find_code_spans(order) or shown
    is_new = edit["verb"].lower() == "create" or " new " in edit[0]
    is_due = len(commands) == 1 and (_REGENERATES.search(commands[0]) or (is_new and "valid" in commands[0]))
    if not (order.startswith("run") and is_due):
        return
    if is_path(edit["path"]) and not is_conditional(edit.string):
        time = f"After {'creating' if is_new else 'changing'} `{edit['path']}`"
        yield _restate(passage, f"{time}, {order}{':' * (order == 'run')}")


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
        elif (
            _IS_FIRM.search(cell.text) or _TIMED_RUN.match(cell.text) or re.search(r"(?i)rule|convention", cell.column)
        ):
            yield from _restate_note(passage, "" if cell is cells[0] else subject, cell.text)


def _restate_note(passage: Passage, subject: str, note: str) -> Iterator[Passage]:
    """Read a note on a path, a command or a topic. A ban that names nothing is about that subject."""
    if not subject.startswith("`"):
        yield _restate(passage, note, subject if len(subject) < 40 else "")
    elif (ban := _ABOUT_IT.search(note)) and not re.search(r"(?i)\b(?:if|when|unless|in|on|for)\b", note):
        yield _restate(passage, f"Never {ban['verb'].lower()} {subject}")
    elif passage.kind == "command" and (own := re.search(rf"(?i)\b{NEGATION} [^()]+", note)):
        yield _restate(passage, own[0])
