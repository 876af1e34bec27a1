"""Time to an answer's first byte through the gateway, with its log, beside the same call made directly."""

import http.client
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from measure import Row, report

from heeded.sandbox.gateway import ModelEndpoint, ModelGateway
from heeded.sandbox.script import ModelScript
from heeded.sandbox.scripted_model import ScriptedModelServer

ROUNDS = 300
BODY = json.dumps({"model": "m", "stream": True, "messages": [{"role": "user", "content": "word " * 400}] * 100})


def first_byte(connection: http.client.HTTPConnection, path: str) -> float:
    began = time.perf_counter()
    connection.request("POST", path, BODY.encode())
    response = connection.getresponse()
    response.read(1)
    seconds = time.perf_counter() - began
    assert response.status == 200 and response.read()
    return seconds * 1000


def main() -> int:
    rows = []
    with (
        tempfile.TemporaryDirectory() as folder,
        ScriptedModelServer(ModelScript(), None) as model,
        ModelGateway(ModelEndpoint(model.url, "made-up-key"), None, 0, log=Path(folder, "log")) as gateway,
    ):
        ways = [http.client.HTTPConnection(url.removeprefix("http://")) for url in (gateway.url, model.url)]
        for path in ("/v1/messages", "/v1/chat/completions"):
            table = [[first_byte(way, path) for way in ways] for _ in range(ROUNDS)]
            through, direct = map(statistics.median, zip(*table, strict=True))
            what = f"Added to the first byte of `{path}`, for a request of {len(BODY) // 1000} kB"
            rows.append(Row(what, f"{through:.2f} ms - {direct:.2f} ms", through - direct, 5, " ms"))
    return report("Gateway", rows)


if __name__ == "__main__":
    sys.exit(main())
