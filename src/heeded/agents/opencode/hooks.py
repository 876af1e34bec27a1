"""Reading what heeded's plugin passes on: each of OpenCode's callbacks, as `{hook, input, output}`."""

import re
from html import unescape

from msgspec import Raw, Struct
from msgspec.json import Decoder

from heeded.agents.current_turn import set_ending, superseding, this_turn, tries_of
from heeded.agents.jsonl import NULL, decode, seconds, text_of
from heeded.agents.listings import Described, catalog_of
from heeded.agents.opencode.rows import Message, Part, Times
from heeded.agents.opencode.tools import take_call, take_prompt
from heeded.agents.readers import HookReader, Payload
from heeded.agents.reading import Reading
from heeded.evidence.events import Compaction, Offer, Prompt, Track, Usage
from heeded.shell.paths import resolve


class _Properties(Struct):
    sessionID: str = ""
    info: Raw = NULL
    part: Raw = NULL


class _Event(Struct):
    type: str
    properties: Raw = NULL


class _Input(Struct):
    sessionID: str = ""
    event: _Event | None = None


class _Callback(Struct):
    hook: str
    input: _Input
    output: Raw = NULL


class _Output(Struct):
    message: Message | None = None
    parts: list[Part] = []
    system: list[str] = []


class _Session(Struct):
    id: str
    parentID: str | None = None
    directory: str | None = None
    version: str | None = None
    time: Times | None = None


_CALLBACK, _OUTPUT, _PROPERTIES = Decoder(_Callback), Decoder(_Output), Decoder(_Properties)
_SESSION, _MESSAGE, _PART = Decoder(_Session), Decoder(Message), Decoder(Part)
_SYSTEM = "experimental.chat.system.transform"
_SKILL = re.compile(
    r"<skill>\s*<name>([^<]*)</name>\s*<description>(.{0,20000}?)</description>\s*(?:<location>([^<]*)</location>\s*)?"
    r"</skill>",
    re.DOTALL,
)


def read(payload: Payload, reading: Reading) -> Track | None:
    callback = decode(_CALLBACK, payload.body)
    if event := callback.input.event:
        handler = _HANDLERS.get(event.type)
        return handler(payload, reading, decode(_PROPERTIES, event.properties)) if handler else None
    if callback.hook not in ("chat.message", _SYSTEM) or not callback.input.sessionID:
        return None
    output, track = decode(_OUTPUT, callback.output), _track(reading, callback.input.sessionID)
    if output.message:
        _prompt(payload, track, output.message, output.parts)
    else:
        _offer(payload, reading, track, "\n".join(output.system))
    return track


def _track(reading: Reading, session: str, time: float | None = None) -> Track:
    track = reading.track(session)
    # Until its creation is seen, the session may be older than the plugin.
    track.continued = track.continued or track.started is None
    track.ended = max(track.ended or 0, time or 0) or None
    return track


def _is_copied(track: Track, time: float | None) -> bool:
    """A fork announces the messages that it copies, with their times from before it began."""
    copied = bool(time and track.started and time < track.started)
    track.continued = track.continued or copied
    return copied


def _prompt(payload: Payload, track: Track, message: Message, parts: list[Part]) -> None:
    time = (seconds(message.time.created) if message.time else None) or payload.time
    known = any(isinstance(event, Prompt) and event.key == message.id for event in track.events)
    if not known and (not parts or any(part.is_request for part in parts)):
        track.has_messages, track.started = True, track.started or time
        track.events.append(Prompt(payload.line, time, message.id))
        for part in parts:
            if part.is_request:
                take_prompt(track, payload.line, time, text_of(part.text))


def _offer(payload: Payload, reading: Reading, track: Track, system: str) -> None:
    """Requests for a title or a summary hold no catalog."""
    _, listed, listing = system.rpartition("<available_skills>")
    catalog = catalog_of("skill", map(_described, _SKILL.finditer(listing if listed else "")))
    latest = next((event.digest for event in reversed(track.events) if isinstance(event, Offer)), None)
    if listed and catalog.digest != latest:
        reading.offer(track, payload.line, payload.time, catalog, replaces=True)


def _described(skill: re.Match[str]) -> Described:
    folder = resolve(unescape(skill[3] or ""), None, None).rpartition("/")[0]
    return Described(skill[1], skill[2], len(skill[0]), folder or None)


def _session(payload: Payload, reading: Reading, properties: _Properties) -> Track:
    info = decode(_SESSION, properties.info)
    track = _track(reading, info.id)
    track.project, track.agent_version = info.directory, info.version
    track.started = (seconds(info.time.created) if info.time else None) or track.started
    if info.parentID:
        reading.alias(info.id, info.parentID, info.id)
    return track


def _session_created(payload: Payload, reading: Reading, properties: _Properties) -> Track:
    track = _session(payload, reading, properties)
    track.continued = False
    return track


def _message(payload: Payload, reading: Reading, properties: _Properties) -> Track | None:
    message = decode(_MESSAGE, properties.info)
    times = message.time or Times()
    ended = seconds(times.completed)
    track = _track(reading, message.sessionID or properties.sessionID, ended)
    if message.role != "assistant" or _is_copied(track, seconds(times.created)):
        return None
    track.has_messages, track.project = True, track.project or (message.path.cwd if message.path else None)
    if ended or message.error:
        if message.tokens and not any(isinstance(e, Usage) and e.key == message.id for e in this_turn(track)):
            track.events += message.tokens.usage(payload.line, ended, message.id, message.modelID)
        if message.summary is not True:
            set_ending(track, payload.line, ended or payload.time, message.ending)
    return track


def _part(payload: Payload, reading: Reading, properties: _Properties) -> Track | None:
    part = decode(_PART, properties.part)
    # Pruning announces old calls again.
    if not (part.type == "tool" and (state := part.state) and state.time) or state.time.compacted:
        return None
    time = seconds(state.time.start)
    track = _track(reading, part.sessionID or properties.sessionID, time)
    settled = (event for event in tries_of(track, part.callID) if event.status != "unfinished")
    if _is_copied(track, time) or any((event.time or 0) >= (time or 0) for event in settled):
        return None
    track.has_messages = True
    with superseding(track, part.callID):
        take_call(reading, track, payload.line, time, part.callID, part.tool, state)
    set_ending(track, payload.line, time, "open", tool_calls=int(state.status in ("completed", "error")))
    return track


def _compacted(payload: Payload, reading: Reading, properties: _Properties) -> Track:
    track = _track(reading, properties.sessionID)
    track.events.append(Compaction(payload.line, payload.time))
    return track


_HANDLERS = {
    "session.created": _session_created,
    "session.updated": _session,
    "session.compacted": _compacted,
    "message.updated": _message,
    "message.part.updated": _part,
}

READER = HookReader(read=read, events=("chat.message", _SYSTEM, *_HANDLERS))
