"""`heeded advisor ask`."""

import shlex
from datetime import UTC, datetime

import click

from heeded.advisor.asking import LIMIT, Advisor
from heeded.advisor.records import Advice
from heeded.cli.context import current_place, json_option
from heeded.cli.output import Screen, print_json
from heeded.cli.text import printable
from heeded.cli.updating import scanned_store


@click.command("ask")
@click.argument("text")
@click.option(
    "--surface", metavar="NAME", help="The place of work that settings.toml binds add-ons to, such as nightly:triage."
)
@click.option(
    "--limit",
    metavar="N",
    type=click.IntRange(1),
    default=LIMIT,
    help="The most candidates, besides those that the surface binds.",
)
@click.option("--no-record", is_flag=True, help="Leave no match in the advice log.")
@json_option
def command(text: str, surface: str | None, limit: int, no_record: bool, as_json: bool) -> None:
    """Rank the add-ons that fit the work that TEXT describes. The text itself is never stored."""
    place = current_place()
    with scanned_store() as store:
        now = datetime.now(UTC)
        answer = Advisor(store, place.environment).ask(
            text, surface=surface, record=not no_record, now=now, limit=limit
        )
    for warning in answer.warnings:
        click.echo(printable(warning), err=True)
    if as_json:
        print_json(answer)
    else:
        _render(place.screen(), answer)


def _render(screen: Screen, answer: Advice) -> None:
    screen.line(answer.summary)
    for rank, each in enumerate(answer.candidates, 1):
        figures = f"relevance {each.relevance:.1f}, propensity {each.propensity:.3f}"
        kind = "observer" if each.role == "observer" else each.kind or "not installed"
        screen.heading(f"{rank}. {each.addon}", f"  {kind}, {figures}", "" if each.study else ", helped unknown")
        for reason in each.reasons:
            screen.line((reason, "dim"), indent=3)
    if answer.id and answer.candidates:
        step = f"heeded advisor outcome {answer.id} {shlex.quote(answer.candidates[0].addon)} --useful --evidence TEXT"
        screen.line()
        screen.line(("Afterwards, --useful or --not-useful: ", "dim"), (step, "cyan"))
