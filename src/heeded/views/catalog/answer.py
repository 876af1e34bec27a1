"""The catalog: every add-on on disk, and what only the whole set or the history shows."""

from collections import defaultdict
from itertools import chain
from pathlib import Path

from msgspec import Struct

from heeded.agents import all_agents
from heeded.agents.environment import Environment
from heeded.agents.layout import Budget
from heeded.catalog.inventory import budget
from heeded.catalog.overlap import CLOSE, closest_rivals
from heeded.evidence.records import Locator, by_stage
from heeded.evidence.vocabulary import SEVERITIES
from heeded.store.database import Store
from heeded.store.queries import Filters
from heeded.views.addons.findings import OFTEN, never_loaded
from heeded.views.catalog.entries import LOOSE, CatalogEntry, addons_in, entry_of
from heeded.views.catalog.skill_findings import CatalogFinding
from heeded.views.catalog.unused import Usage, histories, usages
from heeded.views.probe_table import KINDS
from heeded.views.skill_faults import known_parsers
from heeded.views.tally import Tallies, sessions_in, tally
from heeded.views.wording import CHARS_PER_TOKEN, estimated_tokens, overlap_words

SCOPES = ("project", "user", "plugin", "built-in", LOOSE)
COST_LEGEND = (
    f"Tokens, estimated at {CHARS_PER_TOKEN} characters each. Unused: offered in {OFTEN} sessions, never used."
)


class Cost(Struct, kw_only=True):
    """What the listed add-ons add to each of one agent's sessions. Tokens are estimates."""

    agent: str
    title: str
    skills: int
    catalog_chars: int
    budget_chars: int | None
    names_only: bool
    catalog_tokens: int
    instruction_tokens: int
    unused: int | None
    """Null where the history has too few of this agent's sessions to tell."""
    unused_tokens: int | None
    sessions: int
    """This agent's, among those that show a catalog."""


class Catalog(Struct):
    entries: list[CatalogEntry]
    costs: list[Cost]
    usages: list[Usage]
    unused_elsewhere: list[str]
    """Unused by the history, and among none of the entries."""


def catalog(environment: Environment, folder: Path | None, agent: str | None, store: Store | None) -> Catalog:
    agents = [each for each in all_agents() if agent in (None, each.name)]
    tallies = tally(store, Filters(), []) if store else Tallies([])
    in_use = {agent} if agent else {session.agent for session in tallies.sessions}
    budgets = {each.name: budget(each, environment) for each in agents}
    project = folder or environment.project
    entries = [entry_of(addon, project, budgets, in_use) for addon in addons_in(environment, folder, list(budgets))]
    entries.sort(key=lambda entry: (SCOPES.index(entry.scope), KINDS.index(entry.kind), entry.name, entry.path))
    skills = [entry for entry in entries if entry.kind == "skill" and _reached(entry)]
    _duplicates(skills)
    _overlaps([skill for skill in skills if skill.scope != "built-in"])
    for entry in entries:
        _use(entry, tallies)
    used = {each.name: usages(each.name, entries, tallies) for each in agents}
    costs = [_cost(each.name, each.title, entries, budgets[each.name], tallies, used[each.name]) for each in agents]
    for entry in entries:
        for finding in entry.findings if entry.scope == "built-in" else ():
            finding.severity = finding.severity if finding.code == "over_budget" else "info"  # Not the user's to mend.
        entry.findings.sort(key=by_stage)
    # Of an agent whose parser is unknown, the catalog can say nothing about skills that are not installed for it.
    placed = {name for entry in entries if entry.scope != LOOSE for name in entry.agents}
    shown = placed | (known_parsers().keys() if any(entry.scope == LOOSE for entry in entries) else set())
    listed = {(entry.kind, reading.name) for entry in entries for reading in entry.agents.values()}
    idle = (each for key, each in tallies.addons.items() if key not in listed and any(never_loaded(each)))
    unlisted = [each.name for each in idle if agent is None or each.offers_by(agent)]
    return Catalog(entries, [cost for cost in costs if cost.agent in shown], [*chain(*used.values())], sorted(unlisted))


def findings_of(answer: Catalog) -> list[tuple[CatalogEntry, CatalogFinding]]:
    """The gravest first. A catalog that is over budget bears on every skill, so it leads its severity."""
    items = [(entry, finding) for entry in answer.entries for finding in entry.findings]
    return sorted(items, key=lambda item: (SEVERITIES.index(item[1].severity), item[1].code != "over_budget"))


