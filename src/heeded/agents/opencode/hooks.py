"""Install heeded's OpenCode plugin, and read the callbacks that it passes on as `{hook, input, output}`.

OpenCode does not run commands as hooks, so `plugin.js` takes the place of heeded's hook.
"""

import json
import re
from collections.abc import Callable
from html import unescape
from importlib.resources import files
from pathlib import Path

from msgspec import Raw, Struct
from msgspec.json import Decoder

from heeded.agents.environment import UserEnvironment
from heeded.agents.formats import Described, catalog_of
from heeded.agents.hook_setup import ENFORCING_TIMEOUT, HookInstallSpec, HookInstallStatus, SettingsDocument
from heeded.agents.jsonl import NULL, decode, extract_text, seconds
from heeded.agents.opencode import get_config_folder
from heeded.agents.opencode.parsing import (
    OpenCodeMessage,
    OpenCodePart,
    OpenCodeTimes,
    record_tool_call,
    record_typed_skill,
)
from heeded.agents.readers import HookPayload, HookReader
from heeded.agents.reading import (
    SourceReading,
    find_call_events,
    iter_current_turn,
    replace_unfinished_events,
    set_turn_ending,
)
from heeded.model.events import ActorEvents, ContextCompaction, ListingOffer, Prompt, Usage
from heeded.shell.paths import resolve_path
from heeded.util.errors import HeededError


class _OpenCodeEventProperties(Struct):
    sessionID: str = ""
    info: Raw = NULL
    part: Raw = NULL


class _OpenCodePluginEvent(Struct):
    type: str
    properties: Raw = NULL


class _OpenCodeCallbackInput(Struct):
    sessionID: str = ""
    event: _OpenCodePluginEvent | None = None


class _OpenCodeCallback(Struct):
    hook: str
    input: _OpenCodeCallbackInput
    output: Raw = NULL


class _OpenCodeCallbackOutput(Struct):
    message: OpenCodeMessage | None = None
    parts: list[OpenCodePart] = []
    system: list[str] = []


class _OpenCodeSessionInfo(Struct):
    id: str
    parentID: str | None = None
    directory: str | None = None
    version: str | None = None
    time: OpenCodeTimes | None = None


_CALLBACK, _OUTPUT, _PROPERTIES = (
    Decoder(_OpenCodeCallback),
    Decoder(_OpenCodeCallbackOutput),
    Decoder(_OpenCodeEventProperties),
)
_SESSION, _MESSAGE, _PART = Decoder(_OpenCodeSessionInfo), Decoder(OpenCodeMessage), Decoder(OpenCodePart)
_SYSTEM_PROMPT_HOOK = "experimental.chat.system.transform"
_SKILL = re.compile(
    r"<skill>\s*<name>([^<]*)</name>\s*<description>(.{0,20000}?)</description>\s*(?:<location>([^<]*)</location>\s*)?"
    r"</skill>",
    re.DOTALL,
)


def read_payload(payload: HookPayload, reading: SourceReading) -> ActorEvents | None:
    callback = decode(_CALLBACK, payload.body)
    event = callback.input.event
    if event:
        handler = _HANDLERS.get(event.type)
        return handler(payload, reading, decode(_PROPERTIES, event.properties)) if handler else None
    if callback.hook not in ("chat.message", _SYSTEM_PROMPT_HOOK) or not callback.input.sessionID:
        return None
    output, track = decode(_OUTPUT, callback.output), _open_track(reading, callback.input.sessionID)
    if output.message:
        _read_prompt(payload, track, output.message, output.parts)
    else:
        _read_skill_catalog(payload, reading, track, "\n".join(output.system))
    return track


def _open_track(reading: SourceReading, session: str, time: float | None = None) -> ActorEvents:
    track = reading.get_track(session)
    # Until its creation is seen, the session may be older than the plugin.
    track.continued = track.continued or track.started is None
    track.ended = max(track.ended or 0, time or 0) or None
    return track


def _is_copied(track: ActorEvents, time: float | None) -> bool:
    """Return whether a message was copied by a fork, and mark the actor as continued if so.

    A fork announces the messages that it copies, with their original times from before it started.
    """
    copied = bool(time and track.started and time < track.started)
    track.continued = track.continued or copied
    return copied


def _read_prompt(payload: HookPayload, track: ActorEvents, message: OpenCodeMessage, parts: list[OpenCodePart]) -> None:
    time = (seconds(message.time.created) if message.time else None) or payload.time
    known = any(isinstance(event, Prompt) and event.key == message.id for event in track.events)
    if not known and (not parts or any(part.is_from_user for part in parts)):
        track.has_messages, track.started = True, track.started or time
        track.events.append(Prompt(payload.line, time, message.id))
        for part in parts:
            if part.is_from_user:
                record_typed_skill(track, payload.line, time, extract_text(part.text))


def _read_skill_catalog(payload: HookPayload, reading: SourceReading, track: ActorEvents, system: str) -> None:
    """Record the skill catalog in a system prompt if it has changed.

    Requests for a title or a summary have no catalog.
    """
    _, listed, listing = system.rpartition("<available_skills>")
    catalog = catalog_of("skill", map(_parse_catalog_item, _SKILL.finditer(listing if listed else "")))
    latest = next((event.digest for event in reversed(track.events) if isinstance(event, ListingOffer)), None)
    if listed and catalog.digest != latest:
        reading.offer(track, payload.line, payload.time, catalog, replaces=True)


def _parse_catalog_item(skill: re.Match[str]) -> Described:
    folder = resolve_path(unescape(skill[3] or ""), None, None).rpartition("/")[0]
    return Described(skill[1], skill[2], len(skill[0]), folder or None)


