"""Reads orders about the agent's replies: their language, their first or last words, and what they never say."""

import re
from collections.abc import Iterator
from functools import lru_cache

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.content.catalogue import EMOJI
from heeded.rules.derivation.content.clauses import Phrase, Statement
from heeded.rules.derivation.content.named_code import escape
from heeded.rules.derivation.content.points import Point, list_points
from heeded.util.text import split_names

_WORDS = split_names(
    "respond reply replies response responses answer answers communicate communication speak talk conversation say "
    "emoji emojis dash dashes phrases message messages apologize apologise apologies claim address call chat estimates "
    "flattery sycophancy sycophantic language"
)
_REPORTED_WORDS = split_names("run ran results fail check changed modified touched url link performed executed")
_LANGUAGES = {
    "chinese": r"\p{Han}",
    "japanese": r"\p{Hiragana}|\p{Katakana}",
    "korean": r"\p{Hangul}",
    "russian": r"\p{Cyrillic}",
    "ukrainian": r"\p{Cyrillic}",
    "arabic": r"\p{Arabic}",
    "hebrew": r"\p{Hebrew}",
    "thai": r"\p{Thai}",
    "english": r"[A-Za-z]{2,} [A-Za-z]{2,}|\A[\x00-\x7F]*\z",
    "spanish": r"(?i)[áéíóúñ]|\b(?:el|la|los|de|que|y|en)\b",
    "portuguese": r"(?i)[ãõçéá]|\b(?:o|os|de|que|em|foi)\b",
    "french": r"(?i)[éèàç]|\b(?:le|la|les|de|et|est)\b",
    "german": r"(?i)[äöüß]|\b(?:der|die|das|und|ist|ich)\b",
    "italian": r"(?i)[èàù]|\b(?:il|la|di|che|ho|e)\b",
    "vietnamese": r"[ăâđêôơưạảệộ]",
}
_NATIVE_ORDERS = (
    (
        "chinese",
        Phrase(
            r"中文(?:来|进行|與用戶|与用户|和我)?(?:回复|回答|回覆|交流|沟通|对话)|(?:回复|回答|回覆|交流|沟通|对话)[^\uff0c。]{0,8}用(?:简体|繁體)?中文"
        ),
    ),
    ("japanese", Phrase(r"日本語で(?:回答|応答|返答|返信|会話|答え|対話)|(?:回答|応答|返答|会話)は[^。]{0,8}日本語")),
    ("korean", Phrase(r"(?:한국어|한글)로 (?:답|응답|대답|대화|소통)|(?:답변|응답|대화)[은는] .{0,8}(?:한국어|한글)")),
)
_REPLIES = Phrase(
    r"\b(?:responses?|respond\w*|repl(?:y|ies)|answers?|chat|conversation\w*|communicat\w+|tone|interaction|anywhere"
    r"|personality|talking)\b"
)
_NOT_REPLIES = Phrase(
    r"\b(?:api|http|errors?|json|review\w*|server|endpoints?|github|bot|app|llm|model|prompts?|support|customers?|ui)\b"
    r"|\b(?:prs?|issues?|comment\w*)\b"
)
_LANGUAGE = Phrase(
    r"(?:^|\b(?:always|must|should|please|and|but) )(?:respond|reply|answer|communicate|speak|talk|converse)"
    r"(?: (?:to|with) (?:the user|me|users))?(?: only| always)?(?: in| using)? "
    rf"(?:\w+ )?({'|'.join(_LANGUAGES)})\b(?! or)"
    r"|\b(?:responses|replies|answers|communication|conversations?)\b[\w ,]{0,40}?\b(?:be|are|is|in) (?:written )?"
    r"(?:in )?"
    rf"(?:simplified |traditional |brazilian )?({'|'.join(_LANGUAGES)})\b(?! or)"
    rf"|\b({'|'.join(_LANGUAGES)}) (?:for|in) (?:all |your )?(?:responses|replies|answers|communication|conversation"
    r"|chat)"
)
_MARKER = Phrase(
    r"\b(?:(?:start|begin|end|finish|prefix|open|close|conclude|sign) (?:(?:every|each|all|your|of) )+(?:final )?"
    r"(?:responses?|repl(?:y|ies)|messages?|answers?)|(?:responses?|repl(?:y|ies)) (?:must|should) (?:start|begin|end))"
    r" (?:with|by saying) (?:the \w+ )?(?:[`\"“]([^`\"”<{\[]+)[`\"”]|([^\x00-\x7F]{1,3}))$"
    r"|^(?:always |you must (?:always )?)(?:address|call|refer to) (?:me|the user)(?: as)? [`\"“]([^`\"”<{\[]+)[`\"”]"
)
_MARKS = (
    (Phrase(r"\bemojis?\b"), "emoji", EMOJI),
    (Phrase(r"\bem[- ]?dash(?:es)?\b"), "em dashes", "—"),
)
_HABITS = (
    (
        Phrase(r"\bapolog(?:i[sz]e|i[sz]ing|ies)\b"),
        "apologies",
        r"(?i)\b(?:I apologi[sz]e|my apologies|I.m sorry)|^(?:sorry|apologies)\b",
    ),
    (
        Phrase(r"\bflatter|\bsycophan"),
        "flattery",
        r"(?i)you(?:.re| are) absolutely (?:right|correct)|\b(?:great|excellent|brilliant) (?:question|idea|point)\b",
    ),
    (
        Phrase(r"\btime(?:line)? estimates"),
        "time estimates",
        r"(?i)\b(?:(?:will|would|should) take|estimated?(?: time| effort)?:?) (?:about |around |roughly "
        r"|~)?[\d\x{2013}-]+ (?:hour|day|week)",
    ),
)
_SAYS = Phrase(
    r"\b(?:say(?:ing)?|tell (?:me|the user)|(?:respond|reply) with)\b|\bphrases? (?:like|such as) \W"
    r"(?:you|great|i |sure|certainly|of course)"
)
_PHRASE = Phrase(r'["“]([^"“”`<\[{]{4,60})["”]')
_CLAIMS = Phrase(
    r"(?i)\b(?:never|not|n't) (?:claim|say|report|state)\b.{0,20}\btests? (?:\w+ )?pass\w*.{0,12}\b"
    r"(?:unless|without|until)\b"
    r".{0,30}\br[au]n"
)


