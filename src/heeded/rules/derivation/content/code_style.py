"""Reads well-known conventions by their key words, in any order: quotes, indentation, type hints, a library.

Other words are ignored, unless they say whom or what the order binds. Those must be understood, or there is no rule.
"""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from heeded.rules.definitions import RuleDefinition
from heeded.rules.derivation.content.banned_text import RULES_TOPIC
from heeded.rules.derivation.content.catalogue import CatalogueEntry, load_constructs, load_conventions
from heeded.rules.derivation.content.clauses import Clause, Phrase, Statement, is_softened, list_words, remove_reason
from heeded.rules.derivation.content.scopes import FileScope, apply_wording, find_suffixes, infer_scope, remove_paths
from heeded.util.text import split_names

CODE_WORDS = split_names(
    "the a an all any every each in on of for to and or is are be been must should always use used uses using with "
    "code codebase project repo repository file files new newly added ever anywhere everywhere it them please only "
    "this our your we you source throughout across consistently consistent strictly required mandatory enforced write "
    "written writing when modifying editing working changing adding creating defining declaring have has include "
    "includes add ensure make sure keep follow follows need needs require requires under inside within directory "
    "folder etc standard proper by via style s exclusively both also at least "
    "function functions method methods signature signatures parameter parameters params argument arguments args return "
    "returns value values public exported api apis class classes module modules interface interfaces exports import "
    "imports type types definitions declarations attributes members items symbols identifiers package packages "
    "full complete modern strict comprehensive clear explicit descriptive concise native appropriate everything "
    "better cleaner improved consistency readability clarity safety security maintainability accessibility "
    "compatibility performance support ide tree shaking pattern patterns syntax paths statements maintain level "
    "root multiline multi line contexts "
    "formatting format naming names name conventions convention config configuration quotes typing checking hints "
    "docstrings formatter linting formatted core general documentation docs comments "
    "python typescript javascript ts js rust go golang java kotlin swift ruby php c dart shell bash scripts markdown "
    "sql css html vue svelte react angular node prettier eslint biome oxfmt ruff black pep mypy pyright rustfmt gofmt "
    "production library application test tests unit component components jsx tsx frontend backend"
)
"""Words that leave an order about code as wide as it is, or that `apply_wording` turns into a scope."""

_ITEM = Phrase(r",? and (?!return|let\b|`|[a-z]+$)|, | [+·] | with (?=type|explicit|\w+[- ]space|semi|single|double)")
_VERB = Phrase(
    r"(?<![/.-])\b(?:uses?|using|must|always|ensure|requires?|required|mandatory|should|needs?|add|include|keep|write|only|wrap"
    r"|max|maximum|limit|enforced?|prefer|favou?r|provide|specify|declare|annotate|document|follow|put|place|store"
    r"|group|sort|order|organi[sz]e|pin|prefix|catch|handle|check|raise|throw|log|pass|give|indent|quote|load|read)\b"
)
_NO_PUNCTUATION = str.maketrans("", "", ":()")
_MAX_CELLS = 3
_MESSAGES = Phrase(r"(?:git )?commit(?:s| messages?| format)\b")
_HISTORY = Phrase(r"^(?!.*\b(?:cod(?:e|ing)|pre-commit)\b).{0,20}\b(?:git|commits?|pull requests?|prs?)\b")
_MODAL = Phrase(r" (?:must|should|always|go(?:es)?|belongs?|needs?)\b")
_BINDS = Phrase(r"\b(?:must|should|uses?|needs?|ha(?:ve|s)|requires?)\b")
_SOURCE_FILE = Phrase(r"\b(?:(?:defined|configured|set|declared) )?in `[\w./-]+\.(?:s?css|json|toml|config\.\w+)`")
_PREFERENCE = Phrase(r"\bprefer\b")
_LIMIT = Phrase(
    r"\b(?:for|in|inside|within|under|on|to(?= all| every| new| public)|when(?:ever)?|where(?:ver)?|if|unless|except"
    r"|outside|that|whose|between|during|while|as long)\b"
)
_DETAIL = Phrase(
    r"(?:^| )(?:with|via|using|including|like|such as|e\.g|per|from|over|following|(?:enforced|checked|configured) \w+"
    r"|to(?! all| every| new| public))\b"
    r"(?:(?! (?:in|inside|when|where|if|unless|except|only|for(?! all| every))\b).)*"
)
_SHARED_LIMIT = Phrase(r" (?:in|when|where|if|unless)\b.*")
_REFUSAL = Phrase(r"(?:no|none|not|never|false|off|disabled|omit\w*|avoid\w*|don't|do not|as|optional)\b")


