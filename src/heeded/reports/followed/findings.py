"""Gives each add-on in use its rate and a finding for each broken line, from the saved summaries alone."""

from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple

from msgspec.structs import replace

from heeded.addons.rulebook import ActiveRule
from heeded.agents.environment import UserEnvironment
from heeded.model.addon import AddonId
from heeded.model.records import Finding, Session
from heeded.model.vocabulary import EvidenceGrade
from heeded.reports.finding_table import add_remark, build_finding
from heeded.reports.followed.checks import check_addons
from heeded.reports.followed.rates import FollowedRate, build_followed_rate
from heeded.reports.followed.results import AddonCheckResults
from heeded.reports.followed.subjects import list_followed_addons
from heeded.reports.followed.summaries import SessionCounts
from heeded.reports.tally import AddonTally, HistoryTally, label_addons, rank_by_nearness
from heeded.reports.wording import format_line_command, shorten_line
from heeded.store.database import HistoryStore
from heeded.store.rule_results import load_cached, save_results

_MAX_FINDINGS = 5
_MAX_QUOTED_CHARS = 90
_SUSPECT_BREAKS = 5
"""A reading that was broken in this many sessions, and kept in none, may well be wrong."""
_LONG_PAST = timedelta(days=30)


class FollowedAssessment(NamedTuple):
    rate: FollowedRate | None = None
    findings: Sequence[Finding] = ()


def grade_rules(rules: Collection[ActiveRule]) -> EvidenceGrade:
    """Grade results by their rules: one that nobody wrote or confirmed makes them `inferred`."""
    return "derived" if all(rule.origin == "file" for rule in rules) else "inferred"


def map_addons_in_use(
    store: HistoryStore, environment: UserEnvironment, tallies: HistoryTally
) -> dict[AddonId, AddonTally]:
    return {addon.id: addon for addon in list_followed_addons(store, tallies, environment)}


def add_unrecorded_use(
    addons: Mapping[AddonId, AddonTally], used: Mapping[AddonId, AddonTally]
) -> dict[AddonId, AddonTally]:
    """Return the add-ons, together with the files that only assumed or imported sessions show to be in use."""
    unrecorded = (each for each in used.values() if each.assumed or each.imported)
    return {**addons} | {
        each.id: replace(addons.get(each.id, each), assumed=each.assumed, imported=each.imported) for each in unrecorded
    }


def label_for_commands(known: Mapping[AddonId, AddonTally], environment: UserEnvironment) -> dict[AddonId, str]:
    """Return the name that finds each add-on from this folder. A bare name means this project's file."""
    labels = label_addons(known)
    return labels | {key: key.name for key, addon in known.items() if not rank_by_nearness(addon, environment)}


class EnforcementAdvisor:
    """Says whether a hook enforces a line, or could. Answers are saved, so that the plain report parses no rule."""

    def __init__(self, store: HistoryStore) -> None:
        self._store = store
        self._enforced: set[tuple[str, str]] | None = None

    def is_enforced(self, file: str | None, rules: Sequence[ActiveRule]) -> bool:
        if self._enforced is None:
            from heeded.enforcement.records import list_enforced_digests

            self._enforced = list_enforced_digests(self._store.folder)
        return any((file, rule.digest) in self._enforced for rule in rules)

    def can_enforce(self, file: str | None, rules: Sequence[ActiveRule]) -> bool:
        return bool(file) and any(rule.line and self._has_hook_timing(rule) for rule in rules)

    def _has_hook_timing(self, rule: ActiveRule) -> bool:
        name = f"enforceable {rule.digest}"
        saved = load_cached(self._store, name)
        if saved is None:
            from heeded.enforcement.timing import can_enforce
            from heeded.rules.parsing import parse_rule

            saved = bytes([can_enforce(parse_rule(rule.stated))])
            save_results(self._store, [], {name: saved}, {})
        return saved == b"\1"


