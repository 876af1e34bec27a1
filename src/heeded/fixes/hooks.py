"""Apply the plans that install or remove heeded's hook, and keep its script in step with them."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from heeded.fixes.journal import DataFileTexts, UndoPlan, apply_changes
from heeded.ingest import spool
from heeded.ingest.hooks.installation import (
    HookPlan,
    find_hook_receipt,
    get_receipts_path,
    load_hook_receipts,
    render_hook_receipts,
)
from heeded.ingest.hooks.script import build_hook_script, get_hook_script_path, is_script_current
from heeded.store.data_folder import FILTER_SUMS
from heeded.store.database import open_store
from heeded.util.atomic_writes import remove_if_empty, write_files
from heeded.util.file_changes import TextChange


def apply_hook_plans(
    plans: Sequence[HookPlan],
    data: Path,
    command: str | None,
    others: Sequence[TextChange] = (),
    own: DataFileTexts | None = None,
) -> None:
    """Apply the plans, making every change or none.

    `others` are further changes. `command` and `own` are as `apply_changes` takes them.
    """
    _prepare_script_and_spool((plan.agent.name for plan in plans if plan.receipt), data)
    undone = [earlier for plan in plans if not plan.receipt and (earlier := find_hook_receipt(data, plan.file))]
    own, text = dict(own or {}), render_hook_receipts(data, {plan.file: plan.receipt for plan in plans})
    if text or undone:
        own[get_receipts_path(data)] = text
    apply_changes([*(edit for plan in plans for edit in plan.edits), *others], data, command, own)
    if undone and not text:
        _remove_script(data)
    for receipt in undone:
        remove_if_empty(*map(Path, receipt.created_folders))
        spool.reset_drop_count(data, receipt.agent)


def update_script_after_undo(undone: UndoPlan, data: Path) -> None:
    """Write or remove the script if an undo put the hook back or took it out.

    The journal has no copy of the script, since an old one could lack the privacy filter.
    """
    if any(change.path == get_receipts_path(data).resolve() for change in undone.changes):
        receipts = load_hook_receipts(data)
        _prepare_script_and_spool((receipt.agent for receipt in receipts), data)
        if not receipts:
            _remove_script(data)


def _prepare_script_and_spool(agents: Iterable[str], data: Path) -> None:
    for agent in agents:
        with open_store(data):  # It makes the folder, private.
            if not is_script_current(data):
                write_files({get_hook_script_path(data): build_hook_script(filters=(data / FILTER_SUMS).exists())})
            folder = spool.get_hook_folder(data, agent)
            for each in (folder.parent.parent, folder.parent, folder):
                each.mkdir(mode=0o700, exist_ok=True)


def _remove_script(data: Path) -> None:
    get_hook_script_path(data).unlink(missing_ok=True)
    remove_if_empty(get_hook_script_path(data).parent)
