"""`heeded study demo`: check, register, run and report a study with a scripted model."""

import os
import shlex
import tempfile
from pathlib import Path

import click

from heeded.cli.context import json_option
from heeded.cli.output import TerminalScreen, print_document, print_json
from heeded.cli.sandbox import backend_option
from heeded.cli.study.check import print_check, show_progress
from heeded.cli.study.run import exit_if_stopped, print_outcome, watch_run
from heeded.study.kinds.effect import EffectKind, run_study
from heeded.study.report.builder import build_study_report
from heeded.study.report.documents import build_study_document
from heeded.study.runner.records import RunOptions, RunOutcome
from heeded.study.runner.trial_runner import TrialRunner
from heeded.study.scaffold.writer import write_scaffold
from heeded.study.spec.loading import load_study
from heeded.study.spec.schema import COMMAND_AGENT, Study
from heeded.study.spec.validation import list_startable_agents
from heeded.util.errors import HeededError

_JOBS = 2
_PREFACE = (
    "A whole study, with no key. Its model is scripted and its effect is planted, so it shows how heeded works, and "
    "nothing about a real model."
)


@click.command("demo")
@click.option(
    "--agent",
    type=click.Choice(list_startable_agents(), case_sensitive=False),
    default=COMMAND_AGENT,
    help="Run it with this installed agent, in place of a minimal one.",
)
@click.option("--keep", metavar="DIR", type=click.Path(path_type=Path), help="Keep the study in this new folder.")
@backend_option
@json_option
def demo_command(agent: str, keep: Path | None, backend: str, as_json: bool) -> None:
    """Run a whole study with a scripted model. Needs no key, and adds nothing to your history."""
    screen = None if as_json else TerminalScreen()
    with tempfile.TemporaryDirectory() as scratch:
        folder, variables = keep or Path(scratch, "study"), {**os.environ, "HEEDED_DATA": str(Path(scratch, "data"))}
        write_scaffold(folder, variables, agent=agent, backend=backend)
        if screen:
            screen.print_line((_PREFACE, "yellow"))
        study = load_study(folder)
        _check_and_register(study, variables, screen)
        exit_if_stopped(_run_trials(study, variables, screen))
        report = build_study_report(study.root)
    if not screen:
        click.echo(_PREFACE, err=True)
        print_json(report)
        return
    screen.print_heading("4. report")
    print_document(build_study_document(report))
    screen.print_line()
    step = f"heeded study show {shlex.quote(str(keep))} 1" if keep else "heeded study init DIR --addon PATH"
    screen.print_line(("Next: ", "dim"), (step, "cyan"))


def _check_and_register(study: Study, variables: dict[str, str], screen: TerminalScreen | None) -> None:
    if screen:
        screen.print_heading("1. check")
    registration, check = TrialRunner(study, EffectKind(show_progress), variables).register()
    assert check, "The demo's study is new."
    if registration is None:
        failed = next(item for item in check.items if item.status == "failed")
        raise HeededError(f"The demo cannot run here. {failed.message} {failed.next or 'Try another --agent.'}")
    if screen:
        print_check(check)
        screen.print_heading("2. register")
        screen.print_line(f"The plan and its {len(registration.schedule)} trials are frozen as {registration.id}.")


def _run_trials(study: Study, variables: dict[str, str], screen: TerminalScreen | None) -> RunOutcome:
    if screen:
        screen.print_heading("3. run")
    with watch_run() as (progress, stop):
        outcome = run_study(study, variables, RunOptions(jobs=_JOBS, progress=progress, stop=stop))
    if screen:
        print_outcome(screen, outcome)
    elif outcome.stop:
        print_json({"finished": False, "outcome": outcome})
    return outcome
