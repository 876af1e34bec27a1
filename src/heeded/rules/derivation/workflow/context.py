"""Decides what a passage inherits from its label, lead-ins and headings, and whether it binds the agent at all."""

import re
from functools import lru_cache

from msgspec.structs import replace

from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.vocabulary import (
    NEGATION,
    PROGRAMS,
    is_hedged,
    list_open_exceptions,
    remove_code_spans,
)
from heeded.rules.derivation.workflow.changed_files import narrow_files
from heeded.rules.derivation.workflow.occasions import UNKNOWN, Occasion, read_title, split_occasion
from heeded.rules.derivation.workflow.wording import mask_spans, split_asides

_MAX_CONTEXT_CHARS = 400
_NOT_FOR_THE_AGENT = re.compile(
    r"\b(?:optional|examples?|sample|troubleshoot\w*|faq|windows|macos|for (?:humans|users|maintainers|learners)"
    r"|humans?|maintainers? only|deprecated|legacy|recommended|suggested|nice to have|on demand"
    r"|common (?:\w+ )?(?:failures|errors|problems|fixes))\b",
    re.IGNORECASE,
)
_SPECIAL_JOB = re.compile(
    r"^\W*(?:[\d.]+ )?(?!\w+ (?:a )?(?:PRs?|pull requests?|commits?)\b)(?:how to |to )?"
    r"(?:add(?:ing)?|creat(?:e|ing)|upgrad(?:e|ing)|migrating|rolling|porting|cutting|updating"
    r"|debugging|reviewing|bumping|implementing) |\b(?:releas(?:e|es|ing)|publishing|deploy(?:ment|ing)?|hotfix)\b",
    re.IGNORECASE,
)
_SET_UP = re.compile(
    r"\b(?:set-?up|set up|install(?:ation|ing)|getting started|quick ?start|prerequisites|first[- ]time"
    r"|bootstrap\w*)\b",
    re.IGNORECASE,
)
_AUTOMATIC = re.compile(
    r"\b(?:hooks?|ci|pipeline|workflows?|actions|husky|script|it|this|which|that)\b(?: \w+)? "
    r"(?:runs|will run|executes|performs|enforces|checks|does)\b|\bautomatically\b",
    re.IGNORECASE,
)
_CONDITIONAL = re.compile(
    r"^\W*(?:if|when|whenever|while|during|in case|on|inside|in (?!this|general|short|order))\b", re.I
)
_GENERAL = re.compile(
    r"when (?:you are |you're )?(?:working|developing|contributing|coding|making (?:code )?changes|writing code|running"
    r"(?: \w+)? commands|using git|committing|pushing|in doubt)"
    r"(?: (?:in|on|to|with) (?:this|the) \w+)?\b(?! (?:in|on|with) )",
    re.IGNORECASE,
)
_LIMITING = re.compile(r"(?i)\b(?:if|when|whenever|while|during|once|after|before|until)\b|^(?:for|in|on|inside|to) ")
_GENERAL_PURPOSE = re.compile(r"(?i)(?:for|in) (?:this \w+|(?:all )?(?:python |js )?(?:package|dependency) management)")
_PART_OF_CHECKLIST = re.compile(
    r"(?i)\W*(?:(?:step )?\d+[.:)] )?(?:run (?:the |all )?)?"
    r"(?:front-?end|back-?end|python|rust|go|typescript|lint(?:ing|ers?)?|format(?:ting)?|tests?|type ?check(?:s|ing)?)"
    r"(?: (?:checks|code|changes))?\W*"
)
_ENTRY = re.compile(r"(?:`(?P<span>[^` ]+)`|[\w./-]+(?:/|\.[a-z]{2,4}))(?: \([^()]*\))?(?::| [—\u2013-]{1,2}) ")
_DOCS_ONLY = re.compile(
    r"\b(?:docs?|documentation|markdown|prose)[- ]only\b|\bonly (?:\w+ )?(?:docs|documentation)\b", re.I
)


def _list_titles(passage: Passage) -> list[str]:
    """List a passage's label and headings, nearest first. The text's own title says nothing of its parts."""
    headings = [each for each in passage.headings if each != passage.outline.title or read_title(each).is_timed]
    return [each for each in (passage.label, *reversed(headings)) if each]


def has_open_exception(passage: Passage) -> bool:
    """Tell whether it has an exception that no rule states. Checks already leave changes to documents alone."""
    return any(not _DOCS_ONLY.search(each) for each in list_open_exceptions(passage))


