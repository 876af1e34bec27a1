"""Copies of what a plan names outside its folder. People go on editing those, and a sealed study must stand."""

import os
import shutil
from pathlib import Path

from heeded.study.folder import FROZEN
from heeded.study.plan import digests
from heeded.study.plan.spec import StudySpec
from heeded.study.plan.study import Study, Task, schedule
from heeded.study.plan.tasks import load_tasks

_KEY_LENGTH = 8


def freeze(study: Study) -> None:
    """The registered digests vouch for the copies, so these need no record of their own."""
    root = study.root.resolve()
    for path in set(digests.shared_paths(root, study.spec).values()):
        if not (root / path).resolve().is_relative_to(root):
            _copy(root / path, _place(root, path))
    for task in study.tasks:
        if tree := digests.movable_tree(task):
            (file := _tree_file(root, task)).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(tree, "ascii")


def sealed_digests(root: Path, spec: StudySpec) -> dict[str, str]:
    """As `plan_digests`, with each frozen copy in place of its original."""
    study = Study(root=root, spec=spec, tasks=load_tasks(root / spec.tasks))
    shared = {
        key: digests.path_digest(copy if (copy := _place(root, path)).exists() else root / path)
        for key, path in digests.shared_paths(root, spec).items()
    }
    tasks = {f"task:{task.name}": digests.task_digest(task, _frozen_tree(root, task)) for task in study.tasks}
    return shared | tasks | {"schedule": digests.record_digest(schedule(study))}


def read_in_place(root: Path, path: str) -> bool:
    """Whether `sealed_digests` reads the original, for want of a copy."""
    return not _place(root, path).exists()


def asks_git(root: Path, spec: StudySpec) -> bool:
    """Whether `sealed_digests` has to look up a branch or a tag, for want of its frozen tree."""
    tasks = load_tasks(root / spec.tasks)
    return any(digests.is_movable(task) and not _tree_file(root, task).is_file() for task in tasks)


def _place(root: Path, path: str) -> Path:
    """Two versions of an add-on share a name, so the path as written tells them apart."""
    return root / FROZEN / f"{digests.bytes_digest(os.fsencode(path))[:_KEY_LENGTH]}-{Path(path).name}"


def _tree_file(root: Path, task: Task) -> Path:
    return root / FROZEN / "trees" / task.name


def _frozen_tree(root: Path, task: Task) -> str | None:
    return file.read_text("ascii", "replace").strip() if (file := _tree_file(root, task)).is_file() else None


def _copy(source: Path, target: Path) -> None:
    """Exactly what the digest covers."""
    if source.is_dir():
        shutil.rmtree(target, ignore_errors=True)
        pairs = [(source / name, target / name) for name, _ in digests.digests_below(source, follow=lambda _: True)]
    else:
        pairs = [(source, target)]
    for original, copy in pairs:
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.unlink(missing_ok=True)
        shutil.copy(original, copy, follow_symlinks=original.is_file())
    if source.is_dir() and digests.path_digest(target) != digests.path_digest(source):
        shutil.rmtree(target, ignore_errors=True)  # A link that loops or dangles can read differently from here.
