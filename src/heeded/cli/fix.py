"""`heeded fix`: repair add-ons, switch off the unused ones, enforce a line, or undo that."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import click

from heeded.cli.context import AGENT_CHOICE, HistoryPlace, complete_addon, get_current_place, open_history
from heeded.cli.options import json_option, yes_option
from heeded.cli.output import confirm_changes, describe_changes, print_answer, print_document, recover_interrupted_edits
from heeded.document import Document
from heeded.fixes.hooks import update_script_after_undo
from heeded.fixes.journal import apply_undo, plan_undo
from heeded.fixes.repairs import RepairScope
from heeded.fixes.session import build_fix_document, build_undo_document, repair_addons
from heeded.fixes.unused import plan_unused, switch_off_unused, withdraw_after_undo
from heeded.ingest.hooks.installation import get_receipts_path
from heeded.reports.tally import tally_history
from heeded.store.data_folder import ENFORCED_RULES, ENFORCING_RECEIPTS, ENFORCING_SCRIPT, SWITCH_RECEIPTS
from heeded.store.queries import HistoryFilters
from heeded.util.errors import HeededError
from heeded.util.file_changes import FileChange


@click.command("fix")
@click.argument("name", required=False, shell_complete=complete_addon)
@click.option(
    "--unused", is_flag=True, help="Switch off the add-ons that the history shows as unused, and say what that saves."
)
@click.option(
    "--enforce",
    metavar="LINE",
    type=click.IntRange(1),
    help="Install a hook that blocks what this line of NAME forbids.",
)
@click.option("--stop-enforcing", "release", metavar="LINE", type=click.IntRange(1), help="Stop enforcing this line.")
@click.option("--undo", is_flag=True, help="Restore the files of the last fix, unless one has changed since.")
@click.option("--agent", type=AGENT_CHOICE, help="Change only what concerns this agent.")
@yes_option
@json_option
def fix_command(
    name: str | None,
    unused: bool,
    enforce: int | None,
    release: int | None,
    undo: bool,
    agent: str | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Make the repairs that have one right answer, for all add-ons or for NAME.

    It shows the diff and asks, and then probes the agent to see that the repair works. With NAME, it
    also applies the text that `heeded improve` proposed for it. With --enforce, it
    turns a line of an instruction file or a skill into a hook that blocks the agent's call.
    """
    if undo and (name is not None or unused or enforce or release or agent):
        raise HeededError(
            "--undo takes back the whole last fix, so it takes no name or other mode. Try: heeded fix --undo"
        )
    if name is not None and not name.strip():
        raise HeededError("The name is empty. To repair every add-on, run: heeded fix")
    if sum(map(bool, (unused, enforce, release))) > 1:
        raise HeededError("--unused, --enforce and --stop-enforcing are different fixes. Give one of them.")
    if (enforce or release) and name is None:
        raise HeededError("Name the file or skill that has the line, as in: heeded fix CLAUDE.md --enforce 12")
    place = get_current_place()
    recover_interrupted_edits(place)
    if undo:
        _undo_last_fix(place, yes, as_json)
        return
    if name and enforce:
        _enforce_line(place, name, enforce, agent, yes, as_json)
        return
    if name and release:
        _stop_enforcing(place, name, release, agent, yes, as_json)
        return
    with open_history(place) as (_, store, _):
        scope = RepairScope(place.environment, tally_history(store, HistoryFilters(), []), agent)
        plan = plan_unused(store, scope, name, place.data) if unused else None

    def approve(changes: Sequence[FileChange], purposes: Sequence[str], is_required: bool) -> bool:
        if is_required:
            confirm_changes(changes, purposes, yes, as_json)
            return True
        try:
            confirm_changes(changes, purposes, yes, as_json, "This change was not made.")
        except click.exceptions.Exit:
            return False  # What the earlier rounds changed must still be reported.
        return True

    if plan:
        result = switch_off_unused(plan, scope, place.data, partial(confirm_changes, yes=yes, as_json=as_json))
    else:
        result = repair_addons(scope, name, place.data, approve)
    answer = {"changes": describe_changes(result.changes), "fixed": result.fixed, "left": result.left}
    answer |= {"savings": plan.forecast} if plan else {}
    answer |= {key: value for key, value in (("improved", result.improved), ("proposed", result.proposed)) if value}
    if result.is_declined and not result.changes:
        sys.exit(1)
    print_answer(as_json, answer, lambda: build_fix_document(result, name, unused=unused), place)
    if any(addon.has_failed for addon in (*result.fixed, *result.improved)):
        sys.exit(1)


def _enforce_line(place: HistoryPlace, name: str, line: int, agent: str | None, yes: bool, as_json: bool) -> None:
    from heeded.fixes.enforcing import session

    with open_history(place) as (_, store, _):
        prepared = session.prepare_line(store, place.environment, name, line, agent)
    if not (yes and as_json):
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            print_document(session.build_preview_document(prepared.described, prepared.label), place)

    def confirm(changes: Sequence[FileChange]) -> None:
        confirm_changes(changes, [] if changes else ["The hook is in place, and gets this line's rules."], yes, as_json)

    enforced, changes, is_changed = session.enforce_line(prepared, place.environment, place.data, confirm)
    answer = {"changes": describe_changes(changes), "enforced": enforced}
    build = partial(session.build_enforced_document, enforced, prepared.label, is_changed=is_changed)
    print_answer(as_json, answer, build, place)
    if enforced.has_failed:
        sys.exit(1)


def _stop_enforcing(place: HistoryPlace, name: str, line: int, agent: str | None, yes: bool, as_json: bool) -> None:
    from heeded.fixes.enforcing.session import stop_enforcing

    def confirm(changes: Sequence[FileChange]) -> None:
        confirm_changes(changes, [f"This stops enforcing line {line} of {name}."], yes, as_json)

    rules, changes = stop_enforcing(name, line, agent, place.environment, place.data, confirm)
    answer = {"changes": describe_changes(changes), "stopped": {"file": rules[0].file, "line": line}}
    print_answer(as_json, answer, lambda: Document.from_line(f"{rules[0].file}:{line} is no longer enforced."), place)


def _undo_last_fix(place: HistoryPlace, yes: bool, as_json: bool) -> None:
    plan = plan_undo(place.data)
    # heeded's own records are restored too, but are of no interest to the user.
    names = SWITCH_RECEIPTS, ENFORCED_RULES, ENFORCING_RECEIPTS, ENFORCING_SCRIPT, Path(ENFORCED_RULES).parent
    own = {path.resolve() for path in (get_receipts_path(place.data), *(place.data / name for name in names))}
    shown = [change for change in plan.changes if change.path not in own] if plan else []
    if plan:
        confirm_changes(shown, [f"This undoes: {plan.entry.command}"], yes, as_json)
        apply_undo(plan, place.data)
        update_script_after_undo(plan, place.data)
        withdraw_after_undo(plan, place.data)
    answer = {
        "undone": plan and plan.entry.command,
        "changes": describe_changes(shown),
        "earlier": plan.earlier if plan else 0,
    }
    print_answer(as_json, answer, lambda: build_undo_document(plan), place)
