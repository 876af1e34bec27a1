"""The operations that change a study's state. Each one appends an entry to the ledger.

A study goes from draft to checked, registered, running, sealed and reported. The user can also amend it, reclassify a
trial or invalidate it. Each of those three requires a reason, and none alters a measurement.
"""

import errno
import math
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import msgspec

from heeded.stats.records import UNCOUNTED_ENDINGS
from heeded.study.folder import CHECK, REGISTRATION, TRIALS
from heeded.study.ledger.dataset import (
    MAX_LISTED,
    SUCCESSOR_HINT,
    StudyDataset,
    StudyDeviation,
    compute_amended_budget,
    describe_plan_changes,
    digest_trial_entries,
    find_study_root,
    is_scheduled,
    read_records,
    read_registration,
)
from heeded.study.ledger.entries import LedgerEvent, StudyLedger, read_ledger
from heeded.study.ledger.frozen_copies import digest_sealed_plan, freeze_external_files
from heeded.study.ledger.trial_folders import find_trial, finish_storing_trials, read_trial_record, store_trial
from heeded.study.spec import digests
from heeded.study.spec.records import AgentPin, StudyCheck, StudyRegistration, TrialEnding, TrialRecord
from heeded.study.spec.schema import Study, StudyBudget, build_schedule
from heeded.util.atomic_writes import SHARED_MODE, replace_atomically
from heeded.util.errors import HeededError, RefusalError
from heeded.util.prerequisites import IS_POSIX, require_posix
from heeded.util.text import abbreviate_list

_ID_LENGTH = 12


def record_check(study: Study, check: StudyCheck) -> None:
    """Save a check and enter it in the ledger.

    A registered study keeps its phase, and the check that it was registered with.
    """
    with StudyLedger(study.root).lock_for_writing() as ledger:
        _record_check(ledger, check)


def find_existing_registration(study: Study) -> StudyRegistration | None:
    """Return the registration of exactly this plan, or None if the plan can still be registered.

    Raises in any other case.
    """
    ledger = read_ledger(study.root)
    refuse_invalidated(ledger)
    registration, fault = read_registration(ledger)
    fault = ledger.fault or fault
    if fault:
        raise RefusalError(f"{fault} Restore the folder from a copy, or begin a new study.")
    if registration and (
        changes := digests.describe_digest_changes(registration.digests, _digest_current_plan(study, ledger))
    ):
        raise RefusalError(
            f"{describe_plan_changes(changes)} A study is registered once. Undo the change, or {SUCCESSOR_HINT}"
        )
    if not registration and has_trials(study.root):
        raise RefusalError(
            f"{study.root / TRIALS} holds trials, and a plan must come before its trials. Move them away."
        )
    return registration


def has_trials(root: Path) -> bool:
    """Return whether the folder holds any trial, whether or not the ledger names it."""
    return any((root / TRIALS).glob("*/"))


def register_study(study: Study, check: StudyCheck) -> StudyRegistration:
    """Freeze the plan of a study whose check passed.

    A study that is already registered with this plan is left unchanged.
    """
    registration = find_existing_registration(study)
    if registration:
        return registration
    now, again = digests.digest_plan(study), f"heeded study register {study.root}"
    if not check.passed:
        raise RefusalError(f"The check failed, so the study is not registered. Fix what it reports, then: {again}")
    changes = digests.describe_digest_changes(check.digests, now)
    if changes:
        listed = abbreviate_list(changes, MAX_LISTED)
        raise RefusalError(f"The plan changed after its check: {listed}. Try again: {again}")
    absent = [key for key, digest in now.items() if digest == digests.MISSING]
    if absent:
        listed = abbreviate_list(absent, MAX_LISTED)
        raise RefusalError(f"What is missing cannot be frozen: {listed}. Put it in place, then: {again}")
    predecessor, barred = resolve_predecessor(study, now)
    time = datetime.now(UTC)
    registration = StudyRegistration(
        id=digests.digest_record((now, time))[:_ID_LENGTH],
        time=time,
        heeded_version=version("heeded"),
        spec=study.spec,
        digests=now,
        schedule=tuple(build_schedule(study)),
        strata={task.name: task.spec.stratum for task in study.tasks if task.spec.stratum},
        check=check,
        predecessor=predecessor,
        barred=barred,
    )
    with StudyLedger(study.root).lock_for_writing() as ledger:
        _record_check(ledger, check)
        ledger.require_allowed("registered")
        freeze_external_files(study)
        ledger.append("registered", digest=_save_record(study.root / REGISTRATION, registration))
    return registration


