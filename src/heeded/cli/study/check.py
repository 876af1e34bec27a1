"""`heeded study check` and `register`: check a study's plan, and freeze it."""

import os
import sys
from pathlib import Path

import click
import msgspec

from heeded.cli.context import get_current_place
from heeded.cli.options import folder_argument, json_option
from heeded.cli.output import print_answer, print_document, print_json, show_progress
from heeded.cli.study.extensions import EXTENSIONS
from heeded.study.checks.documents import build_check_document, build_registration_document, build_step_after_check
from heeded.study.checks.full_check import check_study
from heeded.study.kinds.effect.kind import EffectKind
from heeded.study.ledger import lifecycle
from heeded.study.ledger.entries import read_ledger
from heeded.study.ledger.known_folders import remember_study_folder
from heeded.study.runner.trial_runner import TrialRunner
from heeded.study.spec.loading import load_study


@click.command("check")
@folder_argument
@click.option("--all", "in_full", is_flag=True, help="List every task, and the full diff between the arms' requests.")
@json_option
def check_command(folder: Path, in_full: bool, as_json: bool) -> None:
    """Find problems that would invalidate the study, before you spend anything. No call reaches your model."""
    study = load_study(folder)
    check = check_study(study, os.environ, show_progress, reuse=False, extensions=EXTENSIONS)
    answer = {"passed": check.passed, **msgspec.structs.asdict(check)}
    print_answer(as_json, answer, lambda: build_check_document(check, in_full=in_full))
    lifecycle.record_check(study, check)
    if not check.passed:
        raise SystemExit(1)
    if not as_json:
        print_document(build_step_after_check(study, check, folder))


@click.command("register")
@folder_argument
@json_option
def register_command(folder: Path, as_json: bool) -> None:
    """Check the plan, then freeze it. Any later change to it invalidates the study.

    Exits 1 if the check fails.
    """
    study = load_study(folder)
    registration, check = TrialRunner(study, EffectKind(show_progress), os.environ, EXTENSIONS).register()
    if check and not as_json:
        print_document(build_check_document(check))
    if registration is None:
        if as_json:
            print_json({"registered": False, "check": check})
        click.echo("The study is not registered. Fix what failed, then register it again.", err=True)
        sys.exit(1)
    remember_study_folder(study.root, os.environ)
    head, trials = read_ledger(study.root).head, len(registration.schedule)
    facts = {"id": registration.id, "time": registration.time, "head": head, "trials": trials}
    print_answer(
        as_json,
        {"registered": True, **facts, "digests": registration.digests, "check": registration.check},
        lambda: build_registration_document(study, registration, head, folder, earlier=check is None),
        get_current_place(),
    )
