"""Build the result of an analysis, which `--json` prints, and the documents that show it.

The result holds the comparisons and each arm's own figures: counts, a rate with a Wilson interval, pass@k and pass^k. A
study's report and its web page are made of the same documents.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import asdict, replace

from heeded.document import Document, TextSpan, TextStyle
from heeded.document.forest import ForestPlot, ForestRow, format_interval
from heeded.document.forest_svg import render_forest_svg
from heeded.reports.analysis import wording
from heeded.reports.analysis.wording import VerdictDetail, format_amount, format_rate, list_verdict_details
from heeded.stats.analysis import analyze
from heeded.stats.rates import compute_wilson_interval, pass_at_k, pass_hat_k
from heeded.stats.records import (
    UNCOUNTED_ENDINGS,
    AnalysisPlan,
    ArmComparison,
    ArmStatistics,
    ConfidenceInterval,
    EffectVerdict,
    InferenceScope,
    MetricType,
    TrialAnalysis,
    TrialData,
)
from heeded.util.errors import HeededError
from heeded.util.text import pluralize

_DEFAULT_K = 5


class ArmView(ArmStatistics, frozen=True, kw_only=True):
    wilson: ConfidenceInterval | None = None
    """The 95% Wilson interval of a binary metric.

    It assumes independent trials, so it is descriptive and never decides.
    """
    k: int | None = None
    pass_at_k: float | None = None
    pass_hat_k: float | None = None


class TextTable(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def is_binary(values: Sequence[float]) -> bool:
    return all(value in (0, 1) or value != value for value in set(values))


def build_arm_views(trials: TrialData, analysis: TrialAnalysis, k: int | None) -> dict[str, ArmView]:
    """Compute each arm's figures.

    A pass is a 1 in the column of passes, or else in a binary metric where higher is better.
    """
    plan, passes = analysis.plan, trials.passed
    binary = analysis.metric_type == "rate" and is_binary(trials.metrics[plan.metric])
    if passes is None and binary and plan.direction_known and not plan.lower_is_better:
        passes = trials.metrics[plan.metric]
    tallies = {} if passes is None else _count_passes_by_task(trials, passes)
    fewest = min((count for tasks in tallies.values() for _, count in tasks), default=0)
    if k and not fewest:
        raise HeededError(f"pass@{k} needs to know which trials passed. Name that column with --passed.")
    if k and k > fewest:
        raise HeededError(f"pass@{k} needs {k} measured trials of each task and arm. Choose a k of at most {fewest}.")
    k = k or min(fewest, _DEFAULT_K) or None
    return {
        name: ArmView(
            **asdict(arm),
            wilson=compute_wilson_interval(round(arm.total or 0), arm.measured) if binary else None,
            k=k,
            pass_at_k=pass_at_k(tallies.get(name, ()), k) if k else None,
            pass_hat_k=pass_hat_k(tallies.get(name, ()), k) if k else None,
        )
        for name, arm in analysis.arms.items()
    }


def hide_arm_results(arm: ArmStatistics) -> ArmView:
    """Reduce an arm to its counts, for a void analysis. Even the number of passes would reveal the result."""
    endings = {ending: count for ending, count in arm.endings.items() if ending in UNCOUNTED_ENDINGS}
    return ArmView(**asdict(replace(arm, endings=endings, failed_left_out=0)))


def _count_passes_by_task(trials: TrialData, passes: Sequence[float]) -> dict[str, list[tuple[int, int]]]:
    """Count, for each arm, the passes and the measured trials of each task."""
    endings = repeat(None) if trials.ending is None else trials.ending
    rows = zip(trials.arm, trials.task, passes, endings, strict=False)
    kept = [((arm, task), passed) for arm, task, passed, end in rows if passed >= 0 and end not in UNCOUNTED_ENDINGS]
    passing = Counter(cell for cell, passed in kept if passed)
    tallies: dict[str, list[tuple[int, int]]] = {}
    for cell, count in Counter(cell for cell, _ in kept).items():
        tallies.setdefault(cell[0], []).append((passing.get(cell, 0), count))
    return {arm: sorted(tasks) for arm, tasks in tallies.items()}


def build_arm_table(arms: Mapping[str, ArmView], metric_type: MetricType | None) -> TextTable:
    """Build the table of arms, leaving out columns that add no information."""
    every, rate = list(arms.values()), metric_type == "rate"
    k = max((arm.k or 0 for arm in every), default=0)
    level = format_rate if rate else format_amount
    same_passes = rate and all(arm.passed == arm.total for arm in every)
    columns: dict[str, Sequence[str | None]] = {
        "arm": list(arms),
        "trials": [f"{arm.trials:,}" for arm in every],
        "measured": [f"{arm.measured:,}" for arm in every] * any(arm.unmeasured for arm in every),
        "passed": [None if arm.passed is None or same_passes else f"{arm.passed:,}" for arm in every],
        "rate" if rate else "mean": [None if arm.mean is None else level(arm.mean) for arm in every],
        "95% Wilson": [" to ".join(map(format_rate, arm.wilson)) if arm.wilson else None for arm in every],
        f"pass@{k}": [None if arm.pass_at_k is None or k < 2 else format_rate(arm.pass_at_k) for arm in every],
        f"pass^{k}": [None if arm.pass_hat_k is None or k < 2 else format_rate(arm.pass_hat_k) for arm in every],
    }
    shown = {name: cells for name, cells in columns.items() if any(cells)}
    return TextTable(list(shown), [[cell or "unknown" for cell in row] for row in zip(*shown.values(), strict=True)])


class ComparisonView(ArmComparison, frozen=True, kw_only=True):
    """The comparison of one treatment arm with the control, with its verdict sentence and lines of detail."""

    sentence: str
    details: list[VerdictDetail]


class AnalysisView(Struct, frozen=True, kw_only=True):
    """The result of an analysis: the verdict, each arm's figures, and one comparison for each treatment arm."""

    sentence: str
    verdict: EffectVerdict | None
    estimate: float | None = None
    interval: ConfidenceInterval | None = None
    """With several treatment arms, `verdict` (unless void), `estimate` and this are None, and each comparison has its
    own.
    """
    scope: InferenceScope
    registered: bool
    metric_type: MetricType | None = None
    """None when a void study has no trial to infer it from."""
    confidence: float | None = None
    among_passing: bool = False
    plan: AnalysisPlan
    void_reasons: list[str] = []
    notes: list[str] = []
    """Notes that apply to the whole analysis."""
    arms: dict[str, ArmView] = {}
    comparisons: list[ComparisonView] = []


