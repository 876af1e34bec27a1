"""Handle live feeds: write OTLP requests to the spool, and move spooled requests and hook payloads into the store.

A request is on disk before it is acknowledged, so that it survives a later crash.
"""

import gzip
import io
import os
import secrets
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from heeded.agents import get_agent, list_agent_names
from heeded.agents.jsonl import BAD_RECORD_ERRORS
from heeded.agents.otlp import OtlpRequestKind, count_records, decode_json_signals, decode_protobuf_signals
from heeded.agents.readers import HookPayload
from heeded.agents.reading import SourceReading
from heeded.ingest import spool
from heeded.ingest.discovery import DiscoveredSource
from heeded.ingest.reading import build_source_row, group_signals_by_agent, read_payload, read_signals
from heeded.ingest.spool import SpooledFile
from heeded.model.vocabulary import SourceChannel
from heeded.run_analysis.attribution import CallAttributor
from heeded.run_analysis.skill_folders import DiskContext
from heeded.store import sources
from heeded.store.database import HistoryStore
from heeded.store.transfers import (
    format_feed_name,
    load_drained_files,
    load_feed_events,
    restore_feed_counts,
    save_drained_files,
)
from heeded.util.atomic_writes import replace_atomically, sync_to_disk

MAX_BODY_BYTES = 20 * 2**20
MAX_RECORDS = 100_000
MAX_SPOOL_BYTES = 256 * 2**20
MAX_SPOOL_FILES = 5_000


class MalformedOtlpError(Exception):
    pass


class OtlpTooLargeError(Exception):
    pass


class SpoolFullError(Exception):
    """The spool is full or cannot be written. The sender should try again later."""


def check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise OtlpTooLargeError(
            f"A body may hold {MAX_BODY_BYTES // 2**20} MiB, packed or unpacked. Send smaller batches."
        )


def decompress_body(body: bytes) -> bytes:
    try:
        unpacked = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise MalformedOtlpError("The body is not a whole gzip stream. Check the Content-Encoding header.") from error
    check_size(len(unpacked))
    return unpacked


def spool_request(data: Path, kind: OtlpRequestKind, body: bytes, *, protobuf: bool) -> None:
    """Validate an OTLP request and write it to the spool. Return only once it is safely on disk.

    A sender that misses the acknowledgement repeats the request. That adds no run, but its records are counted twice.
    """
    try:
        records = count_records(body, kind, protobuf=protobuf) if body else 0
    except ValueError as error:
        raise MalformedOtlpError(f"The body is {error}. Check the path and the Content-Type header.") from error
    if records > MAX_RECORDS:
        raise OtlpTooLargeError(f"A request may hold {MAX_RECORDS:,} records. Send smaller batches.")
    if not records:
        return
    name = f"{time.time_ns()}-{secrets.token_hex(4)}.{kind}.{'pb' if protobuf else 'json'}"
    try:
        folder = _ensure_folder(spool.get_otlp_folder(data))
        _check_room(folder, len(body))
        replace_atomically(folder / name, body, durable=True)
    except OSError as error:
        raise SpoolFullError(f"heeded cannot write its spool: {error.strerror}. Check its disk, then retry.") from error


def clear_drafts(data: Path) -> None:
    """Delete the partial requests that a killed server may have left. It never acknowledged them."""
    for draft in spool.get_otlp_folder(data).glob(".*"):
        draft.unlink(missing_ok=True)


def _ensure_folder(folder: Path) -> Path:
    if not folder.is_dir():
        _ensure_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync_to_disk(folder.parent)
    return folder


def _check_room(folder: Path, size: int) -> None:
    entries = list(os.scandir(folder))
    for entry in entries:
        with suppress(FileNotFoundError):  # A scan has just taken it.
            size += entry.stat().st_size
    if size > MAX_SPOOL_BYTES or len(entries) >= MAX_SPOOL_FILES:
        raise SpoolFullError("The spool is full. Retry shortly; if this lasts, see why with: heeded scan")


