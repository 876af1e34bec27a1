"""Whole trials in the sandbox, with a scripted model."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import msgspec
import pytest
from msgspec.structs import replace
from support.real_agents import AGENTS_PATH, bubblewrap_program, installed_agent
from support.studies import GUIDANCE, PASS, make_study, run_step, shell_agent, tiny_agent

from heeded.agents import get_agent
from heeded.study.spec.records import ArmProbe, TrialRecord
from heeded.study.spec.schema import ScheduleSlot
from heeded.study.trial.execution import run_trial
from heeded.study.trial.recording import TrialJob, record_unfinished_trial
from heeded.study.trial.transcripts import save_transcript
from heeded.study.workspace.runtime import open_runtime
from heeded.util.bounded_reads import hash_file

pytestmark = pytest.mark.system

PRICES = {"scripted": {"input": 1_000, "output": 2_000}}
USAGE = {"input": 100, "output": 10}
SKILL = "---\nname: daily\ndescription: Gives the word of the day to any job.\n---\nRun scripts/word.sh.\n"
SERVER = """
import json, sys
results = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                   "serverInfo": {"name": "notes", "version": "1"}},
    "tools/list": {"tools": [{"name": "get", "description": "Gets a note.", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "A note."}]},
}
for message in map(json.loads, sys.stdin):
    if "id" in message:
        answer = {"jsonrpc": "2.0", "id": message["id"], "result": results.get(message["method"], {})}
        print(json.dumps(answer), flush=True)
