"""Splits Markdown into passages, and gives each its headings, lead-ins, examples and exceptions."""

import re
from functools import cache
from typing import TYPE_CHECKING

from msgspec.structs import replace

from heeded.rules.derivation.inline import (
    find_link_targets,
    iter_sentences,
    parse_code_block,
    read_polarity,
    read_sign,
    remove_markup,
    split_label,
)
from heeded.rules.derivation.passages import MAX_OUTLINE_COMMANDS, CodeBlock, Outline, Passage, Polarity, TableCell
from heeded.rules.derivation.vocabulary import find_code_spans, is_command, is_known_command, is_path
from heeded.util.digests import FRONT_MATTER

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

MAX_TEXT_CHARS = 256_000
MAX_LINES = 5_000
MAX_LINE_CHARS = 4_000
_MAX_PARAGRAPH_SENTENCES = 20
_MAX_CONTEXT_CHARS = 300

_COMMENT_LINES = re.compile(r"^[ \t]{0,8}<!--(?:(?!<!--).){0,4000}?-->", re.MULTILINE | re.DOTALL)
_TAG_LINE = re.compile(r"</?[A-Za-z][\w-]*(?: [^<>]*)?>")
_CHECKBOX = re.compile(r"\[[ xX]\]\s+")
_BOLD_LINE = re.compile(r"[^\w*]{0,4}\*\*[^*]{1,100}\*\*:?(?: \([^()]*\):?)?")
_OWN_EXCEPTION = re.compile(
    r"`[^`]*`|\b(?P<word>unless|except(?:ing)?|other than|apart from|with the exception of|excluding)\b", re.IGNORECASE
)
_EXCEPTION = re.compile(
    r"\W{0,4}(?:(?:the |an? )?(?:only |one |sole |single |allowed |narrow )?exceptions?"
    r"(?: ?[:(—\u2013-]|$| (?:is|are|to|for)\b)"
    r"|except\b|unless\b|however\b|but\b|this (?:rule )?does(?: not|n't) apply)",
    re.IGNORECASE,
)
_PERMISSION = re.compile(
    r"(?<!not )(?<!never )\b(?:(?:is|are|'s) (?:also |still |only )?"
    r"(?:fine|ok|okay|allowed|acceptable|permitted|exempt)"
    r"|(?:may|can) (?:still |be )?skip(?:ped)?|(?:is|are) the (?:only |one )?exception)\b",
    re.IGNORECASE,
)
_ORDERING_COMMENT = re.compile(
    r"\W{1,8}(?:[A-Z]+: |[\w ]{1,20} (?:must|should) )?(?i:always|never|not|do not|don't) \S+ \S"
    r"|.{0,80}\b(?i:run|pass|required|mandatory)\b.{0,30} (?i:before|after|if you) \S"
)
_PLAIN_LANGUAGES = ("", "text", "txt", "plaintext", "tree")
_TREE_ENTRY = re.compile(
    r"[\s│├└─|+`-]{0,60}(?P<name>[\w.*][\w.*/-]{0,200})(?:\s{1,80}(?:#|//|←|<-|—|-|\() ?(?P<note>.*))?"
)
_NO_EDITS = re.compile(r"(?i)\b(?:never|do not|don't) (?:\w+[ -])?(?:edit|modify|touch)\b")
_NEGATIVE = re.compile(r"(?i)\b(?:never|not|no|avoid|instead|rather)\b|n't")
_WRONG_COLUMN = re.compile(r"\b(?:instead of|not|never|don't|avoid|wrong|bad|banned|forbidden)\b", re.IGNORECASE)


@cache
def _build_parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # Tags wrap ordinary Markdown in these files, and indentation is rarely meant as code.
    return MarkdownIt("commonmark").enable("table").disable(["inline", "text_join", "code", "html_block", "reference"])


