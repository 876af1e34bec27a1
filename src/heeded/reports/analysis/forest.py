"""Forest plots: the record, the geometry that all renderers share, and the SVG renderer.

The SVG loads nothing external, follows the light or dark colour scheme, and has a description for screen readers.
"""

import math
import textwrap
from collections.abc import Iterator, Sequence
from html import escape
from itertools import takewhile
from typing import NamedTuple

from msgspec import Struct

_TASKS_AT_EACH_END = 5
_MARGIN = 0.03
_MIN_RATIO = 1e-3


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


_WIDTH, _EDGE, _ROW = 860, 24, 22
_LEFT, _RIGHT, _FIGURES = 260, 620, 686
_MAX_TASKS, _BINS, _LABEL_CHARS, _HEADLINE_CHARS, _CHAR = 40, 60, 28, 92, 8

# Every rule is under one class, so that a page can hold the drawing inline. Colours are written out, because
# converters to PNG paint a CSS variable black.
_COLOURS = """
.forest .paper{fill:%(paper)s}
.forest .band{fill:%(band)s}
.forest text,.forest .point{fill:%(ink)s}
.forest line{stroke:%(soft)s}
.forest .soft{fill:%(soft)s}
.forest .pooled .point{fill:%(paper)s;stroke:%(ink)s}
.forest .decides .point{fill:%(key)s}
.forest .decides line,.forest .decides .point{stroke:%(key)s}
"""
_LIGHT = {"paper": "#fff", "ink": "#1f2328", "soft": "#59636e", "band": "#e9edf2", "key": "#0b5cad"}
_DARK = {"paper": "#0d1117", "ink": "#e6edf3", "soft": "#9ea7b3", "band": "#222a35", "key": "#6cb6ff"}
_STYLE = f"""
.forest{{font-size:13px;font-family:system-ui,sans-serif}}
.forest .lead{{font-size:15px}}
.forest .strong,.forest .decides text{{font-weight:600}}
.forest .pooled line{{stroke-width:2}}
.forest .pooled .point{{stroke-width:1.5}}{_COLOURS % _LIGHT}@media (prefers-color-scheme:dark){{{_COLOURS % _DARK}}}
"""


def render_forest_svg(headline: str, forests: Sequence[ForestPlot]) -> str:
    """Render the plots as one SVG. It includes the headline, so that the picture is never shared without its scope."""
    lines = textwrap.wrap(headline, _HEADLINE_CHARS)
    parts = [_draw_text(_EDGE, 34 + _ROW * index, line, "lead") for index, line in enumerate(lines)]
    top = 34 + _ROW * len(lines)
    for forest in forests:
        rows = select_task_rows(forest, _MAX_TASKS)
        parts += [f'<g transform="translate(0 {top})">', *_draw_panel(forest, rows), "</g>"]
        top += _compute_axis_y(forest, rows) + 3 * _ROW
    described = " ".join(map(_describe_plot, forests))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="forest" role="img" lang="en" width="{_WIDTH}" height="{top}" '
        f'viewBox="0 0 {_WIDTH} {top}">\n<title>{_escape(headline)}</title>\n<desc>{_escape(described)}</desc>\n'
        f'<style>{_STYLE}</style>\n<rect class="paper" width="100%" height="100%"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


def _escape(text: str) -> str:
    """Escape text for XML, spelling out control characters, most of which XML cannot hold even as entities."""
    return escape("".join(char if char.isprintable() else ascii(char)[1:-1] for char in text))


