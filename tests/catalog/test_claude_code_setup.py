"""The faults that heeded finds in Claude Code's set-up. `tests/differential` compares them with the real CLI."""

import copy
import json
import random

import pytest

from heeded.addons.inventory import inventory
from heeded.addons.skill_file import read_skill
from heeded.addons.skill_validation import validate_skill
from heeded.agents import get_agent
from heeded.agents.claude_code.layout import LAYOUT
from heeded.agents.environment import UserEnvironment
from heeded.model.edits import AppendValue, MovePath, MoveValue, SetValue

HANDLER = {"type": "command", "command": "sh check.sh"}
GROUPS = [{"hooks": [HANDLER]}]
WITNESS = {"SessionStart": [{"hooks": [{"type": "command", "command": "sh greet.sh"}]}]}
SERVER = {"command": "/bin/sh", "args": ["-s"]}
SETTINGS, USER_SETTINGS = "project/.claude/settings.json", ".claude/settings.json"
MANAGED = "system/etc/claude-code/"
KIT, LISTING = "shop/kit/", "shop/.claude-plugin/marketplace.json"
MANIFEST = f"{KIT}.claude-plugin/plugin.json"


def describe(name):
    return f"---\nname: {name}\ndescription: Does the work of {name}.\n---\nDo it.\n"


class Home:
    def __init__(self, folder):
        self.folder, self.project = folder, folder / "project"
        (self.project / ".git").mkdir(parents=True)
        self.write({"project/check.sh": "", "project/greet.sh": ""})

    def write(self, files):
        for name, content in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(content if isinstance(content, str) else json.dumps(content))

    def get_environment(self, **variables):
        return UserEnvironment(
            self.folder, self.project, {"PATH": "/usr/bin:/bin", **variables}, system=self.folder / "system"
        )

    def read(self, files=(), published=None, **variables):
        """Return how Claude Code sees each add-on, by its name."""
        self.write(dict(files))
        found = inventory(self.get_environment(**variables), [get_agent("claude-code")], published=published)
        return {addon.name: addon.readers["claude-code"] for addon in found}

    def add_plugin(self, manifest=(), entry=()):
        source = {"source": "directory", "path": str(self.folder / "shop")}
        listing = {
            "name": "shop",
            "owner": {"name": "Ada"},
            "plugins": [{"name": "kit", "source": "./kit", **dict(entry)}],
        }
        self.write(
            {
                USER_SETTINGS: {"enabledPlugins": {"kit@shop": True}},
                ".claude/plugins/known_marketplaces.json": {"shop": {"source": source}},
                LISTING: listing,
                MANIFEST: {"name": "kit", **dict(manifest)},
                f"{KIT}skills/pdf/SKILL.md": describe("pdf"),
                f"{KIT}commands/ship.md": describe("ship"),
                f"{KIT}agents/critic.md": describe("critic"),
                f"{KIT}hooks/hooks.json": {"hooks": WITNESS},
            }
        )


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path)


def list_codes(found):
    return sorted({rule.code for reader in found.values() for rule in reader.faults})


def list_withheld(found):
    return sorted(name for name, reader in found.items() if reader.is_withheld())


def test_a_sound_setup_has_no_fault(home):
    home.add_plugin({"hooks": "./hooks/hooks.json", "skills": "./skills/", "newer": 1}, {"strict": False})
    matchers = ["*", "", "Edit|Write|MultiEdit", "Edit, Write", "mcp__db__.*", "mcp__db__query", ".*_issue", "Task"]
    groups = [{"matcher": each, "hooks": [HANDLER | {"if": "Bash(git *)", "timeout": 1.5}]} for each in matchers]
    hooks = {"PreToolUse": groups, "Stop": [{"matcher": "any", "hooks": [HANDLER]}], "Setup": None, "_note": "mine"}
    found = home.read(
        {
            SETTINGS: "\ufeff" + json.dumps({"hooks": hooks, "newerSetting": {"a": 1}, "_hooks": {"Stop": GROUPS}}),
            "project/.mcp.json": {"mcpServers": {"db": SERVER | {"disabled": True}}, "servers": {"db": SERVER}},
            "project/mcp.json": {"mcpServers": {"other": SERVER}},
            "project/.claude/agents/a.md": "---\nname: a\ndescription: Use it so: often\ntools:\n\t- Read\n---\n",
        }
    )
    assert (list_codes(found), list_withheld(found)) == ([], [])
    assert {"db", "a", "kit:pdf", "kit:ship", "kit:critic", "greet.sh"} <= found.keys()


