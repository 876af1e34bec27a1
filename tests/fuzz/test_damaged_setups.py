"""No damage to a set-up's files makes the catalog, the report's checks or the plan of a fix fail."""

import json
import os
import random

import msgspec
import pytest
import tomlkit

from heeded.addons.strays import find_strays
from heeded.agents import list_agents
from heeded.agents.environment import UserEnvironment
from heeded.fixes.diffs import format_change
from heeded.fixes.repairs import RepairScope, plan_repairs, take_inventory
from heeded.reports.catalog.report import build_catalog
from heeded.reports.setup_faults import list_urgent_faults
from heeded.reports.tally import HistoryTally

HANDLER = {"type": "command", "command": "sh run.sh", "bash": "./run.sh", "timeout": 5, "cwd": ".", "if": "Bash(ls)"}
HOOKS = {event: [{"matcher": "Bash", "hooks": [HANDLER]}] for event in ("PreToolUse", "BeforeTool", "preToolUse")}
SERVERS = {
    "books": {"command": "./run.sh", "args": ["a"], "env": {"A": "1"}},
    "web": {"type": "http", "url": "http://a"},
}
MANIFEST = {
    "name": "kit",
    "version": "1",
    "skills": ["./skills"],
    "agents": ["./a.md"],
    "hooks": HOOKS,
    "mcpServers": SERVERS,
}
MARKET = {"name": "shop", "owner": {"name": "a"}, "plugins": [{"name": "kit", "source": "./", "skills": ["./skills"]}]}
SETTINGS = {
    "hooks": HOOKS,
    "mcpServers": SERVERS,
    "enabledPlugins": {"kit@shop": True},
    "extraKnownMarketplaces": {"shop": {"source": {"source": "directory", "path": "."}}},
    "permissions": {"deny": ["Skill(a)"]},
    "env": {"A": "1"},
    "model": "a",
    "context": {"fileName": ["A.md"]},
    "skillDirectories": ["skills"],
    "trustedFolders": ["/"],
}
CODEX = {
    "mcp_servers": SERVERS,
    "hooks": HOOKS,
    "agents": {"a": {"config_file": "a.toml"}},
    "skills": {"config": [{"name": "a"}]},
    "plugins": {"kit@shop": {"enabled": True}},
    "projects": {"/": {"trust_level": "trusted"}},
}
OPENCODE = {
    "mcp": {"books": {"type": "local", "command": ["sh"]}},
    "instructions": ["A.md"],
    "agent": {"a": {"prompt": "{file:A.md}"}},
    "command": {"a": {"template": "a"}},
    "permission": {"skill": {"*": "deny"}},
    "plugin": ["./a.js"],
    "skills": {"paths": ["skills"]},
}
TEXT = {
    "name": "a",
    "description": "Does a.",
    "tools": ["Read"],
    "paths": ["src/**"],
    "applyTo": "*.py",
    "mode": "subagent",
}
SERVER_FILE, HOOK_FILE = {"mcpServers": SERVERS}, {"version": 1, "hooks": HOOKS}
FILES = {
    **dict.fromkeys(
        (".claude/settings.json", ".gemini/settings.json", ".copilot/settings.json", ".claude.json"), SETTINGS
    ),
    **dict.fromkeys((".mcp.json", ".copilot/mcp-config.json"), SERVER_FILE),
    **dict.fromkeys((".codex/hooks.json", ".github/hooks/a.json", "hooks/hooks.json"), HOOK_FILE),
    **dict.fromkeys((".claude-plugin/plugin.json", ".codex-plugin/plugin.json", "gemini-extension.json"), MANIFEST),
    **dict.fromkeys((".gemini/extensions/kit/gemini-extension.json", ".github/plugin/plugin.json"), MANIFEST),
    **dict.fromkeys((".claude-plugin/marketplace.json", ".agents/plugins/marketplace.json"), MARKET),
    ".claude/plugins/installed_plugins.json": {"plugins": {"kit@shop": [{"scope": "user", "installPath": "."}]}},
    ".claude/plugins/known_marketplaces.json": {"shop": {"source": {"source": "directory"}, "installLocation": "."}},
    **dict.fromkeys((".codex/config.toml", ".codex/agents/a.toml", ".gemini/commands/a.toml"), CODEX),
    **dict.fromkeys(("opencode.json", ".config/opencode/opencode.json"), OPENCODE),
    **dict.fromkeys(("CLAUDE.md", "AGENTS.md", "GEMINI.md", "A.md", "a.md", "run.sh", ".claude/rules/a.md"), TEXT),
    **dict.fromkeys((f"{top}/agents/a.md" for top in (".claude", ".gemini", ".github", ".opencode")), TEXT),
    **dict.fromkeys((f"{top}skills/a/SKILL.md" for top in ("", ".claude/", ".agents/", ".claude/skills/deep/")), TEXT),
    **dict.fromkeys(
        (".claude/commands/a.md", ".opencode/commands/a.md", ".github/instructions/a.instructions.md"), TEXT
    ),
}
ODD_VALUES = [
    None,
    True,
    7,
    -1.5,
    "",
    " ",
    "a b",
    "\0",
    "\ud800",
    "(",
    "../..",
    "/",
    "~x",
    "x" * 5000,
    [],
    [[]],
    [None],
    {},
    {"": {}},
]
ODD_BYTES = [b"", b"\xff\xfe{", b"\xe9", b"\0", b"[]", b"null", b"[" * 3000, b'{"a": ' * 3000, b"---\n"]


def damage_value(chance, value):
    if chance.random() < 0.06:
        return chance.choice(ODD_VALUES)
    if isinstance(value, dict):
        return {key: damage_value(chance, item) for key, item in value.items()}
    return [damage_value(chance, item) for item in value] if isinstance(value, list) else value


def format_file(name, values):
    if name.endswith(".json"):
        return json.dumps(values)
    if not name.endswith(".toml"):
        lines = (f"{key}: {json.dumps(item)}" for key, item in values.items()) if isinstance(values, dict) else ()
        return "\n".join(("---", *lines, "---", "See @A.md and [it](gone.md)."))
    try:
        return tomlkit.dumps(values)
    except (TypeError, ValueError):
        return "= 1"


def plant_damaged(chance, path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    data = format_file(path.name, damage_value(chance, values)).encode(errors="replace")
    at, way = chance.randrange(len(data) + 1), chance.randrange(25)
    if way == 0:
        path.mkdir()
    elif way == 1:
        path.symlink_to(chance.choice(["gone", path.name, "."]))
    else:
        odd = chance.choice(ODD_BYTES)
        path.write_bytes({2: odd, 3: data[:at], 4: data[:at] + odd + data[at:], 5: data + odd}.get(way, data))


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("HEEDED_SEEDS", "0,6").split(","))))
def test_every_answer_is_given_whatever_the_files_hold(tmp_path, seed):
    chance, project = random.Random(seed), tmp_path / "shop"
    (project / ".git").mkdir(parents=True)
    for name, values in FILES.items():
        for top in (tmp_path, project):
            plant_damaged(chance, top / name, values)
    environment = UserEnvironment(tmp_path, project, {"PATH": os.defpath}, parents=False)
    entries, addons = build_catalog(environment, None, None, None).entries, take_inventory(environment)
    assert all(finding.message and finding.next for entry in entries for finding in entry.findings)
    assert msgspec.json.encode([entries, list_urgent_faults(addons, ())])
    plan = plan_repairs(RepairScope(environment, HistoryTally([]), None), addons)
    assert all(map(format_change, plan.changes)) and (plan.made or plan.left)
    assert all(each.name == "books" for each in find_strays("books", environment, list_agents()))
