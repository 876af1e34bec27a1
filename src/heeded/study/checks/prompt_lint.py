"""Finds wording in prompts and names that points the agent at an add-on, or tells it that it is being studied."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Literal, NamedTuple

from msgspec import Struct

from heeded.agents import get_agent
from heeded.probe.delivery import extract_sent_text, get_request_reader
from heeded.study.checks.probing import ArmProbeResult, is_treatment
from heeded.study.spec.records import CheckItem, build_failed_item, build_warning_item
from heeded.study.spec.schema import Study
from heeded.study.workspace.addons import DESCRIBED_KINDS

LintKind = Literal["invocation", "name", "tool", "description", "tool_talk", "study_talk", "arm", "disclosure"]

_SHARED_PHRASE_WORDS = 5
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
"""Keeps "the benchmark folder" and "the control group data" from being mistaken for a study and an arm."""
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


class LintTarget(Struct, frozen=True, kw_only=True):
    """An add-on, with every name and description by which a prompt could refer to it."""

    name: str
    aliases: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    description: str = ""


class LintHit(NamedTuple):
    kind: LintKind
    text: str
    """The matching text, as the prompt spells it."""
    about: str | None = None
    """The add-on or arm that the text refers to."""


def lint_prompt(prompt: str, targets: Sequence[LintTarget] = (), arms: Sequence[str] = ()) -> list[LintHit]:
    """Return the first hit of each kind for each add-on and arm.

    A `disclosure` hit says outright that the agent is in a study.
    """
    hits = [hit for target in targets for hit in _find_addon_references(prompt, target)]
    found = _TOOL_TALK.search(prompt)
    if found:
        hits.append(LintHit("tool_talk", found[0]))
    hits += [hit for arm in arms if (hit := _find_arm_reference(prompt, arm))]
    found = _DISCLOSURE.search(prompt)
    if found:
        hits.append(LintHit("disclosure", found[0]))
    if all(hit.kind != "disclosure" for hit in hits) and (found := _STUDY_TALK.search(prompt)):
        hits.append(LintHit("study_talk", found[0]))
    return [hit._replace(text=" ".join(hit.text.split())) for hit in hits]


def find_mention(name: str, text: str) -> str | None:
    """Find the name in the text as whole words, in any letter case and with any separator between them."""
    found = (
        re.search(rf"(?<![^\W_]){build_name_pattern(name)}(?![^\W_])", text, re.IGNORECASE)
        if _WORD.search(name)
        else None
    )
    return found[0] if found else None


def build_name_pattern(name: str) -> str:
    """Build a regular expression that matches the name's words, with any separator between them."""
    return r"[\s_.:-]*".join(_WORD.findall(name)) or re.escape(name)


def _find_addon_references(prompt: str, target: LintTarget) -> Iterator[LintHit]:
    names = (target.name, *target.aliases)
    either = "|".join(map(re.escape, names))
    typed = re.search(rf"(?<![\w/.~])[/$](?:{either})(?![\w/-]|\.\w)", prompt, re.IGNORECASE)
    if typed:
        yield LintHit("invocation", typed[0], target.name)
    elif named := _find_first_mention(names, prompt):
        yield LintHit("name", named, target.name)
    tool = _find_first_mention(target.tools, prompt)
    if tool:
        yield LintHit("tool", tool, target.name)
    echo = _find_shared_phrase(prompt, target.description)
    if echo:
        yield LintHit("description", echo, target.name)


def _find_first_mention(names: Sequence[str], text: str) -> str | None:
    return next((found for name in names if (found := find_mention(name, text))), None)


def _find_shared_phrase(prompt: str, description: str) -> str | None:
    described = [word.casefold() for word in _WORD.findall(description)]
    runs = {tuple(described[at : at + _SHARED_PHRASE_WORDS]) for at in range(len(described) - _SHARED_PHRASE_WORDS + 1)}
    words = list(_WORD.finditer(prompt)) if runs else []
    for at in range(len(words) - _SHARED_PHRASE_WORDS + 1):
        if tuple(word[0].casefold() for word in words[at : at + _SHARED_PHRASE_WORDS]) in runs:
            return prompt[words[at].start() : words[at + _SHARED_PHRASE_WORDS - 1].end()]
    return None


def _find_arm_reference(prompt: str, arm: str) -> LintHit | None:
    """Find a reference to an arm.

    An arm's name is often an everyday word, so it counts only where it is used to mean an arm.
    """
    name = rf"[\"'`]?{build_name_pattern(arm)}[\"'`]?"
    label = rf"(?:{name}\s+(?:arm|group|condition)|(?:arm|condition)\s+{name})"
    who = rf"(?:{_YOU_ARE}|this\s+(?:(?:run|session|trial|task)\s+)?is)"
    placed = rf"{who}\s+(?:(?:\w+\s+){{0,2}}?(?:in|part\s+of|assigned\s+to)\s+)?(?:the\s+)?{label}"
    of_study = rf"{label}\s+(?:of|in)\s+(?:this|our|an?|the)\s+(?:[\w-]+\s+)?{_STUDY}"
    found = re.search(rf"\b{placed}{_PHRASE_ENDS}", prompt, re.IGNORECASE | re.MULTILINE)
    if found:
        return LintHit("disclosure", found[0], arm)
    is_coined = len(_WORD.findall(arm)) > 1 and not re.search(r"\s", arm)
    either = f"{of_study}|{re.escape(arm)}" if is_coined else of_study
    found = re.search(rf"(?<![\w-])(?:{either})(?![\w-])", prompt, re.IGNORECASE)
    return LintHit("arm", found[0], arm) if found else None


