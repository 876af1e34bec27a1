"""The walk over a tree of folders.

`walk_folders` is the walk, and `list_tree` and `iter_files` are its common uses. It visits names in sorted order, so
its result does not depend on the file system. It does not recurse, so a tree may be of any depth.
"""

import os
from collections.abc import Collection, Iterator
from operator import attrgetter
from pathlib import Path

_BY_NAME = attrgetter("name")


class WalkedFolder:
    """One folder of a walk. To keep the walk out of a subfolder, remove it from `subfolders`."""

    __slots__ = ("depth", "entries", "path", "prefix", "real_paths", "subfolders")

    def __init__(self, path: str, prefix: str, real_paths: tuple[str, ...]) -> None:
        self.path = path
        self.prefix = prefix
        """The path below the top, with a final slash. It is empty for the top."""
        self.real_paths = real_paths
        """The real path of each folder on the way from the top to this one, including both."""
        self.depth = len(real_paths) - 1
        self.entries: list[os.DirEntry[str]] = []
        self.subfolders: list[os.DirEntry[str]] = []
        """The entries that the walk will enter."""

    def list_files(self) -> list[os.DirEntry[str]]:
        """List the regular files, and the links to such files."""
        return [entry for entry in self.entries if (os.path.isfile(entry) if entry.is_symlink() else entry.is_file())]

    def resolve_entry(self, entry: os.DirEntry[str]) -> str:
        """Return an entry's real path. Only a link is resolved on the disk, since that looks at each of its parts."""
        if entry.is_symlink():
            return os.path.realpath(entry)
        return f"{self.real_paths[-1].rstrip(os.sep)}{os.sep}{entry.name}"

    def is_loop(self, entry: os.DirEntry[str]) -> bool:
        """Return whether an entry is a link back to a folder on the way here."""
        return entry.is_symlink() and self.resolve_entry(entry) in self.real_paths


def walk_folders(
    top: Path | str,
    *,
    skip: Collection[str] = (),
    follow_links: bool = False,
    visited: set[object] | None = None,
    strict: bool = False,
) -> Iterator[WalkedFolder]:
    """Yield `top` and the folders below it, depth first, each before its subfolders.

    - `skip` names files and folders that are left out at every depth.
    - `follow_links` enters links to folders, except loops. `top` itself may always be a link.
    - With `visited`, each folder is yielded once, and links are followed last, so that a folder keeps its own path.
      Several walks may share the set.
    - A folder that cannot be listed is left out. With `strict`, the `OSError` is raised.
    """
    waiting, links = [WalkedFolder(os.fspath(top), "", (os.path.realpath(top),))], list[WalkedFolder]()
    while waiting or links:
        folder = (waiting or links).pop()
        try:
            if visited is not None and not _mark_visited(folder, visited):
                continue
            _read_entries(folder, skip, follow_links)
        except OSError:
            if strict:
                raise
            continue
        yield folder
        for entry in reversed(folder.subfolders):
            real_paths = (*folder.real_paths, folder.resolve_entry(entry))
            queue = links if visited is not None and entry.is_symlink() else waiting
            queue.append(WalkedFolder(entry.path, f"{folder.prefix}{entry.name}/", real_paths))


def list_tree(top: Path, suffix: str = "") -> list[Path]:
    """List everything below `top` whose name ends in `suffix`, sorted. Links are listed, but not followed."""
    entries = (entry for folder in walk_folders(top) for entry in folder.entries)
    return sorted(Path(entry) for entry in entries if entry.name.endswith(suffix))


def iter_files(top: Path | str, *, skip: Collection[str] = (), follow_links: bool = False) -> Iterator[Path]:
    """Yield the regular files below `top` and the links to such files, each folder's before its subfolders'."""
    for folder in walk_folders(top, skip=skip, follow_links=follow_links):
        yield from map(Path, folder.list_files())


def _mark_visited(folder: WalkedFolder, visited: set[object]) -> bool:
    """Add a folder to the set, and return whether it is new there.

    A folder is known by its real path, which costs nothing. A top is also known by its inode, since a bind mount or
    another letter case gives it a second real path.
    """
    marks: list[object] = [folder.real_paths[-1]]
    if not folder.depth:
        status = os.stat(folder.path)
        marks.append((status.st_dev, status.st_ino))
    is_new = visited.isdisjoint(marks)
    visited.update(marks)
    return is_new


def _read_entries(folder: WalkedFolder, skip: Collection[str], follow_links: bool) -> None:
    with os.scandir(folder.path) as listing:
        folder.entries = sorted(
            (entry for entry in listing if entry.name not in skip) if skip else listing, key=_BY_NAME
        )
    folder.subfolders = [
        entry
        for entry in folder.entries
        if (
            follow_links and os.path.isdir(entry) and not folder.is_loop(entry)
            if entry.is_symlink()
            else entry.is_dir()
        )
    ]
