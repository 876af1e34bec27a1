"""Each guard resolves, the docs list its trap, and the script believes only a failed assertion."""

import re
import subprocess
import sys
from inspect import signature
from pathlib import Path

import pytest
from support.studies import write_files

REPOSITORY = Path(__file__).resolve().parents[2]
sys.path.append(str(REPOSITORY / "benchmarks"))

from disable_guards import Environment, find_test, main  # noqa: E402
from guards import catalog  # noqa: E402
from guards.catalog import GUARDS  # noqa: E402
from guards.swapping import Guard, find_bindings, find_fault  # noqa: E402

DOOR = {
    "pyproject.toml": "",
    "src/door/__init__.py": "",
    "src/door/lock.py": """
def is_locked(key=None):
    return key != "brass"

def ring():
    return "ding"

def try_handle():
    try:
        return is_locked()
    except TypeError:
        return False

class Door:
    @property
    def is_shut(self):
        return True

    def knock(self):
        return ring()
""",
    "src/door/early.py": "from door.lock import is_locked",
    "src/door/late.py": "from door.lock import is_locked",
    "tests/test_door.py": """
from door.lock import try_handle

def test_trap_01_locked():
    assert try_handle() + 1 == 2
""",
    "benchmarks/door_guards.py": """
import door.early
from door.lock import Door, is_locked, ring
from guards.replacements import changes_argument, returns
from guards.swapping import Guard, Swap, get_running_arguments

def name_knocker(_original):
    return type(get_running_arguments(Door.knock)[0]).__name__

UNLOCK = Swap(is_locked, changes_argument(0, lambda _: "brass"))
GUARDS = [
    Guard(1, "locked", UNLOCK),
    Guard(1, "locked", Swap(is_locked, returns(True))),
    Guard(1, "locked", Swap(is_locked, returns(None))),
    Guard(1, "locked", Swap(is_locked, lambda: False)),
    Guard(1, "locked", UNLOCK, Swap(ring, returns(""))),
    Guard(2, "gone", UNLOCK, Swap(Door.is_shut, returns(False)), Swap(ring, name_knocker, inside=Door.knock)),
]
""",
}


@pytest.fixture
def door_guards(tmp_path, monkeypatch):
    """The catalog of a small project in `tmp_path`."""
    write_files(tmp_path, DOOR)
    for folder in ("src", "benchmarks"):
        monkeypatch.syspath_prepend(tmp_path / folder)
    yield __import__("door_guards")
    for name in [name for name in sys.modules if name.partition(".")[0] in ("door", "door_guards")]:
        del sys.modules[name]


def test_each_guard_resolves_and_names_an_existing_test():
    for guard in GUARDS:
        assert find_test(guard), guard.test
        assert guard.swaps, guard.test
        for swap in guard.swaps:
            assert find_bindings(swap.target)
            assert swap.inside is None or find_bindings(swap.inside)
            function = getattr(swap.target, "fget", swap.target)
            positional = [each for each in signature(function).parameters.values() if each.kind < each.KEYWORD_ONLY]
            signature(swap.replacement).bind(function, *positional)


def test_a_missing_test_and_a_target_that_cannot_be_swapped_are_noticed():
    assert find_test(Guard(1, "that_nobody_wrote")) is None
    for target in (3, lambda: None):
        with pytest.raises(LookupError):
            find_bindings(target)


def test_each_documented_trap_has_a_guard_and_a_test():
    numbers = re.findall(r"^\| (\d+) \|", (REPOSITORY / "docs/study-validity.md").read_text(), re.MULTILINE)
    written = {
        (int(trap), f"{path.relative_to(REPOSITORY)}::{name}")
        for path in REPOSITORY.glob("tests/study/traps/test_*.py")
        for name, trap in re.findall(r"^def (test_trap_(\d\d)_\w+)", path.read_text(), re.MULTILINE)
    }
    guarded = {(guard.trap, find_test(guard).partition("[")[0]) for guard in GUARDS}
    assert guarded <= written
    assert {trap for trap, _ in guarded} == {trap for trap, _ in written} == set(map(int, numbers)) == set(range(1, 27))


def test_a_swap_reaches_a_child_process_that_has_no_variables(door_guards, tmp_path):
    environment = Environment(tmp_path / "venv", tmp_path, door_guards)
    code = """
from door import early, late, lock
print(early.is_locked(), late.is_locked(key="tin"), lock.Door().is_shut, lock.Door().knock(), lock.ring())
"""
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-I', '-c', {code!r}], env={{}})"

    def ask_child():
        return subprocess.check_output([environment.python, "-c", parent], env={}, text=True).split()

    assert ask_child() == ["True", "True", "True", "ding", "ding"]
    environment.disable(5)
    assert ask_child() == ["False", "False", "False", "Door", "ding"]
    assert find_fault(door_guards.GUARDS[5].swaps, environment.journal) is None
    environment.disable(None)
    assert ask_child() == ["True", "True", "True", "ding", "ding"]


def test_the_environment_has_a_working_heeded_command(tmp_path):
    environment = Environment(tmp_path / "venv", REPOSITORY, catalog)
    environment.disable(0)
    argv = [environment.python.with_name("heeded"), "--version"]
    done = subprocess.run(argv, env={"HOME": str(tmp_path)}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("heeded")


def test_only_a_failed_assertion_shows_a_guard(door_guards, tmp_path, capsys):
    assert main(door_guards, repository=tmp_path) == 1
    *lines, total = capsys.readouterr().out.splitlines()
    expected = ("assert", "test passed", "test crashed", "replacement crashed", "never ran for lock.ring", "not found")
    for finding, words in zip(lines[1::2], expected, strict=True):
        assert words in finding
    assert total.startswith("1 of 6 guards")
