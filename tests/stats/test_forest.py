"""Both drawings of a forest plot."""

import random
from xml.etree import ElementTree

import pytest

from heeded.cli.output import print_document
from heeded.document import Document
from heeded.document.forest import ForestPlot, ForestRow, fit_axis, format_change, shorten_labels
from heeded.document.forest_svg import render_forest_svg

SVG = "{http://www.w3.org/2000/svg}"


def forest(tasks: list[ForestRow], *, relative: bool = False) -> ForestPlot:
    return ForestPlot(
        title="title",
        relative=relative,
        lower_is_better=False,
        min_effect=0.1,
        note_heading="",
        tasks=tasks,
        pooled=[ForestRow(label="all", estimate=0.2, interval=(0.1, 0.3), decides=True)],
    )


def print_plot(plot: ForestPlot) -> None:
    document = Document()
    document.add_plot(plot)
    print_document(document)


def test_only_an_interval_that_holds_zero_crosses_the_zero_line(capsys: pytest.CaptureFixture[str]) -> None:
    marks = [
        ForestRow(label=label, estimate=0.5, interval=(low, 1)) for label, low in (("across", -1e-4), ("clear", 1e-4))
    ]
    print_plot(forest(marks))
    lines = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line}
    assert lines["across"].index("┼") == lines["clear"].index("│")
    assert "┼" not in lines["clear"]


@pytest.mark.parametrize("seed", range(20))
def test_marks_keep_their_order_and_stay_on_the_page(seed: int, capsys: pytest.CaptureFixture[str]) -> None:
    chance, relative = random.Random(seed), bool(seed % 2)
    values = sorted(chance.lognormvariate(0, 4) - 1 if relative else chance.uniform(-1, 1) for _ in range(seed * 3))
    marks = [ForestRow(label="n" * chance.randint(1, 90), estimate=v, interval=(-1, v * v + 1)) for v in values]
    plot = forest(marks, relative=relative)
    assert all(0 < fit_axis(plot).share(value) < 1 for value in [0, *values])
    print_plot(plot)
    lines = capsys.readouterr().out.splitlines()
    columns = [line.index("●") for line in lines[:-1] if "●" in line]
    assert columns == sorted(columns)
    assert len(columns) == (len(values) if len(values) <= 20 else 10)
    assert max(map(len, lines)) <= 80
    root = ElementTree.fromstring(render_forest_svg("headline", [plot]))
    places = [float(circle.attrib["cx"]) for circle in root.iter(f"{SVG}circle")]
    assert places == sorted(places)
    assert len(places) == (len(values) if len(values) <= 40 else 10)
    assert all(0 < x < float(root.attrib["width"]) for x in places)


def test_names_stay_text_in_the_svg() -> None:
    drawing = render_forest_svg("</title><script>", [forest([ForestRow(label="<script>&\x00\ud800", estimate=0.1)])])
    root = ElementTree.fromstring(drawing.encode())
    assert root.findtext(f"{SVG}title") == "</title><script>"
    assert not list(root.iter(f"{SVG}script"))


def test_the_svg_has_no_css_variable_for_converters_to_paint_black() -> None:
    assert "var(" not in render_forest_svg("headline", [forest([])])


def test_long_names_can_still_be_told_apart() -> None:
    assert shorten_labels(["one-long-shared-start-a", "one-long-shared-start-b"], 10) == ["…a", "…b"]
    assert shorten_labels(["abcdefghijklmnop", "x"], 7) == ["abc…nop", "x"]


def test_a_small_change_keeps_its_sign() -> None:
    assert [format_change(value, False) for value in (0, -0.0002, 0.16, 1)] == ["0", "-0.02", "+16.0", "+100"]
    assert format_change(0.39, True) == "+39.0%"
