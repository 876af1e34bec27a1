"""The findings about an installed skill: what, in its files or the settings, keeps it from an agent's model."""

import os
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from heeded.agents import stored_agent
from heeded.catalog.skill_file import read_skill
from heeded.catalog.skills import InstalledSkill
from heeded.catalog.validity import departures
from heeded.chain.skill_folders import is_within
from heeded.evidence.counting import counted
from heeded.evidence.records import Finding, Locator, Session
from heeded.evidence.vocabulary import Severity
from heeded.views.skill_faults import known_parsers, misreading
from heeded.views.tally import Tallies, Tally
from heeded.views.wording import probe_command

_YAML = ("unquoted_colon", "unquoted_brackets", "broken_yaml")


class AddonFinding(Finding):
    agent: str | None = None
    time: datetime | None = None


class Obstacle(NamedTuple):
    code: str
    severity: Severity
    message: str
    fix: str


def on_disk(tallies: Tallies, addon: Tally) -> Iterator[AddonFinding]:
    copies = copies_in_use(tallies, addon)
    for skill in {skill.path: skill for skill in addon.installed if skill.fault}.values():
        yield _invalid_front_matter(addon, skill, [copy for copy in copies if copy.path == skill.path])
    for agent in dict.fromkeys(copy.agent for copy in copies):
        own = [copy for copy in copies if copy.agent == agent]
        skill = next((copy for copy in own if not copy.is_kept_out()), own[0])
        yield from _shadowed(skill, own)
        obstacle = _obstacle(addon, skill)
        seen = addon.offers_by(agent) or any(run.agent == agent and run.loaded for run in addon.runs)
        if obstacle and obstacle.code == "invalid_front_matter":
            continue
        if not (seen or (addon.agents() and _is_incidental(skill))):
            yield _never_offered(tallies, skill, obstacle)
        elif obstacle and (seen or obstacle.code != "switched_off"):
            yield _finding(skill, *obstacle)


def copies_in_use(tallies: Tallies, addon: Tally) -> list[InstalledSkill]:
    """Agents that the user does not run share these roots, and have nothing to add."""
    used = [skill for skill in addon.installed if skill.agent in tallies.in_use]
    return used or [skill for skill in addon.installed if skill.agent == addon.installed[0].agent]


def _finding(skill: InstalledSkill, code: str, severity: Severity, message: str, step: str) -> AddonFinding:
    finding = AddonFinding(code, "offer", "derived", severity, [Locator(skill.path, skill.fault_line)])
    finding.message, finding.next, finding.agent = message, step, skill.agent
    return finding


def _invalid_front_matter(addon: Tally, skill: InstalledSkill, copies: list[InstalledSkill]) -> AddonFinding:
    finding = AddonFinding("invalid_front_matter", "offer", "observed", "warning", [])
    finding.evidence = [Locator(skill.path, skill.fault_line)]
    fates = [fate for copy in copies if (fate := _fate(addon, copy))]
    if not fates and copies and all(_was_offered_as_it_is(addon, copy) for copy in copies):
        finding.severity, fates = "info", ["It was offered all the same, but other agents may leave it out."]
    consequence = " ".join(fates) or "An agent may leave the skill out."
    finding.message = f"Its front matter is not valid YAML ({skill.fault}). {consequence}"
    finding.next = f"mend {skill.path}:{skill.fault_line}; a value that holds a colon or a quote needs quotes around it"
    return finding


def _shadowed(winner: InstalledSkill, own: list[InstalledSkill]) -> Iterator[AddonFinding]:
    for loser in own:
        is_same = (loser.version, loser.description) == (winner.version, winner.description)
        if loser.shadowed_by and not is_same:
            lost, won = os.path.dirname(loser.path), os.path.dirname(loser.shadowed_by)
            message = f"{stored_agent(loser.agent).title} never sees the copy in {lost}: the one in {won} has its name."
            yield _finding(loser, "shadowed", "warning", message, "rename or remove one of the two folders")


def _was_offered_as_it_is(addon: Tally, skill: InstalledSkill) -> bool:
    starts = (offered.sessions[0].started for offered in addon.offers_by(skill.agent))
    return any(start and start.timestamp() >= skill.modified for start in starts)


def _fate(addon: Tally, skill: InstalledSkill) -> str | None:
    """What the agent's parser makes of it. A catalog on record overrules the prediction of a refusal."""
    parser, title = known_parsers().get(skill.agent), stored_agent(skill.agent).title
    if parser and not parser.refuses.isdisjoint(skill.defects):
        return None if _was_offered_as_it_is(addon, skill) else f"{title} does not load such a skill."
    if parser and not parser.loses_description.isdisjoint(skill.defects):
        return f"{title} lists it with no description of yours."
    return None


def _obstacle(addon: Tally, skill: InstalledSkill) -> Obstacle | None:
    title, rule = stored_agent(skill.agent).title, skill.rule
    if rule and rule.intended:
        return Obstacle("switched_off", "info", f"For {title}, {rule.reason}.", f"to have it offered, {rule.fix}")
    if fate := _fate(addon, skill):
        if skill.fault and not set(skill.defects).isdisjoint(_YAML):
            return Obstacle("invalid_front_matter", "warning", fate, "")
        try:
            found = misreading(departures(read_skill(Path(skill.path))), skill.agent)
        except OSError:
            return None
        if found:
            code = "not_delivered" if found[0] == "refused" else "description_lost"
            return Obstacle(code, "warning", f"{found[1]} {fate}", f"{found[2]} ({skill.path})")
    if rule and not _was_offered_as_it_is(addon, skill):
        return Obstacle("not_delivered", "info" if rule.until_trusted else "warning", f"{rule.reason}.", rule.fix)
    return None


def _is_incidental(skill: InstalledSkill) -> bool:
    """Several agents read the shared root, and a skill there need not be meant for all of them."""
    return "/.agents/skills/" in skill.path or "/.claude/skills/" in skill.path


def _never_offered(tallies: Tallies, skill: InstalledSkill, obstacle: Obstacle | None) -> AddonFinding:
    title, probe = stored_agent(skill.agent).title, probe_command(skill.name, skill.agent)
    is_meant = obstacle and obstacle.code == "switched_off"
    chances = [] if is_meant else [session for session in tallies.sessions if _could_offer(session, skill)]
    if obstacle:
        finding = _finding(skill, "never_offered", obstacle.severity, obstacle.message, obstacle.fix)
    elif chances:
        message = f"It is installed, but {title} offered it in 0 of {counted(len(chances), 'session')} since."
        finding = _finding(skill, "never_offered", "warning", message, f"see whether it arrives now: {probe}")
    else:
        message = f"No {title} session on record could have offered it since it was installed or edited."
        finding = _finding(skill, "never_offered", "info", message, f"start a new session, or see now: {probe}")
    if skill.scope in ("plugin", "built-in"):
        finding.severity = "info"
    if chances:
        finding.time = chances[0].ended
        finding.evidence += [listing.evidence for listing in chances[0].listings if listing.kind == "skill"][:1]
    return finding


def _could_offer(session: Session, skill: InstalledSkill) -> bool:
    if session.agent != skill.agent or not session.started or session.started.timestamp() < skill.modified:
        return False
    project = skill.path.rpartition("/skills/")[0].rpartition("/")[0]
    within_reach = skill.scope != "project" or is_within(session.project or "", project)
    return within_reach and any(listing.kind == "skill" for listing in session.listings)
