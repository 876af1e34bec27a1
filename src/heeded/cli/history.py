"""`heeded scan`, `runs` and `sessions`: update the stored history, and list it."""

import shlex
from itertools import islice
from pathlib import Path
from typing import Any

import click

from heeded.cli.context import get_current_place, json_option, limit_option, list_options, open_history
from heeded.cli.output import STATUS_STYLES, TableCell, print_json, print_json_list
from heeded.document.formatting import format_minute, format_number
from heeded.model.records import Run, Session
from heeded.reports.filters import parse_filters
from heeded.reports.history import list_runs, list_sessions
from heeded.reports.wording import SHORT_ID, format_run_verdict
from heeded.store.results import list_studies
from heeded.store.scan_log import list_recent_scans
from heeded.util.text import pluralize


@click.command("scan")
@click.option("--log", is_flag=True, help="List the recorded scans, newest first, and do not scan.")
@limit_option
@json_option
def scan_command(log: bool, limit: int, as_json: bool) -> None:
    """Read what is new in the agents' folders. Every command that reads history does this first."""
    if log:
        _print_scan_log(limit, as_json)
        return
    with open_history() as (_, _, scanned):
        if as_json:
            print_json(scanned)
            return
    gone = f"; {scanned.gone:,} no longer on disk" if scanned.gone else ""
    click.echo(
        f"Read {scanned.read:,} of {pluralize(scanned.sources, 'source')}{gone}. "
        f"The store holds {pluralize(scanned.sessions, 'session')} and {pluralize(scanned.runs, 'run')}."
    )


def _print_scan_log(limit: int, as_json: bool) -> None:
    place = get_current_place()
    scans = list_recent_scans(place.data)
    if as_json:
        print_json_list(scans)
        return
    rows = [
        [format_minute(s.started), s.status, format_number(s.sources), format_number(s.read), s.error or ""]
        for s in scans
    ]
    place.make_screen().print_table(
        rows[: limit or None], header=("time", "scan", "sources", "read", ""), right="  rr", shrink=4
    )


@click.command("runs")
@list_options
def runs_command(limit: int, study: Path | None, as_json: bool, **given: Any) -> None:
    """List runs, newest first. A run is one skill, MCP server or tool at work for one actor in one turn."""
    filters = parse_filters(**given)
    with open_history(study=study) as (place, store, _):
        runs = list_runs(store, filters)
        if as_json:
            print_json_list(runs)
            return
        rows = [[*_format_run_row(run), *_format_trial_cell(run, study)] for run in islice(runs, limit or None)]
        more = next(runs, None)
        folders = [each.folder for each in list_studies(store)]
    screen = place.make_screen()
    if not rows:
        step = "heeded sessions" if study else "heeded --all"
        screen.print_line(screen.adapt_commands(f"No run matches. See what was offered with: {step}"))
    else:
        screen.print_table(
            rows, header=("run", "time", "agent", "add-on", "by", "status", *["trial"] * bool(study)), shrink=3
        )
    if more:
        screen.print_limit_note(limit)
    if folders:
        screen.print_line(
            (f"Studies' trials are kept apart: heeded runs --study {shlex.quote(folders[0])}", "dim"), indent=2
        )


def _format_trial_cell(run: Run, study: Path | None) -> list[TableCell]:
    return ["/".join(Path(run.project or "").parts[-2:]).removeprefix("trials/")] if study else []


def _format_run_row(run: Run) -> list[TableCell]:
    return [
        (run.id[:SHORT_ID], "cyan"),
        format_minute(run.time),
        run.agent,
        [run.addon, (f" ({run.kind})" * (run.kind != "skill"), "dim")],
        run.trigger or ("-", "dim"),
        (format_run_verdict(run), STATUS_STYLES[run.status]),
    ]


_SESSION_ID_CHARS = 13
_SESSION_HEADER = ("session", "ended", "agent", "project", "turns", "offered", "runs", "tokens in", "out", "ending")


@click.command("sessions")
@list_options
def sessions_command(limit: int, study: Path | None, as_json: bool, **given: Any) -> None:
    """List sessions, newest first. "tokens in" includes cached input; --json keeps the kinds apart."""
    filters = parse_filters(**given)
    with open_history(study=study) as (place, store, _):
        sessions = list_sessions(store, filters)
    if as_json:
        print_json_list(sessions)
        return
    screen = place.make_screen()
    if not sessions:
        screen.print_line("No session matches. See which folders were searched with: heeded")
        return
    shown = sessions[: limit or None]
    screen.print_table(
        [_format_session_row(session) for session in shown], header=_SESSION_HEADER, right="llllrrrrr", shrink=3
    )
    if len(shown) < len(sessions):
        screen.print_limit_note(limit, len(sessions))


def _format_session_row(session: Session) -> list[TableCell]:
    tokens = session.tokens
    return [
        (session.id[:_SESSION_ID_CHARS], "cyan"),
        format_minute(session.ended),
        session.agent,
        (session.project or "unknown").replace("\\", "/").rstrip("/").rpartition("/")[2],
        format_number(session.turns),
        format_number(None if session.offered is None else len(session.offered)),
        format_number(session.runs),
        format_number(None if tokens is None else tokens.input + tokens.cache_read + tokens.cache_write),
        format_number(None if tokens is None else tokens.output),
        (session.ending, "" if session.ending == "completed" else "yellow"),
    ]
