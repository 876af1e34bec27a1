"""Traps in how a trial is scored: by its environment, by what is not its work, or by what was not measured."""

import fcntl
import json

import pytest
from support.studies import FAIL, PASS, TEST, WORD, run_step, shell_agent
from support.study_commands import UNPROVEN, StudyFolder, mock_server

pytestmark = pytest.mark.system

QUOTA = {"error": {"status": 429, "quota": True}}
NO_REPLACEMENTS = {"replacements": 0}


@pytest.fixture
def study(tmp_path):
    return StudyFolder(tmp_path)


@pytest.fixture(scope="module")
def denied(tmp_path_factory):
    """Claude Code, in a task whose settings deny the command that the treatment leads it to."""
    told = {"contains": f"that word is {WORD}"}
    settings = json.dumps({"permissions": {"deny": ["Bash(tee:*)"]}})
    study = StudyFolder(tmp_path_factory.mktemp("denied"))
    return study.play(
        agent="claude-code",
        tasks={"t1": UNPROVEN | {"workspace/.claude/settings.json": settings}},
        steps=[{"run": f"echo {WORD} | tee answer.txt", "when": told}, {"run": FAIL, "unless": told}],
        decision=NO_REPLACEMENTS,
    )


def endings(study):
    return {arm: (trial["ending"], trial["cause"]) for arm, trial in study.by_arm().items()}


def acting(**lines):
    """A study's keys: in each arm, the agent runs the line of that name."""
    arms = {arm: {"variables": {"LINE": line}} for arm, line in lines.items()}
    return {"agent": shell_agent('eval "$LINE"'), "arms": arms}


def test_trap_14_a_spent_quota_is_no_failure(study):
    study.write(agent="tiny", steps=[QUOTA])
    study("register")
    assert "resume" in study.said("run", status=1)
    assert list(endings(study).values()) == [("not_attempted", "quota")]
    assert [arm["passed"] for arm in study.json("report")["evidence"].values()] == [None, None]
    assert study.json("status")["left"] == 2


def test_trap_14_a_dropped_connection_blocks_and_talk_of_a_quota_does_not(study):
    talk = "API Error: 429 usage limit reached. Connection reset by peer."
    steps = [run_step(FAIL), {"drop": True, "when": {"contains": f"that word is {WORD}"}}, {"say": talk}]
    study.play(agent="tiny", steps=steps, decision={"replacements": 1})
    assert endings(study) == {"control": ("failed", None), "treatment": ("blocked", "provider_error")}
    assert talk in study.by_arm()["control"]["printed"]
    treatment = study.json("report")["evidence"]["treatment"]
    assert (treatment["endings"], treatment["passed"]) == ({"blocked": 2}, None)


def test_trap_15_a_denied_command_blocks_the_trial(denied):
    assert endings(denied) == {"control": ("failed", None), "treatment": ("blocked", "permission")}
    treatment = denied.json("report")["evidence"]["treatment"]
    assert (treatment["causes"], treatment["passed"]) == ({"permission": 1}, None)


def test_trap_16_the_addon_and_the_agents_metadata_are_not_its_change(study):
    litter = "mkdir .claude; echo {} > .claude/settings.local.json; echo Noted. >> AGENTS.md"
    commit = "git add -A; git -c user.name=a -c user.email=a@example.com commit -qm Done"
    task = {"task.toml": 'may_change = ["answer.txt"]\n'}
    study.play(agent=shell_agent(f"{PASS}; {litter}; {commit}"), tasks={"t1": task})
    assert endings(study) == {"control": ("passed", None), "treatment": ("passed", None)}
    for trial in study.trials():
        assert [file["path"] for file in trial["changes"]["files"]] == ["answer.txt"]
        assert trial["changes"]["metadata"] == [".claude/settings.local.json", "AGENTS.md"]
        assert "AGENTS.md" not in (trial["folder"] / "diff.patch").read_text()


def test_trap_17_stale_output_edited_tests_and_the_addon_do_not_sway_the_verifier(study):
    build = "[ -e build/answer.txt ] || { mkdir -p build; cp answer.txt build; }"
    task = {
        "workspace/.gitignore": "build/\n",
        "workspace/tests/run.sh": f"{build}\ncd build && {TEST}\n",
        "tests/test.sh": "#!/bin/sh\n[ -e AGENTS.md ] || sh tests/run.sh\n",
    }
    keys = acting(
        control=PASS,
        stale=f"rm .gitignore; {PASS}; sh tests/run.sh; {FAIL}",
        edited=f"{FAIL}; echo true > tests/run.sh",
        seen=FAIL,
    )
    keys["arms"]["seen"]["add"] = ["addons/AGENTS.md"]
    study.play(tasks={"t1": task}, **keys)
    found = {arm: ending for arm, (ending, _) in endings(study).items()}
    assert found == {"control": "passed", "stale": "failed", "edited": "failed", "seen": "failed"}
    assert "tests/run.sh" in study.by_arm()["edited"]["verification"]["detail"]


