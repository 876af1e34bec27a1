"""Where to look: the user's home, the project, and the variables that move agents' folders."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec import Struct


class Environment(Struct, frozen=True):
    home: Path
    project: Path
    variables: Mapping[str, str] = {}
    parents: bool = True
    """Whether the folders above the project count."""

    @classmethod
    def current(cls) -> "Environment":
        return cls(Path.home(), Path.cwd(), dict(os.environ))

    def folder(self, variable: str, default: str) -> Path:
        """The folder that `variable` names, in place of the one at `default` in the home."""
        named = self.variables.get(variable)
        if not named:
            return self.home / default
        return self.project / (self.home / named[2:] if named.startswith("~/") else named)

    def project_and_parents(self) -> list[Path]:
        return [self.project, *(self.project.parents if self.parents else ())]

    def repository_folders(self) -> list[Path]:
        """The project and its parents up to the repository's root; outside a repository, the project alone."""
        folders = self.project_and_parents()
        root = next((index for index, folder in enumerate(folders) if os.path.exists(folder / ".git")), 0)
        return folders[: root + 1]

    def searched_folders(self, *, up_to_home: bool = False) -> list[Path]:
        """For an agent that stops at a repository's root, and outside a repository goes on upward."""
        folders = self.repository_folders()
        if os.path.exists(folders[-1] / ".git"):
            return folders
        return self.folders_up_to_home() if up_to_home else self.project_and_parents()

    def folders_up_to_home(self) -> list[Path]:
        folders = self.project_and_parents()
        return folders[: folders.index(self.home) + 1] if self.home in folders else folders


def project_folders(environment: Environment, folders: Iterable[Path]) -> list[Path]:
    """Those in which an agent's own subfolder is the project's, and not the user's."""
    return [folder for folder in folders if folder != environment.home]
