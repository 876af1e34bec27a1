"""A fresh home holds the user's add-ons and none of their secrets."""

import itertools
import json
import os
import random
import tomllib

import pytest
from support.real_agents import AGENTS

from heeded.addons.inventory import inventory
from heeded.addons.secrets import strip_secrets
from heeded.addons.settings_copies import pick_keys, restore_mistake, rewrite_settings_file
from heeded.agents import get_agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.launch import AgentInvocation
from heeded.agents.settings_review import SettingsFormat, review_settings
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


DAMAGES = {
    "sound": lambda text: text,
    "line comment": lambda text: f"// CANARY\n{text}",
    "block comment": lambda text: text.replace("{", "{ /* CANARY */", 1),
    "trailing comma": lambda text: text.replace("]", ",]", 1),
    "cut short": lambda text: text[: len(text) // 2],
    "byte order mark": lambda text: "\ufeff" + text,
    "no object": lambda text: f"[{text}]",
}


@pytest.mark.parametrize("seed", range(20))
def test_a_copy_of_settings_has_the_same_unreadable_and_no_secret(tmp_path, seed):
    chance, text = random.Random(seed), json.dumps({**KEYS, "mcpServers": SERVERS}, indent=2)
    for name in chance.sample(list(DAMAGES), 2):
        text = DAMAGES[name](text)
    source, copy = tmp_path / "a.json", tmp_path / "b.json"
    source.write_text(text)
    copy.write_bytes(rewrite_settings_file(source, lambda values: strip_secrets(pick_keys(values, ["mcpServers"]), "")))
    assert b"CANARY" not in copy.read_bytes()
    for comments, commas, mark in itertools.product((False, True), repeat=3):
        form = SettingsFormat(
            title="A", allows_comments=comments, allows_trailing_commas=commas, allows_byte_order_mark=mark
        )
        assert bool(review_settings(copy, form).accepted) == bool(review_settings(source, form).accepted), text


def test_a_wrong_type_stays_wrong_in_a_copy():
    written = {"env": {"A": 1234567, "B": ["CANARY"]}, "rules": "CANARY", "line": {"run": "CANARY", "pad": "CANARY"}}
    cleaned = strip_secrets(pick_keys(written, ["env", "rules.allow"]), "made-up")
    restore_mistake(cleaned, written, ("line", "pad"))
    assert cleaned == {"env": {"A": 1000, "B": ["made-up"]}, "rules": "made-up", "line": {"pad": "made-up"}}


@pytest.mark.parametrize("text", ['{"a": [1,],}', '{"general": 5} // Mine', '{"a": ', "[]", '{"privacy": {"b": "x"}}'])
def test_the_launch_settings_mend_nothing(tmp_path, text):
    write(tmp_path, {"s.json": text, "t.json": text})
    added = {"general": {"b": False}, "privacy": {"b": False}}
    AgentInvocation(arguments=[], variables={}, stdin="", settings={"s.json": added}).write_files(tmp_path)
    before, after = (review_settings(tmp_path / name, SettingsFormat(title="A")) for name in ("t.json", "s.json"))
    assert [fault.rule.code for fault in after.faults] == [fault.rule.code for fault in before.faults]
    assert after.written.items() >= before.written.items()


@pytest.mark.parametrize("seed", range(20))
def test_every_link_leads_where_it_did_and_never_out_of_the_copy(tmp_path, seed):
    chance, home, top = random.Random(seed), tmp_path / "user", tmp_path / "top"
    places = [home / ".claude", home / ".claude/skills", home / ".claude/skills/a", home / ".claude/skills/a/SKILL.md"]
    write(home, {".claude/skills/a/SKILL.md": SKILL, ".claude/skills/a/go.sh": "", ".claude/settings.json": KEYS})
    (home / ".claude/skills/a/go.sh").chmod(0o755)
    (home / ".claude/skills/gone").symlink_to("nowhere")
    linked = [place for place in places if chance.random() < 0.6]
    for index, place in enumerate(linked):
        link, real = (
            place.parent.resolve() / place.name,
            chance.choice([home, tmp_path]) / f"moved/{index}/{place.name}",
        )
        real.parent.mkdir(parents=True)
        link.rename(real)
        link.symlink_to(chance.choice([real, os.path.relpath(real, link.parent)]))
    staged, _, _ = stage("claude-code", UserEnvironment(home, home / "shop", {}, False), top)
    copy = staged.mirror.to_fresh_path
    for place in places:
        assert (copy(place).is_symlink(), copy(place).resolve()) == (place in linked, copy(place.resolve()))
    assert copy(places[-1]).read_text() == SKILL and os.access(copy(places[2] / "go.sh"), os.X_OK)
    assert copy(home / ".claude/skills/gone").is_symlink()
    assert not any(b"CANARY" in content for content in contents(top).values())


def test_settings_that_are_linked_into_the_project_are_still_filtered(tmp_path):
    home = tmp_path / "user"
    write(home, {"dotfiles/claude/settings.json": KEYS, "dotfiles/claude/skills/a/SKILL.md": SKILL})
    (home / ".claude").symlink_to("dotfiles/claude")
    _, fresh, _ = stage("claude-code", UserEnvironment(home, home / "dotfiles", {}, False), tmp_path / "top")
    assert contents(fresh) == {".claude/settings.json": b"{}\n", ".claude/skills/a/SKILL.md": SKILL.encode()}


@pytest.mark.parametrize(
    ("files", "lack"),
    [
        ({"main.py": "import helper", "helper.py": ""}, None),
        ({"main.py": "import os; os.environ['SHOP_REGION']"}, "the variable SHOP_REGION"),
        ({"main.py": "get('https://shop.test')"}, "the network"),
        ({"main.py": "import helper", "helper.py": 'API_KEY = "CANARY-123"'}, "a credential"),
        ({"main.py": "glob('*.yaml')", "data/rates.yaml": "CANARY"}, "rates.yaml"),
        ({"main.py": "print()", "data/rates.yaml": "CANARY"}, None),
    ],
)
def test_what_a_program_uses_and_a_probe_lacks_is_known(tmp_path, files, lack):
    home = tmp_path / "user"
    write(home / "tool", files)
    write(home, {".claude.json": {"mcpServers": {"a": {"command": "python3", "args": [f"{home}/tool/main.py"]}}}})
    user = UserEnvironment(home, home / "shop", {"SHOP_REGION": "CANARY"}, False)
    _, fresh, lacks = stage("claude-code", user, tmp_path / "top")
    assert lacks["a"].endswith(lack) if lack else lacks["a"] is None
    assert (fresh / "tool/main.py").exists() and not any(b"CANARY" in text for text in contents(fresh).values())


@pytest.mark.parametrize("extra", [{}, {".env": "CANARY"}])
def test_a_trusted_plugin_keeps_its_bytes_or_loses_the_digest_of_them(tmp_path, extra):
    home, folder = tmp_path / "user", ".codex/plugins/cache/shop/kit/1"
    state = '[hooks.state."kit@shop:hooks/hooks.json:stop:0:0"]\ntrusted_hash = "a"\ntrusted_content_hash = "b"\n'
    write(home, {".codex/config.toml": f'[plugins."kit@shop"]\nenabled = true\n{state}'})
    write(home / folder, {".codex-plugin/plugin.json": '{ "name" :"kit"}', **extra})
    _, fresh, _ = stage("codex", UserEnvironment(home, home / "shop", {}, False), tmp_path / "top")
    config = (fresh / ".codex/config.toml").read_text()
    assert "trusted_hash" in config and ("trusted_content_hash" in config) == (not extra)
    assert contents(fresh / folder) == {".codex-plugin/plugin.json": b'{ "name" :"kit"}'}


def test_a_repeated_key_hides_no_secret(tmp_path):
    write(tmp_path, {"a.json": '{"token": "CANARY", "token": "$TOKEN"}'})
    assert b"CANARY" not in rewrite_settings_file(tmp_path / "a.json", lambda values: strip_secrets(values, ""))


def test_a_policy_is_there_without_its_sign_in_and_no_more_trusted_than_it_was(tmp_path):
    policy = {"allowManagedHooksOnly": True, "apiKeyHelper": "CANARY", "env": {"ANTHROPIC_BASE_URL": "CANARY"}}
    write(tmp_path, {"system/etc/claude-code/managed-settings.json": policy})
    (tmp_path / "system/etc/claude-code/managed-settings.json").chmod(0o666)
    user = UserEnvironment(tmp_path / "user", tmp_path / "user/shop", {}, False, tmp_path / "system")
    staged, _, _ = stage("claude-code", user, tmp_path / "top")
    (mount,), _ = staged.mirror.list_mounts()
    copy = mount.source / "managed-settings.json"
    assert str(mount.target) == "/etc/claude-code" and copy.stat().st_mode & 0o022
    assert json.loads(copy.read_text()) == {"allowManagedHooksOnly": True, "env": {}}
