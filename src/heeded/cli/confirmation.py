"""Ask before anything is deleted or replaced, and show planned edits to the user's own files."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

import click

from heeded.cli.output import print_document
from heeded.document import Document
from heeded.document.formatting import escape_controls
from heeded.util.errors import HeededError

if TYPE_CHECKING:
    from heeded.ingest.hooks.installation import HookPlan

_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def confirm(consequence: str, yes: bool) -> None:
    """Return only if the user accepts the consequence. Exit with 1 on a no, and with 2 without a terminal to ask on."""
    if yes:
        return
    if not (sys.stdin and sys.stdin.isatty()):
        step = "There is no terminal to ask on, so nothing was changed. To go ahead, add --yes."
        raise HeededError(f"{consequence} {step}".lstrip())
    if not click.confirm(escape_controls(f"{consequence} Go ahead?".lstrip()), err=True):
        click.echo("Nothing was changed.", err=True)
        raise click.exceptions.Exit(1)


def describe_plan(plan: "HookPlan") -> dict[str, object]:
    """Return a plan's agent and diffs, for JSON output."""
    edits = [{"path": str(edit.path), "diff": "\n".join(edit.format_diff())} for edit in plan.edits]
    return {"agent": plan.agent.name, "edits": edits}


def confirm_plans(plans: list["HookPlan"], notes: Sequence[str], yes: bool, as_json: bool) -> None:
    """Show the diffs of the plans, and return only if the user accepts them."""
    if not (yes and as_json):
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            for line in (line for plan in plans for edit in plan.edits for line in (*edit.format_diff(), "")):
                click.secho("\t".join(map(escape_controls, line.split("\t"))), fg=_DIFF_COLOURS.get(line[:1]))
            for note in notes:
                print_document(Document.from_line(note))
    confirm("", yes)
