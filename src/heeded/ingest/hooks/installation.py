"""Plan the hook's installation and removal, and report whether each agent would run it.

`heeded.fixes.hooks` applies a plan. A receipt records what an exact removal needs beyond taking out heeded's entries,
also after the user has edited the file. Agents' settings may hold keys, so they are never copied into a receipt.

Receipts have no format version, so their keys may only be added to.
"""

import time
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.hook_setup import (
    HookInstaller,
    HookInstallSpec,
    HookInstallStatus,
    SettingsDocument,
    find_rejection,
    read_document,
)
from heeded.document import Document, TableCell, TextStyle
from heeded.document.formatting import format_minute
from heeded.ingest import spool
from heeded.ingest.hooks.script import (
    get_hook_setup,
    is_script_current,
    list_agents_with_hooks,
)
from heeded.util.atomic_writes import (
    check_writable,
    list_missing_folders,
)
from heeded.util.digests import hash_text
from heeded.util.errors import HeededError
from heeded.util.file_changes import TextChange
from heeded.util.prerequisites import IS_POSIX
from heeded.util.text import pluralize


class UndoPatch(Struct):
    """A patch that restores a file exactly once heeded's entries are removed.

    The difference is an empty list or a line ending.
    """

    applies_to: str | None
    start: int = 0
    end: int = 0
    text: str | None = None
    """None where the file did not exist."""

    @classmethod
    def from_texts(cls, undone: str | None, original: str | None) -> "UndoPatch":
        """Build the patch that turns `undone` into `original`."""
        if original is None:
            return cls(_digest_optional(undone))
        have = undone or ""
        head = _measure_common_prefix(have, original)
        tail = _measure_common_prefix(have[head:][::-1], original[head:][::-1])
        return cls(_digest_optional(undone), head, len(have) - tail, original[head : len(original) - tail])

    def apply_patch(self, undone: str | None) -> str | None:
        """Return the patched text, or `undone` unchanged if it is not the text that the patch was made for."""
        if _digest_optional(undone) != self.applies_to:
            return undone
        have = undone or ""
        return None if self.text is None else have[: self.start] + self.text + have[self.end :]


class HookReceipt(Struct):
    """The record of one installation of the hook."""

    agent: str
    time: float
    mends: dict[str, UndoPatch]
    """The undo patch of each file, in the order of the agent's set-up."""
    created_folders: list[str]

    @property
    def files(self) -> list[Path]:
        return [Path(path) for path in self.mends]


