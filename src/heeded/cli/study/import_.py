"""`heeded study import`."""

from pathlib import Path

import click

from heeded.cli.context import json_option
from heeded.cli.study.transfers import show_transfer
from heeded.study.foreign.importing import import_tasks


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
    grader = ", add [grader] to study.toml for the checks by a model" * any(t.model_checks for t in transfer.tasks)
    step = f"Make this folder a study's tasks/{grader}, then: heeded study check DIR"
    show_transfer(transfer, "from", step, as_json=as_json)
