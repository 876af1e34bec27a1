"""A user upgrades heeded: their home and data folder lie where the earlier version left them."""

import json
import sqlite3
from contextlib import closing

import pytest
from compatibility.answers import answer_then, lost_fields
from support import Heeded, one
from support.imported_history import explained
from support.laptop import HOME, PYTHON, on_laptop
from support.real_agents import installed_agent

RUNS = {
    ("kept", "pdf"): ("skill", "model", "main", "ok", None, [0]),
    ("deleted", "pdf"): ("skill", "model", "main", "failed", "execution", [3]),
    ("deleted", "charts"): ("skill", "user", "main", "ok", None, [None]),
    ("deleted", "books"): ("mcp", "model", "main", "failed", "execution", [None]),
    ("deleted", "maps"): ("mcp", "model", "subagent", "ok", None, [None]),
    ("deleted", "rg"): ("tool", "model", "main", "ok", None, [0]),
    ("deleted-codex", "pdf"): ("skill", "model", "main", "incomplete", None, []),
    ("imported", "pdf"): ("skill", "model", "main", "ok", None, [0]),
    ("hooked", "pdf"): ("skill", "model", "main", "ok", None, [0]),
    ("telemetry", "pdf"): ("skill", "model", "main", "ok", None, [0]),
}
SPOOLED = {("spooled", "pdf"): ("skill", "model", "main", "ok", None, [0])}
SESSIONS = {
    "kept": ("completed", ["charts", "pdf"], 15),
    "deleted": ("completed", ["charts", "pdf"], 50),
    "deleted-codex": ("interrupted", ["pdf"], 10),
    "imported": ("completed", ["pdf"], 15),
    "telemetry": ("completed", None, 15),
    "hooked": ("completed", None, None),
    "spooled": ("completed", None, None),
}


@pytest.fixture
def upgraded(home, heeded: Heeded):
    def answer(line, *args):
        return json.loads(
            heeded.program(*on_laptop(home, PYTHON, "-m", "heeded", *line.split(), *args, "--json")).stdout
        )

    return answer


def summary(runs):
    def told(run):
        exit_codes = [use["exit_code"] for use in run["resources"]]
        return *(run[name] for name in ("kind", "trigger", "actor", "status", "broke_at")), exit_codes

    return {(run["session"], run["addon"]): told(run) for run in runs}


def ids(runs):
    return {(run["session"], run["addon"]): run["id"] for run in runs}


def in_store(home, statement, *values):
    with closing(sqlite3.connect(home / ".local/share/heeded/store.sqlite")) as db, db:
        return db.execute(statement, values).fetchall()


def change_rules(home):
    """As an upgrade does that raises `RULES`."""
    in_store(home, "UPDATE meta SET value = 0 WHERE key = 'rules'")


def test_the_history_opens_whole(home, upgraded):
    """The transcripts of the forgotten and the excluded session are still on disk, and stay out."""
    now = {line: upgraded(line) for line in ("runs", "sessions", "outcome list", "why pdf")}

    assert (summary(now["runs"]), len(now["runs"])) == (RUNS | SPOOLED, 11)
    assert ids(answer_then(home, "runs")).items() <= ids(now["runs"]).items()
    assert {
        each["id"]: (each["ending"], each["offered"], each["tokens"] and each["tokens"]["output"])
        for each in now["sessions"]
    } == SESSIONS
    outcome = one(now["outcome list"])
    assert [outcome[name] for name in ("result", "score", "task", "sessions")] == ["passed", 0.9, "invoice", ["hooked"]]
    pdf = one(now["why pdf"])
    assert (pdf["description"], pdf["offered"], pdf["runs"], pdf["broke"]) == ("Handles pdf jobs.", 4, 7, 1)
    assert pdf["followed"]["broken"] == 1, "only the store remembers the check of a deleted transcript"
    for line, answer in now.items():
        assert not lost_fields(answer_then(home, line), answer), line


def test_new_rules_explain_the_stored_tracks_again(home, upgraded):
    """The runs are removed, so they can only come back from the tracks."""
    change_rules(home)
    in_store(home, "DELETE FROM runs")

    runs = upgraded("runs")

    assert summary(runs) == RUNS | SPOOLED
    assert ids(answer_then(home, "runs")).items() <= ids(runs).items()
    assert [run["session"] for run in runs if run["attempt"]] == ["hooked"]
    assert one(upgraded("why pdf"))["followed"]["broken"] == 1


def test_explanations_and_checks_outlast_new_rules_unless_their_session_changes(home, upgraded):
    explanation = one(in_store(home, "SELECT run, agent, session, record FROM explanations"))
    run, checked = explanation[0], "SELECT 1 FROM checks WHERE session = 'deleted'"
    upgraded("scan")  # This heeded may judge the run otherwise than the frozen one did.
    in_store(home, "INSERT OR IGNORE INTO explanations VALUES (?, ?, ?, ?)", *explanation)

    change_rules(home)
    assert one(upgraded("explain", run)["explanation"]["sentences"])["text"] == "Its script failed."
    assert in_store(home, checked)

    change_rules(home)
    in_store(home, "UPDATE runs SET record = x'00'")
    in_store(home, "UPDATE sessions SET ended = ended - 1")
    assert upgraded("explain", run)["explanation"] is None
    assert not in_store(home, checked)


def test_an_explanation_outlasts_an_upgrade_that_only_encodes_its_run_differently(home, upgraded):
    select = "SELECT run, runs.record FROM explanations JOIN runs ON runs.id = run"
    run, before = one(in_store(home, select))
    assert one(upgraded("explain", run)["explanation"]["sentences"])["text"] == "Its script failed."
    assert one(in_store(home, select))[1] != before


def test_advice_probes_studies_and_installed_hooks_are_remembered(home, upgraded):
    match = (home / "kept/match.txt").read_text()
    assert upgraded(f"advisor outcome {match} pdf --useful --evidence", "It read the invoice.")["status"] == "unchanged"

    notes = one(upgraded("why AGENTS.md"))
    assert (one(notes["probes"])["arrival"]["delivery"], one(notes["studies"])["verdict"]) == ("full", "helps")

    upgraded("hooks remove --agent claude-code --yes")
    assert not (home / ".claude/settings.json").exists(), "the receipt says that heeded made this file"


def test_a_bundle_and_an_export_import(home):
    (bundled, _), (exported, _) = explained(home / "kept/bundle.jsonl"), explained(home / "kept/atif.json")
    assert summary(bundled) == RUNS
    assert one(exported)["id"] == ids(answer_then(home, "runs"))["deleted-codex", "pdf"]


def test_a_snapshot_verifies(home, heeded):
    heeded("snapshot", "--verify", str(home / "kept/snapshot"))


def test_a_baseline_gates_a_probe(home, heeded):
    installed_agent("codex")
    (home / "atlas/AGENTS.override.md").write_text("In place of the other file.\n")
    line = on_laptop(home, PYTHON, "-m", "heeded", "probe", "--agent", "codex", "--check", HOME / "kept/baseline.json")
    assert "AGENTS.md is absent. The baseline has it full" in heeded.program(*line, status=1).stdout


def test_a_rule_added_after_the_upgrade_hides_no_stored_result(home, upgraded):
    with one(list(home.rglob("SKILL.rules.toml"))).open("a") as rules:
        rules.write('\n[[rule]]\nid = "added"\nmust_not = "write uv.lock"\n')

    assert one(upgraded("why pdf"))["followed"]["broken"] == 1
