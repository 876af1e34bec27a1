"""Check a table of hooks against what one agent accepts, which that agent states as a `HookSchema`."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from heeded.agents.settings_review import SettingsFault, build_fault, build_rename, find_meant_name, find_respelling
from heeded.agents.value_shapes import ValueShape, build_conversion
from heeded.model.addon import SetupFault
from heeded.model.edits import KeyPath, SetupEdit, SetValue

HookProblem = Literal["table", "unknown_event", "event", "group", "flat", "matcher", "type", "field", "value"]
"""What is wrong: the table or an event's list or an entry has the wrong type; an event is unknown; a handler stands
where its group should; a matcher is not a text; a handler's type is unknown; it lacks a field; a value is of the wrong
type.
"""
HookReach = Literal["nothing", "handler", "group", "event", "table", "file"]

_DEPTHS = {"handler": 4, "group": 2, "event": 1, "table": 0}
_PERMISSION_RULE = re.compile(r"([\w-]+)\(.*\)", re.S)
_PLAIN_NAMES = re.compile(r"[\w\s,|-]+")
_CONDITION = re.compile(r"([\w-]+)(?:\(.*\)|(?<=_)\*)?", re.S)
_JOINED_RULES = re.compile(r"\)\s*(?:\|\|?|&&|,|or)\s*[A-Z]\w+\(")
_MAX_PATTERN_CHARS, _MAX_REPEATS = 200, 4


class HookSchema(Struct, frozen=True, kw_only=True):
    """The hooks that one agent accepts."""

    title: str
    events: Collection[str]
    foreign_events: Mapping[str, str] = {}
    """Other agents' names for this agent's events."""
    other_keys: Collection[str] = ()
    """Keys of the table that are not events."""
    grouped: bool | None = True
    """Whether an event lists groups, each with a `hooks` list, or else handlers. None allows both."""
    handlers: Mapping[str, Collection[str]]
    """For each type of handler, the fields of which it needs one."""
    default_type: str | None = None
    value_shapes: Mapping[str, ValueShape] = {}
    """The shapes that a handler's fields must have."""
    allows_empty: bool = False
    """Whether a handler's needed field may be an empty text, and an event's list null."""
    tool_events: Collection[str] = ()
    """The events whose matcher is compared with a tool's name."""
    tools: Collection[str] = ()
    foreign_tools: Mapping[str, str] = {}
    """Other agents' names for this agent's tools."""
    is_server_tool: Callable[[str], bool] = lambda name: False
    """Whether a plain name in a matcher can meet a tool of an MCP server."""
    matcher_values: Mapping[str, Collection[str]] = {}
    """For other events, all the values with which the matcher is compared."""
    split_names: Callable[[str], list[str] | None] = lambda matcher: None
    """Returns the names in a matcher that the agent compares exactly, or None if it takes the matcher as a pattern."""
    allows_null_matcher: bool = True
    allows_inline_flags: bool = True
    """Whether a pattern may start with flags such as `(?i)`, which JavaScript lacks."""
    anchored: bool = False
    """Whether a pattern must match the whole name."""
    condition_key: str | None = None
    """A handler's field that takes a permission rule, such as `Bash(git commit*)`."""
    reach: Mapping[HookProblem, HookReach] = {}
    """What the agent discards for each problem. By default it is only the faulty value."""
    event_reach: Mapping[str, HookReach] = {}
    """What it discards instead for any problem with the shape of these events' entries."""


class _HookTable(NamedTuple):
    schema: HookSchema
    path: Path
    keys: KeyPath

    def report(
        self, problem: HookProblem, code: SetupFault, below: KeyPath, reason: str, fix: str, *repair: SetupEdit
    ) -> SettingsFault:
        of_event = self.schema.event_reach.get(str(below[0])) if below else None
        reach = of_event or self.schema.reach.get(problem, "handler")
        depth = 2 if reach == "handler" and below[2:3] != ("hooks",) else _DEPTHS.get(reach, 0)
        drops = None if reach == "nothing" else () if reach == "file" else (*self.keys, *below[:depth])
        return build_fault(code, self.path, (*self.keys, *below), reason, fix, *repair, drops=drops)


