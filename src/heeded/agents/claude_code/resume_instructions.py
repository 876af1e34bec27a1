"""Put slots for an instruction file into the copy of a conversation, and add the files that it does not record."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from heeded.agents.claude_code import MANAGED_FOLDERS
from heeded.agents.claude_code.resume_copy import ConversationCopy
from heeded.agents.claude_code.resume_reads import edit_file_reads, is_same_file
from heeded.agents.claude_code.resume_rows import JsonObject
from heeded.agents.claude_code.resume_texts import (
    FILE_LABELS,
    INSTRUCTIONS_PREAMBLE,
    ShownText,
    build_attachment,
    format_section,
    list_shown_texts,
    mark_false_headings,
    render_instructions,
)
from heeded.agents.jsonl import extract_text
from heeded.agents.resume import AddonContent, ResumeError
from heeded.agents.settings_files import as_dict, as_list
from heeded.shell.paths import guess_home, resolve_path

_OWN_NAMES = ("CLAUDE.md", "CLAUDE.local.md")
_QUOTED = re.compile(r"Each line's leading .*\n\n")
_GONE = re.compile(r"\n\nInstructions no longer present: (.*)\Z")


def add_instructions(copy: ConversationCopy, files: Sequence[AddonContent]) -> None:
    """Open the conversation with these files, in their order."""
    shown = [(_locate(copy, file), render_instructions(file.text or "").strip()) for file in files]
    if listed := [{"path": path, "type": _classify(copy, path), "content": text} for path, text in shown if text]:
        text = INSTRUCTIONS_PREAMBLE + "".join(format_section(*each.values()) for each in listed)
        copy.insert(build_attachment(text, "user", {"type": "instructions", "files": listed}))


def edit_instructions(copy: ConversationCopy, edit: AddonContent) -> None:
    """Give the file the edit's text where it first arrives, and silence all later news of it."""
    path = _locate(copy, edit)
    new = "" if edit.is_removed else None if edit.text is None else render_instructions(edit.text)
    recorded: list[str] = []
    for row in copy.list_attachments("instructions", "nested_memory"):
        attachment = row["attachment"]
        for file in map(as_dict, as_list(attachment.get("files")) or [attachment]):
            if is_same_file(copy, file.get("path"), path):
                is_news = bool(recorded and attachment.get("changed")) and new is not None
                _edit_section(copy, row, file, "" if is_news else new)
                recorded.append(extract_text(file.get("content")))
        if any(is_same_file(copy, gone, path) for gone in as_list(attachment.get("removed"))):
            raise ResumeError("the session was told that the file had been deleted")
    if not recorded:
        _insert_section(copy, path, new or "")
    edit_file_reads(copy, edit, path, recorded)


def _edit_section(copy: ConversationCopy, row: JsonObject, file: JsonObject, new: str | None) -> None:
    is_nested = row["attachment"]["type"] == "nested_memory"
    shown, heading = _find_heading(row, file)
    start, end = heading.start(), _find_end(row, shown, heading.end())
    edited = new if new is None or is_nested else new.strip()
    if edited:
        quoted = _QUOTED.match(shown.text, heading.end()) if file.get("type") == "AutoMem" else None
        body = quoted[0] + re.sub("(?m)^", "> ", edited) if quoted else mark_false_headings(edited)
        edited = heading[0] + body if edited.strip() else ""
    is_alone = end == len(shown.text) and len(_list_starts(row, shown)) <= 1
    if is_alone:
        start, edited = 0, edited and shown.text[:start] + edited
    shown.splice(start, end, copy.add_slot(shown.text[start:end], edited, is_alone))


def _compile_heading(file: JsonObject) -> re.Pattern[str]:
    return re.compile(rf"(?:\A|\n\n)Contents of {re.escape(str(file.get('path')))}(?: \([^\n]*\))?:\n\n")


def _find_heading(row: JsonObject, file: JsonObject) -> tuple[ShownText, re.Match[str]]:
    for shown in list_shown_texts(row):
        if heading := _compile_heading(file).search(shown.text):
            return shown, heading
    raise ResumeError("the file's text was not found where the session recorded it")


