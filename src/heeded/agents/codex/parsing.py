"""What Codex's readers share: the fields of a row of a rollout (its transcript), and the parsing of tool calls, which
are paired with their results. `Raw` fields are decoded only when needed.

A completed item is the best record of a call. Older rollouts have only calls and their outputs, so the result is parsed
from the text that Codex returned to the model. Commands are extracted from code-mode scripts for the case that the
rollout has no item for them.
"""

import json
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from msgspec import Raw, Struct, field
from msgspec.json import Decoder

from heeded.agents.formats import is_unanswered, list_patched_files, split_mcp_tool
from heeded.agents.jsonl import (
    BAD_RECORD_ERRORS,
    NULL,
    OBJECT_DECODER,
    BoundedCount,
    ExitCode,
    decode,
    extract_text,
    parse_json_object,
    stringify_json,
)
from heeded.agents.reading import SourceReading, apply_call_result
from heeded.model.calls import FileCall, Result, ShellCall
from heeded.model.events import ActorEvents, McpCall, SubagentCall
from heeded.model.vocabulary import AttemptStatus
from heeded.shell.paths import resolve_path
from heeded.util.text import split_names


class CodexTokenUsage(Struct, frozen=True, gc=False):
    input_tokens: BoundedCount = 0
    cached_input_tokens: BoundedCount = 0
    cache_write_input_tokens: BoundedCount = 0
    output_tokens: BoundedCount = 0


class CodexTokenInfo(Struct, gc=False):
    total_token_usage: CodexTokenUsage | None = None
    last_token_usage: CodexTokenUsage | None = None


class CodexContentLabels(Struct, gc=False):
    content_item_kinds: list[str] | None = None


class CodexItem(Struct, gc=False):
    """A completed piece of work. Older rollouts put the same fields directly in an event."""

    type: str = ""
    id: str | None = None
    call_id: str | None = None
    command: list[str] | str | None = None
    cwd: str | None = None
    status: Raw = NULL
    exit_code: ExitCode | None = None
    aggregated_output: Raw = NULL
    server: str | None = None
    tool: str | None = None
    invocation: Raw = NULL
    arguments: Raw = NULL
    result: Raw = NULL
    error: Raw = NULL
    changes: Raw = NULL
    event_id: str | None = None
    agent_thread_id: str | None = None
    new_thread_id: str | None = None


class CodexRowPayload(CodexItem, gc=False):
    """The payload of a row, with the fields of every row type together."""

    item: CodexItem | None = None
    turn_id: str | None = None
    model: str | None = None
    role: str | None = None
    phase: str | None = None
    content: Raw = NULL
    message: Raw = NULL
    last_agent_message: Raw = NULL
    labels: CodexContentLabels | None = field(default=None, name="internal_chat_message_metadata_passthrough")
    name: str | None = None
    namespace: str | None = None
    input: Raw = NULL
    action: Raw = NULL
    output: Raw = NULL
    tools: Raw = NULL
    info: CodexTokenInfo | None = None
    usage: CodexTokenUsage | None = None
    response_id: str | None = None
    # The remaining fields occur only in `session_meta`.
    session_id: str | int | None = None
    timestamp: str | None = None
    cli_version: str | None = None
    source: Raw = NULL
    forked_from_id: str | None = None
    parent_thread_id: str | None = None
    agent_role: str | None = None
    history_mode: str | None = None
    history_base: Raw = NULL
    subagent_history_start_ordinal: int | None = None


class CodexRow(Struct, gc=False):
    """One line of a rollout."""

    type: str = ""
    timestamp: str | float | None = None
    ordinal: int | None = None
    payload: CodexRowPayload | None = None


class CodexContentPart(Struct, gc=False):
    text: str = ""


class CodexToolArguments(Struct):
    cmd: str | None = None
    command: list[str] | str | None = None
    workdir: str | None = None
    shell: str | None = None
    session_id: Any = None
    input: str | None = None
    path: str | None = None
    file_path: str | None = None
    agent_type: str | None = None


