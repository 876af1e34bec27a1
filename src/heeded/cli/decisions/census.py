"""`heeded decisions census`."""

import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from heeded.cli.context import json_option
from heeded.cli.decisions.options import chosen_trust, trust_options
from heeded.cli.output import Cell, Screen, number, print_json
from heeded.cli.sandbox import backend_option
from heeded.cli.study.check import show_progress
from heeded.decisions.history import Repository
from heeded.evidence.counting import counted
from heeded.evidence.errors import HeededError
from heeded.stats.power_records import MOST_REPEATS, TARGET, Assumptions
from heeded.study.decision_tasks.checked import checked_in
from heeded.study.decision_tasks.supply import REASONS, Fate, Pinned, Supply, supply_of
from heeded.study.mining.history import git_folder, name_of, top_of
from heeded.study.mining.mounts import with_absolute_paths
from heeded.study.mining.records import Recipe
from heeded.study.plan.loading import load_study

if TYPE_CHECKING:
    from heeded.study.decision_tasks.census import Census

_MOST_LISTED = 10
_COUNTS = ("records", "commits", "candidates", "with_record", "testable", "qualified")
_NOUNS = {"with_record": "candidate with a record", "testable": "testable candidate", "qualified": "qualified task"}
_share = click.FloatRange(0, 1)


