"""Change the privacy settings or forget sessions, and purge the store accordingly."""

import os
from collections.abc import Collection, Iterable

from heeded.ingest import spool
from heeded.ingest.hooks.script import update_filter
from heeded.ingest.scan import analyze_stale_sessions
from heeded.store import purge
from heeded.store.corruption import FORGOTTEN
from heeded.store.database import HistoryStore
from heeded.store.policy import PrivacyPolicy, accept_policy, expand_path_forms, load_policy
from heeded.store.purge import bar_messages, remove_stored_copies, rewrite_set_aside
from heeded.store.settings import change_setting
from heeded.util.errors import HeededError

_READER_SECONDS = 15
"""How long a command waits for a server to finish the page that it is rendering."""


def add_exclusions(policy: PrivacyPolicy, folders: Iterable[str]) -> PrivacyPolicy:
    """Return the policy with these folders excluded too."""
    excluded = list(policy.excluded)
    for folder in map(_to_absolute_folder, folders):
        if not any(expand_path_forms(folder) & expand_path_forms(other) for other in excluded):
            excluded.append(folder)
    return policy._replace(excluded=tuple(excluded))


def exclude_folders(store: HistoryStore, folders: Iterable[str]) -> None:
    """Exclude folders and purge their history. The user must already have agreed to what this removes."""
    with store.hold_scan_lock():
        _change_privacy_setting(
            store, "excluded_projects", list(add_exclusions(load_policy(store), folders).excluded), is_agreed=True
        )


def apply_edited_settings(store: HistoryStore) -> None:
    """Put a manual edit of the settings into effect. The user must already have agreed to what this removes."""
    with store.hold_scan_lock():
        accept_policy(store, load_policy(store))
        _enforce_policy(store)


def include_folders(store: HistoryStore, folders: Iterable[str]) -> None:
    """Lift the exclusion of folders."""
    with store.hold_scan_lock():
        excluded = load_policy(store).excluded
        lifted: set[str] = set()
        for folder in map(_to_absolute_folder, folders):
            same = [other for other in excluded if expand_path_forms(folder) & expand_path_forms(other)]
            if not same:
                raise HeededError(f"{folder} is not one of the excluded folders. List them with: heeded privacy")
            lifted.update(same)
        _change_privacy_setting(
            store, "excluded_projects", [folder for folder in excluded if folder not in lifted], is_agreed=False
        )


def set_retention(store: HistoryStore, days: int | None) -> None:
    """Set the retention period and purge older history. The user must already have agreed to what this removes."""
    with store.hold_scan_lock():
        _change_privacy_setting(store, "retention_days", days, is_agreed=True)


def forget_sessions(store: HistoryStore, sessions: Collection[tuple[str, str]]) -> None:
    """Remove sessions permanently, each given as an agent's name and a session id.

    With no sessions, only the unreadable data in set-aside stores is removed.
    """
    with store.hold_scan_lock():
        with store.write_transaction():
            for agent, session in sessions:
                bar_messages(store, agent, session)
                purge.bar_session(store, agent, session, FORGOTTEN)
            remove_stored_copies(store)
            store.set_meta("wipe", "tables")  # Also for a session that only a set-aside store holds.
            store.back_up_bars()
        update_filter(store.folder, load_policy(store), (session for _, session in sessions))
        _enforce_policy(store)
        if not sessions:
            rewrite_set_aside(store, load_policy(store), always=True)


def _change_privacy_setting(store: HistoryStore, key: str, value: object, *, is_agreed: bool) -> None:
    change_setting(store.folder, "privacy", key, value)
    if is_agreed:
        accept_policy(store, load_policy(store))
    _enforce_policy(store)


def _enforce_policy(store: HistoryStore) -> None:
    analyze_stale_sessions(store)
    store.back_up_bars()
    spool.delete_partial_files(store.folder)
    purge.truncate_wal(store, _READER_SECONDS)


def _to_absolute_folder(folder: str) -> str:
    if not folder.strip() or "*" in folder or not folder.isprintable():
        raise HeededError(f"{folder!r} does not name one folder. Give its path, such as ~/work/client")
    return folder if folder[1:3] in (":/", ":\\") else os.path.abspath(os.path.expanduser(folder))
