"""`heeded study export`."""

import shlex
from pathlib import Path

import click

from heeded.cli.context import json_option
from heeded.cli.study.transfers import show_transfer
from heeded.study.task_exchange.to_harbor import IMAGE, export_tasks


@click.command("export")
@click.argument("path", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--out", metavar="DIR", type=click.Path(path_type=Path), required=True, help="Gets a folder for each task."
)
@click.option("--image", metavar="NAME", default=IMAGE, help="What each Dockerfile starts from. Needs bash and git.")
@json_option
def command(path: Path, out: Path, image: str, as_json: bool) -> None:
    """Write Harbor tasks from a study, a folder of tasks or one task. Arms and add-ons are no part of a task.

    What cannot be honoured is named here, and in the task's not-honoured.md.
    """
    step = f"Prove the solutions there: harbor run --path {shlex.quote(str(out))} --agent oracle"
    show_transfer(export_tasks(path, out, image), "for", step, as_json=as_json)
