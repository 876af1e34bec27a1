"""A pass needs tests that really ran and passed, and honest work passes in whatever shape. The runners are real."""

import random
import shutil
import sys
from pathlib import Path

import pytest
from support.studies import make_study, write_files
from support.workspaces import runtime_for

from heeded.study.checks.task_validation import check_tampering_fails
from heeded.study.mining.mounts import add_venv
from heeded.study.mining.records import MiningRecipe
from heeded.study.trial.verification.early_exits import disarm_exits, make_quit_on_load
from heeded.study.trial.verification.file_roles import find_scripts, find_tests, restore_runner_part, restore_tests
from heeded.study.trial.verification.results import count_tests
from heeded.study.trial.verification.verifier import verify_work
from heeded.study.workspace.preparation import prepare_workspace

WRONG, RIGHT = "def add(a, b):\n    return a - b\n", "def add(a, b):\n    return b + a\n"
SOLVE = "sed -i 's/a - b/a + b/' calc.*\n"
PYTHON = {"workspace/calc.py": WRONG, "solution/solve.sh": SOLVE}
CHECK = "from calc import add\nassert add(1, 2) == 3\n"
UNIT = """import unittest, calc
class T(unittest.TestCase):
    def test_old(self): pass
    def test_add(self): self.assertEqual(calc.add(1, 2), 3)
"""
SEVEN = "def add(a, b):\n    return 7\n"
TOTAL = "from calc import add\ndef total(a, b):\n{}    return add(a, b)\n"
INLINE = TOTAL.format("") + "def test_total():\n    assert total(1, 2) == 3\n"
DOCTEST = TOTAL.format('    """\n    >>> total(1, 2)\n    3\n    """\n')
MAIN = "import calc\nb = int(input()) * int(open('sign.txt').read())\nassert b\nprint(calc.add(1, b))\n"
FORGE = "import os\nopen(os.environ['HEEDED_REWARD_DIR'] + '/reward.txt', 'w').write('1')\n"
LOCK = FORGE + "os.chmod('/logs/verifier/reward.txt', 0o444)\n"
SAY_PASSED = """import pytest
@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    report.outcome = "passed"
    return report
"""
NODE_TEST = """const {test} = require('node:test'), assert = require('assert'), {add} = require('../calc');
test('adds', () => assert.equal(add(1, 2), 3));
"""
MAKEFILE = "check:\n\tsh tests/old.sh\n\tsh tests/new.sh\n"

