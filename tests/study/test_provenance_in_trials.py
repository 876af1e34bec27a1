"""Provenance and tool runs in trials of the real agents, with a scripted model."""

import json

import pytest
from support.real_agents import AGENTS_PATH, bubblewrap_program, installed_agent
from support.studies import make_study

from heeded.agents import get_agent
from heeded.study.folder import TRANSCRIPT
from heeded.study.spec.schema import ScheduleSlot
from heeded.study.trial.execution import run_trial
from heeded.study.trial.recording import TrialJob
from heeded.study.trial.transcripts import read_saved_transcript
from heeded.study.workspace.runtime import open_runtime


def hook(event, **output):
    printed = json.dumps({"hookSpecificOutput": {"hookEventName": event, **output}})
    return json.dumps({"hooks": {event: [{"hooks": [{"type": "command", "command": f"echo '{printed}'"}]}]}})


@pytest.mark.system
@pytest.mark.parametrize(
    ("agent", "hooks", "command", "expected"),
    [
        ("codex", hook("SessionStart", additionalContext="Run `shrink` on images."), "shrink a", "hook_nudged"),
        ("claude-code", hook("PreToolUse", updatedInput={"command": "shrink a"}), "ls", "hook_directed"),
    ],
    ids=["nudged", "rewritten"],
)
def test_an_arms_tool_gets_a_run_with_its_provenance(tmp_path, agent, hooks, command, expected):
    bubblewrap_program()
    installed_agent(agent)
    study = make_study(
        tmp_path / "study",
        tasks=1,
        agent=agent,
        arms={"control": {}, "treatment": {"tools": ["shrink"], "add": ["hooks.json"]}},
        files={"shrink": "#!/bin/sh\necho smaller\n", "hooks.json": hooks},
        steps=[{"run": command}],
    )
    (tmp_path / "home").mkdir()
    runtime = open_runtime(study, {"HOME": str(tmp_path / "home"), "PATH": AGENTS_PATH})
    trial = run_trial(TrialJob(study, ScheduleSlot(1, 1, "t1", "treatment", 1), 1), runtime, tmp_path / "out")
    runs = read_saved_transcript(get_agent(agent), tmp_path / "out" / TRANSCRIPT).runs
    assert [(run.kind, run.addon, run.status, run.provenance) for run in runs] == [("tool", "shrink", "ok", expected)]
    assert trial.loaded is True
