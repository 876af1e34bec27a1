"""`heeded sandbox` and `model`: test the sandbox, and serve the scripted model, that agents run against."""

import os
import shlex
import signal
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import click
import msgspec

from heeded.agents import get_agent
from heeded.agents.launch import AgentLauncher, HeadlessRunSpec, get_launcher
from heeded.cli.context import get_current_place
from heeded.cli.options import json_option
from heeded.cli.output import print_answer
from heeded.document.formatting import escape_controls
from heeded.sandbox.backend import encode_receipt
from heeded.sandbox.backends import BACKENDS, DEFAULT_BACKEND, open_backend
from heeded.sandbox.isolation_check import build_isolation_document, check_isolation
from heeded.sandbox.script import load_script
from heeded.sandbox.scripted_model import ScriptedExchange, ScriptedModelServer, build_serving_document
from heeded.util.errors import HeededError

backend_option = click.option(
    "--backend",
    type=click.Choice(list(BACKENDS), case_sensitive=False),
    default=DEFAULT_BACKEND,
    help="The sandbox to use. plain only gives a fresh home folder, with no isolation.",
)


@click.group("sandbox")
def sandbox_command() -> None:
    """Test the sandbox in which probes and studies run agents."""


@sandbox_command.command("check")
@backend_option
@json_option
def check_command(backend: str, as_json: bool) -> None:
    """Test the sandbox's isolation from inside, with planted canaries. Exits 1 unless every check passes."""
    answer = check_isolation(open_backend(backend, os.environ), os.environ)
    record = msgspec.json.decode(encode_receipt(answer))
    print_answer(as_json, record, lambda: build_isolation_document(answer), get_current_place())
    raise SystemExit(0 if answer.sound else 1)


_HOME_PARENT = "/var/tmp"  # Codex does not work fully from a home below /tmp.


@click.command("model")
@click.argument("path", metavar="SCRIPT", type=click.Path(path_type=Path))
@click.option("--agent", "name", metavar="NAME", help="The agent that will call the scripted model.")
@click.option(
    "--port", metavar="N", type=click.IntRange(0, 65535), default=0, help="The port, on loopback. 0 takes any free one."
)
@click.option(
    "--seed", metavar="N", type=int, default=0, help="Random seed for the script's steps that have a probability."
)
@json_option
def model_command(path: Path, name: str | None, port: int, seed: int, as_json: bool) -> None:
    """Serve the scripted model that a TOML file describes, and print how to run an agent against it."""
    script = load_script(path)
    launch = get_launcher(get_agent(name.lower())) if name else None
    if not launch and script.needs_agent:
        raise HeededError(f"{path} uses `run`, `read`, `skill` or `mcp`, which differ by agent. Add --agent NAME.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        url = stack.enter_context(ScriptedModelServer(script, launch, port, _log_exchange, seed)).url
        home = line = None
        if launch:
            parent = _HOME_PARENT if os.access(_HOME_PARENT, os.W_OK) else None
            home = stack.enter_context(tempfile.TemporaryDirectory(prefix="heeded-", dir=parent))
            line = _prepare_agent_command(launch, url, Path(home))
        print_answer(
            as_json, {"url": url, "home": home, "command": line}, lambda: build_serving_document(url, home, line)
        )
        threading.Event().wait()


def _prepare_agent_command(launch: AgentLauncher, url: str, home: Path) -> str:
    """Set up the agent's home, and return the shell command that runs the agent against `url`."""
    job = HeadlessRunSpec(
        home=home, workspace=Path.cwd(), base_url=url, key="made-up-key", prompt="Begin.", trust_hooks=True
    )
    invocation = launch.invocation(job)
    invocation.write_files(home)
    variables = [f"{name}={shlex.quote(value)}" for name, value in invocation.variables.items() if name != "PWD"]
    start = f'echo {shlex.quote(invocation.stdin)} | env -i PATH="$PATH" PWD="$PWD" LANG="$LANG"'
    return " \\\n    ".join([start, *variables, shlex.join([launch.executable, *invocation.arguments])])


def _log_exchange(exchange: ScriptedExchange) -> None:
    response = exchange.response
    if exchange.step:
        what = f"step {exchange.step}"
    elif exchange.request and response.status == 200:
        what = "side reply" if exchange.side else "after the last step"
    else:
        what = escape_controls(exchange.path.partition("?")[0])
    click.echo(f"{what}: {'dropped' if response.dropped else response.status}", err=True)
