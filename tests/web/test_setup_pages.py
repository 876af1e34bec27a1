"""Catalog, Advisor and Sources, over HTTP against the real server."""

import html
import json
import random
import re
import shlex
import sqlite3
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from support import Claude, Heeded
from support.live import eventually, serving
from support.skills import install_skill

from heeded.advisor.log import record_feedback
from heeded.advisor.ranking import AddonAdvisor
from heeded.advisor.tick import run_tick
from heeded.agents.environment import UserEnvironment
from heeded.model.results import AddonDelivery, ProbeResult, PublishedStudy, StudyResult
from heeded.store.database import open_store
from heeded.store.results import save_probe, save_study

MARKUP = "<img src=x onerror=alert(1)>"
FILLERS = [f"filler-{number:03}" for number in range(105)]
SETTINGS = f"""
privacy.excluded_projects = ["/clients/{MARKUP}"]
surfaces.docs.addons = ["pdf", "{MARKUP}", "vanished"]
surfaces."docs:slides".addons = ["charts"]
observers.audit = {{ report = "~/audit.json", identity = ["id"], cadence = "hourly" }}
observers.unread = {{ report = "~/unread.json", identity = ["id"], cadence = "daily" }}
"""
# Runs every page's answer, and fails at any attempt to start a program.
WITHOUT_PROGRAMS = """
import os, sys
from heeded.agents.environment import UserEnvironment as Environment
from heeded.store.database import find_data_folder, open_store
from heeded.web.pages import PageQuery, list_pages

pages = {page.path: page for page in list_pages()}

def refuse(event, arguments):
    if event in ("subprocess.Popen", "os.fork", "os.exec", "os.posix_spawn", "os.system"):
        os._exit(9)

sys.addaudithook(refuse)
with open_store(find_data_folder(os.environ)) as store:
    for path, given in (("/catalog", {}), ("/advisor", {"text": "pdf"}), ("/sources", {})):
        print(type(pages[path].answer(PageQuery(store, Environment.current(), given))).__name__)
    print(store._db.total_changes, flush=True)
os.system("true")
"""


def arrival(name, delivery, **fields):
    path = f"~/.claude/skills/{name}/SKILL.md"
    return AddonDelivery(kind="skill", name=name, delivery=delivery, path=path, scope="user", **fields)


def probe(project, agent, version, when, *addons, isolated=True):
    place = {"project": str(project), "backend": "bubblewrap", "isolated": isolated}
    return ProbeResult(agent=agent, version=version, time=when, addons=list(addons), **place)


def harmful_study(name, folder, when):
    unmeasured = dict.fromkeys(("version", "estimate", "interval", "offered", "loaded", "followed"))
    arms = {"arm": "on", "control": "off", "direction": "added", "trials": 80, "scope": "general"}
    verdict = {"verdict": "harms", "grade": "experimental", "sentence": "It harms.", "metric": "success"}
    result = StudyResult(kind="skill", name=name, lower_is_better=False, **unmeasured, **arms, **verdict)
    files = {"folder": str(folder), "ledger": str(folder / "ledger"), "ledger_bytes": 0}
    agent = {"agent": "codex", "agent_version": None, "models": (), "scripted": False}
    return PublishedStudy(id="s1", time=when, question="?", results=(result,), **files, **agent)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    heeded = Heeded(tmp_path_factory.mktemp("setup"))
    skills = heeded.home / ".claude/skills"
    for name in ("pdf", "charts", *FILLERS):
        install_skill(skills, name, f"---\nname: {name}\ndescription: Handles {name} jobs.\n---\nDo it.\n")
    install_skill(skills, MARKUP, f'---\nname: "{MARKUP}"\ndescription: "{MARKUP}"\n---\nDo it.\n')
    heeded.data.mkdir()
    (heeded.data / "settings.toml").write_text(SETTINGS)
    (heeded.home / "audit.json").write_text(json.dumps([{"id": 1}, {"id": 2}]))
    heeded.add(Claude("one").offer("pdf").use("pdf"))
    heeded("scan")
    now, here = datetime.now(UTC), heeded.project
    past, environment = now - timedelta(days=1), UserEnvironment(heeded.home, here)
    run_tick(heeded.data, environment, now, 60)
    with open_store(heeded.data) as store:
        match = AddonAdvisor(store, environment).ask("pdf", surface="docs:slides", now=now).id
        record_feedback(store, match, "pdf", True, "It filled the form.", None, None, now)
        save_study(store, harmful_study("pdf", heeded.folder / "study", now))
        cut = arrival(FILLERS[-1], "truncated", reason=f"Cut by {MARKUP}", fix="Shorten it.")
        whole = [arrival(name, "full", share=0.01) for name in ("pdf", MARKUP, *FILLERS[:-1])]
        save_probe(store, probe(here, "claude-code", "1.0", past, arrival("pdf", "absent")))
        save_probe(store, probe(here, "claude-code", "2.0", now, *whole, cut))
        save_probe(
            store, probe(here, "codex", "3.0", past, arrival("pdf", "unknown"), arrival("old", "full"), isolated=False)
        )
        save_probe(store, probe("/elsewhere", "opencode", "4.0", now, arrival("pdf", "full")))
        store._db.execute("DELETE FROM meta WHERE key = 'advice_shelf'")
    with serving(heeded) as (http, _):
        yield SimpleNamespace(
            heeded=heeded,
            http=http,
            record=lambda path, **query: http.get(f"/api/pages{path}", params=query).raise_for_status().json(),
            words=lambda path, **query: words(http.get(path, params=query)),
        )