def check_hook_table(schema: HookSchema, path: Path, table: Any, keys: KeyPath = ("hooks",)) -> Iterator[SettingsFault]:
    """Yield the faults of the table of hooks that stands at `keys` in a file."""
    hooks = _HookTable(schema, path, keys)
    if table is not None and not isinstance(table, dict):
        fix = 'write it as {"EVENT": [...]}'
        yield hooks.report("table", "wrong_shape", (), '"hooks" is not a table of events', fix)
    for event, groups in table.items() if isinstance(table, dict) else ():
        if event in schema.other_keys or (groups is None and schema.allows_empty):
            continue
        meant = event if event in schema.events else _find_meant_event(schema, event)
        if meant != event:
            yield _report_unknown_event(hooks, event, meant)
        if not isinstance(groups, list):
            repair = [SetValue(path, (*keys, event), [groups])] if isinstance(groups, dict) else []
            yield hooks.report("event", "wrong_shape", (event,), f"{event} is not a list", "put it in [ ]", *repair)
            continue
        for index, group in enumerate(groups):
            yield from _check_group(hooks, meant or event, (event, index), group)


def _find_meant_event(schema: HookSchema, event: str) -> str | None:
    foreign = find_respelling(event, schema.foreign_events)
    return find_respelling(event, schema.events) or (
        schema.foreign_events[foreign] if foreign else find_meant_name(event, schema.events)
    )


def _report_unknown_event(hooks: _HookTable, event: str, meant: str | None) -> SettingsFault:
    reason = f'"{event}" is not an event of {hooks.schema.title}'
    if meant is None:
        fix = f"use one of its events, which are {', '.join(hooks.schema.events)}"
        return hooks.report("unknown_event", "unknown_event", (event,), reason, fix)
    rename = build_rename(hooks.path, (*hooks.keys, event), meant)
    return hooks.report("unknown_event", "unknown_event", (event,), reason, f"rename it to {meant}", rename)


def _check_group(hooks: _HookTable, event: str, below: KeyPath, group: Any) -> Iterator[SettingsFault]:
    schema, keys = hooks.schema, (*hooks.keys, *below)
    if not isinstance(group, dict):
        handler = {"type": "command", "command": group}
        repair = [SetValue(hooks.path, keys, handler if schema.grouped is False else {"hooks": [handler]})]
        reason, fix = f"the {event} entry is not an object", "write it as an object with a type and a command"
        yield hooks.report("group", "wrong_shape", below, reason, fix, *(repair if isinstance(group, str) else ()))
        return
    handlers = group.get("hooks")
    if "hooks" not in group and schema.grouped:
        fields = {key: value for key, value in group.items() if key != "matcher"}
        nested = {key: group[key] for key in group.keys() - fields} | {"hooks": [{"type": "command", **fields}]}
        repair = [SetValue(hooks.path, keys, nested)] if "command" in group else []
        fix = 'put its type and command in a list under "hooks"'
        yield hooks.report("flat", "wrong_shape", below, f'the {event} entry lacks its "hooks" list', fix, *repair)
    elif "hooks" not in group or schema.grouped is False:
        yield from _check_handler(hooks, event, below, group)
    elif not isinstance(handlers, list):
        repair = [SetValue(hooks.path, (*keys, "hooks"), [handlers])] if isinstance(handlers, dict) else []
        reason = f'"hooks" in the {event} entry is not a list'
        yield hooks.report("group", "wrong_shape", below, reason, "put it in [ ]", *repair)
    else:
        for rank, handler in enumerate(handlers):
            yield from _check_handler(hooks, event, (*below, "hooks", rank), handler)
    matcher = group.get("matcher")
    is_null = matcher is None and "matcher" in group and not schema.allows_null_matcher
    if is_null or (matcher is not None and not isinstance(matcher, str)):
        is_names = isinstance(matcher, list) and matcher and all(isinstance(name, str) for name in matcher)
        repair = [SetValue(hooks.path, (*keys, "matcher"), "|".join(matcher or ()))] if is_names or is_null else []
        reason, fix = f"the matcher of the {event} entry is not a text", 'write one text, such as "NAME|NAME"'
        yield hooks.report("matcher", "wrong_shape", below, reason, fix, *repair)
    elif matcher and matcher != "*":
        yield from _check_matcher(hooks, event, keys, group)


