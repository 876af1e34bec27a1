"""Keep a file's old text out of the rest of a conversation: the agent may have read it, or been told of a change."""

import posixpath
import re
from collections.abc import Sequence
from typing import Any

from heeded.agents.claude_code.resume_copy import ConversationCopy
from heeded.agents.claude_code.resume_texts import build_attachment, list_shown_texts
from heeded.agents.jsonl import extract_text
from heeded.agents.resume import AddonContent, ResumeError
from heeded.agents.settings_files import as_dict
from heeded.shell.paths import guess_home, resolve_path
from heeded.util.digests import FRONT_MATTER

_NUMBERED = re.compile(r"( *\d+)([\t→])")
_MIN_TELLING_CHARS = 60
"""A shorter text may well be in a result by chance."""
_MIN_DROPPED_CHARS = 8
"""For one line, in the result of a call that names the file."""


def is_same_file(copy: ConversationCopy, recorded: Any, path: str) -> bool:
    return isinstance(recorded, str) and resolve_path(recorded, copy.project, guess_home(copy.project)) == path


def edit_file_reads(copy: ConversationCopy, edit: AddonContent, path: str, recorded: Sequence[str]) -> None:
    """Make each `Read` of the file show the edit, and raise if another call's result holds the old text."""
    is_kept = edit.text is None and not edit.is_removed
    for row in copy.list_attachments("edited_text_file", "file"):
        if is_same_file(copy, row["attachment"].get("filename"), path):
            if "rendered" not in row:
                row |= build_attachment("", "user")
            for shown in list_shown_texts(row):
                shown.splice(0, len(shown.text), copy.add_slot(shown.text, None if is_kept else "", is_whole=True))
    calls = (block for _, block in copy.iter_blocks("tool_use") if block.get("name") == "Read")
    inputs = {block.get("id"): as_dict(block.get("input")) for block in calls}
    reads = {key: each for key, each in inputs.items() if is_same_file(copy, each.get("file_path"), path)}
    new = _list_lines("" if edit.is_removed else edit.text or "")
    olds = [lines for old in (*recorded, edit.recorded_text) if (lines := _list_lines(old or "")) - new and not is_kept]
    dropped = {line for old in olds for line in old - new if len(line) >= _MIN_DROPPED_CHARS}
    name = posixpath.basename(path)
    naming = {block.get("id") for _, block in copy.iter_blocks("tool_use") if _may_print(block, name)}
    for _, block in copy.iter_blocks("tool_result"):
        given, content = reads.get(block.get("tool_use_id")), block.get("content")
        if given is not None and isinstance(content, str) and (start := _NUMBERED.match(content)):
            edited = None if is_kept else _number_lines(edit, start, given.get("limit"))
            block["content"] = copy.add_slot(content, edited)
            continue
        output = extract_text(content)
        has_part = block.get("tool_use_id") in naming and any(line in output for line in dropped)
        if has_part or any(_holds_lines(output, old) for old in olds):
            raise ResumeError("an earlier command showed the model the file's old text")


def _may_print(call: dict[str, Any], name: str) -> bool:
    return call.get("name") in ("Bash", "Grep") and name in str(call.get("input"))


def _number_lines(edit: AddonContent, start: re.Match[str], limit: Any) -> str:
    if edit.is_removed or not edit.text:
        return "File does not exist."
    first, width = int(start[1]), len(start[1]) if start[1].startswith(" ") else 0
    lines = list(enumerate(edit.text.replace("\r\n", "\n").split("\n"), 1))[max(first - 1, 0) :]
    shown = lines[:limit] if isinstance(limit, int) and limit > 0 else lines
    return "\n".join(f"{number:{width}}{start[2]}{line}" for number, line in shown) or "The file ends before that line."


def _list_lines(text: str) -> set[str]:
    return set(filter(None, map(str.strip, FRONT_MATTER.sub("", text, count=1).splitlines())))


def _holds_lines(text: str, lines: set[str]) -> bool:
    return sum(map(len, lines)) >= _MIN_TELLING_CHARS and all(line in text for line in lines)
