"""What heeded makes of Copilot CLI's files. The real CLI is the judge in tests/differential."""

import json
import os
import random

import pytest

from heeded.addons.inventory import get_catalog_budget, inventory
from heeded.agents import get_agent
from heeded.agents.environment import UserEnvironment
from heeded.model.edits import MovePath, MoveValue, RemoveValue, SetValue

USER, STATE, SERVERS = ".copilot/settings.json", ".copilot/config.json", ".copilot/mcp-config.json"
HOOKS, PROJECT = "shop/.github/hooks/a.json", "shop/.github/copilot/settings.json"
MANAGED, KIT = "system/etc/github-copilot/managed-settings.json", ".copilot/installed-plugins/market/kit"
RULES, MARKET = "shop/.github/instructions", "shop/.github/plugin/marketplace.json"
SKILL = "---\nname: pdf\ndescription: Reads.\n---\nGo.\n"
INSTALLED = {
    STATE: {"installedPlugins": [{"name": "kit", "marketplace": "market"}]},
    f"{KIT}/skills/pdf/SKILL.md": SKILL,
}
SPECIFIED = {"$schema": "https://agent-plugins.org/schemas/1.0.0/plugin.schema.json"}
LOCAL = {"extraKnownMarketplaces": {"market": {"source": {"source": "directory", "path": "."}}}}
OFFER = {"name": "market", "owner": {"name": "Us"}, "plugins": [{"name": "kit", "source": "./kit"}]}


def hooks(event="preToolUse", **fields):
    """Return one hook with these fields, and a sound one at another event."""
    return {"hooks": {event: [{"bash": "true", **fields}], "sessionEnd": [{"bash": ":"}]}}


def server(**fields):
    return {"mcpServers": {"docs": {"command": "sh", **fields}}}


def read_setup(home, files, **options):
    (home / "shop/.git").mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(content if isinstance(content, str) else json.dumps(content))
    environment = UserEnvironment(home, home / "shop", {"PATH": os.defpath}, False, home / "system")
    return [
        (each, each.readers["copilot-cli"]) for each in inventory(environment, [get_agent("copilot-cli")], **options)
    ]


