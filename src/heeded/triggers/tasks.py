"""A case as a study's task."""

import shutil
from pathlib import Path

from heeded.evidence.bounded import file_digest
from heeded.study.plan.digests import digests_below, listing_digest, record_digest
from heeded.study.plan.spec import TaskSpec
from heeded.study.plan.study import Task
from heeded.study.plan.tasks import INSTRUCTION
from heeded.study.workspace.trees import copy_folder
from heeded.triggers.cases import Case


def task_of(case: Case, folder: Path) -> Task:
    verified = case.verifier is not None
    return Task(name=case.id, folder=folder, instruction=case.prompt, spec=TaskSpec(), has_verifier=verified)


def write_task(case: Case, folder: Path) -> Task:
    """Copies freeze the case. A folder that is there already is kept."""
    if not (folder / INSTRUCTION).exists():
        (workspace := folder / "workspace").mkdir(parents=True, exist_ok=True)
        if case.workspace:
            copy_folder(case.workspace, workspace)
        for name, source in case.files.items():
            _copy(source, workspace / name)
        if case.verifier:
            _copy(case.verifier, folder / ("tests" if case.verifier.is_dir() else "tests/test.sh"))
        (folder / INSTRUCTION).write_text(case.prompt, encoding="utf-8")
    return task_of(case, folder)


def case_digest(case: Case) -> str:
    inputs = {name: content_digest(path) for name, path in case.files.items()}
    parts = [content_digest(path) if path else None for path in (case.workspace, case.verifier)]
    return record_digest((case.id, case.prompt, case.expect, case.split, inputs, parts))


def content_digest(path: Path) -> str:
    return listing_digest(digests_below(path)) if path.is_dir() else file_digest(path)


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        copy_folder(source, target)
    else:
        target.unlink(missing_ok=True)  # The workspace may have a link there.
        shutil.copy(source, target)
