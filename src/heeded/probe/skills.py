"""Judges the delivery of skills: which skill each catalog entry stands for, how much of its description arrived, and
whether a scripted activation loaded its body.
"""

import html
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from heeded.addons.skill_file import PARTIAL_READ_NOTE, is_truncated, read_skill
from heeded.addons.skill_validation import find_missing_references
from heeded.agents.request import FirstRequest, ListedSkill, RequestReader, count_common_prefix
from heeded.model.probe_records import AddonDelivery, SkillLoadResult
from heeded.probe.subjects import ProbeSubject, format_truncation, locate_truncation
from heeded.probe.text_matching import find_visible_offset, search_text, strip_invisible
from heeded.sandbox.api_formats.conversation import ApiRequest
from heeded.util.redaction import redact


def read_catalog(reader: RequestReader, sent: FirstRequest, skills: Sequence[ProbeSubject]) -> list[ListedSkill] | None:
    wordings = {
        name: [text for skill in copies for text in skill.wordings] for name, copies in _group_by_name(skills).items()
    }
    return reader.skills(sent, wordings)


def _group_by_name(skills: Sequence[ProbeSubject]) -> dict[str, list[ProbeSubject]]:
    named = defaultdict(list)
    for skill in skills:
        named[skill.name].append(skill)
    return named


def judge_skills(
    reader: RequestReader, sent: FirstRequest, skills: Sequence[ProbeSubject]
) -> dict[ProbeSubject, AddonDelivery]:
    """Match the catalog's entries to skills on disk, and judge how much of each description arrived."""
    named, catalog = _group_by_name(skills), read_catalog(reader, sent, skills)
    if catalog is None:
        return _judge_without_catalog(sent, skills)
    at_path = {skill.real: skill for skill in reversed(skills)} | {skill.path: skill for skill in skills}
    entries: dict[ProbeSubject, ListedSkill] = {}
    for entry in catalog:
        owner = at_path.get(entry.path) if entry.path else _find_best_match(entry, named.get(entry.name, ()), entries)
        if owner:
            entries.setdefault(owner, entry)
    twins = {skill.real: skill for skill in entries}
    winners = {entry.name: skill for skill, entry in entries.items()}
    others = {entry.name for entry in catalog} - winners.keys()
    judged = {}
    for skill in skills:
        if skill in entries:
            judged[skill] = _judge_listed_skill(skill, entries[skill])
        elif twin := twins.get(skill.real):
            judged[skill] = _judge_listed_skill(skill, entries[twin])
            judged[skill].chars = 0
            judged[skill].reason = f"It is the same file as {twin.shown}. {judged[skill].reason}".strip()
        else:
            judged[skill] = _judge_unlisted_skill(skill, winners.get(skill.name), skill.name in others)
    for skill, winner in ((s, winners.get(s.name)) for s in skills if s not in entries and s.real not in twins):
        if winner:
            judged[skill].winner = judged[winner].winner = winner.shown
    return judged


def _find_best_match(
    entry: ListedSkill, copies: Sequence[ProbeSubject], taken: dict[ProbeSubject, ListedSkill]
) -> ProbeSubject | None:
    """Return the skill that an entry without a path stands for.

    It may be a built-in skill of the same name, so the description has to match.
    """
    sent = _strip_truncation_mark(entry)

    def fit(skill: ProbeSubject) -> tuple[bool, bool, bool, int]:
        placed = entry.in_project is None or entry.in_project == (skill.scope == "project")
        exact = sent in map(_normalize_description, skill.wordings)
        return (
            placed,
            exact or len(_normalize_description(skill.text)) >= len(sent) > 0,
            skill.expected,
            len(skill.text),
        )

    def fits(skill: ProbeSubject) -> bool:
        own = _normalize_description(skill.text)
        if "unknown" in skill.reasons:  # The agent puts other text in place of a description that it cannot parse.
            return skill.expected
        return own.startswith(sent) or sent.startswith(own) if own and sent else skill.expected

    return max((skill for skill in copies if skill not in taken and fits(skill)), key=fit, default=None)


