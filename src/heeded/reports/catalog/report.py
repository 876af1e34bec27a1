"""Build the catalog: every add-on on disk, plus duplicates, overlaps, context cost and use in the history."""

from collections import defaultdict
from itertools import chain
from pathlib import Path

from msgspec import Struct

from heeded.addons.inventory import get_catalog_budget
from heeded.addons.kinds import KIND_RANKS, KINDS
from heeded.addons.skill_overlap import HIGH_SIMILARITY, find_closest_rivals
from heeded.agents import list_agents
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import DeliveryBudget
from heeded.model.addon import AddonId
from heeded.model.records import Finding, Locator, rank_finding
from heeded.model.vocabulary import SEVERITIES
from heeded.reports.addons.findings import UNUSED_AFTER_SESSIONS, check_never_loaded
from heeded.reports.catalog.entries import (
    UNINSTALLED_SCOPE,
    CatalogEntry,
    build_catalog_entry,
    iter_catalog_addons,
)
from heeded.reports.catalog.unused import AddonUsage, find_entry_tallies, list_addon_usages
from heeded.reports.skill_defects import load_skill_parsers
from heeded.reports.tally import HistoryTally, count_offered_sessions, tally_history
from heeded.reports.wording import CHARS_PER_TOKEN, estimate_tokens
from heeded.store.database import HistoryStore
from heeded.store.queries import HistoryFilters

SCOPES = ("project", "user", "plugin", "built-in", UNINSTALLED_SCOPE)
COST_LEGEND = (
    f"Tokens, estimated at {CHARS_PER_TOKEN} characters each. "
    f"Unused: offered in {UNUSED_AFTER_SESSIONS} sessions, never used."
)


class AgentContextCost(Struct, kw_only=True):
    """The context that the listed add-ons add to each of one agent's sessions. Token counts are estimates."""

    agent: str
    title: str
    skills: int
    catalog_chars: int
    budget_chars: int | None
    names_only: bool
    catalog_tokens: int
    instruction_tokens: int
    unused: int | None
    """The number of unused add-ons. Null if the history has too few of this agent's sessions to tell."""
    unused_tokens: int | None
    sessions: int
    """The number of this agent's sessions that show a catalog."""


class CatalogReport(Struct):
    entries: list[CatalogEntry]
    costs: list[AgentContextCost]
    usages: list[AddonUsage]
    unused_elsewhere: list[str]
    """The add-ons that the history shows as unused, but that are not among the entries."""


def build_catalog(
    environment: UserEnvironment, folder: Path | None, agent: str | None, store: HistoryStore | None
) -> CatalogReport:
    """Build the catalog for one agent or all.

    `folder` limits it to what lies below; without `store`, history is left out.
    """
    agents = [each for each in list_agents() if agent in (None, each.name)]
    tallies = tally_history(store, HistoryFilters(), []) if store else HistoryTally([])
    in_use = {agent} if agent else {session.agent for session in tallies.sessions}
    budgets = {each.name: get_catalog_budget(each, environment) for each in agents}
    project = folder or environment.project
    entries = [
        build_catalog_entry(addon, project, budgets, in_use)
        for addon in iter_catalog_addons(environment, folder, list(budgets))
    ]
    entries.sort(key=lambda entry: (SCOPES.index(entry.scope), KIND_RANKS[entry.kind], entry.name, entry.path))
    skills = [entry for entry in entries if entry.kind == "skill" and _list_reached_agents(entry)]
    _add_duplicate_findings(skills)
    _add_overlap_findings([skill for skill in skills if skill.scope != "built-in"])
    for entry in entries:
        _add_usage(entry, tallies)
    used = {each.name: list_addon_usages(each.name, entries, tallies) for each in agents}
    costs = [
        _compute_context_cost(each.name, each.title, entries, budgets[each.name], tallies, used[each.name])
        for each in agents
    ]
    for entry in entries:
        for finding in entry.findings if entry.scope == "built-in" else ():
            finding.severity = finding.severity if finding.code == "over_budget" else "info"  # Users cannot fix these.
        entry.findings.sort(key=rank_finding)
    # If an agent's parser is unknown, nothing can be predicted about skills that are not installed for it.
    placed = {name for entry in entries if entry.scope != UNINSTALLED_SCOPE for name in entry.agents}
    shown = placed | (
        load_skill_parsers().keys() if any(entry.scope == UNINSTALLED_SCOPE for entry in entries) else set()
    )
    listed = {AddonId(entry.kind, reading.name) for entry in entries for reading in entry.agents.values()}
    idle = (each for key, each in tallies.addons.items() if key not in listed and any(check_never_loaded(each)))
    unlisted = [each.name for each in idle if agent is None or each.list_offers(agent)]
    return CatalogReport(
        entries, [cost for cost in costs if cost.agent in shown], [*chain(*used.values())], sorted(unlisted)
    )


