"""The skills in any folder, at any depth, whether or not an agent looks there."""

import os
from collections.abc import Iterator
from pathlib import Path

from heeded.evidence.errors import HeededError
from heeded.evidence.events import SKILL_FILE

MAX_FOLDERS = 500_000

_NOT_SEARCHED = frozenset({".git", ".hg", ".venv", ".tox", "node_modules", "site-packages", "__pycache__"})


def skills_below(top: Path) -> Iterator[Path]:
    """A link is followed last, and only where it leads out of what was searched, so each skill appears once."""
    real_top = Path(os.path.realpath(top))
    folders, links = [str(top)], list[str]()
    visited: set[str] = set()
    while folders or links:
        folder = folders.pop() if folders else links.pop()
        real = os.path.realpath(folder)
        if real in visited or (visited and real_top.is_relative_to(real)):
            continue
        visited.add(real)
        if len(visited) > MAX_FOLDERS:
            raise HeededError(f"{top} holds over {MAX_FOLDERS:,} folders. Name a folder that is nearer to the skills.")
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name, reverse=True)
        except OSError:
            continue
        for entry in entries:
            if entry.name.lower() == SKILL_FILE.lower() and os.path.isfile(entry.path):
                yield Path(entry.path)
            elif entry.name not in _NOT_SEARCHED and os.path.isdir(entry.path):
                (links if entry.is_symlink() else folders).append(entry.path)
