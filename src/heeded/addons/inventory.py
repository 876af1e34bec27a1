"""Lists every add-on on disk, with the agents that look for it there. This is the only discovery of add-ons."""

import os
from collections import Counter
from collections.abc import Collection, Container, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from heeded.addons.discovery import AddonFileCache, AgentScan, DiscoveredAddon, find_addon_subfolders, find_skills_below
from heeded.addons.kinds import KINDS
from heeded.addons.kinds.handler import KindHandler
from heeded.addons.kinds.skill import read_unplaced_skill
from heeded.addons.kinds.tool import build_declared_tool
from heeded.agents import list_agents
from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import DeliveryBudget, DeliveryRuleInput, get_layout
from heeded.model.addon import Addon, AddonId, AddonReader, DeliveryRule
from heeded.model.vocabulary import AddonKind
from heeded.util.text import to_storable_text


def inventory(
    environment: UserEnvironment,
    agents: list[Agent] | None = None,
    *,
    kinds: Collection[AddonKind] = KINDS.keys(),
    subfolders: bool = True,
    disabled_plugins: bool = False,
    tools: Sequence[str] = (),
    only_skills: Container[str] | None = None,
    name_hint: str | None = None,
) -> list[Addon]:
    """List the add-ons of the given agents and kinds, by default all.

    - Without `subfolders`, the project's tree is not walked, so add-ons that apply to one part of it are left out.
    - With `disabled_plugins`, the parts of a plugin that is switched off are listed too.
    - `tools` are the names of the command-line tools that the user declared.
    - With `only_skills`, SKILL.md files at other paths are skipped.
    - With `name_hint`, hooks that cannot have that name are skipped, since naming a hook loads the shell parser.
    """
    addons: dict[tuple[object, ...], Addon] = {}
    files, below = AddonFileCache(only_skills), find_addon_subfolders(environment) if subfolders else []
    handlers = [handler for kind, handler in KINDS.items() if kind in kinds]
    for agent in agents or list_agents():
        scan = AgentScan(agent, get_layout(agent), environment, files, below, name_hint)
        _add_readers(scan, list(_discover_addons(scan, handlers, disabled_plugins)), addons)
    return [*addons.values(), *(build_declared_tool(name, environment) for name in tools)]


def inventory_for_history(environment: UserEnvironment) -> list[Addon]:
    """List what a report on history needs from the disk, which is quick: the skills and the instruction files."""
    return inventory(environment, kinds=("skill", "instructions"), subfolders=False, disabled_plugins=True)


def list_unplaced_skills(folder: Path, placed: Sequence[Addon]) -> list[Addon]:
    """List the skills at any depth below a folder that are not among those `placed` where an agent looks."""
    known = {os.path.realpath(addon.path) for addon in placed if addon.kind == "skill"}
    files = find_skills_below(folder)
    return [read_unplaced_skill(f) for f in files if not known or os.path.realpath(to_storable_text(f)) not in known]


def find_delivery_rule(agent: Agent, addon: Addon) -> DeliveryRule | None:
    """Return why the agent is expected to skip or truncate the add-on, including that it does not look there."""
    reader = addon.readers.get(agent.name)
    return reader.rule if reader else KINDS[addon.kind].explain_unread(agent, addon)


def get_catalog_budget(agent: Agent, environment: UserEnvironment) -> DeliveryBudget:
    layout = get_layout(agent)
    return layout.budget(environment) if layout else DeliveryBudget()


def _discover_addons(
    scan: AgentScan, handlers: Sequence[KindHandler], disabled_plugins: bool
) -> Iterator[DiscoveredAddon]:
    for handler in handlers:
        yield from handler.discover(scan)
    if not scan.layout:
        return
    for plugin in scan.layout.plugins(scan.environment):
        if plugin.manifest and (disabled_plugins or not plugin.rule):
            for handler in handlers:
                for part in handler.discover_in_plugin(scan, scan.layout, plugin):
                    yield replace(part, rule=plugin.rule) if plugin.rule else part


def _add_readers(scan: AgentScan, discovered: list[DiscoveredAddon], addons: dict[tuple[object, ...], Addon]) -> None:
    """Add what one agent found to `addons`, with the rules that limit its delivery to that agent."""
    find_rule = scan.layout.rules(scan.environment) if scan.layout and discovered else lambda entry: None
    ranks: Counter[str] = Counter()
    winners: dict[AddonId, str] = {}
    for found in discovered:
        seen = found.addon
        addon = addons.setdefault((seen.kind, *found.identity), seen)
        rule = found.rule if found.rule and not found.rule.until_trusted else None
        rule = rule or find_rule(DeliveryRuleInput(seen.kind, seen.name, Path(seen.path), seen.scope, found.fields))
        rule, winner = rule or found.rule, None
        # A file that is skipped in its own right may still be imported.
        earlier = addon.readers.get(scan.agent.name)
        if earlier and (not earlier.rule or rule or seen.kind != "instructions"):
            continue
        competes = not (seen.fault and seen.text is None) and (not rule or rule.until_trusted)
        if competes and KINDS[seen.kind].has_one_winner(scan.layout):
            winner = winners.get(seen.id)
            if winner:
                rule = DeliveryRule(
                    f"the copy in {winner} wins the name {seen.name}", "rename or remove one of the two"
                )
            winners.setdefault(seen.id, seen.path)
        addon.readers[scan.agent.name] = AddonReader(
            name=seen.name,
            path=seen.path,
            precedence=ranks[seen.kind],
            on_demand=found.on_demand,
            rule=rule,
            shadowed_by=winner,
        )
        ranks[seen.kind] += 1
