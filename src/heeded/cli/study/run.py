"""`heeded study check`, `register`, `run` and `pilot`: freeze a plan, and run its trials with progress and a clean stop
on Ctrl-C.
"""

import os
import shlex
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import click
import msgspec

from heeded.advisor.extension import AdvisorExtension
from heeded.cli.context import get_current_place
from heeded.cli.options import combine_options, folder_argument, json_option
from heeded.cli.output import print_answer, print_document, print_json, show_progress
from heeded.decisions.extension import DecisionExtension
from heeded.document import Document
from heeded.document.formatting import escape_controls, format_duration, format_minute
from heeded.graders.extension import GraderExtension
from heeded.reports.wording import format_usd
from heeded.store.bills import load_estimator
from heeded.store.data_folder import STORE_FILE
from heeded.store.database import find_data_folder, open_store
from heeded.study.checks.full_check import (
    build_check_document,
    build_registration_document,
    build_step_after_check,
    check_study,
)
from heeded.study.folder import REGISTRATION
from heeded.study.kinds.effect import EffectKind, build_pilot_document, run_pilot, run_study
from heeded.study.ledger import lifecycle
from heeded.study.ledger.entries import read_ledger
from heeded.study.ledger.trial_folders import read_pilot_trials
from heeded.study.report.publishing import remember_study_folder
from heeded.study.runner.records import (
    RunOptions,
    RunOutcome,
    RunProgress,
    RunStop,
    build_outcome_document,
    format_progress_amounts,
)
from heeded.study.runner.spending import RunSpending
from heeded.study.runner.trial_runner import TrialRunner
from heeded.study.spec.budget import DefaultBudget, describe_budget
from heeded.study.spec.loading import load_study
from heeded.study.spec.records import StudyCheck
from heeded.study.spec.schema import StudyBudget, require_effect_study
from heeded.study.workspace.runtime import StudyExtensions
from heeded.util.errors import HeededError

EXTENSIONS: StudyExtensions = {"decisions": DecisionExtension, "advisor": AdvisorExtension, "graders": GraderExtension}


@click.command("check")
@folder_argument
@click.option("--all", "in_full", is_flag=True, help="List every task, and the full diff between the arms' requests.")
@json_option
def check_command(folder: Path, in_full: bool, as_json: bool) -> None:
    """Find problems that would invalidate the study, before you spend anything. No call reaches your model."""
    study = load_study(folder)
    check = check_study(study, os.environ, show_progress, reuse=False, extensions=EXTENSIONS)
    answer = {"passed": check.passed, **msgspec.structs.asdict(check)}
    print_answer(as_json, answer, lambda: _build_check_document(check, in_full))
    lifecycle.record_check(study, check)
    if not check.passed:
        raise SystemExit(1)
    if not as_json:
        print_document(build_step_after_check(study, check, folder))


def _build_check_document(check: StudyCheck, in_full: bool = False) -> Document:
    """Build the check's result, with tokens estimated from the history if there is one. A study needs no store."""
    data, estimator = find_data_folder(os.environ), None
    with suppress(HeededError, OSError):
        if (data / STORE_FILE).exists():
            with open_store(data) as store:
                estimator = load_estimator(store)
    return build_check_document(check, estimator, in_full=in_full)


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
        print_document(_build_check_document(check))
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


_MAX_JOBS = 256
_SECONDS_BETWEEN_LINES = 30
_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
INTERRUPTED_STATUS = 130


extra_usage_option = click.option(
    "--allow-extra-usage",
    is_flag=True,
    help="Continue when the provider starts to bill beyond your subscription's allowance.",
)
_run_options = combine_options(
    click.option(
        "--jobs",
        "-j",
        type=click.IntRange(1, _MAX_JOBS),
        metavar="N",
        help="How many trials to run in parallel. By default one, or one for each thread of the cluster.",
    ),
    click.option("--cluster", metavar="ADDRESS", help="Run the trials on the workers of this dask scheduler."),
    click.option(
        "--on-quota",
        type=click.Choice(["stop", "wait"], case_sensitive=False),
        default="stop",
        help="What to do when the provider's quota or a usage window has no room for a trial.",
    ),
    click.option("--forget-usage", is_flag=True, help="Ignore the subscription usage that an earlier run recorded."),
    extra_usage_option,
)


