"""The gateway that keeps an answer from the agent, and how it reads the answer in each API format."""

import json
import random
import socket
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from support.replay_rig import MockUpstream

from heeded.agents import get_agent
from heeded.agents.launch import get_launcher
from heeded.sandbox.api_formats import API_FORMATS
from heeded.sandbox.api_formats.conversation import ApiAnswer, ApiReply, ApiToolCall, ReplyUsage, build_json_response
from heeded.sandbox.gateway import ModelEndpoint
from heeded.sandbox.gateway.meter import ResponseMeter
from heeded.sandbox.gateway.withholding import WithholdingGateway
from heeded.sandbox.script import ScriptStep
from heeded.study.spec.budget import build_planned_call


def encode_request(text: str) -> bytes:
    return json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]}).encode()


@contextmanager
def open_gateway(answer):
    def rewrite(body):
        return body.replace(b" and filler", b"") if b"filler" in body else None

    with tempfile.TemporaryDirectory() as short, MockUpstream(answer) as upstream:
        at, launch = Path(short, "m"), get_launcher(get_agent("claude-code"))
        with WithholdingGateway(ModelEndpoint(upstream.url), launch, at, rewrite) as gateway:
            yield at, gateway, upstream


def send(at: Path, text: str) -> socket.socket:
    agent, body = socket.socket(socket.AF_UNIX), encode_request(text)
    agent.connect(str(at))
    agent.sendall(b"POST /v1/messages HTTP/1.1\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))
    return agent


@pytest.mark.parametrize("step", [ScriptStep(run="rm -r ."), ScriptStep(say="Half", drop=True)], ids=["whole", "half"])
def test_one_request_goes_out_and_an_agent_that_lives_on_gets_no_byte_of_its_answer(step):
    with open_gateway(lambda request: step) as (at, gateway, upstream):
        with httpx.Client(transport=httpx.HTTPTransport(uds=str(at), verify=False), base_url="http://x") as client:
            assert client.post("/v1/messages", content=encode_request("A title?")).json()["stop_reason"] == "end_turn"
            assert client.post("/v1/messages/count_tokens", content=encode_request("filler")).json()["input_tokens"]
            assert client.get("/v1/models").status_code == 404
        assert not gateway.taken.is_set()
        agents = [send(at, "The moment and filler")]
        assert gateway.done.wait(10)
        agents += [send(at, "A retry and filler"), send(at, "A title?")]
        agents[-1].settimeout(0.1)
        with pytest.raises(TimeoutError):
            agents[-1].recv(1)
    for agent in agents:
        with agent:
            assert agent.recv(1) == b""
    assert [each.body for each in upstream.exchanges] == [encode_request("The moment")]
    assert [call.ending for call in gateway.calls] == ["error" if step.drop else "completed"]


def test_an_answer_of_an_unknown_form_is_none():
    response = build_json_response({"type": "message", "content": "not a list"})
    with open_gateway(lambda request: response) as (at, gateway, _), send(at, "filler"):
        assert gateway.done.wait(10)
    assert gateway.read_answer() is None


@pytest.mark.parametrize("name", ["anthropic", "openai-responses"])
@pytest.mark.parametrize("stream", [True, False])
def test_any_reply_is_read_back_however_its_bytes_are_split(name, stream):
    rng, api_format = random.Random(f"{name}{stream}"), API_FORMATS[name]
    request = api_format.parse("", json.dumps({"model": "m", "messages": [], "input": [], "stream": stream}).encode())

    def draw_text():
        return "".join(rng.choices(["data: ", "\n\n", "é", "\u2028", '"', "\\", "{", "word"], k=rng.randint(0, 6)))

    for _ in range(30):
        calls = [ApiToolCall("1", "Bash", {"command": draw_text()}), ApiToolCall("2", "List", {})]
        if name != "anthropic":
            calls += [ApiToolCall("3", "exec", draw_text()), ApiToolCall("4", "find", {"q": [1]}, "mcp__notes")]
        reply = ApiReply(draw_text(), tuple(rng.choices(calls, k=rng.randint(0, 3))), ReplyUsage())
        response, events, size = api_format.reply(request, reply), [], rng.randint(1, 300)
        meter = ResponseMeter(build_planned_call("m"), 200, response.headers, events)
        for start in range(0, len(response.body), size):
            meter.feed(response.body[start : start + size])
        meter.finish()
        assert api_format.read_answer(events) == ApiAnswer(reply.text, reply.calls)


def test_anthropics_deltas_are_joined_without_thinking_and_the_providers_own_calls():
    def block(index, start, *deltas):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)

    events = [
        {"type": "message_start", "message": {"content": []}},
        *block(0, {"type": "thinking", "thinking": ""}, {"thinking": "Hm."}, {"signature": "x"}),
        *block(1, {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}, {"partial_json": "{}"}),
        *block(2, {"type": "web_search_tool_result", "tool_use_id": "s", "content": [{"url": "u"}]}),
        {"type": "ping"},
        *block(3, {"type": "text", "text": ""}, {"text": "Two "}, {"citation": {}}, {"text": "steps."}),
        *block(4, {"type": "tool_use", "id": "a", "name": "Bash"}, {"partial_json": '{"x"'}, {"partial_json": ":1}"}),
        *block(5, {"type": "tool_use", "id": "b", "name": "List", "input": {}}, {"partial_json": ""}),
    ]
    calls = ApiToolCall("a", "Bash", {"x": 1}), ApiToolCall("b", "List", {})
    for stop, unfinished in [("tool_use", None), *((each, each) for each in ("max_tokens", "refusal", "pause_turn"))]:
        ending = {"type": "message_delta", "delta": {"stop_reason": stop}}
        assert API_FORMATS["anthropic"].read_answer([*events, ending]) == ApiAnswer("Two steps.", calls, unfinished)


def test_openais_other_calls_are_read_from_a_stream_whose_last_event_has_no_output():
    items = [
        {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Hm."}]},
        {"type": "web_search_call", "id": "w", "action": {"query": "q"}},
        {"type": "tool_search_call", "call_id": "s", "execution": "server", "arguments": {}},
        {"type": "tool_search_call", "call_id": "a", "execution": "client", "arguments": {"query": "q"}},
        {"type": "local_shell_call", "call_id": "b", "action": {"command": ["ls"]}},
        {"type": "apply_patch_call", "call_id": "c", "operation": {"path": "p"}},
        {"type": "function_call", "call_id": "d", "name": "broken", "arguments": "{"},
    ]
    events = [{"type": "response.output_item.done", "item": item} for item in items]
    answer = API_FORMATS["openai-responses"].read_answer([*events, {"type": "response.completed", "response": {}}])
    assert [(call.name, call.input) for call in answer.calls] == [
        ("tool_search", {"query": "q"}),
        ("local_shell", {"command": ["ls"]}),
        ("apply_patch", {"path": "p"}),
        ("broken", "{"),
    ]
    assert (answer.text, answer.unfinished) == ("", None)


@pytest.mark.parametrize(
    ("response", "unfinished"),
    [
        ({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}, "max_output_tokens"),
        ({"status": "incomplete"}, "incomplete"),
        ({"output": [{"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}]}, "refusal"),
        ({"status": "completed", "end_turn": False}, "end_turn: false"),
    ],
)
def test_openais_unfinished_answers_are_told_apart(response, unfinished):
    assert API_FORMATS["openai-responses"].read_answer([response]).unfinished == unfinished
