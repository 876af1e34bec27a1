"""`heeded study check` and `register`: check a study's plan, and freeze it."""

import os
import shlex
import sys
from collections import defaultdict
from pathlib import Path

import click
import msgspec

from heeded.cli.context import get_current_place, json_option
from heeded.cli.output import TerminalScreen, print_json
from heeded.cli.study.ledger import folder_argument
from heeded.document.formatting import escape_controls, format_minute
from heeded.reports.wording import estimate_tokens, format_usd
from heeded.study.checks.full_check import check_study
from heeded.study.folder import REGISTRATION
from heeded.study.kinds.effect import EffectKind
from heeded.study.ledger import lifecycle
from heeded.study.ledger.entries import read_ledger
from heeded.study.ledger.known_folders import remember_study_folder
from heeded.study.runner.trial_runner import TrialRunner
from heeded.study.spec.loading import load_study
from heeded.study.spec.records import ArmProbe, CheckItem, StudyCheck, StudyForecast
from heeded.study.spec.schema import Study
from heeded.util.text import abbreviate_list, pluralize

_CHECK_STYLES = {"ok": "green", "unobservable": "dim", "warning": "yellow", "failed": "bold red"}
_TASK_CODES = {
    "untouched": "Fails untouched",
    "solution": "Passes with its solution, repeatedly",
    "do_nothing": "Fails with a change to its runner, scripts or reward alone",
    "bad_patch": "Fails with each wrong solution",
    "answer_key": "No answer key in reach",
    "record": "Its record is active, and precedes it",
    "record_path": "Cannot be solved without a file that carries the record",
    "record_delivery": "The record reaches the model there, at its trust",
    "revival": "Its revival check tells the two patches apart",
}
_MAX_DIFF_LINES, _MAX_DIFF_WIDTH, _MAX_NAMED = 8, 110, 4
_PILOT_TASKS = 3


@click.command("check")
@click.argument("folder", type=click.Path(path_type=Path), default=".", metavar="DIR")
@click.option("--all", "in_full", is_flag=True, help="List every task, and the whole difference between requests.")
@json_option
def check_command(folder: Path, in_full: bool, as_json: bool) -> None:
    """Find what would void the study, before any spending. Free: no call reaches your model."""
    study = load_study(folder)
    check = check_study(study, os.environ, show_progress, reuse=False)
    if as_json:
        print_json({"passed": check.passed, **msgspec.structs.asdict(check)})
    else:
        print_check(check, in_full=in_full)
    lifecycle.record_check(study, check)
    if not check.passed:
        raise SystemExit(1)
    if not as_json:
        TerminalScreen().print_line(
            ("Next: ", "dim"), (_suggest_step_after_check(study, check, shlex.quote(str(folder))), "cyan"), hang=6
        )


def _suggest_step_after_check(study: Study, check: StudyCheck, place: str) -> str:
    if (study.root / REGISTRATION).exists():
        return f"heeded study status {place}"
    is_paid = study.spec.model and not study.spec.model.script
    if not (is_paid and check.forecast and check.forecast.seconds is None):
        return f"heeded study register {place}"
    tasks = min(_PILOT_TASKS, len(study.tasks))
    paid = pluralize(tasks * len(study.spec.arms), "paid trial")
    return f"heeded study pilot {place} --tasks {tasks} --repeats 1  ({paid}, to measure cost and time)"


def show_progress(text: str) -> None:
    """Show one line of progress on a terminal, in place of the last. Empty text clears it."""
    if sys.stderr.isatty():
        click.echo(f"\r\x1b[K{escape_controls(text)}", err=True, nl=False)


def print_check(check: StudyCheck, *, in_full: bool = False) -> None:
    """Print the result of a study's check. Without `in_full`, the checks that tasks passed are summed up."""
    screen = TerminalScreen()
    agent = check.agent
    if agent:
        screen.print_line((agent.name, "bold"), f" {agent.version or ''}", (f"  {agent.path}", "dim"))
    fine = [item for item in check.items if item.status in ("ok", "unobservable")]
    _print_items(screen, [item for item in fine if in_full or item.code not in _TASK_CODES], in_full)
    for code, claim in () if in_full else _TASK_CODES.items():
        tried = {item.subject for item in check.items if item.code == code}
        troubled = {item.subject for item in check.items if item.code == code and item.status != "ok"}
        sound = tried - troubled
        if sound:
            _print_status_line(screen, "ok", f"{claim}: {len(sound):,} of {pluralize(len(tried), 'task')}.")
    _print_request_differences(screen, check, in_full)
    if check.forecast:
        print_forecast(screen, check.forecast)
    warnings, failures = ([item for item in check.items if item.status == status] for status in ("warning", "failed"))
    if warnings or failures:
        screen.print_line()
        _print_items(screen, [*warnings, *failures], in_full)
    if failures:
        screen.print_heading("The check failed", f", with {pluralize(len(failures), 'problem')}. Nothing was spent.")
    else:
        screen.print_heading("The check passed", f", with {pluralize(len(warnings), 'warning')}." if warnings else ".")


