"""Describe the defects of a SKILL.md file, and predict how each agent's parser treats them."""

from functools import cache
from typing import Literal

from heeded.addons.skill_validation import ADVISED_LINES, MAX_DESCRIPTION, MAX_NAME, SkillViolation
from heeded.agents import list_agents
from heeded.agents.layout import SkillParsingRules
from heeded.reports.wording import SHORTEN_DESCRIPTION

SkillParseResult = Literal["loads", "no_description", "refused"]

_NO_FRONT_MATTER = {
    "absent": ("It has no front matter.", "begin the file with ---, a name: line, a description: line and ---"),
    "late": ("Its front matter does not start on line 1.", "remove what stands above the first ---"),
    "unclosed": ("Its front matter is never closed.", "put a line of --- below the last field"),
}
_DEFECT_MESSAGES = {
    "file_name_case": ("Its file is named {}, which only a disk that ignores case finds.", "rename it to SKILL.md"),
    "not_utf8": ("It is not UTF-8 text.", "save the file as UTF-8"),
    "byte_order_mark": ("It begins with a byte order mark.", "save the file as UTF-8 without BOM"),
    "invalid_front_matter": (
        "Its front matter is not valid YAML ({}).",
        "check the indentation, and put quotes around a value that holds a colon, a quote or a bracket",
    ),
    "invisible_character": (
        "Its front matter is not valid YAML, and holds the invisible character {}.",
        "type that line again, with plain spaces",
    ),
    "repeated_key": ("Its front matter sets {} twice.", "remove one of the two"),
    "no_name": ("Its front matter has no name.", "add the line name: {}"),
    "long_name": (f"Its name has {{}} characters, and the limit is {MAX_NAME}.", "shorten the name"),
    "invalid_name": ("Its name, {}, breaks the specification.", "use lowercase letters, digits and single hyphens"),
    "name_not_ascii": ("Its name, {}, has letters outside ASCII.", "use a to z, digits and single hyphens"),
    "name_differs_from_folder": (
        "Its name, {}, is not its folder's, and agents differ on which one they use.",
        "rename the folder or the skill, so that they match",
    ),
    "no_description": ("It has no description.", "add a description: line that says what it does and when to use it"),
    "description_not_text": ("Its description reads as a list or a map.", "put quotes around the description"),
    "long_description": (
        f"Its description has {{}} characters, and the limit is {MAX_DESCRIPTION:,}.",
        SHORTEN_DESCRIPTION,
    ),
    "extra_fields": (
        "It has fields outside the specification, which some agents use and the rest ignore: {}.",
        "check their spelling; a strict validator accepts them only below metadata",
    ),
    "invalid_field": ("By the specification, {}.", "rewrite the field in that form"),
    "long_body": (
        f"It has {{}} lines, and the specification advises under {ADVISED_LINES}.",
        "move the detail into files that SKILL.md links to",
    ),
}


@cache
def load_skill_parsers() -> dict[str, SkillParsingRules]:
    return {agent.name: rules for agent in list_agents() if (rules := agent.part("layout", "PARSING"))}


def predict_parse_results(found: list[SkillViolation], readers: list[str]) -> dict[str, SkillParseResult | None]:
    """Predict how each agent parses a skill with these defects.

    The result is None for an agent whose parser is unknown.
    """
    defects = {departure.defect for departure in found}

    def by(rules: SkillParsingRules) -> SkillParseResult:
        if defects & rules.refuses:
            return "refused"
        return "no_description" if defects & rules.loses_description else "loads"

    return {name: by(rules) if (rules := load_skill_parsers().get(name)) else None for name in readers}


def find_worst_parse_problem(found: list[SkillViolation], agent: str) -> tuple[SkillParseResult, str, str] | None:
    """Return the worst result that the agent's parser gives the skill, with its cause and fix. None if it loads."""
    for parsed in ("refused", "no_description"):
        for departure in found:
            if predict_parse_results([departure], [agent])[agent] == parsed:
                return parsed, *describe_defect(departure)
    return None


def describe_defect(departure: SkillViolation) -> tuple[str, str]:
    """Return the message and the fix for one defect."""
    message, step = _DEFECT_MESSAGES.get(departure.code) or _NO_FRONT_MATTER[departure.subject or ""]
    return message.format(departure.subject), step.format(departure.subject)
