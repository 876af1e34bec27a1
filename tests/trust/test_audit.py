"""Each check fires on its own fault, and none on a sound history."""

import json
import os
import shutil

import pytest
from support import Claude, Codex
from support.launched import launched

from heeded.agents.environment import UserEnvironment
from heeded.ingest.exchange.importer import import_paths
from heeded.ingest.scan import scan
from heeded.reports.sources.audit import assess_readiness, audit_store
from heeded.store import outcomes, queries, rows
from heeded.store.database import open_store
from heeded.store.queries import HistoryFilters


def found(store):
    store.scan()
    return [(problem.code, problem.severity) for problem in audit_store(store)]


def damage_run(store, change):
    """The chain cannot be led into some faults from outside, so they are planted in what it stored."""
    assert found(store) == []
    [run] = queries.iter_runs(store, HistoryFilters())
    change(run)
    store._db.execute("UPDATE runs SET record = ?", (rows.encode_record(run),))


def test_work_dated_before_its_request_fails_the_command(heeded):
    heeded.add(session := Claude().use("pdf"))
    assert "No problem in 1 session and 1 run." in heeded("audit").stdout
    session.rows[0]["timestamp"] = "2026-03-02T13:00:00.000Z"
    heeded.add(session)
    [problem] = json.loads(heeded("audit", "--json", status=1).stdout)["problems"]
    assert (problem["code"], [place["line"] for place in problem["evidence"]]) == ("impossible_order", [1, 2])


def test_a_result_before_its_call(heeded, store):
    heeded.add(Claude().use("pdf"))
    assert found(store) == []
    track = rows.ACTOR_EVENTS_DECODER.decode(store._db.execute("SELECT record FROM tracks").fetchone()[0])
    next(event for event in track.events if hasattr(event, "end_line")).end_line = 1
    store._db.execute("UPDATE tracks SET record = ?", (rows.encode_record(track),))
    assert found(store) == [("impossible_order", "error")]


def test_two_threads_that_name_each_other_as_parent(heeded, store):
    heeded.add(Codex("a").subagent("b").use("pdf"), Codex("b").subagent("a").use("pdf"))
    assert [code for code, severity in found(store) if severity == "error"] == ["parent_cycle"]


def test_a_grade_above_its_inputs(heeded, store):
    heeded.add(Claude().use("pdf"))
    damage_run(store, lambda run: setattr(run.resources[0], "grade", "inferred"))
    assert found(store) == [("grade_above_inputs", "error")]


def test_verifiers_that_disagree(heeded, store):
    launched(heeded, Claude().use("pdf"), "t")
    for verifier in ("tests", "linter"):
        outcomes.add_outcome(store, outcomes.build_outcome_from_token("t", "passed", verifier))
    assert found(store) == []
    outcomes.add_outcome(store, outcomes.build_outcome_from_token("t", "failed", "judge"))
    assert found(store) == [("conflicting_verifiers", "error")]


def test_an_offer_from_a_source_that_cannot_show_one(heeded, store):
    heeded.add(Claude().offer("pdf").use("pdf"))
    assert found(store) == []
    store._db.execute("UPDATE sources SET channel = 'hooks'")
    assert set(found(store)) == {("beyond_ability", "error")}


@pytest.mark.parametrize(
    ("damage", "severity"),
    [
        ("DELETE FROM sessions", "error"),
        ("DELETE FROM listings", "error"),
        ("UPDATE sources SET path = 'elsewhere'", "error"),
        ("UPDATE tracks SET actor = 'helper'", "warning"),
        ("INSERT INTO task_keys VALUES ('0123', 'x')", "warning"),
        ("INSERT INTO outcomes VALUES ('1', 'unseen', 'tests', 'passed', NULL, NULL, 0)", "warning"),
    ],
)
def test_an_orphan_reference(heeded, store, damage, severity):
    heeded.add(Claude().offer("pdf").use("pdf"))
    assert found(store) == []
    store._db.execute(damage)
    assert [(problem.code, problem.severity) for problem in audit_store(store)] == [("orphan_reference", severity)]


def test_every_recording_is_quiet_from_all_its_sources(recordings, tmp_path):
    noisy, files = {}, sorted(recordings.glob("*/*/expected.json"))
    for number, folder in enumerate(file.parent for file in files):
        home = shutil.copytree(folder / "home", tmp_path / f"home-{number}", copy_function=shutil.copyfile)
        for below, _, _ in os.walk(home):
            os.chmod(below, 0o700)
        with open_store(tmp_path / f"data-{number}") as store:
            scan(store, environment := UserEnvironment(home, home, parents=False))
            assert queries.list_sessions(store, HistoryFilters()), folder
            others = [path for path in (folder / "hooks.jsonl", folder / "otlp") if path.exists()]
            import_paths(store, environment, others, folder.parent.name)
            if messages := [problem.message for problem in audit_store(store)]:
                noisy[f"{folder.parent.name}/{folder.name}"] = messages
    assert files
    assert noisy == {}


def test_a_failure_that_telemetry_only_implies_is_graded_inferred(heeded, recordings):
    heeded("import", str(recordings / "copilot-cli/c-script-fails/otlp"))
    (run,) = heeded.runs()
    assert [(finding["code"], finding["grade"]) for finding in run["findings"]] == [("script_failed", "inferred")]
    heeded("audit")


def with_runs(builder, count, failing=0, body="Steps."):
    session = builder()
    for number in range(count):
        session.use("pdf", int(number < failing), body)
    return session


@pytest.mark.parametrize(
    ("ours", "theirs", "body", "supports", "lacking"),
    [
        (1, 0, "Steps.", None, ["1 more run of codex"]),
        (5, 4, "Steps.", "presence", ["1 more run of codex"]),
        (16, 5, "Steps.", "presence", ["balance: claude-code has 16 runs to the 5 of codex"]),
        (5, 5, "Other steps.", "presence", ["an add-on version that every agent ran"]),
        (15, 5, "Steps.", "description", ["5 more runs of claude-code, 15 more runs of codex", "a failure from codex"]),
        (20, 20, "Steps.", "description", ["a failure from codex", "a verified outcome for claude-code, codex"]),
    ],
)
def test_what_a_comparison_of_agents_lacks(heeded, store, ours, theirs, body, supports, lacking):
    heeded.add(with_runs(Claude, ours, 1), with_runs(Codex, theirs, 0, body).prompt().reply())
    store.scan()
    answer = assess_readiness(store, HistoryFilters())
    assert answer.supports == supports
    assert next(level for level in answer.levels if not level.met).lacking[:2] == lacking


def test_confirmation_needs_failures_and_verified_outcomes_of_each(heeded, store):
    heeded.add(with_runs(Claude, 20, 1), with_runs(Codex, 20))
    store.scan()
    for agent, result in (("claude-code", "passed"), ("codex", "failed")):
        assert assess_readiness(store, HistoryFilters()).supports == "description"
        run = list(queries.iter_runs(store, HistoryFilters(agent=agent)))[-1]
        run.attempt = outcomes.add_outcome(store, outcomes.build_outcome_from_token(agent, result)).outcome.attempt
        store._db.execute("UPDATE runs SET record = ? WHERE id = ?", (rows.encode_record(run), run.id))
    assert assess_readiness(store, HistoryFilters()).supports == "confirmation"
    assert assess_readiness(store, HistoryFilters(), ["codex", "opencode"]).supports is None
    assert "conventions" in heeded("audit").stdout
