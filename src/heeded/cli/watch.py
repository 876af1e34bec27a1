"""`heeded watch`."""

import signal
from contextlib import suppress
from datetime import datetime
from typing import Any

import click

from heeded.cli.context import current_place, filter_options, json_option
from heeded.cli.output import STATUS_STYLES, Span, print_json_line
from heeded.cli.updating import scanned_store
from heeded.collect.watch import follow
from heeded.evidence.records import Run
from heeded.views.filters import filters_from
from heeded.views.history import RunChanges
from heeded.views.wording import SHORT_ID, TRIGGERS, VERBS, verdict_of


@click.command("watch")
@filter_options
@json_option
def command(as_json: bool, **given: Any) -> None:
    """Print each run as it begins and changes, until Ctrl-C. With --json, each line is one run as it then stands."""
    filters, place = filters_from(**given), current_place()
    screen = place.screen()
    shown: dict[str, list[Span]] = {}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # History is read first, so that whatever comes while the watcher starts is shown.
    with suppress(KeyboardInterrupt), scanned_store() as store:
        changes = RunChanges(store, filters)
        click.echo("Watching for runs. End with Ctrl-C.", err=True)
        for _ in follow(store, place.environment):
            for run in changes.take():
                if as_json:
                    print_json_line(run)
                elif (line := _line(run)) != shown.get(run.id):
                    shown[run.id] = line
                    screen.line((f"{datetime.now():%H:%M:%S}  ", "dim"), *line, hang=10)


def _line(run: Run) -> list[Span]:
    latest = TRIGGERS[run.trigger] if run.trigger else "in use"
    if run.resources:
        last = run.resources[-1]
        ending = f", exit {last.exit_code}" if last.exit_code else f", {last.status}" * (last.status != "ok")
        more = f" ({len(run.resources)} attempts in all)" * (len(run.resources) > 1)
        latest = f"{VERBS[last.action]} {last.path}{ending}{more}"
    state: Span = (verdict_of(run), STATUS_STYLES[run.status])
    if run.status == "incomplete" and run.ending == "open":
        state = ("under way", "dim")
    return [(run.id[:SHORT_ID], "cyan"), f"  {run.agent}  ", (run.addon, "bold"), "  ", state, f"  {latest}"]
