"""Reads what commit messages and pull requests must hold and must not: attribution, trailers, given words."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal

from heeded.rules.definitions import RuleDefinition, StepDefinition, TextPart
from heeded.rules.derivation.content.catalogue import EMOJI
from heeded.rules.derivation.content.clauses import Phrase, Statement, find_quoted, list_words
from heeded.rules.derivation.content.named_code import escape
from heeded.rules.derivation.content.points import Point, list_points, list_surroundings
from heeded.util.text import split_names

Target = Literal["commit", "pr"]

COMMITS = Phrase(
    r"(?<![-.\w])(?<!conventional )(?<!semantic )(?<!before )commit(?:s|ting)?\b(?![(-])|\bsubject lines?\b"
    r"|\bgit (?:messages?|history|log)\b|\bmessages and (?=pr|pull)"
)
PULL_REQUESTS = Phrase(r"\b(?:prs?|mrs?|(?:pull|merge)[- ]requests?)\b(?! (?:comment|review))")
_PR_TITLES = Phrase(r"\b(?:pr|mr|(?:pull|merge)[- ]request)s?(?:(?: and |/| or | & )commit)? titles?\b")
_MESSAGE_WORDS = split_names(
    "commit commits committing commitlint conventionalcommits pr prs mr mrs pull merge git subject authored author "
    "authors authorship coauthor coauthored attribution"
)
_WORDS = split_names(
    "co coauthor coauthored generated attribution attributions claude anthropic codex copilot ai llm llms agent agents "
    "assistant assistants tool yourself bot emoji emojis gitmoji em emdash plan plans checkbox checkboxes checklist "
    "checklists bullet bullets bulleted keywords mentions session conversation chat issue ticket fixes closes refs by "
    "trailer trailers footer sign signed signoff dco"
)
_GIT_TITLE = Phrase(r"\W*git\b(?: \w+)?:?$")
_PART_OF_MESSAGE = Phrase(r"^\W*(?:\w+ ){0,2}(?:subjects?|imperative|messages?)\b")
_OTHER_TEXTS = Phrase(
    r"^(?:[\w/]+ )?comments:?$|^(?:\W*\w+ ){0,2}\W*(?:changelogs?|changesets?|release notes|branch nam\w+|commenting"
    r"|docstrings?|comment style|transactions?|(?:error|log) messages?)\b"
)

_TOOLS = r"claude|anthropic|codex|openai|copilot|gemini|cursor|opencode|\bai\b|\[bot\]"
_TOOL = r"(?:claude(?: code)?|anthropic|codex|copilot|ai|llms?|agents?|assistants?|tool|yourself|bot)"
_ATTRIBUTION = Phrase(
    r"co-?\s?auth|generated[- ](?:with|by)\b|\battributions?\b|self-attribut"
    rf"|\b{_TOOL}(?:[- ]\w+)?[- ](?:signatures?|branding|mentions?|references?|footers?|credits?|trailers?|watermarks?"
    r"|bylines?|ads|advertis\w+|taglines?|authorship)\b"
    r"|\b(?:mention\w*|referenc\w+|credit\w*|advertis\w+|attribute) (?:of |to |that |an? |the |any "
    rf"|it was )*[`\"]?{_TOOL}\b"
    rf"|\b{_TOOL}[`\"]? (?:as (?:an? |the )?(?:author|contributor)|in (?:the |any |git )?(?:commit|pr\b))"
)
_REFERS_TO_RULE = Phrase(r"\brules? (?:above|below)\b")
_NAMES_TOOL = Phrase(rf"{_TOOLS}|\b{_TOOL}\b")
_OTHER_PLACE = Phrase(r"\b(?:in|to|from) (?:[\w-]+ ){0,2}(?:code|files?|docs|documentation|ui|comments?|changelog)\b")
_IN_MESSAGE = Phrase(
    r"\b(?:commit (?:messages?|subjects?|titles?|bod)|(?:pr|pull request) (?:titles?|descriptions?|bod))"
    r"|[`\"] commits\b"
    r"|\b(?:messages?|subjects?|titles?) (?:like|such as)\b|[`\"] (?:header|heading|section|prefix)"
)
_NO_LITERAL = re.compile(r"[<{/]|\.\.\.|^(?:-|git |gh |(?:main|master|develop|feat:|fix:|chore:)$)")
ISSUE = r"#\d|/issues/\d|\b[A-Z][A-Z\d]+-\d+"
_BANNED_TEXTS = (
    (Phrase(r"\bemojis?\b|gitmoji"), "emoji", EMOJI),
    (Phrase(r"\bem[- ]?dash|[`\"]—"), "em dashes", "—"),
    (Phrase(r"\btest(?:ing)?[- ]plans?\b"), "a test plan", r"(?i)^[#* ]*test(?:ing)? plan\b"),
    (Phrase(r"\bcheck(?:box(?:es)?|lists?) (?:in|to)\b"), "checkboxes", r"^\s*[-*] \[[ x]\]"),
    (Phrase(r"\bbullet(?:s| points| lists|ed)\b(?! at most)"), "bullet points", r"^\s*[-*] \S"),
    (
        Phrase(r"closing keywords|`(?:fixes|closes) #"),
        "closing keywords",
        r"(?i)\b(?:fix(?:es)?|closes?|resolves?) #\d",
    ),
    (Phrase(r"`?@`?[- ]?mentions"), "@-mentions", r"(?:^|\s)@[a-z\d-]+(?:\s|$)"),
    (Phrase(r"\b(?:session|conversation|chat) (?:links?|urls?)"), "session links", r"claude\.ai/|chatgpt\.com/"),
    (Phrase(r"\b(?:issue|ticket) (?:numbers?|ids?|references?) (?:in|to)\b"), "issue numbers", r"#\d"),
)

EVERY_TIME = Phrase(r"\b(?:must|always|every|all|each|required)\b")
INSISTS = Phrase(
    r"\b(?:must|always|requires?|required|include|add|append|use|needs?|should|mandatory|end|sign|carry|contains?"
    r"|every|all|each|disclose|forget|omit|without)\b"
)
_TRAILER = re.compile(r"((?!Co-Auth)[A-Z][A-Za-z]+(?:-[A-Za-z]+)+(?=: \S|:$)|[A-Z][a-z]+(?:-[A-Za-z]+)*-[Bb]y)(?::.*)?")
_NOT_OWN_TRAILER = Phrase(
    r"^[^`]*\b(?:preserve|keep|human|maintainer|declaration|contributor|adds|appends|bot\b|hook|automatic)|\bpr "
    r"(?:description|body)"
)
_SIGN_OFF = Phrase(
    r"signed[- ]off|\bdco\b|--signoff|git commit -s`|sign[- ]?off (?:on )?(?:all |every |each |your )?commits?"
)
_TRAILER_WORDS = Phrase(r"-by\b|\btrailers?\b|\bfooter\b|co-?author")
SOMETIMES = Phrase(r"related|relevant|\bany\b|\blinked\b|associated|applicable|corresponding|\bor\b")
NAMES_ISSUE = Phrase(
    r"(?:fixes|closes|resolves|refs):? #|\b(?:link|reference|cite|include|mention|contain)\w* (?:to )?"
    r"(?:the|an?|its) (?:\w+ ){0,2}(?:issue|ticket)\b"
)
_WHOLE_MESSAGE = Phrase(r"\b(?:messages?|subjects?|titles?) (?:like|such as)|[`\"] commits|vague|generic")
_WRITES = Phrase(r"\b(?:use|add|put|include|write|prefix|start|say|mention|contain|no)\b")


def read_message_contents(statement: Statement) -> Iterator[RuleDefinition]:
    passage = statement.passage
    has_matter = "`" in passage.text or '"' in passage.text or not _WORDS.isdisjoint(statement.words)
    if not has_matter or passage.kind == "heading" or not is_about_messages(statement):
        return
    for point in list_points(statement):
        targets = find_targets(statement, point)
        if not _REFERS_TO_RULE.search(point.clause.full_text):
            yield from _forbid_attribution(point, targets)
        if targets:
            yield from _forbid_text(point, targets)
        if "commit" in targets:
            yield from _require_in_commits(statement, point)


@lru_cache(maxsize=1)
def is_about_messages(statement: Statement) -> bool:
    passage = statement.passage
    nearby = (*(each.text for each in passage.preceding[-1:]), *passage.context[:3])
    return not _MESSAGE_WORDS.isdisjoint(statement.words) or any(map(_mentions_messages, nearby))


@lru_cache(maxsize=64)
def _mentions_messages(text: str) -> bool:
    return not _MESSAGE_WORDS.isdisjoint(list_words(text))


@lru_cache(maxsize=64)
def _find_topics(text: str) -> tuple[bool, ...]:
    return (*(bool(each.search(text)) for each in (COMMITS, PULL_REQUESTS, _PR_TITLES)), bool(_OTHER_TEXTS.match(text)))


def find_targets(statement: Statement, point: Point | None, *, titles: bool = False) -> list[Target]:
    """Tell whether an order is about commits, pull requests or both, from the nearest words that name one."""
    surroundings = list_surroundings(statement, point)
    for each in surroundings:
        names_commits, names_requests, names_titles, names_other = _find_topics(each)
        found: list[Target] = ["commit"] if names_commits else []
        needs_title = titles and (found or statement.words.isdisjoint(("title", "titles")))
        if names_titles if needs_title else names_requests:
            found.append("pr")
        if found or names_other:
            return found
    is_implied = any("conventional commit" in each.lower() for each in surroundings)
    is_under_git = any(map(_GIT_TITLE.match, statement.passage.context[:2]))
    return ["commit"] if is_implied or (is_under_git and _PART_OF_MESSAGE.search(statement.passage.text)) else []


def build_message_rule(
    reading: str, targets: list[Target], *, has: str | None = None, lacks: str | None = None, is_subject: bool = False
) -> RuleDefinition:
    """`reading` has `{}` where the kinds of text are named."""
    parts: dict[Target, tuple[TextPart, str]] = {
        "commit": ("subject", "commit subjects") if is_subject else ("message", "commit messages"),
        "pr": ("title", "pull request titles") if is_subject else ("text", "pull requests"),
    }
    steps = [StepDefinition(each, has, lacks, parts[each][0]) for each in targets]
    reading = reading.replace("{}", " and ".join(parts[each][1] for each in targets), 1)
    return RuleDefinition(id=reading, must_not=[*steps], reading=reading)


def _forbid_attribution(point: Point, targets: list[Target]) -> Iterator[RuleDefinition]:
    """Forbid the trailer, the footer or both, whichever the order names."""
    match = point.bans(_ATTRIBUTION)
    text = point.clause.full_text.lower()
    if (
        not match
        or not (targets or "auth" in match[0].lower())
        or (_OTHER_PLACE.search(text) and "commit" not in text and not PULL_REQUESTS.search(text))
    ):
        return
    names_trailer, names_footer, names_tool = "auth" in text, "generated" in text, _NAMES_TOOL.search(text)
    if match[0].lower().startswith("attribution") and not (names_tool or re.search("footer|line|trailer|commit", text)):
        return
    is_broad = "attribution" in text or not (names_trailer or names_footer)
    is_anyone = names_trailer and not names_tool and not is_broad
    patterns = []
    if names_trailer or is_broad:
        patterns.append("^co-authored-by:" + ("" if is_anyone else f".*(?:{_TOOLS})"))
    if names_footer or is_broad:
        patterns.append(rf"(?:generated|written|created|made|assisted) (?:with|by) \[?(?:{_TOOLS})")
    what = "a co-author" if is_anyone else "credit to an AI tool"
    yield build_message_rule(f"Never put {what} in {{}}", targets or ["commit"], has=f"(?i){'|'.join(patterns)}")


def _forbid_text(point: Point, targets: list[Target]) -> Iterator[RuleDefinition]:
    text = point.text
    if _OTHER_PLACE.search(text) and not (COMMITS.search(text) or PULL_REQUESTS.search(text)):
        return
    is_subject = bool(re.search(r"(?i)\b(?:title|subject)", text)) and not re.search(r"(?i)bod|descri|messag", text)
    known = [(name, pattern) for matter, name, pattern in _BANNED_TEXTS if point.bans(matter)]
    for name, pattern in known:
        yield build_message_rule(f"Never put {name} in {{}}", targets, has=pattern, is_subject=is_subject)
    if known or not _IN_MESSAGE.search(text) or _ATTRIBUTION.search(text) or "convention" in text.lower():
        return
    quoted = [each for each in point.list_quoted(banned=True) if len(each) > 2 and not _NO_LITERAL.search(each)]
    if not quoted:
        return
    shown, either = " or ".join(f'"{each}"' for each in quoted), "|".join(map(escape, quoted))
    if _WHOLE_MESSAGE.search(text) and not re.search(r"(?i)phrase|words", text):
        pattern = rf"(?i)\A(?:{either})\W*\z" + r"|\Awip\b" * ("wip" in either.lower())
        yield build_message_rule(f"Never write {{}} that say only {shown}", targets, has=pattern, is_subject=True)
    elif _WRITES.search(point.words):
        start = r"\A" if re.search(r"(?i)prefix|start", point.words) else r"(?:^|\W)#*"
        pattern = rf"(?i){start}(?:{either})(?:\W|$)"
        yield build_message_rule(f"Never put {shown} in {{}}", targets, has=pattern, is_subject=is_subject)


def _require_in_commits(statement: Statement, point: Point) -> Iterator[RuleDefinition]:
    text = point.clause.full_text
    if not INSISTS.search(f"{statement.passage.label} {text}"):
        return
    names = []
    if point.asks(_TRAILER_WORDS) and not _NOT_OWN_TRAILER.search(point.text):
        lines = [line.text for block in statement.passage.blocks[:1] for line in block.lines]
        shown = [*find_quoted(f"{text} {point.clause.later}"), *lines]
        names = [match[1] for match in map(_TRAILER.fullmatch, shown) if match]
    if not names and point.asks(_SIGN_OFF) and not _NOT_OWN_TRAILER.search(point.text):
        names = ["Signed-off-by"]
    if names:
        pattern = rf"(?i)^(?:{'|'.join(dict.fromkeys(names))}): \S"
        yield build_message_rule(f"End {{}} with the trailer {names[0]}", ["commit"], lacks=pattern)
    if point.asks(NAMES_ISSUE) and EVERY_TIME.search(text) and not SOMETIMES.search(point.words):
        yield build_message_rule("Name an issue in {}", ["commit"], lacks=rf"{ISSUE}|\A(?:Merge|Revert|fixup!)")
