"""Every add-on on disk, with the agents that look where it is."""

import os
from collections import Counter
from collections.abc import Container, Iterator
from pathlib import Path

from msgspec.structs import replace

from heeded.agents import all_agents
from heeded.agents.agent import Agent, SkillRoot
from heeded.agents.environment import Environment
from heeded.agents.layout import Budget, Entry, Layout, Location, Plugin, Rule, layout_of, nothing
from heeded.agents.settings_files import Settings, load, strings
from heeded.catalog.addon import Addon, Reader
from heeded.catalog.definitions import definitions
from heeded.catalog.instruction_files import instruction_files, subfolders
from heeded.catalog.sightings import Documents, Sighting
from heeded.evidence.text import storable

__all__ = ["Addon", "Reader", "budget", "inventory", "rule_for"]


def inventory(
    environment: Environment, agents: list[Agent] | None = None, only_skills: Container[str] | None = None
) -> list[Addon]:
    """With `only_skills`, skill files at other paths are passed over."""
    addons: dict[tuple[object, ...], Addon] = {}
    documents, below = Documents(only_skills), subfolders(environment)
    for agent in agents or all_agents():
        layout = layout_of(agent)
        rules = layout.rules(environment) if layout else lambda entry: None
        ranks: Counter[str] = Counter()
        winners: dict[tuple[str, str], str] = {}
        for sighting in _sightings(agent, layout, environment, below, documents):
            seen = sighting.addon
            addon = addons.setdefault((seen.kind, *sighting.identity), seen)
            rule = sighting.rule if sighting.rule and not sighting.rule.until_trusted else None
            rule = rule or rules(Entry(seen.kind, seen.name, Path(seen.path), seen.scope, sighting.fields))
            rule, winner = rule or sighting.rule, None
            # A file that is skipped in its own right may still be imported.
            if (earlier := addon.readers.get(agent.name)) and (not earlier.rule or rule or seen.kind != "instructions"):
                continue
            has_one_winner = seen.kind == "mcp" or (seen.kind == "skill" and layout and layout.name_clash == "first")
            if has_one_winner and not (seen.fault and seen.text is None) and (not rule or rule.until_trusted):
                if winner := winners.get((seen.kind, seen.name)):
                    rule = Rule(f"the copy in {winner} wins the name {seen.name}", "rename or remove one of the two")
                winners.setdefault((seen.kind, seen.name), seen.path)
            addon.readers[agent.name] = Reader(
                name=seen.name,
                path=seen.path,
                precedence=ranks[seen.kind],
                on_demand=sighting.on_demand,
                rule=rule,
                shadowed_by=winner,
            )
            ranks[seen.kind] += 1
    return list(addons.values())


def rule_for(agent: Agent, addon: Addon) -> Rule | None:
    """Why the agent is expected to skip or cut the add-on, also where it does not look."""
    if reader := addon.readers.get(agent.name):
        return reader.rule
    layout, path = layout_of(agent), Path(addon.path)
    if layout and addon.kind == "instructions":
        rule = layout.unread_instructions
        return Rule(rule.reason.format(name=addon.name), rule.fix.format(name=addon.name))
    fix = f"install it for {agent.title} too"
    if addon.kind == "skill" and path.name.upper() == "SKILL.MD":
        fix = f"link or copy it into {layout.places.skills}" if layout else fix
        return Rule(f"{agent.title} does not look for skills in {path.parent.parent}", fix)
    if layout and addon.kind in ("mcp", "hook"):
        file = layout.places.servers[0] if addon.kind == "mcp" else layout.places.hooks
        fix = f"define it in {file}" if file else fix
    return Rule(f"{agent.title} does not read {path}", fix)


def budget(agent: Agent, environment: Environment) -> Budget:
    layout = layout_of(agent)
    return layout.budget(environment) if layout else Budget()


