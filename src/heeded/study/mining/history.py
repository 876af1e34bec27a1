"""Reading a repository, in ways that cannot write to it."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from heeded.evidence.errors import HeededError
from heeded.study.mining.records import Candidate
from heeded.study.workspace.trees import git, names_in

SUBMODULE = "160000"

_READ_ONLY = {
    "GIT_ALLOW_PROTOCOL": "none",  # A partial clone would fetch what it lacks.
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_LITERAL_PATHSPECS": "1",
}


def read_git(repository: Path, *arguments: str) -> bytes:
    return git(repository, *arguments, names=(), **_READ_ONLY)


def top_of(folder: Path) -> Path:
    """The top of the work tree that holds `folder`, or a bare repository itself."""
    if not folder.is_dir():
        raise HeededError(f"There is no folder {folder}. Clone the repository, and give its path.")
    try:
        is_work_tree = _says(folder, "--is-inside-work-tree")
    except HeededError as error:
        if "not a git repository" not in str(error):
            raise
        raise HeededError(f"{folder} is no git repository. Name a clone, which has the history.") from None
    top = read_git(folder, "rev-parse", "--show-toplevel" if is_work_tree else "--absolute-git-dir")
    return Path(os.fsdecode(top.removesuffix(b"\n")))


def name_of(top: Path) -> str:
    return top.name.removesuffix(".git") or top.parent.name


def git_folder(top: Path) -> Path:
    return (top / os.fsdecode(read_git(top, "rev-parse", "--git-common-dir").removesuffix(b"\n"))).resolve()


def is_shallow(top: Path) -> bool:
    return _says(top, "--is-shallow-repository")


def is_partial(top: Path) -> bool:
    return bool(read_git(top, "config", "--get-regexp", r"^(remote\..*\.promisor|extensions\.partialclone)$"))


def tree_of(top: Path, commit: str, paths: Sequence[str] = ()) -> Iterator[tuple[str, str, str]]:
    """The mode, object and path of each file at or below `paths`, or of all."""
    for entry in names_in(read_git(top, "ls-tree", "-rz", commit, "--", *paths)):
        about, _, path = entry.partition("\t")
        mode, _, blob = about.split()
        yield mode, blob, path


def diff_of(top: Path, candidate: Candidate, paths: Sequence[str], *options: str) -> bytes:
    return read_git(top, "diff-tree", "-p", "-M", *options, f"{candidate.commit}^", candidate.commit, "--", *paths)


def added_lines(patch: bytes) -> list[str]:
    return re.findall(r"^\+(?!\+\+ )(.*)", patch.decode(errors="replace"), re.MULTILINE)


def _says(folder: Path, question: str) -> bool:
    return read_git(folder, "rev-parse", question).strip() == b"true"
