import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from heeded.shell.analysis import find_file_uses

TRACEBACK = 'Traceback (most recent call last):\n  File "/w/x.py", line 1, in <module>\n  File "/w/y.py", line 2, in f'


def uses_of(command, exit_code, output, cwd="/w"):
    failed = None if exit_code is None else exit_code != 0
    return find_file_uses(command, cwd=cwd, variables={}, failed=failed, exit_code=exit_code, output=lambda: output)


def describe(use):
    state = "missing" if use.missing else {True: "failed", False: "ok", None: "unknown"}[use.failed]
    assert use.failed or not use.missing
    return f"{use.path.removeprefix('/w/')}:{state}{'' if use.exit_code is None else use.exit_code}"


@pytest.mark.parametrize(
    ("command", "exit_code", "output", "expected"),
    [
        ("python x.py", 3, "", "x.py:failed3"),
        ("python x.py", None, "", "x.py:unknown"),
        ("mkdir -p d && chmod +x x.sh && ./x.sh", 3, "", "x.sh:failed3"),
        ("cat f && python x.py", 7, "", "f:ok0 x.py:failed7"),
        ("mkdir -p d && python x.py", 1, "", "x.py:unknown"),
        ("cat x.sh | bash", 3, "", "x.sh:failed3"),
        ("ls | xargs python x.py", 123, "", "x.py:unknown"),
        ("ls | xargs python x.py", 123, TRACEBACK, "x.py:failed"),
        ("python x.py", 0, TRACEBACK, "x.py:ok0"),
        ("python x.py > log", 3, "", "x.py:failed3 log:unknown"),
        ("python x.py > d/log", 1, "bash: d/log: No such file or directory", "d/log:missing1"),
        ("python x.py", 2, "python3: can't open file '/w/x.py': [Errno 2] No such file or directory", "x.py:missing2"),
        ("python x.py in", 1, "FileNotFoundError: [Errno 2] No such file or directory: 'in'", "x.py:failed1"),
        ("cd d && python x.py", 3, "", "d/x.py:failed3"),
        ("cd d && python x.py", 1, "bash: line 1: cd: d: No such file or directory", ""),
        ("cd d && python x.py", 1, "(eval):cd:1: no such file or directory: d", ""),
        ("cd d && python x.py", 2, "sh: 1: cd: can't cd to d", ""),
        ("cd d; python x.py", 0, "bash: cd: d: No such file or directory", "x.py:ok0"),
        ("cd d || exit 1; python x.py", 1, "", "d/x.py:failed1"),
        ("test -f g || exit 1; python x.py", 1, "", "x.py:unknown"),
        ("test -f g || exit 1; python x.py", 3, "", "x.py:failed3"),
        ("python x.py; exit $?", 3, "", "x.py:failed3"),
        ("if a; then python x.py; else if exit 3; then :; fi; fi", 3, "", "x.py:unknown"),
        ("(set -e; python x.py; ls) && ls", 0, "", "x.py:unknown"),
        ("if exit 3; then python x.py; fi", 3, "", "x.py:unknown"),
        ("python x.py && pytest", 1, "1 failed", "x.py:unknown"),
        ("python x.py && python y.py", 1, TRACEBACK, "x.py:failed1"),
        ("python y.py && python x.py", 1, TRACEBACK, "y.py:ok0 x.py:failed1"),
        ("python x.py && python y.py", 0, TRACEBACK, "x.py:ok0 y.py:ok0"),
        ("python x.py && echo done > g", 3, "", "x.py:failed3"),
        ("cat a && python x.py", 3, "text", "a:ok0 x.py:failed3"),
        ("cat a && python x.py", 1, "", "a:unknown x.py:unknown"),
        ("cat a && python x.py", 1, "cat: a: Datei fehlt", "a:unknown x.py:unknown"),
        ("cat a 2>/dev/null && python x.py", 1, "text", "a:unknown x.py:unknown"),
        ("python x.py | tail", 0, "", "x.py:unknown"),
        ("python x.py 2>&1 | tail", 0, TRACEBACK, "x.py:failed"),
        ("set -o pipefail; python x.py | tail", 3, "text", "x.py:failed3"),
        ("python x.py; echo done", 0, "done", "x.py:unknown"),
        ("set -e; python x.py; echo done", 3, "", "x.py:failed3"),
        ("python x.py || true", 0, "", "x.py:unknown"),
        ("python x.py || python y.py", 4, "", "x.py:failed y.py:failed4"),
        ("python x.py &", 0, "", "x.py:unknown"),
        ("! python x.py", 1, "", "x.py:unknown"),
        ("python x.py a; python x.py b", 1, TRACEBACK, "x.py:unknown x.py:failed1"),
        ("python s/x.py; ls", 0, "usage: x.py\nx.py: error: too few", "s/x.py:failed"),
        ("node x.js; ls", 0, "/w/x.js:3\nError: no\n\nNode.js v22", "x.js:failed"),
        ("node x.js; ls", 0, "Error: Cannot find module '/w/x.js'", "x.js:missing"),
        ("./x.sh; ls", 0, "bash: line 1: ./x.sh: Permission denied", "x.sh:failed"),
        ("./x.sh; ls", 0, "zsh:1: no such file or directory: ./x.sh", "x.sh:missing"),
        ("./x.sh; ls", 0, "./x.sh: line 2: jq: command not found", "x.sh:unknown"),
        ("./x.sh", 126, "bash: ./x.sh: /bin/zs: bad interpreter: No such file or directory", "x.sh:failed126"),
        ("cat a; cat b", 0, "cat: a: No such file or directory\ntext", "a:missing b:ok0"),
        ("cat a; cat b", 1, "no newlinecat: b: No such file or directory", "a:unknown b:missing1"),
        ("cat a; ls", 0, "cat: other/a: No such file or directory", "a:unknown"),
        ("cat a; ls", 0, "ls: cannot access 'a': No such file or directory", "a:unknown"),
        ("cat a", 0, "cat: a: No such file or directory", "a:ok0"),
        ("cat a b", 1, "cat: b: Permission denied", "a:unknown b:failed1"),
        ("cat a || cat b", 0, "text", "a:ok0"),
        ("cat a || cat b", 0, "cat: a: No such file or directory\ntext", "a:missing b:ok0"),
        ("cat a 2>/dev/null || cat b", 0, "text", "a:unknown b:unknown"),
        ("cat a; ./make; cat a; ls", 0, "cat: a: No such file or directory", "a:missing make:unknown a:unknown"),
        ("head a | nl", 0, "head: cannot open 'a' for reading: No such file or directory", "a:missing"),
        ("sed -n 1p a | nl", 0, "sed: can't read a: No such file or directory", "a:missing"),
        ("Get-Content a", 1, "Get-Content: Cannot find path '\\w\\a' because it does not exist.", "a:missing1"),
        ("if test -f x.py; then python x.py; fi", 3, "", "x.py:failed3"),
        ("if test -f x.py; then python x.py; fi", 0, "", "x.py:unknown"),
        ("./x.sh; echo $?", 0, "12\n3\n", "x.sh:failed3"),
        ("./x.sh; echo $?", 0, "12\n0\n", "x.sh:ok0"),
        ("./x.sh; echo $?", 0, "", "x.sh:unknown"),
        ("./x.sh; echo '$?'", 0, "12\n$?", "x.sh:unknown"),
        ("./x.sh; echo $?; ./y.sh", 0, "12\n0\n7", "x.sh:unknown y.sh:ok0"),
        ("./x.sh; echo $?", 0, "<persisted-output>\n12\n", "x.sh:unknown"),
        ("./x.sh; echo $? > code", 0, "12", "x.sh:unknown code:ok0"),
        ("(./x.sh; echo $?) | head -1", 0, "12", "x.sh:unknown"),
        ('./x.sh; echo "exit=$?"; ./y.sh; echo "exit=$?"', 0, "exit=2\nexit=0", "x.sh:failed2 y.sh:ok0"),
        ('./x.sh; rc=$?; ls; printf "\\nrc: %d\\n" $rc', 0, "a\n\nrc: 4\n", "x.sh:failed4"),
        ('out=$(./x.sh); echo -e "$out\\nStatus ${?}"', 0, "a\r\nStatus 4\r\n", "x.sh:failed4"),
        ('./x.sh | tail; echo "exit $?"', 0, "exit 0", "x.sh:unknown"),
        ('./x.sh | tail; echo "exit ${PIPESTATUS[0]}"', 0, "exit 5", "x.sh:failed5"),
        ('./x.sh | tail; echo "exit ${pipestatus[1]}"', 0, "exit 5", "x.sh:failed5"),
        ('cd d && ./x.sh | tail; echo "exit ${PIPESTATUS[0]}"', 0, "exit 5", "d/x.sh:failed5"),
        ('./y.sh && ./x.sh | tail; echo "exit ${PIPESTATUS[0]}"', 0, "exit 5", "y.sh:unknown x.sh:unknown"),
        ("(exit 3); ./x.sh", 0, "", "x.sh:ok0"),
        ('cd d && ./x.sh; echo "exit $?"', 0, "exit 5", "d/x.sh:failed5"),
        ("./x.sh; rc=$?; rm t; exit $rc", 6, "", "x.sh:failed6"),
        ("./x.sh; rc=$?; rm t; exit $rc", 0, "", "x.sh:ok0"),
        ("./x.sh || exit 1; ls", 0, "", "x.sh:ok0"),
        ("cd d && ./x.sh || { echo oops; exit 1; }", 0, "", "d/x.sh:ok0"),
        ("(./x.sh || exit 1); ls", 0, "", "x.sh:unknown"),
        ("./x.sh || (exit 1); ls", 0, "", "x.sh:unknown"),
        ("./x.sh || exit 0; ls", 0, "", "x.sh:unknown"),
        ("./x.sh || echo failed", 0, "failed", "x.sh:failed"),
        ("./x.sh || echo failed", 0, "0 failed", "x.sh:unknown"),
        ('./x.sh || echo "failed with $?"', 0, "failed with 9", "x.sh:failed9"),
        ("./x.sh || echo $?", 0, "9", "x.sh:unknown"),
        ("./x.sh || echo '{}'", 0, "{}", "x.sh:unknown"),
        ("./x.sh || true", 0, "", "x.sh:unknown"),
        ("./x.sh | grep a || echo no match", 0, "no match", "x.sh:unknown"),
        ("./x.sh && ./y.sh || echo failed", 0, "failed", "x.sh:unknown y.sh:unknown"),
        ("./x.sh && echo fine || echo failed", 0, "fine", "x.sh:ok0"),
        ("./x.sh && echo fine || echo failed", 0, "fine\nfailed", "x.sh:failed"),
        ("if ./x.sh; then echo fine; else echo failed; fi", 0, "failed", "x.sh:failed"),
        ("if ./x.sh; then echo fine; fi", 0, "fine", "x.sh:ok0"),
        ("until ./x.sh; do echo again; done", 0, "again", "x.sh:unknown"),
        (
            "python x.py 2>&1 | tail -2",
            0,
            "    import pypdf\nModuleNotFoundError: No module named 'pypdf'",
            "x.py:failed",
        ),
        ("python x.py 2>&1 | tail -1; echo end", 0, "KeyError: 'a'\nend", "x.py:failed"),
        ("python x.py 2>&1 | head -1", 0, "Traceback (most recent call last):", "x.py:failed"),
        ("python x.py 2>&1 | tail", 0, "Most common:\nKeyError: 3 times", "x.py:unknown"),
        ("python x.py 2>&1 | tail", 0, "    f()\nKeyError: 'a'\nRetried, and done", "x.py:unknown"),
        ("python x.py 2>/dev/null | tail -1", 0, "KeyError: 'a'", "x.py:unknown"),
        ("python x.py; tail -1 log", 0, "KeyError: 'a'", "x.py:unknown log:ok0"),
        ("python x.py; python y.py | tail -1", 0, "KeyError: 'a'", "x.py:unknown y.py:unknown"),
        ("./x.sh | tail -1", 0, "KeyError: 'a'", "x.sh:unknown"),
        ("node x.js 2>&1 | tail -2", 0, "\nNode.js v22.1.0", "x.js:failed"),
        ("python x.py 2>&1 | tail", 0, "bash: line 1: python: command not found", "x.py:failed"),
        ("python x.py 2>&1 | tail", 0, "(eval):1: command not found: python", "x.py:failed"),
        ("python x.py | jq .", 0, "bash: jq: command not found", "x.py:unknown"),
    ],
)
def test_a_failure_is_attributed_to_the_right_file(command, exit_code, output, expected):
    assert " ".join(map(describe, uses_of(command, exit_code, output))) == expected


