"""Forest plots: the record, the geometry that all renderers share, and the plot in characters or as a table.

In characters, shapes carry all of the meaning, and colour only repeats it. `forest_svg.py` has the drawings.
"""

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from msgspec import Struct

from heeded.document import Document, TableBlock, TableCell, TextStyle
from heeded.document.formatting import escape_controls

_TASKS_AT_EACH_END = 5
_MARGIN = 0.03
_MIN_RATIO = 1e-3
_MAX_TASKS = 20
_MIN_CELLS = 15
_BARS = "▁▂▃▄▅▆▇█"
_GAP = 2


class ForestRow(Struct, kw_only=True):
    """One row of a forest plot: a task's estimate or a pooled one. `decides` marks the row that gives the verdict."""

    label: str
    estimate: float | None
    interval: tuple[float, float] | None = None
    note: str = ""
    decides: bool = False


class ForestPlot(Struct, kw_only=True):
    title: str
    relative: bool
    """Whether the values are relative changes, on a log axis. Otherwise they are differences of rates."""
    lower_is_better: bool | None
    """None if the better direction was not stated."""
    min_effect: float
    note_heading: str
    tasks: list[ForestRow]
    """The tasks that have an estimate, from the lowest to the highest."""
    pooled: list[ForestRow]


class MiddleTasks(NamedTuple):
    """The tasks between the extremes, drawn as one histogram."""

    estimates: list[float]

    @property
    def label(self) -> str:
        return f"{len(self.estimates):,} more tasks"

    def counts(self, axis: "ForestAxis", bins: int) -> list[int]:
        counts = [0] * bins
        for estimate in self.estimates:
            counts[axis.cell(estimate, bins)] += 1
        return counts


class ForestAxis(NamedTuple):
    low: float
    high: float
    relative: bool

    def share(self, value: float) -> float:
        """Return a value's position along the axis, from 0 to 1. Past either end it is below 0 or above 1."""
        return (_scale_value(value, self.relative) - self.low) / (self.high - self.low)

    def cell(self, value: float, cells: int) -> int:
        return min(cells - 1, max(0, math.floor(self.share(value) * cells)))

    def ticks(self) -> list[tuple[float, str]]:
        """Return round tick values, zero first and then outwards, so that a renderer can drop those that collide."""
        if self.relative and self.high - self.low > 1:
            values = [0, -0.5, 1, -0.75, 3, -0.9, 9, -0.99, 99, 999, 0.5, -0.25]
        else:
            step = next((s for s in (0.005, 0.01, 0.02, 0.05, 0.1, 0.25) if (self.high - self.low) / s <= 6), 0.5)
            values = sorted((step * count for count in range(-8, 9)), key=abs)
        unit = "%" * self.relative
        inside = [value for value in values if 0 <= self.share(value) <= 1 and (value > -1 or not self.relative)]
        return [(value, f"{value * 100:+,g}{unit}" if value else "0") for value in inside]


def _scale_value(value: float, relative: bool) -> float:
    return math.log(max(1 + value, _MIN_RATIO)) if relative else value


def fit_axis(forest: ForestPlot) -> ForestAxis:
    """Fit an axis to zero, the minimum effect and every estimate. An interval far wider than those runs off the end."""
    marks = [*forest.tasks, *forest.pooled]
    values = [0, -min(forest.min_effect, 0.9), forest.min_effect]
    values += [mark.estimate for mark in marks if mark.estimate is not None]
    points = [_scale_value(value, forest.relative) for value in values]
    reach = 2 * max(max(points) - min(points), 0.5)
    ends = [_scale_value(end, forest.relative) for mark in marks for end in mark.interval or ()]
    low = max(min(points + ends), min(points) - reach)
    high = min(max(points + ends), max(points) + reach)
    margin = (high - low) * _MARGIN or 0.05
    return ForestAxis(low - margin, high + margin, forest.relative)


def select_task_rows(forest: ForestPlot, most: int | None) -> Sequence[ForestRow | MiddleTasks]:
    """Return the task rows. With more than `most`, those between the extremes are collapsed into a histogram."""
    if most is None or len(forest.tasks) <= most:
        return forest.tasks
    middle = [
        mark.estimate for mark in forest.tasks[_TASKS_AT_EACH_END:-_TASKS_AT_EACH_END] if mark.estimate is not None
    ]
    return [*forest.tasks[:_TASKS_AT_EACH_END], MiddleTasks(middle), *forest.tasks[-_TASKS_AT_EACH_END:]]


def label_axis_ends(forest: ForestPlot) -> tuple[str, str]:
    if forest.lower_is_better is None:
        return "lower", "higher"
    return ("better", "worse") if forest.lower_is_better else ("worse", "better")


def format_change(value: float, relative: bool) -> str:
    """Format a change in percentage points (a rate) or per cent (an amount).

    A tiny value keeps its sign and one digit.
    """
    size, unit = abs(value) * 100, "%" * relative
    if size < 1e-9:
        return f"0{unit}"
    digits = ".1g" if size < 0.05 else ".1f" if size < 99.95 else ",.0f" if size < 1e6 else ".0e"
    return f"{value * 100:+{digits}}{unit}"


def format_interval(interval: tuple[float, float], relative: bool) -> str:
    return f"{format_change(interval[0], relative)} to {format_change(interval[1], relative)}"


