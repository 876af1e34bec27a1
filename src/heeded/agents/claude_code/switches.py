"""The settings by which Claude Code switches off one add-on."""

from pathlib import Path

from heeded.agents.claude_code import get_config_folder
from heeded.agents.environment import UserEnvironment
from heeded.agents.switching import AddonSwitch, AgentSwitches, SwitchTarget, find_plugin_entry


def _choose_file(environment: UserEnvironment, in_project: bool) -> Path:
    """Return the user's settings, or the project's local ones, which are not shared with others."""
    if in_project:
        return environment.project / ".claude/settings.local.json"
    return get_config_folder(environment) / "settings.json"


def _switch_skill(environment: UserEnvironment, skill: SwitchTarget) -> AddonSwitch:
    return AddonSwitch(_choose_file(environment, skill.in_project), ("skillOverrides", skill.name), "off")


def _switch_server(environment: UserEnvironment, server: SwitchTarget) -> AddonSwitch:
    file = _choose_file(environment, server.in_project)
    if server.path.name == ".mcp.json":
        return AddonSwitch(file, ("disabledMcpjsonServers",), server.name, in_list=True)
    # The switch of the /mcp menu holds for one project only, in a file that every session rewrites.
    return AddonSwitch(file, ("deniedMcpServers",), {"serverName": server.name}, in_list=True)


def _switch_subagent(environment: UserEnvironment, subagent: SwitchTarget) -> AddonSwitch:
    file = _choose_file(environment, subagent.in_project)
    return AddonSwitch(file, ("permissions", "deny"), f"Agent({subagent.name})", in_list=True)


def _switch_plugin(environment: UserEnvironment, plugin: SwitchTarget) -> AddonSwitch | None:
    local, user = _choose_file(environment, True), _choose_file(environment, False)
    entry = find_plugin_entry((local, local.with_name("settings.json"), user), "enabledPlugins", plugin)
    return entry and AddonSwitch(user if entry[0] == user else local, ("enabledPlugins", entry[1]), False)


SWITCHES = AgentSwitches(
    {"skill": _switch_skill, "mcp": _switch_server, "subagent": _switch_subagent, "plugin": _switch_plugin},
    typed_only="user-invocable-only",
)
