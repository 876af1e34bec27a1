"""`heeded missed`: whether the agent loaded a skill when it should have."""

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from heeded.cli.context import build_filter_options, complete_addon, open_history
from heeded.cli.options import json_option, limit_option
from heeded.cli.output import print_answer, print_document
from heeded.reports.filters import parse_filters
from heeded.reports.missed.documents import build_missed_document, build_saving_document
from heeded.reports.missed.report import convert_to_trigger_cases, find_missed_turns
from heeded.util.errors import HeededError


@click.command("missed")
@click.argument("name", shell_complete=complete_addon)
@build_filter_options("addon", "status")
@click.option(
    "--save",
    metavar="[FILE]",
    is_flag=False,
    flag_value="trigger-cases.toml",
    type=click.Path(path_type=Path, dir_okay=False),
    help="Show the prompts in full, and add those you pick to this file of trigger cases. By default "
    "trigger-cases.toml.",
)
@click.option("--pick", metavar="IDS", multiple=True, help="The ids to save, separated by commas, or `all`.")
@limit_option
@json_option
def missed_command(
    name: str, save: Path | None, pick: Sequence[str], limit: int, as_json: bool, **given: str | None
) -> None:
    """List the turns in which the skill NAME was offered and not loaded, but probably should have been."""
    if pick and not save:
        raise HeededError("--pick chooses what to save. Add --save FILE.")
    filters = parse_filters(**given)
    with open_history() as (place, store, _):
        answer = find_missed_turns(store, place.environment, filters, name)
    if not (save and answer.misses):
        print_answer(as_json, answer, lambda: build_missed_document(answer, limit, whole=False), place)
        return
    if not as_json:
        print_document(build_missed_document(answer, 0, whole=True), place)
    from heeded.cli.output_files import check_output
    from heeded.study.kinds.trigger.cases import add_cases

    check_output(save)
    picks = " ".join(pick or [_ask_which_to_save(as_json)]).replace(",", " ").lower().split()
    cases = convert_to_trigger_cases(answer.misses, [each for each in picks if each != "none"])
    saved = answer.saved = add_cases(save, cases)
    print_answer(as_json, answer, lambda: build_saving_document(answer.skill, saved, len(cases), save), place)


def _ask_which_to_save(as_json: bool) -> str:
    if as_json or not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise HeededError("Nothing is saved until you choose. Run it again with --pick ID,ID or --pick all.")
    return str(click.prompt("\nWhich to save (ids, all or none)", default="none"))