def words(reply):
    assert reply.status_code == 200, reply.text
    assert "<img" not in reply.text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", reply.text)).split())


def test_the_catalogs_pages_hold_the_terminals_entries_once(site):
    pages = [site.record("/catalog", page=number)["entries"] for number in range(1, 7)]
    assert [entry for page in pages for entry in page] == site.heeded.json("catalog")
    assert max(map(len, pages)) == 20
    assert 'href="/catalog?kind=skill&amp;probe_page=2#probes"' in site.http.get("/catalog?kind=skill").text


def test_a_search_narrows_both_lists_alike(site):
    chance = random.Random(4)
    for name in chance.sample(FILLERS, 3):
        part = name[chance.randrange(6) : -1]
        answer, wanted = site.record("/catalog", q=f" JOBS {part.upper()}"), {n for n in FILLERS if part in n}
        assert {entry["name"] for entry in answer["entries"]} == wanted
        assert {row["by_agent"]["claude-code"]["name"] for row in answer["arrivals"]} == wanted
    assert [entry["name"] for entry in site.record("/catalog", finding="invalid_name")["entries"]] == [MARKUP]
    assert "No add-on matches" in site.words("/catalog", kind="hook")


def test_the_probe_table_has_each_agents_latest_probe_of_this_project_with_the_worst_row_first(site):
    answer = site.record("/catalog")
    assert [(each["agent"], each["version"]) for each in answer["probed"]] == [("claude-code", "2.0"), ("codex", "3.0")]
    shown = site.words("/catalog")
    assert re.search(
        r"filler-104 skill · \S+ truncated not probed pdf skill · \S+ full 1.0% unknown edited since", shown
    )
    assert f"Cut by {MARKUP} Fix: Shorten it." in shown
    assert shown.count("Not isolated") == 1
    assert site.record("/catalog", q="old")["arrivals"][0]["outdated"] == {"codex": "gone"}


@pytest.mark.parametrize("query", ["page=0", "probe_page=x", "kind=nothing", "agent=nobody"])
def test_a_wrong_option_is_refused(site, query):
    assert site.http.get(f"/catalog?{query}").status_code == 400


def test_asking_gives_the_terminals_advice_and_leaves_the_store_as_it_was(site):
    def stored():
        with closing(sqlite3.connect(site.heeded.data / "store.sqlite")) as db:
            return [line for line in db.iterdump() if "advice" in line]

    before, text = stored(), "-charts, it's $(said)"
    answer = site.record("/advisor", text=text, surface="docs")
    assert MARKUP in site.words("/advisor", text=text, surface="docs")
    assert stored() == before
    _, *asking = shlex.split(answer["to_record"])
    assert json.loads(site.heeded(*asking[:2], "--no-record", "--json", *asking[2:]).stdout) == answer["advice"]


def test_relevance_propensity_and_the_verdict_stand_apart(site):
    assert re.search(
        r"Relevance \d+\.\d Propensity 0.556 1 judgement Helped no, it harmed", site.words("/advisor", text="pdf")
    )
    assert "Propensity 0.500 prior-only Helped unknown" in site.words("/advisor", text="charts")


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ({"text": " "}, "The text is empty"),
        ({"surface": "a::b"}, "cannot name a surface"),
        ({"text": "pdf", "surface": "dosc"}, "Did you mean docs?"),
        ({"text": f'">{MARKUP} tulips'}, "To record this"),
    ],
)
def test_a_poor_question_keeps_the_form(site, query, said):
    assert said in (shown := site.words("/advisor", **query))
    assert "The work" in shown


def test_surfaces_observers_proposals_and_the_log(site):
    shown = site.words("/advisor")
    assert "docs:slides charts, pdf (from docs)" in shown
    assert [each["asked"] for each in site.record("/advisor")["surfaces"]] == [1, 1]
    assert re.search(r"audit ~/audit.json, hourly \S+ \S+ 2 0.500", shown)
    assert "unread ~/unread.json, daily unknown unknown" in shown
    assert re.search(r"Proposed: unbind .*vanished on docs", shown)
    assert "85 more: heeded advisor review --limit 0" in shown
    assert "1 of 1 judged useful" in shown and "Descriptive only" in shown


def test_sources_shows_the_doctors_checks_and_a_broken_one(site):
    assert site.record("/sources")["health"] == site.heeded.json("doctor")
    shown = site.words("/sources")
    assert "no problem found" in shown and f"Excluded /clients/{MARKUP}" in shown
    assert "Not in transcript (1 of 1 session)" in shown and "hooks yes cannot" in shown
    settings = site.heeded.home / ".claude/settings.json"
    settings.write_text("{ not json")
    try:
        eventually(lambda: "1 problem claude-code hooks is broken" in site.words("/sources"))
    finally:
        settings.unlink()


def test_no_page_starts_a_program_or_writes(site):
    with open_store(site.heeded.data) as store:
        store._db.execute("DELETE FROM meta WHERE key = 'advice_shelf'")
    done = site.heeded.program(sys.executable, "-c", WITHOUT_PROGRAMS, status=9)
    assert done.stdout.split() == ["CatalogPage", "AdvisorPage", "SourcesPage", "0"]


def test_each_empty_state_gives_its_command(heeded):
    with serving(heeded) as (http, _):
        http.get("/api/pages/sources")  # Waits for the first scan.
        shown = " ".join(words(http.get(path)) for path in ("/catalog", "/advisor", "/sources"))
    for command in ("catalog FOLDER", "probe", "advisor ask TEXT --surface NAME", "advisor tick", "import PATH"):
        assert f"heeded {command}" in shown
