"""`heeded decisions`, with `list` and `hook`: list decision records, and deliver them to an agent."""

from datetime import datetime
from pathlib import Path

import click
import msgspec

from heeded.agents import get_agent
from heeded.cli import LazyCommand, LazyGroup
from heeded.cli.context import get_current_place
from heeded.cli.options import F, json_option, yes_option
from heeded.cli.output import confirm_plans, describe_plan, print_answer, print_notice
from heeded.decisions.delivery import AGENTS, DEFAULT_BUDGET
from heeded.decisions.history import DecisionRepository, locate_in_repository
from heeded.decisions.index import build_hook_document, build_index, build_records_document, load_trust_policy
from heeded.decisions.installation import apply_hook_edits, clear_if_unused, plan_hook_edit, remember_repository
from heeded.decisions.parsing import SHORT_COMMIT_CHARS
from heeded.decisions.records import TrustPolicy
from heeded.decisions.upkeep import refresh_hook
from heeded.document import Document
from heeded.ingest.hooks.installation import HookPlan
from heeded.model.vocabulary import MAX_RECORD_TOKENS, MIN_RECORD_TOKENS
from heeded.util.errors import HeededError
from heeded.util.text import pluralize

COMMANDS = {
    "list": LazyCommand("decisions", "List the active records of a file or folder. This is the default."),
    "hook": LazyCommand("decisions", "Show an agent the records of each file that it reads or edits here."),
    "census": LazyCommand("decision_tasks", "Count the decision tasks that repositories could yield."),
    "task": LazyCommand("decision_tasks", "Turn a study's task into a decision task."),
}


class _PathFirstGroup(LazyGroup):
    """A group that takes a first argument which names no command as the path to list."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            args = ["list", *args]
        return super().parse_args(ctx, args)


decisions_command = _PathFirstGroup(
    "decisions",
    help="Show what your commits ruled out, and why. For one file or folder, run: heeded decisions PATH",
    lazy=COMMANDS,
    default="list",
    copying=("census",),
)


def add_trust_options(command: F) -> F:
    """Add the options that say whose records are directives. They give `resolve_trust` its `authors` and `signed`."""
    authors = "An author whose records may instruct an agent. Repeatable. Replaces git's heeded.trustedAuthor."
    signed = "Such a record must also have a verified signature, as with git's heeded.requireSignature."
    command = click.option("--require-signature", "signed", is_flag=True, help=signed)(command)
    return click.option("--trusted-author", "authors", metavar="ADDRESS", multiple=True, help=authors)(command)


def resolve_trust(repo: Path, authors: tuple[str, ...], signed: bool) -> TrustPolicy:
    """Combine the trust options with the repository's git settings."""
    configured = load_trust_policy(repo)
    return TrustPolicy(authors or configured.authors, signed or configured.signed)


_MAX_PROBLEMS = 5


@click.command("list")
@click.argument("path", default=".", type=click.Path(path_type=Path, readable=False))
@click.option("--all", "everything", is_flag=True, help="Also list superseded and expired records, and every problem.")
@click.option("--at", "rev", metavar="REV", default="HEAD", help="List the records as of this commit.")
@click.option(
    "--on", type=click.DateTime(["%Y-%m-%d"]), metavar="DAY", help="Judge expiry as of this day. By default today."
)
@click.option("--max-commits", type=click.IntRange(1, 2**31 - 1), metavar="N", help="Read only the newest N commits.")
@add_trust_options
@json_option
def list_command(
    path: Path,
    everything: bool,
    rev: str,
    on: datetime | None,
    max_commits: int | None,
    authors: tuple[str, ...],
    signed: bool,
    as_json: bool,
) -> None:
    """List the decision records of a file or folder, from commit trailers and git notes, following renames."""
    place = locate_in_repository(path)
    index = build_index(place.top, rev, resolve_trust(place.top, authors, signed), max_commits=max_commits)
    name = place.resolve_name(index)
    every = index.find_all(name, on.date() if on else None)
    records = [record for record in every if everything or record.state == "active"]
    problems = index.problems if everything else index.problems[:_MAX_PROBLEMS]
    notices = [*(f"The list is partial. {reason}" for reason in index.partial), *problems]
    hidden = len(index.problems) - len(problems)
    if hidden:
        notices.append(f"To see {pluralize(hidden, 'more problem')}, add --all.")
    if name != place.name:
        notices.append(f"{place.name} is called {name} in commit {index.commit[:SHORT_COMMIT_CHARS]}.")
    rows = ({**msgspec.structs.asdict(record), "partial": bool(index.partial)} for record in records)
    print_answer(
        as_json, rows, lambda: build_records_document(index, name, records, len(every) - len(records), everything)
    )
    for notice in notices:
        print_notice(notice)


@click.command("hook")
@click.option(
    "--agent",
    "names",
    type=click.Choice(AGENTS, case_sensitive=False),
    multiple=True,
    help="The agent that gets the hook. Repeatable.",
)
@click.option(
    "--budget",
    metavar="TOKENS",
    type=click.IntRange(MIN_RECORD_TOKENS, MAX_RECORD_TOKENS),
    default=DEFAULT_BUDGET,
    help="Limit on the tokens that the hook adds to one tool call.",
)
@click.option("--remove", is_flag=True, help="Remove the hook from the named agents, or from all.")
@yes_option
@json_option
def hook_command(names: tuple[str, ...], budget: int, remove: bool, yes: bool, as_json: bool) -> None:
    """Add a hook to this repository that shows an agent the records of each file that it reads or edits."""
    if not (names or remove):
        raise HeededError("No agent was named. Try: heeded decisions hook --agent claude-code")
    top, data = DecisionRepository(Path.cwd()).top, get_current_place().data
    edits = {name: plan_hook_edit(top, name, data, is_wanted=not remove) for name in names or AGENTS}
    changing = {name: edit for name, edit in edits.items() if edit.before != edit.after}
    plans = [HookPlan(get_agent(name), edit.path, [edit], None) for name, edit in changing.items()]
    if plans:
        confirm_plans(plans, [], yes, as_json)
    index = None if remove else refresh_hook(top, budget)
    if not remove:
        remember_repository(data, top)
    apply_hook_edits(list(changing.values()), data)
    if remove:
        clear_if_unused(data, top)
    answer = {
        "changes": [describe_plan(plan) for plan in plans],
        "records": len(index.find_active()) if index else None,
        "partial": index.partial if index else None,
    }
    if index:
        places = {name: edit.path.relative_to(top) for name, edit in edits.items()}
        print_answer(as_json, answer, lambda: build_hook_document(index, budget, places))
    else:
        note = "Removed the hook." if plans else "There was no hook to remove."
        print_answer(as_json, answer, lambda: Document.from_line(note))
