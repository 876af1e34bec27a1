"""Work out what one of Claude Code's writing tools did to a file."""

from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

from heeded.agents.jsonl import BAD_RECORD_ERRORS, NULL, decode, extract_text, parse_json_object
from heeded.model.calls import ContentChange, TextReplacement

_MAX_REBUILT_CHARS = 2**24


class _ClaudeEdit(Struct):
    old_string: str = ""
    new_string: str | None = None
    replace_all: Any = False


class _ClaudeWriteInput(_ClaudeEdit):
    content: str | None = None
    edits: list[_ClaudeEdit] = []
    new_source: str | None = None
    cell_id: Any = None
    edit_mode: str | None = None


class _ClaudeHunk(Struct, rename="camel"):
    new_start: int = 1
    lines: list[str] = []


class _ClaudeWriteResult(Struct, rename="camel"):
    type: str | None = None
    original_file: str | None = None
    original_file_contents: str | None = None
    structured_patch: list[_ClaudeHunk] = []


_INPUT_DECODER = Decoder(_ClaudeWriteInput)
_RESULT_DECODER = Decoder(_ClaudeWriteResult)


def read_file_change(arguments: Raw | str, details: Raw = NULL, answer: Raw = NULL) -> ContentChange | None:
    """Return the change that a call made, or None if it cannot be told.

    `details` is the row's `toolUseResult`, which subagents leave out, and `answer` is what the model was told.
    """
    try:
        given = decode(_INPUT_DECODER, arguments)
        said = extract_text(answer)
    except BAD_RECORD_ERRORS:
        return None
    if given.new_source is not None:
        return _read_cell_change(given, details)
    try:
        result = decode(_RESULT_DECODER, details)
    except BAD_RECORD_ERRORS:
        result = _ClaudeWriteResult()
    if given.content is None:
        return _read_edits(given.edits or [given], result.original_file or result.original_file_contents)
    if result.type == "create" or said.startswith("File created"):
        return ContentChange("created", given.content)
    if result.type != "update" and not said.startswith("The file "):
        return ContentChange("written", given.content)
    original = result.original_file
    if not original and result.structured_patch:
        original = _undo_patch(given.content, result.structured_patch)
    return ContentChange("replaced", given.content, original=original)


def _read_edits(edits: list[_ClaudeEdit], original: str | None) -> ContentChange | None:
    if any(edit.new_string is None for edit in edits):
        return None
    replacements = [TextReplacement(edit.old_string, edit.new_string or "") for edit in edits]
    if not edits[0].old_string and not original:  # An empty `old_string` creates the file.
        return ContentChange("created", _apply_edits(replacements[0].after, edits[1:]))
    return ContentChange("edited", _apply_edits(original, edits) if original else None, replacements, original)


def _apply_edits(text: str, edits: list[_ClaudeEdit]) -> str | None:
    """Return the text after the edits, or None if the agent matched one of them loosely, as it does for quotes."""
    for edit in edits:
        found = text.count(edit.old_string) if edit.old_string else 0
        count, new = found if edit.replace_all in (True, "true") else 1, edit.new_string or ""
        if not found or len(text) + count * len(new) > _MAX_REBUILT_CHARS:
            return None
        text = text.replace(edit.old_string, new, count)
    return text


def _undo_patch(text: str, hunks: list[_ClaudeHunk]) -> str:
    """Rebuild a file's earlier text. Unchanged lines come from `text`, because the patch shows tabs as spaces."""
    lines, position = text.split("\n"), 0
    earlier: list[str] = []
    for hunk in hunks:
        start = max(position, hunk.new_start - 1)
        earlier += lines[position:start]
        position = start
        for line in hunk.lines:
            if line.startswith("-"):
                earlier.append(line[1:])
            elif line.startswith("+"):
                position += 1
            elif not line.startswith("\\"):
                earlier += lines[position : position + 1]
                position += 1
    return "\n".join(earlier + lines[position:])


def _read_cell_change(given: _ClaudeWriteInput, details: Raw) -> ContentChange | None:
    """Return the change to a notebook's cell. That of an existing cell is known only if its old source is recorded."""
    after = "" if given.edit_mode == "delete" else given.new_source or ""
    if given.edit_mode == "insert":
        return ContentChange("edited", replacements=[TextReplacement("", after)])
    notebook = parse_json_object(bytes(details).decode(errors="replace")).get("original_file")
    cells = parse_json_object(notebook).get("cells") if isinstance(notebook, str) else None
    for number, cell in enumerate(cells if isinstance(cells, list) else ()):
        if isinstance(cell, dict) and given.cell_id in (cell.get("id") or f"cell-{number}", f"cell-{number}"):
            source = cell.get("source")
            before = "".join(map(str, source)) if isinstance(source, list) else extract_text(source)
            return ContentChange("edited", replacements=[TextReplacement(before, after)])
    return None
