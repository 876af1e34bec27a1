"""The MCP servers and hooks that settings files define."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from heeded.agents.layout import Location, switched_off
from heeded.agents.settings_files import dig, items, load, mapping, strings
from heeded.catalog.addon import Addon
from heeded.catalog.secrets import without_secrets
from heeded.catalog.sightings import Sighting
from heeded.evidence.redaction import HIDDEN
from heeded.evidence.text import storable
from heeded.evidence.vocabulary import OWN_HOOK


def is_own_hook(handler: Any) -> bool:
    return any(f"/{OWN_HOOK}" in text for text in strings([dig(handler, "command"), dig(handler, "bash")]))


def definitions(kind: Literal["mcp", "hook"], location: Location, name_format: str = "{name}") -> Iterator[Sighting]:
    def addon(name: str, **details: Any) -> Addon:
        path = storable(location.path)
        return Addon(kind=kind, name=storable(name), path=path, scope=location.scope, plugin=location.plugin, **details)

    try:
        values = load(location.path)
    except ValueError as error:
        yield Sighting(addon=addon(location.path.name, fault=storable(error)), identity=(location.path,))
        return
    table = mapping(dig(values, *location.keys))
    if kind == "hook":
        for place, event, matcher, handler in _handlers(table):
            hook = addon(
                f"{event}:{matcher}" if matcher else event,
                command=_command(handler),
                transport=storable(handler.get("type", "command")),
                event=storable(event),
                matcher=matcher and storable(matcher),
            )
            yield Sighting(addon=hook, identity=(location.path, event, place), fields=handler, rule=location.rule)
        return
    # A plugin's file may list its servers with no key around them.
    if location.plugin and location.path.name == ".mcp.json" and "mcpServers" not in values:
        table = values
    for name, server in table.items():
        if isinstance(server, dict):
            is_off = server.get("enabled") is False or server.get("disabled") is True
            yield Sighting(
                addon=addon(
                    name_format.format(plugin=location.plugin, name=name) if location.plugin else name,
                    description=storable("".join(strings(server.get("description")))),
                    command=_command(server),
                    transport=_transport(server),
                ),
                identity=(location.path, *location.keys, name),
                fields=server,
                rule=switched_off(f"its entry in {location.path.name}") if is_off else location.rule,
            )


def _handlers(table: Mapping[str, Any]) -> Iterator[tuple[tuple[int, int], str, str | None, dict[str, Any]]]:
    for event, groups in table.items():
        for index, group in enumerate(items(groups)):
            matcher = next(iter(strings(dig(group, "matcher"))), None)
            for rank, handler in enumerate(items(mapping(group).get("hooks", [group]))):
                if isinstance(handler, dict) and not is_own_hook(handler):
                    yield (index, rank), event, matcher, handler


def _command(definition: Mapping[str, Any]) -> str | None:
    safe = without_secrets(definition, HIDDEN)
    command = safe.get("command") or safe.get("bash") or safe.get("powershell")
    if isinstance(command, str) and not safe.get("args"):
        return storable(command)
    words = strings(command) + strings(safe.get("args"))
    address = strings([safe.get(key) for key in ("url", "httpUrl", "serverUrl")])
    return storable(shlex.join(words)) if words else storable(address[0]) if address else None


def _transport(server: Mapping[str, Any]) -> str | None:
    if server.get("command"):
        return "stdio"
    has_address = any(server.get(key) for key in ("url", "httpUrl", "serverUrl"))
    return "sse" if server.get("type") == "sse" else "http" if has_address else None
