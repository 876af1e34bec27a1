"""`heeded hooks`: install, remove or check heeded's hook in each agent."""

import click

from heeded.agents import get_agent
from heeded.agents.agent import Agent
from heeded.cli.confirmation import confirm_plans, describe_plan, yes_option
from heeded.cli.context import HistoryPlace, get_current_place, json_option
from heeded.cli.output import print_json
from heeded.document.formatting import format_minute
from heeded.ingest.hooks.installation import HookPlan, apply_hook_plans, inspect_hook, plan_install, plan_removal
from heeded.ingest.hooks.script import get_hook_setup, list_agents_with_hooks
from heeded.util.errors import HeededError
from heeded.util.text import pluralize

_STATE_STYLES = {"installed": "green", "absent": "dim"}

_agent_option = click.option("--agent", "names", metavar="NAME", multiple=True, help="Only this agent; repeatable.")


@click.group("hooks")
def hooks_command() -> None:
    """A hook hands each event of an agent to heeded as it happens. It prints nothing and never blocks."""


@hooks_command.command("install")
@_agent_option
@yes_option
@json_option
def install_command(names: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Add the hook to each agent that has a folder here, or to those named."""
    place = get_current_place()
    agents = _resolve_agents(names) or [
        agent
        for agent in list_agents_with_hooks()
        if get_hook_setup(agent, place.data)[0].get_agent_folder(place.environment).is_dir()
    ]
    if not agents:
        raise HeededError("No agent has a folder in this home. Name one: heeded hooks install --agent NAME")
    plans = [plan_install(agent, place.environment, place.data) for agent in agents]
    _apply_plans(
        place, plans, yes, as_json, "installed. Sessions that start from here on use it.", "already installed."
    )


@hooks_command.command("remove")
@_agent_option
@yes_option
@json_option
def remove_command(names: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Take the hook out of every agent, or of those named."""
    place = get_current_place()
    plans = [
        plan_removal(agent, place.environment, place.data)
        for agent in _resolve_agents(names) or list_agents_with_hooks()
    ]
    _apply_plans(place, plans, yes, as_json, "removed.", "not installed.")


@hooks_command.command("status")
@_agent_option
@json_option
def status_command(names: tuple[str, ...], as_json: bool) -> None:
    """Whether each agent would run the hook, and what waits or was dropped."""
    place = get_current_place()
    states = [
        inspect_hook(agent, place.environment, place.data)
        for agent in _resolve_agents(names) or list_agents_with_hooks()
    ]
    if as_json:
        print_json(states)
        return
    screen = place.make_screen()
    rows = [
        (
            each.agent,
            (each.state, _STATE_STYLES.get(each.state, "yellow")),
            format_minute(each.installed_at) if each.installed_at else "",
            f"{each.waiting:,}",
            f"{each.dropped:,}",
            each.file,
        )
        for each in states
    ]
    screen.print_table(rows, header=("Agent", "Hook", "Since", "Waiting", "Dropped", "File"), right="   rr", shrink=5)
    for each in states:
        if each.problem:
            screen.print_heading(f"{each.agent}: ", each.problem)
        if each.dropped:
            screen.print_heading(
                f"{each.agent}: ",
                f"{pluralize(each.dropped, 'payload')} did not fit in the spool, "
                f"the last at {format_minute(each.last_drop)}. "
                "Transcripts are read all the same. To keep the spool drained, run: heeded start",
            )
    if all(each.state == "absent" for each in states):
        screen.print_line()
        screen.print_line("To add the hook, run: ", ("heeded hooks install", "cyan"))


def _resolve_agents(names: tuple[str, ...]) -> list[Agent]:
    return [get_agent(name) for name in dict.fromkeys(name.lower() for name in names)]


def _apply_plans(
    place: HistoryPlace, plans: list[HookPlan], yes: bool, as_json: bool, changed_message: str, unchanged_message: str
) -> None:
    """Confirm and apply the plans, then print each agent's result."""
    if any(plan.edits for plan in plans):
        confirm_plans(plans, [], yes, as_json)
    before = [inspect_hook(plan.agent, place.environment, place.data).state for plan in plans]
    apply_hook_plans(plans, place.data)
    states = [inspect_hook(plan.agent, place.environment, place.data) for plan in plans]
    changed = [bool(plan.edits) or was != now.state for plan, was, now in zip(plans, before, states, strict=True)]
    results = list(zip(plans, states, changed, strict=True))
    if as_json:
        print_json(
            [
                {**describe_plan(plan), "changed": is_changed, "state": now.state, "problem": now.problem}
                for plan, now, is_changed in results
            ]
        )
        return
    screen = place.make_screen()
    for plan, now, is_changed in results:
        screen.print_line((f"{plan.agent.title}: ", "bold"), changed_message if is_changed else unchanged_message)
        if now.problem:
            screen.print_line((now.problem, "yellow"), indent=2)
