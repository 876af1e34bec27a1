"""Recognises study folders that `heeded triggers` wrote.

Their trials end at the first use of the add-on, so they give trigger rates and no verdict.
"""

from pathlib import Path

from heeded.study.folder import SPEC, TRIGGER_PLAN, TRIGGER_RESULT
from heeded.study.ledger.entries import LedgerEntry, StudyLedger
from heeded.study.spec.schema import StudySpec
from heeded.util.errors import HeededError

TRIGGER_RUN_HINT = "For its rates, or to resume it, run the same heeded triggers command again."


def is_trigger_run(spec: StudySpec) -> bool:
    return spec.sources == (TRIGGER_PLAN,)


def is_trigger_folder(folder: Path) -> bool:
    """Return whether the folder is the `--out` of `heeded triggers`, or the subfolder for one of its agents."""
    if (folder / SPEC).exists():
        return (folder / TRIGGER_PLAN).exists()
    return (folder / TRIGGER_RESULT).exists() or any(
        (each / "addons" / each.name).is_dir() for each in folder.glob("*")
    )


def refuse_trigger_run(root: Path, spec: StudySpec) -> None:
    """Raise if the study is a trigger run, which cannot give a verdict."""
    if is_trigger_run(spec):
        raise HeededError(f"{root} measures how often an add-on is chosen, and gives no verdict. {TRIGGER_RUN_HINT}")


def list_attempt_entries(ledger: StudyLedger) -> list[LedgerEntry]:
    """Return the ledger entries of all trials, including the pilot's.

    The pilot of a trigger run is left out. It holds the run's controls, which enter no rate.
    """
    return (
        ledger.find_entries("trial")
        if (ledger.root / TRIGGER_PLAN).is_file()
        else ledger.find_entries("pilot", "trial")
    )