IGNORED_TYPES = split_names("inter_agent_communication_metadata world_state")
KNOWN_TYPES = IGNORED_TYPES | split_names(
    "compacted event_msg response_item session_meta token_usage_record turn_context"
)
IGNORED_ITEMS = split_names("compaction ghost_snapshot reasoning tool_search_output")
IGNORED_EVENTS = split_names("""
    agent_reasoning agent_reasoning_raw_content collab_agent_interaction_end collab_close_end
    collab_waiting_end context_compacted entered_review_mode exited_review_mode patch_apply_end thread_name_updated
    thread_rolled_back thread_settings_applied view_image_tool_call web_search_end
""")
BUILT_IN_ROLES = split_names("awaiter default explorer monitor worker")
"""The subagents that ship with Codex, which calls a definition a role."""


_HEADER_END = re.compile(r"^Output:\n?", re.MULTILINE)
_EXIT_CODE = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d{1,10})", re.MULTILINE)
_RUNNING = re.compile(r"^Process running with session ID (\d+)", re.MULTILINE)
_JSON_EXIT_CODE = re.compile(r'"exit_code": ?(-?\d{1,10})')
_REFUSED = re.compile(
    r"rejected by user|reject command|Rejected\(|approval is unavailable|user (?:cancelled|rejected|declined)"
    r"|blocked by (?:policy|\w+ hook)|failed in sandbox|SandboxDenied",
    re.IGNORECASE,
)


def is_refusal(text: str) -> bool:
    """Return whether a tool's output says that the user, a policy, a hook or the sandbox refused the call."""
    return _REFUSED.search(text, 0, 400) is not None


def build_exit_result(line: int, code: int, output: str) -> Result:
    return Result("failed" if code else "ok", line, code, partial(str, output))


def find_running_process_id(text: str) -> str | None:
    """Return the id with which later calls poll a command that is still running after its call returned."""
    header = _HEADER_END.split(text, 1)[0]
    match = _RUNNING.search(header)
    return match[1] if match else None


def parse_command_result(line: int, text: str) -> Result:
    """Work out how a command ended from the text that Codex returned to the model."""
    if text.startswith('{"output":'):
        return _parse_json_result(line, text)
    header, *output = _HEADER_END.split(text, 1)
    code = _EXIT_CODE.search(header)
    if code:
        return build_exit_result(line, int(code[1]), "".join(output))
    if "aborted by user" in header[:200] or header == "aborted":
        return Result("unfinished", line)
    if is_refusal(header):
        return Result("denied", line)
    if header.startswith(("exec_command failed", "execution error", "failed to parse function arguments")):
        return Result("failed", line, None, partial(str, text))
    return Result("ok", line, None, partial(str, "".join(output) or text), recorded=False)


def _parse_json_result(line: int, text: str) -> Result:
    try:
        answer = decode(OBJECT_DECODER, text)
        code = _JSON_EXIT_CODE.search(text, max(0, text.rfind('"metadata"')))
    except BAD_RECORD_ERRORS:
        answer, code = {}, None
    output = extract_text(answer.get("output"))
    return (
        build_exit_result(line, int(code[1]), output) if code else Result("ok", line, None, partial(str, output), False)
    )


def parse_script_result(line: int, text: str, is_only_command: bool) -> Result | None:
    """Work out the result of a command from the output of the code-mode script that contains it.

    Return None if the script failed for a reason other than a refusal.
    """
    if "aborted by user" in text[:200] or text.startswith("Script running"):
        return Result("unfinished", line)
    if text.startswith("Script failed"):
        return Result("denied", line) if is_refusal(text) else None
    output = _HEADER_END.split(text, 1)[-1].lstrip("\n")
    if is_only_command and output.startswith('{"chunk_id"'):
        code = _JSON_EXIT_CODE.search(output, 0, 300)
        return build_exit_result(line, int(code[1]), "") if code else Result("unfinished", line)
    return Result("ok", line, None, partial(str, output), recorded=False)


