"""Change a file's text where a tool's output gave it to the model. That is also how Codex's models load a skill."""

import json
import posixpath
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress

from heeded.agents.codex.parsing import extract_command_output, find_literal_commands
from heeded.agents.codex.resume_instructions import list_spellings, match_line_ends
from heeded.agents.codex.resume_requests import MomentRequest
from heeded.agents.codex.resume_rollouts import JsonObject
from heeded.agents.jsonl import extract_text, parse_json_object
from heeded.agents.resume import ResumeError
from heeded.agents.settings_files import as_dict, as_list
from heeded.shell.paths import resolve_path

_PLAIN_READ = re.compile(r"cat(?: --)?|sed -n (?P<first>\d+),(?:(?P<last>\d+)|\$)p|head -(?:n ?)?(?P<count>\d+)")
_READ_FAILED = re.compile(r"(?:cat|sed|head): .*\n?")
_HEADER_STARTS = ("Chunk ID:", "Exit code:", "Wall time:", "Script ", "Total output lines:", "Warning: truncated")
_IRREPLACEABLE = "the model had read the file's old text in a form that cannot be replaced"
_TELLING_CHARS = 20
"""A shorter line may be in an output by chance."""


class FileReadEditor:
    """`old_texts` are those that the file may have had in the session. `start` matches the beginning of any."""

    def __init__(self, path: str, new: str, old_texts: Sequence[str], start: re.Pattern[str] | None = None) -> None:
        self._path, self._new, self._start = path, new, start
        self._old_texts = sorted({text for text in old_texts if text.strip()}, key=lambda text: (-len(text), text))

    def edit(self, request: MomentRequest, cwd: str) -> None:
        name = posixpath.basename(self._path)
        calls = {item.get("call_id"): item for item in request.items if not str(item.get("type")).endswith("_output")}
        for item in request.items:
            call = calls.get(item.get("call_id")) if "output" in item else None
            given = call and (call.get("input") or call.get("arguments") or call.get("action"))
            if call and name in str(given) and call.get("name") != "apply_patch":
                self._edit_result(item, _list_commands(call, cwd))

    def _edit_result(self, result: JsonObject, commands: list[tuple[str, str]]) -> None:
        read = _parse_plain_read(*commands[0]) if len(commands) == 1 else None
        if read and not self._is_own(read[0]):
            return
        parts = [part for part in map(as_dict, as_list(result["output"])) if "text" in part]
        places = [(part, "text") for part in parts] if parts else [(result, "output")]
        # A script's first part is its header, and a script may print more than its command's output.
        is_plain = read is not None and len(places) <= 2
        for holder, key in places:
            if isinstance(holder[key], str) and not (len(places) > 1 and holder is places[0][0] and is_plain):
                holder[key] = _map_output(holder[key], lambda text: self._edit_text(text, read if is_plain else None))

    def _is_own(self, path: str) -> bool:
        """Return whether a path is the file's, whose home it may spell as a variable."""
        spelled = re.sub(r"^(?:~|\$\w+|\$\{\w+\})(?=/)", "", path)
        return path == self._path or (spelled != path and self._path.endswith(spelled))

    def _edit_text(self, shown: str, read: tuple[str, int, int | None] | None) -> str:
        for old in (form for text in self._old_texts for form in list_spellings(text)):
            new = match_line_ends(self._new, old)
            if shown.strip() == old.strip():
                return new
            lines, before, after = f"\n{shown}\n", *(_frame_lines(each) for each in (old, new))
            if not read and before in lines:
                return lines.replace(before, after)[1:-1]
        if read:
            _, first, last = read
            if _READ_FAILED.fullmatch(shown):
                return shown
            # A read that reached the old end would have gone on to the new one.
            reached_end = last is None or shown.count("\n") <= last - first
            lines = re.findall(r"[^\n]*\n|[^\n]+", match_line_ends(self._new, shown))
            return "".join(lines[first - 1 : None if reached_end else last])
        self._refuse_old_text(shown)
        return shown

    def _refuse_old_text(self, shown: str) -> None:
        kept = {line.strip() for line in self._new.splitlines()}
        lines = {line.strip() for text in self._old_texts for line in text.splitlines()}
        has_old_line = any(len(line) >= _TELLING_CHARS and line in shown for line in lines - kept)
        is_unknown = self._start and self._start.search(shown) and not self._is_unchanged(shown)
        if has_old_line or is_unknown:
            raise ResumeError(_IRREPLACEABLE)

    def _is_unchanged(self, shown: str) -> bool:
        """Return whether the edit leaves a known text as it is, or else that text's start as it was shown."""
        return any(text.strip() == self._new.strip() or text[:200].strip() in shown for text in self._old_texts)


def _frame_lines(text: str) -> str:
    """Return a text between two newlines, so that it matches only whole lines."""
    return "\n" + text.strip("\n") + "\n" if text.strip() else "\n"


def _list_commands(call: JsonObject, cwd: str) -> list[tuple[str, str]]:
    """List the shell commands of a call, each with its working folder."""
    if call.get("name") == "exec":
        found = find_literal_commands(extract_text(call.get("input")))
    else:
        given = as_dict(call.get("action")) or parse_json_object(extract_text(call.get("arguments")))
        command = given.get("cmd") or given.get("command") or ""
        if isinstance(command, list):
            command = command[-1] if command[1:-1] in (["-c"], ["-lc"]) else shlex.join(map(str, command))
        found = [(str(command), extract_text(given.get("workdir")))]
    return [(command, resolve_path(folder or ".", cwd, None)) for command, folder in found]


def _parse_plain_read(command: str, cwd: str) -> tuple[str, int, int | None] | None:
    """Return the path and the first and last line, if a command does nothing but print lines of one file."""
    with suppress(ValueError):
        *words, path = shlex.split(command)
        if (found := _PLAIN_READ.fullmatch(" ".join(words))) and not re.search(r"[*?;|&<>`]|\$\(", path):
            last = found["last"] or found["count"]
            return resolve_path(path, cwd, None), max(1, int(found["first"] or 1)), int(last) if last else None
    return None


def _map_output(text: str, change: Callable[[str], str]) -> str:
    """Change what a command printed, within the header or the JSON that Codex put around it."""
    if text.startswith("{") and isinstance(printed := parse_json_object(text).get("output"), str):
        old, new = (json.dumps(each, ensure_ascii=False) for each in (printed, change(printed)))
        if old != new and old not in text:
            raise ResumeError(_IRREPLACEABLE)
        return new.join(text.rsplit(old, 1)) if printed else text
    printed = extract_command_output(text) if text.startswith(_HEADER_STARTS) else text
    return text[: len(text) - len(printed)] + change(printed)
