"""`heeded scan`."""

import click

from heeded.cli.context import current_place, history, json_option, limit_option
from heeded.cli.output import minute, number, print_json, print_json_list
from heeded.evidence.counting import counted
from heeded.store.scans import recent_scans


@click.command("scan")
@click.option("--log", is_flag=True, help="List the recorded scans, newest first, and do not scan.")
@limit_option
@json_option
def command(log: bool, limit: int, as_json: bool) -> None:
    """Read what is new in the agents' folders. Every command that reads history does this first."""
    if log:
        _log(limit, as_json)
        return
    with history() as (_, _, scanned):
        if as_json:
            print_json(scanned)
            return
    gone = f"; {scanned.gone:,} no longer on disk" if scanned.gone else ""
    click.echo(
        f"Read {scanned.read:,} of {counted(scanned.sources, 'source')}{gone}. "
        f"The store holds {counted(scanned.sessions, 'session')} and {counted(scanned.runs, 'run')}."
    )


def _log(limit: int, as_json: bool) -> None:
    place = current_place()
    scans = recent_scans(place.data)
    if as_json:
        print_json_list(scans)
        return
    rows = [[minute(s.started), s.status, number(s.sources), number(s.read), s.error or ""] for s in scans]
    place.screen().table(rows[: limit or None], header=("time", "scan", "sources", "read", ""), right="  rr", give=4)
