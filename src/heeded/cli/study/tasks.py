"""`heeded study tasks`, `import` and `export`: mine tasks from commits, and convert them from or to other formats."""

import math
import os
import re
import shlex
from collections import defaultdict
from pathlib import Path
from typing import Literal

import click
from msgspec.structs import replace

from heeded.cli.context import json_option
from heeded.cli.output import TableCell, TerminalScreen, print_json
from heeded.cli.sandbox import backend_option
from heeded.cli.study.check import show_progress
from heeded.cli.study.init import suggest_init_command
from heeded.study.folder import SPEC
from heeded.study.ledger.dataset import join_names
from heeded.study.mining.commits import MAX_CHANGED_FILES
from heeded.study.mining.miner import CommitSelection, mine_repository
from heeded.study.mining.mounts import add_venv, make_paths_absolute
from heeded.study.mining.qualification import build_qualification_context
from heeded.study.mining.records import (
    REJECTION_REASONS,
    CommitOutcome,
    MiningFunnel,
    MiningRecipe,
    RejectionReason,
)
from heeded.study.spec.loading import NOT_HONOURED
from heeded.study.tasks.harbor_export import DEFAULT_IMAGE, export_tasks
from heeded.study.tasks.importer import import_tasks
from heeded.study.tasks.transfer import TaskTransfer, TransferredTask, UnsupportedFeature
from heeded.util.errors import HeededError, RefusalError
from heeded.util.text import pluralize

_REASON_ORDER = list(REJECTION_REASONS)
_SAMPLING, _QUALIFYING = _REASON_ORDER.index("excluded"), _REASON_ORDER.index("nothing_to_run")
_MAX_COMMITS = 10
_FOLDER = click.Path(path_type=Path)


