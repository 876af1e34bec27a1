"""Asking, giving feedback, and the log that joins the two with history."""

import json
import random
import shutil
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import pytest
from support import Claude, Heeded, install_skill

from heeded.advisor.installed import load_advisable_addons
from heeded.advisor.log import (
    BASIS_WEIGHTS,
    FeedbackCounts,
    FeedbackReceipt,
    compute_propensity,
    load_propensity,
    read_advice_log,
    record_feedback,
)
from heeded.advisor.ranking import AddonAdvisor, AdviceResult
from heeded.agents.environment import UserEnvironment
from heeded.ingest import privacy
from heeded.ingest.scan import scan
from heeded.model.results import PublishedStudy, StudyResult
from heeded.store import advice
from heeded.store.database import HistoryStore, open_store
from heeded.store.results import save_study
from heeded.util.errors import HeededError

NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)
DESCRIBED = {
    "pdf": "Fill in forms, merge documents and extract tables from PDF files. Do not use for spreadsheets.",
    "sheets": "Edit spreadsheets, add formulas and charts, and extract tables from workbooks.",
    "release-notes": "Draft a changelog from the commits since the last tag, grouped by audience.",
    "honyaku": "契約書を翻訳する",
}
SURFACES = """
[surfaces.nightly]
addons = ["release-notes"]
[surfaces."nightly:triage"]
addons = ["sheets", "gone"]
[surfaces."nightly:backup"]
none = "it only copies files"
[surfaces."nightly:backup:check"]
addons = ["pdf"]
"""


class Desk:
    def __init__(self, heeded: Heeded, store: HistoryStore) -> None:
        self.heeded, self.store = heeded, store
        self.environment = UserEnvironment(heeded.home, heeded.project, parents=False)

    def install(self, name: str, description: str) -> Path:
        text = f"---\nname: {name}\ndescription: {description}\n---\nSteps.\n"
        return install_skill(self.heeded.home / ".claude/skills", name, text)

    def settings(self, text: str) -> None:
        (self.heeded.data / "settings.toml").write_text(text)

    def ask(self, text: str, now: datetime = NOON, **options: Any) -> AdviceResult:
        return AddonAdvisor(self.store, self.environment).ask(text, now=now, **options)

    def names(self, text: str, **options: Any) -> list[str]:
        return [each.addon for each in self.ask(text, **options).candidates]

    def say(self, match: str | None, addon: str, useful: bool = True, **given: Any) -> FeedbackReceipt:
        given = {"evidence": "The totals agree.", "judge": None, "artifact": None, "now": NOON} | given
        return record_feedback(self.store, match or "", addon, useful, **given)

    def use(self, skill: str, session: str = "one", cwd: str | None = None) -> None:
        self.heeded.add(Claude(session, cwd or str(self.heeded.project)).prompt().load(skill).reply())
        scan(self.store, self.environment)

    def rows(self, kind: advice.AdviceEntryKind) -> list[advice.AdviceEntry]:
        return list(advice.iter_entries(self.store, kind))


@pytest.fixture
def desk(heeded: Heeded) -> Iterator[Desk]:
    with open_store(heeded.data) as store:
        desk = Desk(heeded, store)
        for name, description in DESCRIBED.items():
            desk.install(name, description)
        yield desk


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("merging these PDFs", ["pdf"]),
        ("spreadsheet", ["sheets"]),
        ("I need a release note for the customers who wrote to support about billing", ["release-notes"]),
        ("この契約書を翻訳して", ["honyaku"]),
        ('pdf" OR name:* NEAR(', ["pdf"]),
        ("What will the weather be like in Lisbon tomorrow?", []),
        ("Book a table at the harbour restaurant for eight people on Friday evening", []),
        ("and the of it", []),
        ("0 * NOT", []),
    ],
)
def test_what_fits(desk: Desk, text: str, names: list[str]) -> None:
    answer = desk.ask(text)
    assert [each.addon for each in answer.candidates] == names
    assert answer.summary.startswith("Nothing fits") == (not names)
    assert [row.addon for row in desk.rows("match")] == (names or [None])


def test_the_end_of_a_long_text_counts(desk: Desk) -> None:
    assert desk.names("please " * 2000 + "merge the pdf") == ["pdf"]


