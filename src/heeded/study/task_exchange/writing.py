"""Writing task folders: all of them or none, and each with what it lacks."""

import os
import re
import shutil
import tempfile
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit
from msgspec.structs import replace

from heeded.evidence.bounded import MOST_FOLDER_BYTES, check_file
from heeded.evidence.errors import HeededError
from heeded.study.plan.tasks import NOT_HONOURED
from heeded.study.task_exchange.records import Format, Loss, Moved, Transfer, Unfit
from heeded.study.workspace.trees import copy_folder, delete, unix_script

_LONGEST_NAME = 80


class Pending(NamedTuple):
    label: str
    source: str
    write: Callable[[Path], Moved]


def write_all(kind: Format, pending: Sequence[Pending], out: Path) -> Transfer:
    names = list(_names(pending))
    if taken := next((name for name in names if os.path.lexists(out / name)), None):
        raise HeededError(f"{out / taken} exists, and nothing is overwritten. Give another --out, or delete it.")
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out, prefix=".draft-") as draft:
            moved = tuple(_written(each, Path(draft, name)) for name, each in zip(names, pending, strict=True))
            for name in (each.name for each in moved if each.written):
                Path(draft, name).rename(out / name)
    except OSError as error:
        problem = f"{error.strerror or error} ({error.filename or out})"
        raise HeededError(f"Cannot write the tasks: {problem}. Correct that, then try again.") from None
    return Transfer(format=kind, folder=str(out), tasks=moved)


def _names(pending: Sequence[Pending]) -> Iterator[str]:
    """Distinct also on a disk that ignores letter case."""
    taken: set[str] = set()
    for number, each in enumerate(pending, 1):
        unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", each.label))
        name = re.sub(r"[^\w.-]+|\.\.+", "-", unaccented, flags=re.ASCII)[:_LONGEST_NAME].strip("._-")
        name = name or f"task-{number}"
        while name.lower() in taken:
            name = f"{name}-{number}"
        taken.add(name.lower())
        yield name


def _written(pending: Pending, folder: Path) -> Moved:
    folder.mkdir()
    try:
        moved = pending.write(folder)
    except Unfit as unfit:
        whole = (Loss("the whole task", str(unfit)),)
        return Moved(name=folder.name, source=pending.source, written=False, not_honoured=whole)
    losses = tuple(dict.fromkeys(Loss(_line(loss.what), _line(loss.why)) for loss in moved.not_honoured))
    if losses:
        write_text(folder / NOT_HONOURED, "# Not honoured\n\n" + "".join(f"- {x.what}: {x.why}\n" for x in losses))
    return replace(moved, not_honoured=losses)


def _line(text: str) -> str:
    return " ".join(text.encode(errors="replace").decode().split())


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # A copied folder may have a link there.
    path.write_text(text, encoding="utf-8", errors="replace")
    path.chmod(0o755 if text.startswith("#!") else 0o644)


def write_settings(folder: Path, settings: Mapping[str, Any]) -> None:
    write_text(folder / "task.toml", tomlkit.dumps({k: v for k, v in settings.items() if v not in (None, {}, "")}))


def make_runnable(script: Path, target: Path) -> None:
    """Moves it. It may have no first line that names its interpreter."""
    text = unix_script(script)
    script.unlink()
    target.write_bytes(text if text.startswith(b"#!") else b"#!/usr/bin/env bash\n" + text)
    target.chmod(0o755)


def unused(path: Path) -> Path:
    while os.path.lexists(path):
        path = path.with_name(f"_{path.name}")
    return path


def copy_input(source: Path, target: Path, top: Path) -> list[Loss]:
    """To `target` below `top`. A link that leaves its folder could hand a file of this machine to a model."""
    if not target.parent.resolve().is_relative_to(top.resolve()):
        raise Unfit(f"A link stands in the way of {target.relative_to(top)}.")
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.is_symlink():
        target.unlink()
    if source.is_file():
        check_file(source, MOST_FOLDER_BYTES)
        shutil.copyfile(source, target)
        target.chmod(0o755 if os.access(source, os.X_OK) else 0o644)
        return []
    if top.resolve().is_relative_to(source.resolve()):
        raise HeededError(f"--out lies inside {source}, which is to be copied. Give a folder elsewhere.")
    copy_folder(source, target)
    real, paths = target.resolve(), (Path(at, name) for at, subs, files in os.walk(target) for name in subs + files)
    strays = sorted(p for p in paths if p.is_symlink() and not Path(os.path.realpath(p)).is_relative_to(real))
    for link in strays:
        delete(link)
    return [Loss(f"link {link.relative_to(top)}", "It leads out of its folder, and is left out.") for link in strays]
