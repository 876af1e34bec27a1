"""Reading a study's folder. What needs no agent to find wrong is refused here, with its line."""

from collections.abc import Iterator
from pathlib import Path

from heeded.evidence.bounded import read_text
from heeded.evidence.errors import HeededError
from heeded.evidence.toml_file import Key, TomlFile
from heeded.study.folder import SPEC, check_folder_format
from heeded.study.plan.spec import StudySpec
from heeded.study.plan.spec_faults import faults_in
from heeded.study.plan.study import Study
from heeded.study.plan.tasks import MOST_BYTES, load_tasks

MOST_TRIALS = 99_999


def _folder_named(path: Path) -> Path:
    """The folder, given either it or its `study.toml`."""
    if path.is_file() and path.name != SPEC:
        raise HeededError(f"{path} is not a study. Name a study's folder, or its {SPEC}.")
    root = path.parent if path.name == SPEC and not path.is_dir() else path
    if not root.is_dir():
        raise HeededError(f"There is no folder {root}. Check the path, or start a study with: heeded study init DIR")
    return root.resolve()


def load_study(path: Path) -> Study:
    root = _folder_named(path)
    check_folder_format(root)
    if not (root / SPEC).exists():
        raise HeededError(f"{root} has no {SPEC}. Check the path, or start a study with: heeded study init DIR")
    file = _spec_file(root)
    if not file.values:
        raise file.fault((), "it is empty. See a working one with: heeded study init DIR")
    spec = file.convert(StudySpec)
    if fault := next(faults_in(spec, root), None):
        raise file.fault(*fault)
    study = Study(root=root, spec=spec, tasks=load_tasks(root / spec.tasks))
    if fault := next(_faults_with_tasks(study), None):
        raise file.fault(*fault)
    return study


def _faults_with_tasks(study: Study) -> Iterator[tuple[Key, str]]:
    trials = len(study.tasks) * len(study.spec.arms) * study.spec.repeats
    if trials > MOST_TRIALS:
        yield ("repeats",), f"the study has {trials:,} trials, and the limit is {MOST_TRIALS:,}. Lower `repeats`."
    loose = [task.name for task in study.tasks if not task.spec.stratum]
    if 0 < len(loose) < len(study.tasks):
        yield (), f"some tasks have a `stratum`, and {loose[0]} has none. Give one in every task.toml, or in none."


def tasks_folder(given: Path) -> Path:
    """A study stands for its tasks, wherever it keeps them."""
    return given / _spec_file(given).convert(StudySpec).tasks if (given / SPEC).is_file() else given


def _spec_file(root: Path) -> TomlFile:
    return TomlFile(read_text(root / SPEC, MOST_BYTES), root / SPEC)