@click.command("census")
@click.argument("names", metavar="REPO[@REV]...", nargs=-1, required=True)
@click.option("--test-command", metavar="CMD", help="Also run each candidate's tests, as `heeded study tasks` does.")
@click.option("--setup", metavar="CMD", help="Installs what the tests need. Runs in each workspace, with the network.")
@click.option("--mount", "mounts", metavar="FOLDER", multiple=True, help="A folder that the tests can read.")
@click.option("--program", "programs", metavar="NAME", multiple=True, help="A program on PATH that the tests need.")
@click.option("--tests", "patterns", metavar="PATTERN", multiple=True, help="Test files, in place of the usual names.")
@click.option("--study", metavar="DIR", type=click.Path(path_type=Path), help="Also count its qualified tasks.")
@click.option("--baseline", metavar="P", type=_share, default=0.4, help="The control's rate of passing.")
@click.option("--effect", metavar="X", type=_share, default=0.2, help="The true rise in that rate.")
@click.option("--min-effect", metavar="X", type=_share, default=0.1, help="The least rise that matters.")
@click.option(
    "--repeats", metavar="K", type=click.IntRange(1, MOST_REPEATS), default=3, help="Trials of each task in each arm."
)
@click.option("--all", "in_full", is_flag=True, help="List every commit.")
@trust_options
@backend_option
@json_option
def command(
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
    from heeded.stats.power import check
    from heeded.study.decision_tasks.census import census_of

    truth = Assumptions(effect=effect, min_effect=min_effect, baseline=baseline)
    check(truth, truth.fewest_tasks, repeats)
    if not (test_command or "").strip() and (test_command is not None or setup or mounts or programs):
        raise HeededError("No test runs without a command. Give --test-command, such as 'pytest {tests}'.")
    recipe = None
    if test_command:
        recipe = Recipe(
            test_command=test_command,
            setup=setup,
            test_patterns=patterns,
            backend=backend,
            mounts=mounts,
            programs=programs,
        )
        recipe = with_absolute_paths(recipe)
    pins = [_pinned(name, authors, signed) for name in names]
    for history, times in Counter(git_folder(pin.top) for pin in pins).items():
        if times > 1:
            raise HeededError(f"The history in {history} is named twice, and would count twice. Name it once.")
    checked, jobs = checked_in(load_study(study)) if study else None, min(4, os.cpu_count() or 1)
    try:
        supplies = [supply_of(pin, patterns, recipe, checked, os.environ, jobs, show_progress) for pin in pins]
    finally:
        show_progress("")
    census = census_of(supplies, truth, repeats)
    if as_json:
        print_json(census)
    else:
        _print(Screen(), census, in_full)
    if census.can_run is False:
        raise SystemExit(1)


def _pinned(name: str, authors: tuple[str, ...], signed: bool) -> Pinned:
    """A folder's name may hold an @ too, and so may a revision."""
    ends = [len(name), *(at for at in reversed(range(1, len(name))) if name[at] == "@")]
    end = next((at for at in ends if os.path.isdir(name[:at])), ends[-1])
    top, rev = top_of(Path(name[:end])), name[end + 1 :] or "HEAD"
    if not (commit := Repository(top).resolve(rev)):
        raise HeededError(f"{top} has no commit {rev}. Fetch it, or name another after the @.")
    return Pinned(top, commit, chosen_trust(top, authors, signed))


def _print(screen: Screen, census: "Census", in_full: bool) -> None:
    rows: list[list[Cell]] = [
        [_label(one), *(number(getattr(one, count)) for count in _COUNTS)] for one in census.repositories
    ]
    header = ["repository", *(count.replace("_", " a ") for count in _COUNTS)]
    screen.table(rows, header=header, right="l" + "r" * len(_COUNTS))
    for supply in census.repositories:
        _repository(screen, supply, in_full)
    truth, distinct = census.assumptions, sum(one.distinct_records for one in census.repositories)
    verdict = {True: "The study can be run.", False: "The study cannot be run.", None: "There may be enough tasks."}
    needed = counted(census.needed, "task") if census.needed else "more tasks than heeded searched"
    noun, _, rest = _NOUNS[census.counted].partition(" with")
    supply_words = counted(census.tasks, noun) + f" with{rest}" * bool(rest)
    power = "" if census.power is None else f", for {census.power:.0%} power"
    screen.heading(verdict[census.can_run])
    screen.line(f"Supply: {supply_words}, on {counted(distinct, 'distinct record')}{power}.", indent=2, hang=2)
    design = (
        f"a rise of {truth.effect * 100:g} points from {truth.baseline:.0%}, with {counted(census.repeats, 'repeat')}"
    )
    screen.line(f"Needed: {needed}, for {TARGET:.0%} power to find {design}.", indent=2, hang=2)
    screen.line(("Next: ", "dim"), (_step(census), "cyan"), hang=6)


def _label(supply: Supply) -> str:
    return f"{name_of(Path(supply.repository))}@{supply.commit[:10]}"


def _repository(screen: Screen, supply: Supply, in_full: bool) -> None:
    screen.heading(_label(supply))
    for reason in supply.partial:
        screen.line(("The count is partial. ", "yellow"), reason, indent=2, hang=2)
    screen.table([[f"-{count:,}", REASONS[reason]] for reason, count in supply.fell_out.items()], right="r", give=1)
    shown = [fate for fate in supply.fates if in_full or fate.task]
    for fate in shown if in_full else shown[:_MOST_LISTED]:
        screen.line(*_fate(fate), indent=2, hang=2)
    if not in_full:
        screen.more(len(shown) - _MOST_LISTED, "with --all")


def _fate(fate: Fate) -> list[str | tuple[str, str]]:
    why = f"  [{REASONS[fate.reason]}] {fate.detail}".rstrip() if fate.reason else ""
    records = f"  {', '.join(fate.records)}" * bool(fate.records)
    return [fate.task or f"{fate.commit[:10]} {fate.subject[:100]}", (records, "cyan"), (why, "yellow")]


def _step(census: "Census") -> str:
    if census.can_run:
        return "heeded study register DIR"
    if census.can_run is None:
        return "That count is a ceiling. Write the tasks with `heeded decisions task`, then count them with --study."
    if any({"not_written", "not_checked", "check_failed"} & one.fell_out.keys() for one in census.repositories):
        return "Write or correct the tasks above, run `heeded study check DIR`, and count again."
    return "Add repositories or repeats, or settle for finding only a larger --effect."
