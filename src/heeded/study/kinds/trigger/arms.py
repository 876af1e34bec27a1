"""Write the arms of a trigger measurement: the add-on as it is, and one more arm for each variation.

A variation rewrites the skill, crowds the catalog, or points the agent at the add-on with one sentence.
"""

import json
import posixpath
import re
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from heeded.addons.inventory import get_catalog_budget
from heeded.addons.kinds import KINDS
from heeded.agents import get_agent
from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.launch import get_launcher
from heeded.agents.layout import get_layout
from heeded.model.events import SKILL_FILE
from heeded.sandbox.backend import SYSTEM_PATH
from heeded.study.kinds.trigger.subject import (
    TriggerSubject,
    copy_subject,
    copy_user_skills,
    iter_command_programs,
    resolve_definition_paths,
)
from heeded.study.spec.schema import ArmSpec
from heeded.study.spec.validation import MAX_ARMS, MAX_DISTRACTORS
from heeded.study.workspace.addons import read_addon_text
from heeded.study.workspace.trees import delete_path
from heeded.util.digests import FRONT_MATTER
from heeded.util.errors import HeededError
from heeded.util.text import pluralize
from heeded.util.walking import list_tree

SkillPages = Mapping[str, str]
"""A skill's Markdown files, by their path in its folder."""

_DESCRIPTION = re.compile(r"""^(["']?)description\1[ \t]*:.*\n(?:\n*[^\S\n].*\n)*""", re.MULTILINE)
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_FENCE = re.compile(r"\s*(`{3,}|~{3,})(.*)")
_MENTION = re.compile(
    r"\[(?P<words>[^\[\]\n]{0,200})\]\((?P<link>[^()\s#]{1,200}\.md)(?:#[^()\s]*)?\)"
    r"|(?<![\w./${}-])(?P<tick>`?)(?:\$?\{\w+\}/)?(?P<path>[\w./-]{1,200}\.md)\b(?P=tick)"
)
_MATERIAL_FOLDERS = ("assets/", "scripts/", "templates/")
"""Folders whose Markdown is material to work on, and not instructions to read."""


def replace_description(text: str, description: str) -> str:
    """Replace or add the description in a skill's front matter. Every other line stays as it is."""
    quoted = _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(description, ensure_ascii=False))
    line, header = f"description: {quoted}\n", FRONT_MATTER.match(text)
    if header is None:
        return f"---\n{line}---\n{text}"
    fields, found = _DESCRIPTION.subn(lambda _: line, header[1])
    return text[: header.start(1)] + fields + line * (not found) + text[header.end(1) :]


def flatten_skill(pages: SkillPages) -> dict[str, str]:
    """Move each page that SKILL.md names, directly or through another page, into a section at its end."""
    order = [SKILL_FILE]

    def point_to_section(found: re.Match[str], page: str) -> str:
        named = found["link"] or found["path"]
        paths = (posixpath.normpath(posixpath.join(base, named)) for base in (posixpath.dirname(page), ""))
        path = next((each for each in paths if each in pages), SKILL_FILE)
        if path == SKILL_FILE or path.startswith(_MATERIAL_FOLDERS):
            return found[0]
        if path not in order:
            order.append(path)
        section = f'the section "{_format_section_title(path)}"'
        return f"{found['words']} ({section})" if found["words"] and named not in found["words"] else section

    def rewrite_mentions(page: str, text: str) -> str:
        return _MENTION.sub(lambda found: point_to_section(found, page), text)

    header, body = _split_front_matter(pages[SKILL_FILE])
    whole = header + rewrite_mentions(SKILL_FILE, body)
    for page in order:  # It grows as pages name others.
        if page != SKILL_FILE:
            whole += f"\n\n## {_format_section_title(page)}\n\n{rewrite_mentions(page, pages[page]).strip()}\n"
    return {**{path: text for path, text in pages.items() if path not in order}, SKILL_FILE: whole}


def split_skill(pages: SkillPages) -> dict[str, str]:
    """Move each `##` section of SKILL.md into references/, and leave a link in its place."""
    header, body = _split_front_matter(pages[SKILL_FILE])
    opening, *sections = _iter_sections(body)
    written, kept = dict(pages), header + opening
    for section in sections:
        heading, _, text = section.partition("\n")
        if not text.strip():
            kept += section
            continue
        stem = "-".join(re.findall(r"\w+", heading.lower()))[:50] or "section"
        names = (f"references/{stem}{f'-{number}' * (number > 1)}.md" for number in range(1, len(written) + 2))
        path = next(name for name in names if name not in written)
        written[path] = section
        kept += f"{heading}\n\nRead [{path}]({path}) when you need this.\n\n"
    return {**written, SKILL_FILE: kept}


def _format_section_title(path: str) -> str:
    return path.removeprefix("references/").removesuffix(".md")


def _split_front_matter(text: str) -> tuple[str, str]:
    header = FRONT_MATTER.match(text)
    end = header.end() if header else 0
    return text[:end], text[end:]


