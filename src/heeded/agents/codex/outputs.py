"""How a command ended, from the text that Codex returned to the model."""

import re
from functools import partial

from heeded.agents.jsonl import BAD_RECORD, OBJECT, decode, text_of
from heeded.evidence.calls import Result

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
    return _REFUSED.search(text, 0, 400) is not None


def exited(line: int, code: int, output: str) -> Result:
    return Result("failed" if code else "ok", line, code, partial(str, output))


def still_running(text: str) -> str | None:
    """The id by which later calls poll a command that outlived its own call."""
    header = _HEADER_END.split(text, 1)[0]
    match = _RUNNING.search(header)
    return match[1] if match else None


def command_result(line: int, text: str) -> Result:
    if text.startswith('{"output":'):
        return _json_result(line, text)
    header, *output = _HEADER_END.split(text, 1)
    if code := _EXIT_CODE.search(header):
        return exited(line, int(code[1]), "".join(output))
    if "aborted by user" in header[:200] or header == "aborted":
        return Result("unfinished", line)
    if is_refusal(header):
        return Result("denied", line)
    if header.startswith(("exec_command failed", "execution error", "failed to parse function arguments")):
        return Result("failed", line, None, partial(str, text))
    return Result("ok", line, None, partial(str, "".join(output) or text), recorded=False)


def _json_result(line: int, text: str) -> Result:
    try:
        answer = decode(OBJECT, text)
        code = _JSON_EXIT_CODE.search(text, max(0, text.rfind('"metadata"')))
    except BAD_RECORD:
        answer, code = {}, None
    output = text_of(answer.get("output"))
    return exited(line, int(code[1]), output) if code else Result("ok", line, None, partial(str, output), False)


def script_result(line: int, text: str, sole: bool) -> Result | None:
    """What a code-mode script's output tells about a command in it. `sole` means that it had no other."""
    if "aborted by user" in text[:200] or text.startswith("Script running"):
        return Result("unfinished", line)
    if text.startswith("Script failed"):
        return Result("denied", line) if is_refusal(text) else None
    output = _HEADER_END.split(text, 1)[-1].lstrip("\n")
    if sole and output.startswith('{"chunk_id"'):
        code = _JSON_EXIT_CODE.search(output, 0, 300)
        return exited(line, int(code[1]), "") if code else Result("unfinished", line)
    return Result("ok", line, None, partial(str, output), recorded=False)
