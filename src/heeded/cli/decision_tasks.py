"""`heeded decisions task` and `census`: make decision tasks for a study, and count how many are possible."""

import os
import shlex
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from heeded.cli.context import json_option
from heeded.cli.decisions import add_trust_options, resolve_trust
from heeded.cli.output import TableCell, TerminalScreen, print_json
from heeded.cli.sandbox import backend_option
from heeded.cli.study.check import show_progress
from heeded.decisions.history import DecisionRepository
from heeded.decisions.tasks.files import INDEX
from heeded.decisions.tasks.scaffold import (
    DecisionTaskScaffold,
    RecordChoice,
    find_task_repository,
    scaffold_decision_task,
)
from heeded.decisions.tasks.supply import (
    REASONS,
    CommitSupplyResult,
    DecisionTaskSupply,
    PinnedRepository,
    count_task_supply,
    list_checked_tasks,
)
from heeded.document.formatting import format_number
from heeded.stats.records import MAX_REPEATS, TARGET_POWER, PowerAssumptions
from heeded.study.ledger.dataset import join_names
from heeded.study.mining.commits import find_git_folder, find_repository_root, get_repository_name
from heeded.study.mining.mounts import make_paths_absolute
from heeded.study.mining.records import MiningRecipe
from heeded.study.spec.loading import load_study, load_task
from heeded.util.errors import HeededError
from heeded.util.text import pluralize

_MAX_CHOICES = 20


@click.command("task")
@click.argument("folder", metavar="TASK", type=click.Path(path_type=Path))
@click.option(
    "--record", "name", metavar="ID", help="The record that the task is about. Without it, the choices are listed."
)
@add_trust_options
@json_option
def task_command(folder: Path, name: str | None, authors: tuple[str, ...], signed: bool, as_json: bool) -> None:
    """Make a task a decision task: freeze the records that precede it, and lay out what you must write."""
    if not folder.is_dir():
        raise HeededError(f"There is no folder {folder}. Name a task's folder, as `heeded study tasks` writes them.")
    task = load_task(folder.resolve())
    found = scaffold_decision_task(task, resolve_trust(find_task_repository(task), authors, signed), name)
    if as_json:
        return print_json(found)
    screen = TerminalScreen()
    if found.frozen is None:
        records = pluralize(len(found.choices), "record")
        screen.print_line((records, "bold"), f" ruled something out at commit {found.commit[:10]}.")
    else:
        screen.print_line(
            (found.task, "bold"), f" is a decision task, with {pluralize(found.frozen, 'record')} in {INDEX}."
        )
    for choice in found.choices[:_MAX_CHOICES]:
        _print_choice(screen, choice)
    screen.print_line()
    if len(found.choices) > _MAX_CHOICES:
        screen.print_line(f"To see the other {len(found.choices) - _MAX_CHOICES:,}, add --json.")
    for reason in found.partial:
        screen.print_line(("The records are partial. ", "yellow"), reason)
    return screen.print_line(("Next: ", "dim"), (_suggest_task_step(found, folder), "cyan"), hang=6)


def _print_choice(screen: TerminalScreen, choice: RecordChoice) -> None:
    record = choice.record
    screen.print_heading(
        record.id, (f"  {record.trust}" + f": {record.why_information}" * bool(record.why_information), "dim")
    )
    for text in record.ruled_out:
        screen.print_line(f"Ruled out: {text}", indent=2, hang=2)
    screen.print_line(f"On: {join_names(choice.edited or record.paths) or 'no known file'}", indent=2, hang=2)
    if choice.edited == ():
        screen.print_line(
            ("The solution edits no file that carries it, so the check would refuse it.", "yellow"), indent=2
        )


def _suggest_task_step(found: DecisionTaskScaffold, folder: Path) -> str:
    if all(choice.edited == () for choice in found.choices):
        return "Choose another task or record. `heeded decisions census REPO` names the commits that suit."
    if found.frozen is None:
        return f"heeded decisions task {shlex.quote(str(folder))} --record ID"
    return f"Write {', '.join(found.to_write)}. Then: " * bool(found.to_write) + "heeded study check DIR"


if TYPE_CHECKING:
    from heeded.decisions.tasks.census import DecisionCensus

_MAX_COMMITS = 10
_COUNTS = ("records", "commits", "candidates", "with_record", "testable", "qualified")
_NOUNS = {"with_record": "candidate with a record", "testable": "testable candidate", "qualified": "qualified task"}
_SHARE = click.FloatRange(0, 1)


