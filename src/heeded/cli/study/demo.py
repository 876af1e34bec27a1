"""`heeded study demo`: check, register, run and report a study with a scripted model."""

import os
import shlex
import tempfile
from pathlib import Path

import click

from heeded.cli.options import json_option
from heeded.cli.output import print_answer, print_document, print_notice, show_progress
from heeded.cli.sandbox import backend_option
from heeded.cli.study.run import EXTENSIONS, exit_if_stopped, watch_run
from heeded.document import Document
from heeded.study.checks.full_check import build_check_document
from heeded.study.kinds.effect import EffectKind, run_study
from heeded.study.report.builder import build_study_report
from heeded.study.report.documents import build_study_document
from heeded.study.runner.records import RunOptions, build_outcome_document
from heeded.study.runner.trial_runner import TrialRunner
from heeded.study.scaffold.writer import write_scaffold
from heeded.study.spec.loading import load_study
from heeded.study.spec.schema import COMMAND_AGENT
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
    help="Use this installed agent instead of a minimal one.",
)
@click.option("--keep", metavar="DIR", type=click.Path(path_type=Path), help="Keep the study in this new folder.")
@backend_option
@json_option
def demo_command(agent: str, keep: Path | None, backend: str, as_json: bool) -> None:
    """Run a whole study with a scripted model. Needs no key, and adds nothing to your history."""

    def narrate(heading: str = "", body: Document | None = None) -> None:
        document = Document()
        if heading:
            document.add_heading(heading)
        if body:
            document.extend(body)
        if not as_json:
            print_document(document)

    with tempfile.TemporaryDirectory() as scratch:
        folder, variables = keep or Path(scratch, "study"), {**os.environ, "HEEDED_DATA": str(Path(scratch, "data"))}
        write_scaffold(folder, variables, agent=agent, backend=backend)
        narrate(body=Document.from_line((_PREFACE, "warning")))
        study = load_study(folder)
        narrate("1. check")
        registration, check = TrialRunner(study, EffectKind(show_progress), variables, EXTENSIONS).register()
        assert check, "The demo's study is new."
        if registration is None:
            failed = next(item for item in check.items if item.status == "failed")
            raise HeededError(f"The demo cannot run here. {failed.message} {failed.next or 'Try another --agent.'}")
        narrate(body=build_check_document(check))
        frozen = f"The plan and its {len(registration.schedule)} trials are frozen as {registration.id}."
        narrate("2. register", Document.from_line(frozen))
        narrate("3. run")
        with watch_run() as (progress, stop):
            outcome = run_study(study, variables, RunOptions(jobs=_JOBS, progress=progress, stop=stop), EXTENSIONS)
        if outcome.stop:
            print_answer(as_json, {"finished": False, "outcome": outcome}, lambda: build_outcome_document(outcome))
            exit_if_stopped(outcome)
        narrate(body=build_outcome_document(outcome))
        report = build_study_report(study.root)
    if as_json:
        print_notice(_PREFACE)
    narrate("4. report")
    print_answer(as_json, report, lambda: build_study_document(report))
    ending = Document()
    ending.add_gap()
    ending.add_step(f"heeded study show {shlex.quote(str(keep))} 1" if keep else "heeded study init DIR --addon PATH")
    narrate(body=ending)