def summarize(found):
    """Give each add-on as its kind, a minus if it is withheld, and its faults."""
    return sorted(
        " ".join([addon.kind + "-" * reader.is_withheld(), *(f"{f.code}{'?' * f.is_guess}" for f in reader.faults)])
        for addon, reader in found
    )


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({HOOKS: hooks(matcher="bash|docs-.*", timeoutSec=30)}, ["hook", "hook"]),
        ({HOOKS: hooks("PreToolUse", matcher="*")}, ["hook", "hook"]),
        ({PROJECT: hooks("Stop", matcher="")}, ["hook", "hook"]),
        ({HOOKS: hooks("sessionStart", type="prompt", prompt="Go.")}, ["hook", "hook"]),
        ({USER: "// Ours.\n" + json.dumps(hooks() | {"later": 1})}, ["hook", "hook"]),
        ({"shop/.github/hooks/tsconfig.json": '{"strict": true} // Ours.'}, []),
        ({"shop/.mcp.json": server(enabled=False)["mcpServers"], "shop/.vscode/mcp.json": server()}, ["mcp"]),
        ({"shop/agents.md": "a", f"{RULES}/README.md": "b"}, ["instructions"]),
        (
            {"shop/AGENTS.md": "a", "shop/CLAUDE.md": "a", "shop/GEMINI.md": "a\n"},
            ["instructions"] * 2 + ["instructions-"],
        ),
        ({f"{RULES}/a.instructions.md": "@b.txt", f"{RULES}/b.txt": "b"}, ["instructions"]),
        ({"shop/.github/skills/team/pdf/SKILL.md": SKILL}, ["skill"]),
        ({PROJECT: {"hookDirectories": ["ci"]}, "shop/ci/a.json": hooks()}, ["hook", "hook"]),
        ({PROJECT: {"instructionDirectories": ["ci"]}, "shop/ci/a.instructions.md": "a"}, ["instructions"]),
        (INSTALLED, ["plugin", "skill"]),
        # Switched off.
        (INSTALLED | {USER: {"enabledPlugins": {}}}, ["plugin-"]),
        ({HOOKS: hooks() | {"disableAllHooks": True}}, ["hook-", "hook-"]),
        ({SERVERS: server(tools=[])}, ["mcp-"]),
        ({STATE: {"disabledSkills": ["pdf"]}, ".copilot/skills/pdf/SKILL.md": SKILL}, ["skill"]),
        ({f"{RULES}/a.instructions.md": "---\nexcludeAgent: coding-agent\n---\na"}, ["instructions-"]),
        ({MANAGED: {"allowManagedHooksOnly": True}, HOOKS: hooks()}, ["hook-", "hook-"]),
        ({MANAGED: {"deniedMcpServers": [{"serverName": "docs"}]}, SERVERS: server()}, ["mcp-"]),
        ({MANAGED: {"allowedMcpServers": [{"serverName": "other"}]}, SERVERS: server()}, ["mcp-"]),
        ({MANAGED: {"strictPluginOnlyCustomization": ["skills"]}, ".copilot/skills/pdf/SKILL.md": SKILL}, ["skill-"]),
        # A file of hooks loses one hook, and a settings file all.
        ({HOOKS: hooks(matcher="")}, ["hook", "hook- wrong_shape"]),
        ({PROJECT: hooks(matcher="")}, ["hook- wrong_shape"] * 2),
        ({HOOKS: hooks(matcher="*")}, ["hook", "hook- dead_matcher"]),
        ({HOOKS: hooks(matcher="Bash")}, ["hook", "hook- dead_matcher"]),
        ({HOOKS: hooks("userPromptSubmit")}, ["hook", "hook- unknown_event"]),
        ({HOOKS: hooks(type="prompt", prompt="Go.")}, ["hook", "hook- wrong_shape"]),
        ({HOOKS: hooks(env={"LEVEL": 1})}, ["hook", "hook- wrong_shape"]),
        ({HOOKS: hooks(timeoutSec=0)}, ["hook", "hook- wrong_shape"]),
        ({HOOKS: hooks(timeout=30000)}, ["hook", "hook wrong_shape?"]),
        ({HOOKS: hooks() | {"version": "1"}}, ["hook- wrong_shape"] * 2 + ["settings- wrong_shape"]),
        ({HOOKS: "// Ours.\n" + json.dumps(hooks())}, ["hook- unreadable"] * 2),
        ({USER: {"disabledSkill": ["pdf"]}}, ["settings- unknown_key"]),
        (
            {USER: {"beep": "true", "skillDirectories": ["more"]}, "shop/more/pdf/SKILL.md": SKILL},
            ["settings- wrong_shape", "skill- wrong_shape"],
        ),
        ({SERVERS: server(tools="*")}, ["mcp- wrong_shape"]),
        ({SERVERS: server(args=[8080])}, ["mcp- wrong_shape"]),
        ({SERVERS: server(type="remote")}, ["mcp- wrong_shape"]),
        ({SERVERS: server(type="http")}, ["mcp- wrong_shape"]),
        # Misplaced.
        ({HOOKS: hooks()["hooks"]}, ["hook- misplaced"] * 2),
        ({"shop/.github/hooks.json": hooks()}, ["hook- misplaced"] * 2),
        ({STATE: hooks()}, ["hook- misplaced"] * 2),
        ({SERVERS: server()["mcpServers"]}, ["mcp- misplaced"]),
        ({SERVERS: {"servers": server()["mcpServers"]}}, ["mcp- misplaced"]),
        ({".copilot/mcp.json": server()}, ["mcp- misplaced"]),
        ({"shop/.copilot/mcp-config.json": server()}, ["mcp- misplaced"]),
        ({"shop/.mcp.json": {}, "shop/.github/mcp.json": server()}, ["mcp- misplaced"]),
        ({f"{RULES}/python.md": "---\napplyTo: '**'\n---\na"}, ["instructions- misplaced"]),
        ({f"{RULES}/glossary.md": "a"}, ["instructions- misplaced?"]),
        ({"shop/copilot-instructions.md": "a"}, ["instructions- misplaced"]),
        ({"shop/.copilot/agents/pdf.agent.md": SKILL}, ["subagent- misplaced"]),
        ({"shop/.github/skills/SKILL.md": SKILL, "shop/.github/skills/pdf/SKILL.md": SKILL}, ["skill- misplaced"]),
        # Subagents, imports and plugins.
        ({".copilot/agents/a.agent.md": "Go."}, ["subagent- wrong_shape"]),
        ({".copilot/agents/a.md": "---\ndescription: Helps.\nskills: pdf\n---\nGo."}, ["subagent- wrong_shape"]),
        ({"shop/AGENTS.md": "@../notes.md", "notes.md": "a"}, ["instructions dead_path"]),
        ({"shop/AGENTS.md": "@~/shop/notes.md", "shop/notes.md": "a"}, ["instructions dead_path"]),
        ({f"{KIT}/plugin.json": {"name": "kit"}}, ["plugin- not_listed"]),
        (INSTALLED | {f"{KIT}/plugin.json": '{"name": "kit",}'}, ["plugin unreadable", "skill"]),
        (INSTALLED | {f"{KIT}/plugin.json": {"skills": "gone"}}, ["plugin dead_path", "skill- not_listed?"]),
        (
            INSTALLED | {f"{KIT}/plugin.json": {"skills": "skills/pdf/SKILL.md"}},
            ["plugin dead_path", "skill- not_listed"],
        ),
        (
            INSTALLED | {f"{KIT}/plugin.json": SPECIFIED, f"{KIT}/agents/pdf.md": SKILL},
            ["plugin", "skill", "subagent- misplaced"],
        ),
        ({USER: LOCAL}, ["marketplace- dead_path"]),
        ({USER: LOCAL, MARKET: OFFER}, ["marketplace dead_path"]),
        ({USER: LOCAL, MARKET: {"name": "market", "plugins": []}}, ["marketplace- wrong_shape"]),
    ],
)
def test_each_setup_has_exactly_its_faults(tmp_path, files, expected):
    assert summarize(read_setup(tmp_path, files)) == expected


