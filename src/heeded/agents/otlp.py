"""OTLP telemetry: decode export requests into flat signals, read a signal's attributes, and describe where an agent
sends them.

Only decoding can fail, so a request that `count_records` accepts can always be read. The JSON structs below use the
field names of the protobuf classes, so that one traversal serves both encodings.

An agent's `telemetry.py` defines a `TelemetryDestinationFinder` as `EXPORTER`.
"""

from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct
from msgspec.json import Decoder

from heeded.agents.environment import UserEnvironment
from heeded.agents.jsonl import BAD_RECORD_ERRORS, decode, seconds
from heeded.agents.readers import TelemetrySignal

OtlpRequestKind = Literal["logs", "traces"]
_OtlpNumber = int | float | str | None
_OtlpValueReader = Callable[[Any, int], Any]

_MAX_VALUE_DEPTH = 32
_ERROR_STATUS_CODES = (2, "STATUS_CODE_ERROR")


class _OtlpStruct(Struct, rename="camel", gc=False):
    """Base class for OTLP's JSON objects. Unknown fields are ignored, and null means that a field is absent."""


class _OtlpArrayValue(_OtlpStruct):
    values: "list[_OtlpAnyValue | None] | None" = None


class _OtlpKeyValueList(_OtlpStruct):
    values: "list[_OtlpKeyValue] | None" = None


class _OtlpAnyValue(_OtlpStruct):
    string_value: str | None = None
    int_value: _OtlpNumber = None
    double_value: _OtlpNumber = None
    bool_value: bool | None = None
    bytes_value: str | None = None
    array_value: _OtlpArrayValue | None = None
    kvlist_value: _OtlpKeyValueList | None = None


class _OtlpKeyValue(_OtlpStruct):
    key: str | None = None
    value: _OtlpAnyValue | None = None


class _OtlpAttributeHolder(_OtlpStruct):
    attributes: list[_OtlpKeyValue] | None = None


class _OtlpLogRecord(_OtlpAttributeHolder):
    event_name: str | None = None
    time_unix_nano: _OtlpNumber = None
    observed_time_unix_nano: _OtlpNumber = None
    trace_id: str | None = None
    span_id: str | None = None


class _OtlpSpanEvent(_OtlpAttributeHolder):
    name: str | None = None
    time_unix_nano: _OtlpNumber = None


class _OtlpSpanStatus(_OtlpStruct):
    code: int | str | None = None


class _OtlpSpanRecord(_OtlpAttributeHolder):
    name: str | None = None
    start_time_unix_nano: _OtlpNumber = None
    end_time_unix_nano: _OtlpNumber = None
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    status: _OtlpSpanStatus | None = None
    events: list[_OtlpSpanEvent] | None = None


class _OtlpScopeGroup(_OtlpStruct):
    log_records: list[_OtlpLogRecord] | None = None
    spans: list[_OtlpSpanRecord] | None = None


class _OtlpResourceGroup(_OtlpStruct):
    resource: _OtlpAttributeHolder | None = None
    scope_logs: list[_OtlpScopeGroup] | None = None
    scope_spans: list[_OtlpScopeGroup] | None = None


class _OtlpExportRequest(_OtlpStruct):
    resource_logs: list[_OtlpResourceGroup] | None = None
    resource_spans: list[_OtlpResourceGroup] | None = None


_REQUEST_DECODER = Decoder(_OtlpExportRequest)
_LOG_FIELD_PATH = ("resource_logs", "scope_logs", "log_records")
_SPAN_FIELD_PATH = ("resource_spans", "scope_spans", "spans")


def decode_json_signals(data: bytes, first_line: int = 1) -> list[TelemetrySignal]:
    """Decode an OTLP request in JSON into signals. Raises `ValueError` if it is not OTLP."""
    return list(_iter_signals(_decode_json_request(data), _read_json_value, count(first_line)))


def decode_protobuf_signals(data: bytes, kind: OtlpRequestKind, first_line: int = 1) -> list[TelemetrySignal]:
    """Decode an OTLP request in protobuf into signals. Raises `ValueError` if it is not OTLP."""
    return list(_iter_signals(_decode_protobuf_request(data, kind), _read_protobuf_value, count(first_line)))


def count_records(data: bytes, kind: OtlpRequestKind, *, protobuf: bool) -> int:
    """Count the log records and spans in a request. Raises `ValueError` if it is not OTLP."""
    request = _decode_protobuf_request(data, kind) if protobuf else _decode_json_request(data)
    return sum(
        len(records)
        for levels in (_LOG_FIELD_PATH, _SPAN_FIELD_PATH)
        for _, scopes in _iter_resource_groups(request, *levels)
        for records in scopes
    )


def _decode_json_request(data: bytes) -> _OtlpExportRequest:
    try:
        return decode(_REQUEST_DECODER, data)
    except BAD_RECORD_ERRORS as error:
        raise ValueError(f"not an OTLP request in JSON ({error})") from error


def _decode_protobuf_request(data: bytes, kind: OtlpRequestKind) -> Any:
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    try:
        return (ExportLogsServiceRequest if kind == "logs" else ExportTraceServiceRequest).FromString(data)
    except DecodeError as error:
        raise ValueError(f"not an OTLP request for {kind} in protobuf") from error


def _iter_resource_groups(request: Any, outer: str, middle: str, inner: str) -> Iterator[tuple[Any, list[Any]]]:
    for group in getattr(request, outer, None) or ():
        yield group.resource, [getattr(scope, inner) or () for scope in getattr(group, middle) or ()]


