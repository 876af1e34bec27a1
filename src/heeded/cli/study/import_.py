"""`heeded study import`."""

import shlex
from pathlib import Path

import click

from heeded.cli.context import json_option
from heeded.cli.study.init import init_command
from heeded.cli.study.transfers import show_transfer
from heeded.study.folder import SPEC
from heeded.study.task_exchange.importing import import_tasks


@click.command("import")
@click.argument("path", type=click.Path(path_type=Path))
@click.option(
    "--out", metavar="DIR", type=click.Path(path_type=Path), required=True, help="Gets a folder for each task."
)
@click.option("--scaffold", is_flag=True, help="Make a case's scaffold script its `setup`, which has the network.")
@json_option
def command(path: Path, out: Path, scaffold: bool, as_json: bool) -> None:
    """Write a task for each skill-creator eval, Claude Code plugin eval or Harbor task in PATH. Runs nothing.

    What cannot be honoured is named here, and in the task's not-honoured.md.
    """
    transfer = import_tasks(path, out, scaffolds=scaffold)
    is_in_study = (out.parent / SPEC).exists()
    step = f"heeded study check {shlex.quote(str(out.parent))}" if is_in_study else init_command(out)
    step += "  (the checks by a model need [grader] in study.toml)" * any(t.model_checks for t in transfer.tasks)
    show_transfer(transfer, "from", step, as_json=as_json)
