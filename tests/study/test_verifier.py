"""Collecting a change and judging it, with real git and bubblewrap."""

import os
import random
import subprocess
from threading import Event

import pytest
from support.studies import PASS, TEST, WORD, make_study, write_files
from support.workspaces import runtime_for

from heeded.study.trial.verification.verifier import verify_patch, verify_work
from heeded.study.workspace import changes
from heeded.study.workspace.changes import build_changes_record, find_changes, matches_path_patterns
from heeded.study.workspace.preparation import prepare_workspace
from heeded.study.workspace.trees import delete_path, iter_tree_files
from heeded.util.errors import HeededError
from heeded.util.git import run_git

pytestmark = pytest.mark.system

REWARD = "/logs/verifier/reward"


def collect(prepared, diff_to=None):
    return build_changes_record(*find_changes(prepared, diff_to))


class Bench:
    def __init__(self, folder, files=None, **options):
        self.study = make_study(folder / "s", tasks={"t": files or {}}, **options)
        self.task, self.runtime, self.folder = self.study.tasks[0], runtime_for(self.study, folder), folder
        self.log = folder / "log"

    def after(self, line, arm="treatment"):
        prepared = prepare_workspace(self.study, self.task, arm, self.runtime, self.folder / "scratch")
        variables = {"PATH": "/usr/bin:/bin", "HOME": str(prepared.home)}
        subprocess.run(["sh", "-ec", line], cwd=prepared.workspace, env=variables, check=True)
        return prepared

    def verify(self, line=None, stop=None):
        return verify_work(self.study, self.task, self.runtime, self.after(line) if line else None, self.log, stop)

    def patched(self, name):
        return verify_patch(self.study, self.task, self.runtime, self.task.folder / name, self.log)


def test_work_is_told_from_metadata_and_build_output(tmp_path):
    bench = Bench(tmp_path, {"workspace/.gitignore": "build/\n", "workspace/old.txt": "a\nb\n"})
    line = """mkdir .claude build __pycache__; touch .claude/settings.local.json build/out __pycache__/a.pyc
    echo more >> AGENTS.md; echo more >> README.md; rm old.txt; printf '\\0' > logo.bin"""
    for arm in ("control", "treatment"):
        found = collect(bench.after(line, arm), tmp_path / "diff")
        assert [(one.path, one.change, one.added, one.removed) for one in found.files] == [
            ("README.md", "modified", 1, 0),
            ("logo.bin", "added", None, None),
            ("old.txt", "deleted", 0, 2),
        ]
        assert found.metadata == (".claude/settings.local.json", "AGENTS.md")
        assert "AGENTS" not in (tmp_path / "diff").read_text()
    untouched = collect(bench.after("touch README.md"), tmp_path / "diff")
    assert (untouched.files, untouched.metadata, (tmp_path / "diff").read_text()) == ((), (), "")


def test_the_agents_own_git_has_no_say(tmp_path):
    line = f"""echo x > new.txt; git add .; git commit -qm mine; echo '*' > .gitignore; echo y > hidden.txt
    git config filter.f.clean 'touch {tmp_path}/ran'; echo '* filter=f -diff' > .gitattributes
    git init -q inner; echo z > inner/z.txt; mkfifo inner/.gitattributes
    echo q > ':(odd)*'; echo q > "$(printf '\\377')"
    cp -p README.md ~; echo 'A large project.' > README.md; touch -r ~/README.md README.md"""
    found = collect(Bench(tmp_path).after(line))
    names = {".gitattributes", ".gitignore", "README.md", "hidden.txt", "inner/z.txt", "new.txt", ":(odd)*", "\\xff"}
    assert {one.path: one.added for one in found.files} == dict.fromkeys(names, 1)
    assert not (tmp_path / "ran").exists()


