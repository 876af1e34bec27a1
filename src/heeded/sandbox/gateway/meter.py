"""Inspect a response as it passes through the gateway.

The headers give rate limits and signs of caching. The body gives the model that answered, the token usage, and how the
call ended.

An error is classed by its status, code and headers, never by its message. OpenAI's quota codes and Gemini's usage
fields were checked against the vendors' documentation, and all others against other clients and published traffic.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from msgspec.structs import replace

from heeded.agents.launch import ApiFormatName
from heeded.sandbox.gateway.calls import GatewayCall, GatewayCallEnding, GatewayTokens, RateLimitWindow
from heeded.sandbox.http_server import MAX_MESSAGE_BYTES
from heeded.util.http_values import parse_nonnegative, parse_retry_after

_UNIFIED_LIMIT_HEADER = "anthropic-ratelimit-unified"
_MINUTES = {"h": 60, "d": 1440}
_CACHE_HEADERS = re.compile(r"(?:[\w-]+-)?cache(?:-status|-hit)?")
_HIT = re.compile(r"(?<![\w=-])(?:tcp_)?(?:hit|true|stale)\b(?!=\?0)", re.IGNORECASE)


def parse_usage_windows(headers: Mapping[str, str]) -> tuple[RateLimitWindow, ...]:
    return (*_iter_anthropic_windows(headers), *_iter_codex_windows(headers))


def is_extra_usage(headers: Mapping[str, str]) -> bool:
    """Return whether a successful response was billed beyond a subscription's allowance."""

    def value(name: str) -> str:
        return headers.get(name, "").strip().lower()

    if value(f"{_UNIFIED_LIMIT_HEADER}-overage-in-use") in ("true", "1"):
        return True
    if value(f"{_UNIFIED_LIMIT_HEADER}-status") == "rejected" and value(
        f"{_UNIFIED_LIMIT_HEADER}-overage-status"
    ).startswith("allowed"):
        return True
    # Codex has no header for it. With a window spent, only bought credits can have paid for the answer.
    return value("x-codex-credits-has-credits") in ("true", "1") and any(
        each.spent for each in _iter_codex_windows(headers)
    )


def find_cache_signs(headers: Mapping[str, str]) -> tuple[str, ...]:
    """List the headers which suggest that a response cache answered."""
    hits = [name for name, value in headers.items() if _CACHE_HEADERS.fullmatch(name) and _HIT.search(value)]
    hits += ["age"] if parse_nonnegative(headers.get("age")) else []
    hits += ["x-litellm-cache-key"] if headers.get("x-litellm-cache-key") else []
    return tuple(f"header {name}" for name in hits)


def _iter_anthropic_windows(headers: Mapping[str, str]) -> Iterator[RateLimitWindow]:
    found = (
        re.fullmatch(rf"{_UNIFIED_LIMIT_HEADER}-((\d{{1,3}})([hd])\w*)-(?:utilization|reset|status)", name)
        for name in headers
    )
    for name, count, unit in sorted({match.groups() for match in found if match}):
        used, reset, status = (
            headers.get(f"{_UNIFIED_LIMIT_HEADER}-{name}-{part}") for part in ("utilization", "reset", "status")
        )
        spent = status == "rejected" if status else (parse_nonnegative(used) or 0) >= 1
        yield RateLimitWindow(
            name, parse_nonnegative(used), int(count) * _MINUTES[unit], _parse_reset_time(reset), spent
        )


def _iter_codex_windows(headers: Mapping[str, str]) -> Iterator[RateLimitWindow]:
    for name in ("primary", "secondary"):
        percent, minutes, wait = (
            parse_nonnegative(headers.get(f"x-codex-{name}-{part}"))
            for part in ("used-percent", "window-minutes", "reset-after-seconds")
        )
        if percent is None or minutes == 0:  # A plan without this window reports one of no length.
            continue
        resets = _parse_reset_time(headers.get(f"x-codex-{name}-reset-at"))
        if resets is None and wait is not None:
            with suppress(OverflowError):
                resets = datetime.now(UTC) + timedelta(seconds=wait)
        yield RateLimitWindow(name, percent / 100, int(minutes) if minutes else None, resets, percent >= 100)


