"""The worker's side of a cluster run: it unpacks the study once, and runs one trial for each order."""

import io
import os
import secrets
import shutil
import tarfile
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import msgspec
from distributed import Queue, get_worker
from msgspec.structs import replace

from heeded.sandbox.gateway.calls import GatewayCall
from heeded.sandbox.gateway.relay import AdmissionDecision, AdmissionPending
from heeded.sandbox.temp_folders import use_private_temp_folder
from heeded.study.runner.cluster.transport import (
    HEARTBEAT_SECONDS,
    REPLY_TIMEOUT_SECONDS,
    RUN_STOPPED,
    CoordinatorAnswer,
    StudyPackage,
    WorkerQuestion,
    WorkOrder,
    unpack_study,
)
from heeded.study.trial.access import require_keys
from heeded.study.workspace.runtime import StudyRuntime, open_runtime
from heeded.util.errors import HeededError


class _RemoteMeter:
    """Asks the machine that runs the study about each call, and once a second whether to continue."""

    def __init__(self, order: WorkOrder) -> None:
        self.stop = threading.Event()
        self._questions, self._answers = Queue(order.run), Queue(order.attempt)
        self._attempt, self._asked, self._is_dead, self._lock = order.attempt, 0, False, threading.Lock()

    def admit(self, call: GatewayCall) -> AdmissionDecision:
        return self.ask("admit", call)

    def settle(self, call: GatewayCall) -> None:
        self.ask("settle", call)

    def ask(self, kind: str, call: GatewayCall | None = None) -> AdmissionDecision:
        with self._lock:
            if not self._is_dead:
                self._asked = secrets.randbits(48)
                with suppress(OSError, RuntimeError, KeyError, CancelledError):
                    self._questions.put(msgspec.json.encode(WorkerQuestion(self._attempt, self._asked, kind, call)))
                    while True:  # A lost worker may have left an answer unread.
                        answer = msgspec.json.decode(self._answers.get(REPLY_TIMEOUT_SECONDS), type=CoordinatorAnswer)
                        if answer.number == self._asked:
                            return AdmissionPending.WAIT if answer.must_wait else answer.refusal
            self._is_dead = True
            self.stop.set()
            return RUN_STOPPED

    def poll_for_stop(self) -> None:
        while not self.stop.wait(HEARTBEAT_SECONDS):
            if self.ask("pulse"):
                self.stop.set()

    def close(self) -> None:
        self.stop.set()
        self._questions.close()
        self._answers.close()


class _UnpackedStudy(NamedTuple):
    folder: Path
    package: StudyPackage
    runtime: StudyRuntime


_UNPACKED: dict[str, _UnpackedStudy] = {}
_UNPACKING = threading.Lock()
_ACTIVE_TRIALS = Counter[str]()
"""The number of active trials of each run."""
_IDLE_SECONDS = 10
_PROCESS_RESOURCES = ExitStack()


def run_on_worker(order: WorkOrder, packed: bytes) -> bytes | None:
    """Run one trial, and return its folder as an archive.

    Returns None if the attempt already began on a worker that was lost.
    """
    with ExitStack() as stack:
        meter = stack.enter_context(closing(_RemoteMeter(order)))
        if meter.ask("begin"):
            return None
        stack.enter_context(_keep_unpacked(order.run))
        place, (study, run_trial, _), runtime = _unpack_once(order, packed)
        threading.Thread(target=meter.poll_for_stop, daemon=True).start()
        out = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=place)))
        study = replace(study, spec=replace(study.spec, budget=order.job.study.spec.budget))
        run_trial(replace(order.job, study=study), runtime, out, meter, meter.stop)
        evidence = io.BytesIO()
        with tarfile.open(fileobj=evidence, mode="w:gz", compresslevel=1) as archive:
            for path in out.iterdir():
                archive.add(path, path.name)
        return evidence.getvalue()


@contextmanager
def _keep_unpacked(run: str) -> Iterator[None]:
    """Keep the unpacked study during a trial and briefly after it, since a killed run never announces its end."""
    with _UNPACKING:
        _ACTIVE_TRIALS[run] += 1
    try:
        yield
    finally:
        timer = threading.Timer(_IDLE_SECONDS, _release, [run])
        timer.daemon = True
        timer.start()


def _release(run: str) -> None:
    with _UNPACKING:
        _ACTIVE_TRIALS[run] -= 1
        if not _ACTIVE_TRIALS[run]:
            del _ACTIVE_TRIALS[run]
            forget_run(run)


@cache
def _use_private_temporary_folder() -> None:
    _PROCESS_RESOURCES.enter_context(use_private_temp_folder())


def _unpack_once(order: WorkOrder, packed: bytes) -> _UnpackedStudy:
    worker = get_worker()
    with _UNPACKING:
        if order.run not in _UNPACKED:
            _use_private_temporary_folder()
            place = Path(tempfile.mkdtemp())
            try:
                _UNPACKED[order.run] = _unpack_and_validate(order, packed, place)
            except HeededError as error:
                shutil.rmtree(place)
                raise HeededError(f"On the worker {worker.name}: {error}") from None
        return _UNPACKED[order.run]


def _unpack_and_validate(order: WorkOrder, packed: bytes, place: Path) -> _UnpackedStudy:
    """Unpack the study, and raise before any trial starts if a problem on this worker would spoil them all."""
    if order.version != (installed := version("heeded")):
        raise HeededError(f"heeded is {installed}, not {order.version}. Install the same version everywhere.")
    package = unpack_study(packed, place)
    runtime, pin = open_runtime(package.study, dict(os.environ), package.extensions), order.job.pin
    if pin and (pin.digest, pin.version) != (runtime.pin.digest, runtime.pin.version):
        raise HeededError(f"{runtime.pin.path} is not the agent that was checked, {pin.path}. Install that very build.")
    require_keys(package.study, runtime.variables)
    return _UnpackedStudy(place, package, runtime)


def forget_run(run: str) -> None:
    unpacked = _UNPACKED.pop(run, None)
    if unpacked:
        shutil.rmtree(unpacked.folder, ignore_errors=True)