def split_passages(text: str) -> list[Passage]:
    """Split a text into passages, in order. Front matter, comments and what is past the size limits are left out."""
    text = text[:MAX_TEXT_CHARS].removeprefix("﻿").replace("\r\n", "\n").replace("\r", " ")
    front_matter = FRONT_MATTER.match(text)
    outline = Outline(
        is_skill=bool(front_matter and re.search(r"^name:", front_matter[0], re.MULTILINE)), lowered=text.lower()
    )
    text = _COMMENT_LINES.sub(_keep_line_breaks, FRONT_MATTER.sub(_keep_line_breaks, text, count=1))
    lines = [
        "" if len(line) > MAX_LINE_CHARS or "\0" in line or _TAG_LINE.fullmatch(line.strip()) else line
        for line in text.split("\n")[:MAX_LINES]
    ]
    builder = _PassageBuilder(lines, outline)
    for token in _build_parser().parse("\n".join(lines)):
        builder.add(token)
    return builder.passages


def _keep_line_breaks(match: re.Match[str]) -> str:
    return "\n" * match[0].count("\n")


class _Container:
    """The document or a list item, with the passage in it that introduces whatever comes next."""

    def __init__(self, lead_ins: tuple[Passage, ...], is_numbered: bool = False) -> None:
        self.lead_ins = lead_ins
        self.is_numbered = is_numbered
        self.introduction: Passage | None = None
        self.last: Passage | None = None
        self.previous_item: Passage | None = None


