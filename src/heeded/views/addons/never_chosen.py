"""More that `why` says of a skill that the model does not choose: likely causes, and the way to proof."""

from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path

from msgspec import Struct

from heeded.agents import all_agents
from heeded.agents.agent import Agent
from heeded.agents.environment import Environment
from heeded.catalog.overlap import CLOSE, closest_rivals, terms_of
from heeded.catalog.skills import InstalledSkill
from heeded.catalog.strays import Stray, misplaced, stray_named
from heeded.evidence.records import Locator
from heeded.evidence.vocabulary import Grade, Stage
from heeded.views.addons.installed_findings import AddonFinding, copies_in_use
from heeded.views.tally import Tallies, Tally
from heeded.views.wording import overlap_words, probe_command, skill_command, why_command

_FEWEST_TERMS = 3
_CAUSES = ("never_offered", "not_delivered", "description_lost", "shadowed")
_REWORD = "say in its description what it does and when to use it, in the words that you would ask with"


class Step(Struct):
    purpose: str
    command: str


def is_unchosen(addon: Tally) -> bool:
    return addon.kind == "skill" and not any(run.trigger == "model" and run.loaded for run in addon.runs)


def likely_agents(tallies: Tallies, only: str | None) -> list[Agent]:
    """Those in the history, the busiest first. With no history, all."""
    agents = [agent for agent in all_agents() if only in (None, agent.name)]
    used = [agent for agent in agents if agent.name in tallies.in_use]
    return sorted(used, key=lambda agent: -tallies.in_use[agent.name]) or agents


def with_likely_causes(
    findings: list[AddonFinding], tallies: Tallies, addon: Tally, environment: Environment, only: str | None
) -> list[AddonFinding]:
    agents = likely_agents(tallies, only)
    if not addon.installed:
        return [*([] if addon.offers else _not_on_disk(tallies, addon, environment, agents)), *findings]
    skill = copies_in_use(tallies, addon)[0]
    if skill.scope == "built-in":
        return findings
    meant = agents if tallies.in_use else _owner(skill, environment, agents)
    elsewhere = list(_other_agents(tallies, addon, skill, environment, meant))
    if elsewhere and skill.agent not in tallies.in_use:  # That no session of its own agent had it is no news.
        return [*elsewhere, *(finding for finding in findings if finding.code != "never_offered")]
    is_broken = any(finding.code == "invalid_front_matter" and finding.severity != "info" for finding in findings)
    is_explained = is_broken or skill.is_kept_out() or any(finding.code in _CAUSES for finding in findings)
    wording = [] if is_explained else list(_description(tallies, skill))
    # A cause that the skill's own agent shows goes before the chance that it was meant for another.
    is_settled = is_explained or any(finding.code == "thin_description" for finding in wording)
    return [*findings, *wording, *(each for each in elsewhere if each.code == "other_name" or not is_settled)]


def steps_to_proof(tallies: Tallies, addon: Tally, findings: list[AddonFinding]) -> list[Step]:
    skill = next(iter(copies_in_use(tallies, addon)), None)
    if not skill or skill.scope == "built-in" or any(finding.code == "other_name" for finding in findings):
        return []
    agent = skill.agent
    if agent not in tallies.in_use:
        agent = next((finding.agent for finding in findings if finding.code == "not_installed"), None) or agent
    measure = f"{skill_command('triggers', addon.name)} --agent {agent}"
    return [
        Step("see that it reaches the model, at no cost", probe_command(addon.name, agent)),
        *[Step("find turns in which it should have loaded", skill_command("missed", addon.name))] * bool(addon.offers),
        Step("measure how often a model chooses it", measure),
    ]


def _lead(code: str, stage: Stage, grade: Grade, path: str, message: str, step: str) -> AddonFinding:
    finding = AddonFinding(code, stage, grade, "info", [Locator(path, 1)])
    finding.message, finding.next = message, step
    return finding


def _not_installed(stray: Stray) -> AddonFinding:
    return _lead("not_installed", "offer", "derived", stray.path, stray.reason, stray.fix)


def _not_on_disk(
    tallies: Tallies, addon: Tally, environment: Environment, agents: list[Agent]
) -> Iterator[AddonFinding]:
    installed = {each.name: each.installed[0] for each in tallies.addons.values() if each.installed}
    if stray := stray_named(addon.name, environment, agents):
        yield _not_installed(stray)
    elif not any(run.loaded for run in addon.runs) and (near := get_close_matches(addon.name, installed, 1, 0.7)):
        message = f"No skill here has this name, which is close to {near[0]}."
        yield _lead("other_name", "activation", "inferred", installed[near[0]].path, message, why_command(near[0]))


def _owner(skill: InstalledSkill, environment: Environment, agents: list[Agent]) -> list[Agent]:
    """With no history, only its place tells whom a skill is for: the first agent with a root above it."""
    path = Path(skill.path)
    return [a for a in agents if any(path.is_relative_to(root.path) for root in a.skill_roots(environment))][:1]


def _other_agents(
    tallies: Tallies, addon: Tally, skill: InstalledSkill, environment: Environment, agents: list[Agent]
) -> Iterator[AddonFinding]:
    having = {copy.agent for copy in addon.installed} | set(addon.agents())
    for agent in agents:
        if agent.name in having or skill.scope == "plugin" or not agent.skill_roots(environment):
            continue
        copies = (copy for each in tallies.addons.values() for copy in each.installed)
        if twin := next((copy for copy in copies if (copy.agent, copy.path) == (agent.name, skill.path)), None):
            message = f"{agent.title} calls it {twin.name}, as its folder and its name: line differ."
            finding = _lead("other_name", "offer", "derived", skill.path, message, why_command(twin.name))
        else:
            finding = _not_installed(misplaced(Path(skill.path).parent, agent, environment))
            finding.next = f"to have it there: {finding.next}"
        finding.agent = agent.name
        yield finding


def _description(tallies: Tallies, skill: InstalledSkill) -> Iterator[AddonFinding]:
    if len(terms_of(skill.description)) < _FEWEST_TERMS and skill.description.isascii():
        message = "Its description says next to nothing, and the model chooses by it."
        yield _lead("thin_description", "activation", "inferred", skill.path, message, _REWORD)
        return
    copies = (copy for each in tallies.addons.values() for copy in each.installed)
    rivals = [skill, *(c for c in copies if c.agent == skill.agent and c.name != skill.name and not c.is_kept_out())]
    overlap = closest_rivals([rival.description for rival in rivals], lambda one, other: one == 0).get(0)
    if overlap and overlap.similarity >= CLOSE:
        rival = rivals[overlap.other]
        message, step = overlap_words(rival.name, overlap.words)
        yield _lead("overlapping_description", "activation", "inferred", rival.path, message, step)
