"""The settings by which Copilot CLI switches off one add-on."""

from heeded.agents.copilot_cli import get_config_folder
from heeded.agents.environment import UserEnvironment
from heeded.agents.switching import AddonSwitch, AgentSwitches, SwitchTarget


def _switch_skill(environment: UserEnvironment, skill: SwitchTarget) -> AddonSwitch:
    return AddonSwitch(get_config_folder(environment) / "settings.json", ("disabledSkills",), skill.name, True)


def _switch_server(environment: UserEnvironment, server: SwitchTarget) -> AddonSwitch:
    return AddonSwitch(get_config_folder(environment) / "settings.json", ("disabledMcpServers",), server.name, True)


def _switch_subagent(environment: UserEnvironment, subagent: SwitchTarget) -> AddonSwitch:
    keys = ("subagents", "disabledSubagents")
    return AddonSwitch(get_config_folder(environment) / "settings.json", keys, subagent.name, True)


def _switch_plugin(environment: UserEnvironment, plugin: SwitchTarget) -> AddonSwitch:
    keys = ("enabledPlugins", f"{plugin.name}@{plugin.path.parent.name}")
    return AddonSwitch(get_config_folder(environment) / "settings.json", keys, False)


SWITCHES = AgentSwitches(
    {"skill": _switch_skill, "mcp": _switch_server, "subagent": _switch_subagent, "plugin": _switch_plugin}
)
