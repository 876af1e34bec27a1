"""The catalog and the stored probes, narrowed and cut into pages."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cache
from typing import Literal, get_args

from msgspec import Struct

from heeded.agents import agent_named, agent_names, stored_agent
from heeded.agents.environment import Environment
from heeded.evidence.errors import HeededError
from heeded.evidence.probes import RANK, Arrival, Probe, ProbedDelivery
from heeded.evidence.text import storable
from heeded.evidence.vocabulary import SEVERITIES
from heeded.sandbox.backends import NOT_ISOLATED
from heeded.store.database import Store
from heeded.views import probe_table
from heeded.views.catalog.answer import COST_LEGEND, Catalog, Cost, findings_of, spending
from heeded.views.catalog.entries import CatalogEntry
from heeded.views.catalog.skill_findings import CatalogFinding
from heeded.views.paging import Paging, ordinal, paging
from heeded.views.probe_table import KINDS, Shortfall

Outdated = Literal["edited", "gone"]

PER_PAGE = 20


class Attention(Struct):
    """The first of the findings that share a code and a severity."""

    addon: str
    finding: CatalogFinding
    addons: int


class ProbedAgent(Struct, kw_only=True):
    agent: str
    title: str
    version: str | None
    time: datetime
    model: str | None
    request_chars: int | None
    deliveries: dict[ProbedDelivery, int]
    shortfalls: list[Shortfall]
    cautions: list[str]


class ProbedAddon(Struct):
    by_agent: dict[str, Arrival]
    outdated: dict[str, Outdated]
    """What became of its file after each agent's probe."""


class CatalogPage(Struct, kw_only=True):
    """The counts, `attention` and `costs` are of the whole catalog. A search narrows `entries` and `arrivals`."""

    project: str
    agents: list[str]
    kinds: dict[str, int]
    severities: dict[str, int]
    codes: dict[str, int]
    attention: list[Attention]
    costs: list[Cost]
    cost_legend: str
    entries: list[CatalogEntry]
    entries_paging: Paging
    probed: list[ProbedAgent]
    """Each agent's latest probe of this project."""
    arrivals: list[ProbedAddon]
    arrivals_paging: Paging


def browse(
    store: Store,
    environment: Environment,
    catalog_for: Callable[[str | None], Catalog],
    *,
    q: str = "",
    kind: str | None = None,
    agent: str | None = None,
    finding: str | None = None,
    page: str = "1",
    probe_page: str = "1",
) -> CatalogPage:
    """`catalog_for` gives the whole catalog, as one agent or all see it."""
    agent = agent_named(agent.lower()).name if agent else None
    if kind and kind not in KINDS:
        raise HeededError(f"There is no kind {kind[:80]!r}. Use one of: {', '.join(KINDS)}.")
    whole, words = catalog_for(agent), q.casefold().split()
    found = findings_of(whole)
    portable = cache(probe_table.portable_paths(environment))
    entries = [
        entry
        for entry in whole.entries
        if kind in (None, entry.kind)
        and (not words or _holds(words, entry.name, entry.description, portable(entry.path)))
        and (not finding or any(each.code == finding for each in entry.findings))
    ]
    latest = probe_table.latest_probes(store, environment, agent)
    served = probe_table.served_paths(latest)
    listed = {(entry.kind, portable(entry.path)) for entry in entries} if words or finding else set()
    rows = [
        row
        for row in probe_table.arrivals_by_addon(latest)
        if any(
            (each.kind, each.path) in listed
            or (not finding and kind in (None, each.kind) and _holds(words, each.name, each.path))
            for each in row.values()
        )
    ]
    rows.sort(key=lambda row: _worst(row, served))
    of_entries = paging(len(entries), PER_PAGE, ordinal("page", page))
    of_rows = paging(len(rows), PER_PAGE, ordinal("page", probe_page))
    severities = Counter(each.severity for _, each in found)
    return CatalogPage(
        project=storable(environment.project),
        agents=list(agent_names()),
        kinds=dict(Counter(entry.kind for entry in whole.entries)),
        severities={severity: severities[severity] for severity in SEVERITIES},
        codes=dict(Counter(code for entry in whole.entries for code in {each.code for each in entry.findings})),
        attention=_attention(found),
        costs=spending(whole),
        cost_legend=COST_LEGEND,
        entries=entries[of_entries.first - 1 : of_entries.last],
        entries_paging=of_entries,
        probed=[_probed(probe, served) for probe in latest],
        arrivals=[
            ProbedAddon(row, _outdated(row, latest, environment)) for row in rows[of_rows.first - 1 : of_rows.last]
        ],
        arrivals_paging=of_rows,
    )


def _holds(words: Sequence[str], *texts: str) -> bool:
    text = "\n".join(texts).casefold()
    return all(word in text for word in words)


def _outdated(row: dict[str, Arrival], latest: Sequence[Probe], environment: Environment) -> dict[str, Outdated]:
    found: dict[str, Outdated] = {}
    for probe in latest:
        if addon := row.get(probe.agent):
            file = (
                environment.home / addon.path[2:] if addon.path.startswith("~/") else environment.project / addon.path
            )
            if not os.path.exists(file):
                found[probe.agent] = "gone"
            # A server or a hook shares its file with settings that agents rewrite all the time.
            elif addon.kind in ("skill", "instructions") and file.stat().st_mtime > probe.time.timestamp():
                found[probe.agent] = "edited"
    return found


def _attention(found: list[tuple[CatalogEntry, CatalogFinding]]) -> list[Attention]:
    groups: defaultdict[tuple[str, str], list[tuple[CatalogEntry, CatalogFinding]]] = defaultdict(list)
    for entry, finding in found:
        if finding.severity != "info":
            groups[finding.severity, finding.code].append((entry, finding))
    return [
        Attention(group[0][0].name, group[0][1], len({id(entry) for entry, _ in group})) for group in groups.values()
    ]


def _worst(row: dict[str, Arrival], served: set[str]) -> int:
    short = [each for each in row.values() if probe_table.falls_short(each, served) and not each.intended]
    return min((RANK.get(each.delivery, RANK["full"]) for each in short), default=len(RANK))


def _probed(probe: Probe, served: set[str]) -> ProbedAgent:
    counts = Counter(addon.delivery for addon in probe.addons)
    return ProbedAgent(
        agent=probe.agent,
        title=stored_agent(probe.agent).title,
        version=probe.version,
        time=probe.time,
        model=probe.model,
        request_chars=probe.request_chars,
        deliveries={delivery: counts[delivery] for delivery in get_args(ProbedDelivery) if counts[delivery]},
        shortfalls=probe_table.shortfalls(probe, served),
        cautions=[
            *([] if probe.isolated else [NOT_ISOLATED]),
            *(probe_table.disagreement_words(recheck) for recheck in probe.rechecks if not recheck.agrees),
            *probe.notes,
            *(probe_table.change_words(change, probe) for change in probe.changes),
        ],
    )
