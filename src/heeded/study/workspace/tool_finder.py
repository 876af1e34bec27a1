"""Finds the tools from the user's `PATH` that a study's launches get."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import msgspec
from msgspec import Struct

from heeded.sandbox.backend import SandboxMount
from heeded.sandbox.executables import ShimResolver
from heeded.sandbox.installations import ToolBoundaries
from heeded.sandbox.user_tools import ToolFolders, TreatmentTools, UserToolset, find_user_tools
from heeded.store.database import find_data_folder
from heeded.study.spec.schema import Study
from heeded.study.workspace.trees import list_repository_folders
from heeded.util.walking import iter_files

_AGENT_HOMES = ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "COPILOT_HOME", "OPENCODE_CONFIG_DIR")
_MAX_ADDON_FILES = 5000


class _NpmPackageName(Struct):
    name: str


class ToolFinder:
    """Searches the user's `PATH`, and leaves out the tools that would expose a private folder or a treatment.

    It searches once for each set of tools that the study was checked with.
    """

    def __init__(
        self,
        study: Study,
        variables: Mapping[str, str],
        hidden: Sequence[Path],
        mounts: Sequence[SandboxMount],
        isolated: bool,
    ) -> None:
        agent_homes = (Path(variables[name]) for name in _AGENT_HOMES if variables.get(name))
        repositories = {folder.resolve() for task in study.tasks for folder in list_repository_folders(task)[:1]}
        self._boundaries = ToolBoundaries(
            home=Path(variables.get("HOME") or "/nonexistent").resolve(),
            private=frozenset(path.resolve() for path in (*hidden, find_data_folder(variables), *agent_homes)),
            declared=tuple(mount.source.resolve() for mount in mounts),
            project_names=frozenset(name for top in {study.root, *repositories} for name in _list_project_names(top)),
        )
        self._variables, self._treatments, self._isolated = variables, _list_treatments(study), isolated
        # A repository's own files may choose the versions of its tools.
        self._managers = ShimResolver(variables, next(iter(repositories)) if len(repositories) == 1 else None)
        self._found: dict[bytes, UserToolset] = {}

    def find(self, checked: ToolFolders | None = None) -> UserToolset:
        key = msgspec.json.encode(checked)
        if key not in self._found:
            self._found[key] = find_user_tools(
                self._variables,
                self._boundaries,
                self._treatments,
                self._managers,
                isolated=self._isolated,
                checked=checked,
            )
        return self._found[key]


def _list_project_names(top: Path) -> Iterator[str]:
    """Yield the names under which a project's packages, modules and scripts would be installed."""
    for entry in (entry for pattern in ("*", "src/*", "lib/*", "bin/*", "scripts/*") for entry in top.glob(pattern)):
        is_script = os.path.isfile(entry) and os.access(entry, os.X_OK)
        if is_script or entry.suffix == ".py" or os.path.isfile(entry / "__init__.py"):
            yield entry.name
    with suppress(OSError, ValueError, msgspec.DecodeError):
        yield from filter(None, [msgspec.json.decode((top / "package.json").read_bytes(), type=_NpmPackageName).name])


def _list_treatments(study: Study) -> TreatmentTools:
    arms = study.spec.arms.values()
    tools = [study.root / entry for arm in arms for entry in arm.tools]
    addons = {(study.root / entry).resolve() for arm in arms for entry in arm.add}
    inside = (file for addon in addons for file in islice(iter_files(addon), _MAX_ADDON_FILES))
    scripts = (file for file in (*addons, *inside) if os.access(file, os.X_OK))
    searches = [set({**study.spec.agent.variables, **arm.variables}.get("PATH", "").split(":")) for arm in arms]
    uneven = {entry for search in searches for entry in search if not all(entry in other for other in searches)}
    return TreatmentTools(
        names=frozenset(tool.name for tool in tools),
        files=tuple(filter(os.path.isfile, (*tools, *scripts))),
        paths=(*addons, *(Path(entry).resolve() for entry in uneven if os.path.isabs(entry))),
    )
