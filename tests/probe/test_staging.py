"""A fresh home holds the user's add-ons and none of their secrets."""

import json
import random
import tomllib

import pytest
from support.real_agents import AGENTS

from heeded.addons.inventory import inventory
from heeded.agents import get_agent
from heeded.agents.environment import UserEnvironment
from heeded.probe.home import stage_home
from heeded.probe.programs import ProgramStager
from heeded.util.errors import HeededError

SKILL = "---\nname: ledger-check\ndescription: Checks ledgers.\n---\nSteps.\n"
SERVERS = {
    "local": {
        "command": "python3",
        "args": ["~/tools/server.py", "--api-key", "CANARY", "--env-file", "~/tools/vars", "pg://u:CANARY@h/db"],
        "env": {"ANY_NAME": "CANARY", "PORT": "8080"},
    },
    "web": {"url": "https://a.test/?k=CANARY", "headers": {"X-Any": "CANARY"}, "oauth": {"id": "CANARY"}},
}
OWN = {"type": "command", "command": "/bin/sh '/CANARY/heeded-hook.sh'"}
HOOKS = {
    "Stop": [{"hooks": [OWN]}, {"hooks": [{"type": "command", "command": 'A_TOKEN=CANARY "$HOME/my bin/stop.sh"'}]}]
}
PRIVATE = """
    .claude/.credentials.json .claude/history.jsonl .claude/projects/a/b.jsonl .codex/auth.json .codex/sessions/a.jsonl
    .gemini/oauth_creds.json .gemini/.env .gemini/extensions/kit/.env .local/share/opencode/auth.json tools/vars
    .config/opencode/plugins/heeded.js .ssh/config
"""
SKILL_FOLDERS = (".claude/skills", ".agents/skills", ".qoder/skills")
KEYS = dict.fromkeys(("apiKeyHelper", "primaryApiKey", "provider", "telemetry", "copilotTokens", "unheard"), "CANARY")


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content if isinstance(content, str) else json.dumps(content))


def contents(root):
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def stage(name, environment, top):
    """Stage a set-up with its programs. Return the result, the fresh home, and what each program lacks."""
    agent = get_agent(name)
    staged = stage_home(agent, environment, top)
    programs = ProgramStager(staged, environment, [], isolated=True)
    lacks = {a.name: programs.add(a, {}) for a in inventory(environment, [agent]) if a.command}
    return staged, staged.mirror.to_fresh_path(environment.home), lacks


@pytest.fixture
def user(tmp_path):
    home = tmp_path / "user"
    settings = {**KEYS, "mcpServers": SERVERS, "hooks": HOOKS}
    variables = {"ANTHROPIC_BASE_URL": "CANARY", "SLASH_COMMAND_TOOL_CHAR_BUDGET": "1000000"}
    files = {
        **dict.fromkeys(PRIVATE.split(), "CANARY"),
        **dict.fromkeys(["tools/server.py", "tools/helper.py", "my bin/stop.sh", "shop/.git/HEAD"], ""),
        **dict.fromkeys([".gemini/settings.json", ".qoder/settings.json", ".copilot/mcp-config.json"], settings),
        ".claude/settings.json": {**settings, "env": variables},
        ".claude.json": {
            **settings,
            "projects": {str(home / "shop"): {"hasTrustDialogAccepted": True, "history": ["CANARY"]}},
        },
        ".codex/hooks.json": {"hooks": HOOKS},
        ".codex/config.toml": '[model_providers.a]\nbase_url = "CANARY"\n[mcp_servers.local]\ncommand = "python3"\n'
        'args = ["~/tools/server.py"]\nenv = {A = "CANARY"}\n[otel]\nexporter = "CANARY"',
        ".copilot/hooks/mine.json": {"version": 1, "hooks": HOOKS},
        ".copilot/config.json": KEYS,
        ".config/opencode/opencode.jsonc": "// CANARY\n" + json.dumps({**KEYS, "mcp": SERVERS}),
        ".gemini/extensions/kit/gemini-extension.json": {"name": "kit", "mcpServers": {"kit": SERVERS["web"]}},
        "dotfiles/ledger-check/SKILL.md": SKILL,
        "dotfiles/ledger-check/.env": "CANARY",
    }
    write(home, files)
    for name, target in {
        "loop": "dotfiles/ledger-check",
        "notes": ".codex/auth.json",
        "all": ".claude",
        "c": ".ssh/config",
    }.items():
        (home / "dotfiles/ledger-check" / name).symlink_to(home / target)
    for folder in SKILL_FOLDERS:
        (home / folder).mkdir(parents=True)
        (home / folder / "ledger-check").symlink_to(home / "dotfiles/ledger-check")
    return UserEnvironment(home, home / "shop", {"OPENAI_API_KEY": "CANARY"}, parents=False)


