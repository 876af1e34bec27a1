"""OpenCode's tool calls, and the skills that a user types, whichever source they come from."""

import re
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from heeded.agents.jsonl import ExitCode, decode, text_of
from heeded.agents.opencode.rows import ToolState
from heeded.agents.patches import patched_files
from heeded.agents.reading import Reading
from heeded.evidence.calls import FileCall, Passage, Result, ShellCall
from heeded.evidence.events import Activation, Loaded, Track
from heeded.evidence.versions import skill_version
from heeded.shell.paths import resolve


class _Metadata(Struct):
    exit: ExitCode | None = None
    dir: str | None = None
    truncated: bool | None = None


_METADATA: Decoder[_Metadata | None] = Decoder(_Metadata | None)
_WRITERS = ("write", "edit", "multiedit")
_FOOTER = re.compile(r"^Base directory for this skill: (.+)\nRelative paths in this skill .*", re.MULTILINE)
_HEADER = re.compile(r'\A<skill_content name=".*">\n# Skill: .*\n')
_DENIED = re.compile(r"The user (?:rejected permission|has specified a rule)")
_CUT_OFF = re.compile(r"\A(?:Error: )?(?:Tool execution aborted|Aborted|Cancelled|The operation was aborted)")
_END_OF_FILE = re.compile(rb"\\n\(End of file")
_NUMBERED = re.compile(r"^\d+(?::|\|) ?(.*)", re.MULTILINE)


def take_call(
    reading: Reading, track: Track, line: int, time: float | None, call: str | None, tool: str, state: ToolState
) -> None:
    given: dict[str, Any] = state.input if isinstance(state.input, dict) else {}

    def argument(name: str) -> str:
        return value if isinstance(value := given.get(name), str) else ""

    cwd = track.project
    if tool == "skill" and (name := argument("name")):
        _activate(track, Activation(line, time, name, "model", call=call), state)
        if state.status == "completed":
            reading.tell(track, Passage(line, time, "skill", partial(text_of, state.output), name))
    elif tool in ("bash", "shell") and (command := argument("command")):
        if workdir := argument("workdir"):
            cwd = resolve(workdir, cwd, None)
        reading.on_call(track, ShellCall(line, time, call, cwd, command), _shell_result(line, state))
    elif tool == "read" and (path := argument("filePath")):
        result = _result(line, state)
        if result.status == "ok":
            if "<type>directory</type>" in result.output()[: len(path) + 500]:
                return
            result.output = partial(_file_text, state)
        whole = given.get("offset") in (None, 0, 1) and _END_OF_FILE.search(state.output) is not None
        reading.on_call(track, FileCall(line, time, call, cwd, path, "read", whole), result)
    elif tool in _WRITERS or tool in ("apply_patch", "patch"):
        for path in filter(None, (argument("filePath"), *patched_files(argument("patchText")))):
            reading.on_call(track, FileCall(line, time, call, cwd, path.strip(), "written"), _result(line, state))


def take_prompt(track: Track, line: int, time: float | None, text: str) -> str | None:
    """A typed skill leaves no call: its body is the prompt. Returns the name of such a skill."""
    if typed := _typed_skill(text):
        name, folder, body, _ = typed
        track.events.append(Activation(line, time, name, "user"))
        track.events.append(Loaded(line, time, name, folder, skill_version(body), len(body)))
    return typed[0] if typed else None


def as_typed(text: str) -> str:
    if typed := _typed_skill(text):
        return f"/{typed[0]} {typed[3]}"
    # `opencode run` puts quotes around an argument with spaces.
    return text[1:-1].replace('\\"', '"') if len(text) > 1 and text[0] == text[-1] == '"' else text


def _typed_skill(text: str) -> tuple[str, str, str, str] | None:
    """The name, folder, body and arguments. A prompt that pastes the skill tool's output is none."""
    footer = _FOOTER.search(text)
    if footer is None or text.startswith("\nNote: file list", footer.end()):
        return None
    folder = resolve(footer[1].strip(), None, None)
    return folder.rpartition("/")[2], folder, text[: footer.start()], text[footer.end() :].strip()


def _activate(track: Track, activation: Activation, state: ToolState) -> None:
    result = _result(activation.line, state)
    text = result.output()
    activation.status = result.status
    activation.unknown = result.status == "failed" and "not found. Available skills" in text
    track.events.append(activation)
    if result.status == "ok":
        footers, metadata = list(_FOOTER.finditer(text)), decode(_METADATA, state.metadata) or _Metadata()
        folder = metadata.dir or (footers[-1][1] if footers else "")
        folder = resolve(folder, None, None) if "/" in folder.replace("\\", "/") else ""
        version = skill_version(_HEADER.sub("", text[: footers[-1].start()])) if footers else None
        loaded = Loaded(activation.line, activation.time, activation.name, folder or None, version, len(text) or None)
        track.events.append(loaded)


def _result(line: int, state: ToolState) -> Result:
    if state.status == "completed":
        return Result("ok", line, None, partial(text_of, state.output))
    if state.status != "error":
        return Result("unfinished")
    error = text_of(state.error)
    if _CUT_OFF.match(error):
        return Result("unfinished", line)
    return Result("denied" if _DENIED.search(error, 0, 200) else "failed", line, None, partial(str, error))


def _shell_result(line: int, state: ToolState) -> Result:
    """A command is `completed` however it ends. Its exit code is null when a signal or the time limit ended it."""
    result = _result(line, state)
    if result.status == "ok":
        result.exit_code = (decode(_METADATA, state.metadata) or _Metadata()).exit
        if result.exit_code:
            result.status = "failed"
        elif result.exit_code is None:
            result.recorded = False
            if re.search(rb'"exit":\s*null', state.metadata):
                result.status = "unfinished"
    return result


def _file_text(state: ToolState) -> str:
    """As much of the file as a read showed."""
    return "\n".join(_NUMBERED.findall(text_of(state.output).partition("\n(End of file")[0]))
