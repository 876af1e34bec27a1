"""A study's report as Markdown."""

import re
from collections.abc import Iterable, Iterator

from heeded.study.report.records import StudyReport
from heeded.study.report.sections import sections, subject
from heeded.views.analysis.answer import ComparisonView, forest_of
from heeded.views.analysis.arms import Table, arm_table
from heeded.views.analysis.forest import change, span

# An underscore inside a word is no emphasis. The rest would start markup, a mention, a link or a list.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$!#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+](?=[- ])")


def markdown(report: StudyReport) -> str:
    return "\n\n".join(filter(None, _blocks(report))) + "\n"


def _blocks(report: StudyReport) -> Iterator[str]:
    yield f"# {_text(report.question or 'Study')}"
    yield f"**{_text(report.sentence)}**"
    yield from (_text(each.sentence) for each in report.worth)
    yield _list(report.void_reasons)
    yield from (f"> {_text(warning)}" for warning in report.warnings)
    yield _text(subject(report))
    if report.arms:
        yield _table(arm_table(report.arms, report.metric_type))
    for comparison in report.comparisons:
        yield from _comparison(report, comparison)
    yield _list(report.notes)
    for section in sections(report):
        yield f"## {section.title}"
        yield _table(section.table) if section.table else ""
        yield _list(section.lines)


def _comparison(report: StudyReport, comparison: ComparisonView) -> Iterator[str]:
    yield f"## {_text(comparison.arm)} against {_text(report.plan.control)}"
    yield _text(comparison.sentence) * (len(report.comparisons) > 1)
    if forest := forest_of(report, comparison):
        rows = [
            [
                mark.label + " (decides)" * mark.decides,
                "unknown" if mark.estimate is None else change(mark.estimate, forest.relative),
                span(mark.interval, forest.relative) if mark.interval else "none",
                mark.note * (mark not in forest.pooled),
            ]
            for mark in (*forest.pooled, *forest.tasks)
        ]
        header = ["", "change" if forest.relative else "points", "interval", forest.note_heading]
        yield _table(Table(header, rows))
    yield _list(f"{detail.topic.capitalize()}: {detail.text}" for detail in comparison.details)


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", "".join(char if char.isprintable() else " " for char in text).strip())


def _list(lines: Iterable[str]) -> str:
    return "\n".join(f"- {_text(line)}" for line in lines)


def _table(table: Table) -> str:
    header, *rows = ([_text(cell) for cell in row] for row in (table.header, *table.rows))
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
