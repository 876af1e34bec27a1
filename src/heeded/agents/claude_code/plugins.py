"""Finds Claude Code's plugins and marketplaces: those that the user has, and those that a repository publishes."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from heeded.agents.agent import find_newest_plugins
from heeded.agents.claude_code import TITLE, get_config_folder
from heeded.agents.claude_code.plugin_format import LISTING, LISTING_FILE, MANIFEST, MANIFEST_FILE, check_entry
from heeded.agents.claude_code.plugin_parts import Declaration, mark_skipped_links, read_plugin
from heeded.agents.claude_code.settings import (
    get_state_file,
    list_managed_files,
    list_own_folders,
    list_settings_files,
    load_project_state,
    load_settings,
    name_setting,
    read_written,
)
from heeded.agents.claude_code.settings_format import SETTINGS_FILE
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import PluginLocation, build_disabled_rule, build_untrusted_rule, load_accepted_settings
from heeded.agents.settings_files import LayeredSettings, as_dict, as_list, as_strings, get_nested
from heeded.agents.settings_review import review_settings
from heeded.model.addon import AddonScope, DeliveryRule

_SKILLS_MARKET = "skills-dir"
_OWN_MARKETS = ("builtin", "inline", "synced", _SKILLS_MARKET)
"""The names after `@` that stand for no marketplace."""


class _Marketplace:
    """A marketplace's list of plugins. Those of one that `is_local` are read where they are, not from the cache."""

    def __init__(self, file: Path, *, is_local: bool) -> None:
        self.file, self.is_local = file, is_local
        self.folder = file.parent.parent if file.parent.name == ".claude-plugin" else file.parent
        self.review = review_settings(file, LISTING_FILE)
        listed = as_list(self.review.written.get("plugins"))
        self.entries = [
            Declaration(file, ("plugins", index), as_dict(entry), listed) for index, entry in enumerate(listed)
        ]

    def find_entry(self, name: str) -> Declaration | None:
        return next((entry for entry in self.entries if entry.values.get("name") == name), None)

    def find_folder(self, entry: Declaration) -> Path | None:
        """Return the folder of a plugin that lies in the marketplace itself."""
        source, root = entry.values.get("source"), get_nested(self.review.written, "metadata", "pluginRoot")
        if not isinstance(source, str) or "\0" in source:
            return None
        base = root if isinstance(root, str) and not source.startswith(".") else ""
        path = Path(os.path.normpath(self.folder / base / source))
        return path if path.is_relative_to(self.folder) else None

    def list_faults(self, entry: Declaration | None = None) -> list[DeliveryRule]:
        """List the faults for which the whole list, or else one entry, is rejected."""
        if entry is None:
            return [fault.rule for fault in self.review.faults]
        has_root = isinstance(get_nested(self.review.written, "metadata", "pluginRoot"), str)
        return list(check_entry(self.file, entry.values, entry.keys, has_root))

    def check_source(self, entry: Declaration) -> DeliveryRule | None:
        folder = self.find_folder(entry)
        if folder is None or os.path.isdir(folder):
            return None
        reason = f"the source {entry.values['source']} of the plugin {entry.values['name']} is not a folder"
        keys = (*entry.keys, "source")
        return DeliveryRule(reason, "correct the source", code="dead_path", source=self.file, keys=keys)

    def locate(self, name: str, scope: AddonScope, faults: Sequence[DeliveryRule] = ()) -> PluginLocation:
        fatal = self.list_faults()
        others = (*fatal[1:], *(replace(rule, delivery="full") for rule in faults))
        return PluginLocation(name, self.file, scope, self.file, next(iter(fatal), None), others, is_marketplace=True)