def _measure_common_prefix(one: str, other: str) -> int:
    """Return the length of the prefix that two texts share."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))


def _digest_optional(text: str | None) -> str | None:
    return None if text is None else hash_text(text)


def get_receipts_path(data: Path) -> Path:
    return data / "hooks/receipts.json"


def load_hook_receipts(data: Path) -> list[HookReceipt]:
    return read_receipts(get_receipts_path(data))


def read_receipts(file: Path) -> list[HookReceipt]:
    """Read a file of receipts. A corrupt one counts as empty, since a hook can be removed without its receipt."""
    try:
        return msgspec.json.decode(file.read_bytes(), type=list[HookReceipt])
    except (FileNotFoundError, ValueError, msgspec.DecodeError):
        return []


def find_hook_receipt(data: Path, file: Path) -> HookReceipt | None:
    return next((receipt for receipt in load_hook_receipts(data) if receipt.files[:1] == [file]), None)


def render_hook_receipts(data: Path, changes: Mapping[Path, HookReceipt | None]) -> str | None:
    """Return the text of the receipts file with these changes, or None if no receipt is left."""
    kept = [other for other in load_hook_receipts(data) if changes.keys().isdisjoint(other.files[:1])]
    kept += filter(None, changes.values())
    return msgspec.json.encode(kept).decode() if kept else None


class HookPlan(NamedTuple):
    """The edits that install or remove the hook for one agent."""

    agent: Agent
    file: Path
    edits: list[TextChange]
    receipt: HookReceipt | None
    """The receipt to save once the plan is applied, or None for a removal."""


def plan_install(agent: Agent, environment: UserEnvironment, data: Path) -> HookPlan:
    if not IS_POSIX:
        raise HeededError("heeded's hook needs /bin/sh. Use `heeded watch`, which follows the transcripts.")
    setup, hook = get_hook_setup(agent, data)
    earlier = find_hook_receipt(data, setup.list_files(environment)[0])
    return plan_hook_addition(agent, environment, setup, hook, earlier)


def plan_hook_addition(
    agent: Agent, environment: UserEnvironment, setup: HookInstaller, hook: HookInstallSpec, earlier: HookReceipt | None
) -> HookPlan:
    """Plan the edits after which the agent has this hook once. `earlier` is the receipt of the last installation."""
    now = [read_document(path) for path in setup.list_files(environment)]
    is_in_place = setup.get_install_state(now, hook) == "installed"
    rejection = _find_rejection(agent, environment, [document.path for document in now], hook)
    if rejection:
        raise HeededError(f"The hook would not run, so this file was left untouched. {rejection}")
    if is_in_place and earlier:
        return HookPlan(agent, now[0].path, [], earlier)
    original = _restore_documents(setup, hook, now, earlier)
    wanted = now if is_in_place else setup.add_hook(original, hook)
    patches = {
        str(was.path): UndoPatch.from_texts(undone.text, was.text)
        for undone, was in zip(setup.remove_hook(wanted, hook), original, strict=True)
    }
    folders = {str(folder) for document in now for folder in list_missing_folders(document.path)}
    folders.update(earlier.created_folders if earlier else ())
    receipt = HookReceipt(agent.name, time.time(), patches, sorted(folders, reverse=True))
    return HookPlan(agent, now[0].path, _build_edits(now, wanted), receipt)


def _find_rejection(agent: Agent, environment: UserEnvironment, paths: list[Path], hook: HookInstallSpec) -> str | None:
    return find_rejection(agent, environment, paths, [("hooks", event) for event in hook.events])


def plan_removal(agent: Agent, environment: UserEnvironment, data: Path, paths: list[Path] | None = None) -> HookPlan:
    """Plan the removal of the hook from one agent.

    Pass `paths` for an installation that this environment does not point to.
    """
    setup, hook = get_hook_setup(agent, data)
    now = [read_document(path) for path in paths or setup.list_files(environment)]
    return plan_hook_removal(agent, setup, hook, now, find_hook_receipt(data, now[0].path))


def plan_hook_removal(
    agent: Agent, setup: HookInstaller, hook: HookInstallSpec, now: list[SettingsDocument], receipt: HookReceipt | None
) -> HookPlan:
    return HookPlan(agent, now[0].path, _build_edits(now, _restore_documents(setup, hook, now, receipt)), None)


def plan_every_removal(environment: UserEnvironment, data: Path) -> tuple[list[HookPlan], list[str]]:
    """Plan the removal of every installed hook, including those installed under other values of the agents' variables.

    Return the plans, and the errors for agents that were skipped. A broken file stops everything only if heeded is
    known to have installed its hook there.
    """
    agents = {agent.name: agent for agent in list_agents_with_hooks()}
    known = [receipt for receipt in load_hook_receipts(data) if receipt.agent in agents]
    plans = [plan_removal(agents[receipt.agent], environment, data, receipt.files) for receipt in known]
    refusals = []
    for agent in agents.values():
        try:
            plan = plan_removal(agent, environment, data)
        except HeededError as error:
            refusals.append(str(error))
            continue
        if all(plan.file.resolve() != other.file.resolve() for other in plans):
            plans.append(plan)
    return plans, refusals


def _restore_documents(
    setup: HookInstaller, hook: HookInstallSpec, now: list[SettingsDocument], receipt: HookReceipt | None
) -> list[SettingsDocument]:
    patches = receipt.mends if receipt else {}
    return [
        SettingsDocument(
            path, patches[str(path)].apply_patch(text) if text != was.text and str(path) in patches else text
        )
        for (path, text), was in zip(setup.remove_hook(now, hook), now, strict=True)
    ]


def _build_edits(now: list[SettingsDocument], wanted: list[SettingsDocument]) -> list[TextChange]:
    edits = [TextChange(old.path, old.text, new.text) for old, new in zip(now, wanted, strict=True) if old != new]
    for edit in edits:
        check_writable(edit.path)
    return edits


class HookInstallState(Struct):
    """Whether an agent would run heeded's hook, and how many of its payloads are waiting or were lost."""

    agent: str
    state: HookInstallStatus | Literal["unreadable"]
    file: str
    installed_at: datetime | None
    problem: str | None
    """Why a hook does not work, ending in the next step."""
    waiting: int
    dropped: int
    last_drop: datetime | None