@click.command("run")
@folder_argument
@_run_options
@json_option
def run_command(folder: Path, as_json: bool, **given: Any) -> None:
    """Run the registered trials, or resume them. Progress shows no results.

    Exits 1 if the run stops early, and 130 after Ctrl-C. The same command resumes it.
    """
    study = load_study(folder)
    with watch_run() as (progress, stop):
        options = RunOptions(progress=progress, stop=stop, announce=partial(_announce_budget, folder), **given)
        outcome = run_study(study, os.environ, options, EXTENSIONS)
    jobs, cluster = options.jobs, options.cluster
    place = shlex.quote(str(folder))
    flags = f" --jobs {jobs}" * bool(jobs) + (f" --cluster {shlex.quote(cluster)}" if cluster else "")
    again = f"heeded study run {place}{flags}" + " --allow-extra-usage" * options.allow_extra_usage
    step = (
        _suggest_step_after_stop(outcome.stop, study.root, place, again)
        if outcome.stop
        else f"heeded study report {place}"
    )
    answer = {"finished": outcome.stop is None, "outcome": outcome, "next": step}
    print_answer(as_json, answer, lambda: build_outcome_document(outcome, step), get_current_place())
    exit_if_stopped(outcome)


def _announce_budget(root: Path, budget: StudyBudget, spend: RunSpending) -> None:
    """Print the budget, how much of it is used, and how to raise it."""
    keys = [key for key in ("usd", "tokens", "calls") if getattr(budget, key) is not None]
    if not keys:
        _write_stderr(f"Budget: {describe_budget(budget)}.\n")
        return
    key = keys[-1] if isinstance(budget, DefaultBudget) else keys[0]
    used = format_usd(spend.charged_usd) if key == "usd" else f"{getattr(spend, f'charged_{key}'):,} {key}"
    so_far = f" Used so far: {used}." * bool(spend.charged_calls)
    step = _suggest_budget_raise(root, shlex.quote(str(root)), key)
    _write_stderr(f"Budget for trials, pilots and graders: {describe_budget(budget)}.{so_far}\n")
    _write_stderr(f"To go beyond it: {escape_controls(step)}\n")


def _suggest_budget_raise(root: Path, place: str, key: str | None) -> str:
    if (root / REGISTRATION).exists():
        return f"heeded study amend {place} --{key} N --reason TEXT"
    return f"raise {key} under [budget] in study.toml"


def _suggest_step_after_stop(stop: RunStop, root: Path, place: str, rerun: str, *, is_pilot: bool = False) -> str:
    """Suggest what to do after a run has stopped early."""
    pilot = " --pilot" * is_pilot
    match stop.code:
        case "budget":
            step = _suggest_budget_raise(root, place, stop.budget_key)
            return f"{step}, then{' resume' * (not is_pilot)}: {rerun}"
        case "budget_unknown":
            return f"have the endpoint report usage, or limit calls instead in a new study. To try again: {rerun}"
        case "extra_usage":
            return f"wait until the allowance is back, or pay for the rest: {rerun} --allow-extra-usage"
        case "quota" | "window":
            when = f"after {format_minute(stop.until)}" if stop.until else "once the quota is back"
            return f"resume {when}: {rerun}  (add --on-quota wait to leave it waiting)"
        case "trouble":
            return f"fix the cause (heeded study show {place} {stop.trial}{pilot}), then resume: {rerun}"
        case "void":
            return f"heeded study show {place} {stop.trial}{pilot}"
        case _:
            return f"resume with: {rerun}"


def exit_if_stopped(outcome: RunOutcome) -> None:
    if outcome.stop:
        sys.exit(INTERRUPTED_STATUS if outcome.stop.code == "interrupted" else 1)


