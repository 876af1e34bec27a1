"""Which skill on disk each entry of the catalog stands for, and how much of its description arrived."""

import html
from collections import defaultdict
from collections.abc import Sequence

from heeded.agents.request import ListedSkill, RequestReader, Sent, shared_length
from heeded.evidence.probes import Arrival
from heeded.probe.subjects import Subject, cut_at, where
from heeded.probe.tracing import offset_after, squeezed


def read_catalog(reader: RequestReader, sent: Sent, skills: Sequence[Subject]) -> list[ListedSkill] | None:
    wordings = {name: [text for skill in copies for text in skill.wordings] for name, copies in _named(skills).items()}
    return reader.skills(sent, wordings)


def _named(skills: Sequence[Subject]) -> dict[str, list[Subject]]:
    named = defaultdict(list)
    for skill in skills:
        named[skill.name].append(skill)
    return named


def judge_skills(reader: RequestReader, sent: Sent, skills: Sequence[Subject]) -> dict[Subject, Arrival]:
    named, catalog = _named(skills), read_catalog(reader, sent, skills)
    if catalog is None:
        return _without_catalog(sent, skills)
    at_path = {skill.real: skill for skill in reversed(skills)} | {skill.path: skill for skill in skills}
    entries: dict[Subject, ListedSkill] = {}
    for entry in catalog:
        owner = at_path.get(entry.path) if entry.path else _best_fit(entry, named.get(entry.name, ()), entries)
        if owner:
            entries.setdefault(owner, entry)
    twins = {skill.real: skill for skill in entries}
    winners = {entry.name: skill for skill, entry in entries.items()}
    others = {entry.name for entry in catalog} - winners.keys()
    judged = {}
    for skill in skills:
        if skill in entries:
            judged[skill] = _listed(skill, entries[skill])
        elif twin := twins.get(skill.real):
            judged[skill] = _listed(skill, entries[twin])
            judged[skill].chars = 0
            judged[skill].reason = f"It is the same file as {twin.shown}. {judged[skill].reason}".strip()
        else:
            judged[skill] = _unlisted(skill, winners.get(skill.name), skill.name in others)
    for skill, winner in ((s, winners.get(s.name)) for s in skills if s not in entries and s.real not in twins):
        if winner:
            judged[skill].winner = judged[winner].winner = winner.shown
    return judged


def _best_fit(entry: ListedSkill, copies: Sequence[Subject], taken: dict[Subject, ListedSkill]) -> Subject | None:
    """An entry without a path may also be a built-in skill of that name, so its description has to fit."""
    sent = _said(entry)

    def fit(skill: Subject) -> tuple[bool, bool, bool, int]:
        placed = entry.in_project is None or entry.in_project == (skill.scope == "project")
        exact = sent in map(_plain, skill.wordings)
        return placed, exact or len(_plain(skill.text)) >= len(sent) > 0, skill.expected, len(skill.text)

    def fits(skill: Subject) -> bool:
        own = _plain(skill.text)
        if "unknown" in skill.reasons:  # The agent puts other text in place of a description that it cannot parse.
            return skill.expected
        return own.startswith(sent) or sent.startswith(own) if own and sent else skill.expected

    return max((skill for skill in copies if skill not in taken and fits(skill)), key=fit, default=None)


def _plain(description: str) -> str:
    return squeezed(html.unescape(description))


def _said(entry: ListedSkill) -> str:
    return _plain(entry.description).removesuffix("…").removesuffix("...").removesuffix("[truncated]")


def _listed(skill: Subject, entry: ListedSkill) -> Arrival:
    own, sent = _plain(skill.text), _plain(entry.description)
    if not sent:
        seen = "Its description was not sent." if own else "It has no description."
        return skill.short("name_only", seen, chars=entry.chars)
    if sent.startswith(own):
        return skill.short("full", "", chars=entry.chars)
    if not own.startswith(_said(entry)):
        return skill.short("unknown", "It is listed with another description than heeded read.", chars=entry.chars)
    cut = cut_at(skill.text, offset_after(skill.text, shared_length(own, sent)))
    return skill.short("truncated", f"Its description was cut {where(cut)}.", "Shorten it.", chars=entry.chars, cut=cut)


def _unlisted(skill: Subject, winner: Subject | None, taken: bool) -> Arrival:
    if winner and (skill.expected or "absent" not in skill.reasons):
        reason = f"The copy at {winner.shown} won the name."
        return skill.arrival("absent", reason, fix="Rename or remove one of them.", chars=0)
    if taken and skill.expected:
        reason = "Its name is listed with another description, which may be that of a built-in skill."
        return skill.arrival("unknown", reason, fix="Give it a name of its own.")
    return skill.short("absent", "The catalog does not list it.")


def _without_catalog(sent: Sent, skills: Sequence[Subject]) -> dict[Subject, Arrival]:
    """A later version may word its catalog otherwise, which must not read as no catalog."""
    text = squeezed(html.unescape("".join([*sent.system, *sent.user, *sent.tools.values()])))
    return {
        skill: skill.arrival("unknown", "The request mentions it, but holds no catalog in a form that heeded reads.")
        if skill.expected and squeezed(skill.name) in text
        else skill.short("absent", "The request holds no catalog of skills.")
        for skill in skills
    }