def shorten_labels(labels: Sequence[str], room: int) -> list[str]:
    """Shorten labels to `room` cells, dropping their common prefix and then their middle, to keep them distinct."""
    from rich.cells import cell_len, set_cell_size

    if len(labels) > 1 and max(map(cell_len, labels)) > room:
        alike = takewhile(lambda letters: len(set(letters)) == 1, zip(*labels, strict=False))
        shared = "".join(letters[0] for letters in alike)
        cut = max(shared.rfind(separator) for separator in "-_/: ") + 1
        labels = [f"…{label[cut:]}" for label in labels] if cut > 1 else labels
    tail = (room - 1) // 2
    return [
        label
        if cell_len(label) <= room
        else f"{set_cell_size(label, room - 1 - tail)}…{set_cell_size(label[::-1], tail)[::-1]}"
        for label in labels
    ]


def draw_in_characters(forest: ForestPlot, width: int, *, every_task: bool) -> Document:
    """Lay a plot out as a heading, a table and a key that fit into `width` cells."""
    from rich.cells import cell_len

    document = Document()
    rows = [*select_task_rows(forest, None if every_task else _MAX_TASKS), *forest.pooled]
    marks = [row for row in rows if isinstance(row, ForestRow)]
    figures = max(len(_format_estimate(mark, forest)) for mark in marks)
    notes = max(len(forest.note_heading), *(len(mark.note) for mark in marks))
    shared = width - figures - notes - 4 * _GAP
    labels = _fit_labels(rows, len(rows) - len(forest.pooled), max(_MIN_CELLS, shared * 9 // 20))
    cells = max(_MIN_CELLS, shared - max(map(cell_len, labels)))
    axis = fit_axis(forest)
    background = [" "] * cells
    background[axis.cell(-forest.min_effect, cells)] = background[axis.cell(forest.min_effect, cells)] = "┊"
    background[axis.cell(0, cells)] = "│"

    table: list[list[TableCell]] = []
    for index, (row, label) in enumerate(zip(rows, labels, strict=True)):
        if isinstance(row, MiddleTasks):
            table.append([(label, "muted"), _draw_histogram(row, axis, background), "", ""])
            continue
        pooled = index >= len(rows) - len(forest.pooled)
        style: TextStyle = "strong" if row.decides else ""
        line = _draw_interval(row, axis, background, "◆" if row.decides else "◇" if pooled else "●")
        table.append(
            [(label, style), (line, style), (_format_estimate(row, forest), style), (row.note, style or "muted")]
        )
    if forest.tasks:
        table.insert(-len(forest.pooled), ["", "".join(background), "", ""])
    table += [["", (line, "muted"), "", ""] for line in _draw_ruler(axis, cells)]
    left, right = label_axis_ends(forest)
    document.add_heading(forest.title)
    document.add_table(
        table,
        header=("", f"← {left}".ljust(cells - len(right) - 2) + f"{right} →", "", forest.note_heading),
        right="llrr",
    )
    key = ["◆ decides", *["● one task"] * bool(forest.tasks), *["┊ minimum effect"] * ("┊" in background)]
    key += ["--all lists every task"] * (len(marks) < len(rows))
    document.add_line(("   ".join(key), "muted"), indent=2)
    return document


def _fit_labels(rows: list[ForestRow | MiddleTasks], tasks: int, room: int) -> list[str]:
    names = iter(
        shorten_labels([escape_controls(row.label) for row in rows[:tasks] if isinstance(row, ForestRow)], room)
    )
    return [
        next(names) if index < tasks and isinstance(row, ForestRow) else row.label for index, row in enumerate(rows)
    ]


def _format_estimate(mark: ForestRow, forest: ForestPlot) -> str:
    return "-" if mark.estimate is None else format_change(mark.estimate, forest.relative)


def _draw_interval(mark: ForestRow, axis: ForestAxis, background: list[str], point: str) -> str:
    line, cells = background.copy(), len(background)
    if mark.interval:
        low, high = mark.interval
        first, last = axis.cell(low, cells), axis.cell(high, cells)
        line[first : last + 1] = "─" * (last + 1 - first)
        # Only an interval that truly holds zero is drawn across the zero line.
        line[axis.cell(0, cells)] = "┼" if low <= 0 <= high else "│"
        if axis.share(low) < 0:
            line[0] = "<"
        if axis.share(high) > 1:
            line[-1] = ">"
    if mark.estimate is not None:
        line[axis.cell(mark.estimate, cells)] = point
    return "".join(line)


def _draw_histogram(middle_tasks: MiddleTasks, axis: ForestAxis, background: list[str]) -> str:
    counts = middle_tasks.counts(axis, len(background))
    tallest = max(counts)
    return "".join(
        _BARS[math.ceil(count * len(_BARS) / tallest) - 1] if count else behind
        for count, behind in zip(counts, background, strict=True)
    )


def _draw_ruler(axis: ForestAxis, cells: int) -> tuple[str, str]:
    rule, numbers = ["─"] * cells, [" "] * cells
    for value, label in axis.ticks():
        cell = axis.cell(value, cells)
        start = min(cells - len(label), max(0, cell - len(label) // 2))
        if not "".join(numbers[max(0, start - 1) : start + len(label) + 1]).strip():
            numbers[start : start + len(label)] = label
            rule[cell] = "┬" if value else "┼"
    return "".join(rule), "".join(numbers)


def tabulate_plot(forest: ForestPlot) -> TableBlock:
    """List a plot's figures for a format that cannot draw, with the pooled rows first."""
    rows: list[Sequence[TableCell]] = [
        [
            row.label + " (decides)" * row.decides,
            "unknown" if row.estimate is None else format_change(row.estimate, forest.relative),
            format_interval(row.interval, forest.relative) if row.interval else "none",
            row.note * (row not in forest.pooled),
        ]
        for row in (*forest.pooled, *forest.tasks)
    ]
    return TableBlock(rows, ["", "change" if forest.relative else "points", "interval", forest.note_heading], "lrrr")
