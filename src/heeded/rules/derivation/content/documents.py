"""Reads orders about the words of documents, such as: write "sign in", not "log in"."""

from collections.abc import Iterator

from heeded.rules.definitions import RuleDefinition
from heeded.rules.derivation.content.catalogue import build_text_ban
from heeded.rules.derivation.content.clauses import Phrase, Statement
from heeded.rules.derivation.content.named_code import escape
from heeded.rules.derivation.content.scopes import MARKDOWN, apply_wording, infer_scope
from heeded.util.text import split_names

_TERM = Phrase(r"[\"“]([A-Za-z][\w' -]{2,40}?)[,.]?[\"”]")
_CORRECTS = Phrase(r"(?:always )?(?:use|write|say|spell|refer to|call)\b[^\"“`]{0,30}[\"“][^\"”]+[\"”]$")
_LISTS_PHRASES = Phrase(r"(?:\w+ )?(?:the )?(?:words?|phrases?|terms?|fillers?)(?: like| such as)? ")
_ABOUT_DOCUMENTS = Phrase(r"\b(?:docs|documentation|markdown|prose|terminology|readme|writing (?:style|guide\w*))\b")
_DOCUMENT_WORDS = split_names("docs documentation prose readme")


def read_terminology(statement: Statement) -> Iterator[RuleDefinition]:
    for ban in statement.prohibitions:
        listing = _LISTS_PHRASES.match(ban.objects)
        objects = ban.objects[listing.end() if listing else 0 :]
        if not _TERM.match(objects) or not (listing or _CORRECTS.match(ban.lead)):
            continue
        if not _ABOUT_DOCUMENTS.search(f"{statement.passage.text} {statement.context}"):
            continue
        scope = infer_scope(statement, ban.clause, _DOCUMENT_WORDS)
        scope = scope and apply_wording(scope, _TERM.remove(objects), _DOCUMENT_WORDS)
        terms = [each for each in _TERM.regex.findall(objects) if each not in ban.lead]
        if scope and terms:
            # A line with a code span or an indent may quote code.
            words = (
                f"{'(?i)' if listing else ''}^(?:[^\\s`][^`\\n]* )?(?:{'|'.join(map(escape, terms))})(?:[ "
                ",]|\\.?$|\\. )"
            )
            shown = " or ".join(f'"{each}"' for each in terms)
            rule = build_text_ban(scope, {MARKDOWN: words}, "added", f"Never add {shown} to {{files}}")
            if rule:
                yield rule
