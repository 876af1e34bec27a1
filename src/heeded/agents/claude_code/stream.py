"""The output of `claude -p --output-format stream-json`: a transcript's messages, without prompts or catalogs."""

from contextlib import closing

from msgspec import Struct
from msgspec.json import Decoder

from heeded.agents.claude_code.actor import Actor
from heeded.agents.claude_code.rows import Message, Row, TokenUsage
from heeded.agents.jsonl import Count, decode, first_records, read_rows, seconds, text_of
from heeded.agents.listings import server_name
from heeded.agents.readers import FileReader
from heeded.agents.reading import Reading
from heeded.evidence.events import Compaction, ServerFailure, Usage
from heeded.evidence.vocabulary import MAIN


class _ModelUsage(Struct, rename="camel"):
    input_tokens: Count = 0
    cache_read_input_tokens: Count = 0
    cache_creation_input_tokens: Count = 0
    output_tokens: Count = 0


class _Server(Struct):
    name: str = ""
    status: str = ""


class _Ending(Struct):
    non_execution_kind: str | None = None
    call_ended: str | None = None


class _Line(Struct):
    type: str = ""
    subtype: str | None = None
    uuid: str | None = None
    session_id: str | None = None
    timestamp: str | None = None
    written_at: str | None = None
    message: Message | str | None = None
    agent_id: str | None = None
    parent_tool_use_id: str | None = None
    is_api_error_message: bool | None = None
    tool_result_meta: list[_Ending] = []
    cwd: str | None = None
    claude_code_version: str | None = None
    mcp_servers: list[_Server] = []
    task_id: str | None = None
    tool_use_id: str | None = None
    is_backgrounded: bool | None = None
    status: str | None = None
    is_error: bool | None = None
    terminal_reason: str | None = None
    result: str | None = None
    usage: TokenUsage | None = None
    model_usage_since_last_result: dict[str, _ModelUsage] | None = None


_LINE = Decoder(_Line)
_READ_TYPES = frozenset(("assistant", "result", "system", "user"))
_IGNORED_TYPES = ("auth_status", "rate_limit_event", "stream_event", "tool_progress", "tool_use_summary")
_FROM_THE_AGENT = ("Base directory for this skill: ", "[Request interrupted by user")


def read(path: str, reading: Reading) -> None:
    with closing(_Stream(reading)) as stream:
        read_rows(path, reading, _LINE, stream.line, _READ_TYPES)


def recognises(path: str, head: bytes) -> bool:
    for record in first_records(head):
        if record.get("type") == "system" and record.get("subtype") == "init" and "session_id" in record:
            # Other agents copy this format, and name their own version in it.
            return "claude_code_version" in record or not any(key.endswith("_version") for key in record)
    return False


def quote(record: bytes) -> str:
    given = decode(_LINE, record)
    content = given.message.content if isinstance(given.message, Message) else given.result
    return "\n".join(text_of(block.text) for block in content) if isinstance(content, list) else content or ""


