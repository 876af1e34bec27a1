"""Where Qoder CLI looks for add-ons, according to its documentation."""

from heeded.agents import layout
from heeded.agents.environment import UserEnvironment, exclude_home
from heeded.agents.layout import AddonLocation, AgentLayout, InstallPaths, UserSetupPath
from heeded.agents.qoder import get_config_folder
from heeded.model.addon import DeliveryRule


def _locate_instructions(environment: UserEnvironment) -> list[AddonLocation]:
    locations = [AddonLocation(get_config_folder(environment) / "AGENTS.md", "user")]
    for folder in environment.list_repository_folders()[::-1]:
        locations += [AddonLocation(folder / name, "project") for name in ("AGENTS.md", "AGENTS.local.md")]
        locations += layout.locate_files_below(folder / ".qoder/rules", ".md", "project")
    return locations


def _locate_settings_tables(environment: UserEnvironment, key: str) -> list[AddonLocation]:
    user = AddonLocation(get_config_folder(environment) / "settings.json", "user", (key,))
    project = [environment.project / ".qoder" / name for name in ("settings.local.json", "settings.json")]
    return [*(AddonLocation(path, "project", (key,)) for path in project if path != user.path), user]


def _locate_servers(environment: UserEnvironment) -> list[AddonLocation]:
    return [
        AddonLocation(environment.project / ".mcp.json", "project", ("mcpServers",)),
        *_locate_settings_tables(environment, "mcpServers"),
    ]


def _list_user_setup(environment: UserEnvironment) -> list[UserSetupPath]:
    config = get_config_folder(environment)
    settings = UserSetupPath(
        config / "settings.json", ".qoder/settings.json", ("hooks", "disableAllHooks", "mcpServers")
    )
    return [*layout.list_setup_paths(config, ".qoder", "AGENTS.md skills"), settings]


def _locate_subagents(environment: UserEnvironment) -> list[AddonLocation]:
    folders = exclude_home(environment, [environment.project])
    user = AddonLocation(get_config_folder(environment) / "agents", "user")
    return [*(AddonLocation(folder / ".qoder/agents", "project") for folder in folders), user]


LAYOUT = AgentLayout(
    instructions=_locate_instructions,
    subagents=layout.SubagentLayout(
        folders=_locate_subagents,
        check=lambda entry: layout.check_required_fields(entry, "Qoder", "name", "description", kind="subagent"),
    ),
    servers=_locate_servers,
    hooks=lambda environment: _locate_settings_tables(environment, "hooks"),
    rules=lambda environment: layout.check_model_invocation,
    unread_instructions=DeliveryRule("Qoder does not look for {name} there", "move its text into AGENTS.md"),
    user_setup=_list_user_setup,
    places=InstallPaths(
        skills=".qoder/skills",
        servers=(".mcp.json", "mcpServers"),
        hooks=".qoder/settings.json",
    ),
)
