"""Loads a study and its tasks from their folders. A task's folder has the same layout as in Harbor.

Any error that can be found without starting an agent is raised here, with the line that causes it.
"""

import re
from collections.abc import Iterator
from math import inf
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from heeded.study.folder import SPEC, check_folder_format
from heeded.study.spec.schema import Study, StudySpec, StudyTask, TaskSpec
from heeded.study.spec.validation import validate_no_nul, validate_spec
from heeded.util.bounded_reads import read_text
from heeded.util.errors import HeededError
from heeded.util.text import format_spelling_hint
from heeded.util.toml_file import TomlFile, TomlKey

MAX_SPEC_BYTES = 2**20
MAX_TASKS = 10_000
INSTRUCTION = "instruction.md"
NOT_HONOURED = "not-honoured.md"
"""A file that lists what an import could not carry over, as lines of `- WHAT: WHY`."""

_HARBOR_LABELS = ("version", "schema_version", "task", "metadata", "source")
_HARBOR_SETTINGS = ("agent", "verifier", "solution", "environment", "artifacts", "multi_step_reward_strategy")
HARBOR_KEYS = (*_HARBOR_LABELS, *_HARBOR_SETTINGS)
_CONTAINER_FILES = ("environment/Dockerfile", "environment/docker-compose.yaml")


class _HarborPhaseTable(Struct):
    timeout_sec: float | None = None


def load_tasks(folder: Path) -> tuple[StudyTask, ...]:
    try:
        found = sorted(path for path in folder.iterdir() if path.is_dir() and not path.name.startswith((".", "__")))
    except OSError:
        found = []
    if not found or (folder / INSTRUCTION).is_file():
        raise HeededError(f"{folder} holds no task folder. Add {folder}/NAME/ with {INSTRUCTION} and tests/test.sh.")
    if len(found) > MAX_TASKS:
        raise HeededError(f"{folder} holds over {MAX_TASKS:,} tasks, which is the limit. Keep a sample of them.")
    return tuple(map(load_task, found))


def load_task(folder: Path) -> StudyTask:
    """Load one task. A missing verifier or solution is not an error here: the study's check reports it."""
    if not folder.name.isprintable():
        raise HeededError(f"The task {folder.name!r} has a name that cannot be printed. Rename its folder.")
    spec, ignored = _load_task_settings(folder / "task.toml") if (folder / "task.toml").exists() else (TaskSpec(), [])
    path = folder / INSTRUCTION
    if not path.exists():
        raise HeededError(f"{folder} has no {INSTRUCTION}. Write the task's prompt there, in lower case as shown.")
    instruction = read_text(path, MAX_SPEC_BYTES)
    if not instruction.strip():
        raise HeededError(f"{path} is empty. Write the task's prompt there.")
    if "\0" in instruction:
        raise HeededError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    ignored += (name for name in _CONTAINER_FILES if (folder / name).is_file())
    if (folder / NOT_HONOURED).is_file():
        ignored += re.findall(r"(?m)^- (.+?): ", read_text(folder / NOT_HONOURED, MAX_SPEC_BYTES))
    lacks = tuple(dict.fromkeys(ignored))
    return StudyTask(name=folder.name, folder=folder, instruction=instruction, spec=spec, ignored=lacks)


def _load_task_settings(path: Path) -> tuple[TaskSpec, list[str]]:
    """Load `task.toml`. Returns the spec, and the names of the Harbor settings that heeded ignores."""
    file = TomlFile(read_text(path, MAX_SPEC_BYTES), path)
    if "steps" in file.values:
        raise file.build_error(("steps",), "heeded runs a task in one step. Make each step a task of its own.")
    timeouts = {name: _read_harbor_timeout(file, name) for name in ("agent", "verifier") if name in file.values}
    harbor = {name: file.values.pop(name) for name in HARBOR_KEYS if name in file.values}
    own = TaskSpec.__struct_fields__
    unknown = next((key for key in file.values if key not in own), None)
    if unknown:
        valid = (*own, *HARBOR_KEYS)
        raise file.build_error((unknown,), f"there is no key {unknown!r}. {format_spelling_hint(unknown, valid)}", ())
    # A line added at the end of the file lands in its last table, where it would silently mean nothing.
    for name in _HARBOR_SETTINGS:
        if isinstance(harbor.get(name), dict) and (stray := next((key for key in own if key in harbor[name]), None)):
            raise file.build_error(
                (name, stray), f"there is no key {stray!r}. Move it above the first [table].", (name,)
            )
    given = {f"{name}_timeout": value for name, value in timeouts.items() if value is not None}
    spec = replace(file.convert(TaskSpec), **{key: value for key, value in given.items() if key not in file.values})
    _validate_task_spec(file, spec, path.parent)
    return spec, list(_iter_ignored_settings(harbor))


