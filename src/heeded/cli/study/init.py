"""`heeded study init`: write a new study."""

from pathlib import Path

import click

from heeded.cli.context import get_current_place
from heeded.cli.options import json_option
from heeded.cli.output import print_answer
from heeded.cli.sandbox import backend_option
from heeded.study.scaffold.writer import build_init_document, write_scaffold
from heeded.study.spec.schema import ModelSpec
from heeded.study.spec.validation import list_startable_agents
from heeded.util.errors import HeededError


@click.command("init")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--addon",
    type=click.Path(path_type=Path),
    help="Your skill's folder, slash command, subagent definition, instruction or rule file, plugin, "
    "MARKETPLACE#PLUGIN, or file of MCP servers or hooks. It is copied, with what it imports or runs.",
)
@click.option(
    "--agent",
    type=click.Choice(list_startable_agents(), case_sensitive=False),
    help="The agent to study. By default one that is installed, or else a minimal `command` agent.",
)
@click.option(
    "--tasks",
    metavar="FOLDER",
    type=click.Path(path_type=Path),
    help="Your folder of tasks, which is not copied. By default DIR/tasks if it exists, or else sample tasks.",
)
@click.option("--upstream", metavar="URL", help="The model's endpoint. By default the one that the agent would call.")
@click.option(
    "--key-env",
    metavar="VAR",
    help="The environment variable that holds the API key. Without --upstream, by default the vendor's usual one.",
)
@click.option("--model", metavar="NAME", help="The model that the agent asks for. By default its own choice.")
@click.option(
    "--script", metavar="FILE", type=click.Path(), help="Use this scripted model instead of a real one, for a dry run."
)
@click.option("--repeats", metavar="K", type=click.IntRange(1, 100), default=2, help="Trials of each task in each arm.")
@click.option("--max-usd", metavar="N", type=float, help="Budget for the study's trials, in US dollars.")
@backend_option
@json_option
def init_command(
    folder: Path,
    addon: Path | None,
    agent: str | None,
    tasks: Path | None,
    upstream: str | None,
    key_env: str | None,
    model: str | None,
    script: str | None,
    repeats: int,
    max_usd: float | None,
    backend: str,
    as_json: bool,
) -> None:
    """Create a study that compares an agent with and without an add-on. Calls no model.

    With your own tasks, the study uses a real model. With the sample tasks it uses a scripted one, unless you name a
    real one.
    """
    if script and (upstream or key_env):
        raise HeededError("--script replaces a real model. Leave out either it, or --upstream and --key-env.")
    place = get_current_place()
    asked = ModelSpec(upstream=upstream, key_env=key_env, name=model, script=script)
    written = write_scaffold(
        folder,
        place.environment.variables,
        addon=addon,
        agent=agent,
        backend=backend,
        repeats=repeats,
        tasks=tasks,
        model=None if asked == ModelSpec() else asked,
        usd=max_usd,
    )
    print_answer(
        as_json,
        written,
        lambda: build_init_document(written, max_usd, own_addon=bool(addon), own_model=asked != ModelSpec()),
        place,
    )
