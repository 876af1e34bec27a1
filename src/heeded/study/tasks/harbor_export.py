"""Export heeded tasks as Harbor tasks."""

import json
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from heeded.study.folder import SPEC
from heeded.study.spec.loading import HARBOR_KEYS, INSTRUCTION, MAX_SPEC_BYTES, load_study, load_task, load_tasks
from heeded.study.spec.schema import AgentSpec, StudyTask
from heeded.study.tasks.transfer import (
    NotConvertibleError,
    PendingTaskFolder,
    TaskTransfer,
    TransferredTask,
    UnsupportedFeature,
    copy_input,
    find_unused_path,
    make_runnable,
    write_task_file,
    write_task_folders,
    write_task_settings,
)
from heeded.study.workspace.changes import matches_path_patterns
from heeded.study.workspace.trees import copy_folder, export_tree
from heeded.util.bounded_reads import read_text
from heeded.util.errors import HeededError
from heeded.util.toml_file import TomlFile

DEFAULT_IMAGE = "python:3.12-bookworm"

_DOCKERFILE = """\
FROM {image}
WORKDIR /workspace
RUN ln -s /workspace /app
COPY workspace/ /workspace/
{setup}RUN git init -q -b main && git add -A \\
    && git -c user.name=Developer -c user.email=developer@example.com commit -q --allow-empty -m "Initial commit"
"""
_DOCKERFILE_SETUP = "COPY setup.sh /tmp/setup.sh\nRUN bash -e /tmp/setup.sh && rm /tmp/setup.sh\n"
_TEST_SCRIPT = """\
#!/bin/sh
# Harbor needs a reward file, where heeded also takes the exit status.
export HEEDED_TESTS="$(dirname "$0")" HEEDED_REWARD_DIR="${{HEEDED_REWARD_DIR:-/logs/verifier}}"
export HEEDED_CLASS_FILE="$HEEDED_REWARD_DIR/class.txt"
mkdir -p "$HEEDED_REWARD_DIR"
{restore}"$HEEDED_TESTS/{script}"
status=$?
if [ ! -f "$HEEDED_REWARD_DIR/reward.txt" ] && [ ! -f "$HEEDED_REWARD_DIR/reward.json" ]; then
    echo $((status == 0)) > "$HEEDED_REWARD_DIR/reward.txt"
fi
"""


class ExportedGraders(NamedTuple):
    """What remains of a task's graders in Harbor."""

    rules: int
    losses: Sequence[UnsupportedFeature]


GraderExporter = Callable[[StudyTask], ExportedGraders | None]
"""Returns None for a task without graders, and raises `NotConvertibleError` if they cannot work in Harbor."""


def export_tasks(path: Path, out: Path, export_graders: GraderExporter, image: str = DEFAULT_IMAGE) -> TaskTransfer:
    """Export the tasks at `path` into `out`. `path` is a study, a folder of tasks, or one task."""
    if not re.fullmatch(r"\w[\w.:/@-]*", image, re.ASCII):
        raise HeededError(f"{image!r} is not an image name. Give one such as {DEFAULT_IMAGE}.")
    if (path / SPEC).is_file() or path.name == SPEC:
        study = load_study(path)
        tasks, agent = study.tasks, study.spec.agent
    else:
        tasks, agent = (load_task(path.resolve()),) if (path / INSTRUCTION).is_file() else load_tasks(path), AgentSpec()
    if any(out.resolve().is_relative_to(task.folder.resolve()) for task in tasks):
        raise HeededError(f"{out} lies inside a task. Give another --out.")
    pending = [
        PendingTaskFolder(task.name, str(task.folder), partial(_export_task, task, agent, image, export_graders))
        for task in tasks
    ]
    return write_task_folders("harbor", pending, out)


