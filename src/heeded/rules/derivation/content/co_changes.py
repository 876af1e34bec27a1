"""Reads orders that tie one change to another: "when you change the schema, update the docs"."""

import re
from collections.abc import Iterator

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.content.change_triggers import NEW_THING, Companion, Steps, tie_to_occasion
from heeded.rules.derivation.content.clauses import Phrase, Statement, mask_spans
from heeded.rules.derivation.content.scopes import find_paths, remove_paths, to_path_pattern
from heeded.rules.derivation.content.synced_files import tie_synced_files
from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.vocabulary import find_code_spans, is_hedged, is_known_command, list_open_exceptions
from heeded.util.text import split_names

_DUTY = Phrase(
    r"(?:^|[:;,—→] ?| - |\b(?:and|then|also|always|please|must|should|to) )\W*"
    r"(?:update|bump|add|include|create|write|register|document|export|list|record|reflect|mirror|import"
    r"|re-export)\b(?: or \w+|/\w+)?"
    r"|\b(?:must|should|needs? to|ha(?:s|ve) to) (?:also |always )?(?:have|come with|ship with|carry|get"
    r"|be (?:accompanied|covered|reflected|mirrored|registered|added|listed|documented|imported|exported|recorded))\b"
    r"|\b(?:needs?|requires?|(?:ships?|comes?) with|carries|gets|includes(?= (?:an? )?(?:\w+ )?test))\b(?! to)"
)
_DUTY_FIRST = Phrase(
    r"^\W*(?:ensure |make sure |keep )?(?P<duty>[^,;]{3,80}?) (?:(?:is|are|must be|should be) (?:always )?"
    r"(?:updated|required|mandatory|added)|up[- ]to[- ]date|updated)(?= (?:for|when|with|after|on|if))"
)
_OCCASION = Phrase(
    r",? \b(?:when(?:ever)?|if|after|before|for|with (?=every|each|any|all)|alongside|on (?=every|each|any))\b"
)
_END = Phrase(
    r"; |: (?!`)| ?— ?| - |,? (?:so|because|since|otherwise|or (?:it|the build|else)|to (?:avoid|prevent|ensure"
    r"|keep))\b"
)
_OCCASION_WORDS = split_names(
    "when whenever if after before for every each any all new adding change changes feature features fix fixes "
    "bugfixes sync lockstep identical match both together"
)
_DENIAL = Phrase(r"\b(?:not|never|no|avoid|without|skip|only|instead|rather than|automatically)\b|n't\b")
_REGISTERS = Phrase(
    r"(?:register|(?:re-)?export|import|update|bump|add (?:(?:it|(?:an? |the |one )?(?:entry|route|import|export"
    r"|case)|the \w+) )?(?:to|in|and))\b"
)
"""Opens the steps of a recipe that every case needs, unlike "add any new error types"."""
_DUTIES: tuple[tuple[Phrase, str, Steps], ...] = (
    (
        Phrase(
            r"(?<!e2e )(?<!manual )\b(?:tests?|test coverage)\b(?! (?:plan|results?|evidence|output|run|command|steps))"
        ),
        "a test",
        [
            "write @tests",
            StepDefinition("write *.{rs,zig}", has=r"#\[(?:\w+::)?test\]|\bassert|^test \""),
            StepDefinition("write *", has=r"(?i)test|spec|fixture|snap", part="path"),
        ],
    ),
    (
        Phrase(r"\bmigrations?\b(?! (?:notes?|guide|path))"),
        "a migration",
        [
            StepDefinition("write *", has="(?i)migrat|alembic", part="path"),
            StepDefinition("run *", has=r"migrat|revision|generate|db[: ]"),
        ],
    ),
    (Phrase(r"\bchangesets?\b"), "a changeset", ["write **/.changeset/**", "run changeset", "run * changeset*"]),
    (
        Phrase(r"\b(?:change ?log|release notes?|news ?fragment)\b"),
        "a changelog entry",
        [StepDefinition("write *", has=r"(?i)change|news|release|history", part="path"), "run {changie,towncrier}"],
    ),
    (
        Phrase(r"\b(?:docs|documentation|readme)\b"),
        "a change to the documentation",
        ["write @docs", "write **/docs/**"],
    ),
)


