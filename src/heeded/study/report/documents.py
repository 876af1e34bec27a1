"""Build the document of a study's report, for the terminal, Markdown and the web page."""

import os
import shlex
from pathlib import Path

from heeded.document import Document
from heeded.reports.analysis.documents import add_results, add_text_table, build_verdict_document
from heeded.study.report.records import StudyReport
from heeded.study.report.sections import StudyReportSection, build_report_sections, describe_report_subject


def build_study_document(report: StudyReport, *, every_task: bool = False) -> Document:
    document = Document(report.question or "Study")
    document.extend(build_summary_document(report))
    document.add_item((f"{report.question} ({describe_report_subject(report)})".lstrip(), "muted"))
    add_results(document, report, every_task=every_task)
    for section in build_report_sections(report):
        document.extend(build_section_document(section))
    return document


def build_summary_document(report: StudyReport) -> Document:
    """Build the verdict, with all that a reader must know along with it."""
    document = build_verdict_document(report)
    for worth in report.worth:
        document.add_line((worth.sentence, "strong"), indent=2, hang=2)
    for warning in report.warnings:
        document.add_warning(warning)
    return document


def build_section_document(section: StudyReportSection) -> Document:
    document = Document()
    document.add_heading(section.title)
    if section.table:
        add_text_table(document, section.table)
    for line in section.lines:
        document.add_item(line)
    return document


def build_sharing_hint(folder: Path, root: Path) -> Document:
    """Suggest the command that writes the report as a page, beside the study's `root`."""
    document = Document()
    document.add_gap()
    step = shlex.join(["heeded", "study", "report", str(folder), "--html", os.path.relpath(f"{root}.html")])
    document.add_line(("One file to share: ", "muted"), (step, "command"))
    return document
