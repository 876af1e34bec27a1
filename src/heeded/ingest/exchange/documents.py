"""Build the document of an import."""

from collections import Counter

from heeded.document import Document
from heeded.ingest.exchange.importer import FileImportResult, ImportSummary
from heeded.util.text import pluralize

_MAX_SKIPPED_LISTED = 10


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
