"""`heeded model`."""

import os
import shlex
import signal
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import click

from heeded.agents import agent_named
from heeded.agents.launching import Job, Launch, launch_of
from heeded.cli.context import json_option
from heeded.cli.output import print_json
from heeded.cli.text import printable
from heeded.evidence.errors import HeededError
from heeded.sandbox.model_server import ModelServer
from heeded.sandbox.script import load_script
from heeded.sandbox.scripted_model import Exchange

_LASTING_TEMP = "/var/tmp"  # Codex does not work fully from a home below /tmp.


@click.command("model")
@click.argument("path", metavar="SCRIPT", type=click.Path(path_type=Path))
@click.option("--agent", "name", metavar="NAME", help="The agent that will call it.")
@click.option(
    "--port", metavar="N", type=click.IntRange(0, 65535), default=0, help="The port, on loopback. 0 takes any free one."
)
@click.option("--seed", metavar="N", type=int, default=0, help="Decides the steps that have a chance.")
@json_option
def command(path: Path, name: str | None, port: int, seed: int, as_json: bool) -> None:
    """Serve the scripted model that a TOML file describes, and print how to run an agent against it."""
    script = load_script(path)
    launch = launch_of(agent_named(name.lower())) if name else None
    if not launch and script.needs_agent:
        raise HeededError(f"{path} uses `run`, `read`, `skill` or `mcp`, which differ by agent. Add --agent NAME.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        url = stack.enter_context(ModelServer(script, launch, port, _note, seed)).url
        home = line = None
        if launch:
            parent = _LASTING_TEMP if os.access(_LASTING_TEMP, os.W_OK) else None
            home = stack.enter_context(tempfile.TemporaryDirectory(prefix="heeded-", dir=parent))
            line = _command_line(launch, url, Path(home))
        if as_json:
            print_json({"url": url, "home": home, "command": line})
        else:
            click.echo(_advice(url, home, line))
        threading.Event().wait()


def _command_line(launch: Launch, url: str, home: Path) -> str:
    job = Job(home=home, workspace=Path.cwd(), base_url=url, key="made-up-key", prompt="Begin.", trust_hooks=True)
    invocation = launch.invocation(job)
    invocation.prepare(home)
    variables = [f"{name}={shlex.quote(value)}" for name, value in invocation.variables.items() if name != "PWD"]
    start = f'echo {shlex.quote(invocation.stdin)} | env -i PATH="$PATH" PWD="$PWD" LANG="$LANG"'
    return " \\\n    ".join([start, *variables, shlex.join([launch.executable, *invocation.arguments])])


def _advice(url: str, home: str | None, line: str | None) -> str:
    if line:
        how = (
            f"In another terminal, in your project, run:\n\n  {line}\n\n"
            "The agent runs the script's steps and the project's hooks without asking, and without a sandbox.\n"
            f"Its home is {home}, which goes when this ends.\nCopy there any add-ons of your own that it should see."
        )
    else:
        how = f"Use that as the base URL, or {url}/v1 for an OpenAI client, with any key."
    return f"Serving the script at {url}\n{how}\nEnd with Ctrl-C."


def _note(exchange: Exchange) -> None:
    response = exchange.response
    if exchange.step:
        what = f"step {exchange.step}"
    elif exchange.request and response.status == 200:
        what = "side reply" if exchange.side else "after the last step"
    else:
        what = printable(exchange.path.partition("?")[0])
    click.echo(f"{what}: {'dropped' if response.dropped else response.status}", err=True)
