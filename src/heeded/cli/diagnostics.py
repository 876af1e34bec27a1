"""`heeded doctor`, `agents` and `audit`: check how far the evidence can be trusted."""

import sys
from itertools import groupby
from typing import Any

import click

from heeded.agents import get_stored_agent, list_agent_names
from heeded.cli.context import get_current_place, json_option, limit_option, open_history
from heeded.cli.output import TableCell, TerminalScreen, print_json
from heeded.document.formatting import format_minute, format_number
from heeded.reports.filters import parse_filters
from heeded.reports.sources.abilities import AgentAbilities, SourceAbilitySummary, list_agent_abilities, suggest_recheck
from heeded.reports.sources.audit import AuditProblem, ReadinessReport, assess_readiness, audit_store
from heeded.reports.sources.health import HealthCheck, HealthReport, check_health
from heeded.reports.wording import format_locator
from heeded.store.database import mark_if_corrupt
from heeded.util.text import pluralize

_HEALTH_STYLES = {
    "sound": "green",
    "delivering": "green",
    "off": "dim",
    "unseen": "yellow",
    "silent": "red",
    "broken": "bold red",
}
_COLUMN_WIDTH = 12


@click.command("doctor")
@json_option
def doctor_command(as_json: bool) -> None:
    """Check which sources are configured, and which really deliver. Exits 1 if one is silent or broken."""
    mark_if_corrupt(get_current_place().data)
    with open_history() as (place, store, _):
        answer = check_health(store, place.environment)
    if as_json:
        print_json(answer)
    else:
        _print_health(place.make_screen(), answer)
    raise SystemExit(1 if answer.problems else 0)


def _print_health(screen: TerminalScreen, answer: HealthReport) -> None:
    screen.print_line(
        (f"{pluralize(answer.problems, 'problem')} found." if answer.problems else "No problem found.", "bold")
    )
    for agent, checks in groupby(answer.checks, key=lambda check: check.agent):
        screen.print_heading(get_stored_agent(agent).title if agent else "heeded")
        for check in checks:
            _print_health_check(screen, check)
    if answer.agents_not_found:
        screen.print_line()
        screen.print_line((f"No sign of: {', '.join(answer.agents_not_found)}.", "dim"))


def _print_health_check(screen: TerminalScreen, check: HealthCheck) -> None:
    latest = f", latest {format_minute(check.latest)}" if check.latest else ""
    state = (check.state.ljust(_COLUMN_WIDTH), _HEALTH_STYLES.get(check.state, ""))
    screen.print_line(
        check.subject.ljust(_COLUMN_WIDTH), state, check.detail + latest, indent=2, hang=2 * _COLUMN_WIDTH
    )
    if check.next and check.state != "off":
        screen.print_line(("Next: ", "dim"), (check.next, "cyan"), indent=2 + 2 * _COLUMN_WIDTH, hang=6)


_MAX_VERSIONS_NAMED = 3


@click.command("agents")
@click.option(
    "--agent", type=click.Choice(list_agent_names(), case_sensitive=False), help="Only this agent, in detail."
)
@json_option
def agents_command(agent: str | None, as_json: bool) -> None:
    """For each agent and source: the stages that it can show, and whether that was verified or is assumed."""
    with open_history() as (place, store, _):
        answer = list_agent_abilities(store, agent)
    if as_json:
        print_json(answer)
        return
    screen = place.make_screen()
    screen.print_line(("Verified: checked against real output of that version. Assumed: not checked.", "dim"))
    for each in answer:
        _print_abilities(screen, each, in_detail=bool(agent))
        if agent:
            _print_versions(screen, each)
    if not agent:
        screen.print_line()
        screen.print_line(("For every blind spot, and each version in your history: heeded agents --agent NAME", "dim"))


