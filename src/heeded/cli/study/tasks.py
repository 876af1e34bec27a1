"""`heeded study tasks`, `import` and `export`: mine tasks from commits, and convert them from or to other formats."""

import math
import os
import re
import shlex
from functools import partial
from pathlib import Path

import click
from msgspec.structs import replace

from heeded.cli.options import json_option, mining_options
from heeded.cli.output import print_answer, show_progress
from heeded.cli.sandbox import backend_option
from heeded.graders.case_import import export_graders, write_case
from heeded.study.folder import SPEC
from heeded.study.mining.commits import MAX_CHANGED_FILES
from heeded.study.mining.miner import CommitSelection, build_mining_document, mine_repository, suggest_step_after_mining
from heeded.study.mining.mounts import add_venv, make_paths_absolute
from heeded.study.mining.qualification import build_qualification_context
from heeded.study.mining.records import MiningRecipe
from heeded.study.tasks.harbor_export import DEFAULT_IMAGE, export_tasks
from heeded.study.tasks.importer import import_tasks
from heeded.study.tasks.transfer import TaskTransfer, build_transfer_document, suggest_init_command
from heeded.util.errors import HeededError, RefusalError

_FOLDER = click.Path(path_type=Path)
_out_option = click.option(
    "--out", metavar="DIR", type=_FOLDER, required=True, help="Where to write a folder for each task."
)


@click.command("tasks")
@click.argument("repository", metavar="REPO", type=_FOLDER)
@_out_option
@click.option(
    "--test-command",
    metavar="CMD",
    required=True,
    help="The command that runs the tests; exit status 0 is a pass. {tests} stands for the commit's test files, and "
    "{test_dirs} for their folders.",
)
@mining_options
@click.option("--venv", metavar="FOLDER", type=_FOLDER, help="The Python virtual environment that the tests run in.")
@click.option(
    "--variable", "variables", metavar="NAME=VALUE", multiple=True, help="An environment variable for the tests."
)
@click.option(
    "--rev", metavar="REV", default="HEAD", help="The commits to read: a branch, a tag, or a range such as v2.0..main."
)
@click.option(
    "--sample", type=click.IntRange(0), metavar="N", help="Try only N candidate commits. With 0, only count them."
)
@click.option("--seed", metavar="N", type=int, default=1, help="Random seed for --sample.")
@click.option(
    "--exclude",
    metavar="DIR",
    type=_FOLDER,
    multiple=True,
    help="Leave out the commits that the tasks in this folder came from.",
)
@click.option(
    "--max-files",
    metavar="N",
    type=click.IntRange(2, 2000),
    default=MAX_CHANGED_FILES,
    help="Leave out commits that change more than N files.",
)
@click.option(
    "--skip-flagged", is_flag=True, help="Reject a commit if its task's instruction is flagged for rewriting."
)
@click.option(
    "--runs",
    metavar="N",
    type=click.IntRange(2, 100),
    help="How often to run the tests before and after the change. By default 3 times, or up to 10 if they are quick.",
)
@click.option("--timeout", type=float, metavar="SECONDS", default=600, help="Time limit for one run of the tests.")
@click.option(
    "--jobs",
    metavar="N",
    type=click.IntRange(1, 256),
    help="How many candidates to test in parallel. By default one for each core, up to 4.",
)
@click.option("--retry", is_flag=True, help="Try again the candidates that an earlier run rejected.")
@click.option("--all", "in_full", is_flag=True, help="List every commit.")
@backend_option
@json_option
def tasks_command(
    repository: Path,
    out: Path,
    test_command: str,
    setup: str | None,
    venv: Path | None,
    mounts: tuple[str, ...],
    programs: tuple[str, ...],
    variables: tuple[str, ...],
    patterns: tuple[str, ...],
    rev: str,
    sample: int | None,
    seed: int,
    exclude: tuple[Path, ...],
    max_files: int,
    skip_flagged: bool,
    runs: int | None,
    timeout: float,
    jobs: int | None,
    retry: bool,
    in_full: bool,
    backend: str,
    as_json: bool,
) -> None:
    """Write a task for each commit whose tests fail before it and pass after it. Calls no model.

    The tests run in the sandbox, and the repository is only read. The same command resumes. Exits 1 if no task
    was made.
    """
    if not test_command.strip():
        raise HeededError("--test-command is empty. Give the command that runs the tests, such as 'pytest {tests}'.")
    if not 0 < timeout < math.inf:
        raise HeededError(f"--timeout {timeout:g} is no time limit. Give seconds above 0.")
    recipe = MiningRecipe(
        test_command=test_command,
        setup=setup,
        test_patterns=patterns,
        runs=runs,
        timeout=timeout,
        backend=backend,
        mounts=mounts,
        programs=programs,
        variables=dict(map(_parse_variable, variables)),
    )
    recipe = make_paths_absolute(recipe)
    recipe = add_venv(recipe, venv) if venv else recipe
    qualifier = replace(build_qualification_context(repository, recipe, os.environ), skips_flagged=skip_flagged)
    selection = CommitSelection(rev=rev, seed=seed, size=sample, max_files=max_files, excluded=exclude)
    jobs = jobs or min(4, os.cpu_count() or 1)
    funnel = mine_repository(qualifier, out, selection, jobs=jobs, retry=retry, progress=show_progress)
    print_answer(as_json, funnel, lambda: build_mining_document(funnel, in_full))
    if not funnel.tasks and sample != 0:
        raise RefusalError("No task was made." + f" {suggest_step_after_mining(funnel)}" * as_json)


