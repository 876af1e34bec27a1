"""Plan the edits after which each agent runs the enforcing hook for exactly the rules that are frozen.

The hook goes into the user's own settings, once for each agent. So it also serves a project's worktrees, needs no trust
in the project, and puts no path of this machine into a file that the project commits.
"""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from heeded.agents import get_agent, list_agent_names
from heeded.agents.agent import Agent
from heeded.agents.blocking import CallBlocker
from heeded.agents.environment import UserEnvironment
from heeded.agents.hook_setup import HookInstaller, HookInstallSpec, SettingsDocument, read_document
from heeded.enforcement.records import EnforcedRule
from heeded.ingest.hooks.installation import (
    HookPlan,
    load_hook_receipts,
    plan_hook_addition,
    plan_hook_removal,
    read_receipts,
)
from heeded.model.vocabulary import ENFORCED_RULES_FILE
from heeded.store.data_folder import ENFORCED_RULES, ENFORCING_RECEIPTS, ENFORCING_SCRIPT
from heeded.util.file_changes import TextChange

_SCRIPT = """\
# Written by `heeded fix --enforce`.
import os
import sys

sys.path.append({source!a})  # Python's isolated mode leaves out the user's own packages.
from heeded.enforcement.hook import main

main(os.path.join(os.path.dirname(__file__), {rules!a}))
"""


class EnforcementPlan(NamedTuple):
    hooks: list[HookPlan]
    own: dict[Path, str | None]
    """The new texts of the frozen rules, the script and the receipts. None deletes one."""
    emptied: list[Path]
    """The folders that heeded once created for hooks that it now removes."""

    @property
    def edits(self) -> list[TextChange]:
        return [edit for plan in self.hooks for edit in plan.edits]


def get_blocker(agent: Agent) -> CallBlocker | None:
    blocker: CallBlocker | None = agent.part("blocking", "BLOCKER")
    return blocker


def get_installer(agent: Agent) -> HookInstaller:
    installer: HookInstaller = agent.part("hooks", "ENFORCING_SETUP")
    return installer


def get_source_folder() -> Path:
    """Return the folder that holds the package `heeded`."""
    return Path(__file__).parents[2]


def plan_enforcement(
    rules: Sequence[EnforcedRule],
    agents: Sequence[str],
    environment: UserEnvironment,
    data: Path,
    planned: Mapping[Path, str | None] = {},
) -> EnforcementPlan:
    """Plan to freeze `rules` in place of the earlier ones, and to bring the hooks of `agents` in line with them.

    `planned` has the texts that files will have by the time that a hook is removed from them.
    """
    receipts = {receipt.files[0]: receipt for receipt in read_receipts(data / ENFORCING_RECEIPTS)}
    plans, emptied = [], list[Path]()
    for agent in map(get_agent, agents):
        installer, hook = get_installer(agent), _build_spec(agent, rules, data)
        paths = installer.list_files(environment)
        if hook.events:
            plans.append(plan_hook_addition(agent, environment, installer, hook, receipts.get(paths[0])))
            continue
        # The agent's folder may have been named by a variable that is not set now.
        known = [receipt for receipt in receipts.values() if receipt.agent == agent.name]
        for files in [each.files for each in known] or [paths]:
            now = [SettingsDocument(path, planned[path]) if path in planned else read_document(path) for path in files]
            plans.append(plan_hook_removal(agent, installer, hook, now, receipts.get(files[0])))
        emptied += (Path(folder) for each in known for folder in each.created_folders)
    kept = list(filter(None, (receipts | {plan.file: plan.receipt for plan in plans}).values()))
    script = _SCRIPT.format(source=str(get_source_folder()), rules=ENFORCED_RULES_FILE)
    own = {
        data / ENFORCED_RULES: msgspec.json.encode(rules).decode() if rules else None,
        data / ENFORCING_SCRIPT: script if rules else None,
        data / ENFORCING_RECEIPTS: msgspec.json.encode(kept).decode() if kept else None,
    }
    return EnforcementPlan(plans, own, emptied)


def plan_total_removal(environment: UserEnvironment, data: Path, after: Sequence[HookPlan]) -> EnforcementPlan:
    """Plan to stop enforcing every rule, once the plans `after` have taken the recording hook out of the same files."""
    hooked = {receipt.agent for receipt in read_receipts(data / ENFORCING_RECEIPTS)}
    planned = {edit.path: edit.after for each in after for edit in each.edits}
    plan = plan_enforcement([], [name for name in list_agent_names() if name in hooked], environment, data, planned)
    # Where the recording hook came first, only its receipt knows how the file was before both.
    mends = {Path(path): mend for receipt in load_hook_receipts(data) for path, mend in receipt.mends.items()}
    for each in plan.hooks:
        each.edits[:] = [
            replace(edit, after=mends[edit.path].apply_patch(edit.after)) if edit.path in mends else edit
            for edit in each.edits
        ]
    plan.emptied.extend(Path(folder) for receipt in load_hook_receipts(data) for folder in receipt.created_folders)
    return plan


def _build_spec(agent: Agent, rules: Sequence[EnforcedRule], data: Path) -> HookInstallSpec:
    blocker = get_blocker(agent)
    assert blocker
    wanted = {rule.timing == "turn_end" for rule in rules if agent.name in rule.agents}
    events = (event for is_end, event in ((False, blocker.call_event), (True, blocker.end_event)) if is_end in wanted)
    script = data.absolute() / ENFORCING_SCRIPT
    return HookInstallSpec(agent.name, tuple(filter(None, events)), script, script.parent, {}, Path(sys.executable))
