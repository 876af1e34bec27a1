"""Read tables from delimited text, workbooks, JSON and JSON Lines. No error message quotes a cell.

`read_table_document` turns bytes into text or worksheets, and `read_sheet` finds the table in either. `find_total_rows`
distinguishes a table's summary rows from real rows that happen to be named "total".
"""

import csv
import io
import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice, zip_longest
from typing import Any, BinaryIO, NamedTuple

import msgspec

from heeded.ingest.exchange.numbers import NumberCell, TableCell, parse_pass_fail, read_numbers
from heeded.ingest.exchange.workbooks import WorkbookSheet, is_workbook, read_workbook
from heeded.util.bounded_reads import format_size, read_stream
from heeded.util.errors import HeededError, SizeLimitError
from heeded.util.text import abbreviate_list, pluralize

TextRow = Sequence[str]

_SUMS = (
    r"(?:grand |sub[ -]?)?totals?|sum|summe|gesamt(?:summe|ergebnis)?|totale|totaal|summa|total général"
    r"|итого|合計|合计|总计"
)
_MEANS = "average|avg|mean|overall|mittelwert|durchschnitt|moyenne|promedio|grand total"
_FIGURES = r"median|count|min|max|sd|std\.?(?: ?dev)?|stdev|standard deviation|variance"
_LABEL = re.compile(
    rf"[\s*#=]*(?:(?:{_SUMS}|{_MEANS}|{_FIGURES})(?: \w+)?(?:\s*[:(=\d].*)?|.{{1,60}} (?:sub)?total|Σ)[\s*:]*",
    re.IGNORECASE,
)
_FILLERS = ("", "-", "\u2013", "\u2014", "all", "(all)", "*")
_FIGURE = re.compile(r"[\s($€£¥+-]*\d")