def _parse_reset_time(text: str | None) -> datetime | None:
    with suppress(ValueError, OverflowError, OSError):
        seconds = parse_nonnegative(text)
        moment = datetime.fromisoformat(text or "") if seconds is None else datetime.fromtimestamp(seconds, UTC)
        return moment if moment.tzinfo else None
    return None


MAX_RECORDED_CHARS = 500
_QUOTA_CODES = {
    "api_key_spend_limit_exceeded",
    "billing_error",
    "billing_hard_limit_reached",
    "billing_not_active",
    "credit_balance_exhausted",
    "enforced_spend_limit_reached",
    "insufficient_quota",
    "organization_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "project_spend_limit_exceeded",
    "usage_limit_reached",
    "usage_not_included",
    "QUOTA_EXHAUSTED",
}
_RATE_CODES = {"rate_limit_error", "rate_limit_exceeded", "slow_down", "RESOURCE_EXHAUSTED"}


class ResponseMeter:
    """Updates a call's record from its response, chunk by chunk. `call` always holds what is known so far.

    Each event of a stream, or else the whole response, is appended to `events` if that is given.
    """

    def __init__(
        self, call: GatewayCall, status: int, headers: Mapping[str, str], events: list[dict[str, Any]] | None = None
    ) -> None:
        self.call = replace(
            call,
            status=status,
            retry_after=parse_retry_after(headers),
            windows=parse_usage_windows(headers),
            cache_signs=find_cache_signs(headers),
            extra_usage=status < 300 and is_extra_usage(headers),
        )
        self.closed = False
        """The stream's last event has come, so the agent may go on without waiting for more."""
        self._status, self._headers, self._events = status, headers, events
        self._metered = call.kind == "generate"
        kind = headers.get("content-type", "").lower()
        self._streamed = status < 300 and ("event-stream" in kind or bool(call.stream and "json" not in kind))
        self._rest, self._data = bytearray(), bytearray()
        self._after_return = False
        self._whole = not self._metered
        self._error: Any = None

    def feed(self, chunk: bytes) -> None:
        if self.call.kind == "service" or len(self._rest) + len(self._data) > MAX_MESSAGE_BYTES:
            return
        if not self._streamed:
            self._rest += chunk
            return
        split_ending = self._after_return and chunk.startswith(b"\n")
        self._after_return = chunk.endswith(b"\r")
        for piece in chunk[split_ending:].splitlines(keepends=True):
            self._rest += piece
            if piece.endswith((b"\n", b"\r")):
                self._process_line()

    def finish(self, interrupted: GatewayCallEnding | None = None, message: str | None = None) -> GatewayCall:
        """Process any buffered data, and return the call's record with its ending."""
        if self._streamed:
            self._process_line()
            self._process_line()
        else:
            self._process_json(self._rest)
        if self._error or self._status >= 300:
            return self._classify_failure()
        if self._whole and (self._metered or not interrupted):
            return replace(self.call, ending="completed", usage=_drop_false_zeros(self.call.usage))
        if interrupted or self._streamed:
            return replace(self.call, ending=interrupted or "dropped", message=message or "The answer stopped early.")
        return replace(self.call, ending="error", message="The upstream did not answer as a model does.")

    def _process_line(self) -> None:
        line, self._rest = self._rest.rstrip(b"\r\n"), bytearray()
        if line.startswith(b"data:"):
            self._data += line[5:] + b"\n"
        elif not line and self._data:
            data, self._data = self._data, bytearray()
            if data.strip() == b"[DONE]":
                self.closed = True
            else:
                self._process_json(data)

    def _process_json(self, data: bytearray) -> None:
        try:
            value = msgspec.json.decode(data)
        except (msgspec.DecodeError, ValueError, RecursionError):
            return
        for event in value if isinstance(value, list) else [value]:
            if not isinstance(event, dict):
                continue
            if self._events is not None:
                self._events.append(event)
            if event.get("error") or event.get("type") == "error":
                self._error = event.get("error") or event
            if self._metered and self.call.dialect:
                self._read_event(self.call.dialect, event)

    def _read_event(self, api_format: ApiFormatName, event: dict[str, Any]) -> None:
        readers = {
            "anthropic": self._read_anthropic_event,
            "openai-responses": self._read_responses_event,
            "openai-chat": self._read_chat_event,
            "gemini": self._read_gemini_event,
        }
        readers[api_format](event)

    def _read_anthropic_event(self, event: dict[str, Any]) -> None:
        kind = event.get("type")
        message = event.get("message") if kind == "message_start" else event
        stop = _get_nested(event, "delta", "stop_reason") or event.get("stop_reason")
        self._record_fields(
            response_id=_get_nested(message, "id"), model_answered=_get_nested(message, "model"), stop_reason=stop
        )
        usage = _get_nested(message, "usage")
        self._record_usage(
            input=_get_count(usage, "input_tokens"),
            cache_read=_get_count(usage, "cache_read_input_tokens"),
            cache_write=_get_count(usage, "cache_creation_input_tokens"),
            output=None
            if kind == "message_start"
            else _get_count(usage, "output_tokens"),  # At the start it is a stub.
            reasoning=_get_count(usage, "output_tokens_details", "thinking_tokens"),
            cache_write_1h=_get_count(usage, "cache_creation", "ephemeral_1h_input_tokens"),
        )
        self._record_tier(service_tier=_get_nested(usage, "service_tier"), speed=_get_nested(usage, "speed"))
        self._record_searches(_get_count(usage, "server_tool_use", "web_search_requests"))
        self.closed |= kind == "message_stop"
        self._whole |= kind in ("message_stop", "message")

    def _read_responses_event(self, event: dict[str, Any]) -> None:
        response = event.get("response") if self._streamed else event
        status = _get_nested(response, "status")
        self._record_fields(
            response_id=_get_nested(response, "id"),
            model_answered=_get_nested(response, "model"),
            effort_answered=_get_nested(response, "reasoning", "effort"),
        )
        self._record_openai_usage(_get_nested(response, "usage"), "input", "output")
        self._record_tier(service_tier=_get_nested(response, "service_tier"))
        items = _get_nested(response, "output")
        if isinstance(items, list):
            self._record_searches(sum(_get_nested(item, "type") == "web_search_call" for item in items))
        if status == "failed" or event.get("type") == "response.failed":
            self._error, self.closed = _get_nested(response, "error") or {"code": "failed"}, self._streamed
        elif status in ("completed", "incomplete") or event.get("type") == "response.completed":
            self._record_fields(stop_reason=_get_nested(response, "incomplete_details", "reason") or status)
            self._whole, self.closed = True, self._streamed

    def _read_chat_event(self, event: dict[str, Any]) -> None:
        stop = _get_nested(event, "choices", 0, "finish_reason")
        self._record_fields(response_id=event.get("id"), model_answered=event.get("model"), stop_reason=stop)
        self._record_openai_usage(event.get("usage"), "prompt", "completion")
        self._record_tier(service_tier=event.get("service_tier"))
        self._whole |= bool(stop or (not self._streamed and event.get("choices")))
        if stop == "error":
            self._error = self._error or _get_nested(event, "choices", 0, "error") or {"code": stop}

    def _read_gemini_event(self, event: dict[str, Any]) -> None:
        stop = _get_nested(event, "candidates", 0, "finishReason") or _get_nested(
            event, "promptFeedback", "blockReason"
        )
        self._record_fields(
            response_id=event.get("responseId"), model_answered=event.get("modelVersion"), stop_reason=stop
        )
        self._whole |= bool(stop)
        queries = _get_nested(event, "candidates", 0, "groundingMetadata", "webSearchQueries")
        if isinstance(queries, list):
            self._record_searches(len(queries))
        usage = event.get("usageMetadata")
        prompt, cached, tools, answer, thought = (
            _get_count(usage, f"{name}TokenCount")
            for name in ("prompt", "cachedContent", "toolUsePrompt", "candidates", "thoughts")
        )
        self._record_usage(input=_subtract_counts(prompt, cached, -(tools or 0)), cache_read=cached)
        if self._whole and (answer, thought) != (None, None):  # Until then the counts are running totals.
            self._record_usage(output=(answer or 0) + (thought or 0), reasoning=thought)

    def _record_openai_usage(self, usage: Any, input_name: str, output_name: str) -> None:
        read, written = (
            _get_count(usage, f"{input_name}_tokens_details", f"{key}_tokens") for key in ("cached", "cache_write")
        )
        self._record_usage(
            input=_subtract_counts(_get_count(usage, f"{input_name}_tokens"), read, written),
            cache_read=read,
            cache_write=written,
            output=_get_count(usage, f"{output_name}_tokens"),
            reasoning=_get_count(usage, f"{output_name}_tokens_details", "reasoning_tokens"),
        )

    def _record_fields(self, **texts: Any) -> None:
        known = _select_texts(texts)
        if known:
            self.call = replace(self.call, **known)

    def _record_tier(self, **texts: Any) -> None:
        known = _select_texts(texts)
        if known:
            self.call = replace(self.call, tier=self.call.tier | known)

    def _record_searches(self, searches: int | None) -> None:
        if searches:
            self.call = replace(self.call, web_searches=searches)

    def _record_usage(self, **counts: int | None) -> None:
        known = {name: count for name, count in counts.items() if count is not None}
        if known:
            usage: GatewayTokens = replace(self.call.usage, **known)
            self.call = replace(self.call, usage=usage)

    def _classify_failure(self) -> GatewayCall:
        error = self._error
        details = found if isinstance(found := _get_nested(error, "details"), list) else [found]
        named = [_get_nested(detail, key) for detail in details for key in ("error_code", "reason")]
        named += [_get_nested(error, key) for key in ("code", "status", "type")]
        codes = [code for code in named if code and isinstance(code, str)]
        self._record_fields(error_code=next(iter(codes), None), message=_get_nested(error, "message") or error)
        delays = [parse_nonnegative(str(_get_nested(detail, "retryDelay")).removesuffix("s")) for detail in details]
        waits = [self.call.retry_after, _get_count(error, "resets_in_seconds"), *delays]
        statuses = (self._status, _get_nested(error, "code"))
        limited = 429 in statuses or not _RATE_CODES.isdisjoint(codes)
        spent = (
            any(window.spent for window in self.call.windows)
            or self._headers.get(f"{_UNIFIED_LIMIT_HEADER}-status") == "rejected"
            or self._headers.get("x-should-retry") == "false"
            or any(_is_daily_quota(detail) for detail in details)
        )
        quota = 402 in statuses or not _QUOTA_CODES.isdisjoint(codes) or (limited and spent)
        ending = "quota" if quota else "rate_limited" if limited else "error"
        return replace(self.call, ending=ending, retry_after=next((wait for wait in waits if wait is not None), None))


