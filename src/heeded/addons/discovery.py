"""What the kinds share while they find add-ons: one agent's scan, the cache of files, the walks of folders, and the
reading of servers and hooks from a settings file.
"""

import os
import shlex
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from heeded.addons.secrets import strip_secrets
from heeded.addons.skill_file import FrontMatter, SkillFile, parse_front_matter, read_addon_text, read_skill
from heeded.agents import list_agents
from heeded.agents.agent import Agent, SkillRoot
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import AddonLocation, AgentLayout, PluginLocation, get_layout
from heeded.agents.settings_files import LayeredSettings, as_strings
from heeded.agents.settings_review import SettingsFormat, SettingsReview, get_table, review_settings
from heeded.model.addon import Addon, DeliveryRule
from heeded.model.edits import KeyPath, MovePath, MoveValue
from heeded.model.events import SKILL_FILE
from heeded.model.vocabulary import AddonKind
from heeded.util.errors import HeededError
from heeded.util.redaction import REDACTED
from heeded.util.text import to_storable_text
from heeded.util.walking import walk_folders

MAX_FOLDERS = 500_000

_SKIPPED_ROOT_FOLDERS = ("node_modules", "__pycache__")
_SKIPPED_TREE_FOLDERS = frozenset({".git", ".hg", ".venv", ".tox", "node_modules", "site-packages", "__pycache__"})
_DEPENDENCY_FOLDERS = frozenset(("node_modules", "__pycache__", "site-packages", "venv", "vendor"))
_BUILD_FOLDERS = frozenset(("target", "dist", "build"))
"""Usual names for a build's output.

They are also used for a build's source, so they are skipped only if git ignores them.
"""


class DiscoveredAddon(Struct, kw_only=True):
    """An add-on as one agent finds it in one place."""

    addon: Addon
    identity: tuple[object, ...]
    """Equal for all discoveries of the same add-on."""
    fields: Mapping[str, Any] = {}
    on_demand: bool = False
    rule: DeliveryRule | None = None
    faults: Sequence[DeliveryRule] = ()
    plugin_root: Path | None = None


class AddonFile(Struct, frozen=True):
    """The file of a skill, an instruction file or a subagent. If it cannot be read, `fault` says why."""

    real_path: str
    text: str | None
    header: FrontMatter
    modified: float = 0
    verbatim: SkillFile | None = None
    """The file with its byte order mark and the line of its first bad byte, which validation needs."""
    fault: str | None = None


class AddonFileCache(dict[Path, AddonFile]):
    """Reads each file and walks each folder only once, since agents share folders."""

    def __init__(self, only_skills: Container[str] | None = None) -> None:
        self._only_skills = only_skills
        self.is_complete = only_skills is None
        self.skills: dict[tuple[Path, str], DiscoveredAddon] = {}
        """The skills found so far, by file and name."""
        self.pattern_matches: dict[tuple[object, ...], bool] = {}
        """Whether a set of path patterns matches a file below a folder."""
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
            file = read_skill(path)
            text = file.text.removeprefix("\ufeff")
            header = file.header if text == file.text else parse_front_matter(text)
            self[path] = AddonFile(real, text, header, path.stat().st_mtime, file)
        except OSError as error:
            self[path] = AddonFile(real, None, FrontMatter({}, "", False), fault=error.strerror or "it cannot be read")
        return self[path]


class AgentScan(NamedTuple):
    """The search for one agent's add-ons."""

    agent: Agent
    layout: AgentLayout | None
    environment: UserEnvironment
    files: AddonFileCache
    subfolders: list[tuple[Path, set[str]]]
    """See `find_addon_subfolders`."""
    plugins: Sequence[PluginLocation]
    unclaimed: dict[tuple[Path, KeyPath, str], tuple[AddonLocation, DeliveryRule | None]]
    """The faults of the settings files read so far. The rule is None once an add-on carries it."""
    is_quick: bool = False
    """Whether a search of the project's tree should give up early."""
    is_published: bool = False
    """Whether it searches only the plugins that a repository offers."""

    @classmethod
    def without_agent(cls, folder: Path) -> "AgentScan":
        """Return a scan with no agent's rules, for reading one file that is installed nowhere."""
        nowhere = UserEnvironment(folder, folder, parents=False)
        return cls(list_agents()[0], None, nowhere, AddonFileCache(), [], [], {})


