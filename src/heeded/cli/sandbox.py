"""`heeded sandbox`."""

import os

import click
import msgspec

from heeded.cli.context import current_place, json_option
from heeded.cli.output import Screen, print_json
from heeded.sandbox.backends import BACKENDS, NOT_ISOLATED, open_backend
from heeded.sandbox.receipts import receipt_json
from heeded.sandbox.supervising import SAMPLE_SECONDS
from heeded.sandbox.walls import WallReport, check_walls

_STATES = {True: ("holds", "green"), False: ("FAILS", "bold red"), None: ("unproven", "yellow")}

backend_option = click.option(
    "--backend",
    type=click.Choice(BACKENDS, case_sensitive=False),
    default=BACKENDS[0],
    help="The sandbox. plain gives a fresh home, and isolates nothing.",
)


@click.group("sandbox")
def command() -> None:
    """The sandbox that probes and studies run agents in."""


@command.command("check")
@backend_option
@json_option
def check(backend: str, as_json: bool) -> None:
    """Prove each wall from inside, against canaries planted for the purpose. Exits 1 unless all hold."""
    answer = check_walls(open_backend(backend, os.environ), os.environ)
    if as_json:
        print_json(msgspec.json.decode(receipt_json(answer)))
    else:
        _render(current_place().screen(), answer)
    raise SystemExit(0 if answer.sound else 1)


def _render(screen: Screen, answer: WallReport) -> None:
    receipt, held = answer.receipt, sum(wall.holds is True for wall in answer.walls)
    backend = f"{receipt.backend} {receipt.backend_version or 'backend'}"
    screen.line((f"{held} of {len(answer.walls)} checks hold", "bold"), f" with {backend}.")
    screen.line()
    screen.table([[_STATES[wall.holds], wall.claim] for wall in answer.walls], give=1)
    screen.line()
    if not receipt.isolated:
        return screen.line((NOT_ISOLATED, "yellow"))
    sampled = f"Memory and processes are measured every {SAMPLE_SECONDS * 1000:.0f} ms, so a burst can pass a limit."
    capped = "also caps threads" if receipt.process_bound == "kernel" else "sets no cap of its own for this user"
    screen.line((f"{sampled} The kernel {capped}.", "dim"))
    if any(wall.holds is None for wall in answer.walls):
        screen.line(("Next: ", "dim"), "No canary could be planted for an unproven check. Make HOME writable.")
    if any(wall.holds is False for wall in answer.walls):
        screen.line(("Next: ", "dim"), "Run no agent here. Check that `bwrap` on PATH is the system's own bubblewrap.")
    return None
