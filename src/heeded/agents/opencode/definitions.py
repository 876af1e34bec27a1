"""OpenCode's agents and slash commands, which are Markdown files or entries in opencode.json."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from heeded.agents.layout import DeliveryRuleInput, SubagentLayout, build_disabled_rule
from heeded.agents.opencode.config_checks import AGENT_FIELDS, COMMAND_FIELDS
from heeded.agents.opencode.settings import locate_config_tables, locate_subfolders
from heeded.agents.value_shapes import ValueShape, check_shapes
from heeded.model.addon import DeliveryRule
from heeded.model.edits import ReplaceText
from heeded.util.bounded_reads import read_text_prefix

_MAIN_AGENTS = ("build", "plan", "title", "summary", "compaction")
_BUILT_IN_SUBAGENTS = ("general", "explore")
_MAX_FRONT_MATTER_CHARS = 64_000
TYPED_ONLY = DeliveryRule(
    "OpenCode offers a slash command only to you, and not to the model", "type it, or make it a skill", intended=True
)


def _parse_scalars(value: Any, depth: int = 1) -> Any:
    """Give the scalars of front matter, which heeded reads as text, the types that OpenCode's YAML gives them."""
    if isinstance(value, dict) and depth:
        return {key: _parse_scalars(item, depth - 1) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        return int(value) if value.isdecimal() else float(value)
    return {"true": True, "false": False}.get(value.lower(), value)


def _find_wrong_field(fields: Mapping[str, Any], shapes: Mapping[str, ValueShape]) -> str | None:
    """Return the first key of the front matter whose value OpenCode cannot take."""
    for key, value in fields.items():
        shape = shapes.get(key)
        # Where strict YAML fails, heeded keeps a nested table as one text.
        is_flattened = isinstance(value, str) and key in ("tools", "permission", "options") and ": " in value
        if shape and not is_flattened and not (shape.accepts(value) or shape.accepts(_parse_scalars(value))):
            return key
    return None


def _check_front_matter(path: Path, fields: Mapping[str, Any], shapes: Mapping[str, ValueShape]) -> DeliveryRule | None:
    """Return a rule if the front matter keeps OpenCode from starting."""
    wrong, blank = _find_wrong_field(fields, shapes), [key for key in shapes if fields.get(key) == ""]
    if not wrong and not blank:
        return None
    try:
        lines = read_text_prefix(path, _MAX_FRONT_MATTER_CHARS).splitlines()
    except OSError:
        return None
    for key in filter(None, (wrong, *blank)):
        number, line = next(((n, line) for n, line in enumerate(lines, 1) if line.startswith(f"{key}:")), (1, ""))
        written = line.partition(":")[2].strip()
        # An empty text in quotes is valid, and no value at all is not.
        if key == wrong or (line and written[:1] in ("", "#")):
            rule = next(check_shapes(path, (), {key: None}, shapes)).rule
            is_color = key == "color" and re.fullmatch("#[0-9a-fA-F]{6}", written)
            return replace(
                rule,
                reason=f"OpenCode does not start, because {key} in {path.name} is not {shapes[key].noun}",
                fix="put it in quotes, since # starts a comment" if is_color else rule.fix,
                repair=(ReplaceText(path, number, written, f'"{written}"'),) if is_color else (),
                keys=(),
                line=number,
                stops_agent=True,
            )
    return None


def _is_main_agent(fields: Mapping[str, Any]) -> bool:
    """Return whether a definition is of a main agent. One that stops OpenCode is listed all the same."""
    mode = fields.get("mode", "primary" if fields.get("name") in _MAIN_AGENTS else "all")
    return mode == "primary" and not _find_wrong_field(fields, AGENT_FIELDS)


def _check_agent(entry: DeliveryRuleInput) -> DeliveryRule | None:
    if _parse_scalars(entry.fields.get("disable")) is True or entry.fields.get("disabled") is True:
        return build_disabled_rule(f"disable in {entry.path.name}")
    if entry.name in _MAIN_AGENTS and "mode" not in entry.fields:
        return DeliveryRule(f"it adjusts {entry.name}, which is a main agent", "give it another name", intended=True)
    # An entry in a settings file often only adjusts an agent that is described elsewhere.
    if "description" not in entry.fields and not entry.keys and entry.name not in _BUILT_IN_SUBAGENTS:
        reason = "OpenCode tells the model that a subagent without a description is only for you to call"
        return DeliveryRule(reason, "add a description: line to its front matter", "name_only")
    return None


def check_definition(entry: DeliveryRuleInput) -> DeliveryRule | None:
    """Return a rule if the file of an agent or a command keeps OpenCode from starting."""
    shapes = AGENT_FIELDS if entry.kind == "subagent" else COMMAND_FIELDS
    return None if entry.keys else _check_front_matter(entry.path, entry.fields, shapes)


SUBAGENTS = SubagentLayout(
    folders=lambda environment: locate_subfolders(environment, "agents", "agent"),
    tables=lambda environment: locate_config_tables(environment, ("agent",), ("agents",)),
    recursive=True,
    check=_check_agent,
    is_main_agent=_is_main_agent,
)