def build_analysis_view(
    trials: TrialData,
    plan: AnalysisPlan,
    *,
    registered: bool = False,
    void_reasons: Sequence[str] = (),
    notes: Sequence[str] = (),
    k: int | None = None,
    frozen: bool = False,
) -> AnalysisView:
    """Analyse the trials and describe the result.

    Any of `void_reasons`, each a sentence, withholds every estimate. `notes` come from the code that read the trials,
    and `k` is the k of pass@k.
    """
    if void_reasons:
        return _build_void_view(trials, plan, registered, list(void_reasons), list(notes))
    analysis = analyze(trials, plan, frozen=frozen)
    alone, all_tasks = len(analysis.comparisons) == 1, len(set(trials.task))
    comparisons = [
        ComparisonView(
            **asdict(each),
            sentence=wording.format_verdict_sentence(analysis, each, exploratory=alone and not registered),
            details=list_verdict_details(analysis, each, all_tasks),
        )
        for each in analysis.comparisons
    ]
    first = comparisons[0]
    return AnalysisView(
        sentence=first.sentence if alone else wording.format_multi_arm_sentence(analysis, exploratory=not registered),
        verdict=first.verdict if alone else None,
        estimate=first.effect.estimate if alone else None,
        interval=first.effect.interval if alone else None,
        scope=first.effect.scope if alone else plan.scope,
        registered=registered,
        metric_type=analysis.metric_type,
        confidence=analysis.confidence,
        among_passing=analysis.among_passing,
        plan=plan,
        notes=[*notes, *wording.list_plan_notes(analysis, registered)],
        arms=build_arm_views(trials, analysis, k),
        comparisons=comparisons,
    )


def _build_void_view(
    trials: TrialData, plan: AnalysisPlan, registered: bool, reasons: list[str], notes: list[str]
) -> AnalysisView:
    analysis = analyze(trials, plan, void=True) if len(trials.task) else None
    return AnalysisView(
        sentence=wording.format_void_sentence(reasons),
        verdict="void",
        scope=plan.scope,
        registered=registered,
        metric_type=analysis.metric_type if analysis else plan.metric_type,
        plan=plan,
        void_reasons=reasons,
        notes=notes,
        arms={name: hide_arm_results(arm) for name, arm in analysis.arms.items()} if analysis else {},
    )


def build_forest_plot(view: AnalysisView, comparison: ComparisonView) -> ForestPlot | None:
    """Build a comparison's forest plot, or None without an estimate.

    It is built on demand, so the JSON lists each task once.
    """
    if comparison.effect.estimate is None:
        return None
    plan, relative = view.plan, view.metric_type == "amount"
    level = wording.format_amount if relative else wording.format_rate
    strata_differ = len({task.stratum for task in comparison.tasks}) > 1
    tasks = [
        ForestRow(
            label=f"{task.stratum}: {task.task}" if task.stratum and strata_differ else task.task,
            estimate=task.estimate,
            interval=task.interval,
            note=f"{level(task.control)} → {level(task.treatment)}",
        )
        for task in sorted(comparison.tasks, key=lambda task: task.estimate)
    ]
    pooled = [
        ForestRow(
            label=wording.describe_scope(decision.effect),
            estimate=decision.effect.estimate,
            interval=decision.effect.interval,
            note=format_interval(decision.effect.interval, relative) if decision.effect.interval else "no interval",
            decides=scope == comparison.effect.scope,
        )
        for scope, decision in comparison.scopes.items()
    ]
    unit = "relative change" if relative else "percentage points"
    levels = f"{plan.control} → {comparison.arm}"
    arms = f"{wording.quote_arm(comparison.arm)} against {wording.quote_arm(plan.control)}"
    return ForestPlot(
        title=f"{plan.metric}, {arms}, {pluralize(len(tasks), 'task')}, {unit}",
        relative=relative,
        lower_is_better=plan.lower_is_better if plan.direction_known else None,
        min_effect=plan.min_effect,
        note_heading="" if len(tasks) == 1 else levels if len(levels) <= 18 else "control → this",
        tasks=tasks if len(tasks) > 1 else [],
        pooled=pooled,
    )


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
