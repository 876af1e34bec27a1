"""One conversation in each of the four API formats."""

import json
import random

import pytest
from support.model_calls import PATHS, SCHEMA, model_call

from heeded.sandbox.api_formats import API_FORMATS, find_api_format
from heeded.sandbox.api_formats.conversation import (
    ApiFailure,
    ApiMessage,
    ApiReply,
    ApiToolCall,
    ApiToolDefinition,
    ApiToolResult,
    ReplyUsage,
)
from heeded.util.errors import HeededError

REPLY = ApiReply("Line\n\ndata: two", (ApiToolCall("c9", "shell", {"n": "é"}),), ReplyUsage(1, 20, 300, 50, 7))
USAGE = {
    "anthropic": {
        "input_tokens": 1,
        "cache_read_input_tokens": 20,
        "cache_creation_input_tokens": 300,
        "output_tokens": 50,
    },
    "openai-responses": {
        "input_tokens": 321,
        "input_tokens_details": {"cached_tokens": 20, "cache_write_tokens": 300},
        "output_tokens": 50,
        "output_tokens_details": {"reasoning_tokens": 7},
        "total_tokens": 371,
    },
    "openai-chat": {
        "prompt_tokens": 321,
        "prompt_tokens_details": {"cached_tokens": 20, "cache_write_tokens": 300},
        "completion_tokens": 50,
        "completion_tokens_details": {"reasoning_tokens": 7},
        "total_tokens": 371,
    },
    "gemini": {
        "promptTokenCount": 321,
        "cachedContentTokenCount": 20,
        "candidatesTokenCount": 43,
        "thoughtsTokenCount": 7,
        "totalTokenCount": 371,
    },
}
# How a client sends an answer back: the list that it extends, and with what.
SENT_BACK = {
    "anthropic": ("messages", lambda answer: [answer]),
    "openai-responses": ("input", lambda answer: answer["output"]),
    "openai-chat": ("messages", lambda answer: [answer["choices"][0]["message"]]),
    "gemini": ("contents", lambda answer: [answer["candidates"][0]["content"]]),
}
every_api_format = pytest.mark.parametrize("name", API_FORMATS)


@every_api_format
def test_a_request_reads_the_same(name):
    path, body = model_call(name, results=["one", "two"])
    request = find_api_format(path).parse(path, body)
    assert (request.model, request.effort, request.stream) == ("m", "low", False)
    assert request.tools == (ApiToolDefinition("shell", "A tool.", SCHEMA),)
    assert sorted(request.text.splitlines()) == ["A tool.", "Be brief.", "Go.", "one", "two"]
    assert [message for message in request.messages if message.role == "assistant"] == [
        ApiMessage("assistant", "Next.", (ApiToolCall(f"c{n}", "shell", {"n": n}),)) for n in (0, 1)
    ]
    assert request.messages[-1].results == (ApiToolResult("c1", "two"),)


@every_api_format
def test_a_whole_reply_has_the_vendors_usage_and_can_be_sent_back(name):
    api_format, (path, body) = API_FORMATS[name], model_call(name)
    answer = json.loads(api_format.reply(api_format.parse(path, body), REPLY).body)
    assert (answer.get("usage") or answer["usageMetadata"]) == USAGE[name]
    field, items = SENT_BACK[name]
    following = json.loads(body)
    following[field] += items(answer)
    assert api_format.parse(path, json.dumps(following)).messages[-1] == ApiMessage(
        "assistant", REPLY.text, REPLY.calls
    )


@every_api_format
def test_a_streamed_reply_is_whole_events(name):
    api_format = API_FORMATS[name]
    response = api_format.reply(api_format.parse(*model_call(name, stream=True)), REPLY)
    assert response.headers["content-type"] == "text/event-stream"
    *frames, rest = response.body.decode().split("\n\n")
    data = [frame.splitlines()[-1].removeprefix("data: ") for frame in frames]
    assert (rest, data[-1] == "[DONE]") == ("", name == "openai-chat")
    events = json.dumps([json.loads(event) for event in data if event != "[DONE]"])
    assert json.dumps(REPLY.text) in events
    assert json.dumps(USAGE[name]) in events


@pytest.mark.parametrize(
    ("name", "limit", "quota"),
    [
        ("anthropic", "rate_limit_error", "x-should-retry"),
        ("openai-responses", "rate_limit_exceeded", "insufficient_quota"),
        ("openai-chat", "rate_limit_exceeded", "insufficient_quota"),
        ("gemini", "RESOURCE_EXHAUSTED", "PerDay"),
    ],
)
def test_a_spent_quota_differs_from_a_rate_limit(name, limit, quota):
    limited, spent = (API_FORMATS[name].error(ApiFailure(429, "Wait.", flag)) for flag in (False, True))
    assert (limited.status, json.loads(limited.body)["error"]["message"]) == (429, "Wait.")
    assert (limit in repr(limited), quota in repr(limited), quota in repr(spent)) == (True, False, True)


@every_api_format
def test_a_damaged_request_is_read_or_refused_but_never_crashes(name):
    def damaged(value):
        if dice.random() < 0.04:
            return dice.choice([None, 3, "", "x", [], [3], {}, {"type": "text"}, True])
        if isinstance(value, dict):
            return {key: damaged(inner) for key, inner in value.items() if dice.random() > 0.04}
        return [damaged(inner) for inner in value] if isinstance(value, list) else value

    dice, (path, body), outcomes = random.Random(3), model_call(name, results=["one"]), set()
    deep = b'{"x":' + b"[" * 10**5
    for data in [b"", b"\xff", deep, *(json.dumps(damaged(json.loads(body))) for _ in range(400))]:
        try:
            outcomes.add(type(API_FORMATS[name].parse(path, data).text))
        except HeededError:
            outcomes.add(HeededError)
    assert outcomes == {str, HeededError}


def test_only_the_canonical_routes_have_an_api_format():
    assert {name: find_api_format(path) for name, path in PATHS.items()} == API_FORMATS
    others = ("/v1/messages/batches", "/x/v1/responses", "/v1/models", "/v1beta/models/../files:generateContent")
    assert not any(map(find_api_format, others))