def _read_harbor_timeout(file: TomlFile, phase: str) -> float | None:
    seconds = file.convert(_HarborPhaseTable, (phase,)).timeout_sec
    if seconds is not None and not 0 < seconds < inf:
        raise file.build_error((phase, "timeout_sec"), f"{seconds:g} is not a valid time limit. Give seconds above 0.")
    return seconds


def _validate_task_spec(file: TomlFile, spec: TaskSpec, folder: Path) -> None:
    problem = next(validate_no_nul((), file.values), None)
    if problem:
        raise file.build_error(*problem)
    for key in ("setup_timeout", "agent_timeout", "verifier_timeout"):
        seconds = getattr(spec, key)
        if seconds is not None and not 0 < seconds < inf:
            raise file.build_error((key,), f"{seconds:g} is not a valid time limit. Give seconds above 0.")
    if spec.repository and not spec.commit:
        raise file.build_error(("repository",), "a repository can change. Add `commit`, with the hash to start from.")
    if spec.commit and not spec.repository:
        raise file.build_error(("commit",), "a commit needs its repository. Add `repository`.")
    if spec.repository and (folder / "workspace").exists():
        raise file.build_error(("repository",), "the task also has a workspace/ folder. Remove one of the two.")


def _iter_ignored_settings(harbor: dict[str, Any]) -> Iterator[str]:
    for name in _HARBOR_SETTINGS:
        value = harbor.get(name)
        if isinstance(value, dict):
            # An empty or false value requests nothing, and "no-network" is how trials run anyway.
            asked = (key for key, inner in value.items() if inner and inner != "no-network")
            yield from (f"{name}.{key}" for key in asked if key not in ("timeout_sec", "build_timeout_sec"))
        elif value:
            yield name


MAX_TRIALS = 99_999


def _resolve_study_folder(path: Path) -> Path:
    """Return the study's folder, given either the folder or its `study.toml`."""
    if path.is_file() and path.name != SPEC:
        raise HeededError(f"{path} is not a study. Name a study's folder, or its {SPEC}.")
    root = path.parent if path.name == SPEC and not path.is_dir() else path
    if not root.is_dir():
        raise HeededError(f"There is no folder {root}. Check the path, or start a study with: heeded study init DIR")
    return root.resolve()


def load_study(path: Path) -> Study:
    """Load and validate a study with its tasks, given its folder or its `study.toml`."""
    root = _resolve_study_folder(path)
    check_folder_format(root)
    if not (root / SPEC).exists():
        raise HeededError(f"{root} has no {SPEC}. Check the path, or start a study with: heeded study init DIR")
    file = _read_spec_file(root)
    if not file.values:
        raise file.build_error((), "it is empty. See a working one with: heeded study init DIR")
    spec = file.convert(StudySpec)
    problem = next(validate_spec(spec, root), None)
    if problem:
        raise file.build_error(*problem)
    study = Study(root=root, spec=spec, tasks=load_tasks(root / spec.tasks))
    problem = next(_validate_against_tasks(study), None)
    if problem:
        raise file.build_error(*problem)
    return study


def _validate_against_tasks(study: Study) -> Iterator[tuple[TomlKey, str]]:
    trials = len(study.tasks) * len(study.spec.arms) * study.spec.repeats
    if trials > MAX_TRIALS:
        yield ("repeats",), f"the study has {trials:,} trials, and the limit is {MAX_TRIALS:,}. Lower `repeats`."
    without_stratum = [task.name for task in study.tasks if not task.spec.stratum]
    if 0 < len(without_stratum) < len(study.tasks):
        yield (
            (),
            f"some tasks have a `stratum`, and {without_stratum[0]} has none. Give one in every task.toml, or in none.",
        )


def resolve_tasks_folder(given: Path) -> Path:
    """Return the tasks folder of the study at `given`, or `given` itself if it is not a study."""
    return given / _read_spec_file(given).convert(StudySpec).tasks if (given / SPEC).is_file() else given


def _read_spec_file(root: Path) -> TomlFile:
    return TomlFile(read_text(root / SPEC, MAX_SPEC_BYTES), root / SPEC)
