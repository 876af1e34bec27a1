"""Lists every add-on on disk, with the agents that look for it there."""

import os
from collections import Counter
from collections.abc import Container, Iterator
from pathlib import Path

from msgspec.structs import replace

from heeded.addons.addon import Addon, AddonFileCache, AddonReader, DiscoveredAddon
from heeded.addons.instructions import discover_instruction_files, find_addon_subfolders
from heeded.addons.servers_and_hooks import discover_definitions
from heeded.agents import list_agents
from heeded.agents.agent import Agent, SkillRoot
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import (
    AddonLocation,
    AgentLayout,
    DeliveryBudget,
    DeliveryRule,
    DeliveryRuleInput,
    PluginLocation,
    find_nothing,
    get_layout,
)
from heeded.agents.settings_files import LayeredSettings, as_strings, load_settings
from heeded.util.text import to_storable_text
from heeded.util.walking import list_tree


def inventory(
    environment: UserEnvironment, agents: list[Agent] | None = None, only_skills: Container[str] | None = None
) -> list[Addon]:
    """List the add-ons of every kind. If `only_skills` is given, skill files at other paths are skipped."""
    addons: dict[tuple[object, ...], Addon] = {}
    documents, below = AddonFileCache(only_skills), find_addon_subfolders(environment)
    for agent in agents or list_agents():
        layout = get_layout(agent)
        rules = layout.rules(environment) if layout else lambda entry: None
        ranks: Counter[str] = Counter()
        winners: dict[tuple[str, str], str] = {}
        for sighting in _discover_addons(agent, layout, environment, below, documents):
            seen = sighting.addon
            addon = addons.setdefault((seen.kind, *sighting.identity), seen)
            rule = sighting.rule if sighting.rule and not sighting.rule.until_trusted else None
            rule = rule or rules(DeliveryRuleInput(seen.kind, seen.name, Path(seen.path), seen.scope, sighting.fields))
            rule, winner = rule or sighting.rule, None
            # A file that is skipped in its own right may still be imported.
            earlier = addon.readers.get(agent.name)
            if earlier and (not earlier.rule or rule or seen.kind != "instructions"):
                continue
            has_one_winner = seen.kind == "mcp" or (seen.kind == "skill" and layout and layout.name_clash == "first")
            if has_one_winner and not (seen.fault and seen.text is None) and (not rule or rule.until_trusted):
                winner = winners.get((seen.kind, seen.name))
                if winner:
                    rule = DeliveryRule(
                        f"the copy in {winner} wins the name {seen.name}", "rename or remove one of the two"
                    )
                winners.setdefault((seen.kind, seen.name), seen.path)
            addon.readers[agent.name] = AddonReader(
                name=seen.name,
                path=seen.path,
                precedence=ranks[seen.kind],
                on_demand=sighting.on_demand,
                rule=rule,
                shadowed_by=winner,
            )
            ranks[seen.kind] += 1
    return list(addons.values())


def find_delivery_rule(agent: Agent, addon: Addon) -> DeliveryRule | None:
    """Return why the agent is expected to skip or truncate the add-on, including that it does not look there."""
    reader = addon.readers.get(agent.name)
    if reader:
        return reader.rule
    layout, path = get_layout(agent), Path(addon.path)
    if layout and addon.kind == "instructions":
        rule = layout.unread_instructions
        return DeliveryRule(rule.reason.format(name=addon.name), rule.fix.format(name=addon.name))
    fix = f"install it for {agent.title} too"
    if addon.kind == "skill" and path.name.upper() == "SKILL.MD":
        fix = f"link or copy it into {layout.places.skills}" if layout else fix
        return DeliveryRule(f"{agent.title} does not look for skills in {path.parent.parent}", fix)
    if layout and addon.kind in ("mcp", "hook"):
        file = layout.places.servers[0] if addon.kind == "mcp" else layout.places.hooks
        fix = f"define it in {file}" if file else fix
    return DeliveryRule(f"{agent.title} does not read {path}", fix)


def get_catalog_budget(agent: Agent, environment: UserEnvironment) -> DeliveryBudget:
    layout = get_layout(agent)
    return layout.budget(environment) if layout else DeliveryBudget()