def _normalize_description(description: str) -> str:
    return strip_invisible(html.unescape(description))


def _strip_truncation_mark(entry: ListedSkill) -> str:
    return _normalize_description(entry.description).removesuffix("…").removesuffix("...").removesuffix("[truncated]")


def _judge_listed_skill(skill: ProbeSubject, entry: ListedSkill) -> AddonDelivery:
    own, sent = _normalize_description(skill.text), _normalize_description(entry.description)
    if not sent:
        seen = "Its description was not sent." if own else "It has no description."
        return skill.build_explained_delivery("name_only", seen, chars=entry.chars)
    if sent.startswith(own):
        return skill.build_explained_delivery("full", "", chars=entry.chars)
    if not own.startswith(_strip_truncation_mark(entry)):
        return skill.build_explained_delivery(
            "unknown", "It is listed with another description than heeded read.", chars=entry.chars
        )
    cut = locate_truncation(skill.text, find_visible_offset(skill.text, count_common_prefix(own, sent)))
    return skill.build_explained_delivery(
        "truncated", f"Its description was cut {format_truncation(cut)}.", "Shorten it.", chars=entry.chars, cut=cut
    )


def _judge_unlisted_skill(skill: ProbeSubject, winner: ProbeSubject | None, taken: bool) -> AddonDelivery:
    if winner and (skill.expected or "absent" not in skill.reasons):
        reason = f"The copy at {winner.shown} won the name."
        return skill.build_delivery("absent", reason, fix="Rename or remove one of them.", chars=0)
    if taken and skill.expected:
        reason = "Its name is listed with another description, which may be that of a built-in skill."
        return skill.build_delivery("unknown", reason, fix="Give it a name of its own.")
    return skill.build_explained_delivery("absent", "The catalog does not list it.")


def _judge_without_catalog(sent: FirstRequest, skills: Sequence[ProbeSubject]) -> dict[ProbeSubject, AddonDelivery]:
    """Judge skills when no catalog was recognised.

    A later agent version may format its catalog differently, which must not be taken for no catalog.
    """
    text = strip_invisible(html.unescape("".join([*sent.system, *sent.user, *sent.tools.values()])))
    return {
        skill: skill.build_delivery(
            "unknown", "The request mentions it, but holds no catalog in a form that heeded reads."
        )
        if skill.expected and strip_invisible(skill.name) in text
        else skill.build_explained_delivery("absent", "The request holds no catalog of skills.")
        for skill in skills
    }


_MAX_QUOTED_CHARS = 160


def judge_load(
    name: str, judged: Sequence[tuple[ProbeSubject, AddonDelivery]], requests: Sequence[ApiRequest], project: Path
) -> SkillLoadResult:
    """Judge whether a scripted activation delivered a skill's body, and whether the files that it names exist."""
    copies = [(skill, arrival) for skill, arrival in judged if skill.kind == "skill" and skill.name == name]
    offered = [skill for skill, arrival in copies if arrival.delivery != "absent"]
    if not offered:
        cause = copies[0][1].reason if copies else _explain_other_name(name, [subject for subject, _ in judged])
        return SkillLoadResult(name, "absent", f"The model was not offered it. {cause}".strip())
    if len(requests) < 2:
        return SkillLoadResult(name, "unknown", "The agent did not answer the activation.")
    answers = [m for m in requests[1].messages[len(requests[0].messages) :] if m.role != "assistant"]
    text = "\n".join(filter(None, (text for message in answers for text in message.texts)))
    sent = strip_invisible(text)
    traces = {skill: search_text(skill.body, sent) for skill in offered}
    skill = max(
        offered, key=lambda each: (traces[each].whole, posixpath.dirname(each.path) in text, traces[each].found)
    )
    found = traces[skill]
    file = read_skill(Path(skill.source))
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
        file = Path(skill.source)
        with suppress(OSError):
            if name in (file.parent.name, read_skill(file).header.get_text("name")):
                return f"This agent calls it {skill.name}, as its folder and its name: line differ."
    return ""
