"""`heeded explain`."""

import os
from datetime import UTC, datetime
from typing import Any

import click

from heeded.claims.explaining import RunExplanation, diagnosis_of, explained
from heeded.cli.context import history, json_option
from heeded.cli.model_options import model_options, named_model
from heeded.cli.output import Screen, minute, print_json
from heeded.evidence.counting import counted
from heeded.store.database import open_store
from heeded.views.wording import SHORT_ID, place_of


@click.command("explain")
@click.argument("run")
@model_options
@click.option("--dry-run", is_flag=True, help="Print what would be sent, and send nothing.")
@json_option
def command(run: str, dry_run: bool, as_json: bool, **options: Any) -> None:
    """A model's account of one run, beside the plain diagnosis. Without --endpoint, the stored one."""
    model = named_model(options)
    with history() as (place, store, _):
        found = diagnosis_of(store, run)
    if model and not dry_run:
        with open_store(place.data) as store:
            found = explained(store, found, model, os.environ, datetime.now(UTC))
    if as_json:
        print_json(found)
    elif dry_run:
        screen = Screen()
        for line in found.question.split("\n"):
            screen.line(line)
    else:
        _print(place.screen(), found)


def _print(screen: Screen, found: RunExplanation) -> None:
    screen.line((found.addon, "bold"), f"  run {found.run[:SHORT_ID]}, {found.verdict}")
    for position, finding in enumerate(found.findings, 1):
        screen.finding(position, finding.severity, finding.message, finding.grade, finding.next)
    if found.failure:
        screen.line()
        screen.line((found.failure, "yellow"), " The diagnosis above stands.")
    if not (told := found.explanation):
        if not found.failure:
            screen.line()
            screen.line("No model has explained this run. To ask one, give --endpoint URL and --model NAME.")
        return
    screen.heading(f"According to {told.model}", (f"  {minute(told.time)} [inferred]", "dim"))
    for each in told.sentences:
        label = f"  [{each.kind}; {each.stage} {each.state}; {', '.join(each.citations)}]"
        screen.line(each.text, (label, "dim"), indent=2, hang=2)
    if told.dropped:
        reasons = "; ".join(dict.fromkeys(told.dropped))
        screen.line((f"Dropped {counted(len(told.dropped), 'sentence')}: {reasons}.", "dim"), indent=2, hang=2)
    screen.heading("Cited")
    cited = [fact for fact in found.facts if any(fact.id in each.citations for each in told.sentences)]
    for fact in cited:
        where = f"  {place_of(fact.evidence)}" if fact.evidence else ""
        screen.line(f"{fact.id}  {fact.text or f'{fact.stage} {fact.state}'}", (where, "dim"), indent=2, hang=4)
