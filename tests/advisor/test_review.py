"""Each note of the review, beside the case that must not raise it."""

import os
from datetime import UTC, datetime, timedelta

import pytest
from support import Claude
from support.skills import install_skill

from heeded.advisor.log import record_feedback
from heeded.advisor.ranking import AddonAdvisor
from heeded.advisor.review import build_review
from heeded.advisor.tick import run_tick
from heeded.agents.environment import UserEnvironment
from heeded.ingest.scan import scan
from heeded.model.results import PublishedStudy, StudyResult
from heeded.store.database import open_store
from heeded.store.results import save_study
from heeded.util.ranking import Ranker

START = datetime(2026, 3, 1, 11, 30, tzinfo=UTC)
BOUND = '[surfaces.nightly]\naddons = ["pdf"]\n'


class Team:
    def __init__(self, heeded, store):
        self.heeded, self.store, self.environment = heeded, store, UserEnvironment(heeded.home, heeded.project)
        for name in ("pdf", "xlsx"):
            install_skill(heeded.home / ".claude/skills", name)

    def declare(self, text):
        (self.heeded.data / "settings.toml").write_text(text)

    def ask(self, days, surface, text="pdf", useful=None):
        for day in days:
            now = START + timedelta(days=day)
            advice = AddonAdvisor(self.store, self.environment).ask(text, surface=surface, now=now)
            if useful is not None:
                record_feedback(self.store, advice.id, text, useful, "seen", None, None, now)

    def work(self, days, skill=None, cwd=None):
        for day in days:
            session = Claude(f"s-{day}-{bool(cwd)}", cwd or str(self.heeded.project), f"{START + timedelta(day):%F}")
            self.heeded.add(session.use(skill) if skill else session.prompt().reply())
        scan(self.store, self.environment)

    def tick(self, day):
        run_tick(self.heeded.data, self.environment, START + timedelta(days=day), 60)

    def study(self, verdict, version=None, scripted=False):
        unknown = dict.fromkeys(("estimate", "interval", "offered", "loaded", "followed"))
        arms = {"direction": "added", "arm": "with", "control": "without", "trials": 40, "scope": "fixed"}
        said = {"verdict": verdict, "grade": "experimental", "sentence": f"It {verdict}.", "metric": "pass"}
        result = StudyResult(
            kind="skill", name="pdf", version=version, lower_is_better=False, **unknown, **arms, **said
        )
        place = {"id": "s1", "folder": "/s", "ledger": "/s/l", "ledger_bytes": 0, "time": START, "question": "?"}
        agent = {"agent": "claude-code", "agent_version": None, "models": (), "scripted": scripted}
        save_study(self.store, PublishedStudy(results=(result,), **place, **agent))

    def notes(self, code, day=40):
        found = build_review(self.store, AddonAdvisor(self.store, self.environment), START + timedelta(days=day)).notes
        return {" on ".join(filter(None, (n.addon, n.surface))): n.evidence for n in found if n.code == code}


@pytest.fixture
def team(heeded):
    with open_store(heeded.data) as store:
        yield Team(heeded, store)


def test_an_addon_is_within_reach_by_binding_by_text_or_by_past_advice(team):
    assert not team.notes("unreachable")
    team.declare(BOUND)
    team.ask([0], None, "xlsx")
    assert list(team.notes("unreachable")) == ["xlsx"]
    team.declare(BOUND + 'text = "xlsx"')
    assert not team.notes("unreachable")
    team.declare(BOUND)
    team.ask([1], "nightly", "xlsx")
    assert not team.notes("unreachable")


def test_a_tick_does_not_make_a_surface_consulted(team):
    team.declare(BOUND + '[surfaces.deploy]\nnone = "By hand."\n[surfaces.night]\n')
    team.tick(0)
    assert "tick's own consultations do not count" in team.notes("unconsulted")["nightly"]
    team.ask([1], "nightly:triage")
    assert list(team.notes("unconsulted")) == ["night"]
    assert list(team.notes("unconsulted", day=100)) == ["night", "nightly"]


