"""What is forgotten, excluded or expired is gone at once from a running server and from open tabs."""

import time
from datetime import date
from types import SimpleNamespace

import pytest
from starlette.requests import Request
from support import Claude, one
from support.browser import chromium, watched_tab
from support.launched import stored_bytes
from support.live import eventually, serving

from heeded.agents.environment import UserEnvironment
from heeded.ingest import privacy
from heeded.ingest.scan import scan
from heeded.store.database import open_store
from heeded.web import api, site
from heeded.web.pages import list_pages
from heeded.web.site import PageServer

HUSHED = "/home/kim/hushproject"
REMOVALS = {
    "forget": lambda store: privacy.forget_sessions(store, [("claude-code", "hushsession")]),
    "exclude": lambda store: privacy.exclude_folders(store, [HUSHED]),
    "retain": lambda store: privacy.set_retention(store, 30),
}


@pytest.fixture
def store(heeded):
    hushed = Claude("hushsession", HUSHED).offer("hushskill").prompt("Say hushwords.").load("hushskill").reply()
    heeded.add(hushed, Claude("ordinary", day=date.today().isoformat()).offer("pdf").use("pdf"))
    with open_store(heeded.data) as store:
        scan(store, UserEnvironment(heeded.home, heeded.project))
        yield store


def getter(heeded):
    environment = UserEnvironment(heeded.home, heeded.project)
    follower = SimpleNamespace(is_first_scan_running=lambda: False, wait_for_first_scan=lambda: None, fault="")
    routes = [
        *PageServer(heeded.data, environment, follower, is_demo=False).build_routes(),
        *api.build_api_routes(heeded.data, environment),
    ]
    endpoints = {route.path: route.endpoint for route in routes}
    return lambda path: (
        endpoints[path](Request({"type": "http", "path": path, "query_string": b"", "headers": []})).body
    )


@pytest.mark.parametrize("removal", REMOVALS)
def test_no_kept_record_outlasts_it(heeded, store, monkeypatch, removal):
    monkeypatch.setattr(site, "_SLOW_SECONDS", -1)
    monkeypatch.setattr(site, "_REST_WHILE_CHANGING", 1e9)
    get = getter(heeded)
    paths = [page.path for page in list_pages() if "{" not in page.path]
    assert {"/", "/runs"} <= {path for path in paths if b"hushskill" in get(path)}
    REMOVALS[removal](store)
    assert [path for path in paths if b"hushskill" in get(path)] == []


@pytest.mark.parametrize("path", ["/runs", "/api/pages/runs", "/api/runs"])
def test_a_record_that_it_overtakes_is_made_again(heeded, store, monkeypatch, path):
    monkeypatch.setattr(site, "_SLOW_IN_A_SCAN_SECONDS", -1)
    monkeypatch.setattr(privacy, "_READER_SECONDS", 0)
    pending = [REMOVALS["forget"]]

    def overtaken(answer):
        def slow(question):
            record = answer(question)
            while pending:
                pending.pop()(store)
            return record

        return slow

    pages = [page._replace(answer=overtaken(page.answer)) for page in list_pages()]
    monkeypatch.setattr("heeded.web.site.list_pages", lambda: pages)
    monkeypatch.setattr(api, "ENDPOINTS", [each._replace(answer=overtaken(each.answer)) for each in api.ENDPOINTS])
    get = getter(heeded)
    assert [(b"pdf" in shown, b"hush" in shown) for shown in (get(path), get(path))] == [(True, False)] * 2
    assert not pending


def test_a_server_acts_on_an_edit_by_hand_and_empties_the_log_that_a_reader_held(heeded, store):
    with serving(heeded) as (http, _):
        assert "hushskill" in http.get("/api/pages/runs").text
        time.sleep(1)  # So that the scans of the server's start are over.
        with store.read_transaction():
            store.get_meta("rules")
            (heeded.data / "settings.toml").write_text("[privacy]\nretention_days = 30\n")
            eventually(lambda: "hushskill" not in http.get("/runs").text)
            time.sleep(1)
            assert b"hush" in stored_bytes(heeded)
        eventually(lambda: b"hush" not in stored_bytes(heeded))


SELECT = "getSelection().selectAllChildren(document.querySelector('main'))"
HIDE = """Object.defineProperty(document, "hidden", {value: true});
document.dispatchEvent(new Event("visibilitychange"))"""
GONE = "() => !/hush(skill|words)/.test(document.title + document.body.textContent)"


def test_it_leaves_selected_and_hidden_tabs_and_open_inspectors(heeded, store, tmp_path):
    with serving(heeded) as (http, _), chromium(tmp_path) as browser, watched_tab(browser, http) as (selected, _):
        hidden, inspecting, other, left = (selected.context.new_page() for _ in range(4))
        runs = http.get("/api/runs").json()
        for tab, script in ((selected, SELECT), (hidden, HIDE), (left, "")):
            tab.goto("/runs")
            tab.evaluate(script)
        for tab, addon, words in ((inspecting, "hushskill", "hushwords"), (other, "pdf", "quarterly")):
            tab.goto(f"/runs/{one(runs, addon=addon)['id']}")
            tab.locator("main a[data-inspect]").first.click()
            assert words in tab.inner_text("#inspector")
        other.evaluate(SELECT)
        assert not any(tab.evaluate(GONE) for tab in (selected, hidden, inspecting, left))
        assert hidden.evaluate("getComputedStyle(document.querySelector('main')).opacity") == "0"
        left.goto("/studies")

        REMOVALS["forget"](store)
        for tab in (selected, hidden, inspecting):
            eventually(lambda tab=tab: tab.evaluate(GONE))
        left.go_back()
        assert (left.evaluate(GONE), "pdf" in selected.inner_text("main")) == (True, True)
        stamp = http.get("/last-removal").text
        other.wait_for_selector(f"body[data-removal='{stamp}']:not(.unchecked) #inspector >> text=quarterly")
        assert other.evaluate("getSelection().toString()")
