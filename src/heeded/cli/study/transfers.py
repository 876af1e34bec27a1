"""Printing what an import or an export did."""

from collections import defaultdict

from heeded.cli.output import Cell, Screen, print_json
from heeded.evidence.counting import counted
from heeded.evidence.errors import HeededError
from heeded.study.ledger.dataset import listed
from heeded.study.plan.tasks import NOT_HONOURED
from heeded.study.task_exchange.records import Loss, Moved, Transfer

_FORMATS = {"skill-creator": "skill-creator evals", "plugin-evals": "Claude Code plugin evals", "harbor": "Harbor"}
_MOST_LISTED = 20


def show_transfer(transfer: Transfer, direction: str, step: str, *, as_json: bool) -> None:
    """Fails, once the reasons are out, if no task was written."""
    written = [task for task in transfer.tasks if task.written]
    if as_json:
        print_json(transfer)
    else:
        screen = Screen()
        count = counted(len(written), "task") + f" of {len(transfer.tasks):,}" * (len(written) < len(transfer.tasks))
        screen.line((count, "bold"), f" in {transfer.folder}, {direction} {_FORMATS[transfer.format]}")
        rows: list[list[Cell]] = [[task.name, _checks(task)] for task in written[:_MOST_LISTED]]
        if rows:
            screen.table(rows)
        screen.more(len(written) - _MOST_LISTED, "with --json", indent=0)
        _losses(screen, "Not honoured", written)
        _losses(screen, "Not written", [task for task in transfer.tasks if not task.written])
        if written:
            screen.line()
            screen.line(("Next: ", "dim"), (step, "cyan"), hang=6)
    if not written:
        raise HeededError("No task could be written. Correct what is named above, then try again.")


def _checks(task: Moved) -> Cell:
    parts = [counted(task.checks, "check")] * bool(task.checks)
    parts += [f"{counted(task.model_checks, 'check')} by a model (inferred)"] * bool(task.model_checks)
    return ", ".join(parts) or ("no check: it cannot be passed", "yellow")


def _losses(screen: Screen, title: str, tasks: list[Moved]) -> None:
    sharing = defaultdict[Loss, list[str]](list)
    for task in tasks:
        for loss in task.not_honoured:
            sharing[loss].append(task.name)
    if sharing:
        screen.heading(title)
    for loss, names in list(sharing.items())[: _MOST_LISTED * 2]:
        where = "every task" if len(names) == len(tasks) > 1 and tasks[0].written else listed(names)
        screen.line((loss.what, "yellow"), f": {loss.why} ", (f"[{where}]", "dim"), indent=2, hang=2)
    screen.more(len(sharing) - _MOST_LISTED * 2, f"with --json or in each task's {NOT_HONOURED}")