def locate_plugin_parts(plugin: PluginLocation, key: str, *usual: str) -> list[AddonLocation]:
    """List where a plugin has one kind of add-on: the `usual` paths, and what its manifest has under `key`."""
    if key in plugin.parts:
        return [replace(part, plugin=plugin.name, plugin_root=plugin.path) for part in plugin.parts[key]]
    manifest = [plugin.manifest] if plugin.manifest else []
    settings = LayeredSettings(*manifest)
    paths = [Path(os.path.normpath(plugin.path / name)) for name in (*usual, *settings.collect_strings(key))]
    inline = manifest if isinstance(settings.get(key), dict) else []
    return [
        AddonLocation(path, "plugin", (key,), plugin=plugin.name, plugin_root=plugin.path)
        for path in dict.fromkeys(paths + inline)
    ]


def iter_skill_files(root: SkillRoot) -> Iterator[Path]:
    """Yield the SKILL.md files of a skill root.

    Links to folders are followed, but dangling links and links to files hold no skill.
    """
    visited: set[str] = set()
    found: list[str] = []
    for folder in walk_folders(root.path, skip=_SKIPPED_ROOT_FOLDERS, follow_links=True):
        real_root, real = folder.real_paths[0], folder.real_paths[-1]
        holds_root = (real_root + os.sep).startswith(real.rstrip(os.sep) + os.sep)
        if folder.depth and (holds_root or (folder.depth > 1 and real in visited)):
            folder.subfolders.clear()
            continue
        visited.add(real)
        if folder.depth:
            found += [entry.path for entry in folder.entries if _is_skill_name(entry) and os.path.isfile(entry)]
        subfolders = folder.subfolders if root.recursive or not folder.depth else []
        folder.subfolders = [entry for entry in subfolders if entry.name[0] != "." and not _is_skill_name(entry)]
    return map(Path, sorted(found, key=lambda path: path.split(os.sep)))


def _is_skill_name(entry: os.DirEntry[str]) -> bool:
    return entry.name.lower() == SKILL_FILE.lower()


def find_skills_below(top: Path) -> Iterator[Path]:
    """Yield every SKILL.md at any depth below a folder, whether or not an agent looks there.

    Links are followed last, and only if they lead out of what was searched, so each skill appears once.
    """
    real_top = Path(os.path.realpath(top))
    for count, folder in enumerate(walk_folders(top, skip=_SKIPPED_TREE_FOLDERS, follow_links=True, visited=set())):
        if count >= MAX_FOLDERS:
            raise HeededError(f"{top} holds over {MAX_FOLDERS:,} folders. Name a folder that is nearer to the skills.")
        yield from (Path(entry) for entry in folder.entries if _is_skill_name(entry) and os.path.isfile(entry))
        folder.subfolders = [
            entry
            for entry in folder.subfolders
            if not (entry.is_symlink() and real_top.is_relative_to(folder.resolve_entry(entry)))
        ]


def find_manifest_folders(top: Path) -> list[tuple[Path, set[str]]]:
    """List the folders at any depth below `top` that hold some agent's manifest, with the names of those."""
    wanted = {name for layout in filter(None, map(get_layout, list_agents())) for name in layout.manifest_names}
    folders = islice(walk_folders(top, skip=_SKIPPED_TREE_FOLDERS), MAX_FOLDERS)
    found = ((folder.path, wanted.intersection(entry.name for entry in folder.entries)) for folder in folders)
    return [(Path(path), names) for path, names in found if names]


def find_addon_subfolders(environment: UserEnvironment) -> list[tuple[Path, set[str]]]:
    """List the project's subfolders that hold a name that some agent looks for, with those names, nearest first.

    A home is not searched, since its subfolders are other projects.
    """
    top, wanted = str(environment.project), set[str]()
    for layout in filter(None, map(get_layout, list_agents())):
        wanted.update(layout.nested_instructions(environment), (layout.nested_skills or "").split("/")[:1])
    if environment.home.is_relative_to(top):
        return []
    found, count = [], 1
    for folder in walk_folders(top):
        names = wanted.intersection(entry.name for entry in folder.entries)
        if names and folder.depth:
            found.append((Path(folder.path), names))
        folder.subfolders = [entry for entry in folder.subfolders if _is_searched(entry.name, folder.path, top)]
        count += len(folder.subfolders)
        if count > MAX_FOLDERS:
            raise HeededError(f"{top} holds over {MAX_FOLDERS:,} folders, which is the limit. Work in a part of it.")
    return sorted(found, key=lambda each: len(each[0].parts))