def _select_texts(values: Mapping[str, Any]) -> dict[str, str]:
    """Keep the values that are non-empty text, cut to the length that a record allows."""
    return {name: text[:MAX_RECORDED_CHARS] for name, text in values.items() if text and isinstance(text, str)}


def _drop_false_zeros(usage: GatewayTokens) -> GatewayTokens:
    """Turn zeros that mean "not measured" into None. No request is empty, so an input count of zero gives them away."""
    if usage.input != 0 or usage.cache_read or usage.cache_write:
        return usage
    return GatewayTokens(output=usage.output, reasoning=usage.reasoning) if usage.output else GatewayTokens()


def _is_daily_quota(detail: Any) -> bool:
    """Return whether an error detail names a daily quota. Google puts a quota's period in its id."""
    violations = _get_nested(detail, "violations")
    ids = [str(_get_nested(violation, "quotaId")) for violation in violations] if isinstance(violations, list) else []
    return any("PerDay" in name or "Daily" in name for name in ids)


def _get_nested(value: Any, *keys: str | int) -> Any:
    """Return a nested value, or None.

    Compatible servers deviate from the vendors' formats, and one odd field must not lose the rest.
    """
    for key in keys:
        try:
            value = value[key]
        except (LookupError, TypeError):
            return None
    return value


def _get_count(value: Any, *keys: str) -> int | None:
    count = _get_nested(value, *keys)
    return count if type(count) is int and 0 <= count < 2**53 else None


def _subtract_counts(whole: int | None, *parts: int | None) -> int | None:
    if whole is None:
        return None
    rest = whole - sum(part or 0 for part in parts)
    return rest if rest >= 0 else None
