import random
import shlex
import time

import pytest

from heeded.shell.label import build_command_label
from heeded.util.digests import hash_text

# `#` stands for the start of the command's digest.
LABELS = {
    'python3 "$CLAUDE_PROJECT_DIR"/.claude/hooks/lint.py --token hush': "lint.py",
    "${CLAUDE_PLUGIN_ROOT}/hooks/Start hush": "Start",
    '"$(git rev-parse --show-toplevel)"/hooks/guard.sh': "guard.sh",
    r"python C:\tools\hooks\guard.py hush": "guard.py",
    "cd hush && source venv/bin/activate && uv run --script check.py": "check.py",
    "jq -r .hush | ./log.sh": "log.sh",
    "cat hush.json | python3 sort.py": "sort.py",
    "bash -c 'test -f hush && node \"my hook.js\"'": "my hook.js",
    "command -v ledger >/dev/null 2>&1 && ledger hush || true": "ledger",
    "sh -c 'if ! command -v ledger >/dev/null; then exit 0; fi; exec ledger hush'": "ledger",
    '[[ -x hush && -n "$A" ]] && env A=hush timeout 5 ledger': "ledger",
    'S="$HOME/bin/guard.sh"; [ -x "$S" ] && "$S" hush': "guard.sh",
    '"${LEDGER_BIN:-ledger}" hush': "ledger",
    'eval "$(direnv export hush)"': "direnv",
    'case "$1" in hush|*.py) ruff check;; hush2) :;; esac': "ruff",
    "for hush in a b; do black $hush; done": "black",
    "jq -r .hush | xargs -r npx prettier --write": "prettier",
    "jq -r .hush | { read f; gofmt -w $f; }": "gofmt",
    "npx -y prettier@3 --write hush": "prettier",
    "npx @acme/ledger@latest hush": "ledger",
    "python3 -I -S check.py hush": "check.py",
    "python -m ruff check hush": "ruff",
    "powershell -NoProfile -File C:/hooks/guard.ps1 hush": "guard.ps1",
    "source ~/hooks/setup.sh": "setup.sh",
    'cat "$CLAUDE_PROJECT_DIR/docs/welcome.md"': "welcome.md",
    "Checking the ledger...": "Checking the ledger",
    "Rscript check.R": "check.R",
    "KEY=hush /usr/bin/curl -H 'Key: hush' https://hush.invalid/a.py": "curl-#",
    'curl -H "Key: $(vault read hush)"': "curl-#",
    "python3 -c 'print(\"hush\")'": "python3-#",
    "cat <<'END'\nhush now\nEND": "cat-#",
    "echo hush >> hush.log": "echo-#",
    "echo $((hush + 1)) # ; hush": "echo-#",
    "list=(hush a); echo done": "echo-#",
    "diff <(echo a) hush": "diff",
    "npx --token hush prettier": "npx-#",
    "node --key hush.js x.js": "node-#",
    "curl ) hush ; ./hush.sh": "curl-#",
    "curl 'a ; ./hush.sh": "curl-#",
    "'curl -u hush'": "hook-#",
    "KEY=hush": "hook-#",
    "": "hook-#",
    "./" + "a" * 99: "a" * 60,
}


@pytest.mark.parametrize("command", LABELS)
def test_label(command):
    assert build_command_label(command) == LABELS[command].replace("#", hash_text(command)[:4])


def test_two_inline_hooks_of_one_program_have_two_names():
    assert build_command_label("jq -r .prompt >> prompts.log") != build_command_label("jq -r .cwd >> places.log")


WRAPPERS = [
    lambda inner: f"cd /hush && {inner}",
    lambda inner: f"command -v hush >/dev/null 2>&1 && {inner}",
    lambda inner: f"cat hush.txt | {inner}",
    lambda inner: f"if [ -n hush ]; then {inner}; else echo 'no; hush'; fi",
    lambda inner: f"( {inner} ) 2>hush.err || true",
    lambda inner: f"export A='hush | hush'; {inner}",
    lambda inner: f"env A=hush bash -lc {shlex.quote(inner)}",
    lambda inner: f'out=$( {inner} ); printf "%s; hush" "$out"',
    lambda inner: f"cat >hush <<END\n./hush.sh\nEND\n{inner}",
]


def test_no_wrapping_changes_the_name_or_reveals_an_argument():
    chance = random.Random(5)
    for _ in range(1000):
        name, command = chance.choice([("a.py", "uv run a.py hush"), ("ledger", "ledger 'hush; hush'"), ("b", "~/b")])
        for wrap in chance.choices(WRAPPERS, k=chance.randint(1, 4)):
            command = wrap(command)
        assert build_command_label(command) == name, command


@pytest.mark.parametrize("piece", ["(", "$(", '"', "'", "${", "\\", "<<a\n", "a=$a$a;", "sh -c ", "env ", "A b ", "1"])
def test_a_long_command_is_named_quickly(piece):
    began = time.process_time()
    assert build_command_label(piece * 5000)
    assert time.process_time() - began < 1
