"""The settings by which Codex switches off one add-on. It has none for a subagent."""

import os

from heeded.agents.codex import get_config_folder
from heeded.agents.environment import UserEnvironment
from heeded.agents.switching import AddonSwitch, AgentSwitches, SwitchTarget, find_plugin_entry


def _switch_skill(environment: UserEnvironment, skill: SwitchTarget) -> AddonSwitch | None:
    # A project's skill is identified by path, so that its namesakes in other projects stay on.
    entry = {"path": os.path.realpath(skill.path)} if skill.in_project else {"name": skill.name}
    file = get_config_folder(environment) / "config.toml"
    return None if skill.is_command else AddonSwitch(file, ("skills", "config"), {**entry, "enabled": False}, True)


def _switch_server(environment: UserEnvironment, server: SwitchTarget) -> AddonSwitch:
    return AddonSwitch(server.path, ("mcp_servers", server.name, "enabled"), False)


def _switch_plugin(environment: UserEnvironment, plugin: SwitchTarget) -> AddonSwitch | None:
    entry = find_plugin_entry([get_config_folder(environment) / "config.toml"], "plugins", plugin)
    return entry and AddonSwitch(entry[0], ("plugins", entry[1], "enabled"), False)


SWITCHES = AgentSwitches({"skill": _switch_skill, "mcp": _switch_server, "plugin": _switch_plugin})
