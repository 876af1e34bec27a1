"""A study's trials as history of their own, for `runs`, `sessions`, `why` and `show`. Nothing of it is stored."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from heeded.agents.environment import Environment
from heeded.collect.discovery import find_sources
from heeded.collect.reading import read_file
from heeded.collect.scan import explain_stale
from heeded.evidence.text import storable
from heeded.store import rows, sources
from heeded.store.database import Store, migrate
from heeded.study.folder import TRANSCRIPT
from heeded.study.ledger.dataset import study_root
from heeded.study.ledger.entries import read_ledger
from heeded.study.ledger.trial_folders import folder_of
from heeded.study.trial.transcripts import disk_of
from heeded.study.trigger_runs import played_in


@contextmanager
def trial_history(path: Path) -> Iterator[Store]:
    """Each session's project is its trial's folder. The pilot's trials are among them, but no trigger control."""
    root = study_root(path).resolve()
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
        # No privacy settings lie at this path, and none are needed for what is never written.
        store = Store(root / TRANSCRIPT, connection)
        migrate(store)
        for entry in played_in(read_ledger(root)):
            _add(store, folder_of(root, entry))
        yield store


def _add(store: Store, folder: Path) -> None:
    kept, project = folder / TRANSCRIPT, storable(str(folder))
    disk = disk_of(kept)
    read = [read_file(disk, each, "transcript", "found") for each in find_sources(Environment(kept, kept, {}, False))]
    if not read:
        return
    placed = [source._replace(tracks=[_placed(track, project) for track in source.tracks or ()]) for source in read]
    sources.save_sources(store, placed)
    explain_stale(store)
    # Trials repeat each other's prompts and scripted replies, and none may be taken for a fork of another.
    store.db.execute("DELETE FROM tracks")


def _placed(row: rows.TrackRow, project: str) -> rows.TrackRow:
    track = rows.TRACK.decode(row.record)
    track.project = project
    return row._replace(record=rows.encode(track), project=project)
