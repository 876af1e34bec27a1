"""Read Codex's hook payloads, and install heeded's hook.

The payloads give a command's output but not its exit code, and show a typed skill only as text in the prompt.

The hook goes in `hooks.json`. Codex silently skips it unless `config.toml` trusts the hook's digest, under a key made
of the hook's file and position.
"""

import json
import re
import tomllib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from heeded.agents.codex import get_config_folder
from heeded.agents.codex.blocking import parse_hook_call
from heeded.agents.codex.hook_rules import compute_trust_hash, to_snake_case
from heeded.agents.environment import UserEnvironment
from heeded.agents.formats import split_mcp_tool
from heeded.agents.hook_setup import (
    ENFORCING_TIMEOUT,
    HookInstallSpec,
    HookInstallStatus,
    JsonHookHandler,
    JsonHookInstaller,
    SettingsDocument,
    build_unusable_file_error,
    read_document,
)
from heeded.agents.jsonl import decode, extract_text
from heeded.agents.readers import HookPayload, HookReader
from heeded.agents.reading import (
    RequestedWork,
    SourceReading,
    begin_turn,
    find_call_progress,
    record_call_result,
    record_call_start,
)
from heeded.agents.settings_files import as_dict, get_nested
from heeded.model.calls import Result
from heeded.model.events import (
    Activation,
    ActorEvents,
    ContextCompaction,
    FeedProgress,
    McpCall,
    Prompt,
    SkillMention,
    TurnEnd,
)
from heeded.model.vocabulary import ENFORCING_HOOK_SCRIPT, MAIN_ACTOR, OWN_HOOK_SCRIPT
from heeded.util.bounded_reads import check_toml_key_depth
from heeded.util.digests import hash_text
from heeded.util.text import detect_newline


class _CodexHookInput(Struct):
    session_id: str
    hook_event_name: str = ""
    cwd: str | None = None
    agent_id: str | None = None
    turn_id: str | None = None
    prompt: str | None = None
    tool_name: str = ""
    tool_input: Any = None
    tool_use_id: str | None = None
    tool_response: Any = None


_HOOK_DECODER = Decoder(_CodexHookInput)
_MENTION = re.compile(r"(?<![\w$])\$(?:[\w-]{1,64}:)?(\w[\w-]{0,63})")
_OPENING_NAME = re.compile(r"\s*\$((?:[a-z][a-z0-9-]{0,63}:)?[a-z][a-z0-9-]{1,63})(?:\s+(?![\s=])|\s*\Z)")
_MAX_MENTIONS = 50


def read_payload(payload: HookPayload, reading: SourceReading) -> ActorEvents | None:
    hook = decode(_HOOK_DECODER, payload.body)
    event, line, time = hook.hook_event_name or payload.event or "", payload.line, payload.time
    if not event:
        raise ValueError("a payload without an event")
    track = reading.track_at(time, hook.session_id, hook.agent_id or MAIN_ACTOR)
    if hook.agent_id:
        reading.add_alias(hook.agent_id, hook.session_id, hook.agent_id)
    if not hook.tool_name:  # A tool's `cwd` is that of its command.
        track.project = track.project or hook.cwd
    if event == "SessionStart":
        track.events.append(FeedProgress(line, time, "session"))
    elif event in ("UserPromptSubmit", "SubagentStart"):
        turns = 0 if hook.turn_id else sum(isinstance(each, Prompt) for each in track.events)
        begin_turn(track, line, time, hook.turn_id or hash_text(f"{track.session}:{track.actor}:{turns}"))
        track.events.extend(_find_typed_skills(line, time, hook.prompt or ""))
    elif event in ("PreToolUse", "PostToolUse"):
        _read_tool_event(payload, hook, track, reading, ended=event == "PostToolUse")
    elif event in ("Stop", "SubagentStop", "Interrupt"):
        track.events.append(TurnEnd(line, time, "interrupted" if event == "Interrupt" else "completed"))
        if event != "Interrupt":
            _fail_unanswered_mcp_calls(track)
    elif event == "PostCompact":
        track.events.append(ContextCompaction(line, time))
    return track


def _fail_unanswered_mcp_calls(track: ActorEvents) -> None:
    """Mark the turn's MCP calls that have no result as failed.

    Codex fires no hook after an MCP call that fails or is refused, and a turn that has ended has waited for all its
    calls.
    """
    for event in reversed(track.events):
        if isinstance(event, Prompt):
            return
        if isinstance(event, McpCall) and event.end_line is None:
            event.status = "failed"


