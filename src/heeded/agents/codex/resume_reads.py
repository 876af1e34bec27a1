"""Change a file's text where a tool's output gave it to the model. That is also how Codex's models load a skill."""

import json
import posixpath
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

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
_CALL_FAILED = re.compile(r"Script (?:failed|running)|.*\b(?:aborted|rejected|failed|blocked)\b")
_HEADER_STARTS = ("Chunk ID:", "Exit code:", "Wall time:", "Script ", "Total output lines:", "Warning: truncated")
_IRREPLACEABLE = "the model had read the file's old text in a form that cannot be replaced"
_TELLING_CHARS = 8
"""A shorter line may be in an output by chance."""


class _PlainRead(NamedTuple):
    """A command that does nothing but print lines of one file."""

    path: str
    first: int
    last: int | None


class FileReadEditor:
    """`paths` and `old_texts` are those that the file may have had. `start` matches the beginning of any text."""

    def __init__(
        self, paths: Sequence[str], new: str, old_texts: Sequence[str], start: re.Pattern[str] | None = None
    ) -> None:
        self._paths, self._new, self._start = paths, new, start
        self._old_texts = sorted({text for text in old_texts if text.strip()}, key=lambda text: (-len(text), text))
        self.has_edited = self._has_reached_end = False

    def edit(self, request: MomentRequest, cwd: str) -> None:
        name = posixpath.basename(self._paths[0])
        calls = {item.get("call_id"): item for item in request.items if not str(item.get("type")).endswith("_output")}
        for item in request.items:
            call = calls.get(item.get("call_id")) if "output" in item else None
            given = call and (call.get("input") or call.get("arguments") or call.get("action"))
            if call and name in str(given) and call.get("name") != "apply_patch":
                self._edit_result(item, _list_commands(call, cwd))

    def _edit_result(self, result: JsonObject, commands: list[tuple[str, str]]) -> None:
        read = _parse_plain_read(*commands[0]) if len(commands) == 1 else None
        if read and not self._is_own(read.path):
            # A link, or a path in another checkout, may still lead to the same skill.
            if not (self._start and self._start.search(extract_text(result["output"]))):
                return
            read = None
        parts = [part for part in map(as_dict, as_list(result["output"])) if "text" in part]
        # A script's header is a part of its own, and the script may print more than its command's output.
        places = [(part, "text") for part in parts[1:] or parts] if parts else [(result, "output")]
        has_failed = _CALL_FAILED.match(extract_text(result["output"])[:200])
        edit = partial(self._edit_text, read=read if len(places) == 1 and not has_failed else None)
        for holder, key in places:
            if isinstance(holder[key], str):
                holder[key] = _map_output(holder[key], edit)

    def _is_own(self, path: str) -> bool:
        """Return whether a path is the file's, whose home it may spell as a variable."""
        spelled = re.sub(r"^(?:~|\$\w+|\$\{\w+\})(?=/)", "", path)
        return any(path == own or (spelled != path and own.endswith(spelled)) for own in self._paths)

    def _edit_text(self, shown: str, read: _PlainRead | None) -> str:
        if read and not _READ_FAILED.fullmatch(shown):
            # A read that reached the old end would have gone on to the new one.
            reached_end = read.last is None or shown.count("\n") <= read.last - read.first
            if read.first > 1 and not shown and self._has_reached_end:
                return shown
            self.has_edited, self._has_reached_end = True, reached_end
            lines = re.findall(r"[^\n]*\n|[^\n]+", match_line_ends(self._new, shown))
            return "".join(lines[read.first - 1 : None if reached_end else read.last])
        whole_texts = (text for text in self._old_texts if not self._start or self._start.search(text))
        for old in (form for text in whole_texts for form in list_spellings(text)):
            if _frame_lines(old) in f"\n{shown}\n":
                self.has_edited = True
                return f"\n{shown}\n".replace(_frame_lines(old), _frame_lines(match_line_ends(self._new, old)))[1:-1]
        kept = {line.strip() for line in self._new.splitlines()}
        dropped = {line.strip() for text in self._old_texts for line in text.splitlines()} - kept
        has_start = self._start is not None and self._start.search(shown) is not None
        if has_start or any(len(line) >= _TELLING_CHARS and line in shown for line in dropped):
            raise ResumeError(_IRREPLACEABLE)
        return shown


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


def _parse_plain_read(command: str, cwd: str) -> _PlainRead | None:
    with suppress(ValueError):
        *words, path = shlex.split(command)
        if (found := _PLAIN_READ.fullmatch(" ".join(words))) and not re.search(r"[*?;|&<>`]|\$\(", path):
            last = found["last"] or found["count"]
            first = max(1, int(found["first"] or 1))
            return _PlainRead(resolve_path(path, cwd, None), first, int(last) if last else None)
    return None


def _map_output(text: str, change: Callable[[str], str]) -> str:
    """Change what a command printed, within the header and the JSON that Codex or a script put around it."""
    shown = extract_command_output(text) if text.startswith(_HEADER_STARTS) else text
    header = text[: len(text) - len(shown)]
    printed = parse_json_object(shown).get("output") if shown.startswith("{") else None
    if not isinstance(printed, str):
        return header + change(shown)
    old, new = (json.dumps(each, ensure_ascii=False) for each in (printed, change(printed)))
    if old != new and old not in shown:
        raise ResumeError(_IRREPLACEABLE)
    return header + new.join(shown.rsplit(old, 1)) if printed else text
