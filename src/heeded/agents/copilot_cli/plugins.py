"""Copilot CLI's plugins: installed copies, those of a marketplace on this disk, and those that a repository offers."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from heeded.agents.copilot_cli import TITLE, get_config_folder
from heeded.agents.copilot_cli.formats import MANIFEST_FORMAT, PROJECT_SERVERS_FORMAT
from heeded.agents.copilot_cli.hook_formats import PLUGIN_HOOKS_FORMAT
from heeded.agents.copilot_cli.settings import (
    find_rejection,
    get_repository_top,
    list_settings_files,
    load_state,
    load_written_settings,
    locate_managed_settings,
    locate_server_file,
)
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import AddonLocation, PluginLocation, build_disabled_rule, load_accepted_settings
from heeded.agents.settings_files import LayeredSettings, as_dict, as_list, as_strings, get_nested
from heeded.agents.settings_review import SettingsFault, build_fault, review_settings
from heeded.model.addon import AddonScope, DeliveryRule
from heeded.model.edits import KeyPath, MovePath

OWN_MANIFEST_FOLDERS = (".plugin", ".github/plugin")
_MANIFESTS = (".plugin/plugin.json", "plugin.json", ".github/plugin/plugin.json", ".claude-plugin/plugin.json")
_MARKETPLACES = (
    "marketplace.json",
    *(f"{folder}/marketplace.json" for folder in (*OWN_MANIFEST_FOLDERS, ".claude-plugin")),
)
_DISABLED_RULE = build_disabled_rule("enabledPlugins in settings.json")
_OWN_PARTS = "com.github.copilot"
"""The folder for Copilot CLI's parts in a plugin that follows the Agent Plugins specification."""


def _find_file(folder: Path, names: Sequence[str]) -> Path | None:
    return next(filter(os.path.isfile, (folder / name for name in names)), None)


def locate_plugins(environment: UserEnvironment) -> list[PluginLocation]:
    files = [locate_managed_settings(environment), *list_settings_files(environment)]
    plugins, written = list(_locate_installed(environment, load_accepted_settings(files))), load_written_settings(files)
    markets = (name for table in written.get_all("extraKnownMarketplaces") for name in as_dict(table))
    return plugins + [each for market in dict.fromkeys(markets) for each in _locate_live(environment, written, market)]


def _locate_installed(environment: UserEnvironment, settings: LayeredSettings) -> Iterator[PluginLocation]:
    state, recorded = load_state(environment), set()
    for record in map(as_dict, as_list(state.get("installedPlugins") or state.get("installed_plugins"))):
        name, market = "".join(as_strings(record.get("name"))), "".join(as_strings(record.get("marketplace")))
        usual = get_config_folder(environment) / "installed-plugins" / (market or "_direct") / name
        folder = Path(next(iter(as_strings(record.get("cache_path"))), usual))
        if not name or not os.path.isdir(folder):
            continue
        recorded.add(os.path.realpath(folder))
        # Once the settings have the table, a marketplace's plugin is on only if it says so.
        is_listed = market and settings.get("enabledPlugins") is not None
        is_on = settings.get("enabledPlugins", f"{name}@{market}") if is_listed else record.get("enabled", True)
        yield replace(_read_plugin(name, folder, "user"), rule=None if is_on else _DISABLED_RULE)
    for folder in sorted(get_config_folder(environment).glob("installed-plugins/*/*/")):
        if os.path.realpath(folder) not in recorded and _find_file(folder, _MANIFESTS):
            reason = f"{TITLE} loads only the plugins that it installed, and has no record of this one"
            rule = DeliveryRule(reason, "install it with copilot plugin install", code="not_listed")
            yield replace(_read_plugin(folder.name, folder, "user"), rule=rule)


