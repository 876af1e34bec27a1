"""Codex's layers of settings, from the organisation's down to a project's, and the tables that it does not read."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from heeded.agents.codex import SYSTEM_FOLDER, get_config_folder, list_project_folders, read_values
from heeded.agents.codex.config_checks import (
    CONFIG_KEYS,
    check_config,
    check_project_config,
    check_server,
    check_transport,
)
from heeded.agents.codex.hook_rules import EVENTS, HOOKS_FORMAT, can_accept, check_hooks
from heeded.agents.environment import UserEnvironment, exclude_home
from heeded.agents.layout import AddonLocation, build_untrusted_rule, locate_misplaced
from heeded.agents.scan_memory import once_per_scan
from heeded.agents.settings_files import LayeredSettings, as_dict, as_list, as_strings, get_nested
from heeded.agents.settings_review import (
    SettingsFault,
    SettingsFormat,
    build_fault,
    find_meant_name,
    find_respelling,
    get_table,
)
from heeded.agents.value_shapes import add_faults
from heeded.util.bounded_reads import read_text_prefix

_CONFIG_FORMAT = SettingsFormat(title="Codex", stops_agent=True, check=check_config)
_PROJECT_FORMAT = replace(_CONFIG_FORMAT, check=check_project_config)
_UNTRUSTED_FORMAT = replace(_PROJECT_FORMAT, stops_agent=False)
_REQUIREMENTS_FORMAT = replace(_CONFIG_FORMAT, check=lambda path, values: check_hooks(path, values.get("hooks")))
_UNREAD_JSON_FILES = ("config.json", "settings.json", "mcp.json", ".mcp.json")
_FOREIGN_SERVER_TABLES = (("mcp", "servers"), ("mcp",), ("servers",))


@once_per_scan
def locate_config_folders(environment: UserEnvironment) -> list[AddonLocation]:
    """Locate the folders that may hold a config.toml, a hooks.json and subagents, highest priority first."""
    user = AddonLocation(get_config_folder(environment), "user")
    system = AddonLocation(environment.system / SYSTEM_FOLDER, "organisation")
    folders = list_project_folders(environment)
    own = [
        folder
        for folder in exclude_home(environment, folders)
        if folder / ".codex" != user.path and os.path.isdir(folder / ".codex")
    ]
    if not own:
        return [user, system]
    settings = _layer_files([user.path / "config.toml", system.path / "config.toml"])
    roots = folders[-1], _find_main_checkout(environment.list_repository_folders()[-1])

    def locate(folder: Path) -> AddonLocation:
        names = (name for each in (folder, *roots) for name in (os.path.realpath(each), str(each)))
        level = next(filter(None, (settings.get("projects", name, "trust_level") for name in names)), None)
        return AddonLocation(
            folder / ".codex", "project", rule=None if level == "trusted" else build_untrusted_rule("Codex")
        )

    return [*map(locate, own), user, system]


def _find_main_checkout(top: Path) -> Path:
    """Return the repository of which `top` is a linked worktree, whose trust it shares, or else `top`."""
    with suppress(OSError):
        if os.path.isfile(top / ".git"):
            main, found, _ = read_text_prefix(top / ".git", 4096).removeprefix("gitdir: ").partition("/.git/worktrees/")
            return top / main if found and "\0" not in main else top
    return top


def _list_config_files(environment: UserEnvironment) -> list[AddonLocation]:
    managed = AddonLocation(environment.system / SYSTEM_FOLDER / "managed_config.toml", "organisation")
    return [managed, *(replace(each, path=each.path / "config.toml") for each in locate_config_folders(environment))]


def _layer_files(paths: list[Path]) -> LayeredSettings:
    return LayeredSettings.from_values((read_values(path), path) for path in paths)


@once_per_scan
def load_config(environment: UserEnvironment) -> LayeredSettings:
    """Layer the settings that Codex reads here.

    They are taken as written. Codex does not start with a file that it rejects, and that should be the only fault
    reported, rather than each add-on that the file would have switched on.
    """
    return _layer_files([file.path for file in _list_config_files(environment) if not file.rule])


def get_requirements_file(environment: UserEnvironment) -> Path:
    return environment.system / SYSTEM_FOLDER / "requirements.toml"


def locate_config_tables(environment: UserEnvironment, *keys: str) -> list[AddonLocation]:
    """Locate one table in each config.toml that exists."""
    return [replace(file, keys=keys) for file in _locate_config_files(environment)]


@once_per_scan
def _locate_config_files(environment: UserEnvironment) -> list[AddonLocation]:
    """Locate each config.toml that exists, with the format that finds its faults."""
    files = [(file, read_values(file.path)) for file in _list_config_files(environment) if os.path.isfile(file.path)]
    # Codex merges the layers before it reads a server, so an entry may only adjust that of another file.
    complete = {
        name
        for _, values in files
        for name, server in as_dict(values.get("mcp_servers")).items()
        if as_dict(server).keys() & {"command", "url"}
    }
    locations = []
    for file, values in files:
        form = _UNTRUSTED_FORMAT if file.rule else _PROJECT_FORMAT if file.scope == "project" else _CONFIG_FORMAT
        faults = list(_check_against_other_files(environment, file.path, values, complete))
        locations.append(replace(file, format=add_faults(form, faults)))
    return locations


def _check_against_other_files(
    environment: UserEnvironment, path: Path, values: dict[str, Any], complete_servers: set[str]
) -> Iterator[SettingsFault]:
    for name, server in as_dict(values.get("mcp_servers")).items():
        for fault in check_transport(path, ("mcp_servers", name), server, drops=()) if isinstance(server, dict) else ():
            if name not in complete_servers:
                yield fault
            elif relative := _find_relative_path(values):
                reason = f"it cannot resolve {relative} in a file where the server {name} has no command and no url"
                fix = "write that path in full, or repeat the server's command or url"
                yield replace(fault, rule=replace(fault.rule, reason=reason, fix=fix))
    for written in as_strings(values.get("model_instructions_file")):
        if not os.path.isfile(resolve_setting_path(environment, path, written)):
            keys, reason = ("model_instructions_file",), f"model_instructions_file names {written}, which is missing"
            fix = f"correct the path, which starts from {path.parent}"
            yield build_fault("dead_path", path, keys, reason, fix, drops=())


def _find_relative_path(values: dict[str, Any]) -> str | None:
    paths = [
        values.get("model_instructions_file"),
        *(get_nested(entry, "config_file") for entry in as_dict(values.get("agents")).values()),
        *(get_nested(entry, "path") for entry in as_list(get_nested(values, "skills", "config"))),
    ]
    return next((path for path in as_strings(paths) if not os.path.isabs(path)), None)


def resolve_setting_path(environment: UserEnvironment, config_file: Path, written: str) -> Path:
    path = environment.home / written[2:] if written.startswith("~/") else config_file.parent / written
    return Path(os.path.normpath(path))


def locate_settings(environment: UserEnvironment) -> list[AddonLocation]:
    """Locate the config.toml files, and the organisation's requirements."""
    requirements = AddonLocation(get_requirements_file(environment), "organisation", format=_REQUIREMENTS_FORMAT)
    return [*locate_config_tables(environment), requirements]


