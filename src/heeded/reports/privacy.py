"""Report the privacy settings, find the sessions that `heeded forget` removes, and say what `uninstall` removed."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from heeded.document import Document
from heeded.ingest.hooks.installation import HookPlan
from heeded.model.records import Session
from heeded.reports.history import find_matching_sessions
from heeded.store import queries
from heeded.store.database import HistoryStore
from heeded.store.policy import load_policy
from heeded.store.queries import HistoryFilters
from heeded.store.recovery import iter_recovered_stores
from heeded.store.sessions import count_sessions_and_runs
from heeded.store.settings import get_settings_path
from heeded.util.errors import HeededError
from heeded.util.text import pluralize, to_storable_text

_SHORTEST_PREFIX = 4


class PrivacyState(Struct):
    settings: str
    excluded_projects: tuple[str, ...]
    retention_days: int | None
    sessions: int
    removed: int
    """The number of sessions that this command removed from the store."""


def load_privacy_state(store: HistoryStore, removed: int) -> PrivacyState:
    path = to_storable_text(get_settings_path(store.folder))
    return PrivacyState(path, *load_policy(store), count_sessions_and_runs(store)[0], removed)


def find_sessions_to_forget(store: HistoryStore, names: Sequence[str], filters: HistoryFilters) -> list[Session]:
    """Find the sessions to forget, in the store and in the corrupt stores that were set aside.

    Each name is the id of a session or a run, or a prefix of one. If filters are given too, a session must match both.
    """
    sessions: dict[tuple[str, str], Session] = {}
    ids = []
    for each in chain([store], iter_recovered_stores(store.folder)):
        for session in find_matching_sessions(each, filters):
            sessions.setdefault((session.agent, session.id), session)
        ids += [(run.id, (run.agent, run.session)) for run in queries.list_run_columns(each, filters) if names]
    ids += [(key[1], key) for key in sessions]
    chosen = {_resolve_session_key(name.strip(), ids) for name in names}
    return [session for key, session in sessions.items() if key in chosen or not names]


def _resolve_session_key(name: str, ids: list[tuple[str, tuple[str, str]]]) -> tuple[str, str]:
    found = {key for whole, key in ids if whole == name}
    if not found and len(name) >= _SHORTEST_PREFIX:
        found = {key for whole, key in ids if whole.lower().startswith(name.lower())}
    if not found:
        raise HeededError(f"There is no session or run {name!r}. List them with: heeded sessions")
    if len(found) > 1:
        raise HeededError(f"{len(found):,} sessions match {name!r}. Give more of the id, or add --agent")
    return found.pop()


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
