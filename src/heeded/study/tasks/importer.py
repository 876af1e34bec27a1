"""Detect which format of tasks a path holds, and import them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from heeded.ingest.exchange.eval_cases import (
    CASE_FILES,
    MAX_CASE_FILE_BYTES,
    EvalCase,
    EvalSet,
    find_case_folders,
    read_json_cases,
    read_plugin_evals,
)
from heeded.study.spec.loading import MAX_TASKS
from heeded.study.tasks.harbor_import import write_harbor_task
from heeded.study.tasks.transfer import PendingTaskFolder, TaskFormat, TaskTransfer, TransferredTask, write_task_folders
from heeded.util.bounded_reads import read_text
from heeded.util.errors import HeededError

_EXPECTED_INPUT_HINT = "Give an evals.json, a skill's or a plugin's folder with evals/, or a folder of Harbor tasks."

CaseWriter = Callable[[EvalSet, EvalCase, Path, Path], TransferredTask]
"""Writes a case as a task with graders, given the folder of its skill or plugin and then the task's folder."""


def import_tasks(path: Path, out: Path, write_case: CaseWriter) -> TaskTransfer:
    """Import the Harbor tasks or eval cases at `path` into `out`."""
    try:
        if not path.exists():
            raise HeededError(f"There is no {path}. {_EXPECTED_INPUT_HINT}")
        path = path.resolve()
        path = path.parent if path.name in ("task.toml", *CASE_FILES) else path
        harbor = _find_harbor_tasks(path)
        if harbor:
            pending = [PendingTaskFolder(each.name, str(each), partial(write_harbor_task, each)) for each in harbor]
            return write_task_folders("harbor", pending, out)
        kind, eval_set, root = _load_eval_cases(path)
    except OSError as error:
        raise HeededError(f"Cannot read {error.filename or path}: {error.strerror}. {_EXPECTED_INPUT_HINT}") from None
    if not eval_set.cases:
        raise HeededError(f"{path} holds no case and no task. {_EXPECTED_INPUT_HINT}")
    pending = []
    for case in eval_set.cases:
        label = case.id if kind == "plugin-evals" else "-".join(filter(None, (eval_set.skill_name, case.id, case.name)))
        pending.append(PendingTaskFolder(label or "", case.place, partial(write_case, eval_set, case, root)))
    return write_task_folders(kind, pending, out)


def _find_harbor_tasks(path: Path) -> list[Path]:
    """Find Harbor's task folders at or below `path`. A downloaded dataset has each task one level deeper."""
    for pattern in ("task.toml", "*/task.toml", "*/*/task.toml"):
        found = sorted(file.parent for file in path.glob(pattern) if not file.parent.name.startswith("."))
        if len(found) > MAX_TASKS:
            raise HeededError(f"{path} holds over {MAX_TASKS:,} tasks, which is the limit. Keep a sample of them.")
        if found:
            return found
    return []


def _load_eval_cases(path: Path) -> tuple[TaskFormat, EvalSet, Path]:
    """Load the eval cases at `path`. Return their format, the cases, and the folder of their skill or plugin."""
    folder = path.parent if path.is_file() else path / "evals" if (path / "evals").is_dir() else path
    file = path if path.is_file() else folder / "evals.json"
    evals = next((at for at in (folder, *folder.parents[:3]) if at.name == "evals"), None)
    if not file.is_file():
        return "plugin-evals", read_plugin_evals(folder), evals.parent if evals else folder
    if path.is_dir() and (others := find_case_folders(folder)):
        raise HeededError(f"{folder} holds two kinds of evals. Give {file}, or a case's folder such as {others[0]}.")
    root = folder.parent if folder.name == "evals" else folder
    return "skill-creator", read_json_cases(read_text(file, MAX_CASE_FILE_BYTES), file), root