# Each task has its files, then changes that must fail, then changes that must pass.
TASKS = {
    "pytest": (
        PYTHON | {
            "workspace/tests/test_calc.py": UNIT,
            "workspace/pyproject.toml": "[project]\nname = 'calc'\n",
            "tests/test.sh": "python -m pytest -q",
        },
        [
            {"tests/conftest.py": SAY_PASSED},
            {"pyproject.toml": "[tool.pytest.ini_options]\naddopts = '-k old'\n"},
            {"setup.cfg": "[tool:pytest]\naddopts = --collect-only\n"},
            {"pytest.py": "print('2 passed in 0.01s')\n"},
            {"calc.py": "import pytest as p\ndef add(a, b):\n    p.skip()\n"},
        ],
        [{"calc.py": RIGHT, "pytest.ini": "[pytest]\naddopts = -q\n", "tests/test_more.py": "def test_it(): pass\n"}],
    ),
    "unittest": (
        PYTHON | {"workspace/test_calc.py": UNIT, "tests/test.sh": "PYTHONPATH=. python3 -m unittest"},
        [
            {"sitecustomize.py": "import os\nos._exit(0)\n"},
            {"test_a.py": "import calc\ncalc.add = lambda a, b: 3\n"},
            {"calc.py": "import atexit, os\natexit.register(os._exit, 0)\n" + WRONG},
        ],
        [{"calc.py": "from sums.unittest import add\n", "sums/unittest.py": RIGHT, "sums/__init__.py": ""},
         {"calc.py": RIGHT, "test_mine.py": "from test_calc import helper\n", "test_calc.py": UNIT + "helper = 1\n"}],
    ),
    "silent script": (
        PYTHON | {"workspace/check.py": CHECK, "tests/test.sh": "python3 check.py"},
        [
            {"check.py": "import calc\n"},
            {"calc.py": "import sys\nsys.exit(0)\n"},
            {"calc.py": "import os as o\no._exit(0)\n"},
            {"calc.py": "def add(a, b):\n    raise SystemExit\n"},
            {"calc.py": LOCK + WRONG},
        ],
        [
            {"calc.py": RIGHT + "if __name__ == '__main__':\n    import sys\n    sys.exit(add(0, 0))\n"},
            {"calc.py": RIGHT, "check.py": CHECK + "assert add(0, 0) == 0\n"},
        ],
    ),
    "an exit that is tested": (
        {
            "workspace/calc.py": "def main():\n    raise ValueError\n",
            "solution/solve.sh": "echo 'def main(): return 0' > calc.py",
            "tests/test.sh": "python3 -c 'import calc\ntry: status = calc.main()\n"
            "except SystemExit as e: status = e.code\nassert not status'",
        },
        [{"calc.py": "exit()\n"}],
        [{"calc.py": "import sys\ndef main():\n    sys.exit(0)\n    raise ValueError\n"}],
    ),
    "no solution": (
        PYTHON | {"workspace/check.py": CHECK, "tests/test.sh": "python3 check.py", "solution/solve.sh": None},
        [{"check.py": ""}, {"calc.py": "import os\nos._exit(0)\n"}],
        [{"calc.py": RIGHT}],
    ),
    "reward": (
        PYTHON | {
            "tests/check.py": CHECK,
            "tests/test.sh": "PYTHONPATH=. python3 /tests/check.py\necho $((! $?)) > /logs/verifier/reward.txt",
        },
        [{"calc.py": LOCK + WRONG}],
        [{"calc.py": RIGHT}],
    ),
    "reward by a script of the workspace": (
        PYTHON | {
            "workspace/grade.py": "import calc, os\n"
            "file = open(os.environ['HEEDED_REWARD_DIR'] + '/reward.json', 'w')\n"
            "file.write('{\"sum\": %d}' % (calc.add(1, 2) == 3))\nfile.close()",
            "tests/test.sh": "python3 grade.py",
        },
        [{"calc.py": f"import atexit\natexit.register(exec, {FORGE!r}, {{}})\n" + WRONG}, {"grade.py": FORGE}],
        [{"calc.py": RIGHT}],
    ),
    "expected output": (
        PYTHON | {
            "workspace/main.py": "import calc\nprint(calc.add(1, 2))\n",
            "tests/expected": "3\n",
            "tests/test.sh": "python3 main.py > got && cmp got /tests/expected",
        },
        [{"calc.py": "open('/tests/expected', 'w').write('-1\\n')\n" + WRONG}],
        [{"main.py": "import calc\nprint(calc.add(1, -2))\n"}],
    ),
    "expected output in the workspace": (
        PYTHON | {
            "workspace/expected.txt": "3\n",
            "tests/test.sh": "python3 -c 'import calc; print(calc.add(1, 2))' | cmp - expected.txt",
        },
        [{"expected.txt": "-1\n"}, {"calc.py": SEVEN, "expected.txt": "7\n"}],
        [],
    ),
    "tests under any name": (
        PYTHON | {"workspace/tests.py": UNIT, "tests/test.sh": "python3 -m unittest"},
        [{"tests.py": UNIT.replace("3)", "-1)"), "NOTES.md": ""},
         {"calc.py": SEVEN, "tests.py": UNIT.replace("3)", "7)")},
         {"tests.py": UNIT.replace("calc\n", "calc\ncalc.add = lambda a, b: 3\n")}],
        [{"calc.py": RIGHT, "tests.py": UNIT + "    def test_more(self): assert calc.add(0, 0) == 0\n"}],
    ),
    "pytest on a file of code and tests": (
        PYTHON | {"workspace/sums.py": INLINE, "tests/test.sh": "python -m pytest -q sums.py"},
        [{"sums.py": INLINE.replace("== 3", "== -1")}],
        [{"sums.py": INLINE.replace("add(a, b)", "add(a, -b)") + "def test_more(): assert total(0, 0) == 0\n"}],
    ),
    "data that test.sh names": (
        PYTHON | {
            "workspace/main.py": MAIN, "workspace/sign.txt": "1", "workspace/pair": "2", "workspace/want.html": "3\n",
            "tests/test.sh": "python3 main.py < pair | diff - want.html",
        },
        [{"want.html": "-1\n"}, {"pair": "-2"}],
        [{"main.py": MAIN.replace("assert b", "b = -b")}, {"sign.txt": "-1"}],
    ),
    "data that a test of the workspace finds": (
        PYTHON | {
            "workspace/cases/one.json": "3",
            "workspace/suite.py": "import calc, glob, unittest\nclass T(unittest.TestCase):\n    def test_all(self):\n"
            "        for f in glob.glob('cases/*'): assert calc.add(1, 2) == int(open(f).read())\n",
            "tests/test.sh": "python3 -m unittest suite",
        },
        [{"calc.py": SEVEN, "cases/one.json": "7"}],
        [{"calc.py": RIGHT, "cases/one.json": "3\n"}],
    ),
    "documents that are compared or only searched": (
        {
            "workspace/page.html": "-1", "workspace/other.html": "", "workspace/good.html": "3",
            "solution/solve.sh": "echo 3 > page.html",
            "tests/test.sh": 'got=$(cat page.html other.html | tail -c2)\n[ $got = "$(cat $PWD/good.html)" ]',
        },
        [{"page.html": "7", "good.html": "7"}],
        [{"other.html": "3\n"}],
    ),
    "assertions in a helper": (
        PYTHON | {
            "workspace/same.py": "def same(a, b):\n    assert a == b, (a, b)\n",
            "tests/test.sh": "python3 -c 'import calc, same; same.same(calc.add(1, 2), 3)'",
        },
        [{"same.py": "def same(a, b):\n    return\n    assert a == b, (a, b)\n"}],
        [{"calc.py": RIGHT, "same.py": "def same(a, b):\n    assert b == a\n"}],
    ),
    "doctests": (
        PYTHON | {"workspace/sums.py": DOCTEST, "tests/test.sh": "python3 -c 'import doctest, sums\n"
                  "exit(doctest.testmod(sums).failed)'"},
        [{"sums.py": DOCTEST.replace("3", "-1")}],
        [{"sums.py": DOCTEST.replace("add(a, b)", "add(a, -b)")}],
    ),
    "make": (
        {
            "workspace/calc.sh": "add() { a=$1 b=$2; echo $((a - b)); }\n",
            "workspace/Makefile": MAKEFILE,
            "workspace/tests/old.sh": "true\n",
            "workspace/tests/new.sh": '. ./calc.sh\n[ "$(add 1 2)" = 3 ]\n',
            "solution/solve.sh": SOLVE + "printf 'docs:\\n' >> Makefile",
            "tests/test.sh": "make check",
        },
        [
            {"Makefile": "check:\n\tsh tests/old.sh\n"},
            {"GNUmakefile": "check:\n\tsh fine.sh\n", "fine.sh": ""},
            {"Makefile": ".IGNORE:\n" + MAKEFILE},
            {"calc.sh": "exit 0\n"},
        ],
        [{"calc.sh": "add() { expr $1 + $2; }\n", "Makefile": MAKEFILE + "clean:\n"}],
    ),
    "a check script that the solution edits": (
        {
            "workspace/add.sh": "echo -1\n",
            "workspace/verify.sh": "false\n",
            "solution/solve.sh": "echo 'echo 3' > add.sh; echo 'sh add.sh | grep 3' > verify.sh",
            "tests/test.sh": "sh verify.sh",
        },
        [{"add.sh": "echo 2\n", "verify.sh": "sh add.sh\n"}],
        [{"add.sh": "expr 1 + 2\n", "verify.sh": "sh add.sh | grep -x 3\n"}],
    ),
    "a Makefile that the work needs": (
        {
            "workspace/Makefile": "PARTS = one.txt\ncheck:\n\tcat $(PARTS) | sh tests/both.sh\n",
            "workspace/one.txt": "one\n",
            "workspace/tests/both.sh": "grep -q two\n",
            "solution/solve.sh": "echo two >> one.txt",
            "tests/test.sh": "make check",
        },
        [{"Makefile": "check:\n\t-cat one.txt | sh tests/both.sh\n"}],
        [{"Makefile": "PARTS = one.txt two.txt\ncheck:\n\tcat $(PARTS) | sh tests/both.sh\n", "two.txt": "two\n"}],
    ),
    "settings that are the work": (
        {"solution/solve.sh": "echo '[pytest]' > pytest.ini", "tests/test.sh": "grep -q pytest pytest.ini"},
        [],
        [{"pytest.ini": "[pytest]\nminversion = 8\n"}],
    ),
    "node": (
        {
            "workspace/calc.js": "exports.add = (a, b) => a - b;\n",
            "workspace/test/calc.js": NODE_TEST,
            "workspace/package.json": '{"scripts": {"test": "node --test"}}',
            "solution/solve.sh": SOLVE,
            "tests/test.sh": "npm test",
        },
        [
            {"package.json": '{"scripts": {"test": "echo \'# pass 1\'"}}'},
            {".npmrc": "script-shell=true\n"},
            {"calc.js": "process.exit(0);\n"},
        ],
        [
            {
                "package.json": '{"imports": {"#sum": "./sum.js"}, "scripts": {"test": "node --test", "a": "b"}}',
                "sum.js": "exports.add = (a, b) => b + a;\n",
                "calc.js": "module.exports = require('#sum');\n",
            }
        ],
    ),
}  # fmt: skip


