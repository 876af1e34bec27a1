"""Keeps a rule from being held against a session that was given another version of the add-on's text."""

from collections.abc import Sequence

from heeded.addons.rulebook import ActiveRule, Rulebook, identify_order, load_rulebook
from heeded.rules.prose import VARIABLE, is_quoted, normalize_quote
from heeded.rules.records import CheckedUnit, RuleCheck
from heeded.util.redaction import redact

_NOT_IN_VERSION = RuleCheck("not_applicable", "not_in_version")
_UNKNOWN_TEXT = RuleCheck("unobservable", "unknown_text")
_DISTINCTIVE_CHARS = 20


class RuleVersions:
    """Compares rules with the texts that sessions were given. Each text is examined once."""

    def __init__(self) -> None:
        self._absent: dict[tuple[str, int], frozenset[str]] = {}
        self._readings: dict[int, tuple[set[str], set[str]]] = {}

    def find_absent(self, book: Rulebook, text: str) -> frozenset[str]:
        """Return the digests of the rules whose quotes are not in a text."""
        key = book.key, hash(text)
        if key not in self._absent:
            plain = normalize_quote(text)
            missing = [rule for rule in book.rules if not is_quoted(rule.stated.quote or "", plain)]
            # The quote, the text or both may have had a secret redacted.
            redacted = normalize_quote(redact(text)) if missing else ""
            self._absent[key] = frozenset(
                rule.digest for rule in missing if not is_quoted(redact(rule.stated.quote or ""), redacted)
            )
        return self._absent[key]

    def shares_a_line(self, book: Rulebook, text: str) -> bool:
        """Return whether a text holds any of a rulebook's quotes, or any of its orders that is too long for chance."""
        absent = self.find_absent(book, text)
        if any(rule.stated.quote and rule.digest not in absent for rule in book.rules):
            return True
        plain = normalize_quote(text)
        return any(len(line.text) >= _DISTINCTIVE_CHARS and normalize_quote(line.text) in plain for line in book.lines)

    def find_absent_in(self, book: Rulebook, version: str | None, text: str | None) -> frozenset[str]:
        """Return the digests of the rules that a version is known to lack."""
        if version and version == book.version:
            return frozenset(rule.digest for rule in book.rules if rule.id in book.misquoted)
        return self.find_absent(book, text) if text and text.strip() else frozenset()

    def restrict(self, book: Rulebook, units: Sequence[CheckedUnit], version: str | None, text: str | None) -> None:
        """Correct the checks, which are by digest, of one session's units that were given the same text."""
        absent = set(self.find_absent_in(book, version, text))
        unsure = [] if version and version == book.version else [rule for rule in book.rules if rule.origin != "file"]
        if text and text.strip():
            # Reading a text is slow, so it is done only to confirm a break.
            broken = (rule for rule in unsure if any(unit.checks[rule.digest].verdict == "broken" for unit in units))
            absent |= {r.digest for r in broken if r.digest not in absent and not self._meant_the_same(book, r, text)}
        else:
            # Whoever writes a rule vouches for it. A derived one needs the line as evidence.
            for unit in units:
                judged = (rule.digest for rule in unsure if unit.checks[rule.digest].verdict in ("kept", "broken"))
                unit.checks |= dict.fromkeys(judged, _UNKNOWN_TEXT)
        for unit in units if absent else ():
            unit.checks |= dict.fromkeys(absent, _NOT_IN_VERSION)

    def _meant_the_same(self, book: Rulebook, rule: ActiveRule, text: str) -> bool:
        """Return whether a rule's line had its present meaning in a text that holds its words."""
        if book.kind == "skill" and VARIABLE.search(rule.stated.quote or ""):
            return True
        key = hash(text)
        if key not in self._readings:
            earlier = load_rulebook(text)
            self._readings[key] = {each.digest for each in earlier.rules}, set(map(identify_order, earlier.lines))
        digests, orders = self._readings[key]
        if rule.origin == "text":
            return rule.digest in digests
        return all(identify_order(book.lines[index]) in orders for index in rule.orders)
