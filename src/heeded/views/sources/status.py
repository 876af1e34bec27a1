"""Whether the server runs, what has arrived, and which runs are changing."""

from datetime import datetime

from msgspec import Struct

from heeded.collect import daemon
from heeded.evidence.records import Run, moment
from heeded.evidence.text import storable
from heeded.evidence.vocabulary import Channel
from heeded.store import arrivals, queries
from heeded.store.database import Store
from heeded.store.queries import Filters
from heeded.views.wording import worded


class Arrived(Struct):
    agent: str
    channel: Channel
    records: int
    sessions: int
    latest_event: datetime | None
    last_read: datetime | None


class Status(Struct):
    running: bool
    server: daemon.Server | None
    data: str
    sessions: int
    runs: int
    sources: list[Arrived]


def status(store: Store) -> Status:
    server = daemon.running(store.folder)
    sources = [
        Arrived(agent, channel, records, sessions, moment(latest), moment(read))
        for agent, channel, records, sessions, latest, read in arrivals.by_channel(store)
    ]
    folder = storable(store.folder)
    return Status(server is not None, server, folder, *arrivals.totals(store), sources)


class RunChanges:
    """Starts from the store as it stands."""

    def __init__(self, store: Store, filters: Filters) -> None:
        self._store, self._filters = store, filters
        self._marks = arrivals.run_marks(store)

    def take(self) -> list[Run]:
        """The runs that began or changed since the last call, oldest first."""
        with self._store.snapshot():
            earlier, self._marks = self._marks, arrivals.run_marks(self._store)
            changed = {run for run, mark in self._marks.items() if earlier.get(run) != mark}
            matching = queries.run_rows(self._store, self._filters) if changed else []
            return [worded(queries.run(self._store, row.id)) for row in reversed(matching) if row.id in changed]
