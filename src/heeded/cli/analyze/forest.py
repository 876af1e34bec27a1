"""A forest plot in characters. Shapes carry all of its meaning; colour only repeats it."""

import math

from rich.cells import cell_len

from heeded.cli.output import Cell, Screen
from heeded.cli.text import printable
from heeded.views.analysis.forest import (
    Axis,
    Forest,
    Mark,
    MiddleTasks,
    axis_of,
    change,
    short_labels,
    sides,
    task_rows,
)

_MOST_TASKS = 20
_PIPE_WIDTH = 80
_WIDEST = 110
_LEAST_CELLS = 15
_BARS = "▁▂▃▄▅▆▇█"
_GAP = 2


def draw_forest(screen: Screen, forest: Forest, *, every_task: bool = False) -> None:
    width = min(screen.width, _WIDEST) if screen.is_terminal else _PIPE_WIDTH
    rows = [*task_rows(forest, None if every_task else _MOST_TASKS), *forest.pooled]
    marks = [row for row in rows if isinstance(row, Mark)]
    figures = max(len(_figure(mark, forest)) for mark in marks)
    notes = max(len(forest.note_heading), *(len(mark.note) for mark in marks))
    shared = width - figures - notes - 4 * _GAP
    labels = _labels(rows, len(rows) - len(forest.pooled), max(_LEAST_CELLS, shared * 9 // 20))
    cells = max(_LEAST_CELLS, shared - max(map(cell_len, labels)))
    axis = axis_of(forest)
    ground = [" "] * cells
    ground[axis.cell(-forest.min_effect, cells)] = ground[axis.cell(forest.min_effect, cells)] = "┊"
    ground[axis.cell(0, cells)] = "│"

    table: list[list[Cell]] = []
    for index, (row, label) in enumerate(zip(rows, labels, strict=True)):
        if isinstance(row, MiddleTasks):
            table.append([(label, "dim"), _histogram(row, axis, ground), "", ""])
            continue
        pooled, style = index >= len(rows) - len(forest.pooled), "bold" if row.decides else ""
        line = _line(row, axis, ground, "◆" if row.decides else "◇" if pooled else "●")
        table.append([(label, style), (line, style), (_figure(row, forest), style), (row.note, style or "dim")])
    if forest.tasks:
        table.insert(-len(forest.pooled), ["", "".join(ground), "", ""])
    table += [["", (line, "dim"), "", ""] for line in _ruler(axis, cells)]
    left, right = sides(forest)
    screen.heading(forest.title)
    screen.table(
        table,
        header=("", f"← {left}".ljust(cells - len(right) - 2) + f"{right} →", "", forest.note_heading),
        right="llrr",
    )
    key = ["◆ decides", *["● one task"] * bool(forest.tasks), *["┊ minimum effect"] * ("┊" in ground)]
    key += ["--all lists every task"] * (len(marks) < len(rows))
    screen.line(("   ".join(key), "dim"), indent=2)


def _labels(rows: list[Mark | MiddleTasks], tasks: int, room: int) -> list[str]:
    names = iter(short_labels([printable(row.label) for row in rows[:tasks] if isinstance(row, Mark)], room))
    return [next(names) if index < tasks and isinstance(row, Mark) else row.label for index, row in enumerate(rows)]


def _figure(mark: Mark, forest: Forest) -> str:
    return "-" if mark.estimate is None else change(mark.estimate, forest.relative)


def _line(mark: Mark, axis: Axis, ground: list[str], point: str) -> str:
    line, cells = ground.copy(), len(ground)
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


def _histogram(middle_tasks: MiddleTasks, axis: Axis, ground: list[str]) -> str:
    counts = middle_tasks.counts(axis, len(ground))
    tallest = max(counts)
    return "".join(
        _BARS[math.ceil(count * len(_BARS) / tallest) - 1] if count else behind
        for count, behind in zip(counts, ground, strict=True)
    )


def _ruler(axis: Axis, cells: int) -> tuple[str, str]:
    rule, numbers = ["─"] * cells, [" "] * cells
    for value, label in axis.ticks():
        cell = axis.cell(value, cells)
        start = min(cells - len(label), max(0, cell - len(label) // 2))
        if not "".join(numbers[max(0, start - 1) : start + len(label) + 1]).strip():
            numbers[start : start + len(label)] = label
            rule[cell] = "┬" if value else "┼"
    return "".join(rule), "".join(numbers)
