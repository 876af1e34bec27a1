"""Words an add-on's lines for its page."""

from msgspec import Struct

from heeded.model.records import Locator
from heeded.reports.followed import wording
from heeded.reports.followed.lines import STATES_WORST_FIRST, FollowedLine, GroupRate, LineBreak
from heeded.reports.followed.report import FollowedReport
from heeded.reports.wording import format_line_command

_MAX_BREAKS = 5


class BreakRow(Struct):
    found: LineBreak
    reason: str
    source: Locator | None
    """Null if the transcript is on another machine."""


class LineRow(Struct, kw_only=True):
    line: int
    text: str
    state: str
    word: str
    kept: int
    judged: int
    notes: list[str]
    breaks: list[BreakRow]
    more_breaks: int
    rest: str
    """The command that lists every break."""
    steps: list[tuple[str, str]]
    """Each command, after the words that introduce it."""


class LinesSection(Struct, kw_only=True):
    summary: str
    notes: list[str]
    applied: list[LineRow]
    """The lines that applied in some session, worst first."""
    others: list[LineRow]
    """The rest, in the order of the text."""
    unplaced_breaks: list[BreakRow]
    rates: list[GroupRate]
    drafting: str
    """The command that drafts rules for the unchecked orders."""
    caveat: str = wording.RATES_CAVEAT


def build_lines_section(report: FollowedReport, *, content: bool) -> LinesSection:
    """Build the section, and trim the report to what a page can hold.

    Without `content`, only checked lines are quoted, since agents paste requests into the texts that they deliver.
    """
    summary = wording.describe_states(report)
    if not content:
        report.lines, report.unchecked = [line for line in report.lines if line.rules], None
    applied = [line for line in report.lines if line.judged or line.unobservable]
    applied.sort(key=lambda line: (STATES_WORST_FIRST.index(line.state), -line.broken, line.line))
    section = LinesSection(
        summary=summary,
        notes=list(wording.iter_source_notes(report)),
        applied=[_build_row(report, line) for line in applied],
        others=[_build_row(report, line) for line in report.lines if not (line.judged or line.unobservable)],
        unplaced_breaks=[
            _build_break_row(each) for rule in report.unplaced_rules for each in rule.breaks[:_MAX_BREAKS]
        ],
        drafting=format_line_command("followed", report.label, "--with-model"),
        rates=wording.list_telling_rates(report.rates),
    )
    report.units = []
    for breaks in (*(line.breaks for line in report.lines), *(rule.breaks for rule in report.rules)):
        del breaks[_MAX_BREAKS:]
    return section


def _build_row(report: FollowedReport, line: FollowedLine) -> LineRow:
    breaks = wording.list_distinct_breaks(line)
    notes = [*map(wording.describe_reading, line.rules), wording.describe_doubt(line)]
    notes += ["switched off in the rules file"] * line.rejected + ["a hook enforces it"] * (line.enforcement == "on")
    notes += [wording.describe_rate_since_edit(line, report.unit)] * bool(line.broken)
    steps = [("Next:", wording.format_line_step(report, line, "enforce"))] * (line.enforcement == "possible")
    if line.broken and line.grade == "inferred" and report.rules_file:
        steps.append(("If it was misread:", wording.format_line_step(report, line, "reject")))
    return LineRow(
        line=line.line,
        text=line.text,
        state=line.state,
        word=wording.STATE_WORDS[line.state],
        kept=line.kept,
        judged=line.judged,
        notes=list(filter(None, notes)),
        breaks=[_build_break_row(*each) for each in breaks[:_MAX_BREAKS]],
        more_breaks=max(0, len(breaks) - _MAX_BREAKS),
        rest=format_line_command("followed", report.label, "--all", "--line", str(line.line)),
        steps=steps,
    )


def _build_break_row(found: LineBreak, reason: str = "") -> BreakRow:
    source = None if wording.is_imported(found) else found.evidence
    return BreakRow(found, reason or wording.describe_reason(found.reason), source)
