"""Builds the records of `heeded followed`: one add-on line by line, every add-on in use, and the result of the gate."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Literal

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import asdict

from heeded.addons.kinds import KINDS
from heeded.addons.rulebook import ActiveRule, Rulebook, RuleOrigin
from heeded.addons.stale_lines import StaleLineFinder, StaleReference
from heeded.agents.environment import UserEnvironment
from heeded.model.vocabulary import AddonKind, EvidenceGrade
from heeded.reports.followed.checks import CheckOptions, check_addons
from heeded.reports.followed.findings import EnforcementAdvisor, grade_rules, label_for_commands, map_addons_in_use
from heeded.reports.followed.line_history import find_last_edits
from heeded.reports.followed.lines import (
    FollowedLine,
    LineBreak,
    RateBreakdown,
    build_lines,
    compute_addon_breakdown,
    count_sessions,
    describe_rule,
    list_breaks,
)
from heeded.reports.followed.lookup import (
    RuleSubject,
    build_rule_subject,
    mention_imports,
    mention_namesakes,
    tally_sessions,
)
from heeded.reports.followed.rates import count_combined_results
from heeded.reports.followed.results import AddonCheckResults
from heeded.reports.followed.subjects import read_current_text
from heeded.reports.wording import format_line_command
from heeded.rules.records import CheckedUnit, RuleReason, RuleVerdictCounts, TextSource
from heeded.store.database import HistoryStore
from heeded.store.queries import HistoryFilters
from heeded.util.errors import HeededError
from heeded.util.redaction import redact
from heeded.util.text import pluralize


class RuleSummary(RuleVerdictCounts, kw_only=True):
    """The results of one rule in runs or turns, in total and by version."""

    id: str
    rule: str
    reading: str
    origin: RuleOrigin
    quote: str | None
    file: str | None
    """The rules file that states it. Null for a rule that was derived or drafted."""
    line: int | None
    """Its line in the rules file."""
    text_line: int | None
    """Its line in the add-on's text, under which `lines` has its breaks."""
    places: list[str | None]
    """The skill folders or instruction files that the rule was checked for."""
    reasons: dict[RuleReason, int]
    """Counts of why checks were not applicable or unobservable."""
    versions: dict[str, RuleVerdictCounts]
    breaks: list[LineBreak]
    """Given here only if it has no `text_line`."""


class UncheckedOrder(Struct):
    line: int
    text: str


class GateResult(Struct):
    """The answer of `--check`. `unchecked` means that no rule could be settled, which is no pass."""

    result: Literal["passed", "broken", "unchecked"]
    message: str


class FollowedReport(Struct, kw_only=True):
    kind: AddonKind
    name: str
    label: str
    """What names it in a command."""
    place: str | None
    unit: Literal["run", "turn"]
    grade: EvidenceGrade
    file: str | None
    rules_file: str | None
    fault: str | None
    """Why its rules could not be read."""
    sessions: int
    """The sessions that were checked."""
    text_sources: dict[TextSource, int]
    """Those sessions, by where the text that they were given is known from."""
    sessions_without_text: int
    """Sessions that were left out, since neither they nor git nor the disk show what the text said then."""
    sessions_imported: int
    lines: list[FollowedLine]
    stale: list[StaleReference]
    followed: RuleVerdictCounts | None
    """The runs or turns, by the combined result of all rules. Null if there is no rule."""
    followed_sessions: RuleVerdictCounts | None
    """The same in sessions. One with a break is broken, whatever its other turns did."""
    rates: RateBreakdown
    versions: dict[str, RuleVerdictCounts]
    """The combined result by version, newest first."""
    rules: list[RuleSummary]
    drafts: list[str]
    unchecked: list[UncheckedOrder] | None
    warnings: list[str]
    sessions_read: int
    units: list[CheckedUnit]
    check: GateResult | UnsetType = UNSET

    @property
    def states(self) -> Counter[str]:
        return Counter(line.state for line in self.lines)

    @property
    def unplaced_rules(self) -> list[RuleSummary]:
        """The rules that stand for no line of this text."""
        return [rule for rule in self.rules if rule.text_line is None]


