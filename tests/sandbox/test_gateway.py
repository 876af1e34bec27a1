"""The gateway between a client and loopback servers."""

import json
import random
import socket
import threading
from contextlib import contextmanager

import httpx
import pytest
from support.model_calls import model_call

from heeded.agents import get_agent
from heeded.agents.launch import get_launcher
from heeded.sandbox.api_formats import API_FORMATS
from heeded.sandbox.gateway import (
    GatewayTokens,
    ModelEndpoint,
    ModelGateway,
    ServiceGateway,
    UpstreamService,
    read_calls,
)
from heeded.sandbox.gateway.relay import KeyScrubber
from heeded.sandbox.http_server import LocalHttpServer
from heeded.sandbox.script import ModelScript, parse_script
from heeded.sandbox.scripted_model import ScriptedModelServer
from heeded.util.errors import HeededError

KEY = "sk-made/up-0123456789"
STREAM = {"content-type": "text/event-stream", "transfer-encoding": "chunked"}
START = b'data: {"type":"message_start","message":{"model":"m","usage":{"input_tokens":9,"output_tokens":1}}}\n\n'
STOP = b'data: {"type":"message_stop"}\n\n'


@contextmanager
def upstream(answer=lambda caller: caller.send(200, {}, b"{}")):
    """Yields its URL and what it was sent."""
    seen = []

    def note(caller):
        seen.append(
            (caller.target, {name.lower(): value for name, value in caller.headers.items()}, caller.read_body())
        )
        answer(caller)

    with LocalHttpServer("The upstream", 0, note) as server:
        yield server.url, seen


def client(gateway, at=None):
    transport = httpx.HTTPTransport(uds=at and str(at), verify=False)
    return httpx.Client(base_url=gateway.url, transport=transport, trust_env=False, timeout=60)


def post(gateway, api_format="anthropic", headers=None, **call):
    path, body = model_call(api_format, **call)
    with client(gateway) as http:
        return http.post(path, content=body, headers=headers)


