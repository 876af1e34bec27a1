"""Adding a skill's switch to an agent's settings and taking it out again, as text. Every other byte stays."""

from collections.abc import Sequence
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from heeded.agents import jsonc
from heeded.agents.layout import Switch
from heeded.agents.settings_files import dig, items


def with_switch(text: str, switch: Switch) -> str:
    """A `ValueError` says why the settings cannot take it."""
    if has_switch(text, switch):
        return text
    if switch.file.suffix == ".toml":
        return _toml_with(text, switch)
    text = f"{text}{{}}\n" if jsonc.is_blank(text) else text
    nodes = _nodes(text, switch.keys)
    missing, value = switch.keys[len(nodes) - 1 :], [switch.value] if switch.in_list else switch.value
    if not missing and switch.in_list and isinstance(nodes[-1].value, list):
        return jsonc.appended(text, nodes[-1], None, switch.value)
    if not missing or not isinstance(nodes[-1].value, dict):
        raise ValueError(f"{'.'.join(switch.keys[: len(nodes) - 1]) or 'it'} holds something else already")
    for key in reversed(missing[1:]):
        value = {key: value}
    return jsonc.appended(text, nodes[-1], missing[0], value)


def without_switch(text: str, switch: Switch) -> str:
    """A table or list that this leaves empty goes too."""
    if not has_switch(text, switch):
        return text
    if switch.file.suffix == ".toml":
        return _toml_without(text, switch)
    if switch.in_list:
        holder = _nodes(text, switch.keys)[-1]
        text = jsonc.without(text, holder, next(each for each in holder.members if each.node.value == switch.value))
    for depth in range(len(switch.keys), 0, -1):
        *_, parent, node = _nodes(text, switch.keys[:depth])
        is_the_switch = depth == len(switch.keys) and not switch.in_list
        if not (member := parent.member(switch.keys[depth - 1])) or not (is_the_switch or jsonc.is_empty(text, node)):
            break
        text = jsonc.without(text, parent, member)
    return text


def has_switch(text: str, switch: Switch) -> bool:
    if switch.file.suffix == ".toml":
        found = dig(_toml(text).unwrap(), *switch.keys)
    else:
        found = None if jsonc.is_blank(text) else dig(jsonc.parse(text).value, *switch.keys)
    return switch.value in items(found) if switch.in_list else bool(found == switch.value)


def _nodes(text: str, keys: Sequence[str]) -> list[jsonc.Node]:
    """From the root along `keys`, as far as they exist."""
    nodes = [jsonc.parse(text)]
    for key in keys:
        if not (member := nodes[-1].member(key)):
            break
        nodes.append(member.node)
    return nodes


def _toml(text: str) -> tomlkit.TOMLDocument:
    try:
        return tomlkit.parse(text.removeprefix("\ufeff"))
    except TOMLKitError as error:
        raise ValueError(str(error)) from error


def _block(text: str, switch: Switch) -> str:
    """One table of an array of tables. At the end of a file it disturbs nothing."""
    block = f"\n[[{'.'.join(switch.keys)}]]\n{tomlkit.dumps(switch.value)}"
    return block.replace("\n", "\r\n") if "\r\n" in text else block


def _toml_with(text: str, switch: Switch) -> str:
    try:
        _toml(appended := text + _block(text, switch))
        return appended
    except ValueError:  # The list is written inline.
        document = _toml(text)
    if not isinstance(listed := dig(document, *switch.keys), list):
        raise ValueError(f"{'.'.join(switch.keys)} cannot be added to it")
    table = tomlkit.inline_table()
    table.update(switch.value)
    listed.append(table)
    return tomlkit.dumps(document)


def _toml_without(text: str, switch: Switch) -> str:
    document = _toml(text)
    listed: Any = dig(document, *switch.keys)
    listed.pop(listed.unwrap().index(switch.value))
    left = items(dig(document.unwrap(), *switch.keys))
    cut = text.replace(_block(text, switch), "", 1)
    try:
        # A key that was added below the block would fall into another table.
        is_clean = _apart_from(_toml(cut), switch) == _apart_from(document, switch)
        if is_clean and items(dig(_toml(cut).unwrap(), *switch.keys)) == left:
            return cut
    except ValueError:
        pass
    return tomlkit.dumps(document)


def _apart_from(document: tomlkit.TOMLDocument, switch: Switch) -> dict[str, Any]:
    table, key = switch.keys
    values = document.unwrap()
    return values | {table: {name: value for name, value in values.get(table, {}).items() if name != key}}
