"""`heeded hooks`: install, remove or check heeded's hook in each agent."""

import click

from heeded.agents import get_agent
from heeded.agents.agent import Agent
from heeded.cli.confirmation import confirm_plans, describe_plan
from heeded.cli.context import HistoryPlace, get_current_place
from heeded.cli.options import json_option, yes_option
from heeded.cli.output import print_answer
from heeded.ingest.hooks.documents import build_hook_change_document, build_hook_status_document
from heeded.ingest.hooks.installation import HookPlan, apply_hook_plans, inspect_hook, plan_install, plan_removal
from heeded.ingest.hooks.script import get_hook_setup, list_agents_with_hooks
from heeded.util.errors import HeededError

_agent_option = click.option("--agent", "names", metavar="NAME", multiple=True, help="Only this agent. Repeatable.")


@click.group("hooks")
def hooks_command() -> None:
    """Manage the hook that sends an agent's events to heeded as they happen. It prints nothing and never blocks."""


@hooks_command.command("install")
@_agent_option
@yes_option
@json_option
def install_command(names: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Add the hook to the named agents, or to every agent that has a folder in your home."""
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
    """Remove the hook from the named agents, or from all."""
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
    """Show whether each agent would run the hook, and how many events are waiting or were dropped."""
    place = get_current_place()
    states = [
        inspect_hook(agent, place.environment, place.data)
        for agent in _resolve_agents(names) or list_agents_with_hooks()
    ]
    print_answer(as_json, states, lambda: build_hook_status_document(states), place)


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
    answer = [
        {**describe_plan(plan), "changed": is_changed, "state": now.state, "problem": now.problem}
        for plan, now, is_changed in results
    ]
    print_answer(
        as_json, answer, lambda: build_hook_change_document(results, changed_message, unchanged_message), place
    )