_BATCH_BYTES = 16 * 2**20


def drain_spool(store: HistoryStore, disk: DiskContext) -> int:
    """Store the spooled files, delete them, and return how many there were. The caller holds the scan lock.

    The files' names are saved in the same transaction as their content, so a crash never stores one twice.
    """
    stored = load_drained_files(store)
    found = spool.list_waiting_files(store.folder)
    _delete_files(file for file in found if _identify_file(file) in stored)
    waiting = [file for file in found if _identify_file(file) not in stored]
    for batch in _iter_batches(waiting):
        delivery = _SpoolBatch(store, disk)
        for file in batch:
            delivery.add_file(file)
        with store.write_transaction():
            delivery.save()
            save_drained_files(store, map(_identify_file, batch))
        _delete_files(batch)
    if waiting or stored:
        with store.write_transaction():
            save_drained_files(store, ())
    for folder in {os.path.dirname(file.path) for file in found}:
        spool.recount_used_units(Path(folder))
    return len(waiting)


def _identify_file(file: SpooledFile) -> str:
    """Identify a spooled file by time and name.

    The name alone is not unique, since it comes from a process id, which is reused.
    """
    return f"{file.time} {os.path.basename(file.path)}"


def _delete_files(files: Iterable[SpooledFile]) -> None:
    for file in files:
        Path(file.path).unlink(missing_ok=True)


def _iter_batches(waiting: list[SpooledFile]) -> Iterator[list[SpooledFile]]:
    start = size = 0
    for end, file in enumerate(waiting, 1):
        size += file.size
        if size >= _BATCH_BYTES or end == len(waiting):
            yield waiting[start:end]
            start, size = end, 0


class _SpoolBatch:
    """Reads a batch of spooled files into the feeds of their agents."""

    def __init__(self, store: HistoryStore, disk: DiskContext) -> None:
        self._store, self._disk = store, disk
        self._readings: dict[tuple[str, SourceChannel], SourceReading] = {}

    def add_file(self, file: SpooledFile) -> None:
        if spool.is_otlp(file.path):
            self._read_otlp_request(Path(file.path))
        elif file.is_incomplete:
            spool.count_as_lost(file)
        elif not file.is_overflow and (dropped := spool.read_spooled_payload(file.path)).agent in list_agent_names():
            reading = self._get_reading(dropped.agent, "hooks")
            reading.lines += 1
            payload = HookPayload(reading.lines, dropped.body, file.time, dropped.event)
            read_payload(get_agent(dropped.agent), payload, reading, dropped.attempt)

    def _read_otlp_request(self, file: Path) -> None:
        data = file.read_bytes()
        try:
            if file.suffix == ".pb":
                signals = decode_protobuf_signals(data, "logs" if ".logs" in file.suffixes else "traces")
            else:
                signals = decode_json_signals(data)
        except BAD_RECORD_ERRORS:
            return  # The receiver checks a request before it keeps it, so only damage on disk ends here.
        for agent, claimed in group_signals_by_agent(signals).items():
            reading = self._get_reading(agent, "otlp")
            for signal in claimed:
                reading.lines += signal.kind != "event"
                signal.line = reading.lines
            read_signals(get_agent(agent), claimed, reading)

    def _get_reading(self, agent: str, channel: SourceChannel) -> SourceReading:
        if (agent, channel) not in self._readings:
            reading = SourceReading(CallAttributor(self._disk), partial(load_feed_events, self._store, agent, channel))
            restore_feed_counts(self._store, agent, channel, reading)
            self._readings[agent, channel] = reading
        return self._readings[agent, channel]

    def save(self) -> None:
        for (agent, channel), reading in self._readings.items():
            feed = DiscoveredSource(agent, format_feed_name(agent, channel), "", 0)
            sources.save_source(self._store, build_source_row(feed, channel, "feed", reading))
