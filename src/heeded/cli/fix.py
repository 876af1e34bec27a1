"""`heeded fix`: repair add-ons, switch off the unused ones, or undo that."""

import sys
from collections.abc import Sequence

import click

from heeded.cli.context import AGENT_CHOICE, HistoryPlace, complete_addon, get_current_place, open_history
from heeded.cli.options import json_option, yes_option
from heeded.cli.output import confirm_changes, describe_changes, print_answer, recover_interrupted_edits
from heeded.fixes.hooks import update_script_after_undo
from heeded.fixes.journal import apply_undo, plan_undo
from heeded.fixes.repairs import RepairScope
from heeded.fixes.session import build_fix_document, build_undo_document, repair_addons, switch_off_unused
from heeded.ingest.hooks.installation import get_receipts_path
from heeded.reports.catalog.report import build_catalog
from heeded.reports.tally import tally_history
from heeded.store.data_folder import SWITCH_RECEIPTS
from heeded.store.queries import HistoryFilters
from heeded.util.errors import HeededError
from heeded.util.file_changes import FileChange


@click.command("fix")
@click.argument("name", required=False, shell_complete=complete_addon)
@click.option("--unused", is_flag=True, help="Switch off the add-ons that the history shows as unused.")
@click.option("--undo", is_flag=True, help="Restore the files of the last fix, unless one has changed since.")
@click.option("--agent", type=AGENT_CHOICE, help="Change only what concerns this agent.")
@yes_option
@json_option
def fix_command(name: str | None, unused: bool, undo: bool, agent: str | None, yes: bool, as_json: bool) -> None:
    """Make the repairs that have one right answer, for all add-ons or for NAME.

    It shows the diff and asks, and then probes the agent to see that the repair works.
    """
    if undo and (name is not None or unused or agent):
        raise HeededError(
            "--undo takes back the whole last fix, so it takes no name or other mode. Try: heeded fix --undo"
        )
    if name is not None and not name.strip():
        raise HeededError("The name is empty. To repair every add-on, run: heeded fix")
    place = get_current_place()
    recover_interrupted_edits(place)
    if undo:
        _undo_last_fix(place, yes, as_json)
        return
    with open_history(place) as (_, store, _):
        scope = RepairScope(place.environment, tally_history(store, HistoryFilters(), []), agent)
        usages = build_catalog(place.environment, None, None, store).usages if unused else []

    def approve(changes: Sequence[FileChange], purposes: Sequence[str], is_first: bool) -> bool:
        if is_first:
            confirm_changes(changes, purposes, yes, as_json)
            return True
        try:
            confirm_changes(changes, purposes, yes, as_json, "Nothing more was changed.")
        except click.exceptions.Exit:
            return False  # What the earlier rounds changed must still be reported.
        return True

    if unused:
        result = switch_off_unused(scope, name, usages, place.data, approve)
    else:
        result = repair_addons(scope, name, place.data, approve)
    answer = {"changes": describe_changes(result.changes), "fixed": result.fixed, "left": result.left}
    print_answer(as_json, answer, lambda: build_fix_document(result, name, unused=unused), place)
    if any(addon.has_failed for addon in result.fixed):
        sys.exit(1)


def _undo_last_fix(place: HistoryPlace, yes: bool, as_json: bool) -> None:
    plan = plan_undo(place.data)
    # heeded's own records are restored too, but are of no interest to the user.
    own = {path.resolve() for path in (get_receipts_path(place.data), place.data / SWITCH_RECEIPTS)}
    shown = [change for change in plan.changes if change.path not in own] if plan else []
    if plan:
        confirm_changes(shown, [f"This undoes: {plan.entry.command}"], yes, as_json)
        apply_undo(plan, place.data)
        update_script_after_undo(plan, place.data)
    answer = {
        "undone": plan and plan.entry.command,
        "changes": describe_changes(shown),
        "earlier": plan.earlier if plan else 0,
    }
    print_answer(as_json, answer, lambda: build_undo_document(plan), place)