@pytest.mark.parametrize(
    ("name", "content", "repair"),
    [
        (HOOKS, hooks(matcher="*"), lambda f: RemoveValue(f, ("hooks", "preToolUse", 0, "matcher"))),
        (HOOKS, hooks()["hooks"], lambda f: MoveValue(f, ("preToolUse",), f, ("hooks", "preToolUse"))),
        (SERVERS, server(env={"PORT": 80}), lambda f: SetValue(f, ("mcpServers", "docs", "env"), {"PORT": "80"})),
        (f"{RULES}/python-instructions.md", "a", lambda f: MovePath(f, f.with_name("python.instructions.md"))),
        ("shop/.copilot/mcp-config.json", server(), lambda f: None),
        ("shop/.claude/settings.json", hooks("PreToolUse", matcher=""), lambda f: None),
    ],
)
def test_a_repair_is_given_only_where_one_answer_is_right(tmp_path, name, content, repair):
    (_, reader), *_ = read_setup(tmp_path, {name: content})
    assert next(iter(reader.faults[0].repair), None) == repair(tmp_path / name)


def test_what_is_right_for_claude_code_is_no_warning(heeded):
    handlers = [{"type": "command", "command": "true"}, {"type": "prompt", "prompt": "Done?"}]
    table = {"Stop": [{"matcher": "", "hooks": handlers}], "SubagentStart": [{"hooks": handlers[:1]}]}
    files = {
        ".claude/settings.json": json.dumps({"hooks": table}),
        ".claude/commands/team/ship.md": "---\ndescription: Ships.\n---\nGo.\n",
        ".claude/agents/pdf.md": "---\nname: pdf\ndescription: Reads.\nskills: pdf\n---\nGo.\n",
        ".mcp.json": json.dumps(server(tools="*")),
        "CLAUDE.md": "@~/notes.md",
        "../notes.md": "Be brief.",
    }
    for name, text in files.items():
        (heeded.project / name).parent.mkdir(parents=True, exist_ok=True)
        (heeded.project / name).write_text(text)
    findings = [finding for entry in heeded.json("catalog") for finding in entry["findings"]]
    assert any("copilot-cli" in finding["agents"] for finding in findings)
    assert [finding["message"] for finding in findings if finding["severity"] != "info"] == []


