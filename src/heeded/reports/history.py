"""List runs and sessions, and detect the runs that change while `heeded watch` is running."""

from collections.abc import Iterator
from functools import cache, partial

from heeded.model.records import Run, Session
from heeded.reports.finding_table import add_run_messages
from heeded.store import queries
from heeded.store.database import HistoryStore
from heeded.store.queries import HistoryFilters, fingerprint_runs


def list_runs(store: HistoryStore, filters: HistoryFilters) -> Iterator[Run]:
    return map(add_run_messages, queries.iter_runs(store, filters))


def find_matching_sessions(store: HistoryStore, filters: HistoryFilters) -> list[Session]:
    """Find the sessions that match the filters.

    With an add-on or a status filter, a session matches if it has such a run. With an add-on filter alone, it also
    matches if that add-on was active in it.
    """
    sessions = queries.list_sessions(store, filters)
    if filters.addon or filters.status:
        with_runs = {(run.agent, run.session) for run in queries.list_run_columns(store, filters)}
        sessions = [
            session
            for session in sessions
            if (session.agent, session.id) in with_runs
            or (not filters.status and any(activity.name == filters.addon for activity in session.activity))
        ]
    return sessions


def list_sessions(store: HistoryStore, filters: HistoryFilters) -> list[Session]:
    """List the matching sessions, each with the skills that it was offered."""
    sessions = find_matching_sessions(store, filters)
    entries = cache(partial(queries.get_listing_entries, store))

    @cache
    def names(digests: tuple[str, ...]) -> list[str]:
        return sorted({entry.name for digest in digests for entry in entries(digest)})

    for session in sessions:
        digests = tuple(listing.digest for listing in session.listings if listing.kind == "skill")
        session.offered = list(names(digests)) if digests else None
    return sessions


class RunChangeTracker:
    """Detects runs that start or change, beginning from the current state of the store."""

    def __init__(self, store: HistoryStore, filters: HistoryFilters) -> None:
        self._store, self._filters = store, filters
        self._marks = fingerprint_runs(store)

    def poll(self) -> list[Run]:
        """Return the runs that began or changed since the last call, oldest first."""
        with self._store.read_transaction():
            earlier, self._marks = self._marks, fingerprint_runs(self._store)
            changed = {run for run, mark in self._marks.items() if earlier.get(run) != mark}
            matching = queries.list_run_columns(self._store, self._filters) if changed else []
            return [
                add_run_messages(queries.get_run(self._store, row.id))
                for row in reversed(matching)
                if row.id in changed
            ]
