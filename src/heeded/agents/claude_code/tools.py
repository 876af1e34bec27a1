"""Parse Claude Code's tool calls, and pair them with their results."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec import Raw
from msgspec.json import Decoder

from heeded.agents.claude_code.rows import ClaudeContentBlock, ClaudeHookOutput, ClaudeRow, ClaudeToolInput
from heeded.agents.formats import split_mcp_tool
from heeded.agents.jsonl import BAD_RECORD_ERRORS, decode, extract_text, stringify_json
from heeded.agents.live_feeds import RequestedWork
from heeded.agents.reading import SourceReading
from heeded.model.calls import FileCall, Result, ShellCall
from heeded.model.events import Activation, ActorEvents, McpCall

_INPUT_DECODER = Decoder(ClaudeToolInput)
_HOOK_OUTPUT_DECODER = Decoder(ClaudeHookOutput)
SHELL_TOOLS = ("Bash", "PowerShell")
_WRITE_TOOLS = ("Write", "Edit", "MultiEdit", "NotebookEdit")
_PARSED_TOOLS = frozenset((*SHELL_TOOLS, *_WRITE_TOOLS, "Read", "Skill"))
_EXIT_CODE = re.compile(r"(?:Error: )?Exit code (-?\d{1,10})\b")
_DENIED = re.compile(
    r"The user doesn't want to|requires? approval|Claude requested permissions|Permission (?:to use|for this)"
    r"|was blocked\. For security|^(?:<tool_use_error>)?Blocked:|^PreToolUse:\S+ hook|has been denied|User rejected"
)
_CUT_OFF = re.compile(r"^\[Request interrupted|Sibling tool call errored|Cancelled: parallel tool|^Command timed out")
_BACKGROUND = re.compile(rb'"Command (?:running in|was manually|did not complete within[^"]{0,80}) ?background')
_NOTIFICATION = re.compile(r"<tool-use-id>(.{1,200}?)</tool-use-id>.{0,2000}?<status>(\w+)</status>", re.S)
_NOTIFIED_CODE = re.compile(r"exit code (-?\d{1,10})\)?</summary>")
_LINE_NUMBER = re.compile(r"\n *\d+[\t→]")


class ClaudeToolCalls:
    """Tracks one actor's tool calls until their results arrive."""

    def __init__(self, track: ActorEvents, reading: SourceReading) -> None:
        self._track = track
        self._reading = reading
        self._pending: dict[str, RequestedWork] = {}
        self._seen: set[str] = set()
        self.awaiting_body: dict[str, tuple[Activation, str]] = {}
        """`Skill` calls whose instructions have not arrived yet, with their arguments."""

    def start(self, line: int, time: float | None, block: ClaudeContentBlock, cwd: str | None) -> bool:
        """Record a call, and return whether it is new."""
        call = block.id or f"line-{line}"
        if call in self._seen:
            return False
        self._seen.add(call)
        work = parse_tool_call(line, time, call, cwd, block.name, block.input)
        if work:
            self._pending[call] = work
            if type(work) is Activation:
                self._track.events.append(work)
                self.awaiting_body[call] = work, decode(_INPUT_DECODER, block.input).args or ""
            elif type(work) is McpCall:
                self._track.events.append(work)
                self._reading.record_mcp_arguments(self._track, work, partial(stringify_json, block.input))
        return True

    def apply_hook_rewrite(self, call: str | None, hook_stdout: str) -> None:
        """Replace a pending command with the one that a hook substituted.

        The transcript records the model's command line; only the hook's output has the one that ran.
        """
        work = self._pending.get(call or "")
        if isinstance(work, ShellCall) and isinstance(work.command, str):
            with suppress(*BAD_RECORD_ERRORS):
                output = decode(_HOOK_OUTPUT_DECODER, hook_stdout).hook_specific_output
                work.command = (output and output.updated_input and output.updated_input.command) or work.command

    def get_pending_command(self, call: str | None) -> str | None:
        """Return the Bash command line of a call that is waiting for its result."""
        work = self._pending.get(call or "")
        return work.command if isinstance(work, ShellCall) and isinstance(work.command, str) else None

    def finish(self, line: int, row: ClaudeRow, block: ClaudeContentBlock, cwd: str | None) -> None:
        """Record the result of a call.

        `cwd` is the shell's folder just before this result. An earlier call in the same reply may have changed it.
        """
        pending = self._pending.pop(block.tool_use_id or "", None)
        if pending is None:
            return
        result = Result("ok", line)
        if block.is_error:
            cut_off, denied = bool(row.tool_call_ended), bool(row.tool_denial_kind)
            result = classify_failure(line, extract_text(block.content), cut_off=cut_off, denied=denied)
        if isinstance(pending, ShellCall):
            pending.cwd = cwd or pending.cwd
            if not block.is_error:
                if _BACKGROUND.match(block.content):
                    self._pending[pending.id or ""] = pending
                    return
                result.exit_code, result.output = 0, partial(extract_text, block.content)
            self._reading.on_call(self._track, pending, result)
        elif isinstance(pending, FileCall):
            if not block.is_error:
                result.output = partial(_extract_file_text, block)
            self._reading.on_call(self._track, pending, result)
        elif isinstance(pending, McpCall):
            pending.status, pending.end_line = result.status, line
            self._reading.record_mcp_result(self._track, pending, partial(extract_text, block.content))
        else:
            self._finish_activation(pending, result, extract_text(block.content))

    def _finish_activation(self, activation: Activation, result: Result, text: str) -> None:
        activation.status = result.status
        activation.unknown = result.status == "failed" and "Unknown s" in text
        activation.delegated = "(forked execution)" in text
        if result.status != "ok" or activation.delegated:
            self.awaiting_body.pop(activation.call or "", None)

    def finish_background_command(self, line: int, text: str) -> None:
        """Record the result of a background command, if `text` is the notification that one has ended."""
        match = _NOTIFICATION.search(text)
        call = self._pending.get(match[1]) if match else None
        if match and isinstance(call, ShellCall):
            del self._pending[match[1]]
            code = _NOTIFIED_CODE.search(text)
            result = Result("unfinished", line, int(code[1]) if code else None)
            if match[2] in ("completed", "failed"):
                result.status = "failed" if result.exit_code or match[2] == "failed" else "ok"
            self._reading.on_call(self._track, call, result)

    def close(self) -> None:
        for call in self._pending.values():
            if isinstance(call, ShellCall | FileCall):
                self._reading.on_call(self._track, call, Result("unfinished"))