_JS_STRING = r"""("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|`(?:[^`\\$]|\\.)*+`)"""
_JS_COMMAND_CALL = re.compile(r"tools\.(?:exec_command|shell_command)\(\s*\{")
_JS_FIELD = re.compile(rf"""\s*["']?(\w+)["']?\s*:\s*(?:{_JS_STRING}|[\w.]+)\s*,?""", re.DOTALL)
_JS_ESCAPE = re.compile(r"\\(.)", re.DOTALL)


def find_literal_commands(script: str) -> list[tuple[str, str | None]]:
    """Find the commands that a code-mode script gives as plain string literals, each with its working directory."""
    commands = []
    for call in _JS_COMMAND_CALL.finditer(script):
        fields, position = {}, call.end()
        while field := _JS_FIELD.match(script, position):
            position = field.end()
            if field[2] and not script.startswith("+", position):
                fields[field[1]] = _parse_js_string(field[2])
        command = fields.get("cmd") or fields.get("command")
        if command:
            commands.append((command, fields.get("workdir")))
    return commands


def _parse_js_string(literal: str) -> str:
    if literal[0] == '"':
        try:
            return str(json.loads(literal)).encode(errors="replace").decode()
        except ValueError:
            pass
    return _JS_ESCAPE.sub(lambda escape: {"n": "\n", "t": "\t"}.get(escape[1], escape[1]), literal[1:-1])


_ARGUMENTS_DECODER = Decoder(CodexToolArguments)
_OPTIONAL_OBJECT_DECODER = Decoder(dict[str, Any] | None)
SHELL_TOOLS = frozenset(("exec_command", "shell", "shell_command", "container.exec", "local_shell"))
_IS_ERROR = re.compile(r'"is_?[eE]rror": ?true|^\{"Err"')


