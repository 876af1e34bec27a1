"""Build the document of importing or exporting tasks, and suggest the study to make of them."""

import os
import shlex
from collections import defaultdict
from pathlib import Path

from heeded.document import Document, TableCell
from heeded.study.spec.loading import NOT_HONOURED
from heeded.study.tasks.transfer import TaskTransfer, TransferredTask, UnsupportedFeature
from heeded.util.text import abbreviate_list, pluralize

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
