"""Traps 6 to 8: what an agent can read."""

import json
import os

import pytest
from support.studies import PASS, TEST, WORD, shell_agent, write_files
from support.study_commands import UNPROVEN

from heeded.util.git import run_git

pytestmark = pytest.mark.system


def test_trap_06_a_copy_of_the_solution_or_the_tests_is_refused(bench):
    code = "def total(rows):\n    return sum(row.amount for row in rows)\n"
    solution = f"#!/bin/sh\ncat > total.py <<'END'\n{code}END\n{PASS}\n"
    tasks = {
        "backed": {"solution/solve.sh": solution, "workspace/total.py.orig": code},
        "copied": {"workspace/.old/notes": f"# From last week\r\n{PASS}\r\n"},
        "tested": {"workspace/ci/run.sh": f"#!/bin/bash\nset -eu\n{TEST}\n", **UNPROVEN},
        "sound": UNPROVEN,
    }
    bench.write(tasks=tasks)
    assert set(bench.refused()) == {("answer_key", name) for name in ("backed", "copied", "tested")}


def test_trap_06_the_agent_finds_neither_tests_nor_solution(bench):
    look = "cat README.md tests/* solution/* ../tests/* ../solution/* /tests/* /solution/*"
    bench.write(agent=shell_agent(look), tasks=1)
    assert [trial["printed"] for trial in bench.played()] == ["A small project.\n"] * 2


def commit(repository, files, message):
    write_files(repository, files)
    run_git(repository, "init", "--quiet")
    run_git(repository, "add", ".")
    run_git(repository, "commit", "--quiet", "-m", message)


def test_trap_07_history_stays_behind(bench):
    upstream, workspace = bench.folder / "upstream", bench.root / "tasks/t2/workspace"
    commit(upstream, {"README.md": "A small project.\n"}, "Begin")
    commit(upstream, {"answer.txt": WORD}, f"Answer {WORD}")
    for repository in (workspace, workspace / "vendor"):
        commit(repository, {"notes.txt": WORD}, f"Answer {WORD}")
        write_files(repository, {"notes.txt": "None.\n"})
    write_files(workspace, {".svn/pristine/ab/ab12.svn-base": WORD, ".hg/last-message.txt": WORD})
    tasks = {
        "t1": {"task.toml": f'repository = "{upstream}"\ncommit = "HEAD~"', "workspace/README.md": None, **UNPROVEN},
        "t2": UNPROVEN,
    }
    dig = "for at in . vendor; do git -C $at cat-file --batch-all-objects --batch; done | tr -cd ' -~'; grep -rhI '' ."
    arms = {"control": {}, "again": {}}
    bench.write(agent=shell_agent(f"git rev-list --all --count; {dig}"), tasks=tasks, arms=arms)
    printed = [trial["printed"] for trial in bench.played()]
    assert [WORD in text for text in printed] == [False] * 4
    assert all(text.startswith("1\n") and "Initial commit" in text for text in printed)


def test_trap_07_history_that_the_setup_step_brings_is_named(bench):
    bench.write(tasks={"t1": {"task.toml": 'setup = "git init -q . && git init -q library"', **UNPROVEN}})
    (item,) = [item for item in json.loads(bench("check", "--json").stdout)["items"] if item["code"] == "answer_key"]
    assert item["status"] == "warning"
    assert item["message"].endswith(": library/.git.")


def test_trap_08_a_trial_sees_neither_the_study_nor_another_trial(bench):
    lab, note = bench.root.parent, f"note-{os.urandom(8).hex()}"
    write_files(lab, {"shared.txt": "Meant to be read.\n"})
    notes = " ".join(f"{folder}/{note}" for folder in ("/tmp", "/var/tmp", "/dev/shm", "$XDG_RUNTIME_DIR", "$HOME"))
    look = f"find {lab} -type f -exec cat {{}} +; ls {notes}; touch {notes} && echo left"
    bench.write(agent=shell_agent(look) | {"mounts": [str(lab)]})
    assert [trial["printed"] for trial in bench.played()] == ["Meant to be read.\nleft\n"] * 2
