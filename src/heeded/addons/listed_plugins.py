"""Finds the plugins that a local marketplace lists, and what each needs to be installed on its own."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from heeded.addons.kinds.plugin import find_plugin_manifest
from heeded.agents.settings_files import as_dict, as_list, as_strings, load_required_settings
from heeded.util.errors import HeededError
from heeded.util.text import abbreviate_list

_CLAUDE_MANIFEST = ".claude-plugin/plugin.json"
_MARKETPLACE_FILES = (".claude-plugin/marketplace.json", ".agents/plugins/marketplace.json")
_MANIFEST_KEYS = ("name", "version", "description", "skills", "commands", "agents", "hooks", "mcpServers")
"""The keys of a marketplace's entry that stand in for those of a plugin's manifest."""


class ListedPlugin(NamedTuple):
    """A marketplace's entry whose files are on this disk."""

    name: str
    folder: Path
    entry: dict[str, Any]
    is_shared: bool
    """Whether its folder is the marketplace's own, of whose skills it has only those that its entry lists."""

    def build_manifest(self) -> tuple[Path, dict[str, Any]]:
        """Return its manifest's path in its folder, and the manifest with what its entry adds."""
        own = find_plugin_manifest(self.folder)
        values = load_required_settings(own) if own else {}
        for key in (key for key in _MANIFEST_KEYS if key in self.entry):
            if key in ("skills", "commands", "agents"):
                values[key] = list(dict.fromkeys(as_strings(values.get(key)) + as_strings(self.entry[key])))
            else:
                values.setdefault(key, self.entry[key])
        return own.relative_to(self.folder) if own else Path(_CLAUDE_MANIFEST), values

    def list_foreign_paths(self) -> list[Path]:
        """List what lies in its folder and is no part of it: the marketplace's file, and other entries' skills."""
        foreign = [self.folder / file for file in _MARKETPLACE_FILES]
        listed = [Path(os.path.normpath(self.folder / path)) for path in as_strings(self.entry.get("skills"))]
        if self.is_shared and listed:
            skills = (self.folder / "skills").glob("*")
            foreign += (s for s in skills if not any(s.is_relative_to(p) or p.is_relative_to(s) for p in listed))
        return [path.relative_to(self.folder) for path in foreign if path.exists()]


def list_marketplace_plugins(folder: Path) -> list[ListedPlugin]:
    """List the plugins inside a marketplace's folder. A folder that is no marketplace has none."""
    top = Path(os.path.abspath(folder))
    file = next((top / name for name in _MARKETPLACE_FILES if os.path.isfile(top / name)), None)
    values = load_required_settings(file) if file else {}
    base = "".join(as_strings(as_dict(values.get("metadata")).get("pluginRoot")))
    plugins = []
    for entry in map(as_dict, as_list(values.get("plugins"))):
        source, name = entry.get("source"), entry.get("name")
        written = source.get("path") if isinstance(source, dict) and source.get("source") == "local" else source
        if isinstance(written, str) and isinstance(name, str) and name.strip(".") and os.path.basename(name) == name:
            places = (Path(os.path.normpath(top / start / written)) for start in ("", base))
            found = next((place for place in places if place.is_relative_to(top) and place.is_dir()), None)
            plugins += [ListedPlugin(name, found, entry, found == top)] if found else []
    return plugins


def find_listed_plugin(source: Path) -> ListedPlugin | None:
    """Find the marketplace's plugin that a path means: its folder, `MARKETPLACE#NAME`, or a marketplace of one."""
    path, name = Path(os.path.abspath(source)), None
    if not path.exists() and "#" in path.name:
        folder, _, name = str(path).rpartition("#")
        path = Path(folder)
    if path.is_file() and path.as_posix().endswith(_MARKETPLACE_FILES):
        path = path.parents[2 if path.parent.name == "plugins" else 1]
    if not path.is_dir():
        return None
    offered = list_marketplace_plugins(path)
    if name is None and (not offered or find_plugin_manifest(path)):
        nearest = next(filter(None, map(list_marketplace_plugins, (path, *path.parents[:3]))), [])
        return next((plugin for plugin in nearest if plugin.folder == path), None)
    chosen = [plugin for plugin in offered if name in (None, plugin.name)]
    if len(chosen) == 1:
        return chosen[0]
    if not offered:
        raise HeededError(f"{path} is no marketplace with a plugin inside it. Name the plugin's own folder.")
    names = abbreviate_list([plugin.name for plugin in offered])
    raise HeededError(f"The marketplace {path} holds {names}. Name one, such as {path}#{offered[0].name}")
