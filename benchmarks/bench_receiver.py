"""Log records a second, until each is acknowledged and until each is in the store, beside a plain write and fsync."""

import json
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

from google.protobuf.json_format import ParseDict
from measure import Row, report
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))

from support import Heeded
from support.live import JSON, PROTOBUF, serving, stored_records
from support.recordings import recordings_folder

REQUESTS, BATCH, SENDERS = 200, 250, 4
RECORDS = REQUESTS * BATCH
TARGET_RATE = 5000


def requests(protobuf: bool) -> list[bytes]:
    """Claude Code's recorded log records, repeated, as one session for each request."""
    request = json.loads((recordings_folder() / "claude-code/a-clean/otlp/02-logs.json").read_bytes())
    scope = request["resourceLogs"][0]["scopeLogs"][0]
    scope["logRecords"] = list(islice(cycle(scope["logRecords"]), BATCH))
    [session] = [a["value"]["stringValue"] for a in scope["logRecords"][0]["attributes"] if a["key"] == "session.id"]
    body = json.dumps(request, separators=(",", ":")).encode()
    if protobuf:
        body = ParseDict(request, ExportLogsServiceRequest()).SerializeToString()
    return [body.replace(session.encode(), b"%0*d" % (len(session), number)) for number in range(REQUESTS)]


def plain_writes(folder: Path, bodies: list[bytes]) -> float:
    began = time.perf_counter()
    for number, body in enumerate(bodies):
        with open(folder / str(number), "wb", buffering=0) as file:
            file.write(body)
            os.fsync(file.fileno())
    return time.perf_counter() - began


def measured(name: str, headers: dict[str, str]) -> list[Row]:
    bodies = requests(headers is PROTOBUF)
    with tempfile.TemporaryDirectory() as folder:
        heeded, disk = Heeded(Path(folder)), plain_writes(Path(folder), bodies)
        with serving(heeded) as (http, _), ThreadPoolExecutor(SENDERS) as senders:
            http.get("/api/status").raise_for_status()
            began = time.perf_counter()
            list(
                senders.map(
                    lambda body: http.post("/v1/logs", content=body, headers=headers).raise_for_status(), bodies
                )
            )
            acknowledged = time.perf_counter() - began
            http.get("/api/status").raise_for_status()
            stored = time.perf_counter() - began
        if (found := stored_records(heeded)) != RECORDS:
            sys.exit(f"{RECORDS} records were acknowledged, and the store has {found}.")
    allowed = RECORDS / TARGET_RATE
    return [
        Row(f"{name}: acknowledged / write and fsync", f"{acknowledged:.2f} s / {disk:.2f} s", acknowledged / disk),
        Row(f"{name}: acknowledged / allowed", f"{RECORDS / acknowledged:,.0f} a second", acknowledged / allowed, 1),
        Row(f"{name}: stored / allowed", f"{RECORDS / stored:,.0f} a second", stored / allowed, 1),
    ]


if __name__ == "__main__":
    rows = measured("JSON", JSON) + measured("Protobuf", PROTOBUF)
    sys.exit(report(f"{RECORDS:,} log records, allowed the time of {TARGET_RATE:,} a second", rows))
