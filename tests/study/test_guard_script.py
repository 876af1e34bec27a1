"""The guards' patches fit the source, the docs list their traps, and the script believes only a failed assertion."""

import re
import sys
from pathlib import Path

from support.studies import write_files

REPOSITORY = Path(__file__).resolve().parents[2]
sys.path.append(str(REPOSITORY / "benchmarks"))

from disable_guards import main, patched_texts  # noqa: E402
from guards import Guard, all_guards  # noqa: E402


def test_each_patch_fits_the_source_once():
    for guard in all_guards():
        for path, text in patched_texts(REPOSITORY / "src/heeded", guard).items():
            assert text != path.read_text(), guard
            compile(text, path, "exec")


def test_each_documented_trap_has_a_guard_and_a_test():
    numbers = re.findall(r"^\| (\d+) \|", (REPOSITORY / "docs/study-validity.md").read_text(), re.MULTILINE)
    written = {
        (int(trap), f"{path.relative_to(REPOSITORY)}::{name}")
        for path in REPOSITORY.glob("tests/study/traps/test_*.py")
        for name, trap in re.findall(r"^def (test_trap_(\d\d)_\w+)", path.read_text(), re.MULTILINE)
    }
    guarded = {(guard.trap, guard.test.partition("[")[0]) for guard in all_guards()}
    assert guarded <= written
    assert {trap for trap, _ in guarded} == {trap for trap, _ in written} == set(map(int, numbers)) == set(range(1, 27))


def test_only_a_failed_assertion_shows_a_guard(tmp_path, capsys):
    source = "LIMIT = 1\nOTHER = 2\n"
    test = "from heeded.door import LIMIT\n\n\ndef test_it():\n    assert LIMIT + 1 == 2\n"
    package = {"src/heeded/__init__.py": "", "src/heeded/door.py": source}
    write_files(tmp_path, {**package, "tests/test_door.py": test, "pyproject.toml": ""})
    patches = [("1", "9"), ("2", "9"), ("1", "None"), (" = ", "=")]
    guards = [Guard(1, "tests/test_door.py::test_it", [("door.py", *patch)]) for patch in patches]
    assert main(guards, tmp_path) == 1
    findings = capsys.readouterr().out.splitlines()[1::2]
    for finding, words in zip(findings, ("assert", "test passed", "test crashed", "occurs 2 times"), strict=True):
        assert words in finding
    assert (tmp_path / "src/heeded/door.py").read_text() == source
