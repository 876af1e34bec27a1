"""Lists every add-on on disk, with the agents that look for it there. This is the only discovery of add-ons."""

import os
from collections import Counter
from collections.abc import Collection, Container, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from heeded.addons.discovery import (
    AddonFileCache,
    AgentScan,
    DiscoveredAddon,
    find_addon_subfolders,
    find_manifest_folders,
    find_skills_below,
)
from heeded.addons.kinds import KINDS
from heeded.addons.kinds.handler import KindHandler
from heeded.addons.kinds.skill import read_unplaced_skill
from heeded.addons.kinds.tool import build_declared_tool
from heeded.addons.skill_forms import discover_malformed_skills
from heeded.agents import list_agents
from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import DeliveryBudget, DeliveryRuleInput, get_layout
from heeded.agents.scan_memory import scanning
from heeded.model.addon import Addon, AddonId, AddonReader, DeliveryRule
from heeded.model.events import SKILL_FILE
from heeded.model.vocabulary import AddonKind
from heeded.util.text import to_storable_text

_NOWHERE = Path(os.devnull)


def inventory(
    environment: UserEnvironment,
    agents: list[Agent] | None = None,
    *,
    kinds: Collection[AddonKind] = KINDS.keys(),
    subfolders: bool = True,
    disabled_plugins: bool = False,
    tools: Sequence[str] = (),
    only_skills: Container[str] | None = None,
    published: Path | None = None,
) -> list[Addon]:
    """List the add-ons of the given agents and kinds, by default all.

    - Without `subfolders`, the project's tree is not walked, so add-ons that apply to one part of it are left out.
    - With `disabled_plugins`, the parts of a plugin that is switched off are listed too.
    - `tools` are the names of the command-line tools that the user declared.
    - With `only_skills`, SKILL.md files at other paths are skipped.
    - With `published`, the plugins and marketplaces at any depth below that folder are listed too.
    """
    addons: dict[tuple[object, ...], Addon] = {}
    files, below = AddonFileCache(only_skills), find_addon_subfolders(environment) if subfolders else []
    handlers = [handler for kind, handler in KINDS.items() if kind in kinds]
    manifests = find_manifest_folders(published) if published else []
    with scanning(environment):
        for agent in agents or list_agents():
            layout = get_layout(agent)
            plugins = layout.plugins(environment) if layout else []
            scan = AgentScan(agent, layout, environment, files, below, plugins, {}, not subfolders)
            _add_readers(scan, list(_discover_addons(scan, handlers, disabled_plugins)), addons)
            if layout and published:
                offered = layout.published(
                    published, [top for top, names in manifests if names & {*layout.manifest_names}]
                )
                scan = AgentScan(agent, layout, environment, files, [], offered, {}, is_published=True)
                _add_readers(scan, list(_discover_addons(scan, handlers, disabled_plugins)), addons)
    return [*addons.values(), *(build_declared_tool(name, environment) for name in tools)]


def inventory_for_history(environment: UserEnvironment) -> list[Addon]:
    """List what a report on history needs from the disk. It is quick, since the project's tree is not walked."""
    return inventory(environment, _list_present_agents(environment), subfolders=False, disabled_plugins=True)


def _list_present_agents(environment: UserEnvironment) -> list[Agent]:
    """List the agents that have a history here, and those with a folder that none of these reads.

    With no history, any agent may be meant.
    """
    roots = {agent.name: {root.path.parent for root in agent.skill_roots(environment)} for agent in list_agents()}
    used = {agent.name for agent in list_agents() if any(map(os.path.isdir, agent.history_roots(environment)))}
    unread = set(filter(os.path.isdir, set[Path]().union(*roots.values()).difference(*(roots[name] for name in used))))
    return [agent for agent in list_agents() if not used or agent.name in used or roots[agent.name] & unread]


def find_publishing_folder(environment: UserEnvironment) -> Path | None:
    """Return the project, or the top of its repository, if a manifest there offers plugins to others."""
    layouts = list(filter(None, map(get_layout, list_agents())))
    for folder in reversed(environment.list_repository_folders()):
        marked = (each for each in layouts if any(os.path.exists(folder / name) for name in each.manifest_names))
        if not environment.home.is_relative_to(folder) and any(each.published(folder, [folder]) for each in marked):
            return folder
    return None