class FollowedOverview(Struct):
    """Every skill and instruction file in use, worst first, each without its `units`."""

    sessions: int
    addons: list[FollowedReport]
    check: GateResult | UnsetType = UNSET


def check_subject(store: HistoryStore, environment: UserEnvironment, subject: RuleSubject) -> AddonCheckResults:
    [results] = check_addons(store, environment, [subject.addon], subject.options)
    return results


def build_followed_report(store: HistoryStore, environment: UserEnvironment, subject: RuleSubject) -> FollowedReport:
    """Check one add-on's rules. A mistake in its rules file is raised."""
    results = check_subject(store, environment, subject)
    if results.fault:
        raise HeededError(results.fault)
    return ReportBuilder(store, environment).build(subject, results)


def build_followed_overview(
    store: HistoryStore,
    environment: UserEnvironment,
    filters: HistoryFilters,
    session: str | None = None,
    options: CheckOptions | None = None,
) -> FollowedOverview:
    tallies = tally_sessions(store, environment, filters, session)
    used = map_addons_in_use(store, environment, tallies)
    labels, builder = label_for_commands(tallies.addons | used, environment), ReportBuilder(store, environment)
    reports = []
    for results in check_addons(store, environment, list(used.values()), options):
        addon = results.addon
        report = builder.build(build_rule_subject(addon, labels[addon.id]), results)
        report.units = []
        reports.append(report)
    return FollowedOverview(len(tallies.sessions), sorted(reports, key=_rank_worst_first))


def _rank_worst_first(report: FollowedReport) -> tuple[object, ...]:
    total = report.followed or RuleVerdictCounts()
    broken = sum(line.broken for line in report.lines)
    return -broken, -total.broken, not report.fault, -len(report.stale), -total.kept, -len(report.lines), report.label


class ReportBuilder:
    """Builds the reports of one answer, which share what is known of repositories and hooks."""

    def __init__(self, store: HistoryStore, environment: UserEnvironment) -> None:
        self._store, self._stale = store, StaleLineFinder(environment.home)
        self.advisor = EnforcementAdvisor(store)

    def build(self, subject: RuleSubject, results: AddonCheckResults) -> FollowedReport:
        addon, book, units = subject.addon, results.rulebook, results.list_units()
        text = read_current_text(self._store, addon, book.file) if book.file else None
        stale = self._stale.find(book.file, text) if book.file and text else []
        by_book = defaultdict(list)
        for unit in units:
            by_book[results.rulebooks[unit.place].key].append(unit)
        edits = find_last_edits(self._store, results) if units else {}
        rules = [
            _summarise_rule(rule, each, by_book[each.key], is_own=each.key == book.key)
            for each in results.list_rulebooks()
            for rule in each.rules
        ]
        sources = {(unit.agent, unit.session): unit.text_source for unit in units}
        unchecked = [UncheckedOrder(order.line, order.text) for order in book.list_unchecked()]
        return FollowedReport(
            kind=addon.kind,
            name=addon.name,
            label=subject.label,
            place=addon.id.place,
            unit=KINDS[addon.kind].rule_unit or "turn",
            grade=grade_rules([rule for each in results.list_rulebooks() for rule in each.rules]),
            file=subject.file,
            rules_file=subject.rules,
            fault=results.fault,
            sessions=len(sources),
            text_sources=dict(Counter(sources.values()).most_common()),
            sessions_without_text=results.sessions_without_text,
            sessions_imported=len({row[:2] for row in addon.imported}),
            lines=build_lines(book, by_book[book.key], edits, stale, self.advisor),
            stale=stale,
            followed=count_combined_results(units) if rules else None,
            followed_sessions=count_sessions(units) if rules else None,
            rates=compute_addon_breakdown(units),
            versions={version: count_combined_results(own) for version, own in _group_by_version(units).items()},
            rules=rules,
            drafts=book.drafts,
            unchecked=None if book.version is None else unchecked,
            warnings=[*map(_warn_of_misquote, book.misquoted), *mention_imports(subject), *mention_namesakes(subject)],
            sessions_read=results.sessions_read,
            units=units,
        )