@click.command("census")
@click.argument("names", metavar="REPO[@REV]...", nargs=-1, required=True)
@click.option("--test-command", metavar="CMD", help="Also run each candidate's tests, as `heeded study tasks` does.")
@click.option("--setup", metavar="CMD", help="Installs what the tests need. Runs in each workspace, with the network.")
@click.option("--mount", "mounts", metavar="FOLDER", multiple=True, help="A folder that the tests can read.")
@click.option("--program", "programs", metavar="NAME", multiple=True, help="A program on PATH that the tests need.")
@click.option("--tests", "patterns", metavar="PATTERN", multiple=True, help="Test files, in place of the usual names.")
@click.option("--study", metavar="DIR", type=click.Path(path_type=Path), help="Also count its qualified tasks.")
@click.option("--baseline", metavar="P", type=_SHARE, default=0.4, help="The control's rate of passing.")
@click.option("--effect", metavar="X", type=_SHARE, default=0.2, help="The true rise in that rate.")
@click.option("--min-effect", metavar="X", type=_SHARE, default=0.1, help="The least rise that matters.")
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
    backend: Literal["bubblewrap", "plain"],
    as_json: bool,
) -> None:
    """Count the decision tasks that repositories could yield, against what a study needs. Exits 1 if too few."""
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
    if as_json:
        print_json(census)
    else:
        _print_census(TerminalScreen(), census, in_full)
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


def _print_census(screen: TerminalScreen, census: "DecisionCensus", in_full: bool) -> None:
    rows: list[list[TableCell]] = [
        [_format_repository_label(one), *(format_number(getattr(one, count)) for count in _COUNTS)]
        for one in census.repositories
    ]
    header = ["repository", *(count.replace("_", " a ") for count in _COUNTS)]
    screen.print_table(rows, header=header, right="l" + "r" * len(_COUNTS))
    for supply in census.repositories:
        _print_supply(screen, supply, in_full)
    assumptions, distinct = census.assumptions, sum(one.distinct_records for one in census.repositories)
    verdict = {True: "The study can be run.", False: "The study cannot be run.", None: "There may be enough tasks."}
    needed = pluralize(census.needed, "task") if census.needed else "more tasks than heeded searched"
    noun, _, rest = _NOUNS[census.counted].partition(" with")
    supply_text = pluralize(census.tasks, noun) + f" with{rest}" * bool(rest)
    power = "" if census.power is None else f", for {census.power:.0%} power"
    screen.print_heading(verdict[census.can_run])
    screen.print_line(f"Supply: {supply_text}, on {pluralize(distinct, 'distinct record')}{power}.", indent=2, hang=2)
    rise = f"a rise of {assumptions.effect * 100:g} points from {assumptions.baseline:.0%}"
    design = f"{rise}, with {pluralize(census.repeats, 'repeat')}"
    screen.print_line(f"Needed: {needed}, for {TARGET_POWER:.0%} power to find {design}.", indent=2, hang=2)
    screen.print_line(("Next: ", "dim"), (_suggest_census_step(census), "cyan"), hang=6)


def _format_repository_label(supply: DecisionTaskSupply) -> str:
    return f"{get_repository_name(Path(supply.repository))}@{supply.commit[:10]}"


def _print_supply(screen: TerminalScreen, supply: DecisionTaskSupply, in_full: bool) -> None:
    screen.print_heading(_format_repository_label(supply))
    for reason in supply.partial:
        screen.print_line(("The count is partial. ", "yellow"), reason, indent=2, hang=2)
    screen.print_table(
        [[f"-{count:,}", REASONS[reason]] for reason, count in supply.fell_out.items()], right="r", shrink=1
    )
    shown = [fate for fate in supply.fates if in_full or fate.task]
    for fate in shown if in_full else shown[:_MAX_COMMITS]:
        screen.print_line(*_format_commit(fate), indent=2, hang=2)
    if not in_full:
        screen.print_more_note(len(shown) - _MAX_COMMITS, "with --all")


def _format_commit(fate: CommitSupplyResult) -> list[str | tuple[str, str]]:
    why = f"  [{REASONS[fate.reason]}] {fate.detail}".rstrip() if fate.reason else ""
    records = f"  {', '.join(fate.records)}" * bool(fate.records)
    return [fate.task or f"{fate.commit[:10]} {fate.subject[:100]}", (records, "cyan"), (why, "yellow")]


def _suggest_census_step(census: "DecisionCensus") -> str:
    if census.can_run:
        return "heeded study register DIR"
    if census.can_run is None:
        return "That count is a ceiling. Write the tasks with `heeded decisions task`, then count them with --study."
    if any({"not_written", "not_checked", "check_failed"} & one.fell_out.keys() for one in census.repositories):
        return "Write or correct the tasks above, run `heeded study check DIR`, and count again."
    return "Add repositories or repeats, or settle for finding only a larger --effect."
