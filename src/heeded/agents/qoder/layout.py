"""Where Qoder CLI keeps its add-ons, by its documents alone."""

from heeded.agents import layout
from heeded.agents.environment import Environment
from heeded.agents.layout import Kept, Layout, Location, Places, Rule
from heeded.agents.qoder import config_folder


def _instructions(environment: Environment) -> list[Location]:
    locations = [Location(config_folder(environment) / "AGENTS.md", "user")]
    for folder in environment.repository_folders()[::-1]:
        locations += [Location(folder / name, "project") for name in ("AGENTS.md", "AGENTS.local.md")]
        locations += layout.files_in(folder / ".qoder/rules", "**/*.md", "project")
    return locations


def _tables(environment: Environment, key: str) -> list[Location]:
    user = Location(config_folder(environment) / "settings.json", "user", (key,))
    project = [environment.project / ".qoder" / name for name in ("settings.local.json", "settings.json")]
    return [*(Location(path, "project", (key,)) for path in project if path != user.path), user]


def _servers(environment: Environment) -> list[Location]:
    return [
        Location(environment.project / ".mcp.json", "project", ("mcpServers",)),
        *_tables(environment, "mcpServers"),
    ]


def _kept(environment: Environment) -> list[Kept]:
    config = config_folder(environment)
    settings = Kept(config / "settings.json", ".qoder/settings.json", ("hooks", "disableAllHooks", "mcpServers"))
    return [*layout.kept_in(config, ".qoder", "AGENTS.md skills"), settings]


LAYOUT = Layout(
    instructions=_instructions,
    servers=_servers,
    hooks=lambda environment: _tables(environment, "hooks"),
    rules=lambda environment: layout.user_only,
    unread_instructions=Rule("Qoder does not look for {name} there", "move its text into AGENTS.md"),
    kept=_kept,
    places=Places(
        skills=".qoder/skills",
        servers=(".mcp.json", "mcpServers"),
        hooks=".qoder/settings.json",
    ),
)
