"""`heeded study status`, `verify`, `amend`, `reclassify` and `invalidate`: read or add to a study's ledger."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

import click

from heeded.cli.context import get_current_place, json_option
from heeded.cli.output import print_json
from heeded.document.formatting import format_minute
from heeded.study.ledger.dataset import SUCCESSOR_HINT, IntegrityReport, verify_study
from heeded.study.ledger.lifecycle import amend_study, invalidate_study, reclassify_trial
from heeded.study.runner.status import StudyStatus, format_money_spent, read_status
from heeded.study.spec.budget import describe_limits, format_extra_usage_note
from heeded.study.spec.records import TrialEnding
from heeded.util.errors import HeededError
from heeded.util.text import pluralize

folder_argument = click.argument("folder", metavar="DIR", default=".", type=click.Path(path_type=Path))
_reason_option = click.option("--reason", metavar="TEXT", required=True, help="Why. It stays in the ledger.")


def _republish_verdict(folder: Path) -> None:
    """Update the stored verdict to match the ledger."""
    from heeded.study.ledger.dataset import find_study_root
    from heeded.study.report.publishing import publish_study

    publish_study(find_study_root(folder), os.environ)


_LABEL_WIDTH = 14


@click.command("status")
@folder_argument
@json_option
def status_command(folder: Path, as_json: bool) -> None:
    """Show the study's progress. It shows no result, so it is safe to use while trials run."""
    found = read_status(folder)
    if as_json:
        print_json(found)
        return
    screen = get_current_place().make_screen()
    if found.question:
        screen.print_line((found.question, "bold"))
    for label, text in _iter_status_rows(found):
        screen.print_line(
            (label.ljust(_LABEL_WIDTH), "red" if label == "void" else "dim"), text, indent=2, hang=_LABEL_WIDTH
        )
    screen.print_line(("Next: ", "dim"), (found.next, "cyan"), hang=6)


def _iter_status_rows(found: StudyStatus) -> Iterator[tuple[str, str]]:
    yield "phase", found.phase
    if found.id:
        successor = f", as a successor of {found.predecessor}" if found.predecessor else ""
        yield "registration", f"{found.id} on {format_minute(found.registered)}{successor}"
        empty = f", {found.exhausted:,} left empty" if found.exhausted else ""
        yield "trials", f"{found.done:,} of {found.planned:,} done{empty}"
    elif found.planned is not None:
        yield "trials", f"{found.planned:,} planned"
    if found.uncounted:
        yield "not counted", ", ".join(f"{count:,} {ending}" for ending, count in sorted(found.uncounted.items()))
    if found.pilot:
        yield "pilot", pluralize(found.pilot, "trial")
    if found.done or found.uncounted or found.pilot:
        yield "spent", "; ".join(_iter_spending(found))
    elif limits := describe_limits(found.budget):
        yield "budget", limits
    if found.spent.extra_usage_calls:
        yield "extra usage", format_extra_usage_note(found.spent.extra_usage_calls)
    yield from (("deviation", text) for text in found.deviations)
    yield from (("void", text) for text in found.faults)


def _iter_spending(found: StudyStatus) -> Iterator[str]:
    spent, budget = found.spent, found.budget
    yield "no cost (scripted model)" if found.scripted else format_money_spent(found)
    for used, limit, unit in ((spent.tokens, budget.tokens, "token"), (spent.calls, budget.calls, "call")):
        if used is not None:
            at_least = "at least " if unit == "token" and spent.tokens_unmeasured else ""
            yield at_least + pluralize(used, unit) + ("" if limit is None else f" of {limit:,}")


_MAX_PROBLEMS = 20


@click.command("verify")
@folder_argument
@click.option("--digest", metavar="HEX", help="Also require this digest, published earlier, to be in the ledger.")
@json_option
def verify_command(folder: Path, digest: str | None, as_json: bool) -> None:
    """Recompute every digest from the files: the ledger, the plan, and each trial's evidence.

    Writes nothing. Exits 1 if the study is not valid.
    """
    if digest is not None and not re.fullmatch(r"[0-9a-f]{12,64}", digest := digest.strip().lower()):
        raise HeededError("--digest takes 12 to 64 hexadecimal digits. Give the digest that register printed.")
    found = verify_study(folder, digest)
    (print_json if as_json else _print_verification)(found)
    sys.exit(int(not found.valid))


