"""`heeded privacy`, `forget` and `uninstall`: limit or remove what heeded stores."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from heeded.agents import get_agent
from heeded.cli.context import (
    filter_options,
    format_corrupt_store_warning,
    get_current_place,
    open_scanned_store,
    warn_if_unwiped,
)
from heeded.cli.options import json_option, make_yes_option, yes_option
from heeded.cli.output import confirm, confirm_plans, describe_plan, print_answer
from heeded.decisions.installation import apply_hook_edits, clear_if_unused, plan_hook_removals
from heeded.document import Document
from heeded.enforcement.installation import plan_total_removal
from heeded.fixes.journal import apply_changes
from heeded.ingest import daemon, privacy
from heeded.ingest.data_files import delete_own_files, list_improvement_files, list_own_files
from heeded.ingest.hooks.installation import HookPlan, plan_every_removal
from heeded.ingest.privacy import forget_sessions
from heeded.ingest.scan import scan
from heeded.reports.filters import parse_filters
from heeded.reports.privacy import (
    UninstallResult,
    build_privacy_document,
    build_uninstall_document,
    find_sessions_to_forget,
    load_privacy_state,
)
from heeded.store.database import HistoryStore, open_store
from heeded.store.policy import PrivacyPolicy, load_policy, preview_removal
from heeded.store.queries import HistoryFilters
from heeded.store.sessions import count_sessions_and_runs
from heeded.store.settings import LONGEST_RETENTION_DAYS
from heeded.util.atomic_writes import remove_if_empty
from heeded.util.errors import HeededError
from heeded.util.text import pluralize

_folders_argument = click.argument("folders", metavar="FOLDER...", nargs=-1, required=True)
_remove_yes_option = make_yes_option("Remove what is stored without asking.")


@click.group("privacy", invoke_without_command=True)
@json_option
@click.pass_context
def privacy_command(context: click.Context, as_json: bool) -> None:
    """Show or change what heeded may store. A stricter setting also removes what is already stored."""
    if context.invoked_subcommand is None:
        _apply_and_print(as_json)


@privacy_command.command("exclude")
@_folders_argument
@_remove_yes_option
@json_option
def exclude_command(folders: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Store nothing from these folders or those below them."""

    def change(store: HistoryStore) -> None:
        _confirm_removal(store, privacy.add_exclusions(load_policy(store), folders), yes)
        privacy.exclude_folders(store, folders)

    _apply_and_print(as_json, change)


@privacy_command.command("include")
@_folders_argument
@json_option
def include_command(folders: tuple[str, ...], as_json: bool) -> None:
    """Stop excluding these folders. Transcripts that are still on disk are read again."""
    _apply_and_print(as_json, lambda store: privacy.include_folders(store, folders))


@privacy_command.command("retain")
@click.argument("period", metavar="DAYS|forever")
@_remove_yes_option
@json_option
def retain_command(period: str, yes: bool, as_json: bool) -> None:
    """Keep each session for this many days after its last activity."""
    days = _parse_retention_days(period)

    def change(store: HistoryStore) -> None:
        _confirm_removal(store, load_policy(store)._replace(retention_days=days), yes)
        privacy.set_retention(store, days)

    _apply_and_print(as_json, change)


@privacy_command.command("apply")
@_remove_yes_option
@json_option
def apply_command(yes: bool, as_json: bool) -> None:
    """Confirm a manual edit of settings.toml that permanently deletes stored history."""

    def change(store: HistoryStore) -> None:
        _confirm_removal(store, load_policy(store), yes)
        privacy.apply_edited_settings(store)

    _apply_and_print(as_json, change)


def _confirm_removal(store: HistoryStore, policy: PrivacyPolicy, yes: bool) -> None:
    removal = preview_removal(store, policy)
    if removal.what:
        warning = " Some or all of it cannot be read again." * removal.is_final
        confirm(f"This removes {removal.what} from the store.{warning}{format_corrupt_store_warning(store)}", yes)


def _parse_retention_days(period: str) -> int | None:
    if period.lower() == "forever":
        return None
    digits = period.lower().removesuffix("days").removesuffix("d").strip()
    if not (digits.isdecimal() and len(digits) < 6 and 1 <= int(digits) <= LONGEST_RETENTION_DAYS):
        raise HeededError(f"{period!r} is no retention period. Give 1 to {LONGEST_RETENTION_DAYS} days, or forever.")
    return int(digits)


