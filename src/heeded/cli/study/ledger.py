"""`heeded study status`, `verify`, `amend`, `reclassify` and `invalidate`: read or add to a study's ledger."""

import os
import re
import sys
from pathlib import Path
from typing import get_args

import click

from heeded.cli.context import get_current_place
from heeded.cli.options import folder_argument, json_option
from heeded.cli.output import print_answer
from heeded.document import Document
from heeded.study.ledger.dataset import build_integrity_document, build_invalidation_document, verify_study
from heeded.study.ledger.lifecycle import amend_study, invalidate_study, reclassify_trial
from heeded.study.runner.status import build_study_status_document, read_status
from heeded.study.spec.records import TrialEnding
from heeded.util.errors import HeededError

_reason_option = click.option(
    "--reason", metavar="TEXT", required=True, help="The reason, which is recorded in the ledger."
)


def _republish_verdict(folder: Path) -> None:
    """Update the stored verdict to match the ledger."""
    from heeded.study.ledger.dataset import find_study_root
    from heeded.study.report.publishing import publish_study

    publish_study(find_study_root(folder), os.environ)


@click.command("status")
@folder_argument
@json_option
def status_command(folder: Path, as_json: bool) -> None:
    """Show the study's progress. It shows no result, so it is safe to use while trials run."""
    found = read_status(folder)
    print_answer(as_json, found, lambda: build_study_status_document(found), get_current_place())


@click.command("verify")
@folder_argument
@click.option("--digest", metavar="HEX", help="Also require this digest, published earlier, to be in the ledger.")
@json_option
def verify_command(folder: Path, digest: str | None, as_json: bool) -> None:
    """Check that the ledger, the plan and each trial's evidence still match their recorded digests.

    Writes nothing. Exits 1 if the study is not valid.
    """
    if digest is not None and not re.fullmatch(r"[0-9a-f]{12,64}", digest := digest.strip().lower()):
        raise HeededError("--digest takes 12 to 64 hexadecimal digits. Give the digest that register printed.")
    found = verify_study(folder, digest)
    print_answer(as_json, found, lambda: build_integrity_document(found), get_current_place())
    sys.exit(int(not found.valid))


@click.command("amend")
@folder_argument
@click.option(
    "--reason",
    "--note",
    metavar="TEXT",
    required=True,
    help="Why the budget is raised. With no new budget, it is recorded as a note.",
)
@click.option("--usd", type=float, metavar="N", help="The study's new budget in US dollars.")
@click.option("--tokens", type=int, metavar="N", help="The study's new budget in tokens.")
@click.option("--calls", type=int, metavar="N", help="The study's new budget in calls to the model.")
@click.option("--trial-usd", type=float, metavar="N", help="Each trial's new budget in US dollars.")
@click.option("--trial-tokens", type=int, metavar="N", help="Each trial's new budget in tokens.")
@click.option("--trial-calls", type=int, metavar="N", help="Each trial's new budget in calls.")
@json_option
def amend_command(folder: Path, reason: str, as_json: bool, **limits: float | None) -> None:
    """Record a deviation from the plan: a higher budget, or a note. Use this instead of editing study.toml.

    The report lists every deviation. A run that is in progress picks up the new budget.
    """
    deviation = amend_study(folder, reason, {key: value for key, value in limits.items() if value is not None})
    print_answer(as_json, deviation, lambda: Document.from_line(f"Recorded. {deviation.text}"), get_current_place())


@click.command("reclassify")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("trial")
@click.argument("ending", metavar="ENDING", type=click.Choice(get_args(TrialEnding), case_sensitive=False))
@_reason_option
@json_option
def reclassify_command(folder: Path, trial: str, ending: TrialEnding, reason: str, as_json: bool) -> None:
    """Change how a trial's ending is classified. Its record and its measurements stay as they are.

    Any trial can become not_attempted, blocked or harness_error, and is then left out of every rate. A trial with one
    of those endings can become passed or failed, whichever its verifier found. The report lists each change.
    """
    deviation = reclassify_trial(folder, trial, ending, reason)
    _republish_verdict(folder)
    print_answer(as_json, deviation, lambda: Document.from_line(f"Recorded. {deviation.text}"), get_current_place())


@click.command("invalidate")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@_reason_option
@json_option
def invalidate_command(folder: Path, reason: str, as_json: bool) -> None:
    """End the study for good. Its verdict is void from then on, and its evidence is kept."""
    recorded = invalidate_study(folder, reason)
    _republish_verdict(folder)
    answer = {"phase": "invalidated", "reason": recorded}
    print_answer(as_json, answer, lambda: build_invalidation_document(recorded), get_current_place())