def find_total_rows(rows: Sequence[TextRow]) -> set[int]:
    """Find the rows that summarise other rows. The label alone is not enough, since a task or a rule may be called
    "total".

    A summary row's numbers are the sums or means of other rows. Alternatively, it stands below the table, holds only
    figures, and lacks the shape that all other rows have.
    """
    labels = set(filter(_LABEL.fullmatch, set(chain.from_iterable(rows))))
    if not labels:
        return set()
    named: dict[tuple[str, int], list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        if not labels.isdisjoint(row):
            label = next(cell for cell in row if cell in labels)
            named[label, row.index(label)].append(index)
    table = _TotalsDetector(rows, set(chain.from_iterable(named.values())))
    totals = set()
    for (label, at), indices in named.items():
        # A real name adds up by chance in one arm, but hardly in all.
        if all(table.is_sum_of_rows(index, label, at) for index in indices):
            totals.update(indices)
        else:
            totals.update(i for i in indices if table.is_footer(i, label, at) or table.is_subtotal(i, label, at))
    # Below a footer's first total stand its other figures, such as a median.
    first = min((index for index in totals if table.plain and index > table.plain[-1]), default=len(rows))
    totals.update(index for index in table.labelled if index > first)
    return totals


def _is_filled(cell: str) -> bool:
    return cell.strip().lower() not in _FILLERS


def _get_cell(row: TextRow, column: int) -> str:
    return row[column] if column < len(row) else ""


class _ColumnSummary(NamedTuple):
    measured: int
    nonzero: int
    distinct: int
    total: float


class _SummedRowGroup:
    """Rows that a total may summarise. Each column is summed only once."""

    def __init__(self, table: "_TotalsDetector") -> None:
        self.table = table
        self.rows: list[int] = []
        self._summaries: dict[int, _ColumnSummary] = {}

    def summarize(self, column: int) -> _ColumnSummary:
        if column not in self._summaries:
            values = [value for row in self.rows if (value := self.table.get_number(row, column)) is not None]
            self._summaries[column] = _ColumnSummary(len(values), sum(map(bool, values)), len(set(values)), sum(values))
        return self._summaries[column]


class _TotalsDetector:
    """Tests whether the rows that are labelled like totals really are totals.

    The `plain` rows are the other data rows.
    """

    def __init__(self, rows: Sequence[TextRow], labelled: set[int]) -> None:
        self.rows, self.labelled = rows, labelled
        self.width = max(map(len, rows))
        # A remark has one cell, where the table has several.
        least = min(self.width, 2)
        self.plain = [i for i, row in enumerate(rows) if i not in labelled and sum(map(bool, row)) >= least]
        self._numbers: dict[int, dict[TableCell, float]] = {}
        self._groups: dict[tuple[int, ...], dict[tuple[str, ...], _SummedRowGroup]] = {}

    def get_number(self, index: int, column: int) -> float | None:
        if column not in self._numbers:
            values = read_numbers(_get_cell(row, column) for row in self.rows).values
            self._numbers[column] = {cell: value for cell, value in values.items() if value == value}
        return self._numbers[column].get(_get_cell(self.rows[index], column))

    @cached_property
    def shape(self) -> list[tuple[bool, bool]]:
        """For each column, whether every plain row fills it, and whether any has a figure in it."""
        rows = [self.rows[index] for index in self.plain]
        columns = list(map(set, zip_longest(*rows, fillvalue="")))
        columns += [{""} if rows else set()] * (self.width - len(columns))
        return [(all(map(_is_filled, cells)), any(map(_FIGURE.match, cells))) for cells in columns]

    def _get_other_cells(self, index: int, at: int) -> dict[int, str]:
        return {column: cell for column, cell in enumerate(self.rows[index]) if column != at and _is_filled(cell)}

    def is_subtotal(self, index: int, label: str, at: int) -> bool:
        """Return whether a row is an Excel subtotal, which is named after the group above it and holds only figures."""
        is_named_so = index > 0 and label.casefold() == f"{_get_cell(self.rows[index - 1], at)} total".casefold()
        others = self._get_other_cells(index, at)
        lacks_a_label = any(self.shape[c][0] for c in range(self.width) if c != at and c not in others)
        return is_named_so and lacks_a_label and all(map(_FIGURE.match, others.values()))

    def is_footer(self, index: int, label: str, at: int) -> bool:
        is_last = not self.plain or index > self.plain[-1]
        others = self._get_other_cells(index, at)
        if not (is_last or "sub" in label.lower()):
            return False
        if not all(_FIGURE.match(cell) or _LABEL.fullmatch(cell) for cell in others.values()):
            return False
        if any(self.shape[column][0] for column in range(self.width) if column != at and column not in others):
            return True
        # In a full row, a lone figure under a column of words is a count.
        if len(others) != 1 or not self.plain:
            return False
        [(column, cell)] = others.items()
        return not self.shape[column][1] and parse_pass_fail(cell) is None

    def is_sum_of_rows(self, index: int, label: str, at: int) -> bool:
        """Compare a row with the block just above it, and with all rows that share its other labels, such as an arm."""
        others = self._get_other_cells(index, at)
        figures = [c for c, cell in others.items() if _FIGURE.match(cell) and self.get_number(index, c) is not None]
        words = tuple(column for column in others if column not in figures)
        least = 2 if words or (self.plain and index < self.plain[-1]) else min(len(self.plain), 1)
        return bool(figures) and any(
            any(self._matches_group(index, column, group, label, least) for column in figures)
            and all(self._matches_group(index, column, group, label, 0) for column in figures)
            for group in self._iter_candidate_groups(index, words)
            if group.rows or not self.plain
        )

    def _iter_candidate_groups(self, index: int, words: tuple[int, ...]) -> Iterator[_SummedRowGroup]:
        def key(row: int) -> tuple[str, ...]:
            return tuple(_get_cell(self.rows[row], column) for column in words)

        start, above = index, _SummedRowGroup(self)
        while start and start - 1 not in self.labelled:
            start -= 1
        above.rows = [row for row in range(start, index) if key(row) == key(index)]
        yield above
        if words not in self._groups:
            self._groups[words] = defaultdict(lambda: _SummedRowGroup(self))
            for row in self.plain:
                self._groups[words][key(row)].rows.append(row)
        alike = self._groups[words][key(index)]
        if alike.rows and not alike.rows[0] < index < alike.rows[-1]:
            yield alike

    def _matches_group(self, index: int, column: int, group: _SummedRowGroup, label: str, least: int) -> bool:
        """Return whether a cell summarises a group, in which at least `least` rows must contribute."""
        summary, size = group.summarize(column), len(group.rows)
        given, cell, label = self.get_number(index, column) or 0, self.rows[index][column], label.lower()
        decimals = len(match[1]) if (match := re.search(r"[.,](\d+)\D*$", cell)) else 0
        decimals += 2 * ("%" in cell)
        # A figure with one decimal is near a mean too easily.
        rounding = 0.5 * 10**-decimals if decimals > 1 or abs(given) >= 100 else 0
        results = [summary.total] if summary.nonzero >= least else []
        if summary.measured and (not least or (summary.distinct > 1 and re.search(_MEANS, label))):
            results.append(summary.total / summary.measured)
        if size >= least and (not summary.measured or "count" in label):
            results.append(size)
        return any(abs(result - given) <= rounding + 1e-9 * abs(given) for result in results)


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
