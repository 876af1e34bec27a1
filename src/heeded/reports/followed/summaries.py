"""Counts an add-on's saved rule results by rule and by line, without expanding them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from heeded.addons.rulebook import ActiveRule, Rulebook
from heeded.rules.records import CheckedUnit, RuleReason, RuleVerdict, RuleVerdictCounts, combine_verdicts
from heeded.store.rule_results import PlaceResults, SharedCheck, StoredUnit

_UNJUDGED = ("not_applicable", "unobservable")


class SessionCounts(Struct, kw_only=True):
    """A session with a break counts as broken, whatever its other turns did."""

    sessions_kept: int
    sessions_broken: int
    last_break: CheckedUnit | None
    """The newest unit with a break. It has only the check that was broken."""


class RuleTally(SessionCounts, kw_only=True):
    rule: ActiveRule
    file: str | None
    counts: RuleVerdictCounts
    """Of runs or turns."""
    reasons: dict[RuleReason, int]
    """Why checks were not applicable or unobservable."""


class LineTally(SessionCounts, kw_only=True):
    """The rules of one order, taken together."""

    file: str | None
    line: int
    end_line: int
    text: str
    rules: list[str]


class AddonRuleSummary(Struct, kw_only=True):
    rate: RuleVerdictCounts
    """The runs or turns, by the combined result of their rules."""
    rules: list[RuleTally]
    lines: list[LineTally]
    sessions_without_text: int = 0
    """The sessions that were left out, since neither git nor the disk shows what the file said then."""


class UseResults(NamedTuple):
    """The saved results of one session at one place, with the rulebook that counts there."""

    agent: str
    session: str
    book: Rulebook
    results: PlaceResults
    lacks_text: bool = False


def combine_rule_verdicts(verdicts: Iterable[tuple[ActiveRule, RuleVerdict]]) -> RuleVerdict:
    """Return the result of a run or turn.

    A written rule that could not be observed leaves the result open. Derived rules are many, so that would hold for
    most turns without a break, and the rate would be far too low.
    """
    pairs = list(verdicts)
    certain = combine_verdicts(verdict for rule, verdict in pairs if rule.origin == "file" or verdict != "unobservable")
    return combine_verdicts(verdict for _, verdict in pairs) if certain == "not_applicable" else certain


class _RuleCounter:
    def __init__(self, rule: ActiveRule) -> None:
        self.rule = rule
        self.results: Counter[tuple[RuleVerdict, RuleReason | None]] = Counter()
        self.sessions: defaultdict[RuleVerdict, set[tuple[str, str]]] = defaultdict(set)
        self.last_break: CheckedUnit | None = None

    def add(self, use: UseResults, unit: StoredUnit, check: SharedCheck) -> None:
        self.results[check.verdict, check.reason] += 1
        self.sessions[check.verdict].add(use[:2])
        if check.verdict == "broken" and (not self.last_break or _get_time(unit) > _get_time(self.last_break)):
            checks = {self.rule.id: use.results.unpack_check(check)}
            self.last_break = use.results.unpack_unit(use.agent, use.session, unit, checks)


def _get_time(unit: StoredUnit | CheckedUnit) -> float:
    return unit.time.timestamp() if unit.time else 0


def summarize_results(books: Sequence[Rulebook], uses: Sequence[UseResults]) -> AddonRuleSummary:
    combined: Counter[RuleVerdict] = Counter()
    summary = AddonRuleSummary(rate=RuleVerdictCounts(), rules=[], lines=[])
    for book in books:
        own, counters = [use for use in uses if use.book.key == book.key], list(map(_RuleCounter, book.rules))
        verdicts = _count_units(own, counters)
        combined.update(verdicts)
        summary.rules += [_build_rule_tally(book, counter, verdicts.total()) for counter in counters]
        for index, order in enumerate(book.lines):
            if same := [counter for counter in counters if index in counter.rule.orders]:
                place: dict[str, Any] = {
                    "file": book.file,
                    "line": order.line,
                    "end_line": order.end_line,
                    "text": order.text,
                }
                summary.lines.append(LineTally(**place, rules=[each.rule.id for each in same], **_count_sessions(same)))
    summary.rate = RuleVerdictCounts.from_verdicts(combined.elements())
    summary.sessions_without_text = sum(use.lacks_text for use in uses)
    return summary


def _count_units(uses: Sequence[UseResults], counters: Sequence[_RuleCounter]) -> Counter[RuleVerdict]:
    """Add each check to its rule's counter, and count the units by their combined result."""
    combined: Counter[RuleVerdict] = Counter()
    by_index: dict[tuple[str, ...], list[list[_RuleCounter]]] = {}
    for use in uses:
        digests = use.results.rules
        if digests not in by_index:
            by_index[digests] = [[each for each in counters if each.rule.digest == digest] for digest in digests]
        for unit in use.results.units:
            found = [(each, check) for check in unit.checks for at in check.rules for each in by_index[digests][at]]
            for counter, check in found:
                counter.add(use, unit, check)
            combined[combine_rule_verdicts((counter.rule, check.verdict) for counter, check in found)] += 1
    return combined


def _build_rule_tally(book: Rulebook, counter: _RuleCounter, units: int) -> RuleTally:
    results = counter.results.copy()
    results["not_applicable", "condition"] = units - results.total()
    return RuleTally(
        rule=counter.rule,
        file=book.file,
        counts=RuleVerdictCounts.from_verdicts(verdict for verdict, _ in results.elements()),
        reasons={
            why: count for (verdict, why), count in results.most_common() if why and count and verdict in _UNJUDGED
        },
        **_count_sessions([counter]),
    )


def _count_sessions(counters: Sequence[_RuleCounter]) -> dict[str, Any]:
    kept, broken = ({key for each in counters for key in each.sessions[verdict]} for verdict in ("kept", "broken"))
    breaks = [counter.last_break for counter in counters if counter.last_break]
    return {
        "sessions_kept": len(kept - broken),
        "sessions_broken": len(broken),
        "last_break": max(breaks, key=_get_time, default=None),
    }
