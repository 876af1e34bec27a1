"""Tells whether the sentence that a rule quotes is in an add-on's text."""

import html
import re
import unicodedata

_QUOTATION_MARKS = "'\"\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u201f\u2032\u2033\u00ab\u00bb\u2039\u203a\u00b4\u02bc"
_INVISIBLE = "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufe0f\ufeff"
_DASHES = "-\u2010\u2011\u2012\u2013\u2014\u2015\u2212"
_TYPOGRAPHY = str.maketrans(_DASHES, " " * len(_DASHES), f"`*_>\\{_QUOTATION_MARKS}{_INVISIBLE}")
VARIABLE = re.compile(r"\$\{[^}]{0,100}\}|\$\w+(?:\[\d+\])?")
_LINK = re.compile(r"\[([^\][]{1,500})\]\([^()\s]{0,2000}\)")


def normalize_quote(text: str) -> str:
    """Remove what may differ between a sentence and a typed copy of it: spacing, case, markup and typography."""
    plain = html.unescape(_LINK.sub(r"\1", text)).translate(_TYPOGRAPHY)
    return " ".join(unicodedata.normalize("NFKC", plain).translate(_TYPOGRAPHY).split()).casefold()


def is_quoted(quote: str, plain: str) -> bool:
    """Return whether a normalized text holds a quote. Agents fill in variables, so only the rest has to be there."""
    return all(normalize_quote(part) in plain for part in VARIABLE.split(quote))