_REPORTS = Phrase(
    r"\b(?:report|summari[sz]e|list|state|mention|include|quote|give|share|provide|return|print|tell|say)\b"
)
_AT_THE_END = Phrase(
    r"\bfinal (?:\w+ )?(?:response|answer|message|summary|reply|report)|\bhand-?off|\bsummary messages|\bend "
    r"(?:of )?(?:your|the|each) turn"
    r"|\b(?:when|once) (?:done|finished|finishing|reporting)|\bin (?:your|the) (?:response|reply|summary)"
    r"|\bto the user|^report"
    r"|, report\b"
)
_REPORTED = (
    (
        Phrase(
            r"\b(?:commands?|checks?|tests?|validations?)\b[\w ]{0,14}\b(?:r[au]n|results?|performed|executed)\b"
            r"|pass/fail|check's"
        ),
        ("the checks that were run", ["run @tests", "run @lint", "run @types"]),
        r"(?i)test|lint|check|pass|fail|verif|valid|build|green|clean|\bran\b|error",
    ),
    (
        Phrase(r"\b(?:changed|modified|touched) files|\bfiles (?:you |that were )?(?:changed|modified|touched)"),
        ("a changed file", ["write @code"]),
        r"\w[./]\w|`",
    ),
    (
        Phrase(r"\b(?:pr|pull request) (?:url|link)"),
        ("the link to a new pull request", ["run gh pr create"]),
        r"https?://",
    ),
)
"""What a reply has to report, the steps that call for it, and words of which any such report has one."""
_NATIVE_LIMIT = re.compile(r"如果|若|場合|경우|不要|issue|PR")
_OTHER_REPORT = Phrase(r"\b(?:pr|pull request|commit) (?:descr|bod|mess|report|templ)|\bissue|\bbugs?\b|subagent")
_OTHER_PLACE = Phrase(r"\b(?:in|for|from|to) (?!(?:your|the|any|all) (?:resp|repl|answ|user|chat))\w")
_DEPENDS = Phrase(r"\b(?:without|before|unless)\b")


