"""Whether the server runs, and what has arrived."""

from datetime import datetime

from msgspec import Struct

from heeded.collect import daemon
from heeded.evidence.records import moment
from heeded.evidence.text import storable
from heeded.evidence.vocabulary import Channel
from heeded.store import arrivals
from heeded.store.database import Store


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
