"""What OpenCode rejects or ignores in an opencode.json, and in the front matter of an agent or a command.

A value of the wrong type in any of them stops OpenCode. A key that it does not know is ignored, so only a key that was
meant as a real one is a fault.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from heeded.agents.settings_files import as_dict, as_strings, get_nested
from heeded.agents.settings_review import SettingsFault, build_fault, build_rename, find_meant_name
from heeded.agents.value_shapes import (
    COUNT,
    FLAG,
    NUMBER,
    TABLE,
    TEXT,
    TEXT_TABLE,
    TEXTS,
    ValueShape,
    build_choice,
    check_shapes,
    format_keys,
)
from heeded.model.edits import KeyPath, RemoveValue, SetValue

_ACTIONS = ("allow", "ask", "deny")
_THEME_COLORS = ("primary", "secondary", "accent", "success", "warning", "error", "info")


def _is_permission(value: Any, depth: int = 2) -> bool:
    if isinstance(value, dict):
        return depth > 0 and all(_is_permission(each, depth - 1) for each in value.values())
    return value in _ACTIONS or _is_placeholder(value)


def _is_placeholder(value: Any) -> bool:
    return isinstance(value, str) and ("{env:" in value or "{file:" in value)


def _is_plugin_list(value: Any) -> bool:
    """Return whether each item is a name, or a name with a table of options."""
    return isinstance(value, list) and all(
        isinstance(item, str) or (isinstance(item, list) and list(map(type, item)) == [str, dict]) for item in value
    )


_PERMISSION = ValueShape('"allow", "ask" or "deny", or a table of those', _is_permission)
_TOOLS = ValueShape(
    "a table of tools, each true or false",
    lambda value: isinstance(value, dict) and all(map(FLAG.accepts, value.values())),
)
_POSITIVE = COUNT._replace(noun="a whole number above 0", accepts=lambda value: COUNT.accepts(value) and value > 0)
AGENT_FIELDS = {
    **dict.fromkeys(("description", "model", "prompt", "variant"), TEXT),
    **dict.fromkeys(("temperature", "top_p"), NUMBER),
    **dict.fromkeys(("disable", "hidden"), FLAG),
    **dict.fromkeys(("steps", "maxSteps"), _POSITIVE),
    "mode": build_choice("subagent", "primary", "all"),
    "tools": _TOOLS,
    "permission": _PERMISSION,
    "options": TABLE,
    "color": ValueShape(
        f'a color such as "#FF5733", or one of {", ".join(_THEME_COLORS)}',
        lambda value: value in _THEME_COLORS or bool(re.fullmatch("#[0-9a-fA-F]{6}", str(value))),
    ),
}
COMMAND_FIELDS = {**dict.fromkeys(("template", "description", "agent", "model"), TEXT), "subtask": FLAG}
_SETTINGS = {
    **dict.fromkeys(("mcp", "agent", "mode", "command", "provider"), TABLE),
    **dict.fromkeys(("instructions", "enabled_providers", "disabled_providers"), TEXTS),
    **dict.fromkeys(("small_model", "default_agent"), TEXT),
    "plugin": ValueShape("a list of names", _is_plugin_list, TEXTS.convert),
    "skills": ValueShape('a table with "paths"', lambda value: isinstance(value, dict) or TEXTS.accepts(value)),
    "permission": _PERMISSION,
    "tools": _TOOLS,
    "share": build_choice("manual", "auto", "disabled"),
}
_NEWER_KEYS = ("agents", "commands", "permissions", "providers", "plugins")
"""The keys of OpenCode 2. This version takes the first two, stops at the third and ignores the others."""
_SERVER_FIELDS = {
    "local": {"command": TEXTS, "cwd": TEXT, "environment": TEXT_TABLE},
    "remote": {"url": TEXT, "headers": TEXT_TABLE},
}
_TIMEOUT = _POSITIVE._replace(accepts=lambda value: _POSITIVE.accepts(value) or isinstance(value, dict))
_OAUTH = ValueShape("a table, or false", lambda value: value is False or isinstance(value, dict))


def _check_fields(
    path: Path, keys: KeyPath, table: Mapping[str, Any], shapes: Mapping[str, ValueShape], drops: KeyPath = ()
) -> Iterator[SettingsFault]:
    known = {key: value for key, value in table.items() if not _is_placeholder(value)}
    return check_shapes(path, keys, known, shapes, drops)


def check_config(path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
    """Yield the faults of an opencode.json, except those that depend on other files."""
    yield from _check_fields(path, (), values, _SETTINGS)
    yield from _check_fields(path, ("skills",), as_dict(values.get("skills")), {"paths": TEXTS, "urls": TEXTS})
    yield from _check_newer_permissions(path, (), values)
    for key in values:
        meant = "plugin" if key == "plugins" else None if key in _NEWER_KEYS else find_meant_name(key, _SETTINGS)
        if meant and meant not in values and key != "model" and meant != "mcp":
            # Under its right name, a value of the wrong type would stop OpenCode.
            is_safe = not isinstance(values[key], dict) and _SETTINGS[meant].accepts(values[key])
            repair = [build_rename(path, (key,), meant)] if is_safe else []
            reason = f'OpenCode ignores "{key}", since its name for that is "{meant}"'
            yield build_fault("unknown_key", path, (key,), reason, f"rename it to {meant}", *repair, drops=None)
    for table, shapes in (("agent", AGENT_FIELDS), ("mode", AGENT_FIELDS), ("command", COMMAND_FIELDS)):
        entries = as_dict(values.get(table))
        yield from _check_fields(path, (table,), entries, dict.fromkeys(entries, TABLE))
        for name, entry in entries.items():
            yield from _check_fields(path, (table, name), as_dict(entry), shapes)
            if table != "command":
                yield from _check_newer_permissions(path, (table, name), as_dict(entry))
            elif isinstance(entry, dict) and "template" not in entry:
                reason, fix = f'the command {name} has no "template"', 'put its prompt under "template"'
                yield build_fault("wrong_shape", path, (table, name), reason, fix, drops=())
    for name, server in as_dict(values.get("mcp")).items():
        if name not in ("servers", "timeout") or as_dict(server).keys() & {"type", "enabled"}:
            yield from _check_server(path, ("mcp", name), server)
    for name, server in as_dict(get_nested(values, "mcp", "servers")).items():
        if isinstance(server, dict):
            yield from _check_server(path, ("mcp", "servers", name), server)


def _check_newer_permissions(path: Path, keys: KeyPath, table: dict[str, Any]) -> Iterator[SettingsFault]:
    if "permissions" in table:
        at, is_same = (*keys, "permissions"), "permission" not in table and _is_permission(table["permissions"])
        repair = [build_rename(path, at, "permission")] if is_same else []
        reason, fix = f"{format_keys(at)} is a setting of OpenCode 2", 'write the rules under "permission"'
        yield build_fault("wrong_shape", path, at, reason, fix, *repair, drops=())


def convert_server(server: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a server's entry from the format that most other agents use."""
    if "command" not in server:
        return {"type": "remote", "url": server.get("url"), "headers": server.get("headers", {})}
    command = [*as_strings(server["command"]), *as_strings(server.get("args"))]
    return {"type": "local", "command": command, "environment": server.get("env", {})}