def _find_typed_skills(line: int, time: float | None, prompt: str) -> Iterator[Activation | SkillMention]:
    """Yield an activation for a `$name` that starts the prompt, and a mention for each later one, which is just as
    often a variable.
    """
    opening = _OPENING_NAME.match(prompt)
    if opening:
        yield Activation(line, time, opening[1], "user", "unfinished", certain=False)
    names = dict.fromkeys(_MENTION.findall(prompt, opening.end() if opening else 0))
    yield from (SkillMention(line, time, hash_text(name)) for name in list(names)[:_MAX_MENTIONS])


def _read_tool_event(
    payload: HookPayload, hook: _CodexHookInput, track: ActorEvents, reading: SourceReading, *, ended: bool
) -> None:
    track.has_messages = True
    call = hook.tool_use_id or hash_text(repr((hook.turn_id, hook.tool_name, hook.tool_input)))
    start = find_call_progress(track, call) if ended else None
    if start is None:
        start = FeedProgress(payload.line, payload.time, "call", call)
        track.events.append(start)
    if not ended:
        for work in _parse_work(start, hook):
            record_call_start(reading, track, work)
    elif start.kind != "result":
        answer = hook.tool_response
        failed = isinstance(answer, dict) and answer.get("isError")
        result = Result("failed" if failed else "ok", payload.line, None, partial(extract_text, answer), recorded=False)
        for work in _parse_work(start, hook):
            record_call_result(reading, track, work, result)
        track.events.append(FeedProgress(payload.line, payload.time, "result", call))


def _parse_work(start: FeedProgress, hook: _CodexHookInput) -> list[RequestedWork]:
    line, time, call = start.line, start.time, start.key
    if hook.tool_name.startswith("mcp__"):
        return [McpCall(line, time, *split_mcp_tool(hook.tool_name), "unfinished", call)]
    return [*parse_hook_call(line, time, call, hook.cwd, hook.tool_name, hook.tool_input)]


READER = HookReader(
    read=read_payload,
    events=(
        "SessionStart",
        "UserPromptSubmit",
        "PreToolUse",
        "PostToolUse",
        "SubagentStart",
        "SubagentStop",
        "PostCompact",
        "Interrupt",
        "Stop",
    ),
)


_TRUST_TABLE = re.compile(
    r"""(?:(?<=\n)\r?\n)?^\[hooks\.state\.(?P<key>"(?:[^"\\\n]|\\.)*"|'[^'\n]*')\][ \t]*\r?\n"""
    r"(?:[ \t]*(?:trusted_hash|enabled)[ \t]*=.*\n?)*",
    re.M,
)


