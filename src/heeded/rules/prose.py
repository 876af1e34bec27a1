"""Tells whether the sentence that a rule quotes is in an add-on's text."""

import html
import re
import unicodedata
from collections.abc import Sequence

from heeded.rules.parsing import ParsedRule
from heeded.util.redaction import redact

_QUOTATION_MARKS = "'\"\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u201f\u2032\u2033\u00ab\u00bb\u2039\u203a\u00b4\u02bc"
_INVISIBLE = "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufe0f\ufeff"
_DASHES = "-\u2010\u2011\u2012\u2013\u2014\u2015\u2212"
_TYPOGRAPHY = str.maketrans(_DASHES, " " * len(_DASHES), f"`*_>\\{_QUOTATION_MARKS}{_INVISIBLE}")
_LINK = re.compile(r"\[([^\][]{1,500})\]\([^()\s]{0,2000}\)")


def normalize_quote(text: str) -> str:
    """Remove what may differ between a sentence and a typed copy of it: spacing, case, markup and typography."""
    plain = html.unescape(_LINK.sub(r"\1", text)).translate(_TYPOGRAPHY)
    return " ".join(unicodedata.normalize("NFKC", plain).translate(_TYPOGRAPHY).split()).casefold()


def find_rules_with_missing_quotes(text: str, rules: Sequence[ParsedRule]) -> list[ParsedRule]:
    """List the rules whose quotes are not in the text.

    A quote that was drafted with its secrets redacted still matches.
    """
    quoting = [(rule, rule.stated.quote) for rule in rules if rule.stated.quote]
    plain = normalize_quote(text) if quoting else ""
    missing = [(rule, quote) for rule, quote in quoting if normalize_quote(quote) not in plain]
    redacted = normalize_quote(redact(text)) if missing else ""
    return [rule for rule, quote in missing if normalize_quote(redact(quote)) not in redacted]


def find_undelivered_rules(text: str, rules: Sequence[ParsedRule]) -> list[str]:
    """Return the ids of the rules whose quotes are missing from a delivered text.

    Agents fill in variables, so a missing quote that contains `$` proves nothing and is left out.
    """
    missing = find_rules_with_missing_quotes(text, rules) if text.strip() else []
    return [rule.id for rule in missing if "$" not in (rule.stated.quote or "")]
