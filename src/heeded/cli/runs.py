"""`heeded runs`."""

import shlex
from itertools import islice
from pathlib import Path
from typing import Any

import click

from heeded.cli.context import history, list_options
from heeded.cli.output import STATUS_STYLES, Cell, minute, print_json_list
from heeded.evidence.records import Run
from heeded.store.studies import studies
from heeded.views.filters import filters_from
from heeded.views.history import list_runs
from heeded.views.wording import SHORT_ID, verdict_of


@click.command("runs")
@list_options
def command(limit: int, study: Path | None, as_json: bool, **given: Any) -> None:
    """List runs, newest first. A run is one skill, MCP server or tool at work for one actor in one turn."""
    filters = filters_from(**given)
    with history(study=study) as (place, store, _):
        runs = list_runs(store, filters)
        if as_json:
            print_json_list(runs)
            return
        rows = [[*_row(run), *_trial(run, study)] for run in islice(runs, limit or None)]
        more = next(runs, None)
        folders = [each.folder for each in studies(store)]
    screen = place.screen()
    if not rows:
        step = "heeded sessions" if study else "heeded --all"
        screen.line(screen.command(f"No run matches. See what was offered with: {step}"))
    else:
        screen.table(rows, header=("run", "time", "agent", "add-on", "by", "status", *["trial"] * bool(study)), give=3)
    if more:
        screen.limit_note(limit)
    if folders:
        screen.line((f"Studies' trials are kept apart: heeded runs --study {shlex.quote(folders[0])}", "dim"), indent=2)


def _trial(run: Run, study: Path | None) -> list[Cell]:
    return ["/".join(Path(run.project or "").parts[-2:]).removeprefix("trials/")] if study else []


def _row(run: Run) -> list[Cell]:
    return [
        (run.id[:SHORT_ID], "cyan"),
        minute(run.time),
        run.agent,
        [run.addon, (f" ({run.kind})" * (run.kind != "skill"), "dim")],
        run.trigger or ("-", "dim"),
        (verdict_of(run), STATUS_STYLES[run.status]),
    ]
