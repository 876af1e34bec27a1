"""What heeded makes of Gemini CLI's files. The real CLI is the judge in tests/differential."""

import json
import os
import random

import pytest

from heeded.addons.inventory import inventory
from heeded.agents import get_agent
from heeded.agents.environment import UserEnvironment
from heeded.model.edits import MovePath, MoveValue, SetValue

USER, PROJECT = ".gemini/settings.json", "shop/.gemini/settings.json"
KIT, SYSTEM = ".gemini/extensions/kit", "system/etc/gemini-cli/settings.json"
MANIFEST = {"name": "kit", "version": "1"}
SERVER = {"command": "sh"}
SKILL = "---\nname: pdf\ndescription: Reads.\n---\nGo.\n"
TRUSTED = {"GEMINI_CLI_TRUST_WORKSPACE": "true"}


def hooks(event="BeforeTool", handler=None, **group):
    return {"hooks": {event: [{"hooks": [{"type": "command", "command": "true", **(handler or {})}], **group}]}}


def server(**fields):
    return {"mcpServers": {"docs": fields}}


def subagent(line):
    return {".gemini/agents/a.md": f"---\nname: a\ndescription: Helps.\n{line}\n---\nGo.\n"}


def read_setup(home, files, variables=TRUSTED, **options):
    (home / "shop/.git").mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(content if isinstance(content, str) else json.dumps(content))
    environment = UserEnvironment(home, home / "shop", {"PATH": os.defpath, **variables}, False, home / "system")
    return [(each, each.readers["gemini-cli"]) for each in inventory(environment, [get_agent("gemini-cli")], **options)]


