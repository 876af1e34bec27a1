"""The result of an import or export, its document, and helpers that write its task folders.

Tasks are drafted first, and moved into place only when all have been drafted. Each records what could not be carried
over.
"""

import os
import re
import shlex
import shutil
import tempfile
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import tomlkit
from msgspec import Struct
from msgspec.structs import replace

from heeded.document import Document, TableCell
from heeded.study.spec.loading import NOT_HONOURED
from heeded.study.workspace.trees import copy_folder, delete_path, read_unix_script
from heeded.util.bounded_reads import MAX_FOLDER_BYTES, check_file
from heeded.util.errors import HeededError
from heeded.util.text import abbreviate_list, pluralize
from heeded.util.walking import list_tree

TaskFormat = Literal["skill-creator", "plugin-evals", "harbor"]


class UnsupportedFeature(Struct, frozen=True):
    """Something that the source asks for and the converted task does not provide."""

    what: str
    why: str


class TransferredTask(Struct, frozen=True, kw_only=True):
    """The result of importing or exporting one task."""

    name: str
    source: str
    written: bool = True
    checks: int = 0
    """The number of deterministic checks. A script counts as one."""
    model_checks: int = 0
    not_honoured: tuple[UnsupportedFeature, ...] = ()


class TaskTransfer(Struct, frozen=True, kw_only=True):
    """The result of one import or export."""

    format: TaskFormat
    folder: str
    tasks: tuple[TransferredTask, ...]


class NotConvertibleError(Exception):
    """A grader or a whole task cannot be converted. The message says why."""


_MAX_NAME_CHARS = 80


class PendingTaskFolder(NamedTuple):
    """A task that is waiting to be written. Its folder is named after `label`, and filled by `write`."""

    label: str
    source: str
    write: Callable[[Path], TransferredTask]


def write_task_folders(kind: TaskFormat, pending: Sequence[PendingTaskFolder], out: Path) -> TaskTransfer:
    """Write the pending tasks below `out`. Raises before writing anything if one of their folders already exists."""
    names = list(_choose_folder_names(pending))
    taken = next((name for name in names if os.path.lexists(out / name)), None)
    if taken:
        raise HeededError(f"{out / taken} exists, and nothing is overwritten. Give another --out, or delete it.")
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out, prefix=".draft-") as draft:
            moved = tuple(
                _write_task_folder(each, Path(draft, name)) for name, each in zip(names, pending, strict=True)
            )
            for name in (each.name for each in moved if each.written):
                Path(draft, name).rename(out / name)
    except OSError as error:
        problem = f"{error.strerror or error} ({error.filename or out})"
        raise HeededError(f"Cannot write the tasks: {problem}. Correct that, then try again.") from None
    return TaskTransfer(format=kind, folder=str(out), tasks=moved)


def _choose_folder_names(pending: Sequence[PendingTaskFolder]) -> Iterator[str]:
    """Yield a safe folder name for each task. The names are distinct even on a case-insensitive disk."""
    taken: set[str] = set()
    for number, each in enumerate(pending, 1):
        unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", each.label))
        name = re.sub(r"[^\w.-]+|\.\.+", "-", unaccented, flags=re.ASCII)[:_MAX_NAME_CHARS].strip("._-")
        name = name or f"task-{number}"
        while name.lower() in taken:
            name = f"{name}-{number}"
        taken.add(name.lower())
        yield name


def _write_task_folder(pending: PendingTaskFolder, folder: Path) -> TransferredTask:
    folder.mkdir()
    try:
        moved = pending.write(folder)
    except NotConvertibleError as error:
        whole = (UnsupportedFeature("the whole task", str(error)),)
        return TransferredTask(name=folder.name, source=pending.source, written=False, not_honoured=whole)
    losses = tuple(
        dict.fromkeys(
            UnsupportedFeature(_to_single_line(loss.what), _to_single_line(loss.why)) for loss in moved.not_honoured
        )
    )
    if losses:
        write_task_file(folder / NOT_HONOURED, "# Not honoured\n\n" + "".join(f"- {x.what}: {x.why}\n" for x in losses))
    return replace(moved, not_honoured=losses)


def _to_single_line(text: str) -> str:
    return " ".join(text.encode(errors="replace").decode().split())


