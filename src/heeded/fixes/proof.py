"""Check the result of a fix, on the disk and with a probe, and describe it."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec import Struct

from heeded.addons.kinds import KINDS
from heeded.agents import get_agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.launch import get_launcher
from heeded.fixes.repairs import Repair, RepairScope
from heeded.fixes.safety import is_in_plugin_copy
from heeded.model.addon import Addon
from heeded.model.results import DELIVERY_RANK, ProbedDelivery, ProbeResult
from heeded.model.vocabulary import AddonKind
from heeded.probe.runner import ProbeOptions, probe_agents
from heeded.reports.catalog.report import AddonUsage
from heeded.sandbox.backends import DEFAULT_BACKEND, open_backend
from heeded.sandbox.executables import iter_path_matches
from heeded.util.errors import HeededError

_UPDATE_NOTE = "This is the agent's copy of a plugin, so the plugin's next update will undo the edit. Tell its author."


class AgentProof(Struct):
    """What a probe of one agent saw of an add-on after the fix."""

    agent: str
    delivery: ProbedDelivery | None
    """Null if it was not probed, and `reason` then says why."""
    reason: str


class FixedAddon(Struct):
    kind: AddonKind
    name: str
    path: str
    done: list[str]
    """Each problem that was repaired, or that it was switched off."""
    is_confirmed: bool
    """Whether the disk and every probe show the intended result."""
    notes: list[str] = []
    probes: list[AgentProof] = []


def prove_repairs(
    scope: RepairScope, made: Sequence[Repair], left: Sequence[Repair], addons: Sequence[Addon], data: Path
) -> list[FixedAddon]:
    """Describe each repaired add-on. `addons` and `left` are the inventory and the problems after the repairs."""
    groups: list[list[Repair]] = []
    for repair in made:
        same = (
            group for group in groups if group[0].addon.kind == repair.addon.kind and _is_one(scope, group[0], repair)
        )
        group = next(same, None)
        groups.append([repair]) if group is None else group.append(repair)
    found = [[addon for addon in addons if scope.is_same(group[0].addon, addon)] for group in groups]
    agents = [list(dict.fromkeys(agent for repair in group for agent in repair.agents)) for group in groups]
    wanted = (name for own, names in zip(found, agents, strict=True) if not _explain_no_probe(own) for name in names)
    probes, fixed = _run_probes(scope.environment, data, wanted), []
    for group, now, names in zip(groups, found, agents, strict=True):
        addon, messages = (now or [group[0].addon])[0], [repair.finding.message for repair in group]
        entry = FixedAddon(addon.kind, addon.name, addon.path, list(dict.fromkeys(messages)), True)
        if any(each.finding.message in messages and scope.is_same(addon, each.addon) for each in left):
            entry.is_confirmed = False
            entry.notes.append("The disk still shows the problem.")
        entry.notes += [_UPDATE_NOTE] * any(is_in_plugin_copy(repair.edits) for repair in group)
        for agent in names:
            readers = [each.readers[agent] for each in now if agent in each.readers]
            unprobed = _explain_no_probe(now)
            name = readers[0].name if readers else addon.name
            proof = (
                AgentProof(agent, None, unprobed) if unprobed else _read_probe(agent, probes[agent], addon.kind, name)
            )
            is_expected = any(not reader.rule and not reader.on_demand for reader in readers)
            entry.is_confirmed &= not (is_expected and proof.delivery == "absent")
            entry.probes.append(proof)
        fixed.append(entry)
    return fixed


def _is_one(scope: RepairScope, earlier: Repair, later: Repair) -> bool:
    return earlier.addon is later.addon or scope.is_same(earlier.addon, later.addon)


def _explain_no_probe(copies: Sequence[Addon]) -> str | None:
    if not copies:
        return "It is no add-on that an agent sends to its model."
    if all(addon.is_published for addon in copies):
        return "This repository offers it to others, and it is not installed here."
    kind = KINDS[copies[0].kind]
    return None if kind.is_probed else f"A {kind.noun} is not sent to the model."


def prove_switches(
    environment: UserEnvironment, changed: Sequence[AddonUsage], addons: Sequence[Addon], data: Path
) -> list[FixedAddon]:
    """Describe each add-on that was switched off. `addons` is the inventory afterwards."""
    probes, fixed = _run_probes(environment, data, (usage.agent for usage in changed)), []
    copies = (copy for addon in addons if not addon.is_published for copy in addon.list_copies())
    offered = {(copy.agent, copy.addon.kind, copy.name) for copy in copies if not copy.reader.is_withheld()}
    for usage in changed:
        title, is_typed = get_agent(usage.agent).title, usage.standing == "typed_only"
        done = f"Hidden from {title}'s model. You can still type it." if is_typed else f"Switched off for {title}."
        proof = _read_probe(usage.agent, probes[usage.agent], usage.kind, usage.name, is_off=True)
        is_on = (usage.agent, usage.kind, usage.name) in offered
        notes = [f"The disk still shows it as offered. See: heeded why {usage.name}"] * is_on
        is_confirmed = not is_on and proof.delivery in (None, "absent", "unknown")
        fixed.append(FixedAddon(usage.kind, usage.name, usage.path, [done], is_confirmed, notes, [proof]))
    return fixed


def _run_probes(environment: UserEnvironment, data: Path, names: Iterable[str]) -> dict[str, ProbeResult | str]:
    """Probe each of these agents. The answer for one that cannot be probed says why."""
    answers: dict[str, ProbeResult | str] = {}
    able = []
    for agent in map(get_agent, dict.fromkeys(names)):
        if not (agent.part("launch", "LAUNCH") and agent.part("launch", "REQUEST_READER")):
            answers[agent.name] = f"heeded cannot start {agent.title}."
        elif not any(iter_path_matches(get_launcher(agent).executable, environment.variables)):
            answers[agent.name] = f"{agent.title} is not installed."
        else:
            able.append(agent.name)
    if not able:
        return answers
    try:
        backend = open_backend(DEFAULT_BACKEND, environment.variables)
        probes = probe_agents(backend, environment, data, ProbeOptions(agents=able))
    except (HeededError, OSError) as error:
        return answers | dict.fromkeys(able, str(error))
    return answers | {probe.agent: probe.error or probe for probe in probes}


def _read_probe(
    agent: str, probe: ProbeResult | str, kind: AddonKind, name: str, *, is_off: bool = False
) -> AgentProof:
    if isinstance(probe, str):
        return AgentProof(agent, None, probe)
    seen = [each for each in probe.addons if (each.kind, each.name) == (kind, name)]
    if not seen:
        reason = "The agent started, and no longer finds it." if is_off else "The probe does not look for it."
        return AgentProof(agent, None, reason)
    best = max(seen, key=lambda each: DELIVERY_RANK.get(each.delivery, 0.5))
    return AgentProof(agent, best.delivery, best.reason)
