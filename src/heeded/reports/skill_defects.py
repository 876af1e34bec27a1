"""Predict how each agent's parser treats a SKILL.md with defects, and say so in the findings about them."""

from collections.abc import Collection, Iterator
from functools import cache
from typing import Literal

from heeded.addons.skill_validation import get_parser_defect
from heeded.agents import get_stored_agent, list_agents
from heeded.agents.layout import SkillParsingRules
from heeded.model.addon import SkillFileDefect
from heeded.model.records import Finding
from heeded.reports.finding_table import add_remark, complete_finding

SkillParseResult = Literal["loads", "no_description", "refused"]


@cache
def _load_skill_parser(agent: str) -> SkillParsingRules | None:
    rules: SkillParsingRules | None = get_stored_agent(agent).part("layout", "PARSING")
    return rules


@cache
def load_skill_parsers() -> dict[str, SkillParsingRules]:
    return {agent.name: rules for agent in list_agents() if (rules := _load_skill_parser(agent.name))}


def predict_parse_result(defects: Collection[SkillFileDefect | None], agent: str) -> SkillParseResult | None:
    """Predict how an agent parses a skill with these defects. The result is None if its parser is unknown."""
    rules = _load_skill_parser(agent)
    if rules is None:
        return None
    if not rules.refuses.isdisjoint(defects):
        return "refused"
    return "loads" if rules.loses_description.isdisjoint(defects) else "no_description"


def predict_parse_results(drafts: list[Finding], readers: list[str]) -> dict[str, SkillParseResult | None]:
    """Predict how each agent parses a skill for which `validate_skill` drafted these findings."""
    defects = set(map(get_parser_defect, drafts))
    return {agent: predict_parse_result(defects, agent) for agent in readers}


def find_worst_parse_problem(drafts: list[Finding], agent: str) -> tuple[SkillParseResult, Finding] | None:
    """Return the worst result that the agent's parser gives the skill, and the finding behind it. None if it loads."""
    for parsed in ("refused", "no_description"):
        for draft in drafts:
            if predict_parse_result([get_parser_defect(draft)], agent) == parsed:
                return parsed, add_remark(complete_finding(draft), parsed, reader=agent)
    return None


def iter_validity_findings(path: str, drafts: list[Finding], readers: list[str]) -> Iterator[Finding]:
    """Complete the findings of `validate_skill` for the catalog, naming the agents that each affects.

    One is an error if the agent whose folder holds the skill refuses it or, with no such agent, if most of the agents
    that would read it do.
    """
    parsers = load_skill_parsers()
    known = [name for name in readers if name in parsers]
    judges = [name for name in known if f"/{parsers[name].own_folder}/" in path] or known
    for draft in drafts:
        refusing = [name for name in known if get_parser_defect(draft) in parsers[name].refuses]
        losing = [name for name in known if get_parser_defect(draft) in parsers[name].loses_description]
        finding = complete_finding(draft, agents=refusing + losing)
        if refusing:
            finding.severity = "error" if 2 * len(set(refusing) & set(judges)) > len(judges) else "warning"
            add_remark(finding, "will_refuse", readers=refusing)
        if losing:
            add_remark(finding, "will_lose_description", readers=losing)
        yield finding
