"""Print an analysis and its forest plot in the terminal, or write the plot as SVG.

In the terminal plot, shapes carry all of the meaning, and colour only repeats it.
"""

import math
from collections.abc import Sequence
from pathlib import Path

from rich.cells import cell_len

from heeded.cli.output import TableCell, TerminalScreen, TextSpan, escape_controls
from heeded.reports.analysis.forest import (
    ForestAxis,
    ForestPlot,
    ForestRow,
    MiddleTasks,
    fit_axis,
    format_change,
    label_axis_ends,
    select_task_rows,
    shorten_labels,
)
from heeded.reports.analysis.results import (
    AnalysisView,
    ComparisonView,
    build_arm_table,
    build_forest_plot,
    render_analysis_svg,
)
from heeded.util.atomic_writes import SHARED_MODE
from heeded.util.errors import HeededError

_MAX_TASKS = 20
_PIPE_WIDTH = 80
_MAX_WIDTH = 110
_MIN_CELLS = 15
_BARS = "▁▂▃▄▅▆▇█"
_GAP = 2


def draw_forest(screen: TerminalScreen, forest: ForestPlot, *, every_task: bool = False) -> None:
    """Print a forest plot in characters."""
    width = min(screen.width, _MAX_WIDTH) if screen.is_terminal else _PIPE_WIDTH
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
            table.append([(label, "dim"), _draw_histogram(row, axis, background), "", ""])
            continue
        pooled, style = index >= len(rows) - len(forest.pooled), "bold" if row.decides else ""
        line = _draw_interval(row, axis, background, "◆" if row.decides else "◇" if pooled else "●")
        table.append(
            [(label, style), (line, style), (_format_estimate(row, forest), style), (row.note, style or "dim")]
        )
    if forest.tasks:
        table.insert(-len(forest.pooled), ["", "".join(background), "", ""])
    table += [["", (line, "dim"), "", ""] for line in _draw_ruler(axis, cells)]
    left, right = label_axis_ends(forest)
    screen.print_heading(forest.title)
    screen.print_table(
        table,
        header=("", f"← {left}".ljust(cells - len(right) - 2) + f"{right} →", "", forest.note_heading),
        right="llrr",
    )
    key = ["◆ decides", *["● one task"] * bool(forest.tasks), *["┊ minimum effect"] * ("┊" in background)]
    key += ["--all lists every task"] * (len(marks) < len(rows))
    screen.print_line(("   ".join(key), "dim"), indent=2)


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


_VERDICT_STYLES = {"helps": "bold green", "harms": "bold red", "void": "bold red", "inconclusive": "bold yellow"}
_TOPIC_WIDTH = 11


def write_plot(view: AnalysisView, plot: Path, yes: bool) -> None:
    from heeded.cli.output_files import is_stream, seal_markup, write_outputs

    if plot.suffix.lower() != ".svg" and not is_stream(plot):
        raise HeededError(f"The plot is an SVG, and {plot} is not named as one. Give a name that ends in .svg.")
    write_outputs([(plot, seal_markup(render_analysis_svg(view)))], yes, SHARED_MODE)


def print_analysis(
    screen: TerminalScreen, view: AnalysisView, *, every_task: bool = False, below: Sequence[TextSpan] = ()
) -> None:
    """Print an analysis. The lines in `below` follow its opening sentence."""
    _print_verdict(screen, view.sentence, view.verdict)
    for line in (*view.void_reasons, *below):
        screen.print_line(line, indent=2, hang=2)
    for comparison in view.comparisons:
        if len(view.comparisons) > 1:
            screen.print_line()
            _print_verdict(screen, comparison.sentence, comparison.verdict)
        _print_comparison(screen, view, comparison, every_task)
    if view.arms:
        header, rows = build_arm_table(view.arms, view.metric_type)
        screen.print_line()
        screen.print_table(rows, header=header, right="l" + "r" * len(header))
    if view.notes:
        screen.print_line()
    for note in view.notes:
        screen.print_line((note, "dim"), indent=2)


def _print_verdict(screen: TerminalScreen, sentence: str, verdict: str | None) -> None:
    label, colon, rest = sentence.partition(": ")
    screen.print_line((label + colon, _VERDICT_STYLES.get(verdict or "", "bold")), rest)


def _print_comparison(screen: TerminalScreen, view: AnalysisView, comparison: ComparisonView, every_task: bool) -> None:
    forest = build_forest_plot(view, comparison)
    if forest:
        draw_forest(screen, forest, every_task=every_task)
    if comparison.details:
        screen.print_line()
    above = None
    for detail in comparison.details:
        topic = (detail.topic * (detail.topic != above)).ljust(_TOPIC_WIDTH)
        screen.print_line((topic, "dim"), (detail.text, "yellow" * detail.warns), indent=2, hang=_TOPIC_WIDTH)
        above = detail.topic