class _InstalledPlugins:
    def __init__(self, environment: UserEnvironment) -> None:
        self.environment, self.settings = environment, load_settings(environment)
        self.config = get_config_folder(environment)
        self.cached = find_newest_plugins(self.config)
        self.installs = as_dict(LayeredSettings(self.config / "plugins/installed_plugins.json").get("plugins"))
        self.known_file = self.config / "plugins/known_marketplaces.json"
        self.known = as_dict(LayeredSettings(self.known_file).get())
        self.markets: dict[str, _Marketplace | None] = {}

    def list_all(self) -> Iterator[PluginLocation]:
        tables = (read_written(file).get("enabledPlugins") for file in list_settings_files(self.environment))
        enabled = [key for table in tables for key in as_dict(table)]
        for key in dict.fromkeys([*self.cached, *self.installs, *enabled]):
            name, _, market = key.partition("@")
            if market and market not in _OWN_MARKETS:
                yield from self._locate(key, name, market)
        yield from self._locate_in_skill_folders()
        for name in dict.fromkeys([*self.known, *self.markets]):
            found = self._get_market(name)
            if found and os.path.isfile(found.file):
                yield found.locate(name, "user")

    def _get_market(self, name: str) -> _Marketplace | None:
        if name not in self.markets:
            known = as_dict(self.known.get(name))
            source = as_dict(known.get("source") or self.settings.get("extraKnownMarketplaces", name, "source"))
            is_local = source.get("source") in ("directory", "file")
            places = as_strings([known.get("installLocation"), source.get("path") if is_local else None])
            path = Path(os.path.normpath(self.environment.project / places[0])) if places else None
            file = path and (path if os.path.isfile(path) else path / LISTING)
            self.markets[name] = _Marketplace(file, is_local=is_local) if file else None
        return self.markets[name]

    def _is_enabled(self, key: str) -> bool:
        return self.settings.get("enabledPlugins", key) is True

    def _is_enabled_by_project(self, key: str) -> bool:
        file = self.settings.find("enabledPlugins", key)[1]
        return bool(file and file.parent.name == ".claude" and file.parent != self.config)

    def _find_installed(self, key: str) -> Path | None:
        """Return the folder of a plugin's copy. A project that enables one needs it installed for itself or for all."""
        here = {str(folder) for folder in self.environment.list_repository_folders()}
        records = [as_dict(each) for each in as_list(self.installs.get(key)) or [self.installs.get(key)] if each]
        fitting = [each for each in records if str(each.get("projectPath")) in here]
        fitting += [each for each in records if each.get("scope") not in ("project", "local")]
        if records and not fitting and self._is_enabled(key) and self._is_enabled_by_project(key):
            return None
        paths = as_strings([each.get("installPath") for each in fitting or records])
        return next(map(Path, filter(os.path.isdir, paths)), self.cached.get(key))

    def _locate(self, key: str, name: str, market_name: str) -> Iterator[PluginLocation]:
        market, folder = self._get_market(market_name), self._find_installed(key)
        entry = market.find_entry(name) if market else None
        rule = self._check_listing(key, market, entry, has_copy=folder is not None)
        if market and entry and market.is_local and not (market.list_faults(entry) and folder):
            own = market.find_folder(entry)
            folder = own if own and os.path.isdir(own) else folder
        scope: AddonScope = "project" if self._is_enabled_by_project(key) else "user"
        if folder is None:
            if self._is_enabled(key):
                file = self.settings.find("enabledPlugins", key)[1] or self.config
                yield PluginLocation(name, file, scope, rule=rule or self._build_missing_rule(key))
            return
        plugin = read_plugin(name, folder, scope, None if market and market.list_faults(entry) else entry)
        if market and market.is_local and folder.is_relative_to(market.folder):
            plugin = mark_skipped_links(plugin, market.folder)
        if not self._is_enabled(key):
            yield replace(plugin, rule=self._explain_disabled(key))
        elif rule and rule.delivery == "full":
            yield replace(plugin, faults=(*plugin.faults, rule))
        else:
            yield replace(plugin, rule=rule or plugin.rule or self._check_dependencies(plugin, market_name))

    def _explain_disabled(self, key: str) -> DeliveryRule:
        """Return why a plugin is off, which may be that the file that enables it is ignored."""
        keys = ("enabledPlugins", key)
        for file in list_settings_files(self.environment) if self.settings.get(*keys) is None else ():
            review = review_settings(file.path, file.format or SETTINGS_FILE)
            if get_nested(review.written, *keys) and (rules := review.list_rules(keys)):
                return replace(rules[0], is_side_effect=True)
        return build_disabled_rule(name_setting(self.settings, *keys))

    def _build_rule(self, key: str, reason: str, fix: str) -> DeliveryRule:
        # On a machine where the agent has never run, such as in CI, no plugin that a project enables is installed.
        is_unused = not os.path.isfile(get_state_file(self.environment)) and self._is_enabled_by_project(key)
        file, keys = self.settings.find("enabledPlugins", key)[1], ("enabledPlugins", key)
        return DeliveryRule(reason, fix, code="dead_path", source=file, keys=keys, is_guess=is_unused)

    def _build_missing_rule(self, key: str) -> DeliveryRule:
        state = "installed only for another project" if self._has_other_project(key) else "not installed"
        reason = f"{key} is enabled, but {state}"
        option = " --scope project" * self._is_enabled_by_project(key)
        return self._build_rule(key, reason, f"run claude plugin install {key}{option}")

    def _has_other_project(self, key: str) -> bool:
        paths = as_strings([get_nested(each, "installPath") for each in as_list(self.installs.get(key))])
        return any(map(os.path.isdir, paths))

    def _check_listing(
        self, key: str, market: _Marketplace | None, entry: Declaration | None, *, has_copy: bool
    ) -> DeliveryRule | None:
        """Return why a plugin's marketplace keeps it from loading."""
        name, _, market_name = key.partition("@")
        is_declared = self.settings.get("extraKnownMarketplaces", market_name) is not None
        if is_declared and market_name not in self.known and not has_copy and self._is_enabled_by_project(key):
            reason = f"{TITLE} adds the marketplace {market_name} only once the folder is trusted"
            return DeliveryRule(reason, f"start {TITLE} here, and install {key}", until_trusted=True)
        if market is None:
            reason = f"{key} is enabled, but the marketplace {market_name} has not been added"
            rule = self._build_rule(key, reason, "add it with claude plugin marketplace add")
            # Copies without any record of marketplaces were put there by other means, which may supply that too.
            is_unclear = has_copy and not os.path.isfile(self.known_file)
            return replace(rule, delivery="full", is_guess=True) if is_unclear else rule
        if not os.path.isfile(market.file):
            fix = f"run claude plugin marketplace update {market_name}, or add the marketplace again"
            return self._build_rule(key, f"{TITLE} needs {market.file} to load {key}, and it does not exist", fix)
        if faults := market.list_faults():
            return replace(faults[0], is_side_effect=True)
        if entry is None:
            reason = f"{key} is enabled, but the marketplace {market_name} lists no plugin {name}"
            return self._build_rule(key, reason, "correct the name, or update the marketplace")
        if faults := market.list_faults(entry):
            return None if has_copy else faults[0]
        return market.check_source(entry) if market.is_local else None

    def _check_dependencies(self, plugin: PluginLocation, market: str) -> DeliveryRule | None:
        manifest = plugin.path / MANIFEST
        for index, each in enumerate(as_list(review_settings(manifest, MANIFEST_FILE).accepted.get("dependencies"))):
            key = _spell_dependency(each, market)
            if key and not self._is_enabled(key) and key not in self.installs:
                reason = f"{TITLE} loads nothing of the plugin, because it depends on {key}, which is not installed"
                fix, keys = f"run claude plugin install {key}", ("dependencies", index)
                return DeliveryRule(reason, fix, code="dead_path", source=manifest, keys=keys)
        return None

    def _locate_in_skill_folders(self) -> Iterator[PluginLocation]:
        """Locate the folders among the skills that have a manifest. Each is a plugin that needs no installing."""
        for folder, scope in list_own_folders(self.environment):
            for path in _list_manifest_folders(folder / "skills"):
                plugin = read_plugin(path.name, path, scope, has_root_skill=False)
                yield replace(plugin, rule=self._check_skill_folder(plugin) or plugin.rule)

    def _check_skill_folder(self, plugin: PluginLocation) -> DeliveryRule | None:
        key = f"{plugin.name}@{_SKILLS_MARKET}"
        if self.settings.get("enabledPlugins", key) is False:
            return build_disabled_rule(name_setting(self.settings, "enabledPlugins", key))
        managed = load_accepted_settings(list_managed_files(self.environment))
        allowed = managed.get("strictKnownMarketplaces")
        if allowed is not None and _SKILLS_MARKET not in repr(allowed):
            return build_disabled_rule(name_setting(managed, "strictKnownMarketplaces"))
        if managed.get("strictPluginOnlyCustomization"):
            return build_disabled_rule(name_setting(managed, "strictPluginOnlyCustomization"))
        is_trusted = plugin.scope == "user" or load_project_state(self.environment).get("hasTrustDialogAccepted")
        return None if is_trusted or plugin.rule else build_untrusted_rule(TITLE)


