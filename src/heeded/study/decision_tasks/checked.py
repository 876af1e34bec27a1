"""Which of a study's decision tasks qualified, by its last check."""

from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from heeded.study.decision_tasks.scaffolding import repository_of
from heeded.study.ledger.dataset import last_check
from heeded.study.mining.history import git_folder
from heeded.study.plan.digests import shared_digests, task_digest
from heeded.study.plan.study import Study, Task
from heeded.study.records import Check
from heeded.study.workspace.trees import commit_of

_SHOWN = frozenset({"untouched", "record", "record_path", "record_delivery", "revival"})


class Checked(Struct, frozen=True, kw_only=True):
    name: str
    history: Path
    commit: str
    record: str
    reason: str | None = None
    """Why it does not qualify."""
    detail: str = ""

    def is_of(self, top: Path) -> bool:
        return self.history == git_folder(top)


def checked_in(study: Study) -> list[Checked]:
    check = last_check(study.root)
    if check and not shared_digests(study.root, study.spec).items() <= check.digests.items():
        check = None
    return [_checked(task, task.spec.record, check) for task in study.tasks if task.spec.record]


def _checked(task: Task, record: str, check: Check | None) -> Checked:
    found = Checked(name=task.name, history=git_folder(repository_of(task)), commit=commit_of(task), record=record)
    if check is None or check.digests.get(f"task:{task.name}") != task_digest(task):
        return replace(found, reason="not_checked")
    items = [item for item in check.items if item.subject == task.name]
    if fault := next((item for item in items if item.status == "failed"), None):
        return replace(found, reason="check_failed", detail=fault.message)
    if not _SHOWN.issubset(item.code for item in items):
        return replace(found, reason="not_checked", detail="No arm has `decisions`, so delivery was not tried.")
    return found
