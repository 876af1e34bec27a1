"""The whole history at a glance."""

from collections import defaultdict
from datetime import datetime
from heapq import nlargest

from msgspec import Struct

from heeded.agents import all_agents
from heeded.agents.agent import Agent
from heeded.agents.environment import Environment
from heeded.catalog.skills import installed_skills
from heeded.evidence.counting import counted, some
from heeded.evidence.records import Locator, Session
from heeded.evidence.text import storable
from heeded.evidence.vocabulary import SEVERITIES, Grade, Severity
from heeded.store import arrivals, queries
from heeded.store.database import Store
from heeded.store.queries import Filters
from heeded.views.addons.findings import OFTEN, diagnose
from heeded.views.addons.installed_findings import AddonFinding
from heeded.views.addons.rule_rates import rule_rates
from heeded.views.addons.summary import Addon, summarise
from heeded.views.studies import studied
from heeded.views.tally import Tallies, Tally, tally
from heeded.views.wording import why_command

_COSTLIEST = 3
_SHARED_CAUSES = {
    "description_dropped": "{agent} offers {addons} by name only, with no description to choose by: {names}.",
    "description_cut": "{agent} cuts the descriptions of {addons}: {names}.",
    "never_loaded": "{addons} were each offered in {often} sessions or more and never used: {names}.",
    "never_offered": "{agent} has never offered {addons} that you installed: {names}.",
    "not_delivered": "{agent} cannot load {addons} as they are now: {names}.",
    "description_lost": "{agent} lists {addons} with no description of yours: {names}.",
    "shadowed": "For {agent}, {addons} each have a second copy that it never sees: {names}.",
    "invalid_front_matter": "The front matter of {addons} is not valid YAML: {names}.",
}


class Attention(Struct):
    code: str
    agent: str | None
    addons: list[str]
    severity: Severity
    grade: Grade
    message: str
    next: str
    evidence: list[Locator]
    time: datetime | None


class BlindSpot(Struct):
    """Something that the source does not show, in `sessions` out of `of`."""

    what: str
    sessions: int
    of: int


class TroubledSource(Struct):
    source: str
    line: int | None
    error: str | None


class AgentSummary(Struct):
    agent: str
    title: str
    roots: list[str]
    sessions: int
    sessions_from_roots: int
    """The others came only by import, hooks or telemetry."""
    runs_with_unknown_results: int
    sources: int
    sources_gone: int
    blind_spots: list[BlindSpot]
    unknown_records: dict[str, int]
    unreadable_lines: int
    troubled_sources: list[TroubledSource]


class Report(Struct):
    sessions: int
    runs: int
    since: datetime | None
    until: datetime | None
    attention: list[Attention]
    addons: list[Addon]
    agents: list[AgentSummary]


def report(store: Store, environment: Environment, filters: Filters, tallies: Tallies | None = None) -> Report:
    tallies = tallies or tally(store, filters, installed_skills(environment))
    chosen = [addon for addon in tallies.addons.values() if addon.kind != "plugin" and _is_chosen(addon, filters)]
    results = studied(store, filters)
    addons = [summarise(tallies, a, diagnose(store, tallies, a), results.get((a.kind, a.name), ())) for a in chosen]
    for addon, followed in zip(addons, rule_rates(store, environment, chosen), strict=True):
        addon.followed = followed
    addons = _by_interest(addons)
    return Report(
        sessions=len(tallies.sessions),
        runs=sum(addon.runs or 0 for addon in addons),
        since=min((session.started for session in tallies.sessions if session.started), default=None),
        until=max((session.ended for session in tallies.sessions if session.ended), default=None),
        attention=_attention(addons),
        addons=addons,
        agents=[_agent(store, environment, tallies, a) for a in all_agents() if filters.agent in (None, a.name)],
    )


def _is_chosen(addon: Tally, filters: Filters) -> bool:
    named = filters.addon is None or filters.addon in (addon.name, addon.plugin())
    return named and (filters.status is None or any(run.status == filters.status for run in addon.runs))


def _by_interest(addons: list[Addon]) -> list[Addon]:
    """What is failing, then the few that cost the most context, then what is used, then the rest by cost."""

    def cost(addon: Addon) -> int:
        return (addon.context_tokens or 0) * (addon.offered or addon.loaded or bool(addon.fired))

    costliest = nlargest(_COSTLIEST, (addon for addon in addons if not addon.built_in and cost(addon)), key=cost)

    def interest(addon: Addon) -> tuple[object, ...]:
        failing = any(f.severity != "info" and f.code not in _SHARED_CAUSES for f in addon.findings)
        used = addon.loaded or addon.fired or 0
        costly = any(addon is other for other in costliest)
        return not failing, not costly, -(addon.runs or 0), not used, addon.built_in, -cost(addon), -used, addon.name

    return sorted(addons, key=interest)


