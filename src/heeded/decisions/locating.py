"""From a path as a person types it to its repository, and to the name that an index knows it by."""

import os
from pathlib import Path
from typing import NamedTuple

from heeded.decisions.history import PLAIN_LOG, Repository
from heeded.decisions.records import Index
from heeded.evidence.errors import HeededError


class Location(NamedTuple):
    top: Path
    name: str
    """Below the top, which is the empty name."""

    def name_in(self, index: Index) -> str:
        """Follows a staged rename back, and a committed one forward. A path that never existed is refused."""
        name = os.fsencode(self.name).decode(errors="replace")
        if not name or index.all_for(name):
            return name
        repository, literal = Repository(self.top), f":(literal){self.name}"
        if repository.run("ls-tree", index.commit, "--", literal):
            return name
        if earlier := repository.staged_renames().get(name):
            return earlier
        if os.path.lexists(self.top / self.name):
            return name
        if not (last := repository.text(*PLAIN_LOG, "--no-follow", "-1", "--format=%H", index.commit, "--", literal)):
            if index.partial:
                return name
            raise HeededError(f"{self.name} is neither in {self.top} nor in its history. Check the path's spelling.")
        change = repository.commits("-1", "--diff-merges=off", repository.rename_option(), last.rstrip("\0"))[0]
        moved = dict(change.renames).get(name)
        return Location(self.top, moved).name_in(index) if moved else name


def locate(path: Path) -> Location:
    """The path need not exist. A link stands for its target, unless that lies outside the link's repository."""
    written = Path(os.path.realpath(path.parent), path.name) if path.is_symlink() else Path(os.path.realpath(path))
    folder = next(each for each in (written, *written.parents) if each.is_dir() and not each.is_symlink())
    target = Path(os.path.realpath(path))
    try:
        top = Repository(folder).top
    except HeededError:
        if target == written:
            raise
        return locate(target)
    return Location(top, "/".join((target if target.is_relative_to(top) else written).relative_to(top).parts))