def _check_handler(hooks: _HookTable, event: str, below: KeyPath, handler: Any) -> Iterator[SettingsFault]:
    schema, keys = hooks.schema, (*hooks.keys, *below)
    if not isinstance(handler, dict):
        repair = [SetValue(hooks.path, keys, {"type": "command", "command": handler})] * isinstance(handler, str)
        reason, fix = f"a {event} hook is not an object", "write it as an object with a type and a command"
        yield hooks.report("type", "wrong_shape", below, reason, fix, *repair)
        return
    kind = handler.get("type", schema.default_type)
    if not isinstance(kind, str) or kind not in schema.handlers:
        implied = [name for name, fields in schema.handlers.items() if not handler.keys().isdisjoint(fields)]
        repair = [SetValue(hooks.path, (*keys, "type"), implied[0])] if len(implied) == 1 else []
        reason = f"a {event} hook has no type" if kind is None else f"{schema.title} has no hooks of the type {kind}"
        fix = f"set its type to {' or '.join(implied or schema.handlers)}"
        yield hooks.report("type", "wrong_shape", below, reason, fix, *repair)
    elif (needed := schema.handlers[kind]) and not any(_has_field(schema, handler, field) for field in needed):
        field = next(iter(needed))
        yield hooks.report("field", "wrong_shape", below, f'a {event} hook has no "{field}"', f"give it a {field}")
    for field, shape in schema.value_shapes.items():
        if field in handler and not shape.accepts(handler[field]):
            conversion = build_conversion(hooks.path, (*keys, field), handler[field], shape)
            reason = f'"{field}" of a {event} hook is not {shape.noun}'
            yield hooks.report("value", "wrong_shape", (*below, field), reason, f"make it {shape.noun}", *conversion)
    condition = handler.get(schema.condition_key)
    if condition and isinstance(condition, str) and event in schema.events:
        yield from _check_condition(hooks, event, keys, condition)


def _has_field(schema: HookSchema, handler: dict[str, Any], field: str) -> bool:
    return field in handler if schema.allows_empty else bool(handler.get(field))


def _check_condition(hooks: _HookTable, event: str, keys: KeyPath, condition: str) -> Iterator[SettingsFault]:
    """Yield a fault if a handler's condition can never hold."""
    schema, key = hooks.schema, str(hooks.schema.condition_key)
    rule = _CONDITION.fullmatch(condition.strip())
    meant = find_respelling(rule[1], schema.tools) if rule else None
    repair: list[SetupEdit] = []
    if event not in schema.tool_events:
        reason, fix = f'"{key}" tests a tool call, so a {event} hook that has it never fires', f'remove "{key}"'
    elif not rule or _JOINED_RULES.search(condition):
        reason = f'"{key}" takes one permission rule, so a hook with {condition} never fires'
        fix = "write one rule, such as Bash(git *), and repeat the hook for each further rule"
    elif meant and meant != rule[1]:
        reason, fix = f'"{key}" never holds, since {schema.title} spells {rule[1]} as {meant}', f"write {meant}"
        repair.append(SetValue(hooks.path, (*keys, key), condition.replace(rule[1], meant, 1)))
    else:
        return
    yield build_fault("dead_matcher", hooks.path, (*keys, key), reason, fix, *repair, drops=keys)


