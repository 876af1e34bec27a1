"""The hooks that Codex accepts, and the digest under which it trusts each one."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from heeded.agents.hook_checks import HookSchema, check_hook_table
from heeded.agents.layout import DeliveryRuleInput, build_disabled_rule
from heeded.agents.settings_files import as_dict, as_list, get_nested
from heeded.agents.settings_review import SettingsFault, SettingsFormat, build_fault, find_respelling
from heeded.agents.value_shapes import COUNT, FLAG, TEXT, build_choice, check_shapes
from heeded.model.addon import DeliveryRule
from heeded.model.edits import KeyPath, MoveValue, RemoveValue, SetupEdit

_TOOL_EVENTS = ("PreToolUse", "PostToolUse", "PermissionRequest")
_CLOSING_EVENTS = ("SessionEnd", "Interrupt")
_EVENTS_WITHOUT_MATCHER = ("UserPromptSubmit", "Stop", "Interrupt", "PreModelRequest", "PostModelRequest")
_MATCHER_VALUES = {
    "SessionStart": ("startup", "resume", "clear", "compact", "fork"),
    "PreCompact": ("manual", "auto"),
    "PostCompact": ("manual", "auto"),
}
EVENTS = (*_TOOL_EVENTS, *_MATCHER_VALUES, "SessionEnd", "SubagentStart", "SubagentStop", *_EVENTS_WITHOUT_MATCHER)
_TOOLS = """
    Bash apply_patch Edit Write spawn_agent Agent update_plan view_image request_user_input request_permissions
    wait_agent send_message close_agent list_agents list_mcp_resources read_mcp_resource
