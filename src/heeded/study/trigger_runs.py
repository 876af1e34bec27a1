"""Folders that `heeded triggers` wrote. Their trials end at the first use, so they give rates and no verdict."""

from pathlib import Path

from heeded.evidence.errors import HeededError
from heeded.study.folder import SPEC, TRIGGER_PLAN, TRIGGER_RESULT
from heeded.study.ledger.entries import Entry, Ledger
from heeded.study.plan.spec import StudySpec

TRIGGER_STEP = "For its rates, or to resume it, run the same heeded triggers command again."


def is_trigger_run(spec: StudySpec) -> bool:
    return spec.sources == (TRIGGER_PLAN,)


def holds_measurement(folder: Path) -> bool:
    """The folder that `--out` named, or that of one of its agents."""
    if (folder / SPEC).exists():
        return (folder / TRIGGER_PLAN).exists()
    return (folder / TRIGGER_RESULT).exists() or any(
        (each / "addons" / each.name).is_dir() for each in folder.glob("*")
    )


def refuse_trigger_run(root: Path, spec: StudySpec) -> None:
    if is_trigger_run(spec):
        raise HeededError(f"{root} measures how often an add-on is chosen, and gives no verdict. {TRIGGER_STEP}")


def played_in(ledger: Ledger) -> list[Entry]:
    """Trials and the pilot's. A trigger run's pilot holds its controls, which enter no rate."""
    return ledger.of("trial") if (ledger.root / TRIGGER_PLAN).is_file() else ledger.of("pilot", "trial")