def write_task_file(path: Path, text: str) -> None:
    """Write a text file, replacing any link in its place. It is made executable if it starts with `#!`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # A copied folder may have a link there.
    path.write_text(text, encoding="utf-8", errors="replace")
    path.chmod(0o755 if text.startswith("#!") else 0o644)


def write_task_settings(folder: Path, settings: Mapping[str, Any]) -> None:
    write_task_file(folder / "task.toml", tomlkit.dumps({k: v for k, v in settings.items() if v not in (None, {}, "")}))


def make_runnable(script: Path, target: Path) -> None:
    """Move a script to `target` and make it executable. A bash shebang is added if it has none."""
    text = read_unix_script(script)
    script.unlink()
    target.write_bytes(text if text.startswith(b"#!") else b"#!/usr/bin/env bash\n" + text)
    target.chmod(0o755)


def find_unused_path(path: Path) -> Path:
    """Return `path`, with underscores prefixed to its name until nothing exists there."""
    while os.path.lexists(path):
        path = path.with_name(f"_{path.name}")
    return path


def copy_input(source: Path, target: Path, top: Path) -> list[UnsupportedFeature]:
    """Copy a file or folder to `target`, which is below `top`, and return the links that were left out.

    A link that leads out of its folder is removed, because it could expose a file on this machine to a model.
    """
    if not target.parent.resolve().is_relative_to(top.resolve()):
        raise NotConvertibleError(f"A link stands in the way of {target.relative_to(top)}.")
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.is_symlink():
        target.unlink()
    if source.is_file():
        check_file(source, MAX_FOLDER_BYTES)
        shutil.copyfile(source, target)
        target.chmod(0o755 if os.access(source, os.X_OK) else 0o644)
        return []
    if top.resolve().is_relative_to(source.resolve()):
        raise HeededError(f"--out lies inside {source}, which is to be copied. Give a folder elsewhere.")
    copy_folder(source, target)
    real = target.resolve()
    strays = [p for p in list_tree(target) if p.is_symlink() and not Path(os.path.realpath(p)).is_relative_to(real)]
    for link in strays:
        delete_path(link)
    return [
        UnsupportedFeature(f"link {link.relative_to(top)}", "It leads out of its folder, and is left out.")
        for link in strays
    ]


_FORMAT_NAMES = {"skill-creator": "skill-creator evals", "plugin-evals": "Claude Code plugin evals", "harbor": "Harbor"}
_MAX_TASKS = 20
_MAX_NAMED = 5


def build_transfer_document(transfer: TaskTransfer, direction: str, step: str) -> Document:
    """Say what an import or an export wrote, and what it could not carry over."""
    document = Document()
    written = [task for task in transfer.tasks if task.written]
    count = pluralize(len(written), "task") + f" of {len(transfer.tasks):,}" * (len(written) < len(transfer.tasks))
    document.add_line((count, "strong"), f" in {transfer.folder}, {direction} {_FORMAT_NAMES[transfer.format]}")
    rows: list[list[TableCell]] = [[task.name, _format_checks(task)] for task in written[:_MAX_TASKS]]
    if rows:
        document.add_table(rows)
    document.add_more_note(len(written) - _MAX_TASKS, "with --json", indent=0)
    _add_losses(document, "Not honoured", written)
    _add_losses(document, "Not written", [task for task in transfer.tasks if not task.written])
    if written:
        document.add_gap()
        document.add_step(step)
    return document


def _format_checks(task: TransferredTask) -> TableCell:
    parts = [pluralize(task.checks, "check")] * bool(task.checks)
    parts += [f"{pluralize(task.model_checks, 'check')} by a model (inferred)"] * bool(task.model_checks)
    return ", ".join(parts) or ("no check: it cannot be passed", "warning")


def _add_losses(document: Document, title: str, tasks: list[TransferredTask]) -> None:
    sharing = defaultdict[UnsupportedFeature, list[str]](list)
    for task in tasks:
        for loss in task.not_honoured:
            sharing[loss].append(task.name)
    if sharing:
        document.add_heading(title)
    for loss, names in list(sharing.items())[: _MAX_TASKS * 2]:
        where = (
            "every task" if len(names) == len(tasks) > 1 and tasks[0].written else abbreviate_list(names, _MAX_NAMED)
        )
        document.add_item((loss.what, "warning"), f": {loss.why} ", (f"[{where}]", "muted"))
    document.add_more_note(len(sharing) - _MAX_TASKS * 2, f"with --json or in each task's {NOT_HONOURED}")


def suggest_init_command(tasks: Path, repository: Path | None = None) -> str:
    """Suggest the command that makes a study of a folder of tasks, and of the repository's instruction file if any."""
    files = (repository / name for name in ("CLAUDE.md", "AGENTS.md", "GEMINI.md")) if repository else ()
    addon = next((os.path.relpath(file) for file in files if file.is_file()), "PATH")
    is_alone = tasks.name == "tasks" and all(path.name == "tasks" for path in tasks.parent.glob("[!.]*"))
    where = [str(tasks.parent)] if is_alone else [os.path.relpath(f"{tasks.resolve()}-study"), "--tasks", str(tasks)]
    return shlex.join(["heeded", "study", "init", *where, "--addon", addon])
