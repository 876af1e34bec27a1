"""`heeded missed`: turns in which a skill probably should have loaded."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from heeded.cli.context import build_filter_options, complete_addon, json_option, limit_option, open_history
from heeded.cli.output import TerminalScreen, print_json
from heeded.document.formatting import format_minute
from heeded.model.vocabulary import ListingDelivery
from heeded.reports.filters import parse_filters
from heeded.reports.missed import MissedReport, MissedTurn, convert_to_trigger_cases, find_missed_turns
from heeded.reports.wording import format_locator, shorten_line
from heeded.util.errors import HeededError
from heeded.util.text import pluralize

_PREVIEW_CHARS = 300
_DELIVERIES: dict[ListingDelivery, str] = {"name_only": "offered by name only", "truncated": "its description was cut"}


@click.command("missed")
@click.argument("name", shell_complete=complete_addon)
@build_filter_options("addon", "status")
@click.option(
    "--save",
    metavar="[FILE]",
    is_flag=False,
    flag_value="trigger-cases.toml",
    type=click.Path(path_type=Path, dir_okay=False),
    help="Show them whole, then add those you pick to this file of cases.  [default: trigger-cases.toml]",
)
@click.option("--pick", metavar="IDS", multiple=True, help="The ids to save, with commas between them, or all.")
@limit_option
@json_option
def missed_command(
    name: str, save: Path | None, pick: Sequence[str], limit: int, as_json: bool, **given: str | None
) -> None:
    """Turns of your history in which the skill NAME was offered, and probably should have loaded."""
    if pick and not save:
        raise HeededError("--pick chooses what to save. Add --save FILE.")
    filters = parse_filters(**given)
    with open_history() as (place, store, _):
        answer = find_missed_turns(store, place.environment, filters, name)
    screen = place.make_screen()
    if not as_json:
        _print_misses(screen, answer, 0 if save else limit, whole=bool(save))
    if save and answer.misses:
        from heeded.cli.output_files import check_output
        from heeded.study.kinds.trigger.cases import add_cases

        check_output(save)
        picks = " ".join(pick or [_ask_which_to_save(as_json)]).replace(",", " ").lower().split()
        cases = convert_to_trigger_cases(answer.misses, [each for each in picks if each != "none"])
        answer.saved = add_cases(save, cases)
        if not as_json:
            _print_save_result(screen, answer.skill, answer.saved, len(cases), save)
    elif answer.misses and not as_json:
        screen.print_line()
        screen.print_line(
            ("Keep the real ones as cases: ", "dim"), (f"heeded missed {shlex.quote(answer.skill)} --save", "cyan")
        )
    if as_json:
        print_json(answer)


def _ask_which_to_save(as_json: bool) -> str:
    if as_json or not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise HeededError("Nothing is saved until you choose. Run it again with --pick ID,ID or --pick all.")
    return str(click.prompt("\nWhich to save (ids, all or none)", default="none"))


def _print_misses(screen: TerminalScreen, answer: MissedReport, limit: int, *, whole: bool) -> None:
    among = f"in {pluralize(answer.turns, 'turn')} where it was offered and not loaded"
    if answer.misses:
        screen.print_line(
            (answer.skill, "bold"),
            f"  probably missed {pluralize(len(answer.misses), 'time')} {among}",
            ("  [inferred]", "dim"),
        )
    elif answer.turns and answer.compared_with:
        screen.print_line((answer.skill, "bold"), f"  no sign of a miss {among}")
    else:
        screen.print_line(
            (answer.skill, "bold"), f"  misses unknown, {among}" if answer.turns else "  no turn to judge"
        )
    for note in answer.notes:
        screen.print_line((note, "dim"), indent=2)
    for miss in answer.misses[: limit or None]:
        _print_miss(screen, miss, whole)
    if limit and len(answer.misses) > limit:
        screen.print_line()
        screen.print_more_note(len(answer.misses) - limit, "with --limit 0")


def _print_miss(screen: TerminalScreen, miss: MissedTurn, whole: bool) -> None:
    screen.print_line()
    delivery = f", {_DELIVERIES[miss.delivery]}" if miss.delivery in _DELIVERIES else ""
    screen.print_line((miss.id, "cyan"), f"  {format_minute(miss.time)}, {miss.agent}{delivery}", indent=2)
    if miss.prompt is None:
        screen.print_line(("Its request can no longer be read, so it cannot be saved.", "dim"), indent=4)
    elif whole and not miss.cut:
        for line in miss.prompt.split("\n"):
            screen.print_line(("> ", "dim"), line, indent=4, hang=2)
    else:
        note = " (too long to save)" * (whole and miss.cut)
        screen.print_line(("> ", "dim"), shorten_line(miss.prompt, _PREVIEW_CHARS), (note, "dim"), indent=4, hang=2)
    screen.print_line(f"Why: {'; '.join(reason.message for reason in miss.reasons)}.", indent=4, hang=5)
    screen.print_line((format_locator(miss.evidence), "dim"), indent=4)


def _print_save_result(screen: TerminalScreen, skill: str, saved: int, picked: int, file: Path) -> None:
    screen.print_line()
    known = f" It had {picked - saved:,} already." if picked > saved else ""
    screen.print_line(f"Saved {pluralize(saved, 'case')} to {file}.{known}" if picked else "Nothing was saved.")
    if saved:
        screen.print_line("Read the file before you share it: redaction finds secrets by their shape alone.")
        step = f"heeded triggers {shlex.quote(skill)} --cases {shlex.quote(str(file))}"
        screen.print_line(("Next: ", "dim"), (step, "cyan"))