def _draw_text(x: float, y: float, text: str, style: str = "", anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" class="{style}" text-anchor="{anchor}">{_escape(text)}</text>'


def _draw_line(x1: float, y1: float, x2: float, y2: float) -> str:
    return f'<line x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}"/>'


def _draw_box(x: float, y: float, width: float, height: float, style: str) -> str:
    return f'<rect class="{style}" x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"/>'


def _to_x(axis: ForestAxis, value: float) -> float:
    return _LEFT + (_RIGHT - _LEFT) * min(1, max(0, axis.share(value)))


def _compute_axis_y(forest: ForestPlot, rows: Sequence[ForestRow | MiddleTasks]) -> int:
    return _ROW * (3 + len(rows) + len(forest.pooled)) + 10 * bool(rows)


def _describe_row(mark: ForestRow, forest: ForestPlot) -> str:
    if mark.estimate is None:
        return f"{mark.label}: no estimate"
    interval = f" ({format_interval(mark.interval, forest.relative)})" if mark.interval else ""
    return f"{mark.label}: {format_change(mark.estimate, forest.relative)}{interval}"


def _describe_plot(forest: ForestPlot) -> str:
    sentences = [f"Forest plot. {forest.title}", *(_describe_row(mark, forest) for mark in forest.pooled)]
    if len(forest.tasks) > 1:
        lowest, highest = _describe_row(forest.tasks[0], forest), _describe_row(forest.tasks[-1], forest)
        sentences.append(f"Of {len(forest.tasks):,} tasks, the lowest is {lowest}, and the highest is {highest}")
    return ". ".join(sentences) + "."


def _draw_panel(forest: ForestPlot, rows: Sequence[ForestRow | MiddleTasks]) -> Iterator[str]:
    axis, head, foot = fit_axis(forest), 2 * _ROW + 8, _compute_axis_y(forest, rows)
    left, right = label_axis_ends(forest)
    yield _draw_text(_EDGE, _ROW - 2, shorten_labels([forest.title], _HEADLINE_CHARS)[0], "strong")
    yield _draw_text(_LEFT, 2 * _ROW, f"← {left}", "soft")
    yield _draw_text(_RIGHT, 2 * _ROW, f"{right} →", "soft", "end")
    yield _draw_text(_WIDTH - _EDGE, 2 * _ROW, forest.note_heading, "soft", "end")
    low, high = _to_x(axis, -forest.min_effect), _to_x(axis, forest.min_effect)
    yield _draw_box(low, head, high - low, foot - head, "band")
    yield _draw_line(_to_x(axis, 0), head, _to_x(axis, 0), foot)
    names = iter(shorten_labels([row.label for row in rows if isinstance(row, ForestRow)], _LABEL_CHARS))
    for index, row in enumerate(rows):
        y = head + _ROW * (index + 0.5)
        yield from (
            _draw_histogram(row, axis, y)
            if isinstance(row, MiddleTasks)
            else _draw_row(row, next(names), forest, axis, y, False)
        )
    for index, mark in enumerate(forest.pooled):
        yield from _draw_row(mark, mark.label, forest, axis, foot - 6 - _ROW * (len(forest.pooled) - index - 0.5), True)
    yield _draw_line(_LEFT, foot, _RIGHT, foot)
    taken: list[tuple[float, int]] = []
    for value, label in axis.ticks():
        x = _to_x(axis, value)
        if all(abs(x - other) > _CHAR * (len(label) + size + 1) / 2 for other, size in taken):
            taken.append((x, len(label)))
            yield _draw_line(x, foot, x, foot + 5) + _draw_text(x, foot + 19, label, "soft", "middle")
    key = "The filled diamond decides." + " The band is the minimum effect, either way." * bool(forest.min_effect)
    yield _draw_text((_LEFT + _RIGHT) / 2, foot + 2 * _ROW, key, "soft", "middle")


def _draw_row(
    mark: ForestRow, label: str, forest: ForestPlot, axis: ForestAxis, y: float, pooled: bool
) -> Iterator[str]:
    title = _escape(_describe_row(mark, forest))
    yield f'<g class="{"pooled" * pooled}{" decides" * mark.decides}"><title>{title}</title>'
    yield _draw_text(_EDGE, y + 4, label) + _draw_text(
        _WIDTH - _EDGE, y + 4, mark.note, "" if pooled else "soft", "end"
    )
    if mark.interval:
        yield _draw_line(_to_x(axis, mark.interval[0]), y, _to_x(axis, mark.interval[1]), y)
        for end, inwards in zip(mark.interval, (6, -6), strict=True):
            if not 0 <= axis.share(end) <= 1:
                yield "".join(_draw_line(_to_x(axis, end), y, _to_x(axis, end) + inwards, y + rise) for rise in (-4, 4))
    if mark.estimate is not None:
        x = _to_x(axis, mark.estimate)
        diamond = f'<path class="point" d="M{x - 6:.1f} {y:.1f}l6 -6 6 6 -6 6z"/>'
        yield diamond if pooled else f'<circle class="point" cx="{x:.1f}" cy="{y:.1f}" r="3.5"/>'
        yield _draw_text(_FIGURES, y + 4, format_change(mark.estimate, forest.relative), anchor="end")
    yield "</g>"


def _draw_histogram(middle_tasks: MiddleTasks, axis: ForestAxis, y: float) -> Iterator[str]:
    yield _draw_text(_EDGE, y + 4, middle_tasks.label, "soft")
    counts, width = middle_tasks.counts(axis, _BINS), (_RIGHT - _LEFT) / _BINS
    for index, count in enumerate(counts):
        if count:
            height = 1 + (_ROW - 3) * count / max(counts)
            yield _draw_box(_LEFT + index * width, y + _ROW / 2 - 1 - height, width - 1, height, "soft")
