"""Distinguish a table's summary rows from real rows that happen to be named "total"."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, zip_longest
from typing import NamedTuple

from heeded.ingest.exchange.numbers import TableCell, parse_pass_fail, read_numbers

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
