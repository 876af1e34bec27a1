"""`heeded sessions`."""

from pathlib import Path
from typing import Any

import click

from heeded.cli.context import history, list_options
from heeded.cli.output import Cell, minute, number, print_json_list
from heeded.evidence.records import Session
from heeded.views.filters import filters_from
from heeded.views.history import list_sessions

_SHORT_ID = 13
_HEADER = ("session", "ended", "agent", "project", "turns", "offered", "runs", "tokens in", "out", "ending")


@click.command("sessions")
@list_options
def command(limit: int, study: Path | None, as_json: bool, **given: Any) -> None:
    """List sessions, newest first. "tokens in" includes cached input; --json keeps the kinds apart."""
    filters = filters_from(**given)
    with history(study=study) as (place, store, _):
        sessions = list_sessions(store, filters)
    if as_json:
        print_json_list(sessions)
        return
    screen = place.screen()
    if not sessions:
        screen.line("No session matches. See which folders were searched with: heeded")
        return
    shown = sessions[: limit or None]
    screen.table([_row(session) for session in shown], header=_HEADER, right="llllrrrrr", give=3)
    if len(shown) < len(sessions):
        screen.limit_note(limit, len(sessions))


def _row(session: Session) -> list[Cell]:
    tokens = session.tokens
    return [
        (session.id[:_SHORT_ID], "cyan"),
        minute(session.ended),
        session.agent,
        (session.project or "unknown").replace("\\", "/").rstrip("/").rpartition("/")[2],
        number(session.turns),
        number(None if session.offered is None else len(session.offered)),
        number(session.runs),
        number(None if tokens is None else tokens.input + tokens.cache_read + tokens.cache_write),
        number(None if tokens is None else tokens.output),
        (session.ending, "" if session.ending == "completed" else "yellow"),
    ]
