"""The data for the web view's study pages.

Until a study has ended, a visitor sees its progress and no result. After that, the page has plots, the grid of trials,
the validity checks and the ledger.

The total spent is live, so someone who knows the schedule and notes it after every trial could work out each trial's
cost.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from heeded.document import Document
from heeded.document.forest import ForestPlot
from heeded.reports.analysis.results import (
    ComparisonView,
    TextTable,
    build_arm_table,
    build_arms_document,
    build_comparison_document,
    build_forest_plot,
)
from heeded.reports.wording import format_usd
from heeded.stats.rates import compute_wilson_interval
from heeded.stats.records import EffectVerdict
from heeded.store.results import KnownStudyFolder
from heeded.study.ledger.dataset import (
    StudyDataset,
    describe_voiding_flags,
    find_study_root,
    read_dataset,
    read_records,
    read_registration,
)
from heeded.study.ledger.entries import LedgerEntry, StudyLedger, read_ledger
from heeded.study.report.builder import ReportInput, assemble_report, collect_report_input
from heeded.study.report.documents import (
    StudyReportSection,
    build_report_sections,
    build_section_document,
    build_summary_document,
    describe_report_subject,
)
from heeded.study.report.page_cache import SealedStudyCache
from heeded.study.report.records import StudyReport
from heeded.study.runner.status import StudyStatus, format_money_spent, read_status
from heeded.study.spec.records import CheckItem, StudyPhase, TrialEnding, TrialRecord, ValidityFlagCode
from heeded.study.spec.schema import Study
from heeded.util.errors import HeededError
from heeded.util.text import pluralize

_FLAG_CLAIMS: dict[ValidityFlagCode, tuple[str, Callable[[TrialRecord], bool]]] = {
    "not_delivered": ("Each add-on arrived as registered", lambda trial: trial.arrivals is not None),
    "contaminated": ("No add-on reached another arm", lambda trial: trial.arrivals is not None),
    "wrong_model": ("The registered model answered", lambda trial: bool(trial.models)),
    "cache_answered": ("No answer came from a cache", lambda trial: bool(trial.calls)),
    "no_call_evidence": ("The gateway saw the model's answers", lambda trial: bool(trial.calls)),
    "agent_changed": ("The agent's program stayed the pinned one", lambda trial: trial.agent is not None),
}
"""For each voiding flag: the claim that holds without it, and a test of whether a trial could have received it."""


class ValidityClaim(Struct, frozen=True):
    """One condition of a valid study, and whether it held, failed or could not be observed."""

    claim: str
    state: Literal["passed", "failed", "unknown"]
    detail: str


def assess_validity(
    dataset: StudyDataset, ledger: StudyLedger, trials: Sequence[TrialRecord], names_model: bool
) -> Iterator[ValidityClaim]:
    """Assess each condition of a valid study.

    `dataset` must come from `read_dataset`, and `trials` are those that count.
    """
    chain, files = "The ledger is unbroken", "The plan and the evidence are as recorded"
    if ledger.fault:
        yield ValidityClaim(chain, "failed", ledger.fault)
    else:
        yield ValidityClaim(chain, "passed", "Each entry holds the digest of the one before.")
    others = {ledger.fault, *describe_voiding_flags(dataset.counted.values())}
    faults = [fault for fault in dataset.faults if fault not in others]
    if faults:
        yield ValidityClaim(files, "failed", " ".join(faults))
    elif ledger.fault or not dataset.counted:
        yield ValidityClaim(files, "unknown", "There is no intact record of trials to compare them with.")
    else:
        yield ValidityClaim(files, "passed", "Every file has the digest that was recorded for it.")
    changed = sum(any(flag.code == "model_changed" for flag in trial.marks) for trial in trials)
    for code, (claim, shows) in _FLAG_CLAIMS.items():
        marked = sum(any(flag.code == code for flag in trial.marks) for trial in trials)
        shown, total = sum(map(shows, trials)), pluralize(len(trials), "trial")
        if marked:
            yield ValidityClaim(claim, "failed", f"Not in {marked:,} of {total}.")
        elif code == "wrong_model" and not names_model:
            yield ValidityClaim(claim, "unknown", "The plan does not name a model for every arm.")
        elif code == "wrong_model" and changed:
            yield ValidityClaim(
                claim, "unknown", f"In {changed:,} of {total} the main agent went on with another model."
            )
        elif trials and shown == len(trials):
            yield ValidityClaim(claim, "passed", f"In {shown:,} of {total}.")
        else:
            yield ValidityClaim(claim, "unknown", f"{len(trials) - shown:,} of {total} cannot show it.")


class ArmForestPlot(ForestPlot, kw_only=True):
    arm: str


class GridCell(Struct, frozen=True, gc=False):
    trial: str | None
    ending: TrialEnding | None
    """None for a slot that was never run, and for a counting trial of a void study."""
    counts: bool = False


class GridRow(Struct, frozen=True):
    task: str
    arms: dict[str, list[GridCell]]
    """Every attempt in each arm, in the order of the repeats."""


class CostPoint(Struct, frozen=True, kw_only=True):
    arm: str
    cost: float
    passed: int
    trials: int
    interval: tuple[float, float] | None


class CostPlot(Struct, frozen=True):
    """The mean cost of a trial in each arm, in a unit that is known for all of them."""

    unit: Literal["usd", "tokens"]
    points: list[CostPoint]

    def format_cost(self, cost: float) -> str:
        return format_usd(cost) if self.unit == "usd" else f"{cost:,.0f}"


class LedgerStep(Struct, frozen=True):
    """One entry of the ledger, or a series of consecutive trial or pilot entries."""

    event: str
    time: datetime
    text: str


class StudyResultsPage(Struct, frozen=True, kw_only=True):
    """The results of a study, for the web view. `arms` and `plots` are for programs that read the page's JSON."""

    report: StudyReport
    subject: str
    pilot: bool
    graded: bool
    """Whether the verdict is a registered one, obtained with a real model."""
    arms: TextTable | None
    plots: list[ArmForestPlot]
    grid: list[GridRow]
    costs: CostPlot | None
    validity: list[ValidityClaim]
    checked: list[CheckItem]
    """What the check found before the first trial."""
    sections: list[StudyReportSection]
    ledger: list[LedgerStep]
    head: str | None

    def build_summary(self) -> Document:
        document = Document("Arms")
        document.extend(build_summary_document(self.report))
        document.extend(build_arms_document(self.report))
        return document

    def build_comparison(self, comparison: ComparisonView) -> Document:
        return build_comparison_document(self.report, comparison)

    def build_sections(self) -> list[Document]:
        return [build_section_document(section) for section in self.sections]


