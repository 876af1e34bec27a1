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
from heeded.cli.context import get_current_place, json_option
from heeded.cli.output import TerminalScreen, print_json
from heeded.document.formatting import escape_controls
from heeded.sandbox.backend import encode_receipt
from heeded.sandbox.backends import BACKENDS, NOT_ISOLATED, open_backend
from heeded.sandbox.isolation_check import IsolationReport, check_isolation
from heeded.sandbox.script import load_script
from heeded.sandbox.scripted_model import ScriptedExchange, ScriptedModelServer
from heeded.sandbox.supervisor import SAMPLE_SECONDS
from heeded.util.errors import HeededError

_CHECK_LABELS = {True: ("holds", "green"), False: ("FAILS", "bold red"), None: ("unproven", "yellow")}

backend_option = click.option(
    "--backend",
    type=click.Choice(BACKENDS, case_sensitive=False),
    default=BACKENDS[0],
    help="The sandbox. plain gives a fresh home, and isolates nothing.",
)


@click.group("sandbox")
def sandbox_command() -> None:
    """The sandbox that probes and studies run agents in."""


@sandbox_command.command("check")
@backend_option
@json_option
def check_command(backend: str, as_json: bool) -> None:
    """Test the sandbox's isolation from inside, with planted canaries. Exits 1 unless every check holds."""
    answer = check_isolation(open_backend(backend, os.environ), os.environ)
    if as_json:
        print_json(msgspec.json.decode(encode_receipt(answer)))
    else:
        _print_isolation_report(get_current_place().make_screen(), answer)
    raise SystemExit(0 if answer.sound else 1)


def _print_isolation_report(screen: TerminalScreen, answer: IsolationReport) -> None:
    receipt, held = answer.receipt, sum(wall.holds is True for wall in answer.walls)
    backend = f"{receipt.backend} {receipt.backend_version or 'backend'}"
    screen.print_line((f"{held} of {len(answer.walls)} checks hold", "bold"), f" with {backend}.")
    screen.print_line()
    screen.print_table([[_CHECK_LABELS[wall.holds], wall.claim] for wall in answer.walls], shrink=1)
    screen.print_line()
    if not receipt.isolated:
        return screen.print_line((NOT_ISOLATED, "yellow"))
    sampled = f"Memory and processes are measured every {SAMPLE_SECONDS * 1000:.0f} ms, so a burst can pass a limit."
    capped = "also caps threads" if receipt.process_bound == "kernel" else "sets no cap of its own for this user"
    screen.print_line((f"{sampled} The kernel {capped}.", "dim"))
    if any(wall.holds is None for wall in answer.walls):
        screen.print_line(("Next: ", "dim"), "No canary could be planted for an unproven check. Make HOME writable.")
    if any(wall.holds is False for wall in answer.walls):
        screen.print_line(
            ("Next: ", "dim"), "Run no agent here. Check that `bwrap` on PATH is the system's own bubblewrap."
        )
    return None


_HOME_PARENT = "/var/tmp"  # Codex does not work fully from a home below /tmp.


@click.command("model")
@click.argument("path", metavar="SCRIPT", type=click.Path(path_type=Path))
@click.option("--agent", "name", metavar="NAME", help="The agent that will call it.")
@click.option(
    "--port", metavar="N", type=click.IntRange(0, 65535), default=0, help="The port, on loopback. 0 takes any free one."
)
@click.option("--seed", metavar="N", type=int, default=0, help="Decides the steps that have a chance.")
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
        if as_json:
            print_json({"url": url, "home": home, "command": line})
        else:
            click.echo(_format_instructions(url, home, line))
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


def _format_instructions(url: str, home: str | None, line: str | None) -> str:
    if line:
        how = (
            f"In another terminal, in your project, run:\n\n  {line}\n\n"
            "The agent runs the script's steps and the project's hooks without asking, and without a sandbox.\n"
            f"Its home is {home}, which goes when this ends.\nCopy there any add-ons of your own that it should see."
        )
    else:
        how = f"Use that as the base URL, or {url}/v1 for an OpenAI client, with any key."
    return f"Serving the script at {url}\n{how}\nEnd with Ctrl-C."


def _log_exchange(exchange: ScriptedExchange) -> None:
    response = exchange.response
    if exchange.step:
        what = f"step {exchange.step}"
    elif exchange.request and response.status == 200:
        what = "side reply" if exchange.side else "after the last step"
    else:
        what = escape_controls(exchange.path.partition("?")[0])
    click.echo(f"{what}: {'dropped' if response.dropped else response.status}", err=True)
