"""Identify, protect and delete heeded's own files in the data folder.

HEEDED_DATA may name a folder that holds other files too.
"""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from heeded.addons.rulebook import MODEL_RULES_FOLDER
from heeded.agents import list_agent_names
from heeded.ingest import spool
from heeded.ingest.hooks.installation import get_receipts_path
from heeded.ingest.hooks.script import get_hook_script_path
from heeded.store.corruption import list_set_aside_files
from heeded.store.data_folder import IMPROVEMENTS_FOLDER, OWN_FILES, STORE_FILE, TASK_SETUPS_FOLDER
from heeded.store.database import find_data_folder
from heeded.store.settings import get_settings_path, read_settings
from heeded.util.atomic_writes import remove_if_empty
from heeded.util.errors import HeededError


def list_own_files(data: Path) -> list[Path]:
    spooled = (file for folder in _list_spool_folders(data) if folder.is_dir() for file in folder.iterdir())
    named = (
        *_list_named_files(data),
        *_list_settings_file(data),
        *_list_model_rules(data),
        *list_improvement_files(data),
    )
    return [
        file for file in (*named, *spooled, *_list_setup_locks(data), *list_set_aside_files(data)) if file.is_file()
    ]


def check_not_own(path: Path, variables: Mapping[str, str]) -> None:
    """Refuse a path that leads to one of heeded's files, or to where one would be.

    Any folder that holds a store counts.
    """
    target = Path(os.path.realpath(path))
    others = (folder for folder in target.parents if os.path.isfile(folder / STORE_FILE))
    for data in (find_data_folder(variables), *others):
        if _is_own(target, data):
            raise HeededError(f"{path} leads to heeded's own data in {data}, so nothing was written. Name another.")


def _is_own(target: Path, data: Path) -> bool:
    named = (*_list_named_files(data), get_settings_path(data), data / IMPROVEMENTS_FOLDER)
    places = (*named, spool.get_otlp_folder(data).parent, data / TASK_SETUPS_FOLDER, *list_set_aside_files(data))
    if any(target.is_relative_to(os.path.realpath(place)) for place in places):
        return True
    is_linked = os.path.isfile(target) and target.stat().st_nlink > 1
    return is_linked and any(file.samefile(target) for file in list_own_files(data))


def delete_own_files(data: Path) -> None:
    """Delete heeded's files from the data folder. A folder that may hold other files is removed only if it is empty."""
    doomed = list_own_files(data)
    if doomed:
        folders = _list_spool_folders(data)
        for lock in _list_setup_locks(data):
            for ending in ("", ".draft"):
                shutil.rmtree(lock.with_suffix(ending), ignore_errors=True)
        for file in doomed:
            file.unlink(missing_ok=True)
        remove_if_empty(
            *folders,
            *(folder.parent for folder in folders),
            get_hook_script_path(data).parent,
            data / TASK_SETUPS_FOLDER,
            data / MODEL_RULES_FOLDER,
            data / IMPROVEMENTS_FOLDER,
            data,
        )


def _list_named_files(data: Path) -> list[Path]:
    return [*(data / name for name in OWN_FILES), get_hook_script_path(data), get_receipts_path(data)]


def _list_setup_locks(data: Path) -> list[Path]:
    return list((data / TASK_SETUPS_FOLDER).glob("[0-9a-f]" * 64 + ".lock"))


def _list_model_rules(data: Path) -> list[Path]:
    return list((data / MODEL_RULES_FOLDER).glob("[0-9a-f]" * 12 + ".*"))


def list_improvement_files(data: Path) -> list[Path]:
    """List the proposals of `heeded improve`, with any that a killed process left half written."""
    return list((data / IMPROVEMENTS_FOLDER).glob("*" + "[0-9a-f]" * 12 + ".proposal*"))


def _list_spool_folders(data: Path) -> list[Path]:
    """List the spool folders.

    That of an added agent whose package was uninstalled is recognised by its `.used` file.
    """
    hooks = [spool.get_hook_folder(data, agent) for agent in list_agent_names()]
    tallied = (tally.parent for tally in hooks[0].parent.glob("*/.used"))
    return list(dict.fromkeys([*hooks, *tallied, spool.get_otlp_folder(data)]))


def _list_settings_file(data: Path) -> list[Path]:
    """List `settings.toml` only if its content is heeded's, since the name is a common one."""
    try:
        read_settings(data)
    except HeededError:
        return []
    return [get_settings_path(data)]
