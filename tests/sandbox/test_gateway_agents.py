"""The real CLIs in the sandbox, through the gateway to a model on loopback.

All five pass the gateway in `tests/real/test_probe.py`, and stop at a refusal's status in `test_launch.py`.
"""

import re
import tempfile
from pathlib import Path

import pytest
from support.real_agents import REPOSITORY, RealAgent, bubblewrap_program, installed_agent

from heeded.sandbox.agent_run import AgentRunSpec, run_agent
from heeded.sandbox.backend import LaunchLimits, SandboxMount
from heeded.sandbox.bubblewrap import BubblewrapBackend
from heeded.sandbox.gateway import ModelEndpoint, ModelGateway
from heeded.sandbox.script import parse_script
from heeded.sandbox.scripted_model import ScriptedModelServer

SCRIPT = parse_script('step = [{ run = "env" }, { say = "Over budget." }]')
KEY = "made-up-upstream-key"


@pytest.mark.parametrize("name", ["claude-code", "codex"])
def test_an_agent_works_through_the_gateway_and_stops_at_a_refusal(name, heeded):
    agent = installed_agent(name)
    home, project = (SandboxMount(path, path, "write") for path in (heeded.home, heeded.project))

    def admit(call):
        spent = any(earlier.offers_tools and earlier.usage.output for earlier in gateway.calls)
        return "The budget is spent." if spent else None

    with tempfile.TemporaryDirectory() as short, ScriptedModelServer(SCRIPT, agent.launch) as model:
        at = Path(short, "model")
        run = AgentRunSpec(home=home, workspace=project, model_socket=at, prompt="Go.", limits=LaunchLimits(seconds=90))
        with ModelGateway(ModelEndpoint(model.url, KEY), agent.launch, at, admit=admit) as gateway:
            result = run_agent(BubblewrapBackend(bubblewrap_program()), agent, run)
    output = (result.stdout + result.stderr).decode()
    endings = [call.ending for call in gateway.calls if call.offers_tools]
    assert result.ending == "exited", endings
    assert (endings[0], set(endings[1:])) == ("completed", {"refused"}), output
    assert len(endings[1:]) <= 4  # Claude Code asks four times before it gives up.
    assert "The budget is spent." in output and KEY not in output


def test_the_manuals_subagent_plays_its_own_steps(heeded):
    script = re.findall(r"```toml\n(.*?)```", (REPOSITORY / "docs/sandbox.md").read_text(), re.DOTALL)[-1]
    played = RealAgent("claude-code", heeded).play(script)
    assert [exchange.step for exchange in played.exchanges if exchange.step] == [2, 1]
    assert "Three files." in played.conversation[-1].text
