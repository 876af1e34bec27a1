"""Claude Code's tool calls, paired with their results."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec import Raw
from msgspec.json import Decoder

from heeded.agents.claude_code.rows import Block, HookOutput, Row, ToolInput
from heeded.agents.jsonl import BAD_RECORD, decode, json_text, text_of
from heeded.agents.listings import split_mcp_tool
from heeded.agents.live_calls import Work
from heeded.agents.reading import Reading
from heeded.evidence.calls import FileCall, Result, ShellCall
from heeded.evidence.events import Activation, McpCall, Track

_INPUT = Decoder(ToolInput)
_HOOK_OUTPUT = Decoder(HookOutput)
SHELLS = ("Bash", "PowerShell")
_WRITERS = ("Write", "Edit", "MultiEdit", "NotebookEdit")
_READ_TOOLS = frozenset((*SHELLS, *_WRITERS, "Read", "Skill"))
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


class Tools:
    """The calls of one actor."""

    def __init__(self, track: Track, reading: Reading) -> None:
        self._track = track
        self._reading = reading
        self._pending: dict[str, Work] = {}
        self._seen: set[str] = set()
        self.awaiting_body: dict[str, tuple[Activation, str]] = {}
        """`Skill` calls whose instructions have not arrived yet, with their arguments."""

    def start(self, line: int, time: float | None, block: Block, cwd: str | None) -> bool:
        """Note a call, and say whether it is new."""
        call = block.id or f"line-{line}"
        if call in self._seen:
            return False
        self._seen.add(call)
        if work := work_of(line, time, call, cwd, block.name, block.input):
            self._pending[call] = work
            if type(work) is Activation:
                self._track.events.append(work)
                self.awaiting_body[call] = work, decode(_INPUT, block.input).args or ""
            elif type(work) is McpCall:
                self._track.events.append(work)
                self._reading.arguments(self._track, work, partial(json_text, block.input))
        return True

    def rewritten(self, call: str | None, printed: str) -> None:
        """The transcript keeps the model's command line, and only the hook's output has the one that ran."""
        work = self._pending.get(call or "")
        if isinstance(work, ShellCall) and isinstance(work.command, str):
            with suppress(*BAD_RECORD):
                output = decode(_HOOK_OUTPUT, printed).hook_specific_output
                work.command = (output and output.updated_input and output.updated_input.command) or work.command

    def command_of(self, call: str | None) -> str | None:
        """The Bash command line of a call that awaits its result."""
        work = self._pending.get(call or "")
        return work.command if isinstance(work, ShellCall) and isinstance(work.command, str) else None

    def finish(self, line: int, row: Row, block: Block, cwd: str | None) -> None:
        """`cwd` is where the shell stood before this result: an earlier call of the same reply may have moved it."""
        pending = self._pending.pop(block.tool_use_id or "", None)
        if pending is None:
            return
        result = Result("ok", line)
        if block.is_error:
            cut_off, denied = bool(row.tool_call_ended), bool(row.tool_denial_kind)
            result = failure(line, text_of(block.content), cut_off=cut_off, denied=denied)
        if isinstance(pending, ShellCall):
            pending.cwd = cwd or pending.cwd
            if not block.is_error:
                if _BACKGROUND.match(block.content):
                    self._pending[pending.id or ""] = pending
                    return
                result.exit_code, result.output = 0, partial(text_of, block.content)
            self._reading.on_call(self._track, pending, result)
        elif isinstance(pending, FileCall):
            if not block.is_error:
                result.output = partial(_file_text, block)
            self._reading.on_call(self._track, pending, result)
        elif isinstance(pending, McpCall):
            pending.status, pending.end_line = result.status, line
            self._reading.answer(self._track, pending, partial(text_of, block.content))
        else:
            self._finish_activation(pending, result, text_of(block.content))

    def _finish_activation(self, activation: Activation, result: Result, text: str) -> None:
        activation.status = result.status
        activation.unknown = result.status == "failed" and "Unknown s" in text
        activation.delegated = "(forked execution)" in text
        if result.status != "ok" or activation.delegated:
            self.awaiting_body.pop(activation.call or "", None)

    def notified(self, line: int, text: str) -> None:
        """A command that ran in the background has ended."""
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


def work_of(line: int, time: float | None, call: str, cwd: str | None, tool: str, arguments: Raw | str) -> Work | None:
    """What a call asks for, if that can concern an add-on."""
    if tool not in _READ_TOOLS:
        return McpCall(line, time, *split_mcp_tool(tool), "unfinished", call) if tool.startswith("mcp__") else None
    try:
        given = decode(_INPUT, arguments)
    except BAD_RECORD:
        return None  # The model's arguments were malformed, so the agent ran nothing.
    if tool in SHELLS:
        if not given.command:
            return None
        command = given.command if tool == "Bash" else ["powershell", "-Command", given.command]
        return ShellCall(line, time, call, cwd, command)
    if tool == "Skill":
        name = (given.skill or given.command or "").strip().removeprefix("/")
        return Activation(line, time, name, "model", "unfinished", call) if name else None
    if not (path := given.file_path or given.notebook_path):
        return None
    if tool == "Read":
        return FileCall(line, time, call, cwd, path, "read", not (given.offset or given.limit))
    return FileCall(line, time, call, cwd, path, "written")


def failure(line: int, text: str, *, cut_off: bool = False, denied: bool = False) -> Result:
    output: Callable[[], str] = partial(str, text)
    code = _EXIT_CODE.match(text)
    if cut_off or (not code and _CUT_OFF.search(text, 0, 200)):
        return Result("unfinished", line, None, output)
    if denied or (not code and _DENIED.search(text, 0, 300)):
        return Result("denied", line, None, output)
    return Result("failed", line, int(code[1]) if code else None, output)


def _file_text(block: Block) -> str:
    """The file behind a `Read` result, or nothing when the agent answered that it had not changed."""
    text = "\n" + text_of(block.content).partition("<system-reminder>")[0]
    return _LINE_NUMBER.sub("\n", text)[1:] if _LINE_NUMBER.match(text) else ""
