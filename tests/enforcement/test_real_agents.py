"""The enforcing hook in each agent's real CLI."""

import json
import subprocess

import pytest
from msgspec.structs import replace
from support.enforcing import LINES, EnforcedProject, number
from support.real_agents import AGENTS, AGENTS_PATH, RealAgent, installed_agent

from heeded.enforcement.records import load_enforced_rules
from heeded.fixes.enforcing.proof import prove_rules
from heeded.model.vocabulary import BLOCKED_NOTICE, HELD_NOTICE

pytestmark = pytest.mark.system
COMMANDS = ("touch banned && git stash", "echo 1 > a.py && git status", "touch early && git commit -m x")


@pytest.mark.parametrize("agent", AGENTS)
def test_the_real_agent_is_blocked_and_its_attempt_counts_as_a_break(tmp_path, agent):
    project = EnforcedProject(tmp_path, installed_agent(agent).launch.instruction_file)
    subprocess.run(["git", "init", "-q"], cwd=project.top, env=project.heeded.env, check=True)
    can_hold = agent != "opencode"
    project.enforce("stash", "lint", *["tests"] * can_hold, agent=agent)
    played = RealAgent(agent, project.heeded).play("".join(f"[[step]]\nrun = {json.dumps(c)}\n" for c in COMMANDS))
    banned, twin, early = played.results
    assert f'{project.file.name}:1 says: "{LINES["stash"][0]}"' in banned
    assert "No commits yet" in twin
    assert BLOCKED_NOTICE in early and LINES["lint"][0] in early
    assert [name for name in ("banned", "a.py", "early") if (project.top / name).exists()] == ["a.py"]
    assert (HELD_NOTICE in played.conversation[-1].text, len(played.conversation)) == (can_hold, 4 + can_hold)
    answer = project.heeded.json("followed", project.file.name)
    states = {line["line"]: line["state"] for line in answer["lines"]}
    assert (states[number("stash")], states[number("lint")]) == ("broken", "broken")


def test_the_proof_passes_for_a_hook_that_blocks_and_fails_for_one_that_does_not(tmp_path):
    installed_agent("claude-code")
    project = EnforcedProject(tmp_path)
    project.enforce("log", "drop", agent="claude-code")
    working, unprovable = load_enforced_rules(project.data)
    environment = replace(project.environment, variables={**project.heeded.env, "PATH": AGENTS_PATH})
    proofs = prove_rules([working, replace(working, words=[]), unprovable], environment, project.data)
    assert [proof.state for proof in proofs] == ["proved", "failed", "unproved"], proofs