def resolve_predecessor(study: Study, plan: dict[str, str]) -> tuple[str | None, tuple[str, ...]]:
    """Return the predecessor's id, and the digests that it and its own predecessors bar.

    Raises if a barred task is reused.
    """
    named = study.spec.predecessor
    if named is None:
        return None, ()
    ledger = read_ledger(study.root / named.study)
    earlier, fault = read_registration(ledger)
    if earlier is None or ledger.fault:
        problem = ledger.fault or fault or "It holds no registered study."
        raise HeededError(f"{named.study} cannot be a predecessor. {problem} Name a registered study's folder.")
    barred = set(earlier.barred)
    if named.bar_tasks:
        barred |= {digest for key, digest in earlier.digests.items() if key.startswith("task:")}
    if named.bar_rows:
        barred |= {entry.digest for entry in ledger.find_entries("trial", "pilot") if entry.digest}
    reused = [task.name for task in study.tasks if plan[f"task:{task.name}"] in barred]
    if reused:
        listed = abbreviate_list(reused, MAX_LISTED)
        raise RefusalError(f"A predecessor used these tasks, and they are barred: {listed}. Use new tasks.")
    return earlier.id, tuple(sorted(barred))


class RunningStudy:
    """A registered study that is open to accept trials. Its methods may be called from any thread.

    `dataset` is the state at the start of the run.
    """

    def __init__(
        self, study: Study, dataset: StudyDataset, registration: StudyRegistration, ledger: StudyLedger
    ) -> None:
        self.dataset, self.registration = dataset, registration
        self._study, self._ledger, self._lock = study, ledger, threading.Lock()
        self._tasks = {task.name: task for task in study.tasks}
        self._filled = set(dataset.counted)
        self._barred = frozenset(registration.barred)

    @property
    def budget(self) -> StudyBudget:
        """The budget with all amendments up to now."""
        with self._lock, self._ledger.lock_for_reading():
            return compute_amended_budget(self.registration, self._ledger)

    def accept(self, folder: Path) -> TrialRecord:
        """Enter a finished attempt in the ledger, and move its `folder` from `IN_PROGRESS` into place."""
        trial, digest = read_trial_record(folder)
        with self._lock:
            with self._ledger.lock_for_reading():
                refuse_invalidated(self._ledger)
            if digest in self._barred or not is_scheduled(self.registration, trial.slot):
                raise RefusalError(f"Trial {trial.id} does not belong to this study. Remove {folder}.")
            if trial.slot.number in self._filled:
                raise RefusalError(
                    f"Slot {trial.slot.number} is already filled, so {trial.id} is extra. Remove {folder}."
                )
            store_trial(self._ledger, folder, trial, digest)
            if trial.counts:
                self._filled.add(trial.slot.number)
            # Check the plan only after the evidence is saved. This catches an edit that is undone before the seal.
            now = digests.digest_shared_artifacts(self._study.root, self._study.spec)
            now[f"task:{trial.slot.task}"] = digests.digest_task(self._tasks[trial.slot.task])
            _require_unchanged_plan(self._ledger, {key: self.registration.digests.get(key, "") for key in now}, now)
        return trial

    def seal(self) -> None:
        """Seal the study, after which it accepts no more trials. Raises if any slot is still open."""
        with self._lock:
            dataset, _ = read_records(self._study.root, with_plan=False)
            if dataset.is_sealed:
                return
            if dataset.open_slots:
                step = f"heeded study run {self._study.root}"
                raise RefusalError(f"The study cannot be sealed while trials are left to run. Resume it: {step}")
            _require_unchanged_plan(self._ledger, self.registration.digests, digests.digest_plan(self._study))
            with self._ledger.lock_for_writing():
                self._ledger.append("sealed", digest=digest_trial_entries(self._ledger))


