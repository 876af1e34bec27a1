"""A session's events in portable form. Every export carries them, so an import explains the same runs anew."""

import base64
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

import msgspec
from msgspec import Struct

from heeded.agents import agent_names
from heeded.agents.jsonl import BAD_RECORD, MAX_LINE_BYTES, lines_of, seconds
from heeded.agents.other.documents import documents, mapping, open_unpacked
from heeded.collect.reading import explain_sessions
from heeded.evidence.events import Offer, Track, listing_digest
from heeded.evidence.formats import BUNDLE_FORMAT, NewerFormatError, check_format, read_format
from heeded.store import rows
from heeded.store.imports import FROM_AN_EXPORT
from heeded.store.outcomes import Result
from heeded.store.rows import SourceRow, StoredTrack

FIELD = "heeded.evidence"
CELL_MARK = "ev."
"""Begins each cell of a CSV row that holds a part of a packed portable session."""

_IN_JSON = re.compile(rb'(?:\A\W*(?:schema_version"[^{]{0,200}\{\s*")?|\n\{")heeded\.evidence"\s*:')
_IN_A_HEADER = re.compile(rb'^[^\n{]*[,;\t]"?heeded\.evidence\b', re.MULTILINE)
_CELLS = re.compile(rb'(?:[,;\t]"?ev\.[\w=-]++"?)++[,;\t"\r\n]*+')
_CELL = re.compile(rb"ev\.([\w=-]+)")


class Verified(Struct):
    """A verifier's result, as it is exported. `attempt` is the token's digest."""

    attempt: str
    verifier: str
    result: Result
    score: float | None


class PortableSession(Struct, kw_only=True):
    """`tasks` gives the task key of a run."""

    format: Literal[1] = 1
    agent: str
    session: str
    tasks: dict[str, str]
    tracks: list[Track]
    outcomes: list[Verified] = []


Carried = PortableSession | NewerFormatError | None
"""What one record of an export gave. None stands for one that cannot be read."""


def packed(portable: PortableSession) -> str:
    """For the formats whose fields hold only text."""
    return base64.urlsafe_b64encode(zlib.compress(msgspec.json.encode(portable))).decode()


def unpacked(text: str | bytes) -> Carried:
    with suppress(*BAD_RECORD, zlib.error):
        data = zlib.decompressobj().decompress(base64.urlsafe_b64decode(text), MAX_LINE_BYTES)
        return _newer_format(read_format(data)) or msgspec.json.decode(data, type=PortableSession)
    return None


def holds_any(head: bytes) -> bool:
    return bool(_IN_JSON.search(head) or _is_table(head))


def _is_table(head: bytes) -> bool:
    return not head.lstrip(b"\xef\xbb\xbf \r\n").startswith((b"{", b"[")) and bool(_IN_A_HEADER.search(head[:4096]))


def sessions_in(path: str, head: bytes) -> Iterator[Carried]:
    """Of a table, only the evidence cells are read, so a spreadsheet may have changed all else."""
    if _is_table(head):
        with open_unpacked(path) as file:
            cells = (found for line in lines_of(file) for found in _CELLS.finditer(line) if found.end() == len(line))
            yield from (unpacked(b"".join(_CELL.findall(found[0]))) for found in cells)
        return
    for _, document in documents(path):
        for record in document if isinstance(document, list) else [document]:
            if not isinstance(record, dict):
                yield None
            elif evidence := record.get(FIELD) or mapping(record.get("extra")).get(FIELD):
                yield _converted(evidence)


def _converted(evidence: Any) -> Carried:
    with suppress(*BAD_RECORD):
        return _newer_format(mapping(evidence).get("format")) or msgspec.convert(evidence, PortableSession)
    return None


def _newer_format(found: object) -> NewerFormatError | None:
    """Return the refusal without raising it, so that the file's other sessions are still imported."""
    try:
        check_format("an exported session", found, BUNDLE_FORMAT, "then import it again")
    except NewerFormatError as error:
        return error
    return None


def source_rows(portable: PortableSession) -> list[SourceRow] | None:
    """None for a portable session that cannot be explained: once stored, it would fail every scan."""
    if portable.agent not in agent_names() or not _in_range(msgspec.to_builtins(portable.tracks)):
        return None
    try:
        sources = [_source(portable, number, track) for number, track in enumerate(portable.tracks, 1)]
        listings = {name: entries for source in sources for name, entries in source.listings.items()}
        stored = [StoredTrack(s.path, track.actor, None, track.record) for s in sources for track in s.tracks or ()]
        explain_sessions(listings, [(portable.agent, portable.session, stored)])
    except Exception:
        return None
    return sources


def _in_range(value: Any) -> bool:
    """Whole numbers must add up within SQLite's range, and every other number of a track is a time."""
    if isinstance(value, dict | list | tuple):
        return all(map(_in_range, value.values() if isinstance(value, dict) else value))
    if isinstance(value, float):
        return value == 0 or seconds(value) == value
    return not isinstance(value, int) or abs(value) < 2**53


def _source(portable: PortableSession, number: int, track: Track) -> SourceRow:
    """The name is the same in every export of the session, and the fingerprint grows with it."""
    track.session, track.host = portable.session, track.host or "unknown"
    for event in track.events:
        if isinstance(event, Offer):
            event.digest = listing_digest(event.entries, event.kind)
    listings: dict[str, bytes] = {}
    size = sum(len(each.events) for each in portable.tracks)
    return SourceRow(
        agent=portable.agent,
        path=f"{FROM_AN_EXPORT}{portable.agent}/{portable.session}/{number:03}",
        fingerprint=f"0:{size:012}",
        lines=max((event.line for event in track.events), default=0),
        unknown_records=None,
        unreadable_lines=0,
        first_unreadable_line=None,
        error=None,
        channel=track.channel,
        origin="imported",
        tracks=[rows.track_row(track, listings, "imported")],
        listings=listings,
        texts={},
        aliases={},
    )
