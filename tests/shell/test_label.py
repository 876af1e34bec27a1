import pytest

from heeded.shell.analysis import build_command_label


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ('python3 "$CLAUDE_PROJECT_DIR"/.claude/hooks/lint.py --token hush', "lint.py"),
        ("${CLAUDE_PLUGIN_ROOT}/hooks/Start hush", "Start"),
        ("cd hush && source venv/bin/activate && uv run --script check.py", "check.py"),
        ("jq -r .hush | ./log.sh", "log.sh"),
        ("bash -c 'test -f hush && node \"my hook.js\"'", "my hook.js"),
        ("npx -y prettier@3 --write hush", "prettier"),
        ("python3 -I -S check.py hush", "check.py"),
        ("python -m ruff check hush", "ruff"),
        ("KEY=hush /usr/bin/curl -H 'Key: hush' https://hush.invalid/a.py", "curl"),
        ("python3 -c 'print(\"hush\")'", "python3"),
        ("echo hush >> hush.log", "echo"),
        ("npx --token hush prettier", "npx"),
        ("node --key hush.js x.js", "node"),
        ("curl ) hush ; ./hush.sh", "curl"),
        ("'curl -u hush'", "command"),
        ("KEY=hush", "command"),
        ("", "command"),
        ("./" + "a" * 99, "a" * 60),
    ],
)
def test_label(command, expected):
    assert build_command_label(command) == expected
