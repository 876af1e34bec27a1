"""The pages of runs, over HTTP against the real server."""

import re

import pytest
from support import Claude, Codex, Heeded
from support.live import serving

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    heeded = Heeded(tmp_path_factory.mktemp("runs"))
    many = Claude("many", day="2026-01-05")
    for number in range(60):
        many.use("notes", exit_code=number % 10 == 0)
    pdf = Claude("pdf").offer("pdf").use("pdf")
    pdf.prompt(f"Split {MARKUP}").load("pdf").script("pdf", 2).reply("It failed.", usage=(1, 2, 3, 4))
    boss = Claude("team").prompt("Hand it over").call("Task").result("Done").reply()
    helper = boss.subagent("a1").use("charts")
    long = Claude("long").prompt().load("loop")
    for number in range(230):
        long.script("loop", int(number == 150))
    odd = Claude("odd", cwd="/home/kim/ÉTÉ_100%").prompt().call("Skill", skill=MARKUP).result("Unknown skill", True)
    heeded.add(many, pdf, boss, helper, long.reply(), odd, Codex().prompt().mcp("docs", "find").reply())
    heeded("scan")
    with serving(heeded) as (http, _):
        yield http


def record(site, path, **query):
    """The page must render whenever its record does."""
    assert site.get(path, params=query).status_code == 200
    return site.get(f"/api/pages{path}", params=query).json()


def ids(site, **query):
    return [run["id"] for run in record(site, "/runs", **query)["runs"]]


def test_pages_hold_each_run_once_in_the_terminals_order(site):
    assert ids(site) + ids(site, page=2) == [run["id"] for run in site.get("/api/runs").json()]
    assert ids(site, page=99) == ids(site, page=2)
    assert 'href="/runs?q=notes&amp;page=2"' in site.get("/runs?q=notes").text


@pytest.mark.parametrize(
    ("query", "total"),
    [
        ({"q": "NOTES execution"}, 6),
        ({"q": "été"}, 1),
        ({"q": "%"}, 1),
        ({"q": "' OR 1=1 --"}, 0),
        ({"agent": "codex"}, 1),
        ({"addon": "notes", "status": "ok"}, 54),
        ({"until": "2026-02-01"}, 60),
    ],
)
def test_search_and_filters(site, query, total):
    found = record(site, "/runs", **query)
    assert (found["paging"]["total"], len(found["runs"])) == (total, min(total, 50))


@pytest.mark.parametrize(
    "path", ["/runs?page=0", "/runs?page=" + "9" * 30, "/runs/zz", "/compare?a=zz", "/source?source=x"]
)
def test_a_bad_address_is_refused_in_words(site, path):
    reply = site.get(path)
    assert 400 <= reply.status_code < 500
    assert re.search("There is no|has not read that source", reply.text)


def test_a_run_tells_its_own_turn(site):
    failed, fine = ids(site, addon="pdf")
    story = record(site, f"/runs/{failed}")
    assert story["run"]["asked"] == f"Split {MARKUP}"
    assert story["cost"]["turn"] == {"input": 21, "cache_read": 402, "cache_write": 3, "output": 14}
    assert story["cost"]["session"]["input"] == 51
    assert [(each["last"]["path"], each["last"]["exit_code"]) for each in story["used"]] == [("scripts/run.py", 2)]
    assert re.findall(r'broke">.*?<h3>(\w+)', site.get(f"/runs/{failed}").text, re.S) == ["execution"]
    assert "first break" not in site.get(f"/runs/{fine}").text


def test_each_actor_has_a_lane(site):
    story = record(site, f"/runs/{ids(site, addon='charts')[0]}")
    lanes = {lane["name"]: lane["tokens"] and lane["tokens"]["input"] for lane in story["timeline"]["lanes"]}
    assert lanes == {"You": None, "Main agent": 20, "Subagent 1": 30}
    assert [e["lane"] for e in story["timeline"]["entries"] if e["step"]["stage"] == "execution"] == ["Subagent 1"]
    assert story["cost"]["turn"]["input"] == 50


def test_a_long_run_is_paged_and_keeps_its_failure_in_sight(site):
    path = f"/runs/{ids(site, addon='loop')[0]}"
    line = record(site, path)["timeline"]
    assert (len(line["entries"]), line["paging"]["pages"], line["first_failure"]) == (100, 3, 2)
    marks = line["lanes"][1]["marks"]
    assert len(marks) <= 121
    failed = [entry["number"] for entry in record(site, path, page=2)["timeline"]["entries"] if entry["step"]["failed"]]
    assert [mark["number"] for mark in marks if mark["failed"]] == failed == [154]


def test_compare_is_reached_from_a_run_and_from_the_list(site):
    failed, fine = ids(site, addon="pdf")
    for path in ("/runs?addon=pdf", f"/runs/{failed}"):
        assert f'href="/compare?a={failed}"' in site.get(path).text
    for path in (f"/compare?a={failed}", f"/runs?against={failed}"):
        assert f'href="/compare?a={failed}&amp;b={fine}"' in site.get(path).text
    assert record(site, "/compare", a=failed, b=fine)["comparison"]["first_difference"] == "execution"
    assert "≠ first difference" in site.get(f"/compare?a={failed}&b={fine}").text
    assert "≠ first difference" not in site.get(f"/compare?a={failed}&b={ids(site, agent='codex')[0]}").text
    assert record(site, "/compare")["candidates"]


def test_markup_stays_text(site):
    odd, failed = ids(site, q="onerror")[0], ids(site, addon="pdf")[0]
    for path in (f"/runs?q={MARKUP}", f"/runs/{odd}", f"/runs/{failed}", f"/compare?a={odd}&b={failed}"):
        page = site.get(path).text
        assert "&lt;img src=x" in page
        assert "<img" not in page


def test_the_description_of_the_status_filter_names_every_status(site):
    parameters = site.get("/api/openapi.json").json()["paths"]["/api/pages/runs"]["get"]["parameters"]
    [description] = [each["description"] for each in parameters if each["name"] == "status"]
    assert set(re.findall(r"\w+", description.partition(":")[2])) == {"ok", "failed", "incomplete", "unknown"}
