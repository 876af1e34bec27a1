"""Build the documents of `heeded hooks`."""

from heeded.document import Document, TableCell, TextStyle
from heeded.document.formatting import format_minute
from heeded.ingest.hooks.installation import HookInstallState, HookPlan
from heeded.util.text import pluralize

_STATE_STYLES: dict[str, TextStyle] = {"installed": "good", "absent": "muted"}


def build_hook_status_document(states: list[HookInstallState]) -> Document:
    document = Document()
    rows: list[tuple[TableCell, ...]] = [
        (
            each.agent,
            (each.state, _STATE_STYLES.get(each.state, "warning")),
            format_minute(each.installed_at) if each.installed_at else "",
            f"{each.waiting:,}",
            f"{each.dropped:,}",
            each.file,
        )
        for each in states
    ]
    document.add_table(rows, header=("Agent", "Hook", "Since", "Waiting", "Dropped", "File"), right="   rr", shrink=5)
    for each in states:
        if each.problem:
            document.add_heading(f"{each.agent}: ", each.problem)
        if each.dropped:
            document.add_heading(
                f"{each.agent}: ",
                f"{pluralize(each.dropped, 'payload')} did not fit in the spool, "
                f"the last at {format_minute(each.last_drop)}. "
                "Transcripts are read all the same. To keep the spool drained, run: heeded start",
            )
    if all(each.state == "absent" for each in states):
        document.add_gap()
        document.add_line("To add the hook, run: ", ("heeded hooks install", "command"))
    return document


def build_hook_change_document(
    results: list[tuple[HookPlan, HookInstallState, bool]], changed_message: str, unchanged_message: str
) -> Document:
    """Say for each agent whether its hook changed, and what problem remains."""
    document = Document()
    for plan, now, is_changed in results:
        document.add_line((f"{plan.agent.title}: ", "strong"), changed_message if is_changed else unchanged_message)
        if now.problem:
            document.add_line((now.problem, "warning"), indent=2)
    return document