class _Stream:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._actors: dict[tuple[str, str], Actor] = {}
        self._tasks: dict[str | None, str] = {}
        self._in_background: set[str | None] = set()
        self._notified = False

    def line(self, line: int, given: _Line) -> None:
        if given.type not in _READ_TYPES:
            if given.type not in _IGNORED_TYPES:
                self._reading.unknown(given.type)
            return
        if not given.session_id:
            raise ValueError("a line without a session")
        parent = given.parent_tool_use_id
        actor = self._actor(given.session_id, given.agent_id or self._tasks.get(parent) or parent or MAIN)
        actor.last_timestamp = given.timestamp or given.written_at or actor.last_timestamp
        time = seconds(given.timestamp or given.written_at)
        actor.track.started = actor.track.started or time
        if given.type == "system":
            self._system(line, time, given, actor)
        elif given.type == "result":
            _result(line, time, given, actor)
        elif isinstance(given.message, Message):
            if not actor.turns.count:
                actor.turns.begin(line, time, given.uuid or f"{given.session_id}:{line}")
            self._notified = self._notified and actor.track.actor != MAIN
            _message(line, given, given.message, actor)

    def close(self) -> None:
        for actor in self._actors.values():
            actor.close()

    def _actor(self, session: str, name: str) -> Actor:
        if (session, name) not in self._actors:
            actor = self._actors[session, name] = Actor(self._reading.track(session, name), self._reading)
            actor.track.project = actor.cwd = None if name == MAIN else self._actor(session, MAIN).track.project
        return self._actors[session, name]

    def _system(self, line: int, time: float | None, given: _Line, actor: Actor) -> None:
        track = actor.track
        if given.subtype == "init":
            track.project, track.agent_version = track.project or given.cwd, given.claude_code_version
            actor.cwd = given.cwd
            # The end of a background task wakes the model within the same turn.
            if not self._notified:
                actor.turns.begin(line, time, given.uuid or f"{track.session}:{line}")
                failed = (server.name for server in given.mcp_servers if server.status in ("failed", "needs-auth"))
                track.events.extend(ServerFailure(line, time, server_name(name)) for name in failed)
        elif given.subtype == "compact_boundary":
            track.events.append(Compaction(line, time))
        elif given.subtype == "task_started" and given.task_id:
            if given.tool_use_id:
                self._tasks[given.tool_use_id] = given.task_id
            if given.is_backgrounded:
                self._in_background.add(given.task_id)
        elif given.subtype == "task_notification":
            self._notified = self._notified or given.task_id in self._in_background
            worker = self._actors.get((track.session, given.task_id or "?"))
            if worker and given.status == "completed" and worker.turns.ending == "open":
                worker.turns.state(line, time, "completed")


def _message(line: int, given: _Line, message: Message, actor: Actor) -> None:
    actor.track.has_messages = True
    row = Row(uuid=given.uuid, timestamp=given.timestamp, cwd=actor.cwd, is_meta=True)
    if given.type == "assistant":
        # Its count of output is the one from before the reply began.
        message.usage, row.is_api_error_message = None, given.is_api_error_message
        actor.assistant(line, row, message)
    elif isinstance(message.content, list) and any(
        block.type == "tool_result" or text_of(block.text).startswith(_FROM_THE_AGENT) for block in message.content
    ):
        for ending in given.tool_result_meta[:1]:
            row.tool_denial_kind, row.tool_call_ended = ending.non_execution_kind, ending.call_ended
        commands = [actor.tools.command_of(block.tool_use_id) for block in message.content if not block.is_error]
        actor.user(line, row, message)
        if actor.track.actor == MAIN:
            for command in filter(None, commands):
                actor.cwd = _folder_after(command, actor.cwd, actor.track.project)


def _folder_after(command: str, cwd: str | None, project: str | None) -> str | None:
    """The main shell stays where a command left it, unless that is outside the project."""
    if "cd" not in command or not project:
        return cwd
    from heeded.shell.uses import folder_after

    moved = folder_after(command, cwd)
    return moved if moved and f"{moved}/".startswith(project.replace("\\", "/") + "/") else project


def _result(line: int, time: float | None, given: _Line, actor: Actor) -> None:
    """A failed turn still has the subtype `success`."""
    reason = given.terminal_reason or ""
    if reason.startswith("aborted"):
        actor.turns.state(line, time, "interrupted")
    elif reason == "api_error" or (not reason and given.is_error and given.subtype == "success"):
        actor.turns.state(line, time, "provider_error")
    elif not given.is_error and actor.turns.ending == "open":
        actor.turns.state(line, time, "completed")
    by_model: dict[str, _ModelUsage | TokenUsage] = {"": given.usage} if given.usage else {}
    if given.model_usage_since_last_result is not None:
        by_model = dict(given.model_usage_since_last_result)
    for model, used in by_model.items():
        counts = used.input_tokens, used.cache_read_input_tokens, used.cache_creation_input_tokens, used.output_tokens
        if any(counts):
            fresh, cached, written, output = (each or 0 for each in counts)
            key = f"{given.uuid or (given.session_id, line)}:{model}"
            actor.track.events.append(Usage(line, time, key, fresh, cached, written, output, model or None))


READER = FileReader(read=read, recognises=recognises, quote=quote)
