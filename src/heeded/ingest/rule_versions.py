"""Keeps a rule from being held against a session that was given another version of the add-on's text."""

import re
from collections.abc import Sequence

from heeded.addons.rulebook import ActiveRule, Rulebook, identify_order, load_rulebook
from heeded.rules.prose import normalize_quote
from heeded.rules.records import CheckedUnit, RuleCheck
from heeded.util.digests import hash_text
from heeded.util.redaction import redact

_NOT_IN_VERSION = RuleCheck("not_applicable", "not_in_version")
_UNKNOWN_TEXT = RuleCheck("unobservable", "unknown_text")
_DISTINCTIVE_CHARS = 20
_VARIABLE = re.compile(r"\$\{[^}]{0,100}\}|\$\w+(?:\[\d+\])?")


class RuleVersions:
    """Compares rules with the texts that sessions were given. Each text is examined once."""

    def __init__(self) -> None:
        self._absent: dict[tuple[str, str], frozenset[str]] = {}
        self._readings: dict[str, tuple[set[str], set[str]]] = {}

    def find_absent(self, book: Rulebook, text: str) -> frozenset[str]:
        """Return the digests of the rules whose quotes are not in a text."""
        key = book.key, hash_text(text)
        if key not in self._absent:
            plain = normalize_quote(text)
            missing = [rule for rule in book.rules if not _is_quoted(rule.stated.quote or "", plain)]
            # The quote, the text or both may have had a secret redacted.
            redacted = normalize_quote(redact(text)) if missing else ""
            self._absent[key] = frozenset(
                rule.digest for rule in missing if not _is_quoted(redact(rule.stated.quote or ""), redacted)
            )
        return self._absent[key]

    def shares_a_line(self, book: Rulebook, text: str) -> bool:
        """Return whether a text holds any of a rulebook's quotes, or any of its orders that is too long for chance."""
        absent = self.find_absent(book, text)
        if any(rule.stated.quote and rule.digest not in absent for rule in book.rules):
            return True
        plain = normalize_quote(text)
        return any(len(line.text) >= _DISTINCTIVE_CHARS and normalize_quote(line.text) in plain for line in book.lines)

    def restrict(self, book: Rulebook, units: Sequence[CheckedUnit], version: str | None, text: str | None) -> None:
        """Correct the checks, which are by digest, of one session's units that were given the same text."""
        if version and version == book.version:
            changes = {rule.digest: _NOT_IN_VERSION for rule in book.rules if rule.id in book.misquoted}
        elif not (text and text.strip()):
            # Whoever writes a rule vouches for it. A derived one needs the line as evidence.
            unsure = [rule.digest for rule in book.rules if rule.origin != "file"]
            for unit in units:
                unit.checks |= {
                    rule: _UNKNOWN_TEXT for rule in unsure if unit.checks[rule].verdict in ("kept", "broken")
                }
            return
        else:
            changes = dict.fromkeys(self.find_absent(book, text), _NOT_IN_VERSION)
            # Reading a text is slow, so it is done only to confirm a break.
            broken = {rule for unit in units for rule, check in unit.checks.items() if check.verdict == "broken"}
            for rule in book.rules:
                if rule.digest in broken and rule.digest not in changes and not self._meant_the_same(book, rule, text):
                    changes[rule.digest] = _NOT_IN_VERSION
        for unit in units:
            unit.checks |= changes

    def _meant_the_same(self, book: Rulebook, rule: ActiveRule, text: str) -> bool:
        """Return whether a rule's line had its present meaning in a text that holds its words."""
        if rule.origin == "file" or (book.kind == "skill" and _VARIABLE.search(rule.stated.quote or "")):
            return True
        key = hash_text(text)
        if key not in self._readings:
            earlier = load_rulebook(text)
            self._readings[key] = {each.digest for each in earlier.rules}, set(map(identify_order, earlier.lines))
        digests, orders = self._readings[key]
        if rule.origin == "text":
            return rule.digest in digests
        return all(identify_order(book.lines[index]) in orders for index in rule.orders)


def _is_quoted(quote: str, plain: str) -> bool:
    """Return whether a normalized text holds a quote. Agents fill in variables, so only the rest has to be there."""
    return all(normalize_quote(part) in plain for part in _VARIABLE.split(quote))
