"""What one agent finds in one place, and the files behind it, each read once."""

import os
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from heeded.agents.agent import SkillRoot
from heeded.agents.layout import Rule
from heeded.catalog.addon import Addon
from heeded.catalog.front_matter import FrontMatter, parse_front_matter
from heeded.catalog.skills import read_text, skill_files
from heeded.evidence.text import storable


class Sighting(Struct, kw_only=True):
    addon: Addon
    identity: tuple[object, ...]
    """Equal for sightings of the same add-on."""
    fields: Mapping[str, Any] = {}
    on_demand: bool = False
    rule: Rule | None = None


class Document(Struct, frozen=True):
    real_path: str
    text: str | None
    header: FrontMatter
    fault: str | None = None


class Documents(dict[Path, Document]):
    """Agents share folders, and each file is read and each folder walked once."""

    def __init__(self, only_skills: Container[str] | None = None) -> None:
        self._only_skills = only_skills
        self._walked: dict[tuple[Path, bool], list[Path]] = {}

    def skills_in(self, root: SkillRoot) -> list[Path]:
        if (key := (root.path, root.recursive)) not in self._walked:
            only = self._only_skills
            self._walked[key] = [file for file in skill_files(root) if only is None or storable(file) in only]
        return self._walked[key]

    def __missing__(self, path: Path) -> Document:
        real = os.path.realpath(path)
        try:
            text = read_text(path)
            self[path] = Document(real, text, parse_front_matter(text))
        except OSError as error:
            self[path] = Document(real, None, FrontMatter({}, "", False), error.strerror or "it cannot be read")
        return self[path]
