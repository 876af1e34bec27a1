"""Shows that each trap's test depends on its guard.

Each test runs against a temporary copy of the source: it must pass there, and then fail by an assertion once the
guard is patched out. A crash or a skip proves nothing, and is reported.
"""

import argparse
import compileall
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from guards import all_guards
from guards.guard import Guard

REPOSITORY = Path(__file__).resolve().parent.parent
_SOURCE = "src/heeded"
_COPIED = (_SOURCE, "tests")
_REFUTALS = ("assert ", "AssertionError", "Failed: DID NOT RAISE")
_CRASH = "Traceback (most recent call last)"


class Finding(NamedTuple):
    is_shown: bool
    words: str


def main(guards: Sequence[Guard], repository: Path = REPOSITORY) -> int:
    shown = 0
    with _copy_of(repository) as copy:
        intact: dict[str, tuple[str, str]] = {}
        for guard in guards:
            if guard.test not in intact:
                intact[guard.test] = _run_test(copy, guard.test)
            finding = _try_without(guard, copy, *intact[guard.test])
            shown += finding.is_shown
            where = ", ".join(dict.fromkeys(path for path, _, _ in guard.patches))
            verdict = "ok" if finding.is_shown else "NOT SHOWN"
            print(f"{guard.trap:>2} {verdict}  {guard.test.partition('::')[2]}", flush=True)
            print(f"      {where}: {finding.words[:110]}", flush=True)
    print(f"{shown} of {len(guards)} guards: the test passes with the guard and fails without it.")
    return 0 if shown == len(guards) else 1


def _try_without(guard: Guard, copy: Path, intact: str, said: str) -> Finding:
    if intact != "passed":
        return Finding(False, f"with the guard in place, the test {intact}: {said}")
    try:
        with patched(copy / _SOURCE, guard):
            outcome, said = _run_test(copy, guard.test)
    except LookupError as error:
        return Finding(False, str(error))
    if outcome == "failed":
        return Finding(True, said)
    return Finding(False, f"without the guard, the test {outcome}. {said}")


@contextmanager
def patched(source: Path, guard: Guard) -> Iterator[None]:
    originals = {source / path: (source / path).read_text(encoding="utf-8") for path, _, _ in guard.patches}
    try:
        for path, text in patched_texts(source, guard).items():
            _rewrite(path, text)
        yield
    finally:
        for path, text in originals.items():
            _rewrite(path, text)


def patched_texts(source: Path, guard: Guard) -> dict[Path, str]:
    texts: dict[Path, str] = {}
    for name, old, new in guard.patches:
        text = texts.get(source / name) or (source / name).read_text(encoding="utf-8")
        if text.count(old) != 1:
            raise LookupError(f"{old!r} occurs {text.count(old)} times in {name}. Update the patch.")
        texts[source / name] = text.replace(old, new)
    return texts


def _rewrite(path: Path, text: str) -> None:
    """Python would keep its compiled copy after an edit of equal length within the same second."""
    path.write_text(text, encoding="utf-8")
    for compiled in path.parent.glob(f"__pycache__/{path.stem}.*"):
        compiled.unlink()


@contextmanager
def _copy_of(repository: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch).resolve() / "copy"
        for name in _COPIED:
            shutil.copytree(repository / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(repository / "pyproject.toml", copy)
        (copy / ".cache").symlink_to(repository / ".cache")
        compileall.compile_dir(copy / _SOURCE, quiet=1)
        yield copy


def _run_test(copy: Path, test: str) -> tuple[str, str]:
    """How it ended, and the first line that it said."""
    with tempfile.TemporaryDirectory() as scratch:
        results = Path(scratch, "results.xml")
        # The tests hand PYTHONPATH on to the `heeded` commands that they start.
        variables = {"PATH": os.environ.get("PATH", os.defpath), "HOME": scratch, "PYTHONPATH": str(copy / "src")}
        options = ["-x", "-p", "no:cacheprovider", f"--junitxml={results}", f"--basetemp={scratch}/tests"]
        argv = [sys.executable, "-m", "pytest", *options, test]
        subprocess.run(argv, cwd=copy, env=variables | {"LANG": "C.UTF-8"}, capture_output=True)
        cases = list(ElementTree.parse(results).iter("testcase")) if results.exists() else []
    for ending in (each for case in cases for each in case if each.tag in ("failure", "error", "skipped")):
        said = ending.get("message", "")
        is_refuted = ending.tag == "failure" and said.startswith(_REFUTALS) and _CRASH not in said
        outcome = "failed" if is_refuted else "was skipped" if ending.tag == "skipped" else "crashed"
        return outcome, said.partition("\n")[0]
    return ("passed" if cases else "was not found"), ""


if __name__ == "__main__":
    known = all_guards()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traps", nargs="*", type=int, metavar="TRAP", help="a trap's number; by default, all")
    wanted = parser.parse_args().traps
    if unknown := sorted(set(wanted) - {guard.trap for guard in known}):
        parser.error(f"There is no trap {unknown[0]}. See docs/study-validity.md.")
    sys.exit(main([guard for guard in known if not wanted or guard.trap in wanted]))
