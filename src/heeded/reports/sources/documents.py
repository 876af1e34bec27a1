"""Build the documents of `heeded doctor`, `agents` and `audit`."""

from itertools import groupby

from heeded.agents import get_stored_agent
from heeded.document import Document, TableCell, TextStyle
from heeded.document.formatting import format_minute, format_number
from heeded.ingest.scan import ScanResult
from heeded.model.records import Finding
from heeded.reports.sources.abilities import AgentAbilities, SourceAbilitySummary, suggest_recheck
from heeded.reports.sources.audit import ReadinessReport
from heeded.reports.sources.health import HealthCheck, HealthReport
from heeded.reports.wording import format_locator
from heeded.util.text import pluralize

_HEALTH_STYLES: dict[str, TextStyle] = {
    "sound": "good",
    "delivering": "good",
    "off": "muted",
    "unseen": "warning",
    "silent": "bad",
    "broken": "strong bad",
}
_COLUMN_WIDTH = 12
_MAX_VERSIONS_NAMED = 3


def build_health_document(answer: HealthReport) -> Document:
    document = Document()
    document.add_line(
        (f"{pluralize(answer.problems, 'problem')} found." if answer.problems else "No problem found.", "strong")
    )
    for agent, checks in groupby(answer.checks, key=lambda check: check.agent):
        document.add_heading(get_stored_agent(agent).title if agent else "heeded")
        for check in checks:
            _add_health_check(document, check)
    if answer.agents_not_found:
        document.add_gap()
        document.add_line((f"No sign of: {', '.join(answer.agents_not_found)}.", "muted"))
    return document


def _add_health_check(document: Document, check: HealthCheck) -> None:
    latest = f", latest {format_minute(check.latest)}" if check.latest else ""
    state = (check.state.ljust(_COLUMN_WIDTH), _HEALTH_STYLES.get(check.state, ""))
    document.add_line(
        check.subject.ljust(_COLUMN_WIDTH), state, check.detail + latest, indent=2, hang=2 * _COLUMN_WIDTH
    )
    if check.next and check.state != "off":
        document.add_step(check.next, indent=2 + 2 * _COLUMN_WIDTH)


def build_agents_document(answer: list[AgentAbilities], in_detail: bool) -> Document:
    document = Document()
    document.add_line(("Verified: checked against real output of that version. Assumed: not checked.", "muted"))
    for each in answer:
        _add_abilities(document, each, in_detail=in_detail)
        if in_detail:
            _add_versions(document, each)
    if not in_detail:
        document.add_gap()
        document.add_line(
            ("For every blind spot, and each version in your history: heeded agents --agent NAME", "muted")
        )
    return document


def _add_abilities(document: Document, agent: AgentAbilities, *, in_detail: bool) -> None:
    document.add_heading(agent.title, (f"  {agent.agent}, {pluralize(agent.sessions, 'session')}", "muted"))
    document.add_table(
        [_format_source_row(source) for source in agent.sources],
        header=("source", "sessions", "basis", "stages"),
        right="lr",
        shrink=3,
    )
    for source in agent.sources:
        if source.blind_spots and (in_detail or source.sessions):
            document.add_item((f"Not in {source.source}: {'; '.join(source.blind_spots)}.", "muted"))
        if source.may_miss and (in_detail or source.sessions):
            document.add_item((f"Only at times in {source.source}: {', '.join(source.may_miss)}.", "muted"))
    for probed in agent.probed if in_detail else agent.probed[:1]:
        document.add_item((probed.sentence(), "" if probed.agrees else "warning"))
    unseen = agent.unseen_versions
    if unseen:
        span = ", ".join(unseen) if len(unseen) <= _MAX_VERSIONS_NAMED else f"{unseen[0]} to {unseen[-1]}"
        flag = f"{pluralize(len(unseen), 'unseen version')} in your history ({span})"
        document.add_item(
            (flag, "warning"), ", so the above is assumed. To re-check: ", (suggest_recheck(agent.agent), "command")
        )


def _format_source_row(source: SourceAbilitySummary) -> list[TableCell]:
    basis: TableCell = f"verified on {', '.join(source.verified_on)}" if source.verified_on else ("assumed", "warning")
    stages = f"all but {', '.join(source.cannot_show)}" if source.cannot_show else "all eight"
    gaps = f", {len(source.may_miss)} only at times" if source.may_miss else ""
    return [source.source, f"{source.sessions:,}", basis, stages + gaps]


def _add_versions(document: Document, agent: AgentAbilities) -> None:
    rows: list[list[TableCell]] = [
        [source.source, seen.version or "unknown", f"{seen.sessions:,}", seen.basis]
        for source in agent.sources
        for seen in source.versions
    ]
    if rows:
        document.add_heading("In your history")
        document.add_table(rows, header=("source", "version", "sessions", "basis"), right="llr")


def build_audit_document(scanned: ScanResult, found: list[Finding], ready: ReadinessReport, limit: int) -> Document:
    document = Document()
    summary = pluralize(len(found), "problem") if found else "No problem"
    document.add_line(
        (summary, "strong"), f" in {pluralize(scanned.sessions, 'session')} and {pluralize(scanned.runs, 'run')}."
    )
    _add_problems(document, found, limit)
    _add_readiness(document, ready)
    return document


def _add_problems(document: Document, found: list[Finding], limit: int) -> None:
    for position, problem in enumerate(found[: limit or None], 1):
        document.add_finding(position, problem.severity, problem.message, problem.code, problem.next)
        for place in problem.evidence:
            document.add_line((format_locator(place), "muted"), indent=5)
    if 0 < limit < len(found):
        document.add_limit_note(limit, len(found), "first")


def _add_readiness(document: Document, ready: ReadinessReport) -> None:
    document.add_heading("A comparison of agents", f" could rest on {ready.supports or 'nothing yet'}.")
    rows: list[list[TableCell]] = [
        [s.agent, format_number(s.runs), format_number(s.failed), format_number(s.verified)] for s in ready.agents
    ]
    if rows:
        document.add_table(rows, header=("agent", "runs", "failed", "verified"), right=" rrr")
    document.add_gap()
    for level in ready.levels:
        first, *rest = level.lacking or ["only the level before it"]
        document.add_line((f"{level.name:14}", "strong"), ("met", "good") if level.met else f"lacks {first}", indent=2)
        for need in rest:
            document.add_line(need, indent=22)
    document.add_gap()
    document.add_line((ready.caveat, "muted"), indent=2)