def spending(answer: Catalog) -> list[Cost]:
    return [cost for cost in answer.costs if cost.skills or cost.instruction_tokens or cost.unused]


def _reached(entry: CatalogEntry) -> list[str]:
    return [agent for agent, reading in entry.agents.items() if reading.reaches]


def _duplicates(skills: list[CatalogEntry]) -> None:
    """Copies of which no rule picks one: the agent lists them all, or takes any."""
    copies: defaultdict[tuple[str, str], list[CatalogEntry]] = defaultdict(list)
    for skill in skills:
        for agent in _reached(skill):
            copies[agent, skill.agents[agent].name.casefold()].append(skill)
    noted: dict[str, CatalogFinding] = {}
    for (agent, _), group in copies.items():
        unlike = next((other for other in group if other.version != group[0].version), None)
        for skill in group if len(group) > 1 else ():
            if skill.path not in noted:
                other = (unlike or group[1]) if skill is group[0] else group[0]
                same = other.version == skill.version
                message = f"{other.path} has the same name{' and text' if same else ', and another text'}."
                step = "rename or remove one of the two"
                finding = noted[skill.path] = skill.note("duplicate_name", "info" if same else "warning", message, step)
                finding.subject = other.path
                finding.evidence.append(Locator(other.path, 1))
            noted[skill.path].agents.append(agent)


def _overlaps(skills: list[CatalogEntry]) -> None:
    reached = [set(_reached(skill)) for skill in skills]

    def may_compete(one: int, other: int) -> bool:
        return skills[one].name != skills[other].name and not reached[one].isdisjoint(reached[other])

    for index, overlap in closest_rivals([skill.description for skill in skills], may_compete).items():
        rival = skills[overlap.other]
        finding = skills[index].note(
            "overlapping_description",
            "warning" if overlap.similarity >= CLOSE else "info",
            *overlap_words(rival.name, overlap.words),
            line=skills[index].description_line,
        )
        finding.stage, finding.grade, finding.subject = "activation", "inferred", rival.name
        finding.evidence.append(Locator(rival.path, rival.description_line))


def _use(entry: CatalogEntry, tallies: Tallies) -> None:
    if entry.kind not in ("skill", "mcp") or entry.scope == LOOSE or not (known := histories(entry, tallies)):
        return
    entry.offered = sum(sessions_in(each.offers) for each in known) or None
    entry.runs = sum(len(each.runs) for each in known)
    if entry.runs or any(each.typed for each in known):
        entry.unused = False
    elif seen := next((finding for each in known for finding in never_loaded(each)), None):
        entry.unused = True
        step = "say in its description when to use it, or switch it off: heeded catalog --unused"
        finding = entry.note(seen.code, seen.severity, seen.message, step)
        finding.stage = seen.stage
        finding.evidence += seen.evidence


def _cost(
    agent: str, title: str, entries: list[CatalogEntry], limits: Budget, tallies: Tallies, used: list[Usage]
) -> Cost:
    def chars(entry: CatalogEntry) -> int:
        return entry.agents[agent].chars or 0

    own = [entry for entry in entries if agent in entry.agents and entry.agents[agent].reaches]
    skills = [entry for entry in own if entry.kind == "skill" and chars(entry)]
    size = sum(map(chars, skills))
    if limits.catalog and size > limits.catalog:
        largest = max(skills, key=chars)
        placed = sum(chars(skill) for skill in skills if skill.scope != LOOSE) > limits.catalog
        message = (
            f"{title}'s catalog {'needs' if placed else 'would need'} about {size:,} characters for {len(skills):,} "
            f"skills, and its budget is {limits.catalog:,}, so entries lose text. This entry is the largest."
        )
        largest.note("over_budget", "warning" if placed else "info", message, limits.fix, [agent])
    unused = [usage for usage in used if usage.standing == "unused"]
    is_known = tallies.showing(agent, "skill") >= OFTEN and any(entry.scope != LOOSE for entry in own)
    return Cost(
        agent=agent,
        title=title,
        skills=len(skills),
        catalog_chars=size,
        budget_chars=limits.catalog,
        names_only=limits.names_only,
        catalog_tokens=estimated_tokens(size),
        instruction_tokens=estimated_tokens(sum(chars(entry) for entry in own if entry.kind == "instructions")),
        unused=len(unused) if is_known else None,
        unused_tokens=sum(usage.tokens or 0 for usage in unused) if is_known else None,
        sessions=tallies.showing(agent, "skill"),
    )