class _CodexHookInstaller:
    """Edits `hooks.json`, and keeps the trust entries in `config.toml` in step with it."""

    def __init__(self, script: str, timeout: int) -> None:
        self._script = script
        self._json = JsonHookInstaller(home=get_config_folder, file="hooks.json", fields={"timeout": timeout})

    def get_agent_folder(self, environment: UserEnvironment) -> Path:
        return get_config_folder(environment)

    def list_files(self, environment: UserEnvironment) -> list[Path]:
        # The keys must spell the folder as Codex does: it follows links only in CODEX_HOME.
        folder = get_config_folder(environment)
        folder = folder.resolve() if environment.variables.get("CODEX_HOME") else folder
        return [folder / "hooks.json", folder / "config.toml"]

    def add_hook(self, documents: list[SettingsDocument], hook: HookInstallSpec) -> list[SettingsDocument]:
        (hooks,) = self._json.add_hook(documents[:1], hook)
        trust = {
            _build_trust_key(hooks, handler): compute_trust_hash(handler.event, handler.value)
            for handler in self._list_own_handlers(hooks)
        }
        text = _move_trust_tables(documents[1], dict.fromkeys(trust)) or ""
        newline = detect_newline(text)
        text += newline if text and not text.endswith("\n") else ""
        for key, trusted_hash in trust.items():
            gap = newline if text else ""
            text += f'{gap}[hooks.state.{_quote_toml_key(key)}]{newline}trusted_hash = "{trusted_hash}"{newline}'
        return [hooks, _verify_edit(documents[1], text)]

    def remove_hook(self, documents: list[SettingsDocument], hook: HookInstallSpec) -> list[SettingsDocument]:
        before, config = documents
        (after,) = self._json.remove_hook([before], hook)
        own = self._list_own_handlers(before)
        digests = [compute_trust_hash(event, self._json.build_handler(hook, event)) for event in hook.events]
        digests += [compute_trust_hash(handler.event, handler.value) for handler in own]
        states = _read_trust_states(config)
        moves: dict[str, str | None] = {key: None for key in states if states[key].get("trusted_hash") in digests}
        moves |= {_build_trust_key(before, handler): None for handler in own}
        # The user's hooks after heeded's move up. Trust is keyed by position, so it must move with them.
        others = (handler for handler in self._json.iter_handlers(before) if not handler.runs(self._script))
        for old, new in zip(others, self._json.iter_handlers(after), strict=True):
            if old.place != new.place:
                moves.setdefault(_build_trust_key(after, new), None)
                moves.setdefault(_build_trust_key(before, old), _build_trust_key(after, new))
        return [after, _verify_edit(config, _move_trust_tables(config, moves))]

    def get_install_state(self, documents: list[SettingsDocument], hook: HookInstallSpec) -> HookInstallStatus:
        hooks, config = documents
        condition = self._json.get_install_state([hooks], hook)
        if condition != "installed":
            return condition
        states = _read_trust_states(config)
        is_trusted = all(
            states.get(_build_trust_key(hooks, handler), {}).get("trusted_hash")
            == compute_trust_hash(handler.event, handler.value)
            for handler in self._list_own_handlers(hooks)
        )
        return "installed" if is_trusted else "untrusted"

    def find_disabling_setting(self, environment: UserEnvironment) -> str | None:
        hooks, config = map(read_document, self.list_files(environment))
        if get_nested(_parse_config(config), "features", "hooks") is False:
            return f"hooks = false under [features] in {config.path}"
        states = _read_trust_states(config)
        if any(
            states.get(_build_trust_key(hooks, handler), {}).get("enabled") is False
            for handler in self._list_own_handlers(hooks)
        ):
            return f"enabled = false under [hooks.state] in {config.path}"
        return None

    def _list_own_handlers(self, hooks: SettingsDocument) -> list[JsonHookHandler]:
        return [handler for handler in self._json.iter_handlers(hooks) if handler.runs(self._script)]


def _build_trust_key(hooks: SettingsDocument, handler: JsonHookHandler) -> str:
    return ":".join(map(str, (hooks.path, to_snake_case(handler.event), *handler.place)))


def _quote_toml_key(key: str) -> str:
    return json.dumps(key, ensure_ascii=False)


def _move_trust_tables(config: SettingsDocument, moves: dict[str, str | None]) -> str | None:
    """Return the text with each trust table in `moves` given its new key, or deleted if that is None.

    Comments around a table are preserved.
    """

    def move_table(table: re.Match[str]) -> str:
        key = tomllib.loads(f"key = {table['key']}")["key"]
        if key not in moves:
            return table[0]
        return table[0].replace(table["key"], _quote_toml_key(new), 1) if (new := moves[key]) else ""

    _parse_config(config)
    return config.text and _TRUST_TABLE.sub(move_table, config.text)


def _verify_edit(config: SettingsDocument, text: str | None) -> SettingsDocument:
    """Return the edited file, after checking that it parses and that every other setting is unchanged."""

    def others(settings: dict[str, Any]) -> dict[str, Any]:
        return settings | {"hooks": as_dict(settings.get("hooks")) | {"state": None}}

    try:
        if others(_load_toml(text)) == others(_parse_config(config)):
            return SettingsDocument(config.path, text)
    except tomllib.TOMLDecodeError:
        pass
    raise build_unusable_file_error(
        config.path, 'heeded can edit the trust of hooks only as tables, such as [hooks.state."KEY"]'
    )


def _load_toml(text: str | None) -> dict[str, Any]:
    return tomllib.loads(check_toml_key_depth((text or "").removeprefix("\ufeff")))


def _parse_config(config: SettingsDocument) -> dict[str, Any]:
    try:
        return _load_toml(config.text)
    except (ValueError, RecursionError) as error:
        raise build_unusable_file_error(config.path, f"it is not valid TOML ({error})") from error


def _read_trust_states(config: SettingsDocument) -> dict[str, dict[str, Any]]:
    states = as_dict(get_nested(_parse_config(config), "hooks", "state"))
    return {key: as_dict(state) for key, state in states.items()}


# Codex cuts longer timeouts of some events to 3 seconds, which would change their digests.
SETUP = _CodexHookInstaller(OWN_HOOK_SCRIPT, 3)
ENFORCING_SETUP = _CodexHookInstaller(ENFORCING_HOOK_SCRIPT, ENFORCING_TIMEOUT)
