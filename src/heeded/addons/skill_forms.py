"""Finds what lies in an agent's folder of skills and was meant as a skill, but lacks the form or the depth of one."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from heeded.addons.discovery import AgentScan, DiscoveredAddon, iter_skill_files
from heeded.agents.agent import SkillRoot
from heeded.agents.settings_review import find_respelling
from heeded.model.addon import Addon, DeliveryRule
from heeded.model.edits import MovePath
from heeded.model.events import SKILL_FILE
from heeded.util.text import to_storable_text
from heeded.util.walking import walk_folders

_ARCHIVES = (".skill", ".zip")
_SET_ASIDE = re.compile(r"^[_.]|archiv|disabled|deprecated|backup|inactive|unused|draft|templ|example|^old|^off$", re.I)
"""A folder into which people move skills so that they are not offered."""


def discover_malformed_skills(scan: AgentScan, known: set[str]) -> Iterator[DiscoveredAddon]:
    """Yield each such file with the reason why it is skipped. `known` are the paths of the agent's sound skills."""
    roots = [root for root in scan.agent.skill_roots(scan.environment) if root.scope in ("user", "project")]
    paths, folders = (
        {root.path for root in roots},
        {*map(os.path.dirname, known), *(str(plugin.path) for plugin in scan.plugins)},
    )
    for root in dict.fromkeys(roots):
        for entry in _list_entries(root.path):
            if entry.path not in folders and entry.path not in known and not entry.name.startswith("."):
                yield from _check_entry(scan, root, Path(entry))
        names = [] if root.path.name != "skills" or os.path.isdir(root.path) else _list_entries(root.path.parent)
        for name in filter(
            None, (find_respelling(each, [entry.name for entry in names]) for each in ("skills", "skill"))
        ):
            if root.path.parent / name not in paths:
                yield from _check_misspelt_root(scan, root, root.path.parent / name)


def _list_entries(folder: Path) -> list[os.DirEntry[str]]:
    tops = islice(walk_folders(folder), 1) if os.path.isdir(folder) else ()
    return [entry for top in tops for entry in top.entries]


def _build_skill(scan: AgentScan, root: SkillRoot, name: str, path: Path, rule: DeliveryRule) -> DiscoveredAddon:
    addon = Addon(kind="skill", name=to_storable_text(name), path=to_storable_text(path), scope=root.scope)
    if os.path.isfile(path) and path.suffix.lower() not in _ARCHIVES:
        addon.text, addon.description = scan.files[path].text, to_storable_text(_get_field(scan, path, "description"))
    return DiscoveredAddon(addon=addon, identity=(os.path.realpath(path), path.parent.name), rule=rule)


def _get_field(scan: AgentScan, file: Path, key: str) -> str:
    return scan.files[file].header.get_text(key) if ".md" in file.name.lower() and os.path.isfile(file) else ""


def _build_move(reason: str, source: Path, target: Path, *, is_guess: bool = False) -> DeliveryRule:
    repair = () if os.path.lexists(target) else (MovePath(source, target),)
    return DeliveryRule(reason, f"move it to {target}", code="misplaced", repair=repair, is_guess=is_guess)


