"""The words that the terminal and the pages share for lines, breaks and rates."""

from collections.abc import Iterator

from heeded.document.formatting import format_day
from heeded.reports.followed.lines import (
    STATES_WORST_FIRST,
    FollowedLine,
    GroupRate,
    LineBreak,
    LineRule,
    RateBreakdown,
)
from heeded.reports.followed.report import FollowedReport
from heeded.reports.wording import format_line_command
from heeded.rules.records import RuleReason
from heeded.store.transfers import EXPORT_SOURCE_PREFIX
from heeded.util.text import join_with_and, pluralize

STATE_WORDS = {
    "broken": "broken",
    "kept": "kept",
    "unobservable": "unobservable",
    "not_applicable": "never applied",
    "unchecked": "unchecked",
}
REASON_PHRASES: dict[RuleReason, str] = {
    "done": "the agent did what this forbids",
    "tried": "the agent tried what this forbids",
    "missing": "the agent did not do what this asks",
    "out_of_order": "the agent had not yet done what this asks",
    "condition": "its condition did not arise",
    "not_loaded": "the skill's instructions were not loaded",
    "not_in_version": "the text did not have this line yet",
    "no_transcript": "there is no transcript here to read",
    "unreadable": "a part of the transcript cannot be read",
    "cut_off": "the turn did not come to its end",
    "began_earlier": "the conversation began before its transcript",
    "unclear_call": "a call may or may not have done it",
    "program_may_write": "a program may have written the file",
    "unknown_order": "it is not known when the file changed",
    "asked": "you, or a plan that you approved, may have asked for it",
    "hook": "a git hook or an agent's hook may have done it",
    "rewritten": "a hook may have changed the command",
    "blocked": "the call was refused",
    "undone": "the agent corrected it in the same turn",
    "unavailable": "the prescribed tool had failed to start",
    "elsewhere": "it happened outside the project",
    "unknown_text": "the text in question is not on record",
    "similar": "another command may have done the same",
    "unseen_subagent": "a subagent whose work is not on record may have done it",
}
RATES_CAVEAT = (
    "These rates only describe: the groups did different work, so a gap shows no cause. "
    "Intervals are 95%, and count a session as one observation."
)
_ORIGIN_LABELS = {"text": "read as", "model": "drafted by a model", "file": "your rule"}
_TEXT_SOURCES = {"git": "git history", "disk": "the disk"}


def describe_reason(reason: RuleReason | None) -> str:
    return REASON_PHRASES.get(reason or "done") or str(reason).replace("_", " ")


def describe_reading(rule: LineRule) -> str:
    return f"{_ORIGIN_LABELS[rule.origin]}: {rule.reading}" if rule.reading else "its rule is on the sender's machine"


def describe_states(report: FollowedReport) -> str:
    states = report.states
    return ", ".join(f"{states[state]:,} {STATE_WORDS[state]}" for state in STATES_WORST_FIRST if states[state])


def describe_doubt(line: FollowedLine) -> str:
    """Say in how many sessions a line was unobservable and why, or why it never applied if that is not the usual."""
    reasons = [describe_reason(reason) for reason in line.reasons if reason != "condition"]
    if line.unobservable:
        return f"unobservable in {pluralize(line.unobservable, 'session')}: {'; '.join(reasons[:2])}".rstrip(": ")
    return f"in some sessions, {reasons[0]}" if reasons else ""


def is_imported(found: LineBreak) -> bool:
    return bool(found.evidence and found.evidence.source.startswith(EXPORT_SOURCE_PREFIX))


def iter_source_notes(report: FollowedReport) -> Iterator[str]:
    """Say where the text and the results came from, unless that is simply this machine's transcripts."""
    taken = {_TEXT_SOURCES[source]: count for source, count in report.text_sources.items() if source != "recorded"}
    if taken:
        where = join_with_and([f"{name} ({count:,})" if len(taken) > 1 else name for name, count in taken.items()])
        sessions = pluralize(sum(taken.values()), "session")
        yield f"For {sessions} the transcript does not record the file, so its text then was taken from {where}."
    if report.sessions_without_text:
        sessions = pluralize(report.sessions_without_text, "session")
        yield f"Left out: {sessions} for which neither git nor the disk shows what the file said then."
    if report.sessions_imported:
        yield f"The results of {pluralize(report.sessions_imported, 'session')} came in bundles."
    if not report.file and any(line.text for line in report.lines):
        yield "The file is not on this machine, so this is the latest text that a session was given."
    elif not report.file and report.lines:
        yield "A bundle holds no text. To see the words of these lines, run this in a checkout that has the file."


def list_telling_rates(rates: RateBreakdown) -> list[GroupRate]:
    """List the groups to show. A split with one group only repeats the total, so it is left out."""
    splits = rates.by_model, rates.by_agent, [rate for rate in rates.by_compaction if rate.group != "unknown"]
    return [rate for split in splits if len(split) > 1 for rate in split]


def describe_interval(rate: GroupRate) -> str:
    return f"{rate.interval[0]:.0%} to {rate.interval[1]:.0%}"


def list_distinct_breaks(line: FollowedLine) -> list[tuple[LineBreak, str]]:
    """List each offending call once, with what happened there. A line with several readings names those broken."""
    readings = {rule.id: rule.reading for rule in line.rules if rule.reading} if len(line.rules) > 1 else {}
    same: dict[object, list[LineBreak]] = {}
    for found in line.breaks:
        same.setdefault((found.agent, found.session, found.turn, found.run, found.evidence), []).append(found)
    described = []
    for own in same.values():
        named = "; ".join(readings[found.rule] for found in own if found.rule in readings)
        described.append((own[0], describe_reason(own[0].reason) + f" ({named})" * bool(named)))
    return described


def describe_rate_since_edit(line: FollowedLine, unit: str, *, always: bool = False) -> str:
    """Give the rate since the line's last edit, by default only if some results are from before it."""
    rate = line.rates.since_edit if line.rates else None
    total = sum(each.kept + each.broken for each in line.rates.by_agent) if line.rates else 0
    if not rate or (rate.kept + rate.broken == total and not always):
        return ""
    counts = f"kept in {rate.kept:,} of {pluralize(rate.kept + rate.broken, unit)}"
    return f"since its last edit, {format_day(line.edited)}: {counts} (interval {describe_interval(rate)})"


def format_line_step(report: FollowedReport, line: FollowedLine, action: str) -> str:
    """Format the command that shows (`line`), rejects, corrects or enforces a line."""
    if action == "enforce":
        return format_line_command("fix", report.label, "--enforce", str(line.line))
    return format_line_command(
        "followed", report.label, f"--{action}", str(line.line) if action == "line" else line.selector
    )
