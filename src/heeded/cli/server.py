"""`heeded serve`, `start`, `stop`, `status` and `watch`: follow agents live, through the server or in the terminal."""

import signal
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click
from click.core import ParameterSource

from heeded.cli.context import filter_options, get_current_place, open_history, open_scanned_store
from heeded.cli.options import combine_options, json_option
from heeded.cli.output import print_answer, print_document, print_json_line
from heeded.document import Document, TextSpan
from heeded.ingest import daemon
from heeded.ingest.daemon import RunningServer
from heeded.reports.filters import parse_filters
from heeded.reports.history import RunChangeTracker, build_start_document, build_watch_document, format_run_line
from heeded.reports.sources.health import build_status_document, load_status
from heeded.store.database import open_store
from heeded.util.errors import HeededError
from heeded.web.tokens import TokenPurpose, make_token, needs_owner_token, read_owner_token

_OTLP_PORT = 4318


server_options = combine_options(
    click.option(
        "--port",
        metavar="N",
        type=click.IntRange(0, 65535),
        default=_OTLP_PORT,
        help="The port to listen on. 0 takes any free one.",
    ),
    click.option(
        "--host",
        metavar="ADDRESS",
        default="127.0.0.1",
        help="The address to listen on. On any but loopback, clients need tokens.",
    ),
    click.option(
        "--allow-host", metavar="NAME", multiple=True, help="Another host name that clients may use for the server."
    ),
    click.option("--require-tokens", is_flag=True, help="Require tokens even from your own programs."),
)


@click.command("serve")
@server_options
@click.option(
    "--new-token",
    type=click.Choice(["ingest", "read"]),
    help="Print a new token, which replaces the earlier one, and exit.",
)
@click.option(
    "--study",
    "studies",
    metavar="DIR",
    multiple=True,
    type=click.Path(path_type=Path),
    help="Also list this study or trigger measurement on the Studies page. Repeatable.",
)
@json_option
def serve_command(new_token: TokenPurpose | None, studies: tuple[Path, ...], as_json: bool, **options: Any) -> None:
    """Show the pages at /, answer the JSON API at /api, receive OTLP at /v1, and keep the store up to date."""
    place = get_current_place()
    if place.is_demo and (new_token or options["require_tokens"]):
        raise HeededError("The demo keeps no tokens. To use them on your own history, run: heeded serve")
    if new_token:
        with open_store(place.data):
            token = make_token(place.data, new_token)
        print_answer(as_json, {"purpose": new_token, "token": token}, lambda: Document.from_verbatim(token))
        click.echo(f"Keep this {new_token} token: heeded stores only its digest.", err=True)
        return
    from heeded.study.report.publishing import add_study_folder
    from heeded.web.server import serve

    for folder in studies:
        add_study_folder(folder, place.data)
    if place.is_demo and click.get_current_context().get_parameter_source("port") == ParameterSource.DEFAULT:
        options["port"] = 0  # The default port belongs to the server of the user's own history.
    announce = partial(_announce_server, place.data, as_json, place.is_demo)
    serve(place.data, place.environment, announce, is_demo=place.is_demo, **options)


def _build_owner_address(data: Path, server: RunningServer) -> tuple[str, str | None]:
    """Return the address that opens the pages and, if it holds the owner's token, advice on how programs send it."""
    token = read_owner_token(data) if not server.needs_tokens and needs_owner_token() else None
    if not token:
        return server.url, None
    header = f"Authorization: Bearer {token}"
    advice = f"The address holds a token that keeps other users out. Programs send it as the header: {header}"
    return server.url.replace("://", f"://heeded:{token}@"), advice


def _announce_server(data: Path, as_json: bool, is_demo: bool, server: RunningServer) -> None:
    address, advice = _build_owner_address(data, server)
    print_answer(as_json, server, lambda: Document.from_verbatim(f"Serving at {address}"))
    if as_json:
        return
    if advice:
        click.echo(advice, err=True)
    password = ", with the reading token as the password" if server.needs_tokens else ""
    rest = "End with Ctrl-C." if is_demo else "Agents' telemetry goes there too.\nEnd with Ctrl-C or: heeded stop"
    click.echo(f"Open that address in a browser{password}. {rest}", err=True)


@click.command("start")
@server_options
@json_option
@click.pass_context
def start_command(
    context: click.Context, port: int, host: str, allow_host: tuple[str, ...], require_tokens: bool, as_json: bool
) -> None:
    """Run `heeded serve` in the background, until `heeded stop` or a restart of the machine."""
    place = get_current_place()
    earlier = daemon.find_running_server(place.data)
    if earlier:
        where = urlsplit(earlier.url)
        met = {"port": port in (0, where.port), "host": host == where.hostname, "allow_host": False}
        met["require_tokens"] = earlier.needs_tokens
        if not all(
            met[name] or context.get_parameter_source(name) == click.core.ParameterSource.DEFAULT for name in met
        ):
            raise HeededError(
                f"heeded is already running at {earlier.url}. To change its options, first run: heeded stop"
            )
    options = [f"--port={port}", f"--host={host}", *(f"--allow-host={name}" for name in allow_host)]
    with open_store(place.data):
        server = earlier or daemon.start_server(place.data, options + ["--require-tokens"] * require_tokens)
    address, advice = _build_owner_address(place.data, server)
    log = daemon.get_log_path(place.data)
    print_answer(
        as_json, server, lambda: build_start_document(address, server.pid, advice, log, is_new=not earlier), place
    )


@click.command("stop")
@json_option
def stop_command(as_json: bool) -> None:
    """Stop the server of this data folder. No other process is ever signalled."""
    server = daemon.stop_server(get_current_place().data)
    note = f"Stopped the server at {server.url}." if server else "heeded is not running."
    print_answer(as_json, {"stopped": server is not None, "server": server}, lambda: Document.from_line(note))


@click.command("status")
@json_option
def status_command(as_json: bool) -> None:
    """Show whether the server is running, and what each agent's sources have delivered."""
    with open_history() as (place, store, _):
        answer = load_status(store)
    print_answer(as_json, answer, lambda: build_status_document(answer), place)


@click.command("watch")
@filter_options
@json_option
def watch_command(as_json: bool, **given: Any) -> None:
    """Print each run as it begins and changes, until Ctrl-C. With --json, each line is a run's current state."""
    from heeded.ingest.watch import watch_and_scan  # It loads watchfiles.

    filters, place = parse_filters(**given), get_current_place()
    shown: dict[str, list[TextSpan]] = {}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # History is read first, so that whatever comes while the watcher starts is shown.
    with suppress(KeyboardInterrupt), open_scanned_store() as store:
        changes = RunChangeTracker(store, filters)
        click.echo("Watching for runs. End with Ctrl-C.", err=True)
        for _ in watch_and_scan(store, place.environment):
            for run in changes.poll():
                if as_json:
                    print_json_line(run)
                    continue
                line = format_run_line(run)
                if line != shown.get(run.id):
                    shown[run.id] = line
                    print_document(build_watch_document(datetime.now(), line), place)
