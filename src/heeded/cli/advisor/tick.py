"""`heeded advisor tick`."""

from datetime import UTC, datetime

import click

from heeded.advisor.tick import BUDGET_SECONDS, Tick, tick
from heeded.cli.context import current_place, json_option
from heeded.cli.output import Screen, print_json

_STYLES = {"useful": "green", "not_judged": "yellow"}


@click.command("tick")
@click.option(
    "--budget",
    type=click.FloatRange(0.1, 3600),
    default=BUDGET_SECONDS,
    metavar="SECONDS",
    help="Stop after this long. The next tick does what is left.",
)
@json_option
def command(budget: float, as_json: bool) -> None:
    """Judge each observer's report, and consult each surface. Exits 0 whatever fails.

    HEEDED_TICK_OFF=1, or a file tick.off in the data folder, turns it off.
    """
    place = current_place()
    answer = tick(place.data, place.environment, datetime.now(UTC), budget)
    if as_json:
        print_json(answer)
    else:
        _render(place.screen(), answer)


def _render(screen: Screen, answer: Tick) -> None:
    screen.line((answer.summary, "bold"))
    if answer.problem:
        screen.line((answer.problem, "yellow"))
    if answer.observers:
        screen.heading("Observers")
    width = max((len(each.addon) for each in answer.observers), default=0) + 2
    for each in answer.observers:
        state = each.state.replace("_", " ").ljust(12), _STYLES.get(each.state, "")
        screen.line(each.addon.ljust(width), state, each.detail, indent=2, hang=2)
    if answer.surfaces:
        screen.heading("Surfaces")
    width = max((len(each.surface) for each in answer.surfaces), default=0) + 2
    for asked in answer.surfaces:
        screen.line(asked.surface.ljust(width), ", ".join(asked.candidates or [asked.detail]), indent=2, hang=2)
        for warning in asked.warnings:
            screen.line((warning, "yellow"), indent=4)
