"""`heeded study demo`."""

import os
import shlex
import tempfile
from pathlib import Path

import click

from heeded.cli.context import json_option
from heeded.cli.output import Screen, print_json
from heeded.cli.sandbox import backend_option
from heeded.cli.study.check import print_check, show_progress
from heeded.cli.study.report import print_report
from heeded.cli.study.run import exit_if_stopped, print_outcome, watching
from heeded.evidence.errors import HeededError
from heeded.study.checking.full_check import run_check
from heeded.study.ledger import lifecycle
from heeded.study.plan.loading import load_study
from heeded.study.plan.spec import COMMAND
from heeded.study.plan.spec_faults import startable_agents
from heeded.study.plan.study import Study
from heeded.study.report.building import build_report
from heeded.study.running.records import Outcome
from heeded.study.running.run import run_study
from heeded.study.scaffold.writing import write_scaffold

_JOBS = 2
_PREFACE = (
    "A whole study, with no key. Its model is scripted and its effect is planted, so it shows how heeded works, and "
    "nothing about a real model."
)


@click.command("demo")
@click.option(
    "--agent",
    type=click.Choice(startable_agents(), case_sensitive=False),
    default=COMMAND,
    help="Play it with this installed agent, in place of a minimal one.",
)
@click.option("--keep", metavar="DIR", type=click.Path(path_type=Path), help="Keep the study in this new folder.")
@backend_option
@json_option
def command(agent: str, keep: Path | None, backend: str, as_json: bool) -> None:
    """Play a whole study with a scripted model. Needs no key, and stores nothing beside your history."""
    screen = None if as_json else Screen()
    with tempfile.TemporaryDirectory() as scratch:
        folder, variables = keep or Path(scratch, "study"), {**os.environ, "HEEDED_DATA": str(Path(scratch, "data"))}
        write_scaffold(folder, variables, agent=agent, backend=backend)
        if screen:
            screen.line((_PREFACE, "yellow"))
        study = load_study(folder)
        _register(study, variables, screen)
        exit_if_stopped(_run(study, variables, screen))
        report = build_report(study.root)
    if not screen:
        click.echo(_PREFACE, err=True)
        print_json(report)
        return
    screen.heading("4. report")
    print_report(report)
    screen.line()
    step = f"heeded study show {shlex.quote(str(keep))} 1" if keep else "heeded study init DIR --addon PATH"
    screen.line(("Next: ", "dim"), (step, "cyan"))


def _register(study: Study, variables: dict[str, str], screen: Screen | None) -> None:
    if screen:
        screen.heading("1. check")
    check = run_check(study, variables, show_progress)
    lifecycle.record_check(study, check)
    if failed := next((item for item in check.items if item.status == "failed"), None):
        raise HeededError(f"The demo cannot run here. {failed.message} {failed.next or 'Try another --agent.'}")
    registration = lifecycle.register(study, check)
    if screen:
        print_check(check)
        screen.heading("2. register")
        screen.line(f"The plan and its {len(registration.schedule)} trials are frozen as {registration.id}.")


def _run(study: Study, variables: dict[str, str], screen: Screen | None) -> Outcome:
    if screen:
        screen.heading("3. run")
    with watching() as (progress, stop):
        outcome = run_study(study, variables, jobs=_JOBS, progress=progress, stop=stop)
    if screen:
        print_outcome(screen, outcome)
    elif outcome.stop:
        print_json({"finished": False, "outcome": outcome})
    return outcome
