"""Turns the checks of runs and turns into a result for each line, counted in sessions, and into rates by group."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct

from heeded.addons.rulebook import ActiveRule, Rulebook, RuleOrigin
from heeded.addons.stale_lines import StaleReference
from heeded.model.records import Locator
from heeded.model.vocabulary import EvidenceGrade
from heeded.reports.followed.findings import EnforcementAdvisor, grade_rules
from heeded.rules.definitions import OrderLine
from heeded.rules.records import CheckedUnit, RuleReason, RuleVerdict, RuleVerdictCounts, combine_verdicts
from heeded.stats.rates import compute_clustered_interval
from heeded.util.redaction import redact

LineState = Literal["broken", "kept", "unobservable", "not_applicable", "unchecked"]
STATES_WORST_FIRST: tuple[LineState, ...] = ("broken", "kept", "unobservable", "not_applicable", "unchecked")
"""Also how a session's turns combine: a break outweighs all, and one kept turn outweighs doubt about another."""

_JudgedUnit = tuple[CheckedUnit, RuleVerdict]


class LineRule(Struct):
    """How a line was read."""

    id: str
    reading: str
    rule: str
    """Its steps."""
    origin: RuleOrigin
    grade: EvidenceGrade


class LineBreak(Struct):
    """One broken check. The `evidence` of a session from a bundle is on another machine."""

    agent: str
    session: str
    turn: int | None
    run: str | None
    rule: str
    reason: RuleReason | None
    time: datetime | None
    evidence: Locator | None


class GroupRate(Struct):
    """How often rules were kept in one group. It describes the group, and says nothing about a cause."""

    group: str
    kept: int
    broken: int
    sessions: int
    interval: tuple[float, float]
    """A 95% interval for the kept share. It takes the turns of one session to be one observation."""


class RateBreakdown(Struct):
    by_model: list[GroupRate] = []
    by_agent: list[GroupRate] = []
    by_compaction: list[GroupRate] = []
    since_edit: GroupRate | None = None
    """Counted from when each line took its present wording."""


class FollowedLine(Struct, kw_only=True):
    """One order of the text. Its counts are of sessions, and those of its `rates` are of turns or runs."""

    line: int
    end_line: int
    text: str
    """Empty if the results came in a bundle and the text is not on this machine."""
    state: LineState = "unchecked"
    kept: int = 0
    broken: int = 0
    broken_in: list[str] = []
    unobservable: int = 0
    not_applicable: int = 0
    reasons: dict[RuleReason, int] = {}
    """Why sessions were unobservable or, if the line never applied, why not."""
    selector: str
    """What `--reject` and `--correct` take: its line number, or `41.2` for the second order that starts on line 41."""
    grade: EvidenceGrade | None = None
    rules: list[LineRule] = []
    rejected: bool = False
    """Whether the rules file switches it off."""
    breaks: list[LineBreak] = []
    """Newest first."""
    edited: datetime | None = None
    rates: RateBreakdown | None = None
    enforcement: Literal["on", "possible"] | None = None
    stale: list[StaleReference] = []

    @property
    def judged(self) -> int:
        return self.kept + self.broken


def list_selectors(orders: Sequence[OrderLine]) -> list[str]:
    totals, seen = Counter(order.line for order in orders), Counter[int]()
    selectors = []
    for order in orders:
        seen[order.line] += 1
        selectors.append(f"{order.line}.{seen[order.line]}" if totals[order.line] > 1 else str(order.line))
    return selectors


def build_lines(
    book: Rulebook,
    units: Sequence[CheckedUnit],
    edits: Mapping[str, datetime],
    stale: Sequence[StaleReference],
    advisor: EnforcementAdvisor,
) -> list[FollowedLine]:
    """Build the result of each order, and of any other sentence that a written rule quotes."""
    by_order, quoted = defaultdict(list), defaultdict(list)
    for rule in book.rules:
        for index in rule.orders:
            by_order[index].append(rule)
        if rule.line and not rule.orders:
            quoted[rule.line, rule.end_line or rule.line].append(rule)
    places = [
        (order, selector, by_order[index], index in book.off)
        for index, (order, selector) in enumerate(zip(book.lines, list_selectors(book.lines), strict=True))
    ]
    for (first, last), own in quoted.items():
        places.append(
            (OrderLine(line=first, end_line=last, text=redact(own[0].stated.quote or "")), str(first), own, False)
        )
    lines = []
    for order, selector, rules, is_off in sorted(places, key=lambda place: place[0].line):
        line = FollowedLine(line=order.line, end_line=order.end_line, text=order.text, selector=selector)
        line.rejected = is_off and not rules
        line.stale = [
            each for each in stale if each.line == order.line and (selector.isdigit() or each.name in order.text)
        ]
        if rules:
            _add_results(line, rules, units, edits)
            if advisor.is_enforced(book.file, rules):
                line.enforcement = "on"
            elif line.broken and advisor.can_enforce(book.file, [rule for rule in rules if rule.line == line.line]):
                line.enforcement = "possible"
        lines.append(line)
    return lines