def _parse_variable(text: str) -> tuple[str, str]:
    found = re.fullmatch(r"([A-Za-z_]\w*)=(.*)", text, re.ASCII | re.DOTALL)
    if not found:
        raise HeededError("--variable takes a name and a value. Write it as in PYTHONPATH=src.")
    return found[1], found[2]


def _print_transfer(transfer: TaskTransfer, direction: str, step: str, *, as_json: bool) -> None:
    """Print what an import or export did. If no task was written, print the reasons and then raise an error."""
    print_answer(as_json, transfer, lambda: build_transfer_document(transfer, direction, step))
    if not any(task.written for task in transfer.tasks):
        raise HeededError("No task could be written. Correct what is named above, then try again.")


@click.command("import")
@click.argument("path", type=click.Path(path_type=Path))
@_out_option
@click.option(
    "--scaffold",
    is_flag=True,
    help="Use each case's scaffold script as the task's `setup`, which runs with network access.",
)
@json_option
def import_command(path: Path, out: Path, scaffold: bool, as_json: bool) -> None:
    """Write a task for each skill-creator eval, Claude Code plugin eval or Harbor task in PATH. Runs nothing.

    Anything that cannot be converted is listed in the output, and in the task's not-honoured.md.
    """
    transfer = import_tasks(path, out, partial(write_case, scaffolds=scaffold))
    is_in_study = (out.parent / SPEC).exists()
    step = f"heeded study check {shlex.quote(str(out.parent))}" if is_in_study else suggest_init_command(out)
    step += "  (the checks by a model need [grader] in study.toml)" * any(t.model_checks for t in transfer.tasks)
    _print_transfer(transfer, "from", step, as_json=as_json)


@click.command("export")
@click.argument("path", metavar="DIR", type=click.Path(path_type=Path))
@_out_option
@click.option(
    "--image", metavar="NAME", default=DEFAULT_IMAGE, help="The base image of each Dockerfile. It needs bash and git."
)
@json_option
def export_command(path: Path, out: Path, image: str, as_json: bool) -> None:
    """Write Harbor tasks from a study, a folder of tasks or one task. Arms and add-ons are not exported.

    Anything that cannot be converted is listed in the output, and in the task's not-honoured.md.
    """
    step = f"Prove the solutions there: harbor run --path {shlex.quote(str(out))} --agent oracle"
    _print_transfer(export_tasks(path, out, export_graders, image), "for", step, as_json=as_json)