@pytest.mark.parametrize(
    ("values", "code", "drops_file"),
    [
        ({"hooks": {"PreToolUse": [HANDLER]}}, "wrong_shape", True),
        ({"hooks": {"PostToolUse": [HANDLER]}}, "wrong_shape", False),
        ({"hooks": {"PermissionRequest": [{"hooks": [HANDLER | {"timeout": 0}]}]}}, "wrong_shape", True),
        ({"hooks": {"Stop": [{"hooks": [HANDLER | {"shell": "sh"}]}]}}, "wrong_shape", False),
        ({"hooks": {"Stop": [{"matcher": None, "hooks": [HANDLER]}]}}, "wrong_shape", False),
        ({"hooks": {"preToolUse": GROUPS}}, "unknown_event", False),
        ({"hooks": {"preToolUse": GROUPS[0]}}, "unknown_event", True),
        ({"hooks": {"hooks": {"Stop": GROUPS}}}, "misplaced", False),
        ({"hooks": {"Stop": [{"hooks": [HANDLER | {"if": "Bash"}]}]}}, "dead_matcher", False),
        ({"hooks": {"PreToolUse": [{"hooks": [HANDLER | {"if": "bash(ls)"}]}]}}, "dead_matcher", False),
        ({"hooks": {"PreToolUse": [{"hooks": [HANDLER | {"if": "Bash(a) || Bash(b)"}]}]}}, "dead_matcher", False),
        ({"hooks": {"PreToolUse": [{"matcher": "(?i)bash", "hooks": [HANDLER]}]}}, "dead_matcher", False),
        ({"hooks": {"PreToolUse": [{"matcher": "mcp__db", "hooks": [HANDLER]}]}}, "dead_matcher", False),
        ({"hooks": {"PreToolUse": [{"matcher": 'tool == "(a|b)"', "hooks": [HANDLER]}]}}, "dead_matcher", False),
        ({"hooks": {"PreCompact": [{"matcher": "always", "hooks": [HANDLER]}]}}, "dead_matcher", False),
        ({"Stop": GROUPS, "statusLine": {"type": "command", "command": "sh status.sh"}}, "misplaced", False),
        ({"PreToolUse": GROUPS}, "misplaced", True),
        ({"Hooks": {"Stop": GROUPS}}, "unknown_key", False),
        ({"hook": {"PreToolUse": GROUPS}}, "unknown_key", True),
    ],
)
def test_a_faulty_hook_fails_alone_unless_it_could_refuse_a_call(home, values, code, drops_file):
    found = home.read({SETTINGS: values | {"hooks": WITNESS | values.get("hooks", {})}})
    assert code in [rule.code for rule in found["check.sh"].faults]
    assert list_withheld(found) == ["check.sh"] + ["greet.sh"] * drops_file
    assert "status.sh" not in found


@pytest.mark.parametrize(
    ("values", "repaired"),
    [
        ({"includeCoAuthoredBy": "false"}, False),
        ({"cleanupPeriodDays": "30"}, 30),
        ({"permissions": {"allow": "Bash"}}, ["Bash"]),
        ({"permissions": {"defaultMode": "yolo"}}, None),
        ({"permissions": {"hooks": {"PreToolUse": GROUPS}}}, None),
        ({"skillOverrides": {"pdf": False}}, None),
        ({"statusLine": "x"}, None),
        ({"_off": {"PreToolUse": GROUPS}}, None),
        ({"hooks": GROUPS}, None),
    ],
)
def test_one_wrong_setting_takes_the_files_plugins_with_it(home, values, repaired):
    home.add_plugin()
    found = home.read({USER_SETTINGS: {"enabledPlugins": {"kit@shop": True}} | values})
    rule = found["kit:pdf"].rule
    assert rule.reason.startswith("Claude Code ignores all of settings.json, because")
    assert [edit.value for edit in rule.repair] == [repaired] * (repaired is not None)


