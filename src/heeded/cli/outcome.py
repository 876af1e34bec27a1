"""`heeded outcome`: record a verifier's result, and link it to its runs."""

import sys
from typing import BinaryIO

import click

from heeded.cli.context import get_current_place, open_history, open_scanned_store
from heeded.cli.options import json_option, limit_option
from heeded.cli.output import print_answer, print_json, print_notice
from heeded.document import Document
from heeded.ingest.outcomes import create_attempt_token, launch_with_token, parse_result, read_outcomes, run_verifier
from heeded.ingest.spool import ATTEMPT_VARIABLE
from heeded.reports.runs.detail import find_run
from heeded.reports.runs.outcomes import (
    build_intake_document,
    build_outcomes_document,
    build_receipt_document,
    describe_outcome_link,
    format_receipt,
    import_outcomes,
    link_outcomes,
)
from heeded.store import outcomes
from heeded.store.database import open_store
from heeded.store.outcomes import DEFAULT_VERIFIER, OutcomeReceipt
from heeded.util.digests import hash_token
from heeded.util.errors import HeededError
from heeded.util.text import pluralize

_task_option = click.option(
    "--task", metavar="KEY", help="Your name for the job. Runs that share it did the same task."
)
_verifier_option = click.option(
    "--verifier", metavar="NAME", default=DEFAULT_VERIFIER, help="The name of the verifier that judged the attempt."
)


@click.group("outcome")
def outcome_command() -> None:
    """Record whether an agent's work passed a verifier, such as your tests.

    The agent is launched with an attempt token, which heeded's hooks pass on. That links the result to its runs.

    \b
    heeded outcome run --task fix-login --verify 'make test' -- claude -p 'Fix the login'
    """


@outcome_command.command("token")
@_task_option
@json_option
def token_command(task: str | None, as_json: bool) -> None:
    """Print a token to put in HEEDED_ATTEMPT for one launch."""
    with open_store(get_current_place().data) as store:
        token = create_attempt_token(store, task)
    answer = {"token": token, "variable": ATTEMPT_VARIABLE, "task": task}
    print_answer(as_json, answer, lambda: Document.from_verbatim(token))


@outcome_command.command("run", context_settings={"allow_interspersed_args": False})
@_task_option
@click.option("--verify", metavar="COMMAND", help="A shell command to run afterwards. Exit status 0 is a pass.")
@_verifier_option
@json_option
@click.argument("agent", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def run_command(task: str | None, verify: str | None, verifier: str, as_json: bool, agent: tuple[str, ...]) -> None:
    """Launch an agent with an attempt token, then run --verify and record its result.

    Exits 1 if the verifier failed or, without one, if the agent did.
    """
    outcomes.validate_name(verifier, "verifier's name")
    with open_scanned_store() as store:
        token = create_attempt_token(store, task)
    status = launch_with_token(agent, token, keep_stdout=as_json)
    later = f"heeded outcome add passed --token {token}"
    # An agent that was killed from outside did not finish its attempt, so it is not verified.
    result = run_verifier(verify, keep_stdout=as_json) if verify and status >= 0 else None
    if verify and not result:
        cause = "The agent was killed" if status < 0 else "The verifier could not start or was killed"
        raise HeededError(f"{cause}, so no outcome is recorded. To record one: {later}")
    with open_scanned_store() as store:
        with store.write_transaction():
            receipt = (
                outcomes.add_outcome(store, outcomes.build_outcome_from_token(token, result, verifier))
                if result
                else None
            )
        found = link_outcomes(store, [receipt.outcome])[0] if receipt and receipt.status != "withheld" else None
        runs = outcomes.list_attempt_runs(store, hash_token(token))
    if as_json:
        print_json({"token": token, "exit_code": status, "result": result, "runs": runs, "outcome": found})
    elif receipt:
        print_notice(f"{format_receipt(receipt)} {describe_outcome_link(found) if found else ''}".strip())
    else:
        click.echo(f"The attempt made {pluralize(len(runs), 'run')}. To record its result: {later}", err=True)
    sys.exit(int(result == "failed" if verify else status != 0))


@outcome_command.command("add")
@click.argument("result", metavar="passed|failed")
@click.option(
    "--token",
    metavar="TOKEN",
    envvar=ATTEMPT_VARIABLE,
    help=f"The attempt's token. The default is ${ATTEMPT_VARIABLE}.",
)
@_verifier_option
@click.option("--score", metavar="X", type=float, help="The verifier's score, if it gives one.")
@_task_option
@json_option
def add_command(
    result: str, token: str | None, verifier: str, score: float | None, task: str | None, as_json: bool
) -> None:
    """Record one result. A duplicate is ignored. Exits 1 if it conflicts with an earlier result."""
    outcome = outcomes.build_outcome_from_token(token, parse_result(result), verifier, score, task)
    with open_scanned_store() as store:
        with store.write_transaction():
            receipt = outcomes.add_outcome(store, outcome)
        [found] = link_outcomes(store, [receipt.outcome])
    answer = OutcomeReceipt(receipt.status, found, receipt.conflict)
    if receipt.conflict and not as_json:
        print_notice(format_receipt(receipt))
    else:
        print_answer(as_json, answer, lambda: build_receipt_document(receipt, found))
    sys.exit(int(bool(receipt.conflict)))


@outcome_command.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.File("rb"))
@json_option
def import_command(files: tuple[BinaryIO, ...], as_json: bool) -> None:
    """Record results from CSV, a workbook, JSON or JSON Lines.

    The fields are token and result, and optionally verifier, score and task. Exits 1 after a conflict, and 2 after a
    bad row; the other rows are kept.
    """
    entries = [entry for file in files for entry in read_outcomes(file, click.format_filename(file.name))]
    with open_scanned_store() as store:
        intake = import_outcomes(store, entries)
    print_answer(as_json, intake, lambda: build_intake_document(intake))
    if not as_json:
        for problem in (*intake.conflicts, *intake.faults):
            print_notice(problem)
    sys.exit(2 if intake.faults else int(bool(intake.conflicts)))


@outcome_command.command("task")
@click.argument("key")
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@json_option
def task_command(key: str, runs: tuple[str, ...], as_json: bool) -> None:
    """Mark runs as doing the task KEY. This replaces any key that they have."""
    task = outcomes.validate_name(key, "task key")
    if not task:
        raise HeededError("The task key is empty. Give one such as fix-login.")
    with open_scanned_store() as store, store.write_transaction():
        ids = list(dict.fromkeys(find_run(store, run).id for run in runs))
        for run in ids:
            outcomes.assign_run_task(store, run, task)
    note = f"Gave {pluralize(len(ids), 'run')} the task key {task}."
    print_answer(as_json, {"task": task, "runs": ids}, lambda: Document.from_line(note))


@outcome_command.command("list")
@limit_option
@json_option
def list_command(limit: int, as_json: bool) -> None:
    """List outcomes, newest first, with their runs."""
    with open_history() as (place, store, _):
        found = link_outcomes(store, outcomes.list_outcomes(store))
    print_answer(as_json, iter(found), lambda: build_outcomes_document(found, limit), place)