@pytest.mark.parametrize("before", [2**20 - 12, 2**20 + 5])
def test_a_complaint_is_found_after_a_megabyte_of_output(before):
    (use,) = uses_of("cat a | nl", 0, "x" * before + "\ncat: a: No such file or directory")
    assert use.missing


def test_a_failed_read_is_not_whole():
    assert not uses_of("cat a", 1, "")[0].whole


@pytest.mark.parametrize(
    ("command", "exit_code", "fetches"),
    [("ls", 1, 0), ("cat a", 0, 0), ("cd d && ./x && cat a", 0, 0), ("cd d; cat a; cat b", 1, 1)],
)
def test_output_is_fetched_only_when_needed(command, exit_code, fetches):
    calls = []

    def output():
        calls.append(command)
        return "bash: cd: d: No such file or directory"

    find_file_uses(command, cwd="/w", variables={}, failed=exit_code != 0, exit_code=exit_code, output=output)
    assert len(calls) == fetches


CODES = {"pass": 0, "here": 0, "gone": 1, "fail": 3}
LEAVES = st.sampled_from(
    ["./pass@", "./fail@", "./pass@", "./fail@", "cat here@", "cat gone@", "true", "false", "echo a", "exit 3"]
)
REPORTING = [
    "{}; echo $?",
    '{}; echo "exit $?"',
    '{} | cat; echo "codes ${{PIPESTATUS[*]}}"',
    '{}; code=$?; true; echo "code $code"',
    "{} || echo broke@",
    "{} && echo fine@",
    "{} || exit 3",
    "{} || {{ echo stop@; exit 3; }}",
    "{}; code=$?; true; exit $code",
]
LINES = st.recursive(
    LEAVES,
    lambda inner: (
        st.tuples(inner, st.sampled_from([" && ", " && ", " || ", "; ", "\n"]), inner).map("".join)
        | st.builds(str.format, st.sampled_from(["( {} )", "{{ {}; }}", "( {} ) | cat", "( set -e; {} )"]), inner)
        | st.builds(str.format, st.sampled_from(REPORTING), inner)
        | st.builds("if {}; then {}; else {}; fi".format, inner, inner, inner)
    ),
    max_leaves=7,
)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(LINES)
def test_every_claim_agrees_with_a_real_bash(template):
    first, *pieces = template.split("@")
    command = first + "".join(f"{number}.x{piece}" for number, piece in enumerate(pieces))
    with tempfile.TemporaryDirectory() as folder:
        for number in range(len(pieces)):
            Path(folder, f"here{number}.x").write_text(f"here{number}.x\n")
            for name, code in ((f"pass{number}.x", 0), (f"fail{number}.x", 3)):
                Path(folder, name).write_text(f"#!/bin/sh\necho {name}\nexit {code}\n")
                Path(folder, name).chmod(0o755)
        environment = {"PATH": "/usr/bin:/bin", "HOME": folder}
        done = subprocess.run(["bash", "-c", command], cwd=folder, env=environment, capture_output=True, text=True)
    output = done.stdout + done.stderr
    uses = {Path(use.path).name: use for use in uses_of(command, done.returncode, output, folder)}
    ran = {word.rstrip(":") for word in output.split() if ".x" in word and word[:4] in CODES}
    assert ran <= uses.keys()
    for name, use in uses.items():
        code = CODES[name[:4]]
        assert use.failed is None or (name in ran and use.failed == (code != 0))
        assert use.exit_code in (None, code)
        assert use.missing == (name in ran and code == 1)
