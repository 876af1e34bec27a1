"""`heeded doctor`."""

from itertools import groupby

import click

from heeded.agents import stored_agent
from heeded.cli.context import current_place, history, json_option
from heeded.cli.output import Screen, minute, print_json
from heeded.evidence.counting import counted
from heeded.store.database import mark_if_damaged
from heeded.views.sources.doctor import Check, Health, health

_STYLES = {
    "sound": "green",
    "delivering": "green",
    "off": "dim",
    "unseen": "yellow",
    "silent": "red",
    "broken": "bold red",
}
_COLUMN = 12


@click.command("doctor")
@json_option
def command(as_json: bool) -> None:
    """Tell the sources that are configured from those that really deliver. Exits 1 if one is silent or broken."""
    mark_if_damaged(current_place().data)
    with history() as (place, store, _):
        answer = health(store, place.environment)
    if as_json:
        print_json(answer)
    else:
        _render(place.screen(), answer)
    raise SystemExit(1 if answer.problems else 0)


def _render(screen: Screen, answer: Health) -> None:
    screen.line((f"{counted(answer.problems, 'problem')} found." if answer.problems else "No problem found.", "bold"))
    for agent, checks in groupby(answer.checks, key=lambda check: check.agent):
        screen.heading(stored_agent(agent).title if agent else "heeded")
        for check in checks:
            _check(screen, check)
    if answer.agents_not_found:
        screen.line()
        screen.line((f"No sign of: {', '.join(answer.agents_not_found)}.", "dim"))


def _check(screen: Screen, check: Check) -> None:
    latest = f", latest {minute(check.latest)}" if check.latest else ""
    state = (check.state.ljust(_COLUMN), _STYLES.get(check.state, ""))
    screen.line(check.subject.ljust(_COLUMN), state, check.detail + latest, indent=2, hang=2 * _COLUMN)
    if check.next and check.state != "off":
        screen.line(("Next: ", "dim"), (check.next, "cyan"), indent=2 + 2 * _COLUMN, hang=6)