@click.command("tasks")
@click.argument("repository", metavar="REPO", type=_FOLDER)
@click.option("--out", metavar="DIR", type=_FOLDER, required=True, help="Where to write a folder for each task.")
@click.option(
    "--test-command",
    metavar="CMD",
    required=True,
    help="Passes by exit status 0. {tests} stands for the commit's test files, and {test_dirs} for their folders.",
)
@click.option("--setup", metavar="CMD", help="Installs what the tests need. Runs in each workspace, with the network.")
@click.option("--venv", metavar="FOLDER", type=_FOLDER, help="The Python virtual environment that the tests run in.")
@click.option("--mount", "mounts", metavar="FOLDER", multiple=True, help="A folder that the tests can read.")
@click.option("--program", "programs", metavar="NAME", multiple=True, help="A program on PATH that the tests need.")
@click.option("--variable", "variables", metavar="NAME=VALUE", multiple=True, help="A variable for the tests.")
@click.option("--tests", "patterns", metavar="PATTERN", multiple=True, help="Test files, in place of the usual names.")
@click.option("--rev", metavar="REV", default="HEAD", help="A branch, a tag, or a range such as v2.0..main.")
@click.option("--sample", type=click.IntRange(0), metavar="N", help="Try only so many candidates. 0 only counts them.")
@click.option("--seed", metavar="N", type=int, default=1, help="Draws the sample.")
@click.option("--exclude", metavar="DIR", type=_FOLDER, multiple=True, help="Leave out the commits of these tasks.")
@click.option(
    "--max-files",
    metavar="N",
    type=click.IntRange(2, 2000),
    default=MAX_CHANGED_FILES,
    help="Leave out commits that change more files.",
)
@click.option("--skip-flagged", is_flag=True, help="Reject a commit whose instruction is flagged.")
@click.option(
    "--runs",
    metavar="N",
    type=click.IntRange(2, 100),
    help="Runs of the tests, before and after the change. By default 3, and up to 10 if quick.",
)
@click.option("--timeout", type=float, metavar="SECONDS", default=600, help="The most time for one run of the tests.")
@click.option(
    "--jobs",
    metavar="N",
    type=click.IntRange(1, 256),
    help="Candidates at once. By default one for each core, up to 4.",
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
    backend: Literal["bubblewrap", "plain"],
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
    if as_json:
        print_json(funnel)
    else:
        screen = TerminalScreen()
        _print_funnel(screen, funnel)
        _print_commits(screen, funnel, in_full)
        _print_next_steps(screen, funnel)
    if not funnel.tasks and sample != 0:
        raise RefusalError("No task was made." + f" {_suggest_next_step(funnel)}" * as_json)


def _parse_variable(text: str) -> tuple[str, str]:
    found = re.fullmatch(r"([A-Za-z_]\w*)=(.*)", text, re.ASCII | re.DOTALL)
    if not found:
        raise HeededError("--variable takes a name and a value. Write it as in PYTHONPATH=src.")
    return found[1], found[2]


def _print_funnel(screen: TerminalScreen, funnel: MiningFunnel) -> None:
    def format_stage(count: int, noun: str, rest: str, reasons: list[RejectionReason]) -> list[list[TableCell]]:
        rows: list[list[TableCell]] = [[(f"{count:,}", "bold"), [(noun + "s" * (count != 1), "bold"), rest]]]
        for reason in filter(funnel.rejected.get, reasons):
            rows.append([(f"-{funnel.rejected[reason]:,}", "dim"), f"  {REJECTION_REASONS[reason]}"])
        return rows

    rows = format_stage(funnel.commits, "commit", f" in {funnel.repository}", _REASON_ORDER[:_SAMPLING])
    if funnel.sampled < funnel.candidates:
        rows += format_stage(funnel.candidates, "candidate", "", _REASON_ORDER[_SAMPLING:_QUALIFYING])
        rows += format_stage(funnel.sampled, "candidate", f" tried, by seed {funnel.seed}", _REASON_ORDER[_QUALIFYING:])
    else:
        rows += format_stage(funnel.candidates, "candidate", "", _REASON_ORDER[_QUALIFYING:])
    screen.print_table([*rows, *format_stage(funnel.tasks, "task", f" in {funnel.folder}", [])], right="r", shrink=1)
    resumed = f"{pluralize(funnel.resumed, 'outcome')} came from an earlier run. --retry runs its rejections again."
    notes = {
        "The clone is shallow, so older commits are missing. `git fetch --unshallow` gets them.": funnel.is_shallow,
        resumed: funnel.resumed,
        f"Mined with other settings, and left untried: {join_names(funnel.unverified)}.": funnel.unverified,
        f"Also in the folder, and not of this selection: {join_names(funnel.others)}.": funnel.others,
    }
    for note in filter(notes.get, notes):
        screen.print_line()
        screen.print_line(note)


def _print_commits(screen: TerminalScreen, funnel: MiningFunnel, in_full: bool) -> None:
    shown = _REASON_ORDER if in_full else _REASON_ORDER[_QUALIFYING:]
    rejected = [one for one in funnel.outcomes if one.rejection and one.rejection.reason in shown]
    flagged = [one for one in funnel.outcomes if one.task and one.flags]
    sound = [one for one in funnel.outcomes if one.task and not one.flags and in_full]
    for title, outcomes in (("Rejected", rejected), ("Instructions to rewrite", flagged), ("Unflagged tasks", sound)):
        if outcomes:
            screen.print_heading(title)
        for outcome in outcomes if in_full else outcomes[:_MAX_COMMITS]:
            _print_commit(screen, outcome)
        if not in_full:
            screen.print_more_note(len(outcomes) - _MAX_COMMITS, "with --all")


def _print_commit(screen: TerminalScreen, outcome: CommitOutcome) -> None:
    rejection = outcome.rejection
    if rejection:
        why = (f"  [{REJECTION_REASONS[rejection.reason]}]", "yellow")
        screen.print_line((outcome.commit[:10], "dim"), f" {outcome.subject[:100]}", why, indent=2, hang=2)
    else:
        screen.print_line(outcome.task or "", indent=2)
    for detail in filter(None, [rejection.detail] if rejection else [flag.detail for flag in outcome.flags]):
        screen.print_line((detail, "dim"), indent=4)


def _print_next_steps(screen: TerminalScreen, funnel: MiningFunnel) -> None:
    screen.print_line()
    if funnel.tasks and funnel.agent_settings and (Path(funnel.folder).parent / SPEC).exists():
        screen.print_line("The study needs this under [agent] in its study.toml:")
        for line in funnel.agent_settings.splitlines():
            screen.print_line(line, indent=2)
        screen.print_line()
    screen.print_line(("Next: ", "dim"), (_suggest_next_step(funnel), "cyan"), hang=6)


def _suggest_next_step(funnel: MiningFunnel) -> str:
    folder = Path(funnel.folder)
    if funnel.tasks and (folder.parent / SPEC).exists():
        return f"Read each instruction.md, then: heeded study check {shlex.quote(str(folder.parent))}"
    if funnel.tasks:
        return f"Read each instruction.md, then: {suggest_init_command(folder, Path(funnel.repository))}"
    if not funnel.candidates:
        return "If the tests have unusual names, give them with --tests PATTERN. --all lists every commit."
    if "not_sampled" in funnel.rejected and not funnel.sampled:
        return "Try a few candidates first, with --sample 8."
    if any(one.rejection and "exited with status 127" in one.rejection.detail for one in funnel.outcomes):
        return "A program was not found. Check its spelling, and give it with --venv, --program, --mount or --setup."
    if "answer_in_reach" in funnel.rejected:
        return "Take away the copies that are named above, then run the same command."
    if "over_limit" in funnel.rejected and "fails_after" not in funnel.rejected:
        return "Run fewer tests, with {tests} in the command, or raise --timeout."
    if "fails_after" in funnel.rejected or "not_prepared" in funnel.rejected:
        return "Tests see no network and none of your files. Give them --venv, --setup, --mount or --program."
    if "passes_before" in funnel.rejected:
        return "Check that the command runs the commit's tests on the workspace's code, and not on an installed copy."
    return "Try more commits, with --sample or --rev."


_FORMAT_NAMES = {"skill-creator": "skill-creator evals", "plugin-evals": "Claude Code plugin evals", "harbor": "Harbor"}
_MAX_TASKS = 20


def _print_transfer(transfer: TaskTransfer, direction: str, step: str, *, as_json: bool) -> None:
    """Print what an import or export did. If no task was written, print the reasons and then raise an error."""
    written = [task for task in transfer.tasks if task.written]
    if as_json:
        print_json(transfer)
    else:
        screen = TerminalScreen()
        count = pluralize(len(written), "task") + f" of {len(transfer.tasks):,}" * (len(written) < len(transfer.tasks))
        screen.print_line((count, "bold"), f" in {transfer.folder}, {direction} {_FORMAT_NAMES[transfer.format]}")
        rows: list[list[TableCell]] = [[task.name, _format_checks(task)] for task in written[:_MAX_TASKS]]
        if rows:
            screen.print_table(rows)
        screen.print_more_note(len(written) - _MAX_TASKS, "with --json", indent=0)
        _print_losses(screen, "Not honoured", written)
        _print_losses(screen, "Not written", [task for task in transfer.tasks if not task.written])
        if written:
            screen.print_line()
            screen.print_line(("Next: ", "dim"), (step, "cyan"), hang=6)
    if not written:
        raise HeededError("No task could be written. Correct what is named above, then try again.")


def _format_checks(task: TransferredTask) -> TableCell:
    parts = [pluralize(task.checks, "check")] * bool(task.checks)
    parts += [f"{pluralize(task.model_checks, 'check')} by a model (inferred)"] * bool(task.model_checks)
    return ", ".join(parts) or ("no check: it cannot be passed", "yellow")


def _print_losses(screen: TerminalScreen, title: str, tasks: list[TransferredTask]) -> None:
    sharing = defaultdict[UnsupportedFeature, list[str]](list)
    for task in tasks:
        for loss in task.not_honoured:
            sharing[loss].append(task.name)
    if sharing:
        screen.print_heading(title)
    for loss, names in list(sharing.items())[: _MAX_TASKS * 2]:
        where = "every task" if len(names) == len(tasks) > 1 and tasks[0].written else join_names(names)
        screen.print_line((loss.what, "yellow"), f": {loss.why} ", (f"[{where}]", "dim"), indent=2, hang=2)
    screen.print_more_note(len(sharing) - _MAX_TASKS * 2, f"with --json or in each task's {NOT_HONOURED}")


@click.command("import")
@click.argument("path", type=click.Path(path_type=Path))
@click.option(
    "--out",
    metavar="DIR",
    type=click.Path(path_type=Path),
    required=True,
    help="Where to write a folder for each task.",
)
@click.option("--scaffold", is_flag=True, help="Make a case's scaffold script its `setup`, which has the network.")
@json_option
def import_command(path: Path, out: Path, scaffold: bool, as_json: bool) -> None:
    """Write a task for each skill-creator eval, Claude Code plugin eval or Harbor task in PATH. Runs nothing.

    What cannot be honoured is named here, and in the task's not-honoured.md.
    """
    transfer = import_tasks(path, out, scaffolds=scaffold)
    is_in_study = (out.parent / SPEC).exists()
    step = f"heeded study check {shlex.quote(str(out.parent))}" if is_in_study else suggest_init_command(out)
    step += "  (the checks by a model need [grader] in study.toml)" * any(t.model_checks for t in transfer.tasks)
    _print_transfer(transfer, "from", step, as_json=as_json)


@click.command("export")
@click.argument("path", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--out",
    metavar="DIR",
    type=click.Path(path_type=Path),
    required=True,
    help="Where to write a folder for each task.",
)
@click.option(
    "--image", metavar="NAME", default=DEFAULT_IMAGE, help="What each Dockerfile starts from. Needs bash and git."
)
@json_option
def export_command(path: Path, out: Path, image: str, as_json: bool) -> None:
    """Write Harbor tasks from a study, a folder of tasks or one task. Arms and add-ons are not exported.

    What cannot be honoured is named here, and in the task's not-honoured.md.
    """
    step = f"Prove the solutions there: harbor run --path {shlex.quote(str(out))} --agent oracle"
    _print_transfer(export_tasks(path, out, image), "for", step, as_json=as_json)