def read_co_changes(statement: Statement) -> Iterator[RuleDefinition]:
    passage = statement.passage
    if passage.kind != "sentence" or passage.polarity == "dont" or list_open_exceptions(passage):
        return
    if statement.words.isdisjoint(_OCCASION_WORDS) and not (passage.is_item and _find_occasion_above(passage)):
        return
    text = re.sub(r" \((?:see|e\.g|like|such as|for example)[^()]*\)", "", passage.body).rstrip(".")
    if re.match(r"(?i)(?:when|if|after|adding|new|every)\b", passage.label):
        text = f"{passage.label}, {text}"
    synced = list(tie_synced_files(passage, text))
    yield from synced
    for wording, occasion in () if synced else _split_duties(passage, text):
        both = f"{wording} {occasion}"
        if (
            not is_hedged(both)
            and not re.search(r"(?i)\((?:if|when|for)\b|\b(?:affected|any new|those)\b|\bthey\b", wording)
            and not _DENIAL.search(mask_spans(both))
        ):
            for duty in _parse_duties(wording):
                yield from tie_to_occasion(passage, duty, occasion)


def _split_duties(passage: Passage, text: str) -> Iterator[tuple[str, str]]:
    """Yield what is to be written, and the words that say when."""
    masked = mask_spans(text)
    first = _DUTY_FIRST.match(masked)
    matches = [first] if first else list(_DUTY.regex.finditer(masked))[:3]
    for match in matches:
        lead, rest = _END.split(text[: match.start()])[-1], _END.cut(text[match.end() :])[0]
        wording, occasion = (text[slice(*match.span("duty"))], rest) if first else _OCCASION.cut(rest)
        if is_hedged(text[: match.end()]) or re.search(
            r"(?i)\b(?:run|to|not|never)\W*$|\brun `|\($", lead + wording[-1:]
        ):
            continue
        own, above = f"{lead} {occasion}".strip(), _find_occasion_above(passage)
        if len(own.split()) > 1 and not (above and NEW_THING.search(above)):
            yield wording, own
        elif (
            not own and (added := re.match(r" (?:(?:all|any|every|each) )?(new \w+) (?:to|in) ", wording)) and not above
        ):
            yield wording, added[1]
        elif not own and (_REGISTERS.match(text) or _DUTIES[0][0].search(wording) or not find_paths(wording)):
            yield wording, above
    if not matches and text.startswith("`") and passage.lead_ins:
        lead_in = passage.lead_ins[-1].body
        if order := re.search(r"(?i),? (?:you must |also |always )*update\b[^`]*:$", lead_in):
            remark = _END.cut(text)[1]
            if not re.search(r"(?i)\b(?:if|when|only)\b", text) and not is_hedged(remark):
                yield _END.cut(text)[0], lead_in[: order.start()]


def _find_occasion_above(passage: Passage) -> str:
    above = passage.lead_ins[-1].body if passage.lead_ins else "".join(passage.headings[-1:])
    is_occasion = re.match(
        r"(?i)\W*(?:\d+\W+)?(?:when|if|after|adding|creating|(?:how )?to add|add an? |add new|new |every)", above
    )
    is_occasion = is_occasion or re.search(r"(?i)\badd(?:ing)? an? new\b", above)
    return above if is_occasion and passage.is_item else ""


def _parse_duties(wording: str) -> list[Companion]:
    paths = [
        each
        for each in find_paths(re.split(r"(?<=.) (?:see|following|from|using|like|via)\b", wording)[0])
        if " " not in each
    ]
    words = remove_paths(wording)
    if any(map(is_known_command, find_code_spans(words))) and "changeset" not in wording:
        return []
    kinds = [
        Companion(name, steps, [])
        for each, name, steps in _DUTIES
        if each.search(wording if "hange" in wording else words)
    ]
    if re.search(r"(?i)\b(?:relevant|matching|appropriate) doc", wording) and not re.search(
        r"(?i)change ?(?:log|set)", wording
    ):
        return []  # There may be no such document.
    if paths and not paths[0].endswith(("md", "/")) and re.search(r"(?i)\bdocumentation$", wording):
        return []  # The documentation of a file is not that file.
    if not paths or (kinds and kinds[0].name in ("a test", "a migration", "a changeset")):
        return kinds
    # Any of the named files will do, since "and" often means "whichever is affected".
    steps: Steps = [f"write {to_path_pattern(re.sub(r'/[^/]*[*][^/]*$', '/', each))}" for each in paths]
    return [Companion(f"a change to {' or '.join(paths)}", steps, paths)]
