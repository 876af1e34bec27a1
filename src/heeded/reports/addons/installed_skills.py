"""Find what, in its files or in an agent's settings, keeps an installed skill from the model."""

import os
from collections.abc import Iterator
from pathlib import Path

from heeded.addons.kinds.instructions import get_governed_folder
from heeded.addons.skill_file import read_skill
from heeded.addons.skill_validation import validate_skill
from heeded.model.addon import AddonCopy
from heeded.model.records import Finding, Locator, Session
from heeded.reports.finding_table import add_remark, build_finding
from heeded.reports.skill_defects import SkillParseResult, find_worst_parse_problem, predict_parse_result
from heeded.reports.tally import AddonTally, HistoryTally
from heeded.reports.wording import format_probe_command
from heeded.run_analysis.skill_folders import is_within

_YAML_DEFECTS = ("unquoted_colon", "unquoted_brackets", "broken_yaml")


def check_installed_skill(tallies: HistoryTally, addon: AddonTally) -> Iterator[Finding]:
    """Yield the findings about what, in a skill's files or an agent's settings, keeps the skill from reaching the
    model.
    """
    copies = list_copies_in_use(tallies, addon)
    for skill in {skill.path: skill for skill in addon.installed if skill.addon.fault}.values():
        yield _build_front_matter_finding(addon, skill, [copy for copy in copies if copy.path == skill.path])
    for agent in dict.fromkeys(copy.agent for copy in copies):
        own = [copy for copy in copies if copy.agent == agent]
        skill = next((copy for copy in own if not copy.reader.is_withheld()), own[0])
        yield from _check_shadowed_copies(skill, own)
        if _is_stopped_by_yaml(addon, skill):  # The finding about its front matter says so.
            continue
        if skill.reader.rule and skill.reader.rule.code:  # `reports.setup_faults` names the mistake.
            continue
        obstacle = _find_obstacle(addon, skill)
        seen = addon.list_offers(agent) or any(run.agent == agent and run.loaded for run in addon.runs)
        if not (seen or (addon.list_agents() and _is_in_shared_root(skill))):
            yield _build_never_offered_finding(tallies, skill, obstacle)
        elif obstacle and (seen or obstacle.code != "switched_off"):
            yield obstacle


def list_copies_in_use(tallies: HistoryTally, addon: AddonTally) -> list[AddonCopy]:
    """List the installed copies for the agents in the history, or else for the first agent.

    Unused agents share skill roots, so their copies add nothing.
    """
    used = [skill for skill in addon.installed if skill.agent in tallies.in_use]
    return used or [skill for skill in addon.installed if skill.agent == addon.installed[0].agent]


def _build_skill_finding(code: str, skill: AddonCopy, case: str | None = None, **arguments: object) -> Finding:
    place = [Locator(skill.path, skill.addon.fault_line)]
    return build_finding(code, None, place, case, agent=skill.agent, path=skill.path, **arguments)


def _build_front_matter_finding(addon: AddonTally, skill: AddonCopy, copies: list[AddonCopy]) -> Finding:
    finding = _build_skill_finding(
        "invalid_front_matter", skill, "installed", fault=skill.addon.fault, line=skill.addon.fault_line
    )
    finding.grade, finding.agent = "observed", None
    effects = [(copy.agent, _predict_parser_effect(addon, copy)) for copy in copies]
    if any(effect for _, effect in effects):
        for agent, effect in effects:
            if effect:
                add_remark(finding, effect, reader=agent)
        return finding
    if copies and all(_was_offered_since_edit(addon, copy) for copy in copies):
        finding.severity = "info"
        return add_remark(finding, "offered_anyway")
    return add_remark(finding, "may_be_left_out")


def _check_shadowed_copies(winner: AddonCopy, copies: list[AddonCopy]) -> Iterator[Finding]:
    for loser in copies:
        is_same = (loser.addon.version, loser.description) == (winner.addon.version, winner.description)
        if loser.reader.shadowed_by and not is_same:
            lost, won = os.path.dirname(loser.path), os.path.dirname(loser.reader.shadowed_by)
            yield _build_skill_finding("shadowed", loser, loser=lost, winner=won)


def _was_offered_since_edit(addon: AddonTally, skill: AddonCopy) -> bool:
    starts = (offered.sessions[0].started for offered in addon.list_offers(skill.agent))
    return any(start and start.timestamp() >= skill.addon.modified for start in starts)


