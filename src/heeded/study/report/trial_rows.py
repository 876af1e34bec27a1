"""A study's trials as CSV."""

import csv
import io
from collections.abc import Iterable, Mapping

from heeded.exchange.run_rows import spreadsheet_cell
from heeded.study.plan.metrics import is_scored, registered_metrics
from heeded.study.plan.spec import StudySpec
from heeded.study.records import Trial
from heeded.study.report.arms import failure_class


def trials_csv(attempts: Iterable[Trial], spec: StudySpec, strata: Mapping[str, str]) -> str:
    """A row for each attempt, as `heeded analyze` reads them. An unscored one has no metrics."""
    metrics, out = registered_metrics(spec), io.StringIO()
    writer = csv.writer(out)
    facts = "trial", "task", "stratum", "arm", "repeat", "block", "ending", "cause", "failure_class", "marks"
    uses = "offered", "loaded", "followed"
    attempts = list(attempts)
    measures = dict.fromkeys(name for trial in attempts for name in trial.decision_measures)
    header = *facts, *uses, *(f"decision_{name}" for name in measures)
    writer.writerow(map(spreadsheet_cell, (*header, *metrics, "carried_tokens", "carried_usd", "began")))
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
            [*map(spreadsheet_cell, (*words, failure_class(trial), marks)), *figures, trial.began.isoformat()]
        )
    return out.getvalue()
