"""Find the skills and MCP servers that each agent does not use, what they cost, and how strong the evidence is."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal, get_args

from msgspec import Struct

from heeded.addons.kinds import KINDS
from heeded.agents import get_stored_agent
from heeded.agents.layout import get_layout
from heeded.model.addon import AddonId
from heeded.model.vocabulary import AddonKind
from heeded.reports.addons.findings import UNUSED_AFTER_SESSIONS
from heeded.reports.catalog.entries import UNINSTALLED_SCOPE, CatalogEntry
from heeded.reports.tally import AddonTally, HistoryTally, count_offered_sessions
from heeded.reports.wording import estimate_tokens
from heeded.util.text import pluralize

UsageStatus = Literal["unused", "typed_only", "too_new", "not_offered", "switched_off", "used"]
EvidenceStrength = Literal["weak", "fair", "strong"]

_ORDER = get_args(UsageStatus)
_STRENGTHS: tuple[tuple[EvidenceStrength, int, int], ...] = (("strong", 100, 30), ("fair", 30, 7))
"""Each strength, with the sessions that it requires and the days that they must span."""
STRENGTH_LEGEND = "; ".join(f"{name} from {sessions} sessions over {days} days" for name, sessions, days in _STRENGTHS)


class AddonUsage(Struct, kw_only=True):
    """How one agent used one add-on over the whole history."""

    agent: str
    kind: AddonKind
    name: str
    path: str
    scope: str
    plugin: str | None
    standing: UsageStatus
    chars: int | None
    tokens: int | None
    """The estimated tokens that it adds to each session."""
    offered: int
    days: int | None
    """The days from the first session that offered it to the last."""
    runs: int
    strength: EvidenceStrength | None = None
    """The strength of the evidence that the model does not choose it."""
    can_switch: bool = False
    """Whether `--switch-off` with no names includes it."""
    notes: list[str] = []


def find_entry_tallies(entry: CatalogEntry, tallies: HistoryTally) -> list[AddonTally]:
    """Find an entry's tallies. The history is keyed by name, and agents may know one add-on by different names."""
    names = sorted({reading.name for reading in entry.agents.values() if reading.reaches})
    return list(filter(None, (tallies.addons.get(AddonId(entry.kind, name)) for name in names)))


def list_addon_usages(agent: str, entries: Sequence[CatalogEntry], tallies: HistoryTally) -> list[AddonUsage]:
    """List the agent's use of each skill and server: unused ones first, costliest on top.

    Built-in skills are left out.
    """
    own = [
        e
        for e in entries
        if agent in e.agents and KINDS[e.kind].is_chosen and e.scope not in (UNINSTALLED_SCOPE, "built-in")
    ]
    found = [_measure_usage(agent, entry, tallies) for entry in own]
    needed = {usage.plugin for usage in found if usage.runs}
    for usage in found:
        if usage.plugin and usage.strength:
            usage.notes.insert(0, f"of the plugin {usage.plugin}{', which is in use' * (usage.plugin in needed)}")
    return sorted(found, key=lambda usage: (_ORDER.index(usage.standing), -(usage.chars or 0), usage.name))


def _measure_usage(agent: str, entry: CatalogEntry, tallies: HistoryTally) -> AddonUsage:
    reading = entry.agents[agent]
    key = AddonId(entry.kind, reading.name)
    seen = tallies.addons.get(key) or AddonTally(key)
    offers = seen.list_offers(agent)
    times = [session.started for offered in offers for session in offered.sessions if session.started]
    # No file shows a server's size, and only the history shows that an entry lost its description.
    is_shown = offers and (entry.kind == "mcp" or offers[0].entry.delivery != "full")
    chars = (offers[0].entry.chars or None if is_shown else reading.chars) if reading.reaches else 0
    usage = AddonUsage(
        agent=agent,
        kind=entry.kind,
        name=reading.name,
        path=entry.path,
        scope=entry.scope,
        plugin=entry.plugin,
        standing=_classify_usage(agent, entry, seen),
        chars=chars,
        tokens=None if chars is None else estimate_tokens(chars),
        offered=count_offered_sessions(offers),
        days=_count_days_spanned(times),
        runs=sum(run.agent == agent for run in seen.runs),
    )
    if usage.standing in ("unused", "typed_only"):
        met = (name for name, sessions, days in _STRENGTHS if usage.offered >= sessions and (usage.days or 0) >= days)
        usage.strength = next(met, "weak")
        bare = count_offered_sessions(offers, "name_only") if entry.kind == "skill" else 0
        if 2 * bare > usage.offered:
            usage.strength = "weak"
            usage.notes.append("mostly offered by name only")
        usage.can_switch = not reading.reason and _can_switch(usage)
        usage.notes += _describe_use_by_other_agents(agent, entry, tallies)
    if reading.reason:
        usage.notes.append(reading.reason)
    return usage


def _classify_usage(agent: str, entry: CatalogEntry, seen: AddonTally) -> UsageStatus:
    runs = [run for run in seen.runs if run.agent == agent]
    if not entry.agents[agent].reaches:
        is_meant = any(finding.code == "switched_off" and agent in (finding.agents or ()) for finding in entry.findings)
        return "switched_off" if is_meant else "not_offered"
    is_often, triggers = (
        count_offered_sessions(seen.list_offers(agent)) >= UNUSED_AFTER_SESSIONS,
        {run.trigger for run in runs},
    )
    if runs or seen.typed:
        is_typed = "model" not in triggers and ("user" in triggers or not runs)
        return "typed_only" if is_typed and is_often and entry.kind == "skill" else "used"
    return "unused" if is_often else "too_new"


def _count_days_spanned(times: list[datetime]) -> int | None:
    return (max(times) - min(times)).days + 1 if times else None


def _can_switch(usage: AddonUsage) -> bool:
    layout = get_layout(get_stored_agent(usage.agent))
    if not (layout and KINDS[usage.kind].can_switch_off(layout)) or usage.plugin:
        return False
    return usage.standing == "unused" or layout.typed_only is not None


def _describe_use_by_other_agents(agent: str, entry: CatalogEntry, tallies: HistoryTally) -> Iterator[str]:
    others = [run.agent for each in find_entry_tallies(entry, tallies) for run in each.runs if run.agent != agent]
    for other in sorted(set(others)):
        yield f"{pluralize(others.count(other), 'run')} in {get_stored_agent(other).title}, so keep its files"
