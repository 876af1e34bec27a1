"""Read OpenCode's OTLP spans for model calls and tool calls, and find where it is configured to send them.

Its many other spans describe its internals, so they are ignored.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Raw, Struct, convert
from msgspec.json import Decoder, encode

from heeded.agents.environment import UserEnvironment
from heeded.agents.jsonl import ANY_DECODER, BAD_RECORD_ERRORS, NULL, BoundedCount, decode
from heeded.agents.opencode import get_config_folder
from heeded.agents.opencode.parsing import OpenCodeToolState, classify_finish_reason, record_tool_call
from heeded.agents.otlp import ENDPOINT_VARIABLE, TelemetryDestination, TelemetryDestinationFinder
from heeded.agents.readers import TelemetryReader, TelemetrySignal
from heeded.agents.reading import SourceReading
from heeded.agents.settings_files import LayeredSettings
from heeded.model.events import ActorEvents, Prompt, TurnEnd, Usage


class _OpenCodeToolResult(Struct):
    output: Raw = NULL
    metadata: Raw = NULL


_RESULT_DECODER = Decoder(_OpenCodeToolResult)
_MODEL_CALL, _TOOL_CALL = "ai.streamText.doStream", "ai.toolCall"


def read_signals(signals: Sequence[TelemetrySignal], reading: SourceReading) -> None:
    errors = {s.parent: s.attributes.get("exception.message") for s in signals if s.name == "exception"}
    spans = [signal for signal in signals if signal.kind == "span" and signal.name in (_MODEL_CALL, _TOOL_CALL)]
    for span in sorted(spans, key=lambda span: span.time or 0):
        session = span.attributes.get("session.id") or span.attributes.get("ai.telemetry.metadata.sessionId")
        if not isinstance(session, str):
            continue
        track = reading.track_at(span.time, session)
        track.has_messages, track.agent_version = True, str(span.resource.get("service.version") or "") or None
        _begin_turn(track, span)
        if span.name == _TOOL_CALL:
            _read_tool_span(reading, track, span, errors.get(span.span))
        else:
            _read_model_span(reading, reading.track_at(span.end, session), span)


def _begin_turn(track: ActorEvents, span: TelemetrySignal) -> None:
    """Begin a turn for the span's trace unless one exists.

    The prompt's own span names no session, but each prompt has its own trace.
    """
    key = f"trace:{span.trace}"
    prompt = next((event for event in reversed(track.events) if isinstance(event, Prompt) and event.key == key), None)
    if prompt is None:
        track.events.append(Prompt(span.line, span.time, key))
    elif span.time and span.time < (prompt.time or 0):
        prompt.time = span.time


def _read_tool_span(reading: SourceReading, track: ActorEvents, span: TelemetrySignal, error: object) -> None:
    attributes = span.attributes
    state = OpenCodeToolState("error" if span.failed else "completed", error=Raw(encode(error)))
    state.input = decode(ANY_DECODER, attributes.get("ai.toolCall.args") or "null")
    try:
        returned = decode(_RESULT_DECODER, attributes.get("ai.toolCall.result") or "{}")
    except BAD_RECORD_ERRORS:
        returned = _OpenCodeToolResult()  # Exporters may cut a long value short.
    state.output, state.metadata = returned.output, returned.metadata
    call = str(attributes.get("ai.toolCall.id") or span.span)
    record_tool_call(reading, track, span.line, span.time, call, str(attributes.get("ai.toolCall.name")), state)
    track.events.append(TurnEnd(span.line, span.time, "open", 1))


def _read_model_span(reading: SourceReading, track: ActorEvents, span: TelemetrySignal) -> None:
    attributes = span.attributes
    parent = attributes.get("ai.request.headers.x-parent-session-id")
    if parent:
        reading.add_alias(track.session, str(parent), track.session)
    whole = _get_first_count(attributes, "ai.usage.inputTokens", "gen_ai.usage.input_tokens")
    read = _get_first_count(attributes, "ai.usage.inputTokenDetails.cacheReadTokens", "ai.usage.cachedInputTokens")
    written = _get_first_count(attributes, "ai.usage.inputTokenDetails.cacheWriteTokens")
    output = _get_first_count(attributes, "ai.usage.outputTokens", "gen_ai.usage.output_tokens")
    if whole or output:
        model = str(attributes.get("ai.model.id") or "") or None
        fresh = max(0, whole - read - written)
        track.events.append(Usage(span.line, span.end, span.span, fresh, read, written, output, model))
    # Requests for a title or a summary offer no tools. A failed request may be retried, so it ends nothing.
    if attributes.get("ai.prompt.tools"):
        finish = (
            None
            if span.failed or attributes.get("ai.response.toolCalls")
            else attributes.get("ai.response.finishReason")
        )
        track.events.append(TurnEnd(span.line, span.end, classify_finish_reason(finish)))


def _get_first_count(attributes: Mapping[str, Any], *names: str) -> int:
    count: int = convert(
        next((attributes[name] for name in names if attributes.get(name)), 0), BoundedCount, strict=False
    )
    return count


READER = TelemetryReader(claims=lambda resource: resource.get("service.name") == "opencode", read=read_signals)


def _find_destination(environment: UserEnvironment) -> TelemetryDestination | None:
    """Find the telemetry destination. One variable sets it, and a separate setting turns on the spans of tool calls."""
    url = environment.variables.get(ENDPOINT_VARIABLE)
    if not url:
        return None
    folders = [*environment.list_repository_folders(), get_config_folder(environment)]
    files = [folder / name for folder in folders for name in ("opencode.jsonc", "opencode.json")]
    is_on = LayeredSettings(*files).get("experimental", "openTelemetry") is True
    return TelemetryDestination(
        url, None, None if is_on else '"experimental": {"openTelemetry": true} in opencode.json'
    )


EXPORTER: TelemetryDestinationFinder = _find_destination
