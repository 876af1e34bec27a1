"""`heeded hooks`, `mcp` and `skill`: connect an agent to heeded, so that it sends events or can ask questions."""

import os
import shlex
import sys
from pathlib import Path

import click

from heeded.agents import get_agent
from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import get_layout
from heeded.cli.context import AGENT_CHOICE, HistoryPlace, get_current_place
from heeded.cli.options import json_option, yes_option
from heeded.cli.output import confirm_plans, describe_plan, print_answer, print_json, recover_interrupted_edits
from heeded.document import Document
from heeded.fixes.hooks import apply_hook_plans
from heeded.ingest.hooks.installation import (
    HookPlan,
    build_hook_change_document,
    build_hook_status_document,
    inspect_hook,
    plan_install,
    plan_removal,
)
from heeded.ingest.hooks.script import get_hook_setup, list_agents_with_hooks
from heeded.model.events import SKILL_FILE
from heeded.util.atomic_writes import SHARED_MODE, write_files
from heeded.util.errors import HeededError
from heeded.util.prerequisites import require_extra

_agent_option = click.option("--agent", "names", metavar="NAME", multiple=True, help="Only this agent. Repeatable.")
_SKILL_FOLDER = Path(__file__).parent.parent / "skills" / "heeded"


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
    recover_interrupted_edits(place)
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
    recover_interrupted_edits(place)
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
    apply_hook_plans(plans, place.data, click.get_current_context().command_path)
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


@click.command("mcp")
@json_option
def mcp_command(as_json: bool) -> None:
    """Run heeded's MCP server on standard input and output. The project is the working directory.

    With --json, print the entry for an agent's list of MCP servers, and exit.
    """
    require_extra("mcp", "The MCP server")
    if as_json:
        print_json({"mcpServers": {"heeded": {"command": sys.executable, "args": ["-P", "-m", "heeded", "mcp"]}}})
        return
    if sys.stdin.isatty():
        click.echo("Waiting for an MCP client; Ctrl-D ends. For an agent's settings, run: heeded mcp --json", err=True)
    from heeded.mcp.server import serve

    place = get_current_place()
    serve(place.environment, place.data)


@click.command("skill")
@click.option(
    "--install",
    "agent",
    metavar="AGENT",
    type=AGENT_CHOICE,
    help="Install the skill in this project, in the folder that this agent reads.",
)
@json_option
def skill_command(agent: str | None, as_json: bool) -> None:
    """Print the skill that teaches an agent to use heeded, or install it."""
    here, text = get_current_place(), (_SKILL_FOLDER / SKILL_FILE).read_text(encoding="utf-8")
    folder = _install_skill(get_agent(agent), here.environment, text) if agent else _SKILL_FOLDER
    note = f"The skill is in {folder}. See that it arrives with: heeded probe --agent {agent}"
    print_answer(
        as_json,
        {"folder": str(folder), "installed": bool(agent), "text": text},
        lambda: Document.from_line(note) if agent else Document.from_verbatim(text.removesuffix("\n")),
        here,
    )


def _install_skill(agent: Agent, environment: UserEnvironment, text: str) -> Path:
    layout = get_layout(agent)
    if layout is None:
        raise HeededError(f"heeded does not know where {agent.title} keeps skills. Print it with: heeded skill")
    folder = environment.project / layout.places.skills / _SKILL_FOLDER.name
    if not os.path.lexists(folder):
        if not folder.resolve().is_relative_to(environment.project.resolve()):
            raise HeededError(f"{folder.parent} is a link that leads out of the project. Put a copy in its place.")
        write_files({folder / SKILL_FILE: text}, SHARED_MODE)
    elif not (folder / SKILL_FILE).is_file() or (folder / SKILL_FILE).read_text("utf-8-sig", "replace") != text:
        raise HeededError(
            f"{folder} holds something else, which may be your own work. Move it away, or compare them with: "
            f"heeded skill | diff - {shlex.quote(str(folder / SKILL_FILE))}"
        )
    return folder
