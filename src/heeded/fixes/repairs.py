"""Decide what `heeded fix` repairs. Start at `plan_repairs`."""

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from heeded.addons.inventory import find_publishing_folder, inventory, list_unplaced_skills
from heeded.addons.skill_file import read_skill
from heeded.addons.skill_placement import draft_misplaced_skill, find_misplaced_skill
from heeded.addons.skill_validation import get_parser_defect, validate_skill
from heeded.agents.environment import UserEnvironment
from heeded.fixes.planning import plan_edits
from heeded.fixes.safety import RepairChecker
from heeded.fixes.skill_repairs import list_defect_edits, list_placement_edits
from heeded.model.addon import Addon, AddonId
from heeded.model.edits import SetupEdit
from heeded.model.records import Finding
from heeded.reports.addons.never_chosen import list_likely_agents
from heeded.reports.catalog.entries import list_file_findings
from heeded.reports.finding_table import complete_finding
from heeded.reports.setup_faults import list_faults
from heeded.reports.skill_defects import iter_validity_findings
from heeded.reports.tally import (
    AddonTally,
    HistoryTally,
    add_addons_on_disk,
    extract_skill_name,
    find_addons_by_name,
    find_exact_matches,
    resolve_typed_path,
)
from heeded.reports.wording import format_why_command
from heeded.store.queries import HistoryFilters
from heeded.util.errors import HeededError
from heeded.util.file_changes import FileChange, PathMove
from heeded.util.redaction import redact
from heeded.util.text import to_storable_text

_NO_SINGLE_ANSWER = "there is no single right answer"


class Repair(Struct):
    """One problem of an add-on, and the edits that repair it."""

    addon: Addon
    agents: list[str]
    finding: Finding
    advice: str
    edits: Sequence[SetupEdit] = ()
    is_side_effect: bool = False
    obstacle: str | None = None
    """Why it is not made."""


class RepairPlan(NamedTuple):
    changes: list[FileChange]
    made: list[Repair]
    left: list[Repair]


class RepairScope(Struct):
    """What the user asked to have repaired."""

    environment: UserEnvironment
    history: HistoryTally
    agent: str | None
    name: str | None = None
    chosen: list[Addon] = []
    """The add-ons that have the name, as they were found at first."""
    misplaced: Finding | None = None
    """The draft finding of a skill of that name that is in no agent's folder."""
    moves: list[PathMove] = []
    """The moves that have been made since."""

    @property
    def in_use(self) -> set[str]:
        return {self.agent} if self.agent else set(self.history.in_use)

    def list_marks(self, addon: Addon) -> set[object]:
        """List the marks by which an add-on is known again after a repair, which can change its name or its place."""
        if addon.keys:
            return {addon.id}
        path = Path(os.path.realpath(addon.path))
        for move in self.moves:
            path = move.follow(path)
        return {addon.id, (addon.kind, path)}

    def select(self, addons: Sequence[Addon]) -> Sequence[Addon]:
        if self.name is None:
            return addons
        plugins = [each.name for each in self.chosen if each.kind == "plugin"]
        marks = {mark for each in self.chosen for mark in self.list_marks(each)}
        return [addon for addon in addons if addon.plugin in plugins or not marks.isdisjoint(self.list_marks(addon))]


def take_inventory(environment: UserEnvironment) -> list[Addon]:
    return inventory(environment, disabled_plugins=True, published=find_publishing_folder(environment))


def find_named_addons(scope: RepairScope, addons: Sequence[Addon], name: str) -> list[AddonTally]:
    """Find add-ons by what the user typed, in the way that `heeded why` does."""
    known = dict[AddonId, AddonTally](scope.history.addons)
    add_addons_on_disk(known, addons, scope.agent)
    exact = find_exact_matches(known.values(), resolve_typed_path(name, scope.environment))
    return exact or find_addons_by_name([*known.values()], name, HistoryFilters(agent=scope.agent))


def choose_addons(scope: RepairScope, addons: list[Addon], name: str) -> None:
    """Fill in the scope with the add-ons of this name, or else with the misplaced skill that has it."""
    environment, agents = scope.environment, list_likely_agents(scope.history, scope.agent)
    error = HeededError(f"{name} is in your history, but is not installed here. See: {format_why_command(name)}")
    has_project = not environment.home.is_relative_to(environment.project)
    unplaced = list_unplaced_skills(environment.project, addons) if has_project else []
    try:
        found = [addon for tally in find_named_addons(scope, [*addons, *unplaced], name) for addon in tally.on_disk]
    except HeededError as unknown:
        found, error = [], unknown
    scope.name, scope.chosen = name, [addon for addon in found if addon.readers]
    if scope.chosen:
        return
    agent = next((agent for agent in agents if agent.skill_roots(environment)), None)
    scope.misplaced = find_misplaced_skill(extract_skill_name(name), environment, agents)
    if len(found) > 1:
        places = " and ".join(addon.path for addon in found)
        raise HeededError(
            f"{places} are each named {name}, so nothing was changed. Choose one: {format_why_command(name)}"
        )
    if found and agent and not scope.misplaced:
        scope.misplaced = draft_misplaced_skill(Path(found[0].path).parent, agent, environment)
    if not scope.misplaced:
        raise error
    scope.chosen = found or [
        Addon(kind="skill", name=extract_skill_name(name), path=scope.misplaced.evidence[0].source)
    ]


