"""Build a study's report from its folder, or export the trials behind it as CSV."""

import csv
import io
import math
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import asdict, replace

from heeded.ingest.exchange.exporter import escape_spreadsheet_cell
from heeded.reports.analysis.results import AnalysisView, build_analysis_view
from heeded.reports.analysis.wording import UNREGISTERED_NOTE, format_verdict, quote_arm
from heeded.stats.records import AnalysisPlan, EffectVerdict, TrialData
from heeded.study.ledger.dataset import StudyDataset, read_dataset
from heeded.study.ledger.trial_folders import read_pilot_trials
from heeded.study.report.arm_evidence import (
    build_arm_evidence,
    find_file_differences,
    get_failure_class,
    sum_attempt_spending,
)
from heeded.study.report.interpretation import (
    assess_worth,
    iter_report_limits,
    iter_report_warnings,
    iter_spending_notes,
    judge_predictions,
)
from heeded.study.report.records import ReportedDeviation, StudyReport
from heeded.study.spec.metrics import (
    COST_METRICS,
    build_analysis_plan,
    build_trial_table,
    is_scored,
    list_registered_metrics,
)
from heeded.study.spec.records import VOIDING_FLAGS, StudyCheck, TrialRecord
from heeded.study.spec.schema import Study, StudySpec, is_scripted, require_effect_study
from heeded.util.errors import HeededError
from heeded.util.text import join_with_and, pluralize


class ReportInput(NamedTuple):
    """The data that a report is built from: the registered trials, or otherwise the pilot's."""

    dataset: StudyDataset
    spec: StudySpec
    strata: Mapping[str, str]
    check: StudyCheck | None
    attempts: Sequence[TrialRecord]
    pilot: bool = False

    @property
    def control(self) -> str:
        return Study(root=self.dataset.root, spec=self.spec, tasks=()).control

    @property
    def is_whole(self) -> bool:
        return self.dataset.is_sealed and not self.pilot


def build_study_report(root: Path, *, pilot: bool = False) -> StudyReport:
    return assemble_report(collect_report_input(read_dataset(root), pilot=pilot))


def collect_report_input(dataset: StudyDataset, *, pilot: bool = False) -> ReportInput:
    """Collect the data for a report. A study that has no trials of its own yet is reported from its pilot."""
    registration = dataset.registration
    if registration:
        require_effect_study(dataset.root, registration.spec)
        inputs = ReportInput(dataset, registration.spec, registration.strata, registration.check, dataset.attempts)
    else:
        from heeded.study.spec.loading import load_study

        study = load_study(dataset.root)
        strata = {task.name: task.spec.stratum for task in study.tasks if task.spec.stratum}
        inputs = ReportInput(dataset, study.spec, strata, None, ())
    if not pilot and (dataset.attempts or dataset.faults):
        return inputs
    trials = read_pilot_trials(dataset.root)
    if trials:
        return inputs._replace(attempts=trials, pilot=True)
    step = "pilot" if pilot else "run" if registration else "register"
    folder = shlex.quote(str(dataset.root))
    raise HeededError(f"No {'pilot ' * pilot}trial has been run yet. Next: heeded study {step} {folder}")


def assemble_report(inputs: ReportInput) -> StudyReport:
    dataset, spec, check, attempts = inputs.dataset, inputs.spec, inputs.check, inputs.attempts
    rows = _select_analysis_trials(inputs)
    table = build_trial_table(rows, spec, inputs.strata)
    view, table = _analyze_trials(inputs, table, _build_report_plan(inputs, table))
    void, valid = view.verdict == "void", [trial for trial in rows if trial.counts]
    kept = [*valid, *(trial for trial in attempts if not trial.counts)]
    planned = Counter(
        slot.arm for slot in (dataset.registration.schedule if dataset.registration and not inputs.pilot else ())
    )
    evidence = {
        arm: build_arm_evidence(
            [trial for trial in kept if trial.slot.arm == arm],
            check.arms.get(arm) if check else None,
            spec,
            planned[arm],
            void=void,
        )
        for arm in (inputs.control, *view.plan.treatments)
    }
    return StudyReport(
        **asdict(view),
        study=dataset.registration.id if dataset.registration else None,
        question=spec.question,
        phase=dataset.phase,
        exploratory=not void and not inputs.is_whole,
        scripted=is_scripted(spec),
        agent=spec.agent.name,
        pin=check.agent if check else None,
        models=sorted({model for trial in valid for model in trial.models}),
        main_models=sorted({model for trial in valid for model in trial.main_models or trial.models}),
        warnings=[*(() if void else _iter_caveats(inputs)), *iter_report_warnings(spec, valid, evidence)],
        evidence=evidence,
        files=[] if void else find_file_differences(valid, inputs.control),
        spent=sum_attempt_spending(attempts),
        predictions=list(judge_predictions(spec, table, view)),
        deviations=[ReportedDeviation(each.time, each.text) for each in dataset.deviations],
        limits=[*iter_report_limits(spec, check, valid, void=void), *iter_spending_notes(spec, attempts)],
        worth=[] if void else list(assess_worth(spec, view, evidence)),
    )