"""
_SCHEMA = HookSchema(
    title="Codex",
    events=EVENTS,
    foreign_events={"BeforeTool": "PreToolUse", "AfterTool": "PostToolUse", "userPromptSubmitted": "UserPromptSubmit"},
    other_keys=("state", "managed_dir", "windows_managed_dir"),
    handlers={"command": ("command",), "mcp_tool": ("server",), "prompt": (), "agent": ()},
    tool_events=_TOOL_EVENTS,
    tools=_TOOLS.split(),
    foreign_tools=dict.fromkeys(("shell", "Shell", "exec_command", "local_shell", "run_shell_command"), "Bash"),
    is_server_tool=lambda name: "mcp" in name,
    matcher_values=_MATCHER_VALUES,
    split_names=lambda matcher: matcher.split("|") if re.fullmatch(r"[\w|]+", matcher, re.ASCII) else None,
    reach={"table": "file", "event": "file", "group": "file", "matcher": "file", "type": "file", "field": "file"},
)
_HANDLER_FIELDS = {
    **dict.fromkeys(("command", "commandWindows", "statusMessage", "server", "tool"), TEXT),
    **dict.fromkeys(("timeout", "additionalContextLimit"), COUNT),
    "async": FLAG,
    "onFailure": build_choice("continue", "block"),
}
_LOOK_AROUND = re.compile(r"(?<!\\)\(\?<?[=!]")
_IN_PLUGIN = re.compile(r".*/plugins/cache/(?P<market>[^/]+)/(?P<plugin>[^/]+)/[^/]+/(?P<file>.+)")
_REVIEW = "review it with /hooks in Codex"


def check_hooks(path: Path, table: Any, keys: KeyPath = ("hooks",)) -> Iterator[SettingsFault]:
    """Yield the faults of a table of events."""
    for fault in check_hook_table(_SCHEMA, path, table, keys):
        event = next(iter(fault.rule.keys[len(keys) :]), None)
        if fault.rule.code == "unknown_event":
            is_safe = can_accept({"Stop": table[event]})
            yield fault if is_safe else replace(fault, rule=replace(fault.rule, repair=()))
        elif event is None or event in EVENTS:  # Codex never looks below an unknown event.
            yield replace(fault, drops=fault.rule.keys) if _has_empty_command(table, fault, len(keys)) else fault
    for event in (event for event in as_dict(table) if event in EVENTS):
        for index, group in enumerate(as_list(table[event])):
            at, matcher = (*keys, event, index), get_nested(group, "matcher")
            if isinstance(matcher, str) and event not in _EVENTS_WITHOUT_MATCHER and _LOOK_AROUND.search(matcher):
                reason = f"Codex has no look-ahead or look-behind in patterns, and skips the matcher {matcher}"
                yield build_fault("dead_matcher", path, at, reason, "list the names that it should meet", drops=at)
            for rank, handler in enumerate(as_list(get_nested(group, "hooks"))):
                yield from _check_handler(path, (*at, "hooks", rank), event, as_dict(handler))


def can_accept(table: Any) -> bool:
    """Return whether these hooks can be moved to where Codex reads them, without its rejecting that whole file."""
    return all(fault.drops != () for fault in check_hooks(Path(), table))


def _has_empty_command(table: Any, fault: SettingsFault, depth: int) -> bool:
    """Return whether a fault is that of an empty command, for which Codex skips only that hook."""
    for key in fault.rule.keys[depth:]:
        table = table[key]
    return (get_nested(table, "type"), get_nested(table, "command")) == ("command", "")


def _check_handler(path: Path, keys: KeyPath, event: str, handler: dict[str, Any]) -> Iterator[SettingsFault]:
    kind = str(handler.get("type"))
    given = {key: value for key, value in handler.items() if value is not None or key == "async"}
    if kind in ("prompt", "agent"):
        reason = f"Codex skips hooks of the type {kind}"
        yield build_fault("wrong_shape", path, keys, reason, "make it a command hook", drops=keys)
    elif kind in ("command", "mcp_tool"):
        yield from check_shapes(path, keys, given, _HANDLER_FIELDS)
    if kind == "mcp_tool" and "tool" not in given:
        yield build_fault("wrong_shape", path, keys, f'a {event} hook has no "tool"', "give it a tool", drops=())


def check_hooks_file(path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
    for key in (key for key in values if key not in ("description", "hooks")):
        event = find_respelling(key, EVENTS)
        repair: list[SetupEdit] = []
        if event:
            reason, fix = f'{key} stands outside "hooks"', 'put the events in an object under "hooks"'
            repair += [MoveValue(path, (key,), path, ("hooks", event))] if can_accept({event: values[key]}) else []
        else:
            reason, fix = f'it has the unknown key "{key}"', 'keep only "description" and "hooks"'
            repair += [RemoveValue(path, (key,))] if key in ("version", "$schema") else []
        yield build_fault("wrong_shape", path, (key,), reason, fix, *repair, drops=())
    yield from check_hooks(path, values.get("hooks"))


HOOKS_FORMAT = SettingsFormat(title="Codex", allows_byte_order_mark=False, check=check_hooks_file)


def to_snake_case(event: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", event).lower()


def compute_trust_hash(event: str, handler: Mapping[str, Any], matcher: str | None = None) -> str:
    """Return the digest of a command hook. Codex takes it after it has filled in defaults and applied limits."""
    timeout = handler.get("timeout")
    seconds = max(timeout, 1) if isinstance(timeout, int) else 1 if event in _CLOSING_EVENTS else 600
    fields = {key: handler[key] for key in ("type", "command", "async", "statusMessage") if key in handler}
    fields["timeout"] = min(seconds, 3) if event in _CLOSING_EVENTS else seconds
    hook = {"async": False, **{key: value for key, value in fields.items() if value is not None}}
    identity = {"event_name": to_snake_case(event), "hooks": [hook]}
    if matcher is not None and event not in _EVENTS_WITHOUT_MATCHER:
        identity["matcher"] = matcher
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False, default=str)
    return f"sha256:{hashlib.sha256(text.encode(errors='replace')).hexdigest()}"


def check_hook_trust(hook: DeliveryRuleInput, states: Mapping[str, Any]) -> DeliveryRule | None:
    """Return a rule unless `states`, the user's [hooks.state], trusts the hook as it is now and leaves it on."""
    event = hook.event or ""
    place = [to_snake_case(event), *(str(key) for key in hook.keys[-3:] if isinstance(key, int))]
    keys = (":".join((file, *place)) for file in _list_trusted_names(hook))
    state = next((as_dict(states[key]) for key in keys if key in states), {})
    if state.get("enabled") is False:
        return build_disabled_rule("[hooks.state] in config.toml")
    if not state.get("trusted_hash"):
        return DeliveryRule("Codex silently skips a hook until it is trusted", _REVIEW, until_trusted=True)
    # How the rarer fields enter the digest is not known, so a hook that has one counts as unchanged.
    is_plain = hook.fields.keys().isdisjoint(("onFailure", "additionalContextLimit", "server"))
    digests = [compute_trust_hash(event, hook.fields, matcher) for matcher in {hook.matcher, hook.matcher or ""}]
    if not is_plain or state["trusted_hash"] in digests:
        return None
    reason = "Codex silently skips it, since it was changed or moved after it was trusted"
    return DeliveryRule(reason, _REVIEW, until_trusted=True)


def _list_trusted_names(hook: DeliveryRuleInput) -> list[str]:
    """List the names that a trust key may give the hook's file. A plugin's does not change with an update."""
    found = _IN_PLUGIN.fullmatch(hook.path.as_posix()) if hook.plugin else None
    if not found:
        return [str(hook.path), os.path.join(os.path.realpath(hook.path.parent), hook.path.name)]
    file = "plugin.json#hooks[0]" if hook.path.name == "plugin.json" else found["file"]
    return [f"{found['plugin']}@{found['market']}:{file}"]
