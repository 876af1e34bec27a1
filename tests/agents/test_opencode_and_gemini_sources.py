"""Headless output, hooks and telemetry: each alone, all together, and in pieces."""

import json
import os
import random

import pytest
from support import attempts, codes, one, tokens
from support.imported_history import explained, write_lines

from heeded.agents import get_agent
from heeded.agents.environment import UserEnvironment
from heeded.ingest import spool
from heeded.ingest.scan import scan
from heeded.store import rows
from heeded.store.database import open_store

AGENTS = ["opencode", "gemini-cli"]
SOURCES = ("home", "stdout.jsonl", "hooks.jsonl", "otlp")


def gist(runs):
    return [(r["addon"], r["actor"], r["trigger"], r["loaded"], r["status"], attempts(r), r["version"]) for r in runs]


@pytest.mark.parametrize("agent", AGENTS)
def test_all_sources_of_a_recording_tell_of_the_same_runs(recordings, agent):
    folders = sorted((recordings / agent).iterdir())
    assert folders
    for folder in folders:
        alone, own = explained(folder / "home")
        present = [folder / name for name in SOURCES if (folder / name).exists()]
        for paths in (present, present[1:]):
            runs, sessions = explained(*paths, agent=agent)
            assert gist(runs) == gist(alone), folder.name
            assert [codes(run["findings"]) for run in runs] == [codes(run["findings"]) for run in alone], folder.name
            assert tokens([one(sessions)]) == tokens(own), folder.name


@pytest.mark.parametrize("agent", AGENTS)
def test_headless_output_is_known_by_its_content(recordings, agent):
    folder = recordings / agent / "d-missing-resource"
    runs, sessions = explained(folder / "stdout.jsonl")
    assert one(runs, agent=agent, loaded=True)["broke_at"] == "resources"
    assert tokens([one(sessions, ending="completed")]) == tokens(explained(folder / "home")[1])


def test_what_headless_output_lacks_is_not_claimed(recordings):
    _, sessions = explained(recordings / "opencode/g-subagent/stdout.jsonl")
    assert one(sessions)["tokens"] is None
    runs, _ = explained(recordings / "gemini-cli/c-script-fails/stdout.jsonl")
    assert one(one(runs)["resources"], exit_code=None)["grade"] == "inferred"


@pytest.mark.parametrize("agent", AGENTS)
def test_a_hook_that_contradicts_the_transcript_gives_a_finding(recordings, tmp_path, agent):
    folder = recordings / agent / "c-script-fails"
    altered = (folder / "hooks.jsonl").read_text().replace('"exit":3', '"exit":0').replace("Exit Code: 3\\n", "")
    runs, _ = explained(folder / "home", write_lines(tmp_path / "hooks.jsonl", [altered]), agent=agent)
    assert codes(one(runs)["findings"]) == ["script_failed", "sources_disagree"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("agent", AGENTS)
def test_payloads_give_one_answer_wherever_scans_fall_between_them(recordings, tmp_path, agent, seed):
    source, chance = recordings / agent / "g-subagent/hooks.jsonl", random.Random(seed)
    lines = source.read_bytes().splitlines()
    folder = spool.get_hook_folder(tmp_path, agent)
    with open_store(tmp_path) as store:
        folder.mkdir(parents=True)
        for number, line in enumerate(lines, 1):
            (path := folder / f"{number:04}.{len(line) + 2}").write_bytes(b" \n" + line)
            os.utime(path, (1_798_221_077, 1_798_221_077))
            if number in (1, len(lines)) or chance.random() < 0.4:
                scan(store, UserEnvironment(tmp_path, tmp_path))
        [run] = [rows.RUN_DECODER.decode(record) for (record,) in store._db.execute("SELECT record FROM runs")]
    whole = one(explained(source, agent=agent)[0])
    assert (run.id, run.actor, run.status, run.version) == (whole["id"], "subagent", "ok", whole["version"])
    assert [(each.path, each.action, each.status) for each in run.resources] == attempts(whole)


@pytest.mark.parametrize(("agent", "load"), [("opencode", '"skill"'), ("gemini-cli", "activate_skill")])
def test_hooks_blame_a_missing_load_only_if_they_saw_the_session_begin(recordings, tmp_path, agent, load):
    lines = (recordings / agent / "a-clean/hooks.jsonl").read_text().splitlines()
    unloaded = [line for line in lines if load not in line]
    assert one(explained(write_lines(tmp_path / "a", unloaded), agent=agent)[0])["broke_at"] == "instructions"
    assert one(explained(write_lines(tmp_path / "b", unloaded[1:]), agent=agent)[0])["loaded"] is None


def test_a_skill_activated_just_before_its_prompt_was_typed(recordings, tmp_path):
    lines = (recordings / "gemini-cli/a-clean/hooks.jsonl").read_text().splitlines()
    typed = sorted(lines, key=lambda line: ("SessionStart" not in line, "activate_skill" not in line))
    runs, sessions = explained(write_lines(tmp_path / "hooks", typed), agent="gemini-cli")
    assert one(runs, trigger="user")["status"] == "ok" and one(sessions)["turns"] == 1


def test_each_trace_of_an_opencode_session_is_a_turn(recordings, tmp_path):
    for path in (recordings / "opencode/a-clean/otlp").glob("*traces.json"):
        request = json.loads(path.read_text())
        write_lines(tmp_path / path.name, [request])
        for span in (span for scope in request["resourceSpans"][0]["scopeSpans"] for span in scope["spans"]):
            span["traceId"], span["spanId"] = span["traceId"][::-1], span["spanId"][::-1]
            for edge in ("startTimeUnixNano", "endTimeUnixNano"):
                span[edge] = str(int(span[edge]) + 60 * 10**9)
        write_lines(tmp_path / f"later-{path.name}", [request])
    runs, _ = explained(tmp_path)
    assert [(run["turn"], len(run["resources"])) for run in runs] == [(1, 2), (2, 2)]


@pytest.mark.parametrize(
    ("agent", "variables", "searched", "ignored"),
    [
        ("opencode", {}, ".claude/skills", ".gemini/skills"),
        ("opencode", {"OPENCODE_DISABLE_CLAUDE_CODE": "1"}, ".agents/skills", ".claude/skills"),
        ("opencode", {"XDG_CONFIG_HOME": "~/moved"}, "moved/opencode/skills", ".config/opencode/skills"),
        ("gemini-cli", {}, "project/.gemini/skills", ".claude/skills"),
        ("gemini-cli", {"GEMINI_CLI_HOME": "~/moved"}, "moved/.agents/skills", ".agents/skills"),
    ],
)
def test_skill_roots_follow_the_agents_variables(tmp_path, agent, variables, searched, ignored):
    environment = UserEnvironment(tmp_path, tmp_path / "project", variables, parents=False)
    roots = {root.path for root in get_agent(agent).skill_roots(environment)}
    assert tmp_path / searched in roots and tmp_path / ignored not in roots
