"""A copy of the project, for a backend that cannot show the real one read-only."""

import os
import shutil
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from heeded.agents.environment import Environment
from heeded.catalog.copying import PACKAGES, make_repository
from heeded.evidence.errors import HeededError

MOST_FILES = 20_000
MOST_BYTES = 256 * 2**20


class ProjectCopy:
    """Every path keeps its place below `top`, so that an agent which searches upward finds the same files."""

    def __init__(self, top: Path, environment: Environment) -> None:
        root = environment.repository_folders()[-1]
        self.root = environment.project if environment.home.is_relative_to(root) else root
        self._top, self._home = top, environment.home
        self._files = self._bytes = 0

    def at(self, path: str | Path) -> Path:
        return self._top / Path(path).relative_to("/")

    def seen(self, path: str) -> str:
        return str(self.at(path)) if os.path.lexists(self.at(path)) else path

    def copy(self, above: Iterable[Path]) -> bool:
        """`above` are add-ons outside the project. False if the project was too large, and part of it is linked."""
        try:
            if self.root != self._home:
                self._tree(self.root)
            for path in above:
                if not path.is_relative_to(self._home) and not os.path.lexists(self.at(path)):
                    self._tree(path)
        except OSError as error:
            raise HeededError(f"Cannot copy {error.filename}: {error.strerror}. Check it, then try again.") from None
        return not self._is_full()

    def _is_full(self) -> bool:
        return self._files > MOST_FILES or self._bytes > MOST_BYTES

    def _tree(self, first: Path) -> None:
        """Level by level, since add-ons and what hooks write lie near the top."""
        self.at(first).parent.mkdir(parents=True, exist_ok=True)
        waiting = deque([first])
        while waiting:
            source = waiting.popleft()
            copy, is_folder = self.at(source), os.path.isdir(source)
            self._files += 1
            if source.name == ".git":
                make_repository(copy)
            elif os.path.lexists(copy) and (not is_folder or os.path.islink(source)):
                continue
            elif os.path.islink(source):
                real = Path(os.path.realpath(source))
                copy.symlink_to(self.at(real) if real.is_relative_to(self.root) else real)
            elif not os.access(source, os.R_OK) or (self._top.is_relative_to(source) and source != first):
                continue
            elif (source.name in PACKAGES or self._is_full()) and not os.path.lexists(copy):
                copy.symlink_to(source)
            elif is_folder:
                copy.mkdir(exist_ok=True)
                waiting += sorted(source.iterdir())
            elif os.path.isfile(source):
                self._bytes += source.stat().st_size
                copy.symlink_to(source) if self._is_full() else shutil.copy(source, copy)
