"""Installs one add-on where an agent looks for it, in a workspace and a home that were made for a run, and recognises
the files that cannot be installed.
"""

import os
import re
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from heeded.addons.kinds import KINDS
from heeded.addons.kinds.mcp import SERVER_TABLES
from heeded.addons.kinds.plugin import find_plugin_manifest, is_plugin
from heeded.addons.skill_file import parse_front_matter, read_addon_text
from heeded.addons.staging import serialize_settings
from heeded.agents.agent import Agent
from heeded.agents.layout import InstallPaths, get_layout
from heeded.agents.settings_files import load_required_settings
from heeded.model.events import SKILL_FILE
from heeded.model.vocabulary import AddonKind
from heeded.rules import get_rules_path
from heeded.util.bounded_reads import check_folder
from heeded.util.errors import HeededError

SETTINGS_SUFFIXES = (".json", ".jsonc", ".toml")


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

    `source` is a skill's folder, a plugin, an instruction file, or a JSON or TOML file with `mcpServers` or `hooks`. An
    instruction file keeps its name, even one that the agent ignores. Hooks must be in the agent's own format.
    """
    layout = get_layout(agent)
    if layout is None:
        raise HeededError(f"heeded does not know where {agent.title} keeps add-ons. Put it among the task's files.")
    if not source.exists():
        raise HeededError(f"{source} does not exist. Name a skill's folder, a plugin or a file.")
    target = InstallTarget(agent, layout.places, workspace, home, seen_home or home)
    written = [path for kind in _detect_source_kinds(source) for path in KINDS[kind].install(source, target)]
    if not written:
        raise HeededError(
            f'{source} defines no MCP server and no hook. Put them under "mcpServers" or "hooks". '
            "In a study, other settings go under [arms.NAME.settings]."
        )
    return written


def _detect_source_kinds(source: Path) -> tuple[AddonKind, ...]:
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
    is_settings = source.is_file() and source.suffix in SETTINGS_SUFFIXES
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


_INSTRUCTION_NAME = re.compile(r"(?:AGENTS|CLAUDE|GEMINI|CONTEXT)(?:\.local|\.override)?\.md|copilot-instructions\.md")
_PROSE_SUFFIXES = (".md", ".markdown", ".txt")
_AGENT_FOLDERS = (".claude", ".codex", ".gemini", ".github", ".copilot", ".opencode", "opencode", ".qoder", ".cursor")
_SCRIPT_FOLDERS = ("hooks", "tool", "tools")
"""A module in one of these folders is not a plugin."""
_SUBAGENT, _COMMAND, _RULE, _STYLE = "a subagent's definition", "a slash command", "a rule file", "an output style"
_SCRIPT, _SKILL, _OTHER = "a script", "one file of a skill", "not a Markdown or text file"
_BY_FOLDER = {
    **dict.fromkeys(("agents", "agent"), _SUBAGENT),
    **dict.fromkeys(("commands", "command", "prompts"), _COMMAND),
    **dict.fromkeys(("rules", "instructions"), _RULE),
    "output-styles": _STYLE,
}
_BY_ENDING = {".agent.md": _SUBAGENT, ".prompt.md": _COMMAND, ".instructions.md": _RULE, ".mdc": _RULE}
_BY_FIELD = {
    **dict.fromkeys(("paths", "globs", "applyTo", "alwaysApply"), _RULE),
    **dict.fromkeys(("tools", "mode"), _SUBAGENT),
    **dict.fromkeys(("argument-hint", "allowed-tools"), _COMMAND),
}
_AS_INSTRUCTIONS = "To study its text as instructions for every request, copy that text into a CLAUDE.md or AGENTS.md."
_NEXT_STEPS = {
    _COMMAND: "To study it, make it a skill: a folder with its text as SKILL.md.",
    _SCRIPT: "For a hook, name the JSON file that defines it under `hooks`. For a command-line tool, use `tools`.",
    _SKILL: "Name the skill's folder.",
    _OTHER: "Name a skill's folder, a plugin, instructions saved as .md, or a JSON or TOML file of servers or hooks.",
}


def is_instruction_name(name: str) -> bool:
    return bool(_INSTRUCTION_NAME.fullmatch(name))


def is_loaded_automatically(path: Path) -> bool:
    """Return whether some agent reads a file at this path in a project without an import."""
    return is_instruction_name(path.name) or _detect_kind_by_folder(path) == _RULE


def explain_uninstallable(source: Path) -> tuple[str, str] | None:
    """Return what a file is and the next step, if installing it would turn it into an add-on of another kind."""
    kind = _detect_uninstallable_kind(Path(os.path.abspath(source))) if source.is_file() else None
    if kind is None:
        return None
    return f"{source.name} is {kind}, which heeded cannot place for a study.", _NEXT_STEPS.get(kind, _AS_INSTRUCTIONS)


def _detect_uninstallable_kind(file: Path) -> str | None:
    if is_instruction_name(file.name):
        return None
    if file.name.upper() == SKILL_FILE.upper():
        return _SKILL
    by_ending = next((kind for ending, kind in _BY_ENDING.items() if file.name.endswith(ending)), None)
    kind = _detect_kind_by_folder(file) or _detect_kind_by_folder(file.resolve()) or by_ending
    if kind:
        return kind
    if file.suffix in SETTINGS_SUFFIXES or (is_plugin(file) and file.parent.name not in _SCRIPT_FOLDERS):
        return None
    text = read_addon_text(file)
    if text.startswith("#!") or file.suffix in (".sh", ".py", ".js", ".ts"):
        return _SCRIPT
    if file.suffix.lower() not in _PROSE_SUFFIXES or "\0" in text:
        return _OTHER
    fields = parse_front_matter(text).fields
    kind = next((kind for field, kind in _BY_FIELD.items() if field in fields), None)
    if kind:
        return kind
    if "name" in fields and "description" in fields:
        return _SUBAGENT
    return _COMMAND if "$ARGUMENTS" in text else None


def _detect_kind_by_folder(file: Path) -> str | None:
    """Return the kind of file that its folder's name implies.

    The name counts only in an agent's own folder or a plugin, since `docs/rules/` may hold anything.
    """
    for folder in file.parents:
        if folder.name in _BY_FOLDER and (folder.parent.name in _AGENT_FOLDERS or find_plugin_manifest(folder.parent)):
            return _BY_FOLDER[folder.name]
    return None