def _select_analysis_trials(inputs: ReportInput) -> list[TrialRecord]:
    """Select one attempt for each slot that was run. A slot that no attempt filled stays in, as unmeasured."""
    if inputs.pilot:
        return [trial for trial in inputs.attempts if trial.slot.arm in inputs.spec.arms]
    latest = {trial.slot.number: trial for trial in inputs.attempts}
    return [trial for _, trial in sorted((latest | inputs.dataset.counted).items())]


def _build_report_plan(inputs: ReportInput, table: TrialData) -> AnalysisPlan:
    costs = tuple(name for name in COST_METRICS if any(value > 0 for value in table.metrics[name]))
    passing = {arm for arm, passed in zip(table.arm, table.metrics["success"], strict=True) if passed == 1}
    if inputs.control not in passing or len(passing) < 2:
        costs = costs[: bool(passing)]  # Each would only repeat that there are no passing trials to compare.
    strata = tuple(sorted(set(filter(None, inputs.strata.values()))))
    return replace(build_analysis_plan(inputs.spec, inputs.control), cost_metrics=costs, strata=strata)


def _analyze_trials(inputs: ReportInput, table: TrialData, plan: AnalysisPlan) -> tuple[AnalysisView, TrialData]:
    rates = [name for name, metric in list_registered_metrics(inputs.spec).items() if metric.type == "rate"]
    unusable = [name for name in rates if any(value < 0 or value > 1 for value in table.metrics[name])]
    table = replace(table, metrics={**table.metrics, **{name: [math.nan] * len(table.task) for name in unusable}})
    deciding = plan.metric, *(guardrail.metric for guardrail in plan.guardrails)
    faults = [
        *(() if inputs.pilot else inputs.dataset.faults),
        *(
            f"A verifier gave {name} outside 0 to 1, and it is registered as a rate."
            for name in unusable
            if name in deciding
        ),
    ]
    if not (len(table.task) or faults):
        raise HeededError("The pilot ran none of the arms that the study has now. Run heeded study pilot again.")
    view = build_analysis_view(table, plan, registered=inputs.is_whole, void_reasons=faults, frozen=True)
    return replace(view, notes=[note for note in view.notes if note != UNREGISTERED_NOTE]), table


def _iter_caveats(inputs: ReportInput) -> Iterator[str]:
    dataset = inputs.dataset
    if inputs.pilot:
        yield "Exploratory: these are the pilot's trials, which inform power and never count."
        marks = sorted({flag.code for trial in inputs.attempts for flag in trial.marks} & VOIDING_FLAGS)
        if marks:
            yield f"Some are marked {join_with_and(marks)}, which would void the study."
    elif not inputs.is_whole:
        yield (
            f"Exploratory: the study is unfinished, with {pluralize(len(dataset.open_slots), 'trial')} to go. "
            "This look is recorded as a deviation. "
            f"For a verdict, finish it: heeded study run {shlex.quote(str(dataset.root))}"
        )
    elif dataset.exhausted:
        yield f"{pluralize(len(dataset.exhausted), 'trial')} of the schedule never got an ending that counts."
    late = sum(each.after_seal for each in dataset.reclassified)
    if late:
        yield (
            f"{pluralize(late, 'ending')} of trials changed class after the results could be seen. See the deviations."
        )


def explain_unmet_requirement(
    report: StudyReport, required: Sequence[EffectVerdict], arms: Sequence[str] = ()
) -> str | None:
    """Return why the report lacks a required verdict, or None if it has one.

    Each of `arms`, by default every treatment arm, must have one of the `required` verdicts.
    """
    unknown = [arm for arm in arms if arm not in report.plan.treatments]
    if unknown:
        raise HeededError(f"{unknown[0]!r} is not a treatment arm. Choose from: {', '.join(report.plan.treatments)}.")
    wanted = " or ".join(map(format_verdict, required))
    if report.verdict == "void":
        return None if "void" in required else f"Required: {wanted}. The study is void."
    if report.exploratory:
        return f"Required: {wanted}. An exploratory result is no verdict."
    others = [
        f"{format_verdict(each.verdict)} for {quote_arm(each.arm)}"
        for each in report.comparisons
        if each.verdict not in required and each.arm in (arms or report.plan.treatments)
    ]
    return f"Required: {wanted}. The verdict is: {', '.join(others)}." if others else None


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
        marks = " ".join(flag.code for flag in trial.marks)
        texts = trial.id, slot.task, strata.get(slot.task), slot.arm, slot.repeat, slot.block, trial.ending, trial.cause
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
                *map(escape_spreadsheet_cell, (*texts, get_failure_class(trial), marks)),
                *figures,
                trial.began.isoformat(),
            ]
        )
    return out.getvalue()
