"""What the real CLIs wrote against a scripted model, where the truth is known."""

import json
import shutil

import msgspec
import pytest
from support.expected_runs import find_mismatches, required_runs

from heeded.agents import get_agent
from heeded.agents.environment import UserEnvironment
from heeded.ingest.exchange.importer import import_paths
from heeded.ingest.scan import scan
from heeded.reports.history import list_runs, list_sessions
from heeded.store.database import open_store
from heeded.store.queries import HistoryFilters

AGENTS = ["claude-code", "codex", "opencode", "gemini-cli", "copilot-cli"]
FILES = {"stream": "stdout.jsonl", "hooks": "hooks.jsonl", "otlp": "otlp"}


def cases(recordings, agent):
    found = [
        (file.parent, json.loads(file.read_text())) for file in sorted(recordings.glob(f"{agent}/*/expected.json"))
    ]
    assert len(found) > 10
    return found


def observe(scratch, agent, paths=(), transcripts=None):
    """The runs and sessions in the store at `scratch`, after these have arrived too."""
    home = scratch / "home"
    if transcripts:
        shutil.copytree(transcripts, home, copy_function=shutil.copyfile)
    environment = UserEnvironment(home, home, parents=False)
    with open_store(scratch / "data") as store:
        scan(store, environment)
        import_paths(store, environment, paths, agent)
        return json.loads(
            msgspec.json.encode([list(list_runs(store, HistoryFilters())), list_sessions(store, HistoryFilters())])
        )


@pytest.mark.parametrize("agent", AGENTS)
def test_transcripts_are_exact_and_stay_so_when_the_other_sources_join_them(recordings, tmp_path, agent):
    faults = {}
    for folder, want in cases(recordings, agent):
        scratch = tmp_path / folder.name
        alone = observe(scratch, agent, transcripts=folder / "home")
        others = [path for name in FILES.values() if (path := folder / name).exists()]
        runs, sessions = observe(scratch, agent, others)
        found = find_mismatches(want, *alone)
        # Gemini CLI's transcript holds no provider's error, and its other sources do.
        if (agent, want.get("ending"), sessions[0]["ending"]) == ("gemini-cli", "open", "provider_error"):
            want["ending"] = "provider_error"
        found += [f"together: {fault}" for fault in find_mismatches(want, runs, sessions)]
        found += [f["message"] for run in runs for f in run["findings"] if f["code"] == "sources_disagree"]
        if [run["id"] for run in runs] != [run["id"] for run in alone[0]]:
            found.append("the runs' ids changed")
        if not any(len(session["channels"]) > 1 for session in sessions):
            found.append("no other source joined the session")
        faults |= {folder.name: found} if found else {}
    assert faults == {}


@pytest.mark.parametrize("source", ["hooks", "otlp"])
@pytest.mark.parametrize("agent", AGENTS)
def test_a_live_source_alone_finds_the_skills_or_declares_a_blind_spot(recordings, tmp_path, agent, source):
    faults = {}
    for folder, want in cases(recordings, agent):
        if source in want.get("absent_from", ()):
            assert get_agent(agent).abilities[source].blind_spots
            continue
        runs, _ = observe(tmp_path / folder.name, agent, [folder / FILES[source]])
        wanted, found = (
            sorted(run["addon"] for run in rows if run["kind"] == "skill") for rows in (required_runs(want, runs), runs)
        )
        faults |= {folder.name: (found, wanted)} if found != wanted else {}
    assert faults == {}


@pytest.mark.parametrize("source", ["transcripts", "hooks", "otlp"])
@pytest.mark.parametrize("agent", AGENTS)
def test_the_command_itself_finds_the_expected_runs(heeded, recordings, agent, source):
    """One recording of each agent. The tests above take them all, without a process for each."""
    folder = recordings / agent / "c-script-fails"
    want = json.loads((folder / "expected.json").read_text())
    if source == "transcripts":
        shutil.copytree(folder / "home", heeded.home, dirs_exist_ok=True)
        assert find_mismatches(want, *heeded.history()) == []
    else:
        heeded("import", str(folder / FILES[source]), "--agent", agent)
        assert [run["addon"] for run in heeded.runs()] == [run["addon"] for run in want["runs"]]


@pytest.mark.parametrize(
    ("table", "change", "mismatch"),
    [
        (0, {"addon": "other"}, "add-ons"),
        (0, {"status": "ok"}, "status"),
        (0, {"resources": []}, "resources"),
        (0, {"findings": []}, "cites a source"),
        (0, {"session": "other"}, "unlisted sessions"),
        (1, {"tokens": None}, "input_tokens"),
        (1, {"ending": "open"}, "ending"),
        (1, {"offered": None}, "skills not offered"),
    ],
)
def test_a_wrong_answer_is_a_mismatch(recordings, tmp_path, table, change, mismatch):
    folder = recordings / "claude-code/c-script-fails"
    found = observe(tmp_path, "claude-code", transcripts=folder / "home")
    found[table][0].update(change)
    assert mismatch in str(find_mismatches(json.loads((folder / "expected.json").read_text()), *found))
