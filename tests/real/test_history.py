"""Each real CLI starts a subagent and calls a failing MCP server, and its history is then read."""

import json
import sys
from pathlib import Path

import pytest
import tomlkit
from support import codes, one
from support.real_agents import AGENTS, RealAgent

ROLE = "You audit the ledgers of a hardware shop."
DEFINITION = f"---\nname: auditor\ndescription: Audits ledgers.\n---\n{ROLE}\n"
SERVER = {"command": sys.executable, "args": [str(Path(__file__).with_name("failing_server.py"))]}
SERVERS = json.dumps({"mcpServers": {"stock": SERVER}})
FILES = {
    "claude-code": {".claude/agents/auditor.md": DEFINITION, ".claude.json": SERVERS},
    "codex": {
        ".codex/agents/auditor.toml": tomlkit.dumps(
            {"name": "auditor", "description": "Audits ledgers.", "developer_instructions": ROLE}
        ),
        ".codex/config.toml": tomlkit.dumps({"mcp_servers": {"stock": SERVER}}),
    },
    "opencode": {".config/opencode/agents/auditor.md": DEFINITION},  # Its history does not show MCP calls.
    "gemini-cli": {
        ".gemini/agents/auditor.md": DEFINITION,
        ".gemini/settings.json": SERVERS,
        ".gemini/commands/shop/audit.toml": 'prompt = "Audit the {{args}}."',
    },
    "copilot-cli": {
        ".copilot/agents/auditor.agent.md": DEFINITION,
        ".copilot/mcp-config.json": json.dumps({"mcpServers": {"stock": SERVER | {"type": "local", "tools": ["*"]}}}),
    },
}
FILES["claude-code"][".claude/commands/shop/audit.md"] = "Audit the $ARGUMENTS."
TASK = {"description": "Audit", "prompt": "Look."}


def build_call(agent, name):
    tool, given = {
        "claude-code": ("Agent", TASK | {"subagent_type": name, "run_in_background": False}),
        "codex": ("spawn_agent", {"agent_type": name, "task_name": name, "message": "Look.", "fork_turns": "none"}),
        "opencode": ("task", TASK | {"subagent_type": name}),
        "gemini-cli": ("invoke_agent", {"agent_name": name, "prompt": "Look."}),
        "copilot-cli": ("task", TASK | {"agent_type": name, "name": name, "mode": "sync"}),
    }[agent]
    return {"tool": tool, "input": given} | ({"namespace": "collaboration"} if agent == "codex" else {})


def build_script(agent):
    done = {"tool": "complete_task", "input": {"result": "Sound."}} if agent == "gemini-cli" else {"say": "Sound."}
    steps = [done | {"when": {"contains": ROLE}, "usage": {"input": 321, "output": 45}}]
    steps += [build_call(agent, name) for name in ("auditor", "nobody")]
    if agent == "codex":
        steps.append({"tool": "wait_agent", "namespace": "collaboration", "input": {"timeout_ms": 10_000}})
    if agent != "opencode":
        steps += [{"mcp": f"stock/{tool}"} for tool in ("absent", "thrown", "crash")]
    return tomlkit.dumps({"step": steps})


@pytest.mark.parametrize("agent", AGENTS)
def test_a_real_session_shows_its_subagent_its_command_and_how_its_server_failed(agent, heeded):
    for path, text in FILES[agent].items():
        (heeded.home / path).parent.mkdir(parents=True, exist_ok=True)
        (heeded.home / path).write_text(text)
    has_command = agent in ("claude-code", "gemini-cli")

    RealAgent(agent, heeded).play(build_script(agent), "/shop:audit books" if has_command else "Audit the books.")

    runs = heeded.runs()
    auditor, nobody = (one(runs, kind="subagent", addon=name) for name in ("auditor", "nobody"))
    assert (auditor["trigger"], auditor["loaded"], auditor["status"]) == ("model", True, "ok")
    assert auditor["tokens"] == {"input": 321, "cache_read": 0, "cache_write": 0, "output": 45}
    offered = "seen" if agent in ("claude-code", "codex") else "unobservable"
    assert one(auditor["stages"], stage="offer")["state"] == offered
    assert (nobody["loaded"], codes(nobody["findings"])) == (False, ["unknown_subagent"])
    typed = [(run["addon"], run["trigger"], run["status"]) for run in runs if run["kind"] == "skill"]
    assert typed == [("shop:audit", "user", "ok")] * has_command
    if agent != "opencode":
        assert {each["subject"]: (each["code"], each["severity"]) for each in one(runs, kind="mcp")["findings"]} == {
            "absent": ("mcp_call_failed", "warning"),
            "thrown": ("mcp_call_failed", "warning"),
            "crash": ("mcp_server_failed", "error"),
        }
