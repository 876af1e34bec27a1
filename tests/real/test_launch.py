"""What `Launch` says of each CLI, held against the CLI."""

import json
import sys
from pathlib import Path

import pytest
import tomlkit
from support import install_skill, skill_text
from support.real_agents import AGENTS, RealAgent, bubblewrap_program, installed_agent

from heeded.sandbox.agent_run import query_version
from heeded.sandbox.bubblewrap import BubblewrapBackend

# Codex's choice is its one model without code mode. The other tests play its default.
MODELS = {"claude-code": "claude-sonnet-4-6", "codex": "gpt-5.5", "gemini-cli": "gemini-3.8-flash"}
SERVER = {"command": sys.executable, "args": [str(Path(__file__).with_name("stock_server.py"))]}
SERVERS = {"mcpServers": {"back-room": SERVER}}
USER_SETTINGS = {
    "claude-code": (".claude.json", json.dumps(SERVERS)),
    "codex": (".codex/config.toml", tomlkit.dumps({"mcp_servers": {"back-room": SERVER}})),
    "opencode": (
        ".config/opencode/opencode.json",
        json.dumps({"mcp": {"back-room": {"type": "local", "command": [sys.executable, *SERVER["args"]]}}}),
    ),
    "gemini-cli": (
        ".gemini/settings.json",
        "// Mine\n" + json.dumps(SERVERS | {"security": {"auth": {"selectedType": "oauth-personal"}}}),
    ),
    "copilot-cli": (
        ".copilot/mcp-config.json",
        json.dumps({"mcpServers": {"back-room": SERVER | {"type": "local", "tools": ["*"]}}}),
    ),
}
PROMPT = '--help is not an option here: count the "nails",\nthen stop.'
SCRIPT = """
[[step]]
unless = { contains = "Count twice." }
say = "The instruction file is missing."

[[step]]
calls = [{ mcp = "back-room/count", input = { article = "nails" } }, { run = "echo $((6 * 7)) > 'the answer'" }]

[[step]]
when = { result_contains = "41 of nails left" }
error = { status = 400, message = "The script ends here." }
"""


@pytest.mark.parametrize("name", AGENTS)
def test_the_job_reaches_the_model_beside_the_users_settings(name, heeded):
    agent = RealAgent(name, heeded)
    path, text = USER_SETTINGS[name]
    (heeded.home / path).parent.mkdir(parents=True, exist_ok=True)
    (heeded.home / path).write_text(text)
    (heeded.project / agent.launch.instruction_file).write_text("Count twice.\n")
    model = MODELS.get(name, "any-model")

    played = agent.play(SCRIPT, PROMPT, model=model, effort="low")

    assert {exchange.step for exchange in played.exchanges if exchange.step} == {2, 3}, played.output
    assert {(request.model, request.effort) for request in played.conversation} == {(model, "low")}
    assert PROMPT in played.conversation[0].text
    assert (heeded.project / "the answer").read_text() == "42\n"
    assert played.status != 0
    assert "The script ends here." in played.output


@pytest.mark.system
@pytest.mark.parametrize("name", AGENTS)
def test_the_package_states_the_version_that_the_cli_reports(name):
    agent = installed_agent(name)
    reported = query_version(agent.launch, BubblewrapBackend(bubblewrap_program()), [agent.executable, *agent.helpers])
    assert reported and reported == agent.executable.version


def test_codex_loads_a_skill_from_where_its_catalog_says_and_runs_unapproved_hooks_only_if_told(heeded):
    agent = RealAgent("codex", heeded)
    install_skill(heeded.home / ".codex/skills/group", "folder", skill_text("ledger", "Add up the cents."))
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": "touch fired"}]}]}
    (heeded.home / ".codex/hooks.json").write_text(json.dumps({"hooks": hooks}))

    assert "Add up the cents." in agent.play('[[step]]\nskill = "ledger"').results[0]
    assert not (heeded.project / "fired").exists()
    agent.play("", trust_hooks=True)
    assert (heeded.project / "fired").exists()
