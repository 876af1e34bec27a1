"""The record of one add-on on disk, how each agent sees it, and the cache of the files that discovery reads."""

import os
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from heeded.addons.skill_file import FrontMatter, parse_front_matter
from heeded.addons.skills import iter_skill_files, read_addon_text
from heeded.agents.agent import SkillRoot
from heeded.agents.layout import AddonScope, DeliveryRule
from heeded.util.text import to_storable_text


class AddonReader(Struct, frozen=True, kw_only=True):
    """How one agent sees an add-on that is in a place where it looks."""

    name: str
    """What this agent calls it."""
    path: str
    """Where this agent finds it, which may be a link."""
    precedence: int
    """Its rank among this agent's add-ons of the same kind.

    The lowest wins a name clash, and the lowest instruction file loads first.
    """
    on_demand: bool = False
    """It loads only when the agent works on certain files, so it is not in the first request."""
    rule: DeliveryRule | None = None
    """Why this agent is expected to skip or truncate it. The catalog's size budget is not considered here."""
    shadowed_by: str | None = None
    """The path of the copy that wins the name clash."""


class Addon(Struct, kw_only=True):
    """One add-on on disk."""

    kind: Literal["skill", "instructions", "mcp", "hook", "plugin"]
    name: str
    """For a hook, `EVENT` or `EVENT:MATCHER`. For a settings file that cannot be read, the file's name."""
    path: str
    """A skill's SKILL.md, a plugin's folder, or the settings file that defines a server or hook."""
    scope: AddonScope
    plugin: str | None = None
    description: str = ""
    text: str | None = None
    """The whole file, for a skill or an instruction file."""
    command: str | None = None
    """The command line or address of a server or hook, with secrets redacted."""
    transport: str | None = None
    """`stdio`, `http` or `sse` for a server, and the type of a hook."""
    event: str | None = None
    matcher: str | None = None
    imported_by: str | None = None
    fault: str | None = None
    """Why the file, or a skill's front matter, could not be read."""
    readers: dict[str, AddonReader] = {}
    """The agents that look for it, by name."""


class DiscoveredAddon(Struct, kw_only=True):
    """An add-on as one agent finds it in one place."""

    addon: Addon
    identity: tuple[object, ...]
    """Equal for all discoveries of the same add-on."""
    fields: Mapping[str, Any] = {}
    on_demand: bool = False
    rule: DeliveryRule | None = None


class AddonFile(Struct, frozen=True):
    real_path: str
    text: str | None
    header: FrontMatter
    fault: str | None = None


class AddonFileCache(dict[Path, AddonFile]):
    """Reads each file and walks each folder only once, since agents share folders."""

    def __init__(self, only_skills: Container[str] | None = None) -> None:
        self._only_skills = only_skills
        self._walked: dict[tuple[Path, bool], list[Path]] = {}

    def list_skill_files(self, root: SkillRoot) -> list[Path]:
        key = (root.path, root.recursive)
        if key not in self._walked:
            only = self._only_skills
            self._walked[key] = [
                file for file in iter_skill_files(root) if only is None or to_storable_text(file) in only
            ]
        return self._walked[key]

    def __missing__(self, path: Path) -> AddonFile:
        real = os.path.realpath(path)
        try:
            text = read_addon_text(path)
            self[path] = AddonFile(real, text, parse_front_matter(text))
        except OSError as error:
            self[path] = AddonFile(real, None, FrontMatter({}, "", False), error.strerror or "it cannot be read")
        return self[path]