def summarize(found):
    """Give each add-on as its kind, a minus if it is withheld, and its faults."""
    return sorted(
        " ".join([addon.kind + "-" * reader.is_withheld(), *(f"{f.code}{'?' * f.is_guess}" for f in reader.faults)])
        for addon, reader in found
    )


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({USER: "// Ours.\n" + json.dumps(hooks(matcher="write_file|replace"))}, ["hook"]),
        ({USER: hooks(matcher="mcp_docs_.*", handler={"timeout": 5000})}, ["hook"]),
        ({USER: hooks("BeforeAgent", matcher="anything") | {"ui": {}, "later": 1}}, ["hook"]),
        ({USER: {"hooks": {"enabled": True, "AfterAgent": hooks()["hooks"]["BeforeTool"][0]}}}, ["hook"]),
        ({USER: server(httpUrl="https://docs.example", trust=True, note="ours")}, ["mcp"]),
        ({USER: server(excludeTools=["delete"])}, []),
        ({USER: {"contextFileName": "A.md", "context": {"fileName": "A.md"}}}, []),
        ({USER: {"context": {"fileName": "A.md"}}, "shop/A.md": "a", "shop/GEMINI.md": "b"}, ["instructions"] * 2),
        ({"shop/GEMINI.md": "@.gemini/GEMINI.md", "shop/.gemini/GEMINI.md": "a"}, ["instructions"] * 2),
        ({".gemini/commands/a.toml": 'prompt = "@{b.md}"', ".gemini/commands/b.md": "Go."}, ["skill-"]),
        ({f"{KIT}/.env": ""}, []),
        (
            {f"{KIT}/gemini-extension.json": MANIFEST, f"{KIT}/plugin.json": {}, f"{KIT}/.mcp.json": server(**SERVER)},
            ["plugin"],
        ),
        (subagent("tools: [read_file, 'mcp_docs_*', '*']"), ["subagent"]),
        # Switched off.
        (
            {
                f"{KIT}/gemini-extension.json": MANIFEST,
                f"{KIT}/plugin.json": {},
                f"{KIT}/hooks/hooks.json": hooks("Stop"),
            },
            ["hook-", "plugin"],
        ),
        ({USER: {"skills": {"disabled": "PDF"}}, ".gemini/skills/pdf/SKILL.md": SKILL}, ["skill-"]),
        ({USER: hooks() | {"hooksConfig": {"enabled": "false"}}}, ["hook-"]),
        ({USER: hooks(handler={"name": "lint"}) | {"hooksConfig": {"disabled": ["true"]}}}, ["hook"]),
        ({USER: hooks(handler={"name": "lint"}) | {"hooksConfig": {"disabled": ["lint"]}}}, ["hook-"]),
        ({USER: {"experimental": {"enableAgents": False}}} | subagent(""), ["subagent-"]),
        (
            {USER: server(**SERVER) | {"mcp": {"allowed": ["docs", "a"]}}, PROJECT: {"mcp": {"allowed": ["a"]}}},
            ["mcp-"],
        ),
        ({USER: {"security": {"allowedExtensions": ["x"]}}, f"{KIT}/gemini-extension.json": MANIFEST}, ["plugin-"]),
        # Settings.
        ({USER: json.dumps(hooks())[:-1] + ",}"}, ["hook- unreadable"]),
        ({USER: {"contextFileName": "A.md"}}, ["settings- unknown_key"]),
        ({USER: {"context": {"filename": "A.md"}}}, ["settings unknown_key"]),
        ({USER: {"mcpServers": [SERVER]}}, ["settings- wrong_shape"]),
        ({USER: hooks("PreToolUse")}, ["hook- unknown_event"]),
        ({USER: hooks(matcher="Edit|Write")}, ["hook- dead_matcher"]),
        ({USER: hooks("SessionStart", matcher="startup|resume")}, ["hook- dead_matcher"]),
        ({USER: hooks(handler={"timeout": 30})}, ["hook wrong_shape"]),
        ({USER: hooks(handler={"command": "$GEMINI_PROJECT_DIR/gone.sh"})}, ["hook- missing_program"]),
        ({USER: server(command=["sh", "-s"])}, ["mcp- wrong_shape"]),
        ({USER: server(**SERVER, args="-s")}, ["mcp- wrong_shape"]),
        ({USER: server(args=["-s"])}, ["mcp- wrong_shape"]),
        ({USER: server(serverUrl="https://docs.example")}, ["mcp- unknown_key"]),
        ({USER: server(**SERVER, disabled=True)}, ["mcp unknown_key"]),
        ({USER: server(**SERVER, include_tools=[])}, ["mcp unknown_key"]),
        # Misplaced.
        ({PROJECT: {"mcp": {"servers": {"docs": SERVER}}}}, ["mcp- misplaced"]),
        ({"shop/.gemini/mcp.json": server(**SERVER)}, ["mcp- misplaced"]),
        ({"shop/.gemini/settings.local.json": hooks()}, ["hook- misplaced"]),
        ({"shop/.gemini/GEMINI.md": "a"}, ["instructions- misplaced"]),
        ({".gemini/commands/ship.md": "Go."}, ["skill- misplaced"]),
        ({".gemini/agents/team/a.md": SKILL}, ["subagent- misplaced?"]),
        ({"shop/.gemini/extensions/kit/gemini-extension.json": MANIFEST}, ["plugin- misplaced"]),
        ({f"{KIT}/gemini-extension.json": MANIFEST | hooks()}, ["hook- misplaced", "plugin"]),
        # Commands, subagents, imports and extensions.
        (
            {f"{KIT}/gemini-extension.json": MANIFEST, f"{KIT}/hooks/hooks.json": hooks("Stop")},
            ["hook- unknown_event", "plugin"],
        ),
        (
            {f"{KIT}{end}/gemini-extension.json": MANIFEST for end in ("", "-copy")},
            ["plugin", "plugin- wrong_shape"],
        ),
        ({".gemini/commands/a.toml": 'description = "Ships."'}, ["skill- wrong_shape"]),
        ({".gemini/commands/a.toml": 'prompt = "Go.'}, ["skill- unreadable wrong_shape"]),
        (subagent("tools: [read_files]"), ["subagent- wrong_shape"]),
        (subagent("color: red"), ["subagent- unknown_key"]),
        ({"shop/GEMINI.md": "@../notes.md", "notes.md": "a"}, ["instructions dead_path"]),
        ({"shop/GEMINI.md": "@~/shop/notes.md", "shop/notes.md": "a"}, ["instructions dead_path"]),
        ({f"{KIT}/skills/pdf/SKILL.md": SKILL}, ["plugin- dead_path"]),
        ({f"{KIT}/.gemini-extension-install.json": {"type": "link", "source": "gone"}}, ["plugin- dead_path"]),
        ({f"{KIT}/gemini-extension.json": MANIFEST | {"contextFileName": "gone.md"}}, ["plugin dead_path"]),
        (
            {f"{KIT}/gemini-extension.json": {"name": "kit"}, f"{KIT}/skills/pdf/SKILL.md": SKILL},
            ["plugin- wrong_shape", "skill- wrong_shape"],
        ),
    ],
)
def test_each_setup_has_exactly_its_faults(tmp_path, files, expected):
    assert summarize(read_setup(tmp_path, files)) == expected