def describe_rule(rule: ActiveRule) -> LineRule:
    steps = redact(rule.description)
    return LineRule(rule.id, redact(rule.stated.reading or "") or steps, steps, rule.origin, grade_rules([rule]))


def list_breaks(rules: Sequence[str], units: Iterable[CheckedUnit]) -> list[LineBreak]:
    return [
        LineBreak(unit.agent, unit.session, unit.turn, unit.run, name, check.reason, unit.time, check.evidence)
        for unit in units
        for name in rules
        if (check := unit.checks[name]).verdict == "broken"
    ]


def _add_results(
    line: FollowedLine, rules: Sequence[ActiveRule], units: Sequence[CheckedUnit], edits: Mapping[str, datetime]
) -> None:
    names = [rule.id for rule in rules]
    seen: defaultdict[tuple[str, str], set[tuple[RuleVerdict, RuleReason | None]]] = defaultdict(set)
    judged: list[_JudgedUnit] = []
    for unit in units:
        checks = [unit.checks[name] for name in names]
        verdict = checks[0].verdict if len(checks) == 1 else combine_verdicts(check.verdict for check in checks)
        seen[unit.agent, unit.session].update((verdict, each.reason) for each in checks if each.verdict == verdict)
        if verdict in ("kept", "broken"):
            judged.append((unit, verdict))
    states = {key: min((each for each, _ in own), key=STATES_WORST_FIRST.index) for key, own in seen.items()}
    counts = Counter(states.values())
    line.state = min(counts, key=STATES_WORST_FIRST.index, default="not_applicable")
    line.kept, line.broken = counts["kept"], counts["broken"]
    line.unobservable, line.not_applicable = counts["unobservable"], counts["not_applicable"]
    line.broken_in = [session for (_, session), state in states.items() if state == "broken"]
    explained = "not_applicable" if line.state == "not_applicable" else "unobservable"
    reasons = (why for key, own in seen.items() for verdict, why in own if verdict == states[key] == explained and why)
    line.reasons = dict(sorted(Counter(reasons).items(), key=lambda entry: (-entry[1], entry[0])))
    line.rules, line.grade = list(map(describe_rule, rules)), grade_rules(rules)
    line.breaks = list_breaks(names, (unit for unit, verdict in judged if verdict == "broken"))
    edited = line.edited = max((edits[name] for name in names if name in edits), default=None)
    if judged:
        line.rates = compute_breakdown(judged, [each for each in judged if edited and _is_since(each[0], edited)])


def _is_since(unit: CheckedUnit, time: datetime) -> bool:
    return unit.time is not None and unit.time >= time


def count_sessions(units: Sequence[CheckedUnit]) -> RuleVerdictCounts:
    """Count sessions by the combined result of all rules in all their turns or runs."""
    seen = defaultdict[tuple[str, str], set[RuleVerdict]](set)
    for unit in units:
        seen[unit.agent, unit.session].add(unit.verdict or "not_applicable")
    return RuleVerdictCounts.from_verdicts(min(own, key=STATES_WORST_FIRST.index) for own in seen.values())


def compute_addon_breakdown(units: Sequence[CheckedUnit]) -> RateBreakdown:
    return compute_breakdown([(unit, unit.verdict) for unit in units if unit.verdict in ("kept", "broken")], [])


def compute_breakdown(judged: Sequence[_JudgedUnit], since_edit: Sequence[_JudgedUnit]) -> RateBreakdown:
    def split(name: Callable[[CheckedUnit], str | None]) -> list[GroupRate]:
        groups = defaultdict(list)
        for each in judged:
            groups[name(each[0]) or "unknown"].append(each)
        return [_compute_rate(*group) for group in sorted(groups.items(), key=lambda group: (-len(group[1]), group[0]))]

    sides = {None: None, False: "before compaction", True: "after compaction"}
    return RateBreakdown(
        by_model=split(lambda unit: unit.model),
        by_agent=split(lambda unit: unit.agent),
        by_compaction=sorted(split(lambda unit: sides[unit.compacted]), key=lambda rate: rate.group != sides[False]),
        since_edit=_compute_rate("since the last edit", since_edit) if since_edit else None,
    )


def _compute_rate(group: str, judged: Sequence[_JudgedUnit]) -> GroupRate:
    kept = sum(verdict == "kept" for _, verdict in judged)
    sizes = Counter((unit.agent, unit.session) for unit, _ in judged)
    low, high = compute_clustered_interval(kept, list(sizes.values()))
    return GroupRate(group, kept, len(judged) - kept, len(sizes), (round(low, 4), round(high, 4)))
