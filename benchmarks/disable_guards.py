"""Shows that each trap's test depends on its guard.

Each test runs in a temporary virtual environment: it must pass there, and then fail by an assertion once every
process of that environment replaces the guard as it starts. A crash or a skip proves nothing, and is reported.
"""

import argparse
import os
import re
import site
import subprocess
import sys
import sysconfig
import tempfile
import venv
from collections.abc import Collection
from pathlib import Path
from types import ModuleType
from typing import NamedTuple
from xml.etree import ElementTree

from guards import catalog
from guards.swapping import Guard, describe, find_fault, install

REPOSITORY = Path(__file__).resolve().parent.parent
_FAILED_ASSERTIONS = ("assert ", "AssertionError", "Failed: DID NOT RAISE")
_CRASH_SIGNS = ("Traceback (most recent call last)", "harness_error")
_STARTUP = """\
from pathlib import Path
from {install.__module__} import {install.__name__} as install
from {catalog} import GUARDS
install(GUARDS[{number}].swaps, Path({journal!r}))
"""


class Finding(NamedTuple):
    is_shown: bool
    detail: str


class Environment:
    """A virtual environment with this one's packages. Its hook needs no variable, so it reaches every child."""

    def __init__(self, folder: Path, repository: Path, guard_list: ModuleType) -> None:
        venv.create(folder, symlinks=True)
        self.python, self.journal = folder / "bin/python", folder / "journal"
        self._catalog = guard_list.__name__
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
        self._startup = packages / "guard_startup.py"
        lines = [str(path) for path in (repository / "src", repository / "benchmarks", Path(__file__).parent)]
        lines += [f"import site; site.addsitedir({path!r})" for path in site.getsitepackages()]
        # A compiled copy of the hook could outlive a rewrite of equal length within the same second.
        (packages / "__pycache__").touch()
        (packages / "guards.pth").write_text("\n".join([*lines, f"import {self._startup.stem}\n"]), encoding="utf-8")
        command = self.python.with_name("heeded")
        command.write_text('#!/bin/sh\nexec "${0%/*}/python" -P -m heeded "$@"\n', encoding="utf-8")
        command.chmod(0o755)
        self.disable(None)

    def disable(self, number: int | None) -> None:
        """Switch off this guard of the catalog, and no other, in the processes that start from now on."""
        hook = _STARTUP.format(install=install, catalog=self._catalog, number=number, journal=str(self.journal))
        self._startup.write_text("" if number is None else hook, encoding="utf-8")
        self.journal.write_bytes(b"")


def main(guard_list: ModuleType, traps: Collection[int] = (), repository: Path = REPOSITORY) -> int:
    """Try the module's `GUARDS` for these traps, or for all."""
    chosen = {number: guard for number, guard in enumerate(guard_list.GUARDS) if not traps or guard.trap in traps}
    shown = 0
    with tempfile.TemporaryDirectory() as scratch:
        environment = Environment(Path(scratch).resolve(), repository, guard_list)
        intact: dict[str, tuple[str, str]] = {}
        for number, guard in chosen.items():
            if guard.test not in intact:
                environment.disable(None)
                intact[guard.test] = _run_test(environment, repository, guard)
            outcome, message = intact[guard.test]
            if outcome == "passed":
                environment.disable(number)
                finding = _try_without(guard, environment, repository)
            else:
                finding = Finding(False, f"with the guard in place, the test {outcome}: {message}")
            shown += finding.is_shown
            targets = ", ".join(describe(swap.target) for swap in guard.swaps)
            print(f"{guard.trap:>2} {'ok' if finding.is_shown else 'NOT SHOWN'}  {guard.test}", flush=True)
            print(f"      {targets}: {finding.detail[:160]}", flush=True)
    print(f"{shown} of {len(chosen)} guards: the test passes with the guard and fails without it.")
    return 0 if shown == len(chosen) else 1


def find_test(guard: Guard, repository: Path = REPOSITORY) -> str | None:
    """Return the pytest id of the guard's test, in whichever file defines it."""
    definition = re.compile(rf"^def {guard.test.partition('[')[0]}\(", re.MULTILINE)
    for path in sorted(repository.glob("tests/**/test_*.py")):
        if definition.search(path.read_text(encoding="utf-8")):
            return f"{path.relative_to(repository)}::{guard.test}"
    return None


def _try_without(guard: Guard, environment: Environment, repository: Path) -> Finding:
    outcome, message = _run_test(environment, repository, guard)
    if fault := find_fault(guard.swaps, environment.journal):
        return Finding(False, fault)
    if outcome == "failed":
        return Finding(True, message)
    return Finding(False, f"without the guard, the test {outcome}. {message}")


def _run_test(environment: Environment, repository: Path, guard: Guard) -> tuple[str, str]:
    """Return how the guard's test ended, and the first line of its message."""
    test = find_test(guard, repository)
    if test is None:
        return "was not found", ""
    with tempfile.TemporaryDirectory() as scratch:
        results = Path(scratch, "results.xml")
        variables = {"PATH": os.environ.get("PATH", os.defpath), "HOME": scratch, "LANG": "C.UTF-8"}
        options = ["-x", "-p", "no:cacheprovider", f"--junitxml={results}", f"--basetemp={scratch}/tests"]
        argv = [environment.python, "-m", "pytest", *options, test]
        subprocess.run(argv, cwd=repository, env=variables, capture_output=True)
        cases = list(ElementTree.parse(results).iter("testcase")) if results.exists() else []
    for ending in (each for case in cases for each in case if each.tag in ("failure", "error", "skipped")):
        message = ending.get("message", "")
        is_assertion = ending.tag == "failure" and message.startswith(_FAILED_ASSERTIONS)
        is_refuted = is_assertion and not any(sign in message for sign in _CRASH_SIGNS)
        outcome = "failed" if is_refuted else "was skipped" if ending.tag == "skipped" else "crashed"
        return outcome, message.partition("\n")[0]
    return ("passed" if cases else "was not found"), ""


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traps", nargs="*", type=int, metavar="TRAP", help="a trap's number; by default, all")
    wanted = parser.parse_args().traps
    if unknown := sorted(set(wanted) - {guard.trap for guard in catalog.GUARDS}):
        parser.error(f"There is no trap {unknown[0]}. See docs/study-validity.md.")
    sys.exit(main(catalog, wanted))