def inspect_hooks(environment: UserEnvironment, data: Path) -> list[HookInstallState]:
    return [inspect_hook(agent, environment, data) for agent in list_agents_with_hooks()]


def inspect_hook(agent: Agent, environment: UserEnvironment, data: Path) -> HookInstallState:
    """Check whether an agent would run heeded's hook. Nothing is written."""
    setup, hook = get_hook_setup(agent, data)
    paths = setup.list_files(environment)
    install = f"Run: heeded hooks install --agent {agent.name}"
    state: HookInstallStatus | Literal["unreadable"]
    try:
        state, problem = setup.get_install_state([read_document(path) for path in paths], hook), None
        if state != "absent" and (switch := setup.find_disabling_setting(environment)):
            state, problem = "disabled", f"{agent.title} does not run the hook, because of {switch}. Change that."
        elif state != "absent" and (rejection := _find_rejection(agent, environment, paths, hook)):
            state, problem = "disabled", rejection
        elif state == "outdated":
            problem = f"The hook is from another version or data folder, or was edited. {install}"
        elif state != "absent" and not is_script_current(data):
            state, problem = "outdated", f"The hook's script is missing, or from another version. {install}"
        elif state == "untrusted":
            problem = f"{agent.title} skips the hook until it is trusted. {install}"
    except HeededError as error:
        state, problem = "unreadable", str(error)
    receipt = find_hook_receipt(data, paths[0]) if state != "absent" else None
    waiting, dropped, last_drop = spool.measure_backlog(data, agent.name)
    since = _to_datetime(receipt.time if receipt else None)
    return HookInstallState(agent.name, state, str(paths[0]), since, problem, waiting, dropped, _to_datetime(last_drop))


def _to_datetime(time: float | None) -> datetime | None:
    return None if time is None else datetime.fromtimestamp(round(time, 3), UTC)


_STATE_STYLES: dict[str, TextStyle] = {"installed": "good", "absent": "muted"}


def build_hook_status_document(states: list[HookInstallState]) -> Document:
    document = Document()
    rows: list[tuple[TableCell, ...]] = [
        (
            each.agent,
            (each.state, _STATE_STYLES.get(each.state, "warning")),
            format_minute(each.installed_at) if each.installed_at else "",
            f"{each.waiting:,}",
            f"{each.dropped:,}",
            each.file,
        )
        for each in states
    ]
    document.add_table(rows, header=("Agent", "Hook", "Since", "Waiting", "Dropped", "File"), right="   rr", shrink=5)
    for each in states:
        if each.problem:
            document.add_heading(f"{each.agent}: ", each.problem)
        if each.dropped:
            document.add_heading(
                f"{each.agent}: ",
                f"{pluralize(each.dropped, 'payload')} did not fit in the spool, "
                f"the last at {format_minute(each.last_drop)}. "
                "Transcripts are read all the same. To keep the spool drained, run: heeded start",
            )
    if all(each.state == "absent" for each in states):
        document.add_gap()
        document.add_line("To add the hook, run: ", ("heeded hooks install", "command"))
    return document


def build_hook_change_document(
    results: list[tuple[HookPlan, HookInstallState, bool]], changed_message: str, unchanged_message: str
) -> Document:
    """Say for each agent whether its hook changed, and what problem remains."""
    document = Document()
    for plan, now, is_changed in results:
        document.add_line((f"{plan.agent.title}: ", "strong"), changed_message if is_changed else unchanged_message)
        if now.problem:
            document.add_line((now.problem, "warning"), indent=2)
    return document
