"""Build the report that plain `heeded` prints: what needs attention, every add-on, and each agent's sources."""

from collections import defaultdict
from datetime import datetime
from heapq import nlargest

from msgspec import Struct
from msgspec.structs import replace

from heeded.addons.inventory import inventory_for_history
from heeded.agents import list_agents
from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.model.records import Finding, Session
from heeded.model.vocabulary import SEVERITIES
from heeded.reports.addons.findings import UNUSED_AFTER_SESSIONS, diagnose_addon
from heeded.reports.addons.summary import AddonSummary, select_study_results, summarise_addon
from heeded.reports.finding_table import FINDINGS, add_remark, build_finding
from heeded.reports.followed.rates import compute_followed_rates
from heeded.reports.study_results import load_study_results
from heeded.reports.tally import AddonTally, HistoryTally, label_addons, tally_history
from heeded.store import queries
from heeded.store.database import HistoryStore
from heeded.store.queries import HistoryFilters, list_external_sources
from heeded.util.text import abbreviate_list, pluralize, to_storable_text

_COSTLIEST_COUNT = 3


class SourceBlindSpot(Struct):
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
    """Sessions read from the agent's history folders. The others came only by import, hooks or telemetry."""
    runs_with_unknown_results: int
    sources: int
    sources_gone: int
    blind_spots: list[SourceBlindSpot]
    unknown_records: dict[str, int]
    unreadable_lines: int
    troubled_sources: list[TroubledSource]


class MainReport(Struct):
    sessions: int
    runs: int
    since: datetime | None
    until: datetime | None
    attention: list[Finding]
    """Each is about one add-on, or about several with the same cause."""
    addons: list[AddonSummary]
    agents: list[AgentSummary]


def build_main_report(
    store: HistoryStore, environment: UserEnvironment, filters: HistoryFilters, tallies: HistoryTally | None = None
) -> MainReport:
    """Build the main report. Pass `tallies` if the history has already been gathered."""
    tallies = tallies or tally_history(store, filters, inventory_for_history(environment))
    known = [a for a in tallies.addons.values() if a.kind != "plugin" and (a.is_in_history() or a.installed)]
    chosen = [addon for addon in known if _matches_filters(addon, filters)]
    results, labels = load_study_results(store, filters), label_addons([addon.id for addon in known])
    addons = [
        summarise_addon(
            tallies, a, labels[a.id], diagnose_addon(store, tallies, a), select_study_results(results, a, known)
        )
        for a in chosen
    ]
    for addon, followed in zip(addons, compute_followed_rates(store, environment, chosen), strict=True):
        addon.followed = followed
    addons = _sort_by_interest(addons)
    return MainReport(
        sessions=len(tallies.sessions),
        runs=sum(addon.runs or 0 for addon in addons),
        since=min((session.started for session in tallies.sessions if session.started), default=None),
        until=max((session.ended for session in tallies.sessions if session.ended), default=None),
        attention=_build_attention_list(addons),
        addons=addons,
        agents=[
            _summarise_agent(store, environment, tallies, a) for a in list_agents() if filters.agent in (None, a.name)
        ],
    )


def _matches_filters(addon: AddonTally, filters: HistoryFilters) -> bool:
    named = filters.addon is None or filters.addon in (addon.name, addon.find_plugin())
    return named and (filters.status is None or any(run.status == filters.status for run in addon.runs))


def _sort_by_interest(addons: list[AddonSummary]) -> list[AddonSummary]:
    """Sort add-ons: failing ones first, then the costliest few, then used ones, then the rest by cost."""

    def cost(addon: AddonSummary) -> int:
        return (addon.context_tokens or 0) * (addon.offered or addon.loaded or bool(addon.fired))

    costliest = nlargest(_COSTLIEST_COUNT, (addon for addon in addons if not addon.built_in and cost(addon)), key=cost)

    def interest(addon: AddonSummary) -> tuple[object, ...]:
        failing = any(f.severity != "info" and not _is_grouped(f) for f in addon.findings)
        used = addon.loaded or addon.fired or 0
        costly = any(addon is other for other in costliest)
        return not failing, not costly, -(addon.runs or 0), not used, addon.built_in, -cost(addon), -used, addon.label

    return sorted(addons, key=interest)


