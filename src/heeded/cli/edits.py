"""Showing edits to the user's own files, and asking before they are made."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

import click

from heeded.cli.output import Screen
from heeded.cli.text import printable
from heeded.collect.hooks.plans import Plan
from heeded.evidence.errors import HeededError

_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}

yes_option = click.option("--yes", "-y", is_flag=True, help="Make the change without asking.")


def describe(plan: Plan) -> dict[str, object]:
    edits = [{"path": str(edit.path), "diff": "\n".join(edit.diff())} for edit in plan.edits]
    return {"agent": plan.agent.name, "edits": edits}


def agree(plans: list[Plan], notes: Sequence[str], yes: bool, as_json: bool) -> None:
    """Shows what will change, and returns only if the user wants it."""
    if not (yes and as_json):
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            for line in (line for plan in plans for edit in plan.edits for line in (*edit.diff(), "")):
                click.secho("\t".join(map(printable, line.split("\t"))), fg=_DIFF_COLOURS.get(line[:1]))
            for note in notes:
                Screen().line(note)
    if yes:
        return
    if not sys.stdin.isatty():
        raise HeededError("There is no terminal to ask on, so nothing was changed. To make this change, add --yes.")
    if not click.confirm("Make this change?", err=True):
        click.echo("Nothing was changed.", err=True)
        raise click.exceptions.Exit(1)