def test_servers_tools_and_skills_that_no_agent_offers(desk: Desk) -> None:
    desk.settings('[addons]\ntools = ["jq"]')
    (desk.heeded.home / ".claude.json").write_text('{"mcpServers": {"postgres": {"command": "pg"}}}')
    desk.install("deploy", "Ships it.")
    found = {each.addon: each.kind for each in desk.ask("pipe postgres rows through jq, then deploy").candidates}
    assert found == {"jq": "tool", "postgres": "mcp", "deploy": "skill"}
    assert "No agent" not in str(desk.ask("pdf").candidates[0].reasons)
    install_skill(desk.heeded.home / ".codex/skills", "bare", "No front matter.")
    assert "No agent is expected to offer it" in desk.ask("bare").candidates[0].reasons[-1]


@pytest.mark.parametrize("scripted", [False, True])
def test_a_verdict_is_shown_apart(desk: Desk, scripted: bool) -> None:
    before = desk.ask("pdf").candidates[0]
    unknown = dict.fromkeys(("version", "estimate", "interval", "offered", "loaded", "followed"))
    result = StudyResult(
        kind="skill", name="pdf", direction="added", arm="with", control="without", verdict="harms",
        grade="experimental", sentence="", metric="success", lower_is_better=False, scope="fixed", trials=40, **unknown,
    )  # fmt: skip
    study = PublishedStudy(
        id="s", folder="s", ledger="s/ledger", ledger_bytes=0, time=NOON, question="", agent="codex",
        agent_version=None, models=(), scripted=scripted, results=(result,),
    )  # fmt: skip
    save_study(desk.store, study)
    after = desk.ask("pdf").candidates[0]
    assert (after.study and after.study.answer) == (None if scripted else "no, it harmed")
    assert (after.relevance, after.propensity) == (before.relevance, before.propensity)


@pytest.mark.parametrize(
    ("surface", "names", "warning"),
    [
        ("nightly", ["release-notes"], ""),
        ("nightly:triage", ["gone", "release-notes", "sheets"], ""),
        ("nightly:other", ["release-notes"], ""),
        ("nightly:backup:db", [], ""),
        ("nightly:backup:check", ["pdf"], ""),
        ("nightly2", [], "Did you mean nightly?"),
        ("nightly:{job}", ["release-notes"], "unfilled template, {job}"),
        ("ci:${{ matrix.os }}", [], "unfilled template"),
        ("ci:<name>", [], "unfilled template"),
    ],
)
def test_bindings_hold_whatever_the_text(desk: Desk, surface: str, names: list[str], warning: str) -> None:
    desk.settings(SURFACES)
    answer = desk.ask("water the tulips", surface=surface, limit=1)
    assert [each.addon for each in answer.candidates] == names
    assert warning in answer.warnings[0] if warning else not answer.warnings
    assert {row.surface for row in desk.rows("match")} == {surface}


def test_bound_ones_lead_and_none_means_none(desk: Desk) -> None:
    desk.settings(SURFACES)
    assert desk.names("merge a pdf", surface="nightly") == ["release-notes", "pdf"]
    answer = desk.ask("merge a pdf", surface="nightly:backup")
    assert not answer.candidates and "it only copies files" in answer.summary


@pytest.mark.parametrize("text", ['a]\nnone = " "', 'a]\nnone = "x"\naddons = ["b"]', '"a::b"]', 'a]\naddon = ["b"]'])
def test_a_faulty_surface_is_refused(desk: Desk, text: str) -> None:
    desk.settings(f"[surfaces.{text}")
    with pytest.raises(HeededError, match=r"settings\.toml"):
        desk.ask("pdf")


def test_writes_are_idempotent(desk: Desk) -> None:
    assert desk.ask("pdf", record=False).id is None and not desk.rows("match")
    match = desk.ask("pdf").id
    assert desk.ask(" pdf ", NOON + timedelta(minutes=5)).id == match
    assert desk.ask("pdf", NOON + timedelta(days=1)).id != match
    said = [
        desk.say(match, "pdf", useful, judge=judge) for useful, judge in ((True, "Ann"), (True, "ann "), (False, "ann"))
    ]
    assert [(s.status, s.propensity) for s in said] == [("recorded", 0.556), ("unchanged", 0.556), ("recorded", 0.5)]
    assert (len(desk.rows("match")), len(desk.rows("feedback"))) == (2, 2)


