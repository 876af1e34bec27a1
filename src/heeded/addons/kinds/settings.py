"""Settings files. One is listed only if it has a fault that no hook or server in it carries."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from heeded.addons.discovery import AgentScan, DiscoveredAddon, build_defined_addon, read_settings_file
from heeded.addons.kinds.handler import KindHandler
from heeded.agents.layout import AddonLocation
from heeded.model.addon import DeliveryRule


class SettingsKind(KindHandler):
    noun = "settings file"

    def discover_last(self, scan: AgentScan) -> Iterator[DiscoveredAddon]:
        for location in scan.layout.settings(scan.environment) if scan.layout and not scan.is_published else ():
            read_settings_file(scan, location)
        locations: dict[Path, AddonLocation] = {}
        faults: defaultdict[Path, list[DeliveryRule]] = defaultdict(list)
        for location, rule in scan.unclaimed.values():
            if rule:
                locations.setdefault(location.path, location)
                faults[location.path].append(rule)
        for path, location in locations.items():
            addon = build_defined_addon("settings", path.name, location)
            yield DiscoveredAddon(addon=addon, identity=(path,), rule=location.rule, faults=faults[path])
