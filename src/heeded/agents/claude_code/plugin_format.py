"""What Claude Code accepts in a plugin's manifest, in its file of hooks, and in a marketplace's list of plugins."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from heeded.agents import value_shapes as shapes
from heeded.agents.claude_code import TITLE
from heeded.agents.claude_code.hook_format import EVENTS, check_hooks, check_stray_events, is_stray_guard
from heeded.agents.claude_code.server_format import check_servers
from heeded.agents.settings_files import as_dict, as_list
from heeded.agents.settings_review import SettingsFault, SettingsFormat, build_fault
from heeded.agents.value_shapes import ValueShape, assign_shape, check_shapes
from heeded.model.addon import DeliveryRule
from heeded.model.edits import KeyPath, SetupEdit, SetValue

MANIFEST = ".claude-plugin/plugin.json"
LISTING = ".claude-plugin/marketplace.json"
PART_KEYS = ("skills", "commands", "agents", "hooks", "mcpServers")

_SUFFIXES = {"agents": (".md",), "hooks": (".json",), "mcpServers": (".json", ".mcpb", ".dxt")}
_INLINE_KEYS = ("hooks", "mcpServers")
NAME = ValueShape("a name without spaces", (lambda value: isinstance(value, str) and bool(value) and " " not in value))
_PERSON = ValueShape('an object with a "name"', (lambda value: isinstance(as_dict(value).get("name"), str)))
_ADDRESS = ValueShape("a web address", (lambda value: bool(re.match(r"[A-Za-z][\w+.-]*:", str(value)))))
_OPTIONS = ValueShape(
    "a table of options, each with a type, a title and a description",
    (
        lambda value: (
            isinstance(value, dict)
            and all(as_dict(each).keys() >= {"type", "title", "description"} for each in value.values())
        )
    ),
)
_NEEDED_VALUES = {
    "name": NAME,
    "version": shapes.TEXT,
    "dependencies": shapes.LIST,
    "settings": shapes.TABLE,
    "userConfig": _OPTIONS,
}
_METADATA = {
    **assign_shape(shapes.TEXT, "description displayName license repository"),
    "author": _PERSON,
    "homepage": _ADDRESS,
    "keywords": shapes.TEXTS,
}
_ENTRY_VALUES = {**_NEEDED_VALUES, **_METADATA, "category": shapes.TEXT, "strict": shapes.FLAG, "tags": shapes.TEXTS}


def list_items(values: dict[str, Any], key: str, keys: KeyPath = ()) -> list[tuple[KeyPath, Any]]:
    """List the items, each with its keys, of a field that holds one or a list of them."""
    value = values.get(key, [])
    if isinstance(value, list):
        return [((*keys, key, index), item) for index, item in enumerate(value)]
    return [((*keys, key), value)]


def _check_part_paths(path: Path, values: dict[str, Any], keys: KeyPath) -> Iterator[SettingsFault]:
    """Yield a fault for each path whose spelling makes the manifest, or the marketplace's entry at `keys`, invalid."""
    for key in (*PART_KEYS, "outputStyles"):
        for at, item in list_items(values, key, keys):
            is_table = isinstance(item, dict) and (key in _INLINE_KEYS or at == (*keys, "commands"))
            if is_table or (key, item) == ("skills", ".") or (key == "mcpServers" and "://" in str(item)):
                continue
            repair: list[SetupEdit] = []
            if not isinstance(item, str):
                reason, fix = f'"{key}" holds something other than paths', 'write each as a path, such as "./NAME"'
            elif not item.startswith("./"):
                right = "./" + ("" if item == "." else item.removeprefix("${CLAUDE_PLUGIN_ROOT}/"))
                is_inside = not item.startswith(("..", "/", "~"))
                reason = f'the path {item} in "{key}" lacks a leading ./'
                fix = f"write {right}" if is_inside else "move it into the plugin, and write its path from there"
                repair += [SetValue(path, at, right)] * is_inside
            elif not item.endswith(_SUFFIXES.get(key, "")):
                reason = f'"{key}" names {item}, which is not a {_SUFFIXES[key][0]} file'
                fix = f'name each file, or remove "{key}" to have the usual place read'
            else:
                continue
            yield build_fault("wrong_shape", path, at, reason, fix, *repair, drops=keys)