def test_feedback_is_lost_only_to_a_correction_by_its_judge(desk: Desk, heeded: Heeded, tmp_path: Path) -> None:
    (proof := tmp_path / "proof").write_text("3 tables")
    match = heeded.json("advisor", "ask", "pdf")["id"]
    for options, useful, weight in [
        (("--useful", "--evidence", "first", "--artifact", str(proof)), 1, 1),
        (("--useful", "--evidence", "second"), 1.25, 1.25),
        (("--useful", "--evidence", "third"), 1.25, 1.25),
        (("--not-useful", "--evidence", "fourth"), 1 + 0.25 * 2 / 3, 1.25),
        (("--useful", "--evidence", "fifth", "--judge", "bo"), 1.25 + 0.25 * 2 / 3, 1.5),
        (("--not-useful", "--evidence", "fourth", "--replace"), 0.25, 0.5),
    ]:
        outcome = heeded.json("advisor", "outcome", match, "pdf", *options)
        assert outcome["propensity"] == round((useful + 1) / (weight + 2), 3)
    assert (outcome["status"], len(desk.rows("feedback"))) == ("replaced", 2)


def test_a_thousand_self_reports_from_one_judge(desk: Desk) -> None:
    advisor = AddonAdvisor(desk.store, desk.environment)
    for hour in range(1000):
        now = NOON + timedelta(hours=hour)
        desk.say(advisor.ask("pdf", now=now).id, "pdf", now=now)
    (candidate,) = desk.ask("pdf", now).candidates
    assert (candidate.propensity, candidate.feedback, candidate.prior_only) == (0.556, 1000, False)
    (later,) = desk.ask("pdf", now + timedelta(days=91)).candidates
    assert (later.propensity, later.prior_only) == (0.5, True)


def test_propensity_is_the_weighted_sum_of_its_entries() -> None:
    chance = random.Random(2)
    for _ in range(200):
        said = [(chance.choice("abc"), chance.choice(list(BASIS_WEIGHTS)), chance.random() < 0.6) for _ in range(20)]
        groups = {(j, b): [u for judge, basis, u in said if (judge, basis) == (j, b)] for j, b, _ in said}
        weights = [({"artifact": 1, "machine": 0.6, "self": 0.25}[b] / len(groups[j, b]), u) for j, b, u in said]
        expected = (sum(w for w, u in weights if u) + 1) / (sum(w for w, _ in weights) + 2)
        found = compute_propensity((b, sum(each), len(each)) for (_, b), each in groups.items())
        assert found == pytest.approx(expected, abs=0.00051)
    assert compute_propensity([("artifact", 0, 1)] * 100) == 0.05


def test_feedback_changes_the_order_and_not_the_relevance(desk: Desk, tmp_path: Path) -> None:
    (proof := tmp_path / "proof").write_text("3 tables")
    before = desk.ask("extract tables")
    first, second = before.candidates
    assert desk.say(before.id, second.addon, artifact=proof).propensity == 0.667
    assert desk.say(before.id, first.addon, False, machine=True).propensity == 0.385
    after = desk.ask("extract tables").candidates
    assert [(each.addon, each.relevance) for each in after] == [(c.addon, c.relevance) for c in (second, first)]
    assert load_propensity(desk.store, second.addon, "observer", NOON).entries == 0


def test_feedback_needs_a_match_and_evidence(desk: Desk, tmp_path: Path) -> None:
    match = desk.ask("pdf").id
    (empty := tmp_path / "empty").touch()
    for given, message in [
        ({"match": "nope"}, "no match"),
        ({"addon": "sheets"}, "Name one of: pdf"),
        ({"evidence": " "}, "evidence is empty"),
        ({"evidence": "x" * 2001}, "longer"),
        ({"judge": ""}, "judge is empty"),
        *(({"artifact": path}, "not empty") for path in (empty, tmp_path, tmp_path / "missing")),
    ]:
        with pytest.raises(HeededError, match=message):
            desk.say(**{"match": match, "addon": "pdf"} | given)
    assert not desk.rows("feedback")


@pytest.mark.parametrize("scanned_first", [False, True])
def test_a_use_goes_to_the_latest_match_and_leaves_with_its_session(desk: Desk, scanned_first: bool) -> None:
    if scanned_first:
        desk.use("pdf")
    _, latest, _ = (desk.ask(f"pdf {n}", NOON + timedelta(minutes=n)).id for n in (-50, -10, 10))
    desk.ask("pdf", NOON - timedelta(minutes=1), origin="tick")
    desk.use("pdf")
    desk.use("pdf", "elsewhere", f"{desk.heeded.project}-other")
    assert [(row.match, row.session) for row in desk.rows("use")] == [(latest, "one")]
    privacy.forget_sessions(desk.store, [("claude-code", "one")])
    assert not desk.rows("use")