def _print_abilities(screen: TerminalScreen, agent: AgentAbilities, *, in_detail: bool) -> None:
    screen.print_heading(agent.title, (f"  {agent.agent}, {pluralize(agent.sessions, 'session')}", "dim"))
    screen.print_table(
        [_format_source_row(source) for source in agent.sources],
        header=("source", "sessions", "basis", "stages"),
        right="lr",
        shrink=3,
    )
    for source in agent.sources:
        if source.blind_spots and (in_detail or source.sessions):
            screen.print_line((f"Not in {source.source}: {'; '.join(source.blind_spots)}.", "dim"), indent=2, hang=2)
        if source.may_miss and (in_detail or source.sessions):
            screen.print_line(
                (f"Only at times in {source.source}: {', '.join(source.may_miss)}.", "dim"), indent=2, hang=2
            )
    for probed in agent.probed if in_detail else agent.probed[:1]:
        screen.print_line((probed.sentence(), "" if probed.agrees else "yellow"), indent=2, hang=2)
    unseen = agent.unseen_versions
    if unseen:
        span = ", ".join(unseen) if len(unseen) <= _MAX_VERSIONS_NAMED else f"{unseen[0]} to {unseen[-1]}"
        flag = f"{pluralize(len(unseen), 'unseen version')} in your history ({span})"
        screen.print_line(
            (flag, "yellow"),
            ", so the above is assumed. To re-check: ",
            (suggest_recheck(agent.agent), "cyan"),
            indent=2,
            hang=2,
        )


def _format_source_row(source: SourceAbilitySummary) -> list[TableCell]:
    basis: TableCell = f"verified on {', '.join(source.verified_on)}" if source.verified_on else ("assumed", "yellow")
    stages = f"all but {', '.join(source.cannot_show)}" if source.cannot_show else "all eight"
    gaps = f", {len(source.may_miss)} only at times" if source.may_miss else ""
    return [source.source, f"{source.sessions:,}", basis, stages + gaps]


def _print_versions(screen: TerminalScreen, agent: AgentAbilities) -> None:
    rows: list[list[TableCell]] = [
        [source.source, seen.version or "unknown", f"{seen.sessions:,}", seen.basis]
        for source in agent.sources
        for seen in source.versions
    ]
    if rows:
        screen.print_heading("In your history")
        screen.print_table(rows, header=("source", "version", "sessions", "basis"), right="llr")


@click.command("audit")
@click.option(
    "--agent",
    "agents",
    multiple=True,
    type=click.Choice(list_agent_names(), case_sensitive=False),
    help="An agent to compare; repeat it. The default is each that has a session.",
)
@click.option("--project", metavar="FOLDER", help="Compare only in this folder and those below it.")
@click.option("--addon", metavar="NAME", help="Compare only on this add-on or plugin.")
@click.option("--since", metavar="WHEN", help="Compare from this day or time.")
@click.option("--until", metavar="WHEN", help="Compare through this day, or up to this time.")
@limit_option
@json_option
def audit_command(agents: tuple[str, ...], limit: int, as_json: bool, **given: Any) -> None:
    """Check the whole store for contradictions, and say what a comparison of agents could rest on.

    Exits 1 if it finds an error.
    """
    filters = parse_filters(**given)
    with open_history() as (place, store, scanned):
        found, ready = audit_store(store), assess_readiness(store, filters, agents)
    if as_json:
        print_json({"sessions": scanned.sessions, "runs": scanned.runs, "problems": found, "readiness": ready})
    else:
        screen = place.make_screen()
        summary = pluralize(len(found), "problem") if found else "No problem"
        screen.print_line(
            (summary, "bold"), f" in {pluralize(scanned.sessions, 'session')} and {pluralize(scanned.runs, 'run')}."
        )
        _print_problems(screen, found, limit)
        _print_readiness(screen, ready)
    sys.exit(int(any(problem.severity == "error" for problem in found)))


def _print_problems(screen: TerminalScreen, found: list[AuditProblem], limit: int) -> None:
    for position, problem in enumerate(found[: limit or None], 1):
        screen.print_finding(position, problem.severity, problem.message, problem.code, problem.next)
        for place in problem.evidence:
            screen.print_line((format_locator(place), "dim"), indent=5)
    if 0 < limit < len(found):
        screen.print_limit_note(limit, len(found), "first")


def _print_readiness(screen: TerminalScreen, ready: ReadinessReport) -> None:
    screen.print_heading("A comparison of agents", f" could rest on {ready.supports or 'nothing yet'}.")
    rows: list[list[TableCell]] = [
        [s.agent, format_number(s.runs), format_number(s.failed), format_number(s.verified)] for s in ready.agents
    ]
    if rows:
        screen.print_table(rows, header=("agent", "runs", "failed", "verified"), right=" rrr")
    screen.print_line()
    for level in ready.levels:
        first, *rest = level.lacking or ["only the level before it"]
        screen.print_line((f"{level.name:14}", "bold"), ("met", "green") if level.met else f"lacks {first}", indent=2)
        for need in rest:
            screen.print_line(need, indent=22)
    screen.print_line()
    screen.print_line((ready.caveat, "dim"), indent=2)
