"""The store's connection stays private, and the source keeps one walk over folders."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
SOURCE = REPOSITORY / "src/heeded"
STANDALONE_SCRIPTS = {"graders/grade.py"}


@pytest.mark.system
@pytest.mark.parametrize(("code", "rule"), [("store._db.close()", "SLF001"), ("import sqlite3", "TID251")])
def test_the_linter_allows_the_connection_only_in_the_store(code, rule):
    def lint(package):
        argv = [sys.executable, "-m", "ruff", "check", "--no-cache", "--stdin-filename", SOURCE / package / "new.py"]
        return subprocess.run(argv, input=code, cwd=REPOSITORY, capture_output=True, text=True).stdout

    assert rule in lint("reports")
    assert rule not in lint("store")


def has_own_walk(code: str) -> bool:
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            is_recursive_glob = node.func.attr == "glob" and any("**" in ast.unparse(each) for each in node.args)
            if is_recursive_glob or node.func.attr == "rglob" or ast.unparse(node.func) in ("os.walk", "os.fwalk"):
                return True
    return False


@pytest.mark.parametrize("code", ["os.walk(top)", "top.rglob('*')", "top.glob('**/*.md')"])
def test_another_walk_is_noticed(code):
    assert has_own_walk(code)


@pytest.mark.slow
def test_the_source_walks_folders_only_with_walk_folders():
    own = {
        file.relative_to(SOURCE).as_posix() for file in SOURCE.rglob("*.py") if has_own_walk(file.read_text("utf-8"))
    }
    assert own == STANDALONE_SCRIPTS
