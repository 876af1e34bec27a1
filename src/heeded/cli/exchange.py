"""`heeded import`, `export` and `snapshot`: move history into and out of the store."""

import os
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import click

from heeded.agents import list_agent_names
from heeded.cli.confirmation import confirm
from heeded.cli.context import HistoryPlace, filter_options, get_current_place, json_option, open_scanned_store
from heeded.cli.output import TerminalScreen, print_json
from heeded.cli.output_files import check_output, is_stream, write_outputs
from heeded.ingest.data_files import check_not_own
from heeded.ingest.exchange.anonymizer import has_working_secret, load_alias_generator
from heeded.ingest.exchange.exporter import EXPORT_FORMATS, ExportFormat, build_trajectory_filename, iter_export_chunks
from heeded.ingest.exchange.importer import FileImportResult, ImportSummary, import_paths
from heeded.ingest.exchange.snapshots import OmittedSession, SnapshotManifest, verify_snapshot
from heeded.reports.export import ExportSelection, create_snapshot, select_for_export
from heeded.reports.filters import parse_filters
from heeded.store.database import HistoryStore, open_store
from heeded.store.queries import HistoryFilters
from heeded.util.errors import HeededError
from heeded.util.text import pluralize

_MAX_SKIPPED_LISTED = 10


@click.command("import")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--agent",
    type=click.Choice(list_agent_names(), case_sensitive=False),
    help="Whose files these are, where they do not say. Hook payloads need it.",
)
@json_option
def import_command(paths: tuple[Path, ...], agent: str | None, as_json: bool) -> None:
    """Read files and folders into the store. Each file's format is detected, and importing twice changes nothing.

    It reads agents' transcripts and headless output, hook payloads, OTLP, ATIF, heeded's own exports, and those of
    Phoenix, LangSmith, Langfuse, Weave and Datadog.
    """
    place = get_current_place()
    with open_scanned_store() as store:
        imported = import_paths(store, place.environment, paths, agent)
    skipped = [file for file in imported.files if file.status == "skipped"]
    if len(skipped) == len(imported.files):
        lines = [
            "Nothing could be imported." if skipped else "There are no files there.",
            *_format_skip_reasons(skipped),
        ]
        raise HeededError("\n".join([*lines, "See what heeded reads with: heeded import --help"]))
    if as_json:
        print_json(imported)
    else:
        _print_import_result(place.make_screen(), imported, skipped)


def _format_skip_reasons(files: list[FileImportResult]) -> list[str]:
    """List why files were skipped, rarest reason first, as that is likeliest to be about a file that was meant."""
    counts = Counter(file.reason for file in files)
    files = sorted(files, key=lambda file: counts[file.reason])
    more = [f"  and {len(files) - _MAX_SKIPPED_LISTED:,} more"] * (len(files) > _MAX_SKIPPED_LISTED)
    return [*(f"  {file.path}: {file.reason}" for file in files[:_MAX_SKIPPED_LISTED]), *more]


def _print_import_result(screen: TerminalScreen, imported: ImportSummary, skipped: list[FileImportResult]) -> None:
    read = [file for file in imported.files if file.status == "imported"]
    if read:
        added = f"{pluralize(imported.new_sessions, 'new session')} and {pluralize(imported.new_runs, 'new run')}"
        screen.print_line(f"Imported {pluralize(len(read), 'file')}: {added}.")
        kinds = Counter((file.channel or "", ", ".join(file.agents)) for file in read)
        screen.print_table([[*kind, pluralize(count, "file")] for kind, count in kinds.most_common()])
    unchanged = len(imported.files) - len(read) - len(skipped)
    if unchanged:
        screen.print_line(f"Already in the store: {pluralize(unchanged, 'file')}.")
    for file in imported.files:
        if file.status != "skipped" and (file.reason or file.unreadable_lines):
            lost = file.reason or pluralize(file.unreadable_lines, "unreadable record")
            screen.print_line((f"Read in part: {file.path}: {lost}", "yellow"))
    if skipped:
        screen.print_line(f"Skipped {pluralize(len(skipped), 'file')}:")
        for line in _format_skip_reasons(skipped):
            screen.print_line((line, "dim"))


