"""Exports a study's trials as CSV."""

import csv
import io
from collections.abc import Iterable, Mapping

from heeded.ingest.exchange.exporter import escape_spreadsheet_cell
from heeded.study.report.arm_evidence import get_failure_class
from heeded.study.spec.metrics import is_scored, list_registered_metrics
from heeded.study.spec.records import TrialRecord
from heeded.study.spec.schema import StudySpec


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
