"""`heeded decisions task` and `census`: make decision tasks for a study, and count how many are possible."""

import os
from collections import Counter
from pathlib import Path

import click

from heeded.cli.decisions import add_trust_options, resolve_trust
from heeded.cli.options import json_option, mining_options
from heeded.cli.output import print_answer, show_progress
from heeded.cli.sandbox import backend_option
from heeded.decisions.history import DecisionRepository
from heeded.decisions.tasks.documents import build_census_document, build_scaffold_document
from heeded.decisions.tasks.scaffold import find_task_repository, scaffold_decision_task
from heeded.decisions.tasks.supply import PinnedRepository, count_task_supply, list_checked_tasks
from heeded.stats.records import MAX_REPEATS, PowerAssumptions
from heeded.study.mining.commits import find_git_folder, find_repository_root
from heeded.study.mining.mounts import make_paths_absolute
from heeded.study.mining.records import MiningRecipe
from heeded.study.spec.loading import load_study, load_task
from heeded.util.errors import HeededError


@click.command("task")
@click.argument("folder", metavar="TASK", type=click.Path(path_type=Path))
@click.option(
    "--record", "name", metavar="ID", help="The record that the task is about. Without it, the choices are listed."
)
@add_trust_options
@json_option
def task_command(folder: Path, name: str | None, authors: tuple[str, ...], signed: bool, as_json: bool) -> None:
    """Turn TASK into a decision task: freeze the records that precede it, and say which files you must write."""
    if not folder.is_dir():
        raise HeededError(f"There is no folder {folder}. Name a task's folder, as `heeded study tasks` writes them.")
    task = load_task(folder.resolve())
    found = scaffold_decision_task(task, resolve_trust(find_task_repository(task), authors, signed), name)
    print_answer(as_json, found, lambda: build_scaffold_document(found, folder))


_SHARE = click.FloatRange(0, 1)


@click.command("census")
@click.argument("names", metavar="REPO[@REV]...", nargs=-1, required=True)
@click.option("--test-command", metavar="CMD", help="Also run each candidate's tests, as `heeded study tasks` does.")
@mining_options
@click.option(
    "--study",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Also count the tasks of this study that passed its check.",
)
@click.option("--baseline", metavar="P", type=_SHARE, default=0.4, help="The pass rate that you expect of the control.")
@click.option("--effect", metavar="X", type=_SHARE, default=0.2, help="The rise in the pass rate to detect.")
@click.option("--min-effect", metavar="X", type=_SHARE, default=0.1, help="The smallest rise that matters.")
@click.option(
    "--repeats", metavar="K", type=click.IntRange(1, MAX_REPEATS), default=3, help="Trials of each task in each arm."
)
@click.option("--all", "in_full", is_flag=True, help="List every commit.")
@add_trust_options
@backend_option
@json_option
def census_command(
    names: tuple[str, ...],
    test_command: str | None,
    setup: str | None,
    mounts: tuple[str, ...],
    programs: tuple[str, ...],
    patterns: tuple[str, ...],
    study: Path | None,
    baseline: float,
    effect: float,
    min_effect: float,
    repeats: int,
    in_full: bool,
    authors: tuple[str, ...],
    signed: bool,
    backend: str,
    as_json: bool,
) -> None:
    """Count the decision tasks that repositories could yield. Exits 1 if they are too few for a study."""
    from heeded.decisions.tasks.census import build_census
    from heeded.stats.power import validate_design

    assumptions = PowerAssumptions(effect=effect, min_effect=min_effect, baseline=baseline)
    validate_design(assumptions, assumptions.min_tasks, repeats)
    if not (test_command or "").strip() and (test_command is not None or setup or mounts or programs):
        raise HeededError("No test runs without a command. Give --test-command, such as 'pytest {tests}'.")
    recipe = None
    if test_command:
        recipe = MiningRecipe(
            test_command=test_command,
            setup=setup,
            test_patterns=patterns,
            backend=backend,
            mounts=mounts,
            programs=programs,
        )
        recipe = make_paths_absolute(recipe)
    pins = [_pin_repository(name, authors, signed) for name in names]
    for history, times in Counter(find_git_folder(pin.top) for pin in pins).items():
        if times > 1:
            raise HeededError(f"The history in {history} is named twice, and would count twice. Name it once.")
    checked, jobs = list_checked_tasks(load_study(study)) if study else None, min(4, os.cpu_count() or 1)
    try:
        supplies = [count_task_supply(pin, patterns, recipe, checked, os.environ, jobs, show_progress) for pin in pins]
    finally:
        show_progress("")
    census = build_census(supplies, assumptions, repeats)
    print_answer(as_json, census, lambda: build_census_document(census, in_full))
    if census.can_run is False:
        raise SystemExit(1)


def _pin_repository(name: str, authors: tuple[str, ...], signed: bool) -> PinnedRepository:
    """Resolve `REPO[@REV]` to a commit. Both a folder's name and a revision may contain an @."""
    ends = [len(name), *(at for at in reversed(range(1, len(name))) if name[at] == "@")]
    end = next((at for at in ends if os.path.isdir(name[:at])), ends[-1])
    top, rev = find_repository_root(Path(name[:end])), name[end + 1 :] or "HEAD"
    commit = DecisionRepository(top).resolve(rev)
    if not commit:
        raise HeededError(f"{top} has no commit {rev}. Fetch it, or name another after the @.")
    return PinnedRepository(top, commit, resolve_trust(top, authors, signed))
