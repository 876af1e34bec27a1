"""OTLP requests in a file: JSON, JSON Lines, protobuf, or the Collector's length-prefixed protobuf."""

import re
from collections.abc import Iterator
from contextlib import suppress

from heeded.agents.jsonl import BAD_RECORD, lines_of
from heeded.agents.other.documents import open_unpacked, read_whole
from heeded.agents.otlp import signals_of_json, signals_of_protobuf
from heeded.agents.readers import Signal

_JSON = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"resource(?:Logs|Spans|Metrics)"', re.MULTILINE)
_LENGTH_BYTES = 4


def is_json(head: bytes) -> bool:
    return any(_JSON.match(part) for part in (head, *head.split(b"\n", 3)[1:3]))


def may_be_protobuf(head: bytes) -> bool:
    """A request begins with the tag of its first field, and within that, of a resource or a scope."""
    return any(re.match(rb"\n[\x80-\xff]{0,4}[\x00-\x7f][\n\x12]", head[at:]) for at in (0, _LENGTH_BYTES))


def json_requests(path: str) -> Iterator[tuple[int, list[Signal] | None]]:
    """Each with its line. A request that cannot be read is None."""
    with open_unpacked(path) as file:
        has_lines = any(line.rstrip().endswith(b"}") and _JSON.match(line) for line in lines_of(file))
    if not has_lines:
        yield 1, _from_json(read_whole(path))
        return
    with open_unpacked(path) as file:
        for number, line in enumerate(lines_of(file), 1):
            if line.strip():
                yield number, _from_json(line)


def _from_json(data: bytes) -> list[Signal] | None:
    try:
        return signals_of_json(data)
    except BAD_RECORD:
        return None


def protobuf_requests(path: str) -> Iterator[tuple[int, list[Signal] | None]]:
    data = read_whole(path)
    if (signals := _from_protobuf(data)) is not None:
        yield 1, signals
        return
    start = number = 0
    while start < len(data):
        end = start + _LENGTH_BYTES + int.from_bytes(data[start : start + _LENGTH_BYTES])
        number += 1
        yield number, (signals := _from_protobuf(data[start + _LENGTH_BYTES : end]))
        if signals is None:
            return
        start = end


def _from_protobuf(data: bytes) -> list[Signal] | None:
    """The wire format does not name its message, so each kind is tried for the fields that it must have."""
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

    with suppress(*BAD_RECORD):
        spans = signals_of_protobuf(data, "traces")
        if any(len(span.trace) == 32 and len(span.span) == 16 and span.time for span in spans):
            return spans
    with suppress(*BAD_RECORD):
        logs = signals_of_protobuf(data, "logs")
        if any(log.time or log.attributes for log in logs):
            return logs
    with suppress(DecodeError):
        groups = ExportMetricsServiceRequest.FromString(data).resource_metrics
        if any(metric.name for group in groups for scope in group.scope_metrics for metric in scope.metrics):
            return []
    return None
