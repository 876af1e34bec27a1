"""Telling the store where a study lies, so that the web view can list it before it has a verdict."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from heeded.evidence.errors import HeededError
from heeded.evidence.text import storable
from heeded.store.database import data_folder, open_store
from heeded.store.study_folders import remember_folder
from heeded.study.ledger.dataset import read_registration, study_root
from heeded.study.ledger.entries import read_ledger
from heeded.study.trigger_runs import holds_measurement


def add_folder(path: Path, data: Path) -> None:
    root = (path if holds_measurement(path) else study_root(path)).resolve()
    _store(root, data)


def remember(root: Path, variables: Mapping[str, str]) -> None:
    """A store that cannot take it must not stop a study."""
    with suppress(HeededError):
        _store(root.resolve(), data_folder(variables))


def _store(root: Path, data: Path) -> None:
    registration, _ = read_registration(read_ledger(root))
    with open_store(data) as store, store.writing():
        if not remember_folder(store, storable(str(root)), registration.id if registration else None):
            raise HeededError(f"{root} lies in an excluded project. Move it, or see: heeded privacy")
