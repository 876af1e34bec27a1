"""What is on disk, and what each agent is expected to make of it."""

import json

import pytest
from msgspec.json import encode
from msgspec.structs import replace

from heeded.addons.inventory import find_delivery_rule, get_catalog_budget, inventory
from heeded.agents import get_agent
from heeded.agents.environment import UserEnvironment


def skill(name):
    return f"---\nname: {name}\ndescription: About {name}.\n---\nSteps.\n"


def hooks(*commands):
    return {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": c}]} for c in commands]}


@pytest.fixture
def home(tmp_path):
    def lay_out(files, project="shop", **variables):
        for name, content in {"shop/.git/HEAD": "", **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return UserEnvironment(tmp_path, tmp_path / project, variables, parents=project != "shop")

    return lay_out


def at(environment, path, name=None):
    [addon] = [a for a in inventory(environment) if a.path == str(environment.home / path) and name in (None, a.name)]
    return addon


BOTH = {"shop/AGENTS.md": "A", "shop/CLAUDE.md": "C"}
PDF = "shop/.agents/skills/pdf/SKILL.md"
TRUSTED = {".gemini/settings.json": {"security": {"folderTrust": {"enabled": False}}}}
NAMED = {"shop/.gemini/settings.json": {"context": {"fileName": ["AGENTS.md"]}}}
SERVER = {"mcpServers": {"db": {"command": "db"}}}


@pytest.mark.parametrize(
    ("agent", "files", "path", "words", "cure"),
    [
        ("claude-code", BOTH, "shop/AGENTS.md", "only when", {"shop/CLAUDE.md": "See @AGENTS.md"}),
        ("codex", {"shop/CLAUDE.md": "C"}, "shop/CLAUDE.md", "not this CLAUDE.md",
         {".codex/config.toml": 'project_doc_fallback_filenames = ["CLAUDE.md"]'}),
        ("codex", {"shop/AGENTS.md": "x" * 32_769}, "shop/AGENTS.md", "32,768",
         {".codex/config.toml": "project_doc_max_bytes = 32769"}),
        ("codex", {PDF: "No front matter."}, PDF, "no description", {PDF: skill("pdf")}),
        ("gemini-cli", BOTH | TRUSTED, "shop/AGENTS.md", "context.fileName", NAMED),
        ("gemini-cli", {PDF: skill("pdf")}, PDF, "trusted", TRUSTED),
        ("opencode", BOTH, "shop/CLAUDE.md", "in place of", {"shop/opencode.jsonc": '{"instructions": ["C*.md",]}'}),
        ("claude-code", {"shop/.mcp.json": SERVER, ".claude/settings.json": {"disabledMcpjsonServers": ["db"]}},
         "shop/.mcp.json", "switched off", {".claude/settings.json": {}}),
        ("copilot-cli", {PDF: skill("pdf"), "shop/.github/skills/other/SKILL.md": skill("pdf")}, PDF, "wins the name",
         {"shop/.github/skills/other/SKILL.md": skill("other")}),
    ],
)  # fmt: skip
def test_a_rule_holds_until_its_cause_is_removed(home, agent, files, path, words, cure):
    assert words in find_delivery_rule(get_agent(agent), at(home(files), path)).reason
    assert find_delivery_rule(get_agent(agent), at(home(cure), path)) is None


def test_a_linked_skill_is_one_record_with_each_agents_name(home, tmp_path):
    environment = home({".agents/skills/folder/SKILL.md": skill("pdf"), ".claude/skills/.keep": ""})
    (tmp_path / ".claude/skills/folder").symlink_to(tmp_path / ".agents/skills/folder")
    [addon] = inventory(environment)
    assert (addon.readers["claude-code"].name, addon.readers["codex"].name) == ("folder", "pdf")
    assert (addon.scope, addon.description, addon.text) == ("user", "About pdf.", skill("pdf"))


def test_instruction_files_above_below_and_imported(home):
    files = {
        "shop/CLAUDE.md": "@docs/a.md and `@docs/code.md`, mail@docs/code.md\n```\n@docs/code.md\n```",
        "shop/docs/a.md": "@../CLAUDE.md @~/mine.md",
        "shop/api/.claude/rules/sql.md": "---\npaths: ['*.sql']\n---\nRule",
        **dict.fromkeys(
            ["shop/docs/code.md", "mine.md", "shop/api/v1/CLAUDE.md", "shop/api/node_modules/CLAUDE.md"], ""
        ),
    }
    environment = home(files, "shop/api")
    found = {a.path: a.readers["claude-code"].on_demand for a in inventory(environment, [get_agent("claude-code")])}
    eager, late = (
        ["shop/CLAUDE.md", "shop/docs/a.md", "mine.md"],
        ["shop/api/v1/CLAUDE.md", "shop/api/.claude/rules/sql.md"],
    )
    own = {path: is_late for path, is_late in found.items() if path.startswith(str(environment.home))}
    assert own == {str(environment.home / path): path in late for path in eager + late}


def test_servers_hooks_and_plugins_without_secrets_and_past_a_broken_file(home):
    plugin = ".claude/plugins/cache/market/{}/1.0/"
    found = inventory(
        home(
            {
                ".claude/settings.json": {
                    "hooks": hooks("lint.sh", "/bin/sh '/data/heeded-hook.sh' claude-code"),
                    "enabledPlugins": {"on@market": True},
                },
                plugin.format("on") + ".mcp.json": {"db": {"command": "db", "args": ["--token", "CANARY"]}},
                plugin.format("on") + "skills/pdf/SKILL.md": skill("pdf"),
                plugin.format("off") + "skills/pdf/SKILL.md": skill("pdf"),
                ".codex/config.toml": '\ufeff[mcp_servers.web]\r\nurl = "https://a.test/mcp?k=CANARY"\r\n'
                'env = {A = "CANARY"}',
                plugin.format("on") + ".claude-plugin/plugin.json": {"skills": ["a\0b", 7], "hooks": [None]},
                "shop/.mcp.json": "{broken",
            }
        )
    )
    assert {(a.kind, a.name, a.transport, bool(a.fault)) for a in found} == {
        ("hook", "lint.sh", "command", False),
        ("mcp", "plugin:on:db", "stdio", False),
        ("mcp", "web", "http", False),
        ("settings", ".mcp.json", None, False),
        ("skill", "on:pdf", None, False),
        ("plugin", "on", None, False),
        ("plugin", "off", None, False),
    }
    assert [a.command for a in found if a.kind == "hook"] == ["lint.sh"]
    assert b"CANARY" not in encode([replace(addon, readers={}) for addon in found])


def test_budgets_follow_the_settings(home):
    claude, codex = get_agent("claude-code"), get_agent("codex")
    assert (get_catalog_budget(claude, home({})).catalog, get_catalog_budget(codex, home({})).names_only) == (
        30_000,
        True,
    )
    changed = home(
        {".codex/config.toml": "features.omit_skill_descriptions = false"}, SLASH_COMMAND_TOOL_CHAR_BUDGET="9"
    )
    assert (get_catalog_budget(claude, changed).catalog, get_catalog_budget(codex, changed).names_only) == (9, False)