def _print_items(screen: TerminalScreen, items: list[CheckItem], in_full: bool) -> None:
    alike: defaultdict[tuple[str, str, str | None], list[str]] = defaultdict(list)
    for item in items:
        alike[item.status, item.message, item.next] += filter(None, [item.subject])
    for (status, message, step), names in alike.items():
        listed = abbreviate_list(names, len(names) if in_full else _MAX_NAMED)
        _print_status_line(screen, status, f"{listed}: {message}" if listed else message)
        if step:
            screen.print_line(("Next: ", "dim"), (step, "cyan"), indent=11, hang=6)


def _print_status_line(screen: TerminalScreen, status: str, text: str) -> None:
    label = "unknown" if status == "unobservable" else status
    screen.print_line((f"{label:9}", _CHECK_STYLES[status]), text, indent=2, hang=9)


def _print_request_differences(screen: TerminalScreen, check: StudyCheck, in_full: bool) -> None:
    for name, arm in check.arms.items():
        if not arm.difference:
            continue
        screen.print_heading(name, f" against the control, in the first request{_format_token_difference(arm)}")
        shown = arm.difference if in_full else arm.difference[:_MAX_DIFF_LINES]
        for line in shown:
            text = line if in_full or len(line) <= _MAX_DIFF_WIDTH else f"{line[:_MAX_DIFF_WIDTH]}..."
            screen.print_line((text, {"+": "green", "-": "red"}.get(line[0], "dim")), indent=2, hang=2)
        if len(shown) < len(arm.difference):
            screen.print_line(("and more, with --all", "dim"), indent=2)


def _format_token_difference(arm: ArmProbe) -> str:
    tokens = estimate_tokens(arm.extra_chars or 0)
    if not tokens:
        return ""
    return f": about {pluralize(abs(tokens), 'token')} {'more' if tokens > 0 else 'less'}"


def print_forecast(screen: TerminalScreen, expected: StudyForecast, where: str = "") -> None:
    screen.print_heading(pluralize(expected.trials, "trial"), where)
    unmeasured = "unknown: no pilot has measured it"
    power = f"unknown. {expected.basis}" if expected.power is None else f"{expected.power:.0%} for {expected.basis}"
    cost = unmeasured if expected.usd is None else f"about {format_usd(expected.usd)}" if expected.usd else "nothing"
    if expected.tokens and expected.usd != 0:
        tokens = f"about {float(f'{expected.tokens:.2g}'):,.0f} tokens"
        cost = f"{tokens}, at an unknown price" if expected.usd is None else f"{cost}, for {tokens}"
    took = unmeasured if expected.seconds is None else f"about {_format_duration(expected.seconds)} with one job"
    for label, text in (("power", power), ("cost", cost), ("time", took)):
        screen.print_line((f"{label:9}", "dim"), text, indent=2, hang=9)


def _format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


@click.command("register")
@folder_argument
@json_option
def register_command(folder: Path, as_json: bool) -> None:
    """Check the plan, then freeze it. Any later change to it invalidates the study.

    Exits 1 if the check fails.
    """
    study = load_study(folder)
    registration, check = TrialRunner(study, EffectKind(show_progress), os.environ).register()
    if check and not as_json:
        print_check(check)
    if registration is None:
        if as_json:
            print_json({"registered": False, "check": check})
        click.echo("The study is not registered. Fix what failed, then register it again.", err=True)
        sys.exit(1)
    remember_study_folder(study.root, os.environ)
    head, trials = read_ledger(study.root).head, len(registration.schedule)
    if as_json:
        facts = {"id": registration.id, "time": registration.time, "head": head, "trials": trials}
        print_json({"registered": True, **facts, "digests": registration.digests, "check": registration.check})
        return
    screen = get_current_place().make_screen()
    if check is None:
        screen.print_line(
            f"This plan is registered already, as {registration.id} on {format_minute(registration.time)}."
        )
    else:
        sizes = f"{pluralize(len(study.tasks), 'task')} in {pluralize(len(study.spec.arms), 'arm')}"
        screen.print_heading(f"Registered as {registration.id}:", f" {pluralize(trials, 'trial')}, {sizes}.")
        screen.print_line(
            "To prove later that the plan came first, commit or publish the ledger's digest now:", indent=2
        )
        screen.print_line(head or "", indent=2)
    screen.print_line(("Next: ", "dim"), (f"heeded study run {shlex.quote(str(folder))}", "cyan"))
