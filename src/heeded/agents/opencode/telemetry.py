"""Reading OpenCode's spans for model calls and tool calls. The many others are its inner workings."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Raw, Struct, convert
from msgspec.json import Decoder, encode

from heeded.agents.jsonl import ANY, BAD_RECORD, NULL, Count, decode
from heeded.agents.opencode.rows import ToolState, ending_after
from heeded.agents.opencode.tools import take_call
from heeded.agents.readers import Signal, TelemetryReader
from heeded.agents.reading import Reading
from heeded.evidence.events import Prompt, Track, TurnEnd, Usage


class _Returned(Struct):
    output: Raw = NULL
    metadata: Raw = NULL


_RETURNED = Decoder(_Returned)
_MODEL_CALL, _TOOL_CALL = "ai.streamText.doStream", "ai.toolCall"


def read(signals: Sequence[Signal], reading: Reading) -> None:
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
            _tool_call(reading, track, span, errors.get(span.span))
        else:
            _model_call(reading, reading.track_at(span.end, session), span)


def _begin_turn(track: Track, span: Signal) -> None:
    """The prompt's span names no session, but each prompt has a trace of its own."""
    key = f"trace:{span.trace}"
    prompt = next((event for event in reversed(track.events) if isinstance(event, Prompt) and event.key == key), None)
    if prompt is None:
        track.events.append(Prompt(span.line, span.time, key))
    elif span.time and span.time < (prompt.time or 0):
        prompt.time = span.time


def _tool_call(reading: Reading, track: Track, span: Signal, error: object) -> None:
    given = span.attributes
    state = ToolState("error" if span.failed else "completed", error=Raw(encode(error)))
    state.input = decode(ANY, given.get("ai.toolCall.args") or "null")
    try:
        returned = decode(_RETURNED, given.get("ai.toolCall.result") or "{}")
    except BAD_RECORD:
        returned = _Returned()  # Exporters may cut a long value short.
    state.output, state.metadata = returned.output, returned.metadata
    call = str(given.get("ai.toolCall.id") or span.span)
    take_call(reading, track, span.line, span.time, call, str(given.get("ai.toolCall.name")), state)
    track.events.append(TurnEnd(span.line, span.time, "open", 1))


def _model_call(reading: Reading, track: Track, span: Signal) -> None:
    given = span.attributes
    if parent := given.get("ai.request.headers.x-parent-session-id"):
        reading.alias(track.session, str(parent), track.session)
    whole = _count(given, "ai.usage.inputTokens", "gen_ai.usage.input_tokens")
    read = _count(given, "ai.usage.inputTokenDetails.cacheReadTokens", "ai.usage.cachedInputTokens")
    written = _count(given, "ai.usage.inputTokenDetails.cacheWriteTokens")
    output = _count(given, "ai.usage.outputTokens", "gen_ai.usage.output_tokens")
    if whole or output:
        model = str(given.get("ai.model.id") or "") or None
        fresh = max(0, whole - read - written)
        track.events.append(Usage(span.line, span.end, span.span, fresh, read, written, output, model))
    # Requests for a title or a summary offer no tools. A failed request may be retried, so it ends nothing.
    if given.get("ai.prompt.tools"):
        finish = None if span.failed or given.get("ai.response.toolCalls") else given.get("ai.response.finishReason")
        track.events.append(TurnEnd(span.line, span.end, ending_after(finish)))


def _count(given: Mapping[str, Any], *names: str) -> int:
    count: int = convert(next((given[name] for name in names if given.get(name)), 0), Count, strict=False)
    return count


READER = TelemetryReader(claims=lambda resource: resource.get("service.name") == "opencode", read=read)
