"""How an agent switches off one add-on. Its `switches.py` defines an `AgentSwitches` as `SWITCHES`."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.settings_files import LayeredSettings, as_dict
from heeded.model.vocabulary import AddonKind


class AddonSwitch(Struct, frozen=True):
    """The entry that switches off one add-on: `value` at `keys` or, with `in_list`, as an item of the list there."""

    file: Path
    keys: tuple[str, ...]
    value: Any
    in_list: bool = False


class SwitchTarget(Struct, frozen=True):
    """The add-on to switch off, under the agent's name for it."""

    name: str
    path: Path
    in_project: bool

    @property
    def is_command(self) -> bool:
        """Whether a skill is a slash command, which is a single file."""
        return self.path.name.lower() != "skill.md"


class AgentSwitches(Struct, frozen=True):
    builders: Mapping[AddonKind, Callable[[UserEnvironment, SwitchTarget], AddonSwitch | None]]
    """For each kind, returns the switch, or None if the agent has none for this add-on."""
    typed_only: str | None = None
    """The value of a skill's switch that hides it from the model, but still lets the user type it."""


def get_switches(agent: Agent) -> AgentSwitches:
    switches: AgentSwitches | None = agent.part("switches", "SWITCHES")
    return switches or AgentSwitches({})


def find_plugin_entry(files: Iterable[Path], table: str, plugin: SwitchTarget) -> tuple[Path, str] | None:
    """Find the first file that lists a plugin in this table, and its key there, which is `NAME@MARKETPLACE`."""
    for file in files:
        keys = [key for key in as_dict(LayeredSettings(file).get(table)) if key.partition("@")[0] == plugin.name]
        # Two marketplaces can each have a plugin of this name.
        keys = [key for key in keys if len(keys) == 1 or key.partition("@")[2] in plugin.path.parts]
        if keys:
            return file, keys[0]
    return None
