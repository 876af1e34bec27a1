"""The scripted model behind a real socket."""

import http.client
import queue
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from support.model_calls import model_call

from heeded.sandbox.http_server import MAX_MESSAGE_BYTES
from heeded.sandbox.script import parse_script
from heeded.sandbox.scripted_model import ScriptedModelServer
from heeded.util.errors import HeededError

SCRIPT = parse_script("""
[[step]]
when = { contains = "hang" }
delay = 3600
say = "Late."
[[step]]
say = "First."
[[step]]
error = { status = 429 }
headers = { Retry-After = "7" }
""")


def client(model, socket=None):
    return httpx.Client(base_url=model.url, transport=httpx.HTTPTransport(uds=socket, verify=False), trust_env=False)


@pytest.mark.parametrize("unix", [False, True])
def test_requests_are_answered_and_captured_without_the_key(unix, tmp_path):
    place, seen = tmp_path / "s" if unix else 0, []
    with (
        ScriptedModelServer(SCRIPT, None, place, seen.append) as model,
        client(model, str(place) if unix else None) as http,
    ):
        path, body = model_call("openai-chat")
        first = http.post(path, content=iter([body[:9], body[9:]]), headers={"authorization": "Bearer made-up"})
        assert first.json()["choices"][0]["message"]["content"] == "First."
        limited = http.post(path, content=model_call("openai-chat", results=["one"])[1])
        assert (limited.status_code, limited.headers["retry-after"]) == (429, "7")
        assert [http.head("/").status_code, http.get(path).status_code, http.post(path).status_code] == [404, 404, 400]
        assert http.post("/v1/messages/count_tokens", content=b"x" * 40).json() == {"input_tokens": 10}
    assert [exchange.step for exchange in seen] == [2, 3, None, None, None, None]
    assert seen[0].body == body
    assert "made-up" not in repr(seen)
    assert list(tmp_path.iterdir()) == []


def test_a_delay_holds_up_neither_other_conversations_nor_the_end():
    seen, (path, body) = queue.Queue(), model_call("anthropic")
    server = ScriptedModelServer(SCRIPT, None, capture=seen.put)
    with ThreadPoolExecutor() as pool, client(server) as http:
        with server:
            slow = pool.submit(http.post, path, content=model_call("anthropic", "hang")[1], timeout=60)
            assert seen.get(timeout=60).step == 1
            assert http.post(path, content=body).json()["content"][0]["text"] == "First."
            assert not slow.done()
        assert isinstance(slow.exception(), httpx.RemoteProtocolError)


@pytest.mark.parametrize(
    ("headers", "body", "status"),
    [
        ({"content-length": str(MAX_MESSAGE_BYTES + 1)}, b"", 413),
        ({"transfer-encoding": "chunked"}, b"fffffffff\r\n", 413),
        ({"content-length": "-1"}, b"", 400),
        ({"transfer-encoding": "chunked"}, b"many\r\n", 400),
    ],
)
def test_a_bad_length_is_refused_before_reading(headers, body, status):
    with ScriptedModelServer(SCRIPT, None) as model:
        connection = http.client.HTTPConnection(*model.server_address)
        connection.request("POST", "/v1/messages", body, headers)
        assert connection.getresponse().status == status
        connection.close()


def test_a_place_in_use_is_named():
    with ScriptedModelServer(SCRIPT, None) as model, pytest.raises(HeededError, match="cannot listen at"):
        ScriptedModelServer(SCRIPT, None, model.server_address[1])
