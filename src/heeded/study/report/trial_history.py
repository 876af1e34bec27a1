"""Loads a study's trials into an in-memory store, so that `runs`, `sessions`, `why` and `show` can read them as
history.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from heeded.agents.environment import UserEnvironment
from heeded.ingest.discovery import find_sources
from heeded.ingest.reading import read_source_file
from heeded.ingest.scan import analyze_stale_sessions
from heeded.store import rows, sources
from heeded.store.database import HistoryStore, open_memory_store
from heeded.study.folder import TRANSCRIPT
from heeded.study.ledger.dataset import find_study_root
from heeded.study.ledger.entries import read_ledger
from heeded.study.ledger.trial_folders import list_attempt_entries, locate_entry_folder
from heeded.study.trial.transcripts import load_transcript_disk
from heeded.util.text import to_storable_text


@contextmanager
def open_trial_history(path: Path) -> Iterator[HistoryStore]:
    """Yield an in-memory store of the study's trials, in which each session's project is its trial's folder.

    The pilot's trials are included, but not the controls of a trigger run.
    """
    root = find_study_root(path).resolve()
    # No privacy settings lie at this path, and none are needed for what is never written.
    with open_memory_store(root / TRANSCRIPT) as store:
        for entry in list_attempt_entries(read_ledger(root)):
            _add_trial(store, locate_entry_folder(root, entry))
        yield store


def _add_trial(store: HistoryStore, folder: Path) -> None:
    transcript_folder, project = folder / TRANSCRIPT, to_storable_text(str(folder))
    disk = load_transcript_disk(transcript_folder)
    read = [
        read_source_file(disk, each, "transcript", "found")
        for each in find_sources(UserEnvironment(transcript_folder, transcript_folder, {}, False))
    ]
    if not read:
        return
    placed = [
        source._replace(tracks=[_set_project(track, project) for track in source.tracks or ()]) for source in read
    ]
    sources.save_sources(store, placed)
    analyze_stale_sessions(store)
    # Trials repeat each other's prompts and scripted replies, and none may be taken for a fork of another.
    sources.delete_all_events(store)


def _set_project(row: rows.ActorEventsRow, project: str) -> rows.ActorEventsRow:
    track = rows.ACTOR_EVENTS_DECODER.decode(row.record)
    track.project = project
    return row._replace(record=rows.encode_record(track), project=project)
