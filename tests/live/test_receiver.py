"""OTLP over HTTP: what is acknowledged is kept, and what is refused gets the specification's answer."""

import gzip
import json
import signal
import threading
from contextlib import suppress

import httpx
import pytest
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from support import one
from support.live import JSON, PROTOBUF, client, eventually, logs, serving, stored_records

from heeded.ingest import feeds, spool
from heeded.store.database import open_store

GZIP = {"Content-Encoding": "gzip"}
PROMPT = {"event.name": "user_prompt", "session.id": "s", "prompt": "the merger with Zanzibar"}


def message(response):
    if response.headers["content-type"] == "application/json":
        return response.json()["message"]
    [field] = UnknownFieldSet(Empty.FromString(response.content))
    assert field.field_number == 2
    return field.data.decode()


def test_each_encoding_is_stored_and_its_content_wiped(heeded):
    with serving(heeded) as (http, _):
        for headers, empty in ((JSON, b"{}"), (PROTOBUF, b"")):
            body = logs([PROMPT] * 3, protobuf=headers is PROTOBUF)
            for path, sent, more in (
                ("logs", body, {}),
                ("logs", gzip.compress(body[:9]) + gzip.compress(body[9:]), GZIP),
                ("logs", empty, {}),
                ("traces", empty, {}),
                ("metrics", body, {}),
            ):
                reply = http.post(f"/v1/{path}", content=sent, headers=headers | more)
                assert (reply.status_code, reply.content) == (200, empty)
                assert reply.headers["content-type"] == headers["Content-Type"]
        spelt = {"Content-Type": "Application/JSON; charset=utf-8"}
        assert http.post("/v1/logs", content=iter([logs([PROMPT])]), headers=spelt).status_code == 200
        eventually(lambda: not spool.list_waiting_files(heeded.data))
    assert stored_records(heeded) == 13
    files = [file for file in heeded.data.rglob("*") if file.is_file()]
    assert not [file for file in files if b"Zanzibar" in file.read_bytes() or file.stat().st_mode & 0o077]


def test_refusals_have_their_status_and_a_message_in_the_encoding_of_the_request(heeded):
    too_large = b" " * (feeds.MAX_BODY_BYTES + 1)
    crowded = b'{"resourceLogs":[{"scopeLogs":[{"logRecords":[%s{}]}]}]}' % (b"{}," * feeds.MAX_RECORDS)
    cases = [
        (400, b"{half", JSON),
        (400, b"[]", JSON),
        (400, b'{"resourceLogs": 7}', JSON),
        (400, b'{"unknown":' + b"[" * 100_000, JSON),
        (400, b"\xff\xff\xff", PROTOBUF),
        (400, b"not gzip", PROTOBUF | GZIP),
        (400, gzip.compress(logs([PROMPT]))[:-6], JSON | GZIP),
        (413, too_large, PROTOBUF),
        (413, iter([too_large]), JSON),
        (413, gzip.compress(too_large, 1), JSON | GZIP),
        (413, crowded, JSON),
        (415, b"{}", {"Content-Type": "text/plain"}),
        (415, b"{}", JSON | {"Content-Encoding": "br"}),
    ]
    with serving(heeded) as (http, _):
        for status, body, headers in cases:
            reply = http.post("/v1/logs", content=body, headers=headers)
            assert reply.status_code == status, reply.text
            assert ("protobuf" in reply.headers["content-type"]) == ("protobuf" in headers["Content-Type"])
            assert message(reply).endswith(".")
        assert (http.get("/v1/logs").status_code, http.get("/v1/logs").headers["allow"]) == (405, "POST")
        assert message(http.post("/v1/profiles", headers=PROTOBUF)) == "Not Found"
    assert stored_records(heeded) == 0


def test_a_full_spool_asks_for_a_retry_which_then_succeeds(heeded):
    with serving(heeded) as (http, _):
        with open_store(heeded.data) as store, store.hold_scan_lock():
            assert http.post("/v1/logs", content=logs([PROMPT]), headers=JSON).status_code == 200
            assert one(spool.list_waiting_files(heeded.data)).size == len(logs([PROMPT]))
            with (filler := spool.get_otlp_folder(heeded.data) / ".filler").open("wb") as file:
                file.truncate(feeds.MAX_SPOOL_BYTES)
            reply = http.post("/v1/logs", content=logs([PROMPT]), headers=JSON)
            assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
            filler.unlink()
        assert http.post("/v1/logs", content=logs([PROMPT]), headers=JSON).status_code == 200
    assert not spool.list_waiting_files(heeded.data)
    assert stored_records(heeded) == 2


def test_a_spool_that_cannot_be_written_acknowledges_nothing(tmp_path):
    (tmp_path / "spool").write_text("a file in the folder's place")
    with pytest.raises(feeds.SpoolFullError, match="cannot write"):
        feeds.spool_request(tmp_path, "logs", logs([PROMPT]), protobuf=False)


def test_every_acknowledged_record_survives_kill_9_once(heeded):
    acknowledged, senders, batch = [], 3, 20

    def send(url, sender):
        with client(url) as http, suppress(httpx.TransportError):
            while True:
                body = logs([PROMPT | {"session.id": f"s{sender}"}] * batch)
                acknowledged.append(http.post("/v1/logs", content=body, headers=JSON).status_code)

    with serving(heeded) as (http, server):
        threads = [threading.Thread(target=send, args=(str(http.base_url), n)) for n in range(senders)]
        for thread in threads:
            thread.start()
        eventually(lambda: len(acknowledged) > 150)
        server.end(signal.SIGKILL)
        for thread in threads:
            thread.join()
    assert set(acknowledged) == {200}
    (draft := spool.get_otlp_folder(heeded.data) / ".half.logs.json").write_text("{")
    with serving(heeded):
        assert not draft.exists()
    # Each sender may have had one request on disk that was not yet acknowledged.
    assert len(acknowledged) * batch <= stored_records(heeded) <= (len(acknowledged) + senders) * batch


@pytest.mark.parametrize("recording", ["a-clean", "a3-otlp-protobuf"])
def test_recorded_telemetry_gives_its_run(heeded, recordings, recording):
    with serving(heeded) as (http, _):
        for file in sorted((recordings / "claude-code" / recording / "otlp").iterdir()):
            headers = PROTOBUF if file.suffix == ".pb" else JSON
            path = f"/v1/{file.stem.partition('-')[2]}"
            for _ in range(2):  # A sender repeats a request whose answer it missed.
                assert http.post(path, content=file.read_bytes(), headers=headers).status_code == 200
        run = one(json.loads(http.get("/api/runs").content))
    assert (run["agent"], run["addon"], run["status"]) == ("claude-code", "checksum", "ok")
