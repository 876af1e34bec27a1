"""Report the privacy settings, and find the sessions that `heeded forget` should remove."""

from collections.abc import Sequence
from itertools import chain

from msgspec import Struct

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
from heeded.util.text import to_storable_text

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