def list_unplaced_skills(folder: Path, placed: Sequence[Addon]) -> list[Addon]:
    """List the skills at any depth below a folder that are not among those `placed` where an agent looks."""
    known = {os.path.realpath(addon.path) for addon in placed if addon.kind == "skill"}
    files = find_skills_below(folder)
    found = (read_unplaced_skill(f) for f in files if not known or os.path.realpath(to_storable_text(f)) not in known)
    # Out here a `skill.md` may as well be a page about skills, unless it describes itself as one.
    return [each for each in found if each.is_skill_folder and (each.path.endswith(SKILL_FILE) or each.description)]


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
        if not scan.is_published or handler in (KINDS["plugin"], KINDS["marketplace"]):
            found = list(handler.discover(scan))
            yield from found
            if handler is KINDS["skill"] and scan.layout and scan.files.is_complete:
                yield from discover_malformed_skills(scan, {each.addon.path for each in found})
    for plugin in scan.plugins:
        rule = plugin.rule
        is_listed = disabled_plugins or not rule or rule.code
        if scan.layout and plugin.manifest and is_listed and not plugin.is_marketplace:
            for handler in handlers:
                for part in handler.discover_in_plugin(scan, scan.layout, plugin):
                    own_rule = replace(rule, is_side_effect=True) if rule else part.rule
                    yield replace(part, rule=own_rule, plugin_root=plugin.path)
    for handler in handlers:
        yield from handler.discover_last(scan)


def _choose_rule(
    found: DiscoveredAddon, of_agent: DeliveryRule | None
) -> tuple[DeliveryRule | None, list[DeliveryRule]]:
    """Return the rule that decides how much of an add-on arrives, and its faults.

    The faults of what the user switched off matter only if more fails with them, and a missing approval matters least.
    """
    rules = [rule for rule in (found.rule, *found.faults, of_agent) if rule]
    # A place's rule is sure even where it is a guess that the file was meant as an add-on.
    limiting = [rule for rule in rules if rule.delivery != "full" and (not rule.is_guess or rule is found.rule)]
    chosen = min(limiting, key=lambda rule: (rule.until_trusted, not rule.intended), default=None)
    is_off = chosen and chosen.intended and chosen.delivery == "absent"
    faults = [rule for rule in rules if rule.code]
    return chosen, [
        rule for rule in faults if (rule.drops_others or rule.stops_agent) and not rule.is_side_effect
    ] if is_off else faults


def _excuse_spare_copies(discovered: list[DiscoveredAddon]) -> Iterator[DiscoveredAddon]:
    """Make it no mistake that a hook or server is misplaced, if the same one is in its right place too."""

    def describe(addon: Addon) -> tuple[object, ...]:
        return addon.id, addon.plugin, addon.command, addon.moment

    placed = {describe(each.addon): each.addon.path for each in discovered if each.addon.keys and not each.rule}
    for found in discovered:
        other = placed.get(describe(found.addon)) if found.rule and found.rule.code == "misplaced" else None
        reason = f"this copy is not read, but the one in {other} is"
        yield replace(found, rule=DeliveryRule(reason, "remove this copy", intended=True)) if other else found


def _add_readers(scan: AgentScan, discovered: list[DiscoveredAddon], addons: dict[tuple[object, ...], Addon]) -> None:
    """Add what one agent found to `addons`, with the rules that limit its delivery to that agent."""
    # What a repository offers to others is checked without this user's settings.
    environment = UserEnvironment(_NOWHERE, _NOWHERE, parents=False) if scan.is_published else scan.environment
    find_rule = scan.layout.rules(environment) if scan.layout and discovered else lambda entry: None
    ranks: Counter[str] = Counter()
    winners: dict[tuple[AddonId, Path | None], str] = {}
    for found in _excuse_spare_copies(discovered):
        seen = replace(found.addon, is_published=True) if scan.is_published else found.addon
        addon = addons.setdefault((seen.kind, *found.identity), seen)
        entry = DeliveryRuleInput(
            seen.kind,
            seen.name,
            Path(seen.path),
            seen.scope,
            found.fields,
            seen.keys,
            seen.event,
            seen.matcher,
            seen.plugin,
        )
        of_agent = find_rule(entry)
        found = replace(found, faults=[*found.faults, *KINDS[seen.kind].find_faults(scan, found)])
        rule, faults = _choose_rule(
            found, None if of_agent and of_agent.until_trusted and scan.is_published else of_agent
        )
        winner = None
        # A file that is skipped in its own right may still be imported.
        earlier = addon.readers.get(scan.agent.name)
        if earlier and (not earlier.rule or rule or seen.kind != "instructions"):
            continue
        competes = not (seen.fault and seen.text is None) and (not rule or rule.until_trusted)
        if competes and KINDS[seen.kind].has_one_winner(scan.layout):
            rivals = seen.id, found.plugin_root if scan.is_published else None
            winner = winners.get(rivals)
            if winner:
                rule = DeliveryRule(
                    f"the copy in {winner} wins the name {seen.name}", "rename or remove one of the two"
                )
            winners.setdefault(rivals, seen.path)
        addon.readers[scan.agent.name] = AddonReader(
            name=seen.name,
            path=seen.path,
            precedence=ranks[seen.kind],
            on_demand=found.on_demand,
            rule=rule,
            shadowed_by=winner,
            faults=tuple(faults),
        )
        ranks[seen.kind] += 1
