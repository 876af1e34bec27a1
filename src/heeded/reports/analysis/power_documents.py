"""Build the document of `heeded power`."""

from collections.abc import Sequence

from heeded.document import Document, TableCell
from heeded.reports.analysis.power import DetectableChangeReport, PowerReport, format_design_cost, format_probability
from heeded.stats.records import TARGET_POWER, StudyDesign


def build_power_document(answer: PowerReport | DetectableChangeReport) -> Document:
    document = Document()
    document.add_line((answer.summary, "strong"))
    if isinstance(answer, PowerReport):
        _add_power(document, answer)
    else:
        _add_detectable(document, answer)
    document.add_gap()
    for note in answer.notes:
        document.add_line((note, "muted"))
    return document


def _add_power(document: Document, answer: PowerReport) -> None:
    for sentence in answer.advice:
        document.add_line(sentence)
    by_shape = {(design.tasks, design.repeats): design for design in answer.table}
    rows, columns = (sorted(set(sizes)) for sizes in zip(*by_shape, strict=True))
    unit = "trials" if answer.table[0].cost is None else "cost"
    document.add_heading(f"{'Power' if answer.assumptions.effect else 'False alarms'} ({unit}) by repeats")
    cells = zip(
        *(_format_design_column([by_shape.get((row, column)) for row in rows]) for column in columns), strict=True
    )
    document.add_table(
        [[f"{row:,}", *line] for row, line in zip(rows, cells, strict=True)],
        header=("tasks", *map(str, columns)),
        right="r" * (len(columns) + 1),
    )


def _format_design_column(designs: Sequence[StudyDesign | None]) -> list[TableCell]:
    bills = [
        "" if not d else f"({d.trials:,})" if d.cost is None else f"({format_design_cost(d.cost)})" for d in designs
    ]
    width = max(map(len, bills)) + 1
    return [
        [
            (format_probability(design.power), "good" if design.power >= TARGET_POWER else ""),
            (bill.rjust(width), "muted"),
        ]
        if design
        else ""
        for design, bill in zip(designs, bills, strict=True)
    ]


def _add_detectable(document: Document, answer: DetectableChangeReport) -> None:
    document.add_gap()
    rows = [
        [
            f"{row.repeats:,}",
            f"{row.detectable:,.1%}",
            f"{row.trials:,}",
            "" if row.cost is None else format_design_cost(row.cost),
        ]
        for row in answer.table
    ]
    priced = answer.table[0].cost is not None
    document.add_table(rows, header=("repeats", "detectable", "trials", "cost" * priced), right="rrrr")
