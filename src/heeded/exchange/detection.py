"""Telling what a file is from its content, and reading it into sources."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from heeded.agents import OTHER, agent_named, all_agents
from heeded.agents.jsonl import HEAD_BYTES, lines_of
from heeded.agents.other import trace
from heeded.agents.other.documents import open_unpacked
from heeded.agents.readers import Payload, Signal
from heeded.agents.reading import Reading
from heeded.chain.attribution import Attribution
from heeded.chain.skill_folders import Disk
from heeded.collect.discovery import Found
from heeded.collect.reading import by_agent, read_file, read_payload, read_signals, source_row
from heeded.evidence.formats import NewerFormatError
from heeded.evidence.vocabulary import Channel
from heeded.exchange import otlp_files, portable_sessions
from heeded.exchange.portable_sessions import Carried
from heeded.store.rows import SourceRow

_FILE_CHANNELS: tuple[Channel, ...] = ("transcript", "stream", "trace")
_A_PAYLOAD = re.compile(rb'\A[^\n]*?"(?:hook_event_name|hookEventName)"\s*:|\A\W*hook"\s*:')
_FIRST_LINES = 20
_UNRECOGNISED = "not a format that heeded reads"


class Unusable(Exception):
    """Says why a file gave nothing."""


class Contents(NamedTuple):
    """A file that heeded exported holds `portables`. One that cannot be read is None."""

    rows: Sequence[SourceRow] = ()
    portables: Iterable[Carried] = ()


def contents_of(disk: Disk, file: Found, agent: str | None) -> Contents:
    """`file` names no agent yet. The user's `agent` settles only what the content leaves open."""
    with open_unpacked(file.path) as opened:
        head = opened.read(HEAD_BYTES)
    if not head.strip():
        raise Unusable("empty")
    if otlp_files.is_json(head):
        return _telemetry(disk, file, agent, otlp_files.json_requests(file.path))
    if otlp_files.may_be_protobuf(head):
        return _telemetry(disk, file, agent, otlp_files.protobuf_requests(file.path))
    if portable_sessions.holds_any(head):
        return Contents(portables=portable_sessions.sessions_in(file.path, head))
    readers = _file_readers(file.path, head, agent) or _file_readers(file.path, _short_lines(file.path, head), agent)
    if agent and (not readers or _A_PAYLOAD.match(head)) and (row := _payloads(disk, file._replace(agent=agent))):
        return Contents([row])
    rows = []
    for name, channel in readers:
        owner = (trace.named_agent(file.path, head) or agent or name) if channel == "trace" else name
        rows.append(read_file(disk, file._replace(agent=owner), channel, "imported"))
        if rows[-1].tracks:
            return Contents(rows[-1:])
    if not agent and (_A_PAYLOAD.match(head) or (not rows and head.startswith(b'{"sessionId"'))):
        raise Unusable("hook payloads do not name their agent; add --agent NAME")
    if rows and rows[0].unreadable_lines:
        raise Unusable(f"damaged from line {rows[0].first_unreadable_line}")
    raise Unusable((rows[0].error or "holds no messages") if rows else _UNRECOGNISED)


def _short_lines(path: str, head: bytes) -> bytes:
    """A head without the records that are too long for one, where such a record is what ended it."""
    if len(head) < HEAD_BYTES:
        return b""
    with open_unpacked(path) as opened:
        return b"".join(line for line in islice(lines_of(opened), _FIRST_LINES) if len(line) < HEAD_BYTES)[:HEAD_BYTES]


def _file_readers(path: str, head: bytes, preferred: str | None) -> list[tuple[str, Channel]]:
    """A trace may quote an agent's own records, so it goes first. Of two agents with one dialect, the later is the
    one that copied it, and the one that looks for its own marks."""
    agents = all_agents()[::-1]
    agents.sort(key=lambda agent: (agent.name != OTHER, agent.name != preferred))
    return [
        (agent.name, channel)
        for agent in agents
        for channel in _FILE_CHANNELS
        if (reader := agent.file_reader(channel)) and reader.recognises(path, head)
    ]


def _payloads(disk: Disk, file: Found) -> SourceRow | None:
    agent, reading = agent_named(file.agent), Reading(Attribution(disk))
    with open_unpacked(file.path) as opened:
        for reading.lines, line in enumerate(lines_of(opened), 1):
            if line.strip():
                read_payload(agent, Payload(reading.lines, line.removeprefix(b"\xef\xbb\xbf")), reading)
            if reading.unreadable_lines > 100 and not reading.tracks:
                return None
    return source_row(file, "hooks", "imported", reading) if reading.tracks or reading.aliases else None


def _telemetry(
    disk: Disk, file: Found, agent: str | None, requests: Iterable[tuple[int, list[Signal] | None]]
) -> Contents:
    """A locator's line counts the file's log records and spans."""
    readings: dict[str, Reading] = {}
    damaged, records = [], 0
    carried: list[Carried] = []
    covered: set[str] = set()
    for line, signals in requests:
        if signals is None:
            damaged.append(line)
            continue
        for signal in signals:
            records += signal.kind != "event"
            signal.line = records
            if isinstance(packed := signal.attributes.get(portable_sessions.FIELD), str):
                carried.append(portable := portable_sessions.unpacked(packed))
                if isinstance(portable, NewerFormatError):
                    return Contents(portables=[portable])  # Its spans would otherwise pass for another product's.
                covered.update([portable.session] if portable else ())
        rest = (s for s in signals if not covered or s.attributes.get("gen_ai.conversation.id") not in covered)
        for name, claimed in by_agent(rest, agent or OTHER).items():
            if name not in readings:
                readings[name] = Reading(Attribution(disk))
            read_signals(agent_named(name), claimed, readings[name])
            readings[name].lines = records
    if not readings:
        if carried:
            return Contents(portables=[*carried, *(None for _ in damaged)])
        raise Unusable("damaged OTLP" if damaged else "OTLP with no log records or spans")
    for line in damaged:
        next(iter(readings.values())).unreadable(line)
    rows = [source_row(file._replace(agent=name), "otlp", "imported", reading) for name, reading in readings.items()]
    return Contents(rows, carried)
