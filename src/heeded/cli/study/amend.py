"""`heeded study amend`."""

from pathlib import Path

import click

from heeded.cli.context import current_place, json_option
from heeded.cli.output import print_json
from heeded.cli.study.ledger_options import folder_argument
from heeded.study.ledger.deviations import amend


@click.command("amend")
@folder_argument
@click.option("--reason", "--note", metavar="TEXT", required=True, help="Why the budget rises. Alone, it is a note.")
@click.option("--usd", type=float, metavar="N", help="The study's new budget in US dollars.")
@click.option("--tokens", type=int, metavar="N", help="The study's new budget in tokens.")
@click.option("--calls", type=int, metavar="N", help="The study's new budget in calls to the model.")
@click.option("--trial-usd", type=float, metavar="N", help="Each trial's new budget in US dollars.")
@click.option("--trial-tokens", type=int, metavar="N", help="Each trial's new budget in tokens.")
@click.option("--trial-calls", type=int, metavar="N", help="Each trial's new budget in calls.")
@json_option
def command(folder: Path, reason: str, as_json: bool, **limits: float | None) -> None:
    """Record a deviation: a higher budget, or a note. Leave study.toml as it is.

    The report lists every deviation. A run under way takes up the new budget.
    """
    deviation = amend(folder, reason, {key: value for key, value in limits.items() if value is not None})
    if as_json:
        print_json(deviation)
    else:
        current_place().screen().line(f"Recorded. {deviation.text}")