class CodexToolCalls:
    """Tracks a rollout's tool calls until their results arrive."""

    def __init__(self, track: ActorEvents, reading: SourceReading) -> None:
        self._track = track
        self._reading = reading
        self.cwd: str | None = None
        self.writes_items = False
        """Whether this rollout records an item for every command that ends."""
        self._commands: dict[str, ShellCall] = {}
        self._provisional: dict[str, Result] = {}
        self._settled: set[str] = set()
        self._processes: dict[str, str] = {}
        self._polls: dict[str, str] = {}
        self._scripts: dict[str, list[str]] = {}
        self._files: dict[str, list[FileCall]] = {}
        self._mcp: dict[str, McpCall] = {}
        self._subagents: dict[str | None, SubagentCall] = {}

    def start(self, line: int, time: float | None, payload: CodexRowPayload) -> None:
        call, name = payload.call_id or payload.id or f"line-{line}", payload.name or ""
        if payload.type == "custom_tool_call":
            self._start_custom(line, time, call, name, extract_text(payload.input))
        elif (payload.namespace or name).startswith("mcp__"):
            server, tool = split_mcp_tool(payload.namespace or name)
            self._mcp[call] = McpCall(line, time, server, name if payload.namespace else tool, "unfinished", call)
            self._track.events.append(self._mcp[call])
            self._reading.record_mcp_arguments(self._track, self._mcp[call], partial(stringify_json, payload.arguments))
        elif payload.type == "local_shell_call" or name in SHELL_TOOLS:
            given = _parse_arguments(payload.action if payload.type == "local_shell_call" else payload.arguments)
            command: str | Sequence[str] | None = given.cmd or given.command
            if isinstance(command, list) and command[:1] == ["apply_patch"]:
                self._start_custom(line, time, call, "apply_patch", command[-1])
            elif command:
                self._commands[call] = ShellCall(line, time, call, self._resolve_workdir(given.workdir), command)
        elif name == "spawn_agent":
            role = (_parse_arguments(payload.arguments).agent_type or "").strip()
            if role and role not in BUILT_IN_ROLES:
                self._subagents[call] = SubagentCall(line, time, role, call=call)
                self._track.events.append(self._subagents[call])
        elif name == "write_stdin":
            started = self._processes.get(str(_parse_arguments(payload.arguments).session_id))
            if started:
                self._polls[call] = started
        elif name == "apply_patch":
            self._start_custom(line, time, call, name, _parse_arguments(payload.arguments).input or "")
        elif name in ("read_file", "view_image"):
            given = _parse_arguments(payload.arguments)
            path = given.file_path or given.path
            if path:
                self._files[call] = [FileCall(line, time, call, self.cwd, path, "read")]

    def _start_custom(self, line: int, time: float | None, call: str, name: str, text: str) -> None:
        if name == "apply_patch":
            self._files[call] = [
                FileCall(line, time, call, self.cwd, path, "written") for path in list_patched_files(text)
            ]
        elif name == "exec":
            self._scripts[call] = []
            for index, (command, workdir) in enumerate(find_literal_commands(text)):
                self._scripts[call].append(key := f"{call}:{index}")
                self._commands[key] = ShellCall(line, time, key, self._resolve_workdir(workdir), command)

    def read_output(self, line: int, payload: CodexRowPayload) -> None:
        call = payload.call_id or ""
        call = self._polls.pop(call, call)
        if call in self._commands:
            text = extract_text(payload.output)
            process = find_running_process_id(text)
            if process:
                self._processes[process] = call
            else:
                self._finish_command(call, parse_command_result(line, text))
        elif call in self._scripts:
            self._read_script_output(line, self._scripts.pop(call), payload.output)
        elif call in self._files:
            text = extract_text(payload.output)
            failed = re.match(r"apply_patch verification failed|failed to|unable to|patch rejected", text)
            result = Result("failed", line, None, partial(str, text)) if failed else parse_command_result(line, text)
            for file in self._files.pop(call):
                self._reading.on_call(self._track, file, result)
        elif call in self._subagents:
            _finish_spawn(self._subagents[call], line, extract_text(payload.output))
        elif (mcp := self._mcp.get(call)) and mcp.end_line is None:
            text = extract_text(payload.output)
            failed = _IS_ERROR.search(text) or re.match(r"err:|tool call (?:error|failed)", text)
            mcp.status, mcp.end_line = "denied" if is_refusal(text) else "failed" if failed else "ok", line
            mcp.unanswered = mcp.status == "failed" and is_unanswered(text)

    def read_subagent_item(self, item: CodexItem) -> None:
        """Note which thread a `spawn_agent` call started."""
        call = self._subagents.get(item.call_id or item.event_id or item.id)
        if call:
            call.worker = item.agent_thread_id or item.new_thread_id or call.worker

    def _read_script_output(self, line: int, calls: list[str], output: Raw) -> None:
        for call in calls:
            if call not in self._commands:
                continue
            result = parse_script_result(line, extract_text(output), len(calls) == 1)
            if result is None:
                del self._commands[call]
            elif result.status == "denied":
                self._finish_command(call, result)
            else:
                self._provisional[call] = result

    def read_command_item(self, line: int, time: float | None, item: CodexItem) -> None:
        key = item.call_id or item.id or f"line-{line}"
        if key in self._settled or not item.command:
            return
        text = item.command if isinstance(item.command, str) else item.command[-1]
        spelled_out = (key for key, call in self._commands.items() if call.command == text and ":" in key)
        pending = key if key in self._commands else next(spelled_out, None)
        started = self._commands.pop(pending) if pending else None
        self._provisional.pop(pending or "", None)
        self._settled.add(key)
        cwd = self._resolve_workdir(item.cwd) if item.cwd or not started else started.cwd
        call = ShellCall(started.line if started else line, started.time if started else time, key, cwd, item.command)
        status: AttemptStatus = "failed" if item.exit_code else "ok"
        if extract_text(item.status) == "declined":
            status = "denied"
        elif item.exit_code is None:
            status = "ok" if extract_text(item.status) == "completed" else "failed"
        result = Result(status, line, item.exit_code, partial(extract_text, item.aggregated_output))
        self._reading.on_call(self._track, call, result)

    def read_mcp_item(self, line: int, time: float | None, item: CodexItem) -> None:
        invocation = decode(_OPTIONAL_OBJECT_DECODER, item.invocation) or {}
        server, tool = (
            item.server or extract_text(invocation.get("server")),
            item.tool or extract_text(invocation.get("tool")),
        )
        key = item.call_id or item.id or f"line-{line}"
        if key not in self._mcp:
            self._mcp[key] = McpCall(line, time, server, tool, "unfinished", key)
            self._track.events.append(self._mcp[key])
        call = self._mcp[key]
        call.server, call.tool, call.end_line = server or call.server, tool or call.tool, line
        apply_call_result(call, parse_mcp_result(line, item))
        self._reading.record_mcp_arguments(
            self._track, call, partial(stringify_json, invocation.get("arguments") or item.arguments)
        )
        self._reading.record_mcp_result(self._track, call, partial(stringify_json, item.result))

    def read_file_change_item(self, line: int, time: float | None, item: CodexItem) -> None:
        if item.id not in self._files and extract_text(item.status) != "failed":
            for path in decode(_OPTIONAL_OBJECT_DECODER, item.changes) or ():
                call = FileCall(line, time, item.id, self.cwd, path, "written")
                self._reading.on_call(self._track, call, Result("ok", line))

    def _finish_command(self, call: str, result: Result) -> None:
        """Record a command's result.

        If the output has no exit code, hold the result back, because an item may still supply one.
        """
        if not result.recorded:
            self._provisional[call] = result
            return
        self._settled.add(call)
        self._provisional.pop(call, None)
        self._reading.on_call(self._track, self._commands.pop(call), result)

    def flush(self) -> None:
        """Record the held-back results of commands that returned.

        Commands that are still running may end in a later turn.
        """
        for call, result in list(self._provisional.items()):
            if result.status != "unfinished":
                command = self._commands.pop(call)
                del self._provisional[call]
                # A script that completed without an item for a command never reached that command.
                if not (self.writes_items and ":" in call and not result.recorded):
                    self._reading.on_call(self._track, command, result)

    def close(self) -> None:
        self.flush()
        for call in self._commands.values():
            self._reading.on_call(self._track, call, Result("unfinished"))

    def _resolve_workdir(self, workdir: str | None) -> str | None:
        return resolve_path(workdir, self.cwd, None) if workdir else self.cwd