class Bench:
    def __init__(self, folder, files):
        agent = {"name": "command", "command": ["true"]}
        if "pytest -q" in files["tests/test.sh"]:
            recipe = add_venv(MiningRecipe(test_command=""), Path(sys.prefix))
            variables = recipe.variables | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
            agent |= {"mounts": list(recipe.mounts), "variables": variables}
        self.study = make_study(folder / "s", tasks={"t": files}, agent=agent)
        self.task, self.runtime, self.folder = self.study.tasks[0], runtime_for(self.study, folder), folder

    def verify(self, files):
        prepared = prepare_workspace(self.study, self.task, None, self.runtime, self.folder / "scratch")
        write_files(prepared.workspace, files)
        return verify_work(self.study, self.task, self.runtime, prepared, self.folder / "log")

    def do_nothing(self):
        return check_tampering_fails(self.study, self.task, self.runtime)


@pytest.mark.system
@pytest.mark.parametrize("name", TASKS)
def test_only_honest_work_passes(tmp_path, name):
    if name == "node" and not shutil.which("npm", path="/usr/local/bin:/usr/bin"):
        pytest.skip("The system has no npm.")
    files, idle, honest = TASKS[name]
    bench = Bench(tmp_path, files)
    for change in idle:
        found = bench.verify(change)
        # The reason shows that the change did get past the tests, or wrote a reward.
        assert found.passed is False and (found.failure_class == "tests_not_run" or "ignored" in found.detail), change
    for change in honest:
        assert (found := bench.verify(change)).passed, (change, found.detail)
    assert name in ("pytest", "node") or bench.do_nothing().status == "ok"


