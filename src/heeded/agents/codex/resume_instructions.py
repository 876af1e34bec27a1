"""Change one instruction file within the text into which Codex joins them all.

That text is the user's own file, trimmed, then a separator, then the project's files from its root down to the working
folder. Those are joined by an empty line, and are cut once their bytes reach a limit.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import PurePosixPath

from msgspec import Struct

from heeded.agents.codex.context import REPLACEMENT_NOTICE
from heeded.agents.codex.resume_copy import INSTRUCTIONS_STARTS
from heeded.agents.codex.resume_requests import MessagePart, MomentRequest
from heeded.agents.resume import AddonContent, ResumeError
from heeded.shell.paths import resolve_path

_HEADER = "# AGENTS.md instructions"
_PROJECT_SEPARATOR = "\n\n--- project-doc ---\n\n"
_FILE_SEPARATOR = "\n\n"
_FILE_GAP = re.compile(r"(?<=\n)\n\n")
_REPLACED = f"{REPLACEMENT_NOTICE}\n\n"
_WITHDRAWN = "The previously provided AGENTS.md instructions no longer apply."
_MESSAGE = re.compile(
    rf"{_HEADER}(?: for (?P<folder>[^\n]*))?\n\n<INSTRUCTIONS>\n(?P<notice>{_REPLACED})?"
    r"(?P<body>.*)\n</INSTRUCTIONS>\s*"
    r"|<user_instructions>\n\n(?P<early_body>.*)\n\n</user_instructions>\s*",
    re.DOTALL,
)
_APPENDED_GUIDE = re.compile(r"(?:\A|\n\n)## (?:Skills\n(?:A skill is|These skills are)|Plugins\nA plugin is)")
"""Older versions put their own sections after the files."""
_LIMIT_SLACK = 32
"""The separators, and a character that the limit split, make the joined text a little longer than the limit."""
_BOM = "\ufeff"
_UNCLEAR = "the file's own text cannot be told apart from the other instruction files that Codex joined to it"


class InstructionFiles(Struct, frozen=True, kw_only=True):
    """What is known of a session's instruction files, beside its request."""

    cwd: str
    config_folder: str
    limit: int
    others: Sequence[AddonContent]
    """Today's, without the edited one."""
    own_text: str = ""
    """Today's text of the edited one, if it is on this disk."""
    is_current: bool
    """Whether the message has today's form. Older versions name a folder even if the project has no file."""

    def resolve(self, file: AddonContent) -> PurePosixPath:
        return PurePosixPath(resolve_path(file.path or posixpath.basename(file.name), self.cwd, None))

    def is_global(self, file: AddonContent) -> bool:
        folder = self.resolve(file).parent
        return str(folder) == self.config_folder or folder.name == ".codex"

    def list_global_texts(self) -> list[str]:
        return [each.text for each in self.others if each.text and self.is_global(each)]

    def list_project_texts(self, cwd: PurePosixPath) -> list[tuple[int, str]]:
        """List the texts that apply in a folder, in order, each with the depth of its own folder."""
        files = ((self.resolve(each).parent, each.text or "") for each in self.others if not self.is_global(each))
        return sorted(
            (len(folder.parts), text) for folder, text in files if text.strip() and cwd.is_relative_to(folder)
        )


def add_instructions(request: MomentRequest, files: InstructionFiles) -> None:
    """Give a request that has no instructions those of today."""
    own = next(iter(files.list_global_texts()), "").strip()
    project = _join_project([text for _, text in files.list_project_texts(PurePosixPath(files.cwd))], files.limit)
    _add_message(request, _render(own, project, files.cwd))


def edit_instructions(request: MomentRequest, edit: AddonContent, files: InstructionFiles) -> list[str]:
    """Edit each copy of the instructions, and return the texts that the file had in them."""
    parts = request.find_parts(*INSTRUCTIONS_STARTS)
    if not parts:
        _add_message(request, _edit_joined(None, edit, files, is_last=True)[0])
    replaced = []
    for part in parts:
        text, old = _edit_joined(part, edit, files, is_last=part is parts[-1])
        request.replace_part(part, text)
        replaced.append(old)
    return replaced


def match_line_ends(text: str, old: str) -> str:
    """Return a text with the line ends and the byte order mark of an older one, since reading it drops both."""
    if "\r\n" in old and "\r" not in text:
        text = text.replace("\n", "\r\n")
    return _BOM + text if text and old.startswith(_BOM) and not text.startswith(_BOM) else text


def list_spellings(text: str) -> list[str]:
    """List the forms that a text may have had on disk."""
    plain = text.removeprefix(_BOM).replace("\r\n", "\n")
    forms = (mark + each for mark in (_BOM, "") for each in (plain, plain.replace("\n", "\r\n")))
    return list(dict.fromkeys([text, *forms]))


