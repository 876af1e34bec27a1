"""`heeded decisions task`."""

import shlex
from pathlib import Path

import click

from heeded.cli.context import json_option
from heeded.cli.decisions.options import chosen_trust, trust_options
from heeded.cli.output import Screen, print_json
from heeded.evidence.counting import counted
from heeded.evidence.errors import HeededError
from heeded.study.decision_tasks.layout import INDEX
from heeded.study.decision_tasks.scaffolding import Choice, Scaffold, repository_of, scaffold
from heeded.study.ledger.dataset import listed
from heeded.study.plan.tasks import load_task

_MOST_LISTED = 20


@click.command("task")
@click.argument("folder", metavar="TASK", type=click.Path(path_type=Path))
@click.option(
    "--record", "name", metavar="ID", help="The record at stake. Without it, those to choose from are listed."
)
@trust_options
@json_option
def command(folder: Path, name: str | None, authors: tuple[str, ...], signed: bool, as_json: bool) -> None:
    """Make a task a decision task: freeze the records that precede it, and lay out what you must write."""
    if not folder.is_dir():
        raise HeededError(f"There is no folder {folder}. Name a task's folder, as `heeded study tasks` writes them.")
    task = load_task(folder.resolve())
    found = scaffold(task, chosen_trust(repository_of(task), authors, signed), name)
    if as_json:
        return print_json(found)
    screen = Screen()
    if found.frozen is None:
        records = counted(len(found.choices), "record")
        screen.line((records, "bold"), f" ruled something out at commit {found.commit[:10]}.")
    else:
        screen.line((found.task, "bold"), f" is a decision task, with {counted(found.frozen, 'record')} in {INDEX}.")
    for choice in found.choices[:_MOST_LISTED]:
        _choice(screen, choice)
    screen.line()
    if len(found.choices) > _MOST_LISTED:
        screen.line(f"To see the other {len(found.choices) - _MOST_LISTED:,}, add --json.")
    for reason in found.partial:
        screen.line(("The records are partial. ", "yellow"), reason)
    return screen.line(("Next: ", "dim"), (_step(found, folder), "cyan"), hang=6)


def _choice(screen: Screen, choice: Choice) -> None:
    record = choice.record
    screen.heading(
        record.id, (f"  {record.trust}" + f": {record.why_information}" * bool(record.why_information), "dim")
    )
    for text in record.ruled_out:
        screen.line(f"Ruled out: {text}", indent=2, hang=2)
    screen.line(f"On: {listed(choice.edited or record.paths) or 'no known file'}", indent=2, hang=2)
    if choice.edited == ():
        screen.line(("The solution edits no file that carries it, so the check would refuse it.", "yellow"), indent=2)


def _step(found: Scaffold, folder: Path) -> str:
    if all(choice.edited == () for choice in found.choices):
        return "Choose another task or record. `heeded decisions census REPO` names the commits that suit."
    if found.frozen is None:
        return f"heeded decisions task {shlex.quote(str(folder))} --record ID"
    return f"Write {', '.join(found.to_write)}. Then: " * bool(found.to_write) + "heeded study check DIR"
