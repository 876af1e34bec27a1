"""Find the reasons not to make a repair: it edits an organisation's file, makes something private public, breaks a
path, or changes what another agent gets.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from heeded.agents import get_agent, list_agents
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import AddonLocation, get_layout
from heeded.agents.settings_review import review_settings
from heeded.fixes.planning import list_edited_paths, plan_edits
from heeded.fixes.settings_text import SettingsText
from heeded.model.addon import Addon, AddonCopy
from heeded.model.edits import MovePath, MoveValue, SetupEdit, SetValue
from heeded.util.errors import HeededError
from heeded.util.file_changes import PathMove, TextChange
from heeded.util.git import run_git_with_environment

_RELATIVE_PATH = re.compile(r"\]\(([^\s()#:]{1,300})[)#]|(?<![\w/.~$-])([\w.-]{1,100}/[\w./-]{1,200}\w)")
_PLUGIN_COPY = re.compile(r"/(?:plugins/(?:cache|marketplaces)|installed-plugins|\.gemini/extensions)/")


def is_in_plugin_copy(file: Path) -> bool:
    """Return whether a file is in the copy of a plugin that its agent replaces at the next update."""
    return bool(_PLUGIN_COPY.search(os.path.realpath(file)))


class RepairChecker:
    """Checks repairs against the whole inventory."""

    def __init__(self, environment: UserEnvironment, addons: Sequence[Addon]) -> None:
        self._environment, self._addons = environment, addons
        self._layouts = {agent.name: layout for agent in list_agents() if (layout := get_layout(agent))}

    def find_objection(self, addon: Addon, agents: Collection[str], edits: Sequence[SetupEdit]) -> str | None:
        """Say why a repair for `agents` must not be made, if there is a reason."""
        if owner := self.find_other_owner(addon, [path for edit in edits for path in list_edited_paths(edit)]):
            return owner
        for edit in edits:
            harm = self._find_exposure(edit) or self._find_broken_path(edit) or self._find_lost_condition(addon, edit)
            if harm:
                return harm
        for agent in (name for name in self._layouts if name not in agents):
            if lost := self._find_loss(agent, edits):
                return f"{get_agent(agent).title} now gets {lost}, and would lose it"
        return None

    def find_other_owner(self, addon: Addon, paths: Sequence[Path]) -> str | None:
        """Say so if the add-on or one of these paths is not the user's to edit."""
        if addon.scope == "built-in":
            return "it is a part of the agent"
        managed = next(filter(self._is_managed, paths), None)
        return f"{managed} belongs to your organisation, so ask its administrator" if managed else None

    def _find_exposure(self, edit: SetupEdit) -> str | None:
        """Say so if an edit moves something from a file that git would not commit into one that it would."""
        source, *targets = list_edited_paths(edit)
        if any(self._is_shared(target) for target in targets if target != source) and not self._is_shared(source):
            return f"{source} is kept out of git, and {targets[0]} would not be"
        return None

    def _is_shared(self, path: Path) -> bool:
        environment = self._environment
        top = environment.list_repository_folders()[-1]
        if not path.is_relative_to(top) or environment.home.is_relative_to(top) or ".local." in path.name.lower():
            return False
        variables = {**environment.variables, "HOME": str(environment.home)}
        with suppress(HeededError):  # There is no git, or no repository.
            arguments = "-c", "core.fsmonitor=false", "check-ignore", "--", str(path)
            return not run_git_with_environment(top, arguments, b"", variables).stdout
        return True

    def _find_broken_path(self, edit: SetupEdit) -> str | None:
        """Say so if an add-on names a file that a move takes away, or that it takes the add-on away from."""
        if not isinstance(edit, MovePath) or str(edit.file).lower() == str(edit.target).lower():
            return None
        move, ending = PathMove(edit.file, edit.target), "/".join(edit.file.parts[-3:])
        named = re.compile(rf"{re.escape(ending)}(?![\w.-])")
        for addon in self._addons:
            if any(ending in text and named.search(text) for text in (addon.command or "", addon.text or "")):
                return f"{addon.name} names {ending}, which would then lead nowhere"
        for addon in (each for each in self._addons if each.text and each.path.startswith(str(edit.file))):
            before, after = Path(addon.path).parent, move.follow(Path(addon.path)).parent
            for link in {"".join(found) for found in _RELATIVE_PATH.findall(addon.text or "")}:
                old, new = (Path(os.path.normpath(folder / link)) for folder in (before, after))
                if os.path.exists(old) and move.follow(old) != new:
                    return f"{addon.name} refers to {link}, which would then lead nowhere"
        return None

    def _find_lost_condition(self, addon: Addon, edit: SetupEdit) -> str | None:
        """Say so if an edit narrows a hook by a condition that another of its readers, which you have, ignores."""
        if not (addon.kind == "hook" and isinstance(edit, SetValue) and edit.keys[-1:] == ("if",)):
            return None
        for agent in map(get_agent, list(addon.readers)[1:]):
            if any(os.path.isdir(root.parent) for root in agent.history_roots(self._environment)):
                return f'{agent.title} runs this hook too, and without regard to "if", so on every call of that tool'
        return None

    @cached_property
    def _managed_places(self) -> set[str]:
        folders = (self._environment.system / name for layout in self._layouts.values() for name in layout.system_setup)
        files = (addon.path for addon in self._addons if addon.scope == "organisation")
        return {os.path.realpath(path) for path in (*map(str, folders), *files)}

    def _is_managed(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        return not self._managed_places.isdisjoint(map(str, (real, *real.parents)))

    @cached_property
    def _received(self) -> dict[tuple[str, str], list[AddonCopy]]:
        """The add-ons that each agent gets, by the agent and by each real path that they are at or below."""
        received = defaultdict(list)
        for copy in (copy for addon in self._addons for copy in addon.list_copies() if not copy.reader.is_withheld()):
            real = Path(os.path.realpath(copy.path))
            for path in (real, *real.parents):
                received[copy.agent, str(path)].append(copy)
        return received

    @cached_property
    def _tables(self) -> dict[tuple[str, str], list[AddonLocation]]:
        """The tables of servers and hooks that each agent reads, by the agent and the real path of their file."""
        tables = defaultdict[tuple[str, str], list[AddonLocation]](list)
        for agent, layout in self._layouts.items():
            for location in (*layout.servers(self._environment), *layout.hooks(self._environment)):
                tables[agent, os.path.realpath(location.path)] += [] if location.belongs_in else [location]
        return tables

    def _find_loss(self, agent: str, edits: Sequence[SetupEdit]) -> str | None:
        """Name an add-on that the agent gets now, and would not get after the edits."""
        for edit in edits:
            copies = self._received.get((agent, os.path.realpath(edit.file)), [])
            if isinstance(edit, MovePath):
                if lost := next((copy for copy in copies if not self._survives_move(copy, edit)), None):
                    return lost.name
            elif isinstance(edit, MoveValue) and not self._reads_target(agent, edit):
                moved = (copy for copy in copies if copy.addon.keys[: len(edit.keys)] == edit.keys)
                if lost := next(moved, None):
                    return lost.name
        return self._find_rejected(agent, edits)

    def _survives_move(self, copy: AddonCopy, edit: MovePath) -> bool:
        path = PathMove(edit.file, edit.target).follow(Path(copy.path))
        if path == Path(copy.path):  # The agent reaches it by another path, which breaks unless a link is moved.
            return edit.file.is_symlink() or str(edit.file).lower() == str(edit.target).lower()
        if copy.addon.is_skill_folder:
            roots = get_agent(copy.agent).skill_roots(self._environment)
            return any(root.path in (path.parents if root.recursive else [path.parent.parent]) for root in roots)
        layout = self._layouts[copy.agent]
        find_folders = (
            layout.subagents.folders if layout.subagents and copy.addon.kind == "subagent" else layout.commands
        )
        folders = [] if copy.addon.kind == "instructions" else find_folders(self._environment)
        is_read = any(path.is_relative_to(folder.path) for folder in folders if not folder.belongs_in)
        return (is_read and path.suffix == Path(copy.path).suffix) or str(path).lower() == copy.path.lower()

    def _reads_target(self, agent: str, edit: MoveValue) -> bool:
        tables = self._tables.get((agent, os.path.realpath(edit.target_file)), [])
        return any(edit.target_keys[: len(table.keys)] == table.keys for table in tables)

    def _find_rejected(self, agent: str, edits: Sequence[SetupEdit]) -> str | None:
        """Name an add-on in a settings file that the agent would reject more of than it does now."""
        files = {os.path.realpath(path) for edit in edits for path in list_edited_paths(edit)}
        if not any((agent, file) in self._tables and (agent, file) in self._received for file in files):
            return None
        for change in (change for change in plan_edits([edits]).changes if isinstance(change, TextChange)):
            key = agent, os.path.realpath(change.path)
            for form in {table.format for table in self._tables.get(key, []) if table.format and key in self._received}:
                try:
                    after = form.check(change.path, SettingsText(change.path, change.after or "").values)
                except ValueError:  # Its syntax needs another repair too.
                    continue
                before = review_settings(change.path, form).faults
                if sum(each.drops is not None for each in after) > sum(each.drops is not None for each in before):
                    return self._received[key][0].name
        return None