def _iter_sections(body: str) -> Iterator[str]:
    """Yield the text before the first `##` heading, then each section. Headings in code blocks are ignored."""
    lines: list[str] = []
    fence = ""
    for line in body.splitlines(keepends=True):
        mark = _FENCE.match(line)
        if mark:
            closes = fence and mark[1].startswith(fence) and not mark[2].strip()
            fence = "" if closes else fence or ("" if "`" in mark[2] else mark[1])
        elif not fence and line.startswith("## "):
            yield "".join(lines)
            lines = []
        lines.append(line)
    yield "".join(lines)


WIRING_FOLDER = "wiring"


def format_pointer(subject: TriggerSubject) -> str:
    """Format the sentence that names the add-on. It omits the description, so that arms differ by the naming alone."""
    return f"Use the `{subject.name}` {subject.noun} whenever it fits the request."


def _build_instruction_file(agent: Agent, subject: TriggerSubject) -> tuple[str, str]:
    """Return the name and text of an instruction file that names the add-on."""
    return get_launcher(agent).instruction_file, format_pointer(subject) + "\n"


def _build_nudge_hook(agent: Agent, subject: TriggerSubject) -> tuple[str, str]:
    """Return the name and text of a file that defines a hook which names the add-on."""
    if agent.name not in _HOOK_BUILDERS:
        raise HeededError(f"heeded cannot write a hook for {agent.title}. Leave out --wiring hook.")
    return _HOOK_BUILDERS[agent.name](format_pointer(subject))


def _format_print_command(answer: dict[str, Any]) -> str:
    return f"printf %s {shlex.quote(json.dumps(answer))}"


def _build_grouped_hook(event: str, sentence: str) -> tuple[str, str]:
    command = _format_print_command({"hookSpecificOutput": {"hookEventName": event, "additionalContext": sentence}})
    return "nudge.json", json.dumps({"hooks": {event: [{"hooks": [{"type": "command", "command": command}]}]}})


def _build_copilot_hook(sentence: str) -> tuple[str, str]:
    handler = {"type": "command", "bash": _format_print_command({"additionalContext": sentence})}
    return "nudge.json", json.dumps({"version": 1, "hooks": {"sessionStart": [handler]}})


def _build_opencode_hook(sentence: str) -> tuple[str, str]:
    callback = f"async (input, output) => {{ output.system.push({json.dumps(sentence)}) }}"
    return "nudge.js", f'export const Nudge = async () => ({{ "experimental.chat.system.transform": {callback} }})\n'


_HOOK_BUILDERS: dict[str, Callable[[str], tuple[str, str]]] = {
    "claude-code": partial(_build_grouped_hook, "UserPromptSubmit"),
    "codex": partial(_build_grouped_hook, "UserPromptSubmit"),
    "gemini-cli": partial(_build_grouped_hook, "BeforeAgent"),
    "copilot-cli": _build_copilot_hook,
    "opencode": _build_opencode_hook,
}


BASE = "base"

SkillBodyForm = Literal["flat", "split"]
WiringMode = Literal["bare", "instructions", "hook"]


class TriggerVariants(Struct, frozen=True):
    """The variations to measure beside the add-on as it is."""

    descriptions: tuple[str, ...] = ()
    catalog_sizes: tuple[int, ...] = ()
    """Numbers of generated skills to put beside it."""
    bodies: tuple[SkillBodyForm, ...] = ()
    wirings: tuple[WiringMode, ...] = ()
    own_skills: bool = False
    """Whether every arm has the user's other skills."""


class TriggerArm(Struct, frozen=True):
    spec: ArmSpec
    label: str
    tests_instruction_file: bool = False


class SubjectNeeds(Struct, frozen=True):
    """What the add-on needs in the sandbox, for the `AgentSpec` fields of the same names."""

    programs: tuple[str, ...] = ()
    mounts: tuple[str, ...] = ()


def write_arms(
    subject: TriggerSubject,
    variants: TriggerVariants,
    agent_name: str,
    folder: Path,
    environment: UserEnvironment,
    withheld: Sequence[Path] = (),
) -> dict[str, TriggerArm]:
    """Write each arm's add-ons into the study's `folder`. `withheld` files, such as the cases, are left out of them."""
    _validate_variants(subject, variants, folder)
    agent, top = get_agent(agent_name), folder / "addons" / agent_name
    delete_path(top)
    copy = copy_subject(subject, top / BASE, environment, withheld)
    others = copy_user_skills(agent, subject, top / "others", environment) if variants.own_skills else []
    settings = _choose_catalog_settings(agent, variants, environment)

    def build_arm(label: str, own: Path = copy, *more: Path) -> TriggerArm:
        entries = tuple(path.relative_to(folder).as_posix() for path in (own, *more, *others))
        tools = entries[:1] if subject.kind == "tool" else ()
        # An add-on that a crowded catalog lists by its name alone is still offered.
        spec = ArmSpec(add=entries[len(tools) :], tools=tools, settings=settings, delivery="name_only")
        return TriggerArm(spec, label)

    base = build_arm("as it is" + f", beside {pluralize(len(others), 'skill')} of yours" * variants.own_skills)
    arms, pages = {BASE: base}, _read_pages(copy) if subject.kind == "skill" else {}
    for number, description in enumerate(dict.fromkeys(variants.descriptions), 1):
        name, text = f"description-{number}", replace_description(pages[SKILL_FILE], description)
        made = build_arm(f"described as: {description}", _write_variant(copy, top / name, {**pages, SKILL_FILE: text}))
        arms[name] = replace(made, spec=replace(made.spec, delivery="truncated"))
    for size in sorted(set(variants.catalog_sizes) - {0}):
        label = f"beside {pluralize(size, 'generated skill')}"
        arms[f"catalog-{size}"] = replace(base, label=label, spec=replace(base.spec, distractors=size))
    for body, label, rewritten in _iter_body_variants(subject, variants.bodies, pages):
        arms[body] = build_arm(label, _write_variant(copy, top / body, rewritten))
    if "instructions" in variants.wirings:
        file = _write_file(top / WIRING_FOLDER, *_build_instruction_file(agent, subject))
        arms["instructions"] = replace(build_arm(f"named in {file.name}", copy, file), tests_instruction_file=True)
    if "hook" in variants.wirings:
        arms["hook"] = build_arm(
            "nudged by a hook", copy, _write_file(top / WIRING_FOLDER, *_build_nudge_hook(agent, subject))
        )
    return arms