def _check_matcher(hooks: _HookTable, event: str, keys: KeyPath, group: dict[str, Any]) -> Iterator[SettingsFault]:
    """Yield a fault if the matcher meets nothing with which the agent compares it."""
    schema, matcher, is_tool = hooks.schema, group["matcher"], event in hooks.schema.tool_events
    known = schema.tools if is_tool else schema.matcher_values.get(event)
    if not known or _can_match(schema, matcher, known, is_tool):
        return

    def report(reason: str, fix: str, *repair: SetupEdit, is_guess: bool = False) -> SettingsFault:
        drops = None if is_guess else keys
        return build_fault("dead_matcher", hooks.path, keys, reason, fix, *repair, drops=drops, is_guess=is_guess)

    rule, key = _PERMISSION_RULE.fullmatch(matcher), (*keys, "matcher")
    names = [name.strip() for name in re.split(r"[|,]", matcher)] if _PLAIN_NAMES.fullmatch(matcher) else []
    meant = [find_respelling(name, known) or schema.foreign_tools.get(name) for name in names]
    if is_tool and rule and rule[1] in known:
        reason = f"the matcher is compared with the tool's name alone, so {matcher} never fires"
        yield report(reason, *_mend_permission_rule(hooks, keys, group, rule[1]))
    elif meant and all(meant):
        right = "|".join(dict.fromkeys(map(str, meant)))
        reason = f"the matcher {matcher} never fires, since {schema.title} spells it {right}"
        yield report(reason, f"set the matcher to {right}", SetValue(hooks.path, key, right))
    elif is_tool and names and all(_is_server_prefix(schema, name) for name in names):
        right = "|".join(f"{name}__.*" for name in names)
        reason = f"the matcher {matcher} names a server and none of its tools, so it never fires"
        yield report(reason, f"set the matcher to {right}", SetValue(hooks.path, key, right))
    elif not is_tool:
        reason = f"the matcher of {event} is compared with {', '.join(known)}, so {matcher} never fires"
        yield report(reason, "use one of those, or remove the matcher")
    elif not _is_valid_pattern(schema, matcher):
        yield report(f"the matcher {matcher} is not a valid pattern", "write the tool's name, or a regular expression")
    elif not names and re.search(r"""\w[ ="']|\\?\.\w+\$?$""", matcher) and not _has_alternatives(matcher):
        reason = f"the matcher is compared with the tool's name alone, so {matcher} never fires"
        yield report(reason, "write the tool's name, and test the rest in the hook's script")
    else:
        reason = f"the matcher {matcher} meets no tool of {schema.title} that heeded knows"
        yield report(reason, "compare it with the tool's name", is_guess=True)


def _has_alternatives(matcher: str) -> bool:
    return "|" in re.sub(r"\([^()]*\)", "", matcher)


def _is_server_prefix(schema: HookSchema, name: str) -> bool:
    return name.startswith("mcp__") and schema.is_server_tool(f"{name}__tool")


def _mend_permission_rule(hooks: _HookTable, keys: KeyPath, group: dict[str, Any], tool: str) -> tuple[Any, ...]:
    """Return the fix, and its edits, for a permission rule that stands in a matcher."""
    condition, handlers = hooks.schema.condition_key, group.get("hooks")
    if not condition or not isinstance(handlers, list) or "|" in group["matcher"]:
        return (f"set the matcher to {tool}, and test the rest in the hook's script",)
    edits = [SetValue(hooks.path, (*keys, "hooks", rank, condition), group["matcher"]) for rank in range(len(handlers))]
    fix = f'set the matcher to {tool}, and put {group["matcher"]} in the hook\'s "{condition}"'
    return fix, SetValue(hooks.path, (*keys, "matcher"), tool), *edits


def _is_valid_pattern(schema: HookSchema, matcher: str) -> bool:
    if not schema.allows_inline_flags and re.match(r"\(\?[a-z]+\)", matcher):
        return False
    try:
        # Python lacks some of JavaScript's syntax, so only the faults that both languages have count.
        re.compile(re.sub(r"\(\?<(?=\w)", "(?P<", re.sub(r"\\.|\[[^\]]*\]", "x", matcher)))
    except (re.error, RecursionError, OverflowError):
        return False
    return True


def _can_match(schema: HookSchema, matcher: str, known: Collection[str], is_tool: bool) -> bool:
    """Return whether a matcher can meet a known name. Where that cannot be told cheaply, it can."""
    names = schema.split_names(matcher)
    if names is not None:
        return any(name in known or (is_tool and schema.is_server_tool(name)) for name in names)
    if not _is_valid_pattern(schema, matcher):
        return False
    could_be_slow = len(matcher) > _MAX_PATTERN_CHARS or len(re.findall(r"[*+{]", matcher)) > _MAX_REPEATS
    if could_be_slow or re.search(r"\)[*+{]", matcher) or (is_tool and schema.is_server_tool(matcher)):
        return True
    try:
        pattern = re.compile(matcher)
    except re.error:
        return True
    return any(map(pattern.fullmatch if schema.anchored else pattern.search, known))