def locate_servers(environment: UserEnvironment) -> list[AddonLocation]:
    tables = locate_config_tables(environment, "mcp_servers")
    misplaced = [
        _locate_misplaced_servers(replace(table, keys=keys), table)
        for table in tables
        for keys in _list_wrong_server_keys(read_values(table.path))
    ]
    for folder in locate_config_folders(environment):
        right = AddonLocation(folder.path / "config.toml", folder.scope, ("mcp_servers",))
        for path in _list_unread_files(folder, _UNREAD_JSON_FILES):
            keys = [(key,) for key in ("mcpServers", "mcp_servers", "servers") if key in read_values(path)]
            misplaced += [_locate_misplaced_servers(AddonLocation(path, folder.scope, each), right) for each in keys]
    return tables + misplaced


def _list_wrong_server_keys(values: dict[str, Any]) -> list[tuple[str, ...]]:
    unknown = [key for key in values if key not in CONFIG_KEYS]
    return [
        *((key,) for key in unknown if find_meant_name(key, ["mcp_servers"])),
        *(keys for keys in _FOREIGN_SERVER_TABLES if get_table(values, keys)),
    ]


def _locate_misplaced_servers(location: AddonLocation, right: AddonLocation) -> AddonLocation:
    fix = f"define it as [mcp_servers.NAME] in {right.path}"
    misplaced = locate_misplaced("Codex", "MCP servers", location, right, fix)
    # Moving an entry that Codex rejects would keep it from starting.
    is_movable = not any(
        fault
        for name, server in get_table(read_values(location.path), location.keys).items()
        for check in (check_server, check_transport)
        for fault in check(location.path, (name,), as_dict(server), drops=())
    )
    return misplaced if is_movable else replace(misplaced, belongs_in=location)


def _list_unread_files(folder: AddonLocation, names: tuple[str, ...]) -> list[Path]:
    """List the files of these names in a config folder, unless a plugin's manifest may name them."""
    present = [folder.path / name for name in names if os.path.isfile(os.path.join(folder.path, name))]
    return [] if present and os.path.isdir(folder.path.parent / ".codex-plugin") else present


def locate_hooks(environment: UserEnvironment) -> list[AddonLocation]:
    locations = [replace(file, keys=("hooks",)) for file in locate_settings(environment)]
    for folder in locate_config_folders(environment):
        right = replace(folder, path=folder.path / "hooks.json", keys=("hooks",), format=HOOKS_FORMAT)
        locations += locate_hook_tables(right)
        locations += [
            locate_misplaced_hooks(AddonLocation(path, folder.scope, ("hooks",)), right)
            for path in _list_unread_files(folder, ("hooks/hooks.json", "settings.json", "config.json"))
            if os.path.realpath(path) != os.path.realpath(right.path)
        ]
    return locations


def locate_misplaced_hooks(location: AddonLocation, right: AddonLocation) -> AddonLocation:
    misplaced = locate_misplaced("Codex", "hooks", location, right)
    return misplaced if can_accept(read_values(location.path).get("hooks")) else replace(misplaced, belongs_in=location)


def locate_hook_tables(file: AddonLocation) -> list[AddonLocation]:
    """Return a hooks file's table and, if events stand outside it, the top, so that those hooks are listed too."""
    has_loose_events = any(key != "hooks" and find_respelling(key, EVENTS) for key in read_values(file.path))
    return [file, replace(file, keys=())] if has_loose_events else [file]
