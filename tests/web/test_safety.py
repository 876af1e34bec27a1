"""Who may read the pages, and what a bad address is told."""

import re
from base64 import b64encode
from pathlib import Path

import pytest
from support import Claude, Heeded
from support.live import JSON, client, live, logs, serving

from heeded.util.digests import skill_version


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    heeded = Heeded(tmp_path_factory.mktemp("safety"))
    heeded.add(Claude().offer("pdf").use("pdf", 2))
    with serving(heeded) as (http, _):
        http.get("/api/runs")
        yield http


def test_a_bad_address_gets_a_page_that_says_why(http):
    run = http.get("/api/runs").json()[0]["id"]
    for address, status, hint in (
        ("/?agnet=codex", 400, "Use one of: agent"),
        ("/runs?agent=codex&agent=qoder", 400, "once"),
        ("/runs?since=soon", 400, "is not a date"),
        ("/runs?page=<b>", 400, "&lt;b&gt;"),
        (f"/runs/{run}?page=x", 400, "page"),
        ("/addon", 400, "add-on"),
        ("/addon?name=pdf&since=soon", 400, "is not a date"),
        ("/addon?name=nothing-like-it", 404, "No add-on"),
        ("/runs/ffffffff?page=1", 404, "no run"),
        ("/compare?a=ffffffff", 404, "no run"),
        ("/nowhere", 404, "no page at this address"),
    ):
        reply = http.get(address)
        assert (reply.status_code, hint in reply.text, "<nav" in reply.text) == (status, True, True), address
        as_json = http.get("/api/pages" + address.replace("/?", "/overview?"))
        assert (as_json.status_code, list(as_json.json())) == (status, ["message"]), address


def test_every_reply_carries_the_policy(http):
    for address in ("/", "/nowhere", "/api/runs", "/api/nowhere", "/static/site.js", "/static/icon.svg"):
        for sent in ({}, {"Host": "other.test"}):
            headers = http.get(address, headers=sent).headers
            sources = {word for rule in headers["content-security-policy"].split(";") for word in rule.split()[1:]}
            assert sources == {"'none'", "'self'"}
            assert (headers["cross-origin-resource-policy"], headers["cache-control"]) == ("same-origin", "no-store")


@pytest.mark.parametrize("site", ["cross-site", "same-site"])
def test_another_site_may_only_link_to_a_page(http, site):
    def status(address, kind):
        return http.get(address, headers={"Sec-Fetch-Site": site, "Sec-Fetch-Dest": kind}).status_code

    assert {status(address, kind) for address in ("/", "/api/runs") for kind in ("image", "iframe", "empty")} == {403}
    assert (status("/runs", "document"), status("/api/runs", "document")) == (200, 403)
    assert http.post("/v1/logs", content=b"{}", headers=JSON | {"Sec-Fetch-Site": site}).status_code == 403


def test_a_password_reads_and_never_writes(heeded):
    read, ingest = (heeded.json("serve", "--new-token", purpose)["token"] for purpose in ("read", "ingest"))
    with serving(heeded, "--require-tokens") as (http, _):
        assert http.get("/runs").headers["www-authenticate"].startswith("Basic")
        assert [http.get("/runs", auth=("x", word)).status_code for word in (read, ingest, "")] == [200, 401, 401]
        for word in (read, ingest):
            assert http.post("/v1/logs", content=logs([{}]), headers=JSON, auth=("x", word)).status_code == 401
        for broken in (b"Basic", b"Basic =", b"Basic \xe9", b"Basic " + b64encode(b"\xff:\xff")):
            assert http.get("/runs", headers={b"Authorization": broken}).status_code == 401


def test_the_demo_says_what_it_is_and_takes_no_telemetry(heeded):
    with live(heeded, "demo", "serve") as server, client(server.line().split()[-1]) as http:
        assert http.get("/api/runs").json()
        assert re.search("None of this is your history.*heeded demo show", http.get("/").text, re.DOTALL)
        assert http.post("/v1/logs", content=logs([{}]), headers=JSON).status_code == 404
        recorded = {
            run["addon"]: run["version"]
            for run in http.get("/api/runs").json()
            if run["kind"] == "skill" and run["version"]
        }
        entries = http.get("/api/pages/catalog").json()["entries"]
        on_disk = {(each["name"], skill_version(Path(each["path"]).read_text("utf-8"))) for each in entries}
        assert len(entries) == 3 and on_disk == set(recorded.items())
        assert not [finding for each in entries for finding in each["findings"] if finding["severity"] != "info"]
        advised = http.get("/advisor", params={"text": "Verify the hash of a file"}).text
        assert "q=checksum" in advised and "The demo has no settings" in advised and "To record" not in advised
        assert "observed sessions only" in http.get("/studies").text
    assert not list(heeded.data.iterdir())
    assert "keeps no tokens" in heeded("demo", "serve", "--new-token", "read", status=2).stderr
