"""Trials on `dask.distributed`. The study travels as one parcel, and each trial's evidence comes back as another.

Only the machine that runs the study knows its budget. A worker asks it about every call, through the scheduler.
"""

import io
import logging
import os
import pickle
import secrets
import shutil
import tarfile
import tempfile
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from distributed import Client, KilledWorker, Queue, get_worker
from distributed.comm.addressing import resolve_address
from msgspec import Struct
from msgspec.structs import replace

from heeded.evidence.errors import HeededError
from heeded.sandbox.gateway.calls import Call, CallLog
from heeded.study import folder
from heeded.study.decision_tasks.layout import INDEX, REVIVAL
from heeded.study.plan.rule_files import entries_of, files_beside
from heeded.study.plan.spec import StudySpec
from heeded.study.plan.study import Study, Task
from heeded.study.records import Trial, trial_id
from heeded.study.trial import playing as trial
from heeded.study.trial.launching import require_keys
from heeded.study.trial.metering import Purse
from heeded.study.workspace.preparing import export_tree
from heeded.study.workspace.runtime import Rig, open_rig

_CONNECT_SECONDS = 10
_PATIENCE_SECONDS = 30
"""A worker that hears nothing for so long takes the run for dead, and stops its trial."""
_PULSE_SECONDS = 1
_PLAN, _TASKS = ".plan", ".tasks"
_STOPPED = "The run has stopped."


class _Question(Struct):
    attempt: str
    number: int
    kind: str
    call: Call | None = None


class _Answer(Struct):
    number: int
    refusal: str | None


class _Attempt:
    def __init__(self, job: trial.Job, out: Path, worker: str, answers: Any) -> None:
        self.job, self.out, self.worker, self.answers = job, out, worker, answers
        self.log = CallLog(out / folder.GATEWAY_LOG)
        self.has_begun = False
        self.task: Any = None
        self.result: Future[Trial] = Future()


class Cluster:
    def __init__(self, client: Any, study: Study, purse: Purse, halt: threading.Event, jobs: int | None) -> None:
        self._client, self._purse, self._halt, self._jobs = client, purse, halt, jobs
        self._run = f"heeded-{secrets.token_hex(8)}"
        # dask warns of so large a task, but unlike scattered data it outlives any worker.
        with warnings.catch_warnings(action="ignore"):
            self._parcel = client.submit(bytes, _pack(study), key=f"{self._run}-study")
        self._questions = Queue(self._run, client)
        self._attempts: dict[str, _Attempt] = {}
        self._lock = threading.Lock()
        self._threads, self._counted = Counter[str](), 0.0
        self._answering = threading.Thread(target=self._answer_all, daemon=True)
        self._answering.start()

    def room(self) -> int:
        if not self._answering.is_alive():
            raise HeededError("The scheduler no longer answers. Start it again, then repeat this command.")
        if time.monotonic() - self._counted > _PULSE_SECONDS:
            self._threads, self._counted = Counter(self._client.nthreads()), time.monotonic()
        if not self._threads:
            self._end_all()  # dask would hold them until a worker joins.
        return min(self._threads.total(), self._jobs or self._threads.total())

    def start(self, job: trial.Job, out: Path) -> Future[Trial]:
        name = f"{self._run}-{trial_id(job.slot.number, job.attempt)}"
        # Left to itself, dask queues a trial at a busy worker that has the parcel, while others idle.
        free = self._threads.copy()
        free.subtract(attempt.worker for attempt in list(self._attempts.values()))
        attempt = _Attempt(job, out, free.most_common(1)[0][0], Queue(name, self._client))
        order = _Order(self._run, name, version("heeded"), replace(job, study=replace(job.study, tasks=())))
        with self._lock:
            attempt.task = self._client.submit(
                _play_on_worker, order, self._parcel, key=name, workers=[attempt.worker], allow_other_workers=True
            )
            self._attempts[name] = attempt
        attempt.task.add_done_callback(lambda _: self._end(name, has_returned=True))
        return attempt.result

    def close(self) -> None:
        self._end_all()
        with suppress(OSError, RuntimeError):
            self._questions.put(b"")
            self._answering.join(_PULSE_SECONDS * 2)
            self._questions.close()
            self._client.run(_forget, self._run, on_error="ignore", callback_timeout=_CONNECT_SECONDS)

    def _answer_all(self) -> None:
        with suppress(OSError, RuntimeError, CancelledError):  # `room` reports that this has ended.
            while asked := self._questions.get():
                self._answer(msgspec.json.decode(asked, type=_Question))

    def _end_all(self) -> None:
        for name in list(self._attempts):
            self._end(name, has_returned=False)

    def _answer(self, question: _Question) -> None:
        with self._lock:
            if attempt := self._attempts.get(question.attempt):
                attempt.answers.put(msgspec.json.encode(_Answer(question.number, self._decide(attempt, question))))

    def _decide(self, attempt: _Attempt, question: _Question) -> str | None:
        if question.kind == "begin":
            # dask plays a lost worker's task again. Here that must be a new attempt, with the first on record.
            is_repeat, attempt.has_begun = attempt.has_begun, True
            return "It has begun before." if is_repeat else None
        if question.call is None:
            return _STOPPED if self._halt.is_set() else None
        if question.kind == "settle":
            self._purse.settle(question.call)
        elif refusal := self._purse.admit(question.call):
            return refusal
        attempt.log.write(question.call)  # What was spent stays known if the worker is lost.
        return None

    def _end(self, name: str, *, has_returned: bool) -> None:
        with self._lock:
            attempt = self._attempts.pop(name, None)
        if attempt is None:
            return
        try:
            attempt.log.close()
            attempt.result.set_result(self._collect(attempt, has_returned))
        except Exception as error:
            if isinstance(error, HeededError) and not (attempt.out / folder.GATEWAY_LOG).stat().st_size:
                shutil.rmtree(attempt.out)  # The worker refused it, so it was no attempt.
            attempt.result.set_exception(error)
        with suppress(OSError, RuntimeError):
            attempt.task.cancel()
            attempt.answers.close()

    def _collect(self, attempt: _Attempt, has_returned: bool) -> Trial:
        evidence = None
        with suppress(KilledWorker, CancelledError, TimeoutError):
            evidence = attempt.task.result(_PATIENCE_SECONDS) if has_returned else None
        if evidence is None:
            return trial.unfinished(attempt.job, attempt.out, "interrupted" if self._halt.is_set() else "worker_lost")
        with tarfile.open(fileobj=io.BytesIO(evidence)) as archive:
            # A folder that has its record is taken to be whole.
            archive.extractall(attempt.out, sorted(archive, key=lambda each: each.name == folder.TRIAL), filter="data")
        return msgspec.json.decode((attempt.out / folder.TRIAL).read_bytes(), type=Trial)


