"""`heeded claim` and `explain`, with the options that name the model that they can ask."""

import math
import os
from datetime import UTC, datetime
from typing import Any, get_args

import click

from heeded.claims.explanation import (
    build_explanation_document,
    build_question_document,
    load_run_diagnosis,
    request_explanation,
)
from heeded.claims.judge import build_ruling_document, judge_claim
from heeded.claims.records import DeclaredClaim
from heeded.claims.review import DEFAULT_USD, SHADOW_RATE, ClaimModelEndpoint, review_claim
from heeded.cli.context import complete_addon, open_history
from heeded.cli.options import combine_options, json_option
from heeded.cli.output import print_answer, print_notice
from heeded.model.vocabulary import AddonKind
from heeded.store.database import open_store
from heeded.store.outcomes import validate_name
from heeded.util.errors import HeededError

model_options = combine_options(
    click.option("--endpoint", metavar="URL", help="The model to ask. Without it, nothing is sent anywhere."),
    click.option("--model", metavar="NAME", help="The model's name at that endpoint."),
    click.option(
        "--dialect",
        type=click.Choice(["openai-chat", "anthropic"]),
        default="openai-chat",
        help="The endpoint's API format.",
    ),
    click.option("--key-env", metavar="NAME", help="The environment variable that holds the endpoint's API key."),
    click.option(
        "--timeout",
        metavar="SECONDS",
        type=click.IntRange(1, 1800),
        default=60,
        help="How long to wait for the model.",
    ),
    click.option(
        "--max-usd",
        metavar="N",
        type=click.FloatRange(0, min_open=True),
        default=DEFAULT_USD,
        help="Budget for the question, in US dollars.",
    ),
)


def _pop_model_options(options: dict[str, Any]) -> ClaimModelEndpoint | None:
    """Remove the model's options from `options`, and return the model that they name, if any."""
    url, name, dialect, key_env, seconds = map(options.pop, ("endpoint", "model", "dialect", "key_env", "timeout"))
    max_usd = options.pop("max_usd")
    if not math.isfinite(max_usd):
        raise HeededError(f"--max-usd is {max_usd}. Give a number such as 2.")
    if url is None and name is None and key_env is None:
        return None
    if not (url and (name := validate_name(name, "model's name"))):
        raise HeededError("A model needs both its address and its name. Give --endpoint URL and --model NAME.")
    return ClaimModelEndpoint(
        url=url, name=name, dialect=dialect, key_env=key_env, seconds=seconds, max_usd=max_usd, say=print_notice
    )


@click.command("claim")
@click.argument("text")
@click.option(
    "--kind", required=True, metavar="KIND", help="The kind of claim: descriptive, source_attribution or effect."
)
@click.option(
    "--addon", required=True, metavar="NAME", shell_complete=complete_addon, help="The add-on that the claim is about."
)
@click.option(
    "--addon-kind", type=click.Choice(get_args(AddonKind)), help="The add-on's kind, if two add-ons share the name."
)
@click.option("--agent", metavar="NAME", help="Use only evidence from this agent.")
@click.option("--version", metavar="DIGEST", help="The add-on's version. By default, the one in use.")
@click.option("--direction", metavar="WAY", help="The effect that is claimed: helps (the default), harms or no_effect.")
@click.option(
    "--change",
    metavar="WHAT",
    default="added",
    help="What has the claimed effect: the add-on being added, removed or changed.",
)
@click.option(
    "--tasks",
    metavar="SCOPE",
    default="general",
    help="The tasks that the claim covers: general, or fixed for only the study's own.",
)
@click.option("--metric", metavar="NAME", help="The metric that the claimed effect is on.")
@click.option("--studied-model", metavar="NAME", help="The model that the claimed effect is for.")
@model_options
@click.option(
    "--shadow-rate",
    metavar="PERCENT",
    type=click.IntRange(0, 100),
    default=round(SHADOW_RATE * 100),
    help="The share of other claims that the model reads too, only to measure how often it agrees.",
)
@click.option("--seed", metavar="N", type=int, default=0, help="Random seed for --shadow-rate.")
@json_option
def claim_command(studied_model: str | None, shadow_rate: int, seed: int, as_json: bool, **options: Any) -> None:
    """Check whether the evidence supports a claim, and print the strongest statement that it does support.

    The ruling depends on --kind and --direction. TEXT is read only by a model named with --endpoint, which can deny a
    claim that rests on a description alone. Exits 1 if the claim is denied.
    """
    reviewer = _pop_model_options(options)
    with open_history() as (place, store, _):
        ruling = judge_claim(store, DeclaredClaim(model=studied_model, **options), place.environment)
    if reviewer:
        with open_store(place.data) as store:
            ruling = review_claim(store, ruling, reviewer, os.environ, shadow_rate / 100, seed)
    print_answer(as_json, ruling, lambda: build_ruling_document(ruling), place)
    if not ruling.allowed:
        raise SystemExit(1)


@click.command("explain")
@click.argument("run")
@model_options
@click.option("--dry-run", is_flag=True, help="Print what would be sent, and send nothing.")
@json_option
def explain_command(run: str, dry_run: bool, as_json: bool, **options: Any) -> None:
    """Have a model explain one run, beside heeded's diagnosis. Without --endpoint, show the stored explanation."""
    model = _pop_model_options(options)
    with open_history() as (place, store, _):
        found = load_run_diagnosis(store, run)
    if model and not dry_run:
        with open_store(place.data) as store:
            found = request_explanation(store, found, model, os.environ, datetime.now(UTC))
    if dry_run:
        print_answer(as_json, found, lambda: build_question_document(found))
    else:
        print_answer(as_json, found, lambda: build_explanation_document(found), place)