def _sightings(
    agent: Agent,
    layout: Layout | None,
    environment: Environment,
    below: list[tuple[Path, set[str]]],
    documents: Documents,
) -> Iterator[Sighting]:
    for root in dict.fromkeys(agent.skill_roots(environment)):
        if root.scope != "plugin" or not layout:
            yield from _skills(agent, root, documents)
    if not layout:
        return
    for location in layout.commands(environment):
        yield from _commands(location, documents)
    if nested := layout.nested_skills:
        for folder in (folder for folder, names in below if nested.partition("/")[0] in names):
            yield from (
                replace(s, on_demand=True) for s in _skills(agent, SkillRoot(folder / nested, "project"), documents)
            )
    yield from instruction_files(layout, environment, below, documents)
    for location in layout.servers(environment):
        yield from definitions("mcp", location)
    for location in layout.hooks(environment):
        yield from definitions("hook", location)
    for plugin in layout.plugins(environment):
        yield _plugin(plugin)
        if plugin.manifest and not plugin.rule:
            yield from _contents(agent, layout, plugin, plugin.manifest, documents)


def _skill(name: str, file: Path, location: Location, documents: Documents) -> Sighting:
    document = documents[file]
    addon = Addon(
        kind="skill",
        name=storable(name),
        path=storable(file),
        scope=location.scope,
        plugin=location.plugin,
        description=storable(document.header.text("description")),
        text=document.text,
        fault=document.fault or document.header.fault,
    )
    return Sighting(addon=addon, identity=(document.real_path, file.parent.name), fields=document.header.fields)


def _skills(agent: Agent, root: SkillRoot, documents: Documents, name_format: str = "{name}") -> Iterator[Sighting]:
    for file in documents.skills_in(root):
        name = ("" if agent.names_skills_by_folder else documents[file].header.text("name")) or file.parent.name
        name = name_format.format(plugin=root.plugin, name=name)
        yield _skill(name, file, Location(root.path, root.scope, plugin=root.plugin), documents)


def _commands(location: Location, documents: Documents) -> Iterator[Sighting]:
    is_one = os.path.isfile(location.path)
    for file in [location.path] if is_one else filter(os.path.isfile, sorted(location.path.glob("**/*.md"))):
        parts = [file.stem] if is_one else file.relative_to(location.path).with_suffix("").parts
        yield _skill(":".join((*strings(location.plugin), *parts)), file, location, documents)


def _plugin(plugin: Plugin) -> Sighting:
    addon = Addon(kind="plugin", name=storable(plugin.name), path=storable(plugin.path), scope=plugin.scope)
    try:
        addon.description = storable("".join(strings(plugin.manifest and load(plugin.manifest).get("description"))))
    except ValueError as error:
        addon.fault = storable(error)
    return Sighting(addon=addon, identity=(plugin.path, plugin.name), rule=plugin.rule)


def _contents(agent: Agent, layout: Layout, plugin: Plugin, manifest: Path, documents: Documents) -> Iterator[Sighting]:
    settings = Settings(manifest)

    def locations(key: str, *usual: str) -> list[Location]:
        paths = [Path(os.path.normpath(plugin.path / name)) for name in (*usual, *settings.listed(key))]
        inline = [manifest] if isinstance(settings.get(key), dict) else []
        return [Location(path, "plugin", (key,), plugin=plugin.name) for path in dict.fromkeys(paths + inline)]

    for location in locations("skills", "skills"):
        # A manifest may name a skill's own folder.
        is_one = os.path.isfile(location.path / "SKILL.md")
        root = SkillRoot(location.path.parent if is_one else location.path, "plugin", plugin.name)
        found = _skills(agent, root, documents, layout.plugin_skill)
        yield from (skill for skill in found if Path(skill.addon.path).is_relative_to(location.path))
    for location in locations("commands", "commands") if layout.commands is not nothing else ():
        yield from _commands(location, documents)
    for location in locations("mcpServers", ".mcp.json"):
        yield from definitions("mcp", location, layout.plugin_server)
    for location in locations("hooks", "hooks/hooks.json", "hooks.json"):
        yield from definitions("hook", location)