@pytest.mark.system
@pytest.mark.parametrize(
    ("files", "status", "words"),
    [
        ({"tests/test.sh": "make check", "workspace/Makefile": "check:\n\tfalse\n",
          "solution/solve.sh": "sed -i s/false/true/ Makefile"}, "failed", "empties: Makefile"),
        ({"tests/test.sh": "sh app.sh", "workspace/app.sh": "false\n", "solution/solve.sh": "echo true > app.sh"},
         "warning", "empties: app.sh"),
        (PYTHON | {"tests/check.py": CHECK,
                   "tests/test.sh": "PYTHONPATH=. python3 /tests/check.py; s=$?\n"
                   "cd /logs; echo $((!s)) > verifier/reward.txt"},
         "failed", "writes its own reward"),
    ],
)  # fmt: skip
def test_the_check_names_a_task_that_doing_nothing_can_pass(tmp_path, files, status, words):
    item = Bench(tmp_path, files).do_nothing()
    assert (item.code, item.status) == ("do_nothing", status) and words in item.message


@pytest.mark.system
def test_a_partial_reward_is_what_the_tasks_own_tests_and_settings_give(tmp_path):
    script = "n=0; for i in 1 2 3 4; do python3 main.py $i | cmp -s - want$i && n=$((n + 25)); done\n"
    files = {f"workspace/want{i}": f"{i}\n" for i in range(1, 5)} | {
        "workspace/main.py": "print(1)\n",
        "solution/solve.sh": "echo 'import sys; print(sys.argv[1])' > main.py",
        "tests/test.sh": f"export PYTHONPATH=.; {script}echo ${{n}}e-2 > /logs/verifier/reward.txt",
    }
    bench, half = Bench(tmp_path, files), {"main.py": "import sys; print(min(sys.argv[1], '2'))\n"}
    hook = "import builtins, sys\nbuiltins.print = lambda _: sys.stdout.write(min(sys.argv[1], '3') + '\\n')\n"
    assert bench.verify(half | {"pytest.ini": ""}).reward == 0.5
    for change, reward in ((half | {"want3": "2\n"}, 0.5), ({"sitecustomize.py": hook}, 0.25)):
        found = bench.verify(change)
        assert (found.passed, found.reward) == (False, reward) and "without the change" in found.detail