@contextmanager
def watch_run() -> Iterator[tuple[Callable[[RunProgress], None], threading.Event]]:
    """Yield a callback that shows progress on stderr, and an event that the first Ctrl-C sets.

    A second Ctrl-C ends the process.
    """
    stop, line = threading.Event(), _ProgressLine()

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        threading.Thread(target=stop.set).start()

    # Leave an ignored signal ignored, as `nohup` needs for SIGHUP.
    caught = [each for each in _SIGNALS if each == signal.SIGINT or signal.getsignal(each) != signal.SIG_IGN]
    before = {each: signal.signal(each, interrupt) for each in caught}
    try:
        yield line.show, stop
    finally:
        line.clear()
        for each, handler in before.items():
            signal.signal(each, handler)


class _ProgressLine:
    """Shows progress as one changing line on a terminal. A log gets a line now and then, and one for each wait."""

    def __init__(self) -> None:
        self._text, self._waiting, self._written = "", "", time.monotonic() - _SECONDS_BETWEEN_LINES
        self._is_terminal = sys.stderr.isatty()

    def show(self, progress: RunProgress) -> None:
        parts = format_progress_amounts(progress) + [f"{progress.running:,} under way"] * bool(progress.running)
        if progress.uncounted:
            parts.append(f"{sum(progress.uncounted.values()):,} not counted")
        if progress.seconds_left is not None and not progress.waiting:
            parts.append(f"about {format_duration(progress.seconds_left)} left")
        until = f" until {format_minute(progress.until)}" if progress.until else ""
        text, waiting = ", ".join(parts), f"Waiting{until}. {progress.waiting}" if progress.waiting else ""
        if waiting and waiting != self._waiting:
            self.clear()
            _write_stderr(f"{escape_controls(waiting)}\n")
        self._waiting = waiting
        if text != self._text and self._is_terminal:
            self._text = text
            _write_stderr(f"\r\x1b[K\x1b[?7l{text}\x1b[?7h")  # A wrapped line could not be erased.
        elif text != self._text and time.monotonic() - self._written >= _SECONDS_BETWEEN_LINES:
            self._text, self._written = text, time.monotonic()
            _write_stderr(f"{text}\n")

    def clear(self) -> None:
        if self._is_terminal and self._text:
            self._text = ""
            _write_stderr("\r\x1b[K")


def _write_stderr(text: str) -> None:
    with suppress(OSError):  # A closed terminal must not stop running trials from being recorded.
        print(text, end="", file=sys.stderr, flush=True)


@click.command("pilot")
@folder_argument
@click.option("--repeats", metavar="K", type=click.IntRange(1, 100), default=2, help="Trials of each task in each arm.")
@click.option(
    "--tasks", type=click.IntRange(1), metavar="N", help="Use only N tasks, chosen at random with the study's seed."
)
@_run_options
@json_option
def pilot_command(folder: Path, repeats: int, tasks: int | None, as_json: bool, **given: Any) -> None:
    """Run the free check, then pilot trials to estimate power, cost and use of your subscription's limits.

    Pilot trials never count toward the verdict, but they call your model and spend the study's budget. Each pilot adds
    to the earlier ones.
    """
    from heeded.study.checks.forecast import forecast_study  # It loads numpy.

    study, place = load_study(folder), shlex.quote(str(folder))
    require_effect_study(study.root, study.spec)
    check = check_study(study, os.environ, show_progress, extensions=EXTENSIONS)
    if not check.passed:
        print_answer(as_json, {"finished": False, "check": check}, lambda: _build_check_document(check))
        click.echo("No trial was run. Fix what failed, then run the pilot again.", err=True)
        sys.exit(1)
    with watch_run() as (progress, stop):
        options = RunOptions(progress=progress, stop=stop, announce=partial(_announce_budget, folder), **given)
        pilot = run_pilot(
            study, os.environ, check, repeats=repeats, tasks=tasks, options=options, extensions=EXTENSIONS
        )
    expected = forecast_study(study, read_pilot_trials(study.root))
    step = f"heeded study {'run' if (study.root / REGISTRATION).exists() else 'register'} {place}"
    if pilot.outcome.stop:
        step = _suggest_step_after_stop(
            pilot.outcome.stop, study.root, place, f"heeded study pilot {place}", is_pilot=True
        )
    answer = {"finished": pilot.outcome.stop is None, "pilot": pilot, "forecast": expected, "next": step}
    print_answer(as_json, answer, lambda: build_pilot_document(study, pilot, expected, step), get_current_place())
    exit_if_stopped(pilot.outcome)
