"""The folders that are mounted into the sandbox for a task's tests, including a Python virtual environment.

A study also shows its mounts to the agent, so none of them may contain a task's answer.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from heeded.addons.recognition import strip_invisible
from heeded.sandbox.backend import SYSTEM_PATH, WORKSPACE
from heeded.sandbox.backends import BACKENDS
from heeded.study.mining.commits import (
    SUBMODULE_MODE,
    find_git_folder,
    iter_tree,
    list_added_lines,
    read_commit_diff,
    read_git,
)
from heeded.study.mining.records import CandidateCommit, MiningRecipe
from heeded.util.errors import HeededError
from heeded.util.walking import walk_folders

_MIN_LINE_CHARS = 20
"""Counted without white space. Shorter lines can match by chance."""
_MAX_FILE_BYTES = 2**20

MountedFileIndex = Mapping[str, Sequence[str]]
"""For each file name, the mounted folders that contain a file with that name."""


def make_paths_absolute(recipe: MiningRecipe) -> MiningRecipe:
    """Make the recipe's mounts and programs absolute.

    They were typed in one folder, and a study reads them from another.
    """
    mounts = tuple(os.path.abspath(os.path.expanduser(name)) for name in recipe.mounts)
    programs = tuple(os.path.abspath(name) if os.sep in name else name for name in recipe.programs)
    return replace(recipe, mounts=mounts, programs=programs)


def validate_mount(top: Path, mount: Path) -> None:
    """Raise if a mount does not exist, or would expose the repository, its git folder or its tracked files."""
    if not mount.exists():
        raise HeededError(f"The mount {mount} does not exist. Correct its path.")
    real = mount.resolve()
    if real == top or real.is_relative_to(find_git_folder(top)) or _has_tracked_files(top, real):
        raise HeededError(f"The mount {mount} holds the answers. Name only what the tests need, such as its .venv.")


def _has_tracked_files(top: Path, path: Path) -> bool:
    """Return whether git tracks files at `path`.

    Dot files such as `.gitkeep` and submodules hold no answer, so they do not count.
    """
    if not path.is_relative_to(top) or not read_git(top, "rev-parse", "--verify", "--quiet", "HEAD"):
        return False
    entries = iter_tree(top, "HEAD", [str(path.relative_to(top))])
    return any(mode != SUBMODULE_MODE and not PurePosixPath(name).name.startswith(".") for mode, _, name in entries)


def index_mounted_files(mounts: Iterable[str], hidden: Sequence[Path]) -> MountedFileIndex:
    found, unseen = defaultdict(list), set(map(str, hidden))
    for mount in mounts:
        for folder in walk_folders(os.path.realpath(mount)):
            folder.subfolders = [entry for entry in folder.subfolders if entry.path not in unseen]
            for entry in folder.list_files():
                found[entry.name].append(folder.path)
    return dict(found)


def find_copy_with_change(top: Path, candidate: CandidateCommit, mounted: MountedFileIndex) -> Path | None:
    """Find a mounted file that has a changed file's name and most of its new lines, as in an installed release of the
    project.
    """
    for path in map(PurePosixPath, candidate.code):
        # An installer drops the leading folders, such as `src`, and keeps the package's own.
        copies = [Path(folder, path.name) for folder in mounted.get(path.name, ())]
        copies = [copy for copy in copies if len(path.parts) < 3 or copy.parent.name == path.parent.name]
        if copies and (new := _find_new_lines(top, candidate, str(path))):
            for copy in copies:
                if os.access(copy, os.R_OK) and copy.is_file() and copy.stat().st_size <= _MAX_FILE_BYTES:
                    lines = set(map(strip_invisible, copy.read_text(encoding="utf-8", errors="replace").split("\n")))
                    if len(new & lines) > max(1, len(new) / 2):
                        return copy
    return None


def _find_new_lines(top: Path, candidate: CandidateCommit, path: str) -> set[str]:
    blobs = (blob for mode, blob, _ in iter_tree(top, f"{candidate.commit}^", [path]) if mode != SUBMODULE_MODE)
    before = b"\n".join(read_git(top, "cat-file", "blob", blob) for blob in blobs).decode(errors="replace")
    added = set(map(strip_invisible, list_added_lines(read_commit_diff(top, candidate, [path], "-U0"))))
    return {line for line in added.difference(map(strip_invisible, before.split("\n"))) if len(line) >= _MIN_LINE_CHARS}


_SYSTEM_FOLDERS = (Path("/usr"), Path("/bin"), Path("/etc"))


def add_venv(recipe: MiningRecipe, folder: Path) -> MiningRecipe:
    """Return the recipe with the mounts and variables that run its tests in a Python virtual environment.

    The recipe's own variables take precedence. The workspace's code is imported before any installed copy of the
    project.
    """
    venv = Path(os.path.abspath(folder.expanduser()))
    python = venv / "bin/python"
    if not ((venv / "pyvenv.cfg").is_file() and python.is_file()):
        raise HeededError(f"{folder} has no pyvenv.cfg and working bin/python. Name a virtual environment's folder.")
    top = WORKSPACE if BACKENDS[recipe.backend].isolated else Path()
    variables = {"PATH": f"{venv}/bin:{SYSTEM_PATH}", "PYTHONPATH": f"{top / 'src'}:{top}"}
    mounts = [venv]
    for needed in map(_find_installation, _iter_interpreter_targets(python)):
        if not any(needed.is_relative_to(shown) for shown in (*mounts, *_SYSTEM_FOLDERS)):
            mounts.append(needed)
    every = dict.fromkeys([*recipe.mounts, *map(str, mounts)])
    return replace(recipe, mounts=tuple(every), variables=variables | recipe.variables)


def _iter_interpreter_targets(path: Path) -> Iterator[Path]:
    if not path.is_symlink():  # A copy of the interpreter finds its library by `home`.
        lines = (path.parents[1] / "pyvenv.cfg").read_text(encoding="utf-8", errors="replace").splitlines()
        homes = (value.strip() for key, _, value in (line.partition("=") for line in lines) if key.strip() == "home")
        yield from (program for home in homes if (program := Path(home, "python3")).is_file())
    while path.is_symlink():
        path = Path(os.path.normpath(path.parent / path.readlink()))
        yield path


def _find_installation(python: Path) -> Path:
    """Return the installation folder of an interpreter, or only the file itself if it is not inside one.

    A link may be in a folder such as ~/.local/bin, whose surroundings the agent must not see.
    """
    prefix = python.parent.parent
    return prefix if any(prefix.glob("lib*/py*/os.py")) else python
