"""The steps from a draft to a reported study. Each is an entry in the ledger."""

import errno
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import msgspec

from heeded.evidence.errors import HeededError, Refusal
from heeded.evidence.prerequisites import IS_POSIX, require_posix
from heeded.evidence.whole_files import SHARED, replace_durably
from heeded.study.folder import CHECK, REGISTRATION, TRIALS
from heeded.study.ledger.dataset import (
    Dataset,
    budget_of,
    changed_plan,
    is_scheduled,
    listed,
    read_records,
    read_registration,
    rows_digest,
)
from heeded.study.ledger.entries import Event, Ledger, read_ledger
from heeded.study.ledger.frozen_copies import freeze, sealed_digests
from heeded.study.ledger.status import SUCCESSOR
from heeded.study.ledger.trial_folders import finish_taking_in, read_row, take_in
from heeded.study.plan import digests
from heeded.study.plan.spec import Budget
from heeded.study.plan.study import Study, schedule
from heeded.study.records import AgentPin, Check, Registration, Trial

_ID_LENGTH = 12


def record_check(study: Study, check: Check) -> None:
    """A registered study keeps its phase, and the check that it was registered with."""
    with Ledger(study.root).writing() as ledger:
        _record_check(ledger, check)


def registered_already(study: Study) -> Registration | None:
    """The registration of this very plan, or None for a plan that can still be registered."""
    ledger = read_ledger(study.root)
    refuse_ended(ledger)
    registration, fault = read_registration(ledger)
    if fault := ledger.fault or fault:
        raise Refusal(f"{fault} Restore the folder from a copy, or begin a new study.")
    if registration and (changes := digests.differences(registration.digests, _plan_now(study, ledger))):
        raise Refusal(f"{changed_plan(changes)} A study is registered once. Undo the change, or {SUCCESSOR}")
    if not registration and any((study.root / TRIALS).glob("*/")):
        raise Refusal(f"{study.root / TRIALS} holds trials, and a plan must come before its trials. Move them away.")
    return registration


def register(study: Study, check: Check) -> Registration:
    if registration := registered_already(study):
        return registration
    now, again = digests.plan_digests(study), f"heeded study register {study.root}"
    if not check.passed:
        raise Refusal(f"The check failed, so the study is not registered. Mend what it names, then: {again}")
    if changes := digests.differences(check.digests, now):
        raise Refusal(f"The plan changed after its check: {listed(changes)}. Try again: {again}")
    if absent := [key for key, digest in now.items() if digest == digests.MISSING]:
        raise Refusal(f"What is missing cannot be frozen: {listed(absent)}. Put it in place, then: {again}")
    predecessor, barred = inheritance(study, now)
    time = datetime.now(UTC)
    registration = Registration(
        id=digests.record_digest((now, time))[:_ID_LENGTH],
        time=time,
        heeded_version=version("heeded"),
        spec=study.spec,
        digests=now,
        schedule=tuple(schedule(study)),
        strata={task.name: task.spec.stratum for task in study.tasks if task.spec.stratum},
        check=check,
        predecessor=predecessor,
        barred=barred,
    )
    with Ledger(study.root).writing() as ledger:
        _record_check(ledger, check)
        ledger.require("registered")
        freeze(study)
        ledger.append("registered", digest=_store(study.root / REGISTRATION, registration))
    return registration


def inheritance(study: Study, plan: dict[str, str]) -> tuple[str | None, tuple[str, ...]]:
    """The predecessor's id, and the digests that it and its own predecessors bar."""
    if (named := study.spec.predecessor) is None:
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
        barred |= {entry.digest for entry in ledger.of("trial", "pilot") if entry.digest}
    if reused := [task.name for task in study.tasks if plan[f"task:{task.name}"] in barred]:
        raise Refusal(f"A predecessor used these tasks, and they are barred: {listed(reused)}. Use new tasks.")
    return earlier.id, tuple(sorted(barred))


