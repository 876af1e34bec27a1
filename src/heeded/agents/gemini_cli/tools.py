"""Gemini CLI's tool calls, whichever source they come from."""

import re
from functools import partial
from typing import Any

from msgspec import Struct

from heeded.agents.gemini_cli.context import DISCOVERED, take_hook_context, take_instructions
from heeded.agents.reading import Reading
from heeded.evidence.calls import FileCall, Passage, Result, ShellCall
from heeded.evidence.events import Activation, Loaded, McpCall, Track
from heeded.evidence.versions import skill_version
from heeded.evidence.vocabulary import AttemptStatus, Trigger
from heeded.shell.paths import resolve

SKILL_TOOL = "activate_skill"

_BODY = re.compile(r"\A(?>.*?<instructions>\n)(.*)</instructions>", re.DOTALL)
_FOLDER = re.compile(r"^((?:/|[A-Za-z]:[\\/]|\\\\).*)", re.MULTILINE)
_SHOWN_FOLDER = re.compile(r"Resources loaded from `([^`\n]+)`")
_UNKNOWN = re.compile(r'must be equal to one of the allowed values|Skill ".{0,200}" not found')
_DENIED = re.compile(
    r"denied by policy|User denied|Tool execution blocked|requires user confirmation|Tool \"[^\"]{1,200}\" not found"
)
_CANCELLED = re.compile(r"\[Operation Cancelled\]")
_NOT_ENDED = re.compile(
    r"(?:<untrusted_context>\s*)?Command (?:was (?:automatically )?cancelled|moved to background|is running in back)"
)
_REPORT_LINE = re.compile(r"(Exit Code|Signal|Background PIDs|Process Group PGID): (.*)")
_MASKED = ("<tool_output_masked>", "Output too large", "<untrusted_context>\nOutput too large")
_PARTIAL = "IMPORTANT: The file content has been truncated"


class ToolCall(Struct, kw_only=True):
    """`output` is what the model was given, or None where a source has only what the user was shown."""

    line: int
    time: float | None
    id: str | None
    name: str
    arguments: Any
    status: AttemptStatus = "unfinished"
    end_line: int | None = None
    output: str | None = None
    shown: str = ""
    error: str = ""
    mcp: tuple[str, str] | None = None
    trigger: Trigger = "model"

    def argument(self, *names: str) -> str:
        given = self.arguments if isinstance(self.arguments, dict) else {}
        return next((value for name in names if isinstance(value := given.get(name), str)), "")


def failure(error: str) -> AttemptStatus:
    """A headless run refuses a tool that needs approval by saying that there is no such tool."""
    return "denied" if _DENIED.search(error, 0, 300) else "unfinished" if _CANCELLED.match(error) else "failed"


def mcp_tool(name: str, server: str | None = None) -> tuple[str, str] | None:
    """From `mcp_SERVER_TOOL`. Without the server's name, this splits at the first underscore, as the agent does."""
    if server:
        return server, re.sub(rf"\A(?:mcp_)?{re.escape(server)}_+", "", name)
    server, _, tool = name.removeprefix("mcp_").partition("_")
    return (server, tool) if name.startswith("mcp_") and server and tool else None


def take_call(reading: Reading, track: Track, call: ToolCall) -> None:
    place, cwd = (call.line, call.time, call.id), track.project
    output, _, discovered = (call.output or "").partition(DISCOVERED)
    result = Result(call.status, call.end_line, None, partial(str, call.error or output))
    if call.mcp:
        track.events.append(made := McpCall(call.line, call.time, *call.mcp, call.status, call.id, call.end_line))
        reading.arguments(track, made, partial(str, call.arguments))
        reading.answer(track, made, result.output)
    elif call.name == SKILL_TOOL and (name := call.argument("name")):
        _activate(track, call, name)
        reading.tell(track, Passage(call.end_line or call.line, call.time, "skill", output, name))
    elif call.name == "run_shell_command" and (command := call.argument("command")):
        if folder := call.argument("dir_path", "directory"):
            cwd = resolve(folder, cwd, None)
        _judge_command(call, result)
        reading.on_call(track, ShellCall(*place, cwd, command), result)
    elif call.name == "read_file" and (path := call.argument("file_path", "absolute_path")):
        whole = not output.lstrip().startswith((_PARTIAL, *_MASKED))
        reading.on_call(track, FileCall(*place, cwd, path, "read", whole), result)
    elif call.name == "read_many_files":
        for path in re.findall(r"^--- (?!End of |Context from)(\S.*) ---$", output, re.MULTILINE):
            reading.on_call(track, FileCall(*place, cwd, path, "read"), result)
    elif call.name in ("write_file", "replace") and (path := call.argument("file_path")):
        reading.on_call(track, FileCall(*place, cwd, path, "written"), result)
    take_instructions(reading, track, call.end_line or call.line, call.time, discovered)
    take_hook_context(reading, track, call.end_line or call.line, call.time, output)


def _activate(track: Track, call: ToolCall, name: str) -> None:
    unknown = call.status == "failed" and bool(_UNKNOWN.search(call.error, 0, 500))
    track.events.append(Activation(call.line, call.time, name, call.trigger, call.status, call.id, unknown))
    output = call.output or ""
    body = _BODY.search(output)
    found = _SHOWN_FOLDER.search(call.shown) or _FOLDER.search(output.rpartition("<available_resources>")[2])
    if call.status == "ok" and (body or found):
        folder = resolve(found[1].strip(), None, None) if found else None
        version, chars = (skill_version(body[1]), len(output)) if body else (None, None)
        track.events.append(Loaded(call.end_line or call.line, call.time, name, folder, version, chars))


def _judge_command(call: ToolCall, result: Result) -> None:
    """A command is a success however it ends. The lines after its output say more, and only to the model."""
    text = call.output or call.error
    if _NOT_ENDED.match(text or call.shown):
        result.status = "unfinished"
        return
    report: dict[str, str] = {}
    for line in reversed(text.removesuffix("</untrusted_context>").rstrip().rsplit("\n", 5)):
        if not (match := _REPORT_LINE.fullmatch(line)) or match[1] in report:
            break
        report[match[1]] = match[2]
    if report.get("Signal", "(none)") not in ("(none)", "0"):
        result.status = "unfinished"
    elif re.fullmatch(r"-?\d{1,10}", code := report.get("Exit Code", "")):
        result.exit_code = int(code)
        result.status = "failed" if result.exit_code else result.status
    elif result.status == "ok":
        result.recorded = bool(report) or text.removeprefix("<untrusted_context>\n").startswith("Output: ")
        result.exit_code = 0 if result.recorded else None
