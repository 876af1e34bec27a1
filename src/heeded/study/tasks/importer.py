"""Detect which format of tasks a path holds and import them. Harbor tasks are converted here.

A Harbor task has the same folder layout, but some of it means something different. No container is built: from a
Dockerfile, only the copying of files into the working folder is applied.
"""

import json
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from heeded.ingest.exchange.eval_cases import (
    CASE_FILES,
    MAX_CASE_FILE_BYTES,
    EvalCase,
    EvalSet,
    find_case_folders,
    read_json_cases,
    read_plugin_evals,
)
from heeded.study.spec.loading import HARBOR_KEYS, INSTRUCTION, MAX_SPEC_BYTES, MAX_TASKS, NOT_HONOURED, load_task
from heeded.study.tasks.transfer import (
    NotConvertibleError,
    PendingTaskFolder,
    TaskFormat,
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
from heeded.util.bounded_reads import read_text, read_text_prefix
from heeded.util.errors import HeededError
from heeded.util.toml_file import TomlFile

WORKING_FOLDERS = ("/app", "/workspace")

_DOCKER_INSTRUCTION = re.compile(
    r"""^[ \t]*([A-Za-z]+)[ \t]+([^\n]*?<<-?['"]?(\w+)\b.*?\n\t*\3$|[^\n]*)""", re.M | re.S
)
_ARCHIVE = re.compile(r"\.(?:tar|tgz|gz|bz2|xz)$")
_NO_IMAGE_MESSAGE = "No image is built. Put what it installs or makes into `setup` in task.toml."


def apply_dockerfile(context: Path, folder: Path) -> Iterator[UnsupportedFeature]:
    """Copy the files that a Dockerfile puts in its working folder into the task's workspace, and yield each step that
    is not applied.
    """
    text = re.sub(r"(?m)^[ \t]*#.*\n?", "", read_text(context / "Dockerfile", MAX_SPEC_BYTES).replace("\r\n", "\n"))
    steps = [
        (keyword.upper(), rest.strip())
        for keyword, rest, _ in _DOCKER_INSTRUCTION.findall(re.sub(r"\\[ \t]*\n", " ", text))
    ]
    last_stage = max((at for at, (keyword, _) in enumerate(steps) if keyword == "FROM"), default=0)
    working = "/"
    for at, (keyword, rest) in enumerate(steps):
        try:
            if at < last_stage or keyword not in ("WORKDIR", "COPY", "ADD", "LABEL"):
                raise NotConvertibleError(_NO_IMAGE_MESSAGE)
            if keyword == "WORKDIR":
                working = posixpath.normpath(posixpath.join(working, rest.strip("\"'")))
            elif keyword != "LABEL":
                yield from _apply_copy_instruction(keyword, rest, working, context, folder)
        except NotConvertibleError as error:
            yield UnsupportedFeature(f"Dockerfile {keyword} {' '.join(rest.split())[:80]}", str(error))
    if working not in WORKING_FOLDERS:
        yield UnsupportedFeature(
            f"Dockerfile WORKDIR {working}", "The agent and the tests start in /workspace, which is also /app."
        )
    if (context / ".dockerignore").exists():
        yield UnsupportedFeature(
            "environment/.dockerignore", "It is not applied. Delete from workspace/ what it leaves out."
        )


def _apply_copy_instruction(
    keyword: str, rest: str, working: str, context: Path, folder: Path
) -> Iterator[UnsupportedFeature]:
    rest = re.sub(r"^(?:--(?:chown=\S+|link)\s+)+", "", rest)
    words = rest.split()
    with suppress(ValueError):
        words = list(map(str, json.loads(rest))) if rest.startswith("[") else words
    if (
        len(words) < 2
        or re.search(r"^--|\$|<<|://|\*\*", rest)
        or (keyword == "ADD" and any(map(_ARCHIVE.search, words)))
    ):
        raise NotConvertibleError("Only plain copies of the task's own files are made. Put the files into workspace/.")
    *names, destination = words
    place = Path(posixpath.normpath(posixpath.join(working, destination)))
    top = next((top for top in WORKING_FOLDERS if place.is_relative_to(top)), None)
    if top is None:
        raise NotConvertibleError("Only files below /app or /workspace are copied.")
    target = folder / "workspace" / place.relative_to(top)
    for name in (posixpath.normpath(name).lstrip("/") or "." for name in names):
        sources = sorted(context.glob(name)) if name != "." else [context]
        if not sources or not all(one.exists() and one.resolve().is_relative_to(context.resolve()) for one in sources):
            raise NotConvertibleError(f"{name} is not in environment/.")
        for source in sources:
            is_into = source.is_file() and (destination.endswith(("/", ".")) or place == Path(top) or target.is_dir())
            yield from copy_input(source, target / source.name if is_into else target, folder)


_TEST_SCRIPT = """\
#!/bin/sh
# Harbor's rules: reward.json comes first, and with no reward there is no verdict, whatever the exit status.
rewards="${{HEEDED_REWARD_DIR:-/logs/verifier}}"
{script}
if [ -f "$rewards/reward.json" ]; then
    rm -f "$rewards/reward.txt"
elif [ ! -f "$rewards/reward.txt" ]; then
    echo none > "$rewards/reward.txt"
fi
"""
_TASK_PARTS = (INSTRUCTION, "environment", "tests", "solution", "README.md")
_DOWNLOAD = re.compile(r"(?m)^[^#\n]*?\b((?:apt|apt-get|apk|pip3?|npm|uv) +(?:install|add|update|ci)|curl|wget|uvx)\b")
_UNSUPPORTED_REASONS = {
    "environment/Dockerfile": "Programs are this machine's, and only the workspace reaches the tests.",
    "environment/docker-compose.yaml": "No container is started.",
    "environment.docker_image": "No image is pulled. Put its files into workspace/, and its programs into `setup`.",
    "environment.workdir": "The agent and the tests start in /workspace, which is also /app.",
    "environment.mcp_servers": "A study's `common` or arms add servers.",
    "environment.skills_dir": "A study's `common` or arms add skills.",
}


def write_harbor_task(source: Path, folder: Path) -> TransferredTask:
    """Write the Harbor task at `source` as a heeded task in `folder`."""
    path = source / "task.toml"
    try:
        settings = TomlFile(read_text(path, MAX_SPEC_BYTES), path).values
        if settings.get("steps"):
            raise NotConvertibleError("It has several steps, and heeded runs a task in one.")
        # Drop keys that Harbor does not define. One of heeded's own, such as `setup`, would run with the network.
        losses = [
            UnsupportedFeature(key, "Harbor has no such key.") for key in settings if key not in (*HARBOR_KEYS, "steps")
        ]
        write_task_settings(folder, {"protected": [], **{key: settings[key] for key in settings if key in HARBOR_KEYS}})
        losses += _copy_parts(source, folder)
        ignored = load_task(folder).ignored
        if (folder / "environment/Dockerfile").is_file():
            losses += apply_dockerfile(folder / "environment", folder)
    except HeededError as error:
        raise NotConvertibleError(str(error).replace(str(folder), str(source))) from None
    environment = table if isinstance(table := settings.get("environment"), dict) else {}
    if environment.get("workdir") in WORKING_FOLDERS:
        ignored = tuple(name for name in ignored if name != "environment.workdir")
    losses[:0] = (
        UnsupportedFeature(name, _UNSUPPORTED_REASONS.get(name, "A trial has no such setting.")) for name in ignored
    )
    if not environment.keys() & {"network_mode", "allow_internet"}:
        losses.append(UnsupportedFeature("environment.network_mode (its default)", "A trial has no network."))
    script = folder / "tests/test.sh"
    has_tests = script.is_file()
    losses += (
        _find_downloads(folder)
        if has_tests
        else [UnsupportedFeature("tests/test.sh", "There is none, so it cannot be passed.")]
    )
    if has_tests:
        make_runnable(script, own := find_unused_path(script.with_name("harbor-test.sh")))
    write_task_file(script, _TEST_SCRIPT.format(script=f'"$(dirname "$0")/{own.name}"' if has_tests else ""))
    return TransferredTask(name=folder.name, source=str(source), checks=int(has_tests), not_honoured=tuple(losses))


def _copy_parts(source: Path, folder: Path) -> Iterator[UnsupportedFeature]:
    for part in sorted(source.iterdir()):
        if part.name in _TASK_PARTS and not part.resolve().is_relative_to(source.resolve()):
            yield UnsupportedFeature(f"link {part.name}", "It leads out of its folder, and is left out.")
        elif part.name in _TASK_PARTS:
            yield from copy_input(part, folder / part.name, folder)
        elif part.name == "trajectory.json":
            yield UnsupportedFeature(part.name, "A trial starts a new session.")
        elif part.name not in ("task.toml", NOT_HONOURED) and not part.name.startswith("."):
            yield UnsupportedFeature(part.name, "It is not part of a Harbor task, and is not copied.")


def _find_downloads(folder: Path) -> list[UnsupportedFeature]:
    scripts = (name for name in ("tests/test.sh", "solution/solve.sh") if (folder / name).is_file())
    found = ((name, _DOWNLOAD.search(read_text_prefix(folder / name, MAX_SPEC_BYTES))) for name in scripts)
    why = "The script runs with no network. Move any download into `setup`."
    return [UnsupportedFeature(f"{match[1]} in {name}", why) for name, match in found if match]


_EXPECTED_INPUT_HINT = "Give an evals.json, a skill's or a plugin's folder with evals/, or a folder of Harbor tasks."

CaseWriter = Callable[[EvalSet, EvalCase, Path, Path], TransferredTask]
"""Writes a case as a task with graders, given the folder of its skill or plugin and then the task's folder."""


def import_tasks(path: Path, out: Path, write_case: CaseWriter) -> TaskTransfer:
    """Import the Harbor tasks or eval cases at `path` into `out`."""
    try:
        if not path.exists():
            raise HeededError(f"There is no {path}. {_EXPECTED_INPUT_HINT}")
        path = path.resolve()
        path = path.parent if path.name in ("task.toml", *CASE_FILES) else path
        harbor = _find_harbor_tasks(path)
        if harbor:
            pending = [PendingTaskFolder(each.name, str(each), partial(write_harbor_task, each)) for each in harbor]
            return write_task_folders("harbor", pending, out)
        kind, eval_set, root = _load_eval_cases(path)
    except OSError as error:
        raise HeededError(f"Cannot read {error.filename or path}: {error.strerror}. {_EXPECTED_INPUT_HINT}") from None
    if not eval_set.cases:
        raise HeededError(f"{path} holds no case and no task. {_EXPECTED_INPUT_HINT}")
    pending = []
    for case in eval_set.cases:
        label = case.id if kind == "plugin-evals" else "-".join(filter(None, (eval_set.skill_name, case.id, case.name)))
        pending.append(PendingTaskFolder(label or "", case.place, partial(write_case, eval_set, case, root)))
    return write_task_folders(kind, pending, out)


def _find_harbor_tasks(path: Path) -> list[Path]:
    """Find Harbor's task folders at or below `path`. A downloaded dataset has each task one level deeper."""
    for pattern in ("task.toml", "*/task.toml", "*/*/task.toml"):
        found = sorted(file.parent for file in path.glob(pattern) if not file.parent.name.startswith("."))
        if len(found) > MAX_TASKS:
            raise HeededError(f"{path} holds over {MAX_TASKS:,} tasks, which is the limit. Keep a sample of them.")
        if found:
            return found
    return []


def _load_eval_cases(path: Path) -> tuple[TaskFormat, EvalSet, Path]:
    """Load the eval cases at `path`. Return their format, the cases, and the folder of their skill or plugin."""
    folder = path.parent if path.is_file() else path / "evals" if (path / "evals").is_dir() else path
    file = path if path.is_file() else folder / "evals.json"
    evals = next((at for at in (folder, *folder.parents[:3]) if at.name == "evals"), None)
    if not file.is_file():
        return "plugin-evals", read_plugin_evals(folder), evals.parent if evals else folder
    if path.is_dir() and (others := find_case_folders(folder)):
        raise HeededError(f"{folder} holds two kinds of evals. Give {file}, or a case's folder such as {others[0]}.")
    root = folder.parent if folder.name == "evals" else folder
    return "skill-creator", read_json_cases(read_text(file, MAX_CASE_FILE_BYTES), file), root