@contextmanager
def open_cluster(
    address: str, study: Study, purse: Purse, halt: threading.Event, jobs: int | None
) -> Iterator[Cluster]:
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        resolve_address(address)  # A client that fails on a malformed address never closes.
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        step = "Start one with `dask scheduler`, and pass the address that it prints."
        raise HeededError(f"No scheduler answers at {address}: {str(error).rstrip('.')}. {step}") from None
    with client, closing(Cluster(client, study, purse, halt, jobs)) as cluster:
        yield cluster


class _Order(Struct):
    run: str
    attempt: str
    version: str
    job: trial.Job
    """Without the study's tasks, which are in the parcel."""


class _Line:
    """A worker's line to the machine that runs the study, and so the trial's purse."""

    def __init__(self, order: _Order) -> None:
        self.stop = threading.Event()
        self._questions, self._answers = Queue(order.run), Queue(order.attempt)
        self._attempt, self._asked, self._is_dead, self._lock = order.attempt, 0, False, threading.Lock()

    def admit(self, call: Call) -> str | None:
        return self.ask("admit", call)

    def settle(self, call: Call) -> None:
        self.ask("settle", call)

    def ask(self, kind: str, call: Call | None = None) -> str | None:
        with self._lock:
            if not self._is_dead:
                self._asked = secrets.randbits(48)
                with suppress(OSError, RuntimeError, KeyError, CancelledError):
                    self._questions.put(msgspec.json.encode(_Question(self._attempt, self._asked, kind, call)))
                    while True:  # A lost worker may have left an answer unread.
                        answer = msgspec.json.decode(self._answers.get(_PATIENCE_SECONDS), type=_Answer)
                        if answer.number == self._asked:
                            return answer.refusal
            self._is_dead = True
            self.stop.set()
            return _STOPPED

    def listen(self) -> None:
        while not self.stop.wait(_PULSE_SECONDS):
            if self.ask("pulse"):
                self.stop.set()

    def close(self) -> None:
        self.stop.set()
        self._questions.close()
        self._answers.close()


class _Unpacked(NamedTuple):
    folder: Path
    study: Study
    rig: Rig


_UNPACKED: dict[str, _Unpacked] = {}
_UNPACKING = threading.Lock()


def _play_on_worker(order: _Order, parcel: bytes) -> bytes | None:
    """None if this attempt began on a worker that is gone."""
    with ExitStack() as stack:
        line = stack.enter_context(closing(_Line(order)))
        if line.ask("begin"):
            return None
        place, study, rig = _unpacked(order, parcel)
        threading.Thread(target=line.listen, daemon=True).start()
        out = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=place)))
        study = replace(study, spec=replace(study.spec, budget=order.job.study.spec.budget))
        trial.play(replace(order.job, study=study), rig, out, line, line.stop)
        evidence = io.BytesIO()
        with tarfile.open(fileobj=evidence, mode="w:gz", compresslevel=1) as archive:
            for path in out.iterdir():
                archive.add(path, path.name)
        return evidence.getvalue()


