"""`heeded import`."""

from collections import Counter
from pathlib import Path

import click

from heeded.agents import agent_names
from heeded.cli.context import current_place, json_option
from heeded.cli.output import Screen, print_json
from heeded.cli.updating import scanned_store
from heeded.evidence.counting import counted
from heeded.evidence.errors import HeededError
from heeded.exchange.importing import FileResult, Imported, import_paths

_NAMED = 10


@click.command("import")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--agent",
    type=click.Choice(agent_names(), case_sensitive=False),
    help="Whose files these are, where they do not say. Hook payloads need it.",
)
@json_option
def command(paths: tuple[Path, ...], agent: str | None, as_json: bool) -> None:
    """Read files and folders into the store. Each file's format is detected, and importing twice changes nothing.

    It reads agents' transcripts and headless output, hook payloads, OTLP, ATIF, heeded's own exports, and those of
    Phoenix, LangSmith, Langfuse, Weave and Datadog.
    """
    place = current_place()
    with scanned_store() as store:
        imported = import_paths(store, place.environment, paths, agent)
    skipped = [file for file in imported.files if file.status == "skipped"]
    if len(skipped) == len(imported.files):
        lines = ["Nothing could be imported." if skipped else "There are no files there.", *_reasons(skipped)]
        raise HeededError("\n".join([*lines, "See what heeded reads with: heeded import --help"]))
    if as_json:
        print_json(imported)
    else:
        _render(place.screen(), imported, skipped)


def _reasons(files: list[FileResult]) -> list[str]:
    """The rarer a reason, the likelier that it is about a file that was meant."""
    counts = Counter(file.reason for file in files)
    files = sorted(files, key=lambda file: counts[file.reason])
    more = [f"  and {len(files) - _NAMED:,} more"] * (len(files) > _NAMED)
    return [*(f"  {file.path}: {file.reason}" for file in files[:_NAMED]), *more]


def _render(screen: Screen, imported: Imported, skipped: list[FileResult]) -> None:
    read = [file for file in imported.files if file.status == "imported"]
    if read:
        added = f"{counted(imported.new_sessions, 'new session')} and {counted(imported.new_runs, 'new run')}"
        screen.line(f"Imported {counted(len(read), 'file')}: {added}.")
        kinds = Counter((file.channel or "", ", ".join(file.agents)) for file in read)
        screen.table([[*kind, counted(count, "file")] for kind, count in kinds.most_common()])
    if unchanged := len(imported.files) - len(read) - len(skipped):
        screen.line(f"Already in the store: {counted(unchanged, 'file')}.")
    for file in imported.files:
        if file.status != "skipped" and (file.reason or file.unreadable_lines):
            lost = file.reason or counted(file.unreadable_lines, "unreadable record")
            screen.line((f"Read in part: {file.path}: {lost}", "yellow"))
    if skipped:
        screen.line(f"Skipped {counted(len(skipped), 'file')}:")
        for line in _reasons(skipped):
            screen.line((line, "dim"))
