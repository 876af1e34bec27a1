"""The messages between the machine that runs a study and its workers, and the study package.

The study is packed because the workers share no disk with that machine.
"""

import io
import os
import pickle
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from heeded.sandbox.gateway.calls import GatewayCall
from heeded.study.folder import DECISION_INDEX, REVIVAL
from heeded.study.runner.records import TrialFunction
from heeded.study.spec.rule_files import find_rule_files, list_rule_owners
from heeded.study.spec.schema import Study, StudySpec, StudyTask
from heeded.study.trial.recording import TrialJob
from heeded.study.workspace.runtime import StudyExtensions
from heeded.study.workspace.trees import export_tree

REPLY_TIMEOUT_SECONDS = 30
"""A worker that gets no reply for this long assumes that the run is dead, and stops its trial."""
HEARTBEAT_SECONDS = 1
RUN_STOPPED = "The run has stopped."


class WorkerQuestion(Struct):
    attempt: str
    number: int
    kind: str
    call: GatewayCall | None = None


class CoordinatorAnswer(Struct):
    number: int
    refusal: str | None
    must_wait: bool = False


class WorkOrder(Struct):
    run: str
    attempt: str
    version: str
    job: TrialJob
    """The job without the study's tasks, which are in the study package."""


class StudyPackage(NamedTuple):
    """What every worker needs, whichever trial it runs."""

    study: Study
    run_trial: TrialFunction
    extensions: StudyExtensions


_PLAN, _TASKS = ".plan", ".tasks"


def pack_study(package: StudyPackage) -> bytes:
    """Pack only the files that the study names. Each keeps its location relative to the study's folder."""
    study = package.study
    packed, root = io.BytesIO(), study.root.resolve()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive, tempfile.TemporaryDirectory() as made:

        def pack_path(written: str) -> str:
            source = root / os.path.expanduser(written)
            archive.dereference = True
            archive.add(source, os.path.normpath(source), filter=_exclude_git_folder)
            return os.path.relpath(source, root) if os.path.isabs(os.path.expanduser(written)) else written

        spec = _map_spec_paths(study.spec, pack_path)
        for file in find_rule_files(root, list_rule_owners(study.spec)):
            pack_path(file)
        agent = spec.agent
        files = [word for word in (*agent.command, *agent.programs) if os.path.isfile(root / word)]
        for word in (*files, *agent.mounts):
            if not word.startswith(("/", "~")):  # Anything else is each machine's own.
                pack_path(word)
        tasks = [_pack_task(task, archive, Path(made, str(number))) for number, task in enumerate(study.tasks)]
        plan = Path(made, _PLAN)
        plan.write_bytes(pickle.dumps(package._replace(study=replace(study, root=root, spec=spec, tasks=tuple(tasks)))))
        archive.add(plan, _PLAN)
    return packed.getvalue()


def _map_spec_paths(spec: StudySpec, pack_path: Callable[[str], str]) -> StudySpec:
    common = {written: pack_path(written) for written in spec.common}
    arms = {
        name: replace(
            arm,
            add=tuple(map(pack_path, arm.add)),
            tools=tuple(map(pack_path, arm.tools)),
            remove=tuple(common.get(written, written) for written in arm.remove),
            placebo=arm.placebo and pack_path(arm.placebo),
        )
        for name, arm in spec.arms.items()
    }
    model = spec.model and replace(spec.model, script=spec.model.script and pack_path(spec.model.script))
    grader = spec.grader and replace(spec.grader, script=spec.grader.script and pack_path(spec.grader.script))
    return replace(spec, common=tuple(common.values()), arms=arms, model=model, grader=grader)


def _pack_task(task: StudyTask, archive: tarfile.TarFile, tree: Path) -> StudyTask:
    """Pack a task's exported tree, so that a worker needs no repository.

    The solution is included, because the verifier compares a passing trial with it.
    """
    home = Path(_TASKS, tree.name)
    tree.mkdir()
    export_tree(task, tree)
    archive.dereference = False
    archive.add(tree, str(home / "workspace"))
    archive.dereference = True
    for name in ("tests", "solution", DECISION_INDEX, REVIVAL):
        if (task.folder / name).exists():
            archive.add(task.folder / name, str(home / name))
    return replace(task, folder=home, spec=replace(task.spec, repository=None, commit=None))


def _exclude_git_folder(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if Path(member.name).name == ".git" else member


def unpack_study(packed: bytes, place: Path) -> StudyPackage:
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        archive.extractall(place, filter="tar")
    package: StudyPackage = pickle.loads((place / _PLAN).read_bytes())
    study = package.study
    root = place / study.root.relative_to(study.root.anchor)
    root.mkdir(parents=True, exist_ok=True)
    tasks = tuple(replace(task, folder=place / task.folder) for task in study.tasks)
    return package._replace(study=replace(study, root=root, tasks=tasks))
