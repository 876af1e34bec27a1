"""Which trials the environment spoiled. They stay in the counts, and are never scored."""

import re
from collections import Counter

from heeded.evidence.counting import counted
from heeded.exchange.sheets import column_key
from heeded.exchange.trial_rows.numbers import UNMEASURED
from heeded.exchange.trial_rows.records import Wanted
from heeded.exchange.trial_rows.table import Table, shown
from heeded.stats.records import UNCOUNTED_ENDINGS

_ERRORED = "harness_error"
_NO_ERROR = frozenset({*UNMEASURED, "false", "no", "n", "none", "nil", "ok", "-", "\u2013", "\u2014"})
_ZERO = re.compile(r"0+([.,]0+)?")
_FRACTION = re.compile(r"-?\d*[.,]0*[1-9]\d* ?%?")
_UNCOUNTED = {
    **{column_key(ending): ending for ending in UNCOUNTED_ENDINGS},
    **dict.fromkeys(("error", "errored"), _ERRORED),
}


def endings(table: Table, wanted: Wanted, measures: list[str]) -> list[str | None]:
    """A column that is asked for as a measure or a label says nothing of errors, whatever its name."""
    taken = set(map(column_key, [*measures, wanted.task, wanted.arm, wanted.stratum or ""]))
    found: list[str | None] = [None] * table.size
    if wanted.error == "":
        return found
    for column in ("status", "ending"):
        if column not in taken and table.has(column):
            said = table.labels(column)
            ending = {word: _UNCOUNTED.get(column_key(word)) for word in set(said)}
            _note(table, column, [word for word in said if ending[word]])
            found = [ending[word] or earlier for word, earlier in zip(said, found, strict=True)]
    if wanted.error or ("error" not in taken and table.has("error")):
        column = wanted.error or "error"
        said = table.labels(column)
        errors = {word for word in set(said) if word.lower() not in _NO_ERROR and not _ZERO.fullmatch(word)}
        if not wanted.error and any(map(_FRACTION.fullmatch, errors)):
            return found  # A measurement, such as a forecast's error.
        _note(table, column, [word for word, known in zip(said, found, strict=True) if word in errors and not known])
        found = [earlier or (_ERRORED if word in errors else None) for word, earlier in zip(said, found, strict=True)]
    return found


def _note(table: Table, column: str, causes: list[str]) -> None:
    if not causes:
        return
    commonest = sorted(Counter(causes).items(), key=lambda each: (-each[1], each[0]))
    named = ", ".join(f"{shown(cause)} ({count:,})" for cause, count in commonest[:3])
    rest = f" and {counted(len(commonest) - 3, 'other')}" if len(commonest) > 3 else ""
    trials = counted(len(causes), "errored trial")
    table.notes.append(f"{table.name}: {trials}, counted but not scored. Column {shown(column)} says {named}{rest}.")
