"""Check the result of a fix, on the disk and with a probe, and describe it."""

from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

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
    has_failed: bool
    """Whether the disk or a probe shows that the change did not have its effect."""
    notes: list[str] = []
    probes: list[AgentProof] = []


def prove_repairs(
    scope: RepairScope, made: Sequence[Repair], left: Sequence[Repair], addons: Sequence[Addon], data: Path
) -> list[FixedAddon]:
    """Describe each repaired add-on. `addons` and `left` are the inventory and the problems after the repairs."""
    groups = _group_by_addon(scope, made, addons)
    unsolved = {(each.finding.message, mark) for each in left for mark in scope.list_marks(each.addon)}
    wanted = (agent for group in groups if not group.explain_no_probe() for agent in group.list_agents(scope.agent))
    probes, fixed = _run_probes(scope.environment, data, wanted), []
    for group in groups:
        addon = (group.copies or [group.repairs[0].addon])[0]
        messages = list(dict.fromkeys(repair.finding.message for repair in group.repairs))
        is_solved = unsolved.isdisjoint(product(messages, scope.list_marks(addon)))
        notes = ["The disk still shows the problem."] * (not is_solved)
        has_more = is_solved and any(each.addon in group.copies and each.finding.severity != "info" for each in left)
        notes += ["It has another problem, which is listed below."] * has_more
        notes += [_UPDATE_NOTE] * any(is_in_plugin_copy(edit.file) for each in group.repairs for edit in each.edits)
        entry, unprobed = (
            FixedAddon(addon.kind, addon.name, addon.path, messages, not is_solved, notes),
            group.explain_no_probe(),
        )
        for agent in group.list_agents(scope.agent):
            readers = [each.readers[agent] for each in group.copies if agent in each.readers]
            name = readers[0].name if readers else addon.name
            proof = _read_probe(agent, unprobed or probes[agent], addon.kind, name)
            is_expected = any(not reader.rule and not reader.on_demand for reader in readers)
            # A hook or a server is a program, which can fail for a reason of its own.
            entry.has_failed |= is_expected and proof.delivery == "absent" and addon.kind not in ("hook", "mcp")
            entry.probes.append(proof)
        fixed.append(entry)
    return fixed


class _RepairGroup(NamedTuple):
    """The repairs of one add-on, and its copies on the disk afterwards."""

    repairs: list[Repair]
    copies: list[Addon]

    def list_agents(self, only: str | None) -> list[str]:
        return [only] if only else list(dict.fromkeys(agent for repair in self.repairs for agent in repair.agents))

    def explain_no_probe(self) -> str | None:
        kind = KINDS[self.repairs[0].addon.kind]
        if not kind.is_probed:
            return f"A {kind.noun} is not sent to the model."
        if not self.copies:
            return "It now goes by another name. To see it, run: heeded probe"
        is_offered_only = all(addon.is_published for addon in self.copies)
        return "This repository offers it to others, and it is not installed here." if is_offered_only else None


def _group_by_addon(scope: RepairScope, made: Sequence[Repair], addons: Sequence[Addon]) -> list[_RepairGroup]:
    groups, by_mark = [], dict[object, _RepairGroup]()
    for repair in made:
        marks = scope.list_marks(repair.addon)
        group = next((by_mark[mark] for mark in marks if mark in by_mark), None)
        if group is None:
            group = _RepairGroup([], [])
            groups.append(group)
        group.repairs.append(repair)
        by_mark |= dict.fromkeys(marks, group)
    for addon in addons if made else ():
        group = next((by_mark[mark] for mark in scope.list_marks(addon) if mark in by_mark), None)
        if group:
            group.copies.append(addon)
    return groups


def prove_improvement(scope: RepairScope, addon: Addon, evidence: str, data: Path) -> FixedAddon:
    """Describe an add-on that has a new text, and probe each agent in use that should get it."""
    readers = {agent: each for agent, each in addon.readers.items() if agent in scope.in_use and not each.is_withheld()}
    probes, notes = _run_probes(scope.environment, data, readers), [_UPDATE_NOTE] * is_in_plugin_copy(Path(addon.path))
    entry = FixedAddon(addon.kind, addon.name, addon.path, [evidence], False, notes)
    for agent, reader in readers.items():
        entry.probes.append(_read_probe(agent, probes[agent], addon.kind, reader.name))
        entry.has_failed |= not reader.rule and not reader.on_demand and entry.probes[-1].delivery == "absent"
    return entry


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
        proof = _read_probe(usage.agent, probes[usage.agent], usage.kind, usage.name)
        is_on = (usage.agent, usage.kind, usage.name) in offered
        notes = [f"The disk still shows it as offered. See: heeded why {usage.name}"] * is_on
        has_failed = is_on or proof.delivery not in (None, "absent", "unknown")
        fixed.append(FixedAddon(usage.kind, usage.name, usage.path, [done], has_failed, notes, [proof]))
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


def _read_probe(agent: str, probe: ProbeResult | str, kind: AddonKind, name: str) -> AgentProof:
    if isinstance(probe, str):
        return AgentProof(agent, None, probe)
    seen = [each for each in probe.addons if (each.kind, each.name) == (kind, name)]
    if not seen:
        return AgentProof(agent, None, f"It is in no place where {get_agent(agent).title} looks.")
    best = max(seen, key=lambda each: DELIVERY_RANK.get(each.delivery, 0.5))
    return AgentProof(agent, best.delivery, best.reason)
