"""The inspector shows redacted lines of registered sources, and nothing else."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Claude, opencode
from support.live import serving

from heeded.reports.runs.inspector import build_excerpt, inspect_source_line
from heeded.store.database import open_store

KEY = "sk-" + "madeup0" * 4


def shown(record):
    return "\n".join(f"{f.name}: {f.text}" for f in build_excerpt(1, "", json.dumps(record).encode()).fields)


def standing(heeded, path, line):
    with open_store(heeded.data) as store:
        found = inspect_source_line(store, str(path), line)
    assert bool(found.excerpts) == (found.standing in ("shown", "grown"))
    return found.standing


def test_a_failing_script_leads_to_its_command_and_output(heeded, agent):
    session = agent().prompt().load("pdf")
    heeded.add(session.shell(f"python3 {session.folder('pdf')}/scripts/run.py", 2, f"<b>No fonts</b>\n{KEY}").reply())
    (other := heeded.home / "notes.jsonl").write_text('{"text": "private words"}\n')
    place = heeded.runs()[0]["findings"][0]["evidence"][0]
    with serving(heeded) as (http, _):
        page = http.get("/source", params={"source": place["source"], "line": place["line"]}).text
        assert "scripts/run.py" in page
        assert "&lt;b&gt;No fonts&lt;/b&gt;\n[redacted]" in page
        assert KEY not in page
        for path in (str(other), f"{place['source']}/../../notes.jsonl"):
            refused = http.get("/source", params={"source": path, "line": 1})
            assert 400 <= refused.status_code < 500
            assert "private words" not in refused.text


@pytest.mark.parametrize("imported", [False, True])
def test_it_says_when_the_source_changed_or_went(heeded, tmp_path, imported):
    path = Claude().use("pdf").write(tmp_path / "elsewhere" if imported else heeded.home)
    heeded(*(("import", str(path)) if imported else ("scan",)))
    assert standing(heeded, path, 2) == "shown"
    with path.open("a") as file:
        file.write("{}\n")
    assert standing(heeded, path, 2) == ("shown" if imported else "grown")
    path.write_text("".join(path.read_text().splitlines(keepends=True)[1:]))
    assert standing(heeded, path, 2) == "changed"
    path.unlink()
    assert standing(heeded, path, 2) == "gone"


def test_an_excluded_project_is_withheld_from_a_shared_database(heeded):
    base = opencode.Database(heeded.home / ".local/share/opencode/opencode.db")
    base.turn(base.session("secret"), opencode.skill())
    base.db.execute("UPDATE session SET directory = '/home/ana/client'")
    base.turn(base.session("open"), opencode.skill())
    base.close()
    (transcript,) = heeded.add(Claude(cwd="/home/ana/client").use("pdf"))
    heeded("scan")
    assert {standing(heeded, base.path, 1), standing(heeded, transcript, 1)} == {"shown"}
    (heeded.data / "settings.toml").write_text('[privacy]\nexcluded_projects = ["/home/ana/client"]\n')
    assert standing(heeded, transcript, 1) == "withheld"
    expected = ["withheld"] * 3 + ["shown"] * 3
    assert [standing(heeded, base.path, line) for line in range(1, 7)] == expected
    heeded("scan")
    assert [standing(heeded, base.path, line) for line in range(1, 7)] == expected


@pytest.mark.parametrize(
    "record",
    [
        {"env": {"DB_PASSWORD": "plain hunter22"}},
        {"credentials": {"pass": "hunter22"}},
        {"headers": {"Authorization": "Basic hunter22"}},
        {"command": ["login", "--password", "hunter22"]},
        {"arguments": json.dumps({"api_key": "hunter22"})},
        {"output": "x " * 9000 + "-----BEGIN PRIVATE KEY-----\n" + "hunter22\n" * 600},
        {"token=hunter22": 1},
    ],
)
def test_a_secret_is_hidden_wherever_it_sits(record):
    assert "hunter22" not in shown(record)
    assert "[redacted]" in shown(record)


def test_a_long_output_keeps_its_end():
    assert shown({"output": "line\n" * 5000 + "ValueError"}).endswith("ValueError")


_TEXTS = st.builds(lambda before, after: f"{'a ' * before}{KEY}{' z' * after}", *[st.integers(0, 3000)] * 2)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.recursive(_TEXTS, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=5), inner), max_leaves=20))
def test_any_record_is_bounded_and_cut_after_redaction(record):
    text = shown(record)
    assert len(text) < 22_000
    assert "madeup" not in text