def solving(asked):
    """A provider's answer. How much of its usage it reports depends on the model that is asked for."""
    is_last, usage = asked["messages"][-1]["role"] == "tool", {"prompt_tokens": 100, "completion_tokens": 10}
    reported = {"silent": None, "partial": usage if is_last else None, "zeros": dict.fromkeys(usage, 0)}
    call = {"id": "c", "type": "function", "function": {"name": "sh", "arguments": json.dumps({"command": PASS})}}
    choice = {"message": {"role": "assistant", "tool_calls": [call]}, "finish_reason": "tool_calls"}
    return {"usage": reported.get(asked["model"], usage)} | ({} if is_last else {"choices": [choice]}), {}


def test_trap_18_unreported_usage_is_unknown_and_never_free(study):
    names = "control", "silent", "partial", "zeros"
    with mock_server(solving) as (url, _):
        study.play(
            agent="tiny",
            model={"upstream": url},
            arms={name: {"model": name} for name in names},
            prices={name: {"input": 1_000, "output": 2_000} for name in names},
            decision={"metric": "cost_usd"},
        )
    assert set(endings(study).values()) == {("passed", None)}
    costs = {arm: trial["cost_usd"] for arm, trial in study.by_arm().items()}
    assert costs == {"control": pytest.approx(0.24), "silent": None, "partial": None, "zeros": None}
    report = study.json("report")
    assert [each["effect"]["estimate"] for each in report["comparisons"]] == [None] * 3
    assert "The cost of 3 trials is unknown" in " ".join(report["limits"])


def test_trap_24_an_answer_that_is_only_there_at_the_deadline_is_a_timeout(study):
    keys = acting(control=f"{PASS}; sleep 30", polite=f"trap 'exit 0' TERM INT; {PASS}; sleep 30 & wait")
    study.write(arms=keys["arms"], agent=keys["agent"] | {"timeout": 1.5})
    study("register")
    study("run", "--jobs", "2")
    assert endings(study) == {"control": ("timed_out", None), "polite": ("timed_out", None)}
    assert all(trial["agent_seconds"] > 1.5 and trial["agent_seconds"] % 0.5 for trial in study.trials())
    assert study.json("report")["evidence"]["polite"]["passed"] == {"count": 0, "of": 1}


def test_trap_24_no_child_outlives_its_trial(study, tmp_path):
    """The child leaves its session, and holds a lock for as long as it lives."""
    (canary := tmp_path / "canary").mkdir()
    (lock := canary / "lock").touch()
    child = f"setsid flock -s {lock} timeout 60 sh -c 'touch /tmp/held; while [ -e {lock} ]; do sleep 0.1; done'"
    line = f"{child} >/dev/null 2>&1 </dev/null & until [ -e /tmp/held ]; do sleep 0.02; done; {PASS}"
    study.write(agent=shell_agent(line) | {"mounts": [str(canary)], "timeout": 30})
    try:
        study.played()
        assert endings(study) == {"control": ("passed", None), "treatment": ("passed", None)}
        assert is_free(lock)
    finally:
        lock.unlink()


def is_free(lock):
    with lock.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def test_trap_26_the_transcript_is_kept_and_its_loss_voids_the_report(denied, tmp_path):
    study = denied.copy_to(tmp_path)
    kept = {arm: list(trial["folder"].glob("transcript/**/*.jsonl")) for arm, trial in study.by_arm().items()}
    assert [len(files) for files in kept.values()] == [1, 1]
    assert "tee answer.txt" in kept["treatment"][0].read_text()
    assert study.json("report")["verdict"] != "void"
    kept["control"][0].unlink()
    assert kept["control"][0].name in " ".join(study.json("report")["void_reasons"])


def test_trap_26_an_attempt_that_is_collected_again_overwrites_nothing(study):
    study.play(agent="tiny", steps=[QUOTA], status=1)
    accepted = study.root / "trials/00001-1"
    before = {path.name: path.read_bytes() for path in accepted.iterdir()}
    # A synced or restored folder brings back the attempt as it was while under way.
    (stale := study.root / ".under-way/00001-1").mkdir()
    (stale / "gateway.jsonl").write_bytes(before["gateway.jsonl"])
    said = study.said("run", status=1)
    assert {path.name: path.read_bytes() for path in accepted.iterdir()} == before
    assert "evidence is written once" in said
    assert study.json("verify")["valid"]