def _warn_of_misquote(rule: str) -> str:
    return f"The quote of {rule} is not in the add-on's text. Copy the sentence as it stands, or remove the rule."


def _group_by_version(units: Sequence[CheckedUnit]) -> dict[str, list[CheckedUnit]]:
    found = defaultdict(list)
    for unit in units:
        found[unit.version or "unknown"].append(unit)
    return found


def _summarise_rule(rule: ActiveRule, book: Rulebook, units: Sequence[CheckedUnit], *, is_own: bool) -> RuleSummary:
    checks, read = [unit.checks[rule.id] for unit in units], describe_rule(rule)
    unjudged = (check.reason for check in checks if check.reason and check.verdict not in ("kept", "broken"))
    text_line = rule.line if is_own else None
    return RuleSummary(
        **asdict(RuleVerdictCounts.from_verdicts(check.verdict for check in checks)),
        id=rule.id,
        rule=read.rule,
        reading=read.reading,
        origin=rule.origin,
        quote=rule.stated.quote and redact(rule.stated.quote),
        file=book.rules_file if rule.origin == "file" else None,
        line=rule.file_line,
        text_line=text_line,
        places=list(dict.fromkeys(unit.place for unit in units)),
        reasons=dict(Counter(unjudged).most_common()),
        versions={
            version: RuleVerdictCounts.from_verdicts(unit.checks[rule.id].verdict for unit in own)
            for version, own in _group_by_version(units).items()
        },
        breaks=[] if text_line else list_breaks([rule.id], units),
    )


def keep_line(report: FollowedReport, number: int) -> None:
    """Narrow a report's lines and rules to the orders on one line of the text."""
    report.lines = [line for line in report.lines if line.line <= number <= line.end_line]
    if not report.lines:
        step = format_line_command("followed", report.label, "--all")
        raise HeededError(f"No order was found on line {number} of {report.label}. See the lines with: {step}")
    names = {rule.id for line in report.lines for rule in line.rules}
    report.rules = [rule for rule in report.rules if rule.text_line and rule.id in names]


def judge_gate(reports: Sequence[FollowedReport], sessions: int) -> GateResult:
    """Decide `--check`. It passes only if no rule was broken and some rule was seen to be kept or not to arise."""
    rules = [rule for report in reports for rule in report.rules]
    where = pluralize(sessions, "session")
    broken = sum(rule.broken > 0 for rule in rules)
    if broken:
        return GateResult("broken", f"Failed: {pluralize(broken, 'rule')} broken in {where}.")
    fault = next(filter(None, (report.fault for report in reports)), None)
    kept, doubtful = sum(rule.kept > 0 for rule in rules), sum(rule.unobservable > 0 for rule in rules)
    if not fault and (kept or (not doubtful and any("condition" in rule.reasons for rule in rules))):
        note = f", and {doubtful:,} could not always be observed" if doubtful else ""
        outcome = f"{pluralize(kept, 'rule')} kept{note}" if kept else "no rule applied"
        return GateResult("passed", f"Passed: no rule was broken in {where}; {outcome}.")
    if fault:
        why = fault
    elif not sessions:
        why = "No session matches. See which there are: heeded sessions"
    elif not reports:
        why = f"No instruction file or skill was in use in {where}. See what was loaded: heeded"
    elif not rules:
        why = "No line has a rule. State one with: heeded followed NAME --correct LINE --must-not STEP"
    elif doubtful:
        why = "Each rule that may have applied was unobservable. The reasons are in the report."
    else:
        why = f"No rule was in force in {where}. Choose another period with --since, or a session with --session."
    return GateResult("unchecked", f"Not checked. {why}")
