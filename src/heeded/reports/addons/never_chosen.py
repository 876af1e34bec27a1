"""Explain a skill that the model never chooses: the likely causes, and the commands that verify a fix."""

from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path

from msgspec import Struct

from heeded.addons.skill_overlap import HIGH_SIMILARITY, find_closest_rivals
from heeded.addons.skill_placement import draft_misplaced_skill, find_misplaced_skill
from heeded.agents import get_agent, list_agents
from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.model.addon import AddonCopy
from heeded.model.records import Finding, Locator
from heeded.reports.addons.installed_skills import list_copies_in_use
from heeded.reports.finding_table import add_remark, build_finding, complete_finding
from heeded.reports.tally import AddonTally, HistoryTally
from heeded.reports.wording import format_addon_command, format_probe_command
from heeded.util.ranking import spell_terms

_MIN_DESCRIPTION_TERMS = 3
_CAUSES = ("never_offered", "not_delivered", "description_lost", "shadowed")


class VerificationStep(Struct):
    purpose: str
    command: str


def is_never_chosen(addon: AddonTally) -> bool:
    """Return whether it is a skill that has never been loaded by the model's own choice."""
    return addon.kind == "skill" and not any(run.trigger == "model" and run.loaded for run in addon.runs)


def _was_asked_for(addon: AddonTally) -> bool:
    """Return whether the model chose the skill, even if it then failed to load. Its description has done its job."""
    return any(run.trigger == "model" for run in addon.runs)


def list_likely_agents(tallies: HistoryTally, only: str | None) -> list[Agent]:
    """List the agents in the history, busiest first, or all agents if none is in it."""
    agents = [agent for agent in list_agents() if only in (None, agent.name)]
    used = [agent for agent in agents if agent.name in tallies.in_use]
    return sorted(used, key=lambda agent: -tallies.in_use[agent.name]) or agents


def add_likely_causes(
    findings: list[Finding],
    tallies: HistoryTally,
    addon: AddonTally,
    environment: UserEnvironment,
    only: str | None,
) -> list[Finding]:
    """Return the findings together with the likely reasons why the model never chose the skill."""
    agents = list_likely_agents(tallies, only)
    if not addon.installed:
        return [*([] if addon.offers else _check_missing_skill(tallies, addon, environment, agents)), *findings]
    skill = list_copies_in_use(tallies, addon)[0]
    if skill.addon.scope == "built-in":
        return findings
    meant = agents if tallies.in_use else _guess_intended_agent(skill, environment, agents)
    elsewhere = list(_check_other_agents(tallies, addon, skill, environment, meant))
    if elsewhere and skill.agent not in tallies.in_use:  # Its own agent is unused, so it had no offers.
        return [*elsewhere, *(finding for finding in findings if finding.code != "never_offered")]
    is_broken = any(finding.code == "invalid_front_matter" and finding.severity != "info" for finding in findings)
    is_explained = is_broken or skill.reader.is_withheld() or any(finding.code in _CAUSES for finding in findings)
    is_explained = is_explained or _was_asked_for(addon)
    wording = [] if is_explained else list(_check_description_quality(tallies, skill))
    # A cause found for the skill's own agent outranks the guess that it was meant for another agent.
    is_settled = is_explained or any(finding.code == "thin_description" for finding in wording)
    return [*findings, *wording, *(each for each in elsewhere if each.code == "other_name" or not is_settled)]


def list_verification_steps(
    tallies: HistoryTally, addon: AddonTally, findings: list[Finding]
) -> list[VerificationStep]:
    """List the commands that show whether the skill now reaches the model and gets chosen."""
    skill = next(iter(list_copies_in_use(tallies, addon)), None)
    if not skill or skill.addon.scope == "built-in" or any(finding.code == "other_name" for finding in findings):
        return []
    agent = skill.agent
    if agent not in tallies.in_use:
        agent = next((finding.agent for finding in findings if finding.code == "not_installed"), None) or agent
    probe = VerificationStep("see that it reaches the model, at no cost", format_probe_command(addon.name, agent))
    if _was_asked_for(addon):
        return [probe]
    measure = f"{format_addon_command('triggers', addon.name)} --agent {agent}"
    return [
        probe,
        *[VerificationStep("find turns in which it should have loaded", format_addon_command("missed", addon.name))]
        * bool(addon.offers),
        VerificationStep("measure how often a model chooses it", measure),
        *[VerificationStep("search for a better description", format_addon_command("improve", addon.name))]
        * get_agent(agent).can_replay,
    ]


def _build_lead(
    code: str, path: str, case: str | None = None, agent: str | None = None, **arguments: object
) -> Finding:
    return build_finding(code, None, [Locator(path, 1)], case, severity="info", agent=agent, time=None, **arguments)


def _check_missing_skill(
    tallies: HistoryTally, addon: AddonTally, environment: UserEnvironment, agents: list[Agent]
) -> Iterator[Finding]:
    installed = {each.name: each.installed[0] for each in tallies.addons.values() if each.installed}
    misplaced = find_misplaced_skill(addon.name, environment, agents)
    if misplaced:
        yield complete_finding(misplaced, agent=None, time=None)
    elif not any(run.loaded for run in addon.runs):
        for name in get_close_matches(addon.name, installed, 1, 0.7):
            yield _build_lead(
                "other_name", installed[name].path, "close", stage="activation", grade="inferred", name=name
            )


def _guess_intended_agent(skill: AddonCopy, environment: UserEnvironment, agents: list[Agent]) -> list[Agent]:
    """Without any history, guess from a skill's path which agent it is for: the first with a skill root above it."""
    path = Path(skill.path)
    return [a for a in agents if any(path.is_relative_to(root.path) for root in a.skill_roots(environment))][:1]


def _check_other_agents(
    tallies: HistoryTally, addon: AddonTally, skill: AddonCopy, environment: UserEnvironment, agents: list[Agent]
) -> Iterator[Finding]:
    having = {copy.agent for copy in addon.installed} | set(addon.list_agents())
    for agent in agents:
        if agent.name in having or skill.addon.scope == "plugin" or not agent.skill_roots(environment):
            continue
        copies = (copy for each in tallies.addons.values() for copy in each.installed)
        twin = next((copy for copy in copies if (copy.agent, copy.path) == (agent.name, skill.path)), None)
        if twin:
            yield _build_lead("other_name", skill.path, agent=agent.name, name=twin.name)
        else:
            draft = draft_misplaced_skill(Path(skill.path).parent, agent, environment)
            yield add_remark(complete_finding(draft, agent=agent.name, time=None), "for_another_agent")


def _check_description_quality(tallies: HistoryTally, skill: AddonCopy) -> Iterator[Finding]:
    if len(spell_terms(skill.description)) < _MIN_DESCRIPTION_TERMS and skill.description.isascii():
        yield _build_lead("thin_description", skill.path)
        return
    copies = (copy for each in tallies.addons.values() for copy in each.installed)
    rivals = [
        skill,
        *(c for c in copies if c.agent == skill.agent and c.name != skill.name and not c.reader.is_withheld()),
    ]
    overlap = find_closest_rivals([rival.description for rival in rivals], lambda one, other: one == 0).get(0)
    if overlap and overlap.similarity >= HIGH_SIMILARITY:
        rival = rivals[overlap.other]
        yield _build_lead("overlapping_description", rival.path, rival=rival.name, words=overlap.words)