def list_catalog_findings(answer: CatalogReport) -> list[tuple[CatalogEntry, Finding]]:
    """List all findings, most severe first.

    `over_budget` affects every skill, so it comes first within its severity.
    """
    items = [(entry, finding) for entry in answer.entries for finding in entry.findings]
    return sorted(items, key=lambda item: (SEVERITIES.index(item[1].severity), item[1].code != "over_budget"))


def list_nonzero_costs(answer: CatalogReport) -> list[AgentContextCost]:
    return [cost for cost in answer.costs if cost.skills or cost.instruction_tokens or cost.unused]


def _list_reached_agents(entry: CatalogEntry) -> list[str]:
    return [agent for agent, reading in entry.agents.items() if reading.reaches]


def _add_duplicate_findings(skills: list[CatalogEntry]) -> None:
    """Flag skills that share a name where no rule picks one, so that the agent lists them all or takes any."""
    copies: defaultdict[tuple[str, str], list[CatalogEntry]] = defaultdict(list)
    for skill in skills:
        for agent in _list_reached_agents(skill):
            copies[agent, skill.agents[agent].name.casefold()].append(skill)
    agents: defaultdict[str, list[str]] = defaultdict(list)
    clashes: dict[str, tuple[CatalogEntry, CatalogEntry]] = {}
    for (agent, _), group in copies.items():
        unlike = next((other for other in group if other.version != group[0].version), None)
        for skill in group if len(group) > 1 else ():
            clashes.setdefault(skill.path, (skill, (unlike or group[1]) if skill is group[0] else group[0]))
            agents[skill.path].append(agent)
    for path, (skill, other) in clashes.items():
        case, severity = ("same_text", "info") if other.version == skill.version else (None, "warning")
        finding = skill.record_finding("duplicate_name", other.path, case, severity=severity, agents=agents[path])
        finding.evidence.append(Locator(other.path, 1))


def _add_overlap_findings(skills: list[CatalogEntry]) -> None:
    reached = [set(_list_reached_agents(skill)) for skill in skills]

    def may_compete(one: int, other: int) -> bool:
        return skills[one].name != skills[other].name and not reached[one].isdisjoint(reached[other])

    for index, overlap in find_closest_rivals([skill.description for skill in skills], may_compete).items():
        rival = skills[overlap.other]
        finding = skills[index].record_finding(
            "overlapping_description",
            rival.name,
            line=skills[index].description_line,
            severity="warning" if overlap.similarity >= HIGH_SIMILARITY else "info",
            rival=rival.name,
            words=overlap.words,
        )
        finding.evidence.append(Locator(rival.path, rival.description_line))


def _add_usage(entry: CatalogEntry, tallies: HistoryTally) -> None:
    if (
        not KINDS[entry.kind].is_chosen
        or entry.scope == UNINSTALLED_SCOPE
        or not (known := find_entry_tallies(entry, tallies))
    ):
        return
    entry.offered = sum(count_offered_sessions(each.offers) for each in known) or None
    entry.runs = sum(len(each.runs) for each in known)
    if entry.runs or any(each.typed for each in known):
        entry.unused = False
    elif seen := next((finding for each in known for finding in check_never_loaded(each)), None):
        entry.unused = True
        entry.record_finding("never_loaded", case="catalog", cause=seen.message).evidence += seen.evidence


def _compute_context_cost(
    agent: str,
    title: str,
    entries: list[CatalogEntry],
    limits: DeliveryBudget,
    tallies: HistoryTally,
    used: list[AddonUsage],
) -> AgentContextCost:
    def chars(entry: CatalogEntry) -> int:
        return entry.agents[agent].chars or 0

    own = [entry for entry in entries if agent in entry.agents and entry.agents[agent].reaches]
    skills = [entry for entry in own if entry.kind == "skill" and chars(entry)]
    size = sum(map(chars, skills))
    if limits.catalog and size > limits.catalog:
        largest = max(skills, key=chars)
        placed = sum(chars(skill) for skill in skills if skill.scope != UNINSTALLED_SCOPE) > limits.catalog
        case, severity = (None, "warning") if placed else ("if_installed", "info")
        largest.record_finding(
            "over_budget",
            case=case,
            severity=severity,
            agents=[agent],
            size=size,
            skills=len(skills),
            limit=limits.catalog,
            fix=limits.fix,
        )
    unused = [usage for usage in used if usage.standing == "unused"]
    is_known = tallies.count_listed_sessions(agent, "skill") >= UNUSED_AFTER_SESSIONS and any(
        entry.scope != UNINSTALLED_SCOPE for entry in own
    )
    return AgentContextCost(
        agent=agent,
        title=title,
        skills=len(skills),
        catalog_chars=size,
        budget_chars=limits.catalog,
        names_only=limits.names_only,
        catalog_tokens=estimate_tokens(size),
        instruction_tokens=estimate_tokens(sum(chars(entry) for entry in own if entry.kind == "instructions")),
        unused=len(unused) if is_known else None,
        unused_tokens=sum(usage.tokens or 0 for usage in unused) if is_known else None,
        sessions=tallies.count_listed_sessions(agent, "skill"),
    )
