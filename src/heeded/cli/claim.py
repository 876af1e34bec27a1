"""`heeded claim`."""

import os
from typing import Any, get_args

import click

from heeded.claims.judging import judge_claim
from heeded.claims.records import Claim, Ruling
from heeded.claims.reviewing import SHADOW_RATE, reviewed
from heeded.cli.context import complete_addon, history, json_option
from heeded.cli.model_options import model_options, named_model
from heeded.cli.output import Screen, print_json
from heeded.evidence.vocabulary import AddonKind
from heeded.store.database import open_store


@click.command("claim")
@click.argument("text")
@click.option("--kind", required=True, metavar="KIND", help="descriptive, source_attribution or effect.")
@click.option("--addon", required=True, metavar="NAME", shell_complete=complete_addon, help="The add-on it is about.")
@click.option("--addon-kind", type=click.Choice(get_args(AddonKind)), help="Where two add-ons share the name.")
@click.option("--agent", metavar="NAME", help="Only evidence from this agent.")
@click.option("--version", metavar="DIGEST", help="The add-on's version. By default, the one in use.")
@click.option("--direction", metavar="WAY", help="Of an effect: helps (the default), harms or no_effect.")
@click.option(
    "--change", metavar="WHAT", default="added", help="Of an effect: whether the add-on is added, removed or changed."
)
@click.option("--tasks", metavar="SCOPE", default="general", help="general, or fixed for the study's own tasks only.")
@click.option("--metric", metavar="NAME", help="The effect is on this metric.")
@click.option("--studied-model", metavar="NAME", help="The effect is with this model.")
@model_options
@click.option(
    "--shadow-rate",
    metavar="PERCENT",
    type=click.IntRange(0, 100),
    default=round(SHADOW_RATE * 100),
    help="The share of other claims that the model reads too, only to measure how often it agrees.",
)
@click.option("--seed", metavar="N", type=int, default=0, help="Draws the claims for --shadow-rate.")
@json_option
def command(studied_model: str | None, shadow_rate: int, seed: int, as_json: bool, **options: Any) -> None:
    """Whether the evidence allows a claim, and the strongest sentence that it does allow. Exits 1 if denied.

    The ruling is on --kind and --direction. Only a model named with --endpoint reads TEXT. It can deny a claim that
    rests on a description alone.
    """
    reviewer = named_model(options)
    with history() as (place, store, _):
        ruling = judge_claim(store, Claim(model=studied_model, **options), place.environment)
    if reviewer:
        with open_store(place.data) as store:
            ruling = reviewed(store, ruling, reviewer, os.environ, shadow_rate / 100, seed)
    if as_json:
        print_json(ruling)
    else:
        _print(place.screen(), ruling)
    if not ruling.allowed:
        raise SystemExit(1)


def _print(screen: Screen, ruling: Ruling) -> None:
    answer = ("Allowed", "bold green") if ruling.allowed else ("Denied", "bold red")
    fields = filter(
        None, (ruling.kind, ruling.effect.direction if ruling.effect else None, f"evidence: {ruling.scope}")
    )
    screen.line(answer, (f"  {', '.join(fields)}", "dim"))
    screen.line(ruling.reason, indent=2)
    if review := ruling.review:
        rate = f" It agreed with {review.agreed:,} of {review.of:,} {review.route} claims." * bool(review.of)
        screen.line(review.note, rate, ("  [inferred]", "dim"), indent=2)
    elif ruling.fragile:
        screen.line("Fragile: any other kind would be denied. For a second review, give --endpoint.", indent=2)
    screen.heading("You may say")
    screen.line(ruling.strongest, indent=2)
    if ruling.set_aside:
        screen.heading("Studies that do not count")
    for study in ruling.set_aside:
        screen.line((f"{study.folder}: ", "dim"), study.reason, indent=2, hang=2)
    if ruling.next:
        screen.line()
        screen.line(("Next: ", "dim"), (screen.command(ruling.next), "cyan"))
