"""The names of the files and subfolders in a study's folder, in each trial's folder and in each task's."""

from contextlib import suppress
from pathlib import Path

from heeded.util.bounded_reads import read_bytes
from heeded.util.formats import STUDY_FORMAT, TRIGGER_FORMAT, check_format, read_format

MAX_RECORD_BYTES = 256 * 2**20

SPEC = "study.toml"
TRIGGER_PLAN = "triggers.json"
"""The only entry of `sources` in a study that `heeded triggers` wrote."""
TRIGGER_RESULT = "result.json"
"""The result of a trigger measurement. It lies beside the folders of the measurement's agents."""
TRIGGER_RUN_HINT = "For its rates, or to resume it, run the same heeded triggers command again."
CHECK = "check.json"
REGISTRATION = "registration.json"
LEDGER = "ledger.jsonl"
LEDGER_HEAD = "ledger.head"
TRIALS = "trials"
PILOT = "pilot"
FROZEN = "frozen"
IN_PROGRESS = ".under-way"
"""A trial's folder is filled here, and is renamed into place when the trial is over."""

TRIAL = "trial.json"
TRANSCRIPT = "transcript"
"""Holds the agent's own history files, with the same layout as in its home."""
DIFF = "diff.patch"
VERIFIER_LOG = "verifier.log"
GATEWAY_LOG = "gateway.jsonl"
GRADER_LOG = "grader.jsonl"
RECEIPT = "receipt.json"
FIRST_REQUEST = "request.json"
STDOUT = "stdout.txt"
STDERR = "stderr.txt"

DECISION_INDEX = "decisions.json"
"""A decision task's file of the records that precede it."""
REVIVAL = "revival"
"""A decision task's folder with its revival check and its example patches."""
GRADERS = "tests/graders.json"
"""A task's grading rules and criteria."""

AGENT_REQUIREMENTS = ".agent.toml"
"""A file in a folder of mined tasks. It holds the keys of `[agent]` that their tests need."""


def read_record_bytes(path: Path) -> bytes:
    """Read a record file with a limit on its size, since a study's folder may come from anyone."""
    return read_bytes(path, MAX_RECORD_BYTES)


def check_folder_format(root: Path, names: tuple[str, ...] = (REGISTRATION, TRIGGER_PLAN)) -> None:
    """Refuse a study or a trigger measurement that a newer heeded wrote. The files' own readers report other errors."""
    for name in names:
        supported = STUDY_FORMAT if name == REGISTRATION else TRIGGER_FORMAT
        with suppress(OSError):
            check_format(root / name, read_format(read_record_bytes(root / name)), supported)


def is_trigger_folder(folder: Path) -> bool:
    """Return whether the folder is the `--out` of `heeded triggers`, or the subfolder for one of its agents."""
    if (folder / SPEC).exists():
        return (folder / TRIGGER_PLAN).exists()
    return (folder / TRIGGER_RESULT).exists() or any(
        (each / "addons" / each.name).is_dir() for each in folder.glob("*")
    )
