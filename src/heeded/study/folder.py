"""Where things lie in a study's folder, and in each trial's."""

from contextlib import suppress
from pathlib import Path

from heeded.evidence.bounded import read_bytes
from heeded.evidence.formats import STUDY_FORMAT, TRIGGER_FORMAT, check_format, read_format

MOST_RECORD_BYTES = 256 * 2**20

SPEC = "study.toml"
TRIGGER_PLAN = "triggers.json"
"""Among the sources of a study that `heeded triggers` wrote."""
TRIGGER_RESULT = "result.json"
"""Beside the folders of a trigger measurement's agents."""
CHECK = "check.json"
REGISTRATION = "registration.json"
LEDGER = "ledger.jsonl"
LEDGER_HEAD = "ledger.head"
TRIALS = "trials"
PILOT = "pilot"
FROZEN = "frozen"
UNDER_WAY = ".under-way"
"""A trial's folder is filled here, and renamed into place once."""

TRIAL = "trial.json"
TRANSCRIPT = "transcript"
"""The agent's own history files, laid out as in its home."""
DIFF = "diff.patch"
VERIFIER_LOG = "verifier.log"
GATEWAY_LOG = "gateway.jsonl"
GRADER_LOG = "grader.jsonl"
RECEIPT = "receipt.json"
FIRST_REQUEST = "request.json"
STDOUT = "stdout.txt"
STDERR = "stderr.txt"

AGENT_NEEDS = ".agent.toml"
"""In a folder of mined tasks: the keys of `[agent]` that their tests need."""


def record_bytes(path: Path) -> bytes:
    """A study's folder may come from anyone."""
    return read_bytes(path, MOST_RECORD_BYTES)


def check_folder_format(root: Path, names: tuple[str, ...] = (REGISTRATION, TRIGGER_PLAN)) -> None:
    """Refuse a study or a trigger measurement that a newer heeded wrote. The files' own readers report other errors."""
    for name in names:
        supported = STUDY_FORMAT if name == REGISTRATION else TRIGGER_FORMAT
        with suppress(OSError):
            check_format(root / name, read_format(record_bytes(root / name)), supported)