def test_nine_addons_crowd_a_surface_and_templates_are_flagged(team):
    team.declare(f'[surfaces.a]\naddons = {list("12345678")}\n[surfaces."a:b"]\naddons = ["9", "1"]\n')
    assert team.notes("crowded") == {"a:b": "It holds 9 add-ons, 7 of them inherited."}
    team.ask(range(3), "a:{job}", useful=True)
    assert (list(team.notes("template")), team.notes("bind")) == (["a:{job}"], {})


def test_silence_is_a_stop_only_where_the_work_went_on(team):
    team.work(range(3), "pdf")
    team.work(range(3, 7), cwd="/elsewhere")
    team.work([3])
    assert not team.notes("stopped")
    team.work([4, 5])
    assert "3 of 3 sessions until 2026-03-03, and in none of the 3 since" in team.notes("stopped")["pdf"]
    assert not team.notes("stopped", day=10)


def test_an_observer_that_never_changes_or_stops_reporting(team):
    team.declare(BOUND + '[observers.pdf]\nreport = "r.csv"\nidentity = ["id"]\ncadence = "daily"\n')
    (report := team.heeded.project / "r.csv").write_text("id\n1\n")
    for day in range(15):
        assert day < 14 or not team.notes("unbind")
        os.utime(report, (0, (START + timedelta(days=day)).timestamp()))
        team.tick(day)
    assert not team.notes("stopped", day=15)
    assert "26 days old" in team.notes("stopped")["pdf"]
    assert "not useful in all 14" in team.notes("unbind")["pdf on nightly"]


def test_uses_propose_a_binding_and_then_a_study(team):
    team.declare("[surfaces.nightly]\n")
    team.ask(range(4), "nightly")
    team.work(range(2), "pdf")
    assert not team.notes("bind")
    team.work(range(2, 5), "pdf")
    assert "4 times, and used or called useful in 4" in team.notes("bind")["pdf on nightly"]
    assert not team.notes("study")
    team.ask([4], "nightly")
    team.declare(BOUND)
    assert (team.notes("bind"), team.notes("unbind"), list(team.notes("study"))) == ({}, {}, ["pdf"])
    team.study("helps", version="another")
    assert team.notes("study")
    team.study("helps")
    assert not team.notes("study")


def test_unused_counts_against_a_binding_only_where_a_use_could_be_seen(team):
    team.declare(BOUND)
    team.ask(range(10), "nightly:triage")
    for day in range(10):
        team.tick(day)
    team.work(range(9))
    assert not team.notes("unbind")
    team.work([9])
    assert "Never used, in 10 matches" in team.notes("unbind")["pdf on nightly"]


def test_feedback_harm_and_absence_propose_unbinding(team):
    team.declare('[surfaces.nightly]\naddons = ["pdf", "xlsx", "gone"]\n')
    team.ask(range(5), "nightly", "xlsx", useful=False)
    team.ask(range(4), "nightly", "pdf", useful=False)
    team.study("harms", scripted=True)
    assert list(team.notes("unbind")) == ["gone on nightly", "xlsx on nightly"]
    team.study("harms")
    assert team.notes("unbind")["pdf on nightly"] == "Study s1: It harms. [experimental]"


def test_the_command_edits_nothing_and_leaves_no_match(team):
    def files():
        paths = (*team.heeded.home.rglob("*"), team.heeded.data / "settings.toml")
        return {path: path.read_bytes() for path in paths if path.is_file()}

    team.declare('[surfaces.nightly]\naddons = ["gone\\u001b[2J"]\n')
    before, shown = files(), team.heeded("advisor", "review").stdout
    assert "Proposed: unbind" in shown
    assert "pdf, xlsx" in shown
    assert "\x1b" not in shown
    assert all(note["evidence"] and note["next"] for note in team.heeded.json("advisor", "review")["notes"])
    assert (files(), team.store._db.execute("SELECT count(*) FROM advice").fetchone()) == (before, (0,))


def test_the_words_are_indexed_once_for_all_surfaces(team, monkeypatch):
    built = []
    monkeypatch.setattr("heeded.advisor.ranking.Ranker", lambda texts: built.append(texts) or Ranker(texts))
    team.declare("".join(f'[surfaces.s{number}]\ntext = "pdf"\n' for number in range(3)))
    team.tick(0)
    assert (list(team.notes("unreachable")), len(built)) == (["xlsx"], 2)
