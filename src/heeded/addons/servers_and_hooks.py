"""Finds the MCP servers and hooks that settings files define."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from heeded.addons.addon import Addon, DiscoveredAddon
from heeded.addons.secrets import strip_secrets
from heeded.agents.layout import AddonLocation, build_disabled_rule
from heeded.agents.settings_files import as_dict, as_list, as_strings, get_nested, load_settings
from heeded.model.vocabulary import OWN_HOOK_SCRIPT
from heeded.util.redaction import REDACTED
from heeded.util.text import to_storable_text


def is_own_hook(handler: Any) -> bool:
    """Return whether a hook handler is the one that heeded installs."""
    return any(
        f"/{OWN_HOOK_SCRIPT}" in text
        for text in as_strings([get_nested(handler, "command"), get_nested(handler, "bash")])
    )


def discover_definitions(
    kind: Literal["mcp", "hook"], location: AddonLocation, name_format: str = "{name}"
) -> Iterator[DiscoveredAddon]:
    """Yield the MCP servers or the hooks in one settings file. An unreadable file yields one add-on with a `fault`."""

    def addon(name: str, **details: Any) -> Addon:
        path = to_storable_text(location.path)
        return Addon(
            kind=kind, name=to_storable_text(name), path=path, scope=location.scope, plugin=location.plugin, **details
        )

    try:
        values = load_settings(location.path)
    except ValueError as error:
        yield DiscoveredAddon(addon=addon(location.path.name, fault=to_storable_text(error)), identity=(location.path,))
        return
    table = as_dict(get_nested(values, *location.keys))
    if kind == "hook":
        for place, event, matcher, handler in _iter_hook_handlers(table):
            hook = addon(
                f"{event}:{matcher}" if matcher else event,
                command=_format_command(handler),
                transport=to_storable_text(handler.get("type", "command")),
                event=to_storable_text(event),
                matcher=matcher and to_storable_text(matcher),
            )
            yield DiscoveredAddon(
                addon=hook, identity=(location.path, event, place), fields=handler, rule=location.rule
            )
        return
    # A plugin's file may list its servers with no key around them.
    if location.plugin and location.path.name == ".mcp.json" and "mcpServers" not in values:
        table = values
    for name, server in table.items():
        if isinstance(server, dict):
            is_off = server.get("enabled") is False or server.get("disabled") is True
            yield DiscoveredAddon(
                addon=addon(
                    name_format.format(plugin=location.plugin, name=name) if location.plugin else name,
                    description=to_storable_text("".join(as_strings(server.get("description")))),
                    command=_format_command(server),
                    transport=_detect_transport(server),
                ),
                identity=(location.path, *location.keys, name),
                fields=server,
                rule=build_disabled_rule(f"its entry in {location.path.name}") if is_off else location.rule,
            )


def _iter_hook_handlers(table: Mapping[str, Any]) -> Iterator[tuple[tuple[int, int], str, str | None, dict[str, Any]]]:
    for event, groups in table.items():
        for index, group in enumerate(as_list(groups)):
            matcher = next(iter(as_strings(get_nested(group, "matcher"))), None)
            for rank, handler in enumerate(as_list(as_dict(group).get("hooks", [group]))):
                if isinstance(handler, dict) and not is_own_hook(handler):
                    yield (index, rank), event, matcher, handler


def _format_command(definition: Mapping[str, Any]) -> str | None:
    safe = strip_secrets(definition, REDACTED)
    command = safe.get("command") or safe.get("bash") or safe.get("powershell")
    if isinstance(command, str) and not safe.get("args"):
        return to_storable_text(command)
    words = as_strings(command) + as_strings(safe.get("args"))
    address = as_strings([safe.get(key) for key in ("url", "httpUrl", "serverUrl")])
    return to_storable_text(shlex.join(words)) if words else to_storable_text(address[0]) if address else None


def _detect_transport(server: Mapping[str, Any]) -> str | None:
    if server.get("command"):
        return "stdio"
    has_address = any(server.get(key) for key in ("url", "httpUrl", "serverUrl"))
    return "sse" if server.get("type") == "sse" else "http" if has_address else None