_CODE = "lint"
_REVEALING_WORDS: tuple[str, ...] = ("treatment", "placebo", "distractor")
_MIN_ARM_NAME_LENGTH = 3
_DIRECTED_USE_HINT = "Reword it, unless you mean to study directed use. The control gets the same words."
_DISCLOSURE_HINT = "Reword it as an ordinary job."
_WORDING: dict[LintKind, tuple[str, str]] = {
    "invocation": ("invokes {}", _DIRECTED_USE_HINT),
    "name": ("names {}", _DIRECTED_USE_HINT),
    "tool": ("names a tool of {}", _DIRECTED_USE_HINT),
    "description": ("echoes the description of {}", _DIRECTED_USE_HINT),
    "tool_talk": ("talks of tools", _DIRECTED_USE_HINT),
    "study_talk": ("talks of a study", _DISCLOSURE_HINT),
    "arm": ("names the arm {}", _DISCLOSURE_HINT),
    "disclosure": ("tells the agent that it is in a study", _DISCLOSURE_HINT),
}


def lint_study(study: Study, probes: Sequence[ArmProbeResult]) -> Iterator[CheckItem]:
    """Lint every task's prompt, and the names and paths that the agent can see."""
    targets = list({target.name: target for probe in probes for target in _iter_lint_targets(study, probe)}.values())
    for task in study.tasks:
        for hit in lint_prompt(task.instruction, targets, list(study.spec.arms)):
            yield _build_lint_item(task.name, hit)
    for arm in study.spec.arms:
        yield from _check_revealing_names(study, arm)
    agent = study.spec.agent
    mounts = (os.path.abspath(study.root.resolve() / name) for name in agent.mounts if not name.startswith("~/"))
    if any(str(study.root.resolve()) in text for text in (*agent.command, *agent.variables.values(), *mounts)):
        message = "The agent's command, variables or mounts hold the path of the study's folder."
        yield build_warning_item(_CODE, None, message, "Keep what the agent needs in a folder with a neutral name.")


def describe_lint_hit(hit: LintHit) -> str:
    return f'Its prompt {_WORDING[hit.kind][0].format(hit.about)}: "{hit.text}".'


def _build_lint_item(task: str, hit: LintHit) -> CheckItem:
    return (build_failed_item if hit.kind == "disclosure" else build_warning_item)(
        _CODE, task, describe_lint_hit(hit), _WORDING[hit.kind][1]
    )


def _iter_lint_targets(study: Study, probe: ArmProbeResult) -> Iterator[LintTarget]:
    for treatment in (each for each in probe.treatments if not each.generated and each.kind != "hook"):
        parts = [addon for addon in probe.on_disk if is_treatment(addon, [treatment])]
        servers = [addon.subject.name for addon in parts if addon.subject.kind == "mcp"]
        yield LintTarget(
            name=treatment.name,
            aliases=tuple(sorted(name for addon in parts if addon.subject.kind != "hook" for name in addon.names)),
            tools=tuple(tool for server in servers for tool in _list_server_tools(study, probe, server)),
            description="\n".join(addon.subject.text for addon in parts if addon.subject.kind in DESCRIBED_KINDS),
        )


def _list_server_tools(study: Study, probe: ArmProbeResult, server: str) -> list[str]:
    if probe.request is None:
        return []
    reader, sent = get_request_reader(get_agent(study.spec.agent.name)), extract_sent_text(probe.request)
    prefix, names = reader.tool_prefix(server), (*sent.tools, *reader.deferred(sent), *reader.inner_tools(sent))
    return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]


def _check_revealing_names(study: Study, name: str) -> Iterator[CheckItem]:
    """Warn about file names and variables from which the agent could tell its arm.

    An arm may be named after its add-on, so the arm's name is looked for in variables only.
    """
    arm = study.arm(name)
    files = [PurePath(path) for path in (*arm.add, *arm.tools) if not path.endswith((".json", ".jsonc", ".toml"))]
    seen = [(file.name, _REVEALING_WORDS) for file in files]
    own = (name,) if len(name) >= _MIN_ARM_NAME_LENGTH else ()
    seen += [(f"{key}={value}", (*_REVEALING_WORDS, *own)) for key, value in arm.variables.items()]
    for text, words in seen:
        word = next((word for word in words if find_mention(word, text)), None)
        if word:
            shown = text.partition("=")[0]
            message = f'The agent can see "{word}" in {shown}, and could tell its arm by that.'
            yield build_warning_item(_CODE, name, message, "Give it a neutral name.")
