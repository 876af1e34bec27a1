"""Codex's tool calls. A finished item is the best record; older rollouts have only calls and their outputs."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from msgspec import Raw
from msgspec.json import Decoder

from heeded.agents.codex import outputs
from heeded.agents.codex.code_mode import literal_commands
from heeded.agents.codex.rows import Arguments, Item, Payload
from heeded.agents.jsonl import BAD_RECORD, decode, json_text, text_of
from heeded.agents.listings import split_mcp_tool
from heeded.agents.patches import patched_files
from heeded.agents.reading import Reading
from heeded.evidence.calls import FileCall, Result, ShellCall
from heeded.evidence.events import McpCall, Track
from heeded.evidence.vocabulary import AttemptStatus
from heeded.shell.paths import resolve

_ARGUMENTS = Decoder(Arguments)
_OBJECT = Decoder(dict[str, Any] | None)
SHELLS = frozenset(("exec_command", "shell", "shell_command", "container.exec", "local_shell"))
_IS_ERROR = re.compile(r'"is_?[eE]rror": ?true|^\{"Err"')


class Tools:
    def __init__(self, track: Track, reading: Reading) -> None:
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

    def start(self, line: int, time: float | None, payload: Payload) -> None:
        call, name = payload.call_id or payload.id or f"line-{line}", payload.name or ""
        if payload.type == "custom_tool_call":
            self._start_custom(line, time, call, name, text_of(payload.input))
        elif (payload.namespace or name).startswith("mcp__"):
            server, tool = split_mcp_tool(payload.namespace or name)
            self._mcp[call] = McpCall(line, time, server, name if payload.namespace else tool, "unfinished", call)
            self._track.events.append(self._mcp[call])
            self._reading.arguments(self._track, self._mcp[call], partial(json_text, payload.arguments))
        elif payload.type == "local_shell_call" or name in SHELLS:
            given = _arguments(payload.action if payload.type == "local_shell_call" else payload.arguments)
            command: str | Sequence[str] | None = given.cmd or given.command
            if isinstance(command, list) and command[:1] == ["apply_patch"]:
                self._start_custom(line, time, call, "apply_patch", command[-1])
            elif command:
                self._commands[call] = ShellCall(line, time, call, self._folder(given.workdir), command)
        elif name == "write_stdin":
            if started := self._processes.get(str(_arguments(payload.arguments).session_id)):
                self._polls[call] = started
        elif name == "apply_patch":
            self._start_custom(line, time, call, name, _arguments(payload.arguments).input or "")
        elif name in ("read_file", "view_image"):
            given = _arguments(payload.arguments)
            if path := given.file_path or given.path:
                self._files[call] = [FileCall(line, time, call, self.cwd, path, "read")]

    def _start_custom(self, line: int, time: float | None, call: str, name: str, text: str) -> None:
        if name == "apply_patch":
            self._files[call] = [FileCall(line, time, call, self.cwd, path, "written") for path in patched_files(text)]
        elif name == "exec":
            self._scripts[call] = []
            for index, (command, workdir) in enumerate(literal_commands(text)):
                self._scripts[call].append(key := f"{call}:{index}")
                self._commands[key] = ShellCall(line, time, key, self._folder(workdir), command)

    def output(self, line: int, payload: Payload) -> None:
        call = payload.call_id or ""
        call = self._polls.pop(call, call)
        if call in self._commands:
            text = text_of(payload.output)
            if process := outputs.still_running(text):
                self._processes[process] = call
            else:
                self._take(call, outputs.command_result(line, text))
        elif call in self._scripts:
            self._script_output(line, self._scripts.pop(call), payload.output)
        elif call in self._files:
            text = text_of(payload.output)
            failed = re.match(r"apply_patch verification failed|failed to|unable to|patch rejected", text)
            result = Result("failed", line, None, partial(str, text)) if failed else outputs.command_result(line, text)
            for file in self._files.pop(call):
                self._reading.on_call(self._track, file, result)
        elif (mcp := self._mcp.get(call)) and mcp.end_line is None:
            text = text_of(payload.output)
            failed = _IS_ERROR.search(text) or re.match(r"err:|tool call (?:error|failed)", text)
            mcp.status, mcp.end_line = "denied" if outputs.is_refusal(text) else "failed" if failed else "ok", line

    def _script_output(self, line: int, calls: list[str], output: Raw) -> None:
        for call in calls:
            if call not in self._commands:
                continue
            result = outputs.script_result(line, text_of(output), len(calls) == 1)
            if result is None:
                del self._commands[call]
            elif result.status == "denied":
                self._take(call, result)
            else:
                self._provisional[call] = result

    def command_item(self, line: int, time: float | None, item: Item) -> None:
        key = item.call_id or item.id or f"line-{line}"
        if key in self._settled or not item.command:
            return
        text = item.command if isinstance(item.command, str) else item.command[-1]
        spelled_out = (key for key, call in self._commands.items() if call.command == text and ":" in key)
        pending = key if key in self._commands else next(spelled_out, None)
        started = self._commands.pop(pending) if pending else None
        self._provisional.pop(pending or "", None)
        self._settled.add(key)
        cwd = self._folder(item.cwd) if item.cwd or not started else started.cwd
        call = ShellCall(started.line if started else line, started.time if started else time, key, cwd, item.command)
        status: AttemptStatus = "failed" if item.exit_code else "ok"
        if text_of(item.status) == "declined":
            status = "denied"
        elif item.exit_code is None:
            status = "ok" if text_of(item.status) == "completed" else "failed"
        result = Result(status, line, item.exit_code, partial(text_of, item.aggregated_output))
        self._reading.on_call(self._track, call, result)

    def mcp_item(self, line: int, time: float | None, item: Item) -> None:
        invocation = decode(_OBJECT, item.invocation) or {}
        server, tool = item.server or text_of(invocation.get("server")), item.tool or text_of(invocation.get("tool"))
        key = item.call_id or item.id or f"line-{line}"
        if key not in self._mcp:
            self._mcp[key] = McpCall(line, time, server, tool, "unfinished", key)
            self._track.events.append(self._mcp[key])
        call = self._mcp[key]
        call.server, call.tool, call.end_line = server or call.server, tool or call.tool, line
        call.status = mcp_status(item)
        self._reading.arguments(self._track, call, partial(json_text, invocation.get("arguments") or item.arguments))
        self._reading.answer(self._track, call, partial(json_text, item.result))

    def file_change_item(self, line: int, time: float | None, item: Item) -> None:
        if item.id not in self._files and text_of(item.status) != "failed":
            for path in decode(_OBJECT, item.changes) or ():
                call = FileCall(line, time, item.id, self.cwd, path, "written")
                self._reading.on_call(self._track, call, Result("ok", line))

    def _take(self, call: str, result: Result) -> None:
        """Settle a command, unless its output has no exit code and an item may still bring one."""
        if not result.recorded:
            self._provisional[call] = result
            return
        self._settled.add(call)
        self._provisional.pop(call, None)
        self._reading.on_call(self._track, self._commands.pop(call), result)

    def flush(self) -> None:
        """Settle the commands that returned. Those still running may yet end in a later turn."""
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

    def _folder(self, workdir: str | None) -> str | None:
        return resolve(workdir, self.cwd, None) if workdir else self.cwd


def mcp_status(item: Item) -> AttemptStatus:
    result = decode(_OBJECT, item.result) or {}
    error = text_of(result.get("Err")) or str((decode(_OBJECT, item.error) or {}).get("message") or "")
    answer = result.get("Ok", result)
    reported = isinstance(answer, dict) and (answer.get("isError") or answer.get("is_error"))
    if outputs.is_refusal(error):
        return "denied"
    return "failed" if error or reported or text_of(item.status) == "failed" else "ok"


def _arguments(raw: Raw) -> Arguments:
    try:
        return decode(_ARGUMENTS, text_of(raw) if bytes(memoryview(raw)[:1]) == b'"' else raw)
    except BAD_RECORD:
        return Arguments()  # The model's arguments were malformed, so the agent ran nothing.
