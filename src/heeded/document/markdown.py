"""Render a document as GitHub-flavoured Markdown, in which no text can start markup, a mention or a link."""

import re
from collections.abc import Iterator
from itertools import groupby

from heeded.document import (
    Document,
    DocumentBlock,
    FiguresBlock,
    FindingBlock,
    HeadingBlock,
    ParagraphBlock,
    PlotBlock,
    TableBlock,
    TableCell,
    VerbatimBlock,
    normalize_spans,
)
from heeded.document.forest import tabulate_plot
from heeded.document.formatting import escape_controls

# An underscore inside a word is no emphasis. The rest would start markup, a mention, a link or a list.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$!#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+](?=[- ])")
_LIST_MARKER = re.compile(r"^(\d+)([.)])(?= |$)|^()([-+])$")


def render_markdown(document: Document) -> str:
    parts = [f"# {_escape(document.title)}"] if document.title else []
    for is_list, blocks in groupby(document.blocks, key=_is_list_item):
        texts = [text for block in blocks for text in _render_block(block) if text]
        parts += ["\n".join(texts)] if is_list else texts
    return "\n\n".join(filter(None, parts)) + "\n"


def _is_list_item(block: DocumentBlock) -> bool:
    return isinstance(block, FindingBlock) or (isinstance(block, ParagraphBlock) and block.role == "item")


def _render_block(block: DocumentBlock) -> Iterator[str]:
    match block:
        case HeadingBlock():
            yield f"## {_escape([block.title, *block.note])}"
        case ParagraphBlock():
            text = _escape_line(block.spans)
            yield text and {"text": "{}", "lead": "**{}**", "item": "- {}", "warning": "> {}"}[block.role].format(text)
        case FiguresBlock():
            yield "\n".join(_iter_figures(block))
        case TableBlock():
            yield _render_table(block)
        case FindingBlock():
            yield f"- {_escape_line(f'{block.message} ({block.severity}, {block.grade})')}"
            yield f"  - {_escape(f'Next: {block.step} {block.place}')}"
        case PlotBlock():
            yield _escape_line(block.plot.title)
            yield _render_table(tabulate_plot(block.plot))
        case VerbatimBlock():
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", block.text))])
            yield "\n".join([fence, *map(escape_controls, block.text.split("\n")), fence])


def _iter_figures(figures: FiguresBlock) -> Iterator[str]:
    label = ""
    for given, value in figures.rows:
        label = normalize_spans(given)[0][0] or label
        yield f"- {_escape_line([f'{label[:1].upper()}{label[1:]}: ', *normalize_spans(value)])}"


def _render_table(table: TableBlock) -> str:
    if not (table.rows or table.header):
        return ""
    header = table.header or [""] * len(table.rows[0])
    rule = ["---:" if table.is_right_aligned(column) else "---" for column in range(len(header))]
    rows = [map(_escape, header), rule, *(map(_escape, row) for row in table.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _escape(cell: TableCell) -> str:
    """Escape text as one line. The spans are joined first, since markup could begin in one and end in the next."""
    text = "".join(char if char.isprintable() else " " for content, _ in normalize_spans(cell) for char in content)
    return _MARKUP.sub(r"\\\g<0>", text.strip())


def _escape_line(cell: TableCell) -> str:
    """Escape text that begins a line, where a number or a dash would start a list."""
    return _LIST_MARKER.sub(r"\1\3\\\2\4", _escape(cell))
