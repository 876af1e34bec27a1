"""Options and helpers that commands share: filters, the location of the history, and an up-to-date store."""

import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import click

from heeded.agents import list_agent_names
from heeded.agents.environment import UserEnvironment
from heeded.cli.options import F, combine_options, json_option, limit_option, study_option
from heeded.document import TextAdapter, TextStyle
from heeded.ingest.scan import ScanProgress, ScanResult, scan
from heeded.reports.filters import STATUSES
from heeded.reports.wording import rewrite_commands
from heeded.store.corruption import list_set_aside_stores
from heeded.store.database import HistoryStore, find_data_folder, open_store

_PROGRESS_BAR_MIN_BYTES = 32 * 2**20


class HistoryPlace(NamedTuple):
    """Whose history a command reads, and the data folder that stores it."""

    environment: UserEnvironment
    data: Path
    is_demo: bool = False
    study: Path | None = None

    def build_text_adapter(self) -> TextAdapter:
        """Build the function that shortens the home to `~`, and keeps suggested commands in the demo or the study."""
        home = self.environment.home
        home_prefix = re.compile(rf"(?<![^\s(]){re.escape(str(home))}(?=/)")
        option = f" --study {shlex.quote(str(self.study))}" if self.study else ""

        def adapt(text: str, style: TextStyle) -> str:
            if style in ("command", "hint"):
                text = re.sub(
                    r"\bheeded (?:show|why|runs|sessions)\b(?! --study)", lambda match: match[0] + option, text
                )
                text = rewrite_commands("heeded demo", text) if self.is_demo else text
            return home_prefix.sub("~", text) if home.name else text

        return adapt


class OpenHistory(NamedTuple):
    """An open store, with its place and the result of the scan that updated it."""

    place: HistoryPlace
    store: HistoryStore
    scanned: ScanResult


def get_current_place() -> HistoryPlace:
    """Return the place that an enclosing command such as `demo` has set, or else the user's own."""
    context = click.get_current_context(silent=True)
    return (context and context.find_object(HistoryPlace)) or HistoryPlace(
        UserEnvironment.current(), find_data_folder(os.environ)
    )


@contextmanager
def open_history(place: HistoryPlace | None = None, study: Path | None = None) -> Iterator[OpenHistory]:
    """Scan for new history, and yield one consistent snapshot of the store. With `study`, read its trials instead."""
    place = place or get_current_place()
    if study:
        from heeded.store.sessions import count_sessions_and_runs
        from heeded.study.report.trial_history import open_trial_history

        with open_trial_history(study) as store:
            # Use an empty environment, since no trial had the add-ons that are installed on this machine.
            nowhere = UserEnvironment(store.folder, store.folder, parents=False)
            yield OpenHistory(
                HistoryPlace(nowhere, place.data, study=study),
                store,
                ScanResult(0, 0, 0, *count_sessions_and_runs(store)),
            )
        return
    with open_store(place.data) as store:
        with _show_scan_progress() as progress:
            scanned = scan(store, place.environment, progress, may_spawn=True)
        with store.read_transaction():
            yield OpenHistory(place, store, scanned)


@contextmanager
def _show_scan_progress() -> Iterator[ScanProgress | None]:
    """Yield a progress callback, or None without a terminal. The bar appears only for a large scan."""
    if not sys.stderr.isatty():
        yield None
        return
    with ExitStack() as stack:
        bars: list[Any] = []

        def advance(done: int, total: int) -> None:
            if total < _PROGRESS_BAR_MIN_BYTES:
                return
            if not bars:
                bars.append(stack.enter_context(_build_progress_bar()))
                bars[0].add_task("Reading history")
            bars[0].update(bars[0].task_ids[0], completed=done, total=total, refresh=True)

        yield advance


def _build_progress_bar() -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}"), BarColumn(), DownloadColumn(), TimeRemainingColumn()
    # No refresh thread, since the scan forks.
    return Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True)


def complete_addon(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    """Complete an add-on's name from the store as it stands, since a completion must not wait for a scan."""
    from heeded.addons.inventory import inventory_for_history
    from heeded.document.formatting import escape_controls
    from heeded.reports.tally import tally_history
    from heeded.store.queries import HistoryFilters

    place = get_current_place()
    with open_store(place.data) as store:
        names = {
            addon.name
            for addon in tally_history(store, HistoryFilters(), inventory_for_history(place.environment)).addons
        }
    return sorted(name for name in names if name.startswith(typed) and escape_controls(name) == name)


AGENT_CHOICE = click.Choice(list_agent_names(), case_sensitive=False)
_FILTERS = {
    "agent": click.option("--agent", type=AGENT_CHOICE, help="Only this agent."),
    "project": click.option(
        "--project",
        metavar="FOLDER",
        help="Only sessions in this folder or below it. A folder's name alone also works.",
    ),
    "addon": click.option("--addon", metavar="NAME", shell_complete=complete_addon, help="Only this add-on or plugin."),
    "status": click.option(
        "--status", type=click.Choice(STATUSES, case_sensitive=False), help="Only runs with this status."
    ),
    "since": click.option("--since", metavar="WHEN", help="Only from this day or time on, such as 2026-03-01 or 7d."),
    "until": click.option("--until", metavar="WHEN", help="Only up to this time, or to the end of this day."),
}


def build_filter_options(*excluded: str) -> Callable[[F], F]:
    """Build a decorator that adds every filter option except those named."""
    return combine_options(*(option for name, option in _FILTERS.items() if name not in excluded))


filter_options = build_filter_options()
list_options = combine_options(filter_options, limit_option, study_option, json_option)


@contextmanager
def open_scanned_store() -> Iterator[HistoryStore]:
    """Yield an up-to-date store. Unlike `open_history`, this starts no transaction, so the caller can write."""
    place = get_current_place()
    with open_store(place.data) as store:
        scan(store, place.environment, may_spawn=True)
        yield store


def warn_if_unwiped(store: HistoryStore) -> None:
    """Warn if removed data is still in the store's log, because another process is reading it."""
    if store.get_meta("wipe"):
        click.echo("Another heeded is reading the store, so old pages remain in its log. Run: heeded scan", err=True)


def format_corrupt_store_warning(store: HistoryStore) -> str:
    """Describe what a removal does to corrupt stores that were set aside, for the end of a confirmation prompt."""
    names = ", ".join(path.name for path in list_set_aside_stores(store.folder))
    return names and f" It also rewrites {names}, which keeps its other history, except what is corrupt and unreadable."
