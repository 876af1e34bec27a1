"""Pages are quick, and say so when they are not up to date."""

import threading
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from starlette.requests import Request
from support import Claude
from support.live import eventually, serving

from heeded.agents.environment import UserEnvironment
from heeded.store.database import open_store, read_revision
from heeded.util.errors import HeededError
from heeded.web.pages import PageSpec
from heeded.web.site import PageServer, RecordCache


def slow(record):
    began = time.thread_time()
    while time.thread_time() - began < 0.09:
        pass
    return record


def test_a_slow_record_is_kept_and_renewed_behind_the_request():
    state, release = {"revision": 1}, threading.Event()
    answers = RecordCache(lambda: state["revision"])

    def held():
        release.wait(45)
        return slow("new")

    def failing():
        raise LookupError

    assert [answers.get("quick", lambda n=n: n).record for n in (1, 2)] == [1, 2]
    first = answers.get("page", lambda: slow("old"))
    assert answers.get("page", failing) == first
    state["revision"] = 2
    time.sleep(0.6)
    assert answers.get("page", held) == first._replace(behind=True)
    release.set()
    eventually(lambda: answers.get("page", held)[::2] == ("new", False))
    state["revision"] = 3
    with pytest.raises(LookupError):
        eventually(lambda: not answers.get("page", failing))


def test_an_address_that_is_refused_is_not_worked_out_at_each_poll(heeded, monkeypatch):
    asked = []

    def answer(question):
        question.read_filters()
        asked.append(slow(dict(question.given)))
        if "page" in question.given:
            raise HeededError("There is no such page.")

    page = PageSpec("/slow", "Overview", "", "", dict, answer, {"since": "", "page": ""})
    monkeypatch.setattr("heeded.web.site.list_pages", lambda: [page])
    follower = SimpleNamespace(is_first_scan_running=lambda: False)
    route = PageServer(
        heeded.data, UserEnvironment(heeded.home, heeded.project), follower, is_demo=False
    ).build_routes()[0]
    with open_store(heeded.data):
        for query, work in ((b"since=soon", []), (b"page=x", [{"page": "x"}, {}])):
            request = Request({"type": "http", "path": "/slow", "query_string": query, "headers": []})
            assert ([route.endpoint(request).status_code for _ in range(3)], asked) == ([400] * 3, work)


def test_the_revision_moves_with_writes_alone(tmp_path):
    with open_store(tmp_path) as store:
        before = read_revision(tmp_path)
        with open_store(tmp_path) as reader:
            reader.get_meta("rules")
        assert read_revision(tmp_path) == before
        store.set_meta("rules", 0)
        assert read_revision(tmp_path) != before


def test_a_page_tells_of_the_first_scan_and_of_a_store_that_cannot_be_used(heeded):
    heeded.add(Claude().use("pdf"))
    with open_store(heeded.data) as store, ExitStack() as running:
        with store.hold_scan_lock():
            http, _ = running.enter_context(serving(heeded))
            waiting = http.get("/runs")
            assert ("A scan is under way" in waiting.text, "No run" in waiting.text) == (True, False)
            assert http.get("/runs", headers={"If-None-Match": waiting.headers["etag"]}).status_code == 304
        eventually(lambda: "under way" not in http.get("/runs").text)
        assert "pdf" in http.get("/runs", headers={"If-None-Match": waiting.headers["etag"]}).text
        store._db.execute("PRAGMA user_version = 9999")
        refused = http.get("/runs?q=pdf")
        assert (refused.status_code, "Upgrade heeded" in refused.text, "<nav" in refused.text) == (503, True, True)


def test_a_page_tells_of_a_scan_that_failed(heeded):
    heeded.add(Claude().use("pdf"))
    with open_store(heeded.data):
        (lock := heeded.data / "scan.lock").mkdir()
    with serving(heeded) as (http, _):
        eventually(lambda: "The latest scan failed" in http.get("/runs").text)
        lock.rmdir()
        eventually(lambda: "scan failed" not in (shown := http.get("/runs").text) and "pdf" in shown)
