"""The overview and an add-on's page, over HTTP."""

import random
import time
from datetime import UTC, datetime

import pytest
from support import Claude, Codex, Heeded
from support.live import serving
from support.skills import install_skill

from heeded.model.results import PublishedStudy, StudyResult
from heeded.reports.overview import build_trend
from heeded.store.database import open_store
from heeded.store.queries import RunColumns
from heeded.store.results import save_study

RULES = '[[rule]]\nid = "script"\nmust = "run scripts/run.py"\n'
OLD, NEW = "Same line.\nRun it gently.", "Same line.\nRun it <b>hard</b>.\nThen stop."


def study(name, verdict, scripted=False):
    result = StudyResult(
        kind="skill",
        name=name,
        version=None,
        direction="added",
        arm="on",
        control="off",
        verdict=verdict,
        grade="experimental",
        sentence=f"It {verdict}.",
        metric="success",
        lower_is_better=False,
        scope="general",
        estimate=0.2,
        interval=(0.1, 0.3),
        trials=30,
        offered=None,
        loaded=None,
        followed=None,
    )
    return PublishedStudy(
        id=name,
        folder=f"/studies/{name}",
        ledger="",
        ledger_bytes=0,
        time=datetime.now(UTC),
        question=f"Is {name} worth it?",
        agent="claude-code",
        agent_version=None,
        models=(),
        scripted=scripted,
        results=(result,),
    )


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    heeded = Heeded(tmp_path_factory.mktemp("overview"))
    for name in ("pdf", "charts"):
        (install_skill(heeded.home / ".claude/skills", name) / "SKILL.rules.toml").write_text(RULES)
    names = "pdf", "charts", "plain", "idle"
    old = Claude("old", day="2026-03-01").offer(*names).use("pdf", body=OLD).use("charts").use("plain")
    new = Claude("new", day="2026-03-04").offer(*names, described={"pdf": "Reads PDFs."})
    new.use("pdf", 3, NEW).prompt().load("pdf", NEW).reply()
    late = Claude("late", day="2026-03-04").offer(*names).prompt("Draw the revenue graph").interrupt()
    bare = Codex("bare", day="2026-03-04").offer(described={"pdf": ""}).prompt().mcp("stock", "count").reply()
    heeded.add(old, new, late.typed("charts").script("charts").reply(), bare)
    heeded("scan")
    with open_store(heeded.data) as store:
        for each in (study("charts", "helps"), study("pdf", "harms"), study("plain", "helps", scripted=True)):
            save_study(store, each)
    with serving(heeded) as (client, _):
        yield client


def test_the_funnel_keeps_unknown_apart_from_no(http):
    steps = http.get("/api/pages/overview").json()["funnel"]["steps"]
    assert [(step["name"], step["yes"], step["no"], step["unknown"]) for step in steps] == [
        ("offered", 4, 0, 1),
        ("loaded", 4, 1, 0),
        ("followed", 1, 1, 1),
        ("helped", 1, 1, 2),
    ]
    assert http.get("/").text.count('<rect class="unsure"') == 3


def test_cost_against_use_and_the_trend(http):
    page = http.get("/api/pages/overview").json()
    costs = {cost["name"]: (cost["used"], cost["sessions"]) for cost in page["costs"]}
    assert costs == {"pdf": (2, 4), "charts": (2, 3), "plain": (1, 3), "idle": (0, 3)}
    assert 0.15 < page["unused_share"] < 0.3
    assert [(day["runs"], day["failed"]) for day in page["trend"]["periods"]] == [(3, 0), (0, 0), (0, 0), (4, 1)]
    assert page["report"]["attention"] == http.get("/api/report").json()["attention"] != []


def test_filters_stay_in_the_form_and_the_links(http):
    page = http.get("/?agent=codex&since=2026-03-02").text
    assert '<option value="codex" selected>' in page
    assert 'href="/addon?name=stock&amp;agent=codex&amp;since=2026-03-02"' in page
    assert "name=idle" not in page
    assert "No session matches these filters" in http.get("/?since=2030-01-01").text


def test_versions_have_their_diffs_and_rates(http):
    [pdf] = http.get("/api/pages/addon?name=pdf").json()["kinds"]
    new, old = pdf["versions"]
    assert [(v["uses"], v["broke"], v["followed"]["broken"]) for v in (new, old)] == [(2, 1, 1), (1, 0, 0)]
    assert (new["after"], new["diff"]["added"], new["diff"]["removed"], old["diff"]) == (old["version"], 2, 1, None)
    described = {each["text"]: (each["chosen"], each["offered"]) for each in pdf["descriptions"]}
    assert described == {"Reads PDFs.": (1, 1), "Handles pdf jobs.": (1, 2)}
    delivery = [(each["agent"], each["full"], each["name_only"]) for each in pdf["delivery"]]
    assert delivery == [("claude-code", 3, 0), ("codex", 0, 1)]
    page = http.get("/addon?name=pdf").text
    for part in ("<del>Run it gently.</del>", "<ins>Run it &lt;b&gt;hard", "did not do what", "Is pdf worth it?"):
        assert part in page


def test_a_diff_comes_from_the_transcripts_and_goes_with_them(heeded, agent):
    old, _ = heeded.add(agent("a", day="2026-03-01").use("pdf", body=OLD), agent("b").use("pdf", body=NEW))
    heeded("report", "--html", "a.html", "--content")
    assert "<ins>Then stop.</ins>" in (heeded.project / "a.html").read_text()
    old.unlink()
    heeded("report", "--html", "a.html", "--content")
    assert "can no longer be read" in (heeded.project / "a.html").read_text()


def test_missed_uses_and_what_is_unknown(http):
    assert "<q>Draw the revenue graph</q>" in http.get("/addon?name=charts").text
    idle = http.get("/addon?name=idle").text
    assert "Lines kept" in idle and "Sessions kept" not in idle
    assert "heeded study init DIR" in idle
    assert "unknown: no source shows it" in http.get("/addon?name=stock").text
    assert "Did you mean charts" in http.get("/addon?name=chart").text


@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "Australia/Lord_Howe"])
def test_the_trend_counts_every_run_once(monkeypatch, zone):
    chance, blank = random.Random(7), RunColumns(*[None] * len(RunColumns._fields))
    with monkeypatch.context() as patch:
        patch.setenv("TZ", zone)
        time.tzset()
        for power in range(10):
            times = [1772950000 + chance.uniform(-1, 1) * 10**power for _ in range(30)] + [None, 0.0, 1e15]
            over = build_trend([blank._replace(time=each, status=chance.choice(["ok", "failed"])) for each in times])
            assert (sum(period.runs for period in over.periods), over.undated) == (30, 3)
            assert over.periods[0].runs > 0 < over.periods[-1].runs
            assert len(over.periods) <= 48 or over.unit == "year"
    time.tzset()