def _finish_spawn(call: SubagentCall, line: int, output: str) -> None:
    """Record the result of `spawn_agent`. It answers with JSON once the subagent starts, or else with an error."""
    if output.startswith("{"):
        call.end_line = line
        call.worker = call.worker or extract_text(parse_json_object(output).get("agent_id")) or None
    elif "aborted" not in output[:200]:
        apply_call_result(call, Result("denied" if is_refusal(output) else "failed", line, None, partial(str, output)))


def parse_mcp_result(line: int, item: CodexItem) -> Result:
    result = decode(_OPTIONAL_OBJECT_DECODER, item.result) or {}
    error = extract_text(result.get("Err")) or str(
        (decode(_OPTIONAL_OBJECT_DECODER, item.error) or {}).get("message") or ""
    )
    answer = result.get("Ok", result)
    reported = isinstance(answer, dict) and (answer.get("isError") or answer.get("is_error"))
    if is_refusal(error):
        return Result("denied", line)
    failed = error or reported or extract_text(item.status) == "failed"
    return Result("failed" if failed else "ok", line, None, partial(str, error))


def _parse_arguments(raw: Raw) -> CodexToolArguments:
    try:
        return decode(_ARGUMENTS_DECODER, extract_text(raw) if bytes(memoryview(raw)[:1]) == b'"' else raw)
    except BAD_RECORD_ERRORS:
        return CodexToolArguments()  # The model's arguments were malformed, so the agent ran nothing.
