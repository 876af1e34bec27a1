"""Plugins: folders with a manifest, or single modules.

A plugin reaches the model only through its parts, which their own kinds find in it.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from heeded.addons.discovery import AgentScan, DiscoveredAddon
from heeded.addons.kinds.handler import KindHandler
from heeded.agents.layout import PluginLocation
from heeded.agents.settings_files import as_strings, load_required_settings, load_settings
from heeded.model.addon import Addon
from heeded.model.vocabulary import AddonKind
from heeded.util.errors import HeededError
from heeded.util.text import to_storable_text

if TYPE_CHECKING:
    from heeded.addons.installation import InstallTarget


_MANIFESTS = (".claude-plugin/plugin.json", ".codex-plugin/plugin.json", "gemini-extension.json", "plugin.json")


class PluginKind(KindHandler):
    noun = "plugin"
    is_studied = True
    shown_by = "runs"

    def discover(self, scan: AgentScan) -> Iterator[DiscoveredAddon]:
        return (_build_plugin("plugin", plugin) for plugin in scan.plugins if not plugin.is_marketplace)

    def install(self, source: Path, target: "InstallTarget") -> list[Path]:
        manifest, place, name = find_plugin_manifest(source), target.places.plugins, source.resolve().name
        if not place or place.endswith("/") == bool(manifest):
            title = target.agent.title
            raise HeededError(f"heeded cannot install {source} for {title}. Name its skills or servers instead.")
        name = str(load_required_settings(manifest).get("name") or name) if manifest else name
        folder = place.format(name=name) if manifest else place + name
        settings = target.places.enable(name, target.seen_home / folder.removeprefix("~/"))
        return [target.copy(source, folder), *(target.merge(file, values) for file, values in settings.items())]


class MarketplaceKind(KindHandler):
    noun = "marketplace"

    def discover(self, scan: AgentScan) -> Iterator[DiscoveredAddon]:
        return (_build_plugin("marketplace", plugin) for plugin in scan.plugins if plugin.is_marketplace)


def _build_plugin(kind: AddonKind, plugin: PluginLocation) -> DiscoveredAddon:
    name, path = to_storable_text(plugin.name), to_storable_text(plugin.path)
    addon = Addon(kind=kind, name=name, path=path, scope=plugin.scope)
    try:
        manifest = load_settings(plugin.manifest) if plugin.manifest else {}
        addon.description = to_storable_text("".join(as_strings(manifest.get("description"))))
    except ValueError as error:
        addon.fault = None if plugin.faults or (plugin.rule and plugin.rule.code) else to_storable_text(error)
    return DiscoveredAddon(addon=addon, identity=(plugin.path, plugin.name), rule=plugin.rule, faults=plugin.faults)


def is_plugin(source: Path) -> bool:
    return bool(find_plugin_manifest(source)) or source.suffix in (".js", ".ts")


def find_plugin_manifest(source: Path) -> Path | None:
    return next((source / file for file in _MANIFESTS if os.path.isfile(source / file)), None)
