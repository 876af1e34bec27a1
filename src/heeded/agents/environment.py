"""Where to look for an agent's files: the user's home, the project, and the variables that move agents' folders."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec import Struct

SYSTEM_VARIABLE = "HEEDED_SYSTEM_ROOT"


class UserEnvironment(Struct, frozen=True):
    """The user's home, the project folder, and the environment variables that agents read."""

    home: Path
    project: Path
    variables: Mapping[str, str] = {}
    parents: bool = True
    """Whether the folders above the project are searched too."""
    system: Path = Path(os.devnull)
    """The folder below which `etc/` has an organisation's settings. By default there are none."""

    @classmethod
    def current(cls) -> "UserEnvironment":
        return cls(Path.home(), Path.cwd(), dict(os.environ), system=Path(os.environ.get(SYSTEM_VARIABLE) or "/"))

    def folder(self, variable: str, default: str) -> Path:
        """Return the folder that `variable` names or, if it is unset, `default` below the home."""
        named = self.variables.get(variable)
        if not named:
            return self.home / default
        return self.project / (self.home / named[2:] if named.startswith("~/") else named)

    def list_project_and_parents(self) -> list[Path]:
        return [self.project, *(self.project.parents if self.parents else ())]

    def list_repository_folders(self) -> list[Path]:
        """List the project and its parents up to the repository's root. Outside a repository, list only the project."""
        folders = self.list_project_and_parents()
        root = next((index for index, folder in enumerate(folders) if os.path.exists(folder / ".git")), 0)
        return folders[: root + 1]

    def list_searched_folders(self, *, up_to_home: bool = False) -> list[Path]:
        """List the folders searched by an agent that stops at a repository's root, but continues upward outside a
        repository.
        """
        folders = self.list_repository_folders()
        if os.path.exists(folders[-1] / ".git"):
            return folders
        return self.list_folders_up_to_home() if up_to_home else self.list_project_and_parents()

    def list_folders_up_to_home(self) -> list[Path]:
        folders = self.list_project_and_parents()
        return folders[: folders.index(self.home) + 1] if self.home in folders else folders


def exclude_home(environment: UserEnvironment, folders: Iterable[Path]) -> list[Path]:
    """Return `folders` without the home, where an agent's subfolder holds the user's files and not a project's."""
    return [folder for folder in folders if folder != environment.home]
