"""Supply what opened a conversation, where an older transcript does not record it.

The user's add-ons come from today's disk. The CLI announces its own after the moment, from where they are moved up.
"""

import re
from collections.abc import Sequence

from heeded.agents.claude_code.resume_catalogs import format_skill, format_subagent
from heeded.agents.claude_code.resume_copy import ConversationCopy
from heeded.agents.claude_code.resume_instructions import add_instructions
from heeded.agents.claude_code.resume_texts import (
    SKILLS_HEADING,
    SUBAGENTS_HEADING,
    TOOLS_HEADING,
    build_attachment,
    list_shown_texts,
)
from heeded.agents.resume import AddonContent

_MODEL = re.compile(r"^(You are powered by the model .*)", re.MULTILINE)
_TOOLS = re.compile(rf"^({TOOLS_HEADING}.*(?:\n\w+$)+)", re.MULTILINE)
_SKILLS = re.compile(rf"^{SKILLS_HEADING}((?:\n(?!</system-reminder>).+)+)", re.MULTILINE)
_SUBAGENTS = re.compile(rf"^{SUBAGENTS_HEADING}((?:\n- .+)+)", re.MULTILINE)

BorrowedTexts = dict[str, re.Pattern[str]]
"""The slots that are filled from the CLI's announcements, each with the pattern that finds its text there."""


def rename_model(copy: ConversationCopy) -> BorrowedTexts:
    """Tell another model its own name, in place of the recorded one's."""
    borrowed = {}
    for row in copy.list_attachments("model"):
        for shown in list_shown_texts(row):
            borrowed[slot := copy.add_slot(shown.text, "", is_whole=True)] = _MODEL
            shown.splice(0, len(shown.text), slot)
            row |= build_attachment(slot, str(row.get("renderedRole")))
    return borrowed


def complete_opening(copy: ConversationCopy, surroundings: Sequence[AddonContent]) -> BorrowedTexts:
    if copy.record or copy.list_attachments("prompt_snapshot"):
        return {}
    borrowed = {}

    def add(pattern: re.Pattern[str], own: str = "") -> None:
        borrowed[slot := copy.add_slot("", "", is_whole=not own)] = pattern
        copy.insert(build_attachment(own + slot, "system"))

    def lacks(kind: str) -> bool:
        return not any(row["attachment"].get("isInitial", True) for row in copy.list_attachments(kind))

    first = next(row for row in copy.rows if row["type"] == "user")
    if lacks("instructions"):
        add_instructions(copy, [each for each in surroundings if each.kind == "instructions"])
    if lacks("environment"):
        facts = [f"Primary working directory: {copy.project}"]
        facts += ["Is a git repository: true"] if first.get("gitBranch") else []
        copy.insert(build_attachment("\n - ".join(["# Environment", *facts]), "system"))
    if lacks("model"):
        add(_MODEL)
    if lacks("deferred_tools_delta"):
        add(_TOOLS)
    ordered = sorted(surroundings, key=lambda each: each.name.lower())
    if lacks("agent_listing_delta"):
        entries = (format_subagent(each.name, each.description) for each in ordered if each.kind == "subagent")
        add(_SUBAGENTS, SUBAGENTS_HEADING + "".join(entries))
    if lacks("skill_listing"):
        entries = (format_skill(each.name, each.description) for each in ordered if each.kind == "skill")
        add(_SKILLS, SKILLS_HEADING + "".join(entries))
    if lacks("date") and (date := re.match(r"\d{4}-\d\d-\d\d", str(first.get("timestamp")))):
        copy.insert(build_attachment(f"Today's date is {date[0]}.", "system"))
    return borrowed
