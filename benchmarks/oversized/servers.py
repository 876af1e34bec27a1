"""Hooks, heeded's servers, and what other servers answer. Every server is started here, on loopback."""

import gzip
import json
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from support import Claude
from support.hooks import claude_command
from support.live import logs

from oversized.bench import Bench, case, expect, written
from oversized.history import DEEP, repository

_PATIENCE = 30
_ONE_RECORD = logs([{"event.name": "user_prompt", "session.id": "one"}])


def _fire(at: Bench, *sizes: int) -> dict[str, Any]:
    """What became of payloads of these sizes."""
    at.run("hooks", "install", "--agent", "claude-code", "--yes")
    for size in sizes:
        at.capped("sh", "-c", claude_command(at), given=written(at.folder / "payload", b"a" * size))
    (status,) = at.answer("hooks", "status", "--agent", "claude-code")
    return status


@case("A hook payload", "one byte more")
def _(at: Bench) -> None:
    expect((status := _fire(at, at.past))["dropped"] == 1, f"it was not dropped: {status}")


@case("An agent's payloads that wait for a scan", "one more than fit")
def _(at: Bench) -> None:
    count, unit = at.values
    status = _fire(at, *[2**22 - 100] * (count * unit // 2**22), 1)
    expect(status["dropped"] == 1, f"the last was not dropped: {status}")


@case("A payload for the decisions hook", "an endless one")
def _(at: Bench) -> None:
    repository(at)
    at.run("decisions", "hook", "--agent", "claude-code", "--yes")
    (settings,) = (at.project / ".claude").glob("settings*.json")
    (entries,) = json.loads(settings.read_text())["hooks"].values()
    at.env["CLAUDE_PROJECT_DIR"] = str(at.project)
    expect(not at.capped("sh", "-c", entries[0]["hooks"][0]["command"], given="/dev/zero"), "it answered")


def _asks(port: int, status: int, saying: str, path: str, body: bytes | None = None, **headers: object) -> None:
    with closing(HTTPConnection("127.0.0.1", port, timeout=_PATIENCE)) as connection:
        sent = {name.replace("_", "-"): str(value) for name, value in headers.items()}
        connection.request("GET" if body is None else "POST", path, body, {"content-type": "application/json", **sent})
        reply = connection.getresponse()
        said = reply.read().decode()
    expect(reply.status == status and saying in said, f"it answered {reply.status}: {said[:200]}")


@case("An OTLP body, packed or unpacked", "one byte more, and a gzip bomb of 10 GiB")
def _(at: Bench) -> None:
    with at.serving("serve") as port:
        _asks(port, 413, "20 MiB", "/v1/logs", b"", content_length=at.past)
        _asks(port, 413, "20 MiB", "/v1/logs", gzip.compress(bytes(2**24)) * 640, content_encoding="gzip")
        _asks(port, 200, "", "/v1/logs", _ONE_RECORD)


@case("Records in an OTLP request", "one more, and 200,000 levels")
def _(at: Bench) -> None:
    with at.serving("serve") as port:
        _asks(port, 413, "100,000 records", "/v1/logs", logs([{}] * at.past))
        _asks(port, 400, "", "/v1/logs", f'{{"resourceLogs": [{{"more": {DEEP}}}]}}'.encode())


@case("OTLP requests that wait for a scan", "one more of each")
def _(at: Bench) -> None:
    size, count = at.values
    with at.serving("serve") as port:
        _asks(port, 200, "", "/api/runs")
        # No scan takes a draft, so the spool stays full.
        draft = written(at.data / "spool/otlp/.draft", size=size)
        _asks(port, 503, "spool is full", "/v1/logs", _ONE_RECORD)
        draft.unlink()
        for number in range(count):
            draft.with_name(f".{number}").touch()
        _asks(port, 503, "spool is full", "/v1/logs", _ONE_RECORD)


@case("Connections to `serve`", "one more")
def _(at: Bench) -> None:
    with at.serving("serve") as port, ExitStack() as held:
        for _ in range(at.values[0]):
            held.enter_context(socket.create_connection(("127.0.0.1", port), _PATIENCE))
        _asks(port, 503, "", "/api/runs")


@case("A request's address and headers", "a query of 8 MiB")
def _(at: Bench) -> None:
    with at.serving("serve") as port:
        with suppress(ConnectionError):
            _asks(port, 400, "", "/api/runs?addon=" + "a" * 2**23)
        _asks(port, 200, "", "/api/runs")


@case("An MCP message", "one byte more, and then a request")
def _(at: Bench) -> None:
    with written(at.folder / "messages", size=at.past).open("ab") as file:
        file.write(b'\n{"jsonrpc": "2.0", "id": 7, "method": "ping"}\n')
    replies = [json.loads(line) for line in at.run("mcp", given=file.name, saying="64 MiB").splitlines()]
    expect([(reply["id"], "error" in reply) for reply in replies] == [(None, True), (7, False)], f"it said {replies}")


@case("A request to the gateway or the scripted model", "one byte more")
def _(at: Bench) -> None:
    with at.serving("model", written(at.folder / "model.toml", '[[step]]\nsay = "Hello."\n')) as port:
        _asks(port, 413, "64 MiB", "/v1/messages", b"", content_length=at.past)


@contextmanager
def _endless_server(part: bytes, pause: float = 0) -> Iterator[str]:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["content-length"]))
            with suppress(OSError):
                self.wfile.write(b"HTTP/1.0 200 OK\r\ncontent-type: application/json\r\n\r\n")
                while self.wfile.write(part):
                    time.sleep(pause)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@case("A reply to `claim`, `explain` or a grader", "an endless one, fast and slow")
def _(at: Bench) -> None:
    Claude().prompt().use("pdf", 1).reply().write(at.home)
    (run,) = at.answer("runs")
    for pause, part, seconds, saying in ((0, b" " * 2**16, 20, "16 MiB"), (0.1, b" ", 1, "no answer in 1 s")):
        with _endless_server(part, pause) as url:
            at.run("explain", run["id"], "--endpoint", url, "--model", "m", "--timeout", seconds, saying=saying)


@case("A reply to `export --endpoint`", "an endless one")
def _(at: Bench) -> None:
    Claude().prompt().use("pdf").reply().write(at.home)
    with _endless_server(bytes(2**16)) as url:
        at.run("export", "otlp", "--endpoint", url, saying="Sent")