def _is_searched(name: str, parent: str, top: str) -> bool:
    is_output = name in _BUILD_FOLDERS and is_ignored_folder(Path(parent, name), top)
    return not (name.startswith(".") or name in _DEPENDENCY_FOLDERS or is_output)


def is_ignored_folder(folder: Path, top: str) -> bool:
    """Return whether a .gitignore in the project names the folder, by name or by path.

    The nearest matching line decides.
    """
    for above in takewhile(lambda above: above.is_relative_to(top), folder.parents):
        path = f"/{folder.relative_to(above).as_posix()}"
        with suppress(OSError):
            for line in reversed(read_addon_text(above / ".gitignore").splitlines()):
                pattern = line.strip().removeprefix("!").removeprefix("**/").rstrip("*").rstrip("/")
                if pattern == folder.name or ("/" in pattern and fnmatchcase(path, f"/{pattern.lstrip('/')}")):
                    return not line.startswith("!")
    return False


def read_settings_file(scan: AgentScan, location: AddonLocation) -> SettingsReview:
    """Review a settings file, and note its faults, so that those which concern no add-on are reported too."""
    lenient = SettingsFormat(title=scan.agent.title, allows_comments=True, allows_trailing_commas=True)
    review = review_settings(location.path, location.format or lenient)
    if location.names is not None:
        review = review._replace(written={key: each for key, each in review.written.items() if key in location.names})
    if location.belongs_in:  # The agent does not read it, so nothing else about it matters yet.
        return SettingsReview(review.written, {})
    for rule in (fault.rule for fault in review.faults):
        scan.unclaimed.setdefault((location.path, rule.keys, rule.reason), (location, rule))
    return review


def claim_faults(scan: AgentScan, location: AddonLocation, review: SettingsReview, keys: KeyPath) -> list[DeliveryRule]:
    """List the faults that concern the entry at `keys` of a settings file."""
    rules = review.list_rules(keys)
    for rule in rules:
        if not rule.is_side_effect:
            scan.unclaimed[location.path, rule.keys, rule.reason] = location, None
    return rules


def add_move(location: AddonLocation, *below: str) -> DeliveryRule | None:
    """Return a location's rule. For a misplaced table or folder, its repair moves what is `below` it."""
    rule, right = location.rule, location.belongs_in
    if not rule or not right or rule.repair or (right.path, right.keys) == (location.path, location.keys):
        return rule
    if location.keys or right.keys:
        keys = (*location.keys, *below)
        return replace(rule, keys=keys, repair=(MoveValue(location.path, keys, right.path, (*right.keys, *below)),))
    return replace(rule, repair=(MovePath(location.path.joinpath(*below), right.path.joinpath(*below)),))


def discover_named_entries(scan: AgentScan, location: AddonLocation, kind: AddonKind) -> Iterator[DiscoveredAddon]:
    """Find the add-ons that a table of a settings file defines, each by its name and with a description."""
    review = read_settings_file(scan, location)
    for name, fields in get_table(review.written, location.keys).items():
        if isinstance(fields, dict):
            keys, description = (*location.keys, name), "".join(as_strings(fields.get("description"))).strip()
            addon = build_defined_addon(kind, name, location, keys=keys, description=to_storable_text(description))
            faults, rule = claim_faults(scan, location, review, keys), add_move(location, name)
            yield DiscoveredAddon(addon=addon, identity=(location.path, keys), fields=fields, rule=rule, faults=faults)


def build_defined_addon(kind: AddonKind, name: str, location: AddonLocation, **details: Any) -> Addon:
    path = to_storable_text(location.path)
    return Addon(
        kind=kind, name=to_storable_text(name), path=path, scope=location.scope, plugin=location.plugin, **details
    )


def format_command(definition: Mapping[str, Any]) -> str | None:
    """Return the command line or the address in a definition, with secrets redacted."""
    safe = strip_secrets(definition, REDACTED)
    command = safe.get("command") or safe.get("bash") or safe.get("powershell")
    if isinstance(command, str) and not safe.get("args"):
        return to_storable_text(command)
    words = as_strings(command) + as_strings(safe.get("args"))
    address = as_strings([safe.get(key) for key in ("url", "httpUrl", "serverUrl")])
    return to_storable_text(shlex.join(words)) if words else to_storable_text(address[0]) if address else None
