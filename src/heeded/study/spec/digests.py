"""SHA-256 digests of a study's artifacts. They are always computed from the files, and never cached."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import takewhile
from pathlib import Path

import msgspec

from heeded.study.folder import SPEC
from heeded.study.spec.rule_files import find_rule_files, list_rule_owners
from heeded.study.spec.schema import Study, StudySpec, StudyTask, build_schedule
from heeded.util.bounded_reads import check_folder_totals, hash_file
from heeded.util.git import GitError, run_git
from heeded.util.walking import walk_folders

MISSING = "missing"

_IGNORED_NAMES = frozenset({".git", "__pycache__", ".pytest_cache", ".DS_Store"})
_INLINE_CODE_FLAGS = ("-c", "-e", "-m")
_FULL_COMMIT = re.compile(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}")
_ARTIFACT_LABELS = {"spec": SPEC, "script": "the model's script", "schedule": "the schedule", "addon": "add-on"}


def digest_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest_record(record: object) -> str:
    return digest_bytes(msgspec.json.encode(record, order="deterministic"))


def digest_listing(listing: Iterable[tuple[str, str]]) -> str:
    """Digest pairs of a name and a digest, regardless of their order."""
    return digest_bytes(b"".join(os.fsencode(f"{digest} {name}\0") for name, digest in sorted(listing)))


def iter_file_digests(top: Path, follow: Callable[[str], bool] = lambda _: False) -> Iterator[tuple[str, str]]:
    """Yield the relative name and the digest of each file below `top`.

    `follow` decides by name which links are followed. Any other link is digested by the text of its target.
    """
    count = size = 0
    found: list[tuple[str, str, str | None]] = []  # Nothing is read until all is known to be within the limits.
    for folder in walk_folders(top, skip=_IGNORED_NAMES, follow_links=True, strict=True):
        folder.subfolders = [
            sub for sub in folder.subfolders if not sub.is_symlink() or follow(folder.prefix + sub.name)
        ]
        for entry in folder.entries:
            count += 1
            name = folder.prefix + entry.name
            if entry.is_symlink() and not (
                follow(name) and os.path.exists(folder.resolve_entry(entry)) and not folder.is_loop(entry)
            ):
                found.append((name, entry.path, digest_bytes(b"link\0" + os.fsencode(os.readlink(entry)))))
            elif entry.is_file():
                size += entry.stat().st_size
                found.append((name, entry.path, None))
            check_folder_totals(top, count, size)
    yield from ((name, digest or hash_file(path)) for name, path, digest in found)


def digest_plan(study: Study) -> dict[str, str]:
    """Digest each artifact of the plan.

    The keys use the paths as `study.toml` spells them, so that the folder can be moved.
    """
    tasks = {f"task:{task.name}": digest_task(task) for task in study.tasks}
    return digest_shared_artifacts(study.root, study.spec) | tasks | {"schedule": digest_record(build_schedule(study))}


def digest_shared_artifacts(root: Path, spec: StudySpec) -> dict[str, str]:
    """Digest every artifact of the plan except its tasks and its schedule."""
    return {key: digest_path(root / path) for key, path in list_shared_artifacts(root, spec).items()}


def list_shared_artifacts(root: Path, spec: StudySpec) -> dict[str, str]:
    """Return the path of every artifact of the plan except its tasks and its schedule, by the key of its digest."""
    paths = {"spec": SPEC} | {f"addon:{path}": path for path in spec.common}
    for arm in spec.arms.values():
        paths |= {f"addon:{path}": path for path in (*arm.add, *arm.tools, arm.placebo) if path}
    paths |= {f"rules:{path}": path for path in find_rule_files(root, list_rule_owners(spec))}
    paths |= {f"source:{path}": path for path in spec.sources}
    if spec.model and spec.model.script:
        paths["script"] = spec.model.script
    if spec.grader and spec.grader.script:
        paths[f"source:{spec.grader.script}"] = spec.grader.script
    # For `python agent.py`, the script is an artifact of the plan too.
    words = takewhile(lambda word: word not in _INLINE_CODE_FLAGS, spec.agent.command[1:])
    script = next((word for word in words if os.path.isfile(root / word)), None)
    if script:
        paths[f"program:{script}"] = script
    return paths


def digest_task(task: StudyTask, tree: str | None = None) -> str:
    """Digest a task's files without its name, so that a renamed task is still recognised.

    `tree` replaces the result of `resolve_movable_tree`.
    """
    if not task.folder.is_dir():
        return MISSING
    listing = list(iter_file_digests(task.folder, follow=lambda name: not name.startswith("workspace/")))
    tree = tree or resolve_movable_tree(task)
    if tree:
        listing.append(("", tree))
    return digest_listing(listing)


def resolve_movable_tree(task: StudyTask) -> str | None:
    """Return the git tree that the task's branch or tag points to now.

    None if it has no repository or names a full commit hash.
    """
    if task.spec.repository and has_movable_commit(task):
        return _resolve_git_tree(task.folder / task.spec.repository, task.spec.commit)
    return None


def has_movable_commit(task: StudyTask) -> bool:
    """Return whether the task names its commit by something that can move, such as a branch or a tag."""
    return bool(task.spec.repository) and not _FULL_COMMIT.fullmatch(task.spec.commit or "")


def describe_digest_changes(registered: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Return one phrase for each artifact whose digest differs, such as `task parse was removed`."""
    found = {}
    for key in {**registered, **now}:
        digest = now.get(key, MISSING)
        if digest != registered.get(key, MISSING):
            found[key] = "was removed" if digest == MISSING else "was changed" if key in registered else "was added"
    if len(found) > 1:
        found.pop("schedule", None)  # It follows from the rest.
    return [f"{_describe_artifact(key)} {what}" for key, what in found.items()]


def _describe_artifact(key: str) -> str:
    kind, _, name = key.partition(":")
    return f"{_ARTIFACT_LABELS.get(kind, kind)} {name}".strip()


def digest_path(path: Path) -> str:
    """Digest a file or a whole folder. Returns `MISSING` if the path is neither."""
    if path.is_dir():
        return digest_listing(iter_file_digests(path, follow=lambda _: True))
    return hash_file(path) if path.is_file() else MISSING


def _resolve_git_tree(repository: Path, commit: str | None) -> str:
    """Return the hash of a commit's tree. A branch or a tag can move while `task.toml` stays the same."""
    tree = f"{commit or 'HEAD'}^{{tree}}"
    try:
        return run_git(repository, "rev-parse", "--verify", "--end-of-options", tree).decode().strip()
    except GitError:
        return MISSING
