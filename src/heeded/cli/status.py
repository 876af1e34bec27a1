"""`heeded status`."""

import click

from heeded.cli.context import history, json_option
from heeded.cli.output import Cell, minute, number, print_json
from heeded.evidence.counting import counted
from heeded.views.sources.status import status


@click.command("status")
@json_option
def command(as_json: bool) -> None:
    """Whether the server runs, and what each agent's sources have delivered."""
    with history() as (place, store, _):
        answer = status(store)
    if as_json:
        print_json(answer)
        return
    screen = place.screen()
    if server := answer.server:
        facts = f" at {server.url} since {minute(server.started)}, as process {server.pid}."
        screen.line(("Running", "green"), facts, " It asks for tokens." * server.needs_tokens)
    else:
        screen.line(("Not running.", "yellow"), " Only telemetry needs the server. To receive it, run: heeded start")
    screen.line(f"{counted(answer.sessions, 'session')} and {counted(answer.runs, 'run')} in {answer.data}")
    if not answer.sources:
        screen.line("Nothing has arrived yet. See why with: heeded doctor")
        return
    rows: list[list[Cell]] = [
        [s.agent, s.channel, number(s.sessions), number(s.records), minute(s.latest_event), minute(s.last_read)]
        for s in answer.sources
    ]
    screen.line()
    screen.table(rows, header=("agent", "source", "sessions", "records", "latest event", "last read"), right="llrr")
