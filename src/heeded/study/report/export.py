"""Exports a study's report as Markdown, and its trials as CSV."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping

from heeded.ingest.exchange.exporter import escape_spreadsheet_cell
from heeded.reports.analysis.forest import format_change, format_interval
from heeded.reports.analysis.results import ComparisonView, TextTable, build_arm_table, build_forest_plot
from heeded.study.report.arm_evidence import get_failure_class
from heeded.study.report.records import StudyReport
from heeded.study.report.sections import build_report_sections, describe_report_subject
from heeded.study.spec.metrics import is_scored, list_registered_metrics
from heeded.study.spec.records import TrialRecord
from heeded.study.spec.schema import StudySpec

# An underscore inside a word is no emphasis. The rest would start markup, a mention, a link or a list.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$!#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+](?=[- ])")


def render_markdown_report(report: StudyReport) -> str:
    return "\n\n".join(filter(None, _iter_report_blocks(report))) + "\n"


def _iter_report_blocks(report: StudyReport) -> Iterator[str]:
    yield f"# {_escape_markdown(report.question or 'Study')}"
    yield f"**{_escape_markdown(report.sentence)}**"
    yield from (_escape_markdown(each.sentence) for each in report.worth)
    yield _format_list(report.void_reasons)
    yield from (f"> {_escape_markdown(warning)}" for warning in report.warnings)
    yield _escape_markdown(describe_report_subject(report))
    if report.arms:
        yield _format_table(build_arm_table(report.arms, report.metric_type))
    for comparison in report.comparisons:
        yield from _iter_comparison_blocks(report, comparison)
    yield _format_list(report.notes)
    for section in build_report_sections(report):
        yield f"## {section.title}"
        yield _format_table(section.table) if section.table else ""
        yield _format_list(section.lines)


def _iter_comparison_blocks(report: StudyReport, comparison: ComparisonView) -> Iterator[str]:
    yield f"## {_escape_markdown(comparison.arm)} against {_escape_markdown(report.plan.control)}"
    yield _escape_markdown(comparison.sentence) * (len(report.comparisons) > 1)
    forest = build_forest_plot(report, comparison)
    if forest:
        rows = [
            [
                mark.label + " (decides)" * mark.decides,
                "unknown" if mark.estimate is None else format_change(mark.estimate, forest.relative),
                format_interval(mark.interval, forest.relative) if mark.interval else "none",
                mark.note * (mark not in forest.pooled),
            ]
            for mark in (*forest.pooled, *forest.tasks)
        ]
        header = ["", "change" if forest.relative else "points", "interval", forest.note_heading]
        yield _format_table(TextTable(header, rows))
    yield _format_list(f"{detail.topic.capitalize()}: {detail.text}" for detail in comparison.details)


def _escape_markdown(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", "".join(char if char.isprintable() else " " for char in text).strip())


def _format_list(lines: Iterable[str]) -> str:
    return "\n".join(f"- {_escape_markdown(line)}" for line in lines)


def _format_table(table: TextTable) -> str:
    header, *rows = ([_escape_markdown(cell) for cell in row] for row in (table.header, *table.rows))
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def render_trials_csv(attempts: Iterable[TrialRecord], spec: StudySpec, strata: Mapping[str, str]) -> str:
    """Render one row for each attempt, in the form that `heeded analyze` reads. An unscored attempt has no metrics."""
    metrics, out = list_registered_metrics(spec), io.StringIO()
    writer = csv.writer(out)
    facts = "trial", "task", "stratum", "arm", "repeat", "block", "ending", "cause", "failure_class", "marks"
    uses = "offered", "loaded", "followed"
    attempts = list(attempts)
    measures = dict.fromkeys(name for trial in attempts for name in trial.decision_measures)
    header = *facts, *uses, *(f"decision_{name}" for name in measures)
    writer.writerow(map(escape_spreadsheet_cell, (*header, *metrics, "carried_tokens", "carried_usd", "began")))
    for trial in attempts:
        slot, scored = trial.slot, is_scored(trial, spec)
        marks = " ".join(mark.code for mark in trial.marks)
        words = trial.id, slot.task, strata.get(slot.task), slot.arm, slot.repeat, slot.block, trial.ending, trial.cause
        numbers = (
            *(getattr(trial, name) for name in uses),
            *map(trial.decision_measures.get, measures),
            *(metric.read(trial) if scored else None for metric in metrics.values()),
            trial.carried_tokens,
            trial.carried_usd,
        )
        figures = ("" if value is None else f"{value:.12g}" for value in numbers)
        writer.writerow(
            [
                *map(escape_spreadsheet_cell, (*words, get_failure_class(trial), marks)),
                *figures,
                trial.began.isoformat(),
            ]
        )
    return out.getvalue()