def binds_everywhere(passage: Passage) -> bool:
    """Tell whether nothing above a passage limits it to a situation, or to someone other than the agent."""
    for text in (*(each.text for each in passage.lead_ins), *_list_titles(passage)[:3]):
        if _limits(text[:_MAX_CONTEXT_CHARS]):
            return False
    return not any(_is_conditional_opening(each.body) for each in passage.preceding[-1:])


@lru_cache(maxsize=256)
def _limits(text: str) -> bool:
    words = remove_code_spans(text)
    if re.match(r"\W*For (?!all\b|every|any\b|(?:AI |coding )*agents|Claude)", words):
        return True
    return _is_conditional_opening(words) or (len(words) < 60 and bool(_NOT_FOR_THE_AGENT.search(words)))


def _is_conditional_opening(words: str) -> bool:
    return bool(_CONDITIONAL.match(words)) and not _GENERAL.search(words)


def is_limited(opening: str) -> bool:
    """Tell whether the words before an order limit it to a situation or a purpose."""
    return bool(_LIMITING.search(opening)) and not _GENERAL.search(opening) and not _GENERAL_PURPOSE.match(opening)


def is_plain_opening(words: str) -> bool:
    """Tell whether the words before an order neither limit nor negate it."""
    is_negated = re.search(rf"(?i)\b(?:{NEGATION}|not)\b[^;—]*$", words)
    return not (is_negated or is_limited(words) or is_limited(words.rpartition(": ")[2]))


def get_introduction(passage: Passage) -> str:
    """Return the nearest lead-in, or else the nearest heading."""
    return passage.lead_ins[-1].text[:_MAX_CONTEXT_CHARS] if passage.lead_ins else "".join(passage.headings[-1:])


def describes_a_part(passage: Passage) -> bool:
    """Tell whether a passage belongs to an entry that says what one folder, file or hook is or does."""
    entry = _ENTRY.match(passage.paragraph[0].text) if passage.is_item and passage.paragraph else None
    if not entry or entry["span"] in PROGRAMS or entry[0].startswith("`./"):
        return False
    return not re.search(r"(?i)\b(?:always|never|must|do not|don't|forbidden)\b", split_asides(passage.text)[0])


def is_in_special_job(passage: Passage) -> bool:
    """Tell whether the nearest heading names a job, such as a release, that most work is no part of."""
    return any(_SPECIAL_JOB.search(each) for each in passage.headings[-1:] if each != passage.outline.title)


def is_set_up(passage: Passage) -> bool:
    return any(_SET_UP.search(each) for each in _list_titles(passage)[:2])


def inherit_occasion(passage: Passage, own: Occasion) -> Occasion:
    """Complete a passage's own occasion from its context. The nearest statement of a time or a scope wins."""
    occasion = own
    lead_ins = [_read_lead_in(each.text[:_MAX_CONTEXT_CHARS]) for each in reversed(passage.lead_ins)]
    titles = _list_titles(passage)
    if any(_NOT_FOR_THE_AGENT.search(each) for each in titles[:2]):
        return UNKNOWN
    if _AUTOMATIC.match(passage.label):
        return UNKNOWN
    if not own.is_timed and any(re.search(r"(?i)\bhooks?\b", each) for each in titles[:2]):
        return UNKNOWN
    if not own.names_files and any(_SPECIAL_JOB.search(each) for each in titles[:3]):
        return UNKNOWN
    nearest = bool(passage.label) + (passage.kind != "heading")
    nearest += bool(titles[nearest - 1 : nearest] and _PART_OF_CHECKLIST.fullmatch(titles[nearest - 1]))
    titled = [read_title(each) for each in titles]
    titled[nearest:] = [Occasion(files=each.files) for each in titled[nearest:]]  # A time reaches no other subsection.
    for inherited in (*lead_ins, *titled):
        if inherited.is_unknown and (inherited in lead_ins or not occasion.is_timed):
            return UNKNOWN
        if occasion.is_timed or inherited.is_unknown:
            inherited = Occasion(files=inherited.files)
        occasion = replace(occasion, files=narrow_files(occasion.files, inherited.files)).merge(inherited)
    return occasion


@lru_cache(maxsize=256)
def _read_lead_in(text: str) -> Occasion:
    masked = mask_spans(text)
    if is_hedged(text) or _AUTOMATIC.search(masked.words) or _SPECIAL_JOB.match(masked.words):
        return UNKNOWN
    if len(text) < 50 or text.startswith("Example"):
        return UNKNOWN if _NOT_FOR_THE_AGENT.search(masked.words) else read_title(text)
    if re.match(r"To \w+", text):
        return UNKNOWN
    occasion, _ = split_occasion(masked, masked.words)
    return replace(occasion, is_unknown=False) if _GENERAL.search(text) else occasion