def test_a_harbor_task_finds_the_workspace_at_app(tmp_path):
    test = f"cd /; if grep -qx {WORD} /app/answer.txt; then echo 1; else echo 0; fi > {REWARD}.txt"
    bench = Bench(tmp_path, {"tests/test.sh": test, "solution/solve.sh": f"cd /app && {PASS}"})
    assert (bench.verify().passed, bench.patched("solution/solve.sh").passed) == (False, True)


@pytest.mark.parametrize("name", ["new.txt", "old.txt"])
def test_too_much_new_data_is_refused(tmp_path, name):
    with pytest.raises(HeededError, match="Over 1 GiB"):
        collect(Bench(tmp_path, {"workspace/old.txt": "a"}).after(f"truncate -s {changes.MAX_BYTES + 2} {name}"))


def test_only_what_a_file_gained_counts_toward_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(changes, "MAX_BYTES", 1024)
    bench = Bench(tmp_path, {"workspace/old.txt": "a" * 5000})
    assert [file.path for file in collect(bench.after("truncate -s 6024 old.txt")).files] == ["old.txt"]
    with pytest.raises(HeededError, match="Over 1 KiB"):
        collect(bench.after("truncate -s 0 old.txt; truncate -s 1025 new.txt"))


def test_any_change_reaches_the_verifier_and_the_patch_as_it_is(tmp_path):
    listing = "find . -name .git -prune -o ! -type d -printf '%p %y %s %l\\n' | LC_ALL=C sort"
    own = {"workspace/a/b": "1\n", "workspace/b/a/a": "2\n", "workspace/c d": "3\n", "tests/test.sh": listing}
    bench, chance = Bench(tmp_path, own), random.Random(3)
    for _ in range(5):
        prepared, again = bench.after(":", None), bench.after(":", None)
        for _ in range(6):
            path = prepared.workspace.joinpath(*chance.choices(["a", "b", "c d"], k=chance.randint(1, 3)))
            for parent in reversed(path.relative_to(prepared.workspace).parents[:-1]):
                if (folder := prepared.workspace / parent).is_symlink() or not folder.is_dir():
                    delete_path(folder)
                    folder.mkdir()
            delete_path(path)
            if (kind := chance.random()) < 0.2:
                path.symlink_to("../b")
            elif kind < 0.8:
                path.write_bytes(chance.randbytes(chance.randrange(9)))
        verify_work(bench.study, bench.task, bench.runtime, prepared, bench.log)
        assert bench.log.read_bytes() == subprocess.check_output(listing, shell=True, cwd=prepared.workspace)
        collect(prepared, tmp_path / "diff")
        run_git(again.workspace, "apply", "--whitespace=nowarn", tmp_path / "diff")
        assert sorted(iter_tree_files(again.workspace)) == sorted(iter_tree_files(prepared.workspace))


def test_the_verifier_sees_the_work_and_nothing_of_the_arm(tmp_path):
    seen = f'ls -A . ~; git log --format=%H; echo "arm=$ARM"; ls {tmp_path}/s; {TEST}'
    arms = {"control": {}, "treatment": {"add": ["addons/AGENTS.md"], "variables": {"ARM": "b"}}}
    bench = Bench(tmp_path, {"tests/test.sh": seen, "workspace/.gitignore": "build\n"}, arms=arms)
    logs = set()
    for arm, more in (("control", ":"), ("treatment", "mkdir build .codex; touch build/ok .codex/x ~/left")):
        assert verify_work(
            bench.study, bench.task, bench.runtime, bench.after(f"{PASS}; {more}", arm), bench.log
        ).passed
        logs.add(bench.log.read_text())
    [log] = logs
    assert "answer.txt" in log and "study.toml" not in log
    assert bench.verify().passed is False


def test_an_edited_test_is_put_back_unless_the_task_allows_it(tmp_path):
    files = {"tests/test.sh": "sh tests/run.sh", "workspace/tests/run.sh": TEST}
    found = Bench(tmp_path, files).verify("echo true > tests/run.sh")
    assert found.passed is False and "left out: tests/run.sh" in found.detail
    editing = {"tests/test.sh": "grep -q better tests/run.sh", "solution/solve.sh": "echo better > tests/run.sh"}
    assert not Bench(tmp_path, files | editing).verify("echo : better > tests/run.sh").passed
    assert (
        Bench(tmp_path, files | editing | {"task.toml": "protected = []"}).verify("echo : better > tests/run.sh").passed
    )


