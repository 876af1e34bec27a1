"""Reads what commit messages and pull requests must hold and must not: attribution, trailers, a template."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Literal

from heeded.rules.definitions import RuleDefinition, StepDefinition, TextPart
from heeded.rules.derivation.content.catalogue import EMOJI
from heeded.rules.derivation.content.clauses import Clause, Phrase, Prohibition, Statement, find_quoted, is_softened
from heeded.rules.derivation.content.named_code import escape
from heeded.rules.derivation.content.scopes import has_only_filler, list_conditions
from heeded.rules.derivation.vocabulary import is_hedged, list_open_exceptions
from heeded.util.text import split_names

Target = Literal["commit", "pr"]

COMMITS = Phrase(
    r"(?<!-)(?<!conventional )\bcommit(?:s|ting)?\b|\bsubject lines?\b|\bgit messages?\b|\bmessages and (?=pr|pull)"
)
PULL_REQUESTS = Phrase(r"\b(?:prs?|mrs?|(?:pull|merge)[- ]requests?)\b")
_PR_TITLES = Phrase(r"\b(?:pr|mr|(?:pull|merge)[- ]request)s? titles?\b")
_ABOUT_MESSAGES = Phrase(r"commit|\b[pm]rs?\b|(?:pull|merge).request|git message|subject line|co-?auth|attribution")
_ABOUT_COMMENTS = Phrase(r"(?:\w+ )?comments:?$")
_ITEM = Phrase(", ")
_SEPARATE_DEMAND = Phrase(r"(?:and )?(?:link|include|add|mention) ")
_GIT_WORDS = split_names(
    "commit commits committing pr prs pull request requests opening open submitting submit making create message "
    "messages git before after ai assisted agent agents llm work title description descriptions changes github issue "
    "comment comments issues if public facing"
)

_TOOLS = r"claude|anthropic|codex|openai|copilot|gemini|cursor|opencode|\bai\b|\[bot\]"
_NAMES_TOOL = Phrase(rf"{_TOOLS}|agent|yourself|llm|\bbot")
_ATTRIBUTION = Phrase(
    r"co-?auth|generated (?:with|by)|attribution (?:footer|line|trailer)|^(?:claude|ai)(?: code)? (?:in|or)\b"
    r"|\b(?:ai|claude|agent|llm|tool|assistant)(?: code)?[- ]"
    r"(?:attribution|signatures?|branding|mentions?|references?|footers?)"
)
_TAKES_AWAY = Phrase(r"strip|drop|omit|forget|skip|push|hide")
_OTHER_PLACE = Phrase(r"\b(?:code|files?|docs|documentation|ui)\b")
_IN_MESSAGE = Phrase(r"\b(?:in|to) (?:the |any |a |your )?(?:commit messages?|pr (?:titles?|descriptions?|body))")
_BANNED_TEXTS = (
    (Phrase(r"\bemojis?\b|gitmoji"), "emoji", EMOJI),
    (Phrase(r"\bem[- ]?dash|—"), "em dashes", "—"),
    (Phrase(r"\btest[- ]plan\b"), "a test plan", r"(?i)^[#* ]*test(?:ing)? plan\b"),
    (
        Phrase(r"closing keywords|`(?:fixes|closes) #"),
        "closing keywords",
        r"(?i)\b(?:fix(?:es)?|closes?|resolves?) #\d",
    ),
    (Phrase(r"`?@`?[- ]?mentions"), "@-mentions", r"(?:^|\s)@[a-z\d-]+(?:\s|$)"),
)
_BANNED_IN_SUBJECT = (
    (Phrase(r"\bperiod\b|full stop"), "a final full stop", r"[^.]\.\s*\z"),
    (Phrase(r"conventional[- ]commit"), "a type prefix", r"\A(?:feat|fix|chore|refactor)(?:\([^()]*\))?!?: "),
)

REQUIRED = Phrase(r"\b(?:must|always|requires?|required|include|add|use|needs?|should|mandatory|end|sign|carry)\b")
_TRAILER = re.compile(r"([A-Z][a-z]+(?:-[A-Za-z]+)*-[Bb]y):?.*")
_NOT_OWN_TRAILER = Phrase(r"^[^`]*\b(?:preserve|keep|if|when|human|maintainer|declaration)\b|\bpr (?:description|body)")
_SIGN_OFF = Phrase(
    r"signed-off-by|\bdco\b|--signoff|sign[- ]off (?:all |every |your )?commits|commits? (?:must|should) be signed.off"
)
_USES_TEMPLATE = Phrase(
    r"\b(?:uses?|using|follows?|fill)\b.{0,60}(?:\b(?:pr|pull request|default) template|pull_request_template)"
)
_INSISTS = Phrase(r"\b(?:must|always|include|disclose|required?)\b")
_SOMETIMES = Phrase(r"\b(?:when|if|where) (?!you are|\w+ing)|related|relevant|\bany\b")
_MARKER = Phrase(r"\binclude (?:the )?`([^`<{#]{3,40})`[\w ]{0,12} in the (?:pr )?(?:body|description)")
_PR_CONTENTS = (
    (
        Phrase(r"\bai\b.{0,30}\b(?:used|disclos\w+)|\bdisclos\w+.{0,30}\b(?:ai|llm|agent)\b"),
        "Say that AI was used",
        r"(?i)\b(?:ai|llm|agent|assistant|model)\b|claude|codex|copilot|gemini|gpt|cursor",
    ),
    (
        Phrase(r"(?:description|body).*(?:: test(?:ing| commands| results)|\btest plan\b|how (?:it was|you) tested)"),
        "Say how it was tested",
        r"(?i)test|verif|validat|check|\bran\b",
    ),
    (
        Phrase(r"(?:fixes|closes) #|\b(?:link|reference) (?:to )?(?:the|an) issue"),
        "Name an issue",
        r"#\d|/issues/\d|\b[A-Z]+-\d+",
    ),
)


def read_message_contents(statement: Statement) -> Iterator[RuleDefinition]:
    if not is_about_messages(statement):
        return
    for ban in statement.prohibitions:
        if _is_unconditional(statement, ban.clause):
            yield from _forbid_text(statement, ban)
    for clause in list_message_demands(statement):
        yield from _require_trailer(statement, clause)
        yield from _require_description(statement, clause)


def is_about_messages(statement: Statement) -> bool:
    passage = statement.passage
    nearby = [passage.text, *(each.text for each in passage.preceding[-1:]), *passage.context[:2]]
    is_near = _ABOUT_MESSAGES.search(" ".join(nearby))
    return bool(is_near) and passage.kind != "heading" and not list_open_exceptions(passage)


def list_message_demands(statement: Statement) -> list[Clause]:
    firm = (each._replace(text=_drop_soft_items(each.text)) for each in statement.demands)
    kept = (each for each in firm if _is_unconditional(statement, each) and not is_softened(each.text, each))
    return [] if statement.passage.kind == "row" else list(kept)


def find_targets(statement: Statement, text: str, *, titles: bool = False) -> list[Target]:
    """Tell whether an order is about commits, pull requests or both, from the nearest words that name one."""
    passage = statement.passage
    context = takewhile(lambda each: not _ABOUT_COMMENTS.match(each), passage.context[:2])
    for each in (text, passage.text, *(each.text for each in passage.preceding[-1:]), *context):
        found: list[Target] = ["commit"] if COMMITS.search(each) else []
        needs_title = titles and (found or "title" not in statement.words)
        if (_PR_TITLES if needs_title else PULL_REQUESTS).search(each):
            found.append("pr")
        if found:
            return found
    return []


def build_message_rule(
    reading: str, targets: list[Target], *, has: str | None = None, lacks: str | None = None, is_subject: bool = False
) -> RuleDefinition:
    """`reading` has `{}` where the kinds of text are named."""
    parts: dict[Target, tuple[TextPart, str]] = {
        "commit": ("subject", "commit subjects") if is_subject else ("message", "commit messages"),
        "pr": ("title", "pull request titles") if is_subject else ("text", "pull requests"),
    }
    steps = [StepDefinition(each, has, lacks, parts[each][0]) for each in targets]
    reading = reading.replace("{}", " and ".join(parts[each][1] for each in targets))
    return RuleDefinition(id=reading, must_not=[*steps], reading=reading)


def _drop_soft_items(text: str) -> str:
    """In "use the template, and link an issue if possible", only the second item is soft."""
    first, *rest = _ITEM.split(text)
    return ", ".join([first, *(each for each in rest if not (_SEPARATE_DEMAND.match(each) and is_hedged(each)))])


def _is_unconditional(statement: Statement, clause: Clause) -> bool:
    return all(has_only_filler(each, _GIT_WORDS) for each in list_conditions(statement, clause))


def _forbid_text(statement: Statement, ban: Prohibition) -> Iterator[RuleDefinition]:
    if ban.verbs & {"remove", "delete", "change", "edit", "modify"} or _TAKES_AWAY.match(ban.objects):
        return
    objects, targets = " ".join([ban.objects, *ban.clause.asides]).lower(), find_targets(statement, ban.objects)
    if _ATTRIBUTION.search(objects) and (ban.form != "instead" or "co-authored-by" in objects[:16]):
        if targets or "auth" in objects or "attribution" in objects:
            yield _forbid_attribution(objects, targets or ["commit"])
        return
    is_named = COMMITS.search(ban.objects) or PULL_REQUESTS.search(ban.objects)
    if not targets or (_OTHER_PLACE.search(ban.objects) and not is_named):
        return
    rules = [
        build_message_rule(f"Never put {name} in {{}}", targets, has=pattern, is_subject=table is _BANNED_IN_SUBJECT)
        for table in (_BANNED_TEXTS, _BANNED_IN_SUBJECT)
        for wording, name, pattern in table
        if wording.search(ban.objects)
    ]
    yield from rules
    for text in find_quoted(ban.objects) if ban.verbs and not rules and _IN_MESSAGE.search(ban.objects) else ():
        if len(text) > 3 and not re.search(r"[<{]|\.\.\.", text):
            pattern, is_title = rf"(?i)(?:^|\W){escape(text)}(?:\W|$)", " title" in ban.objects
            yield build_message_rule(f'Never put "{text}" in {{}}', targets, has=pattern, is_subject=is_title)


def _forbid_attribution(objects: str, targets: list[Target]) -> RuleDefinition:
    """Forbid the trailer, the footer or both, whichever the order names."""
    names_trailer, names_footer = "auth" in objects, "generated" in objects
    is_broad = "attribution" in objects or not (names_trailer or names_footer)
    is_anyone = names_trailer and not _NAMES_TOOL.search(objects)
    patterns = []
    if names_trailer or is_broad:
        patterns.append("^co-authored-by:" + ("" if is_anyone else f".*(?:{_TOOLS})"))
    if names_footer or is_broad:
        patterns.append(rf"generated (?:with|by) \[?(?:{_TOOLS})")
    what = "a co-author" if is_anyone else "credit to an AI tool"
    return build_message_rule(f"Never put {what} in {{}}", targets, has=f"(?i){'|'.join(patterns)}")


def _require_trailer(statement: Statement, clause: Clause) -> Iterator[RuleDefinition]:
    text = clause.full_text
    if not REQUIRED.search(text) or _NOT_OWN_TRAILER.search(clause.text):
        return
    blocks = statement.passage.blocks[:1] if "trailer" in statement.words else []
    shown = [*find_quoted(text), *(line.text for block in blocks for line in block.lines)]
    names = [match[1] for match in map(_TRAILER.fullmatch, shown) if match]
    if not names and _SIGN_OFF.search(text):
        names = ["Signed-off-by"]
    if names and "commit" in find_targets(statement, clause.text):
        pattern = rf"(?i)^(?:{'|'.join(dict.fromkeys(names))}): \S"
        yield build_message_rule(f"End {{}} with the trailer {names[0]}", ["commit"], lacks=pattern)


def _require_description(statement: Statement, clause: Clause) -> Iterator[RuleDefinition]:
    passage, text = statement.passage, clause.full_text
    if "template" in text.lower() and _USES_TEMPLATE.search(" ".join([text, *passage.links])):
        yield RuleDefinition(
            id="pull request template",
            must_not=StepDefinition("pr", lacks=r"^#|^\s*[-*] \[|^\*\*|<!--", part="body"),
            unless="read {pull_request_template,PULL_REQUEST_TEMPLATE}*",
            within="session",
            reading="Read the pull request template, or give the description sections or a checklist",
        )
        return
    lead_in = "".join(each.text for each in passage.lead_ins[-1:] if each.text.endswith(":"))
    demand = next((each for each in (f"{clause.condition} {clause.text}", lead_in) if PULL_REQUESTS.search(each)), "")
    if not _INSISTS.search(demand) or _SOMETIMES.search(f"{demand} {text}"):
        return
    wanted = [(name, pattern) for wording, name, pattern in _PR_CONTENTS if wording.search(f"{demand[-60:]} {text}")]
    wanted += [(f'Put "{each}"', escape(each)) for each in _MARKER.regex.findall(clause.text)]
    for name, pattern in wanted:
        step = StepDefinition("pr", lacks=pattern, part="body")
        yield RuleDefinition(id=name, must_not=step, reading=f"{name} in each pull request description")