def test_settings_may_be_utf16_but_servers_may_not(home):
    for name, values in {SETTINGS: {"hooks": WITNESS}, "project/.mcp.json": {"mcpServers": {"db": SERVER}}}.items():
        home.write({name: ""})
        (home.folder / name).write_text(json.dumps(values), "utf-16")
    found = home.read()
    assert (sorted(found), list_withheld(found)) == (["db", "greet.sh"], ["db"])


def test_a_switch_in_an_ignored_file_does_nothing(home):
    files = {".claude/skills/pdf/SKILL.md": describe("pdf"), SETTINGS: '{"skillOverrides": {"pdf": "off"}}'}
    assert home.read(files)["pdf"].is_withheld()
    assert not home.read({SETTINGS: '{"skillOverrides": {"pdf": "off"},}'})["pdf"].is_withheld()


@pytest.mark.parametrize(
    ("server", "repaired"),
    [
        ({"url": "https://a.test/mcp"}, ["http"]),
        ({"url": "https://a.test/sse"}, ["sse"]),
        ({"type": "streamableHttp", "url": "https://a.test"}, ["http"]),
        (SERVER | {"type": "local"}, ["stdio"]),
        (SERVER | {"args": "-s"}, [["-s"]]),
        (SERVER | {"args": "-c 'a b'"}, []),
        (SERVER | {"env": {"PORT": 80}}, [{"PORT": "80"}]),
        ({"command": ["/bin/sh", "-s"]}, ["/bin/sh", ["-s"]]),
        ({"type": "http"}, []),
    ],
)
def test_a_faulty_server_fails_alone(home, server, repaired):
    found = home.read({"project/.mcp.json": {"mcpServers": {"bad": server, "good": SERVER}}})
    assert list_withheld(found) == ["bad"]
    assert [edit.value for edit in found["bad"].rule.repair] == repaired


@pytest.mark.parametrize(
    ("values", "name", "code"),
    [
        ({"servers": {"db": SERVER}}, "db", "unknown_key"),
        ({"db": SERVER}, "db", "misplaced"),
        ({"mcpServers": {"db": {"type": "http", "serverUrl": "https://a.test"}}}, "db", "unknown_key"),
        ({"mcpServers": {"workspace": SERVER}}, "workspace", "wrong_shape"),
    ],
)
def test_a_server_under_the_wrong_key_is_listed(home, values, name, code):
    found = home.read({"project/.mcp.json": values})
    assert (list(found), found[name].rule.code) == ([name], code)


def test_an_unset_variable_is_a_guess(home):
    files = {".claude.json": {"mcpServers": {"db": SERVER | {"env": {"A": "${KEY}", "B": "${OTHER:-b}"}}}}}
    assert [(rule.is_guess, rule.delivery) for rule in home.read(files)["db"].faults] == [(True, "full")]
    assert home.read(KEY="set")["db"].faults == ()


def test_a_broken_state_file_stops_the_agent(home):
    assert home.read({".claude.json": '{"mcpServers": {"db": {"command": "/bin/sh"}},}'})["db"].rule.stops_agent


@pytest.mark.parametrize(
    ("file", "content", "target"),
    [
        ("project/.claude/hooks.json", {"hooks": WITNESS}, SETTINGS),
        ("project/.claude/hooks/hooks.json", WITNESS, SETTINGS),
        (".claude.json", {"hooks": WITNESS}, USER_SETTINGS),
        (".claude/settings.local.json", {"hooks": WITNESS}, USER_SETTINGS),
        (USER_SETTINGS, {"mcpServers": {"db": SERVER}}, ".claude.json"),
        (".claude/mcp.json", {"mcpServers": {"db": SERVER}}, ".claude.json"),
        (SETTINGS, {"mcpServers": {"db": SERVER}}, "project/.mcp.json"),
        ("project/.claude/settings.local.json", {"mcpServers": {"db": SERVER}}, ".claude.json"),
        ("project/.claude/.mcp.json", {"mcpServers": {"db": SERVER}}, "project/.mcp.json"),
        ("project/.claude.json", {"mcpServers": {"db": SERVER}}, "project/.mcp.json"),
        ("project/.claude/agent/a.md", describe("a"), "project/.claude/agents/a.md"),
        (".claude/command/a.md", describe("a"), ".claude/commands/a.md"),
        ("project/.claude/rules/a.mdc", "Be brief.", "project/.claude/rules/a.md"),
        ("project/.claude/CLAUDE.local.md", "Be brief.", "project/CLAUDE.local.md"),
    ],
)
def test_what_is_misplaced_is_listed_with_its_move(home, file, content, target):
    (reader,) = home.read({file: content}).values()
    (move,) = reader.rule.repair
    assert reader.rule.code == "misplaced"
    assert (move.target_file if isinstance(move, MoveValue) else move.target) == home.folder / target