def _is_grouped(finding: Finding) -> bool:
    """Return whether all add-ons that have this finding for one agent share one item under "Needs attention"."""
    return "grouped" in FINDINGS[finding.code].cases


def _build_attention_list(addons: list[AddonSummary]) -> list[Finding]:
    groups: defaultdict[tuple[object, ...], list[tuple[AddonSummary, Finding]]] = defaultdict(list)
    for addon in addons:
        loud = [finding for finding in addon.findings if finding.severity != "info"]
        for finding in loud:
            if _is_grouped(finding):
                groups[finding.code, finding.agent].append((addon, finding))
        # Show only the worst failure of each add-on here. `heeded why` lists the rest.
        failures = [finding for finding in loud if not _is_grouped(finding)]
        if failures:
            worst = min(failures, key=lambda f: (SEVERITIES.index(f.severity), f.code != "failing_since_version"))
            groups[addon.kind, addon.name, None].append((addon, worst))
    items = map(_build_attention_item, groups.values())
    return sorted(items, key=lambda i: (SEVERITIES.index(i.severity), -(i.time.timestamp() if i.time else 0), i.addons))


def _build_attention_item(group: list[tuple[AddonSummary, Finding]]) -> Finding:
    first, finding = group[0]
    names = [addon.name for addon, _ in group]
    if len(group) == 1:
        label = first.name if first.kind == "skill" else f"{first.name} ({first.kind})"
        return add_remark(replace(finding, addons=names), "labelled", label=label)
    return build_finding(
        finding.code,
        evidence=dict.fromkeys(locator for _, each in group for locator in each.evidence),
        case="grouped",
        grade=finding.grade,
        severity=finding.severity,
        agent=finding.agent,
        time=max((each.time for _, each in group if each.time), default=None),
        addons=names,
        count=pluralize(len(group), "skill" if all(addon.kind == "skill" for addon, _ in group) else "add-on"),
        names=abbreviate_list(names),
        first=first.name,
        often=UNUSED_AFTER_SESSIONS,
        fix=finding.next,
    )


def _summarise_agent(
    store: HistoryStore, environment: UserEnvironment, tallies: HistoryTally, agent: Agent
) -> AgentSummary:
    sessions = [session for session in tallies.sessions if session.agent == agent.name]
    health, brought = queries.summarize_source_health(store, agent.name), list_external_sources(store, agent.name)
    runs = (run for addon in tallies.addons.values() for run in addon.runs if run.agent == agent.name)
    return AgentSummary(
        agent=agent.name,
        title=agent.title,
        roots=[to_storable_text(root) for root in agent.history_roots(environment)],
        sessions=len(sessions),
        sessions_from_roots=sum(not brought.issuperset(session.sources) for session in sessions),
        runs_with_unknown_results=sum(bool(run.result_unknown) for run in runs),
        sources=health.present,
        sources_gone=health.gone,
        blind_spots=_count_blind_spots(agent, sessions, tallies.listed[agent.name, "skill"]),
        unknown_records=dict(health.unknown_records.most_common()),
        unreadable_lines=health.unreadable_lines,
        troubled_sources=[TroubledSource(*source) for source in health.troubled],
    )


def _count_blind_spots(agent: Agent, sessions: list[Session], listed: int) -> list[SourceBlindSpot]:
    counts = {
        "which skills were offered": len(sessions) - listed,
        "tokens": sum(session.tokens is None for session in sessions),
    }
    for session in sessions:
        for spot in agent.abilities[session.channels[0]].blind_spots if session.channels[0] in agent.abilities else ():
            counts[spot] = counts.get(spot, 0) + (spot != "tokens")  # Counted above, from what was recorded.
    return [SourceBlindSpot(what, count, len(sessions)) for what, count in counts.items() if count]


def describe_blind_spots(agent: AgentSummary) -> str:
    some = [f"{spot.what} in {spot.sessions:,} of {spot.of:,}" for spot in agent.blind_spots if spot.sessions < spot.of]
    every = [spot.what for spot in agent.blind_spots if spot.sessions == spot.of]
    parts = some + ([f"in all {agent.sessions:,}: {', '.join(every)}"] if every else [])
    unknown = agent.runs_with_unknown_results
    if unknown:
        parts.insert(0, f"whether a script succeeded, in {pluralize(unknown, 'run')} not counted as broken")
    return "; ".join(parts) or "nothing known"