class Running:
    """`dataset` is as the run found it. The methods may be called from any thread."""

    def __init__(self, study: Study, dataset: Dataset, registration: Registration, ledger: Ledger) -> None:
        self.dataset, self.registration = dataset, registration
        self._study, self._ledger, self._lock = study, ledger, threading.Lock()
        self._tasks = {task.name: task for task in study.tasks}
        self._filled = set(dataset.counted)
        self._barred = frozenset(registration.barred)

    @property
    def budget(self) -> Budget:
        """With amendments up to this moment."""
        with self._lock, self._ledger.reading():
            return budget_of(self.registration, self._ledger)

    def accept(self, folder: Path) -> Trial:
        """`folder` lies under `UNDER_WAY`."""
        trial, digest = read_row(folder)
        with self._lock:
            with self._ledger.reading():
                refuse_ended(self._ledger)
            if digest in self._barred or not is_scheduled(self.registration, trial.slot):
                raise Refusal(f"Trial {trial.id} is no trial of this study. Remove {folder}.")
            if trial.slot.number in self._filled:
                raise Refusal(f"Slot {trial.slot.number} has its trial, so {trial.id} is extra. Remove {folder}.")
            take_in(self._ledger, folder, trial, digest)
            if trial.counts:
                self._filled.add(trial.slot.number)
            # Only now, so that the evidence is kept. An edit that is undone before the seal is caught here.
            now = digests.shared_digests(self._study.root, self._study.spec)
            now[f"task:{trial.slot.task}"] = digests.task_digest(self._tasks[trial.slot.task])
            _hold_to_plan(self._ledger, {key: self.registration.digests.get(key, "") for key in now}, now)
        return trial

    def seal(self) -> None:
        with self._lock:
            dataset, _ = read_records(self._study.root, with_plan=False)
            if dataset.is_sealed:
                return
            if dataset.open_slots:
                step = f"heeded study run {self._study.root}"
                raise Refusal(f"The study cannot be sealed while trials are left to play. Resume it: {step}")
            _hold_to_plan(self._ledger, self.registration.digests, digests.plan_digests(self._study))
            with self._ledger.writing():
                self._ledger.append("sealed", digest=rows_digest(self._ledger))


@contextmanager
def open_run(study: Study, pin: AgentPin | None) -> Iterator[Running]:
    root = study.root
    with exclusive(root):
        ledger = read_ledger(root)
        refuse_ended(ledger)
        if not ledger.fault and not ledger.last("registered"):
            raise HeededError(f"The study is not registered. Freeze its plan first: heeded study register {root}")
        with ledger.writing():
            finish_taking_in(ledger)
        dataset, _ = read_records(root, with_plan=False)
        if registration := dataset.registration:
            _hold_to_plan(ledger, registration.digests, _plan_now(study, ledger))
        if dataset.faults or not registration:
            step = f"heeded study status {root}"
            raise Refusal(f"{' '.join(dataset.faults)} More trials cannot give a verdict. See: {step}")
        if dataset.open_slots:
            _hold_to_agent(registration.check.agent, pin)
        with ledger.writing():
            if ledger.phase == "registered":
                ledger.append("running")
        yield Running(study, dataset, registration, ledger)


@contextmanager
def exclusive(root: Path) -> Iterator[None]:
    """The system drops the lock with its process, so `kill -9` leaves none behind."""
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
    """Only a sealed study moves on."""
    _mark(root, "reported", lambda ledger: ledger.phase == "sealed")


def mark_looked(root: Path) -> None:
    """For a study under way whose results were shown. A look that finds no new trial is no new look."""

    def is_new(ledger: Ledger) -> bool:
        return ledger.phase == "running" and any(last.event == "trial" for last in ledger.of("trial", "looked")[-1:])

    _mark(root, "looked", is_new)


def _mark(root: Path, event: Event, is_due: Callable[[Ledger], bool]) -> None:
    """A copy that cannot be written is left as it is."""
    ledger = read_ledger(root)
    if ledger.fault or not is_due(ledger) or not IS_POSIX:
        return
    try:
        with ledger.writing():
            if is_due(ledger):
                ledger.append(event)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise


def _plan_now(study: Study, ledger: Ledger) -> dict[str, str]:
    return sealed_digests(study.root, study.spec) if ledger.last("sealed") else digests.plan_digests(study)


def _record_check(ledger: Ledger, check: Check) -> None:
    digest = _store(ledger.root / CHECK, check)
    is_repeat = any(entry.digest == digest for entry in ledger.entries[-1:])
    if ledger.phase in ("draft", "checked") and not is_repeat:
        ledger.append("checked" if check.passed else "draft", digest=digest)


def _store(path: Path, record: object) -> str:
    replace_durably(path, data := msgspec.json.format(msgspec.json.encode(record)) + b"\n", SHARED)
    return digests.bytes_digest(data)


def refuse_ended(ledger: Ledger) -> None:
    if entry := ledger.last("invalidated"):
        raise Refusal(f"The study was invalidated, which is final. Reason: {entry.reason}\nTo ask again, {SUCCESSOR}")


def _hold_to_plan(ledger: Ledger, registered: dict[str, str], now: dict[str, str]) -> None:
    if changes := digests.differences(registered, now):
        with ledger.writing():
            if ledger.phase != "invalidated":
                ledger.append("invalidated", reason=changed_plan(changes))
        refuse_ended(ledger)


def _hold_to_agent(registered: AgentPin | None, pin: AgentPin | None) -> None:
    """Agents update themselves. No trial has met the new one, so the study stays valid."""
    if registered and pin and (registered.digest, registered.version) != (pin.digest, pin.version):
        was, now = (
            f"{each.version or 'of unknown version'} ({each.digest[:_ID_LENGTH]})" for each in (registered, pin)
        )
        raise Refusal(
            f"The study is registered with {registered.name} {was}, and {pin.path} is {now}. "
            "Put the registered one first on PATH, then resume."
        )