def _unpacked(order: _Order, parcel: bytes) -> _Unpacked:
    worker = get_worker()
    with _UNPACKING:
        if order.run not in _UNPACKED:
            place = Path(tempfile.mkdtemp(dir=worker.local_directory))
            try:
                _UNPACKED[order.run] = _ready(order, parcel, place)
            except HeededError as error:
                shutil.rmtree(place)
                raise HeededError(f"On the worker {worker.name}: {error}") from None
        return _UNPACKED[order.run]


def _ready(order: _Order, parcel: bytes, place: Path) -> _Unpacked:
    """Refuses, before any trial, what would spoil them all."""
    if order.version != (installed := version("heeded")):
        raise HeededError(f"heeded is {installed}, not {order.version}. Install the same version everywhere.")
    study = _unpack(parcel, place)
    rig, pin = open_rig(study, dict(os.environ)), order.job.pin
    if pin and (pin.digest, pin.version) != (rig.pin.digest, rig.pin.version):
        raise HeededError(f"{rig.pin.path} is not the agent that was checked, {pin.path}. Install that very build.")
    require_keys(study, rig.variables)
    return _Unpacked(place, study, rig)


def _pack(study: Study) -> bytes:
    """Only what the study names. Each file keeps its place relative to the study's folder."""
    packed, root = io.BytesIO(), study.root.resolve()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive, tempfile.TemporaryDirectory() as made:

        def carried(written: str) -> str:
            source = root / os.path.expanduser(written)
            archive.dereference = True
            archive.add(source, os.path.normpath(source), filter=_without_history)
            return os.path.relpath(source, root) if os.path.isabs(os.path.expanduser(written)) else written

        spec = _with_paths(study.spec, carried)
        for file in files_beside(root, entries_of(study.spec)):
            carried(file)
        agent = spec.agent
        files = [word for word in (*agent.command, *agent.programs) if os.path.isfile(root / word)]
        for word in (*files, *agent.mounts):
            if not word.startswith(("/", "~")):  # Anything else is each machine's own.
                carried(word)
        tasks = [_pack_task(task, archive, Path(made, str(number))) for number, task in enumerate(study.tasks)]
        plan = Path(made, _PLAN)
        plan.write_bytes(pickle.dumps(Study(root=root, spec=spec, tasks=tuple(tasks))))
        archive.add(plan, _PLAN)
    return packed.getvalue()


def _with_paths(spec: StudySpec, carried: Callable[[str], str]) -> StudySpec:
    common = {written: carried(written) for written in spec.common}
    arms = {
        name: replace(
            arm,
            add=tuple(map(carried, arm.add)),
            tools=tuple(map(carried, arm.tools)),
            remove=tuple(common.get(written, written) for written in arm.remove),
            placebo=arm.placebo and carried(arm.placebo),
        )
        for name, arm in spec.arms.items()
    }
    model = spec.model and replace(spec.model, script=spec.model.script and carried(spec.model.script))
    grader = spec.grader and replace(spec.grader, script=spec.grader.script and carried(spec.grader.script))
    return replace(spec, common=tuple(common.values()), arms=arms, model=model, grader=grader)


def _pack_task(task: Task, archive: tarfile.TarFile, tree: Path) -> Task:
    """A worker needs neither the task's repository nor its solutions."""
    home = Path(_TASKS, tree.name)
    tree.mkdir()
    export_tree(task, tree)
    archive.dereference = False
    archive.add(tree, str(home / "workspace"))
    archive.dereference = True
    archive.add(task.folder / "tests", str(home / "tests"))
    for name in (INDEX, REVIVAL):
        if (task.folder / name).exists():
            archive.add(task.folder / name, str(home / name))
    return replace(task, folder=home, spec=replace(task.spec, repository=None, commit=None))


def _without_history(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if Path(member.name).name == ".git" else member


def _unpack(parcel: bytes, place: Path) -> Study:
    with tarfile.open(fileobj=io.BytesIO(parcel)) as archive:
        archive.extractall(place, filter="tar")
    study: Study = pickle.loads((place / _PLAN).read_bytes())
    root = place / study.root.relative_to(study.root.anchor)
    root.mkdir(parents=True, exist_ok=True)
    return replace(study, root=root, tasks=tuple(replace(task, folder=place / task.folder) for task in study.tasks))


def _forget(run: str) -> None:
    if unpacked := _UNPACKED.pop(run, None):
        shutil.rmtree(unpacked.folder, ignore_errors=True)
