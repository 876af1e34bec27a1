"""The two encodings of OTLP give the same signals, and whatever is accepted can be read."""

import json

from google.protobuf.json_format import ParseDict
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from heeded.agents.otlp import count_records, decode_json_signals, decode_protobuf_signals

SEEDED = settings(max_examples=60, derandomize=True, deadline=None, database=None)
LEAVES = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(-1e9, 1e9) | st.text(max_size=4)
VALUES = st.recursive(LEAVES, lambda v: st.lists(v, max_size=3) | st.dictionaries(st.text(max_size=2), v, max_size=3))


def encoded(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": [{"key": key, "value": encoded(item)} for key, item in value.items()]}}
    if isinstance(value, list):
        return {"arrayValue": {"values": [encoded(item) for item in value]}}
    if type(value) is int:
        return {"intValue": str(value)}
    return {} if value is None else {{bool: "boolValue", float: "doubleValue", str: "stringValue"}[type(value)]: value}


def traces(value, **span):
    span = {"attributes": [{"key": "k", "value": value}]} | span
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


def read(request):
    [signal] = decode_json_signals(json.dumps(request).encode())
    return signal


@SEEDED
@given(VALUES)
def test_a_value_is_the_same_in_both_encodings(value):
    request = traces(encoded(value), startTimeUnixNano="1772452800000000000", status={"code": 2})
    [binary] = decode_protobuf_signals(ParseDict(request, ExportTraceServiceRequest()).SerializeToString(), "traces")
    assert binary == read(request)
    assert (binary.attributes, binary.time, binary.failed) == ({"k": value}, 1772452800, True)


@SEEDED
@given(st.sampled_from(["intValue", "doubleValue", "arrayValue", "kvlistValue", "stringValue"]), VALUES, VALUES)
def test_a_request_is_either_refused_or_readable(field, value, time):
    request = traces({field: value}, endTimeUnixNano=time)
    try:
        counted = count_records(json.dumps(request).encode(), "traces", protobuf=False)
    except ValueError:
        return
    assert (counted, read(request).kind) == (1, "span")


def test_ids_are_hex_in_any_case_and_unknown_fields_are_ignored():
    signal = read(traces({"later": 1, "intValue": 7}, traceId="AB" * 16, spanId="Cd" * 8, parentSpanId=None, later=[]))
    assert (signal.trace, signal.span, signal.parent, signal.attributes) == ("ab" * 16, "cd" * 8, "", {"k": 7})


def test_a_number_that_is_none_and_a_deep_value_are_unknown():
    for number in ("many", "9" * 30, "9" * 5000):
        signal = read(traces({"intValue": number}, startTimeUnixNano=number))
        assert (signal.attributes, signal.time) == ({"k": None}, None)
    deep = "leaf"
    for _ in range(40):
        deep = [deep]
    assert "leaf" not in str(read(traces(encoded(deep))).attributes)