def _locate_live(environment: UserEnvironment, settings: LayeredSettings, market: str) -> Iterator[PluginLocation]:
    """Locate a marketplace on this disk, and its enabled plugins, which are read where they lie."""
    source, named_in = settings.find("extraKnownMarketplaces", market, "source")
    paths = as_strings(get_nested(source, "path")) if get_nested(source, "source") == "directory" else []
    if not (paths and named_in):
        return
    folder = Path(os.path.normpath(get_repository_top(environment) / paths[0]))
    file, is_borrowed = _find_file(folder, _MARKETPLACES), named_in.parent.name == ".claude"
    if file is None:
        reason, keys = f"{folder} has no marketplace.json", ("extraKnownMarketplaces", market)
        rule = DeliveryRule(reason, "correct its path, or remove it", code="dead_path", source=named_in, keys=keys)
        yield from [] if is_borrowed else [PluginLocation(market, folder, rule=rule, is_marketplace=True)]
        return
    marketplace, offered = _read_marketplace(folder, file, "user")
    yield from [] if is_borrowed else [replace(marketplace, name=market)]
    for name, root in offered.items():
        is_on, enabled_in = settings.find("enabledPlugins", f"{name}@{market}")
        if is_on is not None:
            fault = marketplace.rule or find_rejection(environment, named_in) or find_rejection(environment, enabled_in)
            yield replace(_read_plugin(name, root, "user"), rule=fault if is_on else _DISABLED_RULE)


def locate_published_plugins(top: Path, folders: Sequence[Path]) -> list[PluginLocation]:
    """Locate what is published in Copilot CLI's own folders. A lone plugin.json may be any program's."""
    found: dict[Path, PluginLocation] = {}
    for folder in dict.fromkeys((top, *folders)):
        file = _find_file(folder, [f"{name}/marketplace.json" for name in OWN_MANIFEST_FOLDERS])
        if file:
            found[file], offered = _read_marketplace(folder, file, "project")
            found |= {root: _read_plugin(name, root, "project") for name, root in offered.items()}
        manifest = _find_file(folder, [f"{name}/plugin.json" for name in OWN_MANIFEST_FOLDERS])
        if manifest and folder not in found:
            stated = as_strings(review_settings(manifest, MANIFEST_FORMAT).written.get("name"))
            found[folder] = _read_plugin(next(iter(stated), folder.name), folder, "project")
    return list(found.values())


