"""Installs one add-on where an agent looks for it, in a workspace and a home that were made for a run, and recognises
the files that cannot be installed.
"""

import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from heeded.addons.inventory import inventory
from heeded.addons.kinds import KINDS
from heeded.addons.kinds.mcp import SERVER_TABLES
from heeded.addons.kinds.plugin import is_plugin
from heeded.addons.listed_plugins import ListedPlugin, list_marketplace_plugins
from heeded.addons.source_kinds import (
    SETTINGS_SUFFIXES,
    SOURCE_NOUNS,
    STUDY_FOLDERS,
    SourceKind,
    detect_source_kind,
    get_path_below_kind_folder,
)
from heeded.addons.staging import serialize_settings
from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import InstallPaths, get_layout
from heeded.agents.settings_files import load_required_settings
from heeded.model.addon import Addon
from heeded.model.events import SKILL_FILE
from heeded.model.vocabulary import AddonKind
from heeded.rules import get_rules_path
from heeded.util.bounded_reads import check_folder
from heeded.util.errors import HeededError


class InstallTarget(NamedTuple):
    """The workspace and the home into which a kind installs. Paths are written as in `InstallPaths`."""

    agent: Agent
    places: InstallPaths
    workspace: Path
    home: Path
    seen_home: Path
    """The home's path as the agent will see it."""

    def copy(self, source: Path, path: str) -> Path:
        return copy_addon(source, self._locate(path))

    def merge(self, path: str, values: dict[str, Any]) -> Path:
        """Merge values into a settings file, and return that file's path."""
        return _merge_into_file(self._locate(path), values)

    def _locate(self, path: str) -> Path:
        return _locate_inside(self.home if path.startswith("~/") else self.workspace, path)


def _locate_inside(root: Path, path: str) -> Path:
    """Return the path below `root`, or raise if a link would make a write land outside it."""
    file = root / path.removeprefix("~/")
    if not file.resolve().is_relative_to(root.resolve()):
        raise HeededError(f"{path} is a link that leads out of {root}. Put a copy in its place.")
    return file


def install_addon(agent: Agent, source: Path, workspace: Path, home: Path, seen_home: Path | None = None) -> list[Path]:
    """Install an add-on, and return the paths that were written. `seen_home` is the home's path as the agent will see
    it.

    `source` is a skill's folder, a plugin, a marketplace, an instruction or rule file, a slash command, a subagent's
    definition, or a JSON or TOML file with `mcpServers` or `hooks`. An instruction file keeps its name, even one that
    the agent ignores. Everything but a server must be in the agent's own format.
    """
    layout = get_layout(agent)
    if layout is None:
        raise HeededError(f"heeded does not know where {agent.title} keeps add-ons. Put it among the task's files.")
    if not source.exists():
        raise HeededError(f"{source} does not exist. Name a skill's folder, a plugin or a file.")
    target = InstallTarget(agent, layout.places, workspace, home, seen_home or home)
    written = _install_by_kind(source, target)
    if not written:
        raise HeededError(
            f'{source} defines no MCP server and no hook. Put them under "mcpServers" or "hooks". '
            "In a study, other settings go under [arms.NAME.settings]."
        )
    return written


def _install_by_kind(source: Path, target: InstallTarget) -> list[Path]:
    kind, below = detect_source_kind(source), get_path_below_kind_folder(source)
    if kind == "subagent":
        return KINDS["subagent"].install(source, target)
    if kind == "command":
        folder = target.places.commands and (target.places.commands / below.parent).as_posix()
        return KINDS["skill"].install(source, target._replace(places=replace(target.places, commands=folder)))
    if kind == "rule":
        # Each format has one folder, whichever agent reads it.
        folder = ".github/instructions" if source.name.endswith(".instructions.md") else ".claude/rules"
        return [target.copy(source, f"{folder}/{below.as_posix()}")]
    if is_marketplace(source):
        with tempfile.TemporaryDirectory() as scratch:
            copies = (copy_listed_plugin(each, Path(scratch, each.name)) for each in list_marketplace_plugins(source))
            return [path for copy in copies for path in KINDS["plugin"].install(copy, target)]
    return [path for each in _list_addon_kinds(source) for path in KINDS[each].install(source, target)]


def is_marketplace(source: Path) -> bool:
    """Return whether a folder holds a marketplace with plugins inside it, and is no plugin itself."""
    return not is_plugin(source) and bool(list_marketplace_plugins(source))


def copy_listed_plugin(plugin: ListedPlugin, target: Path) -> Path:
    """Copy a marketplace's plugin as one that stands alone, with its entry in its manifest."""
    copy_following_links(plugin.folder, target, (".git",))
    for path in (target / path for path in plugin.list_foreign_paths()):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    name, values = plugin.build_manifest()
    if values != load_required_settings(target / name):
        (target / name).parent.mkdir(exist_ok=True)
        (target / name).write_text(json.dumps(values, indent=2) + "\n", encoding="utf-8")
    return target


def _list_addon_kinds(source: Path) -> tuple[AddonKind, ...]:
    if is_plugin(source):
        return ("plugin",)
    if source.is_dir():
        return ("skill",)
    return ("mcp", "hook") if source.suffix in SETTINGS_SUFFIXES else ("instructions",)