def _print_verification(found: IntegrityReport) -> None:
    screen = get_current_place().make_screen()
    if found.valid:
        screen.print_line(
            ("Verified. ", "bold green"), f"Study {found.id} is {found.phase}, and its files match its ledger."
        )
        evidence = f"{pluralize(found.files, 'file')} of {pluralize(found.trials, 'trial')}"
        screen.print_line(
            f"{found.entries:,} ledger entries, {pluralize(found.artifacts, 'plan digest')}, {evidence}", indent=2
        )
        screen.print_line(("Last entry: ", "dim"), found.head or "", indent=2)
        return
    screen.print_line(("The study does not verify.", "bold red"))
    for fault in found.faults[:_MAX_PROBLEMS]:
        screen.print_line(fault, indent=2, hang=2)
    screen.print_more_note(len(found.faults) - _MAX_PROBLEMS, "with --json")
    opening = "To ask again," if found.phase == "invalidated" else "Fix what is listed, or"
    screen.print_line(("Next: ", "dim"), f"{opening} {SUCCESSOR_HINT}", hang=6)


@click.command("amend")
@folder_argument
@click.option("--reason", "--note", metavar="TEXT", required=True, help="Why the budget rises. Alone, it is a note.")
@click.option("--usd", type=float, metavar="N", help="The study's new budget in US dollars.")
@click.option("--tokens", type=int, metavar="N", help="The study's new budget in tokens.")
@click.option("--calls", type=int, metavar="N", help="The study's new budget in calls to the model.")
@click.option("--trial-usd", type=float, metavar="N", help="Each trial's new budget in US dollars.")
@click.option("--trial-tokens", type=int, metavar="N", help="Each trial's new budget in tokens.")
@click.option("--trial-calls", type=int, metavar="N", help="Each trial's new budget in calls.")
@json_option
def amend_command(folder: Path, reason: str, as_json: bool, **limits: float | None) -> None:
    """Record a deviation: a higher budget, or a note. Leave study.toml as it is.

    The report lists every deviation. A run under way takes up the new budget.
    """
    deviation = amend_study(folder, reason, {key: value for key, value in limits.items() if value is not None})
    if as_json:
        print_json(deviation)
    else:
        get_current_place().make_screen().print_line(f"Recorded. {deviation.text}")


@click.command("reclassify")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("trial")
@click.argument("ending", metavar="ENDING", type=click.Choice(get_args(TrialEnding), case_sensitive=False))
@_reason_option
@json_option
def reclassify_command(folder: Path, trial: str, ending: TrialEnding, reason: str, as_json: bool) -> None:
    """Change how a trial's ending is classified. Its record and its measurements stay as they are.

    Any trial can become not_attempted, blocked or harness_error, and then leaves every rate. One of those can become
    passed or failed, as its verifier found. The report lists each change.
    """
    deviation = reclassify_trial(folder, trial, ending, reason)
    _republish_verdict(folder)
    if as_json:
        print_json(deviation)
    else:
        get_current_place().make_screen().print_line(f"Recorded. {deviation.text}")


@click.command("invalidate")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@_reason_option
@json_option
def invalidate_command(folder: Path, reason: str, as_json: bool) -> None:
    """End the study for good. Its verdict is void from then on, and its evidence is kept."""
    recorded = invalidate_study(folder, reason)
    _republish_verdict(folder)
    if as_json:
        print_json({"phase": "invalidated", "reason": recorded})
        return
    screen = get_current_place().make_screen()
    screen.print_line(f"The study is invalidated, which is final. Reason: {recorded}")
    screen.print_line(f"To ask again, {SUCCESSOR_HINT}")
