"""Adds the switch for a skill to the text of an agent's settings, and removes it again.

Every other byte is preserved.
"""

from collections.abc import Sequence
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from heeded.agents.layout import SkillSwitch
from heeded.agents.settings_files import (
    JsoncNode,
    append_member,
    as_list,
    get_nested,
    is_blank_jsonc,
    is_empty_container,
    parse_jsonc,
    remove_member,
)


def add_switch(text: str, switch: SkillSwitch) -> str:
    """Return the settings text with the switch added. Raise a `ValueError` that says why if it cannot be added."""
    if has_switch(text, switch):
        return text
    if switch.file.suffix == ".toml":
        return _add_toml_switch(text, switch)
    text = f"{text}{{}}\n" if is_blank_jsonc(text) else text
    nodes = _follow_keys(text, switch.keys)
    missing, value = switch.keys[len(nodes) - 1 :], [switch.value] if switch.in_list else switch.value
    if not missing and switch.in_list and isinstance(nodes[-1].value, list):
        return append_member(text, nodes[-1], None, switch.value)
    if not missing or not isinstance(nodes[-1].value, dict):
        raise ValueError(f"{'.'.join(switch.keys[: len(nodes) - 1]) or 'it'} holds something else already")
    for key in reversed(missing[1:]):
        value = {key: value}
    return append_member(text, nodes[-1], missing[0], value)


def remove_switch(text: str, switch: SkillSwitch) -> str:
    """Return the settings text without the switch. A table or list that this leaves empty is removed too."""
    if not has_switch(text, switch):
        return text
    if switch.file.suffix == ".toml":
        return _remove_toml_switch(text, switch)
    if switch.in_list:
        holder = _follow_keys(text, switch.keys)[-1]
        text = remove_member(text, holder, next(each for each in holder.members if each.node.value == switch.value))
    for depth in range(len(switch.keys), 0, -1):
        *_, parent, node = _follow_keys(text, switch.keys[:depth])
        is_the_switch = depth == len(switch.keys) and not switch.in_list
        member = parent.find_member(switch.keys[depth - 1])
        if not member or not (is_the_switch or is_empty_container(text, node)):
            break
        text = remove_member(text, parent, member)
    return text


def has_switch(text: str, switch: SkillSwitch) -> bool:
    if switch.file.suffix == ".toml":
        found = get_nested(_parse_toml(text).unwrap(), *switch.keys)
    else:
        found = None if is_blank_jsonc(text) else get_nested(parse_jsonc(text).value, *switch.keys)
    return switch.value in as_list(found) if switch.in_list else bool(found == switch.value)


def _follow_keys(text: str, keys: Sequence[str]) -> list[JsoncNode]:
    """Return the nodes from the root along `keys`, as far as they exist."""
    nodes = [parse_jsonc(text)]
    for key in keys:
        member = nodes[-1].find_member(key)
        if not member:
            break
        nodes.append(member.node)
    return nodes


def _parse_toml(text: str) -> tomlkit.TOMLDocument:
    try:
        return tomlkit.parse(text.removeprefix("\ufeff"))
    except TOMLKitError as error:
        raise ValueError(str(error)) from error


def _format_toml_block(text: str, switch: SkillSwitch) -> str:
    """Format the switch as one table of an array of tables, which disturbs nothing at the end of a file."""
    block = f"\n[[{'.'.join(switch.keys)}]]\n{tomlkit.dumps(switch.value)}"
    return block.replace("\n", "\r\n") if "\r\n" in text else block


def _add_toml_switch(text: str, switch: SkillSwitch) -> str:
    try:
        appended = text + _format_toml_block(text, switch)
        _parse_toml(appended)
        return appended
    except ValueError:  # The list is written inline.
        document = _parse_toml(text)
    listed = get_nested(document, *switch.keys)
    if not isinstance(listed, list):
        raise ValueError(f"{'.'.join(switch.keys)} cannot be added to it")
    table = tomlkit.inline_table()
    table.update(switch.value)
    listed.append(table)
    return tomlkit.dumps(document)


def _remove_toml_switch(text: str, switch: SkillSwitch) -> str:
    document = _parse_toml(text)
    listed: Any = get_nested(document, *switch.keys)
    listed.pop(listed.unwrap().index(switch.value))
    left = as_list(get_nested(document.unwrap(), *switch.keys))
    cut = text.replace(_format_toml_block(text, switch), "", 1)
    try:
        # A key that was added below the block would fall into another table.
        is_clean = _get_other_values(_parse_toml(cut), switch) == _get_other_values(document, switch)
        if is_clean and as_list(get_nested(_parse_toml(cut).unwrap(), *switch.keys)) == left:
            return cut
    except ValueError:
        pass
    return tomlkit.dumps(document)


def _get_other_values(document: tomlkit.TOMLDocument, switch: SkillSwitch) -> dict[str, Any]:
    table, key = switch.keys
    values = document.unwrap()
    return values | {table: {name: value for name, value in values.get(table, {}).items() if name != key}}
