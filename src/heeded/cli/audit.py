"""`heeded audit`."""

import sys
from typing import Any

import click

from heeded.agents import agent_names
from heeded.cli.context import history, json_option, limit_option
from heeded.cli.output import Cell, Screen, number, print_json
from heeded.evidence.counting import counted
from heeded.views.filters import filters_from
from heeded.views.sources.audit import Problem, problems
from heeded.views.sources.readiness import Readiness, readiness
from heeded.views.wording import place_of


@click.command("audit")
@click.option(
    "--agent",
    "agents",
    multiple=True,
    type=click.Choice(agent_names(), case_sensitive=False),
    help="An agent to compare; repeat it. The default is each that has a session.",
)
@click.option("--project", metavar="FOLDER", help="Compare only in this folder and those below it.")
@click.option("--addon", metavar="NAME", help="Compare only on this add-on or plugin.")
@click.option("--since", metavar="WHEN", help="Compare from this day or time.")
@click.option("--until", metavar="WHEN", help="Compare through this day, or up to this time.")
@limit_option
@json_option
def command(agents: tuple[str, ...], limit: int, as_json: bool, **given: Any) -> None:
    """Check the whole store for contradictions, and say what a comparison of agents could rest on.

    Exits 1 if it finds an error.
    """
    filters = filters_from(**given)
    with history() as (place, store, scanned):
        found, ready = problems(store), readiness(store, filters, agents)
    if as_json:
        print_json({"sessions": scanned.sessions, "runs": scanned.runs, "problems": found, "readiness": ready})
    else:
        screen = place.screen()
        summary = counted(len(found), "problem") if found else "No problem"
        screen.line(
            (summary, "bold"), f" in {counted(scanned.sessions, 'session')} and {counted(scanned.runs, 'run')}."
        )
        _problems(screen, found, limit)
        _readiness(screen, ready)
    sys.exit(int(any(problem.severity == "error" for problem in found)))


def _problems(screen: Screen, found: list[Problem], limit: int) -> None:
    for position, problem in enumerate(found[: limit or None], 1):
        screen.finding(position, problem.severity, problem.message, problem.code, problem.next)
        for place in problem.evidence:
            screen.line((place_of(place), "dim"), indent=5)
    if 0 < limit < len(found):
        screen.limit_note(limit, len(found), "first")


def _readiness(screen: Screen, ready: Readiness) -> None:
    screen.heading("A comparison of agents", f" could rest on {ready.supports or 'nothing yet'}.")
    rows: list[list[Cell]] = [[s.agent, number(s.runs), number(s.failed), number(s.verified)] for s in ready.agents]
    if rows:
        screen.table(rows, header=("agent", "runs", "failed", "verified"), right=" rrr")
    screen.line()
    for level in ready.levels:
        first, *rest = level.lacking or ["only the level before it"]
        screen.line((f"{level.name:14}", "bold"), ("met", "green") if level.met else f"lacks {first}", indent=2)
        for need in rest:
            screen.line(need, indent=22)
    screen.line()
    screen.line((ready.caveat, "dim"), indent=2)