def read_code_style(statement: Statement) -> Iterator[RuleDefinition]:
    passage = statement.passage
    if passage.kind == "heading" or len(passage.cells) > _MAX_CELLS or _MESSAGES.match("".join(passage.context[:1])):
        return
    found: dict[str, RuleDefinition] = {}
    candidates = load_conventions().list_candidates(statement.words)
    text = f"{passage.text}\n{passage.text.translate(_NO_PUNCTUATION)}" if candidates else ""
    for convention in candidates:
        # Splitting a sentence into clauses costs more than this first look.
        for clause in statement.demands if convention.rough_phrase.search(text) else ():
            if convention.name not in found and (rule := _require(statement, clause, convention)):
                found[convention.name] = rule
    yield from found.values()
    for construct in load_constructs().list_candidates(statement.words):
        if construct.paraphrase and construct.loose_phrase.search(passage.text):
            yield from _forbid(statement, construct)


def is_stated_as_rule(statement: Statement, clause: Clause) -> bool:
    """A bare "type hints" is an order under "Code style", but not under "Features"."""
    is_under_language = any(len(each) < 30 and find_suffixes(each) for each in statement.passage.context[:2])
    is_stated = _VERB.search(f"{clause.text} {clause.later[:20]}")
    return bool(is_stated or is_under_language or RULES_TOPIC.search(" ".join([statement.context, *clause.earlier])))


def find_limit(text: str) -> str:
    """Return the words from the first phrase that may limit an order, without those that only give details."""
    return _LIMIT.cut(_DETAIL.remove(text))[1]


def narrow_by(scope: FileScope | None, limit: str, allowed: frozenset[str] = CODE_WORDS) -> FileScope | None:
    """Narrow a scope by words that say where an order holds. Return None if one of them is unknown."""
    own = re.split(r"\b(?:except|outside|unless)\b", remove_paths(limit))[0]
    if not scope or "`" in own or not allowed.issuperset(list_words(own)):
        return None
    return apply_wording(scope, limit, allowed)