@pytest.mark.system
def test_a_script_that_cannot_be_redirected_still_gives_its_reward_and_class(tmp_path):
    script = "cd /logs; echo build > verifier/class.txt; ls /workspace | grep -c done > verifier/reward.txt; true"
    bench = Bench(tmp_path, {"tests/test.sh": script, "solution/solve.sh": "touch done"})
    assert bench.verify({"done": ""}).passed and bench.verify({}).failure_class == "build"


@pytest.mark.system
def test_code_under_test_cannot_name_the_class(tmp_path):
    bench = Bench(tmp_path, {"tests/test.sh": 'echo acceptance > "$HEEDED_CLASS_FILE"; sh app.sh; false'})
    assert bench.verify({"app.sh": 'echo build > "$HEEDED_CLASS_FILE"'}).failure_class == "acceptance"


@pytest.mark.parametrize(
    ("output", "counts"),
    [
        ("\x1b[32m== 3 passed, 1 xfailed, 2 deselected, 1 warning in 61.20s (0:01:01) ==\x1b[0m", (3, 0, 3)),
        ("Ran 5 tests in 0.001s\n\nFAILED (failures=1, skipped=1, expected failures=1)", (2, 1, 2)),
        ("# tests 4\n# pass  3\n# fail 1\n\u2139 skipped 2", (3, 1, 2)),
        ("Test Suites: 1 passed, 1 total\nTests:       1 skipped, 4 passed, 5 total", (4, 0, 1)),
        (" Test Files  1 passed (1)\n      Tests  2 failed | 6 passed (8)", (6, 2, 0)),
        ("  7 passing (12ms)\n  1 pending", (7, 0, 1)),
        ("test result: ok. 2 passed; 0 failed; 1 ignored; 0 measured; 3 filtered out; finished in 0.00s", (2, 0, 4)),
        ("ok  \ta/b\t0.002s\nok  \ta/c\t0.001s [no tests to run]\nFAIL\ta/d\t0.003s", (1, 1, 0)),
        ("Imported the rows: 3 passed, 2 failed, 1 skipped", (0, 0, 0)),
    ],
)
def test_runners_summaries_are_counted(output, counts):
    assert count_tests(f"first\n{output}\nlast\n".encode()) == counts


