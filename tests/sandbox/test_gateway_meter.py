"""Answers as the vendors spell them, apart from the scripted model's own."""

import json
import random
from datetime import UTC, datetime

import pytest

from heeded.sandbox.gateway import GatewayCall, GatewayTokens, RateLimitWindow
from heeded.sandbox.gateway.meter import ResponseMeter

UNIFIED = "anthropic-ratelimit-unified"
THEN = datetime.fromtimestamp(1800000000, UTC)


def metered(api_format, *chunks, status=200, kind="text/event-stream", headers=None):
    call = GatewayCall(id="1", began=THEN, method="POST", path="/", kind="generate", dialect=api_format)
    meter = ResponseMeter(call, status, {"content-type": kind, **(headers or {})})
    for chunk in chunks:
        meter.feed(chunk)
    return meter.finish()


def stream(events, ending="\n"):
    lines = (line for event in events for line in (": ping", f"data:{json.dumps(event, ensure_ascii=False)}", ""))
    return "".join(line + ending for line in lines).encode()


START = {"type": "message_start", "message": {"model": "é", "usage": {"input_tokens": 9, "output_tokens": 1}}}
DELTA = {"type": "message_delta", "usage": {"input_tokens": None, "output_tokens": 40}}
CUT = {"status": "incomplete", "usage": {"input_tokens": 9, "output_tokens": 4}}
THOUGHT = {"promptTokenCount": 9, "cachedContentTokenCount": 2, "candidatesTokenCount": 4, "thoughtsTokenCount": 30}
STREAMS = [
    ("anthropic", [START, DELTA, {"type": "message_stop"}], "completed", GatewayTokens(input=9, output=40)),
    ("anthropic", [START], "dropped", GatewayTokens(input=9)),
    ("anthropic", [START, {"type": "error", "error": {"type": "overloaded_error"}}], "error", GatewayTokens(input=9)),
    (
        "openai-responses",
        [{"type": "response.incomplete", "response": CUT}],
        "completed",
        GatewayTokens(input=9, output=4),
    ),
    ("openai-responses", [{"type": "error", "code": "rate_limit_exceeded"}], "rate_limited", GatewayTokens()),
    (
        "openai-responses",
        [{"response": {"status": "failed", "error": {"code": "insufficient_quota"}}}],
        "quota",
        GatewayTokens(),
    ),
    ("openai-chat", [{"choices": [{"finish_reason": "stop"}], "usage": None}], "completed", GatewayTokens()),
    (
        "openai-chat",
        [{"choices": 3, "usage": {"prompt_tokens": "9", "completion_tokens": -1}}, 7],
        "dropped",
        GatewayTokens(),
    ),
    ("openai-chat", [{"error": {"code": 402}, "choices": [{"finish_reason": "error"}]}], "quota", GatewayTokens()),
    (
        "gemini",
        [{"candidates": [{"finishReason": "STOP"}], "usageMetadata": THOUGHT}],
        "completed",
        GatewayTokens(7, 2, None, 34, 30),
    ),
    ("gemini", [{"candidates": [{}], "usageMetadata": THOUGHT}], "dropped", GatewayTokens(7, 2)),
]


@pytest.mark.parametrize(("api_format", "events", "ending", "usage"), STREAMS)
def test_a_stream_reads_the_same_however_it_is_cut(api_format, events, ending, usage):
    dice = random.Random(2)
    for line_ending in ("\n", "\r\n", "\r") * 10:
        data = stream(events, line_ending)
        cuts = sorted(dice.sample(range(1, len(data)), 20))
        call = metered(api_format, *(data[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)))
        assert (call.ending, call.usage) == (ending, usage)


@pytest.mark.parametrize(
    ("status", "error", "headers", "ending", "wait"),
    [
        (429, {"type": "rate_limit_error"}, {f"{UNIFIED}-status": "rejected"}, "quota", None),
        (429, {}, {f"{UNIFIED}-5h-utilization": "0.4", "retry-after-ms": "1500"}, "rate_limited", 1.5),
        (429, {"details": {"error_code": "enforced_spend_limit_reached"}}, {}, "quota", None),
        (429, {"type": "usage_limit_reached", "resets_in_seconds": 60}, {}, "quota", 60),
        (429, {}, {"x-codex-secondary-used-percent": "100", "retry-after": "nan"}, "quota", None),
        (429, {"details": [{"violations": [{"quotaId": "PerMinute"}]}, {"retryDelay": "3s"}]}, {}, "rate_limited", 3),
        (503, "You exceeded your quota", {"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, "error", 0),
        (200, None, {}, "error", None),
    ],
)
def test_an_error_is_classed_by_its_structure(status, error, headers, ending, wait):
    body = json.dumps({"error": error}).encode()
    call = metered("anthropic", body, status=status, kind="application/json", headers=headers)
    assert (call.ending, call.retry_after) == (ending, wait)


def test_windows_and_cache_signs_come_from_headers():
    headers = {
        f"{UNIFIED}-5h-utilization": "0.42",
        f"{UNIFIED}-5h-reset": "1800000000",
        f"{UNIFIED}-7d-status": "rejected",
        f"{UNIFIED}-7d-reset": THEN.isoformat(),
        "x-codex-primary-used-percent": "25",
        "x-codex-primary-window-minutes": "300",
        "x-codex-primary-reset-at": "1e99",
        "cf-cache-status": "DYNAMIC",
        "x-cache": "Miss from cloudfront",
        "cache-status": "edge; fwd=uri-miss",
        "cf-aig-cache-status": "HIT",
        "age": "0",
    }
    call = metered("anthropic", headers=headers)
    assert call.windows == (
        RateLimitWindow("5h", 0.42, 300, THEN, False),
        RateLimitWindow("7d", None, 10080, THEN, True),
        RateLimitWindow("primary", 0.25, 300, None, False),
    )
    assert call.cache_signs == ("header cf-aig-cache-status",)
