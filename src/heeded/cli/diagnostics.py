"""`heeded doctor`, `agents` and `audit`: check how far the evidence can be trusted."""

import sys
from typing import Any

import click

from heeded.cli.context import AGENT_CHOICE, get_current_place, open_history
from heeded.cli.options import json_option, limit_option
from heeded.cli.output import print_answer
from heeded.reports.filters import parse_filters
from heeded.reports.sources.abilities import build_agents_document, list_agent_abilities
from heeded.reports.sources.audit import assess_readiness, audit_store, build_audit_document
from heeded.reports.sources.health import build_health_document, check_health
from heeded.store.database import mark_if_corrupt


@click.command("doctor")
@json_option
def doctor_command(as_json: bool) -> None:
    """Check which sources are configured, and which deliver data. Exits 1 if one is silent or broken."""
    mark_if_corrupt(get_current_place().data)
    with open_history() as (place, store, _):
        answer = check_health(store, place.environment)
    print_answer(as_json, answer, lambda: build_health_document(answer), place)
    raise SystemExit(1 if answer.problems else 0)


@click.command("agents")
@click.option("--agent", type=AGENT_CHOICE, help="Only this agent, in detail.")
@json_option
def agents_command(agent: str | None, as_json: bool) -> None:
    """Show which stages of a run each agent's sources record, and whether that was verified or is assumed."""
    with open_history() as (place, store, _):
        answer = list_agent_abilities(store, agent)
    print_answer(as_json, answer, lambda: build_agents_document(answer, bool(agent)), place)


@click.command("audit")
@click.option(
    "--agent",
    "agents",
    multiple=True,
    type=AGENT_CHOICE,
    help="An agent to compare. Repeatable. By default, every agent that has a session.",
)
@click.option("--project", metavar="FOLDER", help="Compare only in this folder and those below it.")
@click.option("--addon", metavar="NAME", help="Compare only on this add-on or plugin.")
@click.option("--since", metavar="WHEN", help="Compare from this day or time.")
@click.option("--until", metavar="WHEN", help="Compare up to this time, or to the end of this day.")
@limit_option
@json_option
def audit_command(agents: tuple[str, ...], limit: int, as_json: bool, **given: Any) -> None:
    """Check the whole store for contradictions, and say whether it has enough evidence to compare agents.

    Exits 1 if it finds an error.
    """
    filters = parse_filters(**given)
    with open_history() as (place, store, scanned):
        found, ready = audit_store(store), assess_readiness(store, filters, agents)
    answer = {"sessions": scanned.sessions, "runs": scanned.runs, "problems": found, "readiness": ready}
    print_answer(as_json, answer, lambda: build_audit_document(scanned, found, ready, limit), place)
    sys.exit(int(any(problem.severity == "error" for problem in found)))
