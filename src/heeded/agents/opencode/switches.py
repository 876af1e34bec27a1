"""The settings by which OpenCode switches off one add-on. It has none for a command or a plugin."""

import os
from pathlib import Path

from heeded.agents.environment import UserEnvironment
from heeded.agents.opencode import get_config_folder
from heeded.agents.switching import AddonSwitch, AgentSwitches, SwitchTarget


def _choose_file(folder: Path) -> Path:
    return folder / ("opencode.jsonc" if os.path.isfile(folder / "opencode.jsonc") else "opencode.json")


def _switch_skill(environment: UserEnvironment, skill: SwitchTarget) -> AddonSwitch | None:
    file = _choose_file(get_config_folder(environment))
    return None if skill.is_command else AddonSwitch(file, ("permission", "skill", skill.name), "deny")


def _switch_server(environment: UserEnvironment, server: SwitchTarget) -> AddonSwitch:
    return AddonSwitch(server.path, ("mcp", server.name, "enabled"), False)


def _switch_subagent(environment: UserEnvironment, subagent: SwitchTarget) -> AddonSwitch:
    folder = environment.project if subagent.in_project else get_config_folder(environment)
    file = _choose_file(folder) if subagent.path.suffix == ".md" else subagent.path
    return AddonSwitch(file, ("agent", subagent.name, "disable"), True)


SWITCHES = AgentSwitches({"skill": _switch_skill, "mcp": _switch_server, "subagent": _switch_subagent})
