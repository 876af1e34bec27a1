"""Finding out what a path holds, and importing it."""

from functools import partial
from pathlib import Path

from heeded.evidence.bounded import read_text
from heeded.evidence.errors import HeededError
from heeded.exchange.eval_cases import EvalSet, case_folders, read_json_cases, read_plugin_evals
from heeded.exchange.eval_cases.plugin_evals import CASE_FILES
from heeded.exchange.eval_cases.records import MOST_BYTES
from heeded.study.plan.tasks import MOST_TASKS
from heeded.study.task_exchange.cases import write_case
from heeded.study.task_exchange.from_harbor import write_harbor_task
from heeded.study.task_exchange.records import Format, Transfer
from heeded.study.task_exchange.writing import Pending, write_all

_WANTED = "Give an evals.json, a skill's or a plugin's folder with evals/, or a folder of Harbor tasks."


def import_tasks(path: Path, out: Path, *, scaffolds: bool = False) -> Transfer:
    try:
        if not path.exists():
            raise HeededError(f"There is no {path}. {_WANTED}")
        path = path.resolve()
        path = path.parent if path.name in ("task.toml", *CASE_FILES) else path
        if harbor := _harbor_tasks(path):
            pending = [Pending(each.name, str(each), partial(write_harbor_task, each)) for each in harbor]
            return write_all("harbor", pending, out)
        kind, given, root = _cases(path)
    except OSError as error:
        raise HeededError(f"Cannot read {error.filename or path}: {error.strerror}. {_WANTED}") from None
    if not given.cases:
        raise HeededError(f"{path} holds no case and no task. {_WANTED}")
    pending = []
    for case in given.cases:
        label = case.id if kind == "plugin-evals" else "-".join(filter(None, (given.skill_name, case.id, case.name)))
        pending.append(Pending(label or "", case.place, partial(write_case, given, case, root, scaffolds)))
    return write_all(kind, pending, out)


def _harbor_tasks(path: Path) -> list[Path]:
    """A downloaded dataset keeps each task one folder further down."""
    for pattern in ("task.toml", "*/task.toml", "*/*/task.toml"):
        found = sorted(file.parent for file in path.glob(pattern) if not file.parent.name.startswith("."))
        if len(found) > MOST_TASKS:
            raise HeededError(f"{path} holds over {MOST_TASKS:,} tasks, which is the limit. Keep a sample of them.")
        if found:
            return found
    return []


def _cases(path: Path) -> tuple[Format, EvalSet, Path]:
    folder = path.parent if path.is_file() else path / "evals" if (path / "evals").is_dir() else path
    file = path if path.is_file() else folder / "evals.json"
    evals = next((at for at in (folder, *folder.parents[:3]) if at.name == "evals"), None)
    if not file.is_file():
        return "plugin-evals", read_plugin_evals(folder), evals.parent if evals else folder
    if path.is_dir() and (others := case_folders(folder)):
        raise HeededError(f"{folder} holds two kinds of evals. Give {file}, or a case's folder such as {others[0]}.")
    root = folder.parent if folder.name == "evals" else folder
    return "skill-creator", read_json_cases(read_text(file, MOST_BYTES), file), root