def _discover_addons(
    agent: Agent,
    layout: AgentLayout | None,
    environment: UserEnvironment,
    below: list[tuple[Path, set[str]]],
    documents: AddonFileCache,
) -> Iterator[DiscoveredAddon]:
    for root in dict.fromkeys(agent.skill_roots(environment)):
        if root.scope != "plugin" or not layout:
            yield from _discover_skills(agent, root, documents)
    if not layout:
        return
    for location in layout.commands(environment):
        yield from _discover_commands(location, documents)
    nested = layout.nested_skills
    if nested:
        for folder in (folder for folder, names in below if nested.partition("/")[0] in names):
            yield from (
                replace(s, on_demand=True)
                for s in _discover_skills(agent, SkillRoot(folder / nested, "project"), documents)
            )
    yield from discover_instruction_files(layout, environment, below, documents)
    for location in layout.servers(environment):
        yield from discover_definitions("mcp", location)
    for location in layout.hooks(environment):
        yield from discover_definitions("hook", location)
    for plugin in layout.plugins(environment):
        yield _build_plugin(plugin)
        if plugin.manifest and not plugin.rule:
            yield from _discover_plugin_contents(agent, layout, plugin, plugin.manifest, documents)


def _build_skill(name: str, file: Path, location: AddonLocation, documents: AddonFileCache) -> DiscoveredAddon:
    document = documents[file]
    addon = Addon(
        kind="skill",
        name=to_storable_text(name),
        path=to_storable_text(file),
        scope=location.scope,
        plugin=location.plugin,
        description=to_storable_text(document.header.get_text("description")),
        text=document.text,
        fault=document.fault or document.header.fault,
    )
    return DiscoveredAddon(addon=addon, identity=(document.real_path, file.parent.name), fields=document.header.fields)


def _discover_skills(
    agent: Agent, root: SkillRoot, documents: AddonFileCache, name_format: str = "{name}"
) -> Iterator[DiscoveredAddon]:
    for file in documents.list_skill_files(root):
        name = ("" if agent.names_skills_by_folder else documents[file].header.get_text("name")) or file.parent.name
        name = name_format.format(plugin=root.plugin, name=name)
        yield _build_skill(name, file, AddonLocation(root.path, root.scope, plugin=root.plugin), documents)


def _discover_commands(location: AddonLocation, documents: AddonFileCache) -> Iterator[DiscoveredAddon]:
    is_one = os.path.isfile(location.path)
    for file in [location.path] if is_one else filter(os.path.isfile, list_tree(location.path, ".md")):
        parts = [file.stem] if is_one else file.relative_to(location.path).with_suffix("").parts
        yield _build_skill(":".join((*as_strings(location.plugin), *parts)), file, location, documents)


def _build_plugin(plugin: PluginLocation) -> DiscoveredAddon:
    addon = Addon(
        kind="plugin", name=to_storable_text(plugin.name), path=to_storable_text(plugin.path), scope=plugin.scope
    )
    try:
        addon.description = to_storable_text(
            "".join(as_strings(plugin.manifest and load_settings(plugin.manifest).get("description")))
        )
    except ValueError as error:
        addon.fault = to_storable_text(error)
    return DiscoveredAddon(addon=addon, identity=(plugin.path, plugin.name), rule=plugin.rule)


def _discover_plugin_contents(
    agent: Agent, layout: AgentLayout, plugin: PluginLocation, manifest: Path, documents: AddonFileCache
) -> Iterator[DiscoveredAddon]:
    settings = LayeredSettings(manifest)

    def locations(key: str, *usual: str) -> list[AddonLocation]:
        paths = [Path(os.path.normpath(plugin.path / name)) for name in (*usual, *settings.collect_strings(key))]
        inline = [manifest] if isinstance(settings.get(key), dict) else []
        return [AddonLocation(path, "plugin", (key,), plugin=plugin.name) for path in dict.fromkeys(paths + inline)]

    for location in locations("skills", "skills"):
        # A manifest may name a skill's own folder.
        is_one = os.path.isfile(location.path / "SKILL.md")
        root = SkillRoot(location.path.parent if is_one else location.path, "plugin", plugin.name)
        found = _discover_skills(agent, root, documents, layout.plugin_skill)
        yield from (skill for skill in found if Path(skill.addon.path).is_relative_to(location.path))
    for location in locations("commands", "commands") if layout.commands is not find_nothing else ():
        yield from _discover_commands(location, documents)
    for location in locations("mcpServers", ".mcp.json"):
        yield from discover_definitions("mcp", location, layout.plugin_server)
    for location in locations("hooks", "hooks/hooks.json", "hooks.json"):
        yield from discover_definitions("hook", location)
