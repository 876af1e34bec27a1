"""`heeded mcp` and `skill`: the two ways to let an agent use heeded."""

import os
import shlex
import sys
from pathlib import Path

import click

from heeded.agents import get_agent
from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import get_layout
from heeded.cli.context import AGENT_CHOICE, get_current_place
from heeded.cli.options import json_option
from heeded.cli.output import print_answer, print_json
from heeded.document import Document
from heeded.model.events import SKILL_FILE
from heeded.util.atomic_writes import SHARED_MODE, write_files
from heeded.util.errors import HeededError
from heeded.util.prerequisites import require_extra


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


_SKILL_FOLDER = Path(__file__).parent.parent / "skills" / "heeded"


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