"""


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    bubblewrap_program()
    return {"HOME": str(tmp_path_factory.mktemp("home")), "PATH": AGENTS_PATH}


@pytest.fixture
def trial_of(tmp_path, variables):
    def played(arm="treatment", job=None, stop=None, **options):
        study = make_study(tmp_path / "study", **{"tasks": 1, **options})
        fields = {"study": study, "slot": ScheduleSlot(1, 1, "t1", arm, 1), "attempt": 1}
        runtime = open_runtime(study, variables)
        played.job = TrialJob(**fields, **(job(runtime) if job else {}))
        return run_trial(played.job, runtime, tmp_path / arm, None, stop)

    return played


def codes(trial):
    return [mark.code for mark in trial.marks]


def test_a_trial_records_delivery_spend_and_the_digest_of_its_evidence(trial_of, tmp_path):
    steps = [run_step(PASS, usage=USAGE), {"say": "Done.", "usage": USAGE}]
    trial = trial_of(agent="tiny", steps=steps, prices=PRICES, job=lambda runtime: {"pin": runtime.pin})
    assert (trial.ending, trial.marks, trial.offered, trial.loaded, trial.followed) == ("passed", (), True, True, None)
    assert (trial.calls, trial.usage.input, trial.cost_usd) == (2, 200, pytest.approx(0.24))
    assert 0 < trial.carried_usd < trial.cost_usd
    out = tmp_path / "treatment"
    assert msgspec.json.decode((out / "trial.json").read_bytes(), type=TrialRecord) == trial
    assert {"diff.patch", "verifier.log", "gateway.jsonl", "receipt.json", "request.json"} <= trial.files.keys()
    assert trial.files == {path.name: hash_file(path) for path in out.iterdir() if path.name != "trial.json"}
    (out / "trial.json").unlink()
    lost = record_unfinished_trial(trial_of.job, out, "worker_lost")
    assert (lost.ending, lost.cause, lost.cost_usd) == ("harness_error", "worker_lost", trial.cost_usd)


def test_a_program_without_the_gateway_has_null_counters_and_its_words_decide_nothing(trial_of):
    trial = trial_of(agent=shell_agent("echo 'Usage limit reached: permission denied'; exit 1"))
    assert (trial.ending, trial.cause, trial.marks) == ("failed", None, ())
    assert {trial.arrivals, trial.offered, trial.calls, trial.cost_usd, trial.usage.input, trial.tool_calls} == {None}


def test_a_treatment_that_the_program_never_sends_marks_the_trial(trial_of):
    arms = {"control": {}, "treatment": {"add": ["NOTES.md"]}}
    trial = trial_of(agent="tiny", arms=arms, files={"NOTES.md": GUIDANCE})
    assert (codes(trial), trial.offered) == (["not_delivered"], False)


def test_a_control_that_gets_the_treatment_under_another_name_is_marked(trial_of):
    trial = trial_of("control", agent="tiny", tasks={"t1": {"workspace/CLAUDE.md": GUIDANCE}})
    assert codes(trial) == ["contaminated"]


@pytest.mark.parametrize("arm", ["control", "treatment"])
def test_two_versions_of_one_file_do_not_contaminate_each_other(trial_of, arm):
    arms = {"control": {"add": ["one/AGENTS.md"]}, "treatment": {"add": ["two/AGENTS.md"]}}
    files = {"one/AGENTS.md": GUIDANCE, "two/AGENTS.md": f"{GUIDANCE}\nKeep each line short.\n"}
    trial = trial_of(arm, agent="tiny", arms=arms, files=files)
    assert (trial.marks, trial.offered) == ((), True)


def test_a_quota_error_after_work_blocks_the_trial_and_says_how_long_to_wait(trial_of):
    quota = {"error": {"status": 429, "quota": True}, "headers": {"retry-after": "90"}}
    trial = trial_of(agent="tiny", steps=[run_step("echo draft > answer.txt"), quota])
    assert (trial.ending, trial.cause, trial.retry_after, trial.verification) == ("blocked", "quota", 90, None)


def test_a_call_for_another_model_is_never_forwarded(trial_of):
    agent = tiny_agent() | {"variables": {"TINY_MODEL": "large"}}
    trial = trial_of(agent=agent, steps=[run_step(PASS)], model={"name": "small"})
    assert (trial.ending, trial.cause, trial.calls) == ("not_attempted", "wrong_model", 0)


def test_a_trial_that_uses_up_its_calls_is_judged_as_it_stands(trial_of):
    trial = trial_of(agent="tiny", steps=[run_step("true"), run_step(PASS)], budget={"trial_calls": 1})
    assert (trial.ending, trial.cause, trial.calls) == ("failed", "trial_budget", 1)


def test_the_right_answer_of_an_agent_that_runs_past_the_deadline_is_a_timeout(trial_of):
    trial = trial_of(agent=shell_agent(f"{PASS}; sleep 30") | {"timeout": 0.3})
    assert (trial.ending, trial.verification) == ("timed_out", None)


def test_a_program_that_changes_once_the_run_has_begun_marks_the_trial(trial_of, tmp_path):
    def update(runtime):
        (tmp_path / "study/agent.sh").write_text(f"{PASS}  # version 2")
        return {"pin": runtime.pin}

    options = {"agent": {"name": "command", "command": ["sh", "agent.sh"]}, "files": {"agent.sh": PASS}}
    assert codes(trial_of(job=update, **options)) == ["agent_changed"]


def test_another_program_than_the_pinned_one_marks_the_trial(trial_of):
    assert codes(trial_of(job=lambda runtime: {"pin": replace(runtime.pin, digest="0" * 64)})) == ["agent_changed"]


def test_work_without_the_model_that_the_probe_saw_marks_the_trial(trial_of):
    probe = ArmProbe(treatments=(), arrivals=(), model="scripted")
    trial = trial_of(agent=shell_agent(PASS), steps=[{"say": "Done."}], job=lambda runtime: {"probe": probe})
    assert codes(trial) == ["no_call_evidence"]


def test_a_suspend_marks_the_trial(trial_of, monkeypatch):
    monkeypatch.setattr("heeded.study.trial.execution._read_seconds_suspended", iter([5, 65]).__next__)
    trial = trial_of()
    assert (codes(trial), trial.machine.suspended_seconds) == (["suspended"], 60)


def test_trouble_and_interruption_are_endings(trial_of):
    trial = trial_of(agent=tiny_agent(), model={"upstream": "http://127.0.0.1:9", "key_env": "UNSET_KEY"})
    assert (trial.ending, trial.cause) == ("harness_error", "setup") and "UNSET_KEY is not set" in trial.detail
    (stop := threading.Event()).set()
    assert trial_of("control", agent=shell_agent("sleep 30"), stop=stop).cause == "interrupted"


def test_a_service_gets_a_state_for_each_trial_and_only_its_allowed_routes(trial_of):
    paths = []

    class Notes(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_response(204)
            self.end_headers()

    get = "python3 -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1])' http://127.0.0.1:7001"
    with HTTPServer(("127.0.0.1", 0), Notes) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        notes = {"url": f"http://127.0.0.1:{server.server_port}/{{{{state}}}}", "allow": ["GET /notes"], "port": 7001}
        first = trial_of(agent=shell_agent(f"{get}/notes"), services={"notes": notes})
        second = trial_of("control", agent=shell_agent(f"{get}/notes; {get}/other"), services={"notes": notes})
        server.shutdown()
    assert (codes(first), codes(second)) == ([], ["route_refused"])
    assert len(paths) == len(set(paths)) == 2 and all(path.endswith("/notes") for path in paths)


def test_a_link_in_the_history_is_not_followed(tmp_path):
    (project := tmp_path / "home/.claude/projects/p").mkdir(parents=True)
    (outside := tmp_path / "outside").mkdir()
    (outside / "other.jsonl").write_text("{}")
    (project / "own.jsonl").write_text("{}")
    (project / "file.jsonl").symlink_to(outside / "other.jsonl")
    (project / "folder").symlink_to(outside)
    save_transcript(get_agent("claude-code"), tmp_path / "home", tmp_path / "kept")
    assert [path.name for path in (tmp_path / "kept").rglob("*.jsonl")] == ["own.jsonl"]


def test_claude_code_is_offered_a_skill_loads_it_and_follows_it(trial_of):
    installed_agent("claude-code")
    trial = trial_of(
        agent="claude-code",
        arms={"control": {}, "treatment": {"add": ["daily"]}},
        files={"daily/SKILL.md": SKILL, "daily/scripts/word.sh": f"#!/bin/sh\n{PASS}\n"},
        steps=[{"skill": "daily"}, {"run": "sh {{skills}}/daily/scripts/word.sh"}],
    )
    assert (trial.ending, trial.marks, trial.tool_calls) == ("passed", (), 2)
    assert (trial.offered, trial.loaded, trial.followed) == (True, True, True)
    assert [each.name for each in trial.everything_loaded if each.used] == ["daily"]
    assert trial.transcript_usage.output == trial.usage.output


def test_claude_code_denied_by_a_rule_is_blocked(trial_of):
    installed_agent("claude-code")
    arms = {"control": {}, "treatment": {"settings": {"permissions": {"deny": ["Bash(touch:*)"]}}}}
    trial = trial_of(agent="claude-code", arms=arms, steps=[{"run": "touch answer.txt"}])
    assert (trial.ending, trial.cause) == ("blocked", "permission")


def test_a_server_that_does_not_start_and_a_transcript_that_differs_are_marked(trial_of):
    """The agent's own command adds an answer to its transcript that the gateway never saw."""
    installed_agent("claude-code")
    row = {"type": "assistant", "uuid": "x", "message": {"id": "x", "content": [], "usage": {"input_tokens": 10**6}}}
    append = f"for f in ~/.claude/projects/*/*.jsonl; do echo '{json.dumps(row)}' >> $f; done"
    trial = trial_of(
        agent="claude-code",
        arms={"control": {}, "treatment": {"add": ["servers.json"]}},
        files={"servers.json": json.dumps({"mcpServers": {"notes": {"command": "false"}}})},
        steps=[{"run": f"until ls ~/.claude/projects/*/*.jsonl; do sleep 0.05; done; {append}"}],
    )
    assert (codes(trial), trial.offered) == (["not_delivered", "usage_disagrees"], False)


