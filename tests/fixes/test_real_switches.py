"""Each agent's switches, held against its real CLI and against the inventory."""

import json
import re
import sys
from pathlib import Path

import pytest
import tomlkit
from support import install_skill
from support.hooks import tree
from support.real_agents import AGENTS, RealAgent

from heeded.addons.installation import install_addon
from heeded.addons.inventory import inventory
from heeded.agents import get_agent
from heeded.agents.environment import UserEnvironment
from heeded.fixes.journal import apply_undo, plan_undo
from heeded.fixes.switching import apply_switching, plan_switching
from heeded.reports.catalog.report import AddonUsage

SERVER = {"command": sys.executable, "args": [str(Path(__file__).parents[1] / "real/stock_server.py")]}
FOLDERS = {
    "claude-code": (".claude", ".claude"),
    "codex": (".codex", ".codex"),
    "opencode": (".config/opencode", ".opencode"),
    "gemini-cli": (".gemini", ".gemini"),
    "copilot-cli": (".copilot", ".github"),
}
MANIFESTS = {
    "claude-code": ".claude-plugin/plugin.json",
    "codex": ".codex-plugin/plugin.json",
    "gemini-cli": "gemini-extension.json",
    "copilot-cli": "plugin.json",
}
FATES = ("idle", "kept")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def add_servers(heeded, agent, scope, names):
    folder = heeded.home if scope == "user" else heeded.project
    own, plain = folder / FOLDERS[agent][scope != "user"], {"mcpServers": dict.fromkeys(names, SERVER)}
    if agent == "codex":
        trust = {"projects": {str(heeded.project): {"trust_level": "trusted"}}} if scope == "user" else {}
        write(own / "config.toml", tomlkit.dumps({"mcp_servers": plain["mcpServers"], **trust}))
    elif agent == "opencode":
        server = {"type": "local", "command": [sys.executable, *SERVER["args"]]}
        write(own / "opencode.json", json.dumps({"mcp": dict.fromkeys(names, server)}))
    elif agent == "copilot-cli":
        server = SERVER | {"type": "local", "tools": ["*"]}
        file = own / "mcp-config.json" if scope == "user" else folder / ".mcp.json"
        write(file, json.dumps({"mcpServers": dict.fromkeys(names, server)}))
    elif agent == "claude-code":
        write(folder / (".claude.json" if scope == "user" else ".mcp.json"), json.dumps(plain))
    else:
        write(own / "settings.json", json.dumps(plain))


def add_plugins(heeded, agent, names):
    for name in names:
        source = heeded.home / ".copilot/installed-plugins/shop" if agent == "copilot-cli" else heeded.folder
        write(source / name / MANIFESTS[agent], json.dumps({"name": name, "version": "1.0.0"}))
        install_skill(source / name / "skills", f"{name}part")
        if agent != "copilot-cli":
            install_addon(get_agent(agent), source / name, heeded.project, heeded.home)
    if agent == "copilot-cli":
        entry = {"marketplace": "shop", "version": "1.0.0", "enabled": True, "installed_at": "2026-01-01T00:00:00Z"}
        installed = [{"name": name, "cache_path": str(source / name), **entry} for name in names]
        write(heeded.home / ".copilot/config.json", json.dumps({"installedPlugins": installed}))
        write(
            heeded.home / ".copilot/settings.json", json.dumps({"enabledPlugins": {f"{n}@shop": True for n in names}})
        )


def add_pairs(heeded, agent):
    """Install two add-ons of each kind at each scope, and return what their names have in common."""
    pairs = []
    for scope, folder in zip(("user", "project"), (heeded.home, heeded.project), strict=True):
        own = folder / FOLDERS[agent][scope != "user"]
        has_command = agent == "claude-code" or (agent, scope) == ("copilot-cli", "project")
        # Gemini CLI offers a project's subagent only once the user has acknowledged it.
        has_subagent = (agent, scope) != ("gemini-cli", "project")
        for fate in FATES:
            install_skill(own / "skills", f"{fate}{scope}skill")
            name, about = f"{fate}{scope}subagent", "Checks the books."
            if has_subagent and agent == "codex":
                fields = {"name": name, "description": about, "developer_instructions": "Check."}
                write(own / f"agents/{name}.toml", tomlkit.dumps(fields))
            elif has_subagent:
                mode = "mode: subagent\n" * (agent == "opencode")
                write(own / f"agents/{name}.md", f"---\nname: {name}\ndescription: {about}\n{mode}---\nCheck.\n")
            if has_command:
                write(folder / f".claude/commands/{fate}{scope}command.md", f"---\ndescription: {about}\n---\nDo.\n")
        add_servers(heeded, agent, scope, [f"{fate}{scope}server" for fate in FATES])
        kinds = ["skill", "server", *["subagent"] * has_subagent, *["command"] * has_command]
        pairs += [f"{scope}{kind}" for kind in kinds]
    if agent in MANIFESTS:
        add_plugins(heeded, agent, [f"{fate}plugin" for fate in FATES])
    return pairs + ["plugin"] * (agent in MANIFESTS)


def list_offered(environment, agent):
    copies = (copy for addon in inventory(environment, [get_agent(agent)]) for copy in addon.list_copies())
    return [copy for copy in copies if not copy.reader.is_withheld()]


def switch_off_idle(heeded, environment, agent):
    counts = {"standing": "unused", "chars": 1, "tokens": 1, "offered": 10, "days": 1, "runs": 0, "plugin": None}
    idle = [
        AddonUsage(agent=agent, kind=copy.addon.kind, name=copy.name, path=copy.path, scope=copy.addon.scope, **counts)
        for copy in list_offered(environment, agent)
        if copy.name.startswith("idle") and (copy.addon.kind == "plugin" or not copy.addon.plugin)
    ]
    plan = plan_switching(environment, heeded.data, idle, off=True, others=[])
    assert not plan.refused
    apply_switching(plan, heeded.data, "test")


@pytest.mark.parametrize("agent", AGENTS)
def test_the_inventory_shows_each_kind_switched_off_until_that_is_undone(heeded, agent):
    environment, pairs = UserEnvironment(heeded.home, heeded.project), add_pairs(heeded, agent)
    before = tree(heeded.home)
    switch_off_idle(heeded, environment, agent)
    offered = [copy.name for copy in list_offered(environment, agent)]
    assert [name for name in offered if "idle" in name] == []
    assert {f"kept{pair}" for pair in pairs} <= set(offered)
    apply_undo(plan_undo(heeded.data), heeded.data)
    assert tree(heeded.home) == before


@pytest.mark.parametrize("agent", AGENTS)
def test_the_real_agent_sends_only_what_was_left_on(heeded, agent):
    real, pairs = RealAgent(agent, heeded), add_pairs(heeded, agent)
    switch_off_idle(heeded, UserEnvironment(heeded.home, heeded.project), agent)
    played = real.play('[[step]]\nsay = "Done."')
    sent = "".join(exchange.body.decode(errors="replace") for exchange in played.exchanges if not exchange.side)
    # Gemini CLI also lists the project's folders.
    seen = {pair: [fate for fate in FATES if re.search(f"{fate}{pair}(?!/)", sent)] for pair in pairs}
    assert seen == {pair: ["kept"] for pair in pairs}, played.output
