"""Reads orders about the style of a commit message or a pull request title: mood, case, length, body."""

import re
from collections.abc import Iterator

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.content.clauses import Phrase, Statement
from heeded.rules.derivation.content.messages import (
    build_message_rule,
    find_targets,
)
from heeded.rules.derivation.content.points import Point
from heeded.rules.derivation.content.subjects import ANY_TYPE, AUTOMATIC, CONVENTIONAL, list_message_points
from heeded.util.text import split_names

_WORDS = split_names(
    "char chars character characters col cols columns wrap wrapped line liner liners multiline only body bodies "
    "imperative tense lowercase case capitalize capitalise capitalized capitalised capitalization capital "
    "uppercase english chinese japanese korean russian descriptive meaningful informative clear period periods "
    "stop dot punctuation conventional semantic prefix prefixes scope scopes"
)
_LENGTH = Phrase(
    r"(?:under|below|max(?:imum)?\.?\D{0,20}|at most|within|(?:less|fewer|more|longer) than|exceed|limit\D{0,25}|to"
    r"|[≤<]=?)"
    r" ?(?:\d\d[-\u2013])?(\d{2,3})[- ]?(?:char|col)|\b(\d{2,3})[- ]char\w* (?:\w+ )?(?:or (?:less|fewer)|max|limit)"
)
_IN_SCRIPT = Phrase(r"(?<!or )\bin (?:simplified |traditional )?(chinese|japanese|korean|russian)\b(?! or)")
_WRAP = Phrase(r"\bwrap\w*\b\D{0,30}(\d{2,3})\b")
_SINGLE_LINE = Phrase(
    r"(?:messages?|commits) (?:(?:must|should) be |to |are |as |on )(?:a )?(?:short,? )?(?:single|one)[- ]line"
    r"|(?:single|one)[- ]line(?:rs?)?,? (?:\w+ )?(?:commit|messages?|only)|^(?:single|one)[- ]line(?:$|,)"
    r"|\bsubject(?: line)? only"
)
_BODY = Phrase(
    r"\b(?:(?<=no )|(?<=no commit )|(?<=add a )|(?<=write a )|(?<=include a )|(?<=have a ))"
    r"(?:commit |message )?bod(?:y|ies)(?=$|,| or | that| expl)"
)
_NAMES_SUBJECT = Phrase(r"subject|title|first line|summar|header|description|commit|message")
_NAMES_OTHER_PART = Phrase(r"\b(?:branch|scope|type|bod(?:y|ie)|comment|file|code|name)s?\b(?![(`>])")
_AFTER_PREFIX = r"\A(?:\w+(?:\([^()]*\))?!?: |\[[^\]]*\] )?"
_VERB_STEMS = (
    "add|fix|refactor|implement|correct|document|clean|revert|bump|updat|remov|chang|improv|creat|renam|mov|rais|delet"
    "|replac|increas|enabl|disabl|introduc|resolv|handl|migrat|upgrad|extract|adjust|prevent|reduc|simplifi|dropp"
)
_PAST_TENSE = rf"(?i){_AFTER_PREFIX}(?:{_VERB_STEMS})ed "
_CAPITALIZED = rf"{_AFTER_PREFIX}[A-Z][a-z]+ "
_ASKED_STYLES = (
    (
        Phrase(r"\bimperative\b"),
        "in the imperative mood",
        rf"(?i){_AFTER_PREFIX}(?:adds|fixes|updates|removes|improves|implements|(?:{_VERB_STEMS})(?:ed|ing)) ",
    ),
    (
        Phrase(
            r"\b(?:descriptive|meaningful|informative|clear)\b[\w, ]{0,30}\b(?:messages?|titles?|subjects?)\b|\b"
            r"(?:messages?|titles?)\b[\w, ]{0,30}\b(?:descriptive|meaningful|informative)"
        ),
        'as more than a bare word such as "update" or "wip"',
        r"(?i)\A(?:\w+: )?(?:wip|fix(?:es|ed)?|updates?|updated|changes?|stuff|misc|te?mp|done|commit|save|x|asdf"
        r"|minor)(?: (?:stuff|things|it|bugs?|code|files?|changes))?\W*\z",
    ),
    (Phrase(r"\bpresent[- ]tense"), "in the present tense", _PAST_TENSE),
    (Phrase(r"\blower[- ]?case\b"), "in lower case", _CAPITALIZED),
    (
        Phrase(r"\bcapitali[sz]e|\b(?:capital|upper-?case) letter|sentence[- ]case"),
        "with a capital first letter",
        r"\A[a-z]+ ",
    ),
    (
        Phrase(r"(?<!plain )\benglish\b|英文|英語"),
        "in English",
        r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Cyrillic}\p{Arabic}]{4}",
    ),
)
_BANNED_STYLES = (
    (
        Phrase(r"\bperiods?\b|full stop|trailing (?:dot|punctuation)|\bdot at"),
        "without a final full stop",
        r"[^.]\.\s*\z",
    ),
    (Phrase(r"\bcapitali[sz]"), "in lower case", _CAPITALIZED),
    (Phrase(r"\bpast[- ]tense"), "in the present tense", _PAST_TENSE),
    (
        Phrase(rf"{CONVENTIONAL.source}|\btype prefix|prefix\w* (?:like|such as) `(?:feat|fix)"),
        "without a type prefix",
        rf"\A(?:{ANY_TYPE})(?:\([^()]*\))?!?: ",
    ),
    (
        Phrase(r"(?:(?<=no )|(?<=use )|(?<=add )|(?<=use a )|(?<=add a ))scopes?(?:$| in\b)"),
        "without a scope",
        r"\A[a-z]+\([^()]*\)!?: ",
    ),
)
_BACK_TO_SUBJECT = Phrase(r"subject|title|first line|summary|descr|commit m")
_OTHER_PART_FOLLOWS = Phrase(r"\w* (?!and )(?:\w+ )?(?:(?:scope|type|branch)s?\b|bod|per line)")
_NO_MULTI_LINE = Phrase(r"\b(?:no|never|not) (?:\w+ )?multi-?line commit")


