"""A known study as a visitor may see it. Until it has ended, that is its progress and no result."""

from collections import Counter
from datetime import datetime
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from heeded.evidence.errors import HeededError
from heeded.stats.records import Verdict
from heeded.store.study_folders import KnownFolder
from heeded.study.ledger.dataset import read_dataset, read_records, read_registration, study_root
from heeded.study.ledger.entries import Ledger, read_ledger
from heeded.study.ledger.status import Status, money_spent, status
from heeded.study.pages.board import Board, Step, board_of, steps_of
from heeded.study.pages.cache import WhileUnchanged
from heeded.study.records import Phase
from heeded.study.report.building import Material, material_of, report_of
from heeded.study.report.records import StudyReport


class TaskProgress(Struct, frozen=True):
    """Over all arms."""

    task: str
    done: int
    planned: int


class Progress(Struct, frozen=True):
    status: Status
    tasks: list[TaskProgress]
    ledger: list[Step]

    @property
    def cost(self) -> str:
        return money_spent(self.status)


class Visit(Struct, frozen=True, kw_only=True):
    """Has either `progress` or `board`."""

    id: str
    folder: str
    progress: Progress | None = None
    board: Board | None = None


class Listed(Struct, frozen=True, kw_only=True):
    id: str
    folder: str
    question: str = ""
    phase: Phase | None = None
    registered: datetime | None = None
    done: int | None = None
    planned: int | None = None
    scripted: bool = False
    verdicts: dict[str, Verdict] = {}
    """By treatment arm. Empty until the study has ended, and for a void one."""
    void: bool = False
    sentence: str | None = None
    problem: str | None = None
    """Why the folder cannot be read."""


_boards = WhileUnchanged[Board | None]()


def has_ended(ledger: Ledger) -> bool:
    """No trial can follow, so a look can bend nothing."""
    return ledger.phase in ("sealed", "reported", "invalidated")


def visit(known: KnownFolder) -> Visit:
    try:
        root = study_root(known.path)
        board = _board(root)
        return Visit(id=known.id, folder=str(root), board=board, progress=None if board else progress_of(root))
    except OSError as error:
        raise HeededError(f"Cannot read {error.filename or known.path}: {error.strerror}. Restore it.") from None


def shareable(material: Material, report: StudyReport) -> Visit:
    """For a file that is handed on. A check's message may quote a prompt or a verifier's output."""
    board = board_of(material, report)
    checked = [replace(item, message="", next=None) for item in board.checked]
    return Visit(id=report.study or "", folder="", board=replace(board, checked=checked))


def listed(known: KnownFolder) -> Listed:
    row = partial(Listed, id=known.id, folder=str(known.path))
    try:
        found = visit(known)
    except HeededError as error:
        return row(problem=str(error))
    if found.board:
        report, arms = found.board.report, found.board.report.evidence.values()
        return row(
            question=report.question,
            phase=report.phase,
            registered=next((step.time for step in found.board.ledger if step.event == "registered"), None),
            done=sum(arm.counted for arm in arms),
            planned=sum(arm.planned for arm in arms),
            scripted=report.scripted,
            verdicts={each.arm: each.verdict for each in report.comparisons},
            void=report.verdict == "void",
            sentence=report.sentence,
        )
    assert found.progress
    now = found.progress.status
    return row(
        question=now.question,
        phase=now.phase,
        registered=now.registered,
        done=now.done,
        planned=now.planned,
        scripted=now.scripted,
        void=bool(now.faults),
        sentence=" ".join(now.faults) or None,
    )


def progress_of(root: Path) -> Progress:
    dataset, ledger = read_records(root, with_plan=False)
    planned = Counter(slot.task for slot in (dataset.registration.schedule if dataset.registration else ()))
    done = Counter(trial.slot.task for trial in dataset.counted.values())
    tasks = [TaskProgress(task, done[task], count) for task, count in sorted(planned.items())]
    return Progress(status(root), tasks, steps_of(ledger))


def _board(root: Path) -> Board | None:
    ledger = read_ledger(root)
    if not has_ended(ledger) or (registration := read_registration(ledger)[0]) is None:
        return None
    return _boards.get(root, registration.spec, partial(_fresh_board, root))


def _fresh_board(root: Path) -> Board | None:
    dataset = read_dataset(root)
    if not (dataset.attempts or dataset.faults):
        return None
    material = material_of(dataset)
    return board_of(material, report_of(material))
