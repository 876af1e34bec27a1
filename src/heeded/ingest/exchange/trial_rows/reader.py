"""Combine the columns of one or more files into one table of trials."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import TypeVar

from heeded.ingest.exchange.tables import find_total_rows, normalize_column_name
from heeded.ingest.exchange.trial_rows.formats import load_tables
from heeded.ingest.exchange.trial_rows.table import (
    RawTrialTable,
    RowEndings,
    TrialReadOptions,
    TrialRows,
    normalize_label,
    quote_cell,
    quote_cells,
    read_endings,
    unify_spellings,
)
from heeded.stats.metric_names import is_cost_name
from heeded.stats.records import TrialData
from heeded.util.errors import HeededError
from heeded.util.text import pluralize

_T = TypeVar("_T")
_NO_SCORE = frozenset(("error", "errored", "err", "crash", "crashed", "skipped", "none", "-", "\u2013", "\u2014"))
"""The words that a harness writes in place of a score after an error.

Any other word may mean a failure, and is refused.
"""


def read_trials(paths: Sequence[Path], wanted: TrialReadOptions) -> TrialRows:
    """Read the trials of all the paths together.

    Each is a file, a Harbor job, or a folder of jobs or of eval results.
    """
    named = [wanted.task, wanted.arm, wanted.metric, *wanted.other_metrics, wanted.stratum, wanted.passed]
    tables = load_tables(list({path.resolve(): path for path in paths}.values()), list(filter(None, named)))
    metric = wanted.metric or _find_default_metric(tables)
    metrics = list(dict.fromkeys([metric, *wanted.other_metrics]))
    measures = list(dict.fromkeys([*metrics, wanted.passed or metric]))
    tables = [_drop_non_trial_rows(table, wanted, metric) for table in tables]
    endings = [read_endings(table, wanted, measures) for table in tables]
    values = {
        column: _concatenate(
            _read_measurements(table, column, ended) for table, ended in zip(tables, endings, strict=True)
        )
        for column in measures
    }
    notes = _concatenate(table.notes for table in tables)
    uncounted = _assign_uncounted_endings(endings, values, metric, notes)

    def names(column: str, noun: str) -> list[str]:
        return unify_spellings(_concatenate(_read_required_labels(table, column) for table in tables), noun, notes)

    trials = TrialData(
        task=names(wanted.task, "task"),
        arm=names(wanted.arm, "arm"),
        stratum=names(wanted.stratum, "stratum") if wanted.stratum else None,
        metrics={column: values[column] for column in metrics},
        passed=values[wanted.passed] if wanted.passed else None,
        ending=uncounted if any(uncounted) else None,
    )
    arms = tuple(sorted(set(trials.arm)))
    own_score = all(
        table.metric and normalize_column_name(table.metric) == normalize_column_name(metric) for table in tables
    )
    return TrialRows(
        trials=trials,
        metric=metric,
        metric_type="rate" if own_score and not any(value < 0 or value > 1 for value in values[metric]) else None,
        arms=arms,
        control=_choose_control(tables, wanted.control, arms),
        notes=tuple(dict.fromkeys(notes)),
    )


def _concatenate(parts: Iterable[list[_T]]) -> list[_T]:
    return list(chain.from_iterable(parts))


def _find_default_metric(tables: list[RawTrialTable]) -> str:
    own = {table.metric for table in tables}
    if len(own) == 1 and (metric := own.pop()):
        return metric
    columns = quote_cells((name for name in tables[0].header if name.strip()), 20)
    raise HeededError(f"{tables[0].name} has the columns {columns}. Name the one to compare with --metric.")


def _drop_non_trial_rows(table: RawTrialTable, wanted: TrialReadOptions, metric: str) -> RawTrialTable:
    """Drop remarks, and unlabelled figures below the table. Every other measurement must have a task and an arm."""
    if table.separator is None and not table.has_own_error_column:
        table = _drop_total_rows(table, [wanted.task, wanted.arm, metric])
    tasks, arms = table.get_labels(wanted.task), table.get_labels(wanted.arm)
    if all(tasks) and all(arms):
        return table
    whole = [row for row, (task, arm) in enumerate(zip(tasks, arms, strict=True)) if task and arm]
    last = whole[-1] if whole else table.size
    measured = table.get_labels(metric)
    kept = sorted({*whole, *(row for row, cell in enumerate(measured) if cell and (arms[row] or row < last))})
    if not kept:
        raise HeededError(f"{table.name} has no row with a task and an arm. Give a row for each trial.")
    skipped = set(range(table.size)).difference(kept)
    if skipped:
        table.notes.append(
            f"Skipped {pluralize(len(skipped), 'row')} without a task or arm, first at {table.place(min(skipped))}."
        )
    return table.select_rows(kept)


def _drop_total_rows(table: RawTrialTable, columns: list[str]) -> RawTrialTable:
    """Drop the totals among JSON objects, as `read_sheet` does among rows."""
    totals = find_total_rows(list(zip(*map(table.get_labels, columns), strict=True)))
    if not totals:
        return table
    table.notes.append(f"Skipped {pluralize(len(totals), 'row')} of totals, first at {table.place(min(totals))}.")
    return table.select_rows([row for row in range(table.size) if row not in totals])


def _read_required_labels(table: RawTrialTable, column: str) -> list[str]:
    names = table.get_labels(column)
    if not all(names):
        raise HeededError(
            f"{table.place(names.index(''))}, column {quote_cell(column)} is empty. Fill it in every row."
        )
    return names


def _read_measurements(table: RawTrialTable, column: str, endings: RowEndings) -> list[float]:
    cells = table.get_cells(column)
    if any(endings.invalid):
        cells = [None if ending else cell for cell, ending in zip(cells, endings.invalid, strict=True)]
    values, errors = table.parse_numbers(cells)
    for row, cell in enumerate(cells) if errors else ():
        if cell in errors and not (endings.errored[row] and normalize_column_name(str(cell)) in _NO_SCORE):
            raise HeededError(f"{table.place(row)}, column {quote_cell(column)}: {quote_cell(cell)} {errors[cell]}")
    measured = [values.get(cell, math.nan) for cell in cells]
    if is_cost_name(column) and any(endings.errored) and not set(measured) <= {0, 1}:
        # A cost of 0 beside an error was never recorded, and would make failing look free.
        return [
            math.nan if ended and not value else value for value, ended in zip(measured, endings.errored, strict=True)
        ]
    return measured


def _assign_uncounted_endings(
    endings: list[RowEndings], values: dict[str, list[float]], metric: str, notes: list[str]
) -> list[str | None]:
    """Give an uncounted ending to each trial that is invalid, or that reports an error and measured nothing."""
    uncounted, troubled = _concatenate(each.invalid for each in endings), _concatenate(each.errored for each in endings)
    scored = 0
    for row, ending in enumerate(troubled):
        if ending and not uncounted[row]:
            scored += not math.isnan(values[metric][row])
            uncounted[row] = ending if all(math.isnan(column[row]) for column in values.values()) else None
    if scored:
        notes.append(
            f"Scored {pluralize(scored, 'trial')} that report an error and have a value. If such errors are the "
            "environment's doing, name their column with --error to leave them unscored."
        )
    return uncounted


def _choose_control(tables: list[RawTrialTable], asked: str | None, arms: tuple[str, ...]) -> str | None:
    spelled = {normalize_label(arm): arm for arm in arms}
    if asked is None:
        own = {spelled.get(normalize_label(table.control)) for table in tables if table.control}
        return own.pop() if len(own) == 1 else None
    control = spelled.get(normalize_label(asked))
    if control is None:
        raise HeededError(f"No row has the arm {quote_cell(asked)}. Choose the control from: {quote_cells(arms, 20)}.")
    return control
