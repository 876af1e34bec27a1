"""`heeded advisor outcome`."""

from datetime import UTC, datetime
from pathlib import Path

import click

from heeded.advisor.log_writing import DEFAULT_JUDGE, record_outcome
from heeded.cli.context import current_place, json_option
from heeded.cli.output import print_json
from heeded.cli.updating import scanned_store
from heeded.evidence.errors import HeededError


@click.command("outcome")
@click.argument("match", metavar="ID")
@click.argument("addon")
@click.option("--useful", is_flag=True, help="It was useful.")
@click.option("--not-useful", is_flag=True, help="It was not.")
@click.option("--evidence", required=True, help="What shows it. This is stored, with secrets hidden.")
@click.option("--judge", metavar="NAME", default=DEFAULT_JUDGE, help="Who says so.")
@click.option("--artifact", metavar="FILE", type=click.Path(path_type=Path), help="A file that bears it out.")
@click.option("--replace", is_flag=True, help="Withdraw what this judge said of this candidate before.")
@json_option
def command(
    match: str,
    addon: str,
    useful: bool,
    not_useful: bool,
    evidence: str,
    judge: str,
    artifact: Path | None,
    replace: bool,
    as_json: bool,
) -> None:
    """Give feedback on one candidate of the match ID, which `heeded advisor ask` printed."""
    if useful == not_useful:
        raise HeededError("Say which it was: give either --useful or --not-useful")
    with scanned_store() as store:
        outcome = record_outcome(
            store, match, addon, useful, evidence, judge, artifact, datetime.now(UTC), correcting=replace
        )
    if as_json:
        print_json(outcome)
    else:
        current_place().screen().line(outcome.summary)