def _add_message(request: MomentRequest, text: str | None) -> None:
    if text:
        request.add_part("user", text, "agents_md.instructions", ("<environment_context>",))


def _edit_joined(
    part: MessagePart | None, edit: AddonContent, files: InstructionFiles, is_last: bool
) -> tuple[str | None, str]:
    """Return one message's new text, and the file's old text in it."""
    found = _MESSAGE.fullmatch(part.text) if part else None
    if part and not found:
        raise ResumeError("its instruction files were recorded incompletely, or in an unknown form")
    fields = found.groupdict("") if found else dict.fromkeys(_MESSAGE.groupindex, "")
    body, notice, folder = fields["body"] or fields["early_body"], fields["notice"], fields["folder"] or files.cwd
    cwd, path = PurePosixPath(resolve_path(folder, None, None)), files.resolve(edit)
    is_global = files.is_global(edit)
    if not (is_global or cwd.is_relative_to(path.parent)):
        if is_last:
            raise ResumeError("Codex does not read that file in the session's working folder")
        return part.text if part else None, ""
    if body == _WITHDRAWN:
        body, notice = "", _REPLACED
    appended = _APPENDED_GUIDE.search(body) if not files.is_current else None
    body, guide = (body[: appended.start()], body[appended.start() :].lstrip()) if appended else (body, "")
    own, separator, project = body.partition(_PROJECT_SEPARATOR)
    recorded = edit.recorded_text or ""
    if _PROJECT_SEPARATOR in recorded or recorded.split() == body.split():
        recorded = ""  # The whole message does not show which part is the file's.
    is_plain = files.is_current or not (fields["folder"] or fields["early_body"])
    own_text = recorded or files.own_text
    if not separator and (fields["folder"] if is_plain else not _is_global_text(body, own_text, is_global, files, cwd)):
        own, project = "", body
    new = edit.text or ""
    if is_global:
        old, own = own, match_line_ends(new, own).strip()
    else:
        old, project = _edit_project(project, new, recorded, files, cwd, len(path.parent.parts))
    if fields["early_body"]:
        joined = _join_sections(own, project, guide)
        return f"<user_instructions>\n\n{joined}\n\n</user_instructions>" if joined else None, old
    return _render(own, project, folder, notice, guide, files.is_current), old


def _join_sections(own: str, project: str, guide: str) -> str:
    return _FILE_SEPARATOR.join(filter(None, (_PROJECT_SEPARATOR.join(filter(None, (own, project))), guide)))


def _render(
    own: str, project: str, folder: str, notice: str = "", guide: str = "", is_current: bool = True
) -> str | None:
    joined = _join_sections(own, project, guide)
    body = notice + joined if joined else notice and _WITHDRAWN
    place = f" for {folder}" if project or not is_current else ""
    return f"{_HEADER}{place}\n\n<INSTRUCTIONS>\n{body}\n</INSTRUCTIONS>" if body else None


def _is_global_text(body: str, own_text: str, is_global: bool, files: InstructionFiles, cwd: PurePosixPath) -> bool:
    """Return whether a text without a separator is the user's own file, and not the project's."""
    project, own = [text for _, text in files.list_project_texts(cwd)], files.list_global_texts()
    (own if is_global else project).append(own_text)
    own_score, project_score = (
        sum(_count_shared_lines(text, body) for text in texts if _resembles(text, body)) for texts in (own, project)
    )
    if own_score == project_score and body and (own_score or (is_global and any(project))):
        raise ResumeError(_UNCLEAR)
    return own_score > project_score if own_score or project_score else is_global


def _edit_project(
    joined: str, new: str, recorded: str, files: InstructionFiles, cwd: PurePosixPath, depth: int
) -> tuple[str, str]:
    """Return the old text of the file at a depth, and the project's files joined again with its new text."""
    size, known = len(joined.encode()), files.list_project_texts(cwd)
    # A text beyond today's limit shows that the session had a higher one.
    limit = files.limit if size <= files.limit + _LIMIT_SLACK else size + len(new.encode()) * 2
    splitter = _ProjectSplitter(joined, is_full=size >= limit)
    before = splitter.take_first([text for each, text in known if each < depth])
    after = splitter.take_last([text for each, text in known if each > depth])
    earlier, old, later = splitter.split_rest(recorded, is_deepest=depth == len(cwd.parts))
    before, new = [*before, earlier], match_line_ends(new, old)
    if new.strip() and sum(len(text.encode()) for text in before) >= limit:
        raise ResumeError("the other instruction files fill Codex's limit, so none of this one is sent")
    return old, _join_project([*before, new, later, *after], limit)


