"""`heeded study register`."""

import os
import shlex
import sys
from pathlib import Path

import click

from heeded.cli.context import current_place, json_option
from heeded.cli.output import minute, print_json
from heeded.cli.study.check import print_check, show_progress
from heeded.cli.study.ledger_options import folder_argument
from heeded.evidence.counting import counted
from heeded.study.checking.full_check import run_check
from heeded.study.ledger import lifecycle
from heeded.study.ledger.entries import read_ledger
from heeded.study.ledger.known_folders import remember
from heeded.study.plan.digests import plan_digests
from heeded.study.plan.loading import load_study


@click.command("register")
@folder_argument
@json_option
def command(folder: Path, as_json: bool) -> None:
    """Check the plan, then freeze it. Any later change to it invalidates the study.

    Exits 1 if the check fails.
    """
    study = load_study(folder)
    registration = earlier = lifecycle.registered_already(study)
    if registration is None:
        lifecycle.inheritance(study, plan_digests(study))  # A barred task is refused before the slow check.
        check = run_check(study, os.environ, show_progress)
        lifecycle.record_check(study, check)
        if not as_json:
            print_check(check)
        if not check.passed:
            if as_json:
                print_json({"registered": False, "check": check})
            click.echo("The study is not registered. Mend what failed, then register it again.", err=True)
            sys.exit(1)
        registration = lifecycle.register(study, check)
    remember(study.root, os.environ)
    head, trials = read_ledger(study.root).head, len(registration.schedule)
    if as_json:
        facts = {"id": registration.id, "time": registration.time, "head": head, "trials": trials}
        print_json({"registered": True, **facts, "digests": registration.digests, "check": registration.check})
        return
    screen = current_place().screen()
    if earlier:
        screen.line(f"This plan is registered already, as {registration.id} on {minute(registration.time)}.")
    else:
        sizes = f"{counted(len(study.tasks), 'task')} in {counted(len(study.spec.arms), 'arm')}"
        screen.heading(f"Registered as {registration.id}:", f" {counted(trials, 'trial')}, {sizes}.")
        screen.line("To prove later that the plan came first, commit or publish the ledger's digest now:", indent=2)
        screen.line(head or "", indent=2)
    screen.line(("Next: ", "dim"), (f"heeded study run {shlex.quote(str(folder))}", "cyan"))