def _export_task(
    task: StudyTask, agent: AgentSpec, image: str, export_graders: GraderExporter, folder: Path
) -> TransferredTask:
    if not (task.folder / "tests/test.sh").is_file():
        raise NotConvertibleError("It has no tests/test.sh, so nothing could judge it.")
    graders = export_graders(task)
    losses = [*_find_unsupported_features(task, agent), *(graders.losses if graders else ())]
    settings, workspace = _build_harbor_settings(task, agent, folder.name), folder / "environment/workspace"
    for name in ("tests", "solution"):
        if (task.folder / name).is_dir():
            copy_folder(task.folder / name, folder / name, follow_links=True)
    solution = folder / "solution/solve.sh"
    if solution.is_file():
        make_runnable(solution, solution)
    if (task.folder / "environment").is_dir():
        losses += copy_input(task.folder / "environment", folder / "environment", folder)
    own = ("Dockerfile", "docker-compose.yaml")
    if "docker_image" in settings.get("environment", {}) or any((workspace.parent / name).exists() for name in own):
        (folder / "environment").mkdir(exist_ok=True)
        names, why = [], "The task has an environment of Harbor's own, which is kept as it is."
        starts = {"workspace": task.spec.repository or (task.folder / "workspace").is_dir(), "setup": task.spec.setup}
        losses += (UnsupportedFeature(name, why) for name in starts if starts[name])
    else:
        names = export_tree(task, workspace)
        write_task_file(
            workspace.with_name("Dockerfile"),
            _DOCKERFILE.format(image=image, setup=_DOCKERFILE_SETUP * bool(task.spec.setup)),
        )
        losses.append(
            UnsupportedFeature(
                "this machine's programs", f"The image is {image}. Check that it has what the tests need."
            )
        )
        if task.spec.setup:
            write_task_file(workspace.with_name("setup.sh"), task.spec.setup + "\n")
    if graders:
        write_task_file(folder / "tests/start.json", json.dumps(names))
    make_runnable(folder / "tests/test.sh", script := find_unused_path(folder / "tests/heeded-test.sh"))
    restore = _store_protected_files(
        [name for name in names if matches_path_patterns(name, task.spec.protected)], workspace, folder
    )
    write_task_file(folder / "tests/test.sh", _TEST_SCRIPT.format(restore=restore, script=script.name))
    write_task_file(folder / INSTRUCTION, task.instruction)
    write_task_settings(folder, settings)
    checks = graders.rules if graders else 1
    return TransferredTask(name=folder.name, source=str(task.folder), checks=checks, not_honoured=tuple(losses))


def _store_protected_files(protected: list[str], workspace: Path, folder: Path) -> str:
    """Save the task's own copy of each protected file, and return the shell lines that restore them before the tests
    run.
    """
    store = find_unused_path(folder / "tests/protected")
    plain = [n for n in protected if not (workspace / n).is_symlink()]
    for name in plain:
        copy_input(workspace / name, store / name, folder)
    return f'rm -rf -- {shlex.join(plain)}\ncp -R "$HEEDED_TESTS/{store.name}/." . || exit\n' if plain else ""


def _build_harbor_settings(task: StudyTask, agent: AgentSpec, name: str) -> dict[str, Any]:
    path = task.folder / "task.toml"
    original = TomlFile(read_text(path, MAX_SPEC_BYTES), path).values if path.exists() else {}
    settings: dict[str, Any] = {"schema_version": "1.4", "task": {"name": f"heeded/{name}"}}
    settings |= {
        key: original[key] for key in HARBOR_KEYS if key in original and key not in ("version", "schema_version")
    }
    stratum = {"stratum": task.spec.stratum} if task.spec.stratum else {}
    added = {
        "agent": {"timeout_sec": float(task.spec.agent_timeout or agent.timeout)},
        "verifier": {"timeout_sec": float(task.spec.verifier_timeout)},
        "metadata": stratum,
    }
    loose = next((key for key in (*added, "environment") if not isinstance(original.get(key, {}), dict)), None)
    if loose:
        raise NotConvertibleError(f"`{loose}` in its task.toml is not a table.")
    return settings | {key: original.get(key, {}) | table for key, table in added.items()}


def _find_unsupported_features(task: StudyTask, agent: AgentSpec) -> Iterator[UnsupportedFeature]:
    is_harbors = (task.folder / "environment").is_dir()
    asked = {
        "may_change": (task.spec.may_change, "Harbor lets the agent change any file."),
        "record": (task.spec.record, "Only the tests run, so a revived decision passes."),
        "bad/": ((task.folder / "bad").is_dir(), "Harbor tries no wrong solutions."),
        "no network": (not is_harbors, "Harbor's agents call their model from inside, so the network is open."),
        "clean verifier": (not is_harbors, "Harbor runs the tests once, with all that the agent left, settings too."),
        "agent.programs": (agent.programs, "Install them in the Dockerfile."),
        "agent.mounts": (agent.mounts, "Copy or install their content in the Dockerfile."),
        "agent.variables": (agent.variables, "They may hold keys. Set those that are needed in the Dockerfile."),
    }
    yield from (UnsupportedFeature(name, why) for name, (value, why) in asked.items() if value)
    if not is_harbors:
        yield from (UnsupportedFeature(name, "The task lacked it before the export.") for name in task.ignored)
