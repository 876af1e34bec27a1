"""The settings by which Gemini CLI switches off one add-on. It has none for a command."""

from pathlib import Path

from heeded.agents.environment import UserEnvironment
from heeded.agents.gemini_cli import get_config_folder
from heeded.agents.switching import AddonSwitch, AgentSwitches, SwitchTarget


def _choose_file(environment: UserEnvironment, in_project: bool) -> Path:
    return (environment.project / ".gemini" if in_project else get_config_folder(environment)) / "settings.json"


def _switch_skill(environment: UserEnvironment, skill: SwitchTarget) -> AddonSwitch | None:
    file = _choose_file(environment, False)
    return None if skill.is_command else AddonSwitch(file, ("skills", "disabled"), skill.name, in_list=True)


def _switch_server(environment: UserEnvironment, server: SwitchTarget) -> AddonSwitch:
    return AddonSwitch(_choose_file(environment, server.in_project), ("mcp", "excluded"), server.name, in_list=True)


def _switch_subagent(environment: UserEnvironment, subagent: SwitchTarget) -> AddonSwitch:
    keys = ("agents", "overrides", subagent.name, "enabled")
    return AddonSwitch(_choose_file(environment, subagent.in_project), keys, False)


def _switch_plugin(environment: UserEnvironment, plugin: SwitchTarget) -> AddonSwitch:
    # The last pattern that matches the working folder decides.
    file = get_config_folder(environment) / "extensions/extension-enablement.json"
    return AddonSwitch(file, (plugin.name, "overrides"), "!/*", in_list=True)


SWITCHES = AgentSwitches(
    {"skill": _switch_skill, "mcp": _switch_server, "subagent": _switch_subagent, "plugin": _switch_plugin}
)