def _join_project(texts: list[str], limit: int) -> str:
    kept = []
    for text in texts:
        data = text.encode(errors="replace")[:limit]
        if (shown := data.decode(errors="replace")).strip():
            kept.append(shown)
            limit -= len(data)
    return _FILE_SEPARATOR.join(kept)


class _ProjectSplitter:
    """Takes the other files off both ends of a project's joined text, until the edited one is left."""

    def __init__(self, joined: str, is_full: bool) -> None:
        self._rest, self._may_be_cut = joined, is_full
        self._changed: tuple[list[str], list[str]] = [], []
        """Today's earlier and later files that the session did not have in this form, each from the outside in."""

    def take_first(self, texts: list[str]) -> list[str]:
        taken = []
        for text in texts:
            forms = (form for form in list_spellings(text) if self._holds(form, 0))
            if form := next(forms, None):
                taken.append(form)
                self._rest = self._rest[len(form) + len(_FILE_SEPARATOR) :]
            else:
                self._changed[0].append(text)
        return taken

    def take_last(self, texts: list[str]) -> list[str]:
        taken: list[str] = []
        for text in reversed(texts):
            places = product(self._iter_starts(), list_spellings(text))
            last = (each for each in places if self._ends(*each) and self._holds(each[1], each[0]))
            if found := next(last, None):
                taken.insert(0, found[1])
                self._rest, self._may_be_cut = self._rest[: max(0, found[0] - len(_FILE_SEPARATOR))], False
            elif self._may_be_cut and not _resembles(text, self._rest):
                taken.insert(0, text)  # The limit left no room for it.
            else:
                self._changed[1].append(text)
        return taken

    def split_rest(self, recorded: str, is_deepest: bool) -> tuple[str, str, str]:
        """Return what precedes the file's own text, that text, and what follows it."""
        rest = self._rest
        # A recorded text may have been trimmed, and most files end in a newline.
        forms = [*list_spellings(recorded.rstrip() + "\n"), *list_spellings(recorded)] if recorded.strip() else []
        spans: dict[int, int] = {}
        for start in self._iter_starts():
            if start < max(spans.values(), default=0):
                continue
            for form in forms:
                if self._holds(form, start) and (self._ends(start, form) or not is_deepest):
                    spans.setdefault(start, start + len(form))
        if len(spans) > 1:
            raise ResumeError(_UNCLEAR)
        for start, end in spans.items():
            return rest[:start].removesuffix(_FILE_SEPARATOR), rest[start:end], rest[end + len(_FILE_SEPARATOR) :]
        return self._split_at_gaps()

    def _split_at_gaps(self) -> tuple[str, str, str]:
        """Take off the files that have changed since. Two empty lines part them, if they end in a newline."""
        first, last = ([text for text in texts if _resembles(text, self._rest)] for texts in self._changed)
        if not (first or last):
            return "", self._rest, ""
        pieces = _FILE_GAP.split(self._rest)
        earlier, own, later = pieces[: len(first)], pieces[len(first) : len(pieces) - len(last)], pieces[::-1]
        is_each_found = all(map(_resembles, [*first, *last], [*earlier, *later]))
        if len(pieces) != len(first) + len(last) + 1 or not is_each_found:
            raise ResumeError(_UNCLEAR)
        return _FILE_SEPARATOR.join(earlier), own[0], _FILE_SEPARATOR.join(pieces[len(first) + 1 :])

    def _iter_starts(self) -> Iterator[int]:
        yield 0
        yield from (found.start() + len(_FILE_SEPARATOR) for found in re.finditer(r"\n(?=\n.)", self._rest, re.DOTALL))

    def _holds(self, text: str, start: int) -> bool:
        """Return whether a file starts here, and is followed by another file, by the end or by the limit."""
        if self._rest.startswith(text, start):
            return self._rest[start + len(text) : start + len(text) + len(_FILE_SEPARATOR)] in ("", _FILE_SEPARATOR)
        if not (self._may_be_cut and self._ends(start, text)):
            return False
        shown = self._rest[start:].removesuffix("\ufffd")
        return bool(shown.strip()) and text.startswith(shown)

    def _ends(self, start: int, text: str) -> bool:
        return start + len(text) >= len(self._rest)


def _resembles(text: str, joined: str) -> bool:
    """Return whether a joined text holds a good part of a file's lines."""
    return _count_shared_lines(text, joined) * 4 >= max(1, _count_shared_lines(text, text))


def _count_shared_lines(one: str, other: str) -> int:
    lines = [{line.strip(f" \t{_BOM}") for line in text.splitlines()} for text in (one, other)]
    return sum(any(map(str.isalnum, line)) for line in lines[0] & lines[1])