@pytest.mark.parametrize(
    ("name", "content", "repair"),
    [
        (
            USER,
            hooks(handler={"timeout": 30}),
            lambda f: SetValue(f, ("hooks", "BeforeTool", 0, "hooks", 0, "timeout"), 30000),
        ),
        (USER, {"contextFileName": "A.md"}, lambda f: MoveValue(f, ("contextFileName",), f, ("context", "fileName"))),
        ("shop/.gemini/GEMINI.md", "a", lambda f: MovePath(f, f.parents[1] / "GEMINI.md")),
        ("shop/.gemini/settings.local.json", server(**SERVER), lambda f: None),
    ],
)
def test_a_repair_is_given_only_where_one_answer_is_right(tmp_path, name, content, repair):
    ((_, reader),) = read_setup(tmp_path, {name: content})
    assert next(iter(reader.faults[0].repair), None) == repair(tmp_path / name)


def test_the_users_own_servers_and_hooks_wait_for_trust_too(tmp_path):
    found = read_setup(tmp_path, {USER: hooks() | server(**SERVER)}, {})
    assert [reader.rule.until_trusted for _, reader in found] == [True, True]
    found = read_setup(tmp_path, {".gemini/trustedFolders.json": {str(tmp_path / "other"): "TRUST_PARENT"}}, {})
    assert [reader.rule for _, reader in found] == [None, None]
    *_, (_, reader) = read_setup(tmp_path, {".gemini/trustedFolders.json": {str(tmp_path): True}}, {})
    assert reader.faults[0].stops_agent


def test_a_linked_subagent_is_skipped_and_a_linked_instruction_file_counts_once(tmp_path):
    read_setup(tmp_path, subagent("") | {"shop/AGENTS.md": "a", USER: {"context": {"fileName": "AGENTS.md"}}})
    (tmp_path / ".gemini/agents/a.md").rename(tmp_path / "a.md")
    (tmp_path / ".gemini/agents/a.md").symlink_to(tmp_path / "a.md")
    (tmp_path / "shop/GEMINI.md").symlink_to("AGENTS.md")
    assert summarize(read_setup(tmp_path, {})) == ["instructions", "instructions-", "subagent- skipped_link"]


def test_an_organisations_settings_count_only_if_root_alone_may_change_them(tmp_path):
    found = read_setup(tmp_path, {SYSTEM: {"mcp": {"excluded": ["docs"]}} | hooks(), USER: server(**SERVER)})
    ignored = ["hook- unreadable", "mcp"]
    assert summarize(found) == (ignored if os.getuid() else ["hook", "mcp-"])
    (tmp_path / SYSTEM).chmod(0o666)
    assert summarize(read_setup(tmp_path, {})) == ignored


def test_a_published_extension_is_checked_with_its_own_variables(tmp_path):
    manifest = MANIFEST | server(command="${extensionPath}${/}gone.sh")
    found = read_setup(tmp_path, {"shop/gemini-extension.json": manifest}, published=tmp_path / "shop")
    assert summarize(found) == ["mcp- missing_program", "plugin"]


@pytest.mark.parametrize("seed", range(6))
def test_no_value_in_a_file_breaks_the_reading(tmp_path, seed):
    choose = random.Random(seed).choice
    keys = """
        hooks BeforeTool SessionStart matcher command args timeout mcpServers mcp allowed context fileName name version
        contextFileName memoryBoundaryMarkers type source overrides kit
    """

    def build(depth):
        if depth and choose([True, True, False]):
            return choose([[build(depth - 1)], {choose(keys.split()): build(depth - 1) for _ in range(8)}])
        return choose([None, True, 0, 1.5, "", "link", "a\0b", "/", [], {}])

    names = (USER, f"{KIT}/gemini-extension.json", f"{KIT}/hooks/hooks.json", f"{KIT}/.gemini-extension-install.json")
    files = {name: {key: build(4) for key in keys.split()} for name in (*names, ".gemini/trustedFolders.json")}
    assert any(reader.faults for _, reader in read_setup(tmp_path, files, {}))
