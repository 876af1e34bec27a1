"""Each stored format is refused once a newer heeded has written it, and counts as version 1 if it names none."""

import base64
import json
import sqlite3
import zlib
from contextlib import closing

import pytest
from support import one
from support.hooks import tree

from heeded.ingest.exchange.snapshots import verify_snapshot
from heeded.probe.baseline import read_baseline
from heeded.store.database import open_store
from heeded.store.results import KnownStudyFolder
from heeded.study.kinds.trigger.plan import read_plan, write_plan
from heeded.study.kinds.trigger.saved_results import load_saved_measurement
from heeded.util.errors import HeededError
from heeded.util.formats import read_format

REFUSAL = "has format 2, from a newer heeded; this one reads up to 1. It was left untouched. Upgrade heeded, then"
NEWER = '{"format": 2, "laid_out": "otherwise"}'


@pytest.mark.parametrize(
    ("document", "version"),
    [("{}", 1), (NEWER, 2), ('{"format": "heeded-snapshot-12"}', 12), ('{"format": "x"}', "x"), ("[", None)],
)
def test_the_version_is_read_apart_from_the_rest(document, version):
    assert read_format(document) == version


def test_a_newer_store(home):
    data = home / ".local/share/heeded"
    with closing(sqlite3.connect(data / "store.sqlite")) as db:
        db.execute("PRAGMA user_version = 999")
    with pytest.raises(HeededError, match=r"has format 999, .* set HEEDED_DATA to another folder"), open_store(data):
        pass


@pytest.mark.parametrize("command", ["status", "report", "verify", "run", "amend --note Later."])
def test_a_newer_study_is_refused_before_its_other_files_are_read(home, heeded, command):
    folder = home / "studies/half-run"
    for name, text in {"registration.json": NEWER, "ledger.jsonl": "{}\n", "study.toml": "later = 1"}.items():
        (folder / name).unlink()
        (folder / name).write_text(text)
    before = tree(folder)
    assert REFUSAL in heeded("study", *command.split(), str(folder), status=2).stderr
    assert tree(folder) == before


@pytest.mark.parametrize("name", ["result.json", "codex/triggers.json", "codex/registration.json"])
def test_a_newer_trigger_measurement(home, name):
    folder = home / "studies/triggers"
    (folder / name).unlink()
    (folder / name).write_text(NEWER)
    assert REFUSAL in load_saved_measurement(KnownStudyFolder("newer", folder)).problem


def test_a_newer_trigger_result_is_not_overwritten(home, heeded):
    folder, project = home / "studies/triggers", home / "atlas"
    (folder / "result.json").write_text(NEWER)
    options = f"--agent codex --cases {project}/cases.csv --script {project}/model.toml --out {folder}".split()
    assert REFUSAL in heeded("triggers", str(project / ".agents/skills/ledger"), *options, status=2).stderr
    assert (folder / "result.json").read_text() == NEWER


def test_a_trigger_plan_states_its_version(home, tmp_path):
    write_plan(tmp_path, read_plan(home / "studies/triggers/codex"))
    assert json.loads((tmp_path / "triggers.json").read_text())["format"] == 1


@pytest.mark.parametrize("carrier", ["bundle", "csv", "otlp"])
def test_a_newer_export(heeded, tmp_path, carrier):
    packed = base64.urlsafe_b64encode(zlib.compress(NEWER.encode())).decode()
    span = {"name": "turn", "attributes": [{"key": "heeded.evidence", "value": {"stringValue": packed}}]}
    texts = {
        "bundle": f'{{"heeded.evidence": {NEWER}}}\n',
        "csv": f"id,heeded.evidence\n1,ev.{packed}\n",
        "otlp": json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}),
    }
    (tmp_path / "export").write_text(texts[carrier])
    assert REFUSAL in heeded("import", str(tmp_path / "export"), status=2).stderr


def test_a_newer_session_costs_a_bundle_no_other(home, heeded):
    with (home / "kept/bundle.jsonl").open("a") as bundle:
        bundle.write(f'{{"heeded.evidence": {NEWER}}}\n')
    imported = heeded.json("import", bundle.name)
    assert (imported["new_runs"], REFUSAL in one(imported["files"])["reason"]) == (10, True)


@pytest.mark.parametrize(
    ("name", "newer", "read"),
    [
        ("baseline.json", NEWER, read_baseline),
        ("snapshot/manifest.json", '{"format": "heeded-snapshot-2"}', lambda file: verify_snapshot(file.parent)),
    ],
    ids=["baseline", "snapshot"],
)
def test_a_baseline_and_a_snapshot(home, name, newer, read):
    file = home / "kept" / name
    file.chmod(0o600)
    frozen, fields = read(file), json.loads(file.read_text())
    del fields["format"]
    file.write_text(json.dumps(fields))
    assert read(file) == frozen

    file.write_text(newer)
    with pytest.raises(HeededError, match=REFUSAL):
        read(file)
