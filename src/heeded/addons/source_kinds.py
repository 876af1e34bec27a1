"""Tells what a single file is meant to be, such as a subagent's definition, from its folder, name and front matter."""

import os
import re
from pathlib import Path
from typing import Literal

from heeded.addons.kinds.plugin import find_plugin_manifest, is_plugin
from heeded.addons.skill_file import parse_front_matter, read_addon_text
from heeded.model.events import SKILL_FILE

SETTINGS_SUFFIXES = (".json", ".jsonc", ".toml")

SourceKind = Literal["subagent", "command", "rule", "style", "script", "skill_file", "other"]

STUDY_FOLDERS: dict[SourceKind | None, str] = {"subagent": "agents", "command": "commands", "rule": "rules"}
"""The kinds that can be installed, each with the folder below a study's `addons/` that marks a copy as that kind."""

SOURCE_NOUNS: dict[SourceKind, str] = {
    "subagent": "a subagent's definition",
    "command": "a slash command",
    "rule": "a rule file",
    "style": "an output style",
    "script": "a script",
    "skill_file": "one file of a skill",
    "other": "not a Markdown or text file",
}

_INSTRUCTION_NAME = re.compile(r"(?:AGENTS|CLAUDE|GEMINI|CONTEXT)(?:\.local|\.override)?\.md|copilot-instructions\.md")
_PROSE_SUFFIXES = (".md", ".markdown", ".txt")
_AGENT_FOLDERS = (".claude", ".codex", ".gemini", ".github", ".copilot", ".opencode", "opencode", ".qoder", ".cursor")
_SCRIPT_FOLDERS = ("hooks", "tool", "tools")
"""A module in one of these folders is not a plugin."""
_BY_FOLDER: dict[str, SourceKind] = {
    "agents": "subagent",
    "agent": "subagent",
    "commands": "command",
    "command": "command",
    "prompts": "command",
    "rules": "rule",
    "instructions": "rule",
    "output-styles": "style",
}
_BY_ENDING: dict[str, SourceKind] = {
    ".agent.md": "subagent",
    ".prompt.md": "command",
    ".instructions.md": "rule",
    ".mdc": "rule",
}
_BY_FIELDS: dict[SourceKind, tuple[str, ...]] = {
    "rule": ("paths", "globs", "applyTo", "alwaysApply"),
    "subagent": ("tools", "mode"),
    "command": ("argument-hint", "allowed-tools"),
}


def is_loaded_automatically(path: Path) -> bool:
    """Return whether some agent reads a file at this path in a project without an import."""
    folder = _find_kind_folder(path)
    return bool(_INSTRUCTION_NAME.fullmatch(path.name) or (folder and _BY_FOLDER[folder.name] == "rule"))


def detect_source_kind(source: Path) -> SourceKind | None:
    """Return what a file is. It is None for a folder, plain instructions, a settings file and a plugin's module."""
    file = Path(os.path.abspath(source))
    if not file.is_file() or _INSTRUCTION_NAME.fullmatch(file.name):
        return None
    if file.name.upper() == SKILL_FILE.upper():
        return "skill_file"
    folder = _find_kind_folder(file) or _find_kind_folder(file.resolve())
    by_ending = next((kind for ending, kind in _BY_ENDING.items() if file.name.endswith(ending)), None)
    if by_ending or (folder and file.suffix in (".md", ".toml")):
        return _BY_FOLDER[folder.name] if folder else by_ending
    if file.suffix in SETTINGS_SUFFIXES or (is_plugin(file) and file.parent.name not in _SCRIPT_FOLDERS):
        return None
    return _detect_kind_by_text(file)


def _detect_kind_by_text(file: Path) -> SourceKind | None:
    text = read_addon_text(file)
    if text.startswith("#!") or file.suffix in (".sh", ".py", ".js", ".ts"):
        return "script"
    if file.suffix.lower() not in _PROSE_SUFFIXES or "\0" in text:
        return "other"
    fields = parse_front_matter(text).fields
    kind = next((kind for kind, names in _BY_FIELDS.items() if any(name in fields for name in names)), None)
    if kind:
        return kind
    if "name" in fields and "description" in fields:
        return "subagent"
    return "command" if "$ARGUMENTS" in text else None


def get_path_below_kind_folder(source: Path) -> Path:
    """Return a file's path below its `commands` or `rules` folder. A command's subfolders are part of its name."""
    file = Path(os.path.abspath(source))
    return file.relative_to(_find_kind_folder(file) or file.parent)


def _find_kind_folder(file: Path) -> Path | None:
    """Find the folder above a file whose name implies its kind.

    It counts only in an agent's own folder, a plugin or a study's `addons`, since `docs/rules/` may hold anything.
    """
    for folder in (folder for folder in file.parents if folder.name in _BY_FOLDER):
        is_in_study = folder.parent.name == "addons" and folder.name in STUDY_FOLDERS.values()
        if is_in_study or folder.parent.name in _AGENT_FOLDERS or find_plugin_manifest(folder.parent):
            return folder
    return None
