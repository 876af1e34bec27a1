"""Reads orders about the words of documents and comments, such as: write "sign in", not "log in"."""

import re
from collections.abc import Iterator

from heeded.rules.definitions import RuleDefinition
from heeded.rules.derivation.content.catalogue import build_text_ban
from heeded.rules.derivation.content.clauses import Phrase, Prohibition, Statement
from heeded.rules.derivation.content.code_style import CODE_WORDS, narrow_by
from heeded.rules.derivation.content.named_code import escape
from heeded.rules.derivation.content.scopes import MARKDOWN, SOURCE, infer_scope
from heeded.util.text import split_names

_TERM = Phrase(r"[\"“]([A-Za-z][\w' -]{1,40}?)(?:[,.…]|\.\.\.)?[\"”]")
_CORRECTS = Phrase(r"(?:always )?(?:use|write|say|spell|refer to|call|prefer)\b[^\"“`]{0,30}[\"“][^\"”]+[\"”]$")
_KINDS = r"(?:words?|phrases?|terms?|fillers?|language|jargon|buzzwords|adjectives|qualifiers|superlatives)"
_LISTS_PHRASES = Phrase(rf"(?:[\w/-]+ ){{0,3}}{_KINDS}(?:,? (?:like|such as))?(?: |$)")
_ABOUT_DOCUMENTS = Phrase(
    r"\b(?:docs|documentation|markdown|prose|terminology|readme|voice|writing (?:style|guide\w*|rules))\b"
)
_ABOUT_COMMENTS = Phrase(r"(?<!pr )(?<!review )(?<!issue )\b(?:comments|docstrings)\b")
_DOCUMENT_WORDS = CODE_WORDS | split_names("prose readme text content copy")


def read_terminology(statement: Statement) -> Iterator[RuleDefinition]:
    for ban in statement.prohibitions if _TERM.search(statement.passage.text) else ():
        listing = _LISTS_PHRASES.match(ban.objects)
        objects = ban.objects[listing.end() if listing else 0 :]
        examples = " ".join([*ban.clause.asides, ban.clause.later]) if listing and not _TERM.match(objects) else objects
        examples = re.split(r"\b(?:use|instead|prefer|say|write)\b|→", re.sub(r"^e\.g\.,? ", "", examples))[0]
        if not _TERM.match(examples) or not (listing or _CORRECTS.match(ban.lead) or _is_plain(ban)):
            continue
        topics = [statement.passage.text, *statement.passage.context]
        topic = next((each for each in topics if _ABOUT_DOCUMENTS.search(each) or _ABOUT_COMMENTS.search(each)), "")
        scope = narrow_by(infer_scope(statement, ban.clause, _DOCUMENT_WORDS), _TERM.remove(objects), _DOCUMENT_WORDS)
        terms = [each for each in _TERM.regex.findall(examples) if each not in ban.lead]
        if not (topic and scope and terms):
            continue
        words = f"(?:{'|'.join(map(escape, terms))})"
        flags = "" if _CORRECTS.match(ban.lead) else "(?i)"
        reading = "Never add " + " or ".join(f'"{each}"' for each in terms) + " to {files}"
        if _ABOUT_COMMENTS.search(topic):
            rule = build_text_ban(scope, {SOURCE: rf"{flags}\s{words}(?:[ ,]|\.?$|\. )"}, "comments", reading)
        else:  # A line with a code span or an indent may quote code.
            pattern = rf"{flags}^(?:[^\s`][^`\n]* )?{words}(?:[ ,]|\.?$|\. )"
            rule = build_text_ban(scope, {MARKDOWN: pattern}, "added", reading)
        if rule:
            yield rule


def _is_plain(ban: Prohibition) -> bool:
    return ban.form == "never" and not ban.lead and ban.verbs <= {"use", "say", "write"}
