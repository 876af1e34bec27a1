"""Build the document of an analysis. A study's report and its web page are made of the same parts."""

from heeded.document import Document, TextSpan, TextStyle
from heeded.document.forest_svg import render_forest_svg
from heeded.reports.analysis.results import AnalysisView, ComparisonView, TextTable, build_arm_table, build_forest_plot

_VERDICT_STYLES: dict[str | None, TextStyle] = {
    "helps": "strong good",
    "harms": "strong bad",
    "void": "strong bad",
    "inconclusive": "strong warning",
}
_TOPIC_WIDTH = 11


def build_analysis_document(view: AnalysisView, *, every_task: bool = False) -> Document:
    document = build_verdict_document(view)
    add_results(document, view, every_task=every_task)
    return document


def build_verdict_document(view: AnalysisView) -> Document:
    """Build the opening sentence, with the reasons if it is void."""
    document = Document()
    _add_verdict(document, view.sentence, view.verdict)
    for reason in view.void_reasons:
        document.add_item(reason)
    return document


def add_results(document: Document, view: AnalysisView, *, every_task: bool) -> None:
    """Add each comparison with the control, and then each arm's own figures."""
    for comparison in view.comparisons:
        document.add_section(f"{comparison.arm} against {view.plan.control}")
        document.extend(build_comparison_document(view, comparison, every_task=every_task))
    if view.arms:
        document.add_section("Arms")
    document.extend(build_arms_document(view))


def build_comparison_document(view: AnalysisView, comparison: ComparisonView, *, every_task: bool = False) -> Document:
    document = Document()
    if len(view.comparisons) > 1:
        document.add_gap()
        _add_verdict(document, comparison.sentence, comparison.verdict)
    plot = build_forest_plot(view, comparison)
    if plot:
        document.add_plot(plot, every_task=every_task)
    rows: list[tuple[str, TextSpan]] = []
    above = None
    for detail in comparison.details:
        rows.append(("" if detail.topic == above else detail.topic, (detail.text, "warning" if detail.warns else "")))
        above = detail.topic
    if rows:
        document.add_gap()
        document.add_figures(rows, _TOPIC_WIDTH)
    return document


def build_arms_document(view: AnalysisView) -> Document:
    """Build the table of arms, and the notes on the whole analysis."""
    document = Document()
    if view.arms:
        document.add_gap()
        add_text_table(document, build_arm_table(view.arms, view.metric_type))
    if view.notes:
        document.add_gap()
    for note in view.notes:
        document.add_line((note, "muted"), indent=2)
    return document


def add_text_table(document: Document, table: TextTable) -> None:
    """Add a table whose first column names the row, and whose other columns hold figures."""
    document.add_table(table.rows, header=table.header, right="l" + "r" * len(table.header))


def _add_verdict(document: Document, sentence: str, verdict: str | None) -> None:
    label, colon, rest = sentence.partition(": ")
    document.add_lead((label + colon, _VERDICT_STYLES.get(verdict, "strong")), rest)


def render_analysis_svg(view: AnalysisView) -> str:
    """Render the opening sentence, and below it one panel for each treatment arm that has an estimate."""
    plots = (build_forest_plot(view, comparison) for comparison in view.comparisons)
    return render_forest_svg(view.sentence, [plot for plot in plots if plot])