def install_settings(agent: Agent, values: dict[str, Any], home: Path) -> Path:
    """Merge values into the agent's settings file in `home`, and return that file's path."""
    layout = get_layout(agent)
    if layout is None or layout.places.settings is None:
        raise HeededError(f"heeded does not know where {agent.title} keeps its settings. Use variables instead.")
    return _merge_into_file(_locate_inside(home, layout.places.settings), values)


def copy_addon(source: Path, target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.is_dir() and not target.is_symlink():
        shutil.rmtree(target)
    target.unlink(missing_ok=True)
    if source.is_dir():
        # The rules file is left out, since a model must not see how it is judged.
        copy_following_links(source, target, (".git", get_rules_path(SKILL_FILE)))
    else:
        shutil.copy(source, target)
    return target


def copy_following_links(source: Path, target: Path, left_out: tuple[str, ...]) -> None:
    """Copy a folder, replacing each link with its target."""

    # `ignore_dangling_symlinks` would resolve a relative link from the working directory, and drop a valid one.
    def ignore(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if name in left_out or not os.path.exists(os.path.join(folder, name))]

    check_folder(source, left_out)
    shutil.copytree(source, target, ignore=ignore)


def list_ignored_settings(source: Path) -> list[str]:
    """List the keys of a settings file that installing it leaves out."""
    is_settings = source.is_file() and source.suffix in SETTINGS_SUFFIXES and not detect_source_kind(source)
    placed = (*SERVER_TABLES, "hooks", "version", "description", "$schema")
    return [key for key in load_required_settings(source) if key not in placed] if is_settings else []


def _merge_into_file(path: Path, values: dict[str, Any]) -> Path:
    text = serialize_settings(_merge_settings(load_required_settings(path), values), path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def _merge_settings(old: Any, new: Any, depth: int = 0) -> Any:
    """Merge two sets of settings.

    An event's hooks are added to those that it has, and a server replaces one with the same name.
    """
    if isinstance(old, dict) and isinstance(new, dict) and depth < 2:
        return old | {key: _merge_settings(old.get(key), value, depth + 1) for key, value in new.items()}
    return old + new if isinstance(old, list) and isinstance(new, list) else new


_AS_INSTRUCTIONS = "To study its text as instructions for every request, copy that text into a CLAUDE.md or AGENTS.md."
_NEXT_STEPS: dict[SourceKind, str] = {
    "subagent": "Name the agent that it was written for, or write it in this agent's format.",
    "command": "To study it, make it a skill: a folder with its text as SKILL.md.",
    "script": "For a hook, name the JSON file that defines it under `hooks`. For a command-line tool, use `tools`.",
    "skill_file": "Name the skill's folder.",
    "other": "Name a skill's folder, a plugin, instructions saved as .md, or a JSON or TOML file of servers or hooks.",
}


def list_addons_once_installed(agent: Agent, source: Path) -> list[Addon]:
    """Install a source in an empty workspace and home, and list what the agent finds there.

    Each path is relative to the workspace or to the home.
    """
    with tempfile.TemporaryDirectory() as scratch:
        workspace, home = Path(scratch, "w"), Path(scratch, "h")
        install_addon(agent, source, workspace, home)
        found = find_installed_addons(agent, workspace, home)
        return [
            replace(addon, path=os.path.join("", *Path(addon.path).relative_to(scratch).parts[1:])) for addon in found
        ]


def find_installed_addons(agent: Agent | None, workspace: Path, home: Path) -> list[Addon]:
    kinds = [kind for kind, handler in KINDS.items() if handler.is_studied]
    found = inventory(UserEnvironment(home, workspace, parents=False), [agent] if agent else None, kinds=kinds)
    return [addon for addon in found if any(Path(addon.path).is_relative_to(top) for top in (workspace, home))]


def find_file_addon(agent: Agent, source: Path) -> Addon | None:
    """Return a subagent's definition, a slash command or a rule file as the agent would see it, if it reads that."""
    if detect_source_kind(source) not in STUDY_FOLDERS:
        return None
    try:
        found = [addon for addon in list_addons_once_installed(agent, source) if not addon.imported_by]
    except HeededError:
        return None
    is_misplaced = any(rule.code == "misplaced" for addon in found for rule in addon.readers[agent.name].faults)
    return found[0] if found and not is_misplaced else None


def explain_uninstallable(source: Path, agent: Agent | None) -> tuple[str, str] | None:
    """Return what a file is and the next step, if it cannot be installed for the agent as that kind of add-on."""
    kind = detect_source_kind(source)
    if kind is None or (agent and find_file_addon(agent, source)):
        return None
    obstacle = "heeded cannot place for a study"
    if kind in STUDY_FOLDERS:
        obstacle = f"{agent.title} does not offer its model in this form" if agent else "only a real agent reads"
    step = _NEXT_STEPS.get(kind, _AS_INSTRUCTIONS) if agent or kind not in STUDY_FOLDERS else "Name one with --agent."
    return f"{source.name} is {SOURCE_NOUNS[kind]}, which {obstacle}.", step
