"""`heeded agents`."""

import click

from heeded.agents import agent_names
from heeded.cli.context import history, json_option
from heeded.cli.output import Cell, Screen, print_json
from heeded.evidence.counting import counted
from heeded.views.sources.agents import AgentAbilities, SourceAbility, abilities, recheck_step

_VERSIONS_NAMED = 3


@click.command("agents")
@click.option("--agent", type=click.Choice(agent_names(), case_sensitive=False), help="Only this agent, in detail.")
@json_option
def command(agent: str | None, as_json: bool) -> None:
    """For each agent and source: the stages that it can show, and whether that was verified or is assumed."""
    with history() as (place, store, _):
        answer = abilities(store, agent)
    if as_json:
        print_json(answer)
        return
    screen = place.screen()
    screen.line(("Verified: checked against real output of that version. Assumed: not checked.", "dim"))
    for each in answer:
        _render(screen, each, in_detail=bool(agent))
        if agent:
            _render_versions(screen, each)
    if not agent:
        screen.line()
        screen.line(("For every blind spot, and each version in your history: heeded agents --agent NAME", "dim"))


def _render(screen: Screen, agent: AgentAbilities, *, in_detail: bool) -> None:
    screen.heading(agent.title, (f"  {agent.agent}, {counted(agent.sessions, 'session')}", "dim"))
    screen.table(
        [_row(source) for source in agent.sources], header=("source", "sessions", "basis", "stages"), right="lr", give=3
    )
    for source in agent.sources:
        if source.blind_spots and (in_detail or source.sessions):
            screen.line((f"Not in {source.source}: {'; '.join(source.blind_spots)}.", "dim"), indent=2, hang=2)
        if source.may_miss and (in_detail or source.sessions):
            screen.line((f"Only at times in {source.source}: {', '.join(source.may_miss)}.", "dim"), indent=2, hang=2)
    for probed in agent.probed if in_detail else agent.probed[:1]:
        screen.line((probed.sentence(), "" if probed.agrees else "yellow"), indent=2, hang=2)
    if unseen := agent.unseen_versions:
        span = ", ".join(unseen) if len(unseen) <= _VERSIONS_NAMED else f"{unseen[0]} to {unseen[-1]}"
        flag = f"{counted(len(unseen), 'unseen version')} in your history ({span})"
        screen.line(
            (flag, "yellow"),
            ", so the above is assumed. To re-check: ",
            (recheck_step(agent.agent), "cyan"),
            indent=2,
            hang=2,
        )


def _row(source: SourceAbility) -> list[Cell]:
    basis: Cell = f"verified on {', '.join(source.verified_on)}" if source.verified_on else ("assumed", "yellow")
    stages = f"all but {', '.join(source.cannot_show)}" if source.cannot_show else "all eight"
    gaps = f", {len(source.may_miss)} only at times" if source.may_miss else ""
    return [source.source, f"{source.sessions:,}", basis, stages + gaps]


def _render_versions(screen: Screen, agent: AgentAbilities) -> None:
    rows: list[list[Cell]] = [
        [source.source, seen.version or "unknown", f"{seen.sessions:,}", seen.basis]
        for source in agent.sources
        for seen in source.versions
    ]
    if rows:
        screen.heading("In your history")
        screen.table(rows, header=("source", "version", "sessions", "basis"), right="llr")
