"""Read tables from delimited text, workbooks, JSON and JSON Lines. No error message quotes a cell.

`read_table_document` turns bytes into text or worksheets, and `read_sheet` finds the table in either.
"""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

import msgspec

from heeded.ingest.exchange.numbers import NumberCell, TableCell
from heeded.ingest.exchange.table_totals import find_total_rows
from heeded.ingest.exchange.workbooks import WorkbookSheet, is_workbook, read_workbook
from heeded.util.bounded_reads import format_size, read_stream
from heeded.util.errors import HeededError, SizeLimitError
from heeded.util.text import abbreviate_list, pluralize

LARGEST_BYTES = 64 * 2**20
MAX_COLUMNS = 2_000
TOO_MANY_CELLS = "It has more cells than the header. Put quotation marks around a value that holds the separator."
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""The encodings to try, in order of preference.

If all code pages are allowed, a short Windows-1252 file is usually misdetected.
"""
_MAX_CHAOS = 0.9
"""The `chaos` score of charset-normalizer above which Windows-1252 text is really in another script's code page."""
_TITLE_LINES = 20
_EVIDENCE_ROWS = 200
_SEPARATORS = ",;\t|"
_COMMENT_LINE = r"(?:```|//|#)[^\n]*"

TableDocument = str | list[WorkbookSheet]
HeaderScorer = Callable[[Sequence[str]], int]
"""A function that counts the wanted columns that a row names."""


class ParsedSheet(NamedTuple):
    """The header and the rows below it, without empty rows, Markdown fences, repeats of the header and totals."""

    header: list[str]
    rows: list[tuple[str, ...]]
    lines: list[int]
    separator: str
    """Empty for a workbook."""
    unit: str
    """The word for what `lines` counts, for use in messages."""
    notes: list[str]

    def describe_row(self, row: int) -> str:
        return f"{self.unit} {self.lines[row]}"

    def has_extra_cells(self, cells: tuple[str, ...]) -> bool:
        return any(map(str.strip, cells[len(self.header) :]))

    def get_column(self, position: int) -> list[str]:
        return [cells[position] if position < len(cells) else "" for cells in self.rows]


def normalize_column_name(name: str) -> str:
    """Return a column's name without letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name).casefold() or name.strip()


def iter_measurement_cells(header: Sequence[str], column: Callable[[int], Sequence[TableCell]]) -> Iterator[TableCell]:
    """Yield cells that may show a table's decimal mark. Labels such as task 1.2 or version 2.1 do not."""
    for position, name in enumerate(header):
        if not re.search(r"task|case|arm|version|model|date|day|note|name|id\b|verifier|^token$", name, re.IGNORECASE):
            yield from column(position)[:_EVIDENCE_ROWS]


def read_table_document(file: BinaryIO, name: str) -> TableDocument:
    """Read a file or a pipe, up to the size limit of a table."""
    try:
        return parse_table_document(read_stream(file, LARGEST_BYTES), name)
    except SizeLimitError:
        raise HeededError(
            f"{name} is larger than {format_size(LARGEST_BYTES)}. Split it, and give the parts."
        ) from None


def parse_table_document(data: bytes, name: str) -> TableDocument:
    """Turn bytes into a workbook's sheets, or into text with LF line ends."""
    if is_workbook(data):
        return read_workbook(data, name)
    from charset_normalizer import from_bytes

    # Control characters and emoji in a cell must not count against the right encoding, so Unicode is never too messy.
    readings = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    usable = [each for each in readings if each.encoding != "cp1252" or each.chaos < _MAX_CHAOS]
    text = next((str(each) for code in _ENCODINGS for each in usable if code in each.could_be_from_charset), None)
    if text is None or "\0" in text:
        raise HeededError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8, or as .xlsx.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def is_json(text: str) -> bool:
    return bool(re.match(rf'(?:\s*+{_COMMENT_LINE}\n)*+\s*(\{{|\[\s*[]{{"])', text))


def strip_json_comments(text: str) -> str:
    """Blank the comment lines and Markdown fences that pasted JSON often has."""
    return re.sub(rf"\n[ \t]*+{_COMMENT_LINE}", "\n", "\n" + text)[1:]


def try_parse_json(text: str) -> Any:
    """Parse JSON, or return None if the text is not valid JSON."""
    try:
        try:
            return msgspec.json.decode(text)
        except msgspec.DecodeError:
            return json.loads(text)  # Python writes NaN and JavaScript lone surrogates, which msgspec refuses.
    except (ValueError, RecursionError):
        return None


def parse_json_items(text: str) -> tuple[str, Iterator[tuple[int, Any]]]:
    """Return the word for what the numbers count ("item" or "line"), and the numbered values of an array or of JSON
    Lines.
    """
    whole = try_parse_json(text)
    if whole is not None:
        return "item", enumerate(whole if isinstance(whole, list) else [whole], 1)
    lines = enumerate(text.split("\n"), 1)
    return "line", ((number, _parse_json_line(line)) for number, line in lines if line.strip())


