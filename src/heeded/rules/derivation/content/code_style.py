"""Reads orders that require a well-known convention: quotes, indentation, type hints, names, a library."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from heeded.rules.definitions import RuleDefinition
from heeded.rules.derivation.content.banned_text import RULES_TOPIC
from heeded.rules.derivation.content.catalogue import CatalogueEntry, load_conventions
from heeded.rules.derivation.content.clauses import Clause, Phrase, Statement, is_softened, remove_reason
from heeded.rules.derivation.content.scopes import (
    FileScope,
    apply_wording,
    find_suffixes,
    infer_scope,
    remove_elaboration,
)
from heeded.util.text import split_names

_ITEM = Phrase(r",? and (?!return|let\b|`|variables|methods|[a-z]+$)|, | [+·] | with (?=type|explicit|\w+[- ]space)")
_VERB = Phrase(
    r"\b(?:use|must|always|ensure|required?|mandatory|should|add|include|keep|write|only|wrap|max|maximum|limit|enforced)\b"
)
_LABEL_WORDS = split_names(
    "formatting format naming conventions convention config configuration quotes typing type types checking hints "
    "imports exports docstrings formatter linting formatted core general safety"
)
_SETTING = Phrase(r"(?:line[- ](?:length|width)|indent(?:ation)?|^quotes?(?: style)?|docstrings)$")
_SHARED_LIMIT = Phrase(r" (?:in|when|where|if|unless)\b.*")
_NARROWING = Phrase(r"(?:only|for|in|when|not) ")


def read_code_style(statement: Statement) -> Iterator[RuleDefinition]:
    text = f"{statement.passage.text}\n{statement.passage.label} {statement.passage.body}"
    candidates = load_conventions().list_candidates(statement.words)
    conventions = [each for each in candidates if each.is_formatted or each.phrase.search(text)]
    for clause in statement.demands if conventions and statement.passage.kind != "heading" else ():
        if len(clause.text) < 50 and _SETTING.search("".join(clause.earlier[-1:])):  # As in "Line length: 100".
            clause = clause._replace(text=f"{clause.earlier[-1]} {clause.text}", earlier=clause.earlier[:-1])
        for convention in conventions:
            rule = _require(statement, clause, convention) if convention.phrase.search(clause.text) else None
            if rule:
                yield rule


def _require(statement: Statement, clause: Clause, convention: CatalogueEntry) -> RuleDefinition | None:
    text = remove_reason(clause.text)
    items = _ITEM.split(text)
    match = next(filter(None, map(convention.phrase.search, items)), None)
    if match is None or not _is_demand(statement, clause):
        return None
    item = match.string
    label = next((each for each in clause.earlier[-1:] if len(each) < 60 and item == items[0]), "")
    if is_softened(text.partition(item)[0] + item, clause) or not _has_subject(convention, clause, label, item):
        return None
    scope = _find_scope(statement, clause._replace(text=text), convention, label, item)
    number = next(filter(None, match.groupdict().values()), "")
    if not scope or (number and not 72 <= int(number) <= (200 if convention.is_formatted else 999)):
        return None
    if re.search(r"(?i)\b(?:public|exported)\b", item):
        public = {
            key: re.sub(r"def (?:\\w\+|\(\?:_\?\[a-z\]\)\\w\*)", r"def [a-z]\\w*", each)
            for key, each in convention.breaks.items()
        }
        convention = replace(convention, breaks=public)
    return convention.build_rule(scope, f"Use {convention.name} in {{files}}", number)


def _is_demand(statement: Statement, clause: Clause) -> bool:
    """A bare "type hints" is an order under "Code style", but not under "Features"."""
    if clause.later == statement.passage.body and not _VERB.search(clause.text) and _NARROWING.match(clause.later):
        return False
    is_stated = _VERB.search(f"{clause.text} {clause.later[:20]}")
    is_under_language = any(len(each) < 30 and find_suffixes(each) for each in statement.passage.context[:1])
    return bool(is_stated or is_under_language or RULES_TOPIC.search(" ".join([statement.context, *clause.earlier])))


def _has_subject(convention: CatalogueEntry, clause: Clause, label: str, item: str) -> bool:
    words = f"{label} {clause.condition} {clause.text if convention.part == 'comments' else item}".strip()
    words += " use" * clause.text.lower().startswith(("use ", "always use "))
    is_about_file_names = "Case" in convention.name or "_case" in convention.name
    if is_about_file_names and "file" in words.lower():
        return False
    return bool(re.search(convention.subject, words, re.IGNORECASE))


def _find_scope(
    statement: Statement, clause: Clause, convention: CatalogueEntry, label: str, item: str
) -> FileScope | None:
    allowed = split_names(convention.allowed) | _LABEL_WORDS
    is_only_label = convention.is_formatted and label == "".join(clause.earlier) and not RULES_TOPIC.search(label)
    if is_only_label and not apply_wording(FileScope(), label, allowed):
        return None  # One part of the project, as in "Mobile app: tabs".
    scope = infer_scope(statement, clause, allowed)
    if not scope:
        return None
    before, _, after = clause.text.partition(item)
    # In "use `===` and semicolons in tests", the last words bind every item.
    shared = _SHARED_LIMIT.search(after) if after.startswith(" and ") else None
    rest = convention.phrase.remove(item) + (shared[0] if shared else "")
    scope = scope._replace(suffixes=find_suffixes(before) or scope.suffixes)
    start = convention.phrase.regex.split(item, maxsplit=1)[0]
    shorter = start + remove_elaboration(rest[len(start) :])
    return apply_wording(scope, rest, allowed) or apply_wording(scope, shorter, allowed)