def test_a_subfolder_gets_only_the_local_settings_of_the_top(home):
    home.write({SETTINGS: {"hooks": {"Stop": GROUPS}}, "project/.claude/settings.local.json": {"hooks": WITNESS}})
    home.project = home.project / "web"
    found = home.read({"project/web/greet.sh": ""})
    assert (sorted(found), list_withheld(found)) == (["check.sh", "greet.sh"], ["check.sh"])


@pytest.mark.parametrize(
    ("manifest", "entry"),
    [
        ({"name": "two words"}, {}),
        ({"version": 1}, {}),
        ({"skills": "skills"}, {}),
        ({"agents": "./agents"}, {}),
        ({"commands": [{"name": "ship"}]}, {}),
        ({"userConfig": {"key": {}}}, {}),
        ({"hooks": {"PreToolUse": [HANDLER]}}, {}),
        ({"mcpServers": {"db": {"url": "https://a.test"}}}, {}),
        ({"mcpServers": {"mcpServers": {"db": SERVER}}}, {}),
        ({"dependencies": ["absent"]}, {}),
        ({}, {"strict": False, "skills": ["./skills"]}),
        ({}, {"author": "Ada"}),
        ({}, {"source": "kit"}),
        ({}, {"hooks": {"PreToolUse": [HANDLER]}}),
    ],
)
def test_a_fault_that_rejects_a_plugin_is_given_for_its_parts(home, manifest, entry):
    home.add_plugin(manifest, entry)
    found = home.read()
    assert {"kit", "kit:pdf", "kit:critic", "greet.sh"} <= set(list_withheld(found))
    assert found["kit:pdf"].rule.code and found["kit:pdf"].rule.is_side_effect


@pytest.mark.parametrize(
    ("manifest", "files", "code", "withheld"),
    [
        ({"skills": ["./gone"]}, {}, "dead_path", []),
        ({"skills": ["./../other"]}, {}, "dead_path", []),
        ({"author": "Ada"}, {}, "wrong_shape", []),
        ({"skills": ["./skills/pdf/SKILL.md"]}, {}, "wrong_shape", []),
        ({"skills": ["./SKILL.md"]}, {"SKILL.md": describe("top")}, "wrong_shape", ["kit:top"]),
        ({"commands": ["./a.md"]}, {"a.md": describe("a")}, "not_listed", ["kit:ship"]),
        ({}, {"hooks/hooks.json": WITNESS}, "misplaced", ["greet.sh"]),
        ({}, {"hooks/hooks.json": "\ufeff" + json.dumps({"hooks": WITNESS})}, "unreadable", ["greet.sh"]),
        ({}, {"agents/critic.md": "---\ndescription: Reviews.\n<example>\na: b\n---\n"}, "unreadable", []),
        ({}, {"skills/pdf/SKILL.md": "Do it.", "commands/ship.md": "Do it."}, "wrong_shape", ["kit:pdf", "kit:ship"]),
        ({}, {".mcp.json": {"servers": {"db": SERVER}}}, "unknown_key", ["plugin:kit:db"]),
        ({}, {".claude-plugin/skills/in/SKILL.md": describe("in")}, "misplaced", ["kit:in"]),
    ],
)
def test_other_faults_of_a_plugin_leave_the_rest(home, manifest, files, code, withheld):
    home.add_plugin(manifest)
    found = home.read({KIT + name: content for name, content in files.items()})
    assert (list_codes(found), list_withheld(found)) == ([code], withheld)


