"""Build the documents of `heeded privacy` and `uninstall`."""

from pathlib import Path
from typing import NamedTuple

from heeded.document import Document
from heeded.ingest.hooks.installation import HookPlan
from heeded.reports.privacy import PrivacyState
from heeded.util.text import pluralize


class UninstallResult(NamedTuple):
    """What `heeded uninstall` removed, and the names of the files that it left in the `data` folder."""

    hooks: list[HookPlan]
    decision_hooks: list[HookPlan]
    stopped: bool
    deleted: int
    data: Path
    keeps_data: bool
    left: list[str]
    problems: list[str]


def build_privacy_document(state: PrivacyState) -> Document:
    document = Document()
    if state.removed:
        document.add_line(
            f"Removed {pluralize(state.removed, 'session')} from the store. The agents' own files are untouched."
        )
    rows = [["excluded" * (index == 0), folder] for index, folder in enumerate(state.excluded_projects or ["nothing"])]
    rows += [["kept", f"for {pluralize(state.retention_days, 'day')}" if state.retention_days else "forever"]]
    document.add_table(
        [*rows, ["stored", pluralize(state.sessions, "session")], ["settings", state.settings]], shrink=1
    )
    return document


def build_uninstall_document(done: UninstallResult) -> Document:
    document = Document()
    for plan in done.hooks:
        document.add_line(f"Removed the hook from {plan.agent.title}.")
    for plan in done.decision_hooks:
        document.add_line(f"Removed the hook for decision records from {plan.file}.")
    if done.stopped:
        document.add_line("Stopped the background process.")
    if done.deleted:
        document.add_line("Deleted heeded's data.")
    if not (done.hooks or done.decision_hooks or done.stopped or done.deleted):
        document.add_line("There was nothing to remove.")
    if done.left:
        document.add_line(
            f"Kept {done.data}." if done.keeps_data else f"Kept in {done.data}, as not heeded's: {', '.join(done.left)}"
        )
    for refusal in done.problems:
        document.add_line((refusal, "warning"))
    document.add_line(
        "To remove the program itself, use what installed it, such as: ", ("pipx uninstall heeded", "command")
    )
    return document