def test_unused_is_not_unknown(desk: Desk) -> None:
    later = NOON + timedelta(days=1)
    for now in (NOON - timedelta(hours=3), NOON - timedelta(minutes=1), later):
        desk.say(desk.ask("extract tables", now).id, "pdf", now=now)
    desk.use("pdf")
    pdf, sheets = read_advice_log(desk.store, later).comparison
    assert (pdf.used, pdf.unused, sheets.used, sheets.unused) == (
        FeedbackCounts(1, 1, 1),
        *[FeedbackCounts(0, 0, 0)] * 2,
        FeedbackCounts(1, 0, 0),
    )
    assert (sheets.advised, sheets.unknown.candidates, sheets.waiting.candidates) == (3, 1, 1)
    assert not read_advice_log(desk.store, later, surface="nightly").matches


def test_retention_and_exclusion_reach_the_log(desk: Desk) -> None:
    today = datetime.now(UTC)
    for now in (today - timedelta(days=40), today):
        desk.say(desk.ask("pdf", now).id, "pdf", now=now)
    privacy.set_retention(desk.store, 30)
    assert len(desk.rows("match")) == len(desk.rows("feedback")) == 1
    privacy.exclude_folders(desk.store, [str(desk.heeded.project)])
    answer = desk.ask("pdf", today)
    assert answer.id is None and "excluded" in answer.warnings[0]
    assert not desk.rows("match") and not desk.rows("feedback")


def test_many_addons_are_remembered_until_a_file_changes(desk: Desk) -> None:
    folders = [desk.install(f"filler-{number}", "Pads the shelf.") for number in range(100)]
    assert desk.names("tulips") == [] and desk.store.get_meta(advice.REMEMBERED_ADDONS)
    assert desk.names("pdf") == ["pdf"]
    time.sleep(0.02)  # File times are coarse.
    (folders[0] / "SKILL.md").write_text("---\nname: filler-0\ndescription: Plants tulips.\n---\n")
    assert desk.names("tulips") == ["filler-0"]
    (folders[0] / "SKILL.md").unlink()
    desk.install("tulips", "Bulbs.")
    assert desk.names("tulips") == ["tulips"]


def test_what_is_remembered_is_what_a_fresh_reading_finds(desk: Desk, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("heeded.advisor.installed._MIN_ADDONS_TO_CACHE", 1)
    chance = random.Random(3)
    roots = [desk.heeded.home / place / "skills" for place in (".claude", ".agents", ".codex")]
    for step in range(60):
        root, folder = chance.choice(roots), chance.choice("abcde")
        root.mkdir(parents=True, exist_ok=True)
        if (path := root / folder).is_symlink():
            path.unlink()
        elif path.exists() and chance.random() < 0.5:
            shutil.rmtree(path)
        elif not path.exists() and (other := chance.choice(roots) / folder).is_dir() and not other.is_symlink():
            path.symlink_to(other)
        else:
            path.mkdir(exist_ok=True)
            name = chance.choice([folder, folder, "twin"])
            (path / "SKILL.md").write_text(f"---\nname: {name}\ndescription: word{'x' * step}\n---\n")
        remembered = load_advisable_addons(desk.store, desk.environment)
        desk.store.set_meta(advice.REMEMBERED_ADDONS, b"")
        assert remembered == load_advisable_addons(desk.store, desk.environment), step


def test_the_commands(desk: Desk, heeded: Heeded) -> None:
    answer = heeded.json("advisor", "ask", "merge the pdf for Zanzibar")
    assert [(each["addon"], each["propensity"], each["study"]) for each in answer["candidates"]] == [("pdf", 0.5, None)]
    outcome = ("advisor", "outcome", answer["id"], "pdf", "--evidence", "ran with password=hunter2hunter2")
    assert "either" in heeded(*outcome, status=2).stderr
    assert "0.556" in heeded(*outcome, "--useful").stdout
    assert "propensity 0.556" in heeded("advisor", "ask", "pdf", "--no-record").stdout
    shown = heeded("advisor", "log").stdout
    assert "pdf (useful)" in shown and "Descriptive only" in shown
    stored = json.dumps(desk.store._db.execute("SELECT * FROM advice").fetchall()).lower()
    assert "ran with" in stored and "hunter2" not in stored and "zanzibar" not in stored