def assess_addons(
    store: HistoryStore,
    environment: UserEnvironment,
    addons: Sequence[AddonTally],
    sessions: Sequence[Session],
    labels: Mapping[AddonId, str],
) -> dict[AddonId, FollowedAssessment]:
    """Assess add-ons from `map_addons_in_use`. A bad rules file affects only its own add-on."""
    advisor = EnforcementAdvisor(store)
    return {
        results.addon.id: assess_results(results, sessions, labels[results.addon.id], advisor)
        for results in check_addons(store, environment, addons)
    }


def assess_results(
    results: AddonCheckResults, sessions: Sequence[Session], label: str, advisor: EnforcementAdvisor
) -> FollowedAssessment:
    rate = build_followed_rate(results)
    if not (rate and rate.broken):
        return FollowedAssessment(rate)
    summary = results.summarize()
    by_id = {(each.file, each.rule.id): each.rule for each in summary.rules}
    broken = {(each.file, each.rule.id) for each in summary.rules if each.sessions_broken}
    # A lead-in repeats the rules of the lines under it. A break is reported at the line that states the rule.
    stated = (
        (each, [rule for name in each.rules if (rule := by_id[each.file, name]).line == each.line])
        for each in summary.lines
    )
    places: list[tuple[SessionCounts, str | None, str, list[ActiveRule]]] = [
        *((each, each.file, each.text, own) for each, own in stated if any((each.file, r.id) in broken for r in own)),
        *(
            (each, each.file, each.rule.stated.quote or "", [each.rule])
            for each in summary.rules
            if not each.rule.orders
        ),
    ]
    latest = next((session.ended for session in sessions if session.ended), None)
    ranked = []
    for counts, file, text, rules in (place for place in places if place[0].sessions_broken):
        name = label if file in (None, results.rulebook.file) else str(file)
        finding = _build_line_finding(counts, name, text, rules, file, advisor)
        if advisor.is_enforced(file, rules):
            finding.severity = "info"
            add_remark(finding, "enforced")
        elif latest and finding.time and latest - finding.time > _LONG_PAST:
            finding.severity = "info"
        ranked.append((finding, counts, format_line_command("followed", name, "--line", str(rules[0].line))))
    ranked.sort(key=lambda each: (each[0].severity == "info", -each[1].sessions_broken, each[1].sessions_kept))
    others = sum(finding.severity != "info" for finding, *_ in ranked) - 1
    if others > 0:
        add_remark(ranked[0][0], "more_lines", count=others)
    for finding, counts, step in ranked:
        if (
            finding.grade == "inferred"
            and not counts.sessions_kept
            and counts.sessions_broken >= _SUSPECT_BREAKS
            and finding.next != step
        ):
            add_remark(finding, "never_kept", step=step)
    return FollowedAssessment(rate, [finding for finding, *_ in ranked[:_MAX_FINDINGS]])


def _build_line_finding(
    counts: SessionCounts, label: str, text: str, rules: list[ActiveRule], file: str | None, advisor: EnforcementAdvisor
) -> Finding:
    unit, line = counts.last_break, rules[0].line
    assert unit
    [(broken_id, check)] = unit.checks.items()
    broken = [rule for rule in rules if rule.id == broken_id]
    what = f"{label}:{line}" if line else f"{label}: the rule {broken_id}"
    step = format_line_command("followed", label, *(("--line", str(line)) if line else ()))
    if advisor.can_enforce(file, broken) and not advisor.is_enforced(file, rules):
        step = format_line_command("fix", label, "--enforce", str(line))
    return build_finding(
        "line_broken",
        f"line {line}" if line else broken_id,
        filter(None, [check.evidence]),
        grade=grade_rules(broken),
        agent=unit.agent,
        time=unit.time,
        what=f'{what} "{shorten_line(text, _MAX_QUOTED_CHARS).rstrip(".")}"' if text else what,
        broken=counts.sessions_broken,
        judged=counts.sessions_broken + counts.sessions_kept,
        when=f", last on {unit.time.astimezone():%Y-%m-%d}" if unit.time else "",
        step=step,
    )
