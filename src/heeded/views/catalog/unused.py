"""Which skills and servers each agent could do without: what they cost, and how firm the evidence is."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal, get_args

from msgspec import Struct

from heeded.agents import stored_agent
from heeded.agents.layout import layout_of
from heeded.evidence.counting import counted
from heeded.evidence.vocabulary import AddonKind
from heeded.views.addons.findings import OFTEN
from heeded.views.catalog.entries import LOOSE, CatalogEntry
from heeded.views.tally import Tallies, Tally, sessions_in
from heeded.views.wording import estimated_tokens

Standing = Literal["unused", "typed_only", "too_new", "not_offered", "switched_off", "used"]
Strength = Literal["weak", "fair", "strong"]

_ORDER = get_args(Standing)
_STRENGTHS: tuple[tuple[Strength, int, int], ...] = (("strong", 100, 30), ("fair", 30, 7))
"""The sessions that each takes, and the days that they must span."""
STRENGTH_LEGEND = "; ".join(f"{name} from {sessions} sessions over {days} days" for name, sessions, days in _STRENGTHS)


class Usage(Struct, kw_only=True):
    """One add-on, for one agent, over the whole history."""

    agent: str
    kind: AddonKind
    name: str
    path: str
    scope: str
    plugin: str | None
    standing: Standing
    chars: int | None
    tokens: int | None
    """What it adds to each session, estimated."""
    offered: int
    days: int | None
    """From the first session that offered it to the last."""
    runs: int
    strength: Strength | None = None
    """Of the evidence that the model does not choose it."""
    can_switch: bool = False
    """Whether `--switch-off` with no names takes it."""
    notes: list[str] = []


def histories(entry: CatalogEntry, tallies: Tallies) -> list[Tally]:
    """The history goes by name, and agents may call one add-on by several."""
    names = sorted({reading.name for reading in entry.agents.values() if reading.reaches})
    return [tallies.addons[entry.kind, name] for name in names if (entry.kind, name) in tallies.addons]


def usages(agent: str, entries: Sequence[CatalogEntry], tallies: Tallies) -> list[Usage]:
    """What can go comes first, the costliest on top. Built-in skills are left out."""
    own = [
        e for e in entries if agent in e.agents and e.kind in ("skill", "mcp") and e.scope not in (LOOSE, "built-in")
    ]
    found = [_usage(agent, entry, tallies) for entry in own]
    needed = {usage.plugin for usage in found if usage.runs}
    for usage in found:
        if usage.plugin and usage.strength:
            usage.notes.insert(0, f"of the plugin {usage.plugin}{', which is in use' * (usage.plugin in needed)}")
    return sorted(found, key=lambda usage: (_ORDER.index(usage.standing), -(usage.chars or 0), usage.name))


def _usage(agent: str, entry: CatalogEntry, tallies: Tallies) -> Usage:
    reading = entry.agents[agent]
    seen = tallies.addons.get((entry.kind, reading.name)) or Tally(entry.kind, reading.name)
    offers = seen.offers_by(agent)
    times = [session.started for offered in offers for session in offered.sessions if session.started]
    # No file shows a server's size, and only the history shows that an entry lost its description.
    is_shown = offers and (entry.kind == "mcp" or offers[0].entry.delivery != "full")
    chars = (offers[0].entry.chars or None if is_shown else reading.chars) if reading.reaches else 0
    usage = Usage(
        agent=agent,
        kind=entry.kind,
        name=reading.name,
        path=entry.path,
        scope=entry.scope,
        plugin=entry.plugin,
        standing=_standing(agent, entry, seen),
        chars=chars,
        tokens=None if chars is None else estimated_tokens(chars),
        offered=sessions_in(offers),
        days=_days(times),
        runs=sum(run.agent == agent for run in seen.runs),
    )
    if usage.standing in ("unused", "typed_only"):
        met = (name for name, sessions, days in _STRENGTHS if usage.offered >= sessions and (usage.days or 0) >= days)
        usage.strength = next(met, "weak")
        bare = sessions_in([each for each in offers if each.entry.delivery == "name_only" and entry.kind == "skill"])
        if 2 * bare > usage.offered:
            usage.strength = "weak"
            usage.notes.append("mostly offered by name only")
        usage.can_switch = not reading.reason and _can_switch(usage)
        usage.notes += _other_uses(agent, entry, tallies)
    if reading.reason:
        usage.notes.append(reading.reason)
    return usage


def _standing(agent: str, entry: CatalogEntry, seen: Tally) -> Standing:
    runs = [run for run in seen.runs if run.agent == agent]
    if not entry.agents[agent].reaches:
        is_meant = any(finding.code == "switched_off" and agent in finding.agents for finding in entry.findings)
        return "switched_off" if is_meant else "not_offered"
    is_often, triggers = sessions_in(seen.offers_by(agent)) >= OFTEN, {run.trigger for run in runs}
    if runs or seen.typed:
        is_typed = "model" not in triggers and ("user" in triggers or not runs)
        return "typed_only" if is_typed and is_often and entry.kind == "skill" else "used"
    return "unused" if is_often else "too_new"


def _days(times: list[datetime]) -> int | None:
    return (max(times) - min(times)).days + 1 if times else None


def _can_switch(usage: Usage) -> bool:
    layout = layout_of(stored_agent(usage.agent))
    if not (layout and layout.switch) or usage.kind != "skill" or usage.plugin:
        return False
    return usage.standing == "unused" or layout.typed_only is not None


def _other_uses(agent: str, entry: CatalogEntry, tallies: Tallies) -> Iterator[str]:
    others = [run.agent for each in histories(entry, tallies) for run in each.runs if run.agent != agent]
    for other in sorted(set(others)):
        yield f"{counted(others.count(other), 'run')} in {stored_agent(other).title}, so keep its files"
