"""Probes side by side: a row for each add-on, and why some fall short."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct

from heeded.agents.environment import Environment
from heeded.evidence.probes import Arrival, Change, Probe, ProbedDelivery, Recheck
from heeded.evidence.text import storable
from heeded.store import probes as stored
from heeded.store.database import Store

KINDS = ("instructions", "skill", "mcp", "hook", "plugin")
"""In the order in which they are listed."""


class Shortfall(Struct):
    delivery: ProbedDelivery
    reason: str
    fix: str | None
    intended: bool
    names: list[str]


def portable_paths(environment: Environment) -> Callable[[str], str]:
    """Gives a path as a probe names it."""
    home, root = environment.home, environment.repository_folders()[-1]
    inside = [folder for folder in (root, environment.project) if not home.is_relative_to(folder)]

    def portable(path: str) -> str:
        if any(Path(path).is_relative_to(folder) for folder in inside):
            return os.path.relpath(path, environment.project)
        return f"~/{Path(path).relative_to(home)}" if Path(path).is_relative_to(home) else path

    return portable


def latest_probes(store: Store, environment: Environment, agent: str | None) -> list[Probe]:
    """Each agent's latest in this project, in the order of the agents' names."""
    oldest_first = reversed(stored.probes(store, agent, storable(environment.project)))
    return sorted({probe.agent: probe for probe in oldest_first}.values(), key=lambda probe: probe.agent)


def arrivals_by_addon(probes: Sequence[Probe]) -> list[dict[str, Arrival]]:
    """Each row is by agent."""
    found: defaultdict[tuple[str, ...], dict[str, Arrival]] = defaultdict(dict)
    for probe in probes:
        for addon in probe.addons:
            # Agents may call one skill by different names, and each has its own file of servers.
            own = {"skill": (addon.path,), "mcp": (addon.name,)}.get(addon.kind, (addon.path, *addon.key))
            found[addon.kind, *own].setdefault(probe.agent, addon)
    return [found[key] for key in sorted(found, key=lambda key: (KINDS.index(key[0]), key))]


def served_paths(probes: Sequence[Probe]) -> set[str]:
    """Those that lie where one of the agents looks."""
    return {addon.path for probe in probes for addon in probe.addons if addon.looked_for}


def falls_short(addon: Arrival, served: set[str]) -> bool:
    is_for_others = addon.delivery == "absent" and not addon.looked_for and addon.path in served
    return not is_for_others and (addon.delivery != "full" or bool(addon.fix))


def shortfalls(probe: Probe, served: set[str]) -> list[Shortfall]:
    groups: defaultdict[tuple[ProbedDelivery, str, str | None, bool], list[str]] = defaultdict(list)
    for addon in probe.addons:
        if not probe.error and falls_short(addon, served):
            name = addon.path if addon.kind == "instructions" else addon.name
            groups[addon.delivery, addon.reason, addon.fix, addon.intended].append(name)
    return [Shortfall(*cause, list(dict.fromkeys(names))) for cause, names in groups.items()]


def change_words(change: Change, probe: Probe) -> str:
    return f"{change.name} was {change.before} in {change.since}, and is {change.after} in {probe.version}."


def disagreement_words(recheck: Recheck) -> str:
    return f"This version's history may be misread. For {recheck.subject}, {recheck.detail}. Upgrade heeded."
