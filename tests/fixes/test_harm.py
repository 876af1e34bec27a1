"""Repairs that would do harm are not made, and no diff shows a secret."""

import json

import pytest
from support import one
from support.hooks import tree

SERVERS = {"mcpServers": {"books": {"command": "sh"}}}
GUARD = {"hooks": {"PreToolUse": [{"matcher": "Bash(rm:*)", "hooks": [{"type": "command", "command": "exit 2"}]}]}}
RUNS_SCRIPT = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "sh .claude/skills/team/lint/run.sh"}]}]}}
LINT = "---\nname: lint\ndescription: Lints the code.\n---\n"
DEEP = {".claude/skills/team/lint/SKILL.md": LINT, ".claude/skills/team/lint/run.sh": ""}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.mark.parametrize(
    ("files", "hazard", "reason"),
    [
        ({".claude/mcp.json": SERVERS}, {".gitignore": ".claude/\n"}, "kept out of git"),
        ({".claude/mcp.json": SERVERS}, {"../.config/git/ignore": ".claude/mcp.json\n"}, "kept out of git"),
        (DEEP, {".claude/settings.json": RUNS_SCRIPT}, "names skills/team/lint"),
        ({".claude/skills/lint.md": f"{LINT}See [it](ref/a.txt)."}, {".claude/skills/ref/a.txt": ""}, "refers to ref/"),
        ({".claude/settings.json": GUARD}, {"../.copilot/settings.json": {}}, "Copilot CLI runs this hook too"),
    ],
)
def test_a_repair_is_made_only_without_its_hazard(heeded, files, hazard, reason):
    heeded.program("git", "init", "-q")
    write(heeded.project, files)
    assert heeded.json("fix", "--yes")["fixed"]
    heeded("fix", "--undo", "--yes")
    write(heeded.project, hazard)
    before = tree(heeded.home)
    assert any(reason in each["reason"] for each in heeded.json("fix", "--yes")["left"])
    assert tree(heeded.home) == before


def test_a_server_in_the_local_settings_is_not_moved_to_the_shared_file(heeded):
    write(heeded.project, {".claude/settings.local.json": SERVERS})
    heeded("fix", "--yes")
    assert not (heeded.project / ".mcp.json").exists()


@pytest.mark.parametrize("broken", ["", ","])
def test_a_diff_hides_a_secret_of_any_name(heeded, broken):
    local = {"command": "sh", "args": ["--api-key", "CANARYone"], "env": {"DB_PASS": "CANARYtwo", "SHOP": "CANARYé"}}
    servers = {"books": local, "stock": {"type": "http", "url": "https://a.test/mcp?key=CANARYfour"}}
    write(heeded.home, {".claude/settings.json": json.dumps({"mcpServers": servers})[:-1] + broken + "}"})
    write(heeded.home, {".codex/config.toml": "[mcpServers.books]\ncommand = 'sh'\nenv = { SHOP = 'CANARYfive' }\n"})
    shown = heeded("fix", "--yes").stdout
    assert "--api-key" in shown and "mcp_servers" in shown and "CANARY" not in shown
    assert "CANARYtwo" in (heeded.home / ".claude.json").read_text()


def test_a_subagent_with_no_name_gets_that_of_its_file(heeded):
    write(heeded.project, {".claude/agents/critic.md": "---\ndescription: Reviews a diff.\n---\nGo."})
    heeded("fix", "--yes")
    assert one(heeded.json("catalog", "--agent", "claude-code"))["findings"] == []


def test_a_description_that_yaml_cuts_at_a_number_sign_has_a_finding(heeded):
    for description, count in (("Reviews PR #12 and others.", 1), ('"Reviews PR #12."', 0), ("Writes C#. # mine", 0)):
        write(heeded.project, {".claude/skills/lint/SKILL.md": LINT.replace("Lints the code.", description)})
        assert [each["code"] for each in one(heeded.json("catalog"))["findings"]] == ["description_has_comment"] * count