@pytest.mark.parametrize(("below", "codes"), [("", []), ("skills/other/", ["name_differs_from_folder"])])
def test_a_skill_need_not_be_named_after_the_version_folder_of_its_plugin(home, below, codes):
    path = f".claude/plugins/cache/shop/kit/1.0.0/{below}SKILL.md"
    home.write({path: describe("notes")})
    assert [finding.code for finding in validate_skill(read_skill(home.folder / path))] == codes


def test_a_plugin_that_is_read_in_place_loses_its_links(home):
    home.add_plugin()
    home.write({"kept/far/SKILL.md": describe("far"), "shop/shared/near/SKILL.md": describe("near")})
    (home.folder / KIT / "skills/far").symlink_to(home.folder / "kept/far")
    (home.folder / KIT / "skills/near").symlink_to(home.folder / "shop/shared/near")
    found = home.read()
    assert (list_codes(found), list_withheld(found)) == (["skipped_link"], ["kit:far"])


@pytest.mark.parametrize(
    ("key", "listing", "words"),
    [
        ("kit@elsewhere", {}, "has not been added"),
        ("kits@shop", {}, "lists no plugin kits"),
        ("kit@shop", {"plugins": [{"name": "kit", "source": "./gone"}]}, "is not a folder"),
        ("kit@shop", {"plugins": [{"name": "kit", "source": {"source": "npm"}}]}, "not installed"),
        ("kit@shop", {"owner": "Ada"}, "ignores all of marketplace.json"),
    ],
)
def test_an_enabled_plugin_that_cannot_be_found_says_why(home, key, listing, words):
    home.add_plugin()
    listing = json.loads((home.folder / LISTING).read_text()) | listing
    found = home.read({USER_SETTINGS: {"enabledPlugins": {key: True}}, LISTING: listing})
    assert words in found[key.partition("@")[0]].rule.reason


def test_a_project_needs_its_own_install_of_a_plugin(home):
    home.add_plugin(entry={"source": {"source": "github", "repo": "example/kit"}})

    def read(project):
        install = {"scope": "project", "projectPath": project, "installPath": str(home.folder / KIT)}
        files = {USER_SETTINGS: {}, SETTINGS: {"enabledPlugins": {"kit@shop": True}}, ".claude.json": {}}
        return home.read(files | {".claude/plugins/installed_plugins.json": {"plugins": {"kit@shop": [install]}}})[
            "kit"
        ]

    assert read(str(home.project)).rule is None
    assert "only for another project" in read("/elsewhere").rule.reason


def test_a_folder_of_skills_may_hold_a_plugin(home):
    files = {".claude-plugin/plugin.json": {"name": "kit"}, "skills/pdf/SKILL.md": describe("pdf")}
    found = home.read({f".claude/skills/tools/{name}": content for name, content in files.items()})
    assert (sorted(found), list_codes(found), list_withheld(found)) == (["kit", "kit:pdf"], [], [])


def test_published_plugins_divide_the_skills_of_the_top_folder(home):
    entries = [{"name": name, "source": "./", "skills": [f"./skills/{name}"]} for name in ("a", "b")]
    listing = {"name": "shop", "owner": {"name": "Ada"}, "plugins": entries}
    files = {f"project/skills/{name}/SKILL.md": describe(name) for name in "abc"}
    found = home.read(files | {"project/.claude-plugin/marketplace.json": listing}, published=home.project)
    assert (list_withheld(found), found["a:c"].rule.repair, "b:b" in found) == (["a:c"], (), True)
    alone = {"project/.claude-plugin/marketplace.json": listing | {"plugins": entries[:1]}}
    (edit,) = home.read(alone, published=home.project)["a:c"].rule.repair
    assert edit == AppendValue(home.project / ".claude-plugin/marketplace.json", ("plugins", 0, "skills"), "./skills/c")


