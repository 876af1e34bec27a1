"""Reads one plugin's folder as Claude Code does: which parts it loads, which it skips, and why it may load none."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from heeded.agents.claude_code import TITLE
from heeded.agents.claude_code import plugin_format as formats
from heeded.agents.claude_code.plugin_format import MANIFEST, PART_KEYS, list_items
from heeded.agents.claude_code.server_format import PLUGIN_SERVER_FILE, list_foreign_tables
from heeded.agents.claude_code.settings import locate_hook_tables, read_written
from heeded.agents.layout import AddonLocation, PluginLocation, locate_misplaced
from heeded.agents.settings_files import as_dict, as_strings
from heeded.agents.settings_review import SettingsFault, review_settings
from heeded.model.addon import AddonScope, DeliveryRule
from heeded.model.edits import AppendValue, KeyPath, MovePath, RemoveValue, SetValue
from heeded.model.events import SKILL_FILE

_USUAL_PATHS = {
    "skills": "skills",
    "commands": "commands",
    "agents": "agents",
    "hooks": "hooks/hooks.json",
    "mcpServers": ".mcp.json",
}
_OTHER_MANIFESTS = (".codex-plugin", ".cursor-plugin", ".github/plugin", ".plugin", "plugin.json")


class Declaration(NamedTuple):
    """A table that names a plugin's parts: its manifest, or its entry in a marketplace."""

    file: Path
    keys: KeyPath
    values: dict[str, Any]
    siblings: Sequence[Any] = ()
    """All entries of the marketplace."""


def is_root_source(entry: Any) -> bool:
    return as_dict(entry).get("source") in (".", "./")


def read_plugin(
    name: str, folder: Path, scope: AddonScope, entry: Declaration | None = None, *, has_root_skill: bool = True
) -> PluginLocation:
    """Read a plugin. Without `has_root_skill`, a SKILL.md at its top is not one of its parts."""
    review = review_settings(folder / MANIFEST, formats.MANIFEST_FILE)
    reader = _PluginReader(folder, Declaration(folder / MANIFEST, (), review.written), entry)
    parts = {
        "skills": list(reader.locate_skills(has_root_skill)),
        "commands": list(reader.locate_files("commands")),
        "agents": list(reader.locate_files("agents")),
        "hooks": list(reader.locate_hooks()),
        "mcpServers": list(reader.locate_servers()),
    }
    for key, locations in parts.items():
        locations += reader.locate_misplaced_parts(key, {each.path for each in locations})
    stated = review.written.get("name", name)
    own = list(review.faults) if os.path.lexists(folder / MANIFEST) else []
    fatal = [_blame_plugin(fault.rule) for fault in own if fault.drops == ()]
    fatal += [*reader.check_conflict(), *_find_fatal_parts(parts, reader)]
    return PluginLocation(
        stated if formats.NAME.accepts(stated) else name,
        folder,
        scope,
        folder / MANIFEST,
        rule=next(iter(fatal), None),
        faults=(*fatal[1:], *(fault.rule for fault in own if fault.drops != ()), *reader.faults),
        parts=parts,
    )


def mark_skipped_links(plugin: PluginLocation, boundary: Path) -> PluginLocation:
    """Add the links that are skipped in a plugin that is read in place. Installing a copy would have resolved them.

    A skill's link is followed as far as `boundary`, and that of a command or an agent not at all.
    """
    parts, real = dict(plugin.parts), os.path.realpath(boundary)
    for key in ("skills", "commands", "agents"):
        usual = plugin.path / key
        links = [*filter(os.path.islink, usual.glob("*" if key == "skills" else "*.md"))]
        if key == "skills":
            links += filter(os.path.islink, [usual])
        within = real if key == "skills" else os.path.realpath(usual)
        reason = f"{TITLE} skips a link in a plugin's {key}" + f" that leads out of {boundary}" * (key == "skills")
        rule = DeliveryRule(reason, "put a copy in its place", code="skipped_link")
        skipped = (link for link in links if not Path(os.path.realpath(link)).is_relative_to(within))
        parts[key] = [*(AddonLocation(link, "plugin", rule=rule) for link in skipped), *parts[key]]
    return replace(plugin, parts=parts)


