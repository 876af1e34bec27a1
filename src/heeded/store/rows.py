"""Records in the form in which they are written. Scan workers build these, so the writer only inserts."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import msgpack

from heeded.chain.actors import Strand
from heeded.chain.copies import keys_of, unpack
from heeded.evidence.events import Entry, Offer, Track
from heeded.evidence.records import Run, Session
from heeded.evidence.vocabulary import Channel

Origin = Literal["found", "imported", "feed"]
"""A scan follows the sources that it `found`. A `feed` has no file: its content is wiped as it is read."""

encode = msgpack.Encoder().encode
TRACK = msgpack.Decoder(Track)
ENTRIES = msgpack.Decoder(tuple[Entry, ...])
SESSION = msgpack.Decoder(Session)
RUN = msgpack.Decoder(Run)


class TrackRow(NamedTuple):
    session: str
    actor: str
    started: float | None
    ended: float | None
    heads: bytes
    size: int
    keys: bytes
    feed_key: str | None
    record: bytes
    project: str | None
    stamp: str | None


class SourceRow(NamedTuple):
    """One source as just read. Its `tracks` are None when it could not be opened, and the stored ones then stay."""

    agent: str
    path: str
    fingerprint: str
    lines: int
    unknown_records: str | None
    unreadable_lines: int
    first_unreadable_line: int | None
    error: str | None
    channel: Channel
    origin: Origin
    tracks: list[TrackRow] | None
    listings: Mapping[str, bytes]
    texts: Mapping[str, str]
    aliases: Mapping[str, tuple[str, str]]
    unchanged: frozenset[str] = frozenset()
    """The sessions that were not read again, and whose stored tracks stay."""


class StoredTrack(NamedTuple):
    source: str
    actor: str
    inherited: bytes | None
    record: bytes

    def strand(self) -> Strand:
        """The row's actor holds, since an alias may have moved the track. Its offers have no entries."""
        track = TRACK.decode(self.record)
        track.actor = self.actor
        return Strand(self.source, track, frozenset(unpack(self.inherited or b"")))


class SessionRows(NamedTuple):
    agent: str
    id: str
    session: tuple[object, ...] | None
    runs: list[tuple[object, ...]]


def feed_key(session: str, actor: str) -> str:
    """A feed finds its track by the ids that it gave, also after an alias has moved the track."""
    return repr((session, actor))


def track_row(track: Track, listings: dict[str, bytes], origin: Origin) -> TrackRow:
    """Moves the track's listings into `listings`: thousands of sessions share each, and it is stored once."""
    for event in track.events:
        if type(event) is Offer:
            if event.digest not in listings:
                listings[event.digest] = encode(event.entries)
            event.entries = ()
    heads, keys = (b"", b"") if track.channel == "otlp" or track.unordered else keys_of(track)
    key = feed_key(track.session, track.actor) if origin == "feed" else None
    size = len(track.events)
    place = track.session, track.actor, track.started, track.ended
    return TrackRow(*place, heads, size, keys, key, encode(track), track.project, track.stamp)


def session_rows(session: Session, runs: list[Run]) -> SessionRows:
    row = (session.agent, session.id, session.project, _seconds(session.started), _seconds(session.ended))
    return SessionRows(session.agent, session.id, (*row, encode(session)), [_run_row(run) for run in runs])


def _run_row(run: Run) -> tuple[object, ...]:
    identity = (run.id, run.agent, run.session, run.kind, run.addon, run.plugin, run.project, _seconds(run.time))
    verdict = (run.trigger, run.loaded, run.status, run.broke_at, run.version, run.folder, run.loaded_chars)
    return (*identity, *verdict, encode(run), run.attempt, run.result_unknown, run.provenance)


def _seconds(time: datetime | None) -> float | None:
    return time.timestamp() if time else None