def find_sandbox_needs(subject: TriggerSubject, environment: UserEnvironment) -> SubjectNeeds:
    """Find the files that a server's or hook's command names, and its program if the system's folders lack it."""
    if not KINDS[subject.kind].is_settings_entry:
        return SubjectNeeds()
    values, files = resolve_definition_paths(subject, environment)
    outside = (
        name for name in iter_command_programs(values) if "/" not in name and not shutil.which(name, path=SYSTEM_PATH)
    )
    programs = (name for name in outside if shutil.which(name, path=environment.variables.get("PATH", "")))
    environments = {file: top for file in files if ((top := file.parent.parent) / "pyvenv.cfg").is_file()}
    mounts = (str(environments.get(file, file)) for file in files)
    return SubjectNeeds(tuple(dict.fromkeys(programs)), tuple(dict.fromkeys(mounts)))


def _validate_variants(subject: TriggerSubject, variants: TriggerVariants, folder: Path) -> None:
    if folder.resolve().is_relative_to(subject.path.resolve()):
        raise HeededError(f"The results would lie inside {subject.path}, which the model reads. Keep them elsewhere.")
    if subject.kind != "skill" and (variants.descriptions or variants.bodies):
        raise HeededError(f"{subject.name} is not a skill, so it has no description or body to vary. Name a skill.")
    if subject.kind == "hook" and set(variants.wirings) - {"bare"}:
        raise HeededError("A model cannot be told to use a hook. Leave out --wiring.")
    if not all(text.strip() for text in variants.descriptions):
        raise HeededError("A description is empty. Give its text.")
    if not all(0 <= size <= MAX_DISTRACTORS for size in variants.catalog_sizes):
        raise HeededError(f"A catalog takes 0 to {MAX_DISTRACTORS:,} generated skills. Correct --catalog-size.")
    if sum(map(len, (variants.descriptions, variants.catalog_sizes, variants.bodies, variants.wirings))) >= MAX_ARMS:
        raise HeededError(f"The limit is {MAX_ARMS} arms. Vary fewer things at once.")


def _choose_catalog_settings(agent: Agent, variants: TriggerVariants, environment: UserEnvironment) -> dict[str, Any]:
    """Return the settings that turn skill descriptions on.

    An agent that lists only names is left so, unless the user changed that or descriptions are being compared.
    """
    layout = get_layout(agent)
    is_wanted = variants.descriptions or not get_catalog_budget(agent, environment).names_only
    return dict(layout.places.descriptions_on) if layout and is_wanted else {}


def _iter_body_variants(
    subject: TriggerSubject, bodies: Sequence[SkillBodyForm], pages: SkillPages
) -> Iterator[tuple[SkillBodyForm, str, SkillPages]]:
    """Yield the requested form that the skill does not have yet. The base arm stands for the form that it has."""
    if not bodies:
        return
    flat = flatten_skill(pages)
    if flat != pages:
        if "flat" in bodies:
            yield "flat", "its references put into SKILL.md", flat
    elif "split" in bodies:
        parted = split_skill(pages)
        if parted == pages:
            raise HeededError(f"{subject.name} has no `##` section to move into a reference. Leave out --body split.")
        yield "split", "its sections moved into references", parted


def _read_pages(skill: Path) -> dict[str, str]:
    return {
        file.relative_to(skill).as_posix(): read_addon_text(file) for file in list_tree(skill, ".md") if file.is_file()
    }


def _write_variant(skill: Path, into: Path, pages: SkillPages) -> Path:
    copy, before = Path(shutil.copytree(skill, into / skill.name)), _read_pages(skill)
    for name in before.keys() - pages.keys():
        (copy / name).unlink()
    for name, text in pages.items() - before.items():
        _write_file(copy, name, text)
    return copy


def _write_file(folder: Path, name: str, text: str) -> Path:
    file = folder / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8", errors="replace")
    return file