def _blame_plugin(rule: DeliveryRule) -> DeliveryRule:
    cause = rule.reason.rpartition(", because ")[2]
    where = f" in {rule.source.name}" if rule.source else ""
    return replace(rule, reason=f"{TITLE} loads nothing of the plugin, because of a fault{where}: {cause}")


def _find_fatal_parts(parts: dict[str, list[AddonLocation]], reader: "_PluginReader") -> Iterator[DeliveryRule]:
    """Yield the first fault of a hook or server for which the whole plugin is rejected."""

    def is_fatal(fault: SettingsFault) -> bool:
        return fault.drops == () or (reader.entry is not None and fault.drops == reader.entry.keys)

    files = dict.fromkeys((each.path, each.format) for each in (*parts["hooks"], *parts["mcpServers"]))
    reviews = (review_settings(path, form).faults for path, form in files if form)
    # A file that is not JSON fails alone, since its values are never looked at.
    faults = (fault for found in reviews if all(each.rule.keys for each in found) for fault in found)
    if fault := next(filter(is_fatal, faults), None):
        yield replace(_blame_plugin(fault.rule), is_side_effect=True)


class _PluginReader:
    def __init__(self, folder: Path, manifest: Declaration, entry: Declaration | None) -> None:
        self.folder, self.manifest, self.entry = folder, manifest, entry
        self.declarations = [manifest, entry] if entry else [manifest]
        self.faults: list[DeliveryRule] = []

    def check_conflict(self) -> Iterator[DeliveryRule]:
        entry = self.entry
        if entry and entry.values.get("strict") is False and os.path.isfile(self.manifest.file):
            key = next((key for key in PART_KEYS if key in entry.values and key != "mcpServers"), None)
            if key:
                keys = (*entry.keys, "strict")
                reason = (
                    f'{TITLE} loads nothing of a plugin that has a plugin.json, if its entry has "strict": false and'
                )
                fix, edit = 'remove "strict" from the entry', RemoveValue(entry.file, keys)
                yield DeliveryRule(
                    f'{reason} "{key}"', fix, code="wrong_shape", source=entry.file, keys=keys, repair=(edit,)
                )

    def _iter_paths(self, key: str, *declarations: Declaration) -> Iterator[tuple[Declaration, KeyPath, Path]]:
        """Yield each path that is declared for one kind of part. One that leads nowhere becomes a fault."""
        for each in declarations:
            items = list_items(each.values, key, each.keys)
            if key == "commands" and isinstance(each.values.get(key), dict):
                items = [((*each.keys, key, name), as_dict(v).get("source")) for name, v in each.values[key].items()]
            for keys, item in (pair for pair in items if isinstance(pair[1], str) and "://" not in pair[1]):
                path = Path(os.path.normpath(self.folder / item.removeprefix("${CLAUDE_PLUGIN_ROOT}/")))
                if not path.is_relative_to(self.folder):
                    reason, fix = f'"{key}" names {item}, which is outside the plugin', "move it into the plugin"
                elif not os.path.exists(path):
                    reason, fix = f'"{key}" names {item}, which does not exist', "correct or remove that path"
                else:
                    yield each, keys, path
                    continue
                self.faults.append(DeliveryRule(reason, fix, "full", code="dead_path", source=each.file, keys=keys))

    def _spell(self, path: Path) -> str:
        return "." if path == self.folder else f"./{path.relative_to(self.folder).as_posix()}"

    def _locate_unlisted(self, declaration: Declaration, key: str, path: Path, owner: str) -> AddonLocation:
        keys, written = (*declaration.keys, key), declaration.values[key]
        reason = f'{TITLE} loads only the {key} that {owner} lists under "{key}", and that leaves it out'
        if not written:
            return AddonLocation(path, "plugin", rule=DeliveryRule(reason, "add it to that list", intended=True))
        spelt, file = self._spell(path), declaration.file
        edit = AppendValue(file, keys, spelt) if isinstance(written, list) else SetValue(file, keys, [written, spelt])
        repair = () if isinstance(written, dict) else (edit,)
        rule = DeliveryRule(
            reason, f"add {spelt} to that list", code="not_listed", source=file, keys=keys, repair=repair
        )
        return AddonLocation(path, "plugin", rule=rule)

    def locate_skills(self, has_root_skill: bool) -> Iterator[AddonLocation]:
        declared, usual = list(self._iter_paths("skills", *self.declarations)), self.folder / "skills"
        folders = [path for _, _, path in declared if os.path.isdir(path)]
        entry = self.entry
        # Plugins that share the marketplace's own folder divide its skills among them.
        is_subset = entry and is_root_source(entry.values) and any(each is entry for each, _, _ in declared)
        read = list(dict.fromkeys(folders if is_subset else [usual, *folders]))
        is_bare = "skills" not in self.manifest.values and not declared and not os.path.isdir(usual)
        if has_root_skill and is_bare and os.path.isfile(self.folder / SKILL_FILE):
            read.append(self.folder)
        yield from (AddonLocation(path, "plugin") for path in read)
        for each, keys, file in (found for found in declared if not os.path.isdir(found[2])):
            yield from self._locate_named_file(each, keys, file, read)
        if entry and is_subset and usual not in read:
            others = (
                item for other in entry.siblings if is_root_source(other) for item in as_strings(other.get("skills"))
            )
            listed = {*read, *(Path(os.path.normpath(self.folder / item)) for item in others)}
            for path in (file.parent for file in sorted(usual.glob(f"*/{SKILL_FILE}"))):
                if path not in listed and usual not in listed:
                    yield self._drop_unclear_repair(
                        self._locate_unlisted(entry, "skills", path, "its marketplace entry")
                    )

    def _drop_unclear_repair(self, location: AddonLocation) -> AddonLocation:
        """Leave it to the user to which of several plugins a skill belongs."""
        if self.entry and location.rule and sum(map(is_root_source, self.entry.siblings)) > 1:
            return replace(location, rule=replace(location.rule, repair=()))
        return location

    def _locate_named_file(
        self, declaration: Declaration, keys: KeyPath, file: Path, read: list[Path]
    ) -> Iterator[AddonLocation]:
        """Report a skill that is declared by its file, and not by its folder."""
        is_skill, right = file.name == SKILL_FILE, self._spell(file.parent)
        rule = DeliveryRule(
            f'"skills" in {declaration.file.name} names the file {self._spell(file)}, and must name a folder',
            f'use "{right}"' if is_skill else f"make it NAME/{SKILL_FILE}, and name that folder",
            code="wrong_shape",
            source=declaration.file,
            keys=keys,
            repair=(SetValue(declaration.file, keys, right),) * is_skill,
        )
        if not is_skill:
            self.faults.append(replace(rule, delivery="full"))
        elif file.parent in read or file.parent.parent in read:
            reason = f"{rule.reason}. The skill loads all the same"
            self.faults.append(replace(rule, reason=reason, delivery="full", is_guess=True))
        else:
            yield AddonLocation(file.parent, "plugin", rule=rule)

    def locate_files(self, key: str) -> Iterator[AddonLocation]:
        """Locate commands or agents. The manifest's paths replace the usual folder, and the entry's are added."""
        usual, read = self.folder / key, [path for _, _, path in self._iter_paths(key, *self.declarations)]
        if key not in self.manifest.values:
            read.insert(0, usual)
        yield from (AddonLocation(path, "plugin") for path in dict.fromkeys(read))
        if usual not in read:
            for file in sorted(usual.glob("*.md")):
                if file not in read and file.stem.upper() != "README":
                    yield self._locate_unlisted(self.manifest, key, file, "plugin.json")

    def _locate_inline(self, key: str, declarations: list[Declaration]) -> Iterator[AddonLocation]:
        for each in declarations:
            form = formats.MANIFEST_PARTS if each is self.manifest else formats.LISTING_PARTS
            for keys, table in list_items(each.values, key, each.keys):
                if isinstance(table, dict):
                    yield AddonLocation(each.file, "plugin", (*keys, key) if key in table else keys, format=form)

    def locate_hooks(self) -> Iterator[AddonLocation]:
        usual, entry = self.folder / _USUAL_PATHS["hooks"], self.entry
        read = dict.fromkeys([usual, *(path for _, _, path in self._iter_paths("hooks", self.manifest))])
        for path in read:
            yield from locate_hook_tables(AddonLocation(path, "plugin", ("hooks",), format=formats.HOOK_FILE))
        yield from self._locate_inline("hooks", self.declarations)
        for each, keys, path in self._iter_paths("hooks", entry) if entry else ():
            if path not in read:
                reason = f"{TITLE} does not read a file of hooks that only the marketplace entry names"
                rule = DeliveryRule(reason, "name it in plugin.json", code="misplaced", source=each.file, keys=keys)
                yield AddonLocation(path, "plugin", ("hooks",), rule)

    def locate_servers(self) -> Iterator[AddonLocation]:
        declarations = [self.manifest] if os.path.isfile(self.manifest.file) else self.declarations
        named = (path for _, _, path in self._iter_paths("mcpServers", *declarations) if path.suffix == ".json")
        # A server of the manifest wins over one of the same name in the usual file.
        yield from self._locate_inline("mcpServers", declarations)
        for path in dict.fromkeys([*named, self.folder / _USUAL_PATHS["mcpServers"]]):
            file = AddonLocation(path, "plugin", ("mcpServers",), format=PLUGIN_SERVER_FILE)
            written = read_written(file)
            yield file if "mcpServers" in written else replace(file, keys=tuple(list_foreign_tables(written)[:1]))
        if self.entry and self.entry not in declarations:
            reason = f"{TITLE} ignores the servers in the marketplace entry of a plugin that has a plugin.json"
            rule = DeliveryRule(reason, "define it in plugin.json", code="misplaced")
            if "mcpServers" not in self.manifest.values and not os.path.isfile(self.folder / ".mcp.json"):
                yield from (replace(each, rule=rule) for each in self._locate_inline("mcpServers", [self.entry]))

    def locate_misplaced_parts(self, key: str, read: set[Path]) -> Iterator[AddonLocation]:
        """Locate parts that lie beside the manifest, and a file of hooks that lies outside its folder."""
        usual = _USUAL_PATHS[key]
        right, wrong = self.folder / usual, [self.folder / ".claude-plugin" / usual]
        if key == "hooks":
            wrong.append(self.folder / ".claude-plugin/hooks.json")
            has_others = any(os.path.exists(self.folder / name) for name in _OTHER_MANIFESTS)
            if not (has_others or "hooks" in self.manifest.values or os.path.exists(right)):
                wrong.append(self.folder / "hooks.json")
        for path in wrong:
            if os.path.exists(path) and not os.path.islink(path) and not any(p.is_relative_to(path) for p in read):
                keys = (key,) if path.suffix == ".json" else ()
                location, target = AddonLocation(path, "plugin", keys), AddonLocation(right, "plugin", keys)
                noun = "MCP servers" if key == "mcpServers" else key
                found = locate_misplaced(TITLE, noun, location, target)
                if found.rule and not os.path.lexists(right):
                    found = replace(found, rule=replace(found.rule, repair=(MovePath(path, right),)))
                yield found