def test_a_published_plugin_has_its_repairs(home):
    files = {
        "project/.claude-plugin/plugin.json": {"name": "kit", "skills": "skills"},
        "project/.claude-plugin/hooks.json": {"hooks": WITNESS},
    }
    manifest = home.project / ".claude-plugin/plugin.json"
    assert home.read(files, published=home.project)["kit"].rule.repair == (SetValue(manifest, ("skills",), "./skills"),)
    found = home.read({"project/.claude-plugin/plugin.json": {"name": "kit"}}, published=home.project)
    assert found["greet.sh"].rule.repair == (
        MovePath(manifest.with_name("hooks.json"), home.project / "hooks/hooks.json"),
    )


EVERY_SCOPE = {
    f"{MANAGED}CLAUDE.md": "Follow the policy.",
    f"{MANAGED}.claude/skills/audit/SKILL.md": describe("audit"),
    f"{MANAGED}managed-settings.json": {"hooks": WITNESS},
    ".claude/skills/pdf/SKILL.md": describe("pdf"),
    ".claude/agents/critic.md": describe("critic"),
    ".claude.json": {"mcpServers": {"db": SERVER, "web": {"type": "http", "url": "https://a.test/mcp"}}},
    SETTINGS: {"hooks": {"Stop": GROUPS}},
}
POLICY = f"{MANAGED}managed-settings.d/policy.json"


@pytest.mark.parametrize(
    ("files", "withheld"),
    [
        ({}, []),
        ({POLICY: {"allowManagedHooksOnly": True}}, ["check.sh"]),
        ({USER_SETTINGS: {"allowManagedHooksOnly": True}}, []),
        ({POLICY: {"disableAllHooks": True}}, ["check.sh", "greet.sh"]),
        ({USER_SETTINGS: {"disableAllHooks": True}}, ["check.sh"]),
        ({POLICY: {"model": 5, "skillOverrides": {"pdf": "off"}}}, ["pdf", "policy.json"]),
        ({POLICY: {"strictPluginOnlyCustomization": ["skills", "agents"]}}, ["critic", "pdf"]),
        ({POLICY: {"allowedMcpServers": [{"serverName": "db"}]}}, ["web"]),
        ({POLICY: {"allowedMcpServers": [{"serverName": "db"}, {"serverCommand": ["other"]}]}}, ["db", "web"]),
        ({POLICY: {"deniedMcpServers": [{"serverUrl": "https://a.test/*"}]}}, ["web"]),
        ({f"{MANAGED}managed-mcp.json": {"mcpServers": {"own": SERVER}}}, ["db", "web"]),
        ({USER_SETTINGS: {"permissions": {"deny": ["Agent(critic)", "mcp__db", "Skill(pdf)"]}}}, ["critic", "db"]),
        ({USER_SETTINGS: {"permissions": {"deny": ["Skill", "mcp__*"]}}}, ["audit", "db", "pdf", "web"]),
    ],
)
def test_an_organisation_adds_and_withholds(home, files, withheld):
    found = home.read(EVERY_SCOPE | files)
    assert {"CLAUDE.md", "audit", "greet.sh"} <= found.keys()
    assert list_withheld(found) == withheld


def test_what_awaits_the_users_approval(home):
    home.write({"project/CLAUDE.md": "@~/notes.md", "notes.md": "Be brief.", "style.md": "Use tabs."})
    home.write({"project/.mcp.json": {"mcpServers": {"db": SERVER}}, "project/.claude/rules/own.md": "Test it."})
    (home.project / ".claude/rules/style.md").symlink_to(home.folder / "style.md")

    def read(**state):
        return home.read({".claude.json": {"projects": {str(home.project): {"hasTrustDialogAccepted": True, **state}}}})

    found = read()
    assert found["notes.md"].rule.until_trusted and found["db"].rule.until_trusted
    assert found["style.md"].rule.code == "skipped_link"
    assert list_withheld(read(hasClaudeMdExternalIncludesWarningShown=True)) == ["notes.md", "style.md"]
    approved = read(hasClaudeMdExternalIncludesApproved=True, enabledMcpjsonServers=["db"])
    assert [reader.rule for reader in approved.values()] == [None] * 5


