"""`heeded study invalidate`."""

from pathlib import Path

import click

from heeded.cli.context import current_place, json_option
from heeded.cli.output import print_json
from heeded.cli.study.ledger_options import reason_option, republish
from heeded.study.ledger.deviations import invalidate
from heeded.study.ledger.status import SUCCESSOR


@click.command("invalidate")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@reason_option
@json_option
def command(folder: Path, reason: str, as_json: bool) -> None:
    """End the study for good. Its verdict is void from then on, and its evidence is kept."""
    recorded = invalidate(folder, reason)
    republish(folder)
    if as_json:
        print_json({"phase": "invalidated", "reason": recorded})
        return
    screen = current_place().screen()
    screen.line(f"The study is invalidated, which is final. Reason: {recorded}")
    screen.line(f"To ask again, {SUCCESSOR}")