def _list_starts(row: JsonObject, shown: ShownText) -> list[int]:
    """List where each file's section starts. The CLI marks the lines of a file that could be taken for a heading."""
    headings = (_compile_heading(as_dict(file)).search(shown.text) for file in as_list(row["attachment"].get("files")))
    return [heading.start() for heading in headings if heading]


def _find_end(row: JsonObject, shown: ShownText, position: int) -> int:
    gone = _GONE.search(shown.text) if row["attachment"].get("removed") else None
    later = (start for start in _list_starts(row, shown) if start >= position)
    return min(later, default=gone.start() if gone else len(shown.text))


def _insert_section(copy: ConversationCopy, path: str, text: str) -> None:
    """Add a file that the transcript lacks, where the CLI would have put it."""
    if result := _find_first_visit(copy, path):
        section = f"Contents of {path}:\n\n{mark_false_headings(text)}" if text.strip() else ""
        copy.insert(build_attachment(copy.add_slot("", section, is_whole=True), "user"), after=result)
        return
    section = text.strip() and format_section(path, _classify(copy, path), text.strip())
    opening = next((row for row in copy.list_attachments("instructions") if not row["attachment"].get("changed")), None)
    listed = map(as_dict, as_list(opening["attachment"].get("files")) if opening else ())
    files = [file for file in listed if str(file.get("type")) in FILE_LABELS]
    if opening is None or not files:
        slot = copy.add_slot("", section and INSTRUCTIONS_PREAMBLE + section, is_whole=True)
        copy.insert(build_attachment(slot, "user"), leads=True)
        return
    rank = _rank(copy, path, _classify(copy, path))
    later = [file for file in files if _rank(copy, str(file.get("path")), file["type"]) > rank]
    shown, heading = _find_heading(opening, later[0] if later else files[-1])
    at = heading.start() if later else _find_end(opening, shown, heading.end())
    shown.splice(at, at, copy.add_slot("", section))


def _find_first_visit(copy: ConversationCopy, path: str) -> JsonObject | None:
    """For the file of a subfolder, find the row with the result of the first read in that folder."""
    file = PurePosixPath(path)
    folder = file.parent.parent if file.parent.name == ".claude" else file.parent
    if file.name not in _OWN_NAMES or PurePosixPath(resolve_path(copy.project, None, None)) not in folder.parents:
        return None
    reads = {
        block.get("id")
        for _, block in copy.iter_blocks("tool_use")
        if block.get("name") == "Read" and str(as_dict(block.get("input")).get("file_path")).startswith(f"{folder}/")
    }
    return next((row for row, block in copy.iter_blocks("tool_result") if block.get("tool_use_id") in reads), None)


def _locate(copy: ConversationCopy, file: AddonContent) -> str:
    return resolve_path(file.path or file.name, copy.project, guess_home(copy.project))


def _classify(copy: ConversationCopy, path: str) -> str:
    if any(f"/{folder}/" in path for folder in MANAGED_FOLDERS):
        return "Managed"
    if path.endswith("/CLAUDE.local.md"):
        return "Local"
    folder, project = _find_scope(path), PurePosixPath(resolve_path(copy.project, None, None))
    is_in_project = project.is_relative_to(folder) or folder.is_relative_to(project)
    is_in_home = "/.claude/" in path and str(folder) == guess_home(path)
    return "Project" if is_in_project and not is_in_home else "User"


def _find_scope(path: str) -> PurePosixPath:
    above, is_inside, _ = path.rpartition("/.claude/")
    return PurePosixPath(above or "/") if is_inside else PurePosixPath(path).parent


def _rank(copy: ConversationCopy, path: str, kind: str) -> tuple[int, int, int]:
    """Order files as the CLI does: the organisation's, the user's, and then each folder's down to the project."""
    order = list(FILE_LABELS).index(kind)
    depth = min(len(_find_scope(path).parts), len(PurePosixPath(copy.project).parts))
    place = 3 if kind == "Local" else 2 if "/.claude/rules/" in path else int("/.claude/" in path)
    return min(order, 2), depth if order >= 2 else 0, place