def _predict_parser_effect(addon: AddonTally, skill: AddonCopy) -> SkillParseResult | None:
    """Predict what the agent's parser does to a defective skill, if anything. A recorded offer overrules a refusal."""
    parsed = predict_parse_result(skill.addon.defects, skill.agent)
    return None if parsed == "loads" or (parsed == "refused" and _was_offered_since_edit(addon, skill)) else parsed


def _is_stopped_by_yaml(addon: AddonTally, skill: AddonCopy) -> bool:
    if (
        not skill.addon.fault
        or (skill.reader.rule and skill.reader.rule.intended)
        or set(skill.addon.defects).isdisjoint(_YAML_DEFECTS)
    ):
        return False
    return _predict_parser_effect(addon, skill) is not None


def _find_obstacle(addon: AddonTally, skill: AddonCopy) -> Finding | None:
    """Find the setting or the defect that keeps an installed skill, or its description, from its agent."""
    rule = skill.reader.rule
    if rule and rule.intended:
        return _build_skill_finding("switched_off", skill, reason=rule.reason, fix=rule.fix)
    if _predict_parser_effect(addon, skill):
        try:
            found = find_worst_parse_problem(validate_skill(read_skill(Path(skill.path))), skill.agent)
        except OSError:
            return None
        if found:
            parsed, defect = found
            if parsed == "refused":
                return _build_skill_finding(
                    "not_delivered", skill, "file_defect", cause=defect.message, fix=defect.next
                )
            return _build_skill_finding("description_lost", skill, cause=defect.message, fix=defect.next)
    if rule and not _was_offered_since_edit(addon, skill):
        severity = "info" if rule.until_trusted else "warning"
        return _build_skill_finding("not_delivered", skill, severity=severity, reason=rule.reason, fix=rule.fix)
    return None


def _is_in_shared_root(skill: AddonCopy) -> bool:
    """Return whether the skill is in a root that several agents read, where it need not be meant for all of them."""
    return "/.agents/skills/" in skill.path or "/.claude/skills/" in skill.path


def _build_never_offered_finding(tallies: HistoryTally, skill: AddonCopy, obstacle: Finding | None) -> Finding:
    probe = format_probe_command(skill.name, skill.agent)
    is_intended = obstacle and obstacle.code == "switched_off"
    chances = [] if is_intended else [session for session in tallies.sessions if _could_offer(session, skill)]
    if obstacle:
        finding = _build_skill_finding("never_offered", skill, "known_cause", cause=obstacle.message, fix=obstacle.next)
        finding.severity = obstacle.severity
    elif chances:
        finding = _build_skill_finding("never_offered", skill, sessions=len(chances), probe=probe)
    else:
        finding = _build_skill_finding("never_offered", skill, "no_session", severity="info", probe=probe)
    if skill.addon.scope in ("plugin", "built-in"):
        finding.severity = "info"
    if chances:
        finding.time = chances[0].ended
        finding.evidence += [listing.evidence for listing in chances[0].listings if listing.kind == "skill"][:1]
    return finding


def _could_offer(session: Session, skill: AddonCopy) -> bool:
    if session.agent != skill.agent or not session.started or session.started.timestamp() < skill.addon.modified:
        return False
    project = skill.path.rpartition("/skills/")[0].rpartition("/")[0]
    within_reach = skill.addon.scope != "project" or is_within(session.project or "", project)
    return within_reach and any(listing.kind == "skill" for listing in session.listings)


def check_on_demand(tallies: HistoryTally, addon: AddonTally) -> Iterator[Finding]:
    """Say that a skill or an instruction file is held back until the agent works in one part of the project."""
    if not any(reader.on_demand for each in addon.on_disk for reader in each.readers.values()):
        return
    copies = [copy for copy in addon.list_copies() if not copy.reader.is_withheld()]
    copies = [copy for copy in copies if copy.agent in tallies.in_use] or copies
    if not copies or not all(copy.reader.on_demand for copy in copies) or addon.kind not in ("skill", "instructions"):
        return
    first, folder = copies[0], get_governed_folder(copies[0].path)
    if first.addon.is_skill_folder:
        root = Path(first.path).parents[1]
        yield _build_skill_finding("on_demand", first, root=root, folder=root.parents[1])
    elif folder == os.path.dirname(first.path):
        yield _build_skill_finding("on_demand", first, "instructions", folder=folder)
    else:
        yield _build_skill_finding("on_demand", first, "path_rule")
