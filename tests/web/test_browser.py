"""Every page in a real browser, on a history whose names and texts are markup."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

import jsonschema
import msgspec
import pytest
from support import Claude, Codex, Heeded, install_skill
from support.browser import chromium, serious_violations, walk, watched_tab
from support.live import logs, serving, stored_records
from support.made_up_studies import PIN, by_arm, played, trial_of
from support.studies import write_files

from heeded.study.folder import DIFF, TRIGGER_RESULT
from heeded.study.ledger import lifecycle
from heeded.study.spec.loading import load_study
from heeded.web.pages import list_pages, make_json_path

NAME = '"><img>&amp;<script>x'
MARKUP = "</pre></svg></title>\"'><b id=planted>bold</b><img src=http://other.test/x><script>alert(1)</script>"
PHONE, DESK = {"width": 375, "height": 700}, {"width": 1280, "height": 800}


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("browser")) as browser:
        yield browser


@pytest.fixture(scope="module")
def heeded(tmp_path_factory):
    heeded = Heeded(tmp_path_factory.mktemp("pages"))
    session = Claude(cwd=f"/home/kim/{NAME}").offer("pdf", described={NAME: MARKUP})
    for version in ("one", "two"):
        session.prompt(MARKUP).load(NAME, body=f"{MARKUP} {version}")
        session.shell(f"python3 '{session.folder(NAME)}/scripts/run.py'", 1, MARKUP)
        session.reply(MARKUP)
    failing = Codex(day="2026-03-01").offer("pdf").use("pdf").prompt().load("pdf")
    heeded.add(session, failing.shell(f"python3 {failing.folder('pdf')}/scripts/run.py", 3, "no such font").reply())
    described = json.dumps({"name": NAME, "description": MARKUP})
    install_skill(heeded.home / Claude.skills, NAME, f"---\n{described}\n---\n\n{MARKUP}\n")
    install_skill(heeded.home / Claude.skills, "pdf")
    played(heeded.folder / "ended", question=MARKUP, evidence={DIFF: f"+{MARKUP}\n".encode()})
    played(heeded.folder / "running", stop_after=3, question="Is it under way?")
    barred = {"status": "not_offered", "reason": MARKUP, "next": MARKUP}
    agent = {"agent": "codex", "arms": [{"agent": "codex", "arm": "base", "label": MARKUP, **barred}]}
    result = {"addon": NAME, "kind": "skill", "agents": [agent], "stopped_cases": [], "gate": None, "notes": []}
    write_files(heeded.folder / "measured", {TRIGGER_RESULT: json.dumps(result | barred)})
    return heeded


@pytest.fixture(scope="module")
def http(heeded):
    studies = (f"--study={heeded.folder / name}" for name in ("running", "ended", "measured"))
    with serving(heeded, *studies) as (http, _):
        http.get("/api/runs")
        yield http


@pytest.fixture(scope="module")
def addresses(http):
    run, other, *_ = http.get("/api/runs", params={"addon": NAME}).json()
    planted = [
        f"/addon?{urlencode({'name': NAME})}",
        f"/runs/{run['id']}",
        f"/compare?a={run['id']}&b={other['id']}",
        f"/advisor?{urlencode({'text': MARKUP})}",
    ]
    found = walk(http, 2)
    assert set(found.values()) == {page.path for page in list_pages()}, "each page is reached by links"
    kinds = {address: address.partition("?")[0].replace(run["id"], "{id}") for address in planted}
    firsts = {kind: address for address, kind in reversed(found.items()) if kind not in kinds.values()}
    return kinds | {
        address: kind for address, kind in found.items() if kind == "/studies/{id}" or address in firsts.values()
    }


def test_every_page_is_quiet_accessible_narrow_and_keeps_markup_as_text(browser, http, addresses):
    showing = set()
    with watched_tab(browser, http) as (tab, faults):
        for address, kind in addresses.items():
            tab.emulate_media(color_scheme="light")
            tab.set_viewport_size(DESK)
            assert tab.goto(address).status == 200
            tab.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
            if tab.locator("#planted, main img, main script, [onerror]").count():
                faults.append(f"{address}: markup came alive")
            if any(text in tab.text_content("main") for text in (NAME, MARKUP)):
                showing.add(kind)
            faults += serious_violations(tab)
            tab.emulate_media(color_scheme="dark")
            tab.set_viewport_size(PHONE)
            faults += serious_violations(tab, "color-contrast", "link-in-text-block", "scrollable-region-focusable")
            if tab.evaluate("document.documentElement.scrollWidth") > PHONE["width"]:
                faults.append(f"{address}: scrolls sideways")
        assert not faults, "\n".join(faults)
    assert set(addresses.values()) - showing == {"/sources"}


def test_the_checks_notice_a_faulty_page(browser, http):
    with watched_tab(browser, http) as (tab, faults):
        tab.goto("/nowhere")
        assert serious_violations(tab) == []
        tab.evaluate("document.querySelector('main').innerHTML = '<img src=x onerror=alert(1)>'")
        assert "image-alt" in serious_violations(tab, "image-alt")[0]
        assert [fault for fault in faults if "Content Security Policy" in fault]
        assert not [fault for fault in faults if "dialog" in fault]


def test_every_json_route_answers_as_openapi_describes(http, addresses):
    described = http.get("/api/openapi.json").json()
    run = http.get("/api/runs").json()[0]["id"]
    routes = {path: path for path in described["paths"] if "{" not in path and "/pages/" not in path}
    routes |= {"/api/runs/{name}": f"/api/runs/{run}", "/api/addons/{name}": "/api/addons/pdf"}
    routes |= {make_json_path(kind): make_json_path(address) for address, kind in addresses.items()}
    assert (described["openapi"], set(routes)) == ("3.1.0", set(described["paths"]))
    for path, address in routes.items():
        schema = described["paths"][path]["get"]["responses"]["200"]["content"]["application/json"]["schema"]
        validator = jsonschema.Draft202012Validator(schema | {"components": described["components"]})
        validator.validate(http.get(address).raise_for_status().json())
        assert not validator.is_valid("text")


def test_from_the_overview_to_the_source_line_of_a_failing_script(browser, http):
    with watched_tab(browser, http) as (tab, faults):
        tab.goto("/")
        tab.locator('main a[href="/addon?name=pdf"]').first.click()
        tab.locator('main .finding a[href^="/runs/"]').first.click()
        tab.locator(".broke a[data-inspect]").press("Enter")
        assert "no such font" in tab.inner_text("#inspector")
        assert faults + serious_violations(tab) == []


def test_an_update_keeps_the_readers_place(browser, http, heeded):
    with watched_tab(browser, http, viewport=PHONE | {"height": 300}) as (tab, faults):
        tab.goto("/")
        tab.locator("main a[data-inspect]").first.click()
        inspected = tab.inner_text("#inspector")
        heeded.add(Claude("second", day="2026-03-03").use("newcomer"))
        tab.wait_for_selector("main >> text=newcomer", state="attached")
        assert tab.inner_text("#inspector") == inspected

        tab.goto("/catalog")
        tab.locator(".entries summary", has_text=NAME).click()
        tab.locator("input[name=q]").press_sequentially("half typed")
        tab.keyboard.press("ArrowLeft")
        tab.evaluate("scrollTo(0, 120)")
        install_skill(heeded.home / Claude.skills, "arrival")
        tab.wait_for_selector("main >> text=arrival", state="attached")
        place = "['name', 'value', 'selectionStart'].map(key => document.activeElement[key])"
        assert (tab.evaluate(place), tab.evaluate("scrollY")) == (["q", "half typed", 9], 120)
        assert tab.locator(".entries details[open] summary strong").all_text_contents() == [NAME]
        assert (tab.inner_text("#live"), faults) == ("Live", [])


def test_a_running_study_shows_its_progress(browser, http, heeded):
    with watched_tab(browser, http) as (tab, faults):
        tab.goto("/studies")
        tab.click("text=Is it under way?")
        tab.wait_for_selector("main dd >> text=/^3\\s*of 12/")
        with lifecycle.open_run(load_study(heeded.folder / "running"), PIN) as running:
            slot = running.dataset.open_slots[0]
            (folder := heeded.folder / "running/.under-way/next").mkdir(parents=True)
            (folder / "trial.json").write_bytes(msgspec.json.encode(trial_of(slot, **by_arm(slot))))
            running.accept(folder)
        tab.wait_for_selector("main dd >> text=/^4\\s*of 12/")
        assert faults == []


class Elsewhere(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()


REACH = """async ([heeded, body]) => {
  const loads = (tag, path) => new Promise((done) => document.body.append(Object.assign(
    document.createElement(tag), {src: heeded + path, onload: () => done(true), onerror: () => done(false)})));
  const answers = (path, options) => fetch(heeded + path, options).then(() => true, () => false);
  return [
    await loads("img", "/static/icon.svg"), await loads("script", "/static/site.js"),
    await answers("/api/runs"), await answers("/api/runs", {mode: "no-cors"}),
    await answers("/v1/logs", {method: "POST", body, headers: {"Content-Type": "application/json"}}),
    await answers("/v1/logs", {method: "POST", body, mode: "no-cors"}),
  ];
}"""


def test_a_page_of_another_site_can_neither_read_nor_write(browser, http, heeded):
    own, body = f"http://{http.base_url.netloc.decode()}", logs([{"event.name": "user_prompt", "session.id": "s"}])
    with ThreadingHTTPServer(("127.0.0.1", 0), Elsewhere) as other, watched_tab(browser, http) as (tab, _):
        threading.Thread(target=other.serve_forever, daemon=True).start()
        for host in ("localhost", "127.0.0.1"):
            tab.goto(f"http://{host}:{other.server_port}/")
            assert tab.evaluate(REACH, [own, body.decode()]) == [False] * 6
        other.shutdown()
        assert stored_records(heeded) == 0
        tab.goto("/sources")
        assert tab.evaluate(REACH, [own, body.decode()]) == [True] * 6, "the server's own page can"
        assert stored_records(heeded) == 1


def test_a_browser_presents_the_reading_token_as_a_password(browser, tmp_path):
    heeded = Heeded(tmp_path)
    login = {"username": "anyone", "password": heeded.json("serve", "--new-token", "read")["token"]}
    with (
        serving(heeded, "--require-tokens") as (http, _),
        watched_tab(browser, http, http_credentials=login) as watched,
    ):
        tab, faults = watched
        assert tab.goto("/runs").status == 200
        heeded.add(Claude().use("pdf"))
        tab.wait_for_selector("main a >> text=pdf")
        assert faults == []
