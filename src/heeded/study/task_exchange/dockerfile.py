"""The part of a Dockerfile that needs no container: the files that it copies into the working folder."""

import json
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from heeded.evidence.bounded import read_text
from heeded.study.plan.tasks import MOST_BYTES
from heeded.study.task_exchange.records import Loss, Unfit
from heeded.study.task_exchange.writing import copy_input

WORKING_FOLDERS = ("/app", "/workspace")

_INSTRUCTION = re.compile(r"""^[ \t]*([A-Za-z]+)[ \t]+([^\n]*?<<-?['"]?(\w+)\b.*?\n\t*\3$|[^\n]*)""", re.M | re.S)
_ARCHIVE = re.compile(r"\.(?:tar|tgz|gz|bz2|xz)$")
_NO_IMAGE = "No image is built. Put what it installs or makes into `setup` in task.toml."


def apply_dockerfile(context: Path, folder: Path) -> Iterator[Loss]:
    text = re.sub(r"(?m)^[ \t]*#.*\n?", "", read_text(context / "Dockerfile", MOST_BYTES).replace("\r\n", "\n"))
    steps = [(word.upper(), rest.strip()) for word, rest, _ in _INSTRUCTION.findall(re.sub(r"\\[ \t]*\n", " ", text))]
    last_stage = max((at for at, (word, _) in enumerate(steps) if word == "FROM"), default=0)
    working = "/"
    for at, (word, rest) in enumerate(steps):
        try:
            if at < last_stage or word not in ("WORKDIR", "COPY", "ADD", "LABEL"):
                raise Unfit(_NO_IMAGE)
            if word == "WORKDIR":
                working = posixpath.normpath(posixpath.join(working, rest.strip("\"'")))
            elif word != "LABEL":
                yield from _copy(word, rest, working, context, folder)
        except Unfit as unfit:
            yield Loss(f"Dockerfile {word} {' '.join(rest.split())[:80]}", str(unfit))
    if working not in WORKING_FOLDERS:
        yield Loss(f"Dockerfile WORKDIR {working}", "The agent and the tests start in /workspace, which is also /app.")
    if (context / ".dockerignore").exists():
        yield Loss("environment/.dockerignore", "It is not applied. Delete from workspace/ what it leaves out.")


def _copy(word: str, rest: str, working: str, context: Path, folder: Path) -> Iterator[Loss]:
    rest = re.sub(r"^(?:--(?:chown=\S+|link)\s+)+", "", rest)
    words = rest.split()
    with suppress(ValueError):
        words = list(map(str, json.loads(rest))) if rest.startswith("[") else words
    if len(words) < 2 or re.search(r"^--|\$|<<|://|\*\*", rest) or (word == "ADD" and any(map(_ARCHIVE.search, words))):
        raise Unfit("Only plain copies of the task's own files are made. Put the files into workspace/.")
    *names, given = words
    place = Path(posixpath.normpath(posixpath.join(working, given)))
    if (top := next((top for top in WORKING_FOLDERS if place.is_relative_to(top)), None)) is None:
        raise Unfit("Only files below /app or /workspace are copied.")
    target = folder / "workspace" / place.relative_to(top)
    for name in (posixpath.normpath(name).lstrip("/") or "." for name in names):
        sources = sorted(context.glob(name)) if name != "." else [context]
        if not sources or not all(one.exists() and one.resolve().is_relative_to(context.resolve()) for one in sources):
            raise Unfit(f"{name} is not in environment/.")
        for source in sources:
            is_into = source.is_file() and (given.endswith(("/", ".")) or place == Path(top) or target.is_dir())
            yield from copy_input(source, target / source.name if is_into else target, folder)
