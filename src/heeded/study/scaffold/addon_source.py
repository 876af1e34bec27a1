"""Identify the add-on that `study init` is given: what it is, where its copy goes, and what must come with it."""

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from heeded.addons.installation import (
    copy_following_links,
    copy_listed_plugin,
    explain_uninstallable,
    find_file_addon,
    install_addon,
)
from heeded.addons.listed_plugins import ListedPlugin, find_listed_plugin
from heeded.addons.source_kinds import STUDY_FOLDERS, SourceKind, detect_source_kind, get_path_below_kind_folder
from heeded.agents import get_agent
from heeded.agents.launch import get_launcher
from heeded.study.scaffold.user_inputs import has_path
from heeded.study.spec.schema import COMMAND_AGENT, StudyTask
from heeded.study.spec.validation import list_startable_agents
from heeded.study.workspace.arms import list_needed_scripts
from heeded.util.errors import HeededError
from heeded.util.walking import iter_files

_MAX_ADDON_BYTES = 256 * 2**20


class AddonSource(NamedTuple):
    """The user's add-on, where it lies now."""

    path: Path
    kind: SourceKind | None = None
    listed: ListedPlugin | None = None
    """Its entry, if a marketplace lists it."""

    @property
    def is_instructions(self) -> bool:
        """Whether it is prose for every request, whose copy gets the name that the agent reads."""
        is_code = self.path.suffix in (".json", ".jsonc", ".toml", ".js", ".ts")
        return self.path.is_file() and not (self.kind or is_code)

    @property
    def copy_name(self) -> str:
        """The path of its copy below `addons/`. The folder keeps a file's kind, which its text may not show."""
        if self.kind in STUDY_FOLDERS:
            return f"{STUDY_FOLDERS[self.kind]}/{get_path_below_kind_folder(self.path).as_posix()}"
        return self.listed.name if self.listed else self.path.name

    def copy_to(self, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        if self.listed:
            copy_listed_plugin(self.listed, target)
        elif self.path.is_dir():
            copy_following_links(self.path, target, (".git",))
        else:
            shutil.copy(self.path, target)


def resolve_addon_source(addon: Path, folder: Path) -> AddonSource:
    """Resolve what the user typed, and refuse an add-on that no study in `folder` could hold."""
    listed = find_listed_plugin(addon)
    if not (listed or addon.is_file() or addon.is_dir()):
        raise HeededError(f"{addon} does not exist. Give the path of a skill's folder, a plugin or a file.")
    named = addon.parent if addon.name.upper() == "SKILL.MD" else addon
    source = listed.folder if listed else Path(os.path.abspath(named))
    if folder.resolve().is_relative_to(source.resolve()):
        raise HeededError(f"{folder} lies inside the add-on, which would then hold the answers. Name another folder.")
    if source.is_file() and not source.stat().st_size:
        raise HeededError(f"{addon} is empty, so the arms would not differ. Write it first.")
    size = 0
    for path in iter_files(source, skip=(".git",)) if source.is_dir() else [source]:
        size += path.stat().st_size
        if size > _MAX_ADDON_BYTES:
            raise HeededError(f"{addon} is over {_MAX_ADDON_BYTES >> 20} MiB. Name the add-on's own folder or file.")
    return AddonSource(source, detect_source_kind(source), listed)


def choose_installed_agent(source: AddonSource | None, variables: Mapping[str, str]) -> str:
    """Choose an installed agent, preferring the one that the add-on's path suggests, or else the minimal agent."""
    launches = {name: get_launcher(get_agent(name)) for name in list_startable_agents() if name != COMMAND_AGENT}
    path = variables.get("PATH", os.defpath)
    found = [
        name
        for name, launch in launches.items()
        if all(shutil.which(program, path=path) for program in (launch.executable, *launch.needs))
    ]
    if source and source.kind:
        found = [name for name in found if find_file_addon(get_agent(name), source.path)] or found
    file = source.path if source else Path()
    for name in found:
        launch = launches[name]
        own_folders = {f".{launch.executable}", launch.skills_folder.partition("/")[0]}
        if file.name == launch.instruction_file or file.parent.match(launch.skills_folder):
            return name
        if file.is_file() and own_folders.intersection(file.parts[-4:]):
            return name
    return found[0] if found else COMMAND_AGENT


def check_installable(agent: str, source: AddonSource) -> None:
    """Refuse now an add-on that a trial could not install."""
    refusal = explain_uninstallable(source.path, None if agent == COMMAND_AGENT else get_agent(agent))
    if refusal:
        raise HeededError(" ".join(refusal))
    if agent != COMMAND_AGENT:
        with tempfile.TemporaryDirectory() as scratch:
            path = copy_listed_plugin(source.listed, Path(scratch, "plugin")) if source.listed else source.path
            install_addon(get_agent(agent), path, Path(scratch, "workspace"), Path(scratch, "home"))
    elif not (source.is_instructions or (source.path / "SKILL.md").is_file()):
        raise HeededError(
            f"{source.path} is no instruction file and has no SKILL.md, and the minimal agent reads nothing else. "
            "For a plugin, a server or a hook, name a real agent with --agent."
        )


def locate_in_workspace(agent: str, source: AddonSource, name: str) -> str:
    """Return where a task that has the add-on would keep it. `name` is that of its copy."""
    if agent == COMMAND_AGENT:
        return name
    installed = find_file_addon(get_agent(agent), source.path)
    if installed:
        return installed.path
    return f"{get_launcher(get_agent(agent)).skills_folder}/{name}" if source.path.is_dir() else name


def find_addon_scripts(agent: str, source: AddonSource, home: Path, tasks: Sequence[StudyTask]) -> dict[str, Path]:
    """Find the scripts that the add-on's hooks and servers run, by the path of their copies in the study.

    A script that the tasks have as part of their own code is left to them, or the arms would differ by that too.
    """
    folder = source.path.parent
    project = next((each.parent for each in (folder, folder.parent) if each.name.startswith(".")), folder)
    found = {}
    for script in list_needed_scripts(None if agent == COMMAND_AGENT else get_agent(agent), source.path):
        file = home / script[2:] if script.startswith("~/") else project / script
        is_of_tasks = not script.startswith((".", "~/")) and any(has_path(task, script) for task in tasks)
        if file.is_file() and not is_of_tasks and not script.startswith(".."):
            found[f"addons/files/{script.removeprefix('~/')}"] = file
    return found
