"""Finds the git checkout that a folder is in, and the project to which a worktree belongs. Git is not started."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

_MAX_POINTER_BYTES = 8192
_USUAL_PLACE = re.compile(r"(?P<main>.+?)(?:/\.claude/|/\.?|__|[.-])worktrees/[^/]+(?=/|$)")
"""Where agents, editors and worktree managers put worktrees: in or beside the project."""
_AGENT_PLACE = re.compile(r".*/\.(?:codex/worktrees/[^/]+/([^/]+)|cursor/worktrees/([^/]+)/[^/]+)(?=/|$)")
"""Worktrees in an agent's own folder, whose path has only the project's name."""


class Checkout(NamedTuple):
    top: str
    main: str
    """The top of the repository's main checkout. It is `top`, except for a worktree."""
    git_folder: str | None
    """The folder with this checkout's HEAD. None for a worktree that has been deleted."""

    def to_main(self, path: str) -> str:
        """Return the path in the main checkout that corresponds to one in this checkout."""
        return self.main + path[len(self.top) :] if is_below(path, self.top) else path


def is_local_path(path: str) -> bool:
    """Return whether a path from history can be looked up on this machine without reaching the network."""
    return os.path.isabs(path) and not path.startswith("//") and "\0" not in path


def is_below(path: str, folder: str) -> bool:
    return path == folder or path.startswith(f"{folder.rstrip('/')}/")


class CheckoutFinder:
    """Finds checkouts, and remembers them. A deleted worktree may be recognised as belonging to one of `projects`."""

    def __init__(self, projects: Iterable[str | None] = ()) -> None:
        self._projects = projects
        self._found: dict[str, Checkout | None] = {}

    def find(self, folder: str) -> Checkout | None:
        if folder not in self._found:
            is_local = is_local_path(folder)
            deleted = self._recognise_deleted(folder) if is_local and not os.path.isdir(folder) else None
            self._found[folder] = deleted or (_find_existing(folder) if is_local else None)
        return self._found[folder]

    def to_main(self, file: str) -> str:
        """Return the project's own path for a file in one of its worktrees. Any other path is unchanged."""
        checkout = self.find(os.path.dirname(file))
        return checkout.to_main(file) if checkout else file

    def _recognise_deleted(self, folder: str) -> Checkout | None:
        places = [(top, main) for top, main in self._registered.items() if is_below(folder, top)]
        if usual := _USUAL_PLACE.match(folder):
            places.append((usual[0], usual["main"]))
        if named := _AGENT_PLACE.match(folder):
            same = [main for main in self._repositories if os.path.basename(main) == (named[1] or named[2])]
            places += [(named[0], same[0])] if len(same) == 1 else []
        found = (Checkout(top, main, None) for top, main in places if not os.path.isdir(top))
        return next((each for each in found if os.path.isdir(f"{each.main}/.git")), None)

    @cached_property
    def _repositories(self) -> list[str]:
        present = (each for each in set(self._projects) if each and is_local_path(each) and os.path.isdir(each))
        return sorted({checkout.main for checkout in map(self.find, present) if checkout})

    @cached_property
    def _registered(self) -> dict[str, str]:
        return {top: main for main in self._repositories for top in list_worktrees(main)}


def list_worktrees(main: str) -> list[str]:
    """List the top folders of a repository's worktrees, including deleted ones that git has not yet pruned."""
    try:
        folders = [f"{main}/.git/worktrees/{name}" for name in sorted(os.listdir(f"{main}/.git/worktrees"))]
    except OSError:
        return []
    return [os.path.dirname(link) for folder in folders if (link := _follow_pointer(f"{folder}/gitdir"))]


def find_common_folder(git_folder: str) -> str:
    """Return the git folder that all worktrees of a repository share."""
    return _follow_pointer(f"{git_folder}/commondir") or git_folder


def _find_existing(folder: str) -> Checkout | None:
    top = folder.rstrip("/")
    while top and not os.path.exists(f"{top}/.git"):
        top = top.rpartition("/")[0]
    if not top:
        return None
    git_folder = _follow_pointer(f"{top}/.git") or f"{top}/.git"
    common = find_common_folder(git_folder)
    # A submodule, or a worktree of a bare repository, has no main checkout to belong to.
    is_worktree = common != git_folder and os.path.basename(common) == ".git"
    return Checkout(top, os.path.dirname(common) if is_worktree else top, git_folder)


def _follow_pointer(file: str) -> str | None:
    """Read one of git's files that hold a path."""
    if os.path.isfile(file):
        with suppress(OSError), open(file, "rb") as opened:
            path = os.fsdecode(opened.read(_MAX_POINTER_BYTES)).removeprefix("gitdir:").strip()
            path = os.path.normpath(os.path.join(os.path.dirname(file), path)) if path else ""
            return path if is_local_path(path) else None
    return None
