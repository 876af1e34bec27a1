"""Which skill's folder a resolved path lies in."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from heeded.evidence.events import SKILL_FILE

_PLUGIN_SKILLS = (
    r"/plugins/(?:cache/[^/]+/(?P<cached>[^/]+)(?:/[^/]+)?"
    r"|marketplaces/(?:[^/]+/)*?(?P<listed>[^/]+))/skills/"
)
_PLUGIN = re.compile(_PLUGIN_SKILLS)
_ROOT = re.compile(
    r"(?:^|/)(?:\.(?:agents|claude|codex|copilot|cursor|gemini|github|opencode|qoder)/skills/"
    r"|(?:\.opencode|\.config/opencode)/skills?/|\.config/agents/skills/|etc/codex/skills/|skills/skills/"
    r"|\$\{?(?:CODEX_HOME|CLAUDE_CONFIG_DIR)\}?/skills/)"
    rf"|/\.(?:claude|codex|copilot|qoder){_PLUGIN_SKILLS}",
    re.IGNORECASE,
)
_GROUPING_FOLDERS = ("skills", ".system")
_RESOURCE_FOLDERS = frozenset(("assets", "examples", "reference", "references", "scripts", "templates"))
_NOT_A_NAME = re.compile(r"[*?$\[{<`]")


class Disk(NamedTuple):
    """What this machine adds to a transcript. The default adds nothing, as suits a file from elsewhere."""

    roots: tuple[str, ...] = ()
    """Skill roots, for those that a variable has moved."""
    links: Mapping[str, str] = {}
    """Where linked skill folders really are, and the folder by which the agent knows each."""
    real_path: Callable[[str], str | None] = lambda path: None
    """The path with its links followed, or nothing if it does not exist here."""
    tools: tuple[str, ...] = ()
    """The command-line tools that the user declares as add-ons."""
    hooked: tuple[str, ...] = ()
    """The add-ons that were installed together with a hook, which is therefore their own."""
    staged: bool = False
    """In a trial, no instruction file is present but those that the study put there."""


class Place(NamedTuple):
    folder: str
    path: str


def plugin_of(folder: str | None) -> str | None:
    match = _PLUGIN.search(folder or "")
    return (match["cached"] or match["listed"]) if match else None


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + "/")


class SkillFolders:
    """The folders that one actor was told about, and failing those, the roots where agents keep skills."""

    def __init__(self, disk: Disk, project: str | None) -> None:
        self._disk = disk
        self._known: dict[str, str] = {}
        self.offered: set[str] = set()
        """The names in the actor's catalogs."""
        self.hints: set[str] = set()
        """Names of the known folders whose paths do not say "skill". A command with neither needs no parsing."""
        self.follows_links = False
        self.hints.update(root.rpartition("/")[2] for root in disk.roots if "skill" not in root.lower())
        for real, declared in disk.links.items():
            # Work on a linked skill in its own repository is authoring, until that skill is loaded.
            if not (project and (is_within(real, project) or is_within(project, real))):
                self.learn(real, declared)

    def learn(self, folder: str, declared: str | None = None) -> None:
        self._known[folder] = declared or folder
        if "skill" not in folder.lower():
            self.hints.add(folder.rpartition("/")[2])

    def learn_loaded(self, folder: str) -> None:
        self.learn(folder)
        if real := self._disk.real_path(folder):
            self.learn(real, folder)
            self.follows_links = True

    def locate(self, path: str) -> Place | None:
        place = self._locate(path)
        if place is None and self.follows_links and (real := self._disk.real_path(path)):
            place = self._locate(real)
        if place and place.path.lower() == SKILL_FILE.lower():
            return Place(place.folder, SKILL_FILE)
        return place

    def _locate(self, path: str) -> Place | None:
        if not self.hints and "skill" not in path.lower():
            return None
        end = len(path)
        while (end := path.rfind("/", 0, end)) > 0:
            if path[:end] in self._known:
                return Place(self._known[path[:end]], path[end + 1 :])
        return self._below_a_root(path)

    def _is_resource(self, folders: list[str]) -> bool:
        """A `SKILL.md` among another skill's files is a sample, unless a catalog says otherwise."""
        if len(folders) < 2 or folders[-1] in self.offered:
            return False
        return folders[0] in self.offered or not _RESOURCE_FOLDERS.isdisjoint(folders[1:])

    def _below_a_root(self, path: str) -> Place | None:
        match = _ROOT.search(path)
        moved = (len(root) + 1 for root in self._disk.roots if path.startswith(root + "/"))
        start = match.end() if match else next(moved, None)
        if start is None:
            return None
        parts = path[start:].split("/")
        first = 0
        while first < len(parts) - 2 and parts[first] in _GROUPING_FOLDERS:
            first += 1
        # Some agents search their roots at any depth, so the skill is the folder that holds the file.
        is_nested = parts[-1].lower() == SKILL_FILE.lower() and not self._is_resource(parts[first:-1])
        last = len(parts) - 1 if is_nested else first + 1
        if not 0 < last < len(parts) or parts[last - 1] == ".system" or _NOT_A_NAME.search(parts[last - 1]):
            return None
        return Place(path[:start] + "/".join(parts[:last]), "/".join(parts[last:]))
