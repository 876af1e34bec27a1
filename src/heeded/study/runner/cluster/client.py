"""Sends trials to a `dask.distributed` cluster. The study travels as one package, and each trial's evidence returns as
an archive.

Only the machine that runs the study knows its budget, so a worker asks it about every call, through the scheduler.
"""

import io
import logging
import secrets
import shutil
import tarfile
import threading
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future
from contextlib import closing, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
from distributed import Client, KilledWorker, Queue
from distributed.comm.addressing import resolve_address
from msgspec.structs import replace

from heeded.sandbox.gateway.calls import GatewayCall, GatewayCallLog
from heeded.sandbox.gateway.relay import AdmissionDecision, AdmissionPending
from heeded.study import folder
from heeded.study.runner.cluster.transport import (
    HEARTBEAT_SECONDS,
    REPLY_TIMEOUT_SECONDS,
    RUN_STOPPED,
    CoordinatorAnswer,
    StudyPackage,
    WorkerQuestion,
    WorkOrder,
    pack_study,
)
from heeded.study.runner.cluster.worker import forget_run, run_on_worker
from heeded.study.spec.budget import SharedMeter
from heeded.study.spec.records import TrialRecord, format_trial_id
from heeded.study.trial.recording import TrialJob, record_unfinished_trial
from heeded.util.errors import HeededError

_CONNECT_SECONDS = 10


class _RemoteAttempt:
    def __init__(self, job: TrialJob, out: Path, worker: str, answers: Any) -> None:
        self.job, self.out, self.worker, self.answers = job, out, worker, answers
        self.log = GatewayCallLog(out / folder.GATEWAY_LOG)
        self.has_begun = False
        self.unsettled: dict[str, GatewayCall] = {}
        """Calls that hold a reservation or a place in the queue, as they would end if the worker were lost."""
        self.task: Any = None
        self.result: Future[TrialRecord] = Future()