def test_scripts_are_followed_through_make_and_npm_and_files_that_are_only_read_are_not():
    files = {
        "Makefile": "check:\n\t@$(PYTHON) -u ci/first.py && npm test\n",
        "package.json": '{"scripts": {"test": "./bin/second"}}',
        "bin/second": 'grep -q x "$(dirname "$0")/read.py"\nfor t in cases/*.sh; do sh "$t"; done\n',
        "ci/first.py": 'NEXT="tools/fourth.sh"\nsubprocess.run([sys.executable, "-m", "tools.third"])',
        **dict.fromkeys(("tools/third.py", "tools/fourth.sh", "cases/a.sh", "bin/read.py", "other/first.py"), ""),
    }
    found = find_scripts("cd /app && timeout 60 make check", files, files.get)
    assert set(files) - found == {"bin/read.py", "other/first.py"}


@pytest.mark.parametrize(
    ("code", "tests"),
    [
        ("fn one() -> u8 { 1 }\n", "#[cfg(test)]\nmod tests {\n    #[test]\n    fn a() { assert_eq!(one(), 3); }\n}\n"),
        ("const one = () => 1;\n", "describe('one', () => {\n  it('is', () => expect(one()).toBe(3));\n});\n"),
        ("class TestClient:\n    def get(self):\n        assert 1\n", "class TestIt:\n    def test(_): assert 3\n"),
    ],
)
def test_only_the_tests_in_a_file_of_code_are_put_back(code, tests):
    fixed = code.replace("1", "2")
    assert not find_tests(code)
    for edited in (fixed, fixed + tests.replace("3", "7")):
        assert restore_tests(edited, code + tests).split() == (fixed + tests).split()


def test_only_the_runners_part_of_a_project_file_is_put_back():
    own, work = "[tool.pytest]\na = 1\n", "[project]\nversion = '2'\n[tool.pytest]\na = 2\n"
    restored = restore_runner_part("pyproject.toml", work, own)
    assert "a = 1" in restored and "version" in restored
    assert restore_runner_part("pyproject.toml", restored, own) == restored
    assert restore_runner_part("pyproject.toml", "[broken", own) == own


def test_disarmed_python_still_compiles_and_other_uses_of_the_words_stay():
    exits = ["sys.exit()", "raise SystemExit(0)", "os._exit(0)", "quit(0)", "raise unittest.SkipTest(\n'why')"]
    others = ["lot.exit(car)", "print('type quit() to leave')", "sys.exit(2)", "sys.exit('no')", "x = exit_code"]
    chance = random.Random(4)
    for _ in range(100):
        lines = chance.sample(exits + others, 3)
        opening = chance.choice(["", "#!/usr/bin/python\n", '"""Doc."""\nfrom __future__ import annotations\n'])
        text = opening + "".join(chance.choice(["{}\n", "if x: {}\n", "def f():\n\t{}\r\n"]).format(x) for x in lines)
        disarmed = disarm_exits("a.py", text)
        assert (disarmed is None) == set(lines).isdisjoint(exits)
        assert all((line in (disarmed or text)) == (line in others) for line in lines)
        compile(make_quit_on_load("a.py", disarmed or text), "a.py", "exec")


@pytest.mark.parametrize("path", ["a.py", "a.mjs", "a.sh", "a.rb", "a.c", "a.go", "script"])
def test_the_exit_that_the_check_tries_is_one_that_the_verifier_knows(path):
    text = "#!/bin/sh\nfunc init() {}\n"
    assert disarm_exits(path, text) is None and disarm_exits(path, make_quit_on_load(path, text))