class _PassageBuilder:
    def __init__(self, lines: list[str], outline: Outline) -> None:
        self.passages: list[Passage] = []
        self._outline = outline
        self._lines = lines
        self._headings: list[tuple[int, Passage]] = []
        self._containers = [_Container(())]
        self._opened: Token | None = None
        self._columns: list[str] = []
        self._cells: list[str] = []
        self._row_line = 0

    def add(self, token: "Token") -> None:
        container = self._containers[-1]
        start, end = token.map or (0, 0)
        match token.type:
            case "list_item_open":
                self._containers.append(_Container(self._get_lead_ins(), token.markup in ".)"))
            case "list_item_close":
                self._containers.pop()
                self._containers[-1].previous_item = container.last
            case "bullet_list_open" | "ordered_list_open":
                container.previous_item = None
            case "bullet_list_close" | "ordered_list_close" | "table_close" | "hr":
                container.introduction = container.last = None
                self._columns = []
            case "tr_open":
                self._cells, self._row_line = [], start + 1
            case "tr_close" if not self._columns:
                self._columns = self._cells
            case "tr_close":
                self._add_row()
            case "fence":
                self._add_block(token, start + 1, end)
            case "inline" if self._opened and self._opened.type == "heading_open":
                self._add_heading(token.content, int(self._opened.tag[1]), start + 1)
            case "inline" if self._opened and self._opened.type == "paragraph_open":
                self._add_paragraph([each.strip() for each in token.content.split("\n")], start + 1)
            case "inline":
                self._cells.append(remove_markup(token.content))
        self._opened = token

    def _get_lead_ins(self) -> tuple[Passage, ...]:
        container = self._containers[-1]
        return (*container.lead_ins, container.introduction) if container.introduction else container.lead_ins

    def _inherit_polarity(self, lead_ins: tuple[Passage, ...]) -> Polarity | None:
        """Only the nearest lead-in counts: what stands under "Never do X" is usually the way to avoid X."""
        if lead_ins:
            return read_polarity(lead_ins[-1].text)
        return read_polarity(self._headings[-1][1].text) if self._headings else None

    def _place(self, passage: Passage, lead_ins: tuple[Passage, ...]) -> None:
        passage.lead_ins, passage.outline = lead_ins, self._outline
        passage.headings = tuple(each.text[:_MAX_CONTEXT_CHARS] for _, each in self._headings)
        parent = lead_ins[-1] if lead_ins else self._headings[-1][1] if self._headings else None
        if parent and passage.kind != "heading":
            parent.children.append(passage)
        if lead_ins and _EXCEPTION.match(lead_ins[-1].text):
            for each in lead_ins[-1].preceding[-2:] or lead_ins[-2:-1]:
                each.exceptions.append(passage.text)
        if (
            passage.kind == "sentence"
            and "`" in passage.text
            and not passage.polarity
            and not _NEGATIVE.search(passage.text)
        ):
            self._outline.named_commands += filter(is_known_command, find_code_spans(passage.text))
        self.passages.append(passage)

    def _add_heading(self, source: str, level: int, line: int) -> None:
        source = source.replace("\n", " ")
        self._headings = [each for each in self._headings if each[0] < level]
        passage = _build_sentence(source, line, line)
        passage.kind = "heading"
        if level == 1 and not any(each.kind == "heading" for each in self.passages[:20]) and len(self.passages) < 20:
            self._outline.title = passage.text
        self._place(passage, ())
        self._headings.append((level, passage))
        self._containers[-1].introduction = self._containers[-1].previous_item = None
        self._containers[-1].last = passage

    def _add_paragraph(self, lines: list[str], first_line: int) -> None:
        container, is_item = self._containers[-1], len(self._containers) > 1
        checkbox = _CHECKBOX.match(lines[0])
        lines[0] = lines[0][checkbox.end() :] if checkbox else lines[0]
        above = container.last or container.previous_item or (self._containers[-2].previous_item if is_item else None)
        lead_ins = container.lead_ins
        if container.introduction and _BOLD_LINE.fullmatch(container.introduction.quote) and lines[0][:2] != "**":
            lead_ins = self._get_lead_ins()
        paragraph: list[Passage] = []
        for line, end_line, source in iter_sentences(lines, first_line):
            passage = _build_sentence(source, line, end_line)
            if not any(map(str.isalpha, passage.text)):
                continue
            if len(paragraph) == _MAX_PARAGRAPH_SENTENCES:
                paragraph = []
            if paragraph and _BOLD_LINE.fullmatch(source):
                lead_ins = container.lead_ins
            elif paragraph and paragraph[-1].text.endswith(":"):
                lead_ins = (*container.lead_ins, paragraph[-1])
            passage.is_item, passage.is_numbered, passage.is_checkbox = is_item, container.is_numbered, bool(checkbox)
            passage.polarity = read_sign(passage.text) or (read_polarity(passage.label) if passage.label else None)
            if not passage.polarity and (not paragraph or lead_ins[-1:] == (paragraph[-1],)):
                passage.polarity = self._inherit_polarity(lead_ins)
            self._place(passage, lead_ins)
            _record_exception(passage, paragraph, above)
            paragraph.append(passage)
            passage.paragraph = paragraph
        if paragraph and is_item and container.last is None:
            earlier = self._containers[-2].previous_item
            for each in earlier.paragraph if earlier else ():
                each.next_item = paragraph[0]
            for each in paragraph if earlier and earlier.paragraph and container.is_numbered else ():
                each.first_step = earlier and (earlier.first_step or earlier.paragraph[0])
        if paragraph:
            last = container.last = paragraph[-1]
            opens = (
                last.text.endswith(":") or _BOLD_LINE.fullmatch(last.quote) or re.search(r"\bfollowing\b", last.text)
            )
            container.introduction = last if opens else paragraph[0] if is_item else None

    def _add_row(self) -> None:
        source = self._lines[self._row_line - 1].strip()
        text = " | ".join(self._cells)
        passage = Passage(kind="row", line=self._row_line, end_line=self._row_line, quote=source, text=text, body=text)
        passage.links = find_link_targets(source)
        passage.cells = [
            TableCell(column, cell, _read_column_polarity(column) or read_sign(cell))
            for column, cell in zip(self._columns, self._cells, strict=False)
        ]
        passage.exceptions = _find_own_exceptions(text)
        passage.polarity = self._inherit_polarity(self._get_lead_ins())
        self._place(passage, self._get_lead_ins())

    def _add_block(self, token: "Token", line: int, end_line: int) -> None:
        container, lead_ins = self._containers[-1], self._get_lead_ins()
        language = (token.info.split() or [""])[0].lower()
        block = parse_code_block(token.content, language, line, end_line, self._inherit_polarity(lead_ins))
        owner = container.last or container.previous_item
        if owner:
            owner.blocks.append(block)
            if owner.kind != "heading" and owner not in lead_ins:
                lead_ins = (*lead_ins, owner)
        if block.is_shell:
            self._add_commands(block, lead_ins)
        if language in _PLAIN_LANGUAGES:
            self._add_tree_notes(block, lead_ins)
        if len(self._containers) == 1:
            container.introduction = None

    def _add_commands(self, block: CodeBlock, lead_ins: tuple[Passage, ...]) -> None:
        """Add a shell block's commands, and those of its comments that give an order."""
        commands = {each.line: each for each in block.lines if is_command(each.text)}
        for line in range(block.line + 1, block.end_line):
            source = self._lines[line - 1].strip()
            if command := commands.get(line):
                text = f"`{command.text.replace('`', '')}`"
                passage = Passage(kind="command", line=line, end_line=line, quote=source, text=text, body=text)
                passage.label, passage.polarity = command.comment or command.caption, command.polarity
                self._place(passage, lead_ins)
                if command.polarity != "dont" and len(self._outline.shown_commands) < MAX_OUTLINE_COMMANDS:
                    self._outline.shown_commands.append(command.text)
            elif source.startswith("# ") and _ORDERING_COMMENT.match(source):
                passage = _build_sentence(source[2:], line, line)
                passage.paragraph = [passage]
                if captioned := [each for each in block.lines[:100] if each.caption == source[2:].strip()]:
                    lines = [replace(each, caption="", polarity=None) for each in captioned]
                    passage.blocks.append(CodeBlock(line, captioned[-1].line, block.language, True, lines))
                self._place(passage, lead_ins)

    def _add_tree_notes(self, block: CodeBlock, lead_ins: tuple[Passage, ...]) -> None:
        """Add the entries of a drawn folder tree whose notes forbid edits, each as a row with its whole path."""
        folders: list[tuple[int, str]] = []
        for line in range(block.line + 1, block.end_line):
            source = self._lines[line - 1]
            if not (entry := _TREE_ENTRY.fullmatch(source)):
                continue
            depth, name, note = entry.start("name"), entry["name"], entry["note"] or ""
            folders = [each for each in folders if each[0] < depth]
            path = "".join(each for indent, each in folders[-2:] if indent) + name  # The top may be the project.
            if name.endswith("/"):
                folders.append((depth, name))
            if _NO_EDITS.search(note) and is_path(path):
                text = f"`{path}` | {note}"
                row = Passage(kind="row", line=line, end_line=line, quote=source.strip(), text=text, body=text)
                row.cells = [TableCell("Path", f"`{path}`", None), TableCell("Note", note, None)]
                self._place(row, lead_ins)


def _build_sentence(source: str, line: int, end_line: int) -> Passage:
    text = remove_markup(source)
    label, body = split_label(source, text)
    return Passage(
        kind="sentence",
        line=line,
        end_line=end_line,
        quote=source,
        text=text,
        label=label,
        body=body,
        links=find_link_targets(source),
        exceptions=_find_own_exceptions(text),
    )


def _find_own_exceptions(text: str) -> list[str]:
    match = next((each for each in _OWN_EXCEPTION.finditer(text) if each["word"]), None)
    return [text[match.start() :]] if match else []


def _record_exception(passage: Passage, paragraph: list[Passage], above: Passage | None) -> None:
    """Attach "Exception: ..." to what it follows. A mere permission counts only within a paragraph or an item."""
    parents = [each for each in passage.lead_ins[-1:] if each.is_item]
    if _EXCEPTION.match(passage.text):
        excepted = paragraph or [*(above.paragraph if above else ()), *parents]
    elif _PERMISSION.search(passage.text):
        excepted = paragraph or parents
    else:
        return
    for each in excepted:
        each.exceptions.append(passage.text)


def _read_column_polarity(column: str) -> Polarity | None:
    return "dont" if _WRONG_COLUMN.search(column) else read_polarity(column)
