"""The MCP servers that Claude Code accepts, and its files of servers. It skips a faulty server alone."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from heeded.agents.claude_code import TITLE
from heeded.agents.settings_files import as_dict, get_nested
from heeded.agents.settings_review import SettingsFault, SettingsFormat, build_fault, build_rename, find_respelling
from heeded.agents.value_shapes import FLAG, NUMBER, TEXT, TEXT_TABLE, TEXTS, check_shapes
from heeded.model.addon import SetupFault
from heeded.model.edits import KeyPath, MoveValue, SetupEdit, SetValue

_REMOTE_TYPES = ("http", "sse", "ws", "streamable-http")
_INTERNAL_TYPES = ("sdk", "sse-ide", "ws-ide", "claudeai-proxy")
_FOREIGN_TYPES = {"local": "stdio", "remote": "http", "streamableHttp": "http", "websocket": "ws"}
_FOREIGN_ADDRESS_KEYS = ("serverUrl", "httpUrl")
_FOREIGN_TABLES = ("mcpServers", "mcpServer", "servers", "mcp")
_RESERVED_NAMES = ("workspace", "computer-use", "claude-in-chrome")
_SHARED_VALUES = {"timeout": NUMBER, "alwaysLoad": FLAG}
_LOCAL_VALUES = {"command": TEXT, "args": TEXTS, "env": TEXT_TABLE, **_SHARED_VALUES}
_REMOTE_VALUES = {"url": TEXT, "headers": TEXT_TABLE, **_SHARED_VALUES}


def is_server(value: Any) -> bool:
    return isinstance(value, dict) and any(value.get(key) for key in ("command", "url", *_FOREIGN_ADDRESS_KEYS))


def check_servers(path: Path, table: Any, keys: KeyPath, *, in_plugin: bool = False) -> Iterator[SettingsFault]:
    """Yield the faults of the table of servers at `keys`."""
    if table and not isinstance(table, dict):
        reason, fix = '"mcpServers" is not a table of servers by name', 'write it as {"NAME": {...}}'
        yield build_fault("wrong_shape", path, keys, reason, fix, drops=keys)
    for name, server in as_dict(table).items():
        if name in _RESERVED_NAMES and not in_plugin:
            reason = f"{TITLE} keeps the name {name} for a server of its own"
            yield build_fault("wrong_shape", path, (*keys, name), reason, "rename it", drops=(*keys, name))
        elif isinstance(server, dict):
            yield from _check_server(path, (*keys, name), server)


def _check_server(path: Path, keys: KeyPath, server: dict[str, Any]) -> Iterator[SettingsFault]:
    def report(reason: str, fix: str, *repair: SetupEdit, code: SetupFault = "wrong_shape") -> SettingsFault:
        return build_fault(code, path, keys, f"{TITLE} skips {keys[-1]}, because {reason}", fix, *repair, drops=keys)

    kind = server.get("type", "stdio")
    foreign_key = next((key for key in _FOREIGN_ADDRESS_KEYS if key in server and "url" not in server), None)
    address = server.get(foreign_key or "url")
    if kind in _INTERNAL_TYPES:
        return
    if foreign_key and "command" not in server:
        rename = build_rename(path, (*keys, foreign_key), "url")
        yield report(f'its address is in "{foreign_key}"', 'rename that to "url"', rename, code="unknown_key")
    if "type" not in server and address and "command" not in server:
        kind = "ws" if str(address).startswith("ws") else "sse" if str(address).rstrip("/").endswith("/sse") else "http"
        yield report("it has an address but no type", f'add "type": "{kind}"', SetValue(path, (*keys, "type"), kind))
    elif kind != "stdio" and kind not in _REMOTE_TYPES:
        meant = _find_meant_type(str(kind), server)
        repair = [SetValue(path, (*keys, "type"), meant)] if meant else []
        yield report(f"it knows no type {kind}", f"set the type to {meant or 'stdio, http or sse'}", *repair)
    elif kind == "stdio" and isinstance(server.get("command"), list) and server["command"] and "args" not in server:
        program, *arguments = server["command"]
        edits = SetValue(path, (*keys, "command"), program), SetValue(path, (*keys, "args"), arguments)
        yield report("its command is a list", 'keep the program in "command", and put the rest in "args"', *edits)
        return
    elif kind != "stdio" and server.get("url") == "":
        # Plugins ship such an entry for a server that each user points at their own account.
        fault = report('its "url" is empty', "fill it in, if you want this server")
        yield replace(fault, rule=replace(fault.rule, code=None, intended=True))
    elif not (server.get("command") if kind == "stdio" else address):
        needed = "command" if kind == "stdio" else "url"
        yield report(f'it has no "{needed}"', f"give it a {needed}")
    types = _REMOTE_VALUES if kind in _REMOTE_TYPES else _LOCAL_VALUES
    for fault in check_shapes(path, keys, server, types, drops=keys):
        yield replace(fault, rule=replace(fault.rule, reason=f"{TITLE} skips {keys[-1]}, because {fault.rule.reason}"))


def _find_meant_type(kind: str, server: dict[str, Any]) -> str | None:
    if server.get("command") and not server.get("url"):
        return "stdio"
    foreign = find_respelling(kind, _FOREIGN_TYPES)
    return _FOREIGN_TYPES[foreign] if foreign else find_respelling(kind, _REMOTE_TYPES)


def list_foreign_tables(values: dict[str, Any]) -> list[str]:
    """List the keys under which a file holds servers as another agent would have them."""
    return [
        key
        for key, table in values.items()
        if key != "mcpServers" and any(map(is_server, as_dict(table).values()))
        if find_respelling(key, _FOREIGN_TABLES)
    ]


def _check_server_file(path: Path, values: dict[str, Any], *, in_plugin: bool = False) -> Iterator[SettingsFault]:
    if "mcpServers" in values:  # Other tables beside it are there for other programs.
        yield from check_servers(path, values["mcpServers"], ("mcpServers",), in_plugin=in_plugin)
        return
    foreign = list_foreign_tables(values)
    for key in foreign:
        reason, rename = (
            f'{TITLE} reads servers from "mcpServers", not "{key}"',
            build_rename(path, (key,), "mcpServers"),
        )
        yield build_fault("unknown_key", path, (key,), reason, 'rename it to "mcpServers"', rename, drops=(key,))
    bare = {name: server for name, server in values.items() if name not in foreign}
    if in_plugin:
        yield from check_servers(path, bare, (), in_plugin=True)
        return
    for name in filter(lambda name: is_server(bare[name]), bare):
        reason, move = f'{name} stands outside "mcpServers"', MoveValue(path, (name,), path, ("mcpServers", name))
        yield build_fault("misplaced", path, (name,), reason, 'move it into "mcpServers"', move, drops=(name,))


SERVER_FILE = SettingsFormat(title=TITLE, check=_check_server_file)
PLUGIN_SERVER_FILE = SettingsFormat(
    title=TITLE,
    allows_byte_order_mark=False,
    check=lambda path, values: _check_server_file(path, values, in_plugin=True),
)


@cache
def get_state_format(projects: tuple[str, ...]) -> SettingsFormat:
    """Return the format of `.claude.json`. It holds every project's servers, and only those of `projects` matter."""

    def check(path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
        for keys in (("mcpServers",), *(("projects", project, "mcpServers") for project in projects)):
            yield from check_servers(path, get_nested(values, *keys), keys)

    return SettingsFormat(title=TITLE, stops_agent=True, check=check)
