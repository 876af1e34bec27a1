"""What the commands that read history share: their options, and a store that is up to date."""

import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import click

from heeded.agents import agent_names
from heeded.agents.environment import Environment
from heeded.cli.output import Screen
from heeded.collect.scan import Progress, ScanResult, scan
from heeded.store.database import Store, data_folder, open_store
from heeded.views.filters import STATUSES

F = TypeVar("F", bound=Callable[..., Any])

_BAR_ABOVE_BYTES = 32 * 2**20

json_option = click.option("--json", "as_json", is_flag=True, help="Print one complete JSON document.")
limit_option = click.option(
    "--limit",
    metavar="N",
    type=click.IntRange(0),
    default=30,
    callback=lambda _context, _option, rows: min(rows, 2**31),
    help="Rows to print; 0 for all. JSON has all.",
)
study_option = click.option(
    "--study",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="The trials of this study, in place of your history.",
)


class Place(NamedTuple):
    """Whose history is read, and where it is kept."""

    environment: Environment
    data: Path
    is_demo: bool = False
    study: Path | None = None

    def screen(self) -> Screen:
        option = f" --study {shlex.quote(str(self.study))}" if self.study else ""
        return Screen(self.environment.home, command="heeded demo" if self.is_demo else "heeded", option=option)


class History(NamedTuple):
    place: Place
    store: Store
    scanned: ScanResult


def current_place() -> Place:
    context = click.get_current_context(silent=True)
    return (context and context.find_object(Place)) or Place(Environment.current(), data_folder(os.environ))


@contextmanager
def history(place: Place | None = None, study: Path | None = None) -> Iterator[History]:
    place = place or current_place()
    if study:
        from heeded.store.imports import totals
        from heeded.study.report.trial_history import trial_history

        with trial_history(study) as store:
            # What is installed on this machine was in no trial.
            nowhere = Environment(store.folder, store.folder, parents=False)
            yield History(Place(nowhere, place.data, study=study), store, ScanResult(0, 0, 0, *totals(store)))
        return
    with open_store(place.data) as store:
        with _progress_bar() as progress:
            scanned = scan(store, place.environment, progress, may_spawn=True)
        with store.snapshot():
            yield History(place, store, scanned)


@contextmanager
def _progress_bar() -> Iterator[Progress | None]:
    if not sys.stderr.isatty():
        yield None
        return
    with ExitStack() as stack:
        bars: list[Any] = []

        def advance(done: int, total: int) -> None:
            if total < _BAR_ABOVE_BYTES:
                return
            if not bars:
                bars.append(stack.enter_context(_bar()))
                bars[0].add_task("Reading history")
            bars[0].update(bars[0].task_ids[0], completed=done, total=total, refresh=True)

        yield advance


def _bar() -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}"), BarColumn(), DownloadColumn(), TimeRemainingColumn()
    # No refresh thread, since the scan forks.
    return Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True)


def complete_addon(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    """From the store as it stands: a completion must not wait for a scan."""
    from heeded.catalog.skills import installed_skills
    from heeded.cli.text import printable
    from heeded.views.filters import Filters
    from heeded.views.tally import tally

    place = current_place()
    with open_store(place.data) as store:
        names = {name for _, name in tally(store, Filters(), installed_skills(place.environment)).addons}
    return sorted(name for name in names if name.startswith(typed) and printable(name) == name)


def stacked(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """One decorator for several options, which the help lists in this order."""

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


_FILTERS = {
    "agent": click.option("--agent", type=click.Choice(agent_names(), case_sensitive=False), help="Only this agent."),
    "project": click.option(
        "--project", metavar="FOLDER", help="Only this folder and those below it, or a folder's name."
    ),
    "addon": click.option("--addon", metavar="NAME", shell_complete=complete_addon, help="Only this add-on or plugin."),
    "status": click.option(
        "--status", type=click.Choice(STATUSES, case_sensitive=False), help="Only runs with this status."
    ),
    "since": click.option("--since", metavar="WHEN", help="From this day or time, such as 2026-03-01 or 7d."),
    "until": click.option("--until", metavar="WHEN", help="Through this day, or up to this time."),
}


def filters_except(*names: str) -> Callable[[F], F]:
    return stacked(*(option for name, option in _FILTERS.items() if name not in names))


filter_options = filters_except()
list_options = stacked(filter_options, limit_option, study_option, json_option)