def test_a_cursor_rule_cannot_be_imported(home):
    found = home.read({"project/CLAUDE.md": "Read @a.mdc and {see @b.md}", "project/a.mdc": "A", "project/b.md": "B"})
    assert (sorted(found), list_codes(found)) == (["CLAUDE.md", "b.md"], ["dead_path"])


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("---\ndescription: Reviews.\n---\n", "wrong_shape"),
        ("---\nname: team:a\ndescription: Reviews.\n---\n", "wrong_shape"),
        ("---\nname: a\ndescription: [Reviews]\n---\n", "wrong_shape"),
        ("\n---\nname: a\ndescription: Reviews.\n---\n", "unreadable"),
        ("---\nname: a\ndescription: Reviews.\n<example>\nuser: hello\n---\n", "unreadable"),
    ],
)
def test_a_subagent_that_is_never_offered(home, text, code):
    (reader,) = home.read({".claude/agents/a.md": text}).values()
    assert (reader.is_withheld(), reader.rule.code) == (True, code)


@pytest.mark.parametrize(
    ("settings", "size"),
    [
        ({"model": "haiku"}, 30_000),
        ({"model": "claude-haiku-4-5-20251001"}, 8_000),
        ({"model": "claude-sonnet-4-6[1m]"}, 40_000),
        ({"model": "claude-opus-4-7"}, 30_000),
        ({"skillListingBudgetFraction": 0.003}, 9_000),
        ({"model": "sonnet", "env": {"ANTHROPIC_DEFAULT_SONNET_MODEL": "claude-sonnet-4-5"}}, 8_000),
        ({"env": {"CLAUDE_CODE_DISABLE_1M_CONTEXT": "1"}}, 6_000),
        ({"model": "glm", "env": {"CLAUDE_CODE_MAX_CONTEXT_TOKENS": 500_000}}, 15_000),
        ({"skillListingBudgetFraction": 0.003, "env": {"SLASH_COMMAND_TOOL_CHAR_BUDGET": "20000"}}, 20_000),
    ],
)
def test_the_budget_follows_the_model_and_the_settings(home, settings, size):
    home.write({USER_SETTINGS: settings})
    assert LAYOUT.budget(home.get_environment()).catalog == size


def damage(value, chance):
    """Return a value in which some parts are replaced by values of any type."""
    odd = [
        None,
        True,
        0,
        -1.5,
        "",
        "a\0b",
        "./",
        "../x",
        "./a\0",
        "\ud800",
        [],
        [[]],
        [None, {}],
        {},
        {"hooks": 1},
        {"": {}},
    ]
    if chance.random() < 0.06:
        return copy.deepcopy(chance.choice(odd))
    if isinstance(value, dict):
        return {key: damage(item, chance) for key, item in value.items()}
    return [damage(item, chance) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("seed", range(4))
def test_no_value_in_any_file_breaks_the_inventory(home, seed):
    chance, hooks = random.Random(seed), {"PreToolUse": [{"matcher": "Bash", "hooks": [HANDLER | {"if": "Bash"}]}]}
    parts = {"skills": ["./skills"], "commands": {"a": {"source": "./a.md"}}, "agents": ["./agents/critic.md"]}
    parts |= {"hooks": [hooks, "./hooks/hooks.json"], "mcpServers": {"db": SERVER | {"type": "stdio"}}}
    home.add_plugin(parts | {"dependencies": ["a", {"name": "b"}]}, parts | {"source": "./"})
    policy = {"allowedMcpServers": [{"serverUrl": "*"}], "permissions": {"deny": ["Skill"]}, "model": "opus"}
    install = {"scope": "project", "projectPath": "/a", "installPath": str(home.folder / KIT)}
    home.write(EVERY_SCOPE | {POLICY: policy | {"env": {"ANTHROPIC_MODEL": "a"}, "enabledPlugins": {"kit@shop": True}}})
    home.write({".claude/plugins/installed_plugins.json": {"plugins": {"kit@shop": [install]}}})
    sound = {path: json.loads(path.read_text()) for path in sorted(home.folder.rglob("*.json"))}
    for _ in range(25):
        found = home.read(
            {path: json.dumps(damage(values, chance)) for path, values in sound.items()}, published=home.folder / "shop"
        )
        assert "CLAUDE.md" in found
        assert LAYOUT.budget(home.get_environment()).catalog > 0