@pytest.mark.parametrize("name", [*AGENTS, "qoder"])
def test_the_same_add_ons_arrive_and_no_secret(user, tmp_path, name):
    agent, before = get_agent(name), contents(user.home)
    staged, fresh, _ = stage(name, user, tmp_path / "top")
    assert [path for path, content in contents(tmp_path / "top").items() if b"CANARY" in content] == []
    assert (staged.variables, staged.mirror.list_mounts()) == ({}, ([], {}))
    assert contents(user.home) == before
    links = [path for path in fresh.rglob("*") if path.is_symlink()]
    assert links and all(link.resolve().is_relative_to(fresh) for link in links)
    assert {"tools/server.py", "tools/helper.py"} <= contents(fresh).keys()
    assert ("my bin/stop.sh" in contents(fresh)) == (name != "opencode")
    real, copied = (
        {(a.kind, a.name) for a in inventory(one, [agent])}
        for one in (user, UserEnvironment(fresh, user.project, {}, False))
    )
    assert copied == real >= {("skill", "ledger-check"), ("mcp", "local")}


def test_settings_that_change_delivery_stay(user, tmp_path):
    _, fresh, _ = stage("claude-code", user, tmp_path / "top")
    settings, state = (json.loads((fresh / n).read_text()) for n in (".claude/settings.json", ".claude.json"))
    assert settings["env"] == {"SLASH_COMMAND_TOOL_CHAR_BUDGET": "1000000"}
    assert state["projects"] == {str(user.project): {"hasTrustDialogAccepted": True}}
    assert state["mcpServers"]["local"]["env"] == {"ANY_NAME": "made-up", "PORT": "8080"}
    with pytest.raises(HeededError, match="not empty"):
        stage_home(get_agent("claude-code"), user, user.home)


def test_a_moved_folder_and_the_parents_of_the_project(tmp_path):
    home, other, top = tmp_path / "user", tmp_path / "other", tmp_path / "top"
    write(
        other, {"AGENTS.md": "Moved", "config.toml": f'[hooks.state."{other}/hooks.json:stop:0:0"]\ntrusted_hash = "h"'}
    )
    write(
        home, {".codex/AGENTS.md": "Unused", "shop/.git/config": "CANARY", "shop/AGENTS.md": "Root", "shop/api/a": ""}
    )
    staged, fresh, _ = stage("codex", UserEnvironment(home, home / "shop/api", {"CODEX_HOME": str(other)}), top)
    files = contents(fresh)
    assert files.keys() == {".codex/AGENTS.md", ".codex/config.toml"} and staged.mirror.shown == home / "shop"
    assert files[".codex/AGENTS.md"] == b"Moved"
    assert list(tomllib.loads(files[".codex/config.toml"].decode())["hooks"]["state"]) == [
        f"{home}/.codex/hooks.json:stop:0:0"
    ]
    assert staged.to_agent_path(f"{other}/AGENTS.md") == f"{home}/.codex/AGENTS.md"


@pytest.mark.parametrize("seed", range(5))
def test_a_bulky_folder_is_mounted_only_if_it_holds_no_secret(tmp_path, seed):
    home, chance = tmp_path / "user", random.Random(seed)
    files = [f".claude/plugins/cache/m/p{n}/1/d{d}/f{f}.md" for n in range(2) for d in range(2) for f in range(100)]
    secret = chance.choice(files).rpartition("/")[0] + chance.choice(["/.env", "/a/credentials.json", "/a/b/id_rsa"])
    write(home, {**dict.fromkeys(files, ""), secret: "CANARY"})
    staged, fresh, _ = stage("claude-code", UserEnvironment(home, home / "shop", {}, False), tmp_path / "top")
    mounts = staged.mirror.mounts
    shown = {str(path.relative_to(home)) for mount in mounts for path in mount.source.rglob("*") if path.is_file()}
    assert len(shown) == 300
    assert shown | contents(fresh).keys() == set(files)
