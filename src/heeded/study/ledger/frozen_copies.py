"""Keeps copies of the files outside a study's folder that its plan refers to.

People go on editing the originals, and a sealed study must stay valid when they do.
"""

import os
import shutil
from pathlib import Path

from heeded.study.folder import FROZEN
from heeded.study.spec import digests
from heeded.study.spec.loading import load_tasks
from heeded.study.spec.schema import Study, StudySpec, StudyTask, build_schedule

_KEY_LENGTH = 8


def freeze_external_files(study: Study) -> None:
    """Copy the artifacts that lie outside the study's folder, and save the git tree of each task whose commit can move.

    The registered digests cover the copies, so they need no record of their own.
    """
    root = study.root.resolve()
    for path in set(digests.list_shared_artifacts(root, study.spec).values()):
        if not (root / path).resolve().is_relative_to(root):
            _copy_artifact(root / path, _locate_frozen_copy(root, path))
    for task in study.tasks:
        tree = digests.resolve_movable_tree(task)
        if tree:
            file = _locate_tree_file(root, task)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(tree, "ascii")


def digest_sealed_plan(root: Path, spec: StudySpec) -> dict[str, str]:
    """Digest the plan as `digest_plan` does, with each frozen copy in place of its original."""
    study = Study(root=root, spec=spec, tasks=load_tasks(root / spec.tasks))
    shared = {
        key: digests.digest_path(copy if (copy := _locate_frozen_copy(root, path)).exists() else root / path)
        for key, path in digests.list_shared_artifacts(root, spec).items()
    }
    tasks = {f"task:{task.name}": digests.digest_task(task, _read_frozen_tree(root, task)) for task in study.tasks}
    return shared | tasks | {"schedule": digests.digest_record(build_schedule(study))}


def is_read_in_place(root: Path, path: str) -> bool:
    """Return whether `digest_sealed_plan` reads the original file because it has no frozen copy."""
    return not _locate_frozen_copy(root, path).exists()


def needs_git_lookup(root: Path, spec: StudySpec) -> bool:
    """Return whether `digest_sealed_plan` has to look up a branch or a tag because its tree was not frozen."""
    tasks = load_tasks(root / spec.tasks)
    return any(digests.has_movable_commit(task) and not _locate_tree_file(root, task).is_file() for task in tasks)


def _locate_frozen_copy(root: Path, path: str) -> Path:
    """Return the path of an artifact's copy.

    It includes a digest of `path`, because two versions of an add-on share a name.
    """
    return root / FROZEN / f"{digests.digest_bytes(os.fsencode(path))[:_KEY_LENGTH]}-{Path(path).name}"


def _locate_tree_file(root: Path, task: StudyTask) -> Path:
    return root / FROZEN / "trees" / task.name


def _read_frozen_tree(root: Path, task: StudyTask) -> str | None:
    return file.read_text("ascii", "replace").strip() if (file := _locate_tree_file(root, task)).is_file() else None


def _copy_artifact(source: Path, target: Path) -> None:
    """Copy exactly the files that the artifact's digest covers."""
    if source.is_dir():
        shutil.rmtree(target, ignore_errors=True)
        pairs = [(source / name, target / name) for name, _ in digests.iter_file_digests(source, follow=lambda _: True)]
    else:
        pairs = [(source, target)]
    for original, copy in pairs:
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.unlink(missing_ok=True)
        shutil.copy(original, copy, follow_symlinks=original.is_file())
    if source.is_dir() and digests.digest_path(target) != digests.digest_path(source):
        shutil.rmtree(target, ignore_errors=True)  # A link that loops or dangles can read differently from here.
