"""A session's events in portable form. Exports carry them, so that an import can derive the same runs again."""

import base64
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

import msgspec
from msgspec import Struct

from heeded.agents import list_agent_names
from heeded.agents.jsonl import BAD_RECORD_ERRORS, MAX_LINE_BYTES, iter_lines, seconds
from heeded.agents.other.documents import coerce_mapping, iter_documents, open_decompressed
from heeded.ingest.reading import analyze_sessions
from heeded.model.events import ActorEvents, ListingOffer, digest_listing
from heeded.store import rows
from heeded.store.outcomes import OutcomeResult
from heeded.store.rows import SourceRow, StoredActorEvents
from heeded.store.transfers import EXPORT_SOURCE_PREFIX
from heeded.util.formats import BUNDLE_FORMAT, NewerFormatError, check_format, read_format

EVIDENCE_FIELD = "heeded.evidence"
EVIDENCE_CELL_PREFIX = "ev."
"""The prefix of each CSV cell that holds a part of a packed portable session."""

_IN_JSON = re.compile(rb'(?:\A\W*(?:schema_version"[^{]{0,200}\{\s*")?|\n\{")heeded\.evidence"\s*:')
_IN_A_HEADER = re.compile(rb'^[^\n{]*[,;\t]"?heeded\.evidence\b', re.MULTILINE)
_CELLS = re.compile(rb'(?:[,;\t]"?ev\.[\w=-]++"?)++[,;\t"\r\n]*+')
_CELL = re.compile(rb"ev\.([\w=-]+)")


class PortableOutcome(Struct):
    """A verifier's result, as it is exported. `attempt` is the token's digest."""

    attempt: str
    verifier: str
    result: OutcomeResult
    score: float | None


class PortableSession(Struct, kw_only=True):
    """A session's events and outcomes, as they are exported. `tasks` maps a run's id to its task key."""

    format: Literal[1] = 1
    agent: str
    session: str
    tasks: dict[str, str]
    tracks: list[ActorEvents]
    outcomes: list[PortableOutcome] = []


ExportedRecord = PortableSession | NewerFormatError | None
"""What one record of an export gave. None stands for one that cannot be read."""


def pack_session(portable: PortableSession) -> str:
    """Compress a session into text, for the formats whose fields hold only text."""
    return base64.urlsafe_b64encode(zlib.compress(msgspec.json.encode(portable))).decode()


def unpack_session(text: str | bytes) -> ExportedRecord:
    with suppress(*BAD_RECORD_ERRORS, zlib.error):
        data = zlib.decompressobj().decompress(base64.urlsafe_b64decode(text), MAX_LINE_BYTES)
        return _refuse_newer_format(read_format(data)) or msgspec.json.decode(data, type=PortableSession)
    return None


def has_portable_sessions(head: bytes) -> bool:
    return bool(_IN_JSON.search(head) or _is_table(head))


def _is_table(head: bytes) -> bool:
    return not head.lstrip(b"\xef\xbb\xbf \r\n").startswith((b"{", b"[")) and bool(_IN_A_HEADER.search(head[:4096]))


def iter_portable_sessions(path: str, head: bytes) -> Iterator[ExportedRecord]:
    """Yield the sessions in an export, with None for an unreadable one.

    Only the evidence cells of a table are read, so it does not matter if a spreadsheet changed the rest.
    """
    if _is_table(head):
        with open_decompressed(path) as file:
            cells = (found for line in iter_lines(file) for found in _CELLS.finditer(line) if found.end() == len(line))
            yield from (unpack_session(b"".join(_CELL.findall(found[0]))) for found in cells)
        return
    for _, document in iter_documents(path):
        for record in document if isinstance(document, list) else [document]:
            if not isinstance(record, dict):
                yield None
            elif evidence := record.get(EVIDENCE_FIELD) or coerce_mapping(record.get("extra")).get(EVIDENCE_FIELD):
                yield _convert_session(evidence)


def _convert_session(evidence: Any) -> ExportedRecord:
    with suppress(*BAD_RECORD_ERRORS):
        return _refuse_newer_format(coerce_mapping(evidence).get("format")) or msgspec.convert(
            evidence, PortableSession
        )
    return None


def _refuse_newer_format(found: object) -> NewerFormatError | None:
    """Return the refusal without raising it, so that the file's other sessions are still imported."""
    try:
        check_format("an exported session", found, BUNDLE_FORMAT, "then import it again")
    except NewerFormatError as error:
        return error
    return None


def build_portable_rows(portable: PortableSession) -> list[SourceRow] | None:
    """Convert a portable session to source rows.

    Return None if it cannot be analysed, since storing it would break every scan.
    """
    if portable.agent not in list_agent_names() or not _is_in_range(msgspec.to_builtins(portable.tracks)):
        return None
    try:
        sources = [_build_portable_row(portable, number, track) for number, track in enumerate(portable.tracks, 1)]
        listings = {name: entries for source in sources for name, entries in source.listings.items()}
        stored = [
            StoredActorEvents(s.path, track.actor, None, track.record) for s in sources for track in s.tracks or ()
        ]
        analyze_sessions(listings, [(portable.agent, portable.session, stored)])
    except Exception:
        return None
    return sources


def _is_in_range(value: Any) -> bool:
    """Return whether all integers are small enough to add up in SQLite, and all other numbers are valid times."""
    if isinstance(value, dict | list | tuple):
        return all(map(_is_in_range, value.values() if isinstance(value, dict) else value))
    if isinstance(value, float):
        return value == 0 or seconds(value) == value
    return not isinstance(value, int) or abs(value) < 2**53


def _build_portable_row(portable: PortableSession, number: int, track: ActorEvents) -> SourceRow:
    """Build the row for one actor.

    Its path is the same in every export of the session, and its fingerprint grows with the session.
    """
    track.session, track.host = portable.session, track.host or "unknown"
    for event in track.events:
        if isinstance(event, ListingOffer):
            event.digest = digest_listing(event.entries, event.kind)
    listings: dict[str, bytes] = {}
    size = sum(len(each.events) for each in portable.tracks)
    return SourceRow(
        agent=portable.agent,
        path=f"{EXPORT_SOURCE_PREFIX}{portable.agent}/{portable.session}/{number:03}",
        fingerprint=f"0:{size:012}",
        lines=max((event.line for event in track.events), default=0),
        unknown_records=None,
        unreadable_lines=0,
        first_unreadable_line=None,
        error=None,
        channel=track.channel,
        origin="imported",
        tracks=[rows.encode_actor_events(track, listings, "imported")],
        listings=listings,
        texts={},
        aliases={},
    )
