"""Add the hook to an agent's settings in one repository, and remove it.

The data folder lists the repositories that have the hook, so that `heeded uninstall` finds them from anywhere.
"""

import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from heeded.agents.hook_setup import (
    JsonHookHandler,
    JsonHookInstaller,
    SettingsDocument,
    build_unusable_file_error,
    read_document,
)
from heeded.decisions.delivery import build_hook_definition
from heeded.decisions.history import DecisionRepository
from heeded.decisions.upkeep import FOLDER, find_hook_folder
from heeded.fixes.hooks import apply_hook_plans
from heeded.fixes.receipts import EditReceipt, load_edit_receipts, update_edit_receipts
from heeded.ingest.hooks.installation import HookPlan, UndoPatch
from heeded.store.data_folder import DECISION_RECEIPTS, HOOKED_REPOSITORIES
from heeded.util.atomic_writes import list_missing_folders, remove_if_empty, write_files
from heeded.util.errors import HeededError
from heeded.util.file_changes import TextChange

_SETTINGS_FILES = {
    "claude-code": ".claude/settings.local.json",
    "codex": ".codex/hooks.json",
    "gemini-cli": ".gemini/settings.json",
}
_WHOLE_FILES = {
    "copilot-cli": ".github/hooks/decision-records.json",
    "opencode": ".opencode/plugins/decision-records.js",
}
_FILES = _SETTINGS_FILES | _WHOLE_FILES
_EDITOR = JsonHookInstaller(home=lambda environment: environment.project, file="", fields={})
_OWN_PATH_MARKER = f"/{FOLDER}/"


def plan_hook_edit(top: Path, agent_name: str, data: Path, *, is_wanted: bool) -> TextChange:
    """Plan the edit that adds the hook to an agent, or removes it. Its texts are equal if there is nothing to do."""
    _, text = build_hook_definition(agent_name, find_hook_folder(top))
    now = read_document(top / _FILES[agent_name])
    if agent_name in _WHOLE_FILES:
        is_foreign = now.text is not None and _OWN_PATH_MARKER not in now.text
        if is_foreign and is_wanted:
            raise build_unusable_file_error(now.path, "heeded did not write it")
        return TextChange(now.path, now.text, text if is_wanted else now.text if is_foreign else None)
    ((event, (entry,)),) = json.loads(text)["hooks"].items()
    own = [handler.value for handler in _EDITOR.iter_handlers(now) if _is_decision_handler(handler)]
    if own == (entry["hooks"] if is_wanted else []):
        return TextChange(now.path, now.text, now.text)
    rest = _EDITOR.remove_handlers(now, _is_decision_handler)
    if is_wanted:
        return TextChange(now.path, now.text, _EDITOR.add_entry(rest, event, entry).text)
    receipt = load_edit_receipts(data / DECISION_RECEIPTS).get(str(now.path))
    if receipt:
        return TextChange(now.path, now.text, receipt.mend.apply_patch(rest.text))
    return TextChange(now.path, now.text, None if _is_empty_settings(rest) else rest.text)


def apply_hook_edits(edits: Sequence[TextChange], data: Path, beside: Sequence[HookPlan] = ()) -> None:
    """Make the edits and record how to undo them, all or none. `beside` are other plans in the same change."""
    file = data / DECISION_RECEIPTS
    earlier = load_edit_receipts(file)
    changes = {str(edit.path): _build_receipt(edit, earlier.get(str(edit.path))) for edit in edits}
    with update_edit_receipts(file, changes) as receipts:
        apply_hook_plans(beside, data, None, edits, receipts if edits else None)


def _build_receipt(edit: TextChange, earlier: EditReceipt | None) -> EditReceipt | None:
    if _OWN_PATH_MARKER not in (edit.after or ""):
        return None
    if _OWN_PATH_MARKER in (edit.before or ""):
        return earlier
    is_shared = any(map(edit.path.match, _SETTINGS_FILES.values()))
    undone = (
        _EDITOR.remove_handlers(SettingsDocument(edit.path, edit.after), _is_decision_handler).text
        if is_shared
        else None
    )
    return EditReceipt(
        UndoPatch.from_texts(undone, edit.before), [str(folder) for folder in list_missing_folders(edit.path)]
    )


def list_hooked_agents(top: Path) -> list[str]:
    paths = {name: top / file for name, file in _FILES.items()}
    return [name for name, path in paths.items() if path.is_file() and _OWN_PATH_MARKER.encode() in path.read_bytes()]


def _is_decision_handler(handler: JsonHookHandler) -> bool:
    return isinstance(handler.value, dict) and _OWN_PATH_MARKER in str(handler.value.get("command"))


def _is_empty_settings(document: SettingsDocument) -> bool:
    return "".join((document.text or "").split()) == "{}" and not document.path.is_symlink()


def remember_repository(data: Path, top: Path) -> None:
    _save_repositories(data, {*_load_repositories(data), top})


def clear_if_unused(data: Path, top: Path) -> None:
    """Delete the hook's folder and forget the repository, if no agent has the hook there any more."""
    if not list_hooked_agents(top):
        shutil.rmtree(find_hook_folder(top), ignore_errors=True)
        _save_repositories(data, _load_repositories(data) - {top})


def plan_hook_removals(data: Path, here: Path) -> dict[Path, dict[str, TextChange]]:
    """Plan the hook's removal, by repository and agent.

    The repository around `here` is included, since it may have moved after it was listed.
    """
    tops = {top for top in _load_repositories(data) if (top / ".git").exists()}
    with suppress(HeededError):
        tops.add(DecisionRepository(here).top)
    return {
        top: {name: plan_hook_edit(top, name, data, is_wanted=False) for name in names}
        for top in sorted(tops)
        if (names := list_hooked_agents(top)) or top in _load_repositories(data)
    }


def _load_repositories(data: Path) -> set[Path]:
    """Load the list of repositories. A corrupt list reads as empty: a hook can still be removed from within its own."""
    try:
        return set(map(Path, json.loads((data / HOOKED_REPOSITORIES).read_bytes())))
    except (OSError, ValueError, TypeError):
        return set()


def _save_repositories(data: Path, tops: set[Path]) -> None:
    write_files({data / HOOKED_REPOSITORIES: json.dumps(sorted(map(str, tops))) if tops else None})
    remove_if_empty(data)
