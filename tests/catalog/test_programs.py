"""Hooks and servers whose program cannot start, and commands that only look so."""

import json
import os

import pytest

from heeded.addons.inventory import inventory
from heeded.agents import get_agent
from heeded.agents.environment import UserEnvironment
from heeded.model.edits import MakeExecutable

FILES = {
    "ok.sh": ("#!/bin/sh\n", 0o755),
    "plain.sh": ("#!/bin/sh\n", 0o644),
    "windows.sh": ("#!/bin/sh\r\nexit 0\r\n", 0o755),
    "foreign.py": ("#!/nowhere/python\n", 0o755),
    "server.js": ("", 0o644),
}


def find_faults(tmp_path, file, values, project="shop"):
    project = tmp_path / project
    for name, (text, mode) in {**FILES, file: (json.dumps(values), 0o644)}.items():
        path = project / (file if name == file else f"bin/{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        path.chmod(mode)
    environment = UserEnvironment(tmp_path, project, {"PATH": os.defpath, "HOME": str(tmp_path)}, parents=False)
    (addon,) = inventory(environment, [get_agent("claude-code")], kinds=("hook", "mcp"))
    return addon.readers["claude-code"].faults


def find_hook_faults(tmp_path, command, **options):
    hooks = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": command}]}]}}
    return find_faults(tmp_path, ".claude/settings.json", hooks, **options)


def summarize(faults):
    return [f"{fault.code}{'?' * fault.is_guess}" for fault in faults]


@pytest.mark.parametrize(
    "command",
    [
        "bin/ok.sh",
        '"$CLAUDE_PROJECT_DIR"/bin/ok.sh --fast gone.txt',
        "sh bin/plain.sh",
        "cd bin && ./ok.sh",
        "cat | bash ${CLAUDE_PROJECT_DIR}/bin/plain.sh >> logs/gone.log",
        "[ -x bin/gone.sh ] && bin/gone.sh",
        "if [ -f bin/gone.sh ]; then sh bin/gone.sh; fi",
        "test -x bin/gone.sh || exit 0; bin/gone.sh",
        "command -v absent-tool >/dev/null && absent-tool run",
        "$TOOLS/gone.sh",
        '"$(git rev-parse --show-toplevel)"/bin/gone.sh',
        "echo 'run bin/gone.sh'; exit 2",
        "echo true > made.sh; sh made.sh",
        "PATH=~/tools:$PATH absent-tool",
        ". ~/.profile; absent-tool",
        "cat <<EOF\nIt's done.\nEOF",
        """echo "$(echo "it's")" # don't stop""",
        "say_it() { echo done; }; say_it",
    ],
)
def test_a_command_that_can_start_is_quiet(tmp_path, command):
    assert [each for each in summarize(find_hook_faults(tmp_path, command)) if "?" not in each] == []


@pytest.mark.parametrize(
    ("command", "expected", "words"),
    [
        ("bin/gone.sh", "missing_program", "does not exist"),
        ('sh "$CLAUDE_PROJECT_DIR/bin/gone.sh"', "missing_program", "shop/bin/gone.sh"),
        ("cd bin && sh bin/ok.sh", "missing_program", "bin/bin/ok.sh"),
        ("~/gone.sh", "missing_program", "does not exist"),
        ("cat | absent-tool --check", "missing_program", "absent-tool is not on PATH"),
        ("bin/plain.sh", "not_executable", "execute bit"),
        ("bin/plain.sh || true", "not_executable", "execute bit"),
        ("bin/windows.sh", "missing_program", "Windows line ends"),
        ("bin/foreign.py", "missing_program", "/nowhere/python"),
        ("bin/gone.sh 2>/dev/null || true", "missing_program?", "does not exist"),
        ("osascript -e beep", "missing_program?", "not on PATH"),
        ('echo "done', "wrong_shape", "never closed"),
        ("uv run bin/gone.py", "missing_program", "gone.py"),
    ],
)
def test_a_hook_that_cannot_start_names_the_cause(tmp_path, command, expected, words):
    faults = find_hook_faults(tmp_path, command)
    assert summarize(faults) == [expected]
    assert words in faults[0].reason


def test_the_execute_bit_has_a_repair(tmp_path):
    assert find_hook_faults(tmp_path, "bin/plain.sh")[0].repair == (MakeExecutable(tmp_path / "shop/bin/plain.sh"),)


def test_a_project_with_a_space_needs_quotes(tmp_path):
    (fault,) = find_hook_faults(tmp_path, "$CLAUDE_PROJECT_DIR/bin/ok.sh", project="my shop")
    assert "splits" in fault.reason and fault.repair[0].value == '"$CLAUDE_PROJECT_DIR"/bin/ok.sh'
    assert not find_hook_faults(tmp_path, '"$CLAUDE_PROJECT_DIR"/bin/ok.sh', project="my shop")


@pytest.mark.parametrize(
    ("server", "expected"),
    [
        ({"command": "sh", "args": ["bin/plain.sh", "--out", "gone.js"]}, []),
        ({"command": "./bin/ok.sh"}, []),
        ({"command": "absent-tool", "env": {"PATH": "/opt/tools"}}, []),
        ({"type": "http", "url": "https://a.test/mcp"}, []),
        ({"command": "absent-tool"}, ["missing_program"]),
        ({"command": "/nowhere/serve"}, ["missing_program"]),
        ({"command": "~/shop/bin/ok.sh"}, ["missing_program"]),
        ({"command": "$HOME/shop/bin/ok.sh"}, ["missing_program"]),
        ({"command": "${HOME}/shop/bin/ok.sh"}, []),
        ({"command": "node", "args": ["bin/gone.js"]}, ["missing_program"]),
        ({"command": "bin/plain.sh"}, ["not_executable"]),
        ({"command": "sh", "args": ["~/shop/bin/ok.sh"]}, ["missing_program"]),
        ({"command": "sh", "args": ["-c", "~/shop/bin/ok.sh"]}, []),
        ({"command": "sh bin/ok.sh"}, ["missing_program"]),
        ({"command": "sh bin/ok.sh", "args": ["--fast"]}, ["missing_program"]),
    ],
)
def test_a_servers_program(tmp_path, server, expected):
    assert summarize(find_faults(tmp_path, ".mcp.json", {"mcpServers": {"books": server}})) == expected
