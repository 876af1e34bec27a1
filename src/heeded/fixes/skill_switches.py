"""Plan and apply the edits to an agent's settings that switch skills off, or on again."""

from collections.abc import Callable, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from heeded.addons.kinds import KINDS
from heeded.addons.skill_switches import add_switch, has_switch, remove_switch
from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.hook_setup import build_unusable_file_error, read_document
from heeded.agents.layout import SkillSwitch, get_layout
from heeded.ingest.hooks.installation import (
    EditReceipt,
    SettingsFileEdit,
    UndoPatch,
    apply_edits,
    load_edit_receipts,
    update_edit_receipts,
)
from heeded.reports.catalog.report import AddonUsage
from heeded.reports.wording import format_why_command
from heeded.store.data_folder import SWITCH_RECEIPTS
from heeded.util.atomic_writes import list_missing_folders
from heeded.util.errors import HeededError

T = TypeVar("T")


class SwitchPlan(NamedTuple):
    """The edits that switch skills off or on, and the receipts to save with them."""

    edits: list[SettingsFileEdit]
    changed: list[AddonUsage]
    left: list[AddonUsage]
    """The skills that stay off, because heeded has no record of adding their switches."""
    receipts: dict[str, EditReceipt | None]


def plan_switching(
    agent: Agent,
    environment: UserEnvironment,
    data: Path,
    usages: Sequence[AddonUsage],
    names: Sequence[str],
    *,
    off: bool,
) -> SwitchPlan:
    """Plan the edits. Without names, switch off every skill marked `can_switch`, or switch on all that heeded switched
    off.
    """
    layout = get_layout(agent)
    if not (layout and layout.switch):
        raise HeededError(f"heeded knows no setting that switches off a skill in {agent.title}. Move its folder away.")
    skills = [usage for usage in usages if KINDS[usage.kind].can_switch_off(layout)]
    chosen = _select_skills(skills, names) if names else [s for s in skills if (s.can_switch if off else not s.plugin)]
    earlier = load_edit_receipts(data / SWITCH_RECEIPTS)
    files: dict[Path, _SwitchEditor] = {}
    changed, left = [], []
    for usage in chosen:
        if off and usage.standing == "switched_off":
            continue
        whole = layout.switch(environment, usage.name, usage.path, usage.scope == "project")
        typed = [replace(whole, value=layout.typed_only)] if layout.typed_only else []
        if whole.file not in files:
            files[whole.file] = _SwitchEditor(whole.file, earlier.get(str(whole.file)))
        file = files[whole.file]
        before = file.text
        if off:
            file.add(typed[0] if typed and usage.standing == "typed_only" else whole)
        for switch in () if off else (whole, *typed):
            if names or switch in file.own:
                file.remove(switch)
            elif usage.standing == "switched_off" and file.has(switch):
                left.append(usage)
        if file.text != before:
            changed.append(usage)
    edited = [file for file in files.values() if file.text != file.before]
    return SwitchPlan([f.build_edit() for f in edited], changed, left, {str(f.path): f.build_receipt() for f in edited})


def apply_switching(switching: SwitchPlan, data: Path) -> None:
    """Apply the edits and record which switches heeded added. Either all files are written or none."""
    with update_edit_receipts(data / SWITCH_RECEIPTS, switching.receipts) as receipts:
        apply_edits(switching.edits, receipts)


class _SwitchEditor:
    """Adds and removes switches in the text of one settings file, and tracks which of them heeded added."""

    def __init__(self, path: Path, earlier: EditReceipt | None) -> None:
        self.path, self._earlier = path, earlier
        self.before = self.text = read_document(path).text
        noted = (SkillSwitch(path, *entry) for entry in (earlier.entries if earlier else ()))
        self.own = [switch for switch in noted if self.has(switch)]
        undone = self._strip_own_switches()
        self._original = earlier.mend.apply_patch(undone) if earlier and self.own else undone

    def has(self, switch: SkillSwitch) -> bool:
        return self._parse(has_switch, self.text, switch)

    def add(self, switch: SkillSwitch) -> None:
        if not self.has(switch):
            self.text = self._parse(add_switch, self.text, switch)
            self.own.append(switch)

    def remove(self, switch: SkillSwitch) -> None:
        if self.has(switch):
            self.text = self._parse(remove_switch, self.text, switch)
            if switch in self.own:
                self.own.remove(switch)
            else:
                self._original = self._strip_own_switches()

    def build_edit(self) -> SettingsFileEdit:
        return SettingsFileEdit(self.path, self.before, self.text if self.own else self._original)

    def build_receipt(self) -> EditReceipt | None:
        if not self.own:
            return None
        folders = self._earlier.created_folders if self._earlier else [str(f) for f in list_missing_folders(self.path)]
        entries = [(switch.keys, switch.value, switch.in_list) for switch in self.own]
        return EditReceipt(UndoPatch.from_texts(self._strip_own_switches(), self._original), folders, entries)

    def _strip_own_switches(self) -> str | None:
        text = self.text
        for switch in reversed(self.own):
            text = self._parse(remove_switch, text, switch)
        return text

    def _parse(self, work: Callable[[str, SkillSwitch], T], text: str | None, switch: SkillSwitch) -> T:
        try:
            return work(text or "", switch)
        except (ValueError, RecursionError) as error:
            raise build_unusable_file_error(self.path, str(error)) from error


def _select_skills(skills: Sequence[AddonUsage], names: Sequence[str]) -> list[AddonUsage]:
    known = {skill.name: skill for skill in skills}
    for name in names:
        if name not in known:
            near = get_close_matches(name, known, 1)
            step = f"Did you mean {near[0]}?" if near else f"See where it is: {format_why_command(name)}"
            raise HeededError(f"This agent has no skill named {name!r} here, so nothing was changed. {step}")
        plugin = known[name].plugin
        if plugin:
            raise HeededError(f"{name} comes with a plugin. Disable {plugin} as a whole, in the agent's plugin menu.")
    return [skill for skill in skills if skill.name in names]