def read_message_styles(statement: Statement) -> Iterator[RuleDefinition]:
    passage = statement.passage
    if passage.kind == "heading" or (_WORDS.isdisjoint(statement.words) and passage.text.isascii()):
        return
    for point in list_message_points(statement):
        yield from _require_style(statement, point)
        yield from _require_body(statement, point)


def _require_style(statement: Statement, point: Point) -> Iterator[RuleDefinition]:
    def is_about_subject(match: re.Match[str]) -> bool:
        before = f"{' '.join(point.clause.earlier[-1:])}: {point.words[: match.start()]}"
        other = list(_NAMES_OTHER_PART.regex.finditer(before))
        is_other = other and not _BACK_TO_SUBJECT.search(before[other[-1].end() :] + point.words[match.start() :])
        is_other = is_other and not CONVENTIONAL.search(before) and "`" not in before[other[-1].end() :]
        return not is_other and not _OTHER_PART_FOLLOWS.match(point.words[match.end() :])

    breaks = [(f"Write {{}} {name}", pattern, point.asks(matter)) for matter, name, pattern in _ASKED_STYLES]
    breaks += [(f"Write {{}} {name}", pattern, point.bans(matter)) for matter, name, pattern in _BANNED_STYLES]
    for length in (each for each in point.find(_LENGTH) if "wrap" not in point.text[: each.end()].lower()):
        limit = int(length[1] or length[2])
        breaks.append((f"Keep {{}} within {limit} characters", rf"\A.{{{limit + 1}}}", length))
    if language := point.asks(_IN_SCRIPT):
        breaks.append((f"Write {{}} in {language[1].title()}", r"\A[\x00-\x7F]*\z", language))
    found = [(reading, pattern) for reading, pattern, match in breaks if match and is_about_subject(match)]
    is_named = _NAMES_SUBJECT.search(" ".join([*point.clause.earlier[-1:], point.text]))
    if re.match(r"`[^`]*` is ", point.text):  # It explains a part of the template.
        return
    if found and (is_named or len(point.text) < 80) and (targets := find_targets(statement, point, titles=True)):
        for reading, pattern in found:
            yield build_message_rule(reading, targets, has=pattern, lacks=AUTOMATIC, is_subject=True)


def _require_body(statement: Statement, point: Point) -> Iterator[RuleDefinition]:
    is_single = point.asks(_SINGLE_LINE) or point.bans(_BODY) or _NO_MULTI_LINE.search(point.text)
    if is_single and not point.bans(_BODY) and any("body" in each.text for each in statement.passage.paragraph):
        return
    wrap = point.asks(_WRAP)
    if not (is_single or wrap or point.asks(_BODY)) or "commit" not in find_targets(statement, point):
        return
    only_trailers = r"(?i)\A(?:\W*generated with|[\w-]+: |(?:fixes|closes|refs) #)"
    if is_single:
        step = StepDefinition("commit", has=r"\S", lacks=only_trailers, part="body")
        reading = "Write commit messages of one line, apart from trailers"
    elif wrap:
        # A line with a link or a trailer cannot be wrapped.
        step = StepDefinition("commit", has=rf"^[^:/\n]{{{int(wrap[1]) + 1}}}", part="body")
        reading = f"Wrap commit bodies at {wrap[1]} characters"
    elif re.search(r"(?i)\b(?:must|always|every)\b", point.words):
        step = StepDefinition("commit", lacks=rf"\n\S|{AUTOMATIC}")
        reading = "Give each commit message a body"
    else:
        return
    yield RuleDefinition(id=reading, must_not=step, reading=reading)