def build_results_page(inputs: ReportInput, report: StudyReport) -> StudyResultsPage:
    dataset, ledger = inputs.dataset, read_ledger(inputs.dataset.root)
    trials = [each for each in inputs.attempts if each.counts] if inputs.pilot else list(dataset.counted.values())
    plan, grader = Study(root=dataset.root, spec=inputs.spec, tasks=()), inputs.spec.grader
    return StudyResultsPage(
        report=report,
        subject=describe_report_subject(report),
        pilot=inputs.pilot,
        graded=report.registered and report.verdict != "void" and not (report.scripted or (grader and grader.script)),
        arms=build_arm_table(report.arms, report.metric_type) if report.arms else None,
        plots=list(_iter_plots(report)),
        grid=_build_trial_grid(inputs, report),
        costs=_build_cost_plot(report),
        validity=list(assess_validity(dataset, ledger, trials, all(map(plan.get_model, plan.spec.arms)))),
        checked=list(inputs.check.items if inputs.check else ()),
        sections=build_report_sections(report),
        ledger=list_ledger_steps(ledger),
        head=dataset.head,
    )


def _iter_plots(report: StudyReport) -> Iterator[ArmForestPlot]:
    for comparison in report.comparisons:
        found = build_forest_plot(report, comparison)
        if found:
            yield ArmForestPlot(**{name: getattr(found, name) for name in found.__struct_fields__}, arm=comparison.arm)


def _build_trial_grid(inputs: ReportInput, report: StudyReport) -> list[GridRow]:
    plan, void = inputs.dataset.registration, report.verdict == "void"
    attempted = {trial.slot for trial in inputs.attempts}
    cells = [
        (trial.slot, GridCell(trial.id, None if void and trial.counts else trial.ending, trial.counts))
        for trial in inputs.attempts
    ]
    if plan and not inputs.pilot:
        cells += [(slot, GridCell(None, None)) for slot in plan.schedule if slot not in attempted]
    rows: defaultdict[str, dict[str, list[GridCell]]] = defaultdict(lambda: {arm: [] for arm in report.evidence})
    for slot, cell in sorted(cells, key=lambda pair: (pair[0].task, pair[0].repeat)):
        if slot.arm in report.evidence:
            rows[slot.task][slot.arm].append(cell)
    return [GridRow(task, arms) for task, arms in rows.items()]


def _build_cost_plot(report: StudyReport) -> CostPlot | None:
    for unit, field in (("usd", "cost_usd"), ("tokens", "tokens")):
        points = [
            CostPoint(
                arm=name,
                cost=spent.total,
                passed=won.count,
                trials=won.of,
                interval=compute_wilson_interval(won.count, won.of),
            )
            for name, arm in report.evidence.items()
            if (spent := getattr(arm, field)) and (won := arm.passed)
        ]
        if len(points) == len(report.evidence) and any(point.cost for point in points):
            return CostPlot("usd" if unit == "usd" else "tokens", points)
    return None