def plan_repairs(scope: RepairScope, addons: Sequence[Addon]) -> RepairPlan:
    """Plan the repairs that can be made now. Making them may bring others to light."""
    repairs = list_repairs(scope, addons)
    checker = RepairChecker(scope.environment, addons)
    for repair in repairs:
        if repair.edits:
            repair.obstacle = checker.find_objection(repair.addon, repair.agents, repair.edits)
        else:
            repair.obstacle = "heeded is not sure of it" if repair.finding.grade == "inferred" else _NO_SINGLE_ANSWER
    possible = [repair for repair in repairs if not repair.obstacle]
    # A note is about an agent that the add-on is not meant for, whose wishes must not block those of its own.
    ready = [repair for repair in possible if repair.finding.severity != "info"] or possible
    plan = plan_edits([repair.edits for repair in ready])
    for index, reason in plan.refused.items():
        ready[index].obstacle = reason
    made = [repair for index, repair in enumerate(ready) if not repair.obstacle and index not in plan.postponed]
    made = made if plan.changes else []
    made_ids = set(map(id, made))
    return RepairPlan(plan.changes, made, [repair for repair in repairs if id(repair) not in made_ids])


def list_repairs(scope: RepairScope, addons: Sequence[Addon]) -> list[Repair]:
    """List the problems of the add-ons in scope. Without a name, leave out those that are only notes."""
    repairs = [_build_placement(scope, scope.misplaced)] if scope.misplaced else []
    for addon in scope.select(addons):
        if scope.agent is None or scope.agent in addon.readers:
            found = [*_iter_fault_repairs(addon, scope.in_use), *_iter_defect_repairs(addon, is_named=bool(scope.name))]
            repairs += [*found, *(_iter_other_problems(scope, addon, found) if scope.name else ())]
    return [
        repair
        for repair in repairs
        if scope.agent is None or scope.agent in repair.agents
        if repair.finding.severity != "info" or (scope.name and (repair.edits or repair.finding.grade == "inferred"))
    ]


def _iter_fault_repairs(addon: Addon, in_use: Collection[str]) -> Iterator[Repair]:
    for rule, finding in list_faults(addon, in_use):
        advice, edits = redact(to_storable_text(rule.fix)), () if rule.is_guess else rule.repair
        yield Repair(addon, list(finding.agents or addon.readers), finding, advice, edits, rule.is_side_effect)


def _iter_defect_repairs(addon: Addon, *, is_named: bool) -> Iterator[Repair]:
    """Yield the defects of a skill's file. Without a name, yield only those that some reader of it cannot handle."""
    if not (addon.is_skill_folder and addon.defects):
        return
    try:
        skill = read_skill(Path(addon.path))
    except OSError:
        return
    drafts = validate_skill(skill)
    edits = [list_defect_edits(skill, get_parser_defect(draft)) for draft in drafts]
    for own, finding in zip(edits, iter_validity_findings(addon.path, drafts, list(addon.readers)), strict=True):
        finding.message = redact(finding.message)
        if finding.agents or is_named:
            yield Repair(addon, list(finding.agents or addon.readers), finding, redact(finding.next), own)


def _iter_other_problems(scope: RepairScope, addon: Addon, known: list[Repair]) -> Iterator[Repair]:
    """Yield what else `catalog` finds in an add-on, for which there are no edits."""
    seen = {(repair.finding.code, repair.finding.subject) for repair in known}
    for finding in list_file_findings(addon, scope.environment, scope.in_use):
        if (finding.code, finding.subject) not in seen and finding.severity != "info":
            yield Repair(addon, list(finding.agents or addon.readers), finding, finding.next)


def _build_placement(scope: RepairScope, draft: Finding) -> Repair:
    edits, reader = list_placement_edits(draft, scope.environment), (draft.arguments or {}).get("reader")
    finding = complete_finding(replace(draft))
    return Repair(scope.chosen[0], [reader] if reader else list(scope.in_use), finding, finding.next, edits)
