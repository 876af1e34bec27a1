"""Parse OpenAI's patch format, which Codex, OpenCode and Copilot CLI accept as a tool call or as a shell command."""

import re
from collections.abc import Iterable
from functools import partial

from heeded.model.calls import ContentChange, FileCall, TextReplacement

_SECTION = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.+)(?:\n\*\*\* Move to: (.+))?$\n?", re.MULTILINE)
_END = re.compile(r"^\*\*\* End Patch", re.MULTILINE)


def parse_patch(patch: str, line: int, time: float | None, call: str | None, cwd: str | None) -> list[FileCall]:
    """Return one write for each file that a patch touches. Text around the patch, such as a command, is ignored.

    A move deletes the old path and creates the new one, with only the hunks as its change.
    """
    write = partial(FileCall, line, time, call, cwd, action="written")
    sections = list(_SECTION.finditer(patch))
    ends = [section.start() for section in sections[1:]] + [len(patch)]
    writes: list[FileCall] = []
    deletions: dict[str, FileCall] = {}
    for section, end in zip(sections, ends, strict=False):
        verb, path, target = section[1], section[2].strip(), (section[3] or "").strip()
        is_move = bool(target) and target != path
        if verb == "Delete" or is_move:
            deletions[path] = write(path, change=partial(ContentChange, "deleted"), deletes=True)
        if verb != "Delete":
            path = target or path
            # Models rewrite a file by deleting it and adding it again.
            existed = deletions.pop(path, None) is not None
            read = partial(_read_added_file, existed) if verb == "Add" else partial(_read_hunks, is_move)
            writes.append(write(path, change=partial(read, patch, section.end(), end)))
    return [*deletions.values(), *writes]


def _split_section(patch: str, start: int, end: int) -> list[str]:
    closing = _END.search(patch, start, end)
    return patch[start : closing.start() if closing else end].replace("\r\n", "\n").removesuffix("\n").split("\n")


def _read_added_file(existed: bool, patch: str, start: int, end: int) -> ContentChange:
    text = "".join(f"{line[1:]}\n" for line in _split_section(patch, start, end) if line.startswith("+"))
    return ContentChange("replaced" if existed else "created", text)


def _read_hunks(is_move: bool, patch: str, start: int, end: int) -> ContentChange:
    return ContentChange(
        "created" if is_move else "edited", replacements=parse_hunks(_split_section(patch, start, end))
    )


def parse_hunks(lines: Iterable[str]) -> list[TextReplacement]:
    """Turn the lines of a diff, without its file headers, into one replacement for each hunk that changes something."""
    hunks: list[list[str]] = [[]]
    for line in lines:
        if line.startswith("@@"):
            hunks.append([])
        elif line[:1] in " +-":  # An empty line is context whose leading space was trimmed.
            hunks[-1].append(line)
    replacements = (TextReplacement(_join_side(hunk, "+"), _join_side(hunk, "-")) for hunk in hunks)
    return [each for each in replacements if each.before != each.after]


def _join_side(hunk: list[str], other_side: str) -> str:
    return "".join(f"{line[1:]}\n" for line in hunk if not line.startswith(other_side))