def read_replies(statement: Statement) -> Iterator[RuleDefinition]:
    passage = statement.passage
    if not passage.text.isascii() and not _NATIVE_LIMIT.search(passage.text):
        yield from (_require_language(name) for name, order in _NATIVE_ORDERS if order.search(passage.text))
    is_in_section = any(map(_names_replies, passage.context[:2]))
    if passage.kind != "sentence":
        return
    if not _REPORTED_WORDS.isdisjoint(statement.words):
        yield from _require_reports(statement)
    if _WORDS.isdisjoint(statement.words) and not is_in_section:
        return
    if _CLAIMS.search(passage.text):
        yield RuleDefinition(
            id="claims about tests",
            must_not=StepDefinition(
                "reply", has=r"(?i)(?:^|[.;,] )(?:all )?(?:the )?(?:\d+ )?tests (?:now )?pass(?:ed)?[.!]"
            ),
            unless=["run @tests", "run gh", "use Task"],
            within="session",
            reading="Never say that the tests pass in a session that ran none",
        )
    if any(map(_NOT_REPLIES.search, passage.context[:2])):
        return
    for point in list_points(statement):
        is_named = _REPLIES.search(point.words)
        if not _NOT_REPLIES.search(re.split(r", | but ", point.words)[0]):
            yield from _require_text(point)
        elif not is_named:
            continue
        is_elsewhere = _OTHER_PLACE.search(point.words)
        yield from _forbid_text(
            point,
            is_meant=bool(
                (is_named and not re.search(r"(?i)api|http|json|error", point.words))
                or (is_in_section and not is_elsewhere)
            ),
        )


@lru_cache(maxsize=64)
def _names_replies(title: str) -> bool:
    return len(title) < 60 and bool(_REPLIES.search(title))


def _require_language(name: str) -> RuleDefinition:
    step = StepDefinition("reply", has=r"\S+ \S+ \S+ \S|[^\x00-\x7F]{4}", lacks=_LANGUAGES[name])
    return RuleDefinition(id="reply language", must_not=step, reading=f"Reply in {name.title()}")


def _require_reports(statement: Statement) -> Iterator[RuleDefinition]:
    passage = statement.passage
    texts = [passage.body, *passage.context[:1]]
    if not any(map(_AT_THE_END.search, texts)) or not any(map(_REPORTS.search, texts)):
        return
    if _OTHER_REPORT.search(" ".join(texts)):
        return
    for matter, (name, steps), pattern in _REPORTED:
        if any(each.asks(matter) for each in list_points(statement)):
            # A question is no final report, and the words are known only in English.
            step = StepDefinition("reply", lacks=rf"{pattern}|\?|[^\x00-\x{{BF}}\x{{2000}}-\x{{2BFF}}]")
            yield RuleDefinition(
                id=f"report {name}", must_not=step, when=[*steps], reading=f"Mention {name} in the final reply"
            )


def _require_text(point: Point) -> Iterator[RuleDefinition]:
    if language := point.asks(_LANGUAGE):
        yield _require_language((language[1] or language[2] or language[3]).lower())
    if (match := point.asks(_MARKER)) and "..." not in match[0]:
        marker = match[1] or match[2] or match[3]
        step = StepDefinition("reply", lacks=f"(?i){escape(marker.rstrip('.'))}")
        yield RuleDefinition(id="reply marker", must_not=step, reading=f'Put "{marker}" in each final reply')


def _forbid_text(point: Point, *, is_meant: bool) -> Iterator[RuleDefinition]:
    is_unplaced = not re.search(r"(?i)\b(?:in|without|before)\b", point.words)
    for matter, name, pattern in (*_MARKS, *_HABITS) if is_meant else _HABITS if is_unplaced else ():
        if point.bans(matter):
            step = StepDefinition("reply", has=pattern)
            yield RuleDefinition(id=f"reply without {name}", must_not=step, reading=f"Never put {name} in a reply")
    if not (is_meant or (point.bans(_SAYS) and is_unplaced)) or _DEPENDS.search(point.words):
        return
    quoted = [each[1].strip(".!,… ") for each in point.find(_PHRASE) if point.is_banned(each.start())]
    is_opening = re.search(r"(?i)\b(?:start|begin|open)", point.words)
    phrases = [each for each in quoted if (" " in each or is_opening) and not re.search(r"\b[XY]\b", each)]
    if phrases:
        either = "|".join(re.sub("['\u2019]", ".", escape(each)) for each in phrases)
        shown = " or ".join(f'"{each}"' for each in phrases)
        yield RuleDefinition(
            id="reply wording",
            must_not=StepDefinition("reply", has=rf"(?i)\A\W*(?:{either})\b" if is_opening else f"(?i){either}"),
            reading=f"Never start a reply with {shown}" if is_opening else f"Never say {shown} in a reply",
        )
