"""`heeded study reclassify`."""

from pathlib import Path
from typing import get_args

import click

from heeded.cli.context import current_place, json_option
from heeded.cli.output import print_json
from heeded.cli.study.ledger_options import reason_option, republish
from heeded.study.ledger.deviations import reclassify
from heeded.study.records import Ending


@click.command("reclassify")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("trial")
@click.argument("ending", metavar="ENDING", type=click.Choice(get_args(Ending), case_sensitive=False))
@reason_option
@json_option
def command(folder: Path, trial: str, ending: Ending, reason: str, as_json: bool) -> None:
    """Change how a trial's ending is classed. Its record and its measurements stay as they are.

    Any trial can become not_attempted, blocked or harness_error, and then leaves every rate. One of those can become
    passed or failed, as its verifier found. The report lists each change.
    """
    deviation = reclassify(folder, trial, ending, reason)
    republish(folder)
    if as_json:
        print_json(deviation)
    else:
        current_place().screen().line(f"Recorded. {deviation.text}")