def _apply_and_print(as_json: bool, change: Callable[[HistoryStore], None] | None = None) -> None:
    """Apply a change, scan, and print the settings.

    The change comes before the scan, so that a folder excluded before the first scan is never stored.
    """
    place = get_current_place()
    with open_store(place.data) as store:
        before = count_sessions_and_runs(store)[0]
        if change:
            change(store)
        removed = max(0, before - count_sessions_and_runs(store)[0])
        if before or change:
            scan(store, place.environment, may_spawn=True)
        state = load_privacy_state(store, removed)
        warn_if_unwiped(store)
    parent = click.get_current_context().parent
    as_json = as_json or bool(parent and parent.params.get("as_json"))
    print_answer(as_json, state, lambda: build_privacy_document(state), place)


@click.command("forget")
@click.argument("names", metavar="[SESSION_OR_RUN]...", nargs=-1)
@filter_options
@click.option("--all", "everything", is_flag=True, help="Forget every session in the store.")
@make_yes_option("Remove the sessions without asking.")
@json_option
def forget_command(names: tuple[str, ...], everything: bool, yes: bool, as_json: bool, **given: Any) -> None:
    """Remove whole sessions, by id or by filter. No scan, hook or import brings them back."""
    filters = parse_filters(**given)
    if everything == bool(names or filters != HistoryFilters()):
        raise HeededError("Say what to forget: ids or filters such as --project, or else --all. See: heeded sessions")
    with open_scanned_store() as store:
        sessions = find_sessions_to_forget(store, names, filters)
        runs = sum(session.runs for session in sessions)
        what = f"{pluralize(len(sessions), 'session')} with {pluralize(runs, 'run')}"
        warning = format_corrupt_store_warning(store)
        # A proposed text was drafted from the sessions' prompts.
        proposals = list_improvement_files(get_current_place().data) if everything else []
        what += f", and {pluralize(len(proposals), 'text')} that `heeded improve` proposed" if proposals else ""
        if sessions or proposals or (everything and warning):
            confirm(f"This removes {what} for good.{warning}", yes)
            for proposal in proposals:
                proposal.unlink(missing_ok=True)
            forget_sessions(store, [(session.agent, session.id) for session in sessions])
            scan(store, get_current_place().environment)  # Hooks may have spooled more during the prompt.
        warn_if_unwiped(store)
    answer = {"sessions": [{"agent": session.agent, "id": session.id} for session in sessions], "runs": runs}
    note = f"Forgot {what}. The agents' own files, and any snapshots or exports, are untouched."
    print_answer(
        as_json,
        answer,
        lambda: Document.from_line(note if sessions or proposals else "No session matches, so nothing was forgotten."),
    )


@click.command("uninstall")
@click.option("--keep-data", is_flag=True, help="Keep the store and the rest of the data folder.")
@yes_option
@json_option
def uninstall_command(keep_data: bool, yes: bool, as_json: bool) -> None:
    """Remove the hooks, stop the background process, and delete heeded's files from its data folder.

    The agents' transcripts stay, and so does every file that heeded did not write.
    """
    place = get_current_place()
    plans, refusals = plan_every_removal(place.environment, place.data)
    enforcing = plan_total_removal(place.environment, place.data, after=plans)
    changing = [plan for plan in (*plans, *enforcing.hooks) if plan.edits]
    repositories = plan_hook_removals(place.data, Path.cwd())
    decision_plans = [
        HookPlan(get_agent(name), edit.path, [edit], None)
        for edits in repositories.values()
        for name, edit in edits.items()
        if edit.before != edit.after
    ]
    server = daemon.find_running_server(place.data)
    to_delete = [] if keep_data else list_own_files(place.data)
    notes = [f"Stop the background process {server.pid}."] if server else []
    if to_delete:
        notes.append(
            f"Delete {pluralize(len(to_delete), 'file')} of heeded's from {place.data}. "
            "Runs whose transcripts are gone cannot be read again; --keep-data keeps them."
        )
    if changing or decision_plans or notes:
        confirm_plans([*changing, *decision_plans], notes, yes, as_json)
    apply_hook_edits([edit for plan in decision_plans for edit in plan.edits], place.data, beside=plans)
    if enforcing.hooks:
        apply_changes(enforcing.edits, place.data, None, enforcing.own)
        remove_if_empty(*enforcing.emptied)
    for top in repositories:
        clear_if_unused(place.data, top)
    stopped = daemon.stop_server(place.data)
    if not keep_data:
        delete_own_files(place.data)
    left = sorted(path.name for path in place.data.iterdir()) if place.data.is_dir() else []
    hooks = [describe_plan(plan) for plan in (*changing, *decision_plans)]
    answer = {"hooks": hooks, "stopped": stopped, "deleted": len(to_delete), "left": left, "problems": refusals}
    done = UninstallResult(
        changing, decision_plans, bool(stopped), len(to_delete), place.data, keep_data, left, refusals
    )
    print_answer(as_json, answer, lambda: build_uninstall_document(done), place)
