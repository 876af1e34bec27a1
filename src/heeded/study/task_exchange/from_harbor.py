"""A Harbor task as a task of heeded's. The layout is the same, and the meaning differs in places."""

import re
from collections.abc import Iterator
from pathlib import Path

from heeded.evidence.bounded import read_start, read_text
from heeded.evidence.errors import HeededError
from heeded.evidence.toml_file import TomlFile
from heeded.study.plan.tasks import HARBOR_KEYS, INSTRUCTION, MOST_BYTES, NOT_HONOURED, load_task
from heeded.study.task_exchange.dockerfile import WORKING_FOLDERS, apply_dockerfile
from heeded.study.task_exchange.records import Loss, Moved, Unfit
from heeded.study.task_exchange.writing import copy_input, make_runnable, unused, write_settings, write_text

_TEST = """\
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
_PARTS = (INSTRUCTION, "environment", "tests", "solution", "README.md")
_DOWNLOAD = re.compile(r"(?m)^[^#\n]*?\b((?:apt|apt-get|apk|pip3?|npm|uv) +(?:install|add|update|ci)|curl|wget|uvx)\b")
_REASONS = {
    "environment/Dockerfile": "Programs are this machine's, and only the workspace reaches the tests.",
    "environment/docker-compose.yaml": "No container is started.",
    "environment.docker_image": "No image is pulled. Put its files into workspace/, and its programs into `setup`.",
    "environment.workdir": "The agent and the tests start in /workspace, which is also /app.",
    "environment.mcp_servers": "A study's `common` or arms add servers.",
    "environment.skills_dir": "A study's `common` or arms add skills.",
}


def write_harbor_task(source: Path, folder: Path) -> Moved:
    path = source / "task.toml"
    try:
        given = TomlFile(read_text(path, MOST_BYTES), path).values
        if given.get("steps"):
            raise Unfit("It has several steps, and heeded plays a task in one.")
        # Any other key is none of Harbor's. As one of heeded's, such as `setup`, it would run with the network.
        losses = [Loss(key, "Harbor has no such key.") for key in given if key not in (*HARBOR_KEYS, "steps")]
        write_settings(folder, {"protected": [], **{key: given[key] for key in given if key in HARBOR_KEYS}})
        losses += _copy_parts(source, folder)
        ignored = load_task(folder).ignored
        if (folder / "environment/Dockerfile").is_file():
            losses += apply_dockerfile(folder / "environment", folder)
    except HeededError as error:
        raise Unfit(str(error).replace(str(folder), str(source))) from None
    environment = table if isinstance(table := given.get("environment"), dict) else {}
    if environment.get("workdir") in WORKING_FOLDERS:
        ignored = tuple(name for name in ignored if name != "environment.workdir")
    losses[:0] = (Loss(name, _REASONS.get(name, "A trial has no such setting.")) for name in ignored)
    if not environment.keys() & {"network_mode", "allow_internet"}:
        losses.append(Loss("environment.network_mode (its default)", "A trial has no network."))
    has_tests = (script := folder / "tests/test.sh").is_file()
    losses += _downloads(folder) if has_tests else [Loss("tests/test.sh", "There is none, so it cannot be passed.")]
    if has_tests:
        make_runnable(script, own := unused(script.with_name("harbor-test.sh")))
    write_text(script, _TEST.format(script=f'"$(dirname "$0")/{own.name}"' if has_tests else ""))
    return Moved(name=folder.name, source=str(source), checks=int(has_tests), not_honoured=tuple(losses))


def _copy_parts(source: Path, folder: Path) -> Iterator[Loss]:
    for part in sorted(source.iterdir()):
        if part.name in _PARTS and not part.resolve().is_relative_to(source.resolve()):
            yield Loss(f"link {part.name}", "It leads out of its folder, and is left out.")
        elif part.name in _PARTS:
            yield from copy_input(part, folder / part.name, folder)
        elif part.name == "trajectory.json":
            yield Loss(part.name, "A trial starts a new session.")
        elif part.name not in ("task.toml", NOT_HONOURED) and not part.name.startswith("."):
            yield Loss(part.name, "It is no part of a Harbor task, and is not copied.")


def _downloads(folder: Path) -> list[Loss]:
    scripts = (name for name in ("tests/test.sh", "solution/solve.sh") if (folder / name).is_file())
    found = ((name, _DOWNLOAD.search(read_start(folder / name, MOST_BYTES))) for name in scripts)
    why = "The script runs with no network. Move any download into `setup`."
    return [Loss(f"{match[1]} in {name}", why) for name, match in found if match]
