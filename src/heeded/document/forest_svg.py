"""Draw forest plots with SVG: as a picture of its own, or as a table that narrows with a web page.

The picture loads nothing external, follows the light or dark colour scheme, and has a description for screen readers.
"""

import textwrap
from collections.abc import Iterator, Sequence
from html import escape

from heeded.document.forest import (
    ForestAxis,
    ForestPlot,
    ForestRow,
    MiddleTasks,
    fit_axis,
    format_change,
    format_interval,
    label_axis_ends,
    select_task_rows,
    shorten_labels,
)
from heeded.document.formatting import escape_controls

_WIDTH, _EDGE, _ROW = 860, 24, 22
_LEFT, _RIGHT, _FIGURES = 260, 620, 686
_MAX_TASKS, _BINS, _LABEL_CHARS, _HEADLINE_CHARS, _CHAR = 40, 60, 28, 92, 8
_TABLE_BINS, _MIN_TICK_DISTANCE = 50, 0.2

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


def _format_key(forest: ForestPlot) -> str:
    return "The filled diamond decides." + " The band is the minimum effect, either way." * bool(forest.min_effect)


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
    yield _draw_text((_LEFT + _RIGHT) / 2, foot + 2 * _ROW, _format_key(forest), "soft", "middle")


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


def escape_html(text: str) -> str:
    return escape(escape_controls(text))


def render_forest_table(forest: ForestPlot) -> str:
    """Render a plot as an HTML table. Its drawings are placed in per cent, so that its text keeps its size."""
    axis, (left, right) = fit_axis(forest), label_axis_ends(forest)
    rows = [
        _render_histogram_row(row, forest, axis)
        if isinstance(row, MiddleTasks)
        else _render_table_row(row, forest, axis, pooled=False)
        for row in select_task_rows(forest, _MAX_TASKS)
    ]
    rows += [_render_table_row(row, forest, axis, pooled=True) for row in forest.pooled]
    sides = f'<span class="sides"><span>← {left}</span><span>{right} →</span></span>'
    return (
        f'<table class="forest"><caption>{escape_html(forest.title)}</caption>\n'
        f'<thead><tr><th scope="col">Task</th><th scope="col" class="drawn">{sides}</th>'
        '<th scope="col" class="amount">Effect</th>'
        f'<th scope="col" class="amount wide">{escape_html(forest.note_heading or "Interval")}</th></tr></thead>\n'
        + "\n".join(["<tbody>", *rows, _render_axis_row(axis), "</tbody></table>"])
        + f'\n<p class="meta">{_format_key(forest)}</p>'
    )


def _format_share(share: float) -> str:
    return f"{min(1, max(0, share)):.2%}"


def _render_drawn_cell(label: str, shapes: Sequence[str], forest: ForestPlot, axis: ForestAxis) -> str:
    """Render a cell that draws `shapes` over the band of the minimum effect and the zero line."""
    low, high = max(0, axis.share(-forest.min_effect)), axis.share(forest.min_effect)
    zero = _format_share(axis.share(0))
    return (
        f'<td class="drawn"><svg role="img" aria-label="{label}">'
        f'<rect class="track" x="{_format_share(low)}" width="{_format_share(high - low)}" height="100%"/>'
        f'<line class="zero" x1="{zero}" x2="{zero}" y2="100%"/>{"".join(shapes)}</svg></td>'
    )


def _render_table_row(row: ForestRow, forest: ForestPlot, axis: ForestAxis, *, pooled: bool) -> str:
    def place(value: float, shape: str) -> str:
        return f'<svg x="{_format_share(axis.share(value))}" y="50%">{shape}</svg>'

    shapes, label, figure = [], "no interval", '<span class="unknown">unknown</span>'
    if row.interval:
        label = f"from {format_interval(row.interval, forest.relative)}"
        low, high = (_format_share(axis.share(end)) for end in row.interval)
        shapes.append(f'<line class="reach" x1="{low}" x2="{high}" y1="50%" y2="50%"/>')
        for end in row.interval:
            if not 0 <= axis.share(end) <= 1:
                inwards = 6 if axis.share(end) < 0 else -6
                shapes.append(place(end, f'<path class="reach" d="M{inwards} -4L0 0 {inwards} 4"/>'))
    if row.estimate is not None:
        point = '<path class="point" d="M-7 0l7 -7 7 7 -7 7z"/>' if pooled else '<circle class="point" r="4"/>'
        shapes.append(place(row.estimate, point))
        figure = format_change(row.estimate, forest.relative)
    decides = '<span class="unseen"> (decides)</span>' * row.decides
    return (
        f'<tr class="{"pooled" * pooled}{" decides" * row.decides}">'
        f'<th scope="row">{escape_html(row.label)}{decides}</th>{_render_drawn_cell(label, shapes, forest, axis)}'
        f'<td class="amount">{figure}</td>'
        f'<td class="amount wide{" soft" * (not pooled)}">{escape_html(row.note)}</td></tr>'
    )


def _render_histogram_row(middle_tasks: MiddleTasks, forest: ForestPlot, axis: ForestAxis) -> str:
    counts, bars = middle_tasks.counts(axis, _TABLE_BINS), []
    for index, count in enumerate(counts):
        if count:
            height = 0.1 + 0.8 * count / max(counts)
            corner = f'x="{_format_share(index / _TABLE_BINS)}" y="{_format_share(0.95 - height)}"'
            bars.append(f'<rect class="soft" {corner} width="1.7%" height="{_format_share(height)}"/>')
    cell = _render_drawn_cell("How their effects are spread", bars, forest, axis)
    return f'<tr><th scope="row" class="soft">{middle_tasks.label}</th>{cell}<td></td><td class="wide"></td></tr>'


def _render_axis_row(axis: ForestAxis) -> str:
    ticks: dict[float, str] = {}
    for value, label in axis.ticks():
        share = axis.share(value)
        if all(abs(share - other) >= _MIN_TICK_DISTANCE for other in ticks):
            x = _format_share(share)
            text = f'<text class="soft" x="{x}" y="19" text-anchor="middle">{label}</text>'
            ticks[share] = f'<line class="zero" x1="{x}" x2="{x}" y2="5"/>{text}'
    drawing = f'<svg><line class="zero" x2="100%"/>{"".join(ticks.values())}</svg>'
    return f'<tr aria-hidden="true"><td></td><td class="drawn">{drawing}</td><td></td><td class="wide"></td></tr>'