@contextmanager
def open_run(study: Study, pin: AgentPin | None) -> Iterator[RunningStudy]:
    """Lock a registered study for a run, after verifying its records, its plan and the agent's build."""
    root = study.root
    with lock_study_folder(root):
        ledger = read_ledger(root)
        refuse_invalidated(ledger)
        if not ledger.fault and not ledger.find_last("registered"):
            raise HeededError(f"The study is not registered. Freeze its plan first: heeded study register {root}")
        with ledger.lock_for_writing():
            finish_storing_trials(ledger)
        dataset, _ = read_records(root, with_plan=False)
        registration = dataset.registration
        if registration:
            _require_unchanged_plan(ledger, registration.digests, _digest_current_plan(study, ledger))
        if dataset.faults or not registration:
            step = f"heeded study status {root}"
            raise RefusalError(f"{' '.join(dataset.faults)} More trials cannot give a verdict. See: {step}")
        if dataset.open_slots:
            _require_registered_agent(registration.check.agent, pin)
        with ledger.lock_for_writing():
            if ledger.phase == "registered":
                ledger.append("running")
        yield RunningStudy(study, dataset, registration, ledger)


@contextmanager
def lock_study_folder(root: Path) -> Iterator[None]:
    """Hold an exclusive lock on the folder.

    The system releases it when the process ends, so `kill -9` leaves no stale lock.
    """
    require_posix("Running a study")
    import fcntl

    descriptor = os.open(root, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HeededError(f"Another heeded is running {root}. Wait for it, or stop it with Ctrl-C.") from None
        yield
    finally:
        os.close(descriptor)


def mark_reported(root: Path) -> None:
    """Record that the report was shown. This changes only a sealed study."""
    _append_if_due(root, "reported", lambda ledger: ledger.phase == "sealed")


def mark_looked(root: Path) -> None:
    """Record that the results of a running study were shown, unless no trial was added since the last look."""

    def is_new(ledger: StudyLedger) -> bool:
        return ledger.phase == "running" and any(
            last.event == "trial" for last in ledger.find_entries("trial", "looked")[-1:]
        )

    _append_if_due(root, "looked", is_new)


def _append_if_due(root: Path, event: LedgerEvent, is_due: Callable[[StudyLedger], bool]) -> None:
    """Append the event if `is_due` says so. A read-only copy of a study is left unchanged."""
    ledger = read_ledger(root)
    if ledger.fault or not is_due(ledger) or not IS_POSIX:
        return
    try:
        with ledger.lock_for_writing():
            if is_due(ledger):
                ledger.append(event)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise


def _digest_current_plan(study: Study, ledger: StudyLedger) -> dict[str, str]:
    return digest_sealed_plan(study.root, study.spec) if ledger.find_last("sealed") else digests.digest_plan(study)


def _record_check(ledger: StudyLedger, check: StudyCheck) -> None:
    digest = _save_record(ledger.root / CHECK, check)
    is_repeat = any(entry.digest == digest for entry in ledger.entries[-1:])
    if ledger.phase in ("draft", "checked") and not is_repeat:
        ledger.append("checked" if check.passed else "draft", digest=digest)


def _save_record(path: Path, record: object) -> str:
    replace_atomically(
        path, data := msgspec.json.format(msgspec.json.encode(record)) + b"\n", SHARED_MODE, durable=True
    )
    return digests.digest_bytes(data)


def refuse_invalidated(ledger: StudyLedger) -> None:
    entry = ledger.find_last("invalidated")
    if entry:
        raise RefusalError(
            f"The study was invalidated, which is final. Reason: {entry.reason}\nTo ask again, {SUCCESSOR_HINT}"
        )


def _require_unchanged_plan(ledger: StudyLedger, registered: dict[str, str], now: dict[str, str]) -> None:
    """Invalidate the study and raise if the current digests differ from the registered ones."""
    changes = digests.describe_digest_changes(registered, now)
    if changes:
        with ledger.lock_for_writing():
            if ledger.phase != "invalidated":
                ledger.append("invalidated", reason=describe_plan_changes(changes))
        refuse_invalidated(ledger)


def _require_registered_agent(registered: AgentPin | None, pin: AgentPin | None) -> None:
    """Raise if the agent is not the registered build, as happens when it updates itself.

    No trial has used the new build, so the study stays valid.
    """
    if registered and pin and (registered.digest, registered.version) != (pin.digest, pin.version):
        was, now = (
            f"{each.version or 'of unknown version'} ({each.digest[:_ID_LENGTH]})" for each in (registered, pin)
        )
        raise RefusalError(
            f"The study is registered with {registered.name} {was}, and {pin.path} is {now}. "
            "Put the registered one first on PATH, then resume."
        )


MAX_REASON_CHARS = 4000


def amend_study(path: Path, reason: str, budget: Mapping[str, int | float]) -> StudyDeviation:
    """Raise the budget of a registered study. With an empty `budget`, only record `reason` as a note."""
    root, reason = find_study_root(path), _validate_reason(reason)
    with StudyLedger(root).lock_for_writing() as ledger:
        refuse_invalidated(ledger)
        registration, fault = read_registration(ledger)
        if fault:
            raise RefusalError(f"{fault} Restore it from a copy.")
        if registration is None:
            raise HeededError("The study is not registered, so its plan is still open. Edit study.toml.")
        for key, value in budget.items():
            _require_higher_limit(key, getattr(compute_amended_budget(registration, ledger), key), value)
        if budget and ledger.find_last("sealed"):
            raise RefusalError("The study is sealed, so it spends no more. To add a note, give only --reason.")
        ledger.append("amended", reason=reason, budget=dict(budget) or None)
    return _read_latest_deviation(root)


def reclassify_trial(path: Path, trial_name: str, ending: TrialEnding, reason: str) -> StudyDeviation:
    """Record a new ending for a trial. `trial_name` is as the user typed it, such as `12` or `12-2`."""
    root, reason = find_study_root(path), _validate_reason(reason)
    with lock_study_folder(root):
        dataset, ledger = read_records(root, with_plan=False)
        with ledger.lock_for_writing():
            refuse_invalidated(ledger)
            trial = find_trial(dataset.attempts, trial_name)
            if trial is None:
                raise HeededError(f"The study has no trial {trial_name!r}. Name a folder of {root / 'trials'}.")
            objection = _explain_refused_reclassification(dataset, trial, ending)
            if objection:
                step = f"To comment on it: heeded study amend {root} --reason TEXT"
                raise RefusalError(f"Trial {trial.id} cannot become {ending}: {objection}. {step}")
            ledger.append("reclassified", trial=trial.id, ending=ending, reason=reason)
    return _read_latest_deviation(root)


def invalidate_study(path: Path, reason: str) -> str:
    """Invalidate a study, and return the reason on record, which is the first one that was given.

    A run in progress stops when its next trial ends.
    """
    root, reason = find_study_root(path), _validate_reason(reason)
    with StudyLedger(root).lock_for_writing() as ledger:
        entry = ledger.find_last("invalidated")
        if entry:
            return entry.reason or ""
        ledger.append("invalidated", reason=reason)
    return reason


def _require_higher_limit(key: str, limit: float | None, value: float) -> None:
    option = f"--{key.replace('_', '-')}"
    if not math.isfinite(value):
        raise HeededError(f"{option} is {value}. Give a finite number.")
    if limit is None:
        raise RefusalError(f"The study has no limit on {key}, and an amendment may only raise one. Leave out {option}.")
    if value <= limit:
        raise RefusalError(f"An amendment may only raise a budget. Give {option} more than {limit:,.15g}.")


def _explain_refused_reclassification(dataset: StudyDataset, trial: TrialRecord, ending: TrialEnding) -> str | None:
    """Return why the trial may not be given this ending, or None if it may.

    The user may say whether or not the environment was at fault. Only the verifier can say that a trial passed.
    """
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


def _validate_reason(reason: str) -> str:
    reason = reason.strip().encode(errors="replace").decode()
    if not reason:
        raise HeededError("The reason is empty. Say why with --reason TEXT.")
    if len(reason) > MAX_REASON_CHARS:
        raise HeededError(f"The reason has over {MAX_REASON_CHARS:,} characters. Shorten it.")
    return reason


def _read_latest_deviation(root: Path) -> StudyDeviation:
    return read_records(root, with_plan=False)[0].deviations[-1]