def parse_tool_call(
    line: int, time: float | None, call: str, cwd: str | None, tool: str, arguments: Raw | str
) -> RequestedWork | None:
    """Return what a tool call asks for, or None if it cannot involve an add-on."""
    if tool not in _PARSED_TOOLS:
        return McpCall(line, time, *split_mcp_tool(tool), "unfinished", call) if tool.startswith("mcp__") else None
    try:
        given = decode(_INPUT_DECODER, arguments)
    except BAD_RECORD_ERRORS:
        return None  # The model's arguments were malformed, so the agent ran nothing.
    if tool in SHELL_TOOLS:
        if not given.command:
            return None
        command = given.command if tool == "Bash" else ["powershell", "-Command", given.command]
        return ShellCall(line, time, call, cwd, command)
    if tool == "Skill":
        name = (given.skill or given.command or "").strip().removeprefix("/")
        return Activation(line, time, name, "model", "unfinished", call) if name else None
    path = given.file_path or given.notebook_path
    if not path:
        return None
    if tool == "Read":
        return FileCall(line, time, call, cwd, path, "read", not (given.offset or given.limit))
    return FileCall(line, time, call, cwd, path, "written")


def classify_failure(line: int, text: str, *, cut_off: bool = False, denied: bool = False) -> Result:
    """Build the result of a call that returned an error: unfinished, denied or failed."""
    output: Callable[[], str] = partial(str, text)
    code = _EXIT_CODE.match(text)
    if cut_off or (not code and _CUT_OFF.search(text, 0, 200)):
        return Result("unfinished", line, None, output)
    if denied or (not code and _DENIED.search(text, 0, 300)):
        return Result("denied", line, None, output)
    return Result("failed", line, int(code[1]) if code else None, output)


def _extract_file_text(block: ClaudeContentBlock) -> str:
    """Return the file's text from a `Read` result, or "" if the agent replied that the file had not changed."""
    text = "\n" + extract_text(block.content).partition("<system-reminder>")[0]
    return _LINE_NUMBER.sub("\n", text)[1:] if _LINE_NUMBER.match(text) else ""