def _require(statement: Statement, clause: Clause, convention: CatalogueEntry) -> RuleDefinition | None:
    text, label = remove_reason(clause.text), "".join(each for each in clause.earlier[-1:] if len(each) < 60)
    if not convention.phrase.search(text):
        if not label or len(text) > 80 or convention.phrase.search(label):
            return None
        text, label = f"{label} {text}", ""  # As in "Line length: 100".
    elif clause.later and text.count(" ") < 3 and not _VERB.search(text) and f"{text};" not in statement.passage.text:
        # As in "Type hints: on public functions".
        if _REFUSAL.match(clause.later):
            return None
        text += " with " + re.split(r"[;(,]|\. | [—-] ", remove_reason(clause.later))[0].rstrip(". ")
    items = [text] if convention.spans_items else _ITEM.split(text)
    match = next(filter(None, map(convention.phrase.search, items)), None)
    if match is None or items[-1].startswith("or ") or not is_stated_as_rule(statement, clause):
        return None
    item = match.string
    if item.count("`", 0, match.start()) % 2 or item.count("`", 0, match.end()) % 2:
        return None  # Part of a longer code span.
    before, _, after = text.partition(item)
    label *= not before
    verb = _VERB.match(before)
    words = f"{verb[0] if verb else ''} {label} {clause.condition} {text if convention.part == 'comments' else item}"
    if not convention.is_meant(words.strip(), statement.context):
        return None
    if convention.rivals and any(re.search(convention.rivals, each.text, re.IGNORECASE) for each in statement.demands):
        return None
    if is_softened(_PREFERENCE.remove(before + item), clause):
        return None
    allowed = CODE_WORDS | split_names(convention.allowed)
    if convention.is_formatted and not RULES_TOPIC.search(label) and not narrow_by(FileScope(), label, allowed):
        return None  # One part of the project, as in "Mobile app: tabs".
    if "characters" in convention.name and any(map(_HISTORY.match, statement.passage.context[:2])):
        return None
    if (not clause.source and text.endswith((" etc", " etc."))) or "try to " in " ".join(clause.earlier).lower():
        return None  # Examples, or ways to reach a soft aim.
    scope = narrow_by(infer_scope(statement, clause, allowed), _find_neighbouring_subject(clause), allowed)
    nearby = (before + item[: match.start()], *(each for each in reversed(clause.earlier) if len(each) < 30))
    named = (find_suffixes(re.sub(r"(?i)\bblack\b", "Python", each)) for each in nearby)
    scope = scope and scope._replace(suffixes=next(filter(None, named), scope.suffixes))
    # In "use `===` and semicolons in tests", the last words bind every item.
    shared = _SHARED_LIMIT.search(after) if after.startswith(" and ") else None
    subject = before[: owner.start()] if (owner := _BINDS.search(before)) else ""
    has_verb = bool(verb or owner or (convention.subject and _MODAL.match(item, match.end())))
    scope = narrow_by(scope, f"{subject} {_find_limits(match, has_verb)}{shared[0] if shared else ''}", allowed)
    number = next(filter(None, match.groupdict().values()), "")
    if not scope:
        return None
    if re.search(r"(?i)\b(?:public|exported)\b", text):
        public = {key: each.replace("def _?", "def ") for key, each in convention.breaks.items()}
        convention = replace(convention, breaks=public)
    return convention.build_rule(scope, f"Use {convention.name} in {{files}}", number)


def _find_neighbouring_subject(clause: Clause) -> str:
    """Return whom the other side of a colon binds, as in "Named exports: the widgets use them"."""
    is_label = not clause.earlier and clause.text.count(" ") < 3 and not _VERB.search(clause.text)
    subject, rest = _BINDS.cut(clause.later if is_label else "".join(clause.earlier[-1:]))
    return subject if rest and subject.count(" ") < 5 else ""


def _find_limits(match: re.Match[str], has_verb: bool) -> str:
    """Return the words around a convention that may say whom it binds: the subject, and phrases such as "for X"."""
    before, after = match.string[: match.start()], _DETAIL.remove(_SOURCE_FILE.remove(match.string[match.end() :]))
    verb = _VERB.search(before) or _VERB.match(match[0])
    if verb and verb.string is before:
        before = f"{before[: verb.start()]} {find_limit(before[verb.end() :])}"
    # Without a verb, what follows may turn it into a description, as in "double quotes break the parser".
    limits = f"{before} {_LIMIT.cut(after)[1] if verb or has_verb else after}"
    return match.re.sub(" ", limits)


def _forbid(statement: Statement, construct: CatalogueEntry) -> Iterator[RuleDefinition]:
    """Read a ban that describes a construct without its usual name, as in "never turn off the linter's rules"."""
    allowed = CODE_WORDS | split_names(construct.allowed)
    for ban in statement.prohibitions:
        text = f"{' '.join(sorted(ban.verbs))} {ban.objects}"
        match = construct.loose_phrase.search(text)
        words = f"{text} | {ban.lead}" if ban.form == "instead" else text
        if not match or construct.phrase.search(ban.objects) or not construct.is_meant(words, statement.context):
            continue
        if ban.form == "never" or is_stated_as_rule(statement, ban.clause):
            limit = find_limit(match.re.sub(" ", text))
            scope = narrow_by(infer_scope(statement, ban.clause, allowed), limit, allowed)
            number = match.groupdict().get("n", "")
            if scope and (rule := construct.build_rule(scope, f"Never add {construct.name} to {{files}}", number)):
                yield rule
