"""Tells the words around a command that narrow an order from those that only stress it or name the tool's whole job."""

import re

from msgspec.structs import replace

from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.vocabulary import is_hedged, is_user_permission
from heeded.rules.derivation.workflow.context import binds_everywhere
from heeded.rules.derivation.workflow.wording import REASON, has_span
from heeded.util.text import split_names

CLAUSE_END = re.compile(
    r"(?i)\.(?!\w)|[;:!—)·→|]| -{1,2} | -> |, (?:then|it|they|this|that|we|the user|I|as|e\.g|not|no)\b"
    rf"|,? (?:{REASON}|even\b|regardless|including|no matter|to (?:avoid|prevent|ensure|keep|save|reduce)\b|but\b"
    r"|(?:and |or )?(?:never|do not|don't|always|instead|rather than)\b)"
    r"|(?:,|,? and) \S+(?: (?:for|to) [\w ]{1,30})? (?:instead of|rather than|not|over)\b"
    r"|(?:,|,? and) (?:just |only |simply |please )?(?:ask|let|prefer|leave|tell|assume|stick)\b"
    r"|(?:, | and )(?:just |only |simply |please )?(?:use|run)\b(?![^.;—]*\bor\b)|$"
)
"""Where what is ordered ends, and a reason, a remedy or another order begins."""

_FILLERS = split_names(
    "a an the this our your its any all every each and or of for to in on with when while via from as at by under "
    "during "
    "directly manually yourself ever anywhere everywhere throughout here local locally alone separately automatically "
    "proactively autonomously silently hand itself themselves etc syntax own host machine user user's behalf "
    "circumstance circumstances reason anything everything whatsoever form case part way means scratch globally "
    "repo repository project codebase monorepo workspace workspaces bash shell terminal cli command commands tool "
    "tools tooling flag flags option options binary binaries invocation invocations call calls variant variants "
    "similar equivalent equivalents like such other related operation operations task tasks work development "
    "just automation agent agents session sessions interactive exclusively only always instead please you are we "
    "new raw git"
)
_JOBS = split_names(
    "go rust python js javascript typescript node node.js package packages dependency dependencies deps manager "
    "management "
    "managing manage install installs installing installation add adding remove removing update updating environment "
    "environments env virtual venv script scripts run running runner execute executing execution format formatting "
    "formatter lint linting linter test tests testing unit suite framework build builds building typecheck "
    "typechecking type checking check checks code file files content contents text search searching searches find "
    "finding read reading view viewing edit editing edits modify modifying write writing create creating commit "
    "commits committing push pushes pushing stage staging changes bypass skip hook hooks pre-commit working making "
    "using import imports scripting verify validate runtime branch sorting fast faster move moving rename renaming "
    "change "
    "switch switching branches"
)
_SITUATION = re.compile(
    r"(?i)\b(?:in|inside|from) (?:\w+ )?(?:tests?|scripts?|code|files?|packages?|hooks?|builds?)\b"
    r"|\bon (?:\w+ )?files|\bfor (?:an?|each) "
)
_CONDITION = re.compile(
    r"(?i)\b(?:if|when|whenever|while|during|once|after|before|until)\b.*|^\W*(?:for|in|on|inside|to|with) .*"
)
_OWN_OCCASION = re.compile(
    r"(?i)\W*(?:when|while|whenever) (?:you(?: are|'re)? )?(?:in doubt|push|commit|stag|contribut)"
)
_NAMES_A_PLACE = re.compile(r"(?i)\b(?:if|in|on|to|inside|from|against)\b(?! (?:the |a )?(?:PR|this|doubt))")


def is_filler(words: str) -> bool:
    """Tell whether words only stress an order."""
    return not has_span(words) and _FILLERS.issuperset(_split_words(words)) and not _SITUATION.search(words)


def is_general(words: str) -> bool:
    """Tell whether words name no more than the usual job of a tool, as in "for installing Python packages"."""
    known = all(each in _FILLERS or each in _JOBS for each in _split_words(words))
    return known and not has_span(words) and not _SITUATION.search(words)


def _split_words(words: str) -> list[str]:
    return re.findall(r"[a-z]+(?:['.-][a-z]+)*", words.lower())


def cut_clause(words: str) -> str:
    end = CLAUSE_END.search(words, 1)
    return words[: end.start()] if end else words


def is_limiting(opening: str) -> bool:
    """Tell whether the words before an order tie it to a situation. "When pushing" adds nothing to a ban on a push."""
    for part in re.split(r"; |\. ", opening)[-1].split(": "):
        found = _CONDITION.search(part)
        condition = re.split(r", |—| - ", found[0])[0] if found else ""
        is_own = _OWN_OCCASION.match(condition) and not (_NAMES_A_PLACE.search(condition) or has_span(condition))
        is_reason = re.match(r"(?i)\W*(?:to (?:avoid|prevent|ensure|keep)|for (?:safety|consistency|speed))", condition)
        if not (is_own or is_reason or is_general(re.sub(r"(?i)\b(?:need|want|must|should)\b", "", condition))):
            return True
    return False


def is_softened(words: str) -> bool:
    """Tell whether words hedge an order. To prefer one named thing to another is no hedge."""
    return is_hedged(re.sub(r"(?i)\bprefer(?:s|red)?\b|by default(?= instead| rather)", "", words))


def binds(passage: Passage) -> bool:
    """Tell whether nothing above a passage limits it. "Never" and "always" shake off the sentence before."""
    is_absolute = passage.body.lower().startswith(("never", "always"))
    return binds_everywhere(replace(passage, paragraph=[]) if is_absolute else passage)


def is_up_to_the_user(exception: str) -> bool:
    named = re.match(r"(?i)\W*(?:unless|without) [\w ']{0,30}\b(?:user|say|stated|specified|explicit\w*)\b", exception)
    return bool(named) or is_user_permission(exception)
