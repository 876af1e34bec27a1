"""Reads the results of a test run: its reward files, and the counts of tests in the runner's output.

The code under test runs as the same user as the tests, so it can write wherever they can. The copies of the task's
scripts are therefore redirected to a reward folder with a random name, and the documented folder is left as a decoy.
"""

import math
import os
import re
import secrets
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec

from heeded.sandbox.backend import SandboxBackend, SandboxMount
from heeded.util.bounded_reads import read_text_prefix

_ANSWER_BYTES = 2**16
_SCRIPT_BYTES = 2**20
_CLASS_CHARS = 80
_VARIABLES = {"HEEDED_REWARD_DIR": "verifier", "HEEDED_CLASS_FILE": "verifier/class.txt"}
_VARIABLE = re.compile("|".join(_VARIABLES).encode())
_LOGS = re.compile(rb"""(?<![\w.})])/logs(?=/verifier\b|["']\)? *[/,] *["']verifier\b)""")


class RewardFolders:
    """The folders and variables through which one test run reports its reward."""

    def __init__(self, backend: SandboxBackend, scratch: Path) -> None:
        self._backend, self._secret = backend, secrets.token_hex(8)
        self.public = SandboxMount(scratch / "logs", Path("/logs"), "write")
        self._private = SandboxMount(scratch / self._secret, Path("/", self._secret), "write")
        self._used = self.public
        self.mounts = [self.public]
        self.variables = {name: str(backend.locate_mount(self.public) / path) for name, path in _VARIABLES.items()}
        for mount in (self.public, self._private):
            (mount.source / "verifier").mkdir(parents=True)

    def redirect(self, scripts: Iterable[Path]) -> None:
        """Rewrite these copies of the task's scripts to use the private folder. From then on only that one counts."""
        self._used, seen = self._private, self._backend.locate_mount(self._private)

        def rename(found: re.Match[bytes]) -> bytes:
            documented = found[0].decode()
            name = f"V{self._secret}_{documented.rpartition('_')[2]}"
            self.variables[name] = str(seen / _VARIABLES[documented])
            return name.encode()

        for script in scripts:
            if script.is_symlink() or not script.is_file() or script.stat().st_size > _SCRIPT_BYTES:
                continue
            text = script.read_bytes()
            rewritten = _VARIABLE.sub(rename, text)
            if self._backend.isolated:
                rewritten = _LOGS.sub(os.fsencode(seen), rewritten)
            if rewritten != text and b"\0" not in text:
                script.write_bytes(rewritten)
                self.mounts = [self.public, self._private]

    def is_decoy_written(self) -> bool:
        decoy = self.public.source / "verifier"
        return self._used is self._private and os.access(decoy, os.R_OK) and decoy.is_dir() and any(decoy.iterdir())

    def read_failure_class(self) -> str | None:
        return (self._read_result_file("class.txt") or "").strip().partition("\n")[0].strip()[:_CLASS_CHARS] or None

    def read_rewards(self) -> dict[str, float] | None:
        """Return the rewards by name, or None if there is no file. Raises `ValueError` for one that cannot be read."""
        single, named = self._read_result_file("reward.txt"), self._read_result_file("reward.json")
        if single is None and named is None:
            return None
        try:
            rewards = msgspec.json.decode(named, type=dict[str, float]) if named is not None else {}
        except msgspec.DecodeError:
            raise ValueError("reward.json must be an object of numbers") from None
        try:
            rewards |= {} if single is None else {"reward": float(single)}
        except ValueError:
            raise ValueError("reward.txt must hold one number") from None
        if not rewards or not all(map(math.isfinite, rewards.values())):
            raise ValueError("it holds no finite number")
        return rewards

    def _read_result_file(self, name: str) -> str | None:
        """Read a file that the tests wrote. A link is ignored, because it would be followed on the host."""
        file = self._used.source / "verifier" / name
        if file.parent.is_symlink() or file.is_symlink() or not file.is_file():
            return None
        return read_text_prefix(file, _ANSWER_BYTES)


_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_SUMMARIES = (
    r"=* ?(?:\d+ [a-z ]+, )*\d+ [a-z ]+ in \d[\d.]*(?:s\b| seconds).*",  # pytest
    r" *Tests:? +\d+ [a-z]+.*",  # Jest and Vitest
    r" +\d+ (?:passing \(\d+m?s?\)|pending|failing)",  # Mocha
    r"test result: .*",  # cargo
)
_SUMMARY = re.compile(f"^(?:{'|'.join(_SUMMARIES)})$", re.MULTILINE)
_TAP = re.compile(r"^[#\u2139] (pass|fail|skip|skipped|todo) +(\d+)$", re.MULTILINE)
_UNITTEST = re.compile(r"^Ran (\d+) tests? in \S+\n\n(?:OK|FAILED|NO TESTS RAN)(.*)", re.MULTILINE)
_GO = re.compile(r"^(ok|FAIL) *\t\S+\t(?!.*\[no tests to run\])", re.MULTILINE)
_OUTCOME_WORDS = {
    "passed": ("passed", "passing", "pass", "ok"),
    "failed": ("failed", "failing", "fail", "FAIL", "failures", "error", "errors"),
    "skipped": ("skipped", "skip", "todo", "pending", "xfailed", "deselected", "ignored", "filtered", "expected"),
}


class RunnerTally(NamedTuple):
    """How many tests passed, failed and were skipped, according to the test runner's output."""

    passed: int = 0
    failed: int = 0
    skipped: int = 0


def count_tests(output: bytes) -> RunnerTally:
    """Add up every summary in the output. All counts are 0 if it has none."""
    text, counts = _COLOUR.sub("", output.decode(errors="replace")), Counter[str]()
    for summary in _SUMMARY.findall(text):
        for number, word in re.findall(r"(\d+) ([a-z]+)", summary):
            counts[word] += int(number)
    for word, number in _TAP.findall(text):
        counts[word] += int(number)
    for total, details in _UNITTEST.findall(text):
        counts["passed"] += int(total)
        for word, number in re.findall(r"(\w+)[ a-z]*=(\d+)", details):
            counts[word] += int(number)
            counts["passed"] -= int(number)
    counts.update(_GO.findall(text))
    return RunnerTally(
        **{field: max(0, sum(counts[word] for word in words)) for field, words in _OUTCOME_WORDS.items()}
    )
