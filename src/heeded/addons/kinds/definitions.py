"""What MCP servers and hooks share: both are entries in a settings file, and both run a command."""

import shlex
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from heeded.addons.discovery import DiscoveredAddon
from heeded.addons.secrets import strip_secrets
from heeded.agents.layout import AddonLocation
from heeded.agents.settings_files import as_strings, load_settings
from heeded.model.addon import Addon
from heeded.model.vocabulary import AddonKind
from heeded.util.redaction import REDACTED
from heeded.util.text import to_storable_text


def read_definitions(
    kind: AddonKind, location: AddonLocation, parse: Callable[[dict[str, Any]], Iterable[DiscoveredAddon]]
) -> Iterable[DiscoveredAddon]:
    """Parse a settings file. If it cannot be read, return one add-on with the file's name and a `fault`."""
    try:
        values = load_settings(location.path)
    except ValueError as error:
        addon = build_defined_addon(kind, location.path.name, location, fault=to_storable_text(error))
        return [DiscoveredAddon(addon=addon, identity=(location.path,))]
    return parse(values)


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
