"""Exports to files: they are valid, they import to the same runs, and they hold no more than was asked for."""

import csv
import errno
import json
import os
import platform
import random
import secrets
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from google.protobuf.json_format import Parse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from support import Claude, Codex, Heeded, one, unavailable

from heeded.ingest.exchange.portable_sessions import load_alias_generator
from heeded.store.database import open_store
from heeded.util.errors import HeededError

HARBOR = Path(__file__).parents[2] / ".cache/harbor"
SECRET = "sk-" + "a1B2" * 8
VERDICT = ("addon", "kind", "turn", "status", "broke_at", "ending", "loaded")


def random_session(agent, dice, name):
    transcript = agent(name).offer("pdf", "backup").instructions("Be brief.")
    for _ in range(dice.randint(1, 3)):
        transcript.prompt()
        for skill in dice.sample(["pdf", "backup"], dice.randint(0, 2)):
            transcript.load(skill).script(skill, dice.choice([0, 0, 3]))
        if dice.random() < 0.4:
            transcript.mcp("stock", "count", dice.choice(["ok", "failed"]))
        dice.choice([transcript.reply] * 3 + [transcript.interrupt, transcript.provider_error])()
    return transcript


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Seeded sessions of two agents, with a subagent and a fork. Its history is in `runs` and `sessions`."""
    heeded, dice = Heeded(tmp_path_factory.mktemp("source")), random.Random(7)
    heeded.add(*(random_session(agent, dice, f"{agent.agent}-{n}") for agent in (Claude, Codex) for n in range(8)))
    parent = Claude("parent").prompt(f"Use the key {SECRET} for the ledger.").load("pdf").script("pdf")
    helper = parent.subagent("helper").use("backup")
    parent.reply("The ledger is done.")
    heeded.add(parent, helper, parent.fork("fork").use("backup"), Claude("odd/../Id").prompt())
    heeded.runs, heeded.sessions = heeded.history()
    return heeded


def facts(runs, *names):
    def resources(run):
        return [(each["path"], each["action"], each["status"], each["exit_code"]) for each in run["resources"]]

    return sorted(([run[name] for name in names], resources(run)) for run in map(_ordered, runs))


def _ordered(run):
    return {name: value if name == "resources" else str(value) for name, value in run.items()}


def whole(runs):
    def told(run):
        stages = [(stage["state"], stage["grade"], stage["detail"]) for stage in run["stages"]]
        return run | {"stages": stages, "findings": [finding["code"] for finding in run["findings"]]}

    names = ("id", "agent", "session", "time", "trigger", "actor", "version", "stages", "findings")
    return facts(map(told, runs), *VERDICT, *names)


@pytest.mark.parametrize("target", ["atif", "otlp.json", "otlp.pb", "csv.csv", "jsonl.jsonl", "bundle.jsonl"])
def test_an_export_imports_to_the_same_runs(source, heeded, tmp_path, target):
    kind, out = target.partition(".")[0], str(tmp_path / target)
    assert source.json("export", kind, "--out", out)["runs"] == len(source.runs) > 20
    heeded("import", out)
    runs, sessions = heeded.history()
    assert whole(runs) == whole(source.runs)
    assert len({run["host"] for run in runs} - {None}) == 1
    if kind not in ("csv", "jsonl"):
        figures = [
            sorted(json.dumps([s["tokens"], s["offered"], s["ending"]]) for s in own)
            for own in (sessions, source.sessions)
        ]
        assert figures[0] == figures[1]
    for store in (heeded, source):
        assert {file["status"] for file in store.json("import", out)["files"]} == {"unchanged"}


@pytest.mark.parametrize("kind", ["atif", "otlp"])
def test_the_standard_fields_alone_tell_the_runs(source, heeded, tmp_path, kind):
    source("export", kind, "--no-evidence", "--out", str(tmp_path / kind))
    heeded("import", str(tmp_path / kind))
    runs, sessions = heeded.history()
    assert facts(runs, "session", *VERDICT) == facts(source.runs, "session", *VERDICT)
    assert {s["id"]: s["tokens"] for s in sessions} == {s["id"]: s["tokens"] for s in source.sessions}


def test_a_fork_without_its_parent_and_then_with_its_own_transcript(source, heeded, tmp_path):
    source("export", "bundle", "--session", "fork", "--out", str(tmp_path / "fork"))
    heeded("import", str(tmp_path / "fork"))
    assert one(heeded.runs())["addon"] == "backup"
    heeded("import", str(source.home))
    assert whole(heeded.runs()) == whole(source.runs)


@pytest.mark.system
def test_harbor_accepts_the_trajectories(source, tmp_path):
    if not (HARBOR / "harbor").is_dir():
        unavailable("Harbor's validator is missing; run: make test-prerequisites")
    source("export", "atif", "--content", "--out", str(tmp_path))
    files = sorted(tmp_path.glob("*.json"))
    assert len(files) == len(source.sessions)
    (spoiled := tmp_path / "spoiled").write_text(json.dumps(json.loads(files[0].read_text()) | {"skills": []}))
    script = (
        "import sys; from harbor.utils.trajectory_validator import TrajectoryValidator; v = TrajectoryValidator()\n"
        "for path in sys.argv[1:]: v.validate(path) or print(path)"
    )
    refused = source.program(sys.executable, "-c", script, *files, spoiled, PYTHONPATH=str(HARBOR)).stdout
    assert refused.split() == [str(spoiled)]
    assert "Give a folder" in source("export", "atif", status=2).stderr


def test_otlp_parses_with_the_official_classes(source, tmp_path):
    source("export", "otlp", "--session", "parent", "--out", str(tmp_path / "a.pb"))
    text = source("export", "otlp", "--session", "parent").stdout
    root, *steps = (
        ExportTraceServiceRequest.FromString((tmp_path / "a.pb").read_bytes()).resource_spans[0].scope_spans[0].spans
    )
    parsed = Parse(text, ExportTraceServiceRequest()).resource_spans[0].scope_spans[0].spans
    assert [span.attributes for span in parsed] == [span.attributes for span in (root, *steps)]
    assert f'"traceId":"{root.trace_id.hex()}"' in text
    assert (root.name, {span.parent_span_id for span in steps}) == ("invoke_agent claude-code", {root.span_id})
    given = [{pair.key: pair.value.string_value for pair in span.attributes} for span in steps]
    assert sorted((each["gen_ai.skill.name"], "gen_ai.skill.resource.name" in each) for each in given) == [
        (skill, is_script) for skill in ("backup", "pdf") for is_script in (False, True)
    ]


@pytest.mark.parametrize("kind", ["atif", "otlp", "csv", "jsonl"])
def test_content_leaves_only_on_request_and_redacted(source, kind):
    assert "ledger" not in source("export", kind, "--session", "parent").stdout
    asked = source("export", kind, "--session", "parent", "--content").stdout
    assert "Use the key [redacted] for the ledger." in asked
    assert "The ledger is done." in asked
    assert SECRET not in asked


def test_filters_choose_the_rows(source):
    wanted = [run["id"] for run in source.runs if (run["agent"], run["addon"], run["status"]) == ("codex", "pdf", "ok")]
    lines = source("export", "jsonl", "--agent", "codex", "--addon", "pdf", "--status", "ok").stdout.splitlines()
    assert sorted(json.loads(line)["id"] for line in lines) == sorted(wanted) != []
    assert "No runs match" in source("export", "csv", "--addon", "absent", status=2).stderr


def test_csv_holds_no_formula_and_survives_a_spreadsheet(heeded, tmp_path):
    names = ["=cmd|calc", "+1", "-2", "@SUM(A1)", 'a,"b";=1']
    dice = random.Random(3)
    transcript = Claude().offer(*(dice.randbytes(20).hex() for _ in range(1500))).prompt(" \t=1+1")
    for name in names:
        transcript.call("Skill", skill=name).result("Launching skill")
    heeded.add(transcript.reply())
    heeded("export", "csv", "--content", "--out", str(tmp_path / "runs.csv"))
    with open(tmp_path / "runs.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    assert {row[rows[0].index("addon")].removeprefix("'") for row in rows[1:]} == set(names)
    assert not [cell for row in rows for cell in row if cell.lstrip().startswith(tuple("=+-@")) or len(cell) > 32_767]
    assert "heeded.evidence.2" in rows[0]

    with open(tmp_path / "saved.csv", "w", encoding="cp1252", newline="") as file:
        csv.writer(file, delimiter=";").writerows([["Runs für März"], [], rows[0], *rows[:0:-1], [""] * len(rows[0])])
    teammate = Heeded(tmp_path / "teammate")
    teammate("import", str(tmp_path / "saved.csv"))
    assert whole(teammate.runs()) == whole(heeded.runs())


def test_a_bundle_names_no_person_place_host_or_task(heeded, tmp_path):
    plugin = "/home/quentin/.claude/plugins/cache/hush-market/office/1.0/skills/sheets"
    transcript = Claude(cwd="/home/quentin/hush-merger").instructions("Hush.").hook("/home/quentin/bin/lint.sh --hush")
    transcript.prompt("Hush.").command("/home/quentin/hush").prompt().load("sheets", folder=plugin)
    transcript.call("Write", file_path="/home/quentin/hush-merger/hush.txt").result("Written.")
    transcript.call("Skill", skill="/home/quentin/hush").result("Unknown skill", error=True)
    heeded.add(transcript.reply(), Codex(cwd="/home/quentin/hush-merger").offer("pdf").use("pdf"))
    ids = [run["id"] for run in heeded.runs()]
    with closing(sqlite3.connect(heeded.data / "store.sqlite")) as db, db:
        db.executemany("INSERT INTO task_keys VALUES (?, 'hush-task')", zip(ids))

    bundle = heeded("export", "bundle").stdout
    assert not [word for word in ("quentin", "hush", "/home", f'"{platform.node().lower()}"') if word in bundle.lower()]
    assert heeded("export", "bundle").stdout == bundle
    (tmp_path / "bundle").write_text(bundle)
    teammate = Heeded(tmp_path / "teammate")
    teammate("import", str(tmp_path / "bundle"))
    rows = [json.loads(line) for line in teammate("export", "jsonl", "--no-evidence").stdout.splitlines()]
    assert len(one(rows, addon="office:sheets", plugin="office")["artifacts"]) == 1
    (task,), (host,), (project,) = ({row[name] for row in rows} for name in ("task", "host", "project"))
    assert "add --yes" in heeded("export", "bundle", "--new-secret", status=2).stderr
    renewed = heeded("export", "bundle", "--new-secret", "--yes").stdout
    assert [alias in text for text in (bundle, renewed) for alias in (task, host, project)] == [True] * 3 + [False] * 3


def test_a_missing_changed_or_loose_secret_stops_the_export(heeded, tmp_path):
    heeded.add(Claude().use("pdf"))
    heeded("export", "bundle")
    secret, out = heeded.data / "alias.secret", tmp_path / "bundle"
    assert secret.stat().st_mode & 0o777 == 0o600
    (tmp_path / "kept").write_bytes(secret.read_bytes())
    for spoil, message in (
        (lambda: secret.chmod(0o640), "Others can reach"),
        (lambda: secret.chmod(0o600) or secret.write_bytes(bytes(32)), "not the one"),
        (secret.unlink, "is missing"),
        (lambda: secret.symlink_to(tmp_path / "kept"), "not a plain file"),
    ):
        spoil()
        assert message in heeded("export", "bundle", "--out", str(out), status=2).stderr
        assert not out.exists()


def test_a_full_disk_at_the_first_export_leaves_no_broken_secret(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with open_store(tmp_path) as store:
        with monkeypatch.context() as patched, pytest.raises((OSError, HeededError), match=r"(?i)space|full"):
            patched.setattr(secrets, "token_bytes", lambda size: bytes(size // 2))  # All that fitted.
            patched.setattr(os, "fsync", full)
            load_alias_generator(store)
        assert load_alias_generator(store).host == load_alias_generator(store).host


def test_evidence_that_cannot_be_explained_never_enters_the_store(source, heeded, tmp_path):
    good, bad, *_ = source("export", "bundle").stdout.splitlines()
    spoiled = json.loads(bad)
    spoiled["heeded.evidence"]["tracks"][0]["started"] = 1e300
    (tmp_path / "bundle").write_text("\n".join([json.dumps(spoiled), bad[:200], good]))
    assert one(heeded.json("import", str(tmp_path / "bundle"))["files"])["unreadable_lines"] == 2
    assert len(heeded.sessions()) == 1
