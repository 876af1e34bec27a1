"""List and cache the add-ons that can be recommended: skills, MCP servers and declared tools."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from heeded.addons.discovery import find_addon_subfolders, iter_skill_files
from heeded.agents import list_agents
from heeded.agents.agent import SkillRoot
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import get_layout
from heeded.model.addon import AddonId
from heeded.store.advice import REMEMBERED_ADDONS
from heeded.store.database import HistoryStore
from heeded.store.policy import load_policy
from heeded.store.settings import list_declared_tools
from heeded.util.digests import hash_text
from heeded.util.ranking import extract_terms
from heeded.util.redaction import redact
from heeded.util.text import to_storable_text
from heeded.util.walking import list_tree

_MIN_ADDONS_TO_CACHE = 100
"""Fewer add-ons than this are not cached, since reading them takes no noticeable time."""
_CACHE_FORMAT = 5
"""Raise it also when `extract_terms` changes, since its results are cached."""


class AdvisableAddon(Struct, frozen=True, array_like=True):
    """What the advisor needs of an add-on. It has none of the add-on's text, because it is cached in the store."""

    id: AddonId
    terms: str = ""
    """The terms of its description, joined by spaces."""
    version: str | None = None
    skipped: str | None = None
    """Why no agent is expected to offer it."""


class _AddonCacheEntry(Struct, array_like=True):
    addon: AdvisableAddon
    paths: set[str]
    names: set[str]
    """The names that agents give it, which can differ for a skill."""


class _SkillFileState(NamedTuple):
    inode: int
    size: int
    changed: int
    modified: int


class _AddonCache(Struct, array_like=True):
    skills: dict[str, _SkillFileState]
    found: list[_AddonCacheEntry]


def load_advisable_addons(
    store: HistoryStore, environment: UserEnvironment, *, remember: bool = True
) -> dict[str, AdvisableAddon]:
    """Load the add-ons by name.

    If several share a name, prefer one that an agent offers, and then a skill to a server.
    """
    named: dict[str, AdvisableAddon] = {}
    found = (each.addon for each in _load_with_cache(store, environment, remember))
    for each in sorted(found, key=lambda each: (bool(each.skipped), each.id.kind != "skill")):
        named.setdefault(each.id.name, each)
    return {tool: AdvisableAddon(AddonId("tool", tool)) for tool in list_declared_tools(store.folder)} | named


def _load_with_cache(store: HistoryStore, environment: UserEnvironment, remember: bool) -> list[_AddonCacheEntry]:
    """Read the add-ons. A large set is cached in the store until one of its files changes."""
    roots: dict[Path, bool] = {}
    stamp = hash_text(repr((_CACHE_FORMAT, *_iter_cache_inputs(environment, roots), roots))).encode()
    skills = _stat_files(
        file for path, deep in roots.items() for file in iter_skill_files(SkillRoot(path, "user", recursive=deep))
    )
    cached: bytes = store.get_meta(REMEMBERED_ADDONS) or b""
    found = None
    if cached.startswith(stamp):
        earlier = msgspec.msgpack.decode(cached[len(stamp) :], type=_AddonCache)
        if earlier.skills == skills:
            return earlier.found
        found = _refresh_changed_skills(earlier, skills, environment)
    found = found or _read_inventory(environment)
    if (
        remember
        and len(found) >= _MIN_ADDONS_TO_CACHE
        and not load_policy(store).find_exclusion(str(environment.project))
    ):
        store.set_meta(REMEMBERED_ADDONS, stamp + msgspec.msgpack.encode(_AddonCache(skills, found)))
    return found


def _refresh_changed_skills(
    earlier: _AddonCache, skills: dict[str, _SkillFileState], environment: UserEnvironment
) -> list[_AddonCacheEntry] | None:
    """Read only the skills that changed.

    Return None if one shares a file or a name with another, and so may affect it.
    """
    differing = earlier.skills.items() ^ skills.items()
    changed = {path for path, _ in differing}
    inodes = {state.inode for _, state in differing}
    if any(state.inode in inodes for path, state in skills.items() if path not in changed):
        return None
    stale = [each for each in earlier.found if each.paths & changed]
    others = [each for each in earlier.found if not each.paths & changed]
    fresh = [each for each in _read_inventory(environment, changed) if each.paths & changed]
    for found, files in ((stale, earlier.skills), (fresh, skills)):
        if {path for each in found for path in each.paths} != changed & files.keys():
            return None
    names = {name for each in (*stale, *fresh) for name in each.names}
    return None if any(each.names & names for each in others) else others + fresh


def _read_inventory(environment: UserEnvironment, only_skills: set[str] | None = None) -> list[_AddonCacheEntry]:
    # Imported here, so that an answer from the cache does not load every kind.
    from heeded.addons.inventory import inventory
    from heeded.addons.kinds import KINDS

    found = []
    kinds = [kind for kind, handler in KINDS.items() if handler.is_chosen]
    for addon in inventory(environment, kinds=kinds, only_skills=only_skills):
        if addon.kind == "skill" or not addon.fault:
            readers = addon.readers.values()
            rules = [reader.rule for reader in readers]
            skipped = rules[0].reason if rules[0] and all(rules) else None
            terms = " ".join(extract_terms(redact(addon.description)))
            each = AdvisableAddon(addon.id, terms, addon.version, skipped)
            found.append(
                _AddonCacheEntry(each, {reader.path for reader in readers}, {reader.name for reader in readers})
            )
    return found


def _iter_cache_inputs(environment: UserEnvironment, roots: dict[Path, bool]) -> Iterator[object]:
    """Yield what the inventory depends on besides skills.

    Fill `roots` with the skill folders, and whether each is recursive.
    """
    files: list[Path] = []
    below = find_addon_subfolders(environment)
    for agent in list_agents():
        for root in agent.skill_roots(environment):
            roots[root.path] = roots.get(root.path, False) or root.recursive
        layout = get_layout(agent)
        if not layout:
            continue
        yield [environment.variables.get(name) for name in layout.variables]
        nested = layout.nested_skills
        if nested:
            roots |= {folder / nested: True for folder, names in below if nested.partition("/")[0] in names}
        commands = [source.path for source in layout.commands(environment)]
        for plugin in layout.plugins(environment):
            yield plugin
            commands.append(plugin.path / "commands")
            roots[plugin.path / "skills"] = True
            files += [plugin.manifest or plugin.path, plugin.path / ".mcp.json"]
        files += [file for folder in commands for file in list_tree(folder, ".md")]
        files += [source.path for source in (*layout.servers(environment), *layout.hooks(environment))]
        files += [kept.source for kept in layout.user_setup(environment)]
    yield _stat_files(files)


def _stat_files(files: Iterable[Path]) -> dict[str, _SkillFileState]:
    states = {}
    for file in files:
        with suppress(OSError):
            state = os.stat(file)
            states[to_storable_text(file)] = _SkillFileState(
                state.st_ino, state.st_size, state.st_ctime_ns, state.st_mtime_ns
            )
    return states
