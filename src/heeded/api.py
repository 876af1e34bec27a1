"""The functions of the Python API. `heeded.__all__` lists them, with the records that they return."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from heeded.agents.environment import Environment
from heeded.collect.scan import ScanResult
from heeded.collect.scan import scan as scan_into
from heeded.evidence.records import Run, Session
from heeded.store.database import Store, data_folder, open_store
from heeded.views.filters import When, filters_from
from heeded.views.history import list_runs, list_sessions

_Folder = str | os.PathLike[str] | None


def scan(*, home: _Folder = None, data: _Folder = None) -> ScanResult:
    """Bring the store up to date.

    `home` is read in place of the user's home, and the agents' variables are then ignored. `data` is heeded's own
    folder; it defaults to `HEEDED_DATA`, then to the user's data folder.
    """
    with _scanned(home, data) as (_, result):
        return result


def runs(
    *,
    home: _Folder = None,
    data: _Folder = None,
    agent: str | None = None,
    project: _Folder = None,
    addon: str | None = None,
    status: str | None = None,
    since: When | None = None,
    until: When | None = None,
) -> list[Run]:
    """Scan, then list runs, newest first. The filters are those of `heeded runs`."""
    filters = filters_from(agent=agent, project=project, addon=addon, status=status, since=since, until=until)
    with _scanned(home, data) as (store, _):
        return list(list_runs(store, filters))


def sessions(
    *,
    home: _Folder = None,
    data: _Folder = None,
    agent: str | None = None,
    project: _Folder = None,
    addon: str | None = None,
    status: str | None = None,
    since: When | None = None,
    until: When | None = None,
) -> list[Session]:
    """Scan, then list sessions, newest first. The filters are those of `heeded sessions`."""
    filters = filters_from(agent=agent, project=project, addon=addon, status=status, since=since, until=until)
    with _scanned(home, data) as (store, _):
        return list_sessions(store, filters)


@contextmanager
def _scanned(home: _Folder, data: _Folder) -> Iterator[tuple[Store, ScanResult]]:
    environment = Environment(Path(home).expanduser().absolute(), Path.cwd()) if home else Environment.current()
    with open_store(Path(data).expanduser().absolute() if data else data_folder(os.environ)) as store:
        result = scan_into(store, environment)
        with store.snapshot():
            yield store, result