def _check_manifest(path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
    if "name" not in values:
        yield build_fault("wrong_shape", path, ("name",), 'it has no "name"', "give the plugin a name", drops=())
    yield from check_shapes(path, (), values, _NEEDED_VALUES, drops=())
    yield from _check_part_paths(path, values, ())
    for fault in check_shapes(path, (), values, _METADATA, drops=None):
        reason = f"the plugin loads, but claude plugin validate rejects it, because {fault.rule.reason}"
        yield replace(fault, rule=replace(fault.rule, reason=reason, is_guess=True))


def _check_inline_parts(path: Path, values: dict[str, Any], keys: KeyPath = ()) -> Iterator[SettingsFault]:
    """Yield the faults of the hooks and servers that a manifest, or the entry at `keys`, defines itself."""
    for at, table in list_items(values, "hooks", keys):
        for fault in check_hooks(path, as_dict(table), at):
            yield replace(fault, drops=keys) if fault.drops == () else fault
    for at, table in list_items(values, "mcpServers", keys):
        if "mcpServers" in as_dict(table):
            reason = 'its servers stand in a second "mcpServers"'
            edit = SetValue(path, at, table["mcpServers"])
            yield build_fault("wrong_shape", path, at, reason, "move them up by one level", edit, drops=keys)
        else:
            yield from (replace(fault, drops=keys) for fault in check_servers(path, as_dict(table), at, in_plugin=True))


def _check_hook_file(path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
    yield from check_shapes(path, (), values, {"description": shapes.TEXT}, drops=("hooks",))
    yield from check_hooks(path, values.get("hooks"))
    yield from check_stray_events(path, values, (), ("hooks",), widest=())
    for key in (key for key in values if key != "hooks" and key not in EVENTS and is_stray_guard(values[key])):
        reason, fix = f'"{key}" holds hooks outside "hooks"', 'move them into "hooks", or out of this file'
        yield build_fault("misplaced", path, (key,), reason, fix, drops=())


def _check_listing(path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
    needed = {"name": NAME, "owner": _PERSON, "plugins": shapes.LIST}
    for key in (key for key in needed if key not in values):
        yield build_fault("wrong_shape", path, (key,), f'it has no "{key}"', f"add {needed[key].noun}", drops=())
    yield from check_shapes(path, (), values, needed, drops=())


def check_entry(path: Path, entry: Any, keys: KeyPath, has_root: bool) -> Iterator[DeliveryRule]:
    """Yield each fault for which one entry of a marketplace is skipped. A list may have hundreds that nobody uses."""
    name = as_dict(entry).get("name", "without a name")
    for fault in _check_entry(path, as_dict(entry), keys, has_root):
        yield replace(fault.rule, reason=f"{TITLE} skips the plugin {name}, because {fault.rule.reason}")


def _check_entry(path: Path, entry: dict[str, Any], keys: KeyPath, has_root: bool) -> Iterator[SettingsFault]:
    for key in (key for key in ("name", "source") if key not in entry):
        yield build_fault("wrong_shape", path, keys, f'its entry has no "{key}"', f"give it a {key}", drops=keys)
    source = entry.get("source")
    if isinstance(source, str) and not (source == "." or source.startswith("./") or (has_root and "/" not in source)):
        is_inside = not re.match(r"\.\.|[/~]|[\w@.+-]+:", source)
        fix = f"write ./{source}" if is_inside else 'name a folder of the marketplace, or write {"source": "url", ...}'
        repair = [SetValue(path, (*keys, "source"), f"./{source}")] * is_inside
        reason = f"its source {source} lacks a leading ./"
        yield build_fault("wrong_shape", path, (*keys, "source"), reason, fix, *repair, drops=keys)
    yield from check_shapes(path, keys, entry, _ENTRY_VALUES, drops=keys)
    yield from _check_part_paths(path, entry, keys)


def _check_inline_entries(path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
    for index, entry in enumerate(as_list(values.get("plugins"))):
        yield from _check_inline_parts(path, as_dict(entry), ("plugins", index))


MANIFEST_FILE = SettingsFormat(title=TITLE, check=_check_manifest)
LISTING_FILE = SettingsFormat(title=TITLE, check=_check_listing)
HOOK_FILE = SettingsFormat(title=TITLE, allows_byte_order_mark=False, check=_check_hook_file)

# The plugin carries the faults of the formats above, and each hook or server those of these.
MANIFEST_PARTS = replace(MANIFEST_FILE, allows_comments=True, allows_trailing_commas=True, check=_check_inline_parts)
LISTING_PARTS = replace(MANIFEST_PARTS, check=_check_inline_entries)
