"""Options that several commands share. Those that filter the history are in `context.py`, which imports the store."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def combine_options(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Combine several options into one decorator. The help lists them in this order."""

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def make_yes_option(effect: str) -> Callable[[F], F]:
    """Make the `--yes` option, with help that says what it agrees to."""
    return click.option("--yes", "-y", is_flag=True, help=effect)


yes_option = make_yes_option("Make the change without asking.")
replace_option = make_yes_option("Replace an existing file without asking.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print one complete JSON document.")
limit_option = click.option(
    "--limit",
    metavar="N",
    type=click.IntRange(0),
    default=30,
    callback=lambda _context, _option, rows: min(rows, 2**31),
    help="How many rows to print; 0 prints all. JSON always has every row.",
)
study_option = click.option(
    "--study",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Read the trials of this study instead of your history.",
)
folder_argument = click.argument("folder", metavar="DIR", default=".", type=click.Path(path_type=Path))
mining_options = combine_options(
    click.option(
        "--setup",
        metavar="CMD",
        help="A command that installs what the tests need. It runs in each workspace, with network access.",
    ),
    click.option("--mount", "mounts", metavar="FOLDER", multiple=True, help="A folder that the tests can read."),
    click.option("--program", "programs", metavar="NAME", multiple=True, help="A program on PATH that the tests need."),
    click.option(
        "--tests",
        "patterns",
        metavar="PATTERN",
        multiple=True,
        help="A pattern that matches test files, used instead of the usual names.",
    ),
)
