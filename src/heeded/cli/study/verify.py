"""`heeded study verify`."""

import re
import sys
from pathlib import Path

import click

from heeded.cli.context import current_place, json_option
from heeded.cli.output import print_json
from heeded.cli.study.ledger_options import folder_argument
from heeded.evidence.counting import counted
from heeded.evidence.errors import HeededError
from heeded.study.ledger.integrity import Verified, verify_study
from heeded.study.ledger.status import SUCCESSOR

_SHOWN = 20


@click.command("verify")
@folder_argument
@click.option("--digest", metavar="HEX", help="Also require this digest, published earlier, to be in the ledger.")
@json_option
def command(folder: Path, digest: str | None, as_json: bool) -> None:
    """Recompute every digest from the files: the ledger, the plan, and each trial's evidence.

    Writes nothing. Exits 1 if the study is not valid.
    """
    if digest is not None and not re.fullmatch(r"[0-9a-f]{12,64}", digest := digest.strip().lower()):
        raise HeededError("--digest takes 12 to 64 hexadecimal digits. Give the digest that register printed.")
    found = verify_study(folder, digest)
    (print_json if as_json else _print)(found)
    sys.exit(int(not found.valid))


def _print(found: Verified) -> None:
    screen = current_place().screen()
    if found.valid:
        screen.line(("Verified. ", "bold green"), f"Study {found.id} is {found.phase}, and its files match its ledger.")
        evidence = f"{counted(found.files, 'file')} of {counted(found.trials, 'trial')}"
        screen.line(
            f"{found.entries:,} ledger entries, {counted(found.artifacts, 'plan digest')}, {evidence}", indent=2
        )
        screen.line(("Last entry: ", "dim"), found.head or "", indent=2)
        return
    screen.line(("The study does not verify.", "bold red"))
    for fault in found.faults[:_SHOWN]:
        screen.line(fault, indent=2, hang=2)
    screen.more(len(found.faults) - _SHOWN, "with --json")
    opening = "To ask again," if found.phase == "invalidated" else "Put right what is listed, or"
    screen.line(("Next: ", "dim"), f"{opening} {SUCCESSOR}", hang=6)
