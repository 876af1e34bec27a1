"""SHA-256 digests of a study's artifacts, always computed from the files."""

import hashlib
import os
import re
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import takewhile
from pathlib import Path

import msgspec

from heeded.evidence.bounded import check_totals, file_digest
from heeded.evidence.prerequisites import git_program
from heeded.study.folder import SPEC
from heeded.study.plan.rule_files import entries_of, files_beside
from heeded.study.plan.spec import StudySpec
from heeded.study.plan.study import Study, Task, schedule

MISSING = "missing"

_LITTER = frozenset({".git", "__pycache__", ".pytest_cache", ".DS_Store"})
_INLINE = ("-c", "-e", "-m")
_FULL_COMMIT = re.compile(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}")
_NAMES = {"spec": SPEC, "script": "the model's script", "schedule": "the schedule", "addon": "add-on"}


def bytes_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def record_digest(record: object) -> str:
    return bytes_digest(msgspec.json.encode(record, order="deterministic"))


def listing_digest(listing: Iterable[tuple[str, str]]) -> str:
    return bytes_digest(b"".join(os.fsencode(f"{digest} {name}\0") for name, digest in sorted(listing)))


def digests_below(top: Path, follow: Callable[[str], bool] = lambda _: False) -> Iterator[tuple[str, str]]:
    """Each file's relative name and digest. A link that is not followed stands for its own text."""
    folders: list[tuple[str, str, tuple[str, ...]]] = [(str(top), "", (os.path.realpath(top),))]
    count = size = 0
    found: list[tuple[str, str, str | None]] = []  # Nothing is read until all is known to be within the limits.
    while folders:
        folder, prefix, above = folders.pop()
        for entry in list(os.scandir(folder)):
            if entry.name in _LITTER:
                continue
            check_totals(top, count := count + 1, size)
            name, is_link = prefix + entry.name, entry.is_symlink()
            real = os.path.realpath(entry.path) if is_link else os.path.join(above[-1], entry.name)
            if is_link and not (follow(name) and real not in above and os.path.exists(real)):
                found.append((name, entry.path, bytes_digest(b"link\0" + os.fsencode(os.readlink(entry.path)))))
            elif entry.is_dir():
                folders.append((entry.path, f"{name}/", (*above, real)))
            elif entry.is_file():
                check_totals(top, count, size := size + entry.stat().st_size)
                found.append((name, entry.path, None))
    yield from ((name, digest or file_digest(path)) for name, path, digest in found)


def plan_digests(study: Study) -> dict[str, str]:
    """Keyed by the paths as `study.toml` spells them, so that the folder can move."""
    tasks = {f"task:{task.name}": task_digest(task) for task in study.tasks}
    return shared_digests(study.root, study.spec) | tasks | {"schedule": record_digest(schedule(study))}


def shared_digests(root: Path, spec: StudySpec) -> dict[str, str]:
    """All of the plan but its tasks and its schedule."""
    return {key: path_digest(root / path) for key, path in shared_paths(root, spec).items()}


def shared_paths(root: Path, spec: StudySpec) -> dict[str, str]:
    paths = {"spec": SPEC} | {f"addon:{path}": path for path in spec.common}
    for arm in spec.arms.values():
        paths |= {f"addon:{path}": path for path in (*arm.add, *arm.tools, arm.placebo) if path}
    paths |= {f"rules:{path}": path for path in files_beside(root, entries_of(spec))}
    paths |= {f"source:{path}": path for path in spec.sources}
    if spec.model and spec.model.script:
        paths["script"] = spec.model.script
    if spec.grader and spec.grader.script:
        paths[f"source:{spec.grader.script}"] = spec.grader.script
    # The pin covers the interpreter of `python agent.py`, and not the script.
    words = takewhile(lambda word: word not in _INLINE, spec.agent.command[1:])
    if script := next((word for word in words if os.path.isfile(root / word)), None):
        paths[f"program:{script}"] = script
    return paths


def task_digest(task: Task, tree: str | None = None) -> str:
    """Its name is no part of it, so a renamed task is still known. `tree` stands in for `movable_tree`."""
    if not task.folder.is_dir():
        return MISSING
    listing = list(digests_below(task.folder, follow=lambda name: not name.startswith("workspace/")))
    if tree := tree or movable_tree(task):
        listing.append(("", tree))
    return listing_digest(listing)


def movable_tree(task: Task) -> str | None:
    """The tree that the task starts from now, unless a full hash fixes it."""
    if task.spec.repository and is_movable(task):
        return _tree_named(task.folder / task.spec.repository, task.spec.commit)
    return None


def is_movable(task: Task) -> bool:
    return bool(task.spec.repository) and not _FULL_COMMIT.fullmatch(task.spec.commit or "")


def differences(registered: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """One phrase for each artifact that differs, such as `task parse was removed`."""
    found = {}
    for key in {**registered, **now}:
        if (digest := now.get(key, MISSING)) != registered.get(key, MISSING):
            found[key] = "was removed" if digest == MISSING else "was changed" if key in registered else "was added"
    if len(found) > 1:
        found.pop("schedule", None)  # It follows from the rest.
    return [f"{_named(key)} {what}" for key, what in found.items()]


def _named(key: str) -> str:
    kind, _, name = key.partition(":")
    return f"{_NAMES.get(kind, kind)} {name}".strip()


def path_digest(path: Path) -> str:
    if path.is_dir():
        return listing_digest(digests_below(path, follow=lambda _: True))
    return file_digest(path) if path.is_file() else MISSING


def _tree_named(repository: Path, commit: str | None) -> str:
    """A branch or a tag can move while `task.toml` stays the same."""
    tree = f"{commit or 'HEAD'}^{{tree}}"
    argv = [git_program("A study"), "-C", str(repository), "rev-parse", "--verify", "--end-of-options", tree]
    done = subprocess.run(argv, env={"PATH": os.environ.get("PATH", os.defpath)}, capture_output=True, check=False)
    return done.stdout.decode().strip() if done.returncode == 0 else MISSING
