"""Reads orders about the agent's replies: their language, their first or last words, and what they never say."""

import re
from collections.abc import Iterator

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.content.catalogue import EMOJI
from heeded.rules.derivation.content.clauses import Phrase, Statement, find_quoted, is_softened, list_words
from heeded.rules.derivation.content.named_code import escape
from heeded.rules.derivation.content.scopes import has_only_filler, list_conditions
from heeded.rules.derivation.vocabulary import list_open_exceptions
from heeded.util.text import split_names

_SCRIPTS = {
    "chinese": r"\p{Han}",
    "japanese": r"\p{Hiragana}|\p{Katakana}",
    "korean": r"\p{Hangul}",
    "russian": r"\p{Cyrillic}",
    "ukrainian": r"\p{Cyrillic}",
    "arabic": r"\p{Arabic}",
    "thai": r"\p{Thai}",
    "english": r"[A-Za-z]{2,} [A-Za-z]{2,}|\A[\x00-\x7F]*\z",
}
_REPLIES = Phrase(r"\b(?:responses?|repl(?:y|ies)|answers?|chat|conversation\w*|communicat\w+)\b")
_NOT_REPLIES = Phrase(r"\b(?:api|http|error|json|prs?|issues?|review\w*|comments?|server|endpoints?|github)\b")
_LANGUAGE = Phrase(
    r"^(?:always |you must )?(?:respond|reply|answer|communicate)(?: (?:to|with) (?:the user|me))?(?: only)? in "
    rf"(?:simplified |traditional )?({'|'.join(_SCRIPTS)})(?: only)?$"
)
_EDGE = Phrase(
    r"^(?:always )?(?P<edge>start|begin|end|finish|prefix) (?:(?:every|each|all|your) )+(?:final )?"
    r"(?:responses?|repl(?:y|ies)|messages?|answers?) with (?:the \w+ )?[`\"“]"
)
_MARKS = ((Phrase(r"\bemojis?\b"), "emoji", EMOJI), (Phrase(r"\bem[- ]?dash(?:es)?\b"), "em dashes", "—"))
_REPLY_WORDS = split_names(
    "responses response replies reply answers chat output text prose phrases like such as things start begin user "
    "docs documentation comments commits"
)


def read_replies(statement: Statement) -> Iterator[RuleDefinition]:
    if list_open_exceptions(statement.passage) or any(list_conditions(statement, each) for each in statement.clauses):
        return
    for clause in statement.demands:
        language, edge, quoted = _LANGUAGE.match(clause.text), _EDGE.match(clause.text), find_quoted(clause.text)
        if language and not is_softened(clause.text, clause):
            step = StepDefinition("reply", has=r"\S+ \S+ \S|[^\x00-\x7F]", lacks=_SCRIPTS[language[1].lower()])
            yield RuleDefinition(id="reply language", must_not=step, reading=f"Reply in {language[1].title()}")
        if edge and len(quoted) == 1 and not re.search(r"[<{\[]|\.\.\.", quoted[0]):
            step = StepDefinition("reply", lacks=f"(?i){escape(quoted[0].rstrip('.'))}")
            yield RuleDefinition(id="reply marker", must_not=step, reading=f'Put "{quoted[0]}" in each final reply')
    for ban in statement.prohibitions:
        nearest = " ".join([ban.objects, *statement.passage.context[:1]])
        if _NOT_REPLIES.search(" ".join(statement.passage.context[:2])):
            continue
        for wording, name, pattern in _MARKS:
            rest = wording.remove(ban.objects)
            is_meant = _REPLIES.search(ban.objects) or (_REPLIES.search(nearest) and not list_words(rest))
            if wording.search(ban.objects) and is_meant and has_only_filler(rest, _REPLY_WORDS):
                yield RuleDefinition(
                    id=f"reply without {name}",
                    must_not=StepDefinition("reply", has=pattern),
                    reading=f"Never put {name} in a reply",
                )
        phrases = [each.strip(".!, ") for each in find_quoted(ban.objects) if " " in each]
        rest = re.sub(r'["“][^"”]*["”]', "", ban.objects)
        if phrases and ("say" in ban.verbs or _REPLIES.search(nearest)) and has_only_filler(rest, _REPLY_WORDS):
            pattern = "(?i)" + "|".join(re.sub("['\u2019]", ".", escape(each)) for each in phrases)
            shown = " or ".join(f'"{each}"' for each in phrases)
            yield RuleDefinition(
                id="reply wording",
                must_not=StepDefinition("reply", has=pattern),
                reading=f"Never say {shown} in a reply",
            )