def raw(gateway, line, header="X: y", body=b'{"model":"m"}'):
    """The status for a request that no client has tidied."""
    with socket.create_connection(("127.0.0.1", int(gateway.url.rpartition(":")[2]))) as connection:
        connection.sendall(f"{line} HTTP/1.1\r\n{header}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
        return int(connection.makefile("rb").readline().split()[1])


def chunk(caller, data):
    caller.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize("api_format", API_FORMATS)
def test_each_api_format_is_recorded_alike(api_format, real, tmp_path):
    script = parse_script('step = [{say = "Hi.", usage = {input = 11, cache_read = 7, cache_write = 5, output = 3}}]')
    at, log = tmp_path / "s", tmp_path / "log"
    with ScriptedModelServer(script, None) as model:
        behind = ModelEndpoint(model.url, KEY) if real else script
        with ModelGateway(behind, None, at, log=log, capture=True) as gateway, client(gateway, at) as http:
            for stream in (False, True):
                path, body = model_call(api_format, stream=stream)
                assert "Hi." in http.post(path, content=body).text
    assert read_calls(log) == gateway.calls
    assert [call.stream for call in gateway.calls] == [False, True]
    assert (gateway.captured[1].body, gateway.captured[1].request.model) == (body, "m")
    for call in gateway.calls:
        assert (call.ending, call.status, call.model, call.model_answered) == ("completed", 200, "m", "m")
        assert (call.effort, call.offers_tools, call.cache_signs) == ("low", True, ())
        usage = call.usage
        expected = (16, 7, None, 3) if api_format == "gemini" else (11, 7, 5, 3)
        assert (usage.input, usage.cache_read, usage.cache_write, usage.output) == expected


def test_only_the_canonical_spelling_is_forwarded(tmp_path):
    aliases = "//v1/messages /v1//messages /v1/./messages /v1/x/../messages /v1/%6dessages /v1/messages/ /V1/messages"
    aliases += " /v1/messages;x /v1/messages#x /v1/messages?x=1 /v1/messages?beta=true&beta=true /v1/messages/batches"
    aliases += f" /v1/responses /v1/files /v1/messages?key={KEY} /{KEY}"
    headers = ["Upgrade: websocket", "X-HTTP-Method-Override: GET", "X_Method_Override: GET", "Content-Length: 1"]
    claude, log = get_launcher(get_agent("claude-code")), tmp_path / "log"
    with upstream() as (url, seen), ModelGateway(ModelEndpoint(url, KEY), claude, 0, log=log) as gateway:
        statuses = [raw(gateway, f"POST {path}") for path in [*aliases.split(), f"{url}/v1/messages"]]
        statuses += [raw(gateway, f"{method} /v1/messages") for method in ("GET", "PUT", "post", "CONNECT")]
        statuses += [raw(gateway, "POST /v1/messages", header) for header in headers]
        bodies = [b"{}", b"[", b"\xff", b"[" * 9999, b'{"model":"m","background":true}']
        statuses += [raw(gateway, "POST /v1/messages", body=body) for body in bodies]
        assert (seen, set(statuses)) == ([], {400, 404, 426})
        assert raw(gateway, "POST /v1/messages") == 200
    assert [call.ending for call in read_calls(log)][:-1] == ["refused"] * len(statuses)
    assert KEY not in log.read_text()


@pytest.mark.parametrize(
    ("api_format", "suffix", "key", "target", "credentials"),
    [
        ("anthropic", "/v1/", KEY, "/v1/messages?beta=true", {"x-api-key": KEY}),
        ("anthropic", "/v1/acct/anthropic", None, "/v1/acct/anthropic/v1/messages?beta=true", {}),
        ("openai-responses", "/api", KEY, "/api/v1/responses", {"authorization": f"Bearer {KEY}"}),
        ("openai-chat", "/v1beta/openai/", None, "/v1beta/openai/chat/completions", {}),
        ("gemini", "/v1beta", KEY, "/v1beta/models/m:generateContent", {"x-goog-api-key": KEY}),
    ],
)
def test_the_real_key_takes_the_place_of_the_agents(api_format, suffix, key, target, credentials):
    theirs = dict.fromkeys(["authorization", "x-api-key", "x-goog-api-key", "openai-project", "cookie"], "agent")
    with upstream() as (url, seen), ModelGateway(ModelEndpoint(url + suffix, key), None, 0) as gateway:
        post(gateway, api_format, theirs | {"anthropic-beta": "one"})
    [(asked, headers, body)] = seen
    assert (asked, body) == (target, model_call(api_format)[1])
    assert {name: headers[name] for name in theirs if name in headers} == credentials
    assert headers["anthropic-beta"] == "one"


def test_a_query_key_is_dropped_and_a_chat_stream_is_asked_for_usage():
    with upstream() as (url, seen), ModelGateway(ModelEndpoint(url), None, 0) as gateway:
        raw(gateway, "POST /v1beta/models/m:streamGenerateContent?key=theirs&alt=sse")
        post(gateway, "openai-chat", stream=True)
    assert seen[0][0].endswith("Content?alt=sse") and "theirs" not in repr(gateway.calls)
    sent = json.loads(model_call("openai-chat", stream=True)[1])
    assert json.loads(seen[1][2]) == sent | {"stream_options": {"include_usage": True}}


@pytest.mark.parametrize("status", [200, 401])
def test_an_echoed_key_goes_no_further(status, tmp_path):
    masked = "sk-made****6789" if status == 401 else ""
    body = json.dumps({"error": {"message": f"Wrong: {KEY} {masked}"}}).encode()
    with upstream(lambda caller: caller.send(status, {"x-seen": KEY}, body)) as (url, _):
        endpoint = ModelEndpoint(url, KEY)
        with ModelGateway(endpoint, None, 0, log=tmp_path / "log") as gateway:
            response = post(gateway)
    assert "Wrong: [key]" in response.text
    assert "sk-made" not in f"{response.text}{response.headers}{endpoint}{(tmp_path / 'log').read_text()}"


def test_a_key_is_removed_however_the_stream_is_cut():
    data, dice = f"ssk-{KEY}{KEY} sk-m {KEY} s".encode(), random.Random(4)
    for _ in range(200):
        cuts = sorted(dice.sample(range(len(data)), 9))
        pieces = [data[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        assert b"".join(KeyScrubber(KEY).scrub_stream(pieces)) == b"ssk-[key][key] sk-m [key] s"


def test_admission_is_on_disk_first_events_pass_at_once_and_settling_precedes_the_end(tmp_path):
    log, logged, settled, go_on, leave = tmp_path / "log", [], [], threading.Event(), threading.Event()

    def answer(caller):
        logged.extend(read_calls(log))
        caller.send_head(200, STREAM)
        chunk(caller, START)
        go_on.wait(90)
        chunk(caller, STOP)
        leave.wait(90)

    path, body = model_call("anthropic", stream=True)
    with (
        upstream(answer) as (url, _),
        ModelGateway(ModelEndpoint(url, KEY), None, 0, log=log, settle=settled.append) as gateway,
        client(gateway) as http,
        http.stream("POST", path, content=body) as response,
    ):
        events = response.iter_bytes()
        assert (next(events), settled) == (START, [])
        go_on.set()
        assert (next(events), [call.ending for call in settled]) == (STOP, ["completed"])
        leave.set()
    assert [(call.id, call.model, call.ending) for call in logged] == [(settled[0].id, "m", None)]
    assert len(settled) == 1


def test_closing_settles_an_open_call_and_hangs_up_on_the_upstream():
    hung_up = threading.Event()

    def answer(caller):
        caller.send_head(200, STREAM)
        chunk(caller, START)
        caller.rfile.read(1)
        hung_up.set()

    with upstream(answer) as (url, _):
        gateway = ModelGateway(ModelEndpoint(url), None, 0)
        path, body = model_call("anthropic", stream=True)
        with client(gateway) as http, gateway:
            events = http.send(http.build_request("POST", path, content=body), stream=True).iter_bytes()
            next(events)
        assert hung_up.wait(60)
    assert [(call.ending, call.usage) for call in gateway.calls] == [("abandoned", GatewayTokens(input=9))]


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize("api_format", API_FORMATS)
def test_failures_are_told_apart(api_format, real):
    script = parse_script("""step = [
        { drop = true, times = 1 },
        { drop = true, say = "Cut.", times = 1 },
        { error = { status = 429, message = "quota billing" }, headers = { retry-after = "7" }, times = 1 },
        { error = { status = 429, quota = true }, times = 1 },
        { error = { status = 500, message = "insufficient_quota" }, times = 1 },
    ]""")
    with (
        ScriptedModelServer(script, None) as model,
        ModelGateway(ModelEndpoint(model.url) if real else script, None, 0) as gateway,
    ):
        for _ in range(2):
            with pytest.raises(httpx.RemoteProtocolError):
                post(gateway, api_format, stream=True)
        assert [post(gateway, api_format, stream=True).status_code for _ in range(4)] == [429, 429, 500, 200]
    calls = gateway.calls
    assert [call.ending for call in calls] == ["dropped", "dropped", "rate_limited", "quota", "error", "completed"]
    assert [call.usage.output for call in calls[:5]] == [None] * 5
    assert calls[2].retry_after == 7


def test_an_upstream_that_is_not_listening():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        with ModelGateway(ModelEndpoint(f"http://127.0.0.1:{held.getsockname()[1]}"), None, 0) as gateway:
            assert post(gateway).status_code == 502
    assert gateway.calls[0].ending == "unreachable"


@pytest.mark.parametrize(("name", "signs"), [("msg_" + "a" * 24, ("repeated response id",)), ("chatcmpl-7", ())])
def test_a_repeated_answer_is_a_sign_of_a_cache(name, signs):
    body = json.dumps({"type": "message", "id": name}).encode()
    with (
        upstream(lambda caller: caller.send(200, {}, body)) as (url, _),
        ModelGateway(ModelEndpoint(url), None, 0) as gateway,
    ):
        post(gateway), post(gateway)
    assert [call.cache_signs for call in gateway.calls] == [(), signs]


def test_a_refusal_is_final_and_counting_is_free():
    with (
        upstream() as (url, seen),
        ModelGateway(ModelEndpoint(url), None, 0, admit=lambda call: f"No {call.model}.") as gateway,
    ):
        response = post(gateway)
        assert (response.status_code, response.headers["x-should-retry"], seen) == (400, "false", [])
        assert response.json()["error"]["message"] == "No m."
        with client(gateway) as http:
            assert http.post("/v1/messages/count_tokens", json={"model": "m"}).status_code == 200
    assert [(call.kind, call.ending) for call in gateway.calls] == [("generate", "refused"), ("count", "completed")]


@pytest.mark.parametrize(("hook", "statuses"), [("admit", [400, 400]), ("settle", [200, 400])])
def test_a_failing_hook_shuts_the_gateway(hook, statuses):
    with (
        pytest.raises(ZeroDivisionError),
        ModelGateway(ModelScript(), None, 0, **{hook: lambda call: 1 / 0}) as gateway,
    ):
        got = [post(gateway).status_code for _ in range(2)]
    assert got == statuses


def test_a_cut_line_costs_no_later_call(tmp_path):
    (log := tmp_path / "log").write_text('{"id": "cut')
    with ModelGateway(ModelScript(), None, 0, log=log) as gateway:
        post(gateway)
    assert read_calls(log) == gateway.calls


@pytest.mark.parametrize(
    ("url", "key"), [(KEY, None), (f"http://u:{KEY}@h", None), (f"http://h?key={KEY}", None), ("http://h", f"{KEY} x")]
)
def test_a_bad_endpoint_is_refused_without_quoting_it(url, key):
    with pytest.raises(HeededError) as error:
        ModelEndpoint(url, key)
    assert KEY not in str(error.value)


def test_a_service_is_filtered_and_keeps_trials_apart(tmp_path):
    refused = ["DELETE /notes/a", "GET /notes/a/b", "GET /notes/", "GET /notes/..", "GET /notes/%2e%2e", "GET /admin"]
    refused += ["GET /notes/a%2fb", "POST /t2/x", "POST /t1/../t2", "GET /notes/a?%64b=t2", "GET /notes/a?_method=PUT"]
    with upstream() as (url, seen):
        allow = ("GET /notes/*", "post /{{state}}/**")
        service = UpstreamService(url + "/api?db={{state}}", allow, {"X-State": "{{state}}"}, KEY)
        with ServiceGateway(service, "t1", 0, log=tmp_path / "log") as gateway:
            assert {raw(gateway, line) for line in refused} == {400, 403, 404} and not seen
            with client(gateway) as http:
                assert http.get("/notes/a b?q=1", headers={"x-state": "t2", "x_state": "t2"}).json() == {}
                assert http.post("/t1/x/y", content=b"hi").status_code == 200
    assert [(path, body) for path, _, body in seen] == [
        ("/api/notes/a%20b?db=t1&q=1", b""),
        ("/api/t1/x/y?db=t1", b"hi"),
    ]
    assert (seen[0][1]["x-state"], seen[0][1]["authorization"], "x_state" in seen[0][1]) == (
        "t1",
        f"Bearer {KEY}",
        False,
    )
    assert [call.ending for call in read_calls(tmp_path / "log")] == ["refused"] * len(refused) + ["completed"] * 2
