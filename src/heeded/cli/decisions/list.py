"""`heeded decisions PATH`."""

from datetime import datetime
from pathlib import Path

import click
import msgspec

from heeded.cli.decisions.options import chosen_trust, trust_options
from heeded.cli.output import Screen, day, print_json_list
from heeded.cli.text import printable
from heeded.decisions.indexing import build_index
from heeded.decisions.locating import locate
from heeded.decisions.reading import SHORT_ID
from heeded.decisions.records import Record
from heeded.evidence.counting import counted, some

_MOST_PROBLEMS = 5


@click.command("list")
@click.argument("path", default=".", type=click.Path(path_type=Path, readable=False))
@click.option("--all", "everything", is_flag=True, help="Also superseded and expired records, and every problem.")
@click.option("--at", "rev", metavar="REV", default="HEAD", help="As of this commit.")
@click.option(
    "--on", type=click.DateTime(["%Y-%m-%d"]), metavar="DAY", help="The day that decides expiry. By default today."
)
@click.option("--max-commits", type=click.IntRange(1, 2**31 - 1), metavar="N", help="Read only the newest N commits.")
@trust_options
@click.option("--json", "as_json", is_flag=True, help="Print one complete JSON document.")
def command(
    path: Path,
    everything: bool,
    rev: str,
    on: datetime | None,
    max_commits: int | None,
    authors: tuple[str, ...],
    signed: bool,
    as_json: bool,
) -> None:
    """The decision records of a file or folder, from trailers and git notes, following renames."""
    place = locate(path)
    index = build_index(place.top, rev, chosen_trust(place.top, authors, signed), most_commits=max_commits)
    name = place.name_in(index)
    every = index.all_for(name, on.date() if on else None)
    records = [record for record in every if everything or record.state == "active"]
    problems = index.problems if everything else index.problems[:_MOST_PROBLEMS]
    notices = [*(f"The list is partial. {reason}" for reason in index.partial), *problems]
    if hidden := len(index.problems) - len(problems):
        notices.append(f"To see {counted(hidden, 'more problem')}, add --all.")
    if name != place.name:
        notices.append(f"{place.name} is called {name} in commit {index.commit[:SHORT_ID]}.")
    if as_json:
        print_json_list({**msgspec.structs.asdict(record), "partial": bool(index.partial)} for record in records)
    else:
        screen = Screen()
        title = f"{counted(len(records), 'record' if everything else 'active record')} for {name or 'the repository'}"
        screen.line((title, "bold"), f", from {counted(index.commits, 'commit')}{' (partial)' * bool(index.partial)}.")
        for record in records:
            _show(screen, record, name)
        if ended := len(every) - len(records):
            screen.line()
            screen.line(f"To see {counted(ended, 'superseded or expired record')}, add --all.")
        if not index.records:
            screen.line("To record a decision: ", ("git commit --trailer 'Ruled-out: alternative | reason'", "cyan"))
    for notice in notices:
        click.echo(printable(notice), err=True)


def _show(screen: Screen, record: Record, name: str) -> None:
    why = f"superseded by {record.superseded_by}" if record.superseded_by else record.why_information
    standing = (f"information, not an order: {why}", "dim") if why else ("directive", "green")
    screen.heading(record.id, "  ", standing)
    rows = [("Ruled out", f"{what} | {why}" if why else what) for what, why in record.alternatives]
    rows += [*(("Limit", text) for text in record.limits), *(("Warning", text) for text in record.warnings)]
    rows += [("Expires", str(when)) for when in (record.expires, record.expires_when) if when]
    if record.paths != (name,):
        rows.append(("Paths", some(record.paths) or "none known"))
    source = "a note on" if record.source == "note" else "commit"
    rows.append(("From", f"{source} {record.commit[:SHORT_ID]}, {record.author}, {day(record.written)}"))
    for label, text in rows:
        screen.line((f"{label:<11}", "dim"), text, indent=2, hang=11)