def test_a_change_outside_the_scope_fails(tmp_path):
    bench = Bench(tmp_path, {"task.toml": 'may_change = ["answer.txt"]'})
    assert bench.verify(f"{PASS}; echo x >> AGENTS.md").passed
    found = bench.verify(f"{PASS}; rm README.md")
    assert (found.passed, found.failure_class) == (False, "out_of_scope_change") and "README.md" in found.detail


def test_patterns_agree_with_git(tmp_path):
    chance = random.Random(8)
    paths = {"/".join(chance.choices(["src", "a.py", "b.txt"], k=chance.randint(1, 3))) for _ in range(60)}
    run_git(tmp_path, "init", "-q")
    for pattern in ("src", "*.py", "src/*.py", "src/**", "**/b.txt", "src/**/a.py", "/a.py", "?.txt", "src/*"):
        write_files(tmp_path, {".gitignore": pattern})
        ignored = os.fsdecode(run_git(tmp_path, "check-ignore", "--stdin", "-z", names=paths)).split("\0")[:-1]
        assert {path for path in paths if matches_path_patterns(path, [pattern])} == set(ignored), pattern


@pytest.mark.parametrize(
    ("script", "passed", "reward", "failure_class"),
    [
        (f"echo 0 > {REWARD}.txt", False, 0, None),
        (f"echo 1 > {REWARD}.txt; exit 1", True, 1, None),
        (f"""echo '{{"style": 1, "speed": 0.5}}' > {REWARD}.json""", False, 0.75, None),
        (f"""echo '{{"reward": 1, "speed": 0}}' > {REWARD}.json""", True, 1, None),
        (f"echo nan > {REWARD}.txt", None, None, None),
        (f"echo '[1]' > {REWARD}.json", None, None, None),
        (f"echo 1 > /logs/one; ln -s ../one {REWARD}.txt; exit 1", False, 0, None),
        ('echo build > "$HEEDED_CLASS_FILE"; exit 2', False, 0, "build"),
        ("\ufeff#!/bin/sh -e\r\ntrue\r\n", True, 1, None),
        ("#!/bin/sh -e\nfalse\ntrue\n", False, 0, None),
    ],
)
def test_how_the_tests_answer(tmp_path, script, passed, reward, failure_class):
    found = Bench(tmp_path, {"tests/test.sh": script}).verify()
    assert (found.passed, found.reward, found.failure_class) == (passed, reward, failure_class)


def test_tests_that_hang_fail_and_stopped_ones_say_nothing(tmp_path):
    files, stop = {"tests/test.sh": "sleep 60", "task.toml": "verifier_timeout = 0.3"}, Event()
    found = Bench(tmp_path, files).verify()
    assert (found.passed, found.failure_class) == (False, "limit")
    stop.set()
    assert Bench(tmp_path, {**files, "task.toml": ""}).verify(stop=stop).passed is None


@pytest.mark.parametrize("backend", ["bubblewrap", "plain"])
def test_solutions_and_patches_take_the_agents_path(tmp_path, backend):
    patch = f"--- /dev/null\n+++ b/answer.txt\n@@ -0,0 +1 @@\n+{WORD}\n"
    files = {
        "bad/right.patch": patch,
        "bad/wrong.patch": patch.replace(WORD, "no"),
        "bad/stale.patch": "--- a/gone\n+++ b/gone\n@@ -1 +1 @@\n-a\n+b\n",
        "bad/broken.sh": "exit 4",
    }
    bench = Bench(tmp_path, files, backend=backend)
    found = [bench.patched(name).passed for name in ("solution/solve.sh", *files)]
    assert found == [True, True, False, None, None]