def _parse_json_line(line: str) -> Any:
    """Parse one line, allowing a comma after its object or after its last field."""
    line = line.rstrip(", \t")
    body = line[:-1].rstrip()
    return try_parse_json(body[:-1] + "}" if line.endswith("}") and body.endswith(",") else line)


def read_sheet(document: TableDocument, name: str, fit: HeaderScorer) -> ParsedSheet:
    """Find the table. Its header is the opening line that `fit` rates highest, under any separator or on any sheet."""
    sheet = (
        _read_delimited(document, name, fit) if isinstance(document, str) else _choose_worksheet(document, name, fit)
    )
    if len(sheet.header) > MAX_COLUMNS:
        raise HeededError(f"{name} has more than {MAX_COLUMNS:,} columns. Keep only those that you need.")
    totals = find_total_rows(sheet.rows)
    if totals:
        sheet.notes.append(
            f"{name}: skipped {pluralize(len(totals), 'row')} of totals, first at {sheet.describe_row(min(totals))}."
        )
        sheet.rows[:] = [cells for row, cells in enumerate(sheet.rows) if row not in totals]
        sheet.lines[:] = [line for row, line in enumerate(sheet.lines) if row not in totals]
    return sheet


def _rank_header(cells: Sequence[str], fit: HeaderScorer) -> tuple[int, int]:
    """Rank a possible header by its wanted names, and then by its filled cells, so that a missing column can be
    reported.
    """
    filled = [cell for cell in cells[: MAX_COLUMNS + 1] if cell.strip()]
    return fit(filled), len(filled)


def _add_rows(sheet: ParsedSheet, rows: Iterable[tuple[int, list[str]]]) -> ParsedSheet:
    for line, cells in rows:
        text = "".join(cells).strip()
        is_fence = text.startswith("```") and re.fullmatch(r"`+\w*", text)
        if text and not is_fence and cells != sheet.header:
            sheet.rows.append(tuple(cells))  # Unlike lists, these cost the garbage collector one visit each.
            sheet.lines.append(line)
    return sheet


def _read_delimited(text: str, name: str, fit: HeaderScorer) -> ParsedSheet:
    lines = io.StringIO(text)
    try:
        candidates = [
            (next(csv.reader([line], delimiter=separator, skipinitialspace=True), []), start, separator)
            for start, line in enumerate(islice(lines, _TITLE_LINES), 1)
            for separator in _SEPARATORS
        ]
        header, start, separator = max(candidates, key=lambda each: _rank_header(each[0], fit), default=([], 0, ","))
    except csv.Error as error:
        raise HeededError(f"Cannot read {name} as CSV: {error}. Save it as CSV or JSON.") from error
    lines.seek(0)
    reader = csv.reader(islice(lines, start, None), delimiter=separator, skipinitialspace=True, strict=True)

    def iter_numbered_rows() -> Iterator[tuple[int, list[str]]]:
        line = start + 1
        try:
            for cells in reader:
                yield line, cells
                line = start + reader.line_num + 1
        except csv.Error as error:
            problem = f"Cannot read {name}, line {line} as CSV: {error}"
            raise HeededError(f"{problem}. Check its quotation marks.") from error

    return _add_rows(ParsedSheet(header, [], [], separator, "line", []), iter_numbered_rows())


def _choose_worksheet(worksheets: list[WorkbookSheet], name: str, fit: HeaderScorer) -> ParsedSheet:
    sheets = {worksheet.title: _read_worksheet(worksheet, fit) for worksheet in worksheets}
    ranks = {title: (_rank_header(sheet.header, fit)[0], bool(sheet.rows)) for title, sheet in sheets.items()}
    highest = max(ranks.values(), default=(0, False))
    best = [title for title, rank in ranks.items() if rank == highest]
    if all(highest) and any(sheets[title][:2] != sheets[best[0]][:2] for title in best):
        raise HeededError(
            f"{name} has the same columns on the sheets {abbreviate_list(list(map(repr, best)), 5)}. "
            "Hide the sheets that you do not mean, or save each as a file of its own."
        )
    return sheets[best[0]] if best else ParsedSheet([], [], [], "", "row", [])


def _read_worksheet(worksheet: WorkbookSheet, fit: HeaderScorer) -> ParsedSheet:
    # Excel keeps 15 digits, so a whole number reads as its id and 0.1 + 0.2 as 0.3.
    rows = [[c if isinstance(c, str) else NumberCell(f"{c:.15g}") for c in row] for row in worksheet.rows]
    numbered = [(line, cells) for line, cells in enumerate(rows, 1) if any(cells)]
    start, header = max(numbered[:_TITLE_LINES], key=lambda each: _rank_header(each[1], fit), default=(0, []))
    sheet = ParsedSheet(header, [], [], "", f"sheet {worksheet.title!r}, row", [])
    return _add_rows(sheet, (each for each in numbered if each[0] > start))
