"""What `make test-fast` runs."""

import shutil
import subprocess
import sys

from support.real_agents import REPOSITORY

TESTS = """
import pytest

@pytest.fixture
def indirect(heeded): ...

def test_quick(): ...
def test_command(indirect): ...
def test_skipping(): pytest.skip("no bubblewrap")

@pytest.mark.system
def test_system(): ...

@pytest.mark.slow
def test_slow(): ...
"""


def test_it_selects_by_fixture_and_marker_and_fails_on_a_skip(tmp_path):
    shutil.copy(REPOSITORY / "tests/conftest.py", tmp_path)
    (tmp_path / "test_some.py").write_text(TESTS)

    def run(*options):
        env = {"HOME": str(tmp_path), "PYTHONPATH": str(REPOSITORY / "tests")}
        argv = [sys.executable, "-m", "pytest", f"--basetemp={tmp_path}/temp", *options]
        return subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True).stdout

    assert "4 passed, 1 skipped" in run()
    fast = run("--fast")
    assert "1 failed, 1 passed, 3 deselected" in fast and "no bubblewrap. A fast test may not skip" in fast