@click.command("export")
@click.argument("kind", metavar="FORMAT", type=click.Choice(EXPORT_FORMATS, case_sensitive=False))
@click.option("-o", "--out", type=click.Path(path_type=Path), help="The file to write, or for ATIF a folder.")
@click.option("--endpoint", metavar="URL", help="Send OTLP there. Only what it has not received yet is sent.")
@click.option("--again", is_flag=True, help="Also send what the endpoint has received before.")
@click.option("--content", is_flag=True, help="Add the start of each prompt and reply, with secrets redacted.")
@click.option("--no-evidence", is_flag=True, help="Leave out the events that let heeded import the same runs.")
@click.option("--new-secret", is_flag=True, help="Replace the secret that keys aliases. All aliases change.")
@click.option("--session", metavar="ID", help="Only the sessions whose id starts with this.")
@filter_options
@click.option("--yes", "-y", is_flag=True, help="Replace existing files, or the secret, without asking.")
@json_option
def export_command(
    kind: ExportFormat,
    out: Path | None,
    endpoint: str | None,
    again: bool,
    content: bool,
    no_evidence: bool,
    new_secret: bool,
    session: str | None,
    yes: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Write history as atif, otlp, csv, jsonl or a bundle, to stdout unless --out or --endpoint is given.

    A bundle is for a teammate: it holds no content, and hosts, paths and tasks are aliases. OTLP is JSON, or protobuf
    when the file's name ends in .pb.
    """
    filters, place = parse_filters(**given), get_current_place()
    if endpoint and (kind != "otlp" or out):
        raise HeededError("Only OTLP goes to an endpoint, and then to no file. Use: heeded export otlp --endpoint URL")
    if again and not endpoint:
        raise HeededError("--again applies only to an endpoint. Add --endpoint URL, or leave it out.")
    if kind == "bundle" and (content or no_evidence):
        raise HeededError("A bundle is evidence with no content. Leave out --content and --no-evidence.")
    if as_json and not (out or endpoint):
        raise HeededError("--json prints a summary, so the export needs another place. Add --out PATH.")
    is_folder = kind == "atif" and out is not None and (out.is_dir() or not (out.suffix == ".json" or is_stream(out)))
    if out and not is_folder:
        check_output(out)
    with open_scanned_store() as store:
        if endpoint:
            _send_to_endpoint(place, store, filters, session, endpoint, content, again, as_json)
            return
        if new_secret and not no_evidence and has_working_secret(store):
            confirm("This replaces a secret that works, so no alias will match those of earlier exports.", yes)
        aliases = None if no_evidence else load_alias_generator(store, renew=new_secret)
        with store.read_transaction():
            selection = _select_for_export(store, kind, filters, session)
            outlines = selection.iter_outlines(store, aliases, content)
            parts = iter_export_chunks(
                kind, outlines, aliases, content=content, protobuf=bool(out and out.suffix == ".pb")
            )
            if out and is_folder:
                pairs = zip(selection.sessions, parts, strict=True)
                write_outputs(((out / build_trajectory_filename(each), [part]) for (each, _), part in pairs), yes)
            elif kind == "atif" and len(selection.sessions) > 1:
                raise HeededError(
                    f"An ATIF file holds one session, and {len(selection.sessions):,} match. "
                    "Give a folder with --out, or choose one with --session ID."
                )
            elif out:
                write_outputs([(out, parts)], yes)
            else:
                sys.stdout.buffer.writelines(parts)
                sys.stdout.buffer.flush()
                return
    if as_json:
        print_json({"format": kind, "path": str(out), "sessions": len(selection.sessions), "runs": selection.runs})
    elif out and not is_stream(out):
        held = f"{pluralize(len(selection.sessions), 'session')} with {pluralize(selection.runs, 'run')}"
        place.make_screen().print_line(f"Wrote {held} to {out}.")


def _select_for_export(
    store: HistoryStore, kind: ExportFormat, filters: HistoryFilters, session: str | None
) -> ExportSelection:
    selection = select_for_export(store, kind, filters, session)
    if not selection.sessions:
        listed = "runs" if kind in ("csv", "jsonl") else "sessions"
        raise HeededError(f"No {listed} match, so nothing was exported. See what there is with: heeded {listed}")
    return selection


def _send_to_endpoint(
    place: HistoryPlace,
    store: HistoryStore,
    filters: HistoryFilters,
    session: str | None,
    endpoint: str,
    content: bool,
    again: bool,
    as_json: bool,
) -> None:
    from heeded.ingest.exchange.otlp_export import parse_traces_url, send_spans

    url = parse_traces_url(endpoint)
    # The checkpoint is written through a second connection, while this one holds a snapshot of the store.
    with store.read_transaction(), open_store(place.data) as checkpoint:
        outlines = select_for_export(store, "otlp", filters, session).iter_outlines(store, None, content)
        sent = send_spans(checkpoint, outlines, url, place.environment.variables, again)
    if as_json:
        print_json(sent)
    else:
        notes = (
            (sent.rejected, "rejected by the endpoint"),
            (sent.sent_before, "sent before"),
            (sent.waiting, "held back until their turn ends"),
        )
        rest = "".join(f"; {count:,} {note}" for count, note in notes if count)
        place.make_screen().print_line(f"Sent {pluralize(sent.sent, 'span')} to {url.netloc.decode()}{rest}.")
    if sent.rejected:
        sys.exit(1)


_MAX_CHANGING_LISTED = 20


@click.command("snapshot")
@click.argument("folder", type=click.Path(path_type=Path, resolve_path=True))
@filter_options
@click.option("--leave-out-changing", "leave_out", is_flag=True, help="Freeze the rest, and list what was left out.")
@click.option(
    "--wait",
    metavar="SECONDS",
    type=click.IntRange(0, 3600),
    default=2,
    help="How long to watch the sources for change.",
)
@click.option("--verify", is_flag=True, help="Check the snapshot in FOLDER against its manifest.")
@json_option
def snapshot_command(folder: Path, leave_out: bool, wait: int, verify: bool, as_json: bool, **given: Any) -> None:
    """Freeze sessions, runs and outcomes in FOLDER. Exits 1 while their sources are still changing."""
    place = get_current_place()
    if verify:
        sys.exit(_print_verification(place.make_screen(), folder, as_json))
    filters = parse_filters(**given)
    check_not_own(folder, os.environ)
    with open_store(place.data) as store:
        manifest, changing = create_snapshot(store, place.environment, folder, filters, wait=wait, leave_out=leave_out)
    if as_json:
        print_json({"frozen": manifest is not None, "manifest": manifest, "changing": changing})
    else:
        _print_snapshot(place.make_screen(), folder, manifest, changing)
    sys.exit(int(manifest is None))


def _print_snapshot(
    screen: TerminalScreen, folder: Path, manifest: SnapshotManifest | None, changing: list[OmittedSession]
) -> None:
    if manifest:
        counts = [pluralize(manifest.files[f"{noun}s.jsonl"].records, noun) for noun in ("session", "run", "outcome")]
        screen.print_line(f"Froze {counts[0]}, {counts[1]} and {counts[2]} in {folder}")
        screen.print_line(("digest ", "dim"), manifest.digest, indent=2)
    if changing:
        opening = "Left out" if manifest else "Nothing was frozen, because of"
        screen.print_line(f"{opening} {pluralize(len(changing), 'changing session')}:")
        screen.print_table(
            [[each.agent, each.session, each.reason] for each in changing[:_MAX_CHANGING_LISTED]], shrink=2
        )
    if not manifest:
        screen.print_line("Try again when the agents have finished, or add --leave-out-changing")


def _print_verification(screen: TerminalScreen, folder: Path, as_json: bool) -> int:
    """Verify a snapshot, print the result, and return the exit status."""
    manifest, faults = verify_snapshot(folder)
    if as_json:
        print_json({"intact": not faults, "digest": manifest.digest, "faults": faults})
    else:
        screen.print_line("It does not match its manifest." if faults else f"Intact, with digest {manifest.digest}")
        for fault in faults:
            screen.print_line(fault, indent=2)
    return int(bool(faults))