def _iter_records(
    request: Any, levels: tuple[str, str, str], read: _OtlpValueReader
) -> Iterator[tuple[dict[str, Any], Any]]:
    for described, scopes in _iter_resource_groups(request, *levels):
        resource = _read_attributes(described and described.attributes, read)
        for records in scopes:
            for record in records:
                yield resource, record


def _iter_signals(request: Any, read: _OtlpValueReader, lines: Iterator[int]) -> Iterator[TelemetrySignal]:
    for resource, record in _iter_records(request, _LOG_FIELD_PATH, read):
        attributes = _read_attributes(record.attributes, read)
        yield TelemetrySignal(
            line=next(lines),
            kind="log",
            name=str(attributes.get("event.name") or record.event_name or ""),
            time=_nanoseconds_to_seconds(record.time_unix_nano)
            or _nanoseconds_to_seconds(record.observed_time_unix_nano),
            attributes=attributes,
            resource=resource,
            trace=_format_id(record.trace_id),
            parent=_format_id(record.span_id),
        )
    for resource, record in _iter_records(request, _SPAN_FIELD_PATH, read):
        span = TelemetrySignal(
            line=next(lines),
            kind="span",
            name=record.name or "",
            time=_nanoseconds_to_seconds(record.start_time_unix_nano),
            end=_nanoseconds_to_seconds(record.end_time_unix_nano),
            attributes=_read_attributes(record.attributes, read),
            resource=resource,
            trace=_format_id(record.trace_id),
            span=_format_id(record.span_id),
            parent=_format_id(record.parent_span_id),
            failed=record.status is not None and record.status.code in _ERROR_STATUS_CODES,
        )
        yield span
        for event in record.events or ():
            yield TelemetrySignal(
                line=span.line,
                kind="event",
                name=event.name or "",
                time=_nanoseconds_to_seconds(event.time_unix_nano),
                attributes=_read_attributes(event.attributes, read),
                resource=resource,
                trace=span.trace,
                parent=span.span,
            )


def _read_attributes(pairs: Iterable[Any] | None, read: _OtlpValueReader, depth: int = 0) -> dict[str, Any]:
    return {pair.key or "": read(pair.value, depth) for pair in pairs or ()}


def _read_json_value(value: _OtlpAnyValue | None, depth: int) -> Any:
    if value is None or depth > _MAX_VALUE_DEPTH:
        return None
    if value.string_value is not None:
        return value.string_value
    if value.int_value is not None:
        number = _convert_number(int, value.int_value)
        return number if number is None or -(2**63) <= number < 2**63 else None
    if value.double_value is not None:
        return _convert_number(float, value.double_value)
    if value.array_value:
        return [_read_json_value(item, depth + 1) for item in value.array_value.values or ()]
    if value.kvlist_value:
        return _read_attributes(value.kvlist_value.values, _read_json_value, depth + 1)
    return value.bytes_value if value.bool_value is None else value.bool_value


def _read_protobuf_value(value: Any, depth: int) -> Any:
    kind = value.WhichOneof("value")
    if kind is None or depth > _MAX_VALUE_DEPTH:
        return None
    inner = getattr(value, kind)
    if kind == "array_value":
        return [_read_protobuf_value(item, depth + 1) for item in inner.values]
    if kind == "kvlist_value":
        return _read_attributes(inner.values, _read_protobuf_value, depth + 1)
    return b64encode(inner).decode() if kind == "bytes_value" else inner


def _convert_number(kind: Callable[[Any], Any], number: _OtlpNumber) -> Any:
    """Convert a number with `kind`. An invalid one becomes None instead of failing the request."""
    try:
        return kind(number)
    except (ValueError, OverflowError):
        return None


def _format_id(name: bytes | str | None) -> str:
    return name.hex() if isinstance(name, bytes) else (name or "").lower()


def _nanoseconds_to_seconds(nanoseconds: _OtlpNumber) -> float | None:
    return seconds((_convert_number(float, nanoseconds or 0) or 0) / 1e9)


_MAX_COUNT = 2**48


def get_text(signal: TelemetrySignal, name: str) -> str:
    """Return a signal's attribute as text, or "" if it is absent.

    Exporters write the same attribute as text or as a number.
    """
    value = signal.attributes.get(name)
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def get_count(signal: TelemetrySignal, name: str) -> int:
    """Return a signal's attribute as a count, or 0 if it is absent. Raises `ValueError` if it is not a valid count."""
    number = float(signal.attributes.get(name) or 0)
    if not 0 <= number <= _MAX_COUNT:
        raise ValueError("not a count")
    return int(number)


def get_log_time(signal: TelemetrySignal) -> float | None:
    return seconds(get_text(signal, "event.timestamp")) or signal.time


def get_start_time(signal: TelemetrySignal) -> float | None:
    """Return when the work began. A record is logged when its work ends, so its duration is subtracted."""
    end = get_log_time(signal)
    return end and (seconds(end - get_count(signal, "duration_ms") / 1000) or end)


ENDPOINT_VARIABLE = "OTEL_EXPORTER_OTLP_ENDPOINT"


class TelemetryDestination(Struct, frozen=True):
    """Where an agent is configured to send its telemetry."""

    url: str
    file: Path | None = None
    """The settings file that sets the URL, or None if an environment variable of this shell does."""
    missing_setting: str | None = None
    """A setting that is still needed. Without it heeded receives nothing, or too little."""


TelemetryDestinationFinder = Callable[[UserEnvironment], TelemetryDestination | None]


def is_enabled(value: object) -> bool:
    return str(value).lower() in ("1", "true")