def _read_session_update(
    payload: HookPayload, reading: SourceReading, properties: _OpenCodeEventProperties
) -> ActorEvents:
    info = decode(_SESSION, properties.info)
    track = _open_track(reading, info.id)
    track.project, track.agent_version = info.directory, info.version
    track.started = (seconds(info.time.created) if info.time else None) or track.started
    if info.parentID:
        reading.add_alias(info.id, info.parentID, info.id)
    return track


def _read_session_creation(
    payload: HookPayload, reading: SourceReading, properties: _OpenCodeEventProperties
) -> ActorEvents:
    track = _read_session_update(payload, reading, properties)
    track.continued = False
    return track


def _read_message_update(
    payload: HookPayload, reading: SourceReading, properties: _OpenCodeEventProperties
) -> ActorEvents | None:
    message = decode(_MESSAGE, properties.info)
    times = message.time or OpenCodeTimes()
    ended = seconds(times.completed)
    track = _open_track(reading, message.sessionID or properties.sessionID, ended)
    if message.role != "assistant" or _is_copied(track, seconds(times.created)):
        return None
    track.has_messages, track.project = True, track.project or (message.path.cwd if message.path else None)
    if ended or message.error:
        if message.tokens and not any(isinstance(e, Usage) and e.key == message.id for e in iter_current_turn(track)):
            track.events += message.tokens.build_usage_events(payload.line, ended, message.id, message.modelID)
        if message.summary is not True:
            set_turn_ending(track, payload.line, ended or payload.time, message.ending)
    return track


def _read_part_update(
    payload: HookPayload, reading: SourceReading, properties: _OpenCodeEventProperties
) -> ActorEvents | None:
    part = decode(_PART, properties.part)
    # Pruning announces old calls again.
    if not (part.type == "tool" and (state := part.state) and state.time) or state.time.compacted:
        return None
    time = seconds(state.time.start)
    track = _open_track(reading, part.sessionID or properties.sessionID, time)
    settled = (event for event in find_call_events(track, part.callID) if event.status != "unfinished")
    if _is_copied(track, time) or any((event.time or 0) >= (time or 0) for event in settled):
        return None
    track.has_messages = True
    with replace_unfinished_events(track, part.callID):
        record_tool_call(reading, track, payload.line, time, part.callID, part.tool, state)
    set_turn_ending(track, payload.line, time, "open", tool_calls=int(state.status in ("completed", "error")))
    return track


def _read_compaction(payload: HookPayload, reading: SourceReading, properties: _OpenCodeEventProperties) -> ActorEvents:
    track = _open_track(reading, properties.sessionID)
    track.events.append(ContextCompaction(payload.line, payload.time))
    return track


_HANDLERS = {
    "session.created": _read_session_creation,
    "session.updated": _read_session_update,
    "session.compacted": _read_compaction,
    "message.updated": _read_message_update,
    "message.part.updated": _read_part_update,
}

READER = HookReader(read=read_payload, events=("chat.message", _SYSTEM_PROMPT_HOOK, *_HANDLERS))


_MARK = "// Written by `heeded hooks install`."
_ENFORCING_MARK = "// Written by `heeded fix --enforce`."


class _OpenCodePluginInstaller:
    def __init__(self, name: str, mark: str, render: Callable[[HookInstallSpec], str]) -> None:
        self._name, self._mark, self._render = name, mark, render

    def get_agent_folder(self, environment: UserEnvironment) -> Path:
        return get_config_folder(environment)

    def list_files(self, environment: UserEnvironment) -> list[Path]:
        return [get_config_folder(environment) / "plugins" / self._name]

    def add_hook(self, documents: list[SettingsDocument], hook: HookInstallSpec) -> list[SettingsDocument]:
        path, text = documents[0]
        if text is not None:
            raise HeededError(f"heeded did not write {path}, and left it untouched. Rename it, then try again.")
        return [SettingsDocument(path, self._render(hook))]

    def remove_hook(self, documents: list[SettingsDocument], hook: HookInstallSpec) -> list[SettingsDocument]:
        return [SettingsDocument(path, None if self._mark in (text or "") else text) for path, text in documents]

    def get_install_state(self, documents: list[SettingsDocument], hook: HookInstallSpec) -> HookInstallStatus:
        text = documents[0].text or ""
        return "absent" if self._mark not in text else "installed" if text == self._render(hook) else "outdated"

    def find_disabling_setting(self, environment: UserEnvironment) -> str | None:
        is_pure = environment.variables.get("OPENCODE_PURE", "").lower() in ("1", "true")
        return "OPENCODE_PURE in the environment" if is_pure else None


def _render_plugin(hook: HookInstallSpec) -> str:
    settings = {"script": str(hook.script), "spool": str(hook.spool), "events": hook.events, **hook.limits}
    code = files(__package__).joinpath("plugin.js").read_text(encoding="utf-8")
    return f"{_MARK} Undo it with `heeded hooks remove`.\nconst settings = {json.dumps(settings, indent=2)}\n\n{code}"


def _render_enforcing_plugin(hook: HookInstallSpec) -> str:
    settings = {"command": hook.build_command(hook.events[0]), "timeout": ENFORCING_TIMEOUT * 1000}
    code = files(__package__).joinpath("enforce.js").read_text(encoding="utf-8")
    return f"{_ENFORCING_MARK}\nconst settings = {json.dumps(settings, indent=2)}\n\n{code}"


SETUP = _OpenCodePluginInstaller("heeded.js", _MARK, _render_plugin)
ENFORCING_SETUP = _OpenCodePluginInstaller("heeded-enforce.js", _ENFORCING_MARK, _render_enforcing_plugin)