def _spell_dependency(dependency: Any, market: str) -> str | None:
    if isinstance(dependency, dict):
        return f"{dependency.get('name')}@{dependency.get('marketplace', market)}"
    name, _, rest = str(dependency).partition("@")
    stated = rest.partition("@")[0]
    return f"{name}@{stated if stated[:1].isalpha() else market}"  # A version may follow the name instead.


def _list_manifest_folders(folder: Path) -> list[Path]:
    with suppress(OSError):
        return [folder / name for name in sorted(os.listdir(folder)) if os.path.isfile(f"{folder}/{name}/{MANIFEST}")]
    return []


def locate_plugins(environment: UserEnvironment) -> list[PluginLocation]:
    return list(_InstalledPlugins(environment).list_all())


def locate_published(top: Path, folders: Sequence[Path]) -> list[PluginLocation]:
    """Locate the marketplaces in `folders`, the plugins that they list, and the plugins that none lists."""
    located: list[PluginLocation] = []
    for folder in (folder for folder in folders if os.path.isfile(folder / LISTING)):
        market, plugins = _Marketplace(folder / LISTING, is_local=True), []
        faults: list[DeliveryRule] = []
        for entry in market.entries:
            source, own = market.find_folder(entry), market.list_faults(entry)
            faults += own
            if source and os.path.isdir(source):
                plugin = read_plugin(str(entry.values.get("name") or source.name), source, "project", entry)
                cause = next(iter(own or market.list_faults()), None)
                plugins.append(replace(plugin, rule=plugin.rule or (cause and replace(cause, is_side_effect=True))))
            elif not own:
                faults += filter(None, [market.check_source(entry)])
        name = "".join(as_strings(market.review.written.get("name"))) or folder.name
        located += [market.locate(name, "project", faults), *plugins]
    listed = {plugin.path for plugin in located if not plugin.is_marketplace}
    alone = (folder for folder in folders if folder not in listed and os.path.isfile(folder / MANIFEST))
    return [*located, *(read_plugin(folder.name, folder, "project") for folder in alone)]
