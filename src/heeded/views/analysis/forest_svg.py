"""Forest plots as one SVG that loads nothing, follows the reader's light or dark scheme, and can be read aloud."""

import textwrap
from collections.abc import Iterator, Sequence
from html import escape

from heeded.views.analysis.forest import (
    Axis,
    Forest,
    Mark,
    MiddleTasks,
    axis_of,
    change,
    short_labels,
    sides,
    span,
    task_rows,
)

_WIDTH, _EDGE, _ROW = 860, 24, 22
_LEFT, _RIGHT, _FIGURES = 260, 620, 686
_MOST_TASKS, _BINS, _LABEL_CHARS, _HEADLINE_CHARS, _CHAR = 40, 60, 28, 92, 8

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


def forest_svg(headline: str, forests: Sequence[Forest]) -> str:
    """The headline is drawn too, so that the picture cannot travel without its scope."""
    lines = textwrap.wrap(headline, _HEADLINE_CHARS)
    parts = [_text(_EDGE, 34 + _ROW * index, line, "lead") for index, line in enumerate(lines)]
    top = 34 + _ROW * len(lines)
    for forest in forests:
        rows = task_rows(forest, _MOST_TASKS)
        parts += [f'<g transform="translate(0 {top})">', *_panel(forest, rows), "</g>"]
        top += _foot(forest, rows) + 3 * _ROW
    described = " ".join(map(_description, forests))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="forest" role="img" lang="en" width="{_WIDTH}" height="{top}" '
        f'viewBox="0 0 {_WIDTH} {top}">\n<title>{_safe(headline)}</title>\n<desc>{_safe(described)}</desc>\n'
        f'<style>{_STYLE}</style>\n<rect class="paper" width="100%" height="100%"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


def _safe(text: str) -> str:
    """XML cannot hold most control characters, even as entities."""
    return escape("".join(char if char.isprintable() else ascii(char)[1:-1] for char in text))


def _text(x: float, y: float, words: str, style: str = "", anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" class="{style}" text-anchor="{anchor}">{_safe(words)}</text>'


def _stroke(x1: float, y1: float, x2: float, y2: float) -> str:
    return f'<line x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}"/>'


def _box(x: float, y: float, width: float, height: float, style: str) -> str:
    return f'<rect class="{style}" x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"/>'


def _x(axis: Axis, value: float) -> float:
    return _LEFT + (_RIGHT - _LEFT) * min(1, max(0, axis.share(value)))


def _foot(forest: Forest, rows: Sequence[Mark | MiddleTasks]) -> int:
    return _ROW * (3 + len(rows) + len(forest.pooled)) + 10 * bool(rows)


def _spoken(mark: Mark, forest: Forest) -> str:
    if mark.estimate is None:
        return f"{mark.label}: no estimate"
    interval = f" ({span(mark.interval, forest.relative)})" if mark.interval else ""
    return f"{mark.label}: {change(mark.estimate, forest.relative)}{interval}"


def _description(forest: Forest) -> str:
    said = [f"Forest plot. {forest.title}", *(_spoken(mark, forest) for mark in forest.pooled)]
    if len(forest.tasks) > 1:
        lowest, highest = _spoken(forest.tasks[0], forest), _spoken(forest.tasks[-1], forest)
        said.append(f"Of {len(forest.tasks):,} tasks, the lowest is {lowest}, and the highest is {highest}")
    return ". ".join(said) + "."


def _panel(forest: Forest, rows: Sequence[Mark | MiddleTasks]) -> Iterator[str]:
    axis, head, foot = axis_of(forest), 2 * _ROW + 8, _foot(forest, rows)
    left, right = sides(forest)
    yield _text(_EDGE, _ROW - 2, short_labels([forest.title], _HEADLINE_CHARS)[0], "strong")
    yield _text(_LEFT, 2 * _ROW, f"← {left}", "soft")
    yield _text(_RIGHT, 2 * _ROW, f"{right} →", "soft", "end")
    yield _text(_WIDTH - _EDGE, 2 * _ROW, forest.note_heading, "soft", "end")
    low, high = _x(axis, -forest.min_effect), _x(axis, forest.min_effect)
    yield _box(low, head, high - low, foot - head, "band")
    yield _stroke(_x(axis, 0), head, _x(axis, 0), foot)
    names = iter(short_labels([row.label for row in rows if isinstance(row, Mark)], _LABEL_CHARS))
    for index, row in enumerate(rows):
        y = head + _ROW * (index + 0.5)
        yield from (
            _middle_tasks(row, axis, y)
            if isinstance(row, MiddleTasks)
            else _mark(row, next(names), forest, axis, y, False)
        )
    for index, mark in enumerate(forest.pooled):
        yield from _mark(mark, mark.label, forest, axis, foot - 6 - _ROW * (len(forest.pooled) - index - 0.5), True)
    yield _stroke(_LEFT, foot, _RIGHT, foot)
    taken: list[tuple[float, int]] = []
    for value, label in axis.ticks():
        x = _x(axis, value)
        if all(abs(x - other) > _CHAR * (len(label) + size + 1) / 2 for other, size in taken):
            taken.append((x, len(label)))
            yield _stroke(x, foot, x, foot + 5) + _text(x, foot + 19, label, "soft", "middle")
    key = "The filled diamond decides." + " The band is the minimum effect, either way." * bool(forest.min_effect)
    yield _text((_LEFT + _RIGHT) / 2, foot + 2 * _ROW, key, "soft", "middle")


def _mark(mark: Mark, label: str, forest: Forest, axis: Axis, y: float, pooled: bool) -> Iterator[str]:
    yield f'<g class="{"pooled" * pooled}{" decides" * mark.decides}"><title>{_safe(_spoken(mark, forest))}</title>'
    yield _text(_EDGE, y + 4, label) + _text(_WIDTH - _EDGE, y + 4, mark.note, "" if pooled else "soft", "end")
    if mark.interval:
        yield _stroke(_x(axis, mark.interval[0]), y, _x(axis, mark.interval[1]), y)
        for end, inwards in zip(mark.interval, (6, -6), strict=True):
            if not 0 <= axis.share(end) <= 1:
                yield "".join(_stroke(_x(axis, end), y, _x(axis, end) + inwards, y + rise) for rise in (-4, 4))
    if mark.estimate is not None:
        x = _x(axis, mark.estimate)
        diamond = f'<path class="point" d="M{x - 6:.1f} {y:.1f}l6 -6 6 6 -6 6z"/>'
        yield diamond if pooled else f'<circle class="point" cx="{x:.1f}" cy="{y:.1f}" r="3.5"/>'
        yield _text(_FIGURES, y + 4, change(mark.estimate, forest.relative), anchor="end")
    yield "</g>"


def _middle_tasks(middle_tasks: MiddleTasks, axis: Axis, y: float) -> Iterator[str]:
    yield _text(_EDGE, y + 4, middle_tasks.label, "soft")
    counts, width = middle_tasks.counts(axis, _BINS), (_RIGHT - _LEFT) / _BINS
    for index, count in enumerate(counts):
        if count:
            height = 1 + (_ROW - 3) * count / max(counts)
            yield _box(_LEFT + index * width, y + _ROW / 2 - 1 - height, width - 1, height, "soft")
