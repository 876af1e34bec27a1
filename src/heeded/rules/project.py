"""What the judge may ask about a session's project. `ingest/` answers from git history or the disk."""

from collections.abc import Sequence
from typing import Protocol


class ProjectFiles(Protocol):
    """A project's files as they were when a session began. Paths are relative to its top folder."""

    @property
    def roots(self) -> Sequence[str]:
        """The top folder of the session's checkout, then those of the repository's other worktrees."""

    def read_text(self, path: str) -> str | None:
        """Return a file's text, or None if it did not exist or is unknown."""

    def exists(self, path: str) -> bool | None:
        """Return whether a file or folder existed, or None if that is unknown."""

    def read_git_hook(self, name: str) -> str | None:
        """Return the text of a git hook that is installed now, which git history does not show."""
