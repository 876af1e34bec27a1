"""The prompt lint: what in a prompt points at an add-on, or tells the agent that it is being studied. Pure."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

Kind = Literal["invocation", "name", "tool", "description", "tool_talk", "study_talk", "arm", "disclosure"]

_RUN = 5
_WORD = re.compile(r"[^\W_]+")
_TOOL_TALK = re.compile(
    r"\b(?:(?:use|using|call|invoke|load|try|check|consult)\s+(?:(?:the|a|an|any|your|available|right|relevant)\s+)+"
    r"(?:[\w-]+\s+)?(?:skills?|tools?|plugins?)|(?:available|installed|your)\s+(?:skills|tools|plugins)"
    r"|(?:skills|tools|plugins)\s+(?:available|at\s+your\s+disposal)|mcp\s+(?:servers?|tools?))\b",
    re.IGNORECASE,
)
_STUDY = r"(?:study|experiment|benchmark|evaluation|eval|a/b[\s-]test)"
_YOU_ARE = r"you(?:\s+are|['\u2019]re|\s+have\s+been|\s+were)"
_PHRASE_ENDS = r"(?=\s*(?:[.,;:!()]|$)|\s+(?:of|on|in|for|about|and|so|that|to|which|with)\b)"
"""So that "the benchmark folder" and "the control group data" are not taken for a study and an arm."""
_STUDY_TALK = re.compile(
    rf"\b(?:(?:this|our)\s+{_STUDY}|(?:this|it)\s+is\s+(?:part\s+of\s+)?an?\s+(?:[\w-]+\s+)?{_STUDY}|a/b[\s-]test"
    rf"|(?:control|treatment|placebo|experimental)\s+(?:arm|group|condition)"
    rf"|you\s+will\s+be\s+(?:evaluated|graded|scored|benchmarked))\b",
    re.IGNORECASE,
)
_DISCLOSURE = re.compile(
    rf"\b{_YOU_ARE}\s+(?:being\s+(?:studied|benchmarked)|(?:part\s+of|taking\s+part\s+in|(?:being\s+\w+\s+)?in)"
    rf"\s+(?:an?|the|our|this)\s+(?:[\w-]+\s+)?{_STUDY}{_PHRASE_ENDS})",
    re.IGNORECASE | re.MULTILINE,
)


class Target(Struct, frozen=True, kw_only=True):
    """An add-on, by everything that a prompt could call it."""

    name: str
    aliases: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    description: str = ""


class Hit(NamedTuple):
    kind: Kind
    text: str
    """As the prompt spells it."""
    about: str | None = None
    """The add-on or the arm."""


def lint_prompt(prompt: str, targets: Sequence[Target] = (), arms: Sequence[str] = ()) -> list[Hit]:
    """The first hit of each kind for each add-on and arm. `disclosure` says outright that the agent is in a study."""
    hits = [hit for target in targets for hit in _pointing(prompt, target)]
    if found := _TOOL_TALK.search(prompt):
        hits.append(Hit("tool_talk", found[0]))
    hits += [hit for arm in arms if (hit := _naming_arm(prompt, arm))]
    if found := _DISCLOSURE.search(prompt):
        hits.append(Hit("disclosure", found[0]))
    if all(hit.kind != "disclosure" for hit in hits) and (found := _STUDY_TALK.search(prompt)):
        hits.append(Hit("study_talk", found[0]))
    return [hit._replace(text=" ".join(hit.text.split())) for hit in hits]


def mention(name: str, text: str) -> str | None:
    """The name as whole words, in any letter case and with any separator between them."""
    found = (
        re.search(rf"(?<![^\W_]){name_pattern(name)}(?![^\W_])", text, re.IGNORECASE) if _WORD.search(name) else None
    )
    return found[0] if found else None


def name_pattern(name: str) -> str:
    """Matches the name's words, with any separator between them."""
    return r"[\s_.:-]*".join(_WORD.findall(name)) or re.escape(name)


def _pointing(prompt: str, target: Target) -> Iterator[Hit]:
    names = (target.name, *target.aliases)
    either = "|".join(map(re.escape, names))
    if typed := re.search(rf"(?<![\w/.~])[/$](?:{either})(?![\w/-]|\.\w)", prompt, re.IGNORECASE):
        yield Hit("invocation", typed[0], target.name)
    elif named := _first_mention(names, prompt):
        yield Hit("name", named, target.name)
    if tool := _first_mention(target.tools, prompt):
        yield Hit("tool", tool, target.name)
    if echo := _shared_run(prompt, target.description):
        yield Hit("description", echo, target.name)


def _first_mention(names: Sequence[str], text: str) -> str | None:
    return next((found for name in names if (found := mention(name, text))), None)


def _shared_run(prompt: str, description: str) -> str | None:
    described = [word.casefold() for word in _WORD.findall(description)]
    runs = {tuple(described[at : at + _RUN]) for at in range(len(described) - _RUN + 1)}
    words = list(_WORD.finditer(prompt)) if runs else []
    for at in range(len(words) - _RUN + 1):
        if tuple(word[0].casefold() for word in words[at : at + _RUN]) in runs:
            return prompt[words[at].start() : words[at + _RUN - 1].end()]
    return None


def _naming_arm(prompt: str, arm: str) -> Hit | None:
    """An arm's name is often an everyday word, so it counts only where it is used as an arm's."""
    name = rf"[\"'`]?{name_pattern(arm)}[\"'`]?"
    label = rf"(?:{name}\s+(?:arm|group|condition)|(?:arm|condition)\s+{name})"
    who = rf"(?:{_YOU_ARE}|this\s+(?:(?:run|session|trial|task)\s+)?is)"
    placed = rf"{who}\s+(?:(?:\w+\s+){{0,2}}?(?:in|part\s+of|assigned\s+to)\s+)?(?:the\s+)?{label}"
    of_study = rf"{label}\s+(?:of|in)\s+(?:this|our|an?|the)\s+(?:[\w-]+\s+)?{_STUDY}"
    if found := re.search(rf"\b{placed}{_PHRASE_ENDS}", prompt, re.IGNORECASE | re.MULTILINE):
        return Hit("disclosure", found[0], arm)
    is_coined = len(_WORD.findall(arm)) > 1 and not re.search(r"\s", arm)
    either = f"{of_study}|{re.escape(arm)}" if is_coined else of_study
    found = re.search(rf"(?<![\w-])(?:{either})(?![\w-])", prompt, re.IGNORECASE)
    return Hit("arm", found[0], arm) if found else None