@pytest.mark.parametrize(("folder", "winner"), [("shop", "project"), ("shop/api", "user")])
def test_the_users_server_yields_only_to_the_working_folders(tmp_path, folder, winner):
    read_setup(tmp_path, {SERVERS: server(), "shop/.mcp.json": server(), "shop/api/main.py": ""})
    found = inventory(UserEnvironment(tmp_path, tmp_path / folder), [get_agent("copilot-cli")], kinds=["mcp"])
    assert [addon.scope for addon in found if not addon.readers["copilot-cli"].shadowed_by] == [winner]


def test_a_link_to_a_folder_of_instructions_is_skipped(tmp_path):
    read_setup(tmp_path, {"shared/a.instructions.md": "a", f"{RULES}/README.md": "b"})
    (tmp_path / RULES / "shared").symlink_to(tmp_path / "shared")
    assert summarize(read_setup(tmp_path, {})) == ["instructions- skipped_link"]


def test_a_policy_hook_needs_a_version_and_a_file_that_only_root_may_change(tmp_path):
    policy = "system/etc/github-copilot/policy.d/a.json"
    files = {policy: hooks() | {"version": 1}, USER: {"disableAllHooks": True}}
    assert summarize(read_setup(tmp_path, files)) == ["hook- unreadable" if os.getuid() else "hook"] * 2
    assert all("wrong_shape" in each for each in summarize(read_setup(tmp_path, {policy: hooks()})))
    (tmp_path / policy).chmod(0o666)
    assert summarize(read_setup(tmp_path, files)) == ["hook- unreadable"] * 2


def test_a_published_marketplace_is_checked_with_its_plugins(tmp_path):
    files = {MARKET: OFFER, "shop/kit/hooks.json": hooks(bash="${PLUGIN_ROOT}/gone.sh"), "shop/other/plugin.json": "{"}
    found = read_setup(tmp_path, files, published=tmp_path / "shop")
    assert summarize(found) == ["hook", "hook- missing_program", "marketplace", "plugin"]


@pytest.mark.parametrize(("variables", "chars"), [({}, 15_000), ({"SKILL_CHAR_BUDGET": "5000"}, 5000)])
def test_the_budget_follows_its_variable(tmp_path, variables, chars):
    assert get_catalog_budget(get_agent("copilot-cli"), UserEnvironment(tmp_path, tmp_path, variables)).catalog == chars


@pytest.mark.parametrize("seed", range(6))
def test_no_value_in_a_file_breaks_the_reading(tmp_path, seed):
    choose = random.Random(seed).choice
    keys = """
        hooks preToolUse matcher bash command args env type mcpServers version skills agents name source path plugins
        installedPlugins cache_path enabledPlugins extraKnownMarketplaces allowedMcpServers skillDirectories metadata
    """

    def build(depth):
        if depth and choose([True, True, False]):
            return choose([[build(depth - 1)], {choose(keys.split()): build(depth - 1) for _ in range(8)}])
        return choose([None, True, 0, 1.5, "", "directory", "a\0b", ".", [], {}])

    names = (USER, STATE, SERVERS, HOOKS, MANAGED, MARKET, f"{KIT}/plugin.json")
    files = {name: {key: build(4) for key in keys.split()} for name in names}
    assert any(reader.faults for _, reader in read_setup(tmp_path, files, published=tmp_path / "shop"))
