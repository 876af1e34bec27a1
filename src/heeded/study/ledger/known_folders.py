"""Saves a study's location in the store, so that the web view can list the study before it has a verdict."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from heeded.store.database import find_data_folder, open_store
from heeded.store.results import save_study_folder
from heeded.study.folder import is_trigger_folder
from heeded.study.ledger.dataset import find_study_root, read_registration
from heeded.study.ledger.entries import read_ledger
from heeded.util.errors import HeededError
from heeded.util.text import to_storable_text


def add_study_folder(path: Path, data: Path) -> None:
    """Save the location of a study or a trigger measurement in the store in the data folder `data`."""
    root = (path if is_trigger_folder(path) else find_study_root(path)).resolve()
    _save_location(root, data)


def remember_study_folder(root: Path, variables: Mapping[str, str]) -> None:
    """Save the study's location in the store if possible. A problem with the store must not stop a study."""
    with suppress(HeededError):
        _save_location(root.resolve(), find_data_folder(variables))


def _save_location(root: Path, data: Path) -> None:
    registration, _ = read_registration(read_ledger(root))
    with open_store(data) as store, store.write_transaction():
        if not save_study_folder(store, to_storable_text(str(root)), registration.id if registration else None):
            raise HeededError(f"{root} lies in an excluded project. Move it, or see: heeded privacy")