class ClusterExecutor:
    """Runs trials on a cluster's workers, and answers their questions about the budget."""

    def __init__(
        self, client: Any, package: StudyPackage, study_meter: SharedMeter, halt: threading.Event, jobs: int | None
    ) -> None:
        self._client, self._study_meter, self._halt, self._jobs = client, study_meter, halt, jobs
        self._run = f"heeded-{secrets.token_hex(8)}"
        # dask warns of so large a task, but unlike scattered data it outlives any worker.
        with warnings.catch_warnings(action="ignore"):
            self._package = client.submit(bytes, pack_study(package), key=f"{self._run}-study")
        self._questions = Queue(self._run, client)
        self._attempts: dict[str, _RemoteAttempt] = {}
        self._lock = threading.Lock()
        self._threads, self._counted = Counter[str](), 0.0
        self._answering = threading.Thread(target=self._answer_all, daemon=True)
        self._answering.start()

    def get_capacity(self) -> int:
        if not self._answering.is_alive():
            raise HeededError("The scheduler no longer answers. Start it again, then repeat this command.")
        if time.monotonic() - self._counted > HEARTBEAT_SECONDS:
            self._threads, self._counted = Counter(self._client.nthreads()), time.monotonic()
        if not self._threads:
            self._finish_all_attempts()  # dask would hold them until a worker joins.
        return min(self._threads.total(), self._jobs or self._threads.total())

    def start(self, job: TrialJob, out: Path) -> Future[TrialRecord]:
        name = f"{self._run}-{format_trial_id(job.slot.number, job.attempt)}"
        # Left to itself, dask queues a trial at a busy worker that has the study package, while others idle.
        free = self._threads.copy()
        free.subtract(attempt.worker for attempt in list(self._attempts.values()))
        attempt = _RemoteAttempt(job, out, free.most_common(1)[0][0], Queue(name, self._client))
        order = WorkOrder(self._run, name, version("heeded"), replace(job, study=replace(job.study, tasks=())))
        with self._lock:
            attempt.task = self._client.submit(
                run_on_worker, order, self._package, key=name, workers=[attempt.worker], allow_other_workers=True
            )
            self._attempts[name] = attempt
        attempt.task.add_done_callback(lambda _: self._finish_attempt(name, has_returned=True))
        return attempt.result

    def close(self) -> None:
        self._finish_all_attempts()
        with suppress(OSError, RuntimeError):
            self._questions.put(b"")
            self._answering.join(HEARTBEAT_SECONDS * 2)
            self._questions.close()
            self._client.run(forget_run, self._run, on_error="ignore", callback_timeout=_CONNECT_SECONDS)

    def _answer_all(self) -> None:
        with suppress(OSError, RuntimeError, CancelledError):  # `get_capacity` reports that this has ended.
            while asked := self._questions.get():
                self._answer(msgspec.json.decode(asked, type=WorkerQuestion))

    def _finish_all_attempts(self) -> None:
        for name in list(self._attempts):
            self._finish_attempt(name, has_returned=False)

    def _answer(self, question: WorkerQuestion) -> None:
        with self._lock:
            attempt = self._attempts.get(question.attempt)
            if attempt:
                decision = self._decide(attempt, question)
                refusal = decision if isinstance(decision, str) else None
                attempt.answers.put(
                    msgspec.json.encode(CoordinatorAnswer(question.number, refusal, decision is AdmissionPending.WAIT))
                )

    def _decide(self, attempt: _RemoteAttempt, question: WorkerQuestion) -> AdmissionDecision:
        if question.kind == "begin":
            # dask runs a lost worker's task again. Here that must be a new attempt, with the first on record.
            is_repeat, attempt.has_begun = attempt.has_begun, True
            return "It has begun before." if is_repeat else None
        if question.call is None:
            return RUN_STOPPED if self._halt.is_set() else None
        call = question.call
        attempt.unsettled.pop(call.id, None)
        if question.kind == "settle":
            self._study_meter.settle(call)
        elif (admission := self._study_meter.admit(call)) is None:
            attempt.unsettled[call.id] = call
        else:
            if admission is AdmissionPending.WAIT:
                attempt.unsettled[call.id] = replace(call, ending="refused")
            return admission
        attempt.log.write(call)  # What was spent stays known if the worker is lost.
        return None

    def _finish_attempt(self, name: str, *, has_returned: bool) -> None:
        with self._lock:
            attempt = self._attempts.pop(name, None)
        if attempt is None:
            return
        for call in attempt.unsettled.values():
            self._study_meter.settle(call)
        try:
            attempt.log.close()
            attempt.result.set_result(self._collect_evidence(attempt, has_returned))
        except Exception as error:
            if isinstance(error, HeededError) and not (attempt.out / folder.GATEWAY_LOG).stat().st_size:
                shutil.rmtree(attempt.out)  # The worker refused it, so it was no attempt.
            attempt.result.set_exception(error)
        with suppress(OSError, RuntimeError):
            attempt.task.cancel()
            attempt.answers.close()

    def _collect_evidence(self, attempt: _RemoteAttempt, has_returned: bool) -> TrialRecord:
        evidence = None
        with suppress(KilledWorker, CancelledError, TimeoutError):
            evidence = attempt.task.result(REPLY_TIMEOUT_SECONDS) if has_returned else None
        if evidence is None:
            return record_unfinished_trial(
                attempt.job, attempt.out, "interrupted" if self._halt.is_set() else "worker_lost"
            )
        with tarfile.open(fileobj=io.BytesIO(evidence)) as archive:
            # A folder that has its record is taken to be whole.
            archive.extractall(attempt.out, sorted(archive, key=lambda each: each.name == folder.TRIAL), filter="data")
        return msgspec.json.decode((attempt.out / folder.TRIAL).read_bytes(), type=TrialRecord)


@contextmanager
def open_cluster(
    address: str, package: StudyPackage, study_meter: SharedMeter, halt: threading.Event, jobs: int | None
) -> Iterator[ClusterExecutor]:
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        resolve_address(address)  # A client that fails on a malformed address never closes.
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        step = "Start one with `dask scheduler`, and pass the address that it prints."
        raise HeededError(f"No scheduler answers at {address}: {str(error).rstrip('.')}. {step}") from None
    with client, closing(ClusterExecutor(client, package, study_meter, halt, jobs)) as cluster:
        yield cluster
