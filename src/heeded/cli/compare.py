"""`heeded compare`."""

import click

from heeded.cli.context import history, json_option
from heeded.cli.output import STATUS_STYLES, Cell, Screen, minute, print_json
from heeded.views.runs.compare import Comparison, Side, compare, headline

_STYLES = {"comparable": "green", "partly_comparable": "yellow", "not_comparable": "red", "different": "bold red"}


@click.command("compare")
@click.argument("left", metavar="RUN")
@click.argument("right", metavar="RUN")
@json_option
def command(left: str, right: str, as_json: bool) -> None:
    """Whether two runs can be compared, and the first stage at which they differ.

    RUN is an id from `heeded runs`, or the start of one.
    """
    with history() as (place, store, _):
        answer = compare(store, left, right)
    if as_json:
        print_json(answer)
    else:
        _render(place.screen(), answer)


def _render(screen: Screen, answer: Comparison) -> None:
    verdict, difference = headline(answer)
    screen.line((verdict, _STYLES[answer.verdict]), difference and f" {difference}")
    for reason in answer.reasons:
        screen.line(reason, indent=2, hang=2)
    screen.line()
    header = "run", "agent", "add-on", "status", "task", "time", "turn took", "verified"
    screen.table([_row(answer.left), _row(answer.right)], header=header, give=2)
    if answer.clocks == "unsynchronised":
        screen.line(("Their times come from different clocks, so only the durations compare.", "dim"), indent=2)
    screen.heading("Stages")
    rows: list[list[Cell]] = [
        [s.stage, s.left, s.right, (s.verdict, _STYLES.get(s.verdict, "dim")), s.note or ""] for s in answer.stages
    ]
    screen.table(rows, header=("", answer.left.id, answer.right.id, "", ""), give=4)


def _row(side: Side) -> list[Cell]:
    return [
        (side.id, "cyan"),
        side.agent,
        side.addon,
        (side.status, STATUS_STYLES[side.status]),
        side.task or ("-", "dim"),
        minute(side.time),
        "unknown" if side.seconds is None else f"{side.seconds:,.1f} s",
        ", ".join(sorted({outcome.result for outcome in side.outcomes})) or ("-", "dim"),
    ]
