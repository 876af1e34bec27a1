"""`heeded advisor tick` and `review`. They have their own module so that `ask` does not wait for their imports."""

from datetime import UTC, datetime

import click

from heeded.advisor.ranking import AddonAdvisor
from heeded.advisor.review import build_review, build_review_document
from heeded.advisor.tick import BUDGET_SECONDS, build_tick_document, run_tick
from heeded.cli.context import get_current_place, open_scanned_store
from heeded.cli.options import json_option, limit_option
from heeded.cli.output import print_answer


@click.command("tick")
@click.option(
    "--budget",
    type=click.FloatRange(0.1, 3600),
    default=BUDGET_SECONDS,
    metavar="SECONDS",
    help="Stop after this long. The next tick does what is left.",
)
@json_option
def tick_command(budget: float, as_json: bool) -> None:
    """For cron or CI: get advice for each surface in settings.toml, and judge the reports of observer add-ons.

    It exits 0 even if something fails.

    To turn it off, set HEEDED_TICK_OFF=1 or create the file tick.off in the data folder.
    """
    place = get_current_place()
    answer = run_tick(place.data, place.environment, datetime.now(UTC), budget)
    print_answer(as_json, answer, lambda: build_tick_document(answer), place)


@click.command("review")
@limit_option
@json_option
def review_command(limit: int, as_json: bool) -> None:
    """Find gaps in your surfaces, and propose add-ons to bind, unbind or study, with evidence. Edits nothing."""
    place = get_current_place()
    with open_scanned_store() as store:
        answer = build_review(store, AddonAdvisor(store, place.environment), datetime.now(UTC))
    print_answer(as_json, answer, lambda: build_review_document(answer, limit), place)