def _check_marketplace(path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
    missing: list[KeyPath] = [(key,) for key in ("name", "owner", "plugins") if key not in values]
    for index, entry in enumerate(as_list(values.get("plugins"))):
        missing += [("plugins", index, key) for key in ("name", "source") if key not in as_dict(entry)]
    for keys in missing:
        reason = f'{"it" if len(keys) == 1 else "one of its plugins"} has no "{keys[-1]}"'
        yield build_fault("wrong_shape", path, keys, reason, f'add "{keys[-1]}"', drops=())


_MARKETPLACE_FORMAT = replace(MANIFEST_FORMAT, check=_check_marketplace)


def _read_marketplace(folder: Path, file: Path, scope: AddonScope) -> tuple[PluginLocation, dict[str, Path]]:
    """Read a marketplace, and return it with the folders of its local plugins."""
    review, offered, faults = review_settings(file, _MARKETPLACE_FORMAT), {}, []
    base = folder / "".join(as_strings(get_nested(review.written, "metadata", "pluginRoot")))
    for index, entry in enumerate(map(as_dict, as_list(review.written.get("plugins")))):
        name, source = entry.get("name"), entry.get("source")
        if isinstance(name, str) and isinstance(source, str) and as_strings(source) and ":" not in source:
            root = next(filter(os.path.isdir, (base / source, folder / source)), None)
            if root:
                offered[name] = Path(os.path.normpath(root))
            else:
                reason, keys = f"the source of {name} is {source}, which does not exist", ("plugins", index, "source")
                faults.append(
                    DeliveryRule(reason, "correct the path", "full", code="dead_path", source=file, keys=keys)
                )
    rule = next((fault.rule for fault in review.faults), None)
    name = next(iter(as_strings(review.written.get("name"))), folder.name)
    return PluginLocation(name, folder, scope, file, rule, tuple(faults), is_marketplace=True), offered


def _read_plugin(name: str, root: Path, scope: AddonScope) -> PluginLocation:
    """Read a plugin. Without a manifest that can be read, it still has the parts in the usual places."""
    manifest = _find_file(root, _MANIFESTS) or root / "plugin.json"
    review = review_settings(manifest, MANIFEST_FORMAT)
    values, faults = review.accepted, [replace(fault.rule, delivery="full") for fault in review.faults]
    if "agent-plugins.org" in str(values.get("$schema")):
        parts = _locate_specified_parts(root)
    else:
        parts = {key: _locate_named_parts(root, values, key) for key in ("skills", "agents", "commands")}
        parts |= {"hooks": _locate_hooks(root, manifest, values), "mcpServers": _locate_servers(root, manifest, values)}
        faults += _check_named_paths(root, manifest, values)
    return PluginLocation(name, root, scope, manifest, faults=tuple(faults), parts=parts)


def _check_named_paths(root: Path, manifest: Path, values: dict[str, Any]) -> Iterator[DeliveryRule]:
    for key in ("skills", "agents", "commands", "hooks", "mcpServers"):
        for name in as_strings(values.get(key)):
            if not os.path.exists(root / name):
                reason, fix = f'its "{key}" has {name}, which does not exist', "correct the path"
            elif key == "skills" and os.path.isfile(root / name):
                reason, fix = f'its "skills" has {name}, which is a file', "name the skill's folder"
            else:
                continue
            yield DeliveryRule(reason, fix, "full", code="dead_path", source=manifest, keys=(key,))


def _locate_part(path: Path, key: str, rule: DeliveryRule | None = None) -> list[AddonLocation]:
    """Locate one folder of parts. Only skills are found at any depth."""
    files = sorted(path.glob("*.md")) if key != "skills" and os.path.isdir(path) else [path]
    return [AddonLocation(each, "plugin", rule=rule, recursive=True) for each in files]


def _locate_named_parts(root: Path, values: dict[str, Any], key: str) -> list[AddonLocation]:
    """Locate the folders that the manifest names, which replace the usual one."""
    usual, named = root / key, [Path(os.path.normpath(root / name)) for name in as_strings(values.get(key))]
    named = [path for path in named if key != "skills" or not os.path.isfile(path)] if key in values else [usual]
    locations = [each for path in named for each in _locate_part(path, key)]
    reason = f'{TITLE} reads only what "{key}" in the manifest names'
    rule = DeliveryRule(reason, f'add it to "{key}"', code="not_listed", is_guess=bool(named))
    return locations if usual in named else locations + _locate_part(usual, key, rule)


def _locate_hooks(root: Path, manifest: Path, values: dict[str, Any]) -> list[AddonLocation]:
    named = as_strings(values.get("hooks")) or ["hooks.json", "hooks/hooks.json"]
    file = manifest if isinstance(values.get("hooks"), dict) else _find_file(root, named)
    return [AddonLocation(file, "plugin", ("hooks",), format=PLUGIN_HOOKS_FORMAT)] if file else []


def _locate_servers(root: Path, manifest: Path, values: dict[str, Any]) -> list[AddonLocation]:
    file = _find_file(root, [".mcp.json", ".github/mcp.json", *as_strings(values.get("mcpServers"))])
    file = file or (manifest if isinstance(values.get("mcpServers"), dict) else None)
    return locate_server_file(file, "plugin", PROJECT_SERVERS_FORMAT) if file else []


def _locate_specified_parts(root: Path) -> dict[str, list[AddonLocation]]:
    """Locate the parts of a plugin that declares the Agent Plugins schema."""
    own, hooks = root / _OWN_PARTS, AddonLocation(root, "plugin", ("hooks",), format=PLUGIN_HOOKS_FORMAT)
    parts = {
        "skills": [AddonLocation(root / "skills", "plugin")],
        "mcpServers": locate_server_file(root / "mcp.json", "plugin", PROJECT_SERVERS_FORMAT),
        "hooks": [replace(hooks, path=own / "hooks/hooks.json")],
        **{key: _locate_part(own / key, key) for key in ("agents", "commands")},
    }
    if os.path.exists(root / ".claude-plugin"):  # What lies at the top is then Claude Code's.
        return parts
    for key in ("agents", "commands"):
        for file in (file for file in sorted(root.glob(f"{key}/*.md")) if not os.path.lexists(own / key / file.name)):
            parts[key].append(AddonLocation(file, "plugin", rule=_build_move(file, own / key / file.name)))
    unread = _find_file(root, ("hooks.json", "hooks/hooks.json"))
    if unread and not os.path.lexists(own / "hooks/hooks.json"):
        parts["hooks"].append(replace(hooks, path=unread, rule=_build_move(unread, own / "hooks/hooks.json")))
    return parts


def _build_move(file: Path, target: Path) -> DeliveryRule:
    reason = f"its plugin declares the Agent Plugins schema, so {TITLE} looks for it only in {_OWN_PARTS}"
    return DeliveryRule(reason, f"move it to {target}", code="misplaced", repair=(MovePath(file, target),))
