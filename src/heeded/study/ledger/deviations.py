"""What a person may add to a study after its registration. Each takes a reason, and none alters a measurement."""

import math
from collections.abc import Mapping
from pathlib import Path

from heeded.evidence.errors import HeededError, Refusal
from heeded.stats.records import UNCOUNTED_ENDINGS
from heeded.study.ledger.dataset import Dataset, Deviation, budget_of, read_records, read_registration, study_root
from heeded.study.ledger.entries import Ledger
from heeded.study.ledger.lifecycle import exclusive, refuse_ended
from heeded.study.ledger.trial_folders import find_trial
from heeded.study.records import Ending, Trial

MAX_REASON = 4000


def amend(path: Path, reason: str, budget: Mapping[str, int | float]) -> Deviation:
    """With no `budget` it is a note."""
    root, reason = study_root(path), _checked(reason)
    with Ledger(root).writing() as ledger:
        refuse_ended(ledger)
        registration, fault = read_registration(ledger)
        if fault:
            raise Refusal(f"{fault} Restore it from a copy.")
        if registration is None:
            raise HeededError("The study is not registered, so its plan is still open. Edit study.toml.")
        for key, value in budget.items():
            _require_raise(key, getattr(budget_of(registration, ledger), key), value)
        if budget and ledger.last("sealed"):
            raise Refusal("The study is sealed, so it spends no more. To add a note, give only --reason.")
        ledger.append("amended", reason=reason, budget=dict(budget) or None)
    return _latest(root)


def reclassify(path: Path, typed: str, ending: Ending, reason: str) -> Deviation:
    root, reason = study_root(path), _checked(reason)
    with exclusive(root):
        dataset, ledger = read_records(root, with_plan=False)
        with ledger.writing():
            refuse_ended(ledger)
            if (trial := find_trial(dataset.attempts, typed)) is None:
                raise HeededError(f"The study has no trial {typed!r}. Name a folder of {root / 'trials'}.")
            if objection := _objection(dataset, trial, ending):
                step = f"To comment on it: heeded study amend {root} --reason TEXT"
                raise Refusal(f"Trial {trial.id} cannot become {ending}: {objection}. {step}")
            ledger.append("reclassified", trial=trial.id, ending=ending, reason=reason)
    return _latest(root)


def invalidate(path: Path, reason: str) -> str:
    """The reason on record, which is the first one given. A run under way stops at its next trial's end."""
    root, reason = study_root(path), _checked(reason)
    with Ledger(root).writing() as ledger:
        if entry := ledger.last("invalidated"):
            return entry.reason or ""
        ledger.append("invalidated", reason=reason)
    return reason


def _require_raise(key: str, limit: float | None, value: float) -> None:
    option = f"--{key.replace('_', '-')}"
    if not math.isfinite(value):
        raise HeededError(f"{option} is {value}. Give a finite number.")
    if limit is None:
        raise Refusal(f"The study has no limit on {key}, and an amendment may only raise one. Leave out {option}.")
    if value <= limit:
        raise Refusal(f"An amendment may only raise a budget. Give {option} more than {limit:,.15g}.")


def _objection(dataset: Dataset, trial: Trial, ending: Ending) -> str | None:
    """A person may say that the environment was at fault, or that it was not. Only the verifier says `passed`."""
    measured = next((each.was for each in dataset.reclassified if each.trial == trial.id), trial.ending)
    if ending == trial.ending:
        return "it is that already"
    if ending in UNCOUNTED_ENDINGS:
        return None
    if any(other.slot == trial.slot and other.attempt > trial.attempt for other in dataset.attempts):
        return "a later attempt has replaced it"
    if measured not in UNCOUNTED_ENDINGS:
        return None if ending == measured else f"it was measured as {measured}"
    if ending == "timed_out":
        return "no timeout was measured"
    has_passed = bool(trial.verification and trial.verification.passed)
    if has_passed != (ending == "passed"):
        return "its verifier passed it" if has_passed else "no verifier passed it"
    return None


def _checked(reason: str) -> str:
    reason = reason.strip().encode(errors="replace").decode()
    if not reason:
        raise HeededError("The reason is empty. Say why with --reason TEXT.")
    if len(reason) > MAX_REASON:
        raise HeededError(f"The reason has over {MAX_REASON:,} characters. Shorten it.")
    return reason


def _latest(root: Path) -> Deviation:
    return read_records(root, with_plan=False)[0].deviations[-1]
