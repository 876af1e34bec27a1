"""`heeded advisor`, with `ask`, `outcome` and `log`: get advice, give feedback on it, and list it."""

from datetime import UTC, datetime
from pathlib import Path

import click

from heeded.advisor.log import DEFAULT_JUDGE, build_log_document, read_advice_log, record_feedback
from heeded.advisor.ranking import DEFAULT_CANDIDATE_LIMIT, AddonAdvisor, build_advice_document
from heeded.cli import LazyCommand, LazyGroup
from heeded.cli.context import get_current_place, open_history, open_scanned_store
from heeded.cli.options import json_option, limit_option
from heeded.cli.output import print_answer, print_notice
from heeded.document import Document
from heeded.util.errors import HeededError

COMMANDS = {
    "ask": LazyCommand("advisor", "Recommend add-ons for a piece of work, with reasons."),
    "outcome": LazyCommand("advisor", "Say whether an advised add-on was useful."),
    "log": LazyCommand("advisor", "List what was recommended, what was used, and the feedback."),
    "tick": LazyCommand("advisor_upkeep", "For cron or CI: get advice for each surface, and judge observers."),
    "review": LazyCommand("advisor_upkeep", "Find gaps in your surfaces, and propose changes or studies."),
}

advisor_command = LazyGroup(
    "advisor",
    help="Recommend add-ons for a piece of work, and track whether the advice was used and useful.",
    lazy=COMMANDS,
)


@click.command("ask")
@click.argument("text")
@click.option(
    "--surface",
    metavar="NAME",
    help="The surface to advise: a named workflow that settings.toml binds add-ons to, such as nightly:triage.",
)
@click.option(
    "--limit",
    metavar="N",
    type=click.IntRange(1),
    default=DEFAULT_CANDIDATE_LIMIT,
    help="How many add-ons to recommend at most, besides those bound to the surface.",
)
@click.option("--no-record", is_flag=True, help="Do not record this advice in the log.")
@json_option
def ask_command(text: str, surface: str | None, limit: int, no_record: bool, as_json: bool) -> None:
    """Rank the add-ons that fit the work that TEXT describes. The text itself is never stored."""
    place = get_current_place()
    with open_scanned_store() as store:
        now = datetime.now(UTC)
        answer = AddonAdvisor(store, place.environment).ask(
            text, surface=surface, record=not no_record, now=now, limit=limit
        )
    for warning in answer.warnings:
        print_notice(warning)
    print_answer(as_json, answer, lambda: build_advice_document(answer), place)


@click.command("outcome")
@click.argument("match", metavar="ID")
@click.argument("addon")
@click.option("--useful", is_flag=True, help="The add-on was useful.")
@click.option("--not-useful", is_flag=True, help="The add-on was not useful.")
@click.option("--evidence", required=True, help="What your feedback is based on. It is stored, with secrets redacted.")
@click.option("--judge", metavar="NAME", default=DEFAULT_JUDGE, help="Who gives the feedback.")
@click.option("--artifact", metavar="FILE", type=click.Path(path_type=Path), help="A file that supports the feedback.")
@click.option("--replace", is_flag=True, help="Replace this judge's earlier feedback on this recommendation.")
@json_option
def outcome_command(
    match: str,
    addon: str,
    useful: bool,
    not_useful: bool,
    evidence: str,
    judge: str,
    artifact: Path | None,
    replace: bool,
    as_json: bool,
) -> None:
    """Say whether a recommended ADDON was useful. ID is the id that `heeded advisor ask` printed."""
    if useful == not_useful:
        raise HeededError("Say which it was: give either --useful or --not-useful")
    with open_scanned_store() as store:
        outcome = record_feedback(
            store, match, addon, useful, evidence, judge, artifact, datetime.now(UTC), correcting=replace
        )
    print_answer(as_json, outcome, lambda: Document.from_line(outcome.summary), get_current_place())


@click.command("log")
@click.option("--surface", metavar="NAME", help="Only this surface and those below it.")
@click.option("--addon", metavar="NAME", help="Only advice that recommended this add-on.")
@limit_option
@json_option
def log_command(surface: str | None, addon: str | None, limit: int, as_json: bool) -> None:
    """List the advice of the last 90 days, and compare the recommended add-ons that were and were not used."""
    with open_history() as (place, store, _):
        log = read_advice_log(store, datetime.now(UTC), surface=surface, addon=addon)
    print_answer(as_json, log, lambda: build_log_document(log, limit or None), place)