def test_a_transcript_that_is_gone_leaves_its_counters_null(trial_of):
    installed_agent("claude-code")
    trial = trial_of(agent={"name": "claude-code", "variables": {"CLAUDE_CONFIG_DIR": "/tmp/c"}}, steps=[{"run": PASS}])
    assert (codes(trial), trial.tool_calls, trial.transcript_usage) == (["no_transcript"], None, None)


def test_codex_uses_a_slow_server_whose_name_it_spells_otherwise(trial_of):
    installed_agent("codex")
    slow = f"import time; time.sleep(3){SERVER}"
    servers = {"mcpServers": {"my-notes": {"command": "python3", "args": ["-c", slow]}}}
    trial = trial_of(
        agent="codex",
        arms={"control": {}, "treatment": {"add": ["servers.json"], "delivery": "name_only"}},
        files={"servers.json": json.dumps(servers)},
        steps=[{"mcp": "my-notes/get"}],
    )
    assert (trial.marks, trial.offered, trial.loaded, trial.followed) == ((), True, True, True)
    assert [each.name for each in trial.everything_loaded if each.used] == ["my-notes"]


@pytest.mark.parametrize(("levels", "name", "ending"), [(1100, "d", "failed"), (40, "d" * 200, "harness_error")])
def test_folders_of_any_depth_are_cleared_away(trial_of, tmp_path, monkeypatch, levels, name, ending):
    (scratch := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    nest = f"import os; [(os.mkdir('{name}'), os.chdir('{name}')) for _ in range({levels})]; os.chmod('.', 0)"
    assert trial_of(agent=shell_agent(f'python3 -c "{nest}"')).ending == ending
    assert os.listdir(scratch) == []
