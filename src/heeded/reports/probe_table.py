"""Compare probes side by side: one row for each add-on, and the reasons why some were not fully delivered."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct

from heeded.addons.kinds import KIND_RANKS
from heeded.addons.kinds.hook import upgrade_hook_names
from heeded.addons.kinds.instructions import identify_instruction_file
from heeded.agents.environment import UserEnvironment
from heeded.model.addon import AddonId
from heeded.model.results import AddonDelivery, DeliveryChange, ProbedDelivery, ProbeResult, TranscriptCheck
from heeded.store.database import HistoryStore
from heeded.store.results import list_probes
from heeded.util.text import to_storable_text


class DeliveryShortfall(Struct):
    """A group of add-ons that have the same delivery problem in one probe."""

    delivery: ProbedDelivery
    reason: str
    fix: str | None
    intended: bool
    names: list[str]


def make_path_shortener(environment: UserEnvironment) -> Callable[[str], str]:
    """Return a function that writes a path as a probe does: relative to the project, or starting with `~`."""
    home, root = environment.home, environment.list_repository_folders()[-1]
    inside = [folder for folder in (root, environment.project) if not home.is_relative_to(folder)]

    def portable(path: str) -> str:
        if any(Path(path).is_relative_to(folder) for folder in inside):
            return os.path.relpath(path, environment.project)
        return f"~/{Path(path).relative_to(home)}" if Path(path).is_relative_to(home) else path

    return portable


def locate_arrival(arrival: AddonDelivery, environment: UserEnvironment) -> Path:
    """Return the whole path of an add-on in a probe of this project."""
    path = arrival.path
    return Path(os.path.normpath(environment.home / path[2:] if path.startswith("~/") else environment.project / path))


def identify_arrival(arrival: AddonDelivery, environment: UserEnvironment) -> AddonId:
    if arrival.kind == "instructions":
        return identify_instruction_file(to_storable_text(locate_arrival(arrival, environment)))
    return AddonId(arrival.kind, arrival.name)


def load_latest_probes(store: HistoryStore, environment: UserEnvironment, agent: str | None) -> list[ProbeResult]:
    """Load each agent's latest probe of this project, sorted by agent name."""
    oldest_first = reversed(list_probes(store, agent, to_storable_text(environment.project)))
    latest = {probe.agent: probe for probe in oldest_first}
    return [upgrade_hook_names(latest[agent]) for agent in sorted(latest)]


def group_arrivals_by_addon(probes: Sequence[ProbeResult]) -> list[dict[str, AddonDelivery]]:
    """Build one row for each add-on, which maps an agent's name to what its probe saw."""
    found: defaultdict[tuple[str, ...], dict[str, AddonDelivery]] = defaultdict(dict)
    for probe in probes:
        for addon in probe.addons:
            # Agents may call one skill by different names, and each has its own file of servers.
            own = {"skill": (addon.path,), "mcp": (addon.name,)}.get(addon.kind, (addon.path, *addon.key))
            found[addon.kind, *own].setdefault(probe.agent, addon)
    return [found[key] for key in sorted(found, key=lambda key: (KIND_RANKS[key[0]], key))]


def find_searched_paths(probes: Sequence[ProbeResult]) -> set[str]:
    """Return the paths of the add-ons that are in a place which at least one of the agents searches."""
    return {addon.path for probe in probes for addon in probe.addons if addon.looked_for}


def has_shortfall(addon: AddonDelivery, served: set[str]) -> bool:
    """Return whether the add-on was not fully delivered or needs a fix. One that is meant for another agent is fine."""
    is_for_others = addon.delivery == "absent" and not addon.looked_for and addon.path in served
    return not is_for_others and (addon.delivery != "full" or bool(addon.fix))


def group_shortfalls(probe: ProbeResult, served: set[str]) -> list[DeliveryShortfall]:
    groups: defaultdict[tuple[ProbedDelivery, str, str | None, bool], list[str]] = defaultdict(list)
    for addon in probe.addons:
        if not probe.error and has_shortfall(addon, served):
            name = addon.path if addon.kind == "instructions" else addon.name
            groups[addon.delivery, addon.reason, addon.fix, addon.intended].append(name)
    return [DeliveryShortfall(*cause, list(dict.fromkeys(names))) for cause, names in groups.items()]


def describe_delivery_change(change: DeliveryChange, probe: ProbeResult) -> str:
    return f"{change.name} was {change.before} in {change.since}, and is {change.after} in {probe.version}."


def describe_failed_recheck(recheck: TranscriptCheck) -> str:
    return f"This version's history may be misread. For {recheck.subject}, {recheck.detail}. Upgrade heeded."
