"""A task's folder, laid out as in Harbor."""

import re
from collections.abc import Iterator
from math import inf
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from heeded.evidence.bounded import read_text
from heeded.evidence.errors import HeededError
from heeded.evidence.spelling import advice
from heeded.evidence.toml_file import TomlFile
from heeded.study.plan.spec import TaskSpec
from heeded.study.plan.spec_faults import nul_in
from heeded.study.plan.study import Task

MOST_BYTES = 2**20
MOST_TASKS = 10_000
INSTRUCTION = "instruction.md"
NOT_HONOURED = "not-honoured.md"
"""What an import could not carry over, as lines of `- WHAT: WHY`."""

_HARBOR_LABELS = ("version", "schema_version", "task", "metadata", "source")
_HARBOR_SETTINGS = ("agent", "verifier", "solution", "environment", "artifacts", "multi_step_reward_strategy")
HARBOR_KEYS = (*_HARBOR_LABELS, *_HARBOR_SETTINGS)
_CONTAINER_FILES = ("environment/Dockerfile", "environment/docker-compose.yaml")


class _Phase(Struct):
    timeout_sec: float | None = None


def load_tasks(folder: Path) -> tuple[Task, ...]:
    try:
        found = sorted(path for path in folder.iterdir() if path.is_dir() and not path.name.startswith((".", "__")))
    except OSError:
        found = []
    if not found or (folder / INSTRUCTION).is_file():
        raise HeededError(f"{folder} holds no task folder. Add {folder}/NAME/ with {INSTRUCTION} and tests/test.sh.")
    if len(found) > MOST_TASKS:
        raise HeededError(f"{folder} holds over {MOST_TASKS:,} tasks, which is the limit. Keep a sample of them.")
    return tuple(map(load_task, found))


def load_task(folder: Path) -> Task:
    """A missing verifier or solution is for the study's check to judge."""
    if not folder.name.isprintable():
        raise HeededError(f"The task {folder.name!r} has a name that cannot be printed. Rename its folder.")
    spec, ignored = _settings(folder / "task.toml") if (folder / "task.toml").exists() else (TaskSpec(), [])
    path = folder / INSTRUCTION
    if not path.exists():
        raise HeededError(f"{folder} has no {INSTRUCTION}. Write the task's prompt there, in lower case as shown.")
    if not (instruction := read_text(path, MOST_BYTES)).strip():
        raise HeededError(f"{path} is empty. Write the task's prompt there.")
    if "\0" in instruction:
        raise HeededError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    ignored += (name for name in _CONTAINER_FILES if (folder / name).is_file())
    if (folder / NOT_HONOURED).is_file():
        ignored += re.findall(r"(?m)^- (.+?): ", read_text(folder / NOT_HONOURED, MOST_BYTES))
    lacks = tuple(dict.fromkeys(ignored))
    return Task(name=folder.name, folder=folder, instruction=instruction, spec=spec, ignored=lacks)


def _settings(path: Path) -> tuple[TaskSpec, list[str]]:
    file = TomlFile(read_text(path, MOST_BYTES), path)
    if "steps" in file.values:
        raise file.fault(("steps",), "heeded plays a task in one step. Make each step a task of its own.")
    timeouts = {name: _timeout(file, name) for name in ("agent", "verifier") if name in file.values}
    harbor = {name: file.values.pop(name) for name in HARBOR_KEYS if name in file.values}
    own = TaskSpec.__struct_fields__
    if unknown := next((key for key in file.values if key not in own), None):
        valid = (*own, *HARBOR_KEYS)
        raise file.fault((unknown,), f"there is no key {unknown!r}. {advice(unknown, valid)}", ())
    # A line added at the end of the file lands in its last table, where it would silently mean nothing.
    for name in _HARBOR_SETTINGS:
        if isinstance(harbor.get(name), dict) and (stray := next((key for key in own if key in harbor[name]), None)):
            raise file.fault((name, stray), f"there is no key {stray!r}. Move it above the first [table].", (name,))
    given = {f"{name}_timeout": value for name, value in timeouts.items() if value is not None}
    spec = replace(file.convert(TaskSpec), **{key: value for key, value in given.items() if key not in file.values})
    _validate(file, spec, path.parent)
    return spec, list(_ignored(harbor))


def _timeout(file: TomlFile, phase: str) -> float | None:
    seconds = file.convert(_Phase, (phase,)).timeout_sec
    if seconds is not None and not 0 < seconds < inf:
        raise file.fault((phase, "timeout_sec"), f"{seconds:g} is no time limit. Give seconds above 0.")
    return seconds


def _validate(file: TomlFile, spec: TaskSpec, folder: Path) -> None:
    if fault := next(nul_in((), file.values), None):
        raise file.fault(*fault)
    for key in ("setup_timeout", "agent_timeout", "verifier_timeout"):
        if (seconds := getattr(spec, key)) is not None and not 0 < seconds < inf:
            raise file.fault((key,), f"{seconds:g} is no time limit. Give seconds above 0.")
    if spec.repository and not spec.commit:
        raise file.fault(("repository",), "a repository can move on. Add `commit`, with the hash to start from.")
    if spec.commit and not spec.repository:
        raise file.fault(("commit",), "a commit needs its repository. Add `repository`.")
    if spec.repository and (folder / "workspace").exists():
        raise file.fault(("repository",), "the task also has a workspace/ folder. Remove one of the two.")


def _ignored(harbor: dict[str, Any]) -> Iterator[str]:
    for name in _HARBOR_SETTINGS:
        value = harbor.get(name)
        if isinstance(value, dict):
            # What is empty or off asks for nothing, and a trial has no network anyway.
            asked = (key for key, inner in value.items() if inner and inner != "no-network")
            yield from (f"{name}.{key}" for key in asked if key not in ("timeout_sec", "build_timeout_sec"))
        elif value:
            yield name
