"""Build the documents of an import, of sending spans to an endpoint, and of a snapshot."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from heeded.document import Document
from heeded.ingest.exchange.importer import FileImportResult, ImportSummary
from heeded.ingest.exchange.snapshots import OmittedSession, SnapshotManifest
from heeded.util.text import pluralize

if TYPE_CHECKING:
    from heeded.ingest.exchange.otlp_export import SpanSendSummary

_MAX_SKIPPED_LISTED = 10
_MAX_CHANGING_LISTED = 20


def build_import_document(imported: ImportSummary, skipped: list[FileImportResult]) -> Document:
    document = Document()
    read = [file for file in imported.files if file.status == "imported"]
    if read:
        added = f"{pluralize(imported.new_sessions, 'new session')} and {pluralize(imported.new_runs, 'new run')}"
        document.add_line(f"Imported {pluralize(len(read), 'file')}: {added}.")
        kinds = Counter((file.channel or "", ", ".join(file.agents)) for file in read)
        document.add_table([[*kind, pluralize(count, "file")] for kind, count in kinds.most_common()])
    unchanged = len(imported.files) - len(read) - len(skipped)
    if unchanged:
        document.add_line(f"Already in the store: {pluralize(unchanged, 'file')}.")
    for file in imported.files:
        if file.status != "skipped" and (file.reason or file.unreadable_lines):
            lost = file.reason or pluralize(file.unreadable_lines, "unreadable record")
            document.add_line((f"Read in part: {file.path}: {lost}", "warning"))
    if skipped:
        document.add_line(f"Skipped {pluralize(len(skipped), 'file')}:")
        for line in format_skip_reasons(skipped):
            document.add_line((line, "muted"))
    return document


def format_skip_reasons(files: list[FileImportResult]) -> list[str]:
    """List why files were skipped, rarest reason first, as that is likeliest to be about a file that was meant."""
    counts = Counter(file.reason for file in files)
    files = sorted(files, key=lambda file: counts[file.reason])
    more = [f"  and {len(files) - _MAX_SKIPPED_LISTED:,} more"] * (len(files) > _MAX_SKIPPED_LISTED)
    return [*(f"  {file.path}: {file.reason}" for file in files[:_MAX_SKIPPED_LISTED]), *more]


def build_sending_document(sent: "SpanSendSummary", host: str) -> Document:
    document = Document()
    notes = (
        (sent.rejected, "rejected by the endpoint"),
        (sent.sent_before, "sent before"),
        (sent.waiting, "held back until their turn ends"),
    )
    rest = "".join(f"; {count:,} {note}" for count, note in notes if count)
    document.add_line(f"Sent {pluralize(sent.sent, 'span')} to {host}{rest}.")
    return document


def build_snapshot_document(
    folder: Path, manifest: SnapshotManifest | None, changing: list[OmittedSession]
) -> Document:
    document = Document()
    if manifest:
        counts = [pluralize(manifest.files[f"{noun}s.jsonl"].records, noun) for noun in ("session", "run", "outcome")]
        document.add_line(f"Froze {counts[0]}, {counts[1]} and {counts[2]} in {folder}")
        document.add_line(("digest ", "muted"), manifest.digest, indent=2)
    if changing:
        opening = "Left out" if manifest else "Nothing was frozen, because of"
        document.add_line(f"{opening} {pluralize(len(changing), 'changing session')}:")
        document.add_table(
            [[each.agent, each.session, each.reason] for each in changing[:_MAX_CHANGING_LISTED]], shrink=2
        )
    if not manifest:
        document.add_line("Try again when the agents have finished, or add --leave-out-changing")
    return document


def build_verification_document(manifest: SnapshotManifest, problems: list[str]) -> Document:
    document = Document()
    document.add_line("It does not match its manifest." if problems else f"Intact, with digest {manifest.digest}")
    for problem in problems:
        document.add_line(problem, indent=2)
    return document
