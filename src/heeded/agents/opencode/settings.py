"""OpenCode's layers of settings, the paths that they name, and the files and tables that it does not read."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import AddonLocation, build_disabled_rule, locate_misplaced
from heeded.agents.opencode import (
    UNCHECKED_FORMAT,
    expand_path,
    find_disabling_variable,
    get_config_folder,
    list_config_files,
    list_config_folders,
    list_skill_paths,
    read_values,
)
from heeded.agents.opencode.config_checks import check_config, convert_exactly
from heeded.agents.scan_memory import once_per_scan
from heeded.agents.settings_files import as_list, as_strings
from heeded.agents.settings_review import SettingsFault, build_fault, find_respelling, get_table
from heeded.agents.value_shapes import add_faults
from heeded.model.addon import AddonScope, DeliveryRule
from heeded.model.edits import KeyPath, RemoveValue, SetValue

_CONFIG_FORMAT = replace(UNCHECKED_FORMAT, stops_agent=True, check=check_config)
_SERVER_KEYS = ("mcpServers", "mcpServer", "mcps", "servers", "mcp")
_FILE_REFERENCE = re.compile(r"\{file:([^{}\0]+)\}")


def check_disable_variables(environment: UserEnvironment, *features: str) -> DeliveryRule | None:
    name = find_disabling_variable(environment, *features)
    return build_disabled_rule(name) if name else None


def _locate(environment: UserEnvironment, path: Path, scope: AddonScope) -> AddonLocation:
    rule = check_disable_variables(environment, "PROJECT_CONFIG") if scope == "project" else None
    return AddonLocation(path, scope, rule=rule)


@once_per_scan
def locate_config_folders(environment: UserEnvironment) -> list[AddonLocation]:
    return [_locate(environment, path, scope) for path, scope in list_config_folders(environment)]


def locate_subfolders(environment: UserEnvironment, *names: str) -> list[AddonLocation]:
    """Locate the subfolders with these names that exist in the config folders."""
    paths = ((folder, folder.path / name) for folder in locate_config_folders(environment) for name in names)
    return [replace(folder, path=path) for folder, path in paths if os.path.isdir(path)]


@once_per_scan
def locate_config_files(environment: UserEnvironment) -> list[AddonLocation]:
    """Locate the settings files that exist, highest priority first, with the format that finds their faults."""
    files = []
    for path, scope in list_config_files(environment):
        file = _locate(environment, path, scope)
        form = add_faults(_CONFIG_FORMAT, list(_check_paths(environment, file, read_values(path))))
        files.append(replace(file, format=UNCHECKED_FORMAT if file.rule else form))
    return files


def locate_config_tables(environment: UserEnvironment, *tables: tuple[str, ...]) -> list[AddonLocation]:
    return [replace(file, keys=keys) for file in locate_config_files(environment) for keys in tables]


def merge_config(environment: UserEnvironment) -> dict[str, Any]:
    """Merge the settings of all files as OpenCode does.

    They are taken as written. OpenCode does not start with a file that it rejects, and that should be the only fault
    reported.
    """
    merged: dict[str, Any] = {}
    for path, scope in reversed(list_config_files(environment)):
        if not _locate(environment, path, scope).rule:
            merged = _merge_tables(merged, read_values(path))
    with suppress(ValueError, RecursionError):
        merged = _merge_tables(merged, {"permission": json.loads(environment.variables.get("OPENCODE_PERMISSION", ""))})
    return merged


def _merge_tables(low: dict[str, Any], high: dict[str, Any], depth: int = 4) -> dict[str, Any]:
    both = [key for key in high if depth and isinstance(high[key], dict) and isinstance(low.get(key), dict)]
    return low | high | {key: _merge_tables(low[key], high[key], depth - 1) for key in both}


def _iter_texts(values: dict[str, Any]) -> Iterator[tuple[KeyPath, str]]:
    waiting: list[tuple[KeyPath, Any]] = [((), values)]
    while waiting:
        keys, value = waiting.pop()
        if isinstance(value, str):
            yield keys, value
        else:
            items = value.items() if isinstance(value, dict) else enumerate(as_list(value))
            waiting += [((*keys, key), item) for key, item in items]


def _report_dead_reference(file: Path, keys: KeyPath, text: str, written: str) -> SettingsFault:
    # In .opencode/opencode.json, people write the path from the project's folder.
    meant = file.parent.parent / written
    is_clear = file.parent.name == ".opencode" and os.path.isfile(meant) and text.count("{file:") == 1
    right = text.replace(f"{{file:{written}}}", f"{{file:{os.path.relpath(meant, file.parent)}}}")
    reason, fix = f"{{file:{written}}} does not exist", f"correct the path, which starts from {file.parent}"
    return build_fault("dead_path", file, keys, reason, fix, *[SetValue(file, keys, right)] * is_clear, drops=())


def _check_paths(environment: UserEnvironment, file: AddonLocation, values: dict[str, Any]) -> Iterator[SettingsFault]:
    """Yield a fault for each path in the settings that leads nowhere."""
    for keys, text in _iter_texts(values):
        for written in _FILE_REFERENCE.findall(text):
            if not os.path.isfile(expand_path(environment, file.path.parent, written)):
                yield _report_dead_reference(file.path, keys, text, written)
    named = [
        ("instructions", text, environment.list_searched_folders()) for text in as_strings(values.get("instructions"))
    ]
    named += [("skills", text, [environment.project]) for text in list_skill_paths(values)]
    for key, written, starts in named:
        if re.search(r"[*?\[{]|://", written) or any(
            os.path.exists(expand_path(environment, s, written)) for s in starts
        ):
            continue
        is_beside = os.path.exists(expand_path(environment, file.path.parent, written))
        # A relative path in the user's own settings is for whichever projects have that file.
        if file.scope == "project" or written.startswith(("/", "~/")) or is_beside:
            reason = f'"{key}" names {written}, which OpenCode does not find'
            fix = "write the path from the project's folder, or in full" if is_beside else "correct the path"
            is_personal = ".local" in written.lower() and not is_beside
            yield build_fault("dead_path", file.path, (key,), reason, fix, drops=None, is_guess=is_personal)


def locate_servers(environment: UserEnvironment) -> list[AddonLocation]:
    files, config = locate_config_files(environment), get_config_folder(environment)
    locations = [replace(file, keys=keys) for file in files for keys in (("mcp",), ("mcp", "servers"))]
    wrong = [(file, file.path) for file in files]
    for folder in locate_config_folders(environment):
        names = ("mcp.json", ".mcp.json", "settings.json", *(() if folder.path == config else ("config.json",)))
        wrong += [(replace(folder, path=folder.path / name), folder.path / "opencode.json") for name in names]
    project = environment.project
    wrong.append((AddonLocation(project / ".opencode.json", "project"), project / "opencode.json"))
    wrong.append((AddonLocation(environment.home / ".opencode.json", "user"), config / "opencode.json"))
    read = {os.path.realpath(file.path) for file in files}
    for file, right in wrong:
        keys = [key for key in read_values(file.path) if find_respelling(key, _SERVER_KEYS)]
        if keys and (file.path == right or os.path.realpath(file.path) not in read):
            tables = (replace(file, keys=(key,)) for key in keys if (file.path, key) != (right, "mcp"))
            locations += [_locate_misplaced_servers(table, right) for table in tables]
    return locations


def _locate_misplaced_servers(location: AddonLocation, file: Path) -> AddonLocation:
    file = file.with_suffix(".jsonc") if not os.path.isfile(file) and file.with_suffix(".jsonc").is_file() else file
    right = AddonLocation(file, location.scope, ("mcp",))
    fix = f'define it under "mcp" in {file}, in OpenCode\'s format'
    misplaced = replace(locate_misplaced("OpenCode", "MCP servers", location, right, fix), belongs_in=location)
    servers = get_table(read_values(location.path), location.keys)
    converted = {name: convert_exactly(server) for name, server in servers.items()}
    if not misplaced.rule or not all(converted.values()) or converted.keys() & get_table(read_values(file), ("mcp",)):
        return misplaced
    # Each entry has to change its shape, so the table moves as a whole.
    additions = [SetValue(file, ("mcp", name), server) for name, server in converted.items()]
    repair = (*additions, RemoveValue(location.path, location.keys))
    return replace(misplaced, rule=replace(misplaced.rule, keys=location.keys, repair=repair))


def locate_hooks(environment: UserEnvironment) -> list[AddonLocation]:
    """Locate the hooks that were written for OpenCode in another agent's format."""
    rule = DeliveryRule("OpenCode runs no commands as hooks", "write it as a plugin", code="misplaced")
    tables = (AddonLocation(path, scope, ("hooks",)) for path, scope in list_config_files(environment))
    return [replace(table, rule=rule, belongs_in=table) for table in tables if "hooks" in read_values(table.path)]