def _attention(addons: list[Addon]) -> list[Attention]:
    groups: defaultdict[tuple[object, ...], list[tuple[Addon, AddonFinding]]] = defaultdict(list)
    for addon in addons:
        loud = [finding for finding in addon.findings if finding.severity != "info"]
        for finding in loud:
            if finding.code in _SHARED_CAUSES:
                groups[finding.code, finding.agent].append((addon, finding))
        # One failure speaks for each add-on here, and `why` has the rest.
        if failures := [finding for finding in loud if finding.code not in _SHARED_CAUSES]:
            worst = min(failures, key=lambda f: (SEVERITIES.index(f.severity), f.code != "failing_since_version"))
            groups[addon.kind, addon.name, None].append((addon, worst))
    items = map(_item, groups.values())
    return sorted(items, key=lambda i: (SEVERITIES.index(i.severity), -(i.time.timestamp() if i.time else 0), i.addons))


def _item(group: list[tuple[Addon, AddonFinding]]) -> Attention:
    first, finding = group[0]
    names = [addon.name for addon, _ in group]
    label = first.name if first.kind == "skill" else f"{first.name} ({first.kind})"
    message, step = f"{label}: {finding.message}", finding.next
    if len(group) > 1:
        message = _SHARED_CAUSES[finding.code].format(
            agent=next((agent.title for agent in all_agents() if agent.name == finding.agent), ""),
            addons=counted(len(group), "skill" if all(addon.kind == "skill" for addon, _ in group) else "add-on"),
            names=some(names),
            often=OFTEN,
        )
        step = step if finding.code == "description_dropped" else why_command(first.name)
        if finding.code == "never_loaded":
            step = "list them by cost, and switch them off: heeded catalog --unused"
    evidence = list(dict.fromkeys(locator for _, each in group for locator in each.evidence))
    time = max((each.time for _, each in group if each.time), default=None)
    return Attention(finding.code, finding.agent, names, finding.severity, finding.grade, message, step, evidence, time)


def _agent(store: Store, environment: Environment, tallies: Tallies, agent: Agent) -> AgentSummary:
    sessions = [session for session in tallies.sessions if session.agent == agent.name]
    health, brought = queries.source_health(store, agent.name), arrivals.brought_in(store, agent.name)
    runs = (run for addon in tallies.addons.values() for run in addon.runs if run.agent == agent.name)
    return AgentSummary(
        agent=agent.name,
        title=agent.title,
        roots=[storable(root) for root in agent.history_roots(environment)],
        sessions=len(sessions),
        sessions_from_roots=sum(not brought.issuperset(session.sources) for session in sessions),
        runs_with_unknown_results=sum(bool(run.result_unknown) for run in runs),
        sources=health.present,
        sources_gone=health.gone,
        blind_spots=_blind_spots(agent, sessions, tallies.listed[agent.name, "skill"]),
        unknown_records=dict(health.unknown_records.most_common()),
        unreadable_lines=health.unreadable_lines,
        troubled_sources=[TroubledSource(*source) for source in health.troubled],
    )


def _blind_spots(agent: Agent, sessions: list[Session], listed: int) -> list[BlindSpot]:
    counts = {
        "which skills were offered": len(sessions) - listed,
        "tokens": sum(session.tokens is None for session in sessions),
    }
    for session in sessions:
        for spot in agent.abilities[session.channels[0]].blind_spots if session.channels[0] in agent.abilities else ():
            counts[spot] = counts.get(spot, 0) + (spot != "tokens")  # Counted above, from what was recorded.
    return [BlindSpot(what, count, len(sessions)) for what, count in counts.items() if count]


def blind_spot_words(agent: AgentSummary) -> str:
    some = [f"{spot.what} in {spot.sessions:,} of {spot.of:,}" for spot in agent.blind_spots if spot.sessions < spot.of]
    every = [spot.what for spot in agent.blind_spots if spot.sessions == spot.of]
    parts = some + ([f"in all {agent.sessions:,}: {', '.join(every)}"] if every else [])
    if unknown := agent.runs_with_unknown_results:
        parts.insert(0, f"whether a script succeeded, in {counted(unknown, 'run')} not counted as broken")
    return "; ".join(parts) or "nothing known"