def list_ledger_steps(ledger: StudyLedger) -> list[LedgerStep]:
    """Summarise the ledger. No step names an arm or an ending, so the steps can be shown while trials run."""
    steps = []
    for event, group in groupby(ledger.entries, key=lambda entry: entry.event):
        entries = list(group)
        if event in ("trial", "pilot"):
            steps.append(LedgerStep(event, entries[0].time, pluralize(len(entries), "attempt")))
        else:
            steps += [LedgerStep(event, entry.time, _describe_entry(entry)) for entry in entries]
    return steps


def _describe_entry(entry: LedgerEntry) -> str:
    return ": ".join(filter(None, (entry.trial and f"Trial {entry.trial}", entry.reason)))


class TaskProgress(Struct, frozen=True):
    """The progress of one task, over all arms."""

    task: str
    done: int
    planned: int


class StudyProgressPage(Struct, frozen=True):
    status: StudyStatus
    tasks: list[TaskProgress]
    ledger: list[LedgerStep]

    @property
    def cost(self) -> str:
        return format_money_spent(self.status)


class StudyPage(Struct, frozen=True, kw_only=True):
    """The page of one study. It has either `progress` or `board`."""

    id: str
    folder: str
    progress: StudyProgressPage | None = None
    board: StudyResultsPage | None = None


class StudyListRow(Struct, frozen=True, kw_only=True):
    id: str
    folder: str
    question: str = ""
    phase: StudyPhase | None = None
    registered: datetime | None = None
    done: int | None = None
    planned: int | None = None
    scripted: bool = False
    verdicts: dict[str, EffectVerdict] = {}
    """By treatment arm. Empty until the study has ended, and for a void one."""
    void: bool = False
    sentence: str | None = None
    problem: str | None = None
    """Why the folder cannot be read."""


_results_cache = SealedStudyCache[StudyResultsPage | None]()


def has_ended(ledger: StudyLedger) -> bool:
    """Return whether the study can accept no more trials, so that looking at its results cannot bias it."""
    return ledger.phase in ("sealed", "reported", "invalidated")


def load_study_page(known: KnownStudyFolder) -> StudyPage:
    try:
        root = find_study_root(known.path)
        board = _load_results_page(root)
        return StudyPage(
            id=known.id, folder=str(root), board=board, progress=None if board else build_progress_page(root)
        )
    except OSError as error:
        raise HeededError(f"Cannot read {error.filename or known.path}: {error.strerror}. Restore it.") from None


def build_shareable_page(inputs: ReportInput, report: StudyReport) -> StudyPage:
    """Build the page for a file that is given to others.

    The messages of the check are removed, since they may quote a prompt or a verifier's output.
    """
    board = build_results_page(inputs, report)
    checked = [replace(item, message="", next=None) for item in board.checked]
    return StudyPage(id=report.study or "", folder="", board=replace(board, checked=checked))


def build_study_list_row(known: KnownStudyFolder) -> StudyListRow:
    row = partial(StudyListRow, id=known.id, folder=str(known.path))
    try:
        found = load_study_page(known)
    except HeededError as error:
        return row(problem=str(error))
    if found.board:
        report, arms = found.board.report, found.board.report.evidence.values()
        return row(
            question=report.question,
            phase=report.phase,
            registered=next((step.time for step in found.board.ledger if step.event == "registered"), None),
            done=sum(arm.counted for arm in arms),
            planned=sum(arm.planned for arm in arms),
            scripted=report.scripted,
            verdicts={each.arm: each.verdict for each in report.comparisons},
            void=report.verdict == "void",
            sentence=report.sentence,
        )
    assert found.progress
    now = found.progress.status
    return row(
        question=now.question,
        phase=now.phase,
        registered=now.registered,
        done=now.done,
        planned=now.planned,
        scripted=now.scripted,
        void=bool(now.faults),
        sentence=" ".join(now.faults) or None,
    )


def build_progress_page(root: Path) -> StudyProgressPage:
    dataset, ledger = read_records(root, with_plan=False)
    planned = Counter(slot.task for slot in (dataset.registration.schedule if dataset.registration else ()))
    done = Counter(trial.slot.task for trial in dataset.counted.values())
    tasks = [TaskProgress(task, done[task], count) for task, count in sorted(planned.items())]
    return StudyProgressPage(read_status(root), tasks, list_ledger_steps(ledger))


def _load_results_page(root: Path) -> StudyResultsPage | None:
    ledger = read_ledger(root)
    if not has_ended(ledger) or (registration := read_registration(ledger)[0]) is None:
        return None
    return _results_cache.get(root, registration.spec, partial(_rebuild_results_page, root))


def _rebuild_results_page(root: Path) -> StudyResultsPage | None:
    dataset = read_dataset(root)
    if not (dataset.attempts or dataset.faults):
        return None
    inputs = collect_report_input(dataset)
    return build_results_page(inputs, assemble_report(inputs))
