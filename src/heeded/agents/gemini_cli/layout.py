"""Where Gemini CLI keeps its add-ons."""

from collections.abc import Callable
from pathlib import Path

from heeded.agents import layout
from heeded.agents.environment import Environment
from heeded.agents.gemini_cli import config_folder
from heeded.agents.layout import Entry, Kept, Layout, Location, Places, Plugin, Rule, Switch, switched_off
from heeded.agents.settings_files import Settings, mapping, strings

_TITLE = "Gemini CLI"
_SETTINGS = """
    context contextFileName skills mcpServers mcp.allowed mcp.excluded hooks hooksConfig extensions experimental
    model.name tools.core tools.allowed tools.exclude security.folderTrust
"""


def _tables(environment: Environment, key: str) -> list[Location]:
    user = Location(config_folder(environment) / "settings.json", "user", (key,))
    project = Location(environment.project / ".gemini/settings.json", "project", (key,))
    return [user] if project.path == user.path else [project, user]


def _settings(environment: Environment) -> Settings:
    return Settings(*(location.path for location in _tables(environment, "")))


def _names(environment: Environment) -> list[str]:
    return strings(_settings(environment).get("context", "fileName")) or ["GEMINI.md"]


def _instructions(environment: Environment) -> list[Location]:
    names = _names(environment)
    extensions = [
        Location(plugin.path / name, "plugin", rule=plugin.rule, plugin=plugin.name)
        for plugin in _plugins(environment)
        for name in strings(Settings(plugin.path / "gemini-extension.json").get("contextFileName")) or ["GEMINI.md"]
    ]
    return [
        *(Location(config_folder(environment) / name, "user") for name in names),
        *extensions,
        *(Location(folder / name, "project") for folder in environment.repository_folders()[::-1] for name in names),
    ]


def _plugins(environment: Environment) -> list[Plugin]:
    folder = config_folder(environment) / "extensions"
    enablement = Settings(folder / "extension-enablement.json")
    plugins = []
    for manifest in sorted(folder.glob("*/gemini-extension.json")):
        name = next(iter(strings(Settings(manifest).get("name"))), manifest.parent.name)
        overrides = enablement.listed(name, "overrides")
        here = [one for one in overrides if f"{environment.project}/".startswith(one.strip("!*"))]
        rule = switched_off("extension-enablement.json") if here and here[-1].startswith("!") else None
        plugins.append(Plugin(name, manifest.parent, manifest=manifest, rule=rule))
    return plugins


def _is_trusted(environment: Environment, settings: Settings) -> bool:
    if layout.is_set(environment.variables.get("GEMINI_CLI_TRUST_WORKSPACE")):
        return True
    levels = mapping(Settings(config_folder(environment) / "trustedFolders.json").get())
    folders = {Path(path).parent if level == "TRUST_PARENT" else Path(path): level for path, level in levels.items()}
    nearest = next((folders[f] for f in (environment.project, *environment.project.parents) if f in folders), None)
    return nearest in ("TRUST_FOLDER", "TRUST_PARENT") or settings.get("security", "folderTrust", "enabled") is False


def _rules(environment: Environment) -> Callable[[Entry], Rule | None]:
    settings = _settings(environment)
    trusted, allowed = _is_trusted(environment, settings), settings.listed("mcp", "allowed")
    servers = Settings(config_folder(environment) / "mcp-server-enablement.json")

    def rule(entry: Entry) -> Rule | None:
        hook_names = strings([entry.fields.get("name"), entry.fields.get("command")])
        match entry.kind:
            case "skill" if settings.get("skills", "enabled") is False:
                return switched_off("skills.enabled in settings.json")
            case "skill" if entry.name in settings.listed("skills", "disabled"):
                return switched_off("skills.disabled in settings.json")
            case "mcp" if entry.name in settings.listed("mcp", "excluded"):
                return switched_off("mcp.excluded in settings.json")
            case "mcp" if allowed and entry.name not in allowed:
                return switched_off("mcp.allowed in settings.json")
            case "mcp" if servers.get(entry.name.lower(), "enabled") is False:
                return switched_off("mcp-server-enablement.json")
            case "hook" if settings.get("hooksConfig", "enabled") is False:
                return switched_off("hooksConfig.enabled in settings.json")
            case "hook" if set(hook_names) & set(settings.listed("hooksConfig", "disabled")):
                return switched_off("hooksConfig.disabled in settings.json")
        distrust = layout.untrusted(_TITLE) if entry.scope == "project" and not trusted else None
        return layout.lacks(entry, _TITLE, "name", "description") or distrust

    return rule


def _kept(environment: Environment) -> list[Kept]:
    config = config_folder(environment)
    names = "skills hooks agents commands extensions trustedFolders.json mcp-server-enablement.json"
    return [
        *layout.kept_in(config, ".gemini", names),
        *(Kept(config / name, f".gemini/{name}") for name in _names(environment)),
        Kept(config.parent / ".agents/skills", ".agents/skills"),
        Kept(config / "settings.json", ".gemini/settings.json", tuple(_SETTINGS.split())),
    ]


def _switch(environment: Environment, name: str, path: str, in_project: bool) -> Switch:
    return Switch(config_folder(environment) / "settings.json", ("skills", "disabled"), name, in_list=True)


LAYOUT = Layout(
    instructions=_instructions,
    servers=lambda environment: _tables(environment, "mcpServers"),
    hooks=lambda environment: _tables(environment, "hooks"),
    plugins=_plugins,
    nested_instructions=_names,
    rules=_rules,
    import_depth=5,
    plugin_skill="{name}",
    unread_instructions=Rule(
        "Gemini CLI reads only the files that context.fileName names, GEMINI.md by default, and not this {name}",
        "add {name} to context.fileName in .gemini/settings.json, or import it from GEMINI.md with an @ line",
    ),
    kept=_kept,
    switch=_switch,
    variables=("GEMINI_MODEL",),
    places=Places(
        settings="~/.gemini/settings.json",
        skills=".gemini/skills",
        servers=("~/.gemini/settings.json", "mcpServers"),
        hooks="~/.gemini/settings.json",
        plugins="~/.gemini/extensions/{name}",
    ),
)
