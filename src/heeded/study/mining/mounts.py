"""A study shows its mounts to the agent, so none may hold a task's answer."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from heeded.evidence.errors import HeededError
from heeded.probe.tracing import squeezed
from heeded.study.mining.history import SUBMODULE, added_lines, diff_of, git_folder, read_git, tree_of
from heeded.study.mining.records import Candidate, Recipe

_LEAST_LINE = 20
"""Characters, less spacing. Shorter lines are alike by chance."""
_MOST_BYTES = 2**20

Mounted = Mapping[str, Sequence[str]]
"""For each file name, the mounted folders that have it."""


def with_absolute_paths(recipe: Recipe) -> Recipe:
    """Its mounts and programs were typed in one folder, and a study reads them from another."""
    mounts = tuple(os.path.abspath(os.path.expanduser(name)) for name in recipe.mounts)
    programs = tuple(os.path.abspath(name) if os.sep in name else name for name in recipe.programs)
    return replace(recipe, mounts=mounts, programs=programs)


def refuse_answers(top: Path, mount: Path) -> None:
    if not mount.exists():
        raise HeededError(f"The mount {mount} does not exist. Correct its path.")
    if (real := mount.resolve()) == top or real.is_relative_to(git_folder(top)) or _is_tracked(top, real):
        raise HeededError(f"The mount {mount} holds the answers. Name only what the tests need, such as its .venv.")


def _is_tracked(top: Path, path: Path) -> bool:
    """A `.gitkeep` holds no answer, and neither does a submodule."""
    if not path.is_relative_to(top) or not read_git(top, "rev-parse", "--verify", "--quiet", "HEAD"):
        return False
    entries = tree_of(top, "HEAD", [str(path.relative_to(top))])
    return any(mode != SUBMODULE and not PurePosixPath(name).name.startswith(".") for mode, _, name in entries)


def mounted_files(mounts: Iterable[str], hidden: Sequence[Path]) -> Mounted:
    found, unseen = defaultdict(list), set(map(str, hidden))
    for mount in mounts:
        for folder, below, names in os.walk(os.path.realpath(mount)):
            below[:] = sorted(name for name in below if os.path.join(folder, name) not in unseen)
            for name in names:
                found[name].append(folder)
    return dict(found)


def copy_with_change(top: Path, candidate: Candidate, mounted: Mounted) -> Path | None:
    """A changed file's namesake that has most of its new lines, as an installed release of the project does."""
    for path in map(PurePosixPath, candidate.code):
        # An installer drops the leading folders, such as `src`, and keeps the package's own.
        copies = [Path(folder, path.name) for folder in mounted.get(path.name, ())]
        copies = [copy for copy in copies if len(path.parts) < 3 or copy.parent.name == path.parent.name]
        if copies and (new := _new_lines(top, candidate, str(path))):
            for copy in copies:
                if os.access(copy, os.R_OK) and copy.is_file() and copy.stat().st_size <= _MOST_BYTES:
                    lines = set(map(squeezed, copy.read_text(encoding="utf-8", errors="replace").split("\n")))
                    if len(new & lines) > max(1, len(new) / 2):
                        return copy
    return None


def _new_lines(top: Path, candidate: Candidate, path: str) -> set[str]:
    blobs = (blob for mode, blob, _ in tree_of(top, f"{candidate.commit}^", [path]) if mode != SUBMODULE)
    before = b"\n".join(read_git(top, "cat-file", "blob", blob) for blob in blobs).decode(errors="replace")
    added = set(map(squeezed, added_lines(diff_of(top, candidate, [path], "-U0"))))
    return {line for line in added.difference(map(squeezed, before.split("\n"))) if len(line) >= _LEAST_LINE}