def _check_entry(scan: AgentScan, root: SkillRoot, entry: Path) -> Iterator[DiscoveredAddon]:
    if not os.path.exists(entry):
        reason = f"{entry} is a link to {os.readlink(entry)}, which does not exist" if entry.is_symlink() else ""
        rule = DeliveryRule(reason, "link it anew by the folder's whole path, or remove the link", code="dead_path")
        yield from [_build_skill(scan, root, entry.name, entry, rule)] if reason else ()
    elif os.path.isdir(entry):
        yield from _check_folder(scan, root, entry)
    elif entry.suffix.lower() in _ARCHIVES and not os.path.isdir(entry.with_suffix("")):
        fix = f"unpack it, so that there is a {entry.with_suffix('') / SKILL_FILE}"
        yield _build_skill(scan, root, entry.stem, entry, DeliveryRule(f"{entry} is an archive", fix, code="misplaced"))
    elif entry.suffix.lower() == ".md" and entry.stem.upper() not in ("README", "CLAUDE", "AGENTS", "INDEX"):
        is_bare = entry.name.lower() == SKILL_FILE.lower()
        if is_bare and not scan.agent.names_skills_by_folder:  # Such an agent may take the whole folder as one skill.
            return
        stated = _get_field(scan, entry, "name")
        name = (stated if re.fullmatch(r"\w[\w.-]*", stated) else "skill") if is_bare else entry.stem
        reason = f"{entry} is a lone file, and a skill is a folder that holds a {SKILL_FILE}"
        is_guess = not _get_field(scan, entry, "description")
        yield _build_skill(
            scan, root, name, entry, _build_move(reason, entry, root.path / name / SKILL_FILE, is_guess=is_guess)
        )


def _check_folder(scan: AgentScan, root: SkillRoot, folder: Path) -> Iterator[DiscoveredAddon]:
    """Check a folder in a root that is not a skill itself."""
    entries = [Path(entry) for entry in _list_entries(folder)]
    own = next((file for file in entries if file.name.lower() == SKILL_FILE.lower()), None)
    if own:
        if own.is_symlink() and not os.path.exists(own):
            yield from (
                replace(each, addon=replace(each.addon, name=to_storable_text(folder.name)))
                for each in _check_entry(scan, root, own)
            )
        return
    deeper = list(iter_skill_files(replace(root, path=folder, recursive=True)))
    for file in () if root.recursive else deeper:
        if not any(other != file and file.is_relative_to(other.parent) for other in deeper):
            yield _explain_depth(scan, root, file)
    described = [file for file in entries if file.name.lower().startswith("skill") and ".md" in file.name.lower()]
    described = described or [file for file in entries if _get_field(scan, file, "description")]
    described = described or [file for file in entries if file.name == f"{folder.name}.md"]
    if len(described) == 1 and not deeper:
        file = described[0]
        is_meant = file.name.lower().endswith((".md", ".txt")) and not _SET_ASIDE.search(folder.name)
        rule = _build_move(
            f"{folder} holds {file.name} and no {SKILL_FILE}", file, folder / SKILL_FILE, is_guess=not is_meant
        )
        yield _build_skill(scan, root, folder.name, file, rule)


def _explain_depth(scan: AgentScan, root: SkillRoot, file: Path) -> DiscoveredAddon:
    folder, between = file.parent, file.relative_to(root.path).parts[:-2]
    reason = f"{scan.agent.title} looks for skills only directly in {root.path}, and not in {folder.parent}"
    rule = _build_move(reason, folder, root.path / folder.name)
    if between == (folder.name,):  # An archive was unpacked into a folder of its own name.
        moves = tuple(MovePath(Path(entry), folder.parent / entry.name) for entry in _list_entries(folder))
        rule = replace(rule, fix=f"move its files up into {folder.parent}", repair=moves)
    elif any(map(_SET_ASIDE.search, between)):
        rule = DeliveryRule(reason, f"move it to {root.path / folder.name}", intended=True)
    elif any(os.path.islink(above) or os.path.exists(above / ".git") for above in file.parents[1 : len(between) + 1]):
        # Moving it would damage the checkout in which it lies.
        rule = replace(rule, fix=f"link it into {root.path}", repair=())
    return _build_skill(scan, root, folder.name, file, rule)


def _check_misspelt_root(scan: AgentScan, root: SkillRoot, folder: Path) -> Iterator[DiscoveredAddon]:
    rule = _build_move(f"{scan.agent.title} looks for skills in {root.path}, and not in {folder}", folder, root.path)
    rule = replace(rule, fix=f"rename {folder.name} to skills")
    for file in iter_skill_files(replace(root, path=folder)):
        yield _build_skill(scan, root, file.parent.name, file, rule)
