"""Codex's plugins and marketplaces: which copy it loads, and which parts a manifest gives it."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from heeded.agents.codex import get_config_folder, read_values
from heeded.agents.codex.config_checks import check_server, check_transport
from heeded.agents.codex.hook_rules import HOOKS_FORMAT, check_hooks
from heeded.agents.codex.settings import load_config, locate_hook_tables, locate_misplaced_hooks, resolve_setting_path
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import AddonLocation, PluginLocation, build_disabled_rule
from heeded.agents.settings_files import LayeredSettings, as_dict, as_list, as_strings, get_nested
from heeded.agents.settings_review import SettingsFault, SettingsFormat, build_fault, get_table, review_settings
from heeded.agents.value_shapes import LIST, TABLE, TEXT, TEXTS, build_choice, check_shapes
from heeded.model.addon import AddonScope, DeliveryRule, SetupFault
from heeded.model.edits import KeyPath, MovePath, SetupEdit, SetValue

_MANIFESTS = (".codex-plugin/plugin.json", ".claude-plugin/plugin.json", ".cursor-plugin/plugin.json")
_MARKETPLACES = (".agents/plugins/marketplace.json", ".claude-plugin/marketplace.json")
_USUAL_PARTS = {"skills": "skills", "hooks": "hooks/hooks.json", "mcpServers": ".mcp.json"}
_MIGRATED_COMMANDS = ".codex-plugin/migrated-command-skills"
"""When Codex installs a plugin, it turns the slash commands into skills in this folder."""
_MANIFEST_FIELDS = {"name": TEXT, "version": TEXT, "description": TEXT, "keywords": TEXTS, "interface": TABLE}
_POLICY_FIELDS = {
    "installation": build_choice("AVAILABLE", "NOT_AVAILABLE", "INSTALLED_BY_DEFAULT"),
    "authentication": build_choice("ON_INSTALL", "ON_USE"),
}
_ROOT_VARIABLE = re.compile(r"\$\{?(?:CLAUDE_|CODEX_)?PLUGIN_ROOT\}?")


def _find_server_keys(values: dict[str, Any], keys: tuple[str, ...]) -> tuple[str, ...]:
    """Return the keys of a plugin's servers, which may stand with or without "mcpServers" around them."""
    return (*keys, "mcpServers") if "mcpServers" in get_table(values, keys) else keys


def _check_servers(path: Path, values: dict[str, Any], top: tuple[str, ...] = ()) -> Iterator[SettingsFault]:
    table = _find_server_keys(values, top)
    for name, server in get_table(values, table).items():
        keys = (*table, name)
        if not isinstance(server, dict):
            continue
        if name in ("mcp_servers", "servers") and "command" not in server and "url" not in server:
            reason, fix = f'Codex does not read a plugin\'s servers under "{name}"', 'rename it to "mcpServers"'
            yield build_fault("misplaced", path, keys, reason, fix, drops=keys)
            continue
        yield from check_server(path, keys, server, drops=keys)
        yield from check_transport(path, keys, server, drops=keys)
        words = as_strings(server.get("command")) + as_strings(server.get("args"))
        variable = next(filter(None, map(_ROOT_VARIABLE.match, words)), None)
        if variable:
            reason = f"Codex does not replace {variable[0]} in the command of a server"
            fix = 'set "cwd" to ".", and start the path with ./'
            yield build_fault("missing_program", path, keys, reason, fix, drops=keys)


