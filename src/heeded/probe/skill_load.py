"""Judges whether a scripted activation loaded a skill's body."""

import posixpath
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from heeded.addons.recognition import ProbeSubject, format_truncation, locate_truncation
from heeded.addons.skill_file import PARTIAL_READ_NOTE, is_truncated, read_skill
from heeded.addons.skill_validation import find_missing_references
from heeded.addons.text_matching import search_text, strip_invisible
from heeded.model.probe_records import AddonDelivery, SkillLoadResult
from heeded.sandbox.api_formats.conversation import ApiRequest
from heeded.util.redaction import redact

_MAX_QUOTED_CHARS = 160


def judge_load(
    name: str, judged: Sequence[tuple[ProbeSubject, AddonDelivery]], requests: Sequence[ApiRequest], project: Path
) -> SkillLoadResult:
    """Judge whether a scripted activation delivered a skill's body, and whether the files that it names exist."""
    copies = [(skill, judgement) for skill, judgement in judged if skill.kind == "skill" and skill.name == name]
    offered = [skill for skill, judgement in copies if judgement.delivery != "absent"]
    if not offered:
        cause = copies[0][1].reason if copies else _explain_other_name(name, [subject for subject, _ in judged])
        return SkillLoadResult(name, "absent", f"The model was not offered it. {cause}".strip())
    if len(requests) < 2:
        return SkillLoadResult(name, "unknown", "The agent did not answer the activation.")
    answers = [m for m in requests[1].messages[len(requests[0].messages) :] if m.role != "assistant"]
    text = "\n".join(filter(None, (text for message in answers for text in message.texts)))
    sent = strip_invisible(text)
    matches = {skill: search_text(skill.body, sent) for skill in offered}
    skill = max(
        offered, key=lambda each: (matches[each].whole, posixpath.dirname(each.path) in text, matches[each].found)
    )
    found = matches[skill]
    file = read_skill(Path(skill.addon.path))
    missing = [reference.path for reference in find_missing_references(file, project)]
    if not strip_invisible(skill.body):
        return SkillLoadResult(name, "absent", "Its body is empty.", skill.shown)
    if found.whole and is_truncated(file.text):
        return SkillLoadResult(
            name, "unknown", f"{PARTIAL_READ_NOTE} Those arrived.", skill.shown, missing_files=missing
        )
    if found.whole:
        return SkillLoadResult(name, "full", "Its body arrived.", skill.shown, missing_files=missing)
    if found.found:
        cut = locate_truncation(skill.body, found.cut)
        return SkillLoadResult(
            name, "truncated", f"Its body was cut {format_truncation(cut)}.", skill.shown, cut, missing
        )
    answer = " ".join(redact(text).split())[:_MAX_QUOTED_CHARS]
    return SkillLoadResult(
        name, "absent", f'Its body did not arrive. The agent answered: "{answer}".', skill.shown, None, missing
    )


def _explain_other_name(name: str, subjects: Sequence[ProbeSubject]) -> str:
    """Return a sentence if the agent knows the skill by another name.

    Some agents use a skill's folder, and others its `name:` line.
    """
    for skill in (subject for subject in subjects if subject.kind == "skill"):
        file = Path(skill.addon.path)
        with suppress(OSError):
            if name in (file.parent.name, read_skill(file).header.get_text("name")):
                return f"This agent calls it {skill.name}, as its folder and its name: line differ."
    return ""
