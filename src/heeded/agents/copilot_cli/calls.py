"""Copilot CLI's own tools, as its transcripts and its hooks both give them."""

import re
from functools import partial
from typing import Any

from heeded.agents.jsonl import object_in
from heeded.agents.patches import patched_files
from heeded.evidence.calls import Call, FileCall, Result, ShellCall
from heeded.evidence.events import Activation

SHELL_READERS = ("read_bash", "write_bash", "read_powershell", "write_powershell")

_WRITERS = ("create", "edit", "write", "str_replace", "insert")
_EXITED = re.compile(r"<(?:shellId: (\S+) )?(?:completed|exited) with exit code (-?\d{1,9})>\s*\Z")
_RUNNING = re.compile(
    r"<command (?:started in (?:detached )?background with (?:shell)?[iI]d: ([^\s>]+)"
    r"|with (?:shell)?[iI]d: (\S+) is still running)"
)
_TAIL_CHARS = 600
_DENIED = re.compile(r"Permission denied (?:because|and)|Denied by |The user rejected")
_CUT_OFF = re.compile(
    r"(?:The |This )?(?:operation|tool call|tool|execution)\b.{0,80}\b(?:abort|cancel|interrupt)", re.I
)
_SHORTENED = re.compile(r"\A(?:Output|File) too large|\[Output truncated|<output too long")
_LINE_NUMBER = re.compile(r"^\d+\. ?", re.MULTILINE)


def requested(
    line: int, time: float | None, call: str, cwd: str | None, tool: str, arguments: Any
) -> list[Call | Activation]:
    """What a tool call asks for. Hooks under PascalCase names give the tools Claude Code's names."""
    tool, given = tool.lower(), _texts(arguments)
    if tool == "str_replace_editor":
        tool = given.get("command", "")
    path = given.get("path") or given.get("file_path")
    if tool == "skill" and (name := given.get("skill", "").strip().removeprefix("/")):
        return [Activation(line, time, name, "model", "unfinished", call)]
    if tool in ("bash", "powershell") and (command := given.get("command")):
        return [ShellCall(line, time, call, cwd, command if tool == "bash" else [tool, "-Command", command])]
    if tool in ("view", "read") and path:
        return [FileCall(line, time, call, cwd, path, "read", "view_range" not in given)]
    if tool in _WRITERS and path:
        return [FileCall(line, time, call, cwd, path, "written")]
    if tool in ("apply_patch", "edit"):
        patch = "\n".join(given.values()) or str(arguments)
        return [FileCall(line, time, call, cwd, path, "written") for path in patched_files(patch)]
    return []


def _texts(arguments: Any) -> dict[str, str]:
    """Earlier versions give hooks the arguments as a JSON string. A value that is no text is kept as an empty one."""
    if isinstance(arguments, str):
        arguments = object_in(arguments)
    pairs = arguments.items() if isinstance(arguments, dict) else ()
    return {name: value if isinstance(value, str) else "" for name, value in pairs if value is not None}


def failure(line: int, message: str, code: object = None) -> Result:
    result = Result("failed", line, None, partial(str, message))
    if code in ("denied", "rejected") or _DENIED.match(message):
        result.status = "denied"
    elif code in ("cancelled", "aborted", "timeout") or _CUT_OFF.match(message):
        result.status = "unfinished"
    return result


def success(call: object, line: int, text: str, exit_code: int | None = None) -> Result:
    """The agent calls a command a success whatever its exit code, and also while it still runs."""
    if not isinstance(call, ShellCall):
        return Result("ok", line, None, partial(_file_text, text))
    if exit_code is None and (exited := _EXITED.search(text[-_TAIL_CHARS:])):
        exit_code = int(exited[2])
    if exit_code is None:
        return Result("unfinished", line) if running_shell(text) else Result("ok", line, recorded=False)
    return Result("failed" if exit_code else "ok", line, exit_code, partial(str, text))


def running_shell(text: str) -> str | None:
    match = _RUNNING.search(text[-_TAIL_CHARS:])
    return (match[1] or match[2]) if match else None


def ended_shell(text: str) -> str | None:
    match = _EXITED.search(text[-_TAIL_CHARS:])
    return match[1] if match else None


def settle(activation: Activation, result: Result) -> None:
    activation.status = result.status
    activation.unknown = result.status == "failed" and result.output().startswith("Skill not found")


def _file_text(text: str) -> str:
    """Earlier versions number the lines."""
    if _SHORTENED.search(text):
        return ""
    return _LINE_NUMBER.sub("", text) if text.startswith("1. ") else text