def _check_manifest(path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
    yield from check_shapes(path, (), {k: v for k, v in values.items() if v is not None}, _MANIFEST_FIELDS)
    if isinstance(values.get("mcpServers"), dict):
        yield from _check_servers(path, values, ("mcpServers",))
    for fault in check_hooks(path, get_nested(values, "hooks", "hooks"), ("hooks", "hooks")):
        yield replace(fault, drops=("hooks",)) if fault.drops == () else fault


def _check_marketplace(path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
    def require(keys: KeyPath, table: Any, *fields: str) -> Iterator[SettingsFault]:
        for field in (field for field in fields if field not in as_dict(table)):
            reason = f'{"one of its plugins" if keys else "it"} has no "{field}"'
            yield build_fault("wrong_shape", path, keys, reason, f'add "{field}"', drops=())

    yield from require((), values, "name", "plugins")
    yield from check_shapes(path, (), values, {"name": TEXT, "plugins": LIST})
    for index, entry in enumerate(as_list(values.get("plugins"))):
        yield from require(("plugins", index), entry, "name", "source")
        policy = as_dict(get_nested(entry, "policy"))
        yield from check_shapes(path, ("plugins", index, "policy"), policy, _POLICY_FIELDS)


_SERVERS_FORMAT = SettingsFormat(title="Codex", allows_byte_order_mark=False, check=_check_servers)
_MANIFEST_FORMAT = replace(_SERVERS_FORMAT, check=_check_manifest)
_MARKETPLACE_FORMAT = replace(_SERVERS_FORMAT, check=_check_marketplace)


def _report(code: SetupFault, file: Path, keys: KeyPath, reason: str, fix: str, *repair: SetupEdit) -> DeliveryRule:
    """Build a fault that leaves the rest of the plugin or the marketplace working."""
    return build_fault(code, file, keys, reason, fix, *repair, drops=None).rule


def locate_plugins(environment: UserEnvironment) -> list[PluginLocation]:
    settings, cached = load_config(environment), _find_cached_plugins(get_config_folder(environment))
    plugins = []
    for key, folder in cached.items():
        plugin = _read_plugin(folder, key.partition("@")[0], "user")
        plugins.append(replace(plugin, rule=_check_switches(settings, key) or plugin.rule))
    for key in dict.fromkeys(key for table in settings.get_all("plugins") for key in as_dict(table)):
        name, _, market = key.partition("@")
        _, file = settings.find("plugins", key)
        # Codex fetches OpenAI's own plugins by itself.
        if file and market and key not in cached and not market.startswith("openai-"):
            reason = f"{file.name} switches it on, but it is not installed"
            fault = build_fault("dead_path", file, ("plugins", key), reason, f"run codex plugin add {key}", drops=())
            plugins.append(PluginLocation(name, file, rule=_check_switches(settings, key) or fault.rule))
    return [*plugins, *_locate_marketplaces(environment, settings)]


def _check_switches(settings: LayeredSettings, key: str) -> DeliveryRule | None:
    if settings.get("features", "plugins") is False:
        return build_disabled_rule("plugins = false under [features] in config.toml")
    is_on = settings.get("plugins", key) is not None and settings.get("plugins", key, "enabled") is not False
    return None if is_on else build_disabled_rule("[plugins] in config.toml")


def _find_cached_plugins(config: Path) -> dict[str, Path]:
    """Return the folder that Codex loads for each `PLUGIN@MARKET`: the one named local, or the highest version."""

    def rank(folder: Path) -> tuple[bool, list[int], str]:
        version = re.match(r"(\d{1,18})\.(\d{1,18})\.(\d{1,18})(-?)", folder.name)
        numbers = [*map(int, version.groups()[:3]), not version[4]] if version else []
        return folder.name == "local", numbers, folder.name

    folders = sorted(filter(os.path.isdir, config.glob("plugins/cache/*/*/*")), key=rank)
    return dict(sorted({f"{path.parent.name}@{path.parents[1].name}": path for path in folders}.items()))


def _find_manifest(folder: Path) -> Path | None:
    if "agent-plugins.org" in str(read_values(folder / "plugin.json").get("$schema")):
        return folder / "plugin.json"
    return next(filter(os.path.isfile, (folder / name for name in _MANIFESTS)), None)


def _read_plugin(folder: Path, name: str, scope: AddonScope) -> PluginLocation:
    manifest = _find_manifest(folder)
    review = review_settings(manifest or folder / _MANIFESTS[0], _MANIFEST_FORMAT)
    rule = next((fault.rule for fault in review.faults if fault.drops == ()), None)
    if not manifest:
        manifest, reason = folder / _MANIFESTS[0], f"Codex loads no plugin that lacks {_MANIFESTS[0]}"
        rule = DeliveryRule(reason, "add that file", code="dead_path")
    parts: dict[str, Sequence[AddonLocation]] = {"commands": []}
    faults: list[DeliveryRule] = []
    for key, usual in _USUAL_PARTS.items():
        paths = _resolve_paths(folder, manifest, key, review.written.get(key), faults)
        parts[key] = _locate_parts(folder, manifest, key, paths or [folder / usual], review.written.get(key))
    if manifest.parent == folder:  # The Agent Plugins format fixes the places, and has its own rules for servers.
        parts["mcpServers"] = [AddonLocation(folder / "mcp.json", "plugin", ("mcpServers",))]
    name = next(iter(as_strings([review.written.get("name")])), name)
    return PluginLocation(name, folder, scope, manifest, rule, tuple(faults), parts)


def _resolve_paths(folder: Path, manifest: Path, key: str, value: Any, faults: list[DeliveryRule]) -> list[Path]:
    """Return the paths that a manifest validly names under `key`, and add to `faults` what is wrong with any."""
    usual, paths = folder / _USUAL_PARTS[key], []
    for index, written in enumerate(value if isinstance(value, list) else [value]):
        if not isinstance(written, str) or not written or "\0" in written:
            continue
        keys: KeyPath = (key, index) if isinstance(value, list) else (key,)
        path = Path(os.path.normpath(folder / written))
        is_inside = path != folder and path.is_relative_to(folder) and ".." not in written.split("/")
        if key == "mcpServers" and isinstance(value, list):
            reason, fix = 'Codex ignores a list under "mcpServers"', "name one file"
            faults += [_report("wrong_shape", manifest, keys, reason, fix)] if path != usual else []
        elif not is_inside or not written.startswith("./"):
            # Codex falls back on the usual place, so that one works however it is written.
            if path != usual:
                reason = f'Codex ignores "{written}" under "{key}", which must start with ./ and lead into the plugin'
                repair = [SetValue(manifest, keys, f"./{written}")] if is_inside and os.path.exists(path) else []
                faults.append(_report("wrong_shape", manifest, keys, reason, "write it as ./PATH", *repair))
        else:
            paths.append(path)
            if not os.path.exists(path):
                reason = f'"{key}" names {written}, which does not exist'
                faults.append(_report("dead_path", manifest, keys, reason, "correct the path, or remove it"))
            elif key == "skills" and os.path.isfile(path):
                reason, parent = (
                    f'"skills" names the file {written}, and Codex needs a folder',
                    os.path.dirname(written),
                )
                repair = [SetValue(manifest, keys, parent)] if path.name == "SKILL.md" and parent != "." else []
                faults.append(_report("wrong_shape", manifest, keys, reason, "name the skill's folder", *repair))
    if key == "hooks" and isinstance(value, dict) and value.keys() - {"hooks", "description"}:
        reason, fix = 'Codex ignores events that stand directly under "hooks"', 'nest them in a second "hooks"'
        faults.append(_report("wrong_shape", manifest, (key,), reason, fix, SetValue(manifest, (key,), {key: value})))
    return paths


def _locate_parts(folder: Path, manifest: Path, key: str, paths: list[Path], value: Any) -> list[AddonLocation]:
    if key == "skills":
        return _locate_skills(folder, manifest, paths)
    if key == "mcpServers":
        file, form = (manifest, _MANIFEST_FORMAT) if isinstance(value, dict) else (paths[0], _SERVERS_FORMAT)
        keys = _find_server_keys(read_values(file), (key,) if file == manifest else ())
        return [AddonLocation(file, "plugin", keys, format=form)]
    if isinstance(value, dict) and value.keys() <= {"hooks", "description"}:
        return [AddonLocation(manifest, "plugin", ("hooks", "hooks"), format=_MANIFEST_FORMAT)]
    files = [AddonLocation(path, "plugin", ("hooks",), format=HOOKS_FORMAT) for path in paths]
    locations = [table for file in files for table in locate_hook_tables(file)]
    # Next to another agent's manifest, a hooks.json at the top may be that agent's.
    is_loose = not value and os.path.isfile(folder / "hooks.json") and not os.path.isfile(paths[0])
    if is_loose and list(folder.glob("*/plugin.json")) == [folder / _MANIFESTS[0]]:
        loose = AddonLocation(folder / "hooks.json", "plugin", ("hooks",))
        locations.append(locate_misplaced_hooks(loose, files[0]))
    return locations


def _locate_skills(folder: Path, manifest: Path, paths: list[Path]) -> list[AddonLocation]:
    usual = folder / "skills"
    locations = [AddonLocation(path, "plugin", recursive=True) for path in (*paths, folder / _MIGRATED_COMMANDS)]
    if usual in paths:
        return locations
    reason = f'Codex loads only the skills that "skills" in {manifest.name} names'
    rule = DeliveryRule(reason, "add its folder there", code="not_listed", source=manifest, keys=("skills",))
    # A manifest that names a folder of its own leaves the usual one to other agents.
    has_own_folder = any(os.path.isdir(path) and not path.is_relative_to(usual) for path in paths)
    rule = replace(rule, code=None, intended=True) if has_own_folder else rule
    return [*locations, AddonLocation(usual, "plugin", rule=rule, recursive=True)]


def _locate_marketplaces(environment: UserEnvironment, settings: LayeredSettings) -> Iterator[PluginLocation]:
    folders: dict[Path, AddonScope] = {environment.list_repository_folders()[-1]: "project", environment.home: "user"}
    for folder, scope in folders.items():
        if os.path.isfile(folder / _MARKETPLACES[0]):
            yield _read_marketplace(folder, folder / _MARKETPLACES[0], scope)
    for name in dict.fromkeys(name for table in settings.get_all("marketplaces") for name in as_dict(table)):
        source, file = settings.find("marketplaces", name, "source")
        if not file or not as_strings([source]) or settings.get("marketplaces", name, "source_type") != "local":
            continue
        folder = resolve_setting_path(environment, file, source)
        manifest = next(filter(os.path.isfile, (folder / each for each in _MARKETPLACES)), None)
        if manifest:
            yield _read_marketplace(folder, manifest, "user")
        elif not name.startswith("openai-"):
            keys, reason = ("marketplaces", name, "source"), f"its source, {source}, has no {_MARKETPLACES[0]}"
            fault = build_fault("dead_path", file, keys, reason, "correct the path, or remove the entry", drops=())
            yield PluginLocation(name, file, rule=fault.rule, is_marketplace=True)


def _read_marketplace(folder: Path, manifest: Path, scope: AddonScope) -> PluginLocation:
    review = review_settings(manifest, _MARKETPLACE_FORMAT)
    faults = [
        fault
        for index, entry in enumerate(as_list(review.written.get("plugins")))
        for fault in _check_listed_plugin(folder, manifest, index, as_dict(entry))
    ]
    name = next(iter(as_strings([review.written.get("name")])), folder.name)
    rule = review.faults[0].rule if review.faults else None
    return PluginLocation(name, folder, scope, manifest, rule, tuple(faults), is_marketplace=True)


def _check_listed_plugin(folder: Path, file: Path, index: int, entry: dict[str, Any]) -> Iterator[DeliveryRule]:
    """Yield the reason why Codex cannot install a plugin whose source is a folder."""
    name, written = entry.get("name"), entry.get("source")
    keys: KeyPath = ("plugins", index, "source")
    if get_nested(written, "source") == "local":
        written, keys = get_nested(written, "path"), (*keys, "path")
    if not isinstance(written, str) or "\0" in written:
        return
    plugin = Path(os.path.normpath(folder / written))
    if written.split("/")[0] != "." or ".." in written.split("/"):
        reason = f"Codex skips {name}, since its source must start with ./ and stay inside {folder}"
        is_inside = os.path.isdir(plugin) and ".." not in written and not os.path.isabs(written)
        repair = [SetValue(file, keys, f"./{written}")] if is_inside else []
        yield _report("wrong_shape", file, keys, reason, "write it as ./PATH", *repair)
    elif not os.path.isdir(plugin):
        reason = f"the source of {name}, {written}, does not exist"
        yield _report("dead_path", file, keys, reason, f"correct the path, which starts from {folder}")
    elif manifest := _find_manifest(plugin):
        own = read_values(manifest).get("name")
        if own and name and own != name:
            reason = f"Codex cannot install {name}, since its manifest calls it {own}"
            yield _report("wrong_shape", file, ("plugins", index, "name"), reason, "give both the same name")
    elif entry.keys() <= {"name", "source", "policy"}:  # From any other field, Codex makes a manifest itself.
        reason = f"Codex cannot install {name}, since {written} has no {_MANIFESTS[0]}"
        yield _report("dead_path", file, keys, reason, "add that file")


def locate_published(top: Path, folders: Sequence[Path]) -> list[PluginLocation]:
    """Locate what a repository offers to Codex. What has only another agent's manifest is left to that agent."""
    found = []
    for folder in folders:
        right, wrong = folder / _MARKETPLACES[0], folder / ".codex-plugin/marketplace.json"
        if os.path.isfile(folder / _MANIFESTS[0]):
            found.append(_read_plugin(folder, folder.name, "project"))
        if os.path.isfile(right):
            found.append(_read_marketplace(folder, right, "project"))
        elif os.path.isfile(wrong) and not os.path.isfile(folder / _MARKETPLACES[1]):
            reason, move = "Codex reads no marketplace in .codex-plugin", (MovePath(wrong, right),)
            rule = DeliveryRule(reason, f"move it to {right}", code="misplaced", source=wrong, repair=move)
            found.append(replace(_read_marketplace(folder, wrong, "project"), rule=rule))
    return found


def get_command_variables(environment: UserEnvironment, plugin: Path | None) -> dict[str, str]:
    return dict.fromkeys(("PLUGIN_ROOT", "CLAUDE_PLUGIN_ROOT"), str(plugin)) if plugin else {}
