"""Work out the edits that repair a skill's own file, or bring a misplaced skill to where an agent looks."""

import os
import re
from pathlib import Path

from heeded.addons.skill_file import SkillFile, parse_front_matter
from heeded.agents import get_agent
from heeded.agents.environment import UserEnvironment
from heeded.model.addon import SkillFileDefect
from heeded.model.edits import MovePath, ReplaceText, ReplaceWithLink, SetupEdit
from heeded.model.events import SKILL_FILE
from heeded.model.records import Finding

_FIELD = re.compile(r"^([\w-]+:[ \t]+)(?![\s\"'|>])(.*(?:\n+[ \t]+\S.*)*)", re.MULTILINE)
_EMPTY_NAME = re.compile(r"""^name[ \t]*:[ \t]*(?:""|'')?[ \t]*$""", re.MULTILINE)
_PLAIN_NAME = re.compile(r"[a-z][a-z0-9]*(?:-[a-z0-9]+)*")


def list_defect_edits(skill: SkillFile, defect: SkillFileDefect | None) -> list[SetupEdit]:
    """List the edits that repair a defect. There are none if it has no single right answer."""
    match defect:
        case "file_name_case":
            return [MovePath(skill.path, skill.path.with_name(SKILL_FILE))]
        case "byte_order_mark":
            return [ReplaceText(skill.path, 1, "\ufeff", "")]
        case "unquoted_colon" | "unquoted_brackets":
            return _quote_values(skill)
        case "no_name":
            return _add_name(skill)
    return []


def _quote_values(skill: SkillFile) -> list[SetupEdit]:
    """Quote each value that YAML rejects, which may go on over several lines."""
    lines, edits = skill.head.split("\n"), list[SetupEdit]()
    for field in _FIELD.finditer(skill.head):
        if not parse_front_matter(f"---\n{field[0]}\n---\n").fault:
            continue
        value, first = field[2].rstrip(), skill.head.count("\n", 0, field.start())
        is_plain = '"' not in value and "\\" not in value
        quoted = f'"{value}"' if is_plain else "'" + value.replace("'", "''") + "'"
        pairs = zip((field[1] + value).split("\n"), (field[1] + quoted).split("\n"), strict=True)
        for index, (old, new) in enumerate(pairs, first):
            lines[index] = new
            edits += [ReplaceText(skill.path, index + 1, old, new)] * (old != new)
    return [] if parse_front_matter("\n".join(lines)).fault else edits


def _add_name(skill: SkillFile) -> list[SetupEdit]:
    """Name a skill after its folder, as the specification requires."""
    name = skill.path.parent.name
    if not _PLAIN_NAME.fullmatch(name):
        return []
    empty = _EMPTY_NAME.search(skill.head)
    if empty and skill.header.fields.get("name") == "":
        return [ReplaceText(skill.path, skill.head.count("\n", 0, empty.start()) + 1, empty[0], f"name: {name}")]
    if any(key.lower() == "name" for key in skill.header.fields):
        return []
    return [ReplaceText(skill.path, 1, "---", f"---\nname: {name}")]


def list_placement_edits(draft: Finding, environment: UserEnvironment) -> list[SetupEdit]:
    """List the edits that a finding of `find_misplaced_skill` advises, if it is about a whole skill.

    Its folder is linked and not moved, so that whatever reads it now keeps it.
    """
    folder, agent = Path(draft.evidence[0].source), (draft.arguments or {}).get("reader")
    if not agent:
        return []
    roots = [root for root in get_agent(agent).skill_roots(environment) if root.scope in ("user", "project")]
    top = environment.list_repository_folders()[-1]
    scope = "project" if top != environment.home and folder.is_relative_to(top) else "user"
    root = next((root for root in roots if root.scope == scope), roots[0]).path
    if os.path.lexists(root / folder.name):
        return []
    # A link inside a repository has to work in every clone.
    target = os.path.relpath(os.path.realpath(folder), os.path.realpath(root)) if scope == "project" else folder
    return [ReplaceWithLink(root / folder.name, Path(target))]
