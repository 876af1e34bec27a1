"""Finds skills: those that are installed where agents look, and those at any depth below a given folder."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from heeded.addons.skill_file import MAX_CHARS, FrontMatter, parse_front_matter, read_skill
from heeded.addons.skill_validation import get_parser_defect, validate_skill
from heeded.agents import list_agents
from heeded.agents.agent import Agent, SkillRoot
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import DeliveryRule, DeliveryRuleInput, SkillFileDefect, get_layout
from heeded.model.events import SKILL_FILE
from heeded.util.bounded_reads import read_text_prefix
from heeded.util.digests import skill_version
from heeded.util.errors import HeededError
from heeded.util.redaction import redact
from heeded.util.text import to_storable_text
from heeded.util.walking import walk_folders

_SKIPPED_ROOT_FOLDERS = ("node_modules", "__pycache__")


class InstalledSkill(Struct):
    """One skill folder, under the name that one agent would give it. A `hidden` skill is withheld from the model on
    purpose.

    Its description is meant for display, so secrets in it are redacted.
    """

    name: str
    agent: str
    path: str
    scope: str
    plugin: str | None
    description: str
    version: str
    modified: float
    hidden: bool
    fault: str | None
    fault_line: int
    defects: list[SkillFileDefect] = []
    """The defects that some agent's parser cannot handle."""
    rule: DeliveryRule | None = None
    """Why this agent's settings, or the skill's own, withhold the skill or its description."""
    shadowed_by: str | None = None
    """The path of the copy that wins the name clash."""

    def is_withheld(self) -> bool:
        return bool(self.shadowed_by or (self.rule and self.rule.delivery == "absent" and not self.rule.until_trusted))


class _ParsedSkill(NamedTuple):
    header: FrontMatter
    description: str
    fault: str | None
    version: str
    modified: float
    hidden: bool
    defects: list[SkillFileDefect]


def list_installed_skills(environment: UserEnvironment) -> list[InstalledSkill]:
    """List the skills in every agent's skill roots, once for each agent that looks there."""
    parsed: dict[Path, _ParsedSkill] = {}
    return [skill for agent in list_agents() for skill in _iter_agent_skills(agent, environment, parsed)]


def _iter_agent_skills(
    agent: Agent, environment: UserEnvironment, parsed: dict[Path, _ParsedSkill]
) -> Iterator[InstalledSkill]:
    files = [(root, file) for root in dict.fromkeys(agent.skill_roots(environment)) for file in iter_skill_files(root)]
    layout = get_layout(agent) if files else None
    rule_of = layout.rules(environment) if layout else lambda entry: None
    plugins = layout.plugins(environment) if layout and any(root.plugin for root, _ in files) else []
    plugin_rules = {plugin.name: plugin.rule for plugin in plugins}
    winners: dict[str, str] = {}
    for root, file in files:
        try:
            found = parsed.get(file) or parsed.setdefault(file, _parse_skill(file))
        except OSError:
            continue
        header = found.header
        name = file.parent.name if agent.names_skills_by_folder else header.get_text("name") or file.parent.name
        name = f"{root.plugin}:{name}" if root.plugin else name
        skill = InstalledSkill(
            name=to_storable_text(name),
            agent=agent.name,
            path=to_storable_text(file),
            scope=root.scope,
            plugin=root.plugin,
            description=found.description,
            version=found.version,
            modified=found.modified,
            hidden=found.hidden,
            fault=found.fault,
            fault_line=header.fault_line,
            defects=found.defects,
            rule=plugin_rules.get(root.plugin or "")
            or rule_of(DeliveryRuleInput("skill", name, file, root.scope, header.fields)),
        )
        if layout and layout.name_clash == "first" and not skill.is_withheld():
            winner = winners.setdefault(name, skill.path)
            skill.shadowed_by = winner if winner != skill.path else None
        yield skill


def _parse_skill(file: Path) -> _ParsedSkill:
    skill = read_skill(file)
    header = skill.header
    return _ParsedSkill(
        header=header,
        description=redact(to_storable_text(header.get_text("description"))),
        fault=header.fault and redact(header.fault),
        version=skill_version(skill.text.removeprefix("\ufeff")),
        modified=_get_modified_time(file),
        hidden=header.is_true("disable-model-invocation") or _forbids_implicit_use(file.parent),
        defects=list(filter(None, map(get_parser_defect, validate_skill(skill)))),
    )


def read_addon_text(file: Path) -> str:
    """Read an add-on's text, truncated at `MAX_CHARS`."""
    return read_text_prefix(file, MAX_CHARS)


def iter_skill_files(root: SkillRoot) -> Iterator[Path]:
    """Yield the SKILL.md files of a skill root.

    Links to folders are followed, but dangling links and links to files hold no skill.
    """
    visited: set[str] = set()
    found: list[str] = []
    for folder in walk_folders(root.path, skip=_SKIPPED_ROOT_FOLDERS, follow_links=True):
        real_root, real = folder.real_paths[0], folder.real_paths[-1]
        holds_root = (real_root + os.sep).startswith(real.rstrip(os.sep) + os.sep)
        if folder.depth and (holds_root or (folder.depth > 1 and real in visited)):
            folder.subfolders.clear()
            continue
        visited.add(real)
        if folder.depth:
            found += [entry.path for entry in folder.entries if _is_skill_name(entry) and os.path.isfile(entry)]
        subfolders = folder.subfolders if root.recursive or not folder.depth else []
        folder.subfolders = [entry for entry in subfolders if entry.name[0] != "." and not _is_skill_name(entry)]
    return map(Path, sorted(found, key=lambda path: path.split(os.sep)))


def _is_skill_name(entry: os.DirEntry[str]) -> bool:
    return entry.name.lower() == SKILL_FILE.lower()


def _get_modified_time(file: Path) -> float:
    """Return when a skill last changed.

    Copying and linking preserve a file's old date, so the time at which its folder appeared counts too.
    """
    return max(file.stat().st_mtime, file.parent.lstat().st_ctime)


def _forbids_implicit_use(folder: Path) -> bool:
    try:
        policy = parse_front_matter(f"---\n{read_addon_text(folder / 'agents/openai.yaml')}\n---").fields.get("policy")
    except OSError:
        return False
    return isinstance(policy, dict) and str(policy.get("allow_implicit_invocation")).lower() == "false"


MAX_FOLDERS = 500_000

_SKIPPED_TREE_FOLDERS = frozenset({".git", ".hg", ".venv", ".tox", "node_modules", "site-packages", "__pycache__"})


def find_skills_below(top: Path) -> Iterator[Path]:
    """Yield every SKILL.md at any depth below a folder, whether or not an agent looks there.

    Links are followed last, and only if they lead out of what was searched, so each skill appears once.
    """
    real_top = Path(os.path.realpath(top))
    for count, folder in enumerate(walk_folders(top, skip=_SKIPPED_TREE_FOLDERS, follow_links=True, visited=set())):
        if count >= MAX_FOLDERS:
            raise HeededError(f"{top} holds over {MAX_FOLDERS:,} folders. Name a folder that is nearer to the skills.")
        yield from (Path(entry) for entry in folder.entries if _is_skill_name(entry) and os.path.isfile(entry))
        folder.subfolders = [
            entry
            for entry in folder.subfolders
            if not (entry.is_symlink() and real_top.is_relative_to(folder.resolve_entry(entry)))
        ]