def convert_exactly(server: Any) -> dict[str, Any] | None:
    """Return a server's entry in OpenCode's format, unless the conversion would lose or guess anything."""
    fields = as_dict(server)
    kept = {key: fields[key] for key in ("enabled", "environment", "cwd") if key in fields}
    known = {"command", "args", "env", *kept} if "command" in fields else {"url", "headers", "enabled"}
    command = fields.get("command", "")
    is_clear = (
        fields.keys() <= known | {"type"}
        and not {"env", "environment"} <= fields.keys()
        and (TEXTS.accepts(command) or (TEXT.accepts(command) and " " not in command))
        and TEXTS.accepts(fields.get("args", []))
        and all(fields.get("args", []))
        and "${" not in repr(fields)  # OpenCode spells a variable differently.
    )
    converted = {key: value for key, value in (convert_server(fields) | kept).items() if value != {}}
    return converted if is_clear and not any(_check_server_shape(Path(), ("",), converted, ())) else None


def _check_server_shape(path: Path, keys: KeyPath, server: Any, drops: KeyPath) -> Iterator[SettingsFault]:
    name, kind = keys[-1], get_nested(server, "type")
    if kind not in ("local", "remote"):
        reason = f'the server {name} does not have the "type" local or remote'
        fix = 'write {"type": "local", "command": [PROGRAM, ...]} or {"type": "remote", "url": ...}'
        yield build_fault("wrong_shape", path, keys, reason, fix, drops=drops)
        return
    needed = next(iter(_SERVER_FIELDS[kind]))
    if needed not in server:
        yield build_fault("wrong_shape", path, keys, f'the server {name} has no "{needed}"', "add it", drops=drops)
    shapes = {**_SERVER_FIELDS[kind], "enabled": FLAG, "timeout": _TIMEOUT}
    yield from _check_fields(path, keys, server, shapes | ({"oauth": _OAUTH} if kind == "remote" else {}), drops)


def _check_server(path: Path, keys: KeyPath, server: Any) -> Iterator[SettingsFault]:
    # Any entry with "enabled" passes as a switch for a server of another file, so OpenCode starts without it.
    is_switch = isinstance(get_nested(server, "enabled"), bool)
    if is_switch and not server.keys() & {"command", "url"}:
        return
    is_skipped = is_switch or len(keys) > 2
    fault = next(_check_server_shape(path, keys, server, keys if is_skipped else ()), None)
    if fault:
        rule, converted = fault.rule, convert_exactly(server)
        repair = [SetValue(path, keys, converted)] if converted else rule.repair
        reason = f"OpenCode skips it, because {rule.reason}" if is_skipped else rule.reason
        yield build_fault("wrong_shape", path, rule.keys, reason, rule.fix, *repair, drops=fault.drops)
    elif server["type"] == "local":
        yield from _check_ignored_fields(path, keys, server)


def _check_ignored_fields(path: Path, keys: KeyPath, server: dict[str, Any]) -> Iterator[SettingsFault]:
    if server.get("env"):
        at, is_safe = (*keys, "env"), "environment" not in server and TEXT_TABLE.accepts(server["env"])
        reason = f'OpenCode ignores "env", and starts {keys[-1]} without those variables'
        rename = [build_rename(path, at, "environment")] if is_safe else []
        yield build_fault("unknown_key", path, at, reason, "rename it to environment", *rename, drops=None)
    if server.get("args"):
        at, command, arguments = (*keys, "args"), server["command"], server["args"]
        reason = f'OpenCode ignores "args", and starts {keys[-1]} without them'
        is_clear = TEXTS.accepts(command) and len(command) == 1 and TEXTS.accepts(arguments)
        merge = (SetValue(path, (*keys, "command"), command + arguments), RemoveValue(path, at)) if is_clear else ()
        yield build_fault("unknown_key", path, at, reason, 'put them in the list under "command"', *merge, drops=None)
